"""The dialog on Live that turns an episode into an annotation.

The `episode` store holds the timestamps of the first and last sample drawn, the tags, and the `default_ranges` by kind
of annotation.
"""

from typing import Any

import dash_bootstrap_components as dbc
import numpy as np
from dash import ALL, Input, Output, State, dcc, html, no_update, set_props

from plantmap.app.figures import style
from plantmap.app.figures.history import Lane, build_history_trends, format_lane_title, get_dragged_rows
from plantmap.app.plant.common.clock import MICROSECONDS_PER_SECOND
from plantmap.app.plant.common.formatting import format_datetime
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.training import teaching
from plantmap.app.plant.training.row_times import Span, is_date_alone, resolve_time_range
from plantmap.app.plant.training.sample_history import get_sample_extent
from plantmap.app.web.auth import access
from plantmap.app.web.components.address import (
    build_address_writer,
    encode_address_parameters,
    get_address_output,
    get_address_parameter,
)
from plantmap.app.web.components.dialogs import build_close_button, build_modal, show_toast
from plantmap.app.web.components.elements import (
    build_error_message,
    build_field,
    build_graph,
    build_hint,
    build_url,
    get_clicked_id,
)
from plantmap.app.web.components.forms import (
    build_button,
    build_button_group,
    build_error_line,
    build_form,
    build_input,
    disable_while_running,
    format_count,
    launch_job,
    record_audit,
    show_errors_in,
)
from plantmap.app.web.components.selection import resolve_selection
from plantmap.app.web.components.teaching_link import TEACH_PARAMETER
from plantmap.app.web.framework.callback_registry import action, callback, get_workspace
from plantmap.core.common.errors import InputError
from plantmap.core.exploration.labelling import FAULT, MODE
from plantmap.core.history import History

_MARGIN_ROWS = 60
_LANE_COUNT = 3

_STEADY_STATE_HINT = (
    "Teach only settled running. If the change to it is included, faults that look like that change are missed."
)
_NAME_LABELS = {FAULT: "Name of the fault", MODE: "Name of this way of running, such as a feed, season or throughput"}


def layout(unit: Unit) -> Any:
    """Return the dialog, which is open if the address names an alarm of `unit` to teach."""
    content, alarm_id = None, get_address_parameter(TEACH_PARAMETER) or ""
    alarm = get_workspace().alarms.find(int(alarm_id)) if alarm_id.isdecimal() and len(alarm_id) < 19 else None
    if alarm and alarm.unit == unit.id and access.has_role("operator"):
        try:
            kind = MODE if alarm.verdict in ("nuisance", "planned") else FAULT
            span = teaching.find_alarm_episode(get_workspace(), unit, alarm)
            content = _build_dialog(unit, _describe_episode(unit, span, list(alarm.tags)), kind)
        except InputError as error:
            content = [build_error_message(error)]
    body = html.Div(content, id="teach-content", className="form")
    modal = build_modal(
        "teaching", _format_title(unit), body, size="lg", className="teaching", is_open=content is not None
    )
    return html.Div([modal, build_address_writer("teach-address")], hidden=True)


@action("viewer", get_address_output("teach-address"), Input("teaching", "is_open"))
def clear_address(_: bool) -> str:
    """Remove the alarm from the address, so that a reload does not open the dialog again."""
    return encode_address_parameters({TEACH_PARAMETER: None})


@action(
    "operator",
    Output("teaching", "children"),  # as an Output, unlike with `set_props`, new components get their initial callbacks
    Output("teaching", "is_open"),
    Input({"teach": ALL}, "n_clicks"),
    State("selection", "data"),
    State("viewed-time", "data"),
    State("unit", "data"),
)
def open_dialog(_: list[int | None], selection: dict[str, int] | None, viewed_time: int | None, unit_name: str) -> Any:
    unit = get_workspace().units.get(unit_name)
    if get_clicked_id() and (point := resolve_selection(get_workspace(), unit, selection, viewed_time)) and point.score:
        span = teaching.find_episode(get_workspace(), unit, point.score["time"])
        episode = _describe_episode(unit, span, [suspect.tag for suspect in point.explanation.suspects])
        body = html.Div(_build_dialog(unit, episode, FAULT), id="teach-content", className="form")
        return build_modal("teaching", _format_title(unit), body).children, True
    return no_update, no_update


