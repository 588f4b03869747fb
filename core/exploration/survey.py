"""A survey of unlabelled history: a PCA map of block means, and the steady and outlying segments."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.exploration.downsampling import mask_to_spans, merge_spans
from plantmap.core.exploration.labelling import get_held_column
from plantmap.core.history import History
from plantmap.core.history.segments import subsample_evenly
from plantmap.core.preprocessing.cleaning import find_outlier_rows
from plantmap.core.preprocessing.modes import compute_robust_z

MAX_BLOCKS = 2000
_MIN_BLOCKS = 30
_MAX_TAGS = 200  # for outlier detection, whose cost is cubic in the tag count
_MAX_VARIATION_RATIO = 2.0  # maximum rolling standard deviation of a steady block, as a multiple of the median


@dataclass(frozen=True, eq=False)
class Survey:
    """The result of `survey_history`. Field names are the array names of its cache file."""

    edges: Ints  # (blocks + 1,): block boundaries as row indices
    points: Floats  # (blocks, 2): scores on the two leading principal components
    steady: Ints  # (spans, 2): start and stop rows of steady segments
    odd: Ints  # (spans, 2): start and stop rows of outlying segments
    telling: Ints  # indices of the tags that dominate the leading principal components


def survey_history(history: History) -> Survey:
    """Survey `history` from the means of at most `MAX_BLOCKS` blocks of rows."""
    edges = np.linspace(0, len(history), min(len(history), MAX_BLOCKS) + 1).astype(np.int64)
    block_count, no_spans = len(edges) - 1, np.empty((0, 2), dtype=np.int64)
    if block_count < _MIN_BLOCKS or not history.tags:
        return Survey(edges[:1], np.empty((0, 2)), no_spans, no_spans, np.arange(len(history.tags)))
    means = np.column_stack(
        [_compute_block_means(get_held_column(history, tag), edges) for tag in range(len(history.tags))]
    )
    compressed = np.arcsinh(compute_robust_z(means))  # so that extreme values do not dominate the scale
    varying = np.flatnonzero(compressed.any(axis=0))
    if not len(varying):
        return Survey(edges[:1], np.empty((0, 2)), no_spans, no_spans, np.arange(len(history.tags)))
    centred = compressed[:, varying] - compressed[:, varying].mean(axis=0)
    left_vectors, singular_values, axes = np.linalg.svd(centred, full_matrices=False)
    points = np.pad((left_vectors * singular_values)[:, :2], ((0, 0), (0, 1)))[:, :2]

    is_outlier = find_outlier_rows(means[:, subsample_evenly(varying, _MAX_TAGS)])
    window = max(block_count // 100, 5)
    steady = mask_to_spans(_find_steady_blocks(centred, window) & ~is_outlier)
    steady = steady[np.diff(steady)[:, 0] >= 3 * window]
    dominant_tags = pd.unique(varying[np.abs(axes[:8]).argmax(axis=1)])
    return Survey(edges, points, edges[steady], edges[merge_spans(mask_to_spans(is_outlier), 2)], dominant_tags)


def _compute_block_means(column: Floats, edges: Ints) -> Floats:
    is_finite = np.isfinite(column)
    with np.errstate(invalid="ignore", over="ignore"):
        means = np.add.reduceat(np.where(is_finite, column, 0), edges[:-1]) / np.add.reduceat(
            is_finite, edges[:-1], dtype=int
        )
    return np.where(np.isfinite(means), means, np.nan)


def _find_steady_blocks(z: Floats, window: int) -> Bools:
    variation = np.sqrt(pd.DataFrame(z).rolling(window, center=True, min_periods=2).var().to_numpy().mean(axis=1))
    return variation <= _MAX_VARIATION_RATIO * np.median(variation)


def find_steady_rows(z: Floats) -> slice:
    """Return the slice of `z` (rows, tags) without the transients at both ends: at least a third of the rows.

    This is the marginal standard error rule, which selects the segment whose mean has the smallest standard error.
    """
    z = pd.DataFrame(z).ffill().bfill().fillna(0).to_numpy()
    boundaries = np.unique(np.linspace(0, len(z), 61).astype(int))
    sums, squares = (np.cumsum(np.pad(values, ((1, 0), (0, 0))), axis=0)[boundaries] for values in (z, z**2))
    starts, stops = np.nonzero(3 * (boundaries - boundaries[:, None]) >= max(len(z), 1))
    row_counts = boundaries[stops] - boundaries[starts]
    scatter = (squares[stops] - squares[starts] - (sums[stops] - sums[starts]) ** 2 / row_counts[:, None]).sum(axis=1)
    best_index = (scatter / row_counts**2).argmin()
    return slice(int(boundaries[starts[best_index]]), int(boundaries[stops[best_index]]))
