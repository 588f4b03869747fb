"""Sorts rows by time and merges rows that share a timestamp."""

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.common.errors import InputError
from plantmap.core.io.options import ReadContext
from plantmap.core.io.parsing.table import Codes
from plantmap.core.io.parsing.time_zones import HOUR, check_repeated_hour, convert_to_utc
from plantmap.core.io.parsing.timestamps import NO_TIME, TimeAxis, TimeKind

_MAX_CONFLICT_FRACTION = 0.01  # More indicates timestamps that have lost precision, or several interleaved series.


type SortedRows = tuple[Ints | slice, TimeAxis, Floats]  # The source rows (the last of a merge), times and values.


def sort_rows(axis: TimeAxis, series: Codes | None, values: Floats, context: ReadContext) -> SortedRows:
    """Sort `values`, shape (rows, tags), by `series` (a run or a tag) and `axis`, merging rows that share both."""
    time_zone = context.options.time_zone if axis.kind == TimeKind.LOCAL else None
    if not time_zone and _is_sorted(axis.timestamps, series):
        return slice(None), axis, values
    series = np.zeros(len(values), np.uint8) if series is None else series.astype(np.min_scalar_type(series.max()))
    rows = np.argsort(series, kind="stable")  # A radix sort, for so narrow a type.
    rows = rows if axis.is_timed.all() else rows[axis.is_timed[rows]]
    if not time_zone and _is_sorted((sorted_axis := axis[rows]).timestamps, series[rows]):
        return rows, sorted_axis, values[rows]
    steps = np.diff(axis.timestamps[rows])[np.diff(series[rows]) == 0]
    if (steps < 0).sum() > (steps > 0).sum():
        rows = rows[::-1][np.argsort(series[rows[::-1]], kind="stable")]
    row_count = len(rows)
    rows = _drop_duplicate_rows(rows, axis.timestamps, series, values)
    if len(rows) < row_count:
        context.notes.append(f"Skipped {row_count - len(rows):,} row(s) that repeat an earlier row exactly.")
    axis, series = axis[rows], series[rows]
    if time_zone:
        axis = TimeAxis(convert_to_utc(axis.timestamps, series, time_zone), TimeKind.UTC)
    elif axis.kind == TimeKind.LOCAL:
        steps = np.diff(axis.timestamps)
        steps_back = (steps < 0) & (steps >= -HOUR) & (np.diff(series) == 0)
        if steps_back.sum() < 0.2 * len(steps):  # With more, the rows are unsorted.
            check_repeated_hour(axis.timestamps[1:][steps_back])
    if not _is_sorted(axis.timestamps, series):
        order = np.lexsort((axis.timestamps, series))
        rows, axis, series = rows[order], axis[order], series[order]
    return _merge_simultaneous_rows(rows, axis, series, values, context)


def _is_sorted(timestamps: Ints, series: Codes | None) -> bool:
    increases = timestamps[1:] > timestamps[:-1]
    if series is not None:
        increases = np.where(series[1:] == series[:-1], increases, series[1:] > series[:-1])
    return bool(increases.all()) and not (timestamps == NO_TIME).any()


def _drop_duplicate_rows(rows: Ints, timestamps: Ints, series: Codes, values: Floats) -> Ints:
    keys = pd.DataFrame({"series": series[rows], "time": timestamps[rows]})
    shared = np.flatnonzero(keys.duplicated(keep=False))
    cells = pd.DataFrame(values[rows[shared]] + 0.0, shared)
    return np.delete(rows, shared[cells.join(keys).duplicated().to_numpy()])


def _merge_simultaneous_rows(
    rows: Ints, axis: TimeAxis, series: Codes, values: Floats, context: ReadContext
) -> SortedRows:
    is_last = np.append((np.diff(axis.timestamps) != 0) | (np.diff(series) != 0), True)
    _, merged_axis, merged_values = result = rows[is_last], axis[is_last], values[rows[is_last]]
    if is_last.all():
        return result
    group_indices = np.cumsum(is_last) - is_last
    is_shared = np.isin(group_indices, group_indices[~is_last])
    groups = pd.DataFrame(values[rows[is_shared]]).groupby(group_indices[is_shared])
    latest = groups.last()
    merged_values[latest.index] = latest.to_numpy()
    conflicts = latest.index[(groups.max() > groups.min()).any(axis=1)].to_numpy()
    if not len(conflicts):
        return result
    timestamps = merged_axis.timestamps[conflicts]
    conflict_count = np.isin(group_indices[~is_last], conflicts).sum()
    first = f"{timestamps[0] / 1e6:g} s" if axis.kind == TimeKind.ELAPSED else pd.Timestamp(timestamps[0], unit="us")
    # A clock change repeats about one hour a year; timestamps without seconds repeat all day.
    if axis.kind == TimeKind.LOCAL and len(np.unique(timestamps // HOUR)) <= 1 + np.ptp(timestamps) // (7200 * HOUR):
        check_repeated_hour(timestamps)
    if conflict_count > _MAX_CONFLICT_FRACTION * len(rows):
        raise InputError(
            f"The timestamp {first} occurs more than once with different values ({conflict_count:,} such rows in "
            "all). If a column tells series apart, give it the role 'name' or 'run'. Otherwise export the times with "
            "their seconds, or remove the wrong rows."
        )
    context.notes.append(f"Kept the last value where {conflict_count:,} row(s) share a time, first at {first}.")
    return result
