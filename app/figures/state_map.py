"""The state map: labelled envelopes, training points, the unknown region and the unit's trajectory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from plantmap.app.figures import style
from plantmap.app.figures.extension import FigureExtension, Points, fill_point_keys
from plantmap.app.figures.map_guides import build_guides
from plantmap.app.figures.map_labels import build_region_labels
from plantmap.app.figures.style import (
    INK,
    KIND_COLOURS,
    LIVE,
    MUTED,
    Figure,
    Trace,
    add_opacity,
    escape_text,
    round_for_display,
)
from plantmap.app.plant.common.formatting import format_time
from plantmap.app.plant.common.scores import Score
from plantmap.core.common.arrays import Floats
from plantmap.core.history.segments import subsample_evenly
from plantmap.core.maps.base import Envelope
from plantmap.core.model.model import Model

TRAIL_LENGTH = 40
ARROW_ROW_COUNT = 60
_MIN_ARROW_DISPLACEMENT, _MIN_ARROW_R_SQUARED = 1.0, 0.75  # in map units over `ARROW_ROW_COUNT` rows
_ARROW_LENGTH = 2.5
_MAX_FULL_SIZE_TRAIL = 60
MAX_EXAMPLES = 700
_NO_POINTS: Points = {"x": [None], "y": [None]}
# Indices of the extended traces, counted from the end because the backdrop has a variable trace count.
_FAULT, _UNKNOWN, _PAST_ALARMS, _ARROW, _TRAIL, _HEAD, _RING = range(-7, 0)

Position = tuple[float | None, float | None]


def build_state_map(
    model: Model,
    map_name: str,
    scores: list[Score],
    selected_position: Position | None = None,
    backdrop: Sequence[Trace] = (),
    trail_length: int = TRAIL_LENGTH,
    alarm_paths: Sequence[list[Score]] = (),
) -> Figure:
    """Build the map `map_name` of `model` over the traces in `backdrop`.

    The last `trail_length` of `scores` form the trajectory. A ring marks `selected_position`. Each of `alarm_paths`
    is drawn as a faint line.
    """
    state_map = model.maps[map_name]
    corners = np.concatenate([state_map.unknown.hull, *(envelope.hull for envelope in state_map.envelopes)])
    frame = np.array([corners.min(axis=0), corners.max(axis=0)])
    guides, guide_labels = build_guides(model.paths, model.monitored, state_map.origin) if model.paths else ([], [])
    frame += np.ptp(frame, axis=0) * _get_margins(model)
    fault, unknown = _get_highlighted_outlines(model, map_name, scores[-1]["state"] if scores else None)
    fill_opacity = 0 if _has_colour_bar(backdrop) else 1  # a fill would distort the backdrop's colour scale
    recent_positions = np.array(
        [[score[f"{map_name}_{axis}"] for axis in "xy"] for score in scores[-ARROW_ROW_COUNT:]], float
    )
    traces = [
        *backdrop,
        *guides,
        *_build_envelope_traces(model, map_name, fill_opacity),
        _build_training_trace(model, map_name),
        _build_area_trace(fault, KIND_COLOURS["fault"], 0.25 * fill_opacity, width=2.5),
        _build_area_trace(unknown, KIND_COLOURS["unknown"], 0.08, width=2),
        _build_past_alarm_trace(alarm_paths, map_name),
        _build_arrow_trace(_get_arrow_points(model, recent_positions)),
        *_build_trajectory_traces(scores[-trail_length:], map_name, trail_length),
        _build_marker_trace(
            _get_ring_points(selected_position), size=22, symbol="circle-open", color=INK, line={"width": 2}
        )
        | {"hoverinfo": "skip"},
    ]
    # The label is at the top of a rectangle, or else at the outer edge of the sector.
    hull, font = state_map.unknown.hull, {"size": 13, "color": INK}
    anchor: dict[str, Any]
    if model.paths is None:
        position, anchor = (state_map.unknown.centre[0], hull[:, 1].max()), {"yanchor": "top", "yshift": -4}
    else:
        position, anchor = (hull[:, 0].max(), state_map.unknown.centre[1]), {"xanchor": "right", "xshift": -4}
    unknown_label = style.build_label("unknown", *map(float, position), font=font, **anchor)
    mode_count = len(model.reference.mode_names) if model.paths else None
    return style.build_figure(
        traces,
        xaxis=_build_hidden_axis(*frame[:, 0].tolist()),
        yaxis=_build_hidden_axis(*frame[:, 1].tolist()),
        annotations=[*build_region_labels(state_map, frame, mode_count), unknown_label, *guide_labels],
        hovermode="closest",
    )


def convert_markers_to_shapes(figure: Figure) -> None:
    """Draw the training points of `figure` as one path of zero-length lines, in place.

    Plotly restyles every marker at each refresh, but not shapes. assets/figures.css rounds the lines into dots. The
    trace remains, invisible, for hover and click.
    """
    if _has_colour_bar(figure["data"]):  # shapes lie below the backdrop, whose opaque colours would hide them
        return
    examples = next(trace for trace in figure["data"] if trace.get("meta") == "example")
    dots = "".join(f"M{x},{y}Z" for x, y in zip(examples["x"], examples["y"], strict=True))
    line = {"color": examples["marker"]["color"], "width": examples["marker"]["size"]}
    figure["layout"]["shapes"] = [{"type": "path", "path": dots, "line": line, "layer": "below"}]
    examples["mode"] = "none"


def extend_map(
    model: Model,
    map_name: str,
    new_scores: list[Score],
    previous_state: str | None,
    selected_position: Position | None,
    trail_length: int = TRAIL_LENGTH,
    recent_positions: Floats | None = None,
    alarm_paths: Sequence[list[Score]] | None = None,
) -> FigureExtension:
    """Return the update that appends `new_scores` to the map `map_name` of `model`, as built with `trail_length`.

    The highlighted envelope changes if the state differs from `previous_state`. The ring moves to `selected_position`.
    The arrow is redrawn from `recent_positions`, and the past alarms from `alarm_paths`, unless they are None.
    """
    extension = FigureExtension()
    if new_scores:
        extension.append(_TRAIL, _get_sample_points(new_scores[-trail_length:], map_name), trail_length)
        extension.replace(_HEAD, _get_sample_points(new_scores[-1:], map_name))
    if recent_positions is not None:
        extension.replace(_ARROW, _get_arrow_points(model, recent_positions))
    if alarm_paths is not None:
        extension.replace(_PAST_ALARMS, _get_alarm_points(alarm_paths, map_name))
    if new_scores and new_scores[-1]["state"] != previous_state:
        for trace, points in zip(
            (_FAULT, _UNKNOWN), _get_highlighted_outlines(model, map_name, new_scores[-1]["state"]), strict=True
        ):
            extension.replace(trace, points)
    extension.replace(_RING, _get_ring_points(selected_position))
    return extension


def _get_margins(model: Model) -> list[list[float]]:
    """Return the room for labels at the [[left, bottom], [right, top]], as signed fractions of the map's extent."""
    if model.paths is None:
        return [[-0.04, -0.06], [0.015, 0.1]]
    if len(model.states) == 1 < len(model.class_names):  # modes and the unknown sector alone are a narrow map
        return [[-0.5, -0.07], [0.5, 0.07]]
    return [[-0.26, -0.07], [0.26, 0.07]]


