"""Parses uploads one at a time, outside the request threads."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from plantmap.app.plant.common.error_registry import describe_error, logger
from plantmap.app.plant.common.processes import call_in_process
from plantmap.app.plant.storage.histories import StoredHistory, delete_stored_history
from plantmap.app.plant.storage.uploads import Upload
from plantmap.core.common.errors import InputError
from plantmap.core.history import Question
from plantmap.core.io.formats import FileFormat, convert_file_errors, detect_file_format

MAX_IN_PROCESS_BYTES = 2**20  # parsing this much is faster than starting a process


@dataclass
class ReadStatus:
    """The state of an upload that is queued, being parsed or rejected."""

    progress: float = 0.0
    error: InputError | None = None


_read_statuses: dict[Path, ReadStatus] = {}
_read_lock = threading.Lock()


def request_history(upload: Upload) -> StoredHistory | ReadStatus:
    """Return the stored history of `upload`, or else its read status. The first call starts the parsing."""
    if upload.directory.exists():
        return upload.load_stored_history()
    new_status = ReadStatus()
    if (status := _read_statuses.setdefault(upload.directory, new_status)) is new_status:
        threading.Thread(target=_read_with_lock, args=(upload, status), name="reading", daemon=True).start()
    return status


def require_history(upload: Upload) -> StoredHistory:
    """Return the stored history of `upload`, or raise InputError with the reason that it is unavailable."""
    match request_history(upload):
        case StoredHistory() as stored:
            return stored
        case ReadStatus(error=Question()):
            raise InputError(f"There is a question about {upload.name}. Choose it on the Data page and answer it.")
        case ReadStatus(error=InputError() as error):
            raise InputError(str(error))
    raise InputError(f"{upload.name} is still being read. Try again in a moment.")


def retry_reading(upload: Upload) -> None:
    if (status := _read_statuses.get(upload.directory)) and status.error:
        del _read_statuses[upload.directory]


def _read_with_lock(upload: Upload, status: ReadStatus) -> None:
    is_small = False
    with suppress(InputError), convert_file_errors():  # any other format can decompress to many times its size
        is_small = upload.size <= MAX_IN_PROCESS_BYTES and detect_file_format(upload.file) == FileFormat.TEXT
    with _read_lock:
        refusal = _try_read(upload) if is_small else _read_in_subprocess(upload, status)
    if refusal:
        status.error = refusal.with_traceback(None)  # the frames would keep the whole table in memory
        return
    if not upload.file.exists():  # it was removed meanwhile
        delete_stored_history(upload.directory)
    del _read_statuses[upload.directory]


def _try_read(upload: Upload, progress: Callable[[float], None] = lambda share: None) -> InputError | None:
    try:
        upload.load_stored_history(progress)
    except InputError as error:
        return error
    except Exception as error:
        logger.exception("Upload %s could not be read", upload.id)
        return InputError(f"{upload.name} could not be read. {describe_error(error)}")
    return None


def _read_in_subprocess(upload: Upload, status: ReadStatus) -> InputError | None:
    """Parse `upload` in a child process, whose memory is returned to the system on exit."""
    try:
        return call_in_process(partial(_try_read, upload), partial(setattr, status, "progress"))
    except OSError:
        return InputError(
            f"The process that read {upload.name} died, perhaps for lack of memory. "
            "Export a shorter period or fewer tags."
        )
