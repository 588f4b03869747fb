"""Builds a long history of one unit for `benchmarks.trends`, and prints its size on disk."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.runtime.maintenance import HistoryMaintenance
from plantmap.app.plant.storage.rollups import RollupProgress
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training.activation import activate_version
from plantmap.app.plant.trends.rollup_builder import get_period, update_trend_storage
from plantmap.core import train
from plantmap.core.common.arrays import Floats
from plantmap.core.simulators import tennessee_eastman as tep

TAGS = tep.TennesseeEastman.tags
_RUNS_PER_FAULT, _FAULT_ROWS = 45, 400  # a fault every 43,200 rows
_SHIFTED_COLUMNS = {"state_intervals": ("first", "last", "watched"), "alarms": ("began", "cleared", "raised")}


def add_unit(workspace: Workspace, name: str, period: float) -> Unit:
    """Add the unit `name`, with a model of Tennessee Eastman's 52 tags whose rows are `period` seconds apart."""
    model, unit = (
        replace(train(tep.TennesseeEastman.training_history()), period=period),
        workspace.units.add(name, "http"),
    )
    version = workspace.versions.add(unit, workspace.versions.write_file(model), "benchmark", [])
    activate_version(workspace, unit, version.number)
    return workspace.units.get(name)


def generate_runs() -> Iterator[Floats]:
    """Yield runs of five significant digits with the spectra of the normal test run. Random phases make each new."""
    healthy, random = tep.test_run(0).values, np.random.default_rng(0)
    mean, spectrum = healthy.mean(axis=0), np.fft.rfft(healthy - healthy.mean(axis=0), axis=0)
    fault_offset = tep.test_run(4).values[tep.ONSET :].mean(axis=0) - mean
    while True:
        for index in range(_RUNS_PER_FAULT):
            values = mean + np.fft.irfft(spectrum * np.exp(2j * np.pi * random.random((len(spectrum), 1))), axis=0)
            values[:_FAULT_ROWS] += fault_offset * (index == 5)
            scale = 10 ** (4 - np.floor(np.log10(abs(values))))
            yield np.rint(values * scale) / scale


def store_scored_rows(workspace: Workspace, unit: Unit, runs: Iterator[Floats], start: int, row_count: int) -> None:
    """Store, score and seal `row_count` rows from `runs`, from the timestamp `start` on, and print the CPU times."""
    period, random = get_period(workspace.versions.load_model(unit)), np.random.default_rng(0)
    times = start + period * np.arange(row_count)
    while len(times):
        values = next(runs)[: len(times)]
        workspace.samples.append(unit, times[: len(values)], TAGS, values)
        times = times[len(values) :]
    # A live sample arrives alone, so its arrival time does not compress as those of a batch do.
    workspace.database.connection.create_function("draw_delay", 0, lambda: random.uniform(0, 0.25))
    workspace.database.write("UPDATE samples SET arrived = time / 1e6 + draw_delay()")
    scorer = Scorer(workspace)
    tasks: dict[str, Callable[[], int]] = {
        "score": scorer.score_round,
        "build rollups": lambda: update_trend_storage(workspace),
        "seal": HistoryMaintenance(workspace).run_step,
    }
    costs = [f"{_run_until_done(task) / row_count * 1e6:.0f} to {name}" for name, task in tasks.items()]
    assert not scorer.errors
    print(f"{row_count:,} rows of {len(TAGS)} tags; µs of CPU a row: {', '.join(costs)}")


def print_disk_use(workspace: Workspace, unit: Unit) -> None:
    """Print the bytes for each sample of `unit`, which must be the only one, in every file except its model."""
    row_count, sizes = workspace.samples.count_rows(unit), {}
    for kind in ("samples", "scores", "bands", "rollups"):
        sizes[kind] = sum(file.stat().st_size for file in workspace.segments.directory.glob(f"*/{kind}*/*"))
    sizes["SQLite"] = sum(file.stat().st_size for file in workspace.directory.glob("plantmap.db*"))
    parts = ", ".join(f"{name} {size / row_count:.1f}" for name, size in sizes.items())
    print(f"Bytes a sample on disk: {sum(sizes.values()) / row_count:.0f} ({parts})")


def repeat_summaries(workspace: Workspace, unit: Unit, end: int) -> None:
    """Repeat the rollups, state intervals and alarms of `unit` up to the timestamp `end`.

    They are all that a long span reads. The samples and scores of a year at 1 Hz would take 6 GB, and half an hour.
    """
    progress, database = workspace.rollups.get_progress(unit), workspace.database
    assert progress
    width = progress.widths[1]  # only a short span reads the finest level
    start, until = -(-(workspace.scores.find_first_time(unit) or 0) // width) * width, progress.until // width * width
    rollups, length = workspace.rollups.read(unit, width, start, until), until - start
    database.write("UPDATE alarms SET acknowledged = recorded_at, acknowledged_by = 'benchmark'")
    database.write("DELETE FROM state_intervals WHERE first >= ?", until)
    database.write("UPDATE state_intervals SET last = min(last, ?)", until - 1)
    for shift in range(length, end - until, length):
        bins, progress = rollups.bins.copy(), RollupProgress(width, until + shift)
        for name in ("first", "last", "peak_time"):
            bins[name] += shift
        workspace.rollups.replace_range(unit, progress, start + shift, progress.until, replace(rollups, bins=bins))
        for table, time_columns in _SHIFTED_COLUMNS.items():
            names = [row["name"] for row in database.fetch_all(f"PRAGMA table_info({table})")]
            values = ["NULL" if name == "id" else f"{name} + ?1" if name in time_columns else name for name in names]
            condition = f"{time_columns[0]} BETWEEN ?2 AND ?3 AND {time_columns[1]} < ?3"
            copy = f"INSERT INTO {table} SELECT {', '.join(values)} FROM {table} WHERE {condition}"
            database.write(copy, shift, start, until)


def _run_until_done(task: Callable[[], int]) -> float:
    """Call `task` until it has no more work, and return the CPU seconds."""
    started = time.process_time()
    while task():
        pass
    return time.process_time() - started
