"""The trends and the map of an upload, and the selection of rows on them.

The `view` store holds the visible rows as [first, stop). The `picked` store holds a list of such spans.
"""

import re
from functools import partial
from typing import Any

import numpy as np
from dash import Input, Output, State, ctx, dcc, html, no_update, set_props

from plantmap.app.figures import style
from plantmap.app.figures.history import (
    Lane,
    build_history_trends,
    build_quick_map,
    format_lane_title,
    get_dragged_rows,
)
from plantmap.app.plant.storage.histories import StoredHistory
from plantmap.app.plant.training.row_times import find_row_range, format_row_times, is_date_alone
from plantmap.app.web.components.address import (
    build_address_writer,
    encode_address_parameters,
    get_address_output,
    get_address_parameter,
    get_address_parameters,
)
from plantmap.app.web.components.elements import build_graph, build_hidden_label
from plantmap.app.web.components.forms import (
    build_button,
    build_input,
    disable_while_running,
    format_count,
    show_errors_in,
)
from plantmap.app.web.framework.callback_registry import action, callback, get_workspace
from plantmap.core.exploration.downsampling import build_span_mask, merge_spans
from plantmap.core.exploration.labelling import get_held_column
from plantmap.core.history import History

INITIAL_LANES, MAX_LANES = 4, 8
_MIN_ROWS = 10
Spans = list[list[int]]
# The arguments of `resolve_spans`. The `picked` store alone lags behind the fields by one request.
SELECTION_STATES = State("picked-from", "value"), State("picked-to", "value"), State("picked", "data")


def build_requested_view_store() -> dcc.Store:
    """Return the store of the address's `file`, `rows` and `tag`, which `layout` receives once that file is read."""
    view = {"file": get_address_parameter("file"), "rows": get_address_parameter("rows")}
    return dcc.Store("requested-view", data=view | {"tags": get_address_parameters().get("tag", [])})


def layout(stored: StoredHistory, requested_view: dict[str, Any]) -> list[Any]:
    tags, view = stored.history.tags, [0, len(stored.history)]
    default_tags = [tags[tag] for tag in dict.fromkeys([*stored.survey.telling.tolist(), *range(len(tags))])]
    initial_tags = [tag for tag in requested_view.get("tags", ()) if tag in tags] or default_tags[:INITIAL_LANES]
    rows = re.fullmatch(r"(\d{1,12})-(\d{1,12})", requested_view.get("rows") or "")
    if rows and 0 < int(rows[1]) < int(rows[2]) <= view[1]:
        view = [int(rows[1]) - 1, int(rows[2])]
    toolbar = [
        build_hidden_label("Tags to draw", "trend-tags"),
        dcc.Dropdown(list(tags), initial_tags, id="trend-tags", multi=True, placeholder="Choose tags to draw"),
        build_button("Zoom in", "zoom-in", title="To the picked rows, or else to the middle"),
        build_button("Zoom out", "zoom-out"),
        build_button("‹", "pan-back", title="Earlier"),
        build_button("›", "pan-on", title="Later"),
        build_button("Show all", "zoom-all"),
    ]
    plots = [
        html.Div(build_graph(name, style.build_empty_figure()), className="plot")
        for name in ("history-trends", "history-map")
    ]
    return [
        html.Div(toolbar, className="row wrapping", id="trend-tools"),
        html.Div(plots, id="history-plots"),
        dcc.Store("view", data=view),
        build_address_writer("view-address"),
        dcc.Store("picked", data=[]),
    ]


@action(
    "viewer",
    get_address_output("view-address"),
    Input("view", "data"),
    Input("trend-tags", "value"),
    State("shown-file", "data"),
)
def write_address(view: list[int], tags: list[str], upload_id: int) -> str:
    return encode_address_parameters({"file": upload_id, "rows": f"{view[0] + 1}-{view[1]}", "tag": tags})


def build_selection_fields() -> list[Any]:
    return [
        html.Label("From", htmlFor="picked-from"),
        build_input("picked-from", debounce=True),
        html.Label("to", htmlFor="picked-to"),
        build_input("picked-to", debounce=True),
        html.Span(id="picked-rows", className="hint", role="status"),
    ]


def select_spans(history: History, spans: Spans) -> None:
    """Select `spans` of `history`, and show their bounds in the From and to fields."""
    set_props("picked", {"data": spans})
    for name, text in zip(("picked-from", "picked-to"), _format_span_ends(history, spans), strict=True):
        set_props(name, {"value": text})


def _format_span_ends(history: History, spans: Spans) -> list[str]:
    return format_row_times(history, [spans[0][0], spans[0][1] - 1]) if len(spans) == 1 else ["", ""]


