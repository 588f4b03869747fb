"""What the model expected of each tag when a row was scored, relative to the stored sample.

A block's `data` is its timestamps, as int64 differences, and then int16 codes of shape (2, rows, tags): the
deviation in half widths of the band, and the half width. The scoring loop appends blocks as they are.
`compress_blocks` later merges them, and compresses them with Zstandard. A segment has a column for each tag and code.

A block with a higher id has precedence. Compressed blocks have the lowest ids, and an index. Each unit's uncompressed
blocks have their own range of ids, followed by padding rows. There an id is the number of the block's first row.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from compression import zstd
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa

from plantmap.app.plant.common.rollups import select_tag_columns
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.app.plant.storage.padding import insert_rows
from plantmap.app.plant.storage.segments import TIME_TYPE, build_table, get_times, to_valid_text
from plantmap.app.plant.storage.tiers import TieredTable
from plantmap.app.plant.storage.units import Unit
from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.model.model import Model

MIN_COMPRESSED_ROWS = 256
_DEVIATION_STEPS = 128  # per unit of asinh: the error is under 0.6% of the larger of the deviation and the half width
_WIDTH_STEPS = 128  # per octave: the error is under 0.3%
_UNKNOWN_CODE, _UNKNOWN_ZIGZAG = -(2**15), 2**16 - 1
_IDS_PER_UNIT = 2**40  # the second half is for padding; compressed blocks have the range of the unused unit id 0


def _build_id_queries(unit_id: str) -> tuple[str, str, str]:
    """Return SQL for the uncompressed blocks of the unit `unit_id`, the id of the first, and that of the next one."""
    base_id = f"{unit_id} * {_IDS_PER_UNIT}"
    blocks = f"band_blocks WHERE id >= {base_id} AND id < {base_id} + {_IDS_PER_UNIT // 2}"
    next_id = f"coalesce((SELECT id + row_count FROM {blocks} ORDER BY id DESC LIMIT 1), {base_id})"
    return blocks, f"(SELECT min(id) FROM {blocks})", next_id


_UNCOMPRESSED_BLOCKS, _FIRST_ID, _NEXT_ID = _build_id_queries("?1")
_INSERTED_ID = f"coalesce(?1, {_build_id_queries('?2')[2]})"  # a row's first two values are its id and its unit
_OVERLAPPING_BLOCKS = f"""band_blocks WHERE id IN (
    SELECT id FROM band_blocks WHERE unit = ?1 AND is_compressed AND last >= ?2 AND first <= ?3
    UNION ALL SELECT id FROM {_UNCOMPRESSED_BLOCKS} AND last >= ?2 AND first <= ?3)"""


class BandTable(TieredTable):
    kind = "bands"

    def append(self, unit: Unit, model: Model, times: Ints, values: Floats, bands: Floats) -> None:
        """Store the `bands` that `model` gave the `values` (rows, tags) of `unit` at the ascending `times`.

        `bands` is (2, rows, monitored): the expected values and the half widths, with NaN where there are none.
        """
        codes = np.full(bands.shape, _UNKNOWN_CODE, np.int16)
        _encode_bands(values.take(model.baseline.monitored, axis=1), np.ascontiguousarray(bands), codes)
        with self.database.transaction() as connection:
            layout_id, stop_id = self.database.get_layout_id(model.monitored), (unit.id + 1) * _IDS_PER_UNIT
            row = None, *_encode_block(unit, layout_id, times, codes, is_compressed=False)
            insert_rows(connection, "band_blocks", [row], "id", (stop_id - _IDS_PER_UNIT // 2, stop_id), _INSERTED_ID)

    def read_at(self, unit: Unit, times: Ints, tags: Sequence[str]) -> tuple[Floats, Floats, Bools]:
        """Return the deviations and half widths (rows, `tags`) of `unit` at the ascending `times`.

        The third result is the mask of the rows that have stored bands.
        """
        codes, is_stored = np.full((2, len(times), len(tags)), _UNKNOWN_CODE, np.int16), np.zeros(len(times), bool)
        for block_tags, block_times, block_codes in self._iterate_recent(unit, int(times[0]), int(times[-1])):
            _, rows, block_rows = np.intersect1d(times, block_times, assume_unique=True, return_indices=True)
            codes[:, rows] = select_tag_columns(block_codes[:, block_rows], block_tags, tags, _UNKNOWN_CODE)
            is_stored[rows] = True
        for table in self.segments.iterate_rows_at(unit, self.kind, times[~is_stored]):
            rows, stored_names = times.searchsorted(get_times(table)), set(table.column_names)
            zigzag = np.full((2 * len(tags), len(rows)), _UNKNOWN_ZIGZAG, np.uint16)
            for index, name in enumerate(_get_column_names(tags)):
                if name in stored_names:
                    column = table[name]
                    zigzag[index] = (column.fill_null(_UNKNOWN_ZIGZAG) if column.null_count else column).to_numpy()
            codes[:, rows] = _from_zigzag(zigzag).reshape(2, len(tags), len(rows)).transpose(0, 2, 1)
            is_stored[rows] = True
        deviation_codes, width_codes = np.where(codes == _UNKNOWN_CODE, np.nan, codes)
        return np.sinh(deviation_codes / _DEVIATION_STEPS), np.exp2(width_codes / _WIDTH_STEPS), is_stored

    def list_due_unit_names(self) -> set[str]:
        """Return the units that have enough rows for `compress_blocks`."""
        _, first_id, next_id = _build_id_queries("unit_id")
        query = f"SELECT name FROM (SELECT name, id AS unit_id FROM units) WHERE {next_id} - {first_id} >= ?"
        return {row["name"] for row in self.database.fetch_all(query, MIN_COMPRESSED_ROWS)}

    def compress_blocks(self, unit: Unit) -> bool:
        """Merge and compress the oldest uncompressed blocks of `unit`, if they have enough rows. Return whether so."""
        if not self.database.fetch_one(f"SELECT 1 WHERE {_NEXT_ID} - {_FIRST_ID} >= ?2", unit.id, MIN_COMPRESSED_ROWS):
            return False
        with self.database.transaction(durable=False):
            oldest = f"SELECT id FROM band_blocks WHERE id >= {_FIRST_ID} AND id < {_FIRST_ID} + ?2"
            delete = f"DELETE FROM band_blocks WHERE id IN ({oldest}) RETURNING *"
            blocks = sorted(self.database.write(delete, unit.id, MIN_COMPRESSED_ROWS), key=itemgetter("id"))
            for layout_id, group in groupby(blocks, key=itemgetter("layout")):
                query = "SELECT coalesce(max(id), 0) + 1 FROM band_blocks WHERE id < ?"
                block_id = self.database.fetch_all(query, _IDS_PER_UNIT)[0][0]
                self._insert(block_id, unit, layout_id, *_decode_blocks(list(group)), is_compressed=True)
        return True

    def purge_removed_unit(self, unit_id: int, limit: int) -> bool:
        """Delete up to `limit` blocks of the removed unit `unit_id`, and return whether there were any."""
        ids = """SELECT id FROM band_blocks WHERE unit = ?1 AND is_compressed
                  UNION ALL SELECT id FROM band_blocks WHERE id >= ?1 * ?2 AND id < (?1 + 1) * ?2 LIMIT ?3"""
        with self.database.transaction(durable=False):
            delete = f"DELETE FROM band_blocks WHERE id IN ({ids}) RETURNING 1"
            return bool(self.database.write(delete, unit_id, _IDS_PER_UNIT, limit))

    def find_recent_span(self, unit: Unit, end: int, limit: int) -> tuple[int, int] | None:
        query = f"SELECT min(first) FROM {_OVERLAPPING_BLOCKS}"
        if (first := self.database.fetch_all(query, unit.id, EARLIEST, end)[0][0]) is None:
            return None
        query = f"""SELECT max(last) FROM (SELECT last, sum(row_count) OVER (ORDER BY last) - row_count AS preceding
                    FROM (SELECT last, row_count FROM {_OVERLAPPING_BLOCKS} ORDER BY last LIMIT ?))
                    WHERE preceding < ?"""
        last = self.database.fetch_all(query, unit.id, EARLIEST, end, limit, limit)[0][0]
        return None if last is None else (first, min(last, end))

    def count_recent(self, unit: Unit, end: int) -> int:
        query = f"SELECT coalesce(sum(row_count), 0) FROM {_OVERLAPPING_BLOCKS}"
        return self.database.fetch_all(query, unit.id, EARLIEST, end)[0][0]

    def export_recent(self, unit: Unit, end: int) -> list[pa.Table]:
        tables = []
        for tags, times, codes in self._iterate_recent(unit, EARLIEST, end):
            row_count, names = times.searchsorted(end, "right"), _get_column_names(tags)
            series = _to_zigzag(codes[:, :row_count]).view(np.uint16).transpose(0, 2, 1).reshape(len(names), row_count)
            columns = {"time": pa.array(times[:row_count], TIME_TYPE), **dict(zip(names, series, strict=True))}
            encodings = {"time": "DELTA_BINARY_PACKED"} | dict.fromkeys(names, "BYTE_STREAM_SPLIT")
            tables.append(build_table(columns, encodings))
        return tables

    def delete_recent(self, unit: Unit, start: int, end: int) -> None:
        with self.database.transaction():
            query = f"SELECT * FROM {_OVERLAPPING_BLOCKS} AND (first < ?2 OR last > ?3)"
            partial_blocks = self.database.fetch_all(query, unit.id, start, end)
            self.database.write(f"DELETE FROM {_OVERLAPPING_BLOCKS}", unit.id, start, end)
            for block in partial_blocks:
                times, codes = _decode_blocks([block])
                is_kept = (times < start) | (times > end)
                self._insert(
                    block["id"], unit, block["layout"], times[is_kept], codes[:, is_kept], block["is_compressed"]
                )

    def _iterate_recent(self, unit: Unit, start: int, end: int) -> Iterator[tuple[list[str], Ints, np.ndarray]]:
        """Yield the tags, times and codes of the blocks that overlap `start` to `end`. Later ones have precedence."""
        blocks = self.database.fetch_all(f"SELECT * FROM {_OVERLAPPING_BLOCKS} ORDER BY id", unit.id, start, end)
        for layout_id, layout_blocks in groupby(blocks, key=lambda block: block["layout"]):
            yield self.database.get_layout(layout_id), *_decode_blocks(list(layout_blocks))

    def _insert(
        self, block_id: int, unit: Unit, layout_id: int, times: Ints, codes: np.ndarray, is_compressed: bool
    ) -> None:
        row = block_id, *_encode_block(unit, layout_id, times, codes, is_compressed)
        self.database.write("INSERT INTO band_blocks VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row)


def _encode_block(
    unit: Unit, layout_id: int, times: Ints, codes: np.ndarray, is_compressed: bool
) -> tuple[int | bytes, ...]:
    """Return a row of `band_blocks`, without its id."""
    # Each byte plane, and within it each tag's series, is contiguous, which halves the compressed size.
    planes = _to_zigzag(codes.astype("<i2"))[..., None].view(np.uint8).transpose(3, 0, 2, 1)
    data = np.concatenate((times[:1], times[1:] - times[:-1]), dtype="<i8").tobytes() + planes.tobytes()
    header = unit.id, int(times[0]), int(times[-1]), len(times), layout_id, is_compressed
    return *header, zstd.compress(data) if is_compressed else data


@compile_kernel(allocates=False, nogil=False)
def _encode_bands(values: Floats, bands: Floats, codes: np.ndarray) -> None:
    """Set the `codes` (2, rows, tags) of those of the `values` (rows, tags) whose deviation from `bands` is finite."""
    for row in range(codes.shape[1]):
        for tag in range(codes.shape[2]):
            width_code = np.rint(np.log2(bands[1, row, tag]) * _WIDTH_STEPS)
            deviation = (values[row, tag] - bands[0, row, tag]) / np.exp2(width_code / _WIDTH_STEPS)
            deviation_code = np.rint(np.arcsinh(deviation) * _DEVIATION_STEPS)
            if np.isfinite(deviation_code + width_code):
                codes[0, row, tag] = min(max(deviation_code, _UNKNOWN_CODE + 1), 2**15 - 1)
                codes[1, row, tag] = min(max(width_code, _UNKNOWN_CODE + 1), 2**15 - 1)


def _get_column_names(tags: Sequence[str]) -> list[str]:
    return [to_valid_text(f"{code} {tag}") for code in ("deviation", "width") for tag in tags]


def _from_zigzag(zigzag: np.ndarray) -> np.ndarray:
    return ((zigzag >> 1) ^ -(zigzag & 1)).view(np.int16)


def _to_zigzag(codes: np.ndarray) -> np.ndarray:
    """Interleave negative and positive `codes`, so that a small one of either sign has a zero high byte."""
    return (codes << 1) ^ (codes >> 15)


def _decode_blocks(blocks: list[sqlite3.Row]) -> tuple[Ints, np.ndarray]:
    """Return the distinct times of `blocks`, which share a layout, and the codes of the last block that has each."""
    all_times, all_codes = [], []
    for row_count, group in groupby(reversed(blocks), key=itemgetter("row_count")):
        parts = [zstd.decompress(block["data"]) if block["is_compressed"] else block["data"] for block in group]
        data = np.frombuffer(b"".join(parts), np.uint8).reshape(len(parts), -1)
        all_times.append(data[:, : 8 * row_count].copy().view("<i8").cumsum(axis=1).ravel())
        planes = data[:, 8 * row_count :].reshape(len(parts), 2, 2, -1, row_count).transpose(1, 2, 3, 0, 4)
        all_codes.append(planes.reshape(*planes.shape[:3], -1))
    times, rows = np.unique(np.concatenate(all_times), return_index=True)
    low_bytes, high_bytes = np.concatenate(all_codes, axis=3)[..., rows].astype(np.uint16)
    return times, _from_zigzag(low_bytes | (high_bytes << 8)).transpose(0, 2, 1)
