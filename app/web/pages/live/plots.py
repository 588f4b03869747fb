"""Refreshes the map and the chart in one request. Each is drawn once, and a refresh then sends only new samples."""

import time
from typing import Any

from dash import Input, Output, State, no_update
from pydantic_core import from_json, to_json

from plantmap.app.figures.som_backdrops import REGIONS
from plantmap.app.figures.state_map import TRAIL_LENGTH
from plantmap.app.figures.statistics import WINDOW_SAMPLES
from plantmap.app.figures.style import build_empty_figure
from plantmap.app.figures.time_axis import has_constant_utc_offset
from plantmap.app.plant.common.scores import Score, drop_distant_scores, has_long_step
from plantmap.app.plant.storage.database import LATEST
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.components.elements import update_if_changed
from plantmap.app.web.components.selection import has_gap
from plantmap.app.web.framework.callback_registry import get_workspace, polled
from plantmap.app.web.pages.live import chart_panel, map_panel, mode_bar
from plantmap.app.web.pages.live.plot_state import PlotState

_DUE_POLL_SECONDS = 0.2
_DUE_WINDOW_SECONDS = -0.2, 1.0  # from the next sample's expected arrival
_SCORING_SECONDS = 0.2  # the usual time from a sample's arrival to its score


@polled(
    "viewer",
    "plots-poller",
    [
        Output("map", "figure"),
        Output("chart", "figure"),
        Output("map", "extendData"),
        Output("chart", "extendData"),
        Output("mode-bar-state", "data"),
        Output("drawn-version", "data"),
        Output("plots-poller", "data-seconds"),
        Output("drawn", "data"),
    ],
    Input("map-switch", "value"),
    Input("viewed-time", "data"),
    Input("selection", "data"),
    State("unit", "data"),
    State("drawn", "data"),
    Input("backdrop", "value"),
    Input("chart-span", "value"),
    Input("trail-length", "value"),
    is_direct=True,
)
def refresh_plots(
    _: int,
    map_name: str,
    viewed_time: int | None,
    selection: dict[str, int] | None,
    unit_name: str,
    stored_state: dict[str, Any] | None,
    backdrop: str | None = None,
    span: str = "",
    trail_length: int = TRAIL_LENGTH,
) -> list[Any]:
    unit = get_workspace().units.get(unit_name)
    plot_state, backdrop = PlotState(**from_json(to_json(stored_state))) if stored_state else None, backdrop or REGIONS
    figures, trail_length = None, trail_length if trail_length in map_panel.TRAIL_LENGTHS else TRAIL_LENGTH
    view = {
        "map": map_name,
        "backdrop": backdrop,
        "viewed_time": viewed_time,
        "span": span,
        "trail_length": trail_length,
    }
    is_same_view = all(getattr(plot_state, name, None) == value for name, value in view.items())
    scored_until = get_workspace().scores.get_last_scored_time(unit)
    new_scores: list[Score] = []
    if plot_state and is_same_view and plot_state.last <= scored_until:  # rows with wrong timestamps can be deleted
        if viewed_time is None and plot_state.last < scored_until:
            new_scores = get_workspace().scores.read_last(unit, WINDOW_SAMPLES, start=plot_state.last + 1)
        if not new_scores and selection == plot_state.selection:
            figures = [no_update] * 4
        elif _can_extend(unit, plot_state, new_scores):
            figures = _extend_figures(unit, plot_state, new_scores, selection)
    if plot_state is None or figures is None:
        if not (
            scores := get_workspace().scores.read_last(
                unit, WINDOW_SAMPLES, end=LATEST if viewed_time is None else viewed_time
            )
        ):
            placeholder = build_empty_figure("The map appears with the first scored sample.")
            return [placeholder, build_empty_figure("No samples yet."), *[no_update] * 5, None]
        digests = plot_state.digests if plot_state else {}
        plot_state = PlotState(
            map_name,
            backdrop,
            viewed_time,
            scores[-1]["version"],
            0,
            0,
            0,
            "",
            selection,
            span=span,
            trail_length=trail_length,
            digests=digests,
        )
        figures = _draw_figures(unit, plot_state, scores)
    bar_state = mode_bar.get_state(
        unit, plot_state.mode_intervals[-1][1] if plot_state.mode_intervals else None, plot_state.transition
    )
    delay = _get_poll_seconds(unit, plot_state, len(new_scores))
    parts = {"mode-bar": bar_state, "version": plot_state.version, "delay": delay}
    context = [update_if_changed(plot_state.digests, *part) for part in parts.items()]
    return [*figures, *context, no_update if vars(plot_state) == stored_state else vars(plot_state)]


