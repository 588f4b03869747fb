"""Trends of the suspect tags: measured values against the model's expected values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from dash import Patch

from plantmap.app.figures import style
from plantmap.app.figures.style import LIVE, MUTED, Figure, Trace, escape_text, round_for_display
from plantmap.app.figures.time_axis import RowNumberAxis, TimeAxis, find_rows_after_gap, has_constant_utc_offset
from plantmap.core.diagnosis.explanation import Explanation, Suspect

ROW_PIXELS, SINGLE_ROW_PIXELS, TITLE_PIXELS, AXIS_PIXELS = 66, 100, 27, 20
MAX_APPENDED_SAMPLES = 12  # a larger patch is as big as a new figure
MAX_HEADING_LENGTH = 34  # the readings take the rest of the line
INITIAL_ROWS, MAX_ROWS = 110, 190  # a trend grows between these lengths, and is then redrawn
_LINE_STYLES = {"expected": {"color": MUTED, "width": 1.2, "dash": "3px,2px"}, "actual": {"color": LIVE, "width": 1.6}}


@dataclass
class TrendState:
    """The tags and the time range, in microseconds, of the trends that a client has rendered."""

    tags: list[str]
    first: int
    last: int
    step: int | None  # a constant step is sent as x0 and dx, which halves the figure's size


def build_trends(explanation: Explanation, max_count: int) -> tuple[Figure, TrendState]:
    """Build the trends of up to `max_count` suspects of `explanation`, and the state for `extend_trends`."""
    suspects, timestamps = explanation.suspects[:max_count], _get_timestamps(explanation)[-INITIAL_ROWS:]
    trend_state = TrendState(
        [suspect.tag for suspect in suspects], timestamps[0], timestamps[-1], _get_constant_step(timestamps)
    )
    axis = TimeAxis.from_timestamps(timestamps) if isinstance(explanation.times, pd.DatetimeIndex) else RowNumberAxis()
    x_settings: Trace = {"x": [axis.to_coordinate(timestamp) for timestamp in timestamps]}
    if trend_state.step and isinstance(axis, TimeAxis):
        x_settings = {"x0": x_settings["x"][0], "dx": trend_state.step / 1000}
    row_pixels = ROW_PIXELS if len(suspects) > 1 else SINGLE_ROW_PIXELS
    height = row_pixels * len(suspects)
    traces: list[Trace] = []
    layout: dict[str, Any] = {"annotations": []}
    for row, suspect in enumerate(suspects):
        name, top = f"{row + 1}" if row else "", 1 - (row * row_pixels + TITLE_PIXELS) / height
        for (title, line), y in zip(_LINE_STYLES.items(), _get_line_values(suspect, len(timestamps)), strict=True):
            mode = "lines" if len(timestamps) > 1 else "markers"
            traces.append({**x_settings, "y": y, "yaxis": f"y{name}", "name": title, "mode": mode, "line": line})
        domain = [max(0.0, 1 - (row + 1) * row_pixels / height), top]
        layout[f"yaxis{name}"] = style.build_axis(domain=domain, fixedrange=True, nticks=3)
        placement = {"xref": "paper", "yref": "paper", "yanchor": "bottom", "yshift": 3}
        layout["annotations"] += [
            style.build_label(_format_heading(suspect), 0, top, xanchor="left", xshift=-48, **placement),
            style.build_label(_format_readings(suspect), 1, top, xanchor="right", **placement),
        ]
    time_axis = axis.settings | {"anchor": f"y{len(suspects)}" if len(suspects) > 1 else "y"}
    figure = style.build_figure(
        traces,
        xaxis=style.build_axis(fixedrange=True, showgrid=False, nticks=5, visible=len(timestamps) > 1, **time_axis),
        margin={"l": 48, "r": 2, "t": 0, "b": AXIS_PIXELS},
        height=height + AXIS_PIXELS,
        hovermode="x",
        **layout,
    )
    return figure, trend_state


def extend_trends(explanation: Explanation, max_count: int, trend_state: TrendState) -> Patch | None:
    """Return a patch with the new samples of `explanation`, or None if the figure must be rebuilt.

    A newly suspected tag among the first `max_count` gets its whole trend. `trend_state` is updated in place.
    """
    suspects, timestamps = explanation.suspects[:max_count], _get_timestamps(explanation)[-MAX_ROWS:]
    if (
        len(suspects) != len(trend_state.tags)
        or trend_state.first == trend_state.last
        or not {trend_state.first, trend_state.last} <= set(timestamps)
    ):
        return None
    timestamps = timestamps[timestamps.index(trend_state.first) :]
    is_extensible = isinstance(explanation.times, pd.DatetimeIndex) and has_constant_utc_offset(timestamps)
    if not is_extensible or (trend_state.step and trend_state.step != _get_constant_step(timestamps)):
        return None
    axis = TimeAxis.from_timestamps(timestamps)
    suspects = _assign_rows(suspects, trend_state.tags)
    new_timestamps, patch = timestamps[timestamps.index(trend_state.last) + 1 :], Patch()
    if len(new_timestamps) > MAX_APPENDED_SAMPLES:
        return None
    for row, (suspect, drawn_tag) in enumerate(zip(suspects, trend_state.tags, strict=True)):
        is_same_tag = suspect.tag == drawn_tag
        for trace_index, y in enumerate(
            _get_line_values(suspect, len(new_timestamps) if is_same_tag else len(timestamps)), start=2 * row
        ):
            if is_same_tag:
                _append_values(patch["data"][trace_index]["y"], y)
            else:
                patch["data"][trace_index]["y"] = y
            if not trend_state.step:
                _append_values(
                    patch["data"][trace_index]["x"], [axis.to_coordinate(timestamp) for timestamp in new_timestamps]
                )
        if not is_same_tag:
            patch["layout"]["annotations"][2 * row]["text"] = _format_heading(suspect)
        patch["layout"]["annotations"][2 * row + 1]["text"] = _format_readings(suspect)
    trend_state.tags, trend_state.last = [suspect.tag for suspect in suspects], timestamps[-1]
    return patch


def _append_values(target: Patch, values: list[Any]) -> None:
    """Append singly, because `Patch.extend` throws if the client leaves the page before the response arrives."""
    for value in values:
        target.append(value)


def _assign_rows(suspects: tuple[Suspect, ...], drawn_tags: list[str]) -> tuple[Suspect, ...]:
    """Put the top suspect first. The others often swap ranks, so they keep their rows in `drawn_tags`."""
    retained = {suspect.tag: suspect for suspect in suspects[1:] if suspect.tag in drawn_tags[1:]}
    added = (suspect for suspect in suspects[1:] if suspect.tag not in retained)
    return suspects[0], *(retained.get(tag) or next(added) for tag in drawn_tags[1:])


def _get_timestamps(explanation: Explanation) -> list[int]:
    times = explanation.times
    if isinstance(times, pd.DatetimeIndex):
        timestamps = times.as_unit("us").asi8.tolist()
        return timestamps[max(find_rows_after_gap(timestamps), default=0) :]
    return np.asarray(times).tolist()


def _get_constant_step(timestamps: list[int]) -> int | None:
    return timestamps[1] - timestamps[0] if len(set(np.diff(timestamps))) == 1 else None


def _get_line_values(suspect: Suspect, row_count: int) -> list[list[float | None]]:
    """Return the last `row_count` values of `suspect`, in the order of `_LINE_STYLES`."""
    return [
        [round_for_display(value) for value in each[len(each) - row_count :]]
        for each in (suspect.expected, suspect.actual)
    ]


def _format_heading(suspect: Suspect) -> str:
    tag, max_length = style.truncate_name(suspect.tag, MAX_HEADING_LENGTH), MAX_HEADING_LENGTH - len(suspect.tag)
    description = suspect.description
    if len(description) > max_length:
        description = f"{description[: max_length - 1]}…"
    return f"<b>{tag}</b>  {escape_text(description) if max_length > 8 else ''}"


def _format_readings(suspect: Suspect) -> str:
    actual = f"<b>{_format_reading(suspect.actual[-1])}</b> {escape_text(suspect.unit)}".strip()
    return f"{actual}, expected {_format_reading(suspect.expected[-1])}"


def _format_reading(value: float) -> str:
    return np.format_float_positional(value, 5, fractional=False, trim="-") if np.isfinite(value) else "missing"
