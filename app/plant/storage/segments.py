"""Segments: immutable Parquet files of sealed history, and the table that lists them.

The table alone defines which files are history. A path is recorded in `unlisted_files` before its file is written and
again when its segment is deleted, so a crash leaves no file that is unaccounted for. Only the server's maintenance
thread writes files. Readers take no lock: if a file has been replaced meanwhile, they look it up again. A
reader that cannot read a listed file fails, and leaves a marker file, which works from any process. The maintenance
thread then reads the file itself, and only if that fails too does it move the segment to `lost_segments`.
"""

import json
import shutil
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import TTLCache, cached

from plantmap.app.plant.storage.database import LATEST, Database, Table
from plantmap.app.plant.storage.file_system import sync_to_disk
from plantmap.app.plant.storage.lost_segments import LostSegmentTable
from plantmap.app.plant.storage.units import Unit
from plantmap.core.common.arrays import Ints

DIRECTORY_NAME = "history"
TIME_TYPE = pa.timestamp("us", "UTC")
_MARKER_DIRECTORY_NAME = ".unreadable"
_READ_ERRORS = OSError, pa.ArrowInvalid
_CACHE_BYTES, _CACHE_SECONDS = 192 * 2**20, 300
_SELECT_SEGMENTS = "SELECT kind, first, last, row_count, path FROM segments"

type ColumnNames = tuple[str, ...] | None  # None selects all columns


class Segment(NamedTuple):
    kind: str
    first: int
    last: int
    row_count: int
    path: str  # relative to the history directory


class UnreadableSegmentError(Exception):
    """A listed file cannot be read. It is no `InputError`, so a source keeps its readings and tries again."""


class UnlistedSegmentError(Exception):
    """A file cannot be read and is not listed, usually because it was just replaced. Look the segment up again."""


