"""The scoring loop, which scores each stored sample exactly once."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from plantmap.app.plant.alarms.processing import advance_alarm_state
from plantmap.app.plant.common.error_registry import ErrorRegistry
from plantmap.app.plant.monitoring.backfill import score_backfill
from plantmap.app.plant.monitoring.baseline import apply_baseline_change
from plantmap.app.plant.monitoring.streams import CHECKPOINT_ROWS, restore_stream, score_samples
from plantmap.app.plant.storage.baselines import BaselineChange
from plantmap.app.plant.storage.database import LATEST
from plantmap.app.plant.storage.scores import Checkpoint, Columns
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.model.model import Model
from plantmap.core.model.stream import Stream, TagDrift

BLOCK_ROWS = 1000
MAX_BATCH_SECONDS = 0.1  # of scoring, before the results are stored
RETRY_SECONDS = 3


@dataclass(frozen=True, eq=False)
class ScoredBlock:
    unit: Unit
    model: Model
    times: Ints
    scores: Columns
    values: Floats  # (rows, tags)
    bands: Floats  # (2, rows, monitored); the expected values and the half widths of their bands
    drift: list[TagDrift]  # after the last row


def _extend_state_intervals(workspace: Workspace, block: ScoredBlock) -> None:
    workspace.state_intervals.extend(block.unit, block.model, block.times.tolist(), block.scores["state"].tolist())


def _store_bands(workspace: Workspace, block: ScoredBlock) -> None:
    workspace.bands.append(block.unit, block.model, block.times, block.values, block.bands)


def _store_drift(workspace: Workspace, block: ScoredBlock) -> None:
    workspace.drifts.set(block.unit, block.drift)


def _process_alarms(workspace: Workspace, block: ScoredBlock) -> None:
    advance_alarm_state(workspace, block.unit, lambda machine: machine.process_scores(block.times, block.scores))


# Hooks run in the transaction that stores the scores, so each sees every row exactly once, even after a crash.
AFTER_SCORING: list[Callable[[Workspace, ScoredBlock], None]] = [
    _extend_state_intervals,
    _store_bands,
    _store_drift,
    _process_alarms,
]


@dataclass
class _ActiveStream:
    stream: Stream
    key: tuple[int | None, bool, int]  # the version, the learning flag and the timestamp of the last sample read
    unsaved_rows: int = CHECKPOINT_ROWS
    row_count: int = 0  # since the stream was restored


@dataclass(frozen=True)
class _PendingBlock:
    block: ScoredBlock
    active: _ActiveStream
    checkpoint: Checkpoint | None


class Scorer:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.errors = ErrorRegistry()
        self.last_progress = float("-inf")  # by the monotonic clock
        self.rows_scored: Counter[str] = Counter()
        self._active_streams: dict[int, _ActiveStream] = {}
        self._retry_at: dict[str, float] = {}

    def score_round(self, units: list[Unit] | None = None) -> int:
        """Score one block per unit, so that a backlog delays no other unit. Return the number of rows scored.

        If `units` is given, only their new samples are looked for, which costs nothing for the other units.
        """
        is_complete = units is None
        if units is None:
            units, unscored_units = self.workspace.units.list_all(), self.workspace.scores.find_unscored_units()
            self._drop_removed_units(units)
        else:
            unscored_units = self._find_unscored_units(units)
        self._apply_baseline_changes(units)
        rows, batch, batch_start_time = 0, [], time.monotonic()
        for unit in units:
            if not (unit.id in unscored_units or unit.name in self.errors) or not self._is_due(unit):
                continue
            if unit.id not in unscored_units:
                self.errors.clear_error(unit.name)
            else:
                with self._record_unit_errors(unit):
                    batch.append(self._score_block(unit, unscored_units[unit.id]))
                self.last_progress = time.monotonic()
                is_full = sum(len(item.block.times) for item in batch) >= BLOCK_ROWS
                if is_full or self.last_progress - batch_start_time > MAX_BATCH_SECONDS:
                    rows, batch, batch_start_time = rows + self._store_batch(batch), [], time.monotonic()
        rows += self._store_batch(batch) + (self._score_backfill(units) if is_complete else 0)
        self.last_progress = time.monotonic()
        return rows

    def release_streams(self) -> None:
        """Free the cached streams. They are restored from their checkpoints when needed."""
        self._active_streams.clear()

    def _find_unscored_units(self, units: list[Unit]) -> dict[int, int]:
        scored_times = ((unit, self.workspace.scores.get_last_scored_time(unit)) for unit in units)
        has_samples_after = self.workspace.samples.get_first_unscored_arrival
        return {unit.id: until for unit, until in scored_times if has_samples_after(unit, until) is not None}

    def _score_backfill(self, units: list[Unit]) -> int:
        row_count, unit_ids = 0, self.workspace.backfill.list_unit_ids()
        for unit in units:
            if unit.id in unit_ids and self._is_due(unit):
                with self._record_unit_errors(unit):
                    self._checkpoint_stream(unit)  # so that a restart replays no backfilled row
                    row_count += score_backfill(self.workspace, unit)
                self.last_progress = time.monotonic()
        return row_count

    def _is_due(self, unit: Unit) -> bool:
        return unit.version is not None and time.monotonic() >= self._retry_at.get(unit.name, 0)

    def _apply_baseline_changes(self, units: list[Unit]) -> None:
        pending = self.workspace.baseline_changes.list_pending()
        for unit in filter(self._is_due, units if pending else ()):
            if changes := [change for change in pending if (change.unit, change.version) == (unit.id, unit.version)]:
                with self._record_unit_errors(unit):
                    self._checkpoint_stream(unit, changes)

    def _checkpoint_stream(self, unit: Unit, changes: Sequence[BaselineChange] = ()) -> None:
        """Apply `changes` to the stream of `unit` after its newest scored sample, and save it."""
        workspace, until = self.workspace, self.workspace.scores.get_last_scored_time(unit)
        active = self._take_stream(unit, until)
        if changes or active.unsaved_rows:
            with workspace.database.transaction(durable=False):
                for change in changes:
                    apply_baseline_change(workspace, unit, active.stream, change, until)
                workspace.scores.set_checkpoint(unit, Checkpoint(active.stream.save(), until, unit.learning))
        active.unsaved_rows = 0
        self._active_streams[unit.id] = active

    def _take_stream(self, unit: Unit, until: int) -> _ActiveStream:
        """Remove the stream of `unit` at `until` from the cache, or restore it.

        Cache it again only after the commit: a stream that is ahead of the database must not be reused.
        """
        active, key = self._active_streams.pop(unit.id, None), (unit.version, unit.learning, until)
        if active is None or active.key != key:
            active = _ActiveStream(restore_stream(self.workspace, unit, until), key)
        return active

    def _score_block(self, unit: Unit, until: int) -> _PendingBlock:
        active = self._take_stream(unit, until)
        stream = active.stream
        if resumes_learning := unit.controls.get("resume_learning"):
            stream.resume_learning()
        times, values = self.workspace.samples.read_values(unit, until + 1, LATEST, BLOCK_ROWS, stream.model.tags)
        values, scores, bands = score_samples(stream, times, values)
        drift = stream.get_drift() if scores["drift_tags"][-1] else []
        block = ScoredBlock(unit, stream.model, times, scores, values, bands, drift)
        last = int(block.times[-1])
        active.key = unit.version, unit.learning, last
        active.unsaved_rows += len(times)
        active.row_count += len(times)
        # The phase depends on the unit, or units that started together would all be saved in the same round.
        is_in_phase = (active.row_count + unit.id) % CHECKPOINT_ROWS < len(times)
        if active.unsaved_rows < CHECKPOINT_ROWS and not (is_in_phase or resumes_learning):
            return _PendingBlock(block, active, None)
        active.unsaved_rows = 0
        return _PendingBlock(block, active, Checkpoint(stream.save(), last, unit.learning))

    def _store_batch(self, batch: list[_PendingBlock]) -> int:
        """Store `batch` in one transaction. If that fails, retry per unit, so that only the failing unit waits."""
        if not batch:
            return 0
        try:
            return self._commit_batch(batch)
        except Exception:
            rows = 0
        for item in batch:
            with self._record_unit_errors(item.block.unit):
                rows += self._commit_batch([item])
        return rows

    def _commit_batch(self, batch: list[_PendingBlock]) -> int:
        workspace = self.workspace
        with workspace.database.transaction(durable=False):
            for item in batch:
                unit = item.block.unit
                workspace.scores.append(unit, item.block.times, item.block.scores, item.checkpoint)
                if unit.controls.get("resume_learning"):
                    workspace.units.set_controls(unit, resume_learning=None)
                for hook in AFTER_SCORING:
                    hook(workspace, item.block)
        for item in batch:
            self._active_streams[item.block.unit.id] = item.active
            self.errors.clear_error(item.block.unit.name)
            self.rows_scored[item.block.unit.name] += len(item.block.times)
        return sum(len(item.block.times) for item in batch)

    @contextmanager
    def _record_unit_errors(self, unit: Unit) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.errors.record_error(unit.name, error)
            self._retry_at[unit.name] = time.monotonic() + RETRY_SECONDS

    def _drop_removed_units(self, units: list[Unit]) -> None:
        for unit_id in self._active_streams.keys() - {unit.id for unit in units}:
            del self._active_streams[unit_id]
        for name in self._retry_at.keys() - {unit.name for unit in units}:
            del self._retry_at[name]
            self.errors.clear_error(name)
