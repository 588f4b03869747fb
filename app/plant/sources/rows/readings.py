"""Readings: single timestamped values of single tags, the common input of row assembly."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from plantmap.core.common.arrays import Bools, Floats, Ints

# The byte layout is stored in the database. `time` is in microseconds since 1970, `column` indexes the model's tags,
# a NaN `value` makes the tag missing from `time` on, and `arrived` is the server's time in seconds.
READING = np.dtype([("time", "<i8"), ("column", "<i4"), ("value", "<f8"), ("arrived", "<f8")])
HEARTBEAT = -1  # The column of a reading that only states that the sender was alive at its time.

type Readings = NDArray[np.void]


def build_readings(triples: Iterable[tuple[int, int, float]] = ()) -> Readings:
    """Build readings from (time, column, value) `triples`."""
    return np.array([(*triple, 0.0) for triple in triples], dtype=READING)


def convert_table_to_readings(times: Ints, columns: Ints, values: Floats, present: Bools) -> Readings:
    """Convert the cells of `values` (rows, tags) where `present` is true, given each row's time and tag's column."""
    row_indices, tag_indices = np.nonzero(present)
    readings = np.zeros(len(row_indices), READING)
    readings["time"], readings["column"] = times[row_indices], columns[tag_indices]
    readings["value"] = values[row_indices, tag_indices]
    return readings


def concatenate_readings(*parts: Readings) -> Readings:
    """Join `parts` into a new array. `np.concatenate` is several times slower on structured arrays."""
    return np.frombuffer(bytearray().join(part.tobytes() for part in parts), READING)


def remap_columns(readings: Readings, old_tags: Sequence[str], new_tags: Sequence[str]) -> Readings:
    """Copy `readings` with columns that index `new_tags`. A reading of any other tag becomes a heartbeat."""
    readings = concatenate_readings(readings)
    if tuple(old_tags) != tuple(new_tags):
        columns = {tag: column for column, tag in enumerate(new_tags)}
        lookup = np.array([*(columns.get(tag, HEARTBEAT) for tag in old_tags), HEARTBEAT])
        readings["column"] = lookup[readings["column"]]
    return readings


def find_differences(left: Floats, right: Floats) -> Bools:
    """Compare `left` and `right` elementwise, counting NaN as equal to NaN."""
    return (left != right) & ~(np.isnan(left) & np.isnan(right))
