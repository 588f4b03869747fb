"""Queues journal entries on disk, and retries them until their destination accepts them."""

import time

from plantmap.app.plant.common.roles import SYSTEM_ACTOR
from plantmap.app.plant.notifications.destination import Destination
from plantmap.app.plant.notifications.routes import RouteDestination
from plantmap.app.plant.notifications.webhook import get_webhook
from plantmap.app.plant.sources import SOURCES
from plantmap.app.plant.storage.outbox import QueuedEntry
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.formatting import format_list

FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 2, 300
MAX_MESSAGE_AGE_SECONDS = 86400


def list_destinations(workspace: Workspace) -> list[Destination]:
    """Return the webhook of `workspace`, if it has one, and its notification routes.

    A restored backup has none until an engineer resumes it, because the original may still be running.
    """
    return [] if workspace.settings.get("restored_copy") else _list_configured_destinations(workspace)


def _list_configured_destinations(workspace: Workspace) -> list[Destination]:
    routes = [RouteDestination(workspace, route) for route in workspace.notification_routes.list_all()]
    return [webhook, *routes] if (webhook := get_webhook(workspace)) else [*routes]


def describe_disabled_destinations(workspace: Workspace) -> str:
    """Return a notice that names the destinations that a restore of `workspace` has disabled, or "" if none."""
    destinations = _list_configured_destinations(workspace)
    cause = "this is a restored copy. An engineer can resume it on the Sources page."
    if not workspace.settings.get("restored_copy"):
        destinations = [destination for destination in destinations if not destination.has_url]
        cause = "the backup that was restored had no secrets. An engineer must set each address on the Alarms page."
    names = [destination.name for destination in destinations]
    return f"Alarms are not sent to {format_list(names)}: {cause}" if names else ""


def queue_message(workspace: Workspace, unit: Unit, entry_id: int) -> None:
    """Queue journal entry `entry_id`, unless `unit` is simulated or replayed."""
    is_plant_data = unit.source in SOURCES and not SOURCES[unit.source].badge
    if is_plant_data and (row := workspace.journal.find_entry(entry_id)):
        entry = QueuedEntry.model_validate(dict(row))
        for destination in list_destinations(workspace):
            if destination.accepts(unit, entry):
                workspace.outbox.add(destination.route_id, entry)


class MessageSender:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._next_send_times: dict[int, float] = {}  # monotonic clock, by route id

    def send_due_messages(self) -> bool:
        """Send one message to each destination that has one due. Return whether any left its queue."""
        results = [self._send_batch(destination) for destination in list_destinations(self._workspace)]
        return any(results)

    def _send_batch(self, destination: Destination) -> bool:
        workspace, route_id = self._workspace, destination.route_id
        if time.monotonic() < self._next_send_times.get(route_id, 0):
            return False
        messages = workspace.outbox.list_due(route_id, destination.max_batch_size)
        entries = [message.entry for message in messages]
        if not entries:
            return False
        # Postpone before sending: on a full disk this raises, which avoids sending what cannot be dequeued.
        attempt_count = max(message.attempt_count for message in messages)
        delay = min(FIRST_RETRY_SECONDS * 2 ** min(attempt_count, 20), MAX_RETRY_SECONDS)
        with workspace.database.transaction():
            for entry in entries:
                workspace.outbox.postpone(route_id, entry.id, time.time() + delay)
        failure = destination.send_entries(entries)
        # After a failure the whole destination pauses, which leaves time for the others between its timeouts.
        pause = FIRST_RETRY_SECONDS if failure else destination.min_interval_seconds
        self._next_send_times[route_id] = time.monotonic() + pause
        with workspace.database.transaction():
            for entry in entries:
                if failure and time.time() - entry.recorded_at < MAX_MESSAGE_AGE_SECONDS:
                    workspace.outbox.record_failure(route_id, entry.id, failure)
                    continue
                if failure and workspace.alarms.find(entry.alarm):
                    note = f"{destination.name}, tried for a day. {failure}"
                    workspace.journal.add(entry.alarm, SYSTEM_ACTOR, "not delivered", note)
                workspace.outbox.remove(route_id, entry.id)
        return not failure
