"""Pivots values that each have their own timestamp into a history with one column per tag."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Bools, Ints
from plantmap.core.common.errors import InputError
from plantmap.core.history.alignment import Entries, format_period
from plantmap.core.history.limits import check_shape
from plantmap.core.history.segments import find_segments
from plantmap.core.history.sparseness import is_stored_on_change
from plantmap.core.history.table import History, describe_unmonitored_states
from plantmap.core.io.layouts.invalid_values import find_invalid_cells
from plantmap.core.io.layouts.ordering import sort_rows
from plantmap.core.io.layouts.quality import find_bad_values
from plantmap.core.io.layouts.roles import find_columns
from plantmap.core.io.layouts.runs import read_labels
from plantmap.core.io.options import ReadContext, Role
from plantmap.core.io.parsing.table import Categories, Table, concatenate_cells
from plantmap.core.io.parsing.timestamps import NO_TIME, TimeAxis
from plantmap.core.io.parsing.vocabulary import is_status

MAX_SPARSE_CELLS = 100_000_000
_MAX_CELLS_PER_VALUE = 20
_BIN_SECONDS = (0.001, 0.01, 0.1, 1, 5, 30, 60, 300, 1800, 3600)  # Each divides the common periods above it.


def pivot_values(table: Table, tags: Categories, axis: TimeAxis, context: ReadContext) -> History:
    """Return the history of the value columns of `table`, whose cells, in column-major order, have `tags` and `axis`.

    A stored value that is not a valid number is a bad reading. This overwrites `table.numbers`.
    """
    columns, names = table.select(Role.VALUE), list(tags.names)
    context.tag_names.extend(names)
    # WinCC logs its own starts and stops as $RT_OFF$ and the like.
    is_excluded = np.array([not name or bool(re.fullmatch(r"\$RT_\w+\$", name)) for name in names])
    ignored = [code for name in context.options.ignore if name[:1] != "#" for code in find_columns(name, names)]
    is_excluded[ignored] = True
    if (is_skipped := is_excluded[tags.codes]).any():
        axis = TimeAxis(np.where(is_skipped, NO_TIME, axis.timestamps), axis.kind)
    if not axis.is_timed.any():
        raise InputError("There are no rows of data that name a tag to use.")
    for index, is_bad in find_bad_values(table, columns, context.notes).items():
        table.numbers[is_bad, index] = np.nan
    values = columns[0].numbers if len(columns) == 1 else np.concatenate([column.numbers for column in columns])
    cells, axis, values = sort_rows(axis, tags.codes, values[:, None], context)
    timestamps = np.sort(pd.unique(axis.timestamps))
    tag_codes = tags.codes[cells]
    texts = concatenate_cells([len(table)] * len(columns), [column.texts for column in columns])
    texts = texts.take(np.arange(len(texts))[cells]) if texts.null_count < len(texts) else texts

    entries: dict[str, Entries] = {}
    states: dict[str, Entries] = {}
    status_counts: Counter[str] = Counter()
    for span in find_segments(tag_codes):
        rows = np.searchsorted(timestamps, axis.timestamps[span])
        name, tag_texts = names[tag_codes[span.start]], texts[span].drop_null().to_numpy(zero_copy_only=False)
        if np.isnan(values[span]).all() and not all(map(is_status, set(tag_texts))):
            states[name] = rows[np.asarray(texts[span].is_valid())], tag_texts
            continue
        if (is_invalid := find_invalid_cells(values[span])) is not None:
            values[span][is_invalid] = np.nan
        entries[name] = rows, values[span, 0]
        status_counts.update(tag_texts)
    if not entries:
        raise InputError("No tag holds numbers.")
    if (labels := read_labels(table)) is not None:
        cell_labels, labels = np.tile(labels, len(columns))[cells], np.full(len(timestamps), "", object)
        labels[np.searchsorted(timestamps, axis.timestamps[cell_labels != ""])] = cell_labels[cell_labels != ""]
    notes = tuple(dict.fromkeys([*context.notes, *describe_unmonitored_states(list(states))]))
    template = TimeAxis(timestamps, axis.kind).build_empty_history()
    del cells, axis  # Each is as large as the table that is allocated next.
    return tabulate_entries(
        replace(template, labels=labels, status_counts=dict(status_counts), notes=notes), entries, states
    )


def select_tag_texts(history: History, texts: dict[str, str]) -> dict[str, str]:
    """Return those of `texts`, such as units, that are not empty and belong to a tag of `history`."""
    return {tag: texts[tag] for tag in history.tags if texts.get(tag)}


def tabulate_entries(template: History, entries: dict[str, Entries], states: dict[str, Entries]) -> History:
    """Fill `template`, which has one row per distinct time, with each numeric tag's `entries` and the `states`."""
    tag_count = len(entries) + len(states)
    counts = np.array([(len(rows), (np.diff(rows, prepend=-1) > 1).sum()) for rows, _ in entries.values()]).T
    on_change = is_stored_on_change(counts, wide=False)
    # If no two tags share a timestamp, the table grows with the square of the tag count.
    max_rows = max(MAX_SPARSE_CELLS, _MAX_CELLS_PER_VALUE * counts[0].sum()) // tag_count
    if on_change and len(template) > max_rows:
        template, bins = _bin_rows(template, max_rows)
        entries, states = _select_latest(entries, bins), _select_latest(states, bins)

    check_shape(len(template), tag_count)
    table = np.full((len(template), len(entries)), np.nan, order="F" if on_change else "C")  # Alignment is by tag.
    bad = np.zeros_like(table, bool)
    for column, (rows, values) in enumerate(entries.values()):
        table[rows, column], bad[rows[np.isnan(values)], column] = values, True
    state_columns = {tag: np.full(len(template), "", object) for tag in states}
    for tag, (rows, values) in states.items():
        state_columns[tag][rows] = values
    return replace(template, values=table, tags=tuple(entries), bad=bad, states=state_columns, on_change=on_change)


def _bin_rows(template: History, max_rows: int) -> tuple[History, Ints]:
    """Return the last row of each time bin, for the narrowest bins that give `max_rows`, and each row's bin."""
    timestamps = np.asarray(template.microseconds)
    for seconds in _BIN_SECONDS:
        if (is_last := _find_group_ends(-timestamps // round(seconds * 1e6))).sum() <= max_rows:
            break
    note = f"To save memory, kept only each tag's newest value in every {format_period(seconds)}."
    return replace(template[is_last], notes=(*template.notes, note)), np.cumsum(is_last) - is_last


def _select_latest(entries: dict[str, Entries], bins: Ints) -> dict[str, Entries]:
    ends = {tag: _find_group_ends(bins[rows]) for tag, (rows, _) in entries.items()}
    return {tag: (bins[rows[ends[tag]]], values[ends[tag]]) for tag, (rows, values) in entries.items()}


def _find_group_ends(groups: Ints) -> Bools:
    return np.diff(groups, append=groups[-1:] + 1) != 0
