"""The list of annotations made on Live, and the advice for each state."""

from typing import Any

import dash_bootstrap_components as dbc
from dash import ALL, Input, Output, State, dcc, html, no_update, set_props

from plantmap.app.plant.common.formatting import format_datetime
from plantmap.app.plant.storage.annotations import Annotation
from plantmap.app.plant.storage.jobs import TrainingRequest
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.training import teaching
from plantmap.app.plant.training.training_data import get_annotation_ids
from plantmap.app.web.auth import access
from plantmap.app.web.components.elements import (
    append_digests,
    build_card,
    build_dropdown,
    build_field,
    build_hint,
    get_clicked_id,
    update_if_changed,
)
from plantmap.app.web.components.form_merge import merge_form_values
from plantmap.app.web.components.forms import (
    build_button,
    build_button_group,
    build_error_line,
    disable_while_running,
    disable_without_role,
    format_count,
    launch_job,
    record_audit,
    show_errors_in,
    trigger_store,
)
from plantmap.app.web.framework.callback_registry import action, build_poller, callback, get_workspace, polled
from plantmap.core.exploration.labelling import FAULT
from plantmap.core.states import SHUT_DOWN, UNKNOWN


def layout() -> html.Section:
    stores = [dcc.Store("lessons-sent", data={}), dcc.Store("lessons-changed"), build_poller("lessons-poller", 2)]
    return build_card("Lessons from Live", build_error_line("lessons-problem"), html.Div(id="lessons"), *stores)


def build_advice_card(unit: Unit) -> html.Section:
    model_states = model.states[1:] if (model := get_workspace().versions.try_load_model(unit)) else ()
    annotated_states = [
        annotation.name for annotation in get_workspace().annotations.list_for_unit(unit) if annotation.kind == FAULT
    ]
    states = list(dict.fromkeys([*model_states, *annotated_states, UNKNOWN, SHUT_DOWN]))
    text = dbc.Textarea(
        id="advice-text", placeholder="What should the operator do?", disabled=not access.has_role("engineer")
    )
    save = build_button("Save", "save-advice", **disable_without_role("engineer"))
    return build_card(
        "Advice for operators",
        build_field("State", build_dropdown("advice-state", states, states[0])),
        build_field("Advice", text),
        dcc.Store("advice-loaded"),
        html.Div(
            [build_button_group("advice-buttons", save), html.Span(id="advice-saved", className="hint", role="status")],
            className="row",
        ),
        build_error_line("advice-problem"),
    )


@polled(
    "viewer",
    "lessons-poller",
    [Output("lessons", "children"), Output("lessons-sent", "data")],
    Input("lessons-changed", "data"),
    State("unit", "data"),
    State("lessons-sent", "data"),
)
def refresh_annotations(_: int, _changed: Any, unit_name: str, sent: dict[str, str]) -> Any:
    if (unit := get_workspace().units.find(unit_name)) is None:
        return no_update
    annotations, versions = (
        get_workspace().annotations.list_for_unit(unit, include_withdrawn=True),
        get_workspace().versions.list_for_unit(unit),
    )
    first_versions = {
        annotation: version.number for version in reversed(versions) for annotation in get_annotation_ids(version.data)
    }
    active_ids = next(
        (get_annotation_ids(version.data) for version in versions if version.number == unit.version), set()
    )
    requests = [job.request for job in get_workspace().jobs.list_open() if isinstance(job.request, TrainingRequest)]
    pending_ids = get_annotation_ids([entry for request in requests for entry in request.data])
    rows = [
        _build_annotation_row(
            annotation, annotation.id in active_ids, first_versions.get(annotation.id), annotation.id in pending_ids
        )
        for annotation in reversed(annotations)
        if annotation.status != "withdrawn" or annotation.id in active_ids
    ]
    empty = build_hint("None yet. On Live, choose “Teach this episode” while the unit is not normal.")
    return append_digests([update_if_changed(sent, "lessons", rows or empty)], sent)


