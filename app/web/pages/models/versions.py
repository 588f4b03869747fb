"""A unit's model versions, each with its report, its backtests and a button that activates it."""

from typing import Any
from urllib.parse import quote

from dash import ALL, Input, Output, State, dcc, html, no_update, set_props

from plantmap.app.plant.common.formatting import format_server_time
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.versions import Version
from plantmap.app.plant.training.activation import activate_version
from plantmap.app.plant.training.training_data import filter_reusable_entries
from plantmap.app.web.api.transfers import MAX_MODEL_BYTES
from plantmap.app.web.components.elements import (
    build_error_message,
    build_hint,
    get_clicked_id,
    update_if_changed,
)
from plantmap.app.web.components.forms import (
    build_button,
    build_download_link,
    build_error_line,
    build_file_button,
    disable_without_role,
    format_shutdown_rule,
    record_audit,
    show_errors_in,
    trigger_store,
)
from plantmap.app.web.framework.callback_registry import action, build_poller, get_workspace, polled
from plantmap.app.web.pages.models.backtest_view import build_backtest_view
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list


def layout(unit: Unit) -> html.Section:
    tools = [
        html.H2(f"Versions of {unit.name}"),
        build_file_button("Import a model", "import-model", _get_versions_url(unit), MAX_MODEL_BYTES),
    ]
    return html.Section(
        [
            html.Div(tools, className="row spread"),
            build_error_line("versions-problem"),
            html.Div(id="versions"),
            dcc.Store("versions-sent", data={}),
            dcc.Store("activated"),
            build_poller("versions-poller", 1),
        ],
        className="card",
    )


def _get_versions_url(unit: Unit) -> str:
    return f"/api/units/{quote(unit.name, safe='')}/versions"


@polled(
    "viewer",
    "versions-poller",
    [Output("versions", "children"), Output("versions-sent", "data")],
    Input("activated", "data"),
    State("unit", "data"),
    State("versions-sent", "data"),
)
def refresh_versions(_: int, _activated: Any, unit_name: str, sent: dict[str, str]) -> Any:
    if (unit := get_workspace().units.find(unit_name)) is None:
        return no_update
    versions, latest_backtest_id = (
        get_workspace().versions.list_for_unit(unit),
        get_workspace().backtests.get_latest_id(unit),
    )
    if update_if_changed(sent, "versions", [unit_name, unit.version, len(versions), latest_backtest_id]) is no_update:
        return no_update
    options = [{"value": version.number, "label": f"Version {version.number}"} for version in versions]
    set_props("backtest-versions", {"options": options})
    rows = [
        _build_version_row(unit, version, latest_backtest_id, newest=version is versions[0]) for version in versions
    ]
    return [
        rows or build_hint("None yet. Train one, or import a model file."),
        sent,
    ]


def _build_version_row(unit: Unit, version: Version, latest_backtest_id: int | None, *, newest: bool) -> html.Div:
    number, backtests = version.number, get_workspace().backtests.list_for_version(unit, version.number)
    activation_control: Any = html.Span("● Active", className="badge")
    if number != unit.version:
        misses_alarms = any(backtest.result.missed_alarms for backtest in backtests)
        button_text = (
            "Roll back to it" if number < (unit.version or 0) else "Activate anyway" if misses_alarms else "Activate"
        )
        is_primary = newest and not misses_alarms
        activation_control = build_button(
            button_text, {"activate": number}, primary=is_primary, **disable_without_role("engineer")
        )
    data_names = format_list([entry.name for entry in version.data], 3)
    origin = f"{format_server_time(version.created)} by {version.author}, from {data_names}"
    heading = [
        html.Strong(f"Version {number}"),
        html.Span(origin, className="hint"),
        activation_control,
    ]
    parts: list[Any] = [html.Div(heading, className="row")]
    if backtests:
        summary = html.Summary(f"Backtests ({len(backtests)})")
        is_open = newest or backtests[0].id == latest_backtest_id
        # None stands for the stored samples.
        trained_on = {entry.upload_id for entry in version.data if entry.upload_id or entry.sample_span}
        views = [build_backtest_view(each, trained_on=each.upload in trained_on) for each in backtests]
        parts.append(html.Details([summary, *views], open=is_open))
    summary = html.Summary(f"Report and files ({version.settings['detector']} detector)")
    parts.append(html.Details([summary, *_build_report(unit, version)], open=newest))
    return html.Div(parts, id=f"version-{number}", className="version")


def _build_report(unit: Unit, version: Version) -> list[Any]:
    try:
        sentences = list(version.model.report.sentences)
    except InputError as error:
        return [build_error_message(error)]
    if rule := version.settings["shutdown"]:
        sentences.append(f"The unit counts as shut down while {format_shutdown_rule(rule)}.")
    if inputs := version.settings.get("inputs"):
        sentences.append(f"Its inputs, which are never suspects: {format_list(inputs, 8)}.")
    if not filter_reusable_entries(version.data):
        sentences.append("It came without the history that it was trained on, so it cannot be taught from Live.")
    url = f"{_get_versions_url(unit)}/{version.number}"
    links = [
        build_download_link("Download the model", f"{url}/model"),
        build_download_link("Export the report", f"{url}/report"),
    ]
    return [html.Ul([html.Li(sentence) for sentence in sentences]), html.Div(links, className="row small")]


@action("engineer", Input({"activate": ALL}, "n_clicks"), State("unit", "data"))
def activate_clicked_version(_: list[int | None], unit_name: str) -> None:
    if button := get_clicked_id():
        with show_errors_in("versions-problem"), get_workspace().database.transaction():
            activate_version(get_workspace(), get_workspace().units.get(unit_name), button["activate"])
            record_audit(f"Activated version {button['activate']}", unit_name)
            trigger_store("activated")
