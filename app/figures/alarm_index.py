"""The small chart of the index during one alarm."""

from collections.abc import Sequence

from plantmap.app.figures.style import (
    LIVE,
    MIN_RATIO,
    Figure,
    build_axis,
    build_empty_figure,
    build_figure,
    build_limit_line,
    build_ratio_axis,
    round_for_display,
)
from plantmap.app.figures.time_axis import TimeAxis, find_rows_after_gap


def plot_alarm_index(times: Sequence[int], indices: Sequence[float | None]) -> Figure:
    """Plot `indices`, as multiples of the limit, at `times` in microseconds. The line breaks at a gap."""
    if not times:
        return build_empty_figure()
    axis = TimeAxis.from_timestamps(times)
    x = [axis.to_coordinate(time) for time in times]
    y = [None if index is None else round_for_display(max(index, MIN_RATIO)) for index in indices]
    for row in reversed(find_rows_after_gap(times)):
        x.insert(row, x[row])
        y.insert(row, None)
    line = {
        "x": x,
        "y": y,
        "mode": "lines",
        "line": {"color": LIVE, "width": 1.5},
        "hovertemplate": "%{x}: %{y:,.1f}× the limit<extra></extra>",
    }
    return build_figure(
        [line],
        xaxis=build_axis(fixedrange=True, automargin=True, nticks=4, **axis.settings),
        yaxis=build_ratio_axis(automargin=True, dtick=1),
        shapes=[build_limit_line(xref="paper", x0=0, x1=1, y0=1, y1=1)],
    )
