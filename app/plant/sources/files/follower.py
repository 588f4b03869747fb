"""Follows a file, or the files of a directory, and stores their new rows in time order."""

import logging
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from plantmap.app.plant.common.error_registry import is_disk_full
from plantmap.app.plant.sources.base import Feed
from plantmap.app.plant.sources.config import SourceConfig
from plantmap.app.plant.sources.files.growing_file import (
    BINARY_SUFFIXES,
    TEXT_SUFFIXES,
    FileChunk,
    get_signature,
    read_chunk,
)
from plantmap.app.plant.sources.files.times import get_row_times
from plantmap.app.plant.sources.rows.assembly import Outcome
from plantmap.app.plant.sources.rows.cadence import SECOND
from plantmap.app.plant.sources.rows.ingestion import ReadingBatch, Receipt, get_row_period
from plantmap.app.plant.sources.rows.readings import Readings, build_readings, convert_table_to_readings
from plantmap.app.plant.sources.rows.rewind import is_ahead
from plantmap.app.plant.sources.tag_mapping import match_columns
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.app.plant.storage.source_files import FilePosition
from plantmap.core.common.arrays import Ints
from plantmap.core.common.errors import InputError
from plantmap.core.history import History
from plantmap.core.history.sparseness import get_stored_mask
from plantmap.core.io.text_states import encode_state_columns

SETTLE_SECONDS = 2.0  # A dropped file that is unchanged for this long is complete.
GROWING_SETTLE_SECONDS = 60.0  # The same for a file that has been seen to grow.
_CELLS_PER_BATCH = 200_000

log = logging.getLogger("plantmap")


@dataclass
class _PendingFile:
    """A file in a directory that has unread content. Times are from the monotonic clock."""

    found_at: float
    signature: str = ""
    changed_at: float = 0.0
    sort_key: tuple[int, str] = (0, "")


