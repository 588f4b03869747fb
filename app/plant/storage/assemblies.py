"""Readings that are stored but in no row: those of open rows, and samples that were rejected for their time."""

import json
import math
import sqlite3
from collections.abc import Iterable, Mapping
from compression import zstd
from typing import NamedTuple

from plantmap.app.plant.storage.database import Table
from plantmap.app.plant.storage.units import Unit


class StoredAssembler(NamedTuple):
    state: str  # JSON.
    readings: bytes
    tag_states: bytes


class AssemblerStateTable(Table):
    """Each unit has one row assembler for live rows and one for backfill. Due times are in seconds.

    Each sample rewrites the row, so its tag states are compressed: with 50 tags it then fits in one page, not two.
    """

    def get(self, unit: Unit, *, is_backfill: bool = False) -> StoredAssembler | None:
        query = "SELECT state, readings, tag_states FROM assemblers WHERE unit = ? AND is_backfill = ?"
        row = self.database.fetch_one(query, unit.id, is_backfill)
        return StoredAssembler(row[0], row[1], row[2] and zstd.decompress(row[2])) if row else None

    def put(
        self,
        unit: Unit,
        assembler: StoredAssembler,
        due_time: float | None,
        lags: Mapping[str, float] | None = None,
        *,
        is_backfill: bool = False,
    ) -> None:
        """Store `assembler`, the time at which a timeout may next close a row, and its tags' `lags` in seconds."""
        statement = """INSERT INTO assemblers VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT
                       DO UPDATE SET (due, lags, state, readings, tag_states) = (?3, ?4, ?5, ?6, ?7)"""
        state, readings, tag_states = assembler
        values = due_time, json.dumps(lags) if lags else "{}", state, readings, zstd.compress(tag_states, -1)
        self.database.write(statement, unit.id, is_backfill, *values)

    def get_schedule(self, unit: Unit) -> tuple[float, dict[str, float]]:
        """Return the earliest due time of `unit`'s assemblers, and the lag of each lagging tag."""
        rows = self.database.fetch_all("SELECT due, lags FROM assemblers WHERE unit = ? ORDER BY is_backfill", unit.id)
        due_time = min((row["due"] for row in rows if row["due"] is not None), default=math.inf)
        return due_time, json.loads(rows[0]["lags"]) if rows else {}

    def is_backfill_due(self, unit: Unit, now: float) -> bool:
        query = "SELECT 1 FROM assemblers WHERE unit = ? AND is_backfill = 1 AND due <= ?"
        return bool(self.database.fetch_one(query, unit.id, now))


class RejectedSampleTable(Table):
    def add(self, unit: Unit, reason: str, samples: Iterable[tuple[int, dict[str, float]]], arrived: float) -> int:
        """Store `samples` as (time, values by tag), and return how many were new. Several may share a time."""
        insert = """INSERT INTO rejected_samples SELECT ?1, ?2, ?3, ?4, ?5
                    WHERE NOT EXISTS (SELECT 1 FROM rejected_samples WHERE unit = ?1 AND time = ?2 AND readings = ?5)"""
        rows = ((unit.id, timestamp, arrived, reason, _encode_values(values)) for timestamp, values in samples)
        with self.database.transaction() as connection:
            return connection.executemany(insert, rows).rowcount

    def pop_late_samples(self, unit: Unit, first_time: int, last_time: int) -> list[sqlite3.Row]:
        """Delete and return the late samples from `first_time` to `last_time`."""
        delete = "DELETE FROM rejected_samples WHERE unit = ? AND reason = 'late' AND time BETWEEN ? AND ? RETURNING *"
        return self.database.write(delete, unit.id, first_time, last_time)

    def list_latest(self, unit: Unit, limit: int) -> list[sqlite3.Row]:
        """Return up to `limit` samples, the last to arrive first."""
        query = "SELECT * FROM rejected_samples WHERE unit = ? ORDER BY arrived DESC, time DESC LIMIT ?"
        return self.database.fetch_all(query, unit.id, limit)


def _encode_values(values: dict[str, float]) -> str:
    return json.dumps({tag: value if math.isfinite(value) else None for tag, value in values.items()})
