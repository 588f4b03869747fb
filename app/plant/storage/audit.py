"""The append-only audit trail: each change with its actor and time."""

import sqlite3
import time

from plantmap.app.plant.storage.database import Table


class AuditTable(Table):
    def record(self, actor: str, action: str, unit: str | None = None, *, timestamp: float | None = None) -> None:
        """Record that `actor` performed `action` on `unit`, at `timestamp` (seconds) or now.

        Call it inside the transaction of the change. `action` is readable text and must not contain a secret.
        """
        insert = "INSERT INTO audit (recorded_at, actor, unit, action) VALUES (?, ?, ?, ?)"
        self.database.write(insert, timestamp or time.time(), actor, unit, action)

    def list_latest(self, limit: int) -> list[sqlite3.Row]:
        return self.database.fetch_all("SELECT * FROM audit ORDER BY id DESC LIMIT ?", limit)

    def search(self, text: str, limit: int) -> list[sqlite3.Row]:
        """Return the latest `limit` entries whose actor, unit or action contains `text`, ignoring case."""
        query = """SELECT * FROM audit
                   WHERE instr(fold_case(actor || ' ' || coalesce(unit, '') || ' ' || action), fold_case(?))
                   ORDER BY id DESC LIMIT ?"""
        return self.database.fetch_all(query, text, limit)

    def list_after(self, entry_id: int, limit: int) -> list[sqlite3.Row]:
        return self.database.fetch_all("SELECT * FROM audit WHERE id > ? ORDER BY id LIMIT ?", entry_id, limit)
