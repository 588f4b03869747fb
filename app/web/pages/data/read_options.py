"""A file's first lines beside the table as read, and the form that overrides how it is read."""

from typing import Any

import dash_bootstrap_components as dbc
from dash import ALL, Input, State, dcc, html

from plantmap.app.plant.storage.histories import StoredHistory
from plantmap.app.plant.storage.uploads import MAX_PACKED_PREVIEW_BYTES, Upload
from plantmap.app.plant.training.row_times import format_row_times
from plantmap.app.plant.training.upload_reader import request_history
from plantmap.app.web.auth import access
from plantmap.app.web.components.elements import build_field, build_hint, build_table, parse_number
from plantmap.app.web.components.form_merge import merge_form_values
from plantmap.app.web.components.forms import (
    build_button,
    build_error_line,
    build_form,
    build_input,
    disable_without_role,
    record_audit,
    show_errors_in,
    trigger_store,
)
from plantmap.app.web.framework.callback_registry import action, get_workspace
from plantmap.core.io.options import Layout, Role
from plantmap.core.io.preview import FilePreview

LAYOUT_LABELS: dict[Any, str] = {
    Layout.WIDE: "Wide: a column for each tag",
    Layout.LONG: "Long: a column names the tag",
    Layout.PAIRED: "Paired: a time for each tag",
}
_ROLE_LABELS: dict[Any, str] = {role: role.capitalize() for role in Role} | {Role.NAME: "Tag name"}
_AUTOMATIC = "automatic"
_MAX_ROLE_FIELDS = 60  # Any further column is chosen from a list.
_TABLE_ROWS, _TABLE_TAGS = 8, 12


def build_read_options(upload: Upload, stored: StoredHistory | None) -> html.Details | None:
    """Return the preview and the form for `upload`. `stored` is None if the file could not be read."""
    if upload.parts:
        return None
    preview = upload.load_preview()
    panels = [
        html.Div([html.H3("First lines of the file"), _build_raw_lines(preview)]),
        html.Div([html.H3("As read"), _build_history_table(stored) if stored else build_hint("Nothing yet.")]),
    ]
    needs_attention = stored is None or len(stored.history.tags) == 1 or bool(upload.options.keys() - {"label"})
    content = [html.Div(panels, className="read-preview"), build_form(*_build_fields(upload, stored, preview))]
    return html.Details(
        [html.Summary("Check how the file was read"), html.Div(content, className="stack")],
        id="read-options",
        key=upload.directory.name,
        open=needs_attention,
    )


def _build_raw_lines(preview: FilePreview) -> Any:
    if not preview.lines:
        return build_hint(
            f"Lines are shown for text files, and for workbooks and archives up to {MAX_PACKED_PREVIEW_BYTES >> 20} MB."
        )
    width = len(str(preview.lines[-1][0]))
    return html.Pre("\n".join(f"{number:>{width}} │ {line}" for number, line in preview.lines), tabIndex=0)


def _build_history_table(stored: StoredHistory) -> html.Div:
    history = stored.history[:_TABLE_ROWS]
    headings = list(history.tags[:_TABLE_TAGS])
    rows = [[f"{value:g}".replace("nan", "") for value in row] for row in history.values[:, :_TABLE_TAGS].tolist()]
    if history.times is not None:
        times = format_row_times(history, list(range(len(history))))
        headings, rows = ["Time", *headings], [[time, *row] for time, row in zip(times, rows, strict=True)]
    if (hidden_count := len(history.tags) - _TABLE_TAGS) > 0:
        headings.append(f"and {hidden_count:,} more")
    return html.Div(build_table(headings, rows), className="read-table", tabIndex=0)


