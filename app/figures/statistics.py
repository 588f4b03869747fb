"""The statistics chart: the alarm index, T² and SPE against their limits, below a ribbon of states."""

from typing import Any

from plantmap.app.figures import style
from plantmap.app.figures.extension import FigureExtension, Points, fill_point_keys
from plantmap.app.figures.modes import (
    MODE_TRACE_STYLES,
    ModeIntervals,
    build_mode_points,
    build_transition_points,
    extend_mode_intervals,
    has_modes,
)
from plantmap.app.figures.state_ribbon import build_ribbon_traces, get_ribbon_points
from plantmap.app.figures.style import (
    INK,
    LIVE,
    MUTED,
    Figure,
    Trace,
)
from plantmap.app.figures.time_axis import SampleAxis
from plantmap.app.plant.common import rollups
from plantmap.app.plant.common.scores import Score, StateInterval, find_samples_after_gap
from plantmap.app.plant.common.trend_span import TrendSpan
from plantmap.core.detectors.multimode.detector import MultimodeDetector
from plantmap.core.model.model import Model

WINDOW_SAMPLES = 400
STATISTICS = {"index": "Index", "t2": "T²", "spe": "SPE"}
MULTIMODE_STATISTICS = {"index": "Index", "t2_common": "Common T²", "t2": "Specific T²", "spe": "Specific SPE"}
_TITLE_SUFFIXES = {"Index": " overall", "T²": " distance", "SPE": " mismatch"}
_CURSOR_TRACE = -1
_RIBBON_HEIGHT, _ROW_GAP = 0.105, 0.035
_LEFT_MARGIN = 122
# Label powers of ten from the limit upwards. A lower label would overlap the next row.
_TICK_SETTINGS = {
    "nticks": 4,
    "tickformat": "~s",
    "labelalias": {"1×": "limit", "100m×": " "},
    "tickfont": {"color": MUTED, "size": 10},
}
# The chart has no room for Plotly's second line of tick labels, so ticks that are hours apart include their date.
_DATE_FORMATS = [{"dtickrange": [3 * 3_600_000, None], "value": "%b %-d %H:%M"}]


def build_statistics_chart(
    model: Model,
    scores: list[Score],
    state_intervals: list[StateInterval],
    axis: SampleAxis,
    selected_time: int | None = None,
) -> Figure:
    """Build the chart of `scores` from `model` on `axis`, with a cursor at `selected_time`.

    `state_intervals` cover the scores.
    """
    return _build_chart(
        model, _insert_gap_rows(model, scores), state_intervals, axis, selected_time, scores if has_modes(model) else []
    )


def build_span_chart(model: Model, span: TrendSpan, axis: SampleAxis, selected_time: int | None) -> Figure:
    """Build the chart of the largest statistics in each bin of `span`, each at the time of the bin's largest index."""
    bins, (follows_gap, _) = span.rollups.bins, span.rollups.find_gaps(span.step)
    rows: list[Score] = [{"time": span.start}]
    for time, ratios, is_after_gap in zip(
        bins["peak_time"].tolist(), bins["statistics"].tolist(), follows_gap, strict=True
    ):
        if is_after_gap:
            rows.append({"time": rows[-1]["time"]})
        if span.start <= time <= span.end:
            rows.append(
                {"time": time} | dict(zip(rollups.STATISTICS, map(style.round_for_display, ratios), strict=True))
            )
    return _build_chart(model, rows, span.states, axis, selected_time, [])


