"""The Data page: upload, inspect and label history before training."""

from typing import Any

from dash import Input, Output, State, dcc, html, no_update

from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.training.upload_reader import ReadStatus, request_history
from plantmap.app.web.api import transfers  # noqa: F401
from plantmap.app.web.framework.callback_registry import build_poller, get_workspace, polled
from plantmap.app.web.pages.data import file_summary, files, labelling, shutdown, tag_table, trend_view

PATH, TITLE = "/data", "Data"
NEEDS_UNIT = False


def layout(unit: Unit | None) -> html.Div:
    side = html.Div([files.layout(), html.Div(id="file-side")], className="stack")
    status_card = html.Section([html.Div(id="reading"), build_poller("reading-poller", 0.6)], className="card")
    main = html.Div([status_card, html.Div(id="file-main")], className="stack")
    stores = [dcc.Store("answered"), dcc.Store("reading-sent"), trend_view.build_requested_view_store()]
    return html.Div([side, main, *stores], id="data", className="columns")


@polled(
    "viewer",
    "reading-poller",
    [*(Output(name, "children") for name in ("reading", "file-side", "file-main")), Output("reading-sent", "data")],
    Input("file", "value"),
    Input("answered", "data"),
    State("unit", "data"),
    State("uploaded-together", "data"),
    State("requested-view", "data"),
    State("reading-sent", "data"),
)
def show_file(
    _: int,
    upload_id: int | None,
    _answered: Any,
    unit: str | None,
    together: list[int],
    view: dict[str, Any] | None,
    sent: str | None,
) -> Any:
    upload = next((upload for upload in get_workspace().uploads.list_all() if upload.id == upload_id), None)
    if upload is None:
        return no_update if sent == "none" else [file_summary.build_first_steps(), None, None, "none"]
    if isinstance(stored := request_history(upload), ReadStatus):
        state = f"{upload.directory.name} {stored}"
        return no_update if state == sent else [file_summary.build_read_status(upload, stored), None, None, state]
    if (state := upload.directory.name) == sent:
        return no_update
    side = [labelling.build_label_summary(upload, stored), shutdown.layout(upload, stored)]
    requested_view = view if view and view["file"] == str(upload.id) else {}
    main = [labelling.layout(stored, requested_view), tag_table.layout(upload), dcc.Store("shown-file", data=upload.id)]
    stacks = [html.Div(parts, className="stack", key=state) for parts in (side, main)]
    return [file_summary.build_summary(upload, stored, unit, together), *stacks, state]
