"""Engineers' forms for notifications, the webhook and the retention period, which apply to all units."""

from dataclasses import asdict
from typing import Any

from dash import Input, Output, State, dcc, html, set_props

from plantmap.app.plant.notifications.delivery import list_destinations
from plantmap.app.plant.notifications.webhook import Webhook, get_webhook, set_webhook
from plantmap.app.plant.runtime.retention import get_retention_days, set_retention
from plantmap.app.web.auth import access
from plantmap.app.web.components.dialogs import build_confirmation, request_confirmation
from plantmap.app.web.components.elements import build_card, build_error_message, build_field, build_hint, parse_number
from plantmap.app.web.components.form_merge import merge_form_values
from plantmap.app.web.components.forms import build_button, build_form, build_input, record_audit
from plantmap.app.web.framework.callback_registry import action, get_workspace
from plantmap.app.web.pages.alarms.notifications import TEST_MESSAGE, build_route_form
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list


def layout() -> list[Any]:
    days = get_retention_days(get_workspace())
    if not access.has_role("engineer"):
        names = [destination.name for destination in list_destinations(get_workspace())]
        destinations = f"Alarms are sent to {format_list(names)}." if names else "No notifications are sent."
        return [
            build_card(
                "Notifications and retention",
                build_hint(f"{destinations} {_format_retention(days)} Only engineers may change these."),
            )
        ]
    return [
        html.Details([html.Summary(title), build_form(*form)], className="card")
        for title, form in (
            ("Notifications", build_route_form()),
            ("Webhook", _build_webhook_form()),
            ("Retention", _build_retention_form(days)),
        )
    ]


def _build_webhook_form() -> list[Any]:
    webhook = get_webhook(get_workspace()) or Webhook("")
    return [
        build_hint("Each alarm is posted here as JSON, for your own programs. For Teams or Slack, use Notifications."),
        build_field("Address", build_input("webhook-url", webhook.url, placeholder="None")),
        build_field(
            "Secret to sign with (optional)",
            build_input("webhook-secret", webhook.secret, type="password", autocomplete="new-password"),
        ),
        html.Div(
            [build_button("Save", "save-webhook", submit=True), build_button("Send a test", "test-webhook")],
            className="row",
        ),
        html.Div(id="webhook-result", role="status"),
        dcc.Store("webhook-loaded", data=asdict(webhook)),
    ]


def _build_retention_form(days: int | None) -> list[Any]:
    return [
        build_field(
            "Days of samples and scores to keep",
            build_input("retention", str(days or ""), placeholder="Keep everything"),
        ),
        build_button("Save", "save-retention", submit=True),
        build_confirmation("retention-change", "Save retention"),
        html.Div(build_hint(_format_retention(days)), id="retention-result", role="status"),
    ]


def _format_retention(days: int | None) -> str:
    return f"Samples and scores are kept for {days} days, alarms for ever." if days else "Nothing is ever deleted."


@action(
    "engineer",
    Output("webhook-result", "children"),
    Input("save-webhook", "n_clicks"),
    State("webhook-url", "value"),
    State("webhook-secret", "value"),
    State("webhook-loaded", "data"),
)
def save_webhook(_: int, url: str | None, secret: str | None, loaded: dict[str, str]) -> html.P:
    workspace, submitted = get_workspace(), Webhook((url or "").strip(), secret or "")
    try:
        with workspace.database.transaction():
            values = merge_form_values(loaded, asdict(submitted), asdict(get_webhook(workspace) or Webhook("")))
            set_webhook(workspace, **values)
            record_audit("Set the webhook" if values["url"] else "Turned the webhook off")
    except InputError as error:
        return build_error_message(error)
    saved = asdict(get_webhook(workspace) or Webhook(""))
    set_props("webhook-loaded", {"data": saved})
    for name, value in saved.items():
        set_props(f"webhook-{name}", {"value": value})
    return build_hint("Saved." if saved["url"] else "The webhook is off.")


@action(
    "engineer",
    Output("webhook-result", "children", allow_duplicate=True),
    Input("test-webhook", "n_clicks"),
    State("webhook-url", "value"),
    State("webhook-secret", "value"),
)
def send_test_message(_: int, url: str | None, secret: str | None) -> html.P:
    if not (url := (url or "").strip()):
        return build_error_message("Enter an address first.")
    failure = Webhook(url, secret or "").send_notice("test", TEST_MESSAGE)
    return build_error_message(failure) if failure else build_hint("The test message was accepted.")


@action("engineer", Input("save-retention", "n_clicks"), State("retention", "value"))
def confirm_retention(_: int, text: str | None) -> None:
    question = "Samples and scores older than the retention are deleted for good, in every unit. Save it?"
    request_confirmation("retention-change", question, text)


@action(
    "engineer",
    Output("retention-result", "children"),
    Input("retention-change-confirm", "n_clicks"),
    State("retention-change-subject", "data"),
)
def save_retention(_: int, text: str | None) -> html.P:
    days = (parse_number(text) or 0) if text and text.strip() else None
    try:
        with get_workspace().database.transaction():
            set_retention(get_workspace(), days)
            audit_text = f"Set the retention to {days} days" if days else "Turned the retention off"
            record_audit(audit_text)
    except InputError as error:
        return build_error_message(error)
    return build_hint(f"Saved. {_format_retention(days)}")
