"""Alarm components and actions shared by the Alarms and Live pages."""

import json
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from dash import html, set_props

from plantmap.app.plant.alarms.responses import acknowledge_alarm
from plantmap.app.plant.common.formatting import format_drift, format_server_time, format_state
from plantmap.app.plant.monitoring.baseline import get_baseline_revision, request_baseline_change
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.auth import access
from plantmap.app.web.components.forms import build_button, disable_without_role
from plantmap.app.web.framework.callback_registry import get_workspace
from plantmap.core.alarms import DRIFT
from plantmap.core.common.formatting import format_list
from plantmap.core.model.stream import TagDrift
from plantmap.core.states import NO_DATA

OPERATOR_ROLE_HINT = "Only operators and engineers may respond to alarms."
# Priority is shown by symbol as well as by colour.
PRIORITY_SYMBOLS = {"high": "!!!", "medium": "!!", "low": "!"}


def format_alarm_title(state: str, tags: Sequence[str] = ()) -> str:
    """Return the title of an alarm in `state`. For lost data, `tags` are the other affected units."""
    if state == NO_DATA:
        return f"Data lost on {len(tags) + 1} units" if tags else "Data lost"
    return "Drift advisory" if state == DRIFT else format_state(state)


def format_alarm_status(alarm: Alarm) -> str:
    """Return whether `alarm` is active, cleared, past or shelved, and who acknowledged it."""
    condition = "Past" if alarm.is_past else "Active" if alarm.cleared is None else "Cleared"
    if alarm.shelved_until:
        return f"{condition}, shelved until {format_server_time(alarm.shelved_until)}"
    if alarm.acknowledged_by:
        return f"{condition}, acknowledged by {alarm.acknowledged_by}"
    if alarm.kind == DRIFT:
        return condition
    return f"{condition}, {'unacknowledged' if alarm.acknowledged is None else 'was shelved'}"


def list_alarm_drift(alarm: Alarm) -> list[TagDrift]:
    """Return the current offsets of the tags of `alarm` if it is an active drift advisory, and otherwise none."""
    is_active_advisory = alarm.kind == DRIFT and alarm.cleared is None
    return get_workspace().drifts.get(get_workspace().units.get(alarm.unit_name)) if is_active_advisory else []


def format_alarm_tags(alarm: Alarm, max_count: int = 2) -> str:
    """Return the first `max_count` tags of `alarm`, with the offsets of `list_alarm_drift`."""
    return format_list([format_drift(item) for item in list_alarm_drift(alarm)] or alarm.tags, max_count)


def build_priority_badge(alarm: Alarm) -> html.Span:
    if alarm.kind == DRIFT:
        return html.Span("i", className="priority is-advisory", title="Advisory")
    class_name = f"priority is-{alarm.priority}" + (" is-waiting" if alarm.needs_attention else "")
    return html.Span(
        PRIORITY_SYMBOLS[alarm.priority], className=class_name, title=f"{alarm.priority.capitalize()} priority"
    )


def build_alarm_url(unit_name: str, alarm_id: int, scope_unit: Unit | None = None, **parameters: Any) -> str:
    """Return the URL of alarm `alarm_id` of `unit_name`. With `scope_unit`, the page lists only that unit's alarms."""
    query = {"unit": unit_name} | ({"unit": scope_unit.name, "scope": "unit"} if scope_unit else {})
    return f"/alarms?{urlencode(query | {key: value for key, value in parameters.items() if value})}&alarm={alarm_id}"


def resolve_scope(scope: str, unit_name: str | None) -> Unit | None:
    """Return the unit `unit_name` if `scope` is "unit", or None for all units."""
    return get_workspace().units.get(unit_name) if scope == "unit" else None


def build_acknowledge_button(text: str, id_key: str, alarms: Sequence[Alarm], **attributes: Any) -> Any:
    """Return a button for those of `alarms` that need attention, or None if none does.

    Its id maps `id_key` to their ids and revisions, so that a click applies to exactly what was displayed with it.
    """
    revisions = [[alarm.id, alarm.revision] for alarm in alarms if alarm.needs_attention]
    attributes |= disable_without_role("operator")
    return build_button(text, {id_key: json.dumps(revisions)}, **attributes) if revisions else None


def acknowledge_displayed_alarms(button_id: dict[str, str]) -> None:
    """Acknowledge the alarms of `button_id`, from `build_acknowledge_button`, as the current user."""
    (revisions,) = button_id.values()
    with get_workspace().database.transaction():
        for alarm_id, revision in json.loads(revisions):
            acknowledge_alarm(get_workspace(), alarm_id, access.get_actor(), revision)


def build_baseline_button(
    text: str, id_key: str, unit: Unit, action: str, tags: Sequence[str], **attributes: Any
) -> Any:
    """Return a button for the baseline `action` on `tags` of `unit`. Its id maps `id_key` to that request."""
    request = [unit.name, action, sorted(tags), get_baseline_revision(get_workspace(), unit)]
    return build_button(text, {id_key: json.dumps(request)}, **attributes | disable_without_role("engineer"))


def request_displayed_change(button_id: dict[str, str]) -> None:
    """Request the baseline change of `button_id`, from `build_baseline_button`, as the current user."""
    ((unit_name, action, tags, revision),) = map(json.loads, button_id.values())
    unit = get_workspace().units.get(unit_name)
    request_baseline_change(get_workspace(), unit, action, tags, access.get_actor(), revision)


def request_refresh(*pollers: str) -> None:
    """Trigger the callbacks of `pollers` without waiting for their next tick."""
    for name in pollers:
        set_props(name, {"n_clicks": -time.time()})
