"""The wide layout: one row per time and one column per tag."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.common.errors import InputError
from plantmap.core.history.limits import check_shape
from plantmap.core.history.sparseness import count_stored, get_stored_mask, is_stored_on_change
from plantmap.core.history.table import History, describe_unmonitored_states
from plantmap.core.io.layouts.invalid_values import find_invalid_cells
from plantmap.core.io.layouts.ordering import sort_rows
from plantmap.core.io.layouts.quality import find_bad_values
from plantmap.core.io.layouts.runs import find_runs, read_labels
from plantmap.core.io.layouts.series_names import holds_units
from plantmap.core.io.options import ReadContext, Role
from plantmap.core.io.parsing.table import Column, Table
from plantmap.core.io.parsing.timestamps import TimeAxis
from plantmap.core.io.parsing.vocabulary import AGGREGATES, DESCRIPTIONS, UNIT_HEADINGS, is_status, normalize_name


def read_wide(table: Table, axis: TimeAxis | None, context: ReadContext) -> tuple[History, Bools | None]:
    """Return the history in `table`, and the mask of its rows if they keep their order. Overwrites `table`."""
    is_data = axis.is_timed if axis else _find_data_rows(table, context)
    inferred = (column for column in table.select(Role.RUN) if not column.is_explicit)
    context.notes.extend(f"Column {column!r} identifies separate runs, so it is not a tag." for column in inferred)
    for tag, column in pairwise(table.columns):
        if (
            column.key in UNIT_HEADINGS
            and not column.role
            and holds_units(column)
            and len(column.categories.names) == 2
        ):
            column.role, tag.unit = Role.UNIT, column.categories.names[1]
    tags, states = _name_tags(table, context.notes)
    if not tags:
        raise InputError("This does not look like a table of tags: no column of numbers is left to use.")
    check_shape(len(table) if context.has_limits else 0, len(tags))
    runs, labels = find_runs(table, axis, is_data), read_labels(table)
    flags = find_bad_values(table, list(tags.values()), context.notes)
    history = replace(extract_tags(table, tags, states, is_data, flags), runs=runs, labels=labels)
    if axis is None:
        return replace(history if is_data.all() else history[is_data], notes=tuple(context.notes)), is_data
    rows, axis, values = sort_rows(axis, runs, history.values, context)
    history, index = replace(history, values=history.values[:, :0])[rows], axis.build_empty_history()
    on_change = bool(np.isnan(values.max())) and is_stored_on_change(
        count_stored(get_stored_mask(values, history.bad)), wide=True
    )
    history = replace(history, values=values, times=index.times, elapsed=index.elapsed, on_change=on_change)
    is_in_order = isinstance(rows, slice) or np.array_equal(rows, np.flatnonzero(is_data))
    return replace(history, notes=tuple(context.notes)), is_data if is_in_order else None


def _find_data_rows(table: Table, context: ReadContext) -> Bools:
    """Return True for the rows of the untimed `table` that are samples, not blank lines, remarks or footers."""
    if table.is_typed:
        return np.ones(len(table), bool)
    is_data = np.asarray(~np.isnan(table.numbers).all(axis=1))
    columns = [column for column in table.columns if column.texts is not None]
    for column in columns:
        if column.index or len(table.columns) == 1:  # A text in the first of several columns, alone, is a remark.
            codes, names = column.categories
            is_data |= np.isin(names, list(filter(is_status, column.get_distinct_texts())))[codes]
    for codes, names in (column.categories for column in columns[:1]):
        for row in range(max(0, len(table) - 10), len(table)):
            if normalize_name(names[codes[row]].partition(" ")[0]) in AGGREGATES and (codes == codes[row]).sum() == 1:
                is_data[row] = False
    if not is_data.any():
        raise InputError("There are no rows of data.")
    if skipped := next(filter(None, (list(column.count_texts(~is_data).elements()) for column in columns)), None):
        context.notes.append(f"Skipped {(~is_data).sum():,} row(s) that hold no sample, such as {skipped[0][:40]!r}.")
        if context.row_errors is not None:
            context.row_errors.extend(f"The row {text[:40]!r} holds no sample." for text in skipped)
    return is_data


def _name_tags(table: Table, notes: list[str]) -> tuple[dict[str, Column], dict[str, Column]]:
    """Return the numeric and the text-valued tags of `table`, by name."""
    columns: dict[str, Column] = {}
    for column in table.select(None, Role.VALUE):
        if (not column.key or column.key in DESCRIPTIONS) and not column.has_numbers:
            notes += [f"Left out column {column!r}: it holds only remarks."] * (column.texts is not None)
        elif (first := columns.setdefault(name := column.name or f"x{column.index + 1}", column)) is not column:
            if not np.array_equal(first.format_cells(), column.format_cells()):
                raise InputError(
                    f"The name {name!r} heads more than one column, with different values: rename the duplicate."
                )
            notes.append(f"Left out a second, identical column {name!r}.")
    states = {
        name: column
        for name, column in columns.items()
        if column.texts is not None and not column.has_numbers and not all(map(is_status, column.get_distinct_texts()))
    }
    notes += describe_unmonitored_states(list(states))
    return {name: column for name, column in columns.items() if name not in states}, states


def extract_tags(
    table: Table, tags: dict[str, Column], states: dict[str, Column], is_data: Bools, flags: dict[int, Bools]
) -> History:
    """Return `tags` and `states` in every row, as missing where quality `flags` them. Overwrites `table.numbers`.

    Status texts are counted in the rows that `is_data` selects.
    """
    state_cells = {name: column.format_cells() for name, column in states.items()}
    values = _compact_columns(table.numbers, [column.index for column in tags.values()])
    bad, status_counts = find_invalid_cells(values), Counter[str]()
    for index, column in enumerate(tags.values()):
        if column.texts is not None or column.index in flags:
            bad = np.zeros(values.shape, bool) if bad is None else bad
            bad[:, index] |= column.get_text_mask() | flags.get(column.index, False)
            status_counts += column.count_texts(is_data)
    if bad is not None:
        np.putmask(values, bad, np.nan)
    descriptions = table.header.descriptions
    return History(
        values,
        tuple(tags),
        units={name: column.unit for name, column in tags.items() if column.unit},
        descriptions={name: text for name, column in tags.items() if (text := descriptions.get(column.index))},
        bad=bad,
        states=state_cells,
        status_counts=dict(status_counts),
    )


def _compact_columns(numbers: Floats, indices: list[int]) -> Floats:
    """Return the columns `indices` of `numbers`. They are moved in place, so that a large file is in memory once."""
    width = len(indices)
    if 2 * width < numbers.shape[1]:
        return numbers.take(indices, axis=1)
    selection = slice(indices[0], indices[-1] + 1) if indices[-1] - indices[0] == width - 1 else indices
    values, step = numbers.reshape(-1)[: len(numbers) * width].reshape(-1, width), max(1, 30_000 // width)
    for start in range(0, len(numbers), step):
        values[start : start + step] = numbers[start : start + step, selection]
    return values
