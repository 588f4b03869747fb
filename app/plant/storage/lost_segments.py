"""Segments whose files are missing or damaged. Their spans are gaps, so that they block no reader and no sealing."""

import sqlite3
import time

from plantmap.app.plant.common.error_registry import logger
from plantmap.app.plant.common.formatting import format_datetime
from plantmap.app.plant.common.roles import SYSTEM_ACTOR
from plantmap.app.plant.storage.audit import AuditTable
from plantmap.app.plant.storage.database import EARLIEST, LATEST, Table
from plantmap.app.plant.storage.units import Unit

_CONTENTS = {"samples": "samples", "scores": "scores", "bands": "expected values"}


class LostSegmentTable(Table):
    def add(self, segment: sqlite3.Row, reason: str) -> None:
        """Record and report the loss of `segment`, a row that was just deleted from the table `segments`."""
        unit_id, kind, first, last, _, path = values = segment[:6]
        if kind not in _CONTENTS:  # rollups, which are derived data
            logger.warning("%s The unit's rollups are built again.", reason)
            self.database.write("DELETE FROM rollup_progress WHERE unit = ?", unit_id)
            return
        name = self.database.fetch_all("SELECT name FROM units WHERE id = ?", unit_id)[0][0]
        span = f"from {format_datetime(first)} to {format_datetime(last)}"
        message = f"{name} has lost its {_CONTENTS[kind]} {span}. {reason} Copy it back from a backup to restore them."
        self.database.write("INSERT INTO lost_segments VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *values, time.time(), message)
        self.database.write("DELETE FROM unlisted_files WHERE path = ?", path)
        AuditTable(self.database).record(SYSTEM_ACTOR, message, name)
        logger.error("%s", message)

    def list_overlapping(self, unit: Unit, start: int = EARLIEST, end: int = LATEST) -> list[sqlite3.Row]:
        """Return the kind, first, last, row_count and path of the lost segments of `unit` from `start` to `end`."""
        query = """SELECT kind, first, last, row_count, path FROM lost_segments
                   WHERE unit = ? AND last >= ? AND first <= ? ORDER BY first"""
        return self.database.fetch_all(query, unit.id, start, end)

    def describe_recent(self, seconds: float) -> str:
        """Return the messages of the first three losses that were detected in the last `seconds`, or ""."""
        query = "SELECT message FROM lost_segments WHERE detected_at > ? ORDER BY detected_at"
        messages = [message for (message,) in self.database.fetch_all(query, time.time() - seconds)]
        return " ".join([*messages[:3], *["The audit trail lists more."] * (len(messages) > 3)])

    def delete(self, path: str) -> bool:
        """Forget the lost segment `path`, and return whether it was recorded. What remains of its file is deleted."""
        return bool(self.database.write("DELETE FROM lost_segments WHERE path = ? RETURNING 1", path))

    def delete_from(self, unit: Unit, start: int) -> None:
        """Keep a restored file of `unit` from bringing back rows from `start` on."""
        self.database.write("DELETE FROM lost_segments WHERE unit = ? AND first >= ?", unit.id, start)
        self.database.write("UPDATE lost_segments SET last = ?2 - 1 WHERE unit = ?1 AND last >= ?2", unit.id, start)
