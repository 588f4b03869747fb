"""Finds a table's time columns, and combines them into one timestamp per row."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from plantmap.core.common.arrays import Floats
from plantmap.core.common.errors import InputError
from plantmap.core.io.layouts.roles import assign_role, is_count, is_elapsed_time, is_monotonic
from plantmap.core.io.options import Options, ReadContext, Role
from plantmap.core.io.parsing import vocabulary
from plantmap.core.io.parsing.table import SAMPLE_ROWS, Column, Table
from plantmap.core.io.parsing.time_zones import HOUR
from plantmap.core.io.parsing.timestamps import (
    DAY_SECONDS,
    TimeAxis,
    TimeKind,
    parse_numeric_timestamps,
    parse_timestamps,
    sample_texts,
)
from plantmap.core.io.parsing.vocabulary import SECONDS_PER_UNIT, get_elapsed_time_unit, is_time_heading

TIME_HINT = re.compile(r"time|stamp|date|epoch|unix")
_MAX_UNTIMED_FRACTION = 0.02  # More indicates an unsupported format, not a few damaged lines.
_MAX_FOOTER_ROWS = 20
_YEAR_HEADINGS = ("year", "yr", "yy")  # Under these, a year may have two digits.
# Each unit that subdivides another, in seconds, and how many of it the larger unit holds.
_SUBDIVISIONS = ((3600, 24), (60, 60), (1, 60), (1e-3, 1e3), (1e-6, 1e6), (1e-9, 1e9))


class _TimePart(NamedTuple):
    seconds: Floats  # For each row.
    resolution: float  # In seconds; 0 if no smaller unit can follow.


def assign_time_columns(table: Table) -> None:
    """Assign the time role to the columns of `table` that hold dates or times, as text or as numbers."""
    assign_role((column for column in table.select(None) if column.has_times), Role.TIME)
    has_time = any(not column.has_times_of_day for column in table.select(Role.TIME))
    for column in table.select(None):
        if _has_numeric_timestamps(table, column, has_time):
            column.role, has_time = Role.TIME, True


def _has_numeric_timestamps(table: Table, column: Column, has_other_time: bool) -> bool:
    is_named = is_time_heading(column.name) and column.name != "TS"  # TS is also a temperature.
    if column.key.endswith(("time", "timestamp")):
        is_named |= any("value" in each.key for each in table.columns[column.index + 1 : column.index + 2])
    if not (is_named or column.first_number > 20_000) or (axis := parse_numeric_timestamps(column.sample)) is None:
        return False
    # Numbers near 45,000 may count rows or seconds as well as Excel serial days.
    is_serial = not column.is_integral and not get_elapsed_time_unit(column.name, column.unit)
    if is_named:
        return column.sample[0] > 1e5 or is_serial or column.key in ("date", "datum", "timestamp")
    # Under any other heading the numbers must be sorted, and be unlike those of a totalizer.
    steps, is_epoch = np.diff(column.sample), column.sample[0] > (1e7 if axis.kind == TimeKind.LOCAL else 1e9)
    is_leading = column.index == table.columns[0].is_textual  # It may follow the name of a tag.
    if len(steps) > 1 and not steps.any():  # One day, as 20240514, before its times of day.
        return is_epoch and axis.kind == TimeKind.LOCAL and is_leading and not has_other_time
    if len(steps) < 2 or not is_monotonic(steps, 0.9) or not (is_epoch or (is_serial and is_leading)):
        return False
    is_regular = np.isclose(steps[steps != 0], np.median(steps[steps != 0]), rtol=0.01).mean() > 0.5
    is_likely = is_regular or column.sample[0] > 1e12 or not table.header.names[column.index]
    return bool(TIME_HINT.search(column.key) or (is_likely and not has_other_time))


def parse_time_column(column: Column, options: Options) -> TimeAxis:
    """Parse `column` as timestamps or, failing that, as elapsed time. `options` resolve ambiguity."""
    if column.cells is not None and column.texts is None:
        return TimeAxis.from_arrow(column.cells)
    if column.texts is not None and (column.has_times or column.is_textual):
        return parse_timestamps(column.texts, options)
    unit = get_elapsed_time_unit(column.name, column.unit)
    is_elapsed = unit and (column.sample[:1] * unit < 3e8).all()  # Too small for an epoch count.
    if not is_elapsed and (axis := parse_numeric_timestamps(column.numbers)):
        return axis
    return TimeAxis.from_seconds(column.numbers * (unit or SECONDS_PER_UNIT.get(column.unit, 1.0)))


def read_time_axis(table: Table, context: ReadContext) -> TimeAxis | None:
    """Return the time of each row of `table`, and leave the time role only with the columns that give it."""
    options, candidates = context.options, table.select(Role.TIME)
    candidates.sort(key=lambda each: (not each.is_explicit, each.index > 0 and not is_time_heading(each.name)))
    dates = [
        column
        for column in candidates
        if not column.has_times_of_day and (column.has_times or parse_numeric_timestamps(column.sample))
    ]
    found = (
        _subdivide_axis(table, dates[:1], parse_time_column(dates[0], options))
        if dates
        else _read_calendar(table, options)
    )
    explicit = {column for column in candidates if column.is_explicit}
    if not found or (explicit and explicit.isdisjoint(found[1])):
        candidates += (
            each for each in table.select(None) if get_elapsed_time_unit(each.name, each.unit) and is_elapsed_time(each)
        )
        # Under any heading, a first column that counts from zero in a unit of time is the elapsed time.
        candidates += (
            each
            for each in table.select(None)[:1]
            if each.unit in SECONDS_PER_UNIT and each.first_number == 0 and is_count(each) and not each.index
        )
        if not candidates:
            _reject_unreadable_times(table)
            return None
        found = _subdivide_axis(table, candidates[:1], _read_elapsed_time(candidates[0], options))
    axis, used = found
    assign_role(used, Role.TIME)
    assign_role(
        (each for each in table.select(Role.TIME) if each not in used), Role.IGNORE, context, "it is a second time"
    )
    check_untimed_rows(table, axis, used[0], table.select(None, Role.VALUE), context)
    return axis


def _read_elapsed_time(column: Column, options: Options) -> TimeAxis:
    """Parse `column`, which has no dates. Times of day are unwrapped at midnight."""
    axis = parse_time_column(column, options)
    if column.has_times_of_day and axis.timestamps.max() < (day := DAY_SECONDS * 10**6):
        axis.timestamps[axis.is_timed] = np.unwrap(axis.timestamps[axis.is_timed], period=day)
    return axis


def _reject_unreadable_times(table: Table) -> None:
    for column in (each for each in table.select(None) if each.is_textual):
        texts = sample_texts(column.texts)
        if any(re.fullmatch(r"\d\d:\d\d[.,]\d+", text) for text in texts):
            raise InputError(
                f"The timestamps, such as {texts[0]}, hold only minutes and seconds and no date. Excel does this "
                "when it saves a file again: use the original export, or give the column a full date format."
            )
        if is_time_heading(column.name) or all(re.search(r"\d\D+\d+\D+\d\d?:\d\d", text) for text in texts):
            raise InputError(
                f"The timestamps in column {column!r}, such as {texts[0][:40]!r}, cannot be read. "
                "Write them as 2024-03-12 22:00:00."
            )


def _read_calendar(table: Table, options: Options) -> tuple[TimeAxis, list[Column]] | None:
    """Read a date from a year and a month and day, or a day of the year; return the time and its columns."""
    columns = table.select(None, Role.TIME)
    by_key = {column.key: column for column in columns}
    if by_key.keys() >= set(vocabulary.CALENDAR_FIELDS):
        fields = [by_key[key] for key in vocabulary.CALENDAR_FIELDS]
        return _subdivide_axis(table, fields, _convert_calendar_fields(fields, options))
    for index, year in enumerate(columns):
        low = 0 if year.key in _YEAR_HEADINGS else 1970
        if not (low <= year.first_number <= 2100 and _is_within(year, low, 2100) and year.is_integral):
            continue
        before, after = columns[max(0, index - 2) : index], columns[index + 1 : index + 3]
        if len(after) == 2 and _is_within(after[0], 1, 12) and _is_within(after[1], 1, 31) and after[1].is_integral:
            fields = [year, *after]
        elif index in (2, 3) and all(_is_within(each, 1, 31) and each.is_integral for each in before):
            fields = [*before, year]
        elif after and _is_within(after[0], 1, 366.99999):
            fields = [year, after[0]]
        else:
            continue
        # A set point of 2000 may stand beside small numbers too, but those do not put the rows in order.
        axis, used = _subdivide_axis(table, fields, _convert_calendar_fields(fields, options))
        steps = np.diff(axis.timestamps[axis.is_timed][:SAMPLE_ROWS])
        if len(steps) > 1 and is_monotonic(steps, 0.9) and (steps.all() or used != fields or year.key == "year"):
            return axis, used
    return None


def _is_within(column: Column, low: float, high: float) -> bool:
    return len(column.sample) > 0 and bool(low <= column.sample.min() <= column.sample.max() <= high)


def _convert_calendar_fields(fields: list[Column], options: Options) -> TimeAxis:
    """Convert a year and a day of the year, or three `fields` in any order that a written date may have."""
    texts = [pa.array(column.categories.names, pa.string()).take(column.categories.codes) for column in fields]
    if fields[0].key in _YEAR_HEADINGS:
        texts[0] = pc.replace_substring_regex(pc.utf8_lpad(texts[0], 2, "0"), r"^([0-6]\d)$", r"20\1")
    if len(fields) == 3:
        return parse_timestamps(pc.binary_join_element_wise(*texts, "/").dictionary_encode(), options)
    new_years = parse_timestamps(pc.binary_join_element_wise(texts[0], "01/01", "/").dictionary_encode(), options)
    return new_years.add_seconds(np.rint((fields[1].numbers - 1) * DAY_SECONDS))


def _subdivide_axis(table: Table, used: list[Column], axis: TimeAxis) -> tuple[TimeAxis, list[Column]]:
    """Add to `axis`, read from the `used` columns, each column that gives a smaller unit; return all their columns."""
    timestamps, is_calendar = axis.timestamps[:SAMPLE_ROWS][axis.is_timed[:SAMPLE_ROWS]], len(used) > 1
    resolution: float = next((unit for unit in (DAY_SECONDS, 3600, 60) if not (timestamps % (unit * 10**6)).any()), 1)
    last = max(column.index for column in used)
    for column in table.columns[last + 1 :] + table.columns[:last]:
        is_adjacent, part = column.index == last + 1, None
        if not (is_adjacent or column.role or column.key in SECONDS_PER_UNIT) or column.role not in (None, Role.TIME):
            continue
        if resolution == DAY_SECONDS and axis.kind != TimeKind.ELAPSED and (clock := _get_clock(column, is_adjacent)):
            # A date may be written only where it changes.
            is_written = axis.is_timed | used[0].get_text_mask() | ~np.isnan(used[0].numbers)
            axis = axis[np.maximum.accumulate(is_written * np.arange(len(table)))]
            part = _TimePart(parse_timestamps(clock, Options()).timestamps / 1e6, 1)
        elif {*map(str.lower, map(str.strip, column.get_distinct_texts(3)))} in ({"am"}, {"pm"}, {"am", "pm"}):
            is_pm, hours = np.strings.lower(column.format_cells().astype(str)) == "pm", axis.timestamps // HOUR % 24
            part = _TimePart(12 * 3600.0 * (is_pm.astype(int) - (hours >= 12)), resolution)
        elif len(column.sample) and column not in used and column.key not in vocabulary.TAG_NAMES:
            part = _read_time_part(column, axis, resolution, is_adjacent, is_calendar)
        if part:
            is_coarse = axis.timestamps % round(resolution * 10**6) == 0  # The others include this part already.
            axis, resolution = axis.add_seconds(part.seconds * is_coarse), part.resolution
            used, last = [*used, column], column.index
    return axis, used


def _get_clock(column: Column, follows_date: bool) -> pa.Array | None:
    """Return the cells of `column` if they are times of day. `22.15.00` is one only if it `follows_date`."""
    pattern, texts = r"^([01]?\d|2[0-4])[.h]([0-5]\d)(?:\.([0-5]\d))?$", column.get_distinct_texts(100)
    if not (follows_date and column.texts is not None and all(re.match(pattern, text) for text in texts)):
        return column.texts if column.has_times_of_day else None
    return pc.replace_substring_regex(column.texts.cast(pa.string()), pattern, r"\1:\2:\3").dictionary_encode()


def _read_time_part(
    column: Column, axis: TimeAxis, resolution: float, is_adjacent: bool, is_calendar: bool
) -> _TimePart | None:
    """Return what `column` adds to the multiples of `resolution` seconds in `axis`, if it is a part of the time."""
    named_unit, is_named_time = SECONDS_PER_UNIT.get(column.key), column.key in vocabulary.TIME
    is_expected = named_unit or is_named_time or column.role or (is_calendar and resolution == DAY_SECONDS)
    if not (column.is_integral or is_expected) or column.sample.min() < 0:
        return None
    numbers, time_steps = np.where(axis.is_timed, column.numbers, np.nan), np.diff(axis.timestamps[:SAMPLE_ROWS])
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    steps = np.diff(numbers[:SAMPLE_ROWS])[time_steps == 0]  # Between rows that share a timestamp.
    is_rising = len(steps) >= 0.2 * len(time_steps) and is_monotonic(steps, 0.9)
    if resolution == DAY_SECONDS and is_named_time and high <= 1 and not column.is_integral:
        return _TimePart(np.rint(numbers * DAY_SECONDS), 1)  # Excel's time of day, as a fraction.
    if resolution == DAY_SECONDS and high > 24 and is_rising and (is_expected or high > 2000):
        digits = numbers * (1 if high > 2400 else 100)  # As in 221500 or 2215.
        hours, minutes, seconds = digits // 10_000, digits // 100 % 100, digits % 100
        is_ambiguous = not time_steps.any() and low < 100 and high <= 2400  # 0:22:15 reads 2215 too.
        if column.is_integral and not (is_ambiguous or ((hours > 24) | (minutes > 59) | (seconds > 59)).any()):
            return _TimePart(3600 * hours + 60 * minutes + seconds, 1 if high > 2400 else 60)
    is_held = is_adjacent and len(steps) > 0 and not steps.any()  # The hour of a file that spans no more.
    for unit, count in _SUBDIVISIONS:
        if unit * count > resolution * 1.01 or not high <= count or named_unit not in (None, unit):
            continue
        if column.role or (named_unit and (is_calendar or is_rising or (is_held and unit == 3600))):
            is_part = column.is_integral or is_rising or unit == 1
        elif named_unit:  # `us` and `ns` may be tags.
            is_part = is_adjacent and column.is_integral and (unit == 1e-3 or (unit < 1 and len(column.key) > 2))
        elif is_calendar and (unit == 3600 or not time_steps.any()):
            is_part = is_rising or is_held
        else:  # Unlike the numbers of a few tags, it runs evenly through the whole larger unit.
            is_even = is_rising and count - (high - low) <= 1.5 * np.median(np.abs(steps[steps != 0]))
            is_part = bool(is_even and (unit < 1 or low <= 1) and (not is_named_time or time_steps.any()))
        seconds = np.nan_to_num(numbers) * unit if unit < 1 else (numbers * unit).round(0 if unit > 1 else 6)
        return _TimePart(seconds, unit if column.is_integral else 0) if is_part else None
    return None


def check_untimed_rows(
    table: Table, axis: TimeAxis, time_column: Column, value_columns: list[Column], context: ReadContext
) -> None:
    """Note the rows that `axis` has no time for, or raise `InputError` if too many have numbers in `value_columns`."""
    if not len(untimed := np.flatnonzero(~axis.is_timed)):
        return
    texts = time_column.texts.take(untimed).to_pylist() if time_column.texts is not None else [None] * len(untimed)
    resembles_time = np.array([bool(text and re.match(r"\W*\d+\D+\d+\D+\d", text)) for text in texts])
    has_values = ~np.isnan(table.numbers[untimed][:, [column.index for column in value_columns]]).all(axis=1)
    filled = np.flatnonzero(has_values | np.array(texts, bool))
    causes = [f"the timestamp {text[:40]!r}, which cannot be read" if text else "no timestamp" for text in texts]
    if context.row_errors is not None and len(untimed) < len(table):
        context.row_errors.extend(f"A row has {causes[index]}." for index in filled)
        return
    # A footer row has only untimed rows between itself and the end of its section.
    stops = np.array([*(section.start for section in table.sections), len(table)])
    stops = stops[np.searchsorted(stops, untimed, "right")]
    in_footer = np.searchsorted(untimed, stops) - np.arange(len(untimed)) == stops - untimed
    in_footer &= stops - untimed <= _MAX_FOOTER_ROWS
    is_lost = np.where(in_footer, has_values & resembles_time, has_values | resembles_time)
    if is_lost.sum() > _MAX_UNTIMED_FRACTION * len(table) or len(untimed) == len(table):
        first = is_lost.argmax()
        raise InputError(f"Data row {untimed[first] + 1} has {causes[first]}. Correct it, or remove the row.")
    if len(filled):
        example = next((f", such as {text[:40]!r}" for text in texts if text), "")
        context.notes.append(f"Skipped {len(filled):,} row(s) without a readable time{example}.")
