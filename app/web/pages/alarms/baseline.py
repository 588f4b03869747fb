"""A unit's current baseline: its drifted tags, and the controls to accept them, to relearn tags and to undo."""

from typing import Any

from dash import ALL, Input, Output, State, dcc, html, no_update

from plantmap.app.plant.common.formatting import format_offset, format_server_time
from plantmap.app.plant.monitoring.baseline import find_undoable_change, get_baseline_revision, request_baseline_change
from plantmap.app.plant.storage.baselines import ACCEPT, RELEARN, UNDO, BaselineChange
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.auth import access
from plantmap.app.web.components.alarms import build_baseline_button, request_displayed_change, request_refresh
from plantmap.app.web.components.elements import (
    append_digests,
    build_card,
    build_field,
    build_hint,
    build_table,
    get_clicked_id,
    update_if_changed,
)
from plantmap.app.web.components.forms import (
    build_button,
    build_error_line,
    build_form,
    disable_without_role,
    show_errors_in,
)
from plantmap.app.web.components.tag_links import build_tag_link
from plantmap.app.web.framework.callback_registry import action, build_poller, get_workspace, polled
from plantmap.core.common.formatting import format_list

_CHANGE_TEXTS = {ACCEPT: "accepted", RELEARN: "reported maintenance on", UNDO: "undid the change to"}


def layout(unit: Unit) -> Any:
    if (model := get_workspace().versions.try_load_model(unit)) is None:
        return None
    title = f"Baseline of {unit.name}"
    if not model.settings.adaptive:
        hint = "This model has a fixed baseline. A newly trained one follows seasons and ageing."
        return build_card(title, build_hint(hint), id="baseline")
    options: Any = [
        {"value": tag, "label": f"{tag} ({model.descriptions[tag]})" if model.descriptions.get(tag) else tag}
        for tag in model.monitored
    ]
    tag_picker = dcc.Dropdown(options, [], id="relearn-tags", multi=True, disabled=not access.has_role("engineer"))
    return build_card(
        title,
        html.Div(id="drifted-tags", className="stack"),
        html.Div(id="baseline-change", className="row", role="status"),
        build_form(
            build_field("Tags that maintenance changed", tag_picker),
            build_button(
                "Maintenance done: relearn these tags", "relearn", submit=True, **disable_without_role("engineer")
            ),
        ),
        build_error_line("baseline-problem"),
        dcc.Store("baseline-revision"),
        dcc.Store("baseline-sent", data={}),
        build_poller("baseline-poller", 2),
        id="baseline",
    )


@polled(
    "viewer",
    "baseline-poller",
    [
        Output("drifted-tags", "children"),
        Output("baseline-change", "children"),
        Output("baseline-revision", "data"),
        Output("baseline-sent", "data"),
    ],
    State("unit", "data"),
    State("baseline-sent", "data"),
)
def refresh_baseline(_: int, unit_name: str, sent: dict[str, str]) -> list[Any]:
    unit = get_workspace().units.get(unit_name)
    parts = {
        "drift": _build_drift_table(unit),
        "change": _build_latest_change(unit),
        "revision": get_baseline_revision(get_workspace(), unit),
    }
    return append_digests([update_if_changed(sent, *part) for part in parts.items()], sent)


def _build_drift_table(unit: Unit) -> list[Any]:
    if not (drift := get_workspace().drifts.get(unit)):
        return [build_hint("No tag has drifted from its trained or accepted level.")]
    rows = [
        [
            build_tag_link(unit.name, item.tag),
            format_offset(item),
            "Step" if item.is_shifted else "Drift",
            build_baseline_button("Accept", "accept-tag", unit, ACCEPT, [item.tag], title=f"Accept {item.tag}"),
        ]
        for item in drift
    ]
    accept_all = build_baseline_button(
        "Accept all shown", "change-baseline", unit, ACCEPT, [item.tag for item in drift]
    )
    return [html.Div(build_table(["Tag", "Offset", "Cause", ""], rows), className="scrolling"), accept_all]


def format_baseline_change(change: BaselineChange) -> str:
    action_text = f"{_CHANGE_TEXTS[change.action]} {format_list(change.tags)}"
    return f"{change.actor} {action_text} at {format_server_time(change.recorded_at)}"


def _build_latest_change(unit: Unit) -> list[Any]:
    change = get_workspace().baseline_changes.find_latest(unit)
    if change is None or change.version != unit.version:
        return []
    text = f"{format_baseline_change(change)}."
    if change.time in (None, get_workspace().scores.get_last_scored_time(unit)):
        text = f"{text} It applies from the next sample."
    can_undo = find_undoable_change(get_workspace(), unit)
    return [html.P(text), build_baseline_button("Undo", "change-baseline", unit, UNDO, []) if can_undo else None]


@action("engineer", Input({"accept-tag": ALL}, "n_clicks"), Input({"change-baseline": ALL}, "n_clicks"))
def change_baseline(*_: list[int]) -> None:
    if button_id := get_clicked_id():
        with show_errors_in("baseline-problem"):
            request_displayed_change(button_id)
        request_refresh("baseline-poller")


@action(
    "engineer",
    Output("relearn-tags", "value"),
    Input("relearn", "n_clicks"),
    State("relearn-tags", "value"),
    State("baseline-revision", "data"),
    State("unit", "data"),
)
def relearn_tags(_: int, tags: list[str] | None, revision: str, unit_name: str) -> Any:
    with show_errors_in("baseline-problem"):
        unit = get_workspace().units.get(unit_name)
        request_baseline_change(get_workspace(), unit, RELEARN, tags or [], access.get_actor(), revision)
        request_refresh("baseline-poller")
        return []
    return no_update