class FileFollower:
    def __init__(self, feed: Feed) -> None:
        self._feed, self._config = feed, SourceConfig.model_validate(feed.unit.config)
        self._path, self._table = Path(self._config.address), feed.workspace.source_files
        # A file that could not be read is tried again whenever the source starts.
        self._positions = {
            path: position.model_copy(update={"finished_signature": ""}) if position.error else position
            for path, position in self._table.get_positions(feed.unit).items()
        }
        self._saved_options: tuple[Path | None, int, dict[str, Any]] = None, 0, {}  # For one path and inode.
        self._pending: dict[Path, _PendingFile] = {}
        self._absent: tuple[tuple[str, ...], Readings] = (), build_readings()

    def poll(self) -> None:
        """Store the rows that are new since the last call."""
        files = list_data_files(self._path)
        signatures = {path: get_signature(status) for path, status in files.items()}
        changed = {
            path: text for path, text in signatures.items() if text != self._get_position(path).finished_signature
        }
        if self._path not in files:
            self._read_directory(changed)
        elif changed:
            self._finish_rotated_file(files[self._path].st_ino)
            self._read_file(self._path, self._path, is_complete=self._path.suffix.lower() in BINARY_SUFFIXES)
        if files and (removed := self._positions.keys() - files.keys()):
            self._table.remove(self._feed.unit, removed)
            self._positions = {path: position for path, position in self._positions.items() if path not in removed}
        self._feed.on_delivery()

    def _get_position(self, path: Path) -> FilePosition:
        return self._positions.get(path) or FilePosition()

    def _get_read_options(self, path: Path) -> dict[str, Any]:
        """Return the source's options, over those that were saved on the Data page for a file with these columns."""
        position = self._get_position(path)
        if not position.offset or self._saved_options[:2] != (path, position.inode):
            self._saved_options = path, position.inode, self._feed.workspace.uploads.find_saved_options(path)
        return self._saved_options[2] | self._config.get_read_options()

    def _finish_rotated_file(self, inode: int) -> None:
        """Read the lines that the previous file got before it was renamed, if the file now has another `inode`."""
        if (old_inode := self._get_position(self._path).inode) not in (0, inode):
            for entry in os.scandir(self._path.parent):
                if entry.inode() == old_inode and entry.name.startswith(self._path.stem) and entry.name[-2:] != "gz":
                    self._read_file(Path(entry.path), self._path, is_complete=False)

    def _read_directory(self, signatures: dict[Path, str]) -> None:
        """Read the changed files, which have `signatures`. Files with earlier samples are stored first."""
        now = time.monotonic()
        self._pending = {path: self._pending.get(path) or _PendingFile(now) for path in signatures}
        for path, file in self._pending.items():
            if file.signature != signatures[path]:
                file.signature, file.changed_at, file.sort_key = signatures[path], now, self._get_sort_key(path)
        for path, file in sorted(self._pending.items(), key=lambda item: item[1].sort_key):
            has_grown = self._get_position(path).offset > 0
            if not has_grown and now - file.found_at < SETTLE_SECONDS:  # Other files may be about to arrive.
                return
            is_complete = now - file.changed_at >= (GROWING_SETTLE_SECONDS if has_grown else SETTLE_SECONDS)
            if (
                self._try_read_file(path, file.signature, is_complete)
                and not self._get_position(path).finished_signature
            ):
                return

    def _get_sort_key(self, path: Path) -> tuple[int, str]:
        try:
            history = read_chunk(path, self._get_position(path), self._get_read_options(path), is_complete=True).history
        except InputError, OSError:
            history = None
        times = None if history is None or history.times is None else history.microseconds
        return EARLIEST if times is None or not len(times) else int(times[-1]), path.name

    def _try_read_file(self, path: Path, signature: str, is_complete: bool) -> bool:
        """Read `path`, and return whether that succeeded. An unreadable file is retried once it changes."""
        try:
            self._read_file(path, path, is_complete=is_complete)
        except (InputError, OSError) as error:
            if is_disk_full(error):
                raise
            message = f"{path.name}: {error.strerror}." if isinstance(error, OSError) else str(error)
            position = self._get_position(path).model_copy(update={"error": message})
            if message != self._get_position(path).error:
                log.error("%s: %s", self._feed.unit.name, message)
                self._table.put(self._feed.unit, path, position)
            # A file that is locked while it is being copied does not change when the lock is released.
            finished_signature = signature if isinstance(error, InputError) else ""
            self._positions[path] = position.model_copy(update={"finished_signature": finished_signature})
            return False
        return True

    def _read_file(self, path: Path, position_key: Path, *, is_complete: bool) -> None:
        while not self._feed.stopping.is_set():
            previous = self._get_position(position_key)
            options = self._get_read_options(path)
            chunk = read_chunk(path, previous, options, is_complete=is_complete)
            if (position := chunk.position) == previous:
                return
            with self._feed.workspace.database.transaction():
                if chunk.history is not None and len(chunk.history):
                    position = _record_lateness(position, path, self._store_rows(chunk, chunk.history, options))
                self._table.put(self._feed.unit, position_key, position)
            self._positions[position_key] = position
            if position.finished_signature:
                return

    def _store_rows(self, chunk: FileChunk, history: History, options: dict[str, Any]) -> list[Receipt]:
        model = self._feed.get_model()
        history = encode_state_columns(history) if model.state_tags else history
        columns_by_name = match_columns(model.source_tags, history.tags, self._config.tags)
        if not columns_by_name:
            raise InputError(f"{history.name} has none of the model's tags. Map them on the Sources page.")
        columns = np.array([columns_by_name.get(name, -1) for name in history.tags])
        if history.times is None:
            times = self._assign_times(len(history), get_row_period(self._feed.unit, model))
        else:
            times = get_row_times(history, chunk.modified_at, options.get("time_zone"))
        # Where every line has every tag, a blank is a missing value. Otherwise it means "unchanged".
        is_stored = get_stored_mask(history.values, history.bad)
        is_present = (is_stored | (not history.on_change)) & (columns >= 0)
        absent_tags, absent = self._absent
        if len(absent) and absent["time"][0] not in times:
            self._ingest_readings(absent_tags, absent)
        self._absent = (), build_readings()
        if history.long:  # More lines of the last sample may follow, so its absent tags become missing only later.
            is_absent = is_present[-1:] & ~is_stored[-1:]
            self._absent = (
                model.source_tags,
                convert_table_to_readings(times[-1:], columns, history.values[-1:], is_absent),
            )
            is_present[-1] &= is_stored[-1]
        size = max(_CELLS_PER_BATCH // len(columns), 100)
        batches = (
            convert_table_to_readings(times[rows], columns, history.values[rows], is_present[rows])
            for rows in (slice(start, start + size) for start in range(0, len(times), size))
        )
        return [self._ingest_readings(model.source_tags, readings) for readings in batches]

    def _ingest_readings(self, tags: tuple[str, ...], readings: Readings) -> Receipt:
        return self._feed.ingest_batch(ReadingBatch(tags, readings, on_change=False, retained_by_source=True))

    def _assign_times(self, row_count: int, period: float) -> Ints:
        """Return times for `row_count` untimed rows, `period` seconds apart, that end now or follow the newest row."""
        newest, step = self._feed.workspace.samples.get_latest_arrival(self._feed.unit), round(period * SECOND)
        first_time = time.time_ns() // 1000 - step * (row_count - 1)
        return max(first_time, newest.time + step if newest else first_time) + step * np.arange(row_count)


def _record_lateness(position: FilePosition, path: Path, receipts: list[Receipt]) -> FilePosition:
    """Return `position` with an error if `receipts` show that none of the new rows of `path` could be stored."""
    message = f"{path.name}: the unit already has other rows for the times of its samples, or they are too old."
    if any((receipt.outcomes == Outcome.ACCEPTED).any() for receipt in receipts):
        return position.model_copy(update={"error": ""}) if position.error == message else position
    # While the unit's rows are in the future, late samples are kept and may still be scored.
    is_lost = any(
        (receipt.outcomes == Outcome.LATE).any() and not is_ahead(receipt.newest_time, time.time())
        for receipt in receipts
    )
    return position.model_copy(update={"error": message}) if is_lost else position


def list_data_files(path: Path) -> dict[Path, os.stat_result]:
    """Return the status of the file `path`, or of each data file in the directory `path`."""
    try:
        if path.is_file():
            return {path: path.stat()}
        with os.scandir(path) as entries:
            return {
                Path(entry.path): Path(entry.path).stat()  # On Windows, `entry.stat` has no inode and a stale size.
                for entry in entries
                if entry.name.lower().endswith(TEXT_SUFFIXES + BINARY_SUFFIXES)
                and not entry.name.startswith((".", "~"))
                and entry.is_file()
            }
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
