"""Copies a workspace, even while it is served, to a directory that is itself a workspace."""

import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from plantmap.app.plant.common.error_registry import describe_error
from plantmap.app.plant.storage.database import FILE_NAME
from plantmap.app.plant.storage.file_system import require_local_disk, sync_to_disk
from plantmap.app.plant.storage.segments import DIRECTORY_NAME
from plantmap.core.common.errors import InputError

DIRECTORIES = ("models", "uploads")
# Pinned certificates are public. Without them, a restored copy would trust the first server that answers.
_PUBLIC_FILE_PATTERNS = (*(f"{name}/**/*" for name in DIRECTORIES), "secrets/server-*")
_PAGES_PER_STEP = 1000
_LOCK_NAME = "backup.lock"

type ByteCountCallback = Callable[[int], object]  # receives the number of bytes copied since the last call


def create_backup(
    source: Path, destination: Path, *, with_secrets: bool = False, progress: ByteCountCallback = lambda _: None
) -> list[Path]:
    """Atomically copy the workspace `source` to the new directory `destination`.

    `with_secrets` includes the credentials of the sources, the notification routes and the webhook. `source` is only
    read, so no migration runs under its server.
    Returns the history files that are missing from `source`, and therefore from the copy.
    """
    source, destination = source.resolve(), destination.resolve()
    if not (source / FILE_NAME).is_file():
        raise InputError(f"There is no workspace at {source}.")
    require_local_disk(source)
    if destination.is_relative_to(source):
        raise InputError(f"The destination must be outside the workspace, got {destination}.")
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InputError(f"{destination} already exists. A backup never overwrites: choose a new directory.")
    patterns = (*_PUBLIC_FILE_PATTERNS, "secrets/**/*") if with_secrets else _PUBLIC_FILE_PATTERNS
    try:
        with _create_draft(destination) as draft:
            # Copy files before the database in case they are removed meanwhile, and after it in case they are added.
            _copy_files(source, draft, patterns, progress)
            with closing(sqlite3.connect(source / FILE_NAME, timeout=30, isolation_level=None)) as connection:
                missing_files = _copy_segments(connection, source, draft, progress)
                _copy_database(connection, draft / FILE_NAME, progress, with_secrets)
            _copy_files(source, draft, patterns, progress)
            for path in (*draft.rglob("*"), draft):
                sync_to_disk(path)
            with suppress(FileNotFoundError):
                destination.rmdir()
            draft.rename(destination)
            sync_to_disk(destination.parent)
    except (sqlite3.Error, OSError) as error:
        raise InputError(f"No backup was made. {describe_error(error)}") from error
    return missing_files


@contextmanager
def _create_draft(destination: Path) -> Iterator[Path]:
    """Yield an empty directory to rename to `destination`. It is inside a locked one, which is deleted afterwards."""
    try:
        new_directories = [directory for directory in destination.parents if not directory.exists()]
        destination.parent.mkdir(parents=True, exist_ok=True)
        for directory in new_directories:
            sync_to_disk(directory.parent)
        _delete_abandoned_drafts(destination.parent)
        container = Path(tempfile.mkdtemp(".draft", f".{destination.name}-", destination.parent))
    except OSError as error:
        raise InputError(f"No backup was made. Cannot write in {destination.parent}: {error.strerror}.") from error
    try:
        with FileLock(container / _LOCK_NAME):
            (container / "workspace").mkdir(mode=0o700)
            yield container / "workspace"
    finally:
        shutil.rmtree(container, ignore_errors=True)


def _delete_abandoned_drafts(directory: Path) -> None:
    """Delete the drafts in `directory` of backups that were killed. A running backup holds its draft's lock."""
    for container in directory.glob(".*-????????.draft/"):
        with suppress(OSError):  # which includes the lock's timeout
            if any((container / name).exists() for name in (_LOCK_NAME, "workspace", FILE_NAME, *DIRECTORIES)):
                with FileLock(container / _LOCK_NAME, blocking=False):
                    shutil.rmtree(container, ignore_errors=True)


