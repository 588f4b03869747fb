"""The list of uploads."""

from typing import Any

from dash import Input, Output, State, dcc, html, set_props

from plantmap.app.plant.runtime.demos import add_sample_files
from plantmap.app.plant.training.upload_reader import request_history, require_history
from plantmap.app.web.components.address import (
    build_address_writer,
    encode_address_parameters,
    get_address_output,
    get_address_parameter,
)
from plantmap.app.web.components.dialogs import build_confirmation, request_confirmation
from plantmap.app.web.components.elements import build_card, build_hidden_label, build_hint, build_upload_options
from plantmap.app.web.components.forms import (
    build_button,
    build_error_line,
    build_file_button,
    disable_without_role,
    record_audit,
    show_errors_in,
)
from plantmap.app.web.framework.callback_registry import action, get_workspace
from plantmap.core.common.errors import InputError
from plantmap.core.history import MAX_BYTES, MAX_ROWS, MAX_TAGS
from plantmap.core.history.limits import MAX_WORKBOOK_BYTES


def layout() -> html.Section:
    uploads = get_workspace().uploads.list_all()
    options, role_attributes = build_upload_options(uploads), disable_without_role("engineer")
    limits: dict[str, Any] = {"data-workbook-limit": MAX_WORKBOOK_BYTES, "data-several": True}
    combine_form = [
        html.Summary("Combine files"),
        build_hint("Successive periods are laid end to end, and files of different tags side by side."),
        build_hidden_label("Files to combine", "combine-files"),
        dcc.Dropdown(options, [], id="combine-files", multi=True, placeholder="Choose two or more"),
        build_button("Combine", "combine", **role_attributes),
    ]
    remove = build_button("Remove", "remove-file", **role_attributes)
    upload_ids = {str(upload.id): upload.id for upload in uploads}
    shown_id = upload_ids.get(get_address_parameter("file") or "", uploads[0].id if uploads else None)
    return build_card(
        "Files",
        build_file_button("Upload files", "upload", "/api/uploads", MAX_BYTES, primary=True, **limits),
        build_hint(
            f"CSV or Parquet up to {MAX_BYTES >> 30} GB, Excel up to {MAX_WORKBOOK_BYTES >> 20} MB; "
            f"{MAX_TAGS:,} tags and {MAX_ROWS // 10**6} million rows."
        ),
        dcc.RadioItems(options, shown_id, id="file", className="list"),
        html.Div([build_button("Add sample files", "add-samples", **role_attributes), remove], className="row"),
        build_confirmation("confirm-removal", "Remove"),
        build_address_writer("file-address"),
        html.Details(combine_form, id="combining"),
        build_error_line("files-problem"),
        dcc.Store("uploaded-together", data=[]),
    )


@action("viewer", get_address_output("file-address"), Output("requested-view", "data"), Input("file", "value"))
def write_address(upload_id: int | None) -> tuple[str, None]:
    return encode_address_parameters({"file": upload_id, "rows": None, "tag": None}), None


def _refresh_file_list(added_ids: list[int]) -> None:
    uploads = get_workspace().uploads.list_all()
    for upload in uploads:
        if upload.id in added_ids:
            request_history(upload)
    set_props("file", {"options": build_upload_options(uploads), "value": uploads[0].id if uploads else None})
    batch_ids = added_ids if added_ids[1:] else []
    set_props("combine-files", {"options": build_upload_options(uploads), "value": batch_ids})
    set_props("uploaded-together", {"data": batch_ids})


@action("engineer", Input("upload-done", "data"))
def show_uploaded_files(responses: list[dict[str, int]]) -> None:
    _refresh_file_list([response["id"] for response in responses])


@action("engineer", Input("add-samples", "n_clicks"))
def add_samples(_: int) -> None:
    add_sample_files(get_workspace())
    record_audit("Added the sample files")
    _refresh_file_list([])


@action("engineer", Input("remove-file", "n_clicks"), State("file", "value"))
def confirm_file_removal(_: int, upload_id: int | None) -> None:
    with show_errors_in("files-problem"):
        name = get_workspace().uploads.get(upload_id).name
        question = f"Remove {name} and its labels? Model versions keep what they were trained on."
        request_confirmation("confirm-removal", question, upload_id)


@action("engineer", Input("confirm-removal-confirm", "n_clicks"), State("confirm-removal-subject", "data"))
def remove_file(_: int, upload_id: int) -> None:
    with show_errors_in("files-problem"):
        upload = get_workspace().uploads.get(upload_id)
        for unit in get_workspace().units.list_all():
            if (
                unit.source == "replay"
                and unit.config["upload"] == upload.id
                and not unit.source_offset.get("finished")
            ):
                raise InputError(f"{upload.name} is being replayed through {unit.name}.")
        get_workspace().uploads.remove(upload)
        record_audit(f"Removed the file {upload.name}")
        _refresh_file_list([])


@action("engineer", Input("combine", "n_clicks"), State("combine-files", "value"))
def combine_files(_: int, upload_ids: list[int]) -> None:
    with show_errors_in("files-problem"):
        if len(upload_ids) < 2:
            raise InputError("Choose two or more files to combine.")
        parts = [get_workspace().uploads.get(upload_id) for upload_id in upload_ids]
        for part in parts:
            require_history(part)
            if get_workspace().label_intervals.list_for_upload(part):
                raise InputError(
                    f"{part.name} has labels of yours, which combining would lose. "
                    "Choose the files together on the Models page instead."
                )
        record_audit(f"Combined {get_workspace().uploads.add_combined(parts).name}")
        _refresh_file_list([])
