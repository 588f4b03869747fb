"""Current errors by unit. They are held in memory, so that a full disk can be reported."""

import errno
import logging
import sqlite3

from plantmap.core.common.errors import InputError

logger = logging.getLogger("plantmap")

LOG_FORMAT = "%(asctime)s %(levelname)s %(message)s"
DISK_FULL = "The disk is full."


def is_disk_full(error: BaseException) -> bool:
    """Return whether `error`, from the operating system or SQLite, means that no disk space is left."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


def describe_error(error: Exception) -> str:
    """Return a one-line message for `error`, with its type if it is unexpected."""
    if is_disk_full(error):
        return DISK_FULL
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


class ErrorRegistry(dict[str, str]):
    """Maps a unit or task name to its current error message."""

    def record_error(self, unit: str, error: Exception) -> None:
        message = describe_error(error)
        if self.get(unit) != message:  # log a repeated error only once
            is_expected = isinstance(error, InputError) or is_disk_full(error)
            logger.error("%s: %s", unit, message, exc_info=None if is_expected else error)
        self[unit] = message

    def clear_error(self, unit: str) -> None:
        self.pop(unit, None)
