"""Runs the scoring loop of a large site in a child process, so that it has its own interpreter lock.

The database is the only channel for samples and scores. The child sends status reports through a pipe, and exits as
soon as the server's end of that pipe closes, which the operating system does however the server exits.
"""

import logging
import math
import os
import signal
import threading
import time
from collections import Counter
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from plantmap.app.plant.common.error_registry import LOG_FORMAT, ErrorRegistry
from plantmap.app.plant.common.process_limits import configure_server_scheduling, tune_garbage_collector
from plantmap.app.plant.common.processes import SPAWN_CONTEXT
from plantmap.app.plant.monitoring.scoring import BLOCK_ROWS, Scorer
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError

MIN_BLOCK_RATE = 40  # blocks a second, over all units; below it, a second copy of every model is not worthwhile
ROUND_SECONDS = 0.2
MIN_DELAY_SECONDS = 0.02  # between rounds, so that the server can take the write lock
RESTART_SECONDS = 3  # between two starts
REPORT_SECONDS = 0.5
HANG_TIMEOUT_SECONDS = 300  # the first block after an installation waits for numba to compile


class _Report(NamedTuple):
    idle_seconds: float  # since the loop last made progress
    unit_errors: dict[str, str]
    loop_error: str | None
    rows_scored: dict[str, int]  # since the process started


def needs_scoring_process(workspace: Workspace) -> bool:
    """Return whether the running units of `workspace` get MIN_BLOCK_RATE blocks a second, by their models."""
    units = [unit for unit in workspace.units.list_all() if unit.source and unit.version and not unit.paused]
    if not units or os.process_cpu_count() == 1:
        return False
    # A sample of the units bounds the number of models that are loaded to decide.
    models = [workspace.versions.try_load_model(unit) for unit in units[:: max(len(units) // 20, 1)]]
    rates = [1 / max(model.period or 1, ROUND_SECONDS) if model else 0 for model in models]
    return len(units) * sum(rates) / len(rates) >= MIN_BLOCK_RATE


class ScoringProcess:
    """The server's handle of the child. It copies the child's status to `scorer`, which must not score meanwhile."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._error: str | None = None
        self._start_child()

    def supervise(self) -> None:
        """Wait for the next report, and replace a child that has died or hangs. Raise InputError while it fails."""
        try:
            if self._connection.poll(2 * REPORT_SECONDS):
                self._apply_report(self._connection.recv())
            is_running = time.monotonic() - max(self._scorer.last_progress, self._start_time) < HANG_TIMEOUT_SECONDS
        except EOFError, OSError:
            is_running = False
        if not is_running:
            self._scorer.last_progress = -math.inf
            self.stop()
            self._error = f"The scoring process ended with exit code {self.process.exitcode}, and is being restarted."
            if time.monotonic() - self._start_time >= RESTART_SECONDS:
                self._start_child()
        if self._error:
            raise InputError(self._error)

    def stop(self) -> None:
        """Kill the child. Its open transaction rolls back."""
        self.process.kill()
        self.process.join()
        self._connection.close()

    def _start_child(self) -> None:
        connection, child_connection = SPAWN_CONTEXT.Pipe()
        with child_connection:
            arguments = self._scorer.workspace.directory, child_connection
            process = SPAWN_CONTEXT.Process(target=_run_child, args=arguments, name="scoring", daemon=True)
            process.start()
        self.process, self._connection, self._start_time = process, connection, time.monotonic()
        self._previous_row_counts = self._scorer.rows_scored

    def _apply_report(self, report: _Report) -> None:
        scorer = self._scorer
        if math.isfinite(report.idle_seconds) or report.loop_error:  # otherwise it is still starting
            scorer.last_progress = time.monotonic() - report.idle_seconds
            scorer.errors, self._error = ErrorRegistry(report.unit_errors), report.loop_error
            scorer.rows_scored = self._previous_row_counts + Counter(report.rows_scored)


def _run_child(directory: Path, connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server handles Ctrl+C
    logging.basicConfig(format=LOG_FORMAT)
    configure_server_scheduling()
    scorer, errors = Scorer(Workspace(directory)), ErrorRegistry()
    threading.Thread(target=_send_reports, args=(connection, scorer, errors), name="reports", daemon=True).start()
    tune_garbage_collector()
    while True:
        start_time, has_backlog = time.monotonic(), False
        try:
            has_backlog = scorer.score_round() >= BLOCK_ROWS
            errors.clear_error("scoring")
        except Exception as error:
            errors.record_error("scoring", error)
        time.sleep(max(0 if has_backlog else start_time + ROUND_SECONDS - time.monotonic(), MIN_DELAY_SECONDS))


def _send_reports(connection: Connection, scorer: Scorer, errors: ErrorRegistry) -> None:
    """Report until the server's end of `connection` closes, and then exit. The server sends nothing."""
    try:
        with suppress(OSError):
            while not connection.poll(REPORT_SECONDS):
                idle_seconds = time.monotonic() - scorer.last_progress
                connection.send(
                    _Report(idle_seconds, dict(scorer.errors), errors.get("scoring"), dict(scorer.rows_scored))
                )
    finally:
        os._exit(0)
