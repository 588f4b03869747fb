"""Uploaded history files. They are stored under generated names; the original name is only displayed."""

import hashlib
import json
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from plantmap.app.plant.storage.database import Database, Table, decode_row
from plantmap.app.plant.storage.histories import (
    TEMPORARY_SUFFIX,
    StoredHistory,
    delete_stored_history,
    open_stored_history,
    store_history,
)
from plantmap.app.plant.storage.training_entries import UploadSetup
from plantmap.core.common.errors import InputError
from plantmap.core.common.validation import report_validation_errors
from plantmap.core.exploration.combining import combine_histories
from plantmap.core.history import History
from plantmap.core.io.formats import FileFormat, convert_file_errors, detect_file_format
from plantmap.core.io.joining import get_file_stem, get_joined_tag_names
from plantmap.core.io.options import Options
from plantmap.core.io.preview import FilePreview, preview_file
from plantmap.core.io.reader import ReadResult, read_sources

_PARSING_FRACTION = 0.7  # of the progress bar; storing takes the remainder
MAX_PACKED_PREVIEW_BYTES = 10 * 2**20  # a workbook or an archive is unpacked to preview it
_ABANDONED_SECONDS = 86_400
_SELECT_REFERENCES = """
    SELECT kept, max(needed) FROM (
        SELECT json_extract(value, '$.kept') AS kept, 1 AS needed FROM versions, json_each(data)
        UNION SELECT json_extract(value, '$.kept'), status IN ('queued', 'running')
              FROM jobs, json_each(request, '$.data')
        UNION SELECT history_key, status != 'withdrawn' FROM annotations
    ) WHERE kept IS NOT NULL GROUP BY kept"""


@dataclass(frozen=True)
class Upload:
    id: int
    name: str
    file: Path
    size: int
    options: dict[str, Any]  # keyword arguments of `read_history`
    created: float
    parts: list[str]  # the stored histories that it combines, in which case its own file is empty
    setup: dict[str, Any]  # the JSON of an UploadSetup
    pinned_options: dict[str, Any] | None = None  # under which an earlier reader stored the rows that labels index

    @property
    def directory(self) -> Path:
        """The directory of the parsed history. Its name includes a hash of `options`, so it is immutable."""
        digest = hashlib.blake2s(json.dumps(self.options, sort_keys=True).encode(), digest_size=4).hexdigest()
        return self.file.with_name(f"{self.file.stem}-{digest}")

    @property
    def pinned_directory(self) -> Path:
        """The directory of the history that was stored under `pinned_options`, if any; otherwise `directory`."""
        return self.directory if self.pinned_options is None else replace(self, options=self.pinned_options).directory

    def load_preview(self) -> FilePreview:
        """Return the file's first lines and its columns under `options`."""
        return _load_preview(self.file, json.dumps(self.options, sort_keys=True))

    def load_stored_history(self, progress: Callable[[float], None] = lambda fraction: None) -> StoredHistory:
        """Return the stored history, parsing the file first if needed and reporting to `progress`.

        This blocks, so request handlers use `upload_reader.request_history`.
        """
        if self.directory.exists():
            return open_stored_history(self.directory)
        return store_history(
            self._parse(progress),
            self.directory,
            lambda fraction: progress(_PARSING_FRACTION + (1 - _PARSING_FRACTION) * fraction),
        )

    def read_history(self) -> History:
        return self.load_stored_history().history

    def _parse(self, progress: Callable[[float], None]) -> History | ReadResult:
        if self.parts:
            return combine_histories(
                [open_stored_history(self.file.with_name(part)).history for part in self.parts], self.name
            )
        (result,) = read_sources(
            [self.file], Options(**self.options), self.name, lambda fraction: progress(_PARSING_FRACTION * fraction)
        )
        self._check_pinned_rows(result.history)
        return result

    def _check_pinned_rows(self, history: History) -> None:
        """Label intervals survive a change of the label column, so `history` must then have the rows they index."""
        if self.pinned_options is None or self.pinned_options | {"label": None} != self.options | {"label": None}:
            return
        if not self.pinned_directory.exists():
            return
        pinned = open_stored_history(self.pinned_directory).history
        has_same_times = np.array_equal(np.asarray(pinned.microseconds), np.asarray(history.microseconds))
        if len(pinned) != len(history) or not has_same_times:
            raise InputError(
                f"{self.name} was labelled with an earlier version of Plantmap, which read other rows from it. "
                "Undo this choice to keep those labels, or upload the file again."
            )


