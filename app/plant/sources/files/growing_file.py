"""Reads what has been appended to a file since a stored position."""

import codecs
import hashlib
import io
import os
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from plantmap.app.plant.storage.source_files import FilePosition
from plantmap.core.common.errors import InputError
from plantmap.core.history import History
from plantmap.core.io.appended import PREFIX_LINE_COUNT, read_appended_lines
from plantmap.core.io.reader import read_history

CHUNK_BYTES = 2**20
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".log")
BINARY_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
_MAX_LINE_BYTES = 2**22
_MAX_PREFIX_BYTES = 2**18
_DIGEST_BYTES = 512


@dataclass(frozen=True, eq=False)
class FileChunk:
    history: History | None  # None if there is no new row.
    position: FilePosition  # After the chunk.
    modified_at: float


def get_signature(status: os.stat_result) -> str:
    """Return a text that changes whenever the file with `status` does."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"


def read_chunk(path: Path, position: FilePosition, options: dict[str, Any], *, is_complete: bool) -> FileChunk:
    """Read the next whole lines of `path` after `position`, with the reader's `options`.

    A last line without a line ending, and a binary file, are read only if the file `is_complete`.
    """
    if path.suffix.lower() in BINARY_SUFFIXES:
        status = path.stat()
        if not is_complete:
            return FileChunk(None, position, status.st_mtime)
        position = FilePosition().model_copy(update={"finished_signature": get_signature(status)})
        return FileChunk(read_history(path, **options), position, status.st_mtime)
    # Nothing is parsed while the file is open, because on Windows its logger could not rename it meanwhile.
    with path.open("rb") as file:
        status, head = os.fstat(file.fileno()), file.read(min(position.offset, _MAX_PREFIX_BYTES))
        file.seek(max(position.offset - _DIGEST_BYTES, 0))
        tail = file.read(min(position.offset, _DIGEST_BYTES))
        if position.digest != _compute_digest(head, tail):
            position, head, tail = FilePosition(), b"", b""
        file.seek(start := position.offset)
        appended = file.read(_MAX_LINE_BYTES)

    newline = {codecs.BOM_UTF16_LE: b"\n\0", codecs.BOM_UTF16_BE: b"\0\n"}.get((head or appended)[:2], b"\n")
    lines = _get_whole_lines(appended[:CHUNK_BYTES], newline) or _get_whole_lines(appended, newline)
    is_at_end = start + len(appended) >= status.st_size and newline not in appended[len(lines) :]
    if not (lines or is_at_end):
        raise InputError(f"{path.name} has a line of over {_MAX_LINE_BYTES // 2**20} MB. Is it a CSV file?")
    prefix_size = sum(map(len, islice(io.BytesIO(head), PREFIX_LINE_COUNT))) + 1
    prefix = _get_whole_lines(head[:prefix_size], newline)
    if (
        is_at_end
        and is_complete
        and _has_all_fields(appended[len(lines) :], (prefix + lines[-_MAX_PREFIX_BYTES:]).splitlines())
    ):
        lines = appended

    history, changes = None, dict[str, Any]()
    if lines.strip(b"\r\n\t \0"):
        rows = read_appended_lines(prefix, lines, name=path.name, header=position.header, **options)
        history, changes["header"] = rows.history, rows.header
        if rows.errors:
            count = position.skipped_line_count + len(rows.errors)
            error = f"{count:,} of the lines of {path.name}. The last: {rows.errors[-1]}"
            changes |= {"skipped_line_count": count, "error": error}
    is_finished = is_at_end and (is_complete or lines == appended)
    changes |= {
        "offset": start + len(lines),
        "digest": _compute_digest(head + appended[:_DIGEST_BYTES], tail + lines),
        "inode": status.st_ino,
        "finished_signature": get_signature(status) if is_finished else "",
    }
    return FileChunk(history, position.model_copy(update=changes), status.st_mtime)


def _get_whole_lines(content: bytes, newline: bytes) -> bytes:
    lines, separator, _ = content.rpartition(newline)
    return lines + separator


def _has_all_fields(line: bytes, previous_lines: list[bytes]) -> bool:
    previous = next((candidate for candidate in reversed(previous_lines) if candidate.strip(b"\0")), b"")
    separator = max((b"\t", b";", b","), key=previous.count)
    return line.count(separator) >= previous.count(separator)


def _compute_digest(head: bytes, tail: bytes) -> str:
    """Identify a file that starts with `head` and has been read up to the end of `tail`."""
    tail = tail[-_DIGEST_BYTES:]
    return hashlib.sha256(head[: len(tail)] + tail).hexdigest()[:16]
