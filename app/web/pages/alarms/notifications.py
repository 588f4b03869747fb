"""The engineers' form for notification routes, and the delivery status that everyone sees."""

from typing import Any

import dash_bootstrap_components as dbc
import flask
from dash import ALL, Input, Output, State, dcc, html, set_props

from plantmap.app.plant.notifications.delivery import list_destinations
from plantmap.app.plant.notifications.routes import (
    RouteDestination,
    add_route,
    get_dashboard_url,
    remove_route,
    set_dashboard_url,
)
from plantmap.app.plant.storage.notification_routes import NotificationRoute
from plantmap.app.web.components.dialogs import build_confirmation, request_confirmation
from plantmap.app.web.components.elements import (
    build_dropdown,
    build_error_message,
    build_field,
    build_hint,
    get_clicked_id,
)
from plantmap.app.web.components.forms import build_button, build_input, record_audit
from plantmap.app.web.framework.callback_registry import action, build_poller, get_workspace, polled
from plantmap.core.alarms import PRIORITIES
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list

TEST_MESSAGE = "A test message from Plantmap"
_URL_EXAMPLES = (
    "For Teams or Slack, paste the address of the workflow or incoming webhook. "
    "E-mail: mailtos://USER:PASSWORD@SERVER?from=ADDRESS&to=ADDRESS. PagerDuty: pagerduty://INTEGRATION_KEY@API_KEY."
)


def build_route_form() -> list[Any]:
    workspace = get_workspace()
    units = [{"label": unit.name, "value": unit.id} for unit in workspace.units.list_all()]
    dashboard_url = get_dashboard_url(workspace) or flask.request.origin or flask.request.host_url.removesuffix("/")
    return [
        html.Div(_build_route_list(), id="routes", className="stack"),
        build_field("Name", build_input("route-name", placeholder="Shift leader")),
        build_field(
            "Send to",
            build_input("route-url", type="password", autocomplete="new-password"),
            build_hint(_URL_EXAMPLES),
        ),
        build_field("Units", dcc.Dropdown(units, id="route-units", multi=True, placeholder="All units")),
        build_field("Lowest priority", build_dropdown("route-priority", list(PRIORITIES), "medium")),
        dbc.Checkbox(id="route-cleared", label="Also when an alarm clears", value=False),
        build_field("Dashboard address, for links", build_input("dashboard-url", dashboard_url)),
        build_button("Add route", "add-route", submit=True),
        build_confirmation("route-removal", "Remove route"),
        html.Div(id="route-result", role="status"),
    ]


def _build_route_list() -> list[Any]:
    routes = get_workspace().notification_routes.list_all()
    return [_build_route_row(route) for route in routes] or [build_hint("No notifications are sent yet.")]


def _build_route_row(route: NotificationRoute) -> html.Div:
    names = [unit.name for unit in get_workspace().units.list_all() if unit.id in route.unit_ids]
    units = (format_list(names) or "no unit") if route.unit_ids else "all units"
    description = f"{route.name}: {route.service}, {route.min_priority} priority and above, {units}"
    buttons = [
        build_button("Send a test", {"test-route": route.id}),
        build_button("Remove", {"remove-route": route.id}),
    ]
    return html.Div([html.P(description), html.Div(buttons, className="row")])


def build_delivery_status() -> html.Div:
    return html.Div([html.P(id="delivery-status", className="problem"), build_poller("delivery-poller", 5)])


@polled("viewer", "delivery-poller", [Output("delivery-status", "children")])
def refresh_delivery_status(_: int) -> list[str]:
    sentences = []
    for destination in list_destinations(get_workspace()):
        pending_count, failure = get_workspace().outbox.get_backlog(destination.route_id)
        if failure:
            sentences.append(f"{destination.name} is failing. {failure} Messages waiting for a retry: {pending_count}.")
    return [" ".join(sentences)]


@action(
    "engineer",
    Output("route-result", "children"),
    Input("add-route", "n_clicks"),
    *(State(f"route-{field}", "value") for field in ("name", "url", "units", "priority", "cleared")),
    State("dashboard-url", "value"),
)
def save_route(
    _: int,
    name: str | None,
    url: str | None,
    unit_ids: list[int] | None,
    min_priority: str,
    includes_cleared: bool,
    dashboard_url: str | None,
) -> html.P:
    workspace = get_workspace()
    try:
        set_dashboard_url(workspace, dashboard_url or "")
        add_route(workspace, name or "", url or "", unit_ids or [], min_priority, includes_cleared=includes_cleared)
    except InputError as error:
        return build_error_message(error)
    record_audit(f"Added the notification route {name}")
    set_props("routes", {"children": _build_route_list()})
    for field in ("route-name", "route-url"):
        set_props(field, {"value": ""})
    return build_hint("Added. Send a test to check it.")


@action("engineer", Input({"test-route": ALL}, "n_clicks"))
def send_route_test(_: list[int | None]) -> None:
    if button := get_clicked_id():
        route = get_workspace().notification_routes.get(button["test-route"])
        failure = RouteDestination(get_workspace(), route).send_notice("test", TEST_MESSAGE)
        result = build_error_message(failure) if failure else build_hint(f"{route.service} accepted the test message.")
        set_props("route-result", {"children": result})


@action("engineer", Input({"remove-route": ALL}, "n_clicks"))
def confirm_route_removal(_: list[int | None]) -> None:
    if button := get_clicked_id():
        route = get_workspace().notification_routes.get(button["remove-route"])
        request_confirmation("route-removal", f"Remove {route.name}? Messages that wait for it are dropped.", route.id)


@action("engineer", Input("route-removal-confirm", "n_clicks"), State("route-removal-subject", "data"))
def delete_route(_: int, route_id: int) -> None:
    route = get_workspace().notification_routes.get(route_id)
    remove_route(get_workspace(), route)
    record_audit(f"Removed the notification route {route.name}")
    set_props("routes", {"children": _build_route_list()})
    set_props("route-result", {"children": build_hint(f"Removed {route.name}.")})
