"""Finds the independent runs of a wide table, and reads its labels."""

import re
import unicodedata
from functools import lru_cache

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Bools, Ints, Texts
from plantmap.core.io.layouts.roles import confirm_role, is_monotonic
from plantmap.core.io.options import ReadContext, Role
from plantmap.core.io.parsing.table import Categories, Column, Table
from plantmap.core.io.parsing.time_zones import HOUR
from plantmap.core.io.parsing.timestamps import TimeAxis, TimeKind
from plantmap.core.io.parsing.vocabulary import BINARY_STATES, normalize_name

_RUN_HEADING = re.compile(
    r"simulation(run)?|experiment|trial|批次|批号|"
    r"(run|batch|lot|lote|chargen?|campaign|heat|experiment|trial)(id|no|nr|num|number|nummer|code|name)"
)
_MIN_SERIAL_NUMBER = 10_000  # Under an unknown heading, a smaller number is taken for a count or a set point.
_POSSIBLE_RUN_HEADINGS = ("run", "batch", "lot", "lote", "campaign")
_IDENTIFIER_HEADING = re.compile(r"(?i:(^|[\W_])(id|no|nr|num|number|nummer)\.?|#)$|[a-z](I[Dd]|No|Nr|Number)$")
_ORDER_HEADING = re.compile(
    r"(?i)(^|[\W_])(batch|lot(e|to)?|los|charge|(work ?)?order|auftrag|coil|parti[aei]?|парти.)$"
)


def is_identifier_heading(name: str) -> bool:
    """Return whether the heading `name` suggests identifiers, as `turbine_id` and `Batch` do."""
    key = normalize_name(name)
    return bool(_IDENTIFIER_HEADING.search(name) or _RUN_HEADING.fullmatch(key)) or key in _POSSIBLE_RUN_HEADINGS


@lru_cache(maxsize=50_000)
def is_serial_heading(name: str) -> bool:
    """Return whether a numeric column with the heading `name` marks runs if it holds serial numbers."""
    return bool(_IDENTIFIER_HEADING.search(name) or _ORDER_HEADING.search(name))


def assign_run_column(table: Table, axis: TimeAxis | None, context: ReadContext, *, by_heading: bool) -> None:
    """Assign the run role to the first column that identifies runs, `by_heading` or else by its contents."""
    for column in [] if table.select(Role.RUN) else table.select(None):
        if _has_run_heading(table, column, axis) if by_heading else _has_serial_numbers(table, column, axis, context):
            column.role = Role.RUN
            return


def _has_serial_numbers(table: Table, column: Column, axis: TimeAxis | None, context: ReadContext) -> bool:
    """Return whether `column` holds serial numbers that each cover one block of rows. Raise `Question` if unsure."""
    is_likely = column.index < 3 or is_serial_heading(column.name)  # Identifiers stand beside the time.
    if column.has_numbers if column.texts is not None else not (is_likely and column.is_integral):
        return False
    codes, names = column.categories
    rows = np.flatnonzero(codes)
    starts, is_identifier = rows[np.diff(codes[rows], prepend=0) != 0], is_identifier_heading(column.name)
    is_long = column.first_number >= _MIN_SERIAL_NUMBER
    min_count = 2 if is_identifier or is_long else 3
    if not min_count <= len(starts) == len(names) - 1 <= len(codes) / 5:
        return False
    is_numbered = all(re.search(r"\d{3}", name) for name in names[1:])
    if column.texts is not None or is_identifier:
        return is_identifier or is_numbered
    if column.unit:
        return False
    steps = np.diff(column.numbers[starts])
    if is_serial_heading(column.name):  # `Charge` and `Coil` may also be quantities, which change in larger steps.
        is_serial = is_monotonic(steps, 0.9) and np.median(np.abs(steps)) <= column.numbers[starts].min() / 100
        is_certain, is_suspect = is_numbered and (is_long or is_serial), is_numbered
    elif np.median(np.abs(steps)) == 1:
        is_certain = _restarts_at(table, axis, rows, np.searchsorted(rows, starts[1:]) - 1)
        is_suspect = is_long and not _is_hourly(axis, starts)
    else:
        return False
    if is_suspect and not is_certain:
        confirm_role(table, column, "a batch number, which separates runs", (Role.RUN, Role.VALUE), context)
    return bool(is_certain)


