"""Zero-mean autoregressive disturbances."""

import numpy as np
from numpy.typing import ArrayLike

from plantmap.core.common.arrays import Floats
from plantmap.core.common.kernels import compile_kernel


class AutoregressiveDisturbance:
    """Independent stationary AR(1) processes with lag-one `autocorrelation` and standard deviations `std`.

    They use a child of `generator`, so the values do not depend on the batch sizes.
    """

    def __init__(self, generator: np.random.Generator, autocorrelation: ArrayLike, std: ArrayLike) -> None:
        self._generator = generator.spawn(1)[0]
        self._std = np.asarray(std, dtype=float)
        self._autocorrelation = np.full(self._std.shape, autocorrelation, dtype=float)
        self._previous = self._std * self._generator.standard_normal(len(self._std))

    def advance(self, row_count: int) -> Floats:
        """Return the next `row_count` values, shape (row_count, processes)."""
        innovations = (
            self._generator.standard_normal((row_count, len(self._previous)))
            * self._std
            * np.sqrt(1 - self._autocorrelation**2)
        )
        _apply_autoregression(innovations, self._autocorrelation, self._previous)
        return innovations


@compile_kernel
def _apply_autoregression(innovations: Floats, autocorrelation: Floats, previous: Floats) -> None:
    for row in range(innovations.shape[0]):
        for column in range(innovations.shape[1]):
            previous[column] = autocorrelation[column] * previous[column] + innovations[row, column]
            innovations[row, column] = previous[column]
