"""The signed-in user, in the page header and over the API."""

import dash_bootstrap_components as dbc
import flask_login
from dash import html

from plantmap.app.web.auth import access
from plantmap.app.web.framework.callback_registry import route


def build_account_menu() -> dbc.DropdownMenu | None:
    if access.is_open_access():
        return None
    user = flask_login.current_user
    items = [
        dbc.DropdownMenuItem(f"{user.name}, {user.role}", header=True),
        dbc.DropdownMenuItem("Change password", href="/password", external_link=True),
        html.Form(html.Button("Sign out", className="dropdown-item"), action="/sign-out", method="post"),
    ]
    return dbc.DropdownMenu(items, label=user.name, color="secondary", align_end=True)


@route("viewer", "/api/me")
def get_current_account() -> dict[str, str]:
    """Return the caller's name. A proxy can call this to authorize a large upload."""
    return {"name": access.get_actor()}
