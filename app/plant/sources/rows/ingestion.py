"""Stores a live source's readings in one transaction: closed rows, open rows and rejected samples."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import cached

from plantmap.app.plant.sources.rows.assembly import Outcome, RowAssembler
from plantmap.app.plant.sources.rows.cadence import DEFAULT_MAX_LAG, SECOND, Cadence
from plantmap.app.plant.sources.rows.gaps import GapFiller
from plantmap.app.plant.sources.rows.readings import (
    HEARTBEAT,
    Readings,
    build_readings,
    concatenate_readings,
    find_differences,
    remap_columns,
)
from plantmap.app.plant.sources.rows.rewind import find_clock_correction, is_ahead, is_current, rewind_unit
from plantmap.app.plant.sources.rows.steady_state import close_next_sample
from plantmap.app.plant.storage.assemblies import StoredAssembler
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.arrays import Bools, Ints
from plantmap.core.io.text_states import is_state_code
from plantmap.core.model.model import Model

DEFAULT_PERIOD = 1.0  # Seconds between the rows of an on-change source, for a model trained without timestamps.
_OUTCOME_NAMES = [outcome.name.lower() for outcome in Outcome]
# By unit id. An entry spares the decoding of the stored assembler, and is valid only while it equals that.
_saved_assemblers: dict[int, tuple[StoredAssembler, RowAssembler]] = {}


@dataclass(frozen=True, eq=False)
class ReadingBatch:
    tags: Sequence[str]  # What the readings' columns index.
    readings: Readings = field(default_factory=build_readings)
    on_change: bool | None = None  # See `Cadence`. None keeps this and `has_session` as they were.
    has_session: bool = False
    after_break: bool = False  # Readings may have been lost since the previous batch.
    complete_until: int = EARLIEST  # The source has delivered every reading up to this time.
    retained_by_source: bool = False  # Late readings need not be stored, because their file or table has them.


@dataclass(frozen=True, eq=False)
class Receipt:
    outcomes: Ints  # The `Outcome` of each reading of the batch.
    row_count: int  # Rows that the batch closed.
    newest_time: int  # Of the newest accepted reading of any tag.
    has_timers: bool  # Whether a timeout may close a row later, or a tag lags.

    def count_samples(self, sample_indices: Ints, sample_count: int) -> dict[str, int]:
        """Count `sample_count` samples by outcome, given the sample index of each reading."""
        outcomes = np.full(sample_count, int(Outcome.ACCEPTED))  # A sample without readings needs no row.
        outcomes[sample_indices] = Outcome.REPEATED
        np.maximum.at(outcomes, sample_indices, self.outcomes)
        return dict(zip(_OUTCOME_NAMES, np.bincount(outcomes, minlength=len(Outcome)).tolist(), strict=True))


def ingest_batch(workspace: Workspace, unit: Unit, batch: ReadingBatch) -> Receipt:
    """Store `batch` for `unit`. `RowLimitError` is raised before anything is written."""
    model = workspace.versions.load_model(unit)
    with workspace.database.transaction():
        return _Ingestion(workspace, unit, model, batch).run()


def get_row_period(unit: Unit, model: Model) -> float:
    """Return the seconds between the rows of `unit` if its source reports changes."""
    return model.period or unit.config.get("period") or DEFAULT_PERIOD


class _Ingestion:
    def __init__(self, workspace: Workspace, unit: Unit, model: Model, batch: ReadingBatch) -> None:
        self.workspace, self.unit, self.tags, self.batch = workspace, unit, model.source_tags, batch
        self._state_columns = model.state_columns
        self.now, self.row_count = time.time(), 0
        self.live, newest = self._load_assembler(), workspace.samples.get_latest_arrival(unit)
        if newest and newest.time > self.live.state.last_row_time:  # An earlier source, such as a replay, stored it.
            self.live = RowAssembler.start_after(self.tags, newest.time)
        if batch.on_change is not None:
            self.live.state.on_change, self.live.state.has_session = batch.on_change, batch.has_session
        self.cadence = _build_cadence(unit, model, self.live.state.on_change, self.live.state.has_session)

    def run(self) -> Receipt:
        live, now = self.live, self.now
        readings = self._mask_unexpected_text(remap_columns(self.batch.readings, self.batch.tags, self.tags))
        if self.batch.after_break:
            live.mark_break(now)
        elif row := close_next_sample(live, readings, self.cadence, now):
            self.workspace.samples.insert(self.unit, row[0], self.tags, row[1])
            self._save_assembler(live, None, {})
            return Receipt(np.full(len(readings), int(Outcome.ACCEPTED)), 1, live.state.newest_time, False)
        outcomes, ahead = live.add_readings(readings, self.cadence, now)
        is_past = readings["time"] <= live.state.last_row_time
        if is_past.any():
            outcomes[is_past] = np.where(self._find_repeats(readings[is_past]), Outcome.REPEATED, Outcome.LATE)
        rows = live.close_rows(self.cadence, now, self.batch.complete_until)
        may_backfill = is_past.any() or self.batch.after_break
        if may_backfill or (not len(readings) and self.workspace.assemblies.is_backfill_due(self.unit, now)):
            self._fill_gaps(readings, outcomes, is_past & (outcomes == Outcome.LATE))
        self._append_rows(*rows)

        self._reject(ahead, "ahead")
        if (is_late := outcomes == Outcome.LATE).any():
            if not self.batch.retained_by_source or is_ahead(live.state.last_row_time, now):
                self._reject(readings[is_late], "late")
            if (first_time := find_clock_correction(self.workspace, self.unit, now)) is not None:
                live = self._rewind(first_time)
                is_restored = (readings["time"] >= first_time) & (readings["time"] <= live.state.newest_time)
                outcomes[is_late & is_restored] = Outcome.ACCEPTED
        due_time, lags = live.get_due_time(self.cadence, now), live.get_lags()
        self._save_assembler(live, due_time, lags)
        has_timers = bool(may_backfill or due_time or lags)
        return Receipt(outcomes, self.row_count, live.get_newest_reading_time(), has_timers)

    def _load_assembler(self) -> RowAssembler:
        stored = self.workspace.assemblies.get(self.unit)
        saved, assembler = _saved_assemblers.pop(self.unit.id, (None, None))
        if assembler and saved == stored and assembler.state.tags == self.tags:
            return assembler
        return RowAssembler.load(stored, self.tags) if stored else RowAssembler.start_after(self.tags)

    def _save_assembler(self, assembler: RowAssembler, due_time: float | None, lags: dict[str, float]) -> None:
        self.workspace.assemblies.put(self.unit, saved := assembler.save(), due_time, lags)
        assembler.pending = concatenate_readings(assembler.pending)  # A view would keep a large batch in memory.
        _saved_assemblers[self.unit.id] = saved, assembler

    def _append_rows(self, times: Ints, values: np.ndarray) -> None:
        if len(times):
            self.row_count += self.workspace.samples.append(self.unit, times, self.tags, values)

    def _find_repeats(self, readings: Readings) -> Bools:
        """Mark the `readings` at whose time a stored row has the same values."""
        stored = self.workspace.samples.read_at(self.unit, np.unique(readings["time"]), self.tags)
        times = stored.microseconds
        assert times is not None
        compared = readings[np.isin(readings["time"], times) & (readings["column"] != HEARTBEAT)]
        stored_values = stored.values[np.searchsorted(times, compared["time"]), compared["column"]]
        changed_times = compared["time"][find_differences(stored_values, compared["value"])]
        return np.isin(readings["time"], np.setdiff1d(times, changed_times))

    def _fill_gaps(self, readings: Readings, outcomes: Ints, is_late: Bools) -> None:
        """Pass the late `readings` to the backfill assembler, and update their `outcomes`."""
        filler = GapFiller(self.workspace, self.unit, self.live, self.cadence)
        if self.batch.after_break:
            filler.assembler.mark_break(self.now)
        if is_ahead(self.live.state.last_row_time, self.now):  # These are the evidence for a clock correction.
            is_late = is_late & ~is_current(readings["time"], self.now)
        if is_late.any():
            outcomes[is_late] = filler.add_readings(readings[is_late], self.now)
        filler.close_rows(self.now)
        filler.save(self.now)
        self.row_count += filler.row_count

    def _rewind(self, first_time: int) -> RowAssembler:
        """Replace the rows from `first_time` on by the late samples, and return the new live assembler."""
        old, readings = self.live, rewind_unit(self.workspace, self.unit, first_time, self.now)
        self._reject(old.pending, "ahead")
        new = RowAssembler.start_after(self.tags, first_time - 1)
        new.state.on_change, new.state.has_session = old.state.on_change, old.state.has_session
        if self.cadence.on_change:  # An unchanged tag is not sent again.
            held = build_readings((first_time, column, value) for column, value in enumerate(old.tag_states["value"]))
            readings = concatenate_readings(readings, held)
        self._reject(new.add_readings(readings, self.cadence, self.now)[1], "ahead")
        self._append_rows(*new.close_rows(self.cadence, self.now))
        return new

    def _mask_unexpected_text(self, readings: Readings) -> Readings:
        """Return `readings` with NaN for the text of a tag that is no text state."""
        if (is_text := is_state_code(readings["value"])).any():
            readings = readings.copy()
            readings["value"][is_text & ~np.isin(readings["column"], self._state_columns)] = np.nan
        return readings

    def _reject(self, readings: Readings, reason: str) -> None:
        if len(readings):
            ordered = sorted(readings[readings["column"] != HEARTBEAT].tolist(), key=itemgetter(0, 1))
            samples = (
                (timestamp, {self.tags[column]: value for _, column, value, _ in group})
                for timestamp, group in groupby(ordered, key=itemgetter(0))
            )
            self.workspace.rejected_samples.add(self.unit, reason, samples, self.now)


def _build_cadence(unit: Unit, model: Model, on_change: bool, has_session: bool) -> Cadence:
    period = get_row_period(unit, model) if on_change else model.period
    max_lag, max_hold = unit.config.get("max_lag", DEFAULT_MAX_LAG / SECOND), unit.config.get("max_hold")
    return Cadence(
        max(round(period * SECOND), 1) if period else None,
        _find_required_tags(model),
        on_change,
        has_session,
        round(max_lag * SECOND),
        max_hold and round(max_hold * SECOND),
    )


@cached(WeakKeyDictionary(), key=lambda model: model)
def _find_required_tags(model: Model) -> Bools:
    """Mark those of the source tags of `model` that a row waits for."""
    required = np.zeros(len(model.tags), bool)
    required[model.baseline.monitored] = True
    if rule := model.settings.shutdown:
        required[model.tags.index(rule.tag)] = True
    required[model.state_columns] = True
    return required[: len(model.source_tags)]
