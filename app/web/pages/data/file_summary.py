"""The summary of an uploaded file, and the prompts for read options that could not be detected."""

import zoneinfo
from typing import Any
from urllib.parse import urlencode

from dash import ALL, Input, State, ctx, dcc, html

from plantmap.app.plant.storage.histories import StoredHistory
from plantmap.app.plant.storage.uploads import Upload
from plantmap.app.plant.training.row_times import format_row_times
from plantmap.app.plant.training.upload_reader import ReadStatus, request_history, retry_reading
from plantmap.app.web.auth import access
from plantmap.app.web.components.elements import (
    build_error_message,
    build_field,
    build_hint,
    get_clicked_id,
    parse_number,
)
from plantmap.app.web.components.forms import (
    build_button,
    build_error_line,
    build_input,
    build_progress_bar,
    disable_without_role,
    record_audit,
    show_errors_in,
    trigger_store,
)
from plantmap.app.web.framework.callback_registry import action, get_workspace
from plantmap.app.web.pages.data.read_options import LAYOUT_LABELS, build_read_options
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list
from plantmap.core.history import Question, format_period
from plantmap.core.history.limits import check_shape

_CHOICE_LABELS = {"day": "Day first", "month": "Month first", True: "Each line is one tag"} | LAYOUT_LABELS
_ROLE_CHOICE_LABELS = {
    "quality": "A quality code",
    "run": "A batch number",
    "label": "The label",
    "value": "A tag",
    "ignore": "Ignore it",
}
_ONE_TAG_MESSAGE = (
    "Only one tag was read, and a model needs several. If the file has more, correct its layout or header row below. "
    "If each tag has its own file, combine the files."
)
_READ_OPTIONS = ("label", "date_order", "time_zone", "transposed", "layout")


def build_first_steps() -> list[Any]:
    steps = [
        "Upload a historian export of some days of healthy running, or drop it here. It needs no labels or cleaning.",
        "Look through its trends here, and exclude or name any upset.",
        "Train a model on it, and connect the new unit to the plant.",
    ]
    return [
        html.H2("From an export to a live unit"),
        html.Ol([html.Li(step) for step in steps]),
        build_hint("With no export at hand, choose “Add sample files”."),
    ]


def build_read_status(upload: Upload, read_status: ReadStatus) -> list[Any]:
    if read_status.error is None:
        progress = [
            html.Div(build_progress_bar(read_status.progress, "read"), className="row"),
            build_hint("You may leave and come back."),
        ]
        return [html.H2(upload.name), *progress]
    if isinstance(read_status.error, Question):
        return [
            html.H2(f"One question about {upload.name}"),
            *_build_question(upload, read_status.error),
            build_read_options(upload, None),
        ]
    retry_button = build_button(
        "Read it again", {"option": "", "answer": "", "file": upload.id}, **disable_without_role("engineer")
    )
    return [
        html.H2(upload.name),
        build_error_message(read_status.error),
        html.Div([retry_button, *_build_undo_buttons(upload)], className="row"),
        build_read_options(upload, None),
    ]


def _build_question(upload: Upload, question: Question) -> list[Any]:
    controls: list[Any]
    if question.option == "time_zone":
        zones = [str(zone) for zone in question.choices or sorted(zoneinfo.available_timezones())]
        name, is_disabled = {"chosen-option": question.option, "file": upload.id}, not access.has_role("engineer")
        dropdown = dcc.Dropdown(zones, id=name, placeholder="Which time zone is the plant in?", disabled=is_disabled)
        controls = [build_field("Time zone", dropdown)]
    elif question.option == "roles":
        controls = [
            _build_choice_button(upload, _ROLE_CHOICE_LABELS[role], "roles", f"{role}:{question.column}")
            for role in map(str, question.choices)
        ]
    else:
        controls = [
            _build_choice_button(upload, _CHOICE_LABELS[choice], question.option, choice) for choice in question.choices
        ]
    if question.option == "transposed":
        controls.append(build_hint("If it is not, add a first row of tag names and upload the file again."))
    return [html.P(question.prompt), html.Div([*controls, *_build_undo_buttons(upload)], className="row")]


def build_summary(upload: Upload, stored: StoredHistory, unit: str | None, batch_ids: list[int]) -> list[Any]:
    """Summarize `upload` from `stored`, with training links for `unit`. `batch_ids` were last uploaded together."""
    summary = stored.metadata.summary
    facts = {"Rows": f"{summary['rows']:,}", "Tags": f"{len(summary['tags']):,}"}
    if not summary["on_change"]:
        facts["Missing cells"] = f"{summary['missing_cells']:,}"
        facts["One row every"] = format_period(summary["period"]) if summary["period"] else "not known"
    if (times := stored.history.times) is not None:
        facts["From"], facts["To"] = format_row_times(stored.history, [int(times.argmin()), int(times.argmax())])
        facts["Time zone"] = "as written in the file" if times.tz is None else "the server's"
    notes = list(summary["notes"])
    if statuses := [f"“{text}” ({count:,})" for text, count in summary["status_counts"].items()]:
        notes.append(f"Status texts, which count as missing values: {format_list(statuses, 6)}.")
    training_links = [_build_training_link("Train a model on it", unit, [upload.id])]
    if upload.id in batch_ids:
        training_links.append(_build_training_link(f"Train on the {len(batch_ids)} files together", unit, batch_ids))
    return [
        html.Div([html.H2(upload.name), *_build_undo_buttons(upload), *training_links], className="row heading"),
        html.Dl([html.Div([html.Dt(title), html.Dd(value)]) for title, value in facts.items()], className="facts"),
        build_error_message(_ONE_TAG_MESSAGE) if len(summary["tags"]) == 1 else None,
        html.Ul([html.Li(note) for note in notes], className="notes"),
        build_read_options(upload, stored),
        _build_period_field(upload, stored.metadata.period)
        if summary["on_change"] and stored.metadata.period
        else None,
    ]


