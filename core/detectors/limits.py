"""Control limits, calibrated on held-out blocks of time."""

import itertools
from collections.abc import Callable

import numpy as np
import scipy

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.history.segments import assign_folds, subsample_evenly
from plantmap.core.preprocessing.feature_block import ReferenceData

FOLDS = 5
# Duplicate tags have no residual, and their rounding errors must not raise an alarm.
MIN_LIMIT = 1e-4
STANDARD_ERRORS = 4.0
OUTLIER_FOLD_RATIO = 8.0  # times the median fold's


def split_time_folds(length: int, count: int) -> list[slice]:
    """Split `length` rows into at most `count` contiguous slices."""
    count = min(count, length)
    edges = [0] + [length * (fold + 1) // count for fold in range(count)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def compute_out_of_fold(length: int, measure: Callable[[Bools, slice], Floats], folds: int = FOLDS) -> Floats:
    """Stack `measure(rows to fit on, rows to measure)` over contiguous folds."""
    measured = []
    for held_out in split_time_folds(length, folds):
        kept = np.ones(length, dtype=bool)
        kept[held_out] = False
        measured.append(measure(kept, held_out))
    return np.concatenate(measured)


def compute_box_limit(statistic: Floats, rate: float | Floats) -> Floats:
    """Per column, the upper `rate` point of the scaled chi-square with the same mean and variance."""
    mean = np.maximum(statistic.mean(axis=0), 1e-12)
    variance = np.maximum(statistic.var(axis=0), 1e-6 * mean**2)
    return variance / (2 * mean) * scipy.special.chdtri(2 * mean**2 / variance, rate)


def calibrate_limits(held_out: Floats, rate: float, limits: Floats | None = None) -> Floats:
    """Limits for the columns of `held_out` such that any of them is passed on a share `rate` of healthy rows.

    `limits`, such as a paper's formulas, set the columns' proportions; all are scaled by one factor.
    """
    limits = compute_box_limit(held_out, rate) if limits is None else limits
    max_ratios = (held_out / limits).max(axis=1)
    # A short history has too few rows in its tail to trust, so the fitted tail is a floor.
    return limits * np.maximum(np.quantile(max_ratios, 1 - rate), compute_box_limit(max_ratios, rate))


def compute_chart_limits(held_out: Floats, rate: float, limits: Floats | None = None) -> Floats:
    """Return `calibrate_limits` of `held_out` (rows, charts), with two corrections from each fold's mean level.

    A fold far above the others covers operation that no other fold has. The final model is trained on it, so the fold
    is scaled down; otherwise it would raise the limit beyond any fault. The limit is also raised by the standard error
    of the level, which is large for a short, drifting history.
    """
    fold_starts, lengths = np.transpose(
        [(fold.start, fold.stop - fold.start) for fold in split_time_folds(len(held_out), FOLDS)]
    )
    levels = np.maximum(np.add.reduceat(held_out, fold_starts) / lengths[:, None], 1e-12)
    excess = levels / np.sort(levels, axis=0)[len(levels) // 2]
    excess[excess <= OUTLIER_FOLD_RATIO] = 1
    held_out, levels = held_out / np.repeat(excess, lengths, axis=0), levels / excess

    limits = compute_box_limit(held_out, rate / held_out.shape[1]) if limits is None else limits
    limits = calibrate_limits(held_out, rate, np.maximum(limits, MIN_LIMIT))
    relative_error = levels.std(axis=0) / levels.mean(axis=0) / np.sqrt(FOLDS - 1)
    return np.maximum(limits * (1 + STANDARD_ERRORS * relative_error), MIN_LIMIT)


def sample_training_rows(normal: ReferenceData, max_count: int) -> Floats:
    """Return at most `max_count` standardised rows of `normal`, in short, evenly spaced blocks.

    They are ordered so that each contiguous fold holds a block from every mode. A fold that held a whole mode would
    score it as abnormal and inflate the limits.
    """
    by_fold = np.argsort(assign_folds(normal.modes, FOLDS), kind="stable")
    return normal.rows.z[subsample_evenly(by_fold, max_count, block=5)]
