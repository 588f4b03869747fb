"""The ribbon that shows a unit's states along a time axis."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from plantmap.app.figures.extension import Points, fill_point_keys
from plantmap.app.figures.style import INK, KIND_COLOURS, Trace, add_opacity, escape_text
from plantmap.app.figures.time_axis import SampleAxis
from plantmap.app.plant.common.formatting import STATE_SYMBOLS
from plantmap.app.plant.common.scores import JUDGED, StateInterval
from plantmap.core.states import NO_DATA

_RIBBON_CHARACTERS = 110  # how many fit across the narrowest ribbon
_HATCHES = {"unknown": "/", "no data": "x", "shut down": "-", "shifted": "|"}


def build_ribbon_traces(
    state_intervals: list[StateInterval], time_range: tuple[int, int], axis: SampleAxis, y_axis: str
) -> list[Trace]:
    """Return the traces of `get_ribbon_points`, on the axis named `y_axis`, whose range is 0 to 1."""
    styles = [*map(_get_band_style, KIND_COLOURS), {"mode": "text", "textfont": {"size": 11, "color": INK}}]
    return [
        fill_point_keys(points) | {"yaxis": y_axis, "hoverinfo": "skip"} | appearance
        for points, appearance in zip(get_ribbon_points(state_intervals, time_range, axis), styles, strict=True)
    ]


def _get_band_style(kind: str) -> Trace:
    colour = KIND_COLOURS[kind]
    fill = add_opacity(colour, 0.22 if kind == "normal" else 0.5)
    appearance = {"mode": "lines", "fill": "toself", "fillcolor": fill, "line": {"width": 0}}
    if kind in _HATCHES:
        appearance["fillpattern"] = {
            "shape": _HATCHES[kind],
            "solidity": 0.12,
            "fgcolor": colour,
            "bgcolor": add_opacity(colour, 0.3),
        }
    return appearance


def get_ribbon_points(
    state_intervals: list[StateInterval], time_range: tuple[int, int], axis: SampleAxis
) -> list[Points]:
    """Return one band per kind of state, then the labels of the intervals that are wide enough."""
    start, end = time_range
    bands: dict[str, Points] = {kind: {"x": [None], "y": [None]} for kind in KIND_COLOURS}
    labels: Points = {"x": [None], "y": [None], "text": [""]}
    for interval in _make_contiguous(state_intervals, (end - start) // 20):
        left, right = max(interval.first, start), min(interval.last, end)
        bands[interval.kind]["x"] += [*map(axis.to_coordinate, (left, right, right, left)), None]
        bands[interval.kind]["y"] += [0, 0, 1, 1, None]
        if right - left > (end - start) * (len(interval.state) + 4) / _RIBBON_CHARACTERS:
            text = f"{STATE_SYMBOLS[interval.kind]} {escape_text(interval.state)}"
            for key, value in (("x", axis.to_coordinate((left + right) // 2)), ("y", 0.5), ("text", text)):
                labels[key].append(value)
    return [*bands.values(), labels]


def _make_contiguous(intervals: list[StateInterval], max_step: int) -> Iterator[StateInterval]:
    """Yield `intervals`, each extended to the next one, or followed by a `no data` interval where there is a gap.

    `watched` marks a gap only after a classified sample. After any other, a step over `max_step` microseconds is one.
    """
    for interval, following in pairwise(intervals):
        step = following.first - interval.last
        if step > 0 and (following.watched != interval.watched if interval.kind in JUDGED else step > max_step):
            yield interval
            yield StateInterval(interval.last, following.first, NO_DATA, NO_DATA, interval.last)
        else:
            yield replace(interval, last=following.first)
    yield from intervals[-1:]