def _copy_files(source: Path, draft: Path, patterns: tuple[str, ...], progress: ByteCountCallback) -> None:
    for file in (file for pattern in patterns for file in source.glob(pattern) if file.is_file()):
        _copy_file(source, draft, file.relative_to(source), progress)


def _copy_file(source: Path, draft: Path, path: Path, progress: ByteCountCallback) -> bool:
    """Copy the relative `path` from `source` to `draft`, unless that has been done. Return whether it exists."""
    file, copy = source / path, draft / path
    copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        if not copy.exists() or copy.stat().st_size != file.stat().st_size:
            shutil.copy2(file, copy)
            progress(copy.stat().st_size)
    return copy.exists()


def _copy_segments(
    connection: sqlite3.Connection, source: Path, draft: Path, progress: ByteCountCallback
) -> list[Path]:
    """Begin a read transaction on `connection`, copy exactly its segments, and return those that are missing.

    The server may replace a segment before it is copied, so this repeats with a newer snapshot until none is new.
    """
    copied_paths: set[Path] = set()
    missing_paths: set[Path] = set()
    paths = _list_segment_paths(connection)  # the first pass is long, and an open transaction would let the WAL grow
    while True:
        for path in sorted(paths - copied_paths, reverse=True):
            if _copy_file(source, draft, path, progress):
                copied_paths.add(path)
        if connection.in_transaction and paths <= copied_paths | missing_paths:
            break
        missing_paths = paths - copied_paths
        connection.rollback()
        connection.execute("BEGIN")
        paths = _list_segment_paths(connection)
    for path in copied_paths - paths:
        (draft / path).unlink()
    return [source / path for path in sorted(paths - copied_paths)]


def _list_segment_paths(connection: sqlite3.Connection) -> set[Path]:
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'segments'").fetchall():  # not yet migrated
        return set()
    return {Path(DIRECTORY_NAME, path) for (path,) in connection.execute("SELECT path FROM segments")}


def _copy_database(
    source_connection: sqlite3.Connection, copy: Path, progress: ByteCountCallback, with_secrets: bool
) -> None:
    """Copy the snapshot of the open read transaction of `source_connection`. Writers continue in the WAL."""
    copy.touch(mode=0o600)
    with closing(sqlite3.connect(copy)) as copy_connection:
        copy_connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # needs no shared memory, so a share will do
        step_bytes = _PAGES_PER_STEP * source_connection.execute("PRAGMA page_size").fetchone()[0]
        source_connection.backup(copy_connection, pages=_PAGES_PER_STEP, progress=lambda *_: progress(step_bytes))
        if not with_secrets:
            _erase_webhook(copy_connection)
        # A server of the copy must not adopt the original's job processes, resend its notifications, accept its
        # sessions, read its sources until an engineer resumes it, or use its MQTT client ids, which would take the
        # original's messages.
        copy_connection.executescript(
            """UPDATE jobs SET status = 'failed', stage = 'It was still running when this backup was made.', pid = NULL
               WHERE status IN ('queued', 'running');
               DELETE FROM outbox;
               DELETE FROM sessions;
               INSERT OR REPLACE INTO plant_settings
               SELECT 'restored_copy', json_object('units', json_group_array(id)) FROM units
               WHERE NOT paused AND source NOT IN ('demo', 'replay')
                  OR id IN (SELECT unit.value FROM plant_settings AS setting,
                            json_each(setting.value, '$.units') AS unit
                            WHERE setting.name = 'restored_copy');
               UPDATE units SET paused = 1, config = json_replace(config, '$.key', lower(hex(randomblob(7))))
               WHERE source NOT IN ('demo', 'replay');"""
        )


def _erase_webhook(connection: sqlite3.Connection) -> None:
    """Blank the webhook's address and secret. The setting remains, so that a restored copy reports them as missing.

    The whole table is rewritten, because the unused space of its page may hold earlier values.
    """
    connection.executescript(
        """PRAGMA secure_delete = ON;
           CREATE TEMP TABLE public_settings AS
           SELECT name, iif(name = 'webhook' AND value != 'null', json_array('', ''), value) FROM plant_settings;
           DELETE FROM plant_settings;
           INSERT INTO plant_settings SELECT * FROM public_settings;"""
    )