def _restarts_at(table: Table, axis: TimeAxis | None, rows: Ints, changes: Ints) -> bool:
    """Return whether the time, or else a counter, restarts in the steps `changes` between consecutive `rows`."""
    if not len(changes) or not (axis or table.select(Role.COUNTER)):
        return False
    steps = np.diff((axis.timestamps if axis else table.select(Role.COUNTER)[0].numbers)[rows])
    direction = 1 if (steps > 0).sum() >= (steps < 0).sum() else -1
    return bool((direction * steps[changes] <= 0).mean() > 0.25)


def _is_hourly(axis: TimeAxis | None, rows: Ints) -> bool:
    """Return whether `rows`, those at which a count changes, are an hour apart, as they are for an hour meter."""
    intervals = np.abs(np.diff(axis.timestamps[rows])) if axis else ()
    return len(intervals) > 0 and bool(0.8 < np.quantile(intervals, 0.25) / HOUR < 1.25)


def _has_run_heading(table: Table, column: Column, axis: TimeAxis | None) -> bool:
    """A `Run` or `Batch` must be neither a measurement, nor an on/off status, nor a count of operating hours."""
    if column.key not in _POSSIBLE_RUN_HEADINGS or column.unit or not column.is_integral:
        return bool(_RUN_HEADING.fullmatch(column.key)) and column.is_integral
    codes, names = column.categories
    rows = np.flatnonzero((codes != 0) & (axis is None or axis.is_timed))
    changes = np.flatnonzero(np.diff(codes[rows]))
    if _restarts_at(table, axis, rows, changes):
        return True
    if len(changes) >= len(np.unique(codes[rows])) or len(changes) > len(rows) / 2:
        return False
    # A simulation script writes `run` in lower case, and may number two runs 0 and 1.
    is_from_plant = column.name != "run" or (axis is not None and axis.kind != TimeKind.ELAPSED)
    if is_from_plant and set(map(normalize_name, names[1:])) <= BINARY_STATES:
        return False
    return column.key != "run" or not _is_hourly(axis, rows[changes])


def find_runs(table: Table, axis: TimeAxis | None, is_data: Bools) -> Ints | None:
    """Number the rows that `is_data` selects by run. One starts where a run column changes or a counter restarts."""
    run_columns, counters, counts = table.select(Role.RUN), table.select(Role.COUNTER), np.empty(0)
    if axis is not None and axis.kind == TimeKind.ELAPSED:
        counts = axis.timestamps[is_data].astype(float)
    elif counters and (axis is None or run_columns):
        counts = counters[0].numbers[is_data]
    is_start, runs = np.zeros(is_data.sum(), bool), np.zeros(len(table), np.int64)
    if len(counts) > 1 and ((steps := np.diff(counts)) > 0).mean() > 0.6:
        is_start[1:] = (steps < 0) & (counts[1:] <= counts[0] + np.median(steps[steps > 0]))
    if not run_columns and not is_start.any():
        return None
    for column in run_columns:
        codes = column.categories.codes[is_data]
        changes = (codes[1:] != codes[:-1]) & (codes[1:] != 0)
        if axis is not None and changes.sum() > max(len(codes) / 2, len(np.unique(codes))):  # Interleaved runs.
            runs[is_data] = pd.factorize(codes)[0]
            return runs
        is_start[1:] |= changes
    runs[is_data] = np.cumsum(is_start)
    is_newest_first = axis is not None and (np.diff(axis.timestamps[is_data]) <= 0).all()
    return runs.max() - runs if is_newest_first else runs


def read_labels(table: Table) -> Texts | None:
    """Return each row's label from the label column of `table`, or None if no row has one."""
    labels = next((column.categories for column in table.select(Role.LABEL)), None)
    return unify_variants(labels, max_ratio=1).names[labels.codes] if labels and labels.codes.any() else None


def unify_variants(categories: Categories, max_ratio: float) -> Categories:
    """Replace each name by a variant in case or spacing, if it occurs at most `max_ratio` times as often."""
    codes, names = categories
    counts, unified, code_by_key = np.bincount(codes, minlength=len(names)), names.copy(), dict[str, int]()
    for code in np.argsort(-counts, kind="stable").tolist():
        key = unicodedata.normalize("NFKC", names[code]).casefold().replace(" ", "").rstrip(".")
        if counts[code] <= max_ratio * counts[code_by_key.setdefault(key, code)]:
            unified[code] = names[code_by_key[key]]
    return Categories(codes, unified)