def _has_colour_bar(traces: Sequence[Trace]) -> bool:
    return any("colorbar" in trace for trace in traces)


def _build_hidden_axis(low: float, high: float) -> dict[str, Any]:
    """Return an invisible axis whose autorange is always `low` to `high`, wherever the samples are."""
    return {"visible": False, "range": [low, high], "autorangeoptions": {"minallowed": low, "maxallowed": high}}


def _get_outline(envelopes: Sequence[Envelope]) -> Points:
    corners = [corner for each in envelopes for corner in [*each.hull.tolist(), each.hull[0].tolist(), (None, None)]]
    return (
        {"x": [round_for_display(x) for x, _ in corners], "y": [round_for_display(y) for _, y in corners]}
        if corners
        else _NO_POINTS
    )


def _build_area_trace(points: Points, colour: str, opacity: float, **line: object) -> Trace:
    appearance = {"mode": "lines", "fill": "toself", "fillcolor": add_opacity(colour, opacity), "hoverinfo": "skip"}
    return fill_point_keys(points) | appearance | {"line": {"color": colour, **line}}


def _get_envelopes(model: Model, map_name: str, states: Sequence[str | None]) -> list[Envelope]:
    pairs = zip(model.maps[map_name].envelopes, model.class_states, strict=True)
    return [envelope for envelope, state in pairs if state in states]


def _build_envelope_traces(model: Model, map_name: str, fill_opacity: float) -> list[Trace]:
    grey = KIND_COLOURS["normal"]
    return [
        _build_area_trace(
            _get_outline(_get_envelopes(model, map_name, model.states[1:])), grey, 0.1 * fill_opacity, width=1
        ),
        _build_area_trace(
            _get_outline(_get_envelopes(model, map_name, [model.normal])), MUTED, 0.2 * fill_opacity, width=2
        ),
        _build_area_trace(_get_outline([model.maps[map_name].unknown]), grey, 0.05, width=1, dash="dash"),
    ]


