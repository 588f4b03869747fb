"""Rows that are inserted into the gaps of a unit's history, and the queue of those that have no score yet."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from plantmap.app.plant.common.scores import StateInterval
from plantmap.app.plant.storage.database import Database, Table
from plantmap.app.plant.storage.samples import SampleTable
from plantmap.app.plant.storage.units import Unit
from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.states import UNKNOWN


class BackfillTable(Table):
    def __init__(self, database: Database, samples: SampleTable) -> None:
        super().__init__(database)
        self._samples = samples

    def insert_rows(self, unit: Unit, times: Ints, tags: Sequence[str], values: Floats) -> None:
        """Store `values` (rows, tags) at `times`, where `unit` has no rows, and queue them for scoring."""
        with self.database.transaction() as connection:
            self._samples.insert(unit, times, tags, values)
            connection.executemany(
                "REPLACE INTO unscored_backfill VALUES (?, ?)", ((unit.id, timestamp) for timestamp in times.tolist())
            )

    def list_unit_ids(self) -> set[int]:
        """Return the ids of the units that have queued rows."""
        query = "SELECT id FROM units WHERE EXISTS (SELECT 1 FROM unscored_backfill WHERE unit = units.id)"
        return {row["id"] for row in self.database.fetch_all(query)}

    def list_queued_times(self, unit: Unit, last_time: int, limit: int) -> list[int]:
        """Return the times of the first `limit` queued rows up to `last_time`."""
        query = "SELECT time FROM unscored_backfill WHERE unit = ? AND time <= ? ORDER BY time LIMIT ?"
        return [row["time"] for row in self.database.fetch_all(query, unit.id, last_time, limit)]

    def dequeue(self, unit: Unit, times: Sequence[int]) -> None:
        delete = "DELETE FROM unscored_backfill WHERE unit = ? AND time IN (SELECT value FROM json_each(?))"
        self.database.write(delete, unit.id, json.dumps(times))

    def replace_state_intervals(self, unit: Unit, intervals: Sequence[StateInterval]) -> None:
        """Store the ordered `intervals` in place of those that start within their span."""
        rows = [(unit.id, item.first, item.last, item.state, item.kind, item.watched) for item in intervals]
        with self.database.transaction() as connection:
            delete = "DELETE FROM state_intervals WHERE unit = ? AND first BETWEEN ? AND ?"
            connection.execute(delete, (unit.id, intervals[0].first, intervals[-1].last))
            connection.executemany("INSERT INTO state_intervals VALUES (?, ?, ?, ?, ?, ?)", rows)

    def extend_past_alarm(self, alarm_id: int, episode: Mapping[str, Any]) -> None:
        """Widen the past alarm `alarm_id` to the times and the peak of `episode`. A diagnosis replaces `unknown`."""
        update = """UPDATE alarms SET began = min(began, :began), raised = min(raised, :raised),
                        cleared = max(cleared, :cleared), peak_index = max(peak_index, :peak_index),
                        state = iif(state = :unknown, :state, state),
                        priority = iif(:priority = 'high' OR priority = 'low', :priority, priority)
                    WHERE id = :id AND is_past"""
        with self.database.transaction() as connection:
            connection.execute(update, {"peak_index": None, **episode, "id": alarm_id, "unknown": UNKNOWN})
