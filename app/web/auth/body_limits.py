"""Limits on the size of a request's body. They depend only on the headers, so they apply before it is received."""

import flask
import flask_login
from flask import request

from plantmap.app.plant.common.roles import Role
from plantmap.app.plant.sources.messages.json_formats import MAX_BYTES as MAX_SAMPLES_BYTES
from plantmap.app.web.auth import access
from plantmap.core.history import MAX_BYTES as MAX_UPLOAD_BYTES

MAX_FORM_BYTES = 2**16  # For sign-in forms, and for any caller who lacks the role that a route needs.
MAX_CALLBACK_BYTES = 16 * 2**20


def get_body_limit() -> int:
    """Return the largest body, in bytes, that the current request may have."""
    if not _is_authorized():
        return MAX_FORM_BYTES
    if request.path == access.CALLBACK_PATH:
        return MAX_CALLBACK_BYTES
    match request.path.startswith("/api/") and _get_route_role():
        case "sender":
            return MAX_SAMPLES_BYTES
        case "engineer":
            return MAX_UPLOAD_BYTES
    return MAX_FORM_BYTES


def enforce_body_limit() -> None:
    """Refuse a body that is over its limit. An unauthorized caller is left to `authorize_request`."""
    if (
        (size := request.content_length or 0) > MAX_FORM_BYTES
        and size > (limit := get_body_limit())
        and _is_authorized()
    ):
        text = f"{limit // 2**20:,} MB" if limit >= 2**20 else f"{limit // 2**10} kB"
        flask.abort(413, f"The body has at least {size:,} bytes, and the limit for this request is {text}.")


def _get_route_role() -> Role | None:
    return flask.current_app.config["ROLES"].get(request.endpoint, "viewer")


def _is_authorized() -> bool:
    """A callback names its role in the body, so any signed-in caller may send one."""
    if request.path == access.CALLBACK_PATH:
        return access.is_open_access() or flask_login.current_user.is_authenticated
    return access.has_role(_get_route_role())
