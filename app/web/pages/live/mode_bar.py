"""The bar above the charts that shows the operating mode and online learning. It is hidden for a model with neither."""

from typing import Any

from dash import Input, Output, State, dcc, html, no_update

from plantmap.app.plant.common.formatting import STATE_SYMBOLS
from plantmap.app.plant.monitoring import learning
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.auth import access
from plantmap.app.web.components.forms import build_button
from plantmap.app.web.framework.callback_registry import action, callback, get_workspace

LEARNING_LABELS = {
    "off": "off",
    "waiting": "on from the next good sample",
    "on": "on",
    "suspended": f"{STATE_SYMBOLS['fault']} suspended: the trained model alarms too often, so this may be a slow fault",
}


def layout() -> html.Div:
    is_engineer = access.has_role("engineer")
    switch: dict[str, Any] = {"role": "switch", "aria-checked": "false"}
    controls = [
        build_button(
            "Online learning",
            "learning-switch",
            disabled=not is_engineer,
            title="Follows slow, healthy change. Switching it off forgets what it has learned.",
            **switch,
        ),
        html.Span(id="learning-status", role="status"),
        build_button(
            "Resume",
            "learning-resume",
            hidden=True,
            disabled=not is_engineer,
            title="Start learning again from the trained model, once the cause is dealt with",
        ),
        None if is_engineer else html.Span("Only an engineer can change this.", className="hint"),
    ]
    parts = [
        html.Span(id="mode-now", role="status"),
        html.Span(id="mode-transition", className="badge", role="status"),
        html.Div(controls, id="learning", className="row", hidden=True),
        dcc.Store("mode-bar-state"),
    ]
    return html.Div(parts, id="strip", hidden=True)


def get_state(unit: Unit, mode: str | None, transition: str) -> dict[str, Any]:
    """Return the data of the `mode-bar-state` store. It changes rarely, so the plots' poller updates it.

    `mode` is None for a model without modes, and empty for a sample that was not scored. `transition` is the mode
    that `unit` may be changing to, or empty.
    """
    status = learning.get_learning_status(get_workspace(), unit) if learning.can_learn(get_workspace(), unit) else None
    return {"mode": mode, "transition": transition, "learning": status}


@callback(
    "viewer",
    Output("strip", "hidden"),
    Output("mode-now", "children"),
    Output("mode-transition", "children"),
    Output("learning", "hidden"),
    Output("learning-switch", "aria-checked"),
    Output("learning-status", "children"),
    Output("learning-status", "className"),
    Output("learning-resume", "hidden"),
    Input("mode-bar-state", "data"),
)
def draw_mode_bar(state: dict[str, Any] | None) -> Any:
    if state is None:
        return no_update
    mode, transition, status = state["mode"], state["transition"], state["learning"]
    return (
        mode is None and status is None,
        None if mode is None else ["Running in ", html.Strong(mode)] if mode else "No mode",
        f"→ possibly moving to {transition}" if transition else None,
        status is None,
        "false" if status in (None, "off") else "true",
        LEARNING_LABELS.get(status),
        "state is-fault" if status == "suspended" else "",
        status != "suspended",
    )


@action(
    "engineer", Input("learning-switch", "n_clicks"), State("learning-switch", "aria-checked"), State("unit", "data")
)
def switch_learning(_: int, aria_checked: str, unit_name: str) -> None:
    learning.switch_learning(
        get_workspace(), get_workspace().units.get(unit_name), aria_checked != "true", access.get_actor()
    )


@action("engineer", Input("learning-resume", "n_clicks"), State("unit", "data"))
def resume_learning(_: int, unit_name: str) -> None:
    learning.resume_learning(get_workspace(), get_workspace().units.get(unit_name), access.get_actor())
