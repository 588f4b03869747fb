"""Live's chart panel. plots.py decides when it is drawn or extended."""

from typing import Any

from dash import dcc, html, no_update

from plantmap.app.figures.span_axis import SpanAxis
from plantmap.app.figures.statistics import build_span_chart, build_statistics_chart, extend_statistics
from plantmap.app.figures.style import Figure, build_empty_figure
from plantmap.app.figures.time_axis import TimeAxis, has_constant_utc_offset
from plantmap.app.plant.common.scores import Score
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.trends.reader import MIN_BINS, read_span
from plantmap.app.web.components.elements import build_graph
from plantmap.app.web.components.spans import SPANS
from plantmap.app.web.framework.callback_registry import build_poller, get_workspace
from plantmap.app.web.pages.live import mode_bar
from plantmap.app.web.pages.live.plot_state import PlotState, build_keyboard_attributes
from plantmap.core.model.model import Model

POLL_SECONDS = 0.5
_DATE_PIXELS = 12  # the second line of the tick labels
_CHART_KEYS = "← → pick a sample, with Shift by ten, Esc clears"


def build_chart_panel() -> html.Div:
    parts = [
        build_graph("chart", build_empty_figure()),
        dcc.Store("drawn"),
        dcc.Store("drawn-version"),
        build_poller("plots-poller", POLL_SECONDS),
    ]
    frame = html.Div(parts, className="plot pick-time", **build_keyboard_attributes("Charts", _CHART_KEYS))
    return html.Div([mode_bar.layout(), frame], id="charts")


def draw_chart(unit: Unit, model: Model, plot_state: PlotState, scores: list[Score]) -> Figure:
    """Return the statistics chart of `scores`, or of the chosen span up to the last of them."""
    if plot_state.span in SPANS:
        return _draw_span_chart(unit, model, plot_state)
    timestamps = [score["time"] for score in scores]
    plot_state.spans_offset_change = not has_constant_utc_offset(timestamps)
    state_intervals = get_workspace().state_intervals.list_overlapping(unit, timestamps[0], timestamps[-1])
    axis = TimeAxis.from_timestamps(timestamps)
    chart = build_statistics_chart(model, scores, state_intervals, axis, plot_state.selected_time)
    chart["layout"]["uirevision"] = str(plot_state.viewed_time)
    return chart


def update_chart(unit: Unit, model: Model, plot_state: PlotState, new_scores: list[Score]) -> tuple[Any, Any]:
    """Return the chart's `figure` and `extendData`, of which at most one is an update, that add `new_scores`."""
    if plot_state.span in SPANS:
        is_current = new_scores and plot_state.last - plot_state.span_end < SPANS[plot_state.span].length / MIN_BINS
        return no_update if is_current else _draw_span_chart(unit, model, plot_state), no_update
    time_range = plot_state.first, plot_state.last
    extension = extend_statistics(
        model,
        new_scores,
        time_range,
        get_workspace().state_intervals.list_overlapping(unit, *time_range),
        plot_state.selected_time,
        plot_state.mode_intervals,
        TimeAxis.from_timestamps([plot_state.last]),
    )
    return no_update, extension.to_extend_data()


def _draw_span_chart(unit: Unit, model: Model, plot_state: PlotState) -> Figure:
    plot_state.span_end = plot_state.last
    span = read_span(get_workspace(), unit, plot_state.last - SPANS[plot_state.span].length, plot_state.last)
    chart = build_span_chart(model, span, SpanAxis(span.start, span.end), plot_state.selected_time)
    chart["layout"]["margin"]["b"] += _DATE_PIXELS
    return chart
