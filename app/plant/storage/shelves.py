"""Shelves, each of which silences one alarm and its recurrences until a given time."""

import time
from dataclasses import dataclass
from typing import Any

from plantmap.app.plant.common.scores import split_tags
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.database import LATEST, Table, decode_row
from plantmap.core.alarms import PRIORITIES, PROCESS
from plantmap.core.states import UNKNOWN

MAX_PEAK_RATIO = 9  # the index is a square, so this is a deviation three times as large
_LEADING_SUSPECTS = 3


@dataclass(frozen=True)
class Shelf:
    """The diagnosis fields are those of `alarm` when it was shelved."""

    id: int
    unit: int
    unit_name: str
    alarm: int
    kind: str
    state: str
    tags: tuple[str, ...]
    priority: str
    peak_index: float | None
    actor: str
    until: float  # server time, in seconds

    def covers(self, alarm: Alarm) -> bool:
        """Return whether `alarm` is the shelved condition, and no worse than when it was shelved."""
        is_more_urgent = PRIORITIES.index(alarm.priority) > PRIORITIES.index(self.priority)
        if (alarm.kind, alarm.state) != (self.kind, self.state) or is_more_urgent:
            return False
        if alarm.kind != PROCESS:
            return set(alarm.tags) <= set(self.tags)
        # The state machine raises a further alarm if the shelved alarm itself worsens.
        is_recurrence = alarm.id != self.alarm
        if is_recurrence and self.peak_index and (alarm.peak_index or 0) > MAX_PEAK_RATIO * self.peak_index:
            return False
        # The leading suspects of one episode often change rank.
        leading_tags = alarm.tags[: _LEADING_SUSPECTS if alarm.shelf == self.id else 1]
        return alarm.state != UNKNOWN or set(self.tags[:1]) <= set(leading_tags)


class ShelfTable(Table):
    def find(self, shelf_id: int | None) -> Shelf | None:
        return next(iter(self._select("shelves.id = ?", shelf_id)), None) if abs(shelf_id or 0) < LATEST else None

    def list_in_force(self, unit_id: int | None = None) -> list[Shelf]:
        """Return the unexpired shelves of `unit_id`, or of all units, in order of expiry."""
        return self._select("unit = coalesce(?, unit) AND until > ? ORDER BY until", unit_id, time.time())

    def list_expired(self) -> list[Shelf]:
        return self._select("until <= ?", time.time())

    def put(self, alarm: Alarm, actor: str, until: float) -> Shelf:
        """Shelve `alarm` as `actor` until the server time `until`, replacing the shelf that covers it."""
        shelf_id = alarm.shelf if alarm.shelved_until else None
        diagnosis = alarm.kind, alarm.state, "|".join(alarm.tags), alarm.priority, alarm.peak_index
        replace = "REPLACE INTO shelves VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id"
        (row,) = self.database.write(replace, shelf_id, alarm.unit, alarm.id, *diagnosis, actor, until)
        return self._select("shelves.id = ?", row["id"])[0]

    def remove(self, shelf: Shelf) -> None:
        self.database.write("DELETE FROM shelves WHERE id = ?", shelf.id)

    def _select(self, where: str, *values: Any) -> list[Shelf]:
        query = f"SELECT shelves.*, name AS unit_name FROM shelves JOIN units ON units.id = unit WHERE {where}"
        return [
            Shelf(**decode_row(row, tags=split_tags(row["tags"]))) for row in self.database.fetch_all(query, *values)
        ]
