"""Modals and toasts."""

import secrets
from typing import Any

import dash_bootstrap_components as dbc
from dash import dcc, html, set_props

from plantmap.app.web.components.forms import build_button

TOAST_DURATION_MS = 10_000


def build_modal(modal_id: str, title: Any, *children: Any, **attributes: Any) -> dbc.Modal:
    """Return a modal that its `is_open` property shows. Escape closes it; a click outside it does not."""
    title_id = f"{modal_id}-title"
    parts = [dbc.ModalHeader(dbc.ModalTitle(title, id=title_id, tag="h2")), dbc.ModalBody(list(children))]
    options: dict[str, Any] = {"centered": True, "backdrop": "static", "fade": False} | attributes
    return dbc.Modal(parts, id=modal_id, labelledby=title_id, **options)


def build_close_button(text: str, modal_id: str, button_id: str, **attributes: Any) -> Any:
    """Return a button that closes the modal `modal_id` without a request. See assets/dialogs.js."""
    attributes["data-closes-modal"] = modal_id
    return build_button(text, button_id, **attributes)


def build_confirmation(modal_id: str, title: str) -> html.Div:
    """Return a modal for `request_confirmation`. Its button `<modal_id>-confirm` is labelled `title`."""
    buttons = [
        build_close_button(title, modal_id, f"{modal_id}-confirm", primary=True),
        build_close_button("Cancel", modal_id, f"{modal_id}-cancel"),
    ]
    modal = build_modal(modal_id, title, html.P(id=f"{modal_id}-question"), html.Div(buttons, className="row"))
    return html.Div([modal, dcc.Store(f"{modal_id}-subject")], hidden=True)


def request_confirmation(modal_id: str, question: str, subject: Any = None) -> None:
    """Open the confirmation `modal_id` with `question`, and write `subject` to the store `<modal_id>-subject`."""
    set_props(f"{modal_id}-question", {"children": question})
    set_props(f"{modal_id}-subject", {"data": subject})
    set_props(modal_id, {"is_open": True})


def build_toast_container() -> html.Div:
    """Return the shell's container for `show_toast`, and for the error toast of assets/access.js."""
    notice = dbc.Toast(id="notice", header="Error", is_open=False, dismissable=True, duration=TOAST_DURATION_MS)
    return html.Div([html.Div(id="toast-slot"), notice], className="toast-container")


def show_toast(message: str) -> None:
    """Show `message`, which confirms the current action, on top of the page."""
    key = secrets.token_hex(4)  # a new key remounts the toast, which restarts its timer
    toast = dbc.Toast(message, id="toast", key=key, header="Done", dismissable=True, duration=TOAST_DURATION_MS)
    set_props("toast-slot", {"children": toast})
