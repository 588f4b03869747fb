"""Grouping of rows into runs, segments, folds and subsamples."""

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.history.table import History

MAX_GAP_PERIODS = 5
CADENCE_STEPS = 8  # the number of preceding time steps from which the cadence is estimated


def find_gaps(seconds: Floats, period: float) -> Bools:
    """Return, for each step between consecutive `seconds`, whether it is negative or too long for `period`."""
    steps = seconds[1:] - seconds[:-1]
    return (steps > MAX_GAP_PERIODS * period) | (steps < 0)


def find_cadence_gaps(seconds: Floats, period: float) -> Bools:
    """Return the mask of steps between consecutive `seconds` that exceed `period` but fit the observed cadence.

    The cadence is the second longest of the preceding `CADENCE_STEPS` steps. A single outage therefore does not
    change it, but a source that is slow or sends in bursts does.
    """
    gaps = find_gaps(seconds, period)
    if np.count_nonzero(gaps):
        indices, steps = np.flatnonzero(gaps), np.diff(seconds)
        preceding = sliding_window_view(np.pad(steps, (CADENCE_STEPS, 0)), CADENCE_STEPS)[indices]
        cadence = np.sort(preceding, axis=1)[:, -2]
        gaps[indices] = (steps[indices] > 0) & (steps[indices] <= MAX_GAP_PERIODS * cadence)
    return gaps


def find_run_starts(history: History, period: float | None) -> Bools:
    """Return the mask of rows of `history` that begin a run or follow a gap at `period` seconds per row."""
    starts = np.zeros(len(history), dtype=bool)
    starts[:1] = True
    if history.runs is not None:
        starts[1:] |= history.runs[1:] != history.runs[:-1]
    if period and (seconds := history.seconds) is not None:
        starts[1:] |= find_gaps(seconds, period)
    return starts


def select_run_starts(starts: Bools, selected: Ints) -> Bools:
    """Return the mask `starts` at the row indices `selected`. A skipped row also starts a run."""
    return starts[selected] | (np.diff(selected, prepend=-2) > 1)


def find_segments(values: np.ndarray, starts: Bools | None = None) -> list[slice]:
    """Return the slices of consecutive equal `values`, also split at the mask `starts`."""
    changes = np.concatenate(([True], values[1:] != values[:-1]))[: len(values)]
    edges = np.append(np.flatnonzero(changes if starts is None else changes | starts), len(values)).tolist()
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def subsample_evenly(rows: Ints, max_count: int, block: int = 1) -> Ints:
    """Return at most `max_count` of `rows`, in evenly spaced blocks of `block` rows."""
    if len(rows) <= max_count:
        return rows
    block_starts = np.linspace(0, len(rows) - block, max(max_count // block, 1)).astype(int)
    return rows[(block_starts[:, None] + np.arange(block)).ravel()]


def subsample_by_group(groups: Ints, max_count: int, block: int = 1) -> Ints:
    """Return the sorted row indices of `subsample_evenly` within each of the non-negative `groups`."""
    selected = [
        subsample_evenly(np.flatnonzero(groups == group), max_count, block) for group in range(groups.max() + 1)
    ]
    return np.sort(np.concatenate(selected))


def assign_folds(groups: Ints, count: int) -> Ints:
    """Return each row's fold. Each of `groups` is split into `count` blocks of time, so every fold has every group."""
    folds = np.zeros(len(groups), dtype=np.int64)
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        folds[rows] = np.arange(len(rows)) * count // len(rows)
    return folds
