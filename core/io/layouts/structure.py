"""Infers the layout of a table and the roles of its columns, and reads it accordingly."""

from typing import NamedTuple

from plantmap.core.common.arrays import Bools
from plantmap.core.history import History
from plantmap.core.io.layouts.long import read_long
from plantmap.core.io.layouts.paired import find_pairs, read_paired
from plantmap.core.io.layouts.quality import (
    CodeGroup,
    assign_quality_columns,
    assign_series_quality,
    is_unprefixed_quality,
)
from plantmap.core.io.layouts.roles import (
    assign_counters,
    assign_explicit_roles,
    assign_label,
    confirm_label,
    confirm_role,
)
from plantmap.core.io.layouts.runs import assign_run_column
from plantmap.core.io.layouts.series_names import find_series_names
from plantmap.core.io.layouts.time_axis import assign_time_columns, read_time_axis
from plantmap.core.io.layouts.wide import read_wide
from plantmap.core.io.options import Layout, ReadContext, Role
from plantmap.core.io.parsing.table import Table
from plantmap.core.io.parsing.timestamps import TimeAxis
from plantmap.core.io.parsing.vocabulary import TAG_NAMES, VALUES


class TableResult(NamedTuple):
    history: History
    layout: Layout
    row_mask: Bools | None = None  # The table's rows that are those of `history`, if there is such a selection.


def read_table(table: Table, context: ReadContext) -> TableResult:
    """Return the history in `table` and its layout. This sets the columns' roles and overwrites `table.numbers`."""
    context.notes.extend(table.header.notes)
    assign_explicit_roles(table, context)
    assign_time_columns(table)
    pairs = find_pairs(table, context.options)
    axis = series_axis = None if pairs else read_time_axis(table, context)
    assign_counters(table, axis, context)
    assign_label(table, context)
    if pairs:
        _confirm_quality(table, assign_quality_columns(table), Role.IGNORE, context)
        return TableResult(read_paired(table, pairs, context), Layout.PAIRED)

    keys = {column.key for column in table.select(None, Role.VALUE)}
    is_named_long = (keys & VALUES and keys & TAG_NAMES) or table.select(Role.NAME) or context.options.layout
    if axis is None and is_named_long and (counters := table.select(Role.COUNTER)):
        series_axis = TimeAxis.from_seconds(counters[0].numbers)
    assign_run_column(table, axis, context, by_heading=True)
    doubtful = assign_quality_columns(table)
    series = find_series_names(table, series_axis, context)
    measurements = (
        each for each in table.select(None, Role.VALUE) if not (each.is_textual or is_unprefixed_quality(each))
    )
    if series or (keys & VALUES and len(list(measurements)) == 1):
        doubtful = assign_series_quality(table, doubtful, series)
    _confirm_quality(table, doubtful, Role.IGNORE if series else Role.VALUE, context)
    if series and series_axis:
        return TableResult(read_long(table, series_axis, series, context), Layout.LONG)
    assign_run_column(table, axis, context, by_heading=False)
    confirm_label(table, axis, context)
    history, row_mask = read_wide(table, axis, context)
    return TableResult(history, Layout.WIDE, row_mask)


def _confirm_quality(table: Table, doubtful: list[CodeGroup], other_role: Role, context: ReadContext) -> None:
    meaning = "a quality code, whose rarer values mark bad readings"
    for column in (group.columns[0] for group in doubtful if group.columns[0].role is None):
        confirm_role(table, column, meaning, (Role.QUALITY, other_role), context)
