"""Converts between row indices and times. Trends use row indices, so that gaps and clock resets do not distort them."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import numpy as np

from plantmap.app.plant.common.clock import parse_time, to_micros
from plantmap.app.plant.common.formatting import format_datetime
from plantmap.core.common.arrays import Ints
from plantmap.core.common.errors import InputError
from plantmap.core.history import History

type Span = tuple[int, int]  # the first and the last timestamp or row index, both inclusive


def format_row_times(history: History, rows: Ints | list[int]) -> list[str]:
    """Return the times of `rows` in `history` as text, or row numbers if it has no timestamps."""
    if history.times is None:
        return [f"row {row + 1}" for row in rows]
    if history.times.tz is not None:  # in the server's zone, like every other page
        return [format_datetime(timestamp) for timestamp in np.asarray(history.microseconds)[rows].tolist()]
    return list(history.times[np.asarray(rows, dtype=int)].strftime("%Y-%m-%d %H:%M:%S"))


def is_date_alone(text: str) -> bool:
    """Return whether `text` is an ISO 8601 date without a time of day."""
    return re.fullmatch(r"\d{4}-\d\d-\d\d", text.strip()) is not None


def parse_time_span(text: str, *, is_naive: bool = False) -> Span:
    """Return the timestamps of the whole day, hour, minute or second that `text` names.

    A `text` without an offset is in the server's zone, or if `is_naive`, counted as UTC like a naive History.
    """
    parse_time(text)  # raises the error for an invalid text
    start = datetime.fromisoformat(text.strip())
    start = start.replace(tzinfo=UTC) if is_naive and start.tzinfo is None else start
    time_of_day = re.search(r"[ T](\d\d(?::?\d\d){0,2})", text.strip())
    seconds = {2: 3600, 4: 60, 6: 1}[len(time_of_day[1].replace(":", ""))] if time_of_day else 86400
    if seconds < 86400 or start.date() == datetime.max.date():
        return to_micros(start), to_micros(start) + seconds * 10**6 - 1
    return to_micros(start), to_micros(start + timedelta(days=1)) - 1  # a local day may have 23 or 25 hours


def resolve_range(start: str, end: str, extent: Span, parse: Callable[[str], Span], extent_text: str) -> Span:
    """Return the part of `extent` from `start` to `end`, where an empty text is unbounded.

    `parse` converts a text to the unit of `extent`. A text outside `extent` is refused, quoting `extent_text`.
    """
    spans = [parse(text) if text.strip() else extent for text in (start, end)]
    for text, (first, last) in zip((start, end), spans, strict=True):
        if last < extent[0] or extent[1] < first:
            raise InputError(f"{text.strip()} is outside the data, which runs {extent_text}.")
    first, last = max(spans[0][0], extent[0]), min(spans[1][1], extent[1])
    if last < first:
        raise InputError(f"From {start.strip()} to {end.strip()} is reversed, or lies in a gap in the data.")
    return first, last


def resolve_time_range(start: str, end: str, extent: Span) -> Span:
    """Return the timestamps from the text `start` to the text `end`, within the timestamps `extent`."""
    extent_text = f"from {format_datetime(extent[0])} to {format_datetime(extent[1])}"
    return resolve_range(start, end, extent, parse_time_span, extent_text)


def find_row_range(history: History, start: str, end: str) -> slice:
    """Return the rows of `history` from `start` to `end`, inclusive. Each is a time, `row 120`, or empty."""

    def find_rows(text: str) -> Span:
        number = text.strip().lower().removeprefix("row").replace(",", "").strip()
        if number.isdecimal() and len(number) < 12:
            return int(number) - 1, int(number) - 1
        if history.times is None or not history.times.is_monotonic_increasing:
            raise InputError("This file has no increasing timestamps. Enter a row number, such as “row 120”.")
        first, last = parse_time_span(text, is_naive=history.times.tz is None)
        first_row, stop_row = np.searchsorted(np.asarray(history.microseconds), [first, last + 1]).tolist()
        return first_row, stop_row - 1

    extent = (0, len(history) - 1)
    extent_text = "from {} to {}".format(*format_row_times(history, list(extent)))
    first, last = resolve_range(start, end, extent, find_rows, extent_text)
    return slice(first, last + 1)
