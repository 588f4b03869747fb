"""The status of a unit's source, and the actions pause, resume and remove."""

import time
from contextlib import suppress
from typing import Any

import dash_bootstrap_components as dbc
from dash import Input, Output, State, dcc, html, no_update, set_props

from plantmap.app.plant.common.formatting import STATE_SYMBOLS, format_datetime, format_server_time
from plantmap.app.plant.runtime.removal import remove_unit
from plantmap.app.plant.runtime.status import get_status
from plantmap.app.plant.sources import SOURCES
from plantmap.app.plant.sources.rows.rewind import is_ahead
from plantmap.app.plant.sources.setup import (
    RESTORED_COPY,
    accept_new_certificate,
    describe_source,
    get_refused_fingerprint,
    resume_restored_copy,
    set_paused,
)
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.auth import access
from plantmap.app.web.components.elements import (
    build_card,
    build_error_message,
    build_field,
    build_hint,
    get_state_class,
    update_if_changed,
)
from plantmap.app.web.components.forms import build_button, build_form, build_input
from plantmap.app.web.framework.callback_registry import action, build_poller, get_plant, get_workspace, polled
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list

_RESTORED_NOTICE = (
    "This is a restored copy. It reads and notifies nothing until an engineer resumes it. Stop the original first."
)
_REASONS = {"late": "the unit already has a row or a value for that time", "ahead": "its time is too far ahead"}
_CLOCK_ADVICE = "Unless it is simulated, put the source's clock or time zone right; the unit follows by itself."


def build_status_card(unit: Unit) -> dbc.Card:
    is_engineer = access.has_role("engineer")
    buttons = [
        build_button("Pause", "pause-unit", hidden=unit.paused, disabled=not is_engineer),
        build_button("Resume", "resume-unit", hidden=not unit.paused, disabled=not is_engineer, primary=True),
        build_button("Resume this copy", "resume-copy", hidden=True, disabled=not is_engineer),
        build_button("Remove…", "ask-remove", disabled=not is_engineer),
        build_button("Confirm the certificate", "accept-certificate", hidden=True, disabled=not is_engineer),
    ]
    confirmation = [
        html.P("This deletes the unit with all its samples, alarms and models. It cannot be undone."),
        build_field("Type the unit's name to confirm", build_input("remove-name")),
        html.Div(
            [build_button("Remove for good", "remove-unit", submit=True), build_button("Keep it", "keep-unit")],
            className="row",
        ),
        html.P(id="remove-problem", className="problem", role="alert"),
    ]
    return build_card(
        unit.name,
        html.Div(id="source-status", className="stack"),
        html.Div(buttons, className="row"),
        None if is_engineer else build_hint("Only engineers can pause or remove a unit."),
        html.Div(build_form(*confirmation), id="remove-confirmation", hidden=True),
        dcc.Store("source-sent", data={}),
        dcc.Store("refused-fingerprint"),
        build_poller("source-poller", 1),
    )


@polled(
    "viewer",
    "source-poller",
    [
        Output("source-status", "children"),
        Output("pause-unit", "hidden"),
        Output("resume-unit", "hidden"),
        Output("accept-certificate", "hidden"),
        Output("resume-copy", "hidden"),
        Output("refused-fingerprint", "data"),
        Output("source-sent", "data"),
    ],
    State("unit", "data"),
    State("source-sent", "data"),
)
def show_status(_: int, name: str, sent: dict[str, str]) -> list[Any]:
    if (unit := get_workspace().units.find(name)) is None:
        return [build_hint("This unit has been removed."), True, True, True, True, None, {}]
    fingerprint = get_refused_fingerprint(get_workspace(), unit)
    is_restored = bool(get_workspace().settings.get(RESTORED_COPY))
    notices = [_RESTORED_NOTICE] if is_restored else []
    if fingerprint:
        notices.append(f"A certificate is waiting to be confirmed: SHA-256 {fingerprint}.")
    return [
        update_if_changed(sent, "status", [*_build_status_lines(unit), *map(build_error_message, notices)]),
        unit.paused,
        not unit.paused,
        not fingerprint,
        not is_restored,
        fingerprint,
        sent,
    ]


