"""Moves the recent rows of a tiered table into segments, and merges and rewrites segments.

Files are written outside any transaction. One durable transaction then lists them, unlists those that they replace
and deletes the rows, unless the rows have changed meanwhile.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from plantmap.app.plant.storage.database import EARLIEST
from plantmap.app.plant.storage.segments import Segment, UnlistedSegmentError, get_times
from plantmap.app.plant.storage.tiers import TieredTable
from plantmap.app.plant.storage.units import Unit

BATCHES_PER_SEGMENT = 4
_MERGE_RATIO = 4  # a segment is merged with at least 1/4 of its size, so a row is rewritten O(log n) times
_MIN_SEGMENT_ROWS = 1000  # a smaller segment is always merged, because a file's metadata would dominate its size


def seal_batch(table: TieredTable, unit: Unit, end: int, batch_rows: int) -> bool:
    """Seal about `batch_rows` of the oldest recent rows of `unit` up to `end`. Return whether to continue."""
    segments, revision = table.segments, table.segments.get_revision(unit.id)
    if (span := table.find_recent_span(unit, end, batch_rows)) is None:
        return False
    (first, last), max_rows = span, BATCHES_PER_SEGMENT * batch_rows
    if later_segment := segments.find(unit, table.kind, first):  # history that arrived late
        last = min(last, later_segment.last)
    recent_count, parts = table.count_recent(unit, last), table.export_recent(unit, last)
    old_segments = [later_segment] if later_segment else _choose_merged_segments(table, unit, parts, max_rows)

    def delete_sealed_rows() -> bool:
        if is_unchanged := table.count_recent(unit, last) == recent_count:
            table.delete_recent(unit, EARLIEST, last)
        return is_unchanged

    return _replace_segments(table, unit, revision, old_segments, parts, batch_rows, delete_sealed_rows)


def rewrite_clipped_segment(table: TieredTable, unit: Unit, batch_rows: int) -> bool:
    """Remove the deleted rows from one file of `unit`. Return whether one had any."""
    revision = table.segments.get_revision(unit.id)
    if segment := table.segments.find_clipped(unit, table.kind):
        _replace_segments(table, unit, revision, [segment], [], batch_rows)
    return segment is not None


def restore_segment(table: TieredTable, unit: Unit, lost: Segment, batch_rows: int) -> bool:
    """Merge the rows of the `lost` segment of `unit` into its history, if its file can be read. Return whether so."""
    segments, revision = table.segments, table.segments.get_revision(unit.id)
    old_segments, start = [lost], lost.first
    while segment := segments.find(unit, table.kind, start, lost.last):
        old_segments.append(segment)
        start = segment.last + 1
    return _replace_segments(
        table, unit, revision, old_segments, [], batch_rows, lambda: segments.lost.delete(lost.path)
    )


def _replace_segments(
    table: TieredTable,
    unit: Unit,
    revision: int | None,
    old_segments: list[Segment],
    parts: list[pa.Table],
    batch_rows: int,
    delete_source: Callable[[], bool] = lambda: True,
) -> bool:
    """Replace `old_segments` by files that also have the rows in `parts`. Return whether that was committed.

    It is not if the history of `unit` has left `revision`, or if `delete_source`, in the transaction, returns False.
    """
    try:
        new_segments = _write_segments(table, unit, old_segments, parts, BATCHES_PER_SEGMENT * batch_rows)
    except UnlistedSegmentError:
        return False
    with table.database.transaction():
        if is_current := table.segments.get_revision(unit.id) == revision and delete_source():
            table.segments.replace(unit, old_segments, new_segments)
    return is_current


def _choose_merged_segments(table: TieredTable, unit: Unit, parts: list[pa.Table], max_rows: int) -> list[Segment]:
    """Return the newest segments of `unit` that are small enough to be merged with the rows in `parts`."""
    chosen: list[Segment] = []
    row_count = sum(map(len, parts))
    segment = table.segments.find(unit, table.kind, EARLIEST, newest=True)
    while segment and segment.row_count <= min(max(_MERGE_RATIO * row_count, _MIN_SEGMENT_ROWS), max_rows - row_count):
        chosen.append(segment)
        row_count += segment.row_count
        segment = table.segments.find(unit, table.kind, EARLIEST, segment.first - 1, newest=True)
    return chosen[::-1]


def _write_segments(
    table: TieredTable, unit: Unit, old_segments: list[Segment], parts: list[pa.Table], max_rows: int
) -> list[Segment]:
    """Write the rows of `old_segments` and `parts`, in time order, to files of about `max_rows` rows at most."""
    old_parts = map(table.segments.read_uncached, old_segments)
    if not (parts := [*old_parts, *parts]):  # a concurrent deletion, which the caller detects
        return []
    merged = pa.concat_tables(parts, promote_options="default")
    times = get_times(merged)
    if not (times[1:] > times[:-1]).all():
        times, reversed_indices = np.unique(times[::-1], return_index=True)
        merged = merged.take(len(merged) - 1 - reversed_indices)
    file_rows = -(-len(times) // max(round(len(times) / max_rows), 1))
    return [
        table.segments.write_file(
            unit, table.kind, int(times[start]), int(times[: start + file_rows][-1]), merged.slice(start, file_rows)
        )
        for start in range(0, len(times), file_rows)
    ]
