"""One SQLite file in WAL mode, shared by threads and processes."""

import json
import math
import shutil
import sqlite3
import threading
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from plantmap.app.plant.common.case_folding import fold_case
from plantmap.app.plant.common.error_registry import is_disk_full
from plantmap.app.plant.storage.schema import MIGRATIONS, split_statements
from plantmap.core.common.errors import InputError

FILE_NAME = "plantmap.db"
EARLIEST, LATEST = -(2**62), 2**62
# The WAL is checkpointed at this size, and then truncated to it. Each checkpoint rewrites the pages that a site's
# samples keep changing, so a smaller WAL would wear the disk more.
MAX_WAL_BYTES = 64 * 2**20
_MIN_RELEASED_PAGES = 256
_BUSY_TIMEOUT_SECONDS = 30
DISK_FULL_HOLD_SECONDS = 10  # after a failed write, because small writes may still succeed on a full disk


def has_wal_reset_race(version: tuple[int, ...]) -> bool:
    """Return whether SQLite `version` can lose a commit that resets the WAL while another connection checkpoints."""
    return not (version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45))


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._wal_path = path.with_name(f"{path.name}-wal")
        self._checkpoints_explicitly = has_wal_reset_race(sqlite3.sqlite_version_info)
        self._thread_local = threading.local()
        # Serializes this process's writers, because SQLite's busy handler polls with sleeps.
        self._write_lock = threading.RLock()
        self._last_disk_full_time = float("-inf")  # monotonic clock
        self._layouts: dict[int, Any] = {}
        self._layout_ids: dict[Hashable, int] = {}
        self._has_uncommitted_layout = False
        if not path.exists():
            path.touch(mode=0o600)  # it holds password hashes
        if (version := self._read_pragma("user_version")) != len(MIGRATIONS):
            try:
                self._migrate()
            except sqlite3.Error as error:
                if not version:
                    raise
                raise InputError(
                    f"Upgrading {path.parent} failed ({error}). It is unchanged, so the last version still opens it."
                ) from error

    @property
    def connection(self) -> sqlite3.Connection:
        """The calling thread's connection."""
        try:
            return self._thread_local.connection
        except AttributeError:
            self._thread_local.connection = self._connect()
            return self._thread_local.connection

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None)
        connection.row_factory = sqlite3.Row
        connection.create_function("fold_case", 1, fold_case, deterministic=True)
        pragmas = ["journal_mode = WAL", "foreign_keys = ON", f"journal_size_limit = {MAX_WAL_BYTES}"]
        page_count = MAX_WAL_BYTES // connection.execute("PRAGMA page_size").fetchone()[0]
        for pragma in (f"wal_autocheckpoint = {0 if self._checkpoints_explicitly else page_count}", *pragmas):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    @property
    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path.parent).free

    @property
    def is_full(self) -> bool:
        return time.monotonic() - self._last_disk_full_time < DISK_FULL_HOLD_SECONDS or not self.free_bytes

    def fetch_all(self, query: str, *values: Any) -> list[sqlite3.Row]:
        return self.connection.execute(query, values).fetchall()

    def fetch_one(self, query: str, *values: Any) -> sqlite3.Row | None:
        rows = self.fetch_all(query, *values)
        return rows[0] if rows else None

    def write(self, statement: str, *values: Any) -> list[sqlite3.Row]:
        with self.transaction():
            return self.fetch_all(statement, *values)

    def write_autocommit(self, statement: str, *values: Any) -> int:
        """Execute `statement` with `values`, without fsync, and return the number of changed rows.

        For a job's progress reports: an explicit transaction would hold the write lock, and block the server, while
        this thread waited for the job's GIL.
        """
        self.connection.execute("PRAGMA synchronous = NORMAL")
        return self.connection.execute(statement, values).rowcount

    def transaction(self, *, durable: bool = True) -> AbstractContextManager[sqlite3.Connection]:
        """Open an immediate transaction, or join the enclosing one.

        If `durable` is false, a power failure may roll it back, so use that only for data that can be recomputed.
        """
        connection = self.connection
        return nullcontext(connection) if connection.in_transaction else self._run_transaction(connection, durable)

    @contextmanager
    def _run_transaction(self, connection: sqlite3.Connection, durable: bool) -> Iterator[sqlite3.Connection]:
        connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        with self._write_lock:
            try:
                connection.execute("BEGIN IMMEDIATE")
                with connection:
                    yield connection
            except sqlite3.OperationalError as error:
                if is_disk_full(error):
                    self._last_disk_full_time = time.monotonic()
                raise
            finally:
                self._has_uncommitted_layout = False
            with suppress(OSError):
                if self._checkpoints_explicitly and self._wal_path.stat().st_size > MAX_WAL_BYTES:
                    self._checkpoint()

    def release_free_pages(self, max_bytes: float = math.inf) -> None:
        """Rebuild the file atomically if over two thirds of it are unused. Routine sealing frees half, which is reused.

        This blocks the writers, so it is skipped if more than `max_bytes` are in use. `incremental_vacuum` is no
        alternative: it searches the free list for each page, so its time grows with the square of the unused space.
        """
        free_count, page_count = self._read_pragma("freelist_count"), self._read_pragma("page_count")
        used_bytes = (page_count - free_count) * self._read_pragma("page_size")
        is_mostly_unused = free_count > max(2 * page_count // 3, _MIN_RELEASED_PAGES)
        if is_mostly_unused and used_bytes <= min(max_bytes, self.free_bytes / 3):  # a temporary copy, and the WAL
            with self._write_lock:
                self.connection.execute("VACUUM")
                self._truncate_wal()

    def _checkpoint(self) -> None:
        """Copy the WAL to the database file, while SQLite's write lock keeps every process from resetting the WAL."""
        with self._write_lock, suppress(sqlite3.OperationalError), closing(self._connect()) as lock_holder:
            lock_holder.execute("BEGIN IMMEDIATE")  # as in SQLite's own checkpoints, a failure only defers the work
            self.fetch_all("PRAGMA wal_checkpoint(PASSIVE)")

    def _truncate_wal(self) -> None:
        """Checkpoint, and shorten the WAL unless a reader is using it."""
        with self._write_lock:
            self._checkpoint()
            self.fetch_all("PRAGMA journal_size_limit = 0")
            try:  # a commit that resets the WAL truncates it to the limit
                self.write(f"PRAGMA user_version = {self._read_pragma('user_version')}")
            finally:
                self.fetch_all(f"PRAGMA journal_size_limit = {MAX_WAL_BYTES}")

    def _read_pragma(self, name: str) -> int:
        return self.fetch_all(f"PRAGMA {name}")[0][0]

    def get_layout_id(self, names: Sequence[str] | Mapping[str, Sequence[str]]) -> int:
        """Return the id of the column list `names`, or of several lists, inserting it if new.

        Rows store only values and this id.
        """
        key = tuple((name, *group) for name, group in names.items()) if isinstance(names, Mapping) else tuple(names)
        if layout_id := self._layout_ids.get(key):
            return layout_id
        with self.transaction():
            if not (rows := self.fetch_all("SELECT id FROM layouts WHERE names = ?", text := json.dumps(names))):
                self._has_uncommitted_layout = True
                rows = self.fetch_all("INSERT INTO layouts (names) VALUES (?) RETURNING id", text)
            if not self._has_uncommitted_layout:  # only a committed layout is immutable
                self._layout_ids[key] = rows[0]["id"]
        return rows[0]["id"]

    def get_layout(self, layout_id: int) -> Any:
        if layout_id in self._layouts:
            return self._layouts[layout_id]
        names = json.loads(self.fetch_all("SELECT names FROM layouts WHERE id = ?", layout_id)[0]["names"])
        if not self._has_uncommitted_layout:
            self._layouts[layout_id] = names
        return names

    def _migrate(self) -> None:
        # SQLite changes a column by copying the table and dropping the old one, which must not cascade.
        self.fetch_all("PRAGMA foreign_keys = OFF")
        with self.transaction() as connection:
            version = self._read_pragma("user_version")  # another process may have migrated meanwhile
            if version > len(MIGRATIONS):
                raise InputError(
                    f"{self.path.parent} was written by a newer Plantmap. Install that one, or restore an older backup."
                )
            for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
                for statement in split_statements(script):
                    connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {number}")
        self.fetch_all("PRAGMA foreign_keys = ON")


def decode_row(row: sqlite3.Row, *json_columns: str, **overrides: Any) -> dict[str, Any]:
    """Return `row` as dataclass arguments, with `json_columns` parsed and `overrides` applied."""
    return dict(row) | {column: json.loads(row[column]) for column in json_columns} | overrides


class Table:
    def __init__(self, database: Database) -> None:
        self.database = database
