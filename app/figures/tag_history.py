"""The chart of Trends: states, alarms and model versions, and below them each tag against its expected value."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plantmap.app.figures import style
from plantmap.app.figures.span_axis import SpanAxis
from plantmap.app.figures.state_ribbon import build_ribbon_traces
from plantmap.app.figures.style import INK, KIND_COLOURS, LIVE, MUTED, Figure, Trace, add_opacity, escape_text
from plantmap.app.plant.common.formatting import format_datetime, format_state
from plantmap.app.plant.common.trend_span import AlarmSpan, TrendMarks, TrendSpan
from plantmap.core.alarms import PROCESS
from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.model.model import Model

MARGINS = {"l": 150, "r": 70, "t": 18, "b": 40}  # the heat map has the same, so that their times line up
RIBBON_PIXELS, ALARM_PIXELS, TITLE_PIXELS, VALUE_PIXELS, DEVIATION_PIXELS = 20, 30, 28, 115, 95
_BAND_FILL, _RANGE_FILL = add_opacity(KIND_COLOURS["normal"], 0.35), add_opacity(LIVE, 0.3)
_DEVIATION_GAIN = 4  # the deviation axis is about linear up to the inverse of this, and then logarithmic
_DEVIATION_TICKS = [-1000, -100, -10, -1, 0, 1, 10, 100, 1000]
_BASELINE_LABELS = {"accept": "shift accepted", "relearn": "relearned", "undo": "undone"}
_ALARM_STYLES = {  # by whether the alarm is a process alarm: its height in the row, its symbol and its colour
    True: (0.7, "triangle-up", KIND_COLOURS["fault"]),
    False: (0.25, "square", KIND_COLOURS["shut down"]),
}


class _Series:
    """Converts one value per bin into a trace's points, which are broken at every gap in the data."""

    def __init__(self, span: TrendSpan, axis: SpanAxis) -> None:
        bins, (follows_gap, contains_gap) = span.rollups.bins, span.rollups.find_gaps(span.step)
        self.centres = np.array([axis.to_coordinate(time) for time in ((bins["first"] + bins["last"]) // 2).tolist()])
        self.has_gap = follows_gap | contains_gap
        self._segment_ids = np.cumsum(follows_gap)

    def build_line(self, values: Floats) -> Trace:
        # A segment of one bin gets two points, which a round line cap shows as a dot.
        return self._join([np.resize(rows, max(len(rows), 2)) for rows in self._split(values)], values)

    def build_area(self, lower: Floats, upper: Floats, colour: str, line_width: float = 0) -> Trace:
        """Return one closed polygon for each segment. With a `line_width`, a spike of one bin stays visible."""
        outlines = [np.concatenate((rows, rows[::-1] + len(lower))) for rows in self._split(lower)]
        line = {"width": line_width, "color": add_opacity(LIVE, 0.55), "simplify": False}
        appearance = {"fill": "toself", "fillcolor": colour, "line": line, "hoverinfo": "skip"}
        return self._join(outlines, np.concatenate((lower, upper))) | appearance

    def build_constant_band(self, is_present: Bools, half_height: float) -> Trace:
        """Return a rectangle from -`half_height` to `half_height` over each segment of the bins `is_present`."""
        corners = [
            rows[[0, -1, -1, 0]] + [0, 0, len(is_present), len(is_present)]
            for rows in self._split(np.where(is_present, 0, np.nan))
        ]
        appearance = {"fill": "toself", "fillcolor": _BAND_FILL, "line": {"width": 0}, "hoverinfo": "skip"}
        return self._join(corners, np.repeat([-half_height, half_height], len(is_present))) | appearance

    def _split(self, values: Floats) -> list[np.ndarray]:
        rows = np.flatnonzero(np.isfinite(values))
        breaks = np.flatnonzero((np.diff(rows) > 1) | (np.diff(self._segment_ids[rows]) > 0)) + 1
        return np.split(rows, breaks) if len(rows) else []

    def _join(self, segments: list[np.ndarray], values: Floats) -> Trace:
        x: list[Any] = []
        y: list[Any] = []
        for rows in segments:
            x += [*self.centres[rows % len(self.centres)].tolist(), None]
            y += [*(float(f"{value:.9g}") for value in values[rows].tolist()), None]
        return {"x": x, "y": y, "mode": "lines"}


def build_tag_history(span: TrendSpan, tags: Sequence[str], marks: TrendMarks, model: Model) -> Figure:
    """Build the chart of `tags` over `span`, with `marks`. `model` gives units and descriptions.

    Alarm markers have their alarm's id as `customdata`.
    """
    axis = SpanAxis(span.start, span.end)
    series, fields = _Series(span, axis), span.rollups.select_tags(tags).fields
    height = RIBBON_PIXELS + ALARM_PIXELS + len(tags) * (TITLE_PIXELS + VALUE_PIXELS + DEVIATION_PIXELS)
    layout: dict[str, Any] = {"annotations": [], "shapes": []}
    top, row_count = 0, 0

    def add_row(pixels: int, title: str, padding: int = 0, **settings: Any) -> str:
        nonlocal top, row_count
        domain = [1 - (top + pixels) / height, 1 - (top + padding) / height]
        top, row_count = top + pixels, row_count + 1
        suffix = str(row_count) if row_count > 1 else ""
        layout[f"yaxis{suffix}"] = style.build_axis(
            domain=domain, fixedrange=True, ticklabeloverflow="allow", **settings
        )
        layout["annotations"].append(_build_row_label(title, sum(domain) / 2, font={"color": MUTED}))
        return f"y{suffix}"

    hidden: dict[str, Any] = {"visible": False, "range": [0, 1]}
    traces = build_ribbon_traces(span.states, (span.start, span.end), axis, add_row(RIBBON_PIXELS, "State", **hidden))
    y_axis = add_row(ALARM_PIXELS, "Alarms, advisories", **hidden)
    traces += [trace | {"yaxis": y_axis} for trace in _build_alarm_traces(marks.alarms, span, axis)]
    for column, tag in enumerate(tags):
        tag_fields = {name: field[:, column] for name, field in fields.items()}
        heading = f"<b>{escape_text(tag)}</b>  {escape_text(model.descriptions.get(tag, ''))}"
        layout["annotations"].append(_build_row_label(heading, 1 - (top + TITLE_PIXELS * 0.6) / height))
        top += TITLE_PIXELS
        y_axis = add_row(VALUE_PIXELS, style.truncate_name(model.units.get(tag) or "Value", 12), nticks=5)
        traces += [trace | {"yaxis": y_axis} for trace in _build_value_traces(series, tag_fields)]
        y_axis = add_row(DEVIATION_PIXELS, "Deviation", padding=8, **_get_deviation_axis(tag_fields))
        traces += [trace | {"yaxis": y_axis} for trace in _build_deviation_traces(series, tag_fields)]
        is_incomplete = series.has_gap | (tag_fields["value_count"] < span.rollups.bins["row_count"])
        bottom = layout[f"yaxis{y_axis[1:]}"]["range"][0]
        traces.append(_build_missing_marks(series.centres[is_incomplete].tolist(), bottom) | {"yaxis": y_axis})
    _add_model_changes(layout, span, marks, axis)
    return style.build_figure(
        traces,
        xaxis=style.build_axis(anchor=y_axis, **axis.settings),
        margin=MARGINS,
        height=height + MARGINS["t"] + MARGINS["b"],
        hovermode="x",
        **layout,
    )


def _build_row_label(text: str, height: float, **settings: Any) -> dict[str, Any]:
    placement = {"xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "middle", "xshift": -MARGINS["l"]}
    return style.build_label(text, 0, height, **placement, **settings)


def _build_value_traces(series: _Series, fields: dict[str, Floats]) -> list[Trace]:
    expected_line = {"color": INK, "width": 1, "dash": "3px,2px"}
    return [
        series.build_area(fields["lower"], fields["upper"], _BAND_FILL) | {"name": "band"},
        series.build_area(fields["minimum"], fields["maximum"], _RANGE_FILL, 0.8) | {"name": "range"},
        series.build_line(fields["expected"])
        | {"name": "expected", "line": expected_line, "hovertemplate": "%{y:.6~g}"},
        series.build_line(fields["mean"])
        | {"name": "actual", "line": {"color": LIVE, "width": 1.4}, "hovertemplate": "%{y:.6~g}"},
    ]


def _scale_deviation(deviation: ArrayLike) -> Floats:
    return np.arcsinh(np.multiply(_DEVIATION_GAIN, deviation))


def _build_deviation_traces(series: _Series, fields: dict[str, Floats]) -> list[Trace]:
    """Return the deviation on an asinh scale, so that a huge spike does not flatten a small, lasting one."""
    lowest, highest, mean = (
        _scale_deviation(fields[name]).round(3) for name in ("min_deviation", "max_deviation", "deviation")
    )
    line = series.build_line(mean)
    line["text"] = [None if value is None else f"{math.sinh(value) / _DEVIATION_GAIN:+.2f}×" for value in line["y"]]
    return [
        series.build_constant_band(fields["band_count"] > 0, float(_scale_deviation(1))),
        series.build_area(lowest, highest, _RANGE_FILL, 0.8),
        line | {"name": "deviation", "line": {"color": LIVE, "width": 1.4}, "hovertemplate": "%{text}"},
    ]


def _get_deviation_axis(fields: dict[str, Floats]) -> dict[str, Any]:
    lowest = _scale_deviation(np.fmin.reduce(fields["min_deviation"], initial=-1.5)) - 0.2
    highest = _scale_deviation(np.fmax.reduce(fields["max_deviation"], initial=1.5)) + 0.2
    return {
        "range": [float(lowest), float(highest)],
        "tickvals": _scale_deviation(_DEVIATION_TICKS).tolist(),
        "ticktext": [f"{tick:+}×" if tick else "0" for tick in _DEVIATION_TICKS],
    }


def _build_missing_marks(x: list[str], y: float) -> Trace:
    marker = {"symbol": "x-thin", "size": 5, "line": {"color": KIND_COLOURS["no data"], "width": 1.2}}
    hover = "Some readings are missing<extra></extra>"
    return {
        "x": x,
        "y": [y] * len(x),
        "mode": "markers",
        "marker": marker,
        "name": "missing",
        "hovertemplate": hover,
        "cliponaxis": False,
    }


def _build_alarm_traces(alarms: list[AlarmSpan], span: TrendSpan, axis: SpanAxis) -> list[Trace]:
    """Return a bar from start to end, and a marker at the start, for each of `alarms`."""
    traces: list[Trace] = []
    for is_process, (y, symbol, colour) in _ALARM_STYLES.items():
        selected = [alarm for alarm in alarms if (alarm.kind == PROCESS) == is_process]
        starts = [axis.to_coordinate(max(alarm.began, span.start)) for alarm in selected]
        ends = [axis.to_coordinate(min(alarm.cleared or span.end, span.end)) for alarm in selected]
        x = [point for start, end in zip(starts, ends, strict=True) for point in (start, end, None)]
        traces += [
            {"x": x, "y": [y] * len(x), "mode": "lines", "line": {"color": colour, "width": 3}, "hoverinfo": "skip"},
            {
                "x": starts,
                "y": [y] * len(starts),
                "name": "alarms" if is_process else "advisories",
                "mode": "markers",
                "marker": {"symbol": symbol, "color": colour, "size": 10 if is_process else 6},
                "customdata": [alarm.id for alarm in selected],
                "text": [_format_alarm(alarm) for alarm in selected],
                "hovertemplate": "%{text}<extra></extra>",
            },
        ]
    return traces


def _format_alarm(alarm: AlarmSpan) -> str:
    tags = f": {', '.join(alarm.tags[:3])}" if alarm.tags else ""
    return f"{escape_text(format_state(alarm.state) + tags)}<br>from {format_datetime(alarm.began)}"


def _add_model_changes(layout: dict[str, Any], span: TrendSpan, marks: TrendMarks, axis: SpanAxis) -> None:
    """Add to `layout` a labelled line where each model version starts in `span`, and at each baseline change."""
    bins = span.rollups.bins
    version_starts = bins[np.diff(bins["version"], prepend=0) != 0]
    changes = [(max(int(item["first"]), span.start), f"v{item['version']}") for item in version_starts]
    changes += [(time, _BASELINE_LABELS[action]) for time, action in marks.baseline_changes]
    for time, text in changes:
        x = axis.to_coordinate(time)
        placement = {"yref": "paper", "xanchor": "left", "yanchor": "bottom", "font": {"color": MUTED, "size": 11}}
        layout["annotations"].append({"text": text, "x": x, "y": 1, "showarrow": False} | placement)
        line = {"color": MUTED, "width": 1, "dash": "dot"}
        layout["shapes"].append({"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line})
