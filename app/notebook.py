"""A model and its scores as one Plotly figure, built by the dashboard's figure code without a server or workspace."""

import math
from dataclasses import replace
from datetime import timedelta, timezone
from typing import Any

import numpy as np
import pandas as pd
from plotly import graph_objects

from plantmap.app.figures.som_backdrops import REGIONS, build_som_backdrop
from plantmap.app.figures.state_map import build_state_map
from plantmap.app.figures.statistics import build_statistics_chart
from plantmap.app.figures.style import SURFACE, Figure, escape_text
from plantmap.app.figures.time_axis import RowNumberAxis, SampleAxis, TimeAxis
from plantmap.app.plant.common.scores import Score, extend_state_intervals
from plantmap.core.common.errors import InputError
from plantmap.core.model.model import Model

MAX_ROWS = 3000
MAP_PIXELS, CHART_PIXELS = 420, 280


def plot(model: Model, scores: pd.DataFrame | None = None, map: str | None = None) -> graph_objects.Figure:
    """Draw the map of `model` named `map` (default: its own), the trajectory of `scores` and their statistics.

    Above 3,000 rows, each block of consecutive rows is drawn as its most abnormal row. Times are drawn as `scores`
    has them; those with a zone are drawn at the last row's UTC offset, which the axis names.

    >>> plot(model, model.score(frame)).show()
    """
    map_name = map or model.settings.map
    if map_name not in model.maps:
        raise InputError(f"There is no map called {map_name!r}. Choose from: {', '.join(model.maps)}.")
    backdrop = build_som_backdrop(model, REGIONS) if map_name == "som" else []
    if scores is None:
        return _to_plotly_figure(build_state_map(model, map_name, [], backdrop=backdrop), MAP_PIXELS)

    scores = _add_map_coordinates(model, scores, map_name)
    block_size = math.ceil(len(scores) / MAX_ROWS)
    timestamps, axis = _build_axis(scores["time"])
    is_dated = isinstance(axis, TimeAxis)
    rows = _downsample_scores(scores.assign(time=timestamps), block_size)
    # The period distinguishes a gap in the data from the step between two drawn rows.
    model = replace(model, period=model.period * block_size if is_dated and model.period else None)
    map_figure = build_state_map(model, map_name, rows, backdrop=backdrop, trail_length=len(rows))
    prefix = "" if is_dated else "Row "
    labels = {row["time"]: f"{prefix}{axis.to_coordinate(row['time'])} {escape_text(row['state'])}" for row in rows}
    for trace in map_figure["data"]:
        if trace.get("meta") == "time":
            trace["text"] = [labels[timestamp] for timestamp in trace["customdata"]]
    intervals = extend_state_intervals([], model, (row["time"] for row in rows), (row["state"] for row in rows))
    chart = build_statistics_chart(model, rows, intervals, axis)
    return _to_plotly_figure(_stack_figures(map_figure, chart), MAP_PIXELS + CHART_PIXELS)


def _add_map_coordinates(model: Model, scores: pd.DataFrame, map_name: str) -> pd.DataFrame:
    if not isinstance(scores, pd.DataFrame) or not {"time", "state", "index", "mode", "x", "y"} <= set(scores):
        raise InputError("scores must be the result of model.score(data), not the data itself.")
    if scores.empty:
        raise InputError("scores has no rows to plot.")
    if map_name == model.settings.map:
        return scores.assign(**{f"{map_name}_x": scores["x"], f"{map_name}_y": scores["y"]})
    if f"{map_name}_x" not in scores:
        raise InputError(f"scores has no column '{map_name}_x'. Use model.stream(all_maps=True).score(data).")
    return scores


def _build_axis(times: pd.Series) -> tuple[np.ndarray, SampleAxis]:
    """Return an ascending integer for each row, and the axis that draws those integers."""
    if times.dtype.kind not in "Mi" or not times.is_monotonic_increasing:
        return np.arange(1, len(times) + 1), RowNumberAxis()
    if times.dtype.kind == "i":
        return times.to_numpy(), RowNumberAxis()
    utc_offset = times.iloc[-1].utcoffset()
    title = {} if utc_offset is None else {"title": {"text": str(timezone(utc_offset))}}
    axis = TimeAxis(utc_offset or timedelta(), {"hoverformat": ""} | title)
    return pd.DatetimeIndex(times).as_unit("us").asi8, axis


def _downsample_scores(scores: pd.DataFrame, block_size: int) -> list[Score]:
    """Return the row with the highest index in each block of `block_size` rows."""
    row_numbers = np.arange(len(scores))
    peaks = scores["index"].set_axis(row_numbers).fillna(0).groupby(row_numbers // block_size).idxmax().to_numpy()
    selected = scores.iloc[peaks]
    records: Any = selected.astype(object).where(selected.notna(), None).to_dict("records")
    return records


def _stack_figures(map_figure: Figure, chart: Figure) -> Figure:
    """Scale `chart` into the lower part of one figure, and put `map_figure` on its own axes above it."""
    layout, fraction = chart["layout"], CHART_PIXELS / (MAP_PIXELS + CHART_PIXELS)
    for key in (key for key in layout if key.startswith("yaxis")):
        layout[key] = layout[key] | {"domain": [fraction * end for end in layout[key]["domain"]]}
    titles = [title | {"y": fraction * title["y"]} for title in layout["annotations"]]
    labels = [label | {"xref": "x9", "yref": "y9"} for label in map_figure["layout"]["annotations"]]
    layout |= {
        "xaxis9": map_figure["layout"]["xaxis"] | {"anchor": "y9"},
        "yaxis9": map_figure["layout"]["yaxis"] | {"anchor": "x9", "domain": [fraction + 0.02, 1]},
        "annotations": titles + labels,
        "hovermode": "closest",
        "margin": layout["margin"] | {"b": 60},
    }
    return {
        "data": [*(trace | {"xaxis": "x9", "yaxis": "y9"} for trace in map_figure["data"]), *chart["data"]],
        "layout": layout,
    }


def _to_plotly_figure(figure: Figure, height: int) -> graph_objects.Figure:
    """Set a light background, because no style sheet adapts the colours to a dark notebook."""
    appearance = {"height": height, "paper_bgcolor": SURFACE, "template": "none"}
    return graph_objects.Figure(figure["data"], figure["layout"] | appearance)
