"""Applies the alarm rules to stored units: each event changes an alarm, the journal and the notification queue."""

from collections.abc import Callable

from plantmap.app.plant.common.formatting import format_drift
from plantmap.app.plant.common.roles import SYSTEM_ACTOR
from plantmap.app.plant.common.scores import split_tags
from plantmap.app.plant.notifications.delivery import queue_message
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.journal import UNSHELVED, WHILE_SHELVED
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.alarms import CLEARED, DRIFT, PROCESS, RAISED, AlarmEvent, AlarmStateMachine

_OUTGROWN = "it is no longer the condition that was shelved"


def advance_alarm_state(
    workspace: Workspace, unit: Unit, step: Callable[[AlarmStateMachine], list[AlarmEvent]]
) -> None:
    """Apply `step` to the alarm state machine of `unit`, and store the events that it returns, in one transaction."""
    with workspace.alarm_settings.edit_state_machine(unit) as state_machine:
        for event in step(state_machine):
            _apply_event(workspace, unit, event)
        if peak_indices := state_machine.get_peak_indices():
            for alarm in workspace.alarms.list_active(unit, PROCESS):
                _release_if_outgrown(workspace, unit, workspace.alarms.set_peak_index(alarm, peak_indices[alarm.key]))


def raise_past_alarm(
    workspace: Workspace,
    unit: Unit,
    *,
    kind: str,
    state: str,
    priority: str,
    tags: str,
    began: int,
    raised: int,
    cleared: int,
    peak_index: float | None = None,
) -> None:
    """Store an ended alarm from late history of `unit`, with one notification. The live state is unchanged."""
    event = AlarmEvent(RAISED, kind, raised, began, state, tags, priority, peak_index=peak_index)
    with workspace.database.transaction():
        alarm = _attach_shelf(workspace, unit, workspace.alarms.add(unit, event, cleared))
        _record_change(workspace, unit, workspace.alarms.clear(alarm, cleared), RAISED, raised)


def end_alarms(workspace: Workspace, unit: Unit, reason: str) -> None:
    """Clear the active alarms of `unit`, which is no longer monitored for `reason`, at its newest score.

    The state machine restarts, so a condition that still holds when monitoring resumes raises a new alarm.
    """
    with workspace.database.transaction():
        timestamp = workspace.scores.get_last_scored_time(unit)
        for active in workspace.alarms.list_active(unit):
            alarm = workspace.alarms.clear(active, timestamp)
            _record_change(workspace, unit, alarm, CLEARED, alarm.cleared, reason)
            workspace.audit.record(SYSTEM_ACTOR, f"Alarm {alarm.id} ({alarm.state}): cleared, {reason}", unit.name)
        workspace.alarm_settings.delete_state_machine(unit)


def end_alarms_of_paused_units(workspace: Workspace) -> None:
    """End the alarms of each paused unit, once the samples that it had received are scored."""
    for unit in workspace.units.list_all():
        if unit.paused and workspace.alarms.list_active(unit):
            with workspace.database.transaction():
                is_scoring = unit.id in workspace.scores.find_unscored_units()
                if (current := workspace.units.find(unit.name)) and current.paused and not is_scoring:
                    end_alarms(workspace, unit, "unit paused")


def announce_entry(workspace: Workspace, unit: Unit, alarm: Alarm, entry_id: int) -> None:
    """Queue the notification of the journal entry `entry_id` of `alarm`."""
    queue_message(workspace, unit, entry_id)
    workspace.alarms.mark_announced(alarm)


def _apply_event(workspace: Workspace, unit: Unit, event: AlarmEvent) -> None:
    alarms = workspace.alarms
    if event.change == RAISED:
        alarm = _attach_shelf(workspace, unit, alarms.add(unit, event))
    else:
        (alarm,) = (active for active in alarms.list_active(unit, event.kind) if active.key == event.key)
        alarm = alarms.set_peak_index(alarm, event.peak_index)
        if event.change == CLEARED:
            alarm = alarms.clear(_release_if_outgrown(workspace, unit, alarm), event.time)
        else:
            alarm = _release_if_outgrown(workspace, unit, alarms.update(alarm, event))
    drift = workspace.drifts.get(unit) if event.kind == DRIFT and event.change != CLEARED else []
    note = ", ".join(format_drift(item) for item in drift if item.tag in alarm.tags)
    _record_change(workspace, unit, alarm, event.change, event.time, note)


def _record_change(
    workspace: Workspace, unit: Unit, alarm: Alarm, change: str, timestamp: int | None, note: str = ""
) -> None:
    """Journal `change` of `alarm`. A shelved alarm is silent, except for the clearing of one that was announced."""
    text = ", ".join(filter(None, [note, WHILE_SHELVED if alarm.shelved_until else ""]))
    is_silent = alarm.shelved_until or _is_repeated_drift(workspace, alarm, change)
    entry_id = workspace.journal.add(alarm.id, SYSTEM_ACTOR, change, text, timestamp)
    if not is_silent or (change == CLEARED and alarm.is_announced):
        announce_entry(workspace, unit, alarm, entry_id)


def _is_repeated_drift(workspace: Workspace, alarm: Alarm, change: str) -> bool:
    """Return whether `change` names no tag that is new to the advisory `alarm`. Tags near the limit fluctuate."""
    if alarm.kind != DRIFT or change in (RAISED, CLEARED):
        return False
    entries = workspace.journal.list_for_alarm(alarm.id)
    return set(alarm.tags) <= {tag for entry in entries for tag in split_tags(entry["tags"])}


def _attach_shelf(workspace: Workspace, unit: Unit, alarm: Alarm) -> Alarm:
    """Put the new `alarm` on a shelf that covers it.

    A shelf holds one active alarm. A second one with the same diagnosis is a worsening of the first.
    """
    occupied_ids = {active.shelf for active in workspace.alarms.list_active(unit) if not alarm.is_past}
    for shelf in workspace.shelves.list_in_force(unit.id):
        if shelf.id not in occupied_ids and shelf.covers(alarm):
            return workspace.alarms.set_shelf(alarm, shelf.id)
    return alarm


def _release_if_outgrown(workspace: Workspace, unit: Unit, alarm: Alarm) -> Alarm:
    """Take `alarm` off a shelf that no longer covers it."""
    if not (alarm.shelved_until and (shelf := workspace.shelves.find(alarm.shelf))) or shelf.covers(alarm):
        return alarm
    workspace.alarms.reset_acknowledgement(alarm)
    announce_entry(workspace, unit, alarm, workspace.journal.add(alarm.id, SYSTEM_ACTOR, UNSHELVED, _OUTGROWN))
    return workspace.alarms.set_shelf(alarm, None)
