"""Role checks. Every request passes through `authorize_request`."""

from typing import Any
from urllib.parse import urlencode

import flask
import flask_login
from flask import request
from flask.typing import ResponseReturnValue

from plantmap.app.plant.common.loopback import is_loopback
from plantmap.app.plant.common.roles import INCLUDES, LOCAL_ACTOR, Role
from plantmap.app.web.auth import origins
from plantmap.app.web.auth.identity import TOKEN_PATHS
from plantmap.app.web.framework.callback_registry import CALLBACK_PATH, get_workspace


def is_open_access() -> bool:
    """Return whether the request needs no credentials: it comes from loopback, and the workspace has no user.

    A tunnel or a proxy looks like a local client, so once a user exists no route trusts loopback.
    """
    if "is_open_access" not in flask.g:  # cached per request, because the request itself may add the first user
        flask.g.is_open_access = _is_on_loopback() and not get_workspace().users.has_users()
    return flask.g.is_open_access


def get_actor() -> str:
    """Return the name that is recorded as the author of a change."""
    if not flask.has_request_context() or is_open_access():
        return LOCAL_ACTOR
    return getattr(flask_login.current_user, "name", LOCAL_ACTOR)


def has_role(role: Role | None) -> bool:
    """Return whether the caller has `role`. None requires no role."""
    if role is None or is_open_access():
        return True
    caller = flask_login.current_user
    return caller.is_authenticated and role in INCLUDES[caller.role]


def get_required_role() -> Role | None:
    """Return the role that the request needs. Dash's routes for the page and its scripts need `viewer`."""
    roles = flask.current_app.config["ROLES"]
    if request.path == CALLBACK_PATH:
        name = str(_get_callback_body().get("output"))
        return roles[name] if name in roles else flask.abort(404, "This page is out of date. Reload it.")
    if request.path.startswith("/api/") and request.url_rule and request.endpoint not in roles:
        flask.abort(404, "The HTTP API has no such address.")
    return roles.get(request.endpoint, "viewer")


def authorize_request() -> ResponseReturnValue | None:
    """Return None to let the request proceed; otherwise return a response or abort."""
    origins.reject_cross_site_request()
    if flask.current_app.config["ROLES"].get(request.endpoint, "viewer") is None:
        return None
    if _is_on_loopback():
        origins.reject_proxied_request()
    if not (is_open_access() or flask_login.current_user.is_authenticated):
        return _build_sign_in_response()
    if has_role(role := get_required_role()):
        return None
    if request.path == CALLBACK_PATH and _has_only_unset_inputs():
        return "", 204
    flask.abort(403, f"This needs the {role} role. Nothing was changed.")


def _is_on_loopback() -> bool:
    return not flask.current_app.config["SERVES_A_NETWORK"] and is_loopback(request.remote_addr or "")


def _build_sign_in_response() -> ResponseReturnValue:
    if request.path.startswith(TOKEN_PATHS):
        message = "Sign in, or send a valid token as `Authorization: Bearer TOKEN`."
    elif request.method == "GET" and not request.path.startswith("/_"):
        return flask.redirect(f"/sign-in?{urlencode({'next': request.full_path.removesuffix('?')})}")
    else:
        message = "You are not signed in."
    # Dash reads the body of a callback's 401 twice, and throws. assets/access.js goes by the header.
    status = 403 if request.path == CALLBACK_PATH else 401
    return {"error": message}, status, {"WWW-Authenticate": "Bearer"}


def _get_callback_body() -> dict[str, Any]:
    body = request.get_json(silent=True)
    return body if isinstance(body, dict) else {}


def _has_only_unset_inputs() -> bool:
    """Dash calls an action when its buttons are rendered. That call is denied without a notice."""
    inputs = _get_callback_body().get("inputs")
    return isinstance(inputs, list) and all(map(_is_unset_input, inputs))


def _is_unset_input(dash_input: Any) -> bool:
    match dash_input:
        case list():
            return all(map(_is_unset_input, dash_input))
        case {"property": "n_clicks", "value": 0}:
            return True
    return isinstance(dash_input, dict) and dash_input.get("value") is None
