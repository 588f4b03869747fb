"""What is stored about a unit's current baseline besides its checkpoint: engineers' changes, and the drifted tags."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from plantmap.app.plant.storage.database import Table, decode_row
from plantmap.app.plant.storage.units import Unit
from plantmap.core.model.stream import TagDrift

ACCEPT, RELEARN, UNDO = "accept", "relearn", "undo"

_DRIFT_LIST = TypeAdapter(list[TagDrift])


@dataclass(frozen=True)
class BaselineChange:
    id: int
    unit: int
    version: int
    action: str  # ACCEPT, RELEARN, or UNDO for the reversal of the preceding change
    tags: list[str]
    actor: str
    recorded_at: float
    time: int | None  # of the last sample scored before it; None until the scoring loop has applied it
    is_undone: bool


class BaselineChangeTable(Table):
    def add(self, unit: Unit, action: str, tags: Sequence[str], actor: str) -> None:
        """Queue `action` on `tags` for the active version of `unit`. UNDO marks the latest change as undone."""
        superseded = "unit = ? AND version != ? AND time IS NULL"  # by an activation before the scoring loop's round
        self.database.write(f"DELETE FROM baseline_changes WHERE {superseded}", unit.id, unit.version)
        if action == UNDO:
            latest_id = "SELECT max(id) FROM baseline_changes WHERE unit = ?"
            self.database.write(f"UPDATE baseline_changes SET is_undone = 1 WHERE id = ({latest_id})", unit.id)
        insert = """INSERT INTO baseline_changes (unit, version, action, tags, actor, recorded_at)
                    VALUES (?, ?, ?, ?, ?, ?)"""
        self.database.write(insert, unit.id, unit.version, action, json.dumps(tags), actor, time.time())

    def list_for_unit(self, unit: Unit) -> list[BaselineChange]:
        """Return the changes of `unit`, oldest first."""
        return self._select("unit = ? ORDER BY id", unit.id)

    def find_latest(self, unit: Unit) -> BaselineChange | None:
        return next(iter(self._select("unit = ? ORDER BY id DESC LIMIT 1", unit.id)), None)

    def list_pending(self) -> list[BaselineChange]:
        """Return the unapplied changes of all units, each unit's oldest first."""
        return self._select("time IS NULL ORDER BY unit, id")

    def get_snapshot(self, unit: Unit) -> bytes:
        """Return the stream of `unit` as it was before the latest applied change."""
        query = "SELECT snapshot FROM baseline_changes WHERE unit = ? AND snapshot NOTNULL"
        return self.database.fetch_all(query, unit.id)[0]["snapshot"]

    def mark_applied(self, change: BaselineChange, timestamp: int, snapshot: bytes | None) -> None:
        """Record that `change` followed the sample at `timestamp`. Only the latest `snapshot` of a unit is kept."""
        self.database.write("UPDATE baseline_changes SET snapshot = NULL WHERE unit = ?", change.unit)
        update = "UPDATE baseline_changes SET time = ?, snapshot = ? WHERE id = ?"
        self.database.write(update, timestamp, snapshot, change.id)

    def _select(self, where: str, *values: Any) -> list[BaselineChange]:
        columns = "id, unit, version, action, tags, actor, recorded_at, time, is_undone"
        rows = self.database.fetch_all(f"SELECT {columns} FROM baseline_changes WHERE {where}", *values)
        return [BaselineChange(**decode_row(row, "tags", is_undone=bool(row["is_undone"]))) for row in rows]


class DriftTable(Table):
    def get(self, unit: Unit) -> list[TagDrift]:
        """Return the drifted tags of `unit` under its active version, the most significant first."""
        row = self.database.fetch_one("SELECT tags FROM drifts WHERE unit = ? AND version = ?", unit.id, unit.version)
        return _DRIFT_LIST.validate_json(row["tags"]) if row else []

    def set(self, unit: Unit, drift: list[TagDrift]) -> None:
        if drift:
            text = _DRIFT_LIST.dump_json(drift).decode()
            self.database.write("REPLACE INTO drifts VALUES (?, ?, ?)", unit.id, unit.version, text)
        else:
            self.database.write("DELETE FROM drifts WHERE unit = ?", unit.id)
