"""The interface that the webhook and the notification routes share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import ClassVar

from plantmap.app.plant.common.clock import to_utc_datetime
from plantmap.app.plant.storage.outbox import QueuedEntry
from plantmap.app.plant.storage.units import Unit
from plantmap.core.alarms import CONNECTION
from plantmap.core.common.formatting import format_list

TIMEOUT_SECONDS = 10
MISSING_URL = "Its address is not in this workspace, as after restoring a backup without secrets."


class Destination(ABC):
    """A receiver of messages. Each `send` method returns None, or a failure text that contains no credentials."""

    max_batch_size: ClassVar[int]  # journal entries in one message
    min_interval_seconds: ClassVar[float]  # between messages; the entries of a flood accumulate meanwhile

    route_id: int
    name: str

    @property
    @abstractmethod
    def has_url(self) -> bool:
        """False after restoring a backup without secrets."""

    @abstractmethod
    def accepts(self, unit: Unit, entry: QueuedEntry) -> bool:
        """Return whether the journal `entry` of an alarm of `unit` is to be sent here."""

    @abstractmethod
    def send_entries(self, entries: Sequence[QueuedEntry]) -> str | None:
        """Send the journal `entries` as one message."""

    @abstractmethod
    def send_notice(self, event: str, text: str) -> str | None:
        """Send `text` about Plantmap itself. `event` is "test", "failed" or "recovered"."""


def get_entry_tags(entry: QueuedEntry) -> list[str]:
    return entry.tags.split("|") if entry.tags else []


def get_entry_time(entry: QueuedEntry) -> datetime:
    """Return the UTC time of the sample that caused the journal `entry`, or else of its recording."""
    return to_utc_datetime(entry.time) if entry.time else datetime.fromtimestamp(entry.recorded_at, UTC)


def format_entry(entry: QueuedEntry) -> str:
    """Format the journal `entry`, as in "reactor 2: fouling (high priority), alarm raised"."""
    units = format_list([entry.unit, *get_entry_tags(entry)]) if entry.kind == CONNECTION else entry.unit
    summary = f"{units}: {entry.state} ({entry.priority} priority), {'past ' * entry.is_past}alarm {entry.change}"
    return f"{summary} ({entry.text})" if entry.kind == "drift" and entry.text else summary
