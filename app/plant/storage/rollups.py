"""Stored rollups: summaries of a unit's scored rows at several bin widths, and how far they are up to date.

A rollup's `data` is one record of `BIN_DTYPE` and then float32 values of shape (`FIELDS`, tags), split into the four
byte planes of its 32-bit words and compressed with Zstandard. Old rollups are sealed in segments, one for each level
and window of `WINDOW_BINS` bins. A window is wholly in one tier, and returns to SQLite when a rollup in it changes.
"""

import json
import sqlite3
from compression import zstd
from contextlib import suppress
from itertools import groupby, repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from plantmap.app.plant.common.rollups import BIN_DTYPE, FIELDS, STATISTICS, Rollups, clip_to_float32
from plantmap.app.plant.storage.database import EARLIEST, Database, Table
from plantmap.app.plant.storage.segments import (
    TIME_TYPE,
    SegmentTable,
    UnlistedSegmentError,
    build_table,
    to_valid_text,
)
from plantmap.app.plant.storage.units import Unit

LEVEL_FACTOR = 8
MAX_WIDTH = 2**40  # microseconds; 13 days
WINDOW_BINS = 512
_TIME_FIELDS = ("first", "last", "peak_time")
_BIN_FIELDS = (*_TIME_FIELDS, "row_count", "max_step", "version")


class RollupProgress(NamedTuple):
    base_width: int  # microseconds; a power of two
    until: int  # a multiple of `base_width`; the rollups cover the rows before it

    @property
    def widths(self) -> list[int]:
        """The bin width of each level, finest first."""
        widths = [self.base_width]
        while widths[-1] * LEVEL_FACTOR <= MAX_WIDTH:
            widths.append(widths[-1] * LEVEL_FACTOR)
        return widths


