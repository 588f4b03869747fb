"""Timestamps the changes of an OPC UA subscription, whose source timestamps may be wrong."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from plantmap.app.plant.sources.rows.cadence import SECOND
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.core.history import OUTAGE_PERIODS

MAX_SKEW = 2 * SECOND  # A source timestamp that is further from the clock is not used.
_MIN_FAST_CYCLES = 2


class Change(NamedTuple):
    column: int
    value: float
    source_time: int | None  # None for an initial value, whose timestamp is that of a change that may be days old.
    follows_loss: bool = False  # The server discarded changes before this one.


class SubscriptionClock:
    """Runs on Plantmap's own clock, so that no controller's clock moves the rows. Times are in microseconds.

    The exception is a simulation: once most tags' timestamps keep running much faster than real time, it follows them.
    """

    def __init__(self, tag_count: int, period: float) -> None:
        self.complete_until = EARLIEST  # No change is timestamped at or before this.
        self.skews: dict[int, int] = {}  # By column, for the tags whose newest timestamp was not used.
        self._tag_count = tag_count
        self._max_step = round(max(OUTAGE_PERIODS * period, 60) * SECOND)
        self._offset = 0  # From the wall clock. Only a simulation changes it.
        self._last_times: dict[int, int] = {}
        self._progress: dict[int, tuple[int, int, int]] = {}  # A tag's source time, wall time and fast cycles.
        self._is_simulated = False

    def timestamp_changes(self, changes: Sequence[Change], wall_time: int) -> list[tuple[int, int, float]]:
        """Return `changes`, which were received at `wall_time`, as (time, column, value)."""
        self._detect_simulation(changes, wall_time)
        readings = []
        for column, value, source_time, follows_loss in changes:
            now = wall_time + self._offset
            earliest = self._get_earliest_time(column)
            if source_time is None:
                timestamp = now
            elif self._is_simulated and 0 < source_time - now <= self._max_step:
                timestamp, self._offset = source_time, source_time - wall_time
            elif min(self.complete_until, now) - MAX_SKEW <= source_time <= now + MAX_SKEW:
                timestamp = min(source_time, now)
                self.skews.pop(column, None)
            else:
                timestamp, self.skews[column] = now, source_time - now
            if follows_loss and timestamp > earliest:
                readings.append((earliest, column, math.nan))
            self._last_times[column] = max(timestamp, earliest)
            readings.append((self._last_times[column], column, value))
        return readings

    def advance(self, wall_time: int) -> None:
        """Record that every change up to `wall_time` has been received."""
        self.complete_until = max(self.complete_until, wall_time + self._offset)

    def mark_missing(self, columns: Iterable[int]) -> list[tuple[int, int, float]]:
        """Return the readings that make `columns` missing from the end of what has been received."""
        readings = [(self._get_earliest_time(column), column, math.nan) for column in columns]
        self._last_times |= {column: timestamp for timestamp, column, _ in readings}
        return readings

    def _get_earliest_time(self, column: int) -> int:
        return max(self.complete_until, self._last_times.get(column, EARLIEST)) + 1

    def _detect_simulation(self, changes: Sequence[Change], wall_time: int) -> None:
        if self._is_simulated:
            return
        source_times = {change.column: change.source_time for change in changes if change.source_time is not None}
        for column, source_time in source_times.items():
            previous_source, previous_wall, count = self._progress.get(column, (source_time, wall_time, 0))
            elapsed = source_time - previous_source
            is_fast = source_time > wall_time + MAX_SKEW and elapsed > 2 * (wall_time - previous_wall) + SECOND // 2
            self._progress[column] = source_time, wall_time, count + 1 if is_fast else 0
        fast_times = [time for time, _, count in self._progress.values() if count >= _MIN_FAST_CYCLES]
        if len(fast_times) > self._tag_count / 2:
            self._is_simulated, self._offset = True, min(fast_times) - wall_time
            self.skews.clear()
