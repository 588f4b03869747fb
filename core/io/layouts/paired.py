"""The paired layout: each tag has its own time column."""

import re
from dataclasses import replace

import numpy as np

from plantmap.core.common.errors import InputError
from plantmap.core.history import History, Question
from plantmap.core.io.layouts.quality import find_code_groups, parse_quality_heading
from plantmap.core.io.layouts.roles import assign_role
from plantmap.core.io.layouts.series import pivot_values, select_tag_texts
from plantmap.core.io.layouts.time_axis import check_untimed_rows, parse_time_column
from plantmap.core.io.options import Layout, Options, ReadContext, Role
from plantmap.core.io.parsing.table import Categories, Column, Table
from plantmap.core.io.parsing.timestamps import TimeAxis
from plantmap.core.io.parsing.vocabulary import is_time_heading, normalize_name, split_unit

_GENERIC_SUFFIX = re.compile(
    r"(?:^|[\s._:-]+)(?:value ?y?|val|wert|time ?(?:stamp)?|date ?time|zeit)(?:\.\d+)?$", re.IGNORECASE
)
_EVENT_TIME = re.compile(r"tm[xn]$|max|min(?!ute)|peak|start|end$|endtime|last")


def find_pairs(table: Table, options: Options) -> list[tuple[Column, Column]]:
    """Return each tag's time and value column, or nothing if `table` is not paired. Raise `Question` if unsure."""
    times = table.select(Role.TIME)
    if options.layout != Layout.PAIRED and (options.layout or len(times) < 2):
        return []
    clocks = [clock for time in times if not time.has_times_of_day and (clock := table.find_clock(time))]
    times = [time for time in times if time not in clocks]
    values = {each.index: each for each in table.select(None, Role.VALUE)}
    # The time usually precedes its value; if the table ends with a time, it follows.
    offset = 1 + bool(clocks)
    offset = offset if not times or times[-1].index + offset in values or times[0].index == 0 else -1
    pairs = [(time, values.pop(time.index + offset)) for time in times if time.index + offset in values]
    if options.layout == Layout.PAIRED:
        if not pairs:
            raise InputError("The paired layout needs a time column beside each value column, and there is none.")
        return pairs
    groups = find_code_groups(table, [*values.values(), *table.select(Role.QUALITY, Role.IGNORE)])
    codes = {column for group in groups if group.word or len(group.columns) == len(pairs) for column in group.columns}
    unexplained = [index for index, each in values.items() if each.key and each not in codes]
    if unexplained and offset > 0 and _are_separate_tables(times):
        others = [
            (time, values[index])
            for index in unexplained
            for time in [each for each in times if each.index < index][-1:]
        ]
        return sorted(pairs + others, key=lambda pair: pair[1].index)
    spacings = set(np.diff([time.index for time in times]).tolist())
    if len(spacings) != 1 or (spacing := spacings.pop() - bool(clocks)) > 4 or len(pairs) < max(2, len(times) - 1):
        return []
    is_inside = spacing > 2 and any(times[0].index < index <= times[-1].index + 2 for index in unexplained)
    if len(unexplained) > 1 or is_inside or len({time.has_times_of_day for time in times}) > 1:
        return []
    # In a wide table, a further time column tells when an event such as a maximum occurred.
    stems = {re.sub(r"\d", "", pair[0].key.replace(normalize_name(_get_tag_name(*pair)[0]), "")) for pair in pairs}
    if len(stems) == 1 or len({time.key[:1] for time in times}) > 2 or not times[-1].key:
        return pairs
    if any(_EVENT_TIME.search(time.key) for time in times[1:]) and not _EVENT_TIME.search(times[0].key):
        return []
    if times[0].name == "" and table.is_typed:  # The index of a frame.
        return []
    if not is_time_heading(times[0].name) or all(is_time_heading(time.name) for time in times):
        return pairs
    raise Question(
        f"Is column {times[1]!r} the time of the values in {pairs[1][1]!r} (paired "
        f"layout), or does {times[0]!r} give the time of the whole row (wide layout)?",
        "layout",
        (Layout.PAIRED.value, Layout.WIDE.value),
        cli_hint="Specify --layout paired or --layout wide.",
    )


def _are_separate_tables(times: list[Column]) -> bool:
    """Return whether the columns `times` have one heading and different cells, as in tables that stand side by side."""
    has_one_heading = len({re.sub(r"\d", "", time.key) for time in times}) == 1 and bool(times[0].key)
    return has_one_heading and any(time.cells != times[0].cells for time in times)


def read_paired(table: Table, pairs: list[tuple[Column, Column]], context: ReadContext) -> History:
    """Return the history in `table`, whose time and value columns are `pairs`."""
    others = [column for column in table.select(None, Role.VALUE) if all(column is not value for _, value in pairs)]
    assign_role((value for _, value in pairs), Role.VALUE)
    assign_role((column for column in others if not column.key or parse_quality_heading(column.name)[1]), Role.QUALITY)
    unpaired = (column for column in others if column.role != Role.QUALITY)
    assign_role(unpaired, Role.IGNORE, context, "it has no time column beside it")
    units: dict[str, str] = {}
    axes = []
    for time, value in pairs:
        name, unit = _get_tag_name(time, value)
        if (name := name or f"x{len(units) + 1}") in units:
            raise InputError(f"The name {name!r} heads more than one pair of columns: rename the duplicate.")
        units[name], axis = unit or value.unit, parse_time_column(time, context.options)
        if clock := table.find_clock(time):
            axis = axis.add_seconds(parse_time_column(clock, context.options).timestamps / 1e6)
        if axis.is_timed.any():
            check_untimed_rows(table, axis, time, [value], context)
        axes.append(axis)
    if len(kinds := {axis.kind for axis in axes if axis.is_timed.any()} or {axes[0].kind}) > 1:
        raise InputError("Some tags' timestamps give a date or an offset from UTC, and others do not.")
    tags = Categories(np.repeat(np.arange(len(pairs)), len(table)), np.array(list(units), object))
    history = pivot_values(
        table, tags, TimeAxis(np.concatenate([axis.timestamps for axis in axes]), kinds.pop()), context
    )
    return replace(history, units=select_tag_texts(history, units))


def _get_tag_name(time: Column, value: Column) -> tuple[str, str]:
    """Return the name and unit that the headings of a pair give, without words such as `Value`."""
    stems = (split_unit(_GENERIC_SUFFIX.sub("", column.name)) for column in (value, time))
    return next((stem for stem in stems if stem[0]), ("", ""))