class SegmentTable(Table):
    def __init__(self, database: Database, directory: Path) -> None:
        super().__init__(database)
        self.directory = directory
        self.lost = LostSegmentTable(database)

    def find(self, unit: Unit, kind: str, start: int, end: int = LATEST, *, newest: bool = False) -> Segment | None:
        """Return the oldest segment of `unit` and `kind` that overlaps `start` to `end`, or else the `newest`."""
        query = f"{_SELECT_SEGMENTS} WHERE unit = ?1 AND kind = ?2 AND last >= ?3 ORDER BY last LIMIT 1"
        if newest:  # only the first segment that ends at or after `end` can contain it
            query = f"""{_SELECT_SEGMENTS} WHERE unit = ?1 AND kind = ?2 AND first <= ?4 AND last BETWEEN ?3 AND
                        coalesce((SELECT min(last) FROM segments WHERE unit = ?1 AND kind = ?2 AND last >= ?4), ?4)
                        ORDER BY last DESC LIMIT 1"""
        row = self.database.fetch_one(query, unit.id, kind, start, *([end] if newest else []))
        return Segment(*row) if row and start <= end and row["first"] <= end else None

    def find_clipped(self, unit: Unit, kind: str) -> Segment | None:
        query = f"{_SELECT_SEGMENTS} INDEXED BY clipped_segments WHERE unit = ? AND kind = ? AND is_clipped LIMIT 1"
        row = self.database.fetch_one(query, unit.id, kind)
        return Segment(*row) if row else None

    def iterate_tables(
        self, unit: Unit, kind: str, start: int, end: int, columns: ColumnNames = None, *, descending: bool = False
    ) -> Iterator[pa.Table]:
        """Yield the sealed rows from `start` to `end` of each segment that has any. `columns` must include `time`."""
        while segment := self.find(unit, kind, start, end, newest=descending):
            try:
                table = self.read_rows(segment, start, end, columns)
            except UnlistedSegmentError:
                continue
            if len(table):
                yield table
            start, end = (start, segment.first - 1) if descending else (segment.last + 1, end)

    def iterate_rows_at(self, unit: Unit, kind: str, times: Ints) -> Iterator[pa.Table]:
        """Yield the sealed rows at the ascending `times`, by segment. No other segment is opened."""
        while len(times) and (segment := self.find(unit, kind, int(times[0]), int(times[-1]))):
            inside, times = times[(times >= segment.first) & (times <= segment.last)], times[times > segment.last]
            if len(inside):
                for table in self.iterate_tables(unit, kind, int(inside[0]), int(inside[-1])):
                    yield table.filter(np.isin(get_times(table), inside))

    def read_rows(self, segment: Segment, start: int, end: int, columns: ColumnNames = None) -> pa.Table:
        """Return the rows of `segment` from `start` to `end`."""
        return _slice_times(self.read_file(segment.path, columns), max(start, segment.first), min(end, segment.last))

    def read_uncached(self, segment: Segment) -> pa.Table:
        """Return the rows of `segment`, which is about to be replaced."""
        with self._report_read_errors(segment.path):
            return _slice_times(_read_parquet(self.directory / segment.path, None), segment.first, segment.last)

    def read_file(self, path: str, columns: ColumnNames = None) -> pa.Table:
        with self._report_read_errors(path):
            return _read_parquet_cached(self.directory / path, columns)

    @contextmanager
    def _report_read_errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except _READ_ERRORS as error:
            if not self.database.fetch_one("SELECT 1 FROM segments WHERE path = ?", path):
                raise UnlistedSegmentError(path) from error
            with suppress(OSError):  # the next reader tries again
                (self.directory / _MARKER_DIRECTORY_NAME).mkdir(exist_ok=True)
                (self.directory / _MARKER_DIRECTORY_NAME / quote(path, safe="")).touch()
            raise UnreadableSegmentError(f"{_describe_read_error(path, error)} Try again in a minute.") from error

    def check_reported_files(self) -> set[int]:
        """Check the files that readers could not read, and return the ids of the units that have lost one."""
        unit_ids = set()
        for marker in (self.directory / _MARKER_DIRECTORY_NAME).glob("*"):
            unit_ids.update(self.check_file(unquote(marker.name)))
            marker.unlink()
        return unit_ids

    def list_paths(self, unit: Unit) -> list[str]:
        return [path for (path,) in self.database.fetch_all("SELECT path FROM segments WHERE unit = ?", unit.id)]

    def check_file(self, path: str) -> set[int]:
        """Move the segment `path` to `lost` if its file cannot be read. Return its unit's id if so, or an empty set."""
        try:
            _read_parquet(self.directory / path, None)
        except _READ_ERRORS as error:
            with self.database.transaction():
                for row in self.database.write("DELETE FROM segments WHERE path = ? RETURNING *", path):
                    self.lost.add(row, _describe_read_error(path, error))
                    self.increment_revision(row["unit"])
                    return {row["unit"]}
        return set()

    def release_memory(self) -> None:
        """Return the memory of expired cache entries, and of finished writes, to the operating system."""
        with _cache_lock:
            _cache.expire()
        pa.default_memory_pool().release_unused()

    def write_file(self, unit: Unit, kind: str, first: int, last: int, table: pa.Table) -> Segment:
        """Write `table` durably, for `replace` to list. This is slow, so call it outside any transaction.

        A field's metadata may name its Parquet `encoding`; the default is a dictionary.
        """
        start_time = np.datetime_as_string(np.datetime64(first, "us"), "s").replace(":", "")
        path = f"unit-{unit.id}/{kind}/{start_time}Z-{uuid.uuid4().hex[:12]}.parquet"
        self.database.write("INSERT INTO unlisted_files (path) VALUES (?)", path)
        file = self.directory / path
        if not file.parent.is_dir():
            file.parent.mkdir(parents=True)
            for directory in (file.parent.parent, self.directory, self.directory.parent):
                sync_to_disk(directory)
        encodings = {field.name: field.metadata[b"encoding"].decode() for field in table.schema if field.metadata}
        metadata = (table.schema.metadata or {}) | {b"PANDAS_ATTRS": json.dumps({"unit": unit.name})}
        draft = _get_draft_path(file)
        try:
            pq.write_table(
                table.replace_schema_metadata(metadata),
                draft,
                compression="zstd",
                compression_level=9,
                use_dictionary=[name for name in table.column_names if name not in encodings],
                column_encoding=encodings,
                write_statistics=["time"],
                write_page_checksum=True,
                max_rows_per_page=len(table),
            )
            sync_to_disk(draft)
            draft.rename(file)
        finally:
            draft.unlink(missing_ok=True)  # at once, because it may have filled the disk
        sync_to_disk(file.parent)
        return Segment(kind, first, last, len(table), path)

    def replace(self, unit: Unit, old_segments: Sequence[Segment], new_segments: Sequence[Segment]) -> None:
        with self.database.transaction():
            for segment in old_segments:
                delete = "DELETE FROM segments WHERE unit = ? AND kind = ? AND last = ?"
                self.database.write(delete, unit.id, segment.kind, segment.last)
            for segment in new_segments:
                self.database.write("INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?, 0)", unit.id, *segment)
                self.database.write("DELETE FROM unlisted_files WHERE path = ?", segment.path)

    def delete_rows(self, unit: Unit, segment: Segment, start: int, end: int) -> Ints:
        """Delete the rows of `segment` from `start` to `end`, which includes one of its ends. Return their times."""
        assert start <= segment.first or end >= segment.last
        times = get_times(self.read_rows(segment, segment.first, segment.last, ("time",)))
        is_deleted = (times >= start) & (times <= end)
        if len(kept := times[~is_deleted]):
            update = """UPDATE segments SET first = ?, last = ?, row_count = ?, is_clipped = 1
                        WHERE unit = ? AND kind = ? AND last = ?"""
            self.database.write(update, int(kept[0]), int(kept[-1]), len(kept), unit.id, segment.kind, segment.last)
        else:
            self.replace(unit, [segment], [])
        return times[is_deleted]

    def get_revision(self, unit_id: int) -> int | None:
        """Return a number that changes with each deletion from the history of `unit_id`; None once it is removed."""
        query = "SELECT coalesce(revision, 0) FROM units LEFT JOIN history_revisions ON unit = id WHERE id = ?"
        row = self.database.fetch_one(query, unit_id)
        return row[0] if row else None

    def increment_revision(self, unit_id: int) -> None:
        upsert = """INSERT INTO history_revisions SELECT id, 1 FROM units WHERE id = ?
                    ON CONFLICT DO UPDATE SET revision = revision + 1"""
        self.database.write(upsert, unit_id)

    def delete_unlisted_files(self) -> None:
        """Delete the files that are no segments. Only the thread that writes files may call this."""
        if not self.database.fetch_one("SELECT 1 FROM unlisted_files LIMIT 1"):
            return
        # This commit makes earlier ones durable, so a power failure cannot restore a segment whose file is deleted.
        rows = self.database.write("UPDATE unlisted_files SET delete_attempts = delete_attempts + 1 RETURNING path")
        deleted_paths = []
        for (path,) in rows:
            with suppress(OSError):  # retried later; Windows refuses while a reader has the file open
                _get_draft_path(self.directory / path).unlink(missing_ok=True)
                (self.directory / path).unlink(missing_ok=True)
                deleted_paths.append(path)
        for directory in {(self.directory / path).parent for path in deleted_paths}:
            with suppress(FileNotFoundError):
                sync_to_disk(directory)
        with self.database.transaction(durable=False):
            delete = "DELETE FROM unlisted_files WHERE path IN (SELECT value FROM json_each(?))"
            self.database.write(delete, json.dumps(deleted_paths))

    def delete_unit_directory(self, unit_id: int) -> None:
        """Delete the files of the removed unit `unit_id`."""
        shutil.rmtree(self.directory / f"unit-{unit_id}", ignore_errors=True)


