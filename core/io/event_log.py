"""Reads an event log: a table with one row per failure, a start, and optionally an end and a description."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from plantmap.core.common.errors import InputError
from plantmap.core.history import limits
from plantmap.core.io.formats import FileFormat, convert_file_errors, convert_frame, detect_file_format, iterate_sheets
from plantmap.core.io.options import Options
from plantmap.core.io.parsing.dates import parse_time
from plantmap.core.io.parsing.dialect import detect_dialect
from plantmap.core.io.parsing.header import build_header
from plantmap.core.io.parsing.lines import open_text
from plantmap.core.io.parsing.numbers import NumberParser, format_cell
from plantmap.core.io.parsing.table import Column, Table
from plantmap.core.io.parsing.timestamps import parse_numeric_timestamps, parse_timestamps
from plantmap.core.io.parsing.vocabulary import SECONDS_PER_UNIT, is_time_heading, normalize_name
from plantmap.core.io.reader import prefix_errors

MAX_BYTES = 5 * 2**20
MAX_EVENTS = 1000
_MAX_NAME_LENGTH = 120
_MAX_COLUMNS = 100  # Further columns could only extend the description.
_START_HEADING = re.compile(r"start|begin|onset|^from|^von|anfang|d[ée]but|inicio|开始")
_END_HEADING = re.compile(r"^end|end(time|date)?$|finish|until|^to(time|date)?$|restor|^bis|ende$|fin$|结束")
_DURATION_HEADING = re.compile(r"(?:duration|downtime|dauer)(?:in)?(.*)")
_NO_DATES = "The event log has no column of dates. Give one row per failure, with its start time."
_END_OF_DAY = pd.Timedelta(days=1, microseconds=-1)

type Rows = list[list[str]]
type EventSource = str | os.PathLike[str] | pd.DataFrame


@dataclass(frozen=True)
class LoggedEvent:
    """One failure. Its times are naive if the log states no zone; both are inclusive."""

    name: str
    start: pd.Timestamp
    end: pd.Timestamp


def read_event_log(
    source: EventSource, *, date_order: str | None = None, encoding: str | None = None
) -> list[LoggedEvent]:
    """Read the failures in a text, Excel or Parquet file or a DataFrame, in order of their start.

    `date_order` and `encoding` are those of `read_history`. An ambiguous date raises `Question`.
    """
    if isinstance(source, pd.DataFrame):
        return parse_event_rows(_format_frame(source), date_order)
    with prefix_errors(Path(source).name):
        return parse_event_rows(read_event_rows(Path(source), encoding), date_order)


def read_event_rows(path: Path, encoding: str | None = None) -> Rows:
    """Return the text cells of the event log `path`. Of a workbook, return the sheet with the most dated rows."""
    with convert_file_errors():
        limits.check_bytes(path.stat().st_size, MAX_BYTES)
        match detect_file_format(path):
            case FileFormat.WORKBOOK:
                sheets = ([list(row) for row in rows] for _, rows in iterate_sheets(path))
                return max(sheets, key=lambda rows: sum(bool(parse_time(cell)) for row in rows[:100] for cell in row))
            case FileFormat.PARQUET:
                return _format_frame(pd.read_parquet(path))
            case FileFormat.ARCHIVE:
                raise InputError("The event log is an archive. Unpack it first.")
        with open_text(path, encoding) as file:
            lines = file.readlines()
        return list(detect_dialect(lines, 0).split_lines(lines))


def _format_frame(frame: pd.DataFrame) -> Rows:
    frame = frame.reset_index() if isinstance(frame.index, pd.DatetimeIndex) else frame
    cells = frame.astype(object).map(format_cell, na_action="ignore").where(frame.notna(), "")
    return [list(map(str, frame.columns)), *cells.to_numpy().tolist()]


def parse_event_rows(rows: Rows, date_order: str | None = None) -> list[LoggedEvent]:
    """Return the failures in the text cells `rows`, in order of their start. `date_order` is "day" or "month"."""
    table = _parse_table(rows)
    start, end = _find_time_columns(table)
    # Times of day complete the date on their left. With one date, a second time of day is that of the end.
    start_clock = table.find_clock(start)
    end_clock = table.find_clock(end or start_clock)
    starts = _join_cells(start, start_clock)
    ends = _join_cells(end, end_clock) if end else _join_cells(start, end_clock, needs_clock=True)
    # One call, so that an unambiguous date in either column decides the date order of both.
    times = _parse_times([*starts, *ends], Options(date_order=date_order))
    durations, events = _read_durations(table), []
    cells = np.column_stack([column.format_cells() for column in table.columns]).tolist()
    for index, row in enumerate(cells):
        number, start_time, end_time = len(rows) - len(table) + index + 1, times[index], times[len(table) + index]
        is_record = any(cell[:1].isdigit() for cell in row) or sum(map(bool, row)) > 1
        if pd.isna(start_time) and (not is_record or re.match(r"#|(?i:total|sum)\b", row[0])):
            continue
        for text, time, is_required in ((starts[index], start_time, True), (ends[index], end_time, False)):
            if pd.isna(time) and (is_required or re.search(r"\d", text)):
                cause = f"the time {text[:40]!r}, which cannot be read" if text else "no start time"
                raise InputError(f"Row {number} has {cause}. Correct it, or remove the row.")
        if pd.isna(end_time):
            end_time = (
                _extend_day(start_time, starts[index]) if pd.isna(durations[index]) else start_time + durations[index]
            )
        elif end_time < start_time and end is None:  # An end time of day, after midnight.
            end_time += pd.Timedelta(days=1)
        elif (end_time := _extend_day(end_time, ends[index])) < start_time:
            raise InputError(f"Row {number} ends at {ends[index]}, before its start at {starts[index]}.")
        words = (cell for column, cell in zip(table.columns, row, strict=True) if column not in (start, end))
        name = ", ".join(cell for cell in words if re.search(r"[^\W\d]", cell) and not parse_time(cell))
        events.append(LoggedEvent(name[:_MAX_NAME_LENGTH] or "Failure", start_time, end_time))
    if len(events) > MAX_EVENTS:
        raise _build_size_error(len(events))
    return sorted(dict.fromkeys(events), key=lambda event: event.start)


def _parse_table(rows: Rows) -> Table:
    """Return the rows below the header. Unlike in a history, a row of words among them is a failure, not a header."""
    if not (row_count := sum(map(any, rows))):
        raise InputError("The event log is empty.")
    if row_count > 2 * MAX_EVENTS or len(rows) > 100 * MAX_EVENTS:
        raise _build_size_error(len(rows))
    width = min(max(map(len, rows)), _MAX_COLUMNS)
    blank_row = [""] * width
    rows = [(row + blank_row)[:width] for row in rows]
    dated = [index for index, row in enumerate(rows) if any(map(parse_time, row))]
    records = dated or [index for index, row in enumerate(rows) if any(cell[:1].isdigit() for cell in row)]
    if not records:
        raise InputError(_NO_DATES)
    widths = [sum(map(bool, row)) for row in rows]
    min_width = min(2, np.median([widths[index] for index in records]))
    texts = [index for index in range(records[-1]) if index not in records and widths[index] >= min_width]
    named = [index for index in texts if any(_is_start_heading(cell) for cell in rows[index])]
    position = max(named or [index for index in texts if index < records[0]], key=widths.__getitem__, default=-1)
    headings = rows[position] if position >= 0 else blank_row
    frame = pd.DataFrame([blank_row if row == headings else row for row in rows[position + 1 :]], dtype=str)
    return convert_frame(frame, NumberParser(build_header(headings), "."))


def _is_start_heading(heading: str) -> bool:
    return is_time_heading(heading) or bool(_START_HEADING.search(normalize_name(heading)))


def _build_size_error(row_count: int) -> InputError:
    return InputError(f"The event log has {row_count:,} rows, and the limit is {MAX_EVENTS:,} failures.")


def _find_time_columns(table: Table) -> tuple[Column, Column | None]:
    """Return the columns of the start and of the end. Another date, such as that of a report, is not an end."""
    times = {column: list(filter(None, map(parse_time, column.get_distinct_texts()))) for column in table.columns}
    columns = [column for column in table.columns if any(time.days for time in times[column])] or [
        column
        for column in table.columns
        if _is_start_heading(column.name) or _END_HEADING.search(column.key)
        if parse_numeric_timestamps(column.sample)
    ]
    ends = [column for column in columns if _END_HEADING.search(column.key)] if any(table.header.names) else columns[1:]
    if not (starts := [column for column in columns if column not in ends] or columns):
        raise InputError(_NO_DATES)
    start = max(starts, key=lambda column: bool(_START_HEADING.search(column.key)))
    return start, next((column for column in ends if column is not start), None)


def _join_cells(dates: Column, clock: Column | None, *, needs_clock: bool = False) -> list[str]:
    """Return each cell of `dates` with its time of day from `clock`; "" for one without, if it `needs_clock`."""
    times = clock.format_cells() if clock else [""] * len(dates.numbers)
    return [
        f"{re.sub(r'[ T]00:00(:00)?$', '', date)} {time}".strip() if time else "" if needs_clock else date
        for date, time in zip(dates.format_cells(), times, strict=True)
    ]


def _parse_times(texts: list[str], options: Options) -> pd.DatetimeIndex:
    axis = (
        None
        if any(map(parse_time, texts))
        else parse_numeric_timestamps(pd.to_numeric(np.array(texts, object), "coerce"))
    )
    times = (axis or parse_timestamps(pa.array(texts, pa.string()).dictionary_encode(), options)).times
    return pd.DatetimeIndex([pd.NaT] * len(texts)) if times is None else times


def _extend_day(time: pd.Timestamp, text: str) -> pd.Timestamp:
    """Return `time`, or the end of its day if `text`, from which it was parsed, is a date alone."""
    return time + _END_OF_DAY if time == time.normalize() and ":" not in text else time


def _read_durations(table: Table) -> pd.TimedeltaIndex:
    """Return the column whose heading is like `Duration (h)`; NaT without one."""
    seconds = np.full(len(table), np.nan)
    for column in reversed(table.columns):
        match = _DURATION_HEADING.fullmatch(normalize_name(column.name + column.unit))
        if match and match[1] in SECONDS_PER_UNIT:
            seconds = column.numbers * SECONDS_PER_UNIT[match[1]]
    return pd.to_timedelta(np.where((seconds >= 0) & (seconds < 1e9), seconds, np.nan), unit="s")
