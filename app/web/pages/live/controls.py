"""The controls of a simulated or replayed unit, which every screen shares."""

import secrets
from typing import Any

from dash import Input, Output, State, ctx, dcc, html, no_update

from plantmap.app.plant.sources import SOURCES
from plantmap.app.plant.sources.demo import get_simulator_class
from plantmap.app.plant.sources.paced import SPEEDS, get_speed
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.auth import access
from plantmap.app.web.components.elements import build_dropdown, build_hidden_label
from plantmap.app.web.components.forms import build_button, record_audit
from plantmap.app.web.framework.callback_registry import action, build_poller, get_workspace, polled

# `refresh_controls` writes the revision together with the values, which tells its changes from the user's.
_SETTER_DEPENDENCIES = Input("controls-revision", "data"), State("unit", "data")


def layout(unit: Unit) -> html.Div | None:
    if unit.source not in ("demo", "replay"):
        return None
    title = "Simulator" if unit.source == "demo" else f"Replay of {unit.config['name']}"
    if not access.has_role("operator"):
        return _build_panel(f"{title}: only an operator or engineer can drive it")
    speeds = [{"value": speed, "label": f"{speed} samples/s" if speed > 1 else "1 sample/s"} for speed in SPEEDS]
    faults = _build_fault_options(unit) if unit.source == "demo" else []
    modes = list(get_simulator_class(unit).modes) if unit.source == "demo" else []
    return _build_panel(
        title,
        html.Span("Dates shifted", id="replay-notice", className="badge", hidden=True),
        *_build_control("Inject a fault", "fault", faults, unit.controls.get("fault")),
        build_button("Clear", "clear-fault", title="Clear the fault", hidden=not faults),
        *_build_control("Mode", "mode", modes, unit.controls.get("mode")),
        *_build_control("Speed", "speed", speeds, get_speed(unit)),
        dcc.Store("controls-revision", data=unit.controls.get("revision")),
        build_poller("controls-poller", 1.5),
    )


def _build_panel(title: str, *controls: Any) -> html.Div:
    return html.Div([html.Span(title, className="hint"), *controls], id="controls", role="group")


def _build_control(label: str, name: str, options: list[Any], value: Any) -> list[Any]:
    """Return the dropdown `name` and its `label`. Without `options` it is hidden, as `refresh_controls` needs it."""
    parts = [build_hidden_label(label, name), build_dropdown(name, options, value, placeholder=label)]
    return parts if options else [html.Div(parts, hidden=True)]


def _build_fault_options(unit: Unit) -> list[Any]:
    faults = get_simulator_class(unit).faults
    has_taught_faults = any(fault.taught for fault in faults.values())
    return [
        {
            "value": name,
            "label": name + (" (untaught)" if has_taught_faults and not fault.taught else ""),
            "title": fault.description,
        }
        for name, fault in faults.items()
    ]


@polled(
    "operator",
    "controls-poller",
    [
        *(Output(name, "value") for name in ("speed", "fault", "mode")),
        Output("controls-revision", "data"),
        Output("replay-notice", "hidden"),
        Output("replay-notice", "title"),
    ],
    State("controls-revision", "data"),
    State("unit", "data"),
    # With these, assets/renderer_hooks.js drops a response that would undo a choice made in the meantime.
    *(State(name, "value") for name in ("speed", "fault", "mode")),
)
def refresh_controls(_: int, shown_revision: str | None, unit_name: str, *_shown_values: Any) -> list[Any]:
    unit = get_workspace().units.get(unit_name)
    revision = unit.controls.get("revision")
    values = [get_speed(unit), unit.controls.get("fault"), unit.controls.get("mode"), revision]
    notice = " ".join(SOURCES[unit.source]().list_notices(unit)) if unit.source else ""
    return [*([no_update] * len(values) if revision == shown_revision else values), not notice, notice]


def _is_user_change() -> bool:
    return "controls-revision.data" not in ctx.triggered_prop_ids


def _apply_controls(unit: Unit, audit_text: str, **controls: Any) -> None:
    with get_workspace().database.transaction():
        get_workspace().units.set_controls(unit, revision=secrets.token_hex(4), **controls)
        record_audit(audit_text, unit.name)


@action("operator", Input("speed", "value"), *_SETTER_DEPENDENCIES)
def set_speed(speed: int, _: str | None, unit_name: str) -> None:
    if _is_user_change() and speed in SPEEDS:
        _apply_controls(get_workspace().units.get(unit_name), f"Set the speed to {speed} samples/s", speed=speed)


@action("operator", Input("fault", "value"), *_SETTER_DEPENDENCIES)
def set_fault(fault: str | None, _: str | None, unit_name: str) -> None:
    unit = get_workspace().units.get(unit_name)
    if _is_user_change() and fault in get_simulator_class(unit).faults:
        _apply_controls(unit, f"Injected the simulated fault {fault}", fault=fault)


@action(
    "operator", Output("fault", "value", allow_duplicate=True), Input("clear-fault", "n_clicks"), State("unit", "data")
)
def clear_fault(_: int, unit_name: str) -> None:
    _apply_controls(get_workspace().units.get(unit_name), "Cleared the simulated fault", fault=None)


@action("operator", Input("mode", "value"), *_SETTER_DEPENDENCIES)
def set_mode(mode: str, _: str | None, unit_name: str) -> None:
    unit = get_workspace().units.get(unit_name)
    if _is_user_change() and mode in get_simulator_class(unit).modes:
        _apply_controls(unit, f"Set the simulated mode to {mode}", mode=mode)
