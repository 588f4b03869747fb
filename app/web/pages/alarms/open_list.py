"""The alarms that are active or unacknowledged, and the shelves in force."""

from typing import Any

from dash import ALL, Input, Output, State, dcc, html

from plantmap.app.plant.alarms.responses import lift_shelf
from plantmap.app.plant.common.formatting import format_server_time, format_time
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.shelves import Shelf
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.auth import access
from plantmap.app.web.components.address import (
    build_address_writer,
    encode_address_parameters,
    get_address_output,
    get_address_parameter,
)
from plantmap.app.web.components.alarms import (
    OPERATOR_ROLE_HINT,
    acknowledge_displayed_alarms,
    build_acknowledge_button,
    build_alarm_url,
    build_priority_badge,
    format_alarm_status,
    format_alarm_tags,
    format_alarm_title,
    request_refresh,
    resolve_scope,
)
from plantmap.app.web.components.elements import (
    append_digests,
    build_hint,
    build_table,
    build_url,
    get_clicked_id,
    update_if_changed,
)
from plantmap.app.web.components.forms import build_button, disable_without_role
from plantmap.app.web.framework.callback_registry import action, build_poller, get_workspace, polled
from plantmap.core.alarms import PROCESS
from plantmap.core.common.formatting import format_list
from plantmap.core.states import UNKNOWN

MAX_LISTED_ALARMS = 30
POLLERS = "open-poller", "chosen-poller", "journal-poller"


def get_initial_scope(unit: Unit | None) -> str:
    """Return the scope in the address of the page that is being opened for `unit`."""
    return "unit" if unit and get_address_parameter("scope") == "unit" else "all"


def layout(unit: Unit | None) -> html.Section:
    scopes: Any = [
        {"value": "all", "label": "All units"},
        {"value": "unit", "label": unit.name if unit else "This unit", "disabled": unit is None},
    ]
    toolbar = [
        html.H2("Open alarms"),
        dcc.RadioItems(scopes, get_initial_scope(unit), id="alarm-scope", className="switch"),
        html.Div(id="acknowledge-shown"),
    ]
    return html.Section(
        [
            html.Div(toolbar, className="toolbar"),
            html.Div(id="open-alarms"),
            html.Div(id="shelves", className="stack"),
            None if access.has_role("operator") else build_hint(OPERATOR_ROLE_HINT),
            build_address_writer("scope-address"),
            dcc.Store("open-sent", data={}),
            build_poller("open-poller", 1),
        ],
        id="open-card",
        className="card",
    )


@action("viewer", get_address_output("scope-address"), Input("alarm-scope", "value"))
def write_scope_to_address(scope: str) -> str:
    return encode_address_parameters({"scope": scope if scope == "unit" else None})


@polled(
    "viewer",
    "open-poller",
    [
        Output("open-alarms", "children"),
        Output("acknowledge-shown", "children"),
        Output("shelves", "children"),
        Output("open-sent", "data"),
    ],
    Input("alarm-scope", "value"),
    State("unit", "data"),
    State("open-sent", "data"),
)
def refresh_open_alarms(_: int, scope: str, unit_name: str | None, sent: dict[str, Any]) -> list[Any]:
    unit = resolve_scope(scope, unit_name)
    alarms = get_workspace().alarms.list_open(unit, MAX_LISTED_ALARMS + 1)
    shown = alarms[:MAX_LISTED_ALARMS]
    headings = ["", "Unit", "Alarm", "Affected", "Raised", "Status", ""]
    content: list[Any] = [build_table(headings, [_build_alarm_row(alarm, unit) for alarm in shown])]
    if len(alarms) > MAX_LISTED_ALARMS:
        content.append(build_hint(f"These are the {MAX_LISTED_ALARMS} most pressing; more follow."))
    shelves = get_workspace().shelves.list_in_force(unit.id if unit else None)
    shelf_rows = [_build_shelf_row(shelf, unit) for shelf in shelves]
    shelf_table = build_table(["Unit", "Alarm", "Covers", "Until", "Shelved by", ""], shelf_rows)
    parts = {
        "list": content if shown else build_hint("No alarm is open."),
        "button": build_acknowledge_button("Acknowledge all shown", "acknowledge-shown", shown),
        "shelves": [html.H3("Shelves in force"), shelf_table] if shelf_rows else [],
    }
    return append_digests([update_if_changed(sent, *part) for part in parts.items()], sent)


def _build_alarm_row(alarm: Alarm, scope_unit: Unit | None) -> list[Any]:
    url = build_alarm_url(alarm.unit_name, alarm.id, scope_unit)
    return [
        build_priority_badge(alarm),
        dcc.Link(alarm.unit_name, build_url("/live", alarm.unit_name)),
        dcc.Link(format_alarm_title(alarm.state, alarm.tags), url, className="alarm-link"),
        format_alarm_tags(alarm),
        format_time(alarm.raised),
        format_alarm_status(alarm) + (f"; owner: {alarm.owner}" if alarm.owner else ""),
        build_acknowledge_button("Acknowledge", "acknowledge-row", [alarm]),
    ]


def _build_shelf_row(shelf: Shelf, scope_unit: Unit | None) -> list[Any]:
    url = build_alarm_url(shelf.unit_name, shelf.alarm, scope_unit)
    covered_tags = shelf.tags if shelf.kind != PROCESS else shelf.tags[: shelf.state == UNKNOWN]
    return [
        shelf.unit_name,
        dcc.Link(format_alarm_title(shelf.state, shelf.tags), url, className="alarm-link"),
        format_list(covered_tags),
        format_server_time(shelf.until),
        shelf.actor,
        build_button("Lift", {"lift-shelf": shelf.id}, **disable_without_role("operator")),
    ]


@action("operator", Input({"acknowledge-row": ALL}, "n_clicks"), Input({"acknowledge-shown": ALL}, "n_clicks"))
def acknowledge_in_list(*_: list[int]) -> None:
    if button_id := get_clicked_id():
        acknowledge_displayed_alarms(button_id)
        request_refresh(*POLLERS)


@action("operator", Input({"lift-shelf": ALL}, "n_clicks"))
def lift_listed_shelf(_: list[int]) -> None:
    if button_id := get_clicked_id():
        lift_shelf(get_workspace(), button_id["lift-shelf"], access.get_actor())
        request_refresh(*POLLERS)