def _get_poll_seconds(unit: Unit, plot_state: PlotState, new_score_count: int) -> float:
    """Return the delay of the next poll. It is short around the time when the next sample of `unit` is due."""
    period = get_workspace().versions.load_model(unit, plot_state.version).period
    if period is None or plot_state.viewed_time is not None:
        return chart_panel.POLL_SECONDS
    overdue_seconds = time.time() - get_workspace().scores.get_last_arrival(unit) - max(period, 1)
    if new_score_count == 1 and -1 < overdue_seconds < 0:  # the source keeps its period, so an earlier poll is idle
        return round(_SCORING_SECONDS - overdue_seconds, 1)
    is_due = _DUE_WINDOW_SECONDS[0] < overdue_seconds < _DUE_WINDOW_SECONDS[1]
    return _DUE_POLL_SECONDS if is_due else chart_panel.POLL_SECONDS


def _can_extend(unit: Unit, plot_state: PlotState, new_scores: list[Score]) -> bool:
    timestamps = [score["time"] for score in new_scores]
    model = get_workspace().versions.load_model(unit, plot_state.version)
    may_have_gap = has_long_step(model, [plot_state.last, *timestamps])
    return (
        len(new_scores) < WINDOW_SAMPLES
        and all(score["version"] == plot_state.version for score in new_scores)
        and not plot_state.spans_offset_change
        and has_constant_utc_offset([plot_state.last, *timestamps])
        and not (may_have_gap and has_gap(get_workspace(), unit, plot_state.last, timestamps))
    )


def _draw_figures(unit: Unit, plot_state: PlotState, scores: list[Score]) -> list[Any]:
    version, last = plot_state.version, scores[-1]["time"]
    model = get_workspace().versions.load_model(unit, version)
    if model.period:
        scores = drop_distant_scores(scores, last, WINDOW_SAMPLES, 1e6 * model.period)
    plot_state.first, plot_state.row_count = scores[0]["time"], len(scores)
    plot_state.advance_to(model, scores)
    map_figure = map_panel.draw_map(unit, model, plot_state, scores)
    return [map_figure, chart_panel.draw_chart(unit, model, plot_state, scores), no_update, no_update]


def _extend_figures(
    unit: Unit, plot_state: PlotState, new_scores: list[Score], selection: dict[str, int] | None
) -> list[Any]:
    model = get_workspace().versions.load_model(unit, plot_state.version)
    previous_state, plot_state.selection = plot_state.state, selection
    if new_scores:
        if (dropped_count := plot_state.row_count + len(new_scores) - WINDOW_SAMPLES) > 0:
            plot_state.first = int(
                get_workspace().scores.read_times(unit, plot_state.first, LATEST, dropped_count + 1)[-1]
            )
        plot_state.row_count = min(WINDOW_SAMPLES, plot_state.row_count + len(new_scores))
        plot_state.advance_to(model, new_scores)
    map_extension = map_panel.build_map_extension(unit, model, plot_state, new_scores, previous_state)
    chart, chart_extension = chart_panel.update_chart(unit, model, plot_state, new_scores)
    return [no_update, chart, map_extension, chart_extension]
