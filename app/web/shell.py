"""The frame around every page: navigation, unit selection, the time zone and connection status."""

import secrets
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from types import ModuleType
from typing import Any

import dash_bootstrap_components as dbc
import flask
from dash import Input, Output, State, ctx, dcc, html, no_update, set_props

from plantmap.app.plant.common.formatting import STATE_SYMBOLS, format_data_age, format_time_zone
from plantmap.app.plant.runtime.status import get_plant_error, get_status
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.auth import access, account
from plantmap.app.web.components import status_text
from plantmap.app.web.components.address import get_address_parameter, set_page_query
from plantmap.app.web.components.alarms import PRIORITY_SYMBOLS
from plantmap.app.web.components.dialogs import build_toast_container
from plantmap.app.web.components.elements import (
    append_digests,
    build_card,
    build_error_message,
    build_hidden_label,
    build_hint,
    build_url,
    update_if_changed,
)
from plantmap.app.web.components.forms import build_button
from plantmap.app.web.framework.callback_registry import (
    action,
    build_poller,
    get_plant,
    get_workspace,
    polled,
)
from plantmap.app.web.framework.direct_polls import collect_updates, prerender_polls, set_properties
from plantmap.app.web.pages import PAGES
from plantmap.app.web.pages.live import page as live
from plantmap.app.web.pages.overview import page as overview
from plantmap.core.alarms import PRIORITIES
from plantmap.core.common.errors import InputError

ADVISORY = "Plantmap is advisory. It replaces no alarm or trip of the control system."
ICON_URL = f"/assets/icon.svg?m={version('plantmap')}"  # `m` lets browsers cache it
_PAGE_OUTPUTS = [
    Output("page-slot", "children"),
    Output("navigation", "children"),
    Output("unit", "data"),
    Output("unit-picker", "value"),
    Output("unit-picker", "options", allow_duplicate=True),
]


def layout() -> html.Div:
    header = [
        dbc.NavbarBrand([html.Img(src=ICON_URL, alt=""), html.Span("Plantmap")], className="brand"),
        dbc.Collapse(html.Nav(dbc.Nav(id="navigation", navbar=True)), id="menu", navbar=True, is_open=False),
        html.Div(id="header-status"),
        build_hidden_label("Unit", "unit-picker"),
        dcc.Dropdown(id="unit-picker", clearable=False, placeholder="No unit"),
        html.Div(id="account"),
        build_button("◐", "theme", title="Light or dark", className="quiet"),
        build_button("☰", "menu-toggle", title="Pages", className="d-md-none"),
    ]
    offline: list[Any] = [
        f"{STATE_SYMBOLS['no data']} No connection to Plantmap since ",
        html.Span(id="offline-since"),
        ". Watch the plant on the control system. This page reconnects by itself.",
    ]
    return html.Div(
        [
            dcc.Location(id="address", refresh="callback-nav"),
            dbc.Navbar(header, id="header", tag="header", expand="md", color=None),
            html.Div(offline, id="offline", role="alert"),
            html.Div(id="plant-notice", role="alert"),
            html.Div(id="page-slot"),
            html.Footer(
                [
                    ADVISORY,
                    html.Span(id="time-zone"),
                    build_button("Sound", "sound", title="Beep while an alarm is unacknowledged"),
                ],
                id="footer",
            ),
            build_toast_container(),
            dcc.Store("unit"),  # the selected unit's name, available to every page's callbacks
            dcc.Store("header-sent", data={}),
            dcc.Store("job-to-run"),
            dcc.Store("job-ended"),
            build_poller("header-poller", 1.5),
        ],
        id="shell",
    )


def build_requested_layout() -> html.Div:
    """Return the layout with the account menu, the header's status and the page of the current request."""
    shell, request = layout(), flask.request
    shell["account"].children = account.build_account_menu()
    search = f"?{request.query_string.decode(errors='replace')}".removesuffix("?")
    with suppress(Exception):  # Without these two properties the browser calls `open_page`, and reports its error.
        page, links, unit_name, *picker = open_page(request.path, search)
        prerender_polls(shell, unit_name)
        set_properties(shell, collect_updates(_PAGE_OUTPUTS, [page, links, unit_name or no_update, *picker]))
        shell["address"].pathname, shell["address"].search = request.path, search
    return shell


