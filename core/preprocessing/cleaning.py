"""Detection of spikes, outliers and transients in history that is labelled healthy."""

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.concurrency import map_in_threads
from plantmap.core.history.segments import find_segments, subsample_evenly
from plantmap.core.preprocessing.modes import compute_robust_z
from plantmap.core.preprocessing.precision import compute_precision
from plantmap.core.preprocessing.residuals import StaticGaussianModel

SPIKE_THRESHOLD = 4.5
TRIMMED_FRACTION = 0.12
OUTLIER_SPREADS = 5.5
MIN_OUTLIER_RATIO = 3.0
_MIN_UPSET_ROWS = 25  # rows
_RIDGE = 0.02
_MIN_INITIAL_OFFSET = 3.0
_MAX_SETTLING_RATIO = 6  # times the upset's length; what takes longer is drift
MIN_RECURRING_DECILES = 6  # tenths of the history
_EDGE_SCORE, _EXTREME_SCORE = 0.45, 2.0  # fractions of the outlier threshold


def remove_spikes(values: Floats) -> tuple[Floats, int]:
    """Set the brief outliers in `values` (rows, tags) to NaN in place, and return `values` and their count."""
    from scipy.ndimage import maximum_filter1d, median_filter, uniform_filter1d

    z = compute_robust_z(values)
    count = 0
    for tag in np.flatnonzero((np.abs(z) > SPIKE_THRESHOLD).any(axis=0)):
        deviation = np.abs(z[:, tag] - median_filter(z[:, tag], size=7, mode="mirror"))
        spikes = (deviation > SPIKE_THRESHOLD) & (np.abs(z[:, tag]) > SPIKE_THRESHOLD)
        # Dense spikes indicate an erratic sensor, so the readings between them are invalid too.
        spikes |= maximum_filter1d(uniform_filter1d(spikes.astype(float), 15) > 0.5, 15)
        values[spikes, tag] = np.nan
        count += int(spikes.sum())
    return values, count