def build_label_column_field(upload: Upload, stored: StoredHistory) -> html.Div | None:
    """Offer the text columns and small-integer columns of `stored` as the label column of `upload`."""
    summary, label_column = stored.metadata.summary, upload.options.get("label")
    integer_columns = [
        tag["tag"]
        for tag in stored.metadata.tag_table
        if 0 < tag["max"] - tag["min"] < 100 and tag["min"] % 1 == 0 == tag["max"] % 1
    ]
    columns = [*filter(None, [label_column]), *summary["state_counts"], *integer_columns]
    if not columns or upload.parts or (summary["label_counts"] and not label_column):
        return None
    name, is_disabled = {"chosen-option": "label", "file": upload.id}, not access.has_role("engineer")
    return build_field(
        "Column that holds labels",
        dcc.Dropdown(columns, label_column, id=name, placeholder="None", disabled=is_disabled),
    )


def _build_training_link(text: str, unit: str | None, files: list[int]) -> dcc.Link:
    query = ({"unit": unit} if unit else {}) | {"files": " ".join(map(str, files))}
    return dcc.Link(text, f"/models?{urlencode(query)}", className="btn btn-primary")


def _build_choice_button(upload: Upload, text: str, option: str, value: Any) -> Any:
    return build_button(
        text, {"option": option, "answer": value, "file": upload.id}, **disable_without_role("engineer")
    )


def _build_undo_buttons(upload: Upload) -> list[Any]:
    return [
        _build_choice_button(upload, f"Undo “{_CHOICE_LABELS.get(choice, choice)}”", option, "")
        for option, choice in upload.options.items()
        if option in _READ_OPTIONS
    ]


def _build_period_field(upload: Upload, typical_period: float) -> html.Div:
    period = upload.setup.get("period", typical_period)
    period_input = build_input("period", f"{period:g}", debounce=True, disabled=not access.has_role("engineer"))
    hint = build_hint(
        "These tags were stored when they changed. Training takes each tag's newest value once a period, "
        f"and so will live scoring. The typical tag is stored about every {format_period(typical_period)}."
    )
    return build_field("Period in seconds", period_input, hint, build_error_line("period-problem"))


@action(
    "engineer",
    Input({"option": ALL, "answer": ALL, "file": ALL}, "n_clicks"),
    Input({"chosen-option": ALL, "file": ALL}, "value"),
    State("uploaded-together", "data"),
)
def set_read_option(_clicks: list[int | None], _chosen: list[str | None], batch_ids: list[int]) -> None:
    """Set a read option, also on the files in `batch_ids` that are waiting for the same option."""
    if len(ctx.triggered) != 1 or not isinstance(trigger := ctx.triggered_id, dict):
        return
    if "option" in trigger and not get_clicked_id():
        return
    upload, option = get_workspace().uploads.get(trigger["file"]), trigger.get("option", trigger.get("chosen-option"))
    choice = (trigger["answer"] if "option" in trigger else ctx.triggered[0]["value"]) or None
    if option == "roles":
        role, _, column = str(choice).partition(":")
        get_workspace().uploads.set_options(upload, roles=upload.options.get("roles", {}) | {column: role})
        request_history(get_workspace().uploads.get(upload.id))
        record_audit(f"Set the role of {column} to {role} for {upload.name}")
    elif option not in _READ_OPTIONS:
        retry_reading(upload)
    elif choice != upload.options.get(option):
        batch = [each for each in get_workspace().uploads.list_all() if each.id in batch_ids and upload.id in batch_ids]
        for each in [upload, *(each for each in batch if each != upload and choice and _needs_option(each, option))]:
            get_workspace().uploads.set_options(each, **{option: choice})
            request_history(get_workspace().uploads.get(each.id))
            record_audit(f"Set {option} to {choice or 'automatic'} for {each.name}")
    trigger_store("answered")


def _needs_option(upload: Upload, option: str) -> bool:
    read_status = request_history(upload)
    return (
        isinstance(read_status, ReadStatus)
        and isinstance(read_status.error, Question)
        and read_status.error.option == option
    )


@action("engineer", Input("period", "value"), State("shown-file", "data"))
def set_period(text: str, upload_id: int) -> None:
    upload = get_workspace().uploads.get(upload_id)
    with show_errors_in("period-problem"):
        if (period := parse_number(text)) is None or period <= 0:
            raise InputError(f"The period must be a positive number of seconds, got {text!r}.")
        history = upload.read_history()
        seconds = history.seconds
        check_shape(0 if seconds is None else int((seconds[-1] - seconds[0]) / period), len(history.tags))
        get_workspace().uploads.update_setup(upload, period=period)
        record_audit(f"Set the period of {upload.name} to {format_period(period)}")
