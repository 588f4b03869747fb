"""Turns readings that arrive in any order into a model's rows. The rules are in docs/sources.md, "Row assembly"."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from plantmap.app.plant.common.records import RECORD_CONFIG
from plantmap.app.plant.sources.rows.cadence import DAY, HOUR, SECOND, Cadence, SampleLog
from plantmap.app.plant.sources.rows.holding import (
    NEVER,
    TAG_STATE,
    TagStates,
    create_tag_states,
    find_periodic_tags,
    hold_values,
    remap_tag_states,
    summarize_samples,
)
from plantmap.app.plant.sources.rows.readings import (
    HEARTBEAT,
    READING,
    Readings,
    build_readings,
    concatenate_readings,
    find_differences,
    remap_columns,
)
from plantmap.app.plant.storage.assemblies import StoredAssembler
from plantmap.app.plant.storage.database import EARLIEST, LATEST
from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.errors import InputError

GRACE_SECONDS = 2.0  # How long an incomplete row stays open.
MAX_CELLS = 20_000_000
MAX_HELD_ROWS = 20_000  # Rows that one call may add beyond one per sample. Storing them blocks every other writer.
SAMPLE_LOG_LENGTH = 40
_STEADY_LATE_COUNT = 2  # A single late reading must not delay the rows that follow.


class Outcome(IntEnum):
    """The result of adding a reading. A sample's outcome is the highest of its readings'."""

    REPEATED = 0
    ACCEPTED = 1
    LATE = 2
    AHEAD = 3


class RowLimitError(InputError):
    """A batch would produce too many rows. Smaller batches of the same readings succeed."""


class AssemblerState(BaseModel):
    """The scalar state of a `RowAssembler`. It is stored as JSON."""

    model_config = RECORD_CONFIG

    tags: tuple[str, ...]
    last_row_time: int = Field(default=EARLIEST, alias="last_row")
    closed_time: int = Field(default=EARLIEST, alias="settled")  # The newest sample that has been turned into rows.
    newest_time: int = Field(default=EARLIEST, alias="newest")  # Any later sample is an unconfirmed time jump.
    newest_arrival: float = 0  # The server's time, in seconds.
    segment_start: int = Field(default=EARLIEST, alias="since")  # The first sample after the last outage.
    break_times: list[int] = Field(default_factory=list, alias="breaks")  # The next sample starts a new segment.
    closed_samples: SampleLog = Field(default_factory=list, alias="recent")
    on_change: bool = Field(default=False, alias="subscribed")
    has_session: bool = False


class RowAssembler:
    """The open rows and held values of one sequence of rows. Times are in microseconds, and `now` in seconds."""

    def __init__(self, state: AssemblerState, pending: Readings, tag_states: TagStates) -> None:
        self.state, self.tag_states = state, tag_states
        self.pending = pending  # Ordered by time and column.

    @classmethod
    def start_after(cls, tags: Sequence[str], last_row_time: int = EARLIEST) -> Self:
        """Return an assembler for `tags` that holds no values, and whose rows follow `last_row_time`."""
        times = dict.fromkeys(("last_row", "settled", "newest"), last_row_time)
        state = AssemblerState.model_validate({"tags": tags, **times})
        return cls(state, build_readings(), create_tag_states(len(tags)))

    @classmethod
    def load(cls, stored: StoredAssembler, tags: Sequence[str]) -> Self:
        """Restore `stored` for a model with `tags`, which may differ from those it was saved with."""
        state = AssemblerState.model_validate_json(stored.state)
        if stored.tag_states:
            tag_states = np.frombuffer(bytearray(stored.tag_states), TAG_STATE)
        else:  # Version 1 kept the held values among the readings.
            tag_states = create_tag_states(len(state.tags))
        pending = remap_columns(np.frombuffer(stored.readings, READING), state.tags, tags)
        tag_states, state.tags = remap_tag_states(tag_states, state.tags, tags), tuple(tags)
        return cls(state, pending, tag_states)

    def save(self) -> StoredAssembler:
        return StoredAssembler(self.state.model_dump_json(), self.pending.tobytes(), self.tag_states.tobytes())

    def add_readings(self, readings: Readings, cadence: Cadence, now: float) -> tuple[Ints, Readings]:
        """Add live `readings`. Return the `Outcome` of each, and all readings that are rejected as too far ahead."""
        previous_jump = int(self.pending["time"][-1]) if len(self.pending) else EARLIEST
        outcomes = self.merge_readings(self._track_lag(readings, cadence, now), now)
        max_time = self._advance_time(previous_jump, cadence, now)
        kept_count = self.pending["time"].searchsorted(max_time, "right")
        self.pending, rejected = self.pending[:kept_count], self.pending[kept_count:]
        outcomes[readings["time"] <= self.state.last_row_time] = Outcome.LATE
        outcomes[readings["time"] > max_time] = Outcome.AHEAD
        return outcomes, rejected

    def merge_readings(self, readings: Readings, now: float) -> Ints:
        """Add `readings` without checking their times, and return the `Outcome` of each.

        Of several readings with the same time and column, the first is kept.
        """
        old_count, merged = len(self.pending), concatenate_readings(self.pending, readings)
        merged["arrived"][old_count:] = now
        order = np.lexsort((merged["column"], merged["time"]))
        merged = merged.take(order)
        times, columns = merged["time"], merged["column"]
        is_first = np.ones(len(merged), bool)
        is_first[1:] = (times[1:] != times[:-1]) | (columns[1:] != columns[:-1])
        outcomes = np.full(len(merged), int(Outcome.ACCEPTED))
        if not is_first.all():
            first = np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
            outcomes[order[~is_first & (order[first] >= old_count)]] = Outcome.REPEATED
            outcomes[order[find_differences(merged["value"], merged["value"][first])]] = Outcome.LATE
            merged = merged[is_first]
        self.pending = merged
        return outcomes[old_count:]

    def mark_break(self, now: float) -> None:
        """Record that readings may have been lost: no current value is held into samples newer than the newest."""
        self.state.break_times = sorted({*self.state.break_times, self.state.newest_time})
        self.pending["arrived"] = now  # The rest of an open row may be redelivered.

    def get_newest_reading_time(self) -> int:
        """Return the time of the newest accepted reading that is not a heartbeat."""
        times = self._get_tag_times() if len(self.pending) else self.tag_states["time"]
        return max(int(times.max()), EARLIEST)

    def is_periodic(self) -> bool:
        """Return whether the sender sends some tag whether or not it changes."""
        return bool(find_periodic_tags(self.tag_states).any())

    def get_lags(self) -> dict[str, float]:
        """Return the lag in seconds of each tag that arrives late steadily."""
        columns = np.flatnonzero(self.tag_states["late_count"] >= _STEADY_LATE_COUNT)
        return {self.state.tags[column]: int(self.tag_states["lag"][column]) / SECOND for column in columns}

    def get_due_time(self, cadence: Cadence, now: float) -> float | None:
        """Return the next time after `now` at which a timeout may close a row, or None."""
        if not len(self.pending):
            return None
        lag_timeout = self._get_lag_barrier(cadence)[1] / SECOND
        deadlines = np.add.outer([GRACE_SECONDS, lag_timeout], self.pending["arrived"])
        return float(deadlines[deadlines > now].min()) if (deadlines > now).any() else None

    def close_rows(self, cadence: Cadence, now: float, complete_until: int = EARLIEST) -> tuple[Ints, Floats]:
        """Return the times (rows,) and values (rows, tags) of the rows that are final.

        `complete_until` is a time up to which the source has delivered every reading.
        """
        state = self.state
        start, stop = self.pending["time"].searchsorted((state.closed_time, state.newest_time), "right")
        times, tag_counts, is_complete, arrivals = summarize_samples(self.pending[start:stop], cadence.required)
        samples = state.closed_samples + list(zip(times.tolist(), tag_counts.tolist(), strict=True))
        is_aligned = cadence.needs_alignment(samples)

        is_final = (arrivals + GRACE_SECONDS <= now) | (times < state.newest_time - _get_margin(cadence))
        if not is_aligned:
            is_final |= is_complete
        elif cadence.on_change:  # Each tag's changes arrive in order.
            is_final |= times <= max(complete_until, int(self._get_tag_times().min()))
        barrier, lag_timeout = self._get_lag_barrier(cadence)
        if lag_timeout:
            has_timed_out = (times < state.newest_time - lag_timeout) | (arrivals + lag_timeout / SECOND <= now)
            is_final &= (times <= barrier) | has_timed_out
        final_count = int(np.flatnonzero(is_final).max(initial=-1)) + 1

        row_times, segment_starts = self._plan_rows(times[:final_count], is_aligned, samples, cadence)
        if final_count:
            state.closed_time, state.segment_start = int(times[final_count - 1]), int(segment_starts[-1])
            state.closed_samples = samples[: len(state.closed_samples) + final_count][-SAMPLE_LOG_LENGTH:]
            state.break_times = [time for time in state.break_times if time >= state.closed_time]
        closed_count = self.pending["time"].searchsorted(state.closed_time, "right")
        complete_times = times[:0] if cadence.on_change else times[is_complete]
        values = self.hold_values(self.pending[:closed_count], complete_times, row_times, segment_starts, cadence)
        self.pending = self.pending[closed_count:]
        if len(row_times):
            state.last_row_time = int(row_times[-1])
            self._expire_lags(len(row_times))
        return row_times, values

    def hold_values(
        self, readings: Readings, complete_times: Ints, row_times: Ints, segment_starts: Ints, cadence: Cadence
    ) -> Floats:
        """Apply the closed `readings` to the tags, and return their values at `row_times`; see `hold_values`."""
        timeouts = cadence.period or 0, cadence.max_hold or (LATEST if cadence.has_session else 0)
        return hold_values(
            self.tag_states, readings, complete_times, row_times, segment_starts, *timeouts, not cadence.on_change
        )

    def _plan_rows(self, times: Ints, is_aligned: bool, samples: SampleLog, cadence: Cadence) -> tuple[Ints, Ints]:
        """Return the row times that the final samples at `times` produce, and the start time of each segment."""
        state = self.state
        bounds = np.concatenate(([state.closed_time], times))
        # Under a session only the source's own report is an outage, but no rows fill a long interval.
        is_gap = bounds[1:] - cadence.get_outage_threshold(samples) > bounds[:-1]
        is_gap[:1] |= not state.closed_samples
        is_break = np.zeros(len(times), bool) if cadence.has_session else is_gap
        if state.break_times:
            is_break = is_break | (np.diff(np.searchsorted(state.break_times, bounds)) > 0)
        row_times = times
        if is_aligned and cadence.period:
            gaps = np.flatnonzero(is_gap | is_break)
            firsts = np.maximum(bounds[np.append(0, gaps + 1)], state.last_row_time + 1)
            row_times = _build_grid(firsts, bounds[np.append(gaps, -1)], cadence.period, len(times))
        if len(row_times) * len(state.tags) > MAX_CELLS:
            raise RowLimitError(
                f"These samples produce {len(row_times):,} rows of {len(state.tags)} tags, and the limit is "
                f"{MAX_CELLS:,} cells. Send a shorter period at a time."
            )
        return row_times, np.concatenate(([state.segment_start], times[is_break]))

    def _advance_time(self, previous_jump: int, cadence: Cadence, now: float) -> int:
        """Advance `newest_time` over the plausible pending samples, and return the latest time to keep."""
        state, wall_time = self.state, round(now * SECOND)
        unconfirmed = self.pending[self.pending["time"].searchsorted(state.newest_time, "right") :]
        if not len(unconfirmed):
            return state.newest_time
        times, _, _, arrivals = summarize_samples(unconfirmed, cadence.required)
        previous_times = np.concatenate(([state.newest_time], times[:-1]))
        threshold, has_previous = cadence.get_jump_threshold(state.closed_samples), previous_times != EARLIEST
        is_jump = times - np.where(has_previous, previous_times, wall_time) > threshold
        is_impossible = is_jump & has_previous & (times > np.maximum(previous_times, wall_time) + DAY)
        kept_count = accepted_count = int(is_impossible.argmax()) if is_impossible.any() else len(times)

        if kept_count and is_jump[last := kept_count - 1]:
            is_recent = times[last] - previous_times[last] <= HOUR or times[last] >= wall_time - threshold - HOUR
            is_plausible = is_recent and times[last] <= wall_time + threshold
            if kept_count > 1 and times[last] == previous_jump:  # The sender has continued from before the jump.
                kept_count = accepted_count = last
            elif not (is_plausible and arrivals[last] + GRACE_SECONDS <= now):
                accepted_count = last
        if accepted_count:
            state.newest_time, state.newest_arrival = int(times[accepted_count - 1]), now
        return int(times[kept_count - 1]) if kept_count else state.newest_time

    def _get_tag_times(self) -> Ints:
        """Return the time of each tag's newest accepted reading."""
        accepted = self.pending[: self.pending["time"].searchsorted(self.state.newest_time, "right")]
        times = np.append(self.tag_states["time"], NEVER)  # The last element collects the heartbeats.
        np.maximum.at(times, accepted["column"], accepted["time"])
        return times[:-1]

    def _track_lag(self, readings: Readings, cadence: Cadence, now: float) -> Readings:
        """Update each tag's lag. Return `readings`, with NaN for those that steadily lag by more than `max_lag`."""
        state, tag_states = self.state, self.tag_states
        is_behind = readings["time"] <= state.newest_time
        if not is_behind.any():
            return readings
        times, columns = readings["time"], readings["column"]
        tag_times, is_lagging = self._get_tag_times()[columns], tag_states["late_count"][columns] > 0
        lags = state.newest_time + round(max(now - state.newest_arrival, 0) * SECOND) - times
        has_history = ((columns != HEARTBEAT) & (times < tag_times)).any()
        is_behind &= (columns != HEARTBEAT) & (times > tag_times) & ~np.isnan(readings["value"])
        is_behind &= (times <= state.last_row_time) | (is_lagging & (lags > GRACE_SECONDS * SECOND))
        if has_history:  # A forwarded backlog also has the newest readings of tags that have been quiet since.
            is_behind &= (times >= state.segment_start) | is_lagging

        batch_lags = np.zeros(len(tag_states), np.int64)
        np.maximum.at(batch_lags, columns[is_behind], lags[is_behind])
        late = np.flatnonzero(batch_lags)
        old_lags, new_lags = tag_states["lag"][late], batch_lags[late]
        is_new = (tag_states["time"][late] == NEVER) & (new_lags <= cadence.max_lag)
        tag_states["late_count"][late] += np.where(is_new, _STEADY_LATE_COUNT, 1)
        tag_states["lag"][late] = np.where(old_lags > cadence.max_lag, new_lags, np.maximum(old_lags, new_lags))
        tag_states["lag_rows"][late] = 10 + 3 * np.minimum(new_lags, cadence.max_lag) // (cadence.period or SECOND)

        is_stale = is_behind & (lags > cadence.max_lag) & (tag_states["late_count"][columns] >= _STEADY_LATE_COUNT)
        readings = readings.copy()
        readings["value"][is_stale] = np.nan
        return readings

    def _get_lag_barrier(self, cadence: Cadence) -> tuple[int, int]:
        """Return the time that every awaited tag has reached, and how long a later row waits; 0 if none is awaited."""
        lags = self.tag_states["lag"]
        is_awaited: Bools = (self.tag_states["late_count"] >= _STEADY_LATE_COUNT) & (lags <= cadence.max_lag)
        if not is_awaited.any():
            return LATEST, 0
        return int(self._get_tag_times()[is_awaited].min()), int(lags[is_awaited].max()) + _get_margin(cadence)

    def _expire_lags(self, row_count: int) -> None:
        if (remaining := self.tag_states["lag_rows"]).any():
            remaining[:] = np.maximum(remaining - row_count, 0)
            self.tag_states["lag"] *= remaining > 0
            self.tag_states["late_count"] *= remaining > 0


def _get_margin(cadence: Cadence) -> int:
    return max(cadence.period or 0, round(GRACE_SECONDS * SECOND))


def _build_grid(firsts: Ints, lasts: Ints, period: int, sample_count: int) -> Ints:
    """Return the multiples of `period` from each of `firsts` to its element of `lasts`."""
    starts = -(-firsts // period)
    counts = np.maximum(lasts // period - starts + 1, 0)
    if (row_count := int(counts.sum())) > sample_count + MAX_HELD_ROWS:
        raise RowLimitError(
            f"These {sample_count:,} samples span {row_count:,} rows, and the limit is {MAX_HELD_ROWS:,} more rows "
            "than samples. Send a shorter period at a time."
        )
    return (np.arange(row_count) + np.repeat(starts - np.cumsum(counts) + counts, counts)) * period