def _format_title(unit: Unit) -> str:
    return f"Teach {unit.name} this episode"


def _describe_episode(unit: Unit, span: Span, suspects: list[str]) -> dict[str, Any]:
    """Return the data of the `episode` store for the timestamps `span`."""
    model = get_workspace().versions.load_model(unit)
    margin = _MARGIN_ROWS * round((model.period or 1) * MICROSECONDS_PER_SECOND)
    spans = {FAULT: span, MODE: teaching.find_steady_span(get_workspace(), unit, *span)}
    return {
        "first": span[0] - margin,
        "last": min(span[1] + margin, get_workspace().scores.get_last_scored_time(unit)),
        "tags": list(dict.fromkeys([*(tag for tag in suspects if tag in model.tags), *model.monitored]))[:_LANE_COUNT],
        "default_ranges": {kind: [format_datetime(end) for end in each] for kind, each in spans.items()},
    }


def _build_dialog(unit: Unit, episode: dict[str, Any], kind: str) -> list[Any]:
    start, end = episode["default_ranges"][kind]
    blocker = teaching.get_retraining_blocker(get_workspace(), unit)
    is_engineer = access.has_role("engineer")
    kinds: Any = [{"value": FAULT, "label": "This is a fault"}, {"value": MODE, "label": "This is normal"}]
    time_range = [
        html.Label("From", htmlFor="teach-from"),
        build_input("teach-from", start, debounce=True),
        html.Label("to", htmlFor="teach-to"),
        build_input("teach-to", end, debounce=True),
        html.Span(id="teach-rows", className="hint", role="status"),
    ]
    name_input = build_input("teach-name", autofocus=True)
    advice = dbc.Textarea(id="teach-advice", placeholder="What should the operator do next time?")
    button_text = "Propose" if not is_engineer else "Keep the lesson" if blocker else "Train a new version"
    hint = "Nothing changes until an engineer has seen the backtest and activates the new version."
    buttons = [
        build_button_group("teach-buttons", build_button(button_text, "teach", primary=True, submit=True)),
        build_close_button("Close", "teaching", "close-teaching"),
    ]
    form = build_form(
        dcc.RadioItems(kinds, kind, id="teach-kind", className="list choices"),
        html.Div([html.Label(id="teach-name-label", htmlFor="teach-name"), name_input], className="field"),
        html.Div(build_field("Advice, shown once the new version is activated", advice), id="teach-advice-field"),
        html.Div(build_hint(_STEADY_STATE_HINT), id="teach-settled", hidden=True),
        build_error_line("teach-problem"),
        html.Div([*buttons, build_hint(blocker or hint)], className="row"),
    )
    return [
        html.Div(build_graph("teach-trends", style.build_empty_figure()), className="plot"),
        html.Div(time_range, className="row wrapping"),
        form,
        dcc.Store("episode", data=episode),
    ]


def _read_episode_samples(unit_name: str, episode: dict[str, Any]) -> History:
    unit, max_count = get_workspace().units.get(unit_name), 2 * teaching.MAX_ROWS
    return teaching.read_samples(get_workspace(), unit, episode["first"], episode["last"], max_count)


def _parse_time_range(unit_name: str, start: str | None, end: str | None) -> Span:
    """Return the timestamps from `start` to `end`. A date alone in `start`, without an `end`, is that day."""
    start = (start or "").strip()
    if not start or not (end := (end or "").strip() or start * is_date_alone(start)):
        raise InputError("Enter both times, or drag across the trends.")
    extent = get_sample_extent(get_workspace(), get_workspace().units.get(unit_name))
    return resolve_time_range(start, end, extent or (0, 0))


