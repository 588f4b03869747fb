"""The Trends page: when did a tag leave its expected value, and what moved first?

The view is the tag list, the `trends-range` store and the heat map's switch. controls.py changes them, and
`refresh_trends` draws them.
"""

import time
from typing import Any

from dash import Input, Output, State, dcc, html, no_update

from plantmap.app.figures.deviation_heat_map import build_deviation_heat_map
from plantmap.app.figures.style import build_empty_figure
from plantmap.app.figures.tag_history import build_tag_history
from plantmap.app.plant.common.formatting import format_datetime, format_duration
from plantmap.app.plant.common.trend_span import TrendSpan
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.trends.reader import MIN_BINS, read_marks, read_span
from plantmap.app.web.api.trends import build_export_url
from plantmap.app.web.components.elements import build_card, build_frame_style, build_graph, build_hint, compute_digest
from plantmap.app.web.components.forms import format_count
from plantmap.app.web.components.tag_links import TRENDS_PATH, format_address_time
from plantmap.app.web.framework.callback_registry import build_poller, get_workspace, polled
from plantmap.app.web.pages.trends import controls
from plantmap.app.web.pages.trends.first_movers import build_first_movers
from plantmap.app.web.pages.trends.time_range import TimeRange
from plantmap.core.common.formatting import format_list

PATH, TITLE = TRENDS_PATH, "Trends"
MAX_REDRAW_SECONDS = 60  # picks up late history and changed alarms, which do not move the newest sample
_EMPTY_FIGURE_PIXELS = 120
_KEYS = {
    "solid": "actual",
    "range": "lowest to highest",
    "expected": "expected",
    "band": "normal band",
    "missing": "missing",
}


def layout(unit: Unit) -> html.Div:
    if unit.version is None:
        return html.Div(build_card(TITLE, build_hint(f"{unit.name} has no active model, so nothing has been scored.")))
    keys = [html.Span(text, className=f"key {name}") for name, text in _KEYS.items()]
    chart = build_card(
        "Tags",
        html.Div([html.Span(id="trends-caption", role="status"), *keys], className="row trends-keys"),
        _build_frame("trends-chart", build_poller("trends-poller", 2)),
        build_hint("Drag to zoom in; double-click to zoom out. A deviation of ±1× is the edge of the normal band."),
        id="trends-chart-card",
    )
    heat_map_hint = "Brown is above the expected value, teal below, and grey not scored. Click a row to add its tag."
    heat_map = build_card(
        "Deviation of every tag",
        html.Div([controls.build_heat_map_switch(), build_hint(heat_map_hint)], className="row"),
        _build_frame("trends-heat-map"),
        id="trends-heat-map-card",
    )
    first_movers = build_card(
        "What moved first", html.Div(id="first-movers", className="stack"), id="first-movers-card"
    )
    return html.Div([controls.layout(unit), chart, first_movers, heat_map, dcc.Store("trends-drawn")], id="trends-page")


def _build_frame(graph_id: str, *children: Any) -> html.Div:
    graph = build_graph(graph_id, build_empty_figure())
    return html.Div(
        [graph, *children], id=f"{graph_id}-frame", className="plot", style=build_frame_style(_EMPTY_FIGURE_PIXELS)
    )


@polled(
    "viewer",
    "trends-poller",
    [
        Output("trends-chart", "figure"),
        Output("trends-heat-map", "figure"),
        Output("trends-chart-frame", "style"),
        Output("trends-heat-map-frame", "style"),
        Output("first-movers", "children"),
        Output("trends-caption", "children"),
        Output("trends-export", "href"),
        Output("trends-drawn", "data"),
    ],
    Input("trends-tags", "value"),
    Input("trends-range", "data"),
    Input("trends-cells", "value"),
    State("unit", "data"),
    State("trends-drawn", "data"),
)
def refresh_trends(
    _: int,
    tags: list[str] | None,
    stored_range: dict[str, Any],
    cells: str,
    unit_name: str,
    drawn: dict[str, Any] | None,
) -> Any:
    """Draw the view, unless `drawn` says that the client has it and that it has not visibly changed."""
    workspace, time_range, tags = get_workspace(), TimeRange(**stored_range), (tags or [])[: controls.MAX_TAGS]
    unit = workspace.units.get(unit_name)
    start, end = time_range.resolve(workspace, unit)
    newest = max(start, min(workspace.scores.get_last_scored_time(unit), end))
    view, tolerance = compute_digest([tags, stored_range, cells]), (end - start) / MIN_BINS
    if (
        drawn
        and drawn["view"] == view
        and time.time() < drawn["expires"]
        and max(abs(end - drawn["end"]), abs(newest - drawn["newest"])) < tolerance
    ):
        return no_update

    span = read_span(workspace, unit, start, end)
    chart = build_tag_history(span, tags, read_marks(workspace, unit, start, end), workspace.versions.load_model(unit))
    heat_map, heat_map_tags = build_deviation_heat_map(span, show_peaks=cells == "peak")
    alarm = workspace.alarms.find(time_range.alarm_id) if time_range.alarm_id else None
    expires = 0 if span.is_stale or span.unread_from is not None else time.time() + MAX_REDRAW_SECONDS
    return [
        chart,
        heat_map,
        *(build_frame_style(figure["layout"].get("height", _EMPTY_FIGURE_PIXELS)) for figure in (chart, heat_map)),
        build_first_movers(span, alarm, tags),
        _build_caption(span),
        build_export_url(unit.name, tags, format_address_time(start), format_address_time(end)),
        {"view": view, "start": start, "end": end, "newest": newest, "expires": expires, "tags": heat_map_tags},
    ]


def _build_caption(span: TrendSpan) -> list[Any]:
    row_counts = span.rollups.bins["row_count"]
    text = f"{format_datetime(span.start)} to {format_datetime(span.end)}"
    if not len(row_counts):
        text += ": no scored samples"
    elif row_counts.max() > 1:
        text += f", in bins of {format_duration(span.bin_width / 1e6)}"
    else:
        text += f", {format_count(len(row_counts), 'sample')}"
    warnings = []
    if span.unread_from is not None:
        unread_from = format_datetime(span.unread_from)
        warnings.append(f"History after {unread_from} is still being indexed. Zoom in to see it now.")
    if span.lost_spans:
        lost = [" to ".join(map(format_datetime, bounds)) for bounds in dict.fromkeys(span.lost_spans)]
        warnings.append(f"The history files of {format_list(lost, 3)} are missing or damaged.")
    if warnings:
        return [text, html.P(" ".join(warnings), className="problem")]
    return [text, html.P("Changed history is being indexed again.", className="hint") if span.is_stale else None]
