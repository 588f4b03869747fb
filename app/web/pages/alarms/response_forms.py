"""The controls that give the chosen alarm a verdict, a comment, an owner or a shelf."""

import time
from typing import Any

from dash import ALL, Input, Output, State, dcc, html, no_update

from plantmap.app.plant.alarms import responses
from plantmap.app.plant.common.clock import parse_time
from plantmap.app.plant.common.formatting import format_server_time
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.web.auth import access
from plantmap.app.web.components.alarms import request_refresh
from plantmap.app.web.components.elements import get_clicked_id
from plantmap.app.web.components.forms import (
    build_button,
    build_error_line,
    build_form,
    build_input,
    disable_without_role,
    show_errors_in,
)
from plantmap.app.web.components.teaching_link import build_teaching_url
from plantmap.app.web.framework.callback_registry import action, get_workspace
from plantmap.app.web.pages.alarms.open_list import POLLERS
from plantmap.core.alarms import PROCESS

DEFAULT_SHELVE_SECONDS = 3600


def layout(alarm: Alarm) -> html.Div:
    forms = [
        # Dash keeps a draft for each value of `persistence`, so one that is left returns with its own alarm.
        _build_field_form("Comment", "comment", "Add", "add-comment", persistence=alarm.id, persistence_type="memory"),
        _build_field_form("Owner", "owner", "Assign", "assign", placeholder=access.get_actor()),
        _build_field_form(
            "Shelve until", "shelve-until", "Shelve", "shelve", format_server_time(time.time() + DEFAULT_SHELVE_SECONDS)
        ),
    ]
    return html.Div([*forms, build_error_line("chosen-problem")], id="chosen-controls", className="stack")


def _build_field_form(label: str, input_id: str, text: str, button_id: str, value: str = "", **attributes: Any) -> Any:
    return build_form(
        html.Label(label, htmlFor=input_id),
        build_input(input_id, value, disabled=not access.has_role("operator"), **attributes),
        build_button(text, button_id, submit=True, **disable_without_role("operator")),
        className="row",
    )


def _build_verdict_button(verdict: str, *, is_chosen: bool) -> Any:
    attributes: dict[str, Any] = disable_without_role("operator") | {"aria-pressed": str(is_chosen).lower()}
    return build_button(verdict.capitalize(), {"verdict": verdict}, primary=is_chosen, **attributes)


def build_verdict_controls(alarm: Alarm) -> list[Any]:
    """Return the verdict buttons of `alarm`, and once it has a verdict the offer to teach its episode."""
    buttons = [_build_verdict_button(verdict, is_chosen=verdict == alarm.verdict) for verdict in responses.VERDICTS]
    label = html.Span("Verdict", id="verdict-label")
    group: dict[str, Any] = {"role": "group", "aria-labelledby": "verdict-label"}
    controls: list[Any] = [html.Div([label, *buttons], className="row", **group)]
    if alarm.verdict and alarm.kind == PROCESS and access.has_role("operator"):
        text = "Teach this episode as a fault" if alarm.verdict == "real" else "Teach this episode as normal"
        controls.append(dcc.Link(text, build_teaching_url(alarm), id="teach-alarm"))
    return controls


@action("operator", Input({"verdict": ALL}, "n_clicks"), State("alarm-chosen", "data"))
def set_chosen_alarm_verdict(_: list[int], alarm_id: int) -> None:
    if button_id := get_clicked_id():
        responses.set_alarm_verdict(get_workspace(), alarm_id, access.get_actor(), button_id["verdict"])
        request_refresh(*POLLERS)


@action(
    "operator",
    Output("comment", "value"),
    Input("add-comment", "n_clicks"),
    State("comment", "value"),
    State("alarm-chosen", "data"),
)
def add_comment(_: int, text: str | None, alarm_id: int) -> Any:
    with show_errors_in("chosen-problem"):
        responses.add_comment(get_workspace(), alarm_id, access.get_actor(), text or "")
        request_refresh(*POLLERS)
        return ""
    return no_update


@action("operator", Input("assign", "n_clicks"), State("owner", "value"), State("alarm-chosen", "data"))
def assign_chosen_alarm(_: int, owner: str | None, alarm_id: int) -> None:
    """Assign alarm `alarm_id` to `owner`, or to the current user if that is blank."""
    with show_errors_in("chosen-problem"):
        actor = access.get_actor()
        responses.assign_alarm(get_workspace(), alarm_id, actor, (owner or "").strip() or actor)
        request_refresh(*POLLERS)


@action("operator", Input("shelve", "n_clicks"), State("shelve-until", "value"), State("alarm-chosen", "data"))
def shelve_chosen_alarm(_: int, until: str | None, alarm_id: int) -> None:
    with show_errors_in("chosen-problem"):
        responses.shelve_alarm(get_workspace(), alarm_id, access.get_actor(), parse_time(until or "") / 1e6)
        request_refresh(*POLLERS)
