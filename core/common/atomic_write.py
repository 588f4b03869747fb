"""Atomic file replacement."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from plantmap.core.common.errors import InputError


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path`, with its permissions, if the block raises no exception."""
    path = Path(path)
    if path.exists() and not path.is_file():  # a pipe or a device is written to, never replaced
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    temporary = path.with_name(f".{uuid.uuid4().hex}.draft")
    with _report_write_errors(path):
        if path.exists():
            path.open("ab").close()  # refuses a read-only file, and on Windows one that a spreadsheet has open
        file = temporary.open("wb")
    try:
        with file:
            if path.exists():
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        with _report_write_errors(path):
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _report_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError`, which would name the temporary file, to an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        hint = " Is it read-only, or open in another program?" if path.exists() else ""
        raise InputError(f"Cannot write {path}: {error.strerror}.{hint}") from error
