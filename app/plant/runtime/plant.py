"""The running plant: a workspace, its sources and its scoring loop."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

from plantmap.app.plant.alarms.connections import ConnectionMonitor
from plantmap.app.plant.alarms.processing import end_alarms_of_paused_units
from plantmap.app.plant.alarms.responses import expire_shelves
from plantmap.app.plant.common.cpu_affinity import CpuPinning
from plantmap.app.plant.common.error_registry import DISK_FULL, ErrorRegistry
from plantmap.app.plant.monitoring.scoring import BLOCK_ROWS, Scorer
from plantmap.app.plant.notifications.delivery import MessageSender, describe_disabled_destinations
from plantmap.app.plant.notifications.watchdog import PlantError, Watchdog
from plantmap.app.plant.runtime.analysis_process import AnalysisProcess
from plantmap.app.plant.runtime.maintenance import HistoryMaintenance
from plantmap.app.plant.runtime.retention import BATCH_DELAY_SECONDS
from plantmap.app.plant.runtime.scoring_process import ScoringProcess, needs_scoring_process
from plantmap.app.plant.sources.supervisor import SourceSupervisor
from plantmap.app.plant.storage.jobs import JobStatus
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.trends.rollup_builder import update_trend_storage

IDLE_SECONDS = 0.5
MIN_ROUND_SECONDS = 0.2
STALLED_SECONDS = 10
LOAD_CHECK_SECONDS = 10
SCANNED_UNITS_PER_SECOND = 250  # between two scans of all units, a round takes only those that reported samples
RETENTION_INTERVAL_SECONDS = 30
TRENDS_INTERVAL_SECONDS = 5
BACKGROUND_CPU_SHARE = 0.06  # of one core, for each background task of a large site
LOW_DISK_BYTES = 200_000_000
LOST_HISTORY_NOTICE_SECONDS = 3600


class Plant:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.samples_arrived = threading.Event()  # wakes the scoring loop
        self.has_scored = threading.Event()
        self.scorer = Scorer(workspace)
        self.source_supervisor = SourceSupervisor(workspace, self._record_delivery)
        self.errors = ErrorRegistry()  # by loop name
        self.scoring_process: ScoringProcess | None = None  # on a large site, it scores in place of `scorer`
        self.analysis_process: AnalysisProcess | None = None  # on a large site
        self._delivered_names: set[str] = set()  # the units with samples since the last round
        self._next_load_check_time = self._next_scan_time = 0.0
        self._cpu_pinning = CpuPinning()
        self._stopping = threading.Event()
        self._connection_monitor = ConnectionMonitor(workspace, self.source_supervisor.problems)

    @property
    def is_scoring(self) -> bool:
        return time.monotonic() - self.scorer.last_progress < STALLED_SECONDS

    def find_error(self) -> PlantError | None:
        """Return the most serious error that affects every unit, if there is one."""
        database = self.workspace.database
        if database.is_full:
            advice = "Nothing new can be stored or scored. Free some space, and Plantmap carries on by itself."
            return PlantError("disk full", f"{DISK_FULL} {advice}")
        if self.has_scored.is_set() and not self.is_scoring:  # the very first block waits for numba to compile
            return PlantError("stalled", "The scoring loop has stopped or is held up. No unit is being watched.")
        for loop, message in list(self.errors.items()):
            return PlantError(loop, f"Plantmap's {loop} task is failing and is being retried. {message}")
        if (free_bytes := database.free_bytes) < LOW_DISK_BYTES:
            return PlantError("disk low", f"The disk is nearly full: {free_bytes / 1e6:.0f} MB are left.")
        if message := self.workspace.segments.lost.describe_recent(LOST_HISTORY_NOTICE_SECONDS):
            return PlantError("history lost", message)
        if message := describe_disabled_destinations(self.workspace):
            return PlantError("destination disabled", message)
        return None

    def call_cpu_bound[Result](self, function: Callable[[], Result]) -> Result:
        """Return `function()`. A large site calls it in a child process, outside the server's GIL."""
        return self.analysis_process.call(function) if self.analysis_process else function()

    @contextmanager
    def run_loops(self) -> Iterator[Self]:
        with self.workspace.lock_for_server():
            self.scorer.last_progress = time.monotonic()
            maintain_history = HistoryMaintenance(self.workspace).run_step
            update_trends = partial(update_trend_storage, self.workspace)
            threads = [
                self._start_loop("scoring", self._score_round, MIN_ROUND_SECONDS),
                self._start_loop("upkeep", self._supervise, IDLE_SECONDS),
                self._start_loop("row timeouts", self.source_supervisor.run_passive_sources, 1),
                self._start_loop("alarms", self._check_timeouts, 1),
                self._start_loop("notifications", MessageSender(self.workspace).send_due_messages, IDLE_SECONDS),
                self._start_loop("watchdog", Watchdog(self.workspace, self.find_error).report_changes, 1),
                self._start_loop("history", partial(self._run_throttled, maintain_history), RETENTION_INTERVAL_SECONDS),
                self._start_loop("trends", partial(self._run_throttled, update_trends), TRENDS_INTERVAL_SECONDS),
            ]
            try:
                yield self
            finally:
                self._stopping.set()
                for thread in threads:
                    thread.join(timeout=10)
                if self.scoring_process:
                    self.scoring_process.stop()
                    self._cpu_pinning.release()
                if self.analysis_process:
                    self.analysis_process.stop()
                self.source_supervisor.stop()
                for job in self.workspace.jobs.list_open():
                    self.workspace.jobs.stop(job.id, JobStatus.FAILED, "Plantmap was stopped during the training.")

    def _score_round(self) -> bool:
        """Score one round, and return whether a backlog may remain."""
        if not self.scoring_process and time.monotonic() >= self._next_load_check_time:
            self._next_load_check_time = time.monotonic() + LOAD_CHECK_SECONDS
            if needs_scoring_process(self.workspace):
                self.scorer.release_streams()
                self.scoring_process = ScoringProcess(self.scorer)
                self.analysis_process = AnalysisProcess()
        if self.scoring_process:
            self._cpu_pinning.update()
            self.scoring_process.supervise()
            if self.scorer.rows_scored:
                self.has_scored.set()
            return True
        self.samples_arrived.clear()
        names = [self._delivered_names.pop() for _ in range(len(self._delivered_names))]
        if time.monotonic() >= self._next_scan_time:
            row_count = self.scorer.score_round()
            self._next_scan_time = time.monotonic() + len(self.workspace.units.list_all()) / SCANNED_UNITS_PER_SECOND
        else:
            row_count = self.scorer.score_round(list(filter(None, map(self.workspace.units.find, names))))
        if row_count >= BLOCK_ROWS:
            self._next_scan_time = 0.0
        if row_count:
            self.has_scored.set()
        else:
            self.samples_arrived.wait(IDLE_SECONDS)
        return row_count >= BLOCK_ROWS

    def _run_throttled(self, task: Callable[[], bool]) -> bool:
        """Return `task()`. On a large site, whose units become due together, limit it to BACKGROUND_CPU_SHARE."""
        start_seconds, has_more = time.thread_time(), task()
        if has_more and self.scoring_process:
            self._stopping.wait((time.thread_time() - start_seconds) / BACKGROUND_CPU_SHARE)
        return has_more

    def _record_delivery(self, unit: Unit) -> None:
        self._delivered_names.add(unit.name)
        self.samples_arrived.set()

    def _supervise(self) -> None:
        self.source_supervisor.sync_sources()
        self.workspace.jobs.fail_orphaned_jobs()

    def _check_timeouts(self) -> None:
        self._connection_monitor.check_connections()
        end_alarms_of_paused_units(self.workspace)
        expire_shelves(self.workspace)

    def _start_loop(self, name: str, task: Callable[[], bool | None], interval: float) -> threading.Thread:
        """Call `task` every `interval` seconds in a thread, or almost immediately while it returns True."""

        def run_loop() -> None:
            while not self._stopping.is_set():
                try:
                    has_more = task()
                    self.errors.clear_error(name)
                except Exception as error:
                    has_more = False
                    self.errors.record_error(name, error)
                self._stopping.wait(BATCH_DELAY_SECONDS if has_more else interval)

        thread = threading.Thread(target=run_loop, name=name, daemon=True)
        thread.start()
        return thread