def _preview_within_limit(file: Path, options: dict[str, Any]) -> FilePreview:
    """Return an empty preview if `file` is unreadable, or too large to unpack within a request."""
    with suppress(InputError), convert_file_errors():
        is_packed = detect_file_format(file) in (FileFormat.WORKBOOK, FileFormat.ARCHIVE)
        if not is_packed or file.stat().st_size <= MAX_PACKED_PREVIEW_BYTES:
            return preview_file(file, **options)
    return FilePreview()


@lru_cache(maxsize=16)
def _load_preview(file: Path, serialized_options: str) -> FilePreview:
    return _preview_within_limit(file, json.loads(serialized_options))


def _get_header_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in ("header_row", "encoding", "transposed") if name in options}


def _compute_signature(file: Path, header_options: dict[str, Any]) -> str | None:
    """Return a digest of the columns of `file` under `header_options`, or None if it has none."""
    if not (columns := _preview_within_limit(file, header_options).columns):
        return None
    if header_options.get("header_row") == 0:  # read without a header, all files of one width would look alike
        columns = [*columns, *_preview_within_limit(file, header_options | {"header_row": None}).columns]
    return hashlib.blake2s(json.dumps(columns).encode()).hexdigest()


def _merge_setups(parts: list[Upload]) -> dict[str, Any]:
    """Merge the setups of `parts`. A tag that any ignores is ignored; otherwise the first part's entry wins."""
    histories = [part.read_history() for part in parts]
    spans = [(times.min(), times.max()) for history in histories if (times := history.microseconds) is not None]
    is_joined = len(spans) == len(parts) and max(start for start, _ in spans) <= min(end for _, end in spans)
    merged: dict[str, Any] = {}
    for part, history in zip(parts, histories, strict=True):
        joined_tags = get_joined_tag_names(history, get_file_stem(history.name)) if is_joined else history.tags
        renamed = dict(zip(history.tags, joined_tags, strict=True))
        for key, value in part.setup.items():
            if key in ("units", "descriptions", "inputs", "min_deviations"):
                merged[key] = {renamed.get(tag, tag): text for tag, text in value.items()} | merged.get(key, {})
            elif key in ("ignore", "healthy"):
                added = [renamed.get(name, name) for name in value] if key == "ignore" else value
                merged[key] = list(dict.fromkeys([*merged.get(key, ()), *added]))
            elif key == "shutdown":
                merged.setdefault(key, value | {"tag": renamed.get(value["tag"], value["tag"])})
            else:
                merged.setdefault(key, value)
    return merged