def get_times(table: pa.Table) -> Ints:
    """Return the `time` column of `table` in microseconds."""
    return table["time"].to_numpy().view(np.int64)


def build_table(columns: dict[str, pa.Array | np.ndarray], encodings: dict[str, str]) -> pa.Table:
    """Return `columns` as a table that `write_file` stores with the Parquet `encodings`, by column name."""
    table = pa.table(columns)
    fields = [
        field.with_metadata({"encoding": encodings[field.name]}) if field.name in encodings else field
        for field in table.schema
    ]
    return pa.table(table.columns, schema=pa.schema(fields))


def to_valid_text(text: str) -> str:
    """Return `text` with its unpaired surrogates escaped, because Parquet requires UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _describe_read_error(path: str, error: Exception) -> str:
    problem = "is missing" if isinstance(error, FileNotFoundError) else f"cannot be read ({error})"
    return f"The file {DIRECTORY_NAME}/{path} {problem}."


def _get_draft_path(file: Path) -> Path:
    return file.with_name(f".{file.stem}.draft")


def _slice_times(table: pa.Table, start: int, end: int) -> pa.Table:
    first, stop = get_times(table).searchsorted([start, end + 1])
    return table.slice(first, max(stop - first, 0))


def _read_parquet(file: Path, columns: ColumnNames) -> pa.Table:
    with pq.ParquetFile(file, page_checksum_verification=True) as parquet_file:
        return parquet_file.read(columns and list(columns), use_threads=False).combine_chunks()


_cache: TTLCache = TTLCache(_CACHE_BYTES, _CACHE_SECONDS, getsizeof=lambda table: table.nbytes)
_cache_lock = threading.Lock()
_read_parquet_cached = cached(_cache, lock=_cache_lock)(_read_parquet)
