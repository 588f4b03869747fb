"""The form for the rule that detects a shutdown."""

from typing import Any

from dash import Input, State, ctx, dcc, html, set_props

from plantmap.app.plant.storage.histories import StoredHistory
from plantmap.app.plant.storage.uploads import Upload
from plantmap.app.plant.training.shutdown_proposal import propose_upload_rule
from plantmap.app.web.components.elements import (
    build_card,
    build_dropdown,
    build_hidden_label,
    build_hint,
    parse_number,
)
from plantmap.app.web.components.forms import (
    build_button,
    build_error_line,
    build_form,
    build_input,
    disable_without_role,
    format_shutdown_rule,
    record_audit,
    show_errors_in,
    trigger_store,
)
from plantmap.app.web.framework.callback_registry import action, get_workspace
from plantmap.core.common.errors import InputError

_SIDES = ("below", "above")
_FIELD_IDS = ("rule-tag", "rule-side", "rule-limit")


def layout(upload: Upload, stored: StoredHistory) -> Any:
    rule, role_attributes = upload.setup.get("shutdown"), disable_without_role("engineer")
    proposed, fraction = (None if rule else propose_upload_rule(upload)) or (None, 0)
    proposal: list[Any] = [
        proposed
        and f"The unit seems to be stopped while {format_shutdown_rule(proposed)}: {fraction:.1%} of the rows.",
        build_button("Use it", "use-rule", **role_attributes),
        dcc.Store("proposed-rule", data=proposed),
    ]
    tag, side, limit = _get_field_values(rule)
    buttons = [
        build_button("Apply", "apply-rule", submit=True, **role_attributes),
        build_button("No rule", "drop-rule", **role_attributes),
    ]
    condition = [build_dropdown("rule-side", list(_SIDES), side), build_input("rule-limit", limit, placeholder="Value")]
    return build_card(
        "Shut down while",
        html.Div(proposal, id="rule-proposal", className="next-step", hidden=not proposed),
        build_form(
            *map(
                build_hidden_label, ("Tag of the shutdown rule", "Side of the limit", "Limit"), _FIELD_IDS, strict=True
            ),
            build_dropdown("rule-tag", list(stored.history.tags), tag, placeholder="Tag, such as the feed"),
            html.Div(condition, className="row halves"),
            html.Div(buttons, className="row"),
        ),
        build_error_line("rule-problem"),
        build_hint("Those rows are left out of training. Live, they raise one alarm. A missing value never counts."),
    )


def _get_field_values(rule: dict[str, Any] | None) -> tuple[str | None, str, str]:
    side = "above" if rule and rule.get("above") is not None else "below"
    return (rule["tag"], side, f"{rule[side]:.12g}") if rule else (None, side, "")


@action(
    "engineer",
    *(Input(button_id, "n_clicks") for button_id in ("apply-rule", "drop-rule", "use-rule")),
    *(State(field_id, "value") for field_id in _FIELD_IDS),
    State("proposed-rule", "data"),
    State("shown-file", "data"),
)
def set_shutdown_rule(*arguments: Any) -> None:
    *_, tag, side, limit_text, proposed, upload_id = arguments
    upload = get_workspace().uploads.get(upload_id)
    rule: dict[str, Any] | None
    with show_errors_in("rule-problem"):
        if ctx.triggered_id == "apply-rule":
            rule = _parse_rule(upload, tag, side, limit_text)
        else:
            values = _get_field_values(proposed if ctx.triggered_id == "use-rule" else None)
            rule = _parse_rule(upload, *values) if values[0] else None
            for field_id, value in zip(_FIELD_IDS, values, strict=True):
                set_props(field_id, {"value": value})
        get_workspace().uploads.update_setup(upload, shutdown=rule)
        record_audit(f"Set the shutdown rule of {upload.name}: {format_shutdown_rule(rule) if rule else 'none'}")
        set_props("rule-proposal", {"hidden": bool(rule or not proposed)})
        trigger_store("labels-changed")


def _parse_rule(upload: Upload, tag: str | None, side: str, limit_text: str) -> dict[str, Any]:
    if tag not in upload.read_history().tags or side not in _SIDES or (limit := parse_number(limit_text)) is None:
        raise InputError("Choose a tag, and write a number with a point, such as 4.5.")
    if tag in upload.setup.get("ignore", ()):
        raise InputError(f"{tag} is left out of training. Tick it in the table of tags first.")
    return {"tag": tag, **dict.fromkeys(_SIDES), side: limit}
