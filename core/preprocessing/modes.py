"""Detection and naming of operating modes in unlabelled history."""

from itertools import combinations

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.history.segments import subsample_evenly
from plantmap.core.preprocessing.residuals import StaticGaussianModel

MIN_SHARE = 0.08  # a rarer cluster is an upset, not a mode
MIN_ROWS = 40
MAX_MODES = 8
_MIN_DWELL_ROWS = 15
SEPARATION = 6.0  # standard deviations between two modes


def compute_robust_z(values: Floats, reference_rows: Bools | None = None) -> Floats:
    """Return z-scores of `values` (rows, tags) that tolerate 10% outliers; zero for NaN and for constant tags.

    The mask `reference_rows` selects the rows that define the centre and spread.
    """
    rows = np.arange(len(values)) if reference_rows is None else np.flatnonzero(reference_rows)
    sample = np.sort(np.asfortranarray(values[subsample_evenly(rows, 5000)]), axis=0)
    present = np.maximum(np.count_nonzero(~np.isnan(sample), axis=0), 1)
    quantile_indices = np.outer([0.005, 0.1, 0.5, 0.9, 0.995], present - 1).round().astype(int)
    lowest, low, middle, high, highest = np.take_along_axis(sample, quantile_indices, axis=0)
    # A tag that often repeats one value is quantised, so its rare other values are normal too.
    coarse = (sample[: -(len(sample) // 5)] == sample[len(sample) // 5 :]).any(axis=0)
    spread = np.where(coarse, highest - lowest, high - low) / 2.56
    z = values - middle
    z /= np.where(spread > 0, spread, np.inf)
    z[np.isnan(z)] = 0
    return z


def find_modes(values: Floats) -> Ints:
    """Return the mode of each row of `values`, numbered by first appearance. Modes are dense, separated and
    persistent.
    """
    from hdbscan import HDBSCAN
    from scipy.ndimage import uniform_filter1d

    single = np.zeros(len(values), dtype=np.int64)
    if len(values) < 3 * MIN_ROWS:
        return single
    # A rare mode lies outside the robust range; arcsinh keeps outliers from determining the axes.
    compressed = np.arcsinh(compute_robust_z(values))
    sample = subsample_evenly(np.arange(len(values)), 1200)
    scores = compressed @ np.linalg.eigh(np.atleast_2d(np.cov(compressed[sample].T)))[1][:, -4:]
    smallest = max(MIN_SHARE * len(sample), MIN_ROWS * len(sample) / len(values))
    clusters = HDBSCAN(min_cluster_size=int(smallest), min_samples=10).fit_predict(scores[sample])

    groups = [scores[sample[clusters == cluster]] for cluster in range(clusters.max() + 1)]
    groups = _merge_close_groups(sorted(groups, key=len, reverse=True)[:MAX_MODES])
    if len(groups) < 2:
        return single
    for _ in range(2):  # HDBSCAN keeps only each mode's core, which understates its spread
        precision = _compute_pooled_precision(groups)
        offsets = (scores - group.mean(axis=0) for group in groups)
        nearest = np.argmin([np.vecdot(offset @ precision, offset) for offset in offsets], axis=0)
        modes = uniform_filter1d(np.eye(len(groups))[nearest], _MIN_DWELL_ROWS, axis=0).argmax(axis=1)
        if np.mean(modes != nearest) > 0.1 or np.bincount(modes, minlength=len(groups)).min() < 20:
            return single
        groups = [scores[modes == mode] for mode in range(len(groups))]
    return np.argsort(np.argsort(np.unique(modes, return_index=True)[1]))[modes]


def _merge_close_groups(groups: list[Floats]) -> list[Floats]:
    while len(groups) > 1:
        pairs = combinations(range(len(groups)), 2)
        gap, first, second = min((_compute_separation(groups[a], groups[b]), a, b) for a, b in pairs)
        if gap >= SEPARATION:
            break
        groups[first] = np.concatenate([groups[first], groups.pop(second)])
    return groups


def _compute_separation(first: Floats, second: Floats) -> float:
    line = second.mean(axis=0) - first.mean(axis=0)
    return float(np.sqrt(line @ _compute_pooled_precision([first, second]) @ line))


def _compute_pooled_precision(groups: list[Floats]) -> Floats:
    covariance = np.mean([np.atleast_2d(np.cov(group.T)) for group in groups], axis=0)
    return np.linalg.inv(covariance + (0.01 * covariance.diagonal().mean() + 1e-12) * np.eye(len(covariance)))


def find_failed_sensor_rows(values: Floats, modes: Ints) -> Bools:
    """Return the mask of rows in `modes` that occur once and differ in only one tag, which is otherwise correlated."""
    failed, main = np.zeros(len(modes), dtype=bool), modes == np.bincount(modes).argmax()
    visits = np.bincount(modes[np.diff(modes, prepend=-1) != 0])
    if not len(seen_once := np.setdiff1d(np.flatnonzero(visits == 1), modes[main])):
        return failed
    z = compute_robust_z(values, reference_rows=main)
    for mode in seen_once:
        moved = np.flatnonzero(np.abs(np.median(z[modes == mode], axis=0)) > 2)
        if len(moved) == 1:
            main_z = np.clip(z[main], -5, 5)
            unexplained = 1 / StaticGaussianModel.from_rows(main_z, 0.01).precision.diagonal()[moved[0]]
            failed[modes == mode] = unexplained < 0.5 * main_z[:, moved[0]].var()
    return failed


def compute_mode_centres(values: Floats, modes: Ints) -> Floats:
    """Return the mean (modes, tags) of `values` in each of `modes`."""
    frame = pd.DataFrame(values)
    centres = frame.groupby(modes).mean().to_numpy()
    return np.where(np.isnan(centres), frame.mean().to_numpy(), centres)


def find_mode_transitions(values: Floats, modes: Ints, starts: Bools, is_outlier: Bools) -> tuple[bool, Bools]:
    """Return whether every change in `modes` is abrupt, and the mask of `is_outlier` rows that lie between two
    modes.
    """
    is_abrupt, in_transition = True, np.zeros(len(modes), dtype=bool)
    if not len(changes := np.flatnonzero((np.diff(modes, prepend=modes[0]) != 0) & ~starts)):
        return is_abrupt, in_transition
    z = compute_robust_z(values)
    centres, segments = compute_mode_centres(z, modes), np.cumsum(np.diff(is_outlier, prepend=is_outlier[0]))
    for change in changes:
        before, after = centres[modes[change - 1 : change + 1]]
        gap = after - before
        is_abrupt &= bool((np.diff(z[max(change - 3, 0) : change + 3], axis=0) @ gap).max() > 0.6 * gap @ gap)
        around = np.flatnonzero(is_outlier & np.isin(segments, segments[change - 1 : change + 1]))
        in_transition[around] = np.linalg.norm(z[around] - (before + after) / 2, axis=1) < 0.7 * np.linalg.norm(gap)
    # One or two ramps do not justify the wider limits that they would cause at all other times.
    return is_abrupt, in_transition & (len(changes) > 2)


def name_modes(z: Floats, modes: Ints, tags: tuple[str, ...]) -> tuple[str, ...]:
    """Return names such as "mode 2: high FI-103", after the one of `tags` that best separates each of `modes` in
    `z`.
    """
    count = modes.max() + 1
    if count == 1:
        return ("",)
    centres = np.array([z[modes == mode].mean(axis=0) for mode in range(count)])
    names = []
    for mode, centre in enumerate(centres):
        others = np.delete(centres, mode, axis=0)
        tag = int(np.abs(centre - others).min(axis=0).argmax())
        level = "high" if centre[tag] > others[:, tag].max() else "low" if centre[tag] < others[:, tag].min() else "mid"
        names.append(f"mode {mode + 1}: {level} {tags[tag]}")
    return tuple(names)
