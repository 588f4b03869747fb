"""The chart's ribbon of operating modes."""

from plantmap.app.figures.extension import Points
from plantmap.app.figures.style import INK, LIVE, MUTED, Trace, add_opacity, escape_text
from plantmap.app.figures.time_axis import SampleAxis
from plantmap.app.plant.common.scores import Score
from plantmap.core.detectors.multimode.detector import MultimodeDetector
from plantmap.core.model.model import Model

ModeIntervals = list[tuple[int, str]]  # (start time, mode); the mode is "" while samples are not scored

# For the trace of `build_transition_points`, then the two of `build_mode_points`.
MODE_TRACE_STYLES: list[Trace] = [
    {"mode": "lines", "hoverinfo": "skip", "line": {"color": add_opacity(LIVE, 0.45), "width": 8}},
    {"mode": "lines", "hoverinfo": "skip", "line": {"color": MUTED, "width": 1}},
    {"mode": "text", "hoverinfo": "skip", "textfont": {"size": 11, "color": INK}},
]


def has_modes(model: Model) -> bool:
    """Return whether `model` has more than one operating mode."""
    detector = model.detector
    return len(detector.mode_names if isinstance(detector, MultimodeDetector) else model.reference.mode_names) > 1


def extend_mode_intervals(mode_intervals: ModeIntervals, new_scores: list[Score], start: int) -> ModeIntervals:
    """Return `mode_intervals` extended by `new_scores`, without those that ended by the time `start`."""
    mode_intervals = list(mode_intervals)
    for score in new_scores:
        if not mode_intervals or score["mode"] != mode_intervals[-1][1]:
            mode_intervals.append((score["time"], score["mode"]))
    return mode_intervals[max(sum(start_time <= start for start_time, _ in mode_intervals) - 1, 0) :]


def build_transition_points(scores: list[Score], axis: SampleAxis) -> Points:
    """Return a bar on `axis` over those `scores` at which the unit may be changing mode."""
    x = [axis.to_coordinate(score["time"]) for score in scores]
    return {"x": x, "y": [0.5 if score.get("transition") else None for score in scores]}


def build_mode_points(mode_intervals: ModeIntervals, time_range: tuple[int, int], axis: SampleAxis) -> list[Points]:
    """Return separators between `mode_intervals`, and the labels that fit, for `time_range` on `axis`."""
    edges = [time_range[0], *(start_time for start_time, _ in mode_intervals[1:]), time_range[1]]
    separators: Points = {"x": [None], "y": [None]}
    labels: Points = {"x": [None], "y": [None], "text": [""]}
    for edge in map(axis.to_coordinate, edges[1:-1]):
        separators["x"] += [edge, edge, None]
        separators["y"] += [0, 1, None]
    for (_, mode), left, right in zip(mode_intervals, edges, edges[1:], strict=False):
        if right - left > (edges[-1] - edges[0]) * len(mode) / 190:
            for key, value in (("x", axis.to_coordinate((left + right) // 2)), ("y", 0.5), ("text", escape_text(mode))):
                labels[key].append(value)
    return [separators, labels]
