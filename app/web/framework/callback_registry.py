"""Registration of callbacks and routes. Each one declares the role that it requires."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import flask
from dash import Dash, Input, Output, html

from plantmap.app.plant.common.roles import Role
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.web.framework.idempotency import make_idempotent

CALLBACK_PATH = "/_dash-update-component"

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Endpoint:
    role: Role | None  # None requires no authentication
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]


CALLBACKS: list[Endpoint] = []
ROUTES: list[Endpoint] = []
DIRECT_POLLS: dict[str, Endpoint] = {}  # by poller name


def _register_endpoint(
    registry: list[Endpoint], role: Role | None, *arguments: Any, **options: Any
) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        registry.append(Endpoint(role, function, arguments, options))
        return function

    return decorate


def callback(role: Role, *dependencies: Any, **options: Any) -> Callable[[Function], Function]:
    """Register a Dash callback that requires `role`. `dependencies` and `options` are passed to Dash."""
    return _register_endpoint(CALLBACKS, role, *dependencies, **options)


def action(role: Role, *dependencies: Any, **options: Any) -> Callable[[Function], Function]:
    """Register a `callback` that runs only when an input changes, never when its page opens.

    Unless `role` is "viewer", whose actions store nothing, it is idempotent: a double click runs it once.
    """
    return callback(role, *dependencies, prevent_initial_call=True, **options)


def route(role: Role | None, rule: str, method: str = "GET") -> Callable[[Function], Function]:
    """Register a Flask route for `rule` and `method` that requires `role`. An InputError becomes a 400 response."""
    return _register_endpoint(ROUTES, role, rule, methods=[method])


def build_poller(name: str, seconds: float) -> html.Span:
    """Return the component that triggers the `polled` callback `name`, `seconds` after each response.

    Dash drops a response once the next request is sent, so a dcc.Interval would starve a slow page. assets/polling.js
    waits for the previous response.
    """
    return html.Span(id=name, className="poller", hidden=True, **{"data-seconds": seconds})  # type: ignore[arg-type]


def polled(
    role: Role, name: str, outputs: list[Output], *dependencies: Any, is_direct: bool = False
) -> Callable[[Function], Function]:
    """Register a callback for `outputs` that requires `role`, and runs on page load and at each tick of poller `name`.

    Its arguments are the tick count and then the values of `dependencies`. With `is_direct`, `direct_polls` runs it,
    the first time as part of the request for the page. It then has no `ctx` or `set_props`, and needs string ids.
    """
    options = {"running": [(Output(name, "title"), "busy", "")], "prevent_initial_call": is_direct}

    def decorate(function: Function) -> Function:
        callback(role, outputs, Input(name, "n_clicks"), *dependencies, **options)(function)
        if is_direct:
            DIRECT_POLLS[name] = CALLBACKS[-1]
        return function

    return decorate


def install_endpoints(app: Dash) -> dict[str, Role | None]:
    """Add all registered callbacks and routes to `app`. Return their roles by Flask endpoint or Dash callback id."""
    # These are defined in assets/lazy_components.js and assets/renderer_hooks.js.
    app.renderer = "plantmapResolveLazyComponents(); new DashRenderer(plantmapRendererHooks);"
    app.server.after_request(_remap_bad_request_status)
    roles: dict[str, Role | None] = {}
    for endpoint in CALLBACKS:
        previous_count = len(app.callback_map)
        app.callback(*endpoint.arguments, **endpoint.options)(endpoint.function)
        roles |= dict.fromkeys(list(app.callback_map)[previous_count:], endpoint.role)
        # Dash registers an extra callback for each input that cancels a background callback.
        cancels = endpoint.options.get("cancel") or []
        for cancel in cancels if isinstance(cancels, list) else [cancels]:
            roles[str(Output(cancel.component_id, "id"))] = endpoint.role
    writing_callback_ids = {callback_id for callback_id, role in roles.items() if role != "viewer"}
    views = app.server.view_functions
    views[CALLBACK_PATH] = make_idempotent(views[CALLBACK_PATH], writing_callback_ids)
    for endpoint in ROUTES:
        name = f"{endpoint.function.__module__}.{endpoint.function.__name__}"
        app.server.add_url_rule(*endpoint.arguments, endpoint=name, view_func=endpoint.function, **endpoint.options)
        roles[name] = endpoint.role
    return roles


def _remap_bad_request_status(response: flask.Response) -> flask.Response:
    """Answer a callback with 422 instead of 400, whose body Dash consumes before the page can show it."""
    if response.status_code == 400 and flask.request.path == CALLBACK_PATH:
        response.status_code = 422
    return response


def get_plant() -> Plant:
    return flask.current_app.config["PLANT"]


def get_workspace() -> Workspace:
    return get_plant().workspace
