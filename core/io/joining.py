"""Combines the tables of one file, and histories that hold different tags over the same time range."""

import mimetypes
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import count, groupby
from pathlib import PurePath

import numpy as np
import pandas as pd

from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list
from plantmap.core.history import History
from plantmap.core.history.alignment import Entries, get_state_entries, iterate_entries
from plantmap.core.history.limits import check_shape
from plantmap.core.io.layouts.series import tabulate_entries
from plantmap.core.io.parsing.table import SAMPLE_ROWS, Table, concatenate_blocks
from plantmap.core.io.parsing.timestamps import TimeAxis, TimeKind
from plantmap.core.io.parsing.vocabulary import COUNTERS, GROUND_TRUTH, TIME, VALUES, normalize_name

type ColumnKey = tuple[str, int]  # A name, or the kind of a time, and how many columns before it have the same.


def stack_tables(blocks: Iterable[Table], notes: list[str]) -> list[Table]:
    """Concatenate `blocks` by header, and then the tables that share most columns, matching columns by name."""
    groups: list[list[Table]] = []
    tables = [concatenate_blocks(each) for _, each in groupby(filter(len, blocks), lambda block: block.header)]
    for table in (each if any(each.header.names) else _adopt_header(each, tables, notes) for each in tables):
        if group := next((group for group in groups if _share_columns(group[-1], table)), None):
            group.append(table)
        else:
            groups.append([table])
    if not groups:
        raise InputError("There are no rows of data.")
    return [group[0] if len(group) == 1 else _stack_by_name(group) for group in groups]


def join_files(histories: list[History]) -> list[History]:
    """Join the `histories` that overlap in time and share no tag. The others stay separate, in order."""
    groups: list[list[tuple[History, str]]] = []
    extents: list[tuple[set[str], float, float]] = []  # The tags and the time span of each group.
    for history in histories:
        stem = get_file_stem(history.name)
        tags, (start, end) = set(get_joined_tag_names(history, stem)), _get_time_span(history)
        for index, (other_tags, other_start, other_end) in enumerate(extents):
            if other_start <= end and start <= other_end and other_tags.isdisjoint(tags):
                groups[index].append((history, stem))
                extents[index] = tags | other_tags, min(start, other_start), max(end, other_end)
                break
        else:
            groups.append([(history, stem)])
            extents.append((tags, start, end))
    return list(map(_join_histories, groups))


def get_file_stem(name: str) -> str:
    """Return the file `name` without its extension and that of any compression."""
    path = PurePath(name)
    return PurePath(path.stem).stem if path.suffix in mimetypes.encodings_map else path.stem


def join_sheets(histories: list[History]) -> History:
    """Join the `histories` of one file's tables, each named after its sheet. Skip those that cannot be aligned."""
    main = max(histories, key=lambda each: (len(each) > 2 and _get_time_span(each)[0] < np.inf, each.values.size))
    (main_start, main_end), members, notes = _get_time_span(main), [], []
    for history in histories:
        start, end = _get_time_span(history)
        is_joinable = start <= end and main_start <= main_end and (history.times is None) == (main.times is None)
        overlaps = start <= main_end and main_start <= end
        if history is main or (is_joinable and (overlaps or 10 * len(history) > len(main))):
            members.append((history, history.name))
        else:
            notes.append(f"Skipped {history.name!r}: it has other columns, and no times in common with {main.name!r}.")
    joined = _join_histories(members)
    return replace(joined, notes=(*joined.notes, *notes))


def _adopt_header(table: Table, tables: list[Table], notes: list[str]) -> Table:
    """Return `table`, which has no header, under that of the first of `tables` with the same kinds of columns."""
    for other in (each for each in tables if any(each.header.names)):
        if [each.has_times for each in other.columns] == [each.has_times for each in table.columns]:
            names = format_list(other.header.names, 5)
            if _has_reordered_columns(table, other):
                raise InputError(
                    f"{len(table):,} row(s) have no header, and their values do not fit the column order {names}. "
                    "Add their header above them, or remove them."
                )
            notes.append(f"Read {len(table):,} row(s) without a header in the column order {names}.")
            return replace(table, header=other.header)
    return table


def _has_reordered_columns(table: Table, other: Table) -> bool:
    """Return whether a column of `table` is far from its counterpart in `other`, and near another column."""
    first, second = (pd.DataFrame(each.numbers[:SAMPLE_ROWS, :200]) for each in (table, other))
    distances = (first.median().to_numpy()[:, None] - second.median().to_numpy()) ** 2
    nearest = np.fmin.reduce(distances, axis=1)
    return bool((distances.diagonal() > 25 * (nearest + first.var(ddof=0) + second.var(ddof=0))).any())


def _get_column_keys(table: Table) -> list[ColumnKey]:
    counters: defaultdict[str, count[int]] = defaultdict(count)
    # Letter case may differ between exports, unless it tells two columns apart.
    has_case = len({*map(str.casefold, table.header.names)}) < len({*table.header.names})
    names = list(table.header.names if has_case else map(str.casefold, table.header.names))
    for column in (each for each in table.columns if each.has_times):
        names[column.index] = "@clock" if column.has_times_of_day else "@date"
    return [(name, next(counters[name])) for name in names]


