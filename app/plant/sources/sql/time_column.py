"""Converts between a table's time column and timestamps."""

import heapq
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from numbers import Number
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from plantmap.app.plant.common.clock import to_micros, to_utc_datetime
from plantmap.app.plant.sources.messages.samples import parse_timestamp
from plantmap.app.plant.sources.rows.cadence import SECOND
from plantmap.core.common.errors import InputError

_EPOCH = datetime(1970, 1, 1)
_MAX_FOLD_SECONDS = 2 * 3600
_SCAN_SECONDS = 7 * 86400  # No zone changes its offset twice in this time.
_SEASONAL_SHIFTS = (-3600, -1800, 0, 1800, 3600)  # The differences between a zone's offsets, in seconds.
_OFFSET_SUFFIX = re.compile(r"(Z|[+-][\d:]+)$")


class Fold(NamedTuple):
    """One of the two occurrences of the `clock_seconds` that repeat at the end of summer time."""

    number: int  # 0 or 1, as in `datetime`.
    clock_seconds: range
    second_offset: int  # The UTC offset of the second occurrence.


class Span(NamedTuple):
    """The UTC seconds from `start` until before `end`. Adding `offset` gives their clock seconds."""

    start: int
    end: int
    offset: int
    fold: Fold | None


class TimeColumn:
    """A column of datetimes, ISO 8601 text or Unix times, as its `example` value shows.

    Queries use clock seconds: whole seconds since 1970 as the column counts them, in local time if it has no zone.
    `zone_name` is the zone of such a column; None is the server's.

    Text with UTC offsets is compared as text, so its order is not that of time. Its clock seconds are in the offset of
    `example`, and `text_offsets` has each offset that other rows may have.
    """

    def __init__(self, name: str, example: Any, zone_name: str | None) -> None:
        self._name, self._example, self._units_per_second = name, example, 1
        if isinstance(example, Number):
            self._units_per_second = round(float(str(example)) * SECOND / parse_timestamp(float(str(example)))[0])
        zone = self._parse_value(example).tzinfo
        self._zone = (UTC if isinstance(example, datetime) else zone) if zone else zone_name and ZoneInfo(zone_name)
        self.text_offsets: set[int] = set()
        self.offset_suffix = ""  # The offset as `example` writes it.
        self.update_example(example)

    def update_example(self, value: Any) -> None:
        """Follow the offset of the newest `value`, if it is text with one."""
        if isinstance(value, str) and (zone := self._parse_value(value).tzinfo):
            self._zone, self.offset_suffix = zone, _OFFSET_SUFFIX.findall(value)[0]
            self.text_offsets |= {self.get_offset(0) + shift for shift in _SEASONAL_SHIFTS}

    def sort_text_rows(self, rows: Iterable[Any], start: int, end: int) -> Iterator[Any]:
        """Yield those `rows`, ordered by their text, that are in the clock seconds `start` until `end`, by time."""
        pending: list[tuple[int, int, Any]] = []
        for index, row in enumerate(rows):
            clock_second, offset = self.get_clock_second(row[0]), self._parse_value(row[0]).utcoffset()
            offset_seconds = self.get_offset(0) if offset is None else offset // timedelta(seconds=1)
            self.text_offsets.add(offset_seconds)
            if start <= clock_second < end:
                heapq.heappush(pending, (clock_second, index, row))
            earliest_remaining = clock_second + offset_seconds - max(self.text_offsets)
            while pending and pending[0][0] < earliest_remaining:
                yield heapq.heappop(pending)[2]
        yield from (row for *_, row in sorted(pending))

    def get_clock_second(self, value: Any) -> int:
        parsed = self._parse_value(value)
        if parsed.tzinfo:
            parsed = parsed.astimezone(self._zone or None)
        return (parsed.replace(tzinfo=None) - _EPOCH) // timedelta(seconds=1)

    def get_second(self, value: Any) -> int:
        """Return the UTC second of `value`; of its first occurrence if it is a local time that repeats."""
        clock_time = _EPOCH + timedelta(seconds=self.get_clock_second(value))
        return to_micros(clock_time.replace(tzinfo=self._zone or None)) // SECOND

    def get_timestamp(self, value: Any, second: int) -> int:
        """Return `value`, which lies in the UTC `second`, in microseconds since 1970."""
        parsed = self._parse_value(value)
        return to_micros(parsed) if parsed.tzinfo else second * SECOND + parsed.microsecond

    def get_offset(self, second: int) -> int:
        """Return the column's clock second minus the UTC `second`."""
        offset = to_utc_datetime(second * SECOND).astimezone(self._zone or None).utcoffset()
        return (offset or timedelta()) // timedelta(seconds=1)

    def split_range(self, start: int, end: int) -> Iterator[Span]:
        """Divide the UTC seconds from `start` until before `end` wherever the offset or the fold changes."""
        for low in range(start - _MAX_FOLD_SECONDS, end + _MAX_FOLD_SECONDS, _SCAN_SECONDS):
            seconds = range(low, min(low + _SCAN_SECONDS, end + _MAX_FOLD_SECONDS) + 1)
            before, after = self.get_offset(seconds[0]), self.get_offset(seconds[-1])
            if before != after:
                change = seconds[bisect_left(seconds, True, key=lambda second: self.get_offset(second) == after)]
                length = max(before - after, 0)
                repeated = range(change + after, change + after + length)
                for stop, offset, fold in (
                    (change - length, before, None),
                    (change, before, 0),
                    (change + length, after, 1),
                ):
                    if start < (stop := min(stop, end)):
                        yield Span(start, stop, offset, None if fold is None else Fold(fold, repeated, after))
                        start = stop
        if start < end:
            yield Span(start, end, self.get_offset(start), None)

    def build_parameter(self, clock_second: int) -> Any:
        """Return the query parameter that compares with the column as `clock_second`."""
        if isinstance(self._example, Number):
            return clock_second * self._units_per_second
        bound = _EPOCH + timedelta(seconds=clock_second)
        if isinstance(self._example, str):
            return bound.isoformat(self._example[10:11] or " ")
        return bound.replace(tzinfo=UTC) if self._example.tzinfo else bound

    def _parse_value(self, value: Any) -> datetime:
        if isinstance(value, datetime):
            return value
        try:
            if isinstance(value, Number):
                return to_utc_datetime(parse_timestamp(value if isinstance(value, int) else float(str(value)))[0])
            return datetime.fromisoformat(value)
        except TypeError, ValueError:
            raise InputError(
                f"time_column {self._name!r} must hold timestamps, ISO text or Unix times, got {str(value)[:40]!r}."
            ) from None
