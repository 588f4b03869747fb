"""The form that starts a backtest, and the unit's event log."""

from typing import Any
from urllib.parse import quote

from dash import ALL, Input, Output, State, dcc, html

from plantmap.app.plant.storage.jobs import BacktestOptions, BacktestRequest
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.training.event_logs import load_events
from plantmap.app.plant.training.row_times import find_row_range, resolve_time_range
from plantmap.app.plant.training.sample_history import get_sample_extent
from plantmap.app.plant.training.training_data import find_test_upload
from plantmap.app.plant.training.upload_reader import require_history
from plantmap.app.web.auth.access import get_actor
from plantmap.app.web.components.elements import (
    build_card,
    build_dropdown,
    build_error_message,
    build_field,
    build_hint,
    build_upload_options,
    get_clicked_id,
)
from plantmap.app.web.components.forms import (
    build_button,
    build_error_line,
    build_file_button,
    build_form,
    build_input,
    disable_without_role,
    format_count,
    launch_job,
    record_audit,
    show_errors_in,
    trigger_store,
)
from plantmap.app.web.framework.callback_registry import action, callback, get_workspace
from plantmap.core.common.errors import InputError
from plantmap.core.evaluation.failures import parse_duration
from plantmap.core.history import Question
from plantmap.core.io import event_log

MAX_VERSIONS = 5
_STORED_SAMPLES = 0  # no upload has this id
_REMOVE = "remove"
_EMPTY_LOG_HINT = "None. Upload a CSV or Excel list of failures, each with its start, to see which are detected."


def layout(unit: Unit) -> Any:
    histories, first = (
        build_upload_options(get_workspace().uploads.list_all()),
        find_test_upload(get_workspace(), unit),
    )
    if get_workspace().samples.get_latest_arrival(unit):
        histories.insert(0, {"value": (first := _STORED_SAMPLES), "label": f"The stored samples of {unit.name}"})
    placeholder = "Choose a file" if histories else "Upload a file first"
    versions = dcc.Dropdown([], [], id="backtest-versions", multi=True, placeholder="The newest")
    choices = [
        build_field("Backtest on", build_dropdown("backtest-on", histories, first, placeholder=placeholder)),
        build_field("Versions, beside the active one", versions),
    ]
    limits = [
        build_field("From", build_input("backtest-from", placeholder="The start")),
        build_field("To", build_input("backtest-to", placeholder="The end")),
        build_field("Lead window", build_input("backtest-lead", placeholder="Such as 12h or 7d")),
        build_button("Backtest", "backtest", submit=True, **disable_without_role("engineer")),
    ]
    url = f"/api/units/{quote(unit.name, safe='')}/events"
    upload_button = build_file_button("Upload an event log", "upload-events", url, event_log.MAX_BYTES)
    return build_card(
        "Would it have caught past failures?",
        html.Div([html.Div(id="event-log", className="row", role="status"), upload_button], className="row"),
        build_form(html.Div(choices, className="row fields"), html.Div(limits, className="row fields")),
        build_error_line("backtest-problem"),
        dcc.Store("event-log-changed"),
    )


@callback(
    "viewer",
    Output("event-log", "children"),
    Input("upload-events-done", "data"),
    Input("event-log-changed", "data"),
    State("unit", "data"),
)
def show_event_log(_uploaded: Any, _changed: Any, unit_name: str) -> list[Any]:
    if (stored := get_workspace().event_logs.find(get_workspace().units.get(unit_name))) is None:
        return [html.Strong("Event log"), build_hint(_EMPTY_LOG_HINT)]

    def build_choice(text: str, choice: str) -> Any:
        return build_button(text, {"event-log": choice, "name": stored.name}, **disable_without_role("engineer"))

    try:
        events = stored.parse_events()
        extent = f"from {events[0].start:%Y-%m-%d} to {events[-1].start:%Y-%m-%d}"
        parts: list[Any] = [html.Span(f"{stored.name}: {format_count(len(events), 'failure')}, {extent}")]
    except Question as question:
        parts = [
            html.Span(question.prompt),
            *(build_choice(f"{each} first".capitalize(), str(each)) for each in question.choices),
        ]
    except InputError as error:
        parts = [build_error_message(error)]
    return [html.Strong("Event log"), *parts, build_choice("Remove", _REMOVE)]


@action("engineer", Input({"event-log": ALL, "name": ALL}, "n_clicks"), State("unit", "data"))
def change_event_log(_: list[int | None], unit_name: str) -> None:
    """Remove the event log that the user saw, or set its date order."""
    if not (button := get_clicked_id()):
        return
    unit, event_logs = get_workspace().units.get(unit_name), get_workspace().event_logs
    if (stored := event_logs.find(unit)) and stored.name == button["name"]:
        if (choice := button["event-log"]) == _REMOVE:
            event_logs.remove(unit)
            record_audit(f"Removed the event log {stored.name}", unit_name)
        else:
            event_logs.set(unit, stored.name, stored.cells, choice)
            record_audit(f"Set date_order to {choice} for the event log {stored.name}", unit_name)
    trigger_store("event-log-changed")


@action(
    "engineer",
    Input("backtest", "n_clicks"),
    *(State(f"backtest-{field}", "value") for field in ("on", "versions", "from", "to", "lead")),
    State("backtest-versions", "options"),
    State("unit", "data"),
)
def start_backtest(
    _: int, upload_id: int | None, numbers: list[int], start: str, end: str, lead: str, listed: Any, unit_name: str
) -> None:
    """Backtest the newest of the versions `numbers` that is not active, beside the others and the active one."""
    workspace, start, end = get_workspace(), start or "", end or ""
    with show_errors_in("backtest-problem"):
        unit = workspace.units.get(unit_name)
        if not (numbers := numbers or [option["value"] for option in listed[:1]]):
            raise InputError("There is no version to backtest. Train one first.")
        if len(numbers) > MAX_VERSIONS:
            raise InputError(f"Choose at most {MAX_VERSIONS} versions, got {len(numbers)}.")
        if upload_id != _STORED_SAMPLES:
            find_row_range(require_history(workspace.uploads.get(upload_id)).history, start, end)
        elif extent := get_sample_extent(workspace, unit):
            resolve_time_range(start, end, extent)
        load_events(workspace, unit)
        tested, *compared = sorted(set(numbers) - {unit.version}, reverse=True) or numbers
        lead_window = parse_duration("The lead window", lead) if (lead or "").strip() else None
        options = BacktestOptions(tested, tuple(compared), lead_window, start, end)
        if job := workspace.jobs.add_unless_open(
            BacktestRequest(unit_name, get_actor(), tested, upload_id or None, options)
        ):
            launch_job(job)
            record_audit(f"Started a backtest of version {tested}", unit_name)