def _build_status_lines(unit: Unit) -> list[Any]:
    status = get_status(get_plant(), unit)
    kind, title = (status.display_kind, status.outage.title) if status.outage else ("normal", "Receiving data")
    lines: list[Any] = [
        html.Div(
            html.Span(f"{STATE_SYMBOLS[kind]} {title}", className=f"state {get_state_class(kind)}"), className="row"
        ),
        html.P(status.outage.reason) if status.outage else None,
        build_hint(f"Source: {describe_source(unit)}"),
    ]
    if unit.source in SOURCES and not unit.paused:
        source, shown = SOURCES[unit.source](), status.outage.reason if status.outage else ""
        notices = dict.fromkeys([source.describe_silence(unit), *source.list_notices(unit)])
        lines += [build_error_message(notice) for notice in notices if notice not in shown]
    if status.score and not status.outage and status.score["bad_tags"]:
        lines.append(html.P(f"Missing, bad or frozen: {format_list(status.score['bad_tags'].split('|'), 6)}."))
    if status.score and unit.source not in ("demo", "replay") and is_ahead(status.score["time"], time.time()):
        when = format_datetime(status.score["time"])
        lines.append(build_error_message(f"The newest sample is timed {when}, in the future. {_CLOCK_ADVICE}"))
    for row in get_workspace().rejected_samples.list_latest(unit, 1):
        when = f"On {format_server_time(row['arrived'])} a sample timed {format_datetime(row['time'])}"
        lines.append(build_hint(f"{when} was set aside: {_REASONS[row['reason']]}."))
    if unit.source == "file":
        lines += [
            build_error_message(f"Skipped {error}") for error in get_workspace().source_files.list_errors(unit, 3)
        ]
    return lines


@action("engineer", Input("pause-unit", "n_clicks"), State("unit", "data"))
def pause_unit(_: int, name: str) -> None:
    set_paused(get_workspace(), get_workspace().units.get(name), True, access.get_actor())


@action("engineer", Input("resume-unit", "n_clicks"), State("unit", "data"))
def resume_unit(_: int, name: str) -> None:
    set_paused(get_workspace(), get_workspace().units.get(name), False, access.get_actor())


@action("engineer", Input("resume-copy", "n_clicks"))
def resume_copy(_: int) -> None:
    with suppress(InputError):  # Someone has just resumed it.
        resume_restored_copy(get_workspace(), access.get_actor())


@action(
    "engineer", Input("accept-certificate", "n_clicks"), State("unit", "data"), State("refused-fingerprint", "data")
)
def accept_certificate(_: int, name: str, fingerprint: str | None) -> None:
    with suppress(InputError):  # It is no longer the certificate on the screen, which the next poll shows.
        accept_new_certificate(get_workspace(), get_workspace().units.get(name), access.get_actor(), fingerprint or "")


@action(
    "engineer",
    Output("remove-confirmation", "hidden"),
    Input("ask-remove", "n_clicks"),
    Input("keep-unit", "n_clicks"),
    State("remove-confirmation", "hidden"),
)
def toggle_confirmation(_ask_clicks: int, _keep_clicks: int, hidden: bool) -> bool:
    return not hidden


@action(
    "engineer",
    Output("remove-problem", "children"),
    Input("remove-unit", "n_clicks"),
    State("remove-name", "value"),
    State("unit", "data"),
)
def confirm_removal(_: int, typed: str | None, name: str) -> Any:
    if (typed or "").strip() != name:
        return f"Type “{name}” to confirm."
    try:
        warning = remove_unit(get_workspace(), get_workspace().units.get(name), access.get_actor())
    except InputError as error:
        return str(error)
    if warning:
        return warning
    set_props("address", {"href": "/overview"})
    return no_update
