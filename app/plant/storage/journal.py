"""The append-only journal of alarm changes, each with its actor and time."""

import sqlite3
import time

from plantmap.app.plant.storage.database import LATEST, Table
from plantmap.app.plant.storage.units import Unit

ACKNOWLEDGED, SHELVED, UNSHELVED, COMMENTED = "acknowledged", "shelved", "unshelved", "commented"
ASSIGNED, JUDGED = "assigned", "judged"
WHILE_SHELVED = "while shelved"

# The SQL condition for the alarms of the unit whose id is parameter 2, including those that it has shared.
OF_UNIT = "(alarms.unit = ?2 OR alarms.id IN (SELECT alarm FROM shared_alarms WHERE unit = ?2))"

_SCANNED_ENTRIES = 20_000
_SELECT_ENTRIES = """SELECT journal.*, units.name AS unit, kind, is_past
              FROM journal CROSS JOIN alarms ON alarms.id = alarm CROSS JOIN units ON units.id = alarms.unit"""


class JournalTable(Table):
    def add(self, alarm_id: int, actor: str, change: str, text: str = "", sample_time: int | None = None) -> int:
        """Record `change` of alarm `alarm_id` by `actor`, with its current diagnosis. Return the entry's id."""
        insert = """INSERT INTO journal (alarm, recorded_at, time, actor, change, text, state, priority, tags)
                    SELECT id, ?, ?, ?, ?, ?, state, priority, tags FROM alarms WHERE id = ? RETURNING id"""
        return self.database.write(insert, time.time(), sample_time, actor, change, text, alarm_id)[0]["id"]

    def find_entry(self, entry_id: int) -> sqlite3.Row | None:
        return self.database.fetch_one(f"{_SELECT_ENTRIES} WHERE journal.id = ?", entry_id)

    def list_for_alarm(self, alarm_id: int) -> list[sqlite3.Row]:
        """Return the entries of alarm `alarm_id`, oldest first."""
        return self.database.fetch_all(f"{_SELECT_ENTRIES} WHERE alarm = ? ORDER BY journal.id", alarm_id)

    def list_latest(self, unit: Unit | None, limit: int, before: int = LATEST) -> list[sqlite3.Row]:
        """Return up to `limit` entries of `unit`, or of all units, with ids below `before`, newest first."""
        values = before, unit and unit.id, limit
        newest = "journal.id < ?1 ORDER BY journal.id DESC LIMIT ?3"
        is_recent = f"journal.id >= (SELECT max(id) FROM journal WHERE id < ?1) - {_SCANNED_ENTRIES}"
        where = f"{OF_UNIT} AND {is_recent} AND {newest}" if unit else newest
        entries = self.database.fetch_all(f"{_SELECT_ENTRIES} WHERE {where}", *values)
        if unit is None or len(entries) == limit:
            return entries
        # A quiet unit's entries may lie behind years of the other units' entries, so start from its few alarms.
        of_unit = f"SELECT journal.id FROM alarms CROSS JOIN journal ON alarm = alarms.id WHERE {OF_UNIT} AND {newest}"
        query = f"{_SELECT_ENTRIES} WHERE journal.id IN ({of_unit}) AND {newest}"
        return self.database.fetch_all(query, *values)
