"""Creating and revoking tokens for the HTTP API."""

from typing import Any

from dash import ALL, Input, State, html, set_props

from plantmap.app.plant.common.formatting import format_server_time
from plantmap.app.plant.common.roles import TOKEN_ROLES
from plantmap.app.web.auth import access
from plantmap.app.web.components.dialogs import build_confirmation, request_confirmation, show_toast
from plantmap.app.web.components.elements import (
    build_card,
    build_dropdown,
    build_field,
    build_hint,
    build_table,
    get_clicked_id,
)
from plantmap.app.web.components.forms import build_button, build_error_line, build_form, build_input, show_errors_in
from plantmap.app.web.framework.callback_registry import action, get_workspace


def layout() -> Any:
    form = build_form(
        build_field("Program", build_input("token-name", placeholder="historian")),
        build_field("Role", build_dropdown("token-role", list(TOKEN_ROLES), "sender")),
        build_button("Make token", "add-token", submit=True),
        className="row",
    )
    return build_card(
        "Tokens for the HTTP API",
        html.Div(_build_token_table(), id="tokens"),
        form,
        build_error_line("token-problem"),
        build_confirmation("token-revocation", "Revoke token"),
        html.Div(id="token-result", role="status"),
        html.Ul(
            [html.Li(f"{role.capitalize()}: {permissions}.") for role, permissions in TOKEN_ROLES.items()],
            className="hint",
        ),
    )


def _build_token_table() -> Any:
    rows = [
        [
            token["name"],
            token["role"],
            f"{format_server_time(token['created'])} by {token['author']}",
            build_button("Revoke", {"revoke-token": token["name"]}),
        ]
        for token in get_workspace().tokens.list_all()
    ]
    return (
        build_table(["Program", "Role", "Made", ""], rows)
        if rows
        else build_hint("None yet. Give each program its own.")
    )


@action("engineer", Input("add-token", "n_clicks"), State("token-name", "value"), State("token-role", "value"))
def add_token(_: int, name: str | None, role: str) -> None:
    with show_errors_in("token-problem"):
        token = get_workspace().tokens.add(name or "", role, access.get_actor())
        instruction = f"Copy {name}'s token now: it cannot be shown again. Send it as “Authorization: Bearer TOKEN”."
        set_props("token-result", {"children": [instruction, html.Code(token)]})
        set_props("tokens", {"children": _build_token_table()})
        set_props("token-name", {"value": ""})


@action("engineer", Input({"revoke-token": ALL}, "n_clicks"))
def confirm_revocation(_: list[int | None]) -> None:
    if button := get_clicked_id():
        name = button["revoke-token"]
        request_confirmation("token-revocation", f"The program that uses {name} will be refused at once.", name)


@action("engineer", Input("token-revocation-confirm", "n_clicks"), State("token-revocation-subject", "data"))
def revoke_token(_: int, name: str) -> None:
    get_workspace().tokens.revoke(name, access.get_actor())
    set_props("tokens", {"children": _build_token_table()})
    show_toast(f"Revoked {name}.")