def _build_chart(
    model: Model,
    rows: list[Score],
    state_intervals: list[StateInterval],
    axis: SampleAxis,
    selected_time: int | None,
    mode_scores: list[Score],
) -> Figure:
    """Build the chart of `rows`, with a ribbon of modes if there are `mode_scores`."""
    titles, show_modes = _get_statistic_titles(model).values(), bool(mode_scores)
    ribbon_height = _RIBBON_HEIGHT * (0.8 if show_modes else 1)
    top = 1 - ribbon_height * (1 + show_modes)
    traces: list[Trace] = []
    layout: dict[str, Any] = {"annotations": [_build_row_title("State", 1 - ribbon_height / 2)], "shapes": []}
    for row, (title, line) in enumerate(zip(titles, _get_ratio_points(model, rows, axis), strict=True)):
        name = f"{row + 1}" if row else ""
        domain = [top * (len(titles) - 1 - row) / len(titles), top * (len(titles) - row) / len(titles) - _ROW_GAP]
        appearance = {
            "mode": "lines",
            "line": {"color": MUTED if row else INK, "width": 1.2},
            "hovertemplate": "%{text}",
        }
        traces.append(
            fill_point_keys(line) | appearance | {"yaxis": f"y{name}", "name": title, "meta": None if row else "time"}
        )
        layout[f"yaxis{name}"] = style.build_ratio_axis(domain=domain, **_TICK_SETTINGS)
        full_width = {"xref": "paper", "x0": 0, "x1": 1, "yref": f"y{name}"}
        # An invisible shape keeps the range wide enough for whole decades; `autorangeoptions.include` clips it.
        min_extent = full_width | {"type": "rect", "y0": style.MIN_RATIO, "y1": 35, "line": {"width": 0}}
        layout["shapes"] += [min_extent, style.build_limit_line(y0=1, y1=1, **full_width)]
        layout["annotations"].append(_build_row_title(title, sum(domain) / 2))

    time_range, hidden = (
        (rows[0]["time"], rows[-1]["time"]),
        {"visible": False, "fixedrange": True, "range": [0, 1]},
    )
    if show_modes:
        points = [
            build_transition_points(mode_scores, axis),
            *build_mode_points(extend_mode_intervals([], mode_scores, time_range[0]), time_range, axis),
        ]
        traces += [
            fill_point_keys(each) | appearance | {"yaxis": "y7"}
            for each, appearance in zip(points, MODE_TRACE_STYLES, strict=True)
        ]
        layout["yaxis7"] = hidden | {"domain": [top, 1 - ribbon_height]}
        layout["annotations"].append(_build_row_title("Mode", top + ribbon_height / 2))
    traces += build_ribbon_traces(state_intervals, time_range, axis, "y5")
    cursor = {"mode": "lines", "yaxis": "y6", "hoverinfo": "skip", "line": {"color": LIVE, "width": 2}}
    traces.append(fill_point_keys(_get_cursor_points(selected_time, *time_range, axis)) | cursor)
    return style.build_figure(
        traces,
        xaxis=style.build_axis(
            anchor=f"y{len(titles)}", showgrid=False, tickformatstops=_DATE_FORMATS, **axis.settings
        ),
        yaxis5=hidden | {"domain": [1 - ribbon_height, 1]},
        yaxis6=hidden | {"domain": [0, 1]},
        margin={"l": _LEFT_MARGIN, "r": 14, "t": 2, "b": 20},
        hovermode="x",
        **layout,
    )


def extend_statistics(
    model: Model,
    new_scores: list[Score],
    time_range: tuple[int, int],
    state_intervals: list[StateInterval],
    selected_time: int | None,
    mode_intervals: ModeIntervals,
    axis: SampleAxis,
) -> FigureExtension:
    """Return the update that appends `new_scores` from `model` and moves the cursor to `selected_time`.

    There must be no gap in or before `new_scores`. `time_range` is the chart's range on `axis` after the update, which
    `state_intervals` and `mode_intervals` cover.
    """
    extension = FigureExtension()
    if new_scores:
        lines = _get_ratio_points(model, new_scores, axis) + (
            [build_transition_points(new_scores, axis)] if mode_intervals else []
        )
        for trace, points in enumerate(lines):
            extension.append(trace, points, WINDOW_SAMPLES)
        ribbons = (build_mode_points(mode_intervals, time_range, axis) if mode_intervals else []) + get_ribbon_points(
            state_intervals, time_range, axis
        )
        for trace, points in enumerate(ribbons, start=len(lines)):
            extension.replace(trace, points)
    extension.replace(_CURSOR_TRACE, _get_cursor_points(selected_time, *time_range, axis))
    return extension


def _get_statistic_titles(model: Model) -> dict[str, str]:
    return MULTIMODE_STATISTICS if isinstance(model.detector, MultimodeDetector) else STATISTICS


def _build_row_title(title: str, height: float) -> dict[str, Any]:
    return style.build_label(
        f"<b>{title}</b>{_TITLE_SUFFIXES.get(title, '')}",
        0,
        height,
        xref="paper",
        yref="paper",
        xanchor="left",
        yanchor="middle",
        xshift=-_LEFT_MARGIN,
    )


def _insert_gap_rows(model: Model, scores: list[Score]) -> list[Score]:
    """Return `scores` with a row without statistics at each gap, which breaks the lines there."""
    rows: list[Score] = []
    gaps = find_samples_after_gap(model, [score["time"] for score in scores])
    for score, follows_gap in zip(scores, gaps, strict=True):
        if follows_gap:
            rows.append({"time": rows[-1]["time"]})
        rows.append(score)
    return rows


def _get_ratio_points(model: Model, rows: list[Score], axis: SampleAxis) -> list[Points]:
    """Return each statistic of `rows` as a multiple of its limit, which may vary by row."""
    x = [axis.to_coordinate(row["time"]) for row in rows]
    lines: list[Points] = []
    for column in _get_statistic_titles(model):
        pairs = [(row.get(column), row.get(f"{column}_limit", 1.0)) for row in rows]
        y = [
            float(f"{max(value / limit, style.MIN_RATIO):.3g}") if value is not None and limit else None
            for value, limit in pairs
        ]
        text = [f"{value:.3g}, limit {limit:.3g}" if value is not None and limit else "" for value, limit in pairs]
        lines.append({"x": x, "y": y, "text": text})
    lines[0]["customdata"] = [row["time"] for row in rows]
    return lines


def _get_cursor_points(timestamp: int | None, start: int, end: int, axis: SampleAxis) -> Points:
    return {
        "x": [axis.to_coordinate(timestamp) if timestamp is not None and start <= timestamp <= end else None] * 2,
        "y": [0, 1],
    }
