"""Incremental updates to a rendered figure, in the format of a Graph's `extendData`."""

from typing import Any

Points = dict[str, list[Any]]

_KEYS = ("x", "y", "text", "customdata")


def fill_point_keys(points: Points) -> Points:
    """Return `points` with every extensible key, because Plotly extends the same keys in all traces."""
    return {key: points.get(key, []) for key in _KEYS}


class FigureExtension:
    def __init__(self) -> None:
        self._trace_indices: list[int] = []
        self._points: Points = {key: [] for key in _KEYS}
        self._max_counts: Points = {key: [] for key in _KEYS}

    def append(self, trace: int, points: Points, max_count: int) -> None:
        """Append `points` to the trace with index `trace`, which then retains its last `max_count` points."""
        self._trace_indices.append(trace)
        for key, values in fill_point_keys(points).items():
            self._points[key].append(values)
            self._max_counts[key].append(max_count)

    def replace(self, trace: int, points: Points) -> None:
        """Replace all points of the trace with index `trace` by `points`."""
        self.append(trace, points, len(points["x"]))

    def to_extend_data(self) -> list[Any] | None:
        """Return the value for `extendData`, or None if nothing has changed."""
        return [self._points, self._trace_indices, self._max_counts] if self._trace_indices else None