def _share_columns(first: Table, second: Table) -> bool:
    """Return whether two tables have as many time columns, and half of the measurements of the narrower in common."""
    annotations = {"", "quality", "status"} | GROUND_TRUTH | COUNTERS | TIME
    names = [
        {
            each.name.casefold()
            for each in table.columns
            if not (each.has_times or each.key in annotations or each.is_textual)
        }
        for table in (first, second)
    ]
    time_counts = {sum(column.has_times for column in table.columns) for table in (first, second)}
    is_similar = len(time_counts) == 1 and 2 * len(names[0] & names[1]) >= max(1, min(map(len, names)))
    return is_similar or first.header.names == second.header.names


def _stack_by_name(tables: list[Table]) -> Table:
    names: dict[ColumnKey, str] = {}
    units: defaultdict[ColumnKey, set[str]] = defaultdict(set)
    for table in tables:
        for key, name, unit in zip(_get_column_keys(table), table.header.names, table.header.units, strict=True):
            names.setdefault(key, name)
            units[key] |= {unit} - {""}
            if len(units[key]) > 1 and normalize_name(name) not in VALUES:  # Each `Value` may be another tag.
                raise InputError(
                    f"Column {name!r} is in {min(units[key])!r} under one header and in {max(units[key])!r} under "
                    "another. Export it in one unit."
                )
    row_count = sum(map(len, tables))
    check_shape(row_count, len(names) // 3)
    shared_units = [min(each) if len(each) == 1 else "" for each in units.values()]
    header = replace(tables[0].header, names=list(names.values()), units=shared_units)

    def align_columns(table: Table) -> Table:
        index_by_key = {key: index for index, key in enumerate(_get_column_keys(table))}
        return replace(table.take_columns(list(map(index_by_key.get, names)), header), expected_row_count=row_count)

    return concatenate_blocks(map(align_columns, tables))


def get_joined_tag_names(history: History, source_name: str) -> tuple[str, ...]:
    """Return the tags of `history` as a join names them: a lone `Value` becomes `source_name`."""
    is_generic = len(history.tags) == 1 and normalize_name(history.tags[0]) in VALUES
    return (source_name,) if is_generic else history.tags


def _get_time_span(history: History) -> tuple[float, float]:
    """Return the first and last timestamp of `history`, or an empty span if it has no times or its runs overlap."""
    timestamps = history.microseconds
    if timestamps is None or not len(timestamps) or (np.diff(timestamps) <= 0).any():
        return np.inf, -np.inf
    return float(timestamps[0]), float(timestamps[-1])


def _join_histories(members: list[tuple[History, str]]) -> History:
    """Join histories side by side. A tag that several of them have is prefixed with each one's source name."""
    if len(histories := [history for history, _ in members]) == 1:
        return histories[0]
    name = ", ".join(history.name for history in histories[:3]) + (", …" if len(members) > 3 else "")
    kinds = {
        TimeKind.ELAPSED if each.times is None else TimeKind.UTC if each.times.tz else TimeKind.LOCAL
        for each in histories
    }
    if len(kinds) > 1:
        raise InputError(f"{name}: some of these give UTC and others local time. Specify the zone with --time-zone.")
    axis = TimeAxis(np.unique(np.concatenate([np.asarray(history.microseconds) for history in histories])), kinds.pop())
    template = axis.build_empty_history()
    tag_counts = Counter(tag for member in members for tag in get_joined_tag_names(*member))
    entries: dict[str, Entries] = {}
    states: dict[str, Entries] = {}
    status_counts: Counter[str] = Counter()
    for history, source_name in members:
        rows = np.searchsorted(axis.timestamps, np.asarray(history.microseconds))
        names = get_joined_tag_names(history, source_name)
        tags = [f"{source_name}.{tag}" if tag_counts[tag] > 1 else tag for tag in names]
        if duplicates := entries.keys() & tags:
            raise InputError(f"More than one table holds the tag {min(duplicates)!r}: rename the duplicate.")
        all_rows = np.arange(len(history))
        stored = iterate_entries(history) if history.on_change else ((all_rows, each) for each in history.values.T)
        entries |= {tag: (rows[selection], values) for tag, (selection, values) in zip(tags, stored, strict=True)}
        states |= {tag: (rows[indices], texts) for tag, (indices, texts) in get_state_entries(history).items()}
        held_rows = np.searchsorted(rows, np.arange(len(template)), side="right")
        if history.labels is not None:
            labels = np.append("", history.labels)[held_rows]
            previous = "" if template.labels is None else template.labels
            template = replace(template, labels=np.where(labels != "", labels, previous))
        if history.runs is not None and template.runs is None:
            template = replace(template, runs=history.runs[np.maximum(held_rows - 1, 0)])
        renamed = dict(zip(history.tags, tags, strict=True))
        template.units.update({renamed.get(tag, tag): unit for tag, unit in history.units.items()})
        template.descriptions.update({renamed.get(tag, tag): text for tag, text in history.descriptions.items()})
        status_counts.update(history.status_counts)
    notes = tuple(f"{history.name}: {note}" for history in histories for note in history.notes)
    template = replace(template, name=name, status_counts=dict(status_counts), notes=notes)
    return tabulate_entries(template, entries, states)
