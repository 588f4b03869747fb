"""Runs a fleet: submits the pending units to the cluster and stores each outcome."""

from contextlib import closing
from typing import Any

from tqdm import tqdm

from plantmap.app.batch.fleet import cluster, results
from plantmap.app.batch.fleet.plan import Fleet, Task, build_task
from plantmap.app.batch.fleet.worker import Outcome, build_failed_outcome
from plantmap.core.common.errors import InputError

type Summary = dict[str, dict[str, Any]]  # summary row by unit name


def run_fleet(fleet: Fleet, scheduler: str | None, workers: int | None) -> list[dict[str, Any]]:
    """Run every changed unit of `fleet`, and return the rows of summary.csv, which is written even after an error.

    `scheduler` and `workers` are passed to `cluster.run_tasks`.
    """
    fleet.output_directory.mkdir(parents=True, exist_ok=True)
    summary = {
        name: results.build_summary_row(name, Outcome(error="The run ended before this unit finished."))
        for name in fleet.units
    }
    try:
        if tasks := _collect_pending_tasks(fleet, summary):
            with closing(cluster.run_tasks(tasks, scheduler, workers)) as outcomes:
                for name, outcome in tqdm(outcomes, "Training", len(tasks), unit="unit", disable=None, leave=False):
                    summary[name] = results.build_summary_row(name, _store_outcome(fleet, name, outcome))
    finally:
        results.store_summary(fleet.output_directory, list(summary.values()))
    return list(summary.values())


def _collect_pending_tasks(fleet: Fleet, summary: Summary) -> dict[str, tuple[Task, str]]:
    """Return the tasks that need a worker, and fill in `summary` for invalid and unchanged units."""
    tasks = {}
    for name in tqdm(fleet.units, "Checking files", unit="unit", disable=None, leave=False):
        try:
            task = build_task(fleet, name)
            fingerprint = task.compute_fingerprint()
        except Exception as error:
            summary[name] = results.build_summary_row(name, build_failed_outcome(error))
            continue
        if stored_outcome := results.load_outcome(fleet.output_directory / name, fingerprint):
            summary[name] = results.build_summary_row(name, stored_outcome)
        else:
            tasks[name] = task, fingerprint
    return tasks


def _store_outcome(fleet: Fleet, name: str, outcome: Outcome) -> Outcome:
    try:
        if not outcome.error:
            results.store_outcome(fleet.output_directory / name, outcome)
    except (OSError, InputError) as error:
        return build_failed_outcome(error)
    return outcome