@action("viewer", *_PAGE_OUTPUTS, Input("address", "pathname"), Input("address", "search"))
def open_page(path: str | None, search: str | None) -> tuple[Any, ...]:
    """Render the page at `path` for the unit named in the query string `search`."""
    set_page_query(search)
    unit_names = get_workspace().units.list_names()
    requested_name = get_address_parameter("unit") or flask.current_app.config["HOME_UNIT"]
    name = requested_name or next(iter(unit_names), None)
    home = live if requested_name or len(unit_names) == 1 else overview
    page = home if path in (None, "/") else next((page for page in PAGES if path == page.PATH), None)
    links = [
        dbc.NavLink(each.TITLE, href=build_url(each.PATH, name), active=each is page)
        for each in PAGES
        if _is_page_allowed(each)
    ]
    try:
        content: Any = (
            _build_page_content(page, name) if page else build_card("No such page", build_hint("Choose one above."))
        )
    except InputError as error:
        content = build_card("This page cannot be shown", build_error_message(error))
    prerender_polls(content, name)
    # Remount a reopened page. Its stores would otherwise describe plots that no longer exist.
    content.key = secrets.token_hex(4)
    # Dash resets the previous page's prop changes only below a persistent parent; they could blank new plots.
    return html.Main(content, id="page"), links, name, name if name in unit_names else None, unit_names


def _is_page_allowed(page: ModuleType) -> bool:
    return access.has_role(getattr(page, "ROLE", None))


def _build_page_content(page: ModuleType, unit_name: str | None) -> Any:
    if not _is_page_allowed(page):
        raise InputError(f"This page needs the {page.ROLE} role.")
    if not getattr(page, "NEEDS_UNIT", True):
        return page.layout(get_workspace().units.find(unit_name))
    if unit_name is None:
        return build_card(
            "No unit yet", build_hint("Train a model on the ", dcc.Link("Models", "/models"), " page to add one.")
        )
    return page.layout(get_workspace().units.get(unit_name))


@action("viewer", Input("unit-picker", "value"), State("address", "pathname"), State("unit", "data"))
def select_unit(name: str | None, path: str, current_name: str | None) -> None:
    if name and name != current_name:
        set_props("address", {"href": build_url(path, name)})


@action(
    "viewer",
    Output("menu", "is_open"),
    Input("menu-toggle", "n_clicks"),
    Input("address", "pathname"),
    State("menu", "is_open"),
)
def toggle_menu(_: int | None, _path: str, is_open: bool) -> bool:
    """Open or close the navigation of a narrow screen. Opening a page closes it."""
    return ctx.triggered_id == "menu-toggle" and not is_open


@polled(
    "viewer",
    "header-poller",
    [
        Output("header-status", "children"),
        Output("unit-picker", "options"),
        Output("plant-notice", "children"),
        Output("time-zone", "children"),
        Output("time-zone", "data-utc-offset"),
        Output("header-sent", "data"),
    ],
    Input("unit", "data"),
    State("header-sent", "data"),
    is_direct=True,
)
def refresh_header(_: int, unit_name: str | None, sent: dict[str, str]) -> list[Any]:
    unit = get_workspace().units.find(unit_name)
    status = [*_build_alarm_count(unit_name), *_build_job_badge(unit_name), *(_build_unit_status(unit) if unit else [])]
    unit_names = get_workspace().units.list_names()
    error = get_plant_error(get_plant())
    notice = error and html.P(f"{STATE_SYMBOLS['no data']} {error}", id="plant-trouble")
    parts = {
        "status": status,
        "units": unit_names,
        "notice": notice,
        "zone": f"Times are in {format_time_zone()}",
        "offset": f"{datetime.now().astimezone():%:z}",
    }
    return append_digests([update_if_changed(sent, *part) for part in parts.items()], sent)


def _build_alarm_count(unit: str | None) -> list[Any]:
    """Count the unacknowledged alarms of all units, so that every page shows them."""
    alarm_counts = get_workspace().alarms.count_by_unit().values()
    if not (unacknowledged_count := sum(counts.unacknowledged for counts in alarm_counts)):
        return []
    priority = PRIORITIES[max(counts.priority_rank for counts in alarm_counts)]
    class_name, title = f"priority is-waiting is-{priority}", "Unacknowledged alarms in all units"
    return [
        dcc.Link(
            f"{PRIORITY_SYMBOLS[priority]} {unacknowledged_count}",
            build_url("/alarms", unit),
            id="alarm-count",
            className=class_name,
            title=title,
        )
    ]


def _build_job_badge(unit: str | None) -> list[Any]:
    return [
        dcc.Link(f"{job.title}, {job.progress:.0%}", build_url("/models", unit), className="badge")
        for job in get_workspace().jobs.list_open()[:1]
    ]


def _build_unit_status(unit: Unit) -> list[Any]:
    status, badge = get_status(get_plant(), unit), status_text.get_source_badge(unit)
    state = f"{status_text.get_symbol(status)} {status_text.format_title(status)}"
    return [
        html.Span(badge, className="badge", hidden=not badge),
        html.Span(state, className=f"state {status_text.get_css_classes(status)}"),
        html.Span(format_data_age(status.age), id="data-age"),
    ]