def find_outlier_rows(values: Floats) -> Bools:
    """Return the mask of outlier rows in one mode's `values` (rows, tags), such as a shutdown or a fault."""
    from scipy.ndimage import binary_propagation, maximum_filter1d, median_filter, minimum_filter1d

    z = np.clip(compute_robust_z(values), -1e4, 1e4)
    if len(z) < 100:
        return (z**2).mean(axis=1) > 100
    scores = np.log(np.column_stack([(z**2).mean(axis=1), (z**2).max(axis=1)]) + 1e-9)
    missing = np.isnan(values)
    for _ in range(3):
        outlier_scores = _compute_outlier_scores(median_filter(scores, size=(5, 1), mode="mirror"))
        inliers = outlier_scores <= np.quantile(outlier_scores, 1 - TRIMMED_FRACTION)
        fitted = subsample_evenly(np.flatnonzero(inliers), max(5000, 4 * z.shape[1]))
        if missing.any():  # a missing tag at its median would be inconsistent with the others
            z = StaticGaussianModel.from_rows(z[fitted], _RIDGE).impute_missing(z, missing)
        scores = _compute_held_out_distances(z, fitted)
    outlier_scores = np.maximum(
        _compute_outlier_scores(median_filter(scores, size=(5, 1), mode="mirror")), _compute_outlier_scores(scores) / 2
    )
    # Extend a long upset to its gradual onset and decay.
    upsets = binary_propagation(
        minimum_filter1d(outlier_scores > 1, size=_MIN_UPSET_ROWS),
        mask=maximum_filter1d(outlier_scores > _EDGE_SCORE, size=3),
    )
    is_outlier = maximum_filter1d(upsets | (outlier_scores > 1), size=5)
    # Short excursions that recur throughout the history, such as load changes, are normal operation.
    lasting = [span for span in find_segments(is_outlier) if is_outlier[span.start] and span.stop - span.start >= 7]
    if len({span.start * 10 // len(z) for span in lasting}) >= MIN_RECURRING_DECILES:
        for span in lasting:
            is_outlier[span] = np.median(outlier_scores[span]) > _EXTREME_SCORE
    return is_outlier


def find_transient_rows(values: Floats, modes: Ints, is_outlier: Bools, starts: Bools) -> Bools:
    """Return the mask of rows of `values` beside a long `is_outlier` segment in which a tag has not settled.

    Segments end at each change in `modes` and at `starts`.
    """
    unsettled, spans = np.zeros(len(is_outlier), dtype=bool), find_segments(np.where(is_outlier, -1, modes), starts)
    upset_rows = [is_outlier[span.start] * (span.stop - span.start) for span in spans]
    for index, span in enumerate(spans):
        before = 0 if span.start == 0 or starts[span.start] else upset_rows[index - 1]
        after = 0 if span.stop == len(is_outlier) or starts[span.stop] else upset_rows[index + 1]
        if max(before, after) >= _MIN_UPSET_ROWS and span.stop - span.start >= 2 * _MIN_UPSET_ROWS:
            offsets = _compute_settling_offsets(values[span])
            unsettled[span] = _find_unsettled_rows(offsets, before) | _find_unsettled_rows(offsets[::-1], after)[::-1]
    return unsettled


def _compute_settling_offsets(values: Floats) -> Floats:
    """Return each tag's running mean, scaled so that 1 is the edge of its band in the second half of `values`."""
    from scipy.ndimage import uniform_filter1d

    smooth = uniform_filter1d(compute_robust_z(values), 15, axis=0)
    low, middle, high = np.quantile(smooth[len(smooth) // 2 :], [0.25, 0.5, 0.75], axis=0)
    return np.abs(smooth - middle) / (2 * (high - low) + 0.1)


def _find_unsettled_rows(offsets: Floats, upset_rows: int) -> Bools:
    """Use only tags with a large initial offset: of many drifting tags, one is always outside its band."""
    moving = np.logical_and.accumulate((offsets[:, offsets[0] > _MIN_INITIAL_OFFSET] > 1).any(axis=1))
    return moving & (moving.sum() <= _MAX_SETTLING_RATIO * upset_rows)


def _compute_outlier_scores(log_scores: Floats) -> Floats:
    """Return a score above 1 where any of `log_scores` is far above its median, relative to its spread."""
    median, upper = np.quantile(log_scores, [0.5, 0.8], axis=0)
    return ((log_scores - median) / np.maximum(OUTLIER_SPREADS * (upper - median), np.log(MIN_OUTLIER_RATIO))).max(
        axis=1
    )


def _compute_held_out_distances(z: Floats, fitted: Ints) -> Floats:
    """Return log distances from the rows `fitted`, excluding adjacent time blocks so that a fault cannot mask
    itself.
    """
    blocks = np.arange(len(z)) * 20 // len(z)
    padded = np.column_stack([z[fitted], np.ones(len(fitted))])
    total_gram = padded.T @ padded
    distance, residual = np.empty(len(z)), np.empty(z.shape)

    def score_block(rows: slice) -> None:
        near = padded[np.abs(blocks[fitted] - blocks[rows.start]) <= 1]
        gram = total_gram - near.T @ near
        mean = gram[-1, :-1] / gram[-1, -1]
        precision = compute_precision(gram[:-1, :-1] / gram[-1, -1] - np.outer(mean, mean), _RIDGE)
        centred = z[rows] - mean
        weighted = centred @ precision
        distance[rows] = np.vecdot(weighted, centred)
        np.divide(np.square(weighted, out=weighted), precision.diagonal(), out=residual[rows])

    map_in_threads(score_block, find_segments(blocks))
    residual /= np.maximum(residual[fitted].mean(axis=0), 0.5)
    return np.log(np.column_stack([distance, residual.max(axis=1)]) + 1e-9)