@callback(
    "operator",
    Output("teach-trends", "figure"),
    Output("teach-rows", "children"),
    Input("teach-from", "value"),
    Input("teach-to", "value"),
    Input("episode", "data"),  # Dash skips the first call if the callback that fills the fields leaves both unchanged
    State("unit", "data"),
)
def draw_episode(start: str, end: str, episode: dict[str, Any], unit_name: str) -> tuple[Any, str]:
    try:
        first, last = _parse_time_range(unit_name, start, end)
    except InputError as error:
        return no_update, str(error)
    samples = _read_episode_samples(unit_name, episode)
    timestamps = np.asarray(samples.microseconds)
    model = get_workspace().versions.load_model(get_workspace().units.get(unit_name))
    titles = {tag: format_lane_title(tag, model.descriptions, model.units) for tag in episode["tags"]}
    lanes = [Lane(titles[tag], samples.values[:, samples.tags.index(tag)]) for tag in episode["tags"]]
    is_selected = (first <= timestamps) & (timestamps <= last)
    figure = build_history_trends(
        lanes,
        0,
        lambda rows: [format_datetime(timestamp) for timestamp in timestamps[rows].tolist()],
        is_selected,
        timestamps[:0],
    )
    return (
        figure,
        f"{format_count(int(is_selected.sum()), 'sample')} shaded. Drag across the trends to change the stretch.",
    )


@action(
    "operator",
    Input("teach-trends", "selectedData"),
    State("episode", "data"),
    State("unit", "data"),
    running=disable_while_running("teach-buttons"),
)
def select_range_by_drag(selected: dict[str, Any] | None, episode: dict[str, Any], unit_name: str) -> None:
    timestamps = np.asarray(_read_episode_samples(unit_name, episode).microseconds)
    if span := get_dragged_rows(selected, len(timestamps)):
        set_props("teach-from", {"value": format_datetime(int(timestamps[span[0]]))})
        set_props("teach-to", {"value": format_datetime(int(timestamps[span[1] - 1]))})


@callback(
    "operator",
    Output("teach-name-label", "children"),
    Output("teach-advice-field", "hidden"),
    Output("teach-settled", "hidden"),
    Output("teach-from", "value"),
    Output("teach-to", "value"),
    Input("teach-kind", "value"),
    State("teach-from", "value"),
    State("teach-to", "value"),
    State("episode", "data"),
    running=disable_while_running("teach-buttons"),
)
def update_form_for_kind(kind: str, start: str, end: str, episode: dict[str, Any]) -> tuple[Any, ...]:
    """Show the fields for `kind`, and its default range unless the user has edited `start` or `end`."""
    default_ranges = episode["default_ranges"]
    is_other_default = [start, end] in default_ranges.values() and [start, end] != default_ranges[kind]
    time_range = default_ranges[kind] if is_other_default else [no_update] * 2  # a write would overwrite typing
    return _NAME_LABELS[kind], kind != FAULT, kind == FAULT, *time_range


@action(
    "operator",
    Input("teach", "n_clicks"),
    *(State(f"teach-{part}", "value") for part in ("from", "to", "kind", "name", "advice")),
    State("unit", "data"),
)
def teach(_: int, start: str, end: str, kind: str, annotation_name: str, advice: str, unit_name: str) -> None:
    unit, actor = get_workspace().units.get(unit_name), access.get_actor()
    with show_errors_in("teach-problem"):
        kind, advice = (FAULT, advice) if kind == FAULT else (MODE, "")
        annotation = teaching.propose_annotation(
            get_workspace(), unit, _parse_time_range(unit_name, start, end), kind, annotation_name, advice, actor
        )
        if not access.has_role("engineer"):
            record_audit(f"Proposed the lesson {annotation.name}", unit_name)
            show_toast(f"An engineer will find “{annotation.name}” on the Models page, and can train on it.")
            set_props("teaching", {"is_open": False})
            return
        record_audit(f"Taught the lesson {annotation.name}", unit_name)
        if job := teaching.teach_annotation(get_workspace(), unit, annotation, actor):
            launch_job(job)
        set_props("address", {"href": build_url("/models", unit_name)})
