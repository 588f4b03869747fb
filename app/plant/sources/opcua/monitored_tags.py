"""The changes of one unit's tags, as an OPC UA subscription delivers them."""

import asyncio
import math
from collections.abc import Container, Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from plantmap.app.plant.common.clock import to_micros
from plantmap.app.plant.sources.opcua.clock import Change, SubscriptionClock
from plantmap.app.plant.sources.rows.cadence import SECOND
from plantmap.app.plant.sources.rows.readings import HEARTBEAT, Readings, build_readings
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.core.io.text_states import encode_state

MAX_SAMPLING_DELAY_SECONDS = 60
MIN_SILENCE_SECONDS = 1.0  # A shorter delay of a message is ordinary jitter.
SEVERITY_MASK = 0xC000_0000  # Both bits are 0 in a Good StatusCode.
_OVERFLOW_BITS = 0x0480  # InfoType DataValue, and Overflow.


class MonitoredTags:
    """Collects changes by column of the model's tags, for rows every `period` seconds. Times are in microseconds."""

    def __init__(self, tag_count: int, period: float, state_columns: Container[int]) -> None:
        self.period, self._state_columns = period, state_columns
        self.clock = SubscriptionClock(tag_count, period)
        self.row_completed = asyncio.Event()  # Since the last `take_readings`.
        self.sampling_seconds: dict[int, float] = {}  # As revised by the server, for each monitored column.
        self.reported: set[int] = set()  # The columns that have had a value.
        self.refusals: dict[int, str] = {}  # The status name for each column that the server refused.
        self.unqueued: set[int] = set()  # Columns whose changes the server may overwrite without notice.
        self.non_numeric: set[int] = set()
        self.overflowed: set[int] = set()
        self._readings: list[tuple[int, int, float]] = []  # (time, column, value)
        self._taken_until = EARLIEST
        self._latest_values: dict[int, float] = {}
        self._unconfirmed: set[int] = set()  # The columns that have been missing since the server was silent.
        self._silence_end = EARLIEST

    @property
    def sampling_delay(self) -> float:
        """The seconds that a change may take to reach the server's queue."""
        return min(max([0.1, *self.sampling_seconds.values()]), MAX_SAMPLING_DELAY_SECONDS)

    def add_values(self, data_values: Iterable[tuple[int, Any]], wall_time: int) -> None:
        """Add each (column, DataValue) of `data_values`, which arrived at `wall_time`."""
        changes = [self._read_change(column, data_value) for column, data_value in data_values]
        self._readings += self.clock.timestamp_changes(changes, wall_time)
        self._latest_values |= (values := {change.column: change.value for change in changes})
        self._unconfirmed.difference_update(values)

    def mark_silence(self, seconds: float, wall_time: int) -> None:
        """Record that the message which arrived at `wall_time` was `seconds` overdue. Call it before `add_values`.

        Unless that is brief, the server may not have been sampling, so no value is held across its silence.
        """
        if seconds >= max(self.period, self.sampling_delay, MIN_SILENCE_SECONDS):
            self._unconfirmed, self._silence_end = set(self._latest_values), wall_time
            self._readings += self.clock.mark_missing(self._unconfirmed)

    def mark_published(self, publish_time: int) -> None:
        """Record that every change that the server had sampled at `publish_time` has been added."""
        sampled_until = publish_time - round(self.sampling_delay * SECOND)
        if self._unconfirmed and sampled_until >= self._silence_end:  # The server has since found these unchanged.
            changes = [Change(column, self._latest_values[column], None) for column in self._unconfirmed]
            self._readings += self.clock.timestamp_changes(changes, sampled_until)
            self._unconfirmed.clear()
        self.clock.advance(sampled_until)
        period = round(self.period * SECOND)
        if self.clock.complete_until // period > self._taken_until // period:
            self.row_completed.set()

    def start_rows(self, wall_time: int) -> None:
        """Replace the changes so far by each tag's newest value at `wall_time`."""
        start_time = max([wall_time, *(reading[0] for reading in self._readings)])
        initial_values = {column: value for _, column, value in self._readings}
        self._readings = [(start_time, column, value) for column, value in initial_values.items()]
        self.clock.complete_until = self._taken_until = start_time
        self.row_completed.clear()

    def take_readings(self, until: int) -> Readings:
        """Remove and return the readings up to `until`, followed by a heartbeat at that time."""
        complete = [reading for reading in self._readings if reading[0] <= until]
        self._readings, self._taken_until = [reading for reading in self._readings if reading[0] > until], until
        self.row_completed.clear()
        return build_readings([*complete, (until, HEARTBEAT, 0.0)])

    def _read_change(self, column: int, data_value: Any) -> Change:
        status = data_value.StatusCode.value if data_value.StatusCode else 0
        number = read_number(data_value, is_state=column in self._state_columns)
        if number is None:
            self.non_numeric.add(column)
        elif not math.isnan(number):
            self.non_numeric.discard(column)
        number = math.nan if number is None else number
        if column not in self.reported:
            self.reported.add(column)
            return Change(column, number, None)
        if has_overflowed := status & _OVERFLOW_BITS == _OVERFLOW_BITS:
            self.overflowed.add(column)
        timestamp = data_value.SourceTimestamp or data_value.ServerTimestamp
        source_time = timestamp and convert_to_micros(timestamp)
        return Change(column, number, source_time, has_overflowed or column in self.unqueued)


@lru_cache(maxsize=256)  # the changes of one scan share a timestamp
def convert_to_micros(timestamp: datetime) -> int:
    return to_micros(timestamp.replace(tzinfo=timestamp.tzinfo or UTC))


def read_number(data_value: Any, *, is_state: bool) -> float | None:
    """Return the number in `data_value`: NaN unless its status is Good, and None if it has another type.

    With `is_state`, a string gives the code of that text state.
    """
    value = data_value.Value.Value if data_value.Value else None
    if value is None or (data_value.StatusCode and data_value.StatusCode.value & SEVERITY_MASK):
        return math.nan
    if is_state and isinstance(value, str):
        return encode_state(value)
    if not isinstance(value, int | float):
        return None
    return float(value) if math.isfinite(value) else math.nan