class RollupTable(Table):
    def __init__(self, database: Database, segments: SegmentTable) -> None:
        super().__init__(database)
        self._segments = segments

    def get_progress(self, unit: Unit) -> RollupProgress | None:
        row = self.database.fetch_one("SELECT base_width, until FROM rollup_progress WHERE unit = ?", unit.id)
        return RollupProgress(*row) if row else None

    def reset(self, unit: Unit, base_width: int) -> None:
        """Delete the rollups of `unit`, so that they are built again with `base_width`."""
        with self.database.transaction(durable=False):
            self.database.write("DELETE FROM rollups WHERE unit = ?", unit.id)
            self.database.write("DELETE FROM segments WHERE unit = ? AND kind GLOB 'rollups-*'", unit.id)
            self.database.write("DELETE FROM stale_rollups WHERE unit = ?", unit.id)
            self.database.write("REPLACE INTO rollup_progress VALUES (?, ?, ?)", unit.id, base_width, EARLIEST)

    def list_due_unit_names(self, min_bins: int) -> set[str]:
        """Return the units with a model whose rollups are absent, stale, or `min_bins` behind their scores."""
        query = """SELECT name FROM units LEFT JOIN rollup_progress ON unit = id WHERE version AND (
                       until IS NULL OR EXISTS (SELECT 1 FROM stale_rollups WHERE unit = units.id)
                       OR (SELECT max(time) FROM scores WHERE unit = units.id) >= until + ? * base_width)"""
        return {row["name"] for row in self.database.fetch_all(query, min_bins)}

    def list_stale_starts(self, unit: Unit, limit: int) -> list[int]:
        """Return the start times of the first `limit` finest rollups of `unit` whose rows have changed."""
        query = "SELECT start FROM stale_rollups WHERE unit = ? ORDER BY start LIMIT ?"
        return [row["start"] for row in self.database.fetch_all(query, unit.id, limit)]

    def mark_stale(self, unit: Unit, first: int, last: int) -> None:
        """Have the rollups of `unit` from `first` to `last` built again."""
        if progress := self.get_progress(unit):
            starts = range(first & -progress.base_width, min(last + 1, progress.until), progress.base_width)
            insert = "INSERT OR IGNORE INTO stale_rollups SELECT ?, value FROM json_each(?)"
            self.database.write(insert, unit.id, json.dumps(list(starts)))

    def has_stale(self, unit: Unit, start: int, end: int) -> bool:
        query = "SELECT 1 FROM stale_rollups WHERE unit = ? AND start BETWEEN ? AND ? LIMIT 1"
        return self.database.fetch_one(query, unit.id, start, end) is not None

    def read(self, unit: Unit, width: int, start: int, end: int) -> Rollups:
        """Return the rollups of `unit` and `width` that overlap `start` up to the exclusive `end`."""
        # One statement reads both tiers in one snapshot, because rollups move in both directions.
        query = """SELECT start, layout, data, NULL AS path FROM rollups
                   WHERE unit = ?1 AND width = ?2 AND start > ?3 AND start < ?4
                   UNION ALL SELECT first, NULL, NULL, path FROM segments
                   WHERE unit = ?1 AND kind = ?5 AND last > ?3 AND first < ?4 ORDER BY 1"""
        while True:
            rows = self.database.fetch_all(query, unit.id, width, start - width, end, _get_kind(width))
            with suppress(UnlistedSegmentError):
                groups = groupby(rows, key=lambda row: (row["layout"], row["path"]))
                parts = [
                    _from_arrow(self._segments.read_file(path), width, start, end)
                    if path
                    else self._decode(list(group))
                    for (_, path), group in groups
                ]
                return Rollups.concatenate(parts)

    def seal_window(self, unit: Unit, end: int) -> bool:
        """Seal one window of `unit` that is complete and ends by `end`. Return whether one was sealed."""
        if (progress := self.get_progress(unit)) is None:
            return False
        for width in progress.widths:
            query, length = "SELECT min(start) FROM rollups WHERE unit = ? AND width = ?", width * WINDOW_BINS
            if (first := self.database.fetch_all(query, unit.id, width)[0][0]) is None:
                continue
            start, stop = first // length * length, first // length * length + length
            if stop <= min(end, progress.until) and not self.has_stale(unit, start, stop - 1):
                return self._seal(unit, width, start, stop)
        return False

    def _seal(self, unit: Unit, width: int, start: int, stop: int) -> bool:
        window = "FROM rollups WHERE unit = ? AND width = ? AND start >= ? AND start < ?"
        query, arguments = f"SELECT layout, data {window} ORDER BY start", (unit.id, width, start, stop)
        if not (rows := self.database.fetch_all(query, *arguments)):
            return False
        rollups = Rollups.concatenate([self._decode(list(group)) for _, group in groupby(rows, lambda row: row[0])])
        segment = self._segments.write_file(unit, _get_kind(width), start, stop - 1, _to_arrow(rollups))
        with self.database.transaction():
            if self._segments.get_revision(unit.id) is None or self.database.fetch_all(query, *arguments) != rows:
                return False
            self._segments.replace(unit, [], [segment])
            self.database.write(f"DELETE {window}", *arguments)
        return True

    def _decode(self, rows: list[sqlite3.Row]) -> Rollups:
        """Decode `rows`, which share a layout."""
        tags = tuple(self.database.get_layout(rows[0]["layout"]))
        dtype = _get_record_dtype(len(tags))
        planes = np.frombuffer(b"".join(zstd.decompress(row["data"]) for row in rows), np.uint8)
        records = planes.reshape(-1, 4, dtype.itemsize // 4).transpose(0, 2, 1).ravel().view(dtype)
        fields = records["fields"].transpose(1, 0, 2).astype(float, order="C")
        return Rollups(tags, records["bin"], dict(zip(FIELDS, fields, strict=True)))

    def replace_range(self, unit: Unit, progress: RollupProgress, start: int, end: int, rollups: Rollups) -> None:
        """Store `rollups` as the finest level from `start` up to `end`, update the others, and set `progress`."""
        with self.database.transaction(durable=False):
            self.database.write("UPDATE rollup_progress SET until = ? WHERE unit = ?", progress.until, unit.id)
            self.database.write(
                "DELETE FROM stale_rollups WHERE unit = ? AND start >= ? AND start < ?", unit.id, start, end
            )
            for width in progress.widths:
                if width > progress.base_width:
                    start, end = start // width * width, -(-end // width) * width
                    rollups = self.read(unit, width // LEVEL_FACTOR, start, end).merge_bins(width)
                while segment := self._segments.find(unit, _get_kind(width), start, end - 1):
                    sealed = self.read(unit, width, segment.first, segment.last + 1)
                    self._replace_level(unit, width, segment.first, segment.last + 1, sealed)
                    self._segments.replace(unit, [segment], [])
                self._replace_level(unit, width, start, end, rollups)

    def _replace_level(self, unit: Unit, width: int, start: int, end: int, rollups: Rollups) -> None:
        records = np.empty(len(rollups), _get_record_dtype(len(rollups.tags)))
        records["bin"] = rollups.bins
        records["fields"] = clip_to_float32(np.stack([rollups.fields[name] for name in FIELDS], axis=1))
        words = records.view(np.uint8).reshape(len(records), records.itemsize // 4, 4)
        with self.database.transaction() as connection:
            delete = "DELETE FROM rollups WHERE unit = ? AND width = ? AND start >= ? AND start < ?"
            connection.execute(delete, (unit.id, width, start, end))
            rows = zip(
                repeat(unit.id),
                repeat(width),
                (rollups.bins["first"] // width * width).tolist(),
                repeat(self.database.get_layout_id(rollups.tags)),
                (zstd.compress(record.T.tobytes()) for record in words),
            )
            connection.executemany("INSERT INTO rollups VALUES (?, ?, ?, ?, ?)", rows)


def _get_kind(width: int) -> str:
    return f"rollups-{width}"


def _to_arrow(rollups: Rollups) -> pa.Table:
    """Return a row for each tag and bin of `rollups`, ordered by tag."""
    bins = np.tile(rollups.bins, len(rollups.tags))
    columns = {
        "tag": pa.array(map(to_valid_text, rollups.tags)).take(np.arange(len(bins)) // len(rollups)),
        **{name: pa.array(bins[name].copy(), TIME_TYPE if name in _TIME_FIELDS else None) for name in _BIN_FIELDS},
        **dict(zip(STATISTICS, bins["statistics"].T.copy(), strict=True)),
        **{name: clip_to_float32(rollups.fields[name].T.ravel()) for name in FIELDS},
    }
    table = build_table(columns, dict.fromkeys(FIELDS, "BYTE_STREAM_SPLIT"))
    return table.replace_schema_metadata({"tags": json.dumps(rollups.tags)})


def _from_arrow(table: pa.Table, width: int, start: int, end: int) -> Rollups:
    """Return the bins of `table`, which are `width` wide, that overlap `start` up to the exclusive `end`."""
    tags = tuple(json.loads(table.schema.metadata[b"tags"]))
    bins = np.empty(len(table) // len(tags), BIN_DTYPE)
    for name in _BIN_FIELDS:
        bins[name] = table[name].to_numpy()[: len(bins)].view(np.int64)
    bins["statistics"] = np.column_stack([table[name].to_numpy()[: len(bins)] for name in STATISTICS])
    selected = slice(*(bins["first"] // width * width).searchsorted([start - width + 1, end]))
    fields = {name: table[name].to_numpy().reshape(len(tags), -1).T[selected].astype(float, "C") for name in FIELDS}
    return Rollups(tags, bins[selected], fields)


def _get_record_dtype(tag_count: int) -> np.dtype:
    return np.dtype([("bin", BIN_DTYPE), ("fields", "<f4", (len(FIELDS), tag_count))])