def _build_fields(upload: Upload, stored: StoredHistory | None, preview: FilePreview) -> list[Any]:
    options, is_disabled = upload.options, not access.has_role("engineer")
    chosen_roles, read_roles = options.get("roles", {}), stored.metadata.roles if stored else {}
    columns = list(read_roles) or preview.columns

    def build_text_field(label: str, option: str, detected: object) -> html.Div:
        placeholder = "Automatic" if detected is None else f"Automatic ({detected})"
        value = str(options.get(option, ""))
        return build_field(label, build_input(f"read-{option}", value, placeholder=placeholder, disabled=is_disabled))

    def build_choice_field(label: str, field_id: Any, labels: dict[Any, str], chosen: Any, detected: Any) -> html.Div:
        suffix = f" ({labels[detected].partition(':')[0].lower()})" if detected and not chosen else ""
        choices = [{"value": str(value), "label": text} for value, text in labels.items()]
        choices.insert(0, {"value": _AUTOMATIC, "label": "Automatic" + suffix})
        return build_field(label, dbc.Select(choices, chosen or _AUTOMATIC, id=field_id, disabled=is_disabled))

    layout = stored and stored.metadata.layout
    file_fields = [
        build_text_field("Header row (0 for none)", "header_row", preview.header_row),
        build_choice_field("Layout", "read-layout", LAYOUT_LABELS, options.get("layout"), layout),
        build_text_field("Encoding", "encoding", preview.encoding),
    ]
    shown = list(dict.fromkeys([*columns[:_MAX_ROLE_FIELDS], *chosen_roles]))
    role_fields = [
        build_choice_field(
            column, {"column-role": index}, _ROLE_LABELS, chosen_roles.get(column), read_roles.get(column)
        )
        for index, column in enumerate(shown)
    ]
    if others := [column for column in columns[_MAX_ROLE_FIELDS:] if column not in chosen_roles]:
        selector = dcc.Dropdown(others, id={"further-column": 0}, disabled=is_disabled)
        role_fields += [
            build_field("Another column", selector),
            build_choice_field("Its role", {"column-role": len(shown)}, _ROLE_LABELS, None, None),
        ]
    apply_button = build_button(
        "Read with these choices", "apply-read-options", submit=True, **disable_without_role("engineer")
    )
    hint = "They also apply to the next file with these columns, and to a file source."
    if get_workspace().label_intervals.list_for_upload(upload):
        hint += " The labels that you marked are hidden under other choices, and return with the present ones."
    return [
        html.Div(file_fields, className="read-fields"),
        html.H3("Role of each column") if role_fields else None,
        html.Div(role_fields, className="read-fields"),
        html.Div([apply_button, build_hint(hint)], className="row"),
        build_error_line("read-options-problem"),
        dcc.Store("read-options-form", data={"file": upload.id, "columns": shown, "options": options}),
    ]


@action(
    "engineer",
    Input("apply-read-options", "n_clicks"),
    State("read-options-form", "data"),
    State("read-header_row", "value"),
    State("read-layout", "value"),
    State("read-encoding", "value"),
    State({"column-role": ALL}, "value"),
    State({"further-column": ALL}, "value"),
)
def apply_read_options(
    click_count: int | None,
    form: dict[str, Any],
    header_row: str | None,
    layout: str,
    encoding: str | None,
    roles: list[str],
    further_columns: list[str | None],
) -> None:
    """Read the upload in `form` with the options that this user changed."""
    if not click_count:
        return
    with show_errors_in("read-options-problem"):
        uploads, header_text = get_workspace().uploads, (header_row or "").strip()
        upload = uploads.get(form["file"])
        assignments = zip([*form["columns"], *further_columns], roles, strict=False)
        options = {
            "header_row": header_text if (number := parse_number(header_text)) is None else number,
            "layout": layout,
            "encoding": (encoding or "").strip(),
            "roles": {column: role for column, role in assignments if column and role != _AUTOMATIC},
        }
        options = {name: None if value in ("", _AUTOMATIC, {}) else value for name, value in options.items()}
        loaded, current = ({name: each.get(name) for name in options} for each in (form["options"], upload.options))
        if (options := merge_form_values(loaded, options, current)) != current:
            uploads.set_options(upload, **options)
            request_history(uploads.get(upload.id))
            choices = ", ".join(f"{name} {value}" for name, value in options.items() if value is not None)
            record_audit(f"Set the read options of {upload.name} to {choices or 'automatic'}")
        trigger_store("answered")
