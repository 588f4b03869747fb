"""Tables whose recent rows are in SQLite and whose sealed rows are in segments.

Rows move only from SQLite to segments, in one transaction. Every read therefore takes the recent rows first and the
sealed rows second: a row that moves in between is read twice and deduplicated by its time, and none is missed.
"""

import json
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from plantmap.app.plant.storage.database import EARLIEST, LATEST, Database, Table
from plantmap.app.plant.storage.padding import insert_rows
from plantmap.app.plant.storage.segments import SegmentTable, get_times
from plantmap.app.plant.storage.units import Unit
from plantmap.core.common.arrays import Floats, Ints

_COUNT_BATCH_ROWS = 1_000_000

type Row = sqlite3.Row | dict[str, Any]  # has the columns of the SQLite table, whichever tier it is from


class TieredTable(Table, ABC):
    """What sealing and deletion require of a table. Each time range includes both of its ends."""

    kind: ClassVar[str]  # of its segments

    def __init__(self, database: Database, segments: SegmentTable) -> None:
        super().__init__(database)
        self.segments = segments

    @abstractmethod
    def find_recent_span(self, unit: Unit, end: int, limit: int) -> tuple[int, int] | None:
        """Return the first and last times of about the first `limit` recent rows of `unit` up to `end`."""

    @abstractmethod
    def count_recent(self, unit: Unit, end: int) -> int:
        """Return a count that increases whenever `unit` gets a recent row up to `end`."""

    @abstractmethod
    def export_recent(self, unit: Unit, end: int) -> list[pa.Table]:
        """Return the recent rows of `unit` up to `end` in the schema of a segment. Later tables have precedence."""

    @abstractmethod
    def delete_recent(self, unit: Unit, start: int, end: int) -> None:
        """Delete the recent rows of `unit` from `start` to `end`, without any other effect."""

    def delete_before(self, unit: Unit, cutoff: int, limit: int) -> bool:
        """Delete up to `limit` recent rows and one segment of `unit` before `cutoff`. Return whether there were any."""
        span = self.find_recent_span(unit, cutoff - 1, limit)
        if not span and not self.segments.find(unit, self.kind, EARLIEST, cutoff - 1):
            return False
        with self.database.transaction(durable=False):
            if span:
                self._delete_recent_history(unit, *span)
            self._delete_sealed_history(unit, EARLIEST, cutoff - 1)
        return True

    def delete_from(self, unit: Unit, start: int) -> None:
        """Delete all rows of `unit` from `start` on."""
        with self.database.transaction():
            self._delete_recent_history(unit, start, LATEST)
            while self._delete_sealed_history(unit, start, LATEST):
                pass
            self.segments.lost.delete_from(unit, start)

    def _delete_recent_history(self, unit: Unit, start: int, end: int) -> None:
        self.delete_recent(unit, start, end)
        self.segments.increment_revision(unit.id)

    def _delete_sealed_history(self, unit: Unit, start: int, end: int) -> bool:
        if segment := self.segments.find(unit, self.kind, start, end):
            self._record_deletion(unit, self.segments.delete_rows(unit, segment, start, end))
        return segment is not None

    def _record_deletion(self, unit: Unit, times: Ints) -> None:
        """Record that the rows of `unit` at `times` have left its history."""
        self.segments.increment_revision(unit.id)


