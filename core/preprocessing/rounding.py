"""Detection of live values that are rounded to fewer decimals than the training history."""

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.common.kernels import compile_kernel

_MIN_RESOLUTION = 1e-3  # of a tag's range; finer rounding has no effect on any limit
_WINDOW = 6  # changes of value; each has a chance of a tenth to look one decimal coarser than it is
_MAX_FIT_ROWS = 2000


def fit_rounding(values: Floats, ranges: Floats) -> Floats:
    """Return (2, tags): the finest power of ten that is coarser than `values` (rows, tags), and the typical change.

    `ranges` is the width of each tag's normal range.
    """
    stride = 1 + len(values) // _MAX_FIT_ROWS
    with np.errstate(invalid="ignore"):
        changes = np.abs(values[1::stride] - values[:-1:stride])
    changes = np.sort(np.where(changes > 0, changes, np.nan), axis=0)
    counts = np.count_nonzero(~np.isnan(changes), axis=0)
    if not len(changes):
        return np.full((2, len(ranges)), np.inf)
    smallest, median = changes[0], changes[counts // 2, np.arange(len(ranges))]
    resolutions = 10 ** np.ceil(np.log10(np.maximum(1.5 * smallest, _MIN_RESOLUTION * ranges)))
    return np.where(counts > 0, np.array([resolutions, median]), np.inf)


def create_rounding_state(tag_count: int) -> Floats:
    """Return the state (3, tags) of `track_resolution` at the start of a stream."""
    return np.repeat([[np.inf], [np.inf], [0.0]], tag_count, axis=1)


@compile_kernel
def track_resolution(value: float, min_resolution: float, max_resolution: float, state: Floats, tag: int) -> None:
    """Update the column `tag` of `state` with a new `value`.

    Row 0 of `state` is the largest power of ten that divides all recent values, or 0 if that is below
    `min_resolution`. Row 1 is the same for the present window alone, and row 2 counts the window's values.
    """
    if value == 0:  # a multiple of every resolution, and the reading of a dead transmitter
        return
    resolution, candidate = 0.0, min_resolution
    while candidate <= max_resolution:
        multiple = value / candidate
        if abs(multiple - np.rint(multiple)) > 2e-7 * abs(multiple):  # allows for single precision
            break
        resolution, candidate = candidate, 10 * candidate
    state[0, tag], state[1, tag] = min(state[0, tag], resolution), min(state[1, tag], resolution)
    state[2, tag] += 1
    if state[2, tag] == _WINDOW:
        state[0, tag], state[1, tag], state[2, tag] = state[1, tag], np.inf, 0


@compile_kernel
def compute_extra_flat_rows(resolution: float, typical_change: float) -> float:
    """Return how many more equal readings to expect, which is the time that a random walk takes to cross one step."""
    ratio = resolution / typical_change
    return 5 * ratio + 10 * ratio**2
