"""The background work on stored history: retention, sealing, and returning free space to the file system."""

import time
from collections.abc import Iterator

from plantmap.app.plant.common.roles import SYSTEM_ACTOR
from plantmap.app.plant.runtime.retention import BATCH_DELAY_SECONDS, delete_expired_rows, purge_removed_units
from plantmap.app.plant.storage.database import EARLIEST, LATEST
from plantmap.app.plant.storage.sealing import restore_segment, rewrite_clipped_segment, seal_batch
from plantmap.app.plant.storage.segments import Segment
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace

HOUR = 3600 * 10**6
MAX_RECENT_AGE = 24 * HOUR  # a row of this age starts a sealing
MIN_SEALED_AGE = 12 * HOUR  # which includes younger rows, so that a unit is sealed twice a day and not continually
KEPT_ROWS = 1000  # the newest rows, within `MIN_SEALED_AGE` of each other, stay in SQLite for scoring and Live
BATCH_ROWS, BATCH_CELLS = 24_576, 1_300_000  # these bound the memory, and how long the write lock is held
PASS_INTERVAL_SECONDS = 55  # limits how often a replay of old times, whose rows are always due, is sealed
FILE_CHECK_INTERVAL_SECONDS = 86400
STEP_SECONDS = 0.02
MAX_ONLINE_VACUUM_BYTES = 128 * 2**20  # rebuilding this much blocks the writers for about a second


class HistoryMaintenance:
    """Only one instance may run on a workspace, under its server lock."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._tasks: dict[int, Iterator[bool]] = {}  # by unit id, in the order of their turns
        self._errors: dict[int, Exception] = {}
        self._next_pass_time = self._next_file_check_time = float("-inf")  # monotonic clock

    def run_step(self) -> bool:
        """Do about `STEP_SECONDS` of work, or one batch. Return whether more may remain.

        Units take turns, and one that fails delays no other: its error is raised when they have all finished.
        """
        workspace = self.workspace
        self._check_reported_files()
        is_purging = purge_removed_units(workspace)
        if time.monotonic() >= self._next_pass_time:
            self._next_pass_time, units = time.monotonic() + PASS_INTERVAL_SECONDS, workspace.units.list_all()
            self._errors = {unit.id: self._errors[unit.id] for unit in units if unit.id in self._errors}
            if check_files := time.monotonic() >= self._next_file_check_time:
                self._next_file_check_time = time.monotonic() + FILE_CHECK_INTERVAL_SECONDS
            self._tasks = {unit.id: _iterate_batches(workspace, unit, check_files) for unit in units} | self._tasks
        self._run_tasks()
        while self._tasks and self._errors:  # returning would clear the error that is being shown
            time.sleep(BATCH_DELAY_SECONDS)
            self._run_tasks()
        if is_purging or self._tasks:
            return True
        workspace.database.release_free_pages(MAX_ONLINE_VACUUM_BYTES)
        if self._errors:
            raise next(iter(self._errors.values()))
        return False

    def _check_reported_files(self) -> set[int]:
        """Restart the task of each unit that has lost a reported file, and return their ids."""
        unit_ids = self.workspace.segments.check_reported_files()
        for unit in self.workspace.units.list_all() if unit_ids else ():
            if unit.id in unit_ids:
                self._tasks[unit.id] = _iterate_batches_after_loss(self.workspace, unit)
        return unit_ids

    def _run_tasks(self) -> None:
        deadline = time.monotonic() + STEP_SECONDS
        while self._tasks and time.monotonic() < deadline:
            task = self._tasks.pop(unit_id := next(iter(self._tasks)))
            try:
                if next(task, False):
                    self._tasks[unit_id] = task
                else:
                    self._errors.pop(unit_id, None)
            except Exception as error:
                is_removed = self.workspace.segments.get_revision(unit_id) is None
                if not is_removed and unit_id not in self._check_reported_files():
                    self._errors[unit_id] = error
        self.workspace.segments.delete_unlisted_files()
        self.workspace.segments.release_memory()


def _iterate_batches_after_loss(workspace: Workspace, unit: Unit) -> Iterator[bool]:
    """Like `_iterate_batches`, after reading every file of `unit`, because damage is seldom limited to one."""
    for path in workspace.segments.list_paths(unit):
        workspace.segments.check_file(path)
        yield True
    yield from _iterate_batches(workspace, unit)


def _iterate_batches(workspace: Workspace, unit: Unit, check_files: bool = False) -> Iterator[bool]:
    """Apply the retention to `unit`, restore its lost segments and seal its due rows. Yield True after each batch."""
    for path in workspace.segments.list_paths(unit) if check_files else ():
        if not (workspace.segments.directory / path).exists():  # report it while backups may still have it
            workspace.segments.check_file(path)
    while delete_expired_rows(workspace, unit):
        yield True
    if not len(kept_times := workspace.scores.select_recent_times(unit, EARLIEST, LATEST, KEPT_ROWS, newest=True)):
        return
    newest = int(kept_times[-1])
    clock = max(time.time_ns() // 1000, newest)  # a simulation's clock runs ahead
    end = min(clock - MIN_SEALED_AGE, max(int(kept_times[0]), newest - MIN_SEALED_AGE)) - 1
    batch_rows = min(BATCH_ROWS, BATCH_CELLS // max(workspace.samples.count_tags(unit, newest), 1))
    yield from _restore_lost_segments(workspace, unit, batch_rows)
    for table in workspace.tiered_tables:
        while rewrite_clipped_segment(table, unit, batch_rows):
            yield True
    due_end = min(end, clock - MAX_RECENT_AGE)
    tables = [table for table in workspace.tiered_tables if table.find_recent_span(unit, due_end, 1)]
    while tables:
        for table in list(tables):
            if seal_batch(table, unit, end, batch_rows):
                yield True
            else:
                tables.remove(table)
    while workspace.rollups.seal_window(unit, end):
        yield True


def _restore_lost_segments(workspace: Workspace, unit: Unit, batch_rows: int) -> Iterator[bool]:
    tables = {table.kind: table for table in workspace.tiered_tables}
    for segment in map(Segment._make, workspace.segments.lost.list_overlapping(unit)):
        if (workspace.segments.directory / segment.path).exists():
            if restore_segment(tables[segment.kind], unit, segment, batch_rows):
                workspace.rollups.mark_stale(unit, segment.first, segment.last)
                workspace.audit.record(SYSTEM_ACTOR, f"Restored the history file {segment.path}", unit.name)
            yield True