@callback(
    "viewer",
    Output("history-trends", "figure"),
    Output("history-map", "figure"),
    Output("picked-rows", "children"),
    Input("trend-tags", "value"),
    Input("view", "data"),
    Input("picked", "data"),
    Input("labels-changed", "data"),
    State("shown-file", "data"),
)
def draw_history(tags: list[str], view: list[int], spans: Spans, _: Any, upload_id: int) -> tuple[Any, Any, str]:
    upload = get_workspace().uploads.get(upload_id)
    stored, labelling, (first, stop) = (
        upload.load_stored_history(),
        get_workspace().label_intervals.compute_labelling(upload),
        view,
    )
    history, survey = stored.history, stored.survey
    is_selected, format_rows = build_span_mask(spans, len(history)), partial(format_row_times, history)
    descriptions, units = (getattr(history, part) | upload.setup.get(part, {}) for part in ("descriptions", "units"))
    lanes = [
        Lane(format_lane_title(tag, descriptions, units), get_held_column(history, history.tags.index(tag))[first:stop])
        for tag in tags[-MAX_LANES:]
    ]
    trends = style.build_empty_figure("Choose tags above")
    if lanes:
        trends = build_history_trends(
            lanes, first, format_rows, is_selected[first:stop], stored.load_array("starts"), labelling
        )
    map_figure: Any = no_update
    if not ctx.triggered_prop_ids or set(ctx.triggered_prop_ids.values()) - {"view", "trend-tags"}:
        map_figure = build_quick_map(
            survey.points, (survey.edges[:-1] + survey.edges[1:]) // 2, format_rows, is_selected, labelling
        )
    selection_text = format_count(int(is_selected.sum()), "row") + (f" in {len(spans)} stretches" if spans[1:] else "")
    return trends, map_figure, selection_text if spans else "Drag across the trends, or lasso on the map."


@action(
    "viewer",
    Input("history-trends", "selectedData"),
    State("shown-file", "data"),
    running=disable_while_running("mark-buttons"),
)
def select_by_drag(selected: dict[str, Any] | None, upload_id: int) -> None:
    history = get_workspace().uploads.get(upload_id).read_history()
    if span := get_dragged_rows(selected, len(history)):
        select_spans(history, [span])


@action(
    "viewer",
    Input("history-map", "selectedData"),
    State("shown-file", "data"),
    running=disable_while_running("mark-buttons"),
)
def select_by_lasso(selected: dict[str, Any] | None, upload_id: int) -> None:
    stored = get_workspace().uploads.get(upload_id).load_stored_history()
    if blocks := sorted({point["customdata"] for point in (selected or {}).get("points", []) if "customdata" in point}):
        edges = stored.survey.edges
        select_spans(stored.history, merge_spans(np.column_stack([edges[blocks], edges[1:][blocks]]), 0).tolist())


@action(
    "viewer",
    Output("picked", "data"),
    Input("picked-from", "value"),
    Input("picked-to", "value"),
    State("picked", "data"),
    State("shown-file", "data"),
)
def select_by_typing(start: str, end: str, spans: Spans, upload_id: int) -> Any:
    history = get_workspace().uploads.get(upload_id).read_history()
    if [start, end] == _format_span_ends(history, spans):
        return no_update
    with show_errors_in("label-problem"):
        return resolve_spans(history, start, end, spans)
    return []


def resolve_spans(history: History, start: str, end: str, spans: Spans) -> Spans:
    """Return the selected rows of `history`: `spans` if the fields `start` and `end` show it, else the typed range."""
    if [start, end] == _format_span_ends(history, spans):
        return spans
    if not (start := (start or "").strip()) + (end := (end or "").strip()):
        return []
    rows = find_row_range(history, start, end or start * is_date_alone(start))  # a date alone picks its day
    return [[rows.start, rows.stop]]


@action(
    "viewer",
    Output("view", "data"),
    *(Input(name, "n_clicks") for name in ("zoom-in", "zoom-out", "pan-back", "pan-on", "zoom-all")),
    State("view", "data"),
    *SELECTION_STATES,
    State("shown-file", "data"),
)
def move_view(*arguments: Any) -> list[int]:
    *_, (first, stop), start, end, stored_spans, upload_id = arguments
    history = get_workspace().uploads.get(upload_id).read_history()
    row_count, spans = len(history), []
    with show_errors_in("label-problem"):
        spans = resolve_spans(history, start, end, stored_spans)
    middle, width = (first + stop) / 2, stop - first
    match ctx.triggered_id:
        case "zoom-in" if spans and 1.5 * (spans[-1][1] - spans[0][0]) < width:
            middle, width = (spans[0][0] + spans[-1][1]) / 2, 1.2 * (spans[-1][1] - spans[0][0])
        case "zoom-in":
            width /= 3
        case "zoom-out":
            width *= 3
        case "pan-back" | "pan-on":
            middle += width * (0.5 if ctx.triggered_id == "pan-on" else -0.5)
        case _:
            width = row_count
    width = min(max(round(width), _MIN_ROWS), row_count)
    first = int(np.clip(middle - width / 2, 0, row_count - width))
    return [first, first + width]
