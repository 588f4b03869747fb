"""The backtest figure: each version's alarms over its index, and the known failures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from plantmap.app.figures import style
from plantmap.app.figures.history import build_bands, build_time_axis
from plantmap.app.figures.style import INK, KIND_COLOURS, MUTED, Figure, escape_text
from plantmap.app.plant.common.backtest_result import AlarmRecord, BacktestResult, FailureRecord
from plantmap.core.alarms import DRIFT, PROCESS, SENSOR, SHUTDOWN
from plantmap.core.states import UNKNOWN

_LANE_HEIGHT, _STRIP_HEIGHT = 4, 1  # in y-axis units
_MIN_INDEX, _MAX_INDEX = 0.2, 100  # the range of the log scale
_MIN_LABELLED_FRACTION = 0.06
_MAX_FAILURE_LINES = 50


def get_alarm_category(alarm: AlarmRecord) -> str:
    """Return the key in KIND_COLOURS for `alarm`, an entry of a backtest result."""
    if alarm.kind == PROCESS:
        return "unknown" if alarm.state == UNKNOWN else "fault"
    return "shut down" if alarm.kind == SHUTDOWN else "no data"


def build_backtest_timeline(result: BacktestResult, version: int) -> Figure:
    """Build the figure of the backtest `result` of model `version`, with one lane per version."""
    lanes = [
        (f"Version {lane.version or version}" + ("<br>(active then)" if lane is result.active else ""), lane)
        for lane in result.versions
    ]
    height = _LANE_HEIGHT * len(lanes) + _STRIP_HEIGHT * bool(result.failures)
    row_count, times = result.row_count, result.times
    traces, shapes, labels, titles = [], [], [], {}

    def add_bands(
        spans: Sequence[AlarmRecord | FailureRecord], kind: str, low: float, high: float, *, show_labels: bool = True
    ) -> None:
        edges = np.array([[span.began, span.stop] for span in spans])
        if spans:
            shapes.append(
                build_bands(
                    edges, KIND_COLOURS[kind], 0.35 if show_labels else 0.8, row_count, low / height, high / height
                )
            )
        for span in spans:
            if show_labels and (fraction := (span.stop - span.began) / row_count) >= _MIN_LABELLED_FRACTION:
                text, middle = escape_text(span.state[: int(130 * fraction)]), (span.began + span.stop) / 2
                labels.append(style.build_label(text, middle, high, yanchor="top", font={"size": 11}))

    for lane_index, (title, lane) in enumerate(lanes):
        bottom = _LANE_HEIGHT * (len(lanes) - 1 - lane_index) + 0.3
        titles[bottom + _LANE_HEIGHT / 2] = title
        for kind in KIND_COLOURS:
            alarms = [alarm for alarm in lane.alarms if get_alarm_category(alarm) == kind]
            add_bands(
                [alarm for alarm in alarms if alarm.kind not in (SENSOR, DRIFT)],
                kind,
                bottom,
                bottom + _LANE_HEIGHT - 0.5,
            )
            add_bands(
                [alarm for alarm in alarms if alarm.kind == SENSOR], kind, bottom - 0.15, bottom, show_labels=False
            )
        points = list(zip(lane.row_indices, lane.index, strict=True))
        traces.append(
            {
                "x": lane.row_indices,
                "y": [None if index is None else bottom + _to_lane_height(index) for _, index in points],
                "text": [f"{index} times the limit<br>{times[str(row)]}" for row, index in points],
                "hoverinfo": "text",
                "mode": "lines",
                "line": {"color": INK, "width": 1},
            }
        )
        limit = {
            "y0": bottom + _to_lane_height(1),
            "y1": bottom + _to_lane_height(1),
            "line": {"color": MUTED, "width": 1, "dash": "dash"},
        }
        shapes.append({"type": "line", "xref": "paper", "x0": 0, "x1": 1, **limit})
    if result.failures:
        titles[height - _STRIP_HEIGHT / 2] = "Failures"
        add_bands(result.failures, "fault", height - _STRIP_HEIGHT, height)
        traces.append(_build_failure_markers(result.failures, height - _STRIP_HEIGHT / 2))
        line = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"color": MUTED, "width": 1, "dash": "dot"}}
        shapes += [line | {"x0": each.began, "x1": each.began} for each in result.failures[:_MAX_FAILURE_LINES]]
    return style.build_figure(
        traces,
        xaxis=build_time_axis(0, row_count, result.ticks, [times[str(row)] for row in result.ticks]),
        yaxis=style.build_axis(
            range=[0, height], tickvals=list(titles), ticktext=list(titles.values()), showgrid=False, fixedrange=True
        ),
        shapes=shapes,
        annotations=labels,
        hovermode="closest",
        dragmode=False,
        height=22 * height + 44,
        margin={"l": 84, "r": 36, "t": 4, "b": 36},
    )


def _build_failure_markers(failures: list[FailureRecord], y: float) -> dict[str, Any]:
    """Return a trace that marks each start, because a logged failure may last less than one row."""
    return {
        "x": [failure.began for failure in failures],
        "y": [y] * len(failures),
        "text": [f"{escape_text(failure.state)}<br>{failure.start}" for failure in failures],
        "hoverinfo": "text",
        "mode": "markers",
        "marker": {"symbol": "triangle-down", "size": 10, "color": KIND_COLOURS["fault"]},
    }


def _to_lane_height(index: float) -> float:
    return round(
        (_LANE_HEIGHT - 1.2)
        * np.log(np.clip(index, _MIN_INDEX, _MAX_INDEX) / _MIN_INDEX)
        / np.log(_MAX_INDEX / _MIN_INDEX),
        3,
    )
