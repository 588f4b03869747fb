"""The heat map of Trends: every tag's deviation from its expected value over time."""

import numpy as np

from plantmap.app.figures import style
from plantmap.app.figures.span_axis import SpanAxis
from plantmap.app.figures.style import KIND_COLOURS, Figure, Trace, add_opacity
from plantmap.app.figures.tag_history import MARGINS
from plantmap.app.plant.common.trend_span import TrendSpan
from plantmap.core.common.arrays import Floats

COLUMN_COUNT = 240  # each is then at least a pixel wide, so that the browser drops none
ROW_PIXELS, MIN_HEIGHT = 14, 120
_BELOW, _ABOVE = "rgb(0, 140, 140)", "rgb(196, 86, 24)"
# The opacity by deviation. Means are far less noisy than peaks, so smaller ones are shown.
_PEAK_OPACITIES = {0.0: 0.0, 0.6: 0.0, 1.0: 0.14, 1.01: 0.25, 2.5: 0.65, 5.0: 1.0}
_MEAN_OPACITIES = {0.0: 0.0, 0.1: 0.0, 0.5: 0.4, 1.0: 0.7, 2.0: 1.0}


def build_deviation_heat_map(span: TrendSpan, *, show_peaks: bool) -> tuple[Figure, list[str]]:
    """Build the heat map of `span`. Return it and its tags from the top, where the largest deviations are.

    A cell holds the mean deviation of its rows, or with `show_peaks` the one of the largest magnitude.
    """
    cells = _compute_cells(span, show_peaks)
    is_monitored = span.rollups.fields["band_count"].any(axis=0)
    # By the bins' means, so that a lasting deviation ranks above a tag that is only spiky.
    excess = np.nansum(np.minimum(np.abs(span.rollups.fields["deviation"]), 2) ** 2, axis=0)
    order = [column for column in np.argsort(-excess, kind="stable").tolist() if is_monitored[column]]
    if not order:
        return style.build_empty_figure("No tag has an expected value in this span."), []
    cells, tags = cells[:, order].T, [span.rollups.tags[column] for column in order]
    axis = SpanAxis(span.start, span.end)
    edges = [axis.to_coordinate(round(time)) for time in np.linspace(span.start, span.end, COLUMN_COUNT + 1)]
    shared = {"type": "heatmap", "x": edges, "hoverongaps": False}
    unscored_colour = add_opacity(KIND_COLOURS["normal"], 0.55)
    traces = [
        shared
        | {
            "z": np.ma.masked_invalid(cells.round(2)).tolist(),
            "name": "deviation",
            **_build_colour_settings(_PEAK_OPACITIES if show_peaks else _MEAN_OPACITIES),
            "colorbar": style.build_colour_bar(lenmode="pixels", len=MIN_HEIGHT, y=1, yanchor="top", ticksuffix="×"),
            "hovertemplate": "%{y}<br>%{x}<br>%{z:+.2f}×<extra></extra>",
        },
        shared
        | {
            "z": np.ma.masked_equal(np.isnan(cells).astype(int), 0).tolist(),
            "name": "not scored",
            "colorscale": [[0, unscored_colour], [1, unscored_colour]],
            "showscale": False,
            "hovertemplate": "%{y}<br>%{x}<br>Missing, bad or shut down<extra></extra>",
        },
    ]
    names = [style.truncate_name(tag, 22) for tag in tags]
    figure = style.build_figure(
        traces,
        xaxis=style.build_axis(side="top", showgrid=False, **axis.settings),
        yaxis=style.build_category_axis(names, range=[len(tags) - 0.5, -0.5]) | {"automargin": False},
        margin=MARGINS | {"t": MARGINS["b"], "b": 4},
        height=max(MIN_HEIGHT, ROW_PIXELS * len(tags)) + MARGINS["b"] + 4,
    )
    return figure, tags


def _build_colour_settings(opacities: dict[float, float]) -> Trace:
    limit = max(opacities)
    scale = [
        [0.5 + sign * deviation / (2 * limit), add_opacity(colour, opacity)]
        for sign, colour in ((-1, _BELOW), (1, _ABOVE))
        for deviation, opacity in list(opacities.items())[::sign]
    ]
    return {"zmin": -limit, "zmax": limit, "colorscale": scale}


def _compute_cells(span: TrendSpan, show_peaks: bool) -> Floats:
    """Return the deviations as (columns, tags). A cell is NaN unless it is abnormal or mostly scored."""
    rollups, shape = span.rollups, (COLUMN_COUNT, len(span.rollups.tags))
    bins, fields, (follows_gap, _) = rollups.bins, rollups.fields, rollups.find_gaps(span.step)
    # A bin lasts until the next one, so that rows which are further apart than the columns leave no holes.
    ends = np.where(np.append(follows_gap[1:], True), bins["last"] + span.step, np.roll(bins["first"], -1))
    column_width = (span.end - span.start + 1) / COLUMN_COUNT
    lefts, rights = ((times - span.start) / column_width for times in (bins["first"], ends))
    scored_shares = fields["band_count"] / np.maximum(bins["row_count"], (ends - bins["first"]) / span.step)[:, None]
    lowest, highest, totals, coverage = np.zeros((4, *shape))
    edges = np.arange(COLUMN_COUNT)
    rows, columns = np.nonzero((np.floor(lefts)[:, None] <= edges) & (edges < np.ceil(rights)[:, None]))
    weights = (np.minimum(rights[rows], columns + 1) - np.maximum(lefts[rows], columns))[:, None] * scored_shares[rows]
    np.fmin.at(lowest, columns, fields["min_deviation"][rows])
    np.fmax.at(highest, columns, fields["max_deviation"][rows])
    np.add.at(totals, columns, weights * np.nan_to_num(fields["deviation"][rows]))
    np.add.at(coverage, columns, weights)
    cells = np.where(highest >= -lowest, highest, lowest) if show_peaks else totals / np.maximum(coverage, 1e-12)
    return np.where((coverage >= 0.5) | (np.abs(cells) > 1), cells, np.nan)
