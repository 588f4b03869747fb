"""Trains and backtests one unit on a worker. It writes no output file, so it can be killed and repeated."""

import io
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from plantmap.app.batch.fleet.plan import Task
from plantmap.app.batch.training import train_on_files
from plantmap.core import InputError, evaluate, load, read_history
from plantmap.core.evaluation.backtest import run_backtest
from plantmap.core.evaluation.report import render_report_html
from plantmap.core.io.event_log import read_event_log
from plantmap.core.io.export import write_csv

MODEL_FILE, REPORT_FILE, ALARMS_FILE = "model.plantmap", "report.html", "alarms.csv"

# Training sets process-wide thread limits, so a multithreaded worker must still run one unit at a time.
_training_lock = threading.Lock()


@dataclass(frozen=True)
class Outcome:
    """The content of result.json and the output files by name, or the error message of a failed unit."""

    result: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    error: str | None = None


def build_failed_outcome(error: BaseException) -> Outcome:
    """Return the outcome that reports `error`."""
    is_user_error = isinstance(error, InputError | OSError)
    return Outcome(error=str(error) if is_user_error else f"{type(error).__name__}: {error}")


def run_unit(name: str, task: Task, fingerprint: str) -> Outcome:
    """Run `task` for the unit `name`, provided that its inputs have the same `fingerprint` on this worker."""
    try:
        with _training_lock:
            if task.compute_fingerprint() != fingerprint:
                raise InputError(
                    "The input files changed during the run, or the worker has other files or another Plantmap version."
                )
            return _train_and_test(name, task, fingerprint)
    except Exception as error:
        return build_failed_outcome(error)


def _train_and_test(name: str, task: Task, fingerprint: str) -> Outcome:
    options = task.read_options
    events = [  # read first, so that an error in a log costs no training
        event
        for file in task.events
        for event in read_event_log(file, date_order=options.get("date_order"), encoding=options.get("encoding"))
    ]
    with tempfile.TemporaryDirectory() as directory:  # evaluate the saved file, as `plantmap evaluate` would
        model_path = Path(directory, MODEL_FILE)
        train_on_files(task.train, task.settings, task.read_options, task.start, task.end, task.previous).save(
            model_path
        )
        model, files = load(model_path), {MODEL_FILE: model_path.read_bytes()}
    result: dict[str, Any] = {"fingerprint": fingerprint, "process_alarms": None, "evaluation": None, "backtest": None}
    if task.test:
        histories, buffer = read_history(list(task.test), **task.read_options), io.BytesIO()
        backtest = run_backtest(
            model,
            histories,
            events,
            rules=task.rules,
            lead_window=task.lead_window,
            recovery_window=task.recovery_window,
            time_zone=options.get("time_zone"),
            keep_scores=True,
        )
        write_csv(backtest.build_alarm_table(), buffer)
        files[ALARMS_FILE] = buffer.getvalue()
        result["process_alarms"], result["backtest"] = len(backtest.process_alarms), backtest.to_dict()
        result["evaluation"] = evaluate(model, histories, known_scores=backtest.scores)
    files[REPORT_FILE] = render_report_html(model, result["evaluation"], name).encode()
    return Outcome(result, files)
