"""Finds the numbers that instruments and loggers write in place of a reading."""

import numpy as np

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.common.sentinels import SENTINELS

_MAX_MAGNITUDE = 1e30  # Instruments write 9.9e37 for an overload.


def find_invalid_cells(values: Floats) -> Bools | None:
    """Return where `values`, shape (rows, tags), hold an overload or a negative sentinel; None if nowhere."""
    if np.fmin.reduce(values, axis=None) > -SENTINELS.min() and np.fmax.reduce(values, axis=None) < _MAX_MAGNITUDE:
        return None
    is_invalid = (values >= _MAX_MAGNITUDE) | (values <= -_MAX_MAGNITUDE)
    for index in np.flatnonzero(np.fmin.reduce(values, axis=0) <= -SENTINELS.min()):
        magnitudes = -values[values[:, index] < -0.95 * SENTINELS.min(), index]
        measurements = magnitudes[~np.isin(magnitudes, SENTINELS)]
        for sentinel in np.intersect1d(magnitudes, SENTINELS):
            # A tag whose measurements reach the code may pass through it.
            if not ((measurements > 0.95 * sentinel) & (measurements < 2 * sentinel)).any():
                is_invalid[:, index] |= values[:, index] == -sentinel
    return is_invalid if is_invalid.any() else None