def _get_highlighted_outlines(model: Model, map_name: str, state: str | None) -> tuple[Points, Points]:
    fault = _get_envelopes(model, map_name, [] if state == model.normal else [state])
    return _get_outline(fault), _get_outline([model.maps[map_name].unknown] if state == "unknown" else [])


def _build_marker_trace(points: Points, **marker: object) -> Trace:
    return fill_point_keys(points) | {"mode": "markers", "marker": marker, "hoverinfo": "text"}


def _build_training_trace(model: Model, map_name: str) -> Trace:
    positions = model.maps[map_name].points
    indices = subsample_evenly(np.arange(len(positions)), MAX_EXAMPLES)
    points = {
        "x": [round_for_display(x) for x in positions[indices, 0]],
        "y": [round_for_display(y) for y in positions[indices, 1]],
        "text": [
            f"Taught as {escape_text(model.class_names[class_index])}"
            for class_index in model.examples.class_indices[indices]
        ],
        "customdata": indices.tolist(),
    }
    return _build_marker_trace(points, size=3.5, color=add_opacity(KIND_COLOURS["normal"], 0.6)) | {"meta": "example"}


def _get_sample_points(scores: list[Score], map_name: str) -> Points:
    return {
        "x": [round_for_display(score[f"{map_name}_x"]) for score in scores],
        "y": [round_for_display(score[f"{map_name}_y"]) for score in scores],
        "text": [f"{format_time(score['time'])} {escape_text(score['state'])}" for score in scores],
        "customdata": [score["time"] for score in scores],
    }


def _build_trajectory_traces(scores: list[Score], map_name: str, length: int) -> list[Trace]:
    # Pad to full length, so that the per-index sizes and opacities stay aligned as samples are appended.
    points = {
        key: [None] * (length - len(scores)) + values for key, values in _get_sample_points(scores, map_name).items()
    }
    recency = np.linspace(0, 1, length)
    sizes = ((4 + 4 * recency) * (1 if length <= _MAX_FULL_SIZE_TRAIL else 0.6)).round(1).tolist()
    opacities = (0.2 + 0.7 * recency**2).round(2).tolist()
    trail = _build_marker_trace(points, color=LIVE, size=sizes, opacity=opacities, line={"width": 0})
    trail |= {"mode": "lines+markers", "line": {"color": add_opacity(LIVE, 0.28), "width": 1.2}, "meta": "time"}
    newest = {key: values[-1:] for key, values in points.items()}
    head = _build_marker_trace(newest, color=LIVE, size=15, line={"color": style.SURFACE, "width": 2.5})
    return [trail, head | {"meta": "time", "name": "newest"}]


def _get_alarm_points(alarm_paths: Sequence[list[Score]], map_name: str) -> Points:
    paths = [_get_sample_points(path, map_name) for path in alarm_paths]
    return {key: [value for path in paths for value in (*path[key], None)] or [None] for key in fill_point_keys({})}


def _build_past_alarm_trace(alarm_paths: Sequence[list[Score]], map_name: str) -> Trace:
    line = {"color": add_opacity(KIND_COLOURS["fault"], 0.4), "width": 1.3}
    return _get_alarm_points(alarm_paths, map_name) | {
        "mode": "lines",
        "line": line,
        "hoverinfo": "text",
        "meta": "alarm",
    }


def _get_arrow_points(model: Model, positions: Floats) -> Points:
    """Return an arrow from the newest of `positions`, if there are `ARROW_ROW_COUNT` of them in a steady line."""
    if model.paths is None or len(positions) < ARROW_ROW_COUNT or np.isnan(positions).any():
        return _NO_POINTS
    times, centred = np.linspace(-0.5, 0.5, len(positions)), positions - positions.mean(axis=0)
    displacement = times @ centred / (times @ times)
    length = np.linalg.norm(displacement)
    if length < _MIN_ARROW_DISPLACEMENT or length**2 * (times @ times) < _MIN_ARROW_R_SQUARED * (centred**2).sum():
        return _NO_POINTS
    x, y = np.array([positions[-1], positions[-1] + _ARROW_LENGTH * displacement / length]).T.round(3).tolist()
    return {"x": x, "y": y}


def _build_arrow_trace(points: Points) -> Trace:
    trace = _build_marker_trace(
        points, color=LIVE, size=[0, 13], symbol="arrow", angleref="previous", opacity=1, line={"width": 0}
    )
    return trace | {
        "mode": "lines+markers",
        "line": {"color": LIVE, "width": 2.5},
        "hoverinfo": "skip",
        "name": "heading",
    }


def _get_ring_points(position: Position | None) -> Points:
    return {"x": [round_for_display(position[0])], "y": [round_for_display(position[1])]} if position else _NO_POINTS
