"""Adding, changing and removing users."""

from collections.abc import Callable
from typing import Any

from dash import ALL, Input, State, dcc, html, set_props

from plantmap.app.plant.common.formatting import format_server_time
from plantmap.app.plant.common.roles import USER_ROLES
from plantmap.app.plant.storage.users import MIN_PASSWORD_LENGTH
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
from plantmap.app.web.components.form_merge import merge_form_values
from plantmap.app.web.components.forms import build_button, build_error_line, build_form, build_input, show_errors_in
from plantmap.app.web.framework.callback_registry import action, get_workspace
from plantmap.core.common.errors import InputError

_NO_USERS_HINT = "No users yet, so anyone at this computer may do everything. Add yourself, and everyone must sign in."


def layout() -> Any:
    password = build_input("user-password", type="password", autocomplete="new-password")
    role = "viewer" if get_workspace().users.has_users() else "engineer"
    fields = [
        build_field("Name", build_input("user-name")),
        build_field("Role", build_dropdown("user-role", list(USER_ROLES), role)),
        build_field(f"Password ({MIN_PASSWORD_LENGTH}+ characters)", password),
    ]
    buttons = [
        build_button("Add user", "save-user", primary=True, submit=True),
        build_button("Remove user", "remove-user", hidden=True),
        build_button("Cancel", "leave-user", hidden=True),
    ]
    return build_card(
        "Users",
        html.Div(_build_user_table(), id="users"),
        build_form(html.Div(fields, className="row"), html.Div(buttons, className="row")),
        build_error_line("user-problem"),
        html.Ul(
            [html.Li(f"{role.capitalize()}: {permissions}.") for role, permissions in USER_ROLES.items()],
            className="hint",
        ),
        build_confirmation("user-removal", "Remove user"),
        dcc.Store("user-loaded"),
    )


def _build_user_table() -> Any:
    rows = [
        [
            user["name"],
            user["role"],
            format_server_time(user["created"]),
            build_button("Edit", {"edit-user": user["name"]}),
        ]
        for user in get_workspace().users.list_all()
    ]
    return build_table(["Name", "Role", "Added", ""], rows) if rows else build_hint(_NO_USERS_HINT)


def _fill_form(name: str = "", role: str = "viewer") -> None:
    """Set the form to edit the user `name` with `role`, or to add a user if `name` is empty."""
    set_props("user-loaded", {"data": {"role": role} if name else None})
    set_props("user-name", {"value": name, "disabled": bool(name)})
    set_props("user-role", {"value": role})
    set_props("user-password", {"value": "", "placeholder": "Unchanged" if name else ""})
    set_props("save-user", {"children": "Save changes" if name else "Add user"})
    for button in ("remove-user", "leave-user"):
        set_props(button, {"hidden": not name})
    set_props("user-problem", {"children": ""})


def _apply_user_change(change: Callable[[], object], success_message: str) -> None:
    with show_errors_in("user-problem"):
        with get_workspace().database.transaction():
            change()
            if not get_workspace().users.has_engineer():
                raise InputError("That would leave no engineer to manage people. Add an engineer first.")
        _fill_form()
        show_toast(success_message)
    set_props("users", {"children": _build_user_table()})


@action("engineer", Input({"edit-user": ALL}, "n_clicks"))
def edit_user(_: list[int | None]) -> None:
    if button := get_clicked_id():
        user = get_workspace().users.get(button["edit-user"])
        _fill_form(user["name"], user["role"])


@action("engineer", Input("leave-user", "n_clicks"))
def cancel_user_edit(_: int) -> None:
    _fill_form()


@action(
    "engineer",
    Input("save-user", "n_clicks"),
    State("user-name", "value"),
    State("user-role", "value"),
    State("user-password", "value"),
    State("user-loaded", "data"),
)
def save_user(_: int, name: str, role: str, password: str, loaded: dict[str, str] | None) -> None:
    """Add the user `name`, or change that user if the form was filled with the values `loaded`."""
    users, actor = get_workspace().users, access.get_actor()
    if loaded is None:
        _apply_user_change(lambda: users.add(name, role, password, actor), f"Added {name}.")
        return

    def save_changes() -> None:
        merged = merge_form_values(loaded, {"role": role}, {"role": users.get(name)["role"]})
        users.set_role(name, merged["role"], actor)
        if password:
            users.set_password(name, password, actor)

    _apply_user_change(save_changes, f"Saved. A new role or password signs {name} out everywhere.")


@action("engineer", Input("remove-user", "n_clicks"), State("user-name", "value"))
def confirm_removal(_: int, name: str) -> None:
    request_confirmation("user-removal", f"Every screen signed in as {name} will be signed out.", name)


@action("engineer", Input("user-removal-confirm", "n_clicks"), State("user-removal-subject", "data"))
def remove_user(_: int, name: str) -> None:
    _apply_user_change(lambda: get_workspace().users.remove(name, access.get_actor()), f"Removed {name}.")
