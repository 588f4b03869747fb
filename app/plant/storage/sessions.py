"""Sign-in sessions. A cookie holds only a key to this table, so deleting a session invalidates every copy of it."""

import secrets
import sqlite3
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from plantmap.app.plant.common.error_registry import is_disk_full
from plantmap.app.plant.storage.audit import AuditTable
from plantmap.app.plant.storage.credentials import Principal, hash_secret
from plantmap.app.plant.storage.database import Database, Table

LIFETIME_SECONDS = 12 * 3600
RENEWAL_INTERVAL_SECONDS = 600
_SAME_USER = "name = ? AND role = ? AND password_hash = ?"


class _SignIn(NamedTuple):
    user: tuple[str, str, str]  # as in _SAME_USER, when the password was checked
    address: str
    timestamp: float


class SessionTable(Table):
    """Buffers sign-ins and sign-outs in memory while the disk is full, so that users can see that notice."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._pending_sign_ins: dict[str, _SignIn] = {}  # by digest
        self._pending_sign_outs: dict[str, float] = {}
        self._lock = threading.RLock()

    def create(self, user: sqlite3.Row, address: str) -> str:
        """Create a session for `user` from `address` and return its key.

        The key is invalid if the user has changed since the password was verified.
        """
        key, credentials = secrets.token_urlsafe(32), (user["name"], user["role"], user["password_hash"])
        with self._lock:
            self._pending_sign_ins[hash_secret(key)] = _SignIn(credentials, address, time.time())
            self._flush_pending()
        return key

    def delete(self, key: str) -> None:
        with self._lock:
            self._pending_sign_outs[hash_secret(key)] = time.time()
            self._flush_pending()

    def find_principal(self, key: str) -> Principal | None:
        """Return the user of the session `key`, and renew the session unless the user is an engineer."""
        digest, now = hash_secret(key), time.time()
        if self._pending_sign_ins or self._pending_sign_outs:
            self._flush_pending()
        if digest in self._pending_sign_outs:
            return None
        if sign_in := self._pending_sign_ins.get(digest):
            row = self.database.fetch_one(f"SELECT name, role FROM users WHERE {_SAME_USER}", *sign_in.user)
            return Principal(*row) if row and now < sign_in.timestamp + LIFETIME_SECONDS else None
        query = "SELECT name, role, expires FROM sessions JOIN users ON user = name WHERE digest = ? AND expires > ?"
        if (row := self.database.fetch_one(query, digest, now)) is None:
            return None
        if row["role"] != "engineer" and row["expires"] < now + LIFETIME_SECONDS - RENEWAL_INTERVAL_SECONDS:
            with suppress(sqlite3.OperationalError):  # a full disk must not blank the screens that report it
                self.database.write("UPDATE sessions SET expires = ? WHERE digest = ?", now + LIFETIME_SECONDS, digest)
        return Principal(row["name"], row["role"])

    def _flush_pending(self) -> None:
        with self._lock:
            try:
                with self.database.transaction():
                    self._write_pending()
            except sqlite3.OperationalError as error:
                if not is_disk_full(error):
                    raise
            else:
                self._pending_sign_ins.clear()
                self._pending_sign_outs.clear()

    def _write_pending(self) -> None:
        write, audit = self.database.write, AuditTable(self.database)
        for digest, (user, address, timestamp) in self._pending_sign_ins.items():
            insert = f"INSERT INTO sessions SELECT ?, name, ? FROM users WHERE {_SAME_USER}"
            write(insert, digest, timestamp + LIFETIME_SECONDS, *user)
            audit.record(user[0], f"Signed in from {address}", timestamp=timestamp)
        for digest, timestamp in self._pending_sign_outs.items():
            for row in write("DELETE FROM sessions WHERE digest = ? RETURNING user", digest):
                audit.record(row["user"], "Signed out", timestamp=timestamp)
        write("DELETE FROM sessions WHERE expires < ?", time.time())