def _build_annotation_row(annotation: Annotation, is_active: bool, version: int | None, is_pending: bool) -> html.Div:
    if is_pending and not version:
        status_text, button_labels = "Being trained", ("", "")
    elif annotation.status == "proposed":
        status_text, button_labels = f"Proposed by {annotation.author}", ("Accept and train", "Reject")
    elif annotation.status == "withdrawn":
        status_text, button_labels = "Withdrawn, but still in the active version", ("Train without it", "")
    elif is_active or version:
        status_text = "In the active version" if is_active else f"In version {version}, which is not active"
        button_labels = ("", "Withdraw")
    else:
        status_text, button_labels = "Accepted, and in no version yet", ("Train", "Withdraw")
    buttons = [
        build_button(label, {id_key: annotation.id}, **disable_without_role("engineer"))
        for id_key, label in zip(("accept-lesson", "withdraw-lesson"), button_labels, strict=True)
        if label
    ]
    parts = [
        html.Strong(f"{'Fault' if annotation.kind == FAULT else 'Normal'}: {annotation.name}"),
        build_hint(
            f"{format_count(annotation.row_count, 'sample')} from {format_datetime(annotation.first)}. {status_text}."
        ),
        html.P(f"Advice: {annotation.advice}") if annotation.advice and annotation.status == "proposed" else None,
        html.Div(buttons, className="row small"),
    ]
    return html.Div(parts, className="entry")


@action(
    "engineer",
    Input({"accept-lesson": ALL}, "n_clicks"),
    Input({"withdraw-lesson": ALL}, "n_clicks"),
    State("unit", "data"),
)
def review_annotation(_accept: list[int | None], _withdraw: list[int | None], unit_name: str) -> None:
    unit, button = get_workspace().units.get(unit_name), get_clicked_id()
    for annotation in get_workspace().annotations.list_for_unit(unit, include_withdrawn=True):
        if button == {"withdraw-lesson": annotation.id} and annotation.status != "withdrawn":
            teaching.withdraw_annotation(get_workspace(), annotation)
            record_audit(f"Withdrew the lesson {annotation.name}", unit_name)
            trigger_store("lessons-changed")
        elif button == {"accept-lesson": annotation.id}:
            with show_errors_in("lessons-problem"):
                trigger_store("lessons-changed")
                if annotation.status == "proposed":
                    job = teaching.teach_annotation(get_workspace(), unit, annotation, access.get_actor())
                    record_audit(f"Taught the lesson {annotation.name}", unit_name)
                else:
                    job = teaching.queue_retraining(get_workspace(), unit, access.get_actor())
                if job:
                    launch_job(job)


@callback(
    "viewer",
    Output("advice-text", "value"),
    Output("advice-loaded", "data"),
    Output("advice-saved", "children"),
    Input("advice-state", "value"),
    State("unit", "data"),
    running=disable_while_running("advice-buttons"),
)
def show_advice(state: str, unit_name: str) -> tuple[str, str, str]:
    text = get_workspace().advice.get(get_workspace().units.get(unit_name), state)
    return text, text, ""


@action(
    "engineer",
    Input("save-advice", "n_clicks"),
    State("advice-state", "value"),
    State("advice-text", "value"),
    State("advice-loaded", "data"),
    State("unit", "data"),
)
def save_advice(_: int, state: str, text: str, loaded_text: str, unit_name: str) -> None:
    unit, advice = get_workspace().units.get(unit_name), get_workspace().advice
    with show_errors_in("advice-problem"), get_workspace().database.transaction():
        values = ({"advice": each} for each in (loaded_text, text, advice.get(unit, state)))
        advice.set(unit, state, merge_form_values(*values)["advice"])
        set_props("advice-loaded", {"data": advice.get(unit, state)})
        set_props("advice-text", {"value": advice.get(unit, state)})
        record_audit(f"Changed the advice for {state}", unit_name)
        set_props("advice-saved", {"children": "Saved. Live shows it at once."})
