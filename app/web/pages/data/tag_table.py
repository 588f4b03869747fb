"""The table of an upload's tags: ranges, flags, descriptions, units, and how training treats each."""

from typing import Any

from dash import Input, Output, State, dcc, html, set_props

from plantmap.app.plant.storage.uploads import Upload
from plantmap.app.plant.training.tag_metadata import MAX_BYTES, get_tag_table, update_tag
from plantmap.app.web.auth import access
from plantmap.app.web.components.elements import build_hidden_label, build_hint
from plantmap.app.web.components.forms import (
    build_download_link,
    build_error_line,
    build_file_button,
    build_input,
    format_count,
    record_audit,
    show_errors_in,
    trigger_store,
)
from plantmap.app.web.components.grid import build_column, build_grid
from plantmap.app.web.framework.callback_registry import action, callback, get_workspace
from plantmap.app.web.pages.data.trend_view import MAX_LANES
from plantmap.core.common.errors import InputError

_HINT = (
    "Click a tag to draw it, or a cell to edit it. An input, such as the ambient temperature or a set point, explains "
    "other tags and is never a suspect. A deviation below a tag's minimum, in its own unit, raises no alarm."
)


def layout(upload: Upload) -> html.Section:
    url = f"/api/uploads/{upload.id}/tags.csv"
    tools = [
        html.H2("Tags"),
        build_hidden_label("Search the tags", "tag-search"),
        build_input("tag-search", debounce=300, placeholder="Search"),
        html.Span(id="tags-imported", className="hint last", role="status"),
        build_file_button("Import descriptions", "import-tags", url, MAX_BYTES),
        build_download_link("Export", url),
    ]
    options = {"stopEditingWhenCellsLoseFocus": True}
    return html.Section(
        [
            html.Div(tools, className="row wrapping"),
            build_error_line("tags-problem"),
            build_grid("tags", _build_columns(), empty_text="No tag matches.", options=options),
            build_hint(_HINT),
            dcc.Store("tags-rejected"),
        ],
        className="card",
    )


def _build_columns() -> list[dict[str, Any]]:
    editable: dict[str, Any] = {
        "editable": access.has_role("engineer"),
        "cellDataType": "text",
        "singleClickEdit": True,
    }
    # A single click would also open an editor that shows the value from before the click.
    checkbox: dict[str, Any] = editable | {"cellDataType": "boolean", "singleClickEdit": False, "tooltipField": None}

    def build_number_column(field: str, heading: str, pattern: str = ".5~g") -> dict[str, Any]:
        formatter = {"function": f"params.value == null ? '' : d3.format('{pattern}')(params.value)"}
        return build_column(field, heading, width=95, type="rightAligned", valueFormatter=formatter)

    return [
        build_column("used", "Use", width=70, pinned="left", **checkbox),
        build_column("tag", "Tag", width=190, pinned="left", cellClass="drawable"),
        build_column("input", "Input", width=75, **checkbox),
        build_column("min_deviation", "Min. deviation", width=125, **editable),
        build_column("unit", "Unit", width=75, **editable),
        build_column("description", "Description", minWidth=130, **editable),
        build_column("flags", "Flags", width=150, sortingOrder=["desc", "asc", None]),
        *map(build_number_column, ("min", "mean", "max"), ("Lowest", "Mean", "Highest"), strict=True),
        build_number_column("missing", "Missing", ".1%"),
    ]


@callback(
    "viewer",
    Output("tags", "rowData"),
    Input("tag-search", "value"),
    Input("import-tags-done", "data"),
    Input("tags-rejected", "data"),
    State("shown-file", "data"),
)
def show_tags(search: str, _imported: Any, _rejected: Any, upload_id: int) -> Any:
    tags = get_tag_table(get_workspace().uploads.get(upload_id))
    tags = tags[(tags["tag"] + " " + tags["description"]).str.contains(search or "", case=False, regex=False)]
    min_deviations = tags["min_deviation"].map("{:g}".format, na_action="ignore").astype(object).fillna("")
    return tags.assign(id=tags.index.astype(str), min_deviation=min_deviations).to_dict("records")


@action("viewer", Input("tags", "cellClicked"), State("trend-tags", "value"))
def draw_tag(cell: dict[str, Any], drawn_tags: list[str]) -> None:
    if cell["colId"] == "tag":
        tag = cell["value"]
        set_props("trend-tags", {"value": [*(each for each in drawn_tags if each != tag), tag][-MAX_LANES:]})


@action("engineer", Input("tags", "cellValueChanged"), State("shown-file", "data"))
def edit_tags(changes: list[dict[str, Any]], upload_id: int) -> None:
    upload = get_workspace().uploads.get(upload_id)
    with show_errors_in("tags-problem"):
        for change in changes:
            tag, column, value = change["data"]["tag"], change["colId"], change.get("value")
            try:
                update_tag(get_workspace(), upload, tag, column, value)
            except InputError:
                trigger_store("tags-rejected")  # restores the stored value in the cell
                raise
            record_audit(f"Set {column} of {tag} in {upload.name} to {value!r}")
    trigger_store("labels-changed")


@action("viewer", Output("tags-imported", "children"), Input("import-tags-done", "data"))
def report_tag_import(responses: list[dict[str, int]]) -> str:
    trigger_store("labels-changed")
    return f"{format_count(responses[0]['tags'], 'tag')} described"