class RowTable(TieredTable):
    """A tiered table named `kind`, with one SQLite row for each unit and time. This is the read path of both tiers.

    A fractional `unit` marks a padding row.
    """

    @abstractmethod
    def _to_arrow(self, layout_id: int, rows: Sequence[Row]) -> pa.Table:
        """Convert `rows`, which all have `layout_id`, to the schema of a segment."""

    @abstractmethod
    def _to_rows(self, layout_id: int, table: pa.Table) -> list[Row]:
        """The inverse of `_to_arrow`."""

    def select_rows(self, unit: Unit, start: int, end: int, limit: int, *, newest: bool = False) -> Sequence[Row]:
        """Return the first `limit` rows of `unit` from `start` to `end`, or else the `newest`, oldest first."""
        recent = self._select_recent(unit, start, end, limit, newest=newest)
        if recent and len(recent) == limit:
            start, end = (recent[0]["time"], end) if newest else (start, recent[-1]["time"])
        if recent and recent[0]["sealed_until"] < max(start, EARLIEST + 1):  # the usual case, which takes one statement
            return recent
        rows = self._merge_rows(recent, self._iterate_sealed(unit, start, end, limit, None, newest=newest))
        return rows[-limit:] if newest else rows[:limit]

    def select_rows_at(self, unit: Unit, times: Ints) -> Sequence[Row]:
        """Return the rows of `unit` at exactly `times`, oldest first."""
        query = f"SELECT * FROM {self.kind} WHERE unit = ? AND time IN (SELECT value FROM json_each(?)) ORDER BY time"
        recent = self.database.fetch_all(query, unit.id, json.dumps(times.tolist()))
        if len(recent) == len(times):
            return recent
        return self._merge_rows(recent, self.segments.iterate_rows_at(unit, self.kind, np.sort(times)))

    def read_times(self, unit: Unit, start: int, end: int, limit: int, *, newest: bool = False) -> Ints:
        """Return the times of the rows that `select_rows` returns."""
        times = self.select_recent_times(unit, start, end, limit, newest=newest)
        if len(times) and len(times) == limit:
            start, end = (int(times[0]), end) if newest else (start, int(times[-1]))
        if sealed := list(map(get_times, self._iterate_sealed(unit, start, end, limit, ("time",), newest=newest))):
            times = np.sort(np.concatenate([times, *sealed]), kind="stable")
            times = times[np.append(True, times[1:] != times[:-1])]
        return times[-limit:] if newest else times[:limit]

    def find_first_time(self, unit: Unit) -> int | None:
        """Return the time of the oldest row of `unit`, without opening a file."""
        span, segment = self.find_recent_span(unit, LATEST, 1), self.segments.find(unit, self.kind, EARLIEST)
        return min([*(span or ()), *([segment.first] if segment else [])], default=None)

    def find_time(self, unit: Unit, start: int, end: int = LATEST, offset: int = 0) -> int | None:
        """Return the time of the row of `unit` that is `offset` rows after the first from `start` to `end`."""
        times = self.read_times(unit, start, end, offset + 1)
        return int(times[offset]) if len(times) > offset else None

    def count_rows(self, unit: Unit, start: int = EARLIEST, end: int = LATEST) -> int:
        row_count = 0
        while len(times := self.read_times(unit, start, end, _COUNT_BATCH_ROWS)):
            row_count, start = row_count + len(times), int(times[-1]) + 1
        return row_count

    def find_neighbours(self, unit: Unit, times: Ints) -> tuple[Ints, Ints]:
        """For each of `times`, return the time of the last row before it and of the first row at or after it."""
        query = f"""SELECT coalesce((SELECT max(time) FROM {self.kind} WHERE unit = ?1 AND time < value), ?2),
                           coalesce((SELECT min(time) FROM {self.kind} WHERE unit = ?1 AND time >= value), ?3)
                    FROM json_each(?4)"""
        rows = self.database.fetch_all(query, unit.id, EARLIEST, LATEST, json.dumps(times.tolist()))
        previous, following = np.array([tuple(row) for row in rows], np.int64).reshape(-1, 2).T
        is_pending = np.ones(len(times), dtype=bool)
        while is_pending.any():  # once for each segment that has a neighbour
            start = int(times[is_pending].min())
            before = self._iterate_sealed(unit, int(previous[is_pending].min()), start - 1, 1, ("time",), newest=True)
            after = next(self.segments.iterate_tables(unit, self.kind, start, LATEST, ("time",)), None)
            later_times = np.array([LATEST]) if after is None else get_times(after)
            sealed = np.concatenate([[EARLIEST], *map(get_times, before), later_times])
            is_covered = is_pending & (times <= sealed[-1])
            indices = sealed.searchsorted(times[is_covered])
            previous[is_covered] = np.maximum(previous[is_covered], sealed[indices - 1])
            following[is_covered] = np.minimum(following[is_covered], sealed[indices])
            is_pending &= ~is_covered
        return previous, following

    def find_recent_span(self, unit: Unit, end: int, limit: int) -> tuple[int, int] | None:
        query = f"SELECT min(time), max(time) FROM ({self._build_query('time', newest=False)})"
        first, last = self.database.fetch_all(query, unit.id, EARLIEST, end, limit)[0]
        return None if first is None else (first, last)

    def count_recent(self, unit: Unit, end: int) -> int:
        query = f"SELECT count(*) FROM {self.kind} WHERE unit = ? AND time <= ?"
        return self.database.fetch_all(query, unit.id, end)[0][0]

    def export_recent(self, unit: Unit, end: int) -> list[pa.Table]:
        rows = self._select_recent(unit, EARLIEST, end, -1)
        runs = _split_layout_runs(np.array([row["layout"] for row in rows]))
        return [self._to_arrow(layout_id, rows[start:stop]) for layout_id, start, stop in runs]

    def delete_recent(self, unit: Unit, start: int, end: int) -> None:
        self.database.write(f"DELETE FROM {self.kind} WHERE unit = ? AND time BETWEEN ? AND ?", unit.id, start, end)

    def delete_padding(self, unit_id: int) -> None:
        self.database.write(f"DELETE FROM {self.kind} WHERE unit > ?1 AND unit < ?1 + 1", unit_id)

    def _insert_recent(self, unit: Unit, rows: Sequence[tuple[Any, ...]]) -> None:
        """Insert `rows` in the current transaction."""
        insert_rows(self.database.connection, self.kind, rows, "unit", (unit.id, unit.id + 1))

    def _delete_recent_history(self, unit: Unit, start: int, end: int) -> None:
        self._record_deletion(unit, self.select_recent_times(unit, start, end, -1))
        self.delete_recent(unit, start, end)

    def _build_query(self, columns: str, *, newest: bool) -> str:
        order = "DESC" if newest else "ASC"
        return f"""SELECT {columns} FROM {self.kind} WHERE unit = ?1 AND time BETWEEN ?2 AND ?3
                   ORDER BY time {order} LIMIT ?4"""

    def _select_recent(self, unit: Unit, start: int, end: int, limit: int, *, newest: bool = False) -> Sequence[Row]:
        sealed_until = f"SELECT coalesce(max(last), {EARLIEST}) FROM segments WHERE unit = ?1 AND kind = '{self.kind}'"
        query = self._build_query(f"*, ({sealed_until}) AS sealed_until", newest=newest)
        rows = self.database.fetch_all(query, unit.id, start, end, limit)
        return rows[::-1] if newest else rows

    def select_recent_times(self, unit: Unit, start: int, end: int, limit: int, *, newest: bool = False) -> Ints:
        """Like `read_times`, for the rows in SQLite only."""
        query = f"SELECT json_group_array(time) FROM ({self._build_query('time', newest=newest)})"
        return np.sort(np.array(json.loads(self.database.fetch_all(query, unit.id, start, end, limit)[0][0]), np.int64))

    def _iterate_sealed(
        self, unit: Unit, start: int, end: int, limit: int, columns: tuple[str, ...] | None, *, newest: bool
    ) -> Iterator[pa.Table]:
        """Yield the first `limit` sealed rows from `start` to `end`, or else the `newest`, by segment."""
        for table in self.segments.iterate_tables(unit, self.kind, start, end, columns, descending=newest):
            yield table.slice(max(len(table) - limit, 0)) if newest else table.slice(0, limit)
            if (limit := limit - len(table)) <= 0:
                return

    def _merge_rows(self, recent: Sequence[Row], tables: Iterator[pa.Table]) -> Sequence[Row]:
        rows_by_time = {
            row["time"]: row
            for table in tables
            for layout_id, start, stop in _split_layout_runs(table["layout"].to_numpy())
            for row in self._to_rows(layout_id, table.slice(start, stop - start))
        }
        if not rows_by_time:
            return recent
        rows_by_time.update((row["time"], row) for row in recent)
        return [rows_by_time[timestamp] for timestamp in sorted(rows_by_time)]


def unpack_floats(rows: Sequence[Row], column: str) -> Floats:
    """Return the float64 blobs in `column` of `rows`, which share a layout, with the shape (rows, values)."""
    return np.frombuffer(b"".join([row[column] for row in rows]), "<f8").reshape(len(rows), -1)


def pack_floats(table: pa.Table, names: Sequence[str]) -> list[bytes]:
    """Return the columns `names` of each row of `table` as a float64 blob."""
    data, size = np.array([table[name].to_numpy() for name in names], "<f8").T.tobytes(), 8 * len(names)
    return [data[index * size : (index + 1) * size] for index in range(len(table))]


def _split_layout_runs(layout_ids: Ints) -> Iterator[tuple[int, int, int]]:
    """Yield the layout id, start and stop index of each run of equal `layout_ids`."""
    for start, stop in pairwise([*np.flatnonzero(np.diff(layout_ids, prepend=-1)).tolist(), len(layout_ids)]):
        yield int(layout_ids[start]), start, stop