class UploadTable(Table):
    def __init__(self, database: Database, directory: Path) -> None:
        super().__init__(database)
        self.directory = directory

    def add(self, name: str, content: IO[bytes]) -> Upload:
        """Store `content` as the upload `name`, with any read options that were saved for its columns."""
        suffix = re.search(r"(\.[a-z0-9]{1,8})?\Z", name.lower())
        file = self.directory / (uuid.uuid4().hex + (suffix[0] if suffix else ""))
        try:
            with (temporary_path := file.with_suffix(TEMPORARY_SUFFIX)).open("wb") as target:
                shutil.copyfileobj(content, target, 2**20)
            size = temporary_path.rename(file).stat().st_size
            return self._insert(name, file.name, size, [], self.find_saved_options(file), {})
        except BaseException:
            temporary_path.unlink(missing_ok=True)
            file.unlink(missing_ok=True)
            raise

    def add_combined(self, parts: list[Upload]) -> Upload:
        """Add an upload that combines `parts`, with their ignored tags, descriptions and other training options."""
        setup = _merge_setups(parts)
        name = f"{parts[0].name[:150]} and {len(parts) - 1} more"
        directories = [part.directory.name for part in parts]
        (file := self.directory / uuid.uuid4().hex).touch()
        return self._insert(name, file.name, sum(part.size for part in parts), directories, {}, setup)

    def list_all(self) -> list[Upload]:
        """Return all uploads, newest first."""
        return self._select("ORDER BY id DESC")

    def get(self, upload_id: int | None) -> Upload:
        if not (uploads := self._select("WHERE id = ?", upload_id)):
            raise InputError("Choose a file. New ones are uploaded on the Data page.")
        return uploads[0]

    def set_options(self, upload: Upload, **options: Any) -> None:
        """Replace the given read `options` of `upload`, and save the result for files with the same columns.

        A value of None removes that option.
        """
        previous = self.get(upload.id).options
        options = {name: value for name, value in (previous | options).items() if value is not None}
        Options(**options)
        old_signature, signature = (
            _compute_signature(upload.file, _get_header_options(each)) for each in (previous, options)
        )
        with self.remove_unused_histories_after(), self.database.transaction():
            self.database.write("UPDATE uploads SET options = ? WHERE id = ?", json.dumps(options), upload.id)
            self.database.write("DELETE FROM saved_read_options WHERE signature IN (?, ?)", old_signature, signature)
            if options and signature:
                insert = "INSERT INTO saved_read_options (signature, options) VALUES (?, ?)"
                self.database.write(insert, signature, json.dumps(options))

    def find_saved_options(self, file: Path) -> dict[str, Any]:
        """Return the read options last chosen for a file with the columns of `file`, or {} if there are none."""
        signatures: dict[str, str | None] = {}
        for row in self.database.fetch_all("SELECT signature, options FROM saved_read_options ORDER BY id DESC"):
            header_options = _get_header_options(options := json.loads(row["options"]))
            if (key := json.dumps(header_options)) not in signatures:
                signatures[key] = _compute_signature(file, header_options)
            if signatures[key] == row["signature"]:
                return options
        return {}

    def update_setup(self, upload: Upload, **setup: Any) -> None:
        """Validate `setup` and merge it into that of `upload`. A value of None removes that entry."""
        update = "UPDATE uploads SET setup = json_patch(setup, ?) WHERE id = ? RETURNING setup"
        with self.database.transaction(), report_validation_errors():
            for row in self.database.write(update, json.dumps(setup), upload.id):
                UploadSetup.model_validate_json(row["setup"])

    def remove(self, upload: Upload) -> None:
        with self.remove_unused_histories_after():
            self.database.write("DELETE FROM uploads WHERE id = ?", upload.id)
        with suppress(OSError):  # Windows refuses while it is being read
            upload.file.unlink()

    @contextmanager
    def remove_unused_histories_after(self) -> Iterator[None]:
        """Delete unreferenced histories when the block exits. Use it outside any transaction.

        Only histories that this database has referenced are deleted, so replacing the database loses none.
        """
        referenced_before = self._list_referenced_histories()
        yield
        needed = self._list_referenced_histories()
        for name in referenced_before:
            if not needed.get(name) and (self.directory / name).exists():
                delete_stored_history(self.directory / name)
        for temporary_path in self.directory.glob(f"*{TEMPORARY_SUFFIX}"):
            with suppress(OSError):
                if time.time() - temporary_path.stat().st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(temporary_path) if temporary_path.is_dir() else temporary_path.unlink()

    def _list_referenced_histories(self) -> dict[str, bool]:
        """Return, by directory name, whether each referenced history is still needed."""
        with self.database.transaction(durable=False):
            uploaded = {
                name: True
                for upload in self.list_all()
                for name in (upload.directory.name, upload.pinned_directory.name, *upload.parts)
            }
            return {name: bool(needed) for name, needed in self.database.fetch_all(_SELECT_REFERENCES)} | uploaded

    def _insert(
        self, name: str, file: str, size: int, parts: list[str], options: dict[str, Any], setup: dict[str, Any]
    ) -> Upload:
        insert = (
            "INSERT INTO uploads (name, file, size, created, parts, options, setup) "
            "VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING id"
        )
        documents = map(json.dumps, (parts, options, setup))
        return self.get(self.database.write(insert, name[:200], file, size, time.time(), *documents)[0]["id"])

    def _select(self, clause: str, *values: Any) -> list[Upload]:
        return [
            Upload(**decode_row(row, "options", "parts", "setup", "pinned_options", file=self.directory / row["file"]))
            for row in self.database.fetch_all(f"SELECT * FROM uploads {clause}", *values)
        ]
