"""Operators' responses to alarms. Each is idempotent, durable, journalled and audited."""

import time

from plantmap.app.plant.alarms.processing import announce_entry
from plantmap.app.plant.common.formatting import format_server_time
from plantmap.app.plant.common.roles import SYSTEM_ACTOR
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.journal import (
    ACKNOWLEDGED,
    ASSIGNED,
    COMMENTED,
    JUDGED,
    SHELVED,
    UNSHELVED,
)
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError

VERDICTS = ("real", "nuisance", "planned")
MAX_COMMENT_LENGTH, MAX_OWNER_LENGTH = 2000, 60
MAX_SHELF_DAYS = 31
REPEATED_COMMENT_SECONDS = 10  # an identical comment within this time is a repeated submission


def acknowledge_alarm(workspace: Workspace, alarm_id: int, actor: str, revision: int | None = None) -> bool:
    """Acknowledge alarm `alarm_id` as `actor`, and return whether that changed it.

    `revision` is the one that `actor` saw. An alarm that has widened or risen in priority since stays unacknowledged.
    """
    with workspace.database.transaction():
        alarm = workspace.alarms.get(alarm_id)
        if alarm.acknowledged or revision not in (None, alarm.revision):
            return False
        workspace.alarms.set_acknowledged(alarm, actor)
        _record_response(workspace, alarm, actor, ACKNOWLEDGED)
    return True


def add_comment(workspace: Workspace, alarm_id: int, actor: str, text: str) -> None:
    if not 0 < len(text := text.strip()) <= MAX_COMMENT_LENGTH:
        raise InputError(f"A comment must have 1 to {MAX_COMMENT_LENGTH:,} characters, got {len(text):,}.")
    with workspace.database.transaction():
        alarm = workspace.alarms.get(alarm_id)
        if not any(
            (entry["actor"], entry["text"]) == (actor, text)
            and time.time() - entry["recorded_at"] < REPEATED_COMMENT_SECONDS
            for entry in workspace.alarms.list_comments(alarm_id)
        ):
            _record_response(workspace, alarm, actor, COMMENTED, text)


def assign_alarm(workspace: Workspace, alarm_id: int, actor: str, owner: str) -> None:
    """Make `owner`, a person or a team, responsible for alarm `alarm_id`. An empty `owner` removes the assignment."""
    if len(owner := " ".join(owner.split())) > MAX_OWNER_LENGTH:
        raise InputError(f"An owner must have at most {MAX_OWNER_LENGTH} characters, got {len(owner):,}.")
    with workspace.database.transaction():
        if (alarm := workspace.alarms.get(alarm_id)).owner != (owner or None):
            workspace.alarms.set_owner(alarm, owner or None)
            _record_response(workspace, alarm, actor, ASSIGNED, f"to {owner or 'nobody'}")


def set_alarm_verdict(workspace: Workspace, alarm_id: int, actor: str, verdict: str) -> None:
    """Give alarm `alarm_id` the `verdict`, one of VERDICTS."""
    if verdict not in VERDICTS:
        raise InputError(f"verdict must be 'real', 'nuisance' or 'planned', got {verdict!r}.")
    with workspace.database.transaction():
        if (alarm := workspace.alarms.get(alarm_id)).verdict != verdict:
            workspace.alarms.set_verdict(alarm, verdict)
            _record_response(workspace, alarm, actor, JUDGED, verdict)


def shelve_alarm(workspace: Workspace, alarm_id: int, actor: str, until: float) -> None:
    """Silence alarm `alarm_id` and its recurrences until the server time `until`, in seconds."""
    if not 0 < until - time.time() <= MAX_SHELF_DAYS * 86400:
        raise InputError(f"Choose a time in the next {MAX_SHELF_DAYS} days.")
    with workspace.database.transaction():
        if (alarm := workspace.alarms.get(alarm_id)).shelved_until == until:
            return
        shelf = workspace.shelves.put(alarm, actor, until)
        workspace.alarms.set_shelf(alarm, shelf.id)
        # Alarms that overlapped `alarm` are other faults, or its worsening.
        for other in workspace.alarms.list_open(workspace.units.get(alarm.unit_name)):
            is_recurrence = other.unit == alarm.unit and not _are_overlapping(alarm, other)
            if is_recurrence and other.shelved_until is None and shelf.covers(other):
                workspace.alarms.set_shelf(other, shelf.id)
        _record_response(workspace, alarm, actor, SHELVED, f"until {format_server_time(until)}")


def lift_shelf(workspace: Workspace, shelf_id: int, actor: str) -> None:
    """Remove shelf `shelf_id`, if it exists, as `actor`. An active alarm that it silenced is announced."""
    with workspace.database.transaction():
        if (shelf := workspace.shelves.find(shelf_id)) is None:
            return
        workspace.shelves.remove(shelf)
        unit = workspace.units.get(shelf.unit_name)
        silenced = [alarm for alarm in workspace.alarms.list_active(unit) if alarm.shelf == shelf.id]
        for alarm in silenced:
            announce_entry(workspace, unit, alarm, _record_response(workspace, alarm, actor, UNSHELVED))
        if not silenced:
            _record_response(workspace, workspace.alarms.get(shelf.alarm), actor, UNSHELVED)


def expire_shelves(workspace: Workspace) -> None:
    """Lift the expired shelves, for the journal and the notifications. Queries already ignore them."""
    for shelf in workspace.shelves.list_expired():
        lift_shelf(workspace, shelf.id, SYSTEM_ACTOR)


def _are_overlapping(first: Alarm, second: Alarm) -> bool:
    earlier, later = sorted((first, second), key=lambda alarm: (alarm.raised, alarm.id))
    return earlier.cleared is None or earlier.cleared > later.raised


def _record_response(workspace: Workspace, alarm: Alarm, actor: str, change: str, text: str = "") -> int:
    """Write to the journal, and to the audit trail, which outlives the unit. Return the journal entry's id."""
    workspace.audit.record(actor, f"Alarm {alarm.id} ({alarm.state}): {change}", alarm.unit_name)
    return workspace.journal.add(alarm.id, actor, change, text)
