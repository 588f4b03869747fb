"""Journal entries that are queued for delivery, with one queue for each route."""

import time
from typing import NamedTuple

from pydantic import BaseModel

from plantmap.app.plant.storage.database import Table

WEBHOOK_ROUTE_ID = 0


class QueuedEntry(BaseModel, frozen=True):
    """The copy of a journal entry that a message is built from. The field names are stored."""

    id: int
    alarm: int
    unit: str
    kind: str
    change: str
    state: str
    priority: str
    tags: str  # joined by "|"
    text: str
    time: int | None  # of the sample, in microseconds
    recorded_at: float
    is_past: bool = False


class DueMessage(NamedTuple):
    entry: QueuedEntry
    attempt_count: int


class OutboxTable(Table):
    def add(self, route_id: int, entry: QueuedEntry) -> None:
        insert = "INSERT INTO outbox (route, entry, alarm, content) VALUES (?, ?, ?, ?)"
        self.database.write(insert, route_id, entry.id, entry.alarm, entry.model_dump_json())

    def list_due(self, route_id: int, limit: int) -> list[DueMessage]:
        """Return up to `limit` due messages of route `route_id`, in the order of each alarm's journal.

        A message that awaits a retry holds back the later ones of its alarm, but no other alarm's.
        """
        query = """SELECT * FROM outbox AS message
                   WHERE route = ?1 AND due <= ?2 AND NOT EXISTS (
                       SELECT 1 FROM outbox
                       WHERE route = ?1 AND alarm = message.alarm AND entry < message.entry AND due > ?2)
                   ORDER BY entry LIMIT ?3"""
        rows = self.database.fetch_all(query, route_id, time.time(), limit)
        return [DueMessage(QueuedEntry.model_validate_json(row["content"]), row["attempts"]) for row in rows]

    def postpone(self, route_id: int, entry_id: int, due: float) -> None:
        update = "UPDATE outbox SET attempts = attempts + 1, due = ? WHERE route = ? AND entry = ?"
        self.database.write(update, due, route_id, entry_id)

    def record_failure(self, route_id: int, entry_id: int, failure: str) -> None:
        self.database.write("UPDATE outbox SET failure = ? WHERE route = ? AND entry = ?", failure, route_id, entry_id)

    def remove(self, route_id: int, entry_id: int) -> None:
        self.database.write("DELETE FROM outbox WHERE route = ? AND entry = ?", route_id, entry_id)

    def reset_retry_times(self, route_id: int) -> None:
        self.database.write("UPDATE outbox SET due = 0, attempts = 0 WHERE route = ?", route_id)

    def clear(self, route_id: int) -> None:
        self.database.write("DELETE FROM outbox WHERE route = ?", route_id)

    def get_backlog(self, route_id: int) -> tuple[int, str | None]:
        """Return the number of messages queued for route `route_id`, and a failure message if a delivery has failed."""
        count, failure = self.database.fetch_all("SELECT count(*), max(failure) FROM outbox WHERE route = ?", route_id)[
            0
        ]
        return count, failure
