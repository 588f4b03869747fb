"""Recognition of stopped or idle running in a history, to propose a shutdown rule."""

import numpy as np

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.history.segments import subsample_evenly
from plantmap.core.settings import ShutdownRule

_THRESHOLDS = (0.1, 0.2, 0.3, 0.4)  # shares of a tag's running level
_GAP = 0.05  # few readings may lie this near the threshold, in the same unit
_MAX_GAP_SHARE = 0.1  # of the stopped rows
_MIN_STOP_ROWS = 15
_MAX_STOPPED_SHARE = 0.5
_MIN_RESPONSE = 2.0  # running standard deviations by which another tag moves in a stop
_MAX_ROWS = 20_000


def propose_shutdown_rule(values: Floats, tags: tuple[str, ...]) -> tuple[ShutdownRule, float] | None:
    """Return a rule that marks the stops in the healthy rows `values` (rows, tags), and the share of rows it marks.

    In a stop, a tag such as a flow, speed or power stays near zero, well apart from its running values, and other
    tags fall too. A tag that falls to zero alone is a failed sensor.
    """
    values = values[subsample_evenly(np.arange(len(values)), _MAX_ROWS, 500)]
    present = np.where(np.isfinite(values), values, np.nan)
    levels = np.quantile(np.nan_to_num(present[:: 1 + len(values) // 2000]), 0.9, axis=0)
    lowest = np.fmin.reduce(present)
    best_score, best = (0, 0.0), None
    for tag in np.flatnonzero((levels > 0) & (lowest < _THRESHOLDS[-1] * levels)):
        if (threshold := _find_threshold(present[:, tag] / levels[tag])) is None:
            continue
        is_stopped = present[:, tag] < threshold * levels[tag]
        falling_count = _count_falling_tags(present, is_stopped)
        # Among equal candidates, prefer the tag that falls furthest.
        score = falling_count, -abs(np.median(present[is_stopped, tag]) / levels[tag])
        if falling_count >= max(2, len(tags) / 5) and score > best_score:
            rule = ShutdownRule(tags[tag], below=float(f"{threshold * levels[tag]:.2g}"))
            best_score, best = score, (rule, float(is_stopped.mean()))
    return best


def _find_threshold(shares: Floats) -> float | None:
    """Return the entry of `_THRESHOLDS` that best separates lasting low `shares` from the rest, if one does."""
    best_gap_share, best = _MAX_GAP_SHARE, None
    for threshold in _THRESHOLDS:
        is_low = shares < threshold
        if not _MIN_STOP_ROWS <= is_low.sum() <= _MAX_STOPPED_SHARE * len(shares) or np.median(shares[is_low]) < -_GAP:
            continue
        lengths = np.diff(np.flatnonzero(np.diff(is_low, prepend=False, append=False)))[::2]
        gap_share = np.count_nonzero(np.abs(shares - threshold) < _GAP) / is_low.sum()
        if gap_share < best_gap_share and 2 * lengths[lengths >= _MIN_STOP_ROWS].sum() > lengths.sum():
            best_gap_share, best = gap_share, threshold
    return best


def _count_falling_tags(values: Floats, is_stopped: Bools) -> int:
    """Return how many more tags fall than rise in the rows `is_stopped`."""

    def compute_quantiles(rows: Floats) -> Floats:
        rows = np.sort(rows[:: 1 + len(rows) // 500], axis=0)
        last_indices = np.maximum(np.count_nonzero(~np.isnan(rows), axis=0) - 1, 0)
        return np.take_along_axis(rows, np.outer([0.25, 0.5, 0.75], last_indices).astype(int), axis=0)

    (low, running, high), stopped = compute_quantiles(values[~is_stopped]), compute_quantiles(values[is_stopped])[1]
    min_change = _MIN_RESPONSE * (high - low) / 1.35
    # A tag such as power varies too much while running for that test, but falls to a fraction of its level.
    has_fallen = (stopped < running - min_change) | (4 * np.abs(stopped) < running)
    has_risen = (stopped > running + min_change) | (4 * np.abs(running) < stopped)
    return int(np.count_nonzero(has_fallen) - np.count_nonzero(has_risen))
