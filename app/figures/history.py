"""Figures of a long history: stacked trends over row numbers, and a map of its principal components."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plantmap.app.figures import style
from plantmap.app.figures.style import INK, KIND_COLOURS, LIVE, MUTED, Figure, Trace, add_opacity, escape_text
from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.exploration.downsampling import find_bucket_extremes, mask_to_spans, merge_spans
from plantmap.core.exploration.labelling import EXCLUDED, FAULT, MODE, UNMARKED, Labelling
from plantmap.core.states import NORMAL, SHUT_DOWN

RowFormatter = Callable[[Any], list[str]]  # formats row indices as times

BUCKET_COUNT = 700
_TICK_COUNT = 5
_MAX_LABELS = 14
_TRACE_HEIGHT = 0.72  # as a fraction of a lane; the title takes the rest
_CAPTION = {"xref": "paper", "yref": "paper", "yanchor": "bottom", "font": {"color": MUTED, "size": 11}}
_COLOURS = {
    NORMAL: KIND_COLOURS["normal"],
    MODE: "rgb(52, 152, 140)",
    FAULT: KIND_COLOURS["fault"],
    EXCLUDED: KIND_COLOURS["no data"],
    SHUT_DOWN: KIND_COLOURS["shut down"],
}


@dataclass(frozen=True, eq=False)
class Lane:
    title: str
    values: Floats  # shape (visible rows,)


def format_lane_title(tag: str, descriptions: dict[str, str], units: dict[str, str]) -> str:
    """Return `tag` followed by its entries in `descriptions` and `units`, where it has them."""
    return " ".join(filter(None, [tag, descriptions.get(tag), units.get(tag) and f"[{units[tag]}]"]))


def format_value(value: float) -> str:
    """Format `value` to five significant digits, without an exponent below 1e8, as for a pressure in pascals."""
    return f"{float(f'{value:.5g}'):,.0f}" if 1e4 <= abs(value) < 1e8 else f"{value:.5g}"


def build_time_axis(first: int, stop: int, rows: list[int], times: list[str]) -> dict[str, Any]:
    """Return an x axis over the rows from `first` up to `stop`, with ticks at `rows` labelled `times`."""
    ticks = ["<br>".join(time.split()[::-1]) if ":" in time else time for time in times]
    return style.build_axis(
        range=[first - 0.5, stop - 0.5], tickvals=rows, ticktext=ticks, tickangle=0, fixedrange=True
    )


def build_bands(spans: Ints, colour: str, opacity: float, rows_in_view: int, low: float = 0, high: float = 1) -> Any:
    """Return one shape in `colour` and `opacity` for all `spans`, an (n, 2) array of [first, stop) rows.

    Each span is widened to a visible fraction of `rows_in_view`. `low` and `high` are in paper coordinates.
    """
    min_width = rows_in_view / BUCKET_COUNT
    boxes = (
        f"M{first - 0.5},{low}H{max(stop, first + min_width) - 0.5}V{high}H{first - 0.5}Z"
        for first, stop in merge_spans(spans, min_width / 2).tolist()
    )
    fill = {"fillcolor": add_opacity(colour, opacity), "line": {"width": 0}, "layer": "below"}
    return {"type": "path", "path": "".join(boxes), "yref": "paper", **fill}


def build_history_trends(
    lanes: list[Lane],
    first: int,
    format_rows: RowFormatter,
    is_selected: Bools,
    run_starts: Ints,
    labelling: Labelling | None = None,
) -> Figure:
    """Build stacked trends of `lanes`, whose values start at row `first`.

    `format_rows` gives the rows' times. `is_selected` has shape (visible rows,). `run_starts` are the rows that follow
    a gap. `labelling` adds a band for each labelled segment.
    """
    row_count = len(is_selected)
    stop = first + row_count
    is_included = ~labelling.get_row_mask(EXCLUDED, SHUT_DOWN)[first:stop] if labelling else np.ones(row_count, bool)
    traces, titles = [], []
    scale: dict[float, str] = {}
    for lane_index, lane in enumerate(lanes):
        bottom = len(lanes) - 1 - lane_index
        trace, tick_labels = _build_lane_trace(lane, first, bottom, format_rows, is_included)
        traces.append(trace)
        scale |= tick_labels
        title = {"xref": "paper", "xanchor": "left", "yanchor": "top", "borderpad": 0, "font": {"size": 11}}
        titles.append(style.build_label(f"<b>{escape_text(lane.title)}</b>", 0, bottom + 0.98, **title))
    shapes, names = _build_label_bands(labelling, first, stop) if labelling else ([], [])
    if is_selected.any():
        outline = {"layer": "above", "line": {"color": LIVE, "width": 1}}
        shapes.append(build_bands(first + mask_to_spans(is_selected), LIVE, 0.14, row_count) | outline)
    if 0 < len(run_starts := run_starts[(run_starts > first) & (run_starts < stop)]) <= BUCKET_COUNT // 10:
        lines = "".join(f"M{row - 0.5},0V1" for row in run_starts.tolist())
        shapes.append(
            {"type": "path", "path": lines, "yref": "paper", "line": {"color": MUTED, "width": 1, "dash": "dot"}}
        )
    ticks = np.unique(first + (np.arange(_TICK_COUNT) + 0.5) * row_count // _TICK_COUNT).astype(int).tolist()
    return style.build_figure(
        traces,
        xaxis=build_time_axis(first, stop, ticks, format_rows(ticks)),
        yaxis=style.build_axis(
            range=[-0.05, len(lanes)], tickvals=list(scale), ticktext=list(scale.values()), fixedrange=True
        ),
        shapes=shapes,
        annotations=titles + names,
        dragmode="select",
        selectdirection="h",
        selections=[],
        hovermode="closest",
        margin={"l": 70, "r": 6, "t": 20, "b": 36},
    )


def _build_lane_trace(
    lane: Lane, first: int, bottom: int, format_rows: RowFormatter, is_included: Bools
) -> tuple[Trace, dict[float, str]]:
    """Return the trace of `lane`, scaled into its strip, and the tick labels of the strip's edges.

    Only rows in `is_included` set the scale, so that an excluded shutdown does not flatten the rest.
    """
    rows, values = find_bucket_extremes(lane.values, BUCKET_COUNT)
    finite_values = lane.values[is_included] if is_included.any() and not is_included.all() else values
    finite_values = finite_values[np.isfinite(finite_values)]
    low, high = (finite_values.min(), finite_values.max()) if len(finite_values) else (0.0, 0.0)
    heights = bottom + _TRACE_HEIGHT * np.clip(
        (values - low) / (high - low) if high > low else values - low + 0.5, -0.04, 1.04
    )
    tick_labels = (
        {bottom + 0.0: format_value(low), bottom + _TRACE_HEIGHT: format_value(high)}
        if high > low
        else {bottom + _TRACE_HEIGHT / 2: format_value(low)}
    )
    # A reading between two missing values has no line segment, so it needs a marker.
    is_isolated = np.isfinite(values) & np.isnan(np.r_[np.nan, values[:-1]]) & np.isnan(np.r_[values[1:], np.nan])
    trace = {
        "x": (first + rows).tolist(),
        "y": [style.round_for_display(height) for height in heights.tolist()],
        "text": [
            f"{value:.6g}<br>{time}" for value, time in zip(values.tolist(), format_rows(first + rows), strict=True)
        ],
        "hoverinfo": "text",
        "mode": "lines+markers" if is_isolated.any() else "lines",
        "marker": {"size": (3 * is_isolated).tolist() if is_isolated.any() else 0, "color": INK, "line": {"width": 0}},
        "line": {"color": INK, "width": 1, "simplify": False},
    }
    return trace, tick_labels if len(finite_values) else {bottom + _TRACE_HEIGHT / 2: "none"}


def _build_label_bands(labelling: Labelling, first: int, stop: int) -> tuple[list[Any], list[Any]]:
    codes, shapes, segments = labelling.codes[first:stop], [], []
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        kind, name = labelling.classes[code]
        spans = merge_spans(first + mask_to_spans(codes == code), (stop - first) / BUCKET_COUNT / 2)
        if kind != UNMARKED:
            shapes.append(build_bands(spans, _COLOURS[kind], 0.12 if kind == NORMAL else 0.24, stop - first))
        widest = spans[np.argsort(spans[:, 0] - spans[:, 1])[:_MAX_LABELS]].tolist()
        segments += [(end - start, start, name) for start, end in widest]
    names = []
    for width, start, name in sorted(segments, reverse=True)[:_MAX_LABELS]:
        if (max_length := 120 * width // (stop - first)) >= 4:
            text = escape_text(name if len(name) <= max_length else name[: max_length - 1] + "…")
            placement = {"yref": "paper", "yanchor": "bottom", "font": {"color": MUTED, "size": 11}}
            names.append(style.build_label(text, start + width / 2, 1, **placement))
    return shapes, names


def build_quick_map(
    points: Floats, rows: Ints, format_rows: RowFormatter, is_selected: Bools, labelling: Labelling
) -> Figure:
    """Build a scatter plot of `points`, shape (blocks, 2), coloured by `labelling`.

    Each point represents a block of rows whose middle is in `rows`, shape (blocks,). `format_rows` gives their times.
    `is_selected` has one value per row of the history.
    """
    if not len(points):
        return style.build_empty_figure("Too little varies to draw a map")
    codes, times, traces = labelling.codes[rows], np.array(format_rows(rows)), []
    for code in np.unique(codes).tolist():
        kind, name = labelling.classes[code]
        blocks = np.flatnonzero(codes == code)
        symbol = {FAULT: "triangle-up", EXCLUDED: "x-thin-open", UNMARKED: "circle-open"}.get(kind, "circle")
        marker = {"color": add_opacity(_COLOURS.get(kind, KIND_COLOURS["normal"]), 0.6), "size": 5, "symbol": symbol}
        text = [f"{escape_text(name)}<br>{time}" for time in times[blocks]]
        traces.append(
            _build_scatter_trace(points[blocks], marker)
            | {"customdata": blocks.tolist(), "text": text, "hoverinfo": "text"}
        )
    traces.append(_build_scatter_trace(points[is_selected[rows]], {"color": LIVE, "size": 5}) | {"hoverinfo": "skip"})
    hidden = {"showticklabels": False, "showgrid": False, "showline": True, "mirror": True, "fixedrange": True}
    return style.build_figure(
        traces,
        xaxis=style.build_axis(**hidden),
        yaxis=style.build_axis(**hidden),
        dragmode="lasso",
        selections=[],
        hovermode="closest",
        annotations=[style.build_label("Similar rows cluster", 0.5, 1, **_CAPTION)],
        margin={"l": 2, "r": 2, "t": 20, "b": 36},
    )


def _build_scatter_trace(points: Floats, marker: dict[str, Any]) -> Trace:
    x, y = points.round(3).T.tolist()
    return {"x": x, "y": y, "mode": "markers", "marker": marker, "unselected": {"marker": {"opacity": 1}}}


def get_dragged_rows(selected: dict[str, Any] | None, row_count: int) -> list[int] | None:
    """Return the [first, stop) rows, of `row_count`, in the `selectedData` value `selected` of a trend figure."""
    if not (x_range := ((selected or {}).get("range") or {}).get("x")):
        return None
    first, stop = np.clip([np.ceil(min(x_range)), np.floor(max(x_range)) + 1], 0, row_count).astype(int).tolist()
    return [first, stop] if first < stop else None
