"""The position of an unknown fault in the rectangle of a map that has no `PathModel`."""

import math
from functools import cache

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.common.kernels import compile_kernel

_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


def project_deviations(means: Floats, energies: Floats) -> Floats:
    """Return points (rows, 2) in the square from -1 to 1 that depend on a fault's pattern and not on its size.

    `means` and `energies` (rows, tags) are the slow averages of each residual and of its square.
    """
    return _project_rows(np.ascontiguousarray(means), np.ascontiguousarray(energies), _build_basis(means.shape[1]))


@cache
def _build_basis(tag_count: int) -> Floats:
    """Return two fixed plane directions per tag: one for its energy and one for its sign."""
    angles = _GOLDEN_ANGLE * np.arange(2 * tag_count)
    radii = np.sqrt(0.1 + 0.9 * (np.arange(2 * tag_count) * np.sqrt(2) % 1))
    return np.column_stack([np.cos(angles), np.sin(angles)]) * radii[:, None]


@compile_kernel
def _project_rows(means: Floats, energies: Floats, basis: Floats) -> Floats:
    row_count, tag_count = means.shape
    assert energies.shape == means.shape and basis.shape == (2 * tag_count, 2)
    points = np.empty((row_count, 2))
    for row in range(row_count):
        x, y, length = 0.0, 0.0, 1e-24
        for tag in range(tag_count):
            excess = max(energies[row, tag] - 1.5, 0)
            # The sign counts only for a tag that stays on one side, so an oscillation has a stable position.
            signed = excess * (means[row, tag] / math.sqrt(energies[row, tag] + 1e-9)) ** 3
            x += excess * basis[tag, 0] + signed * basis[tag_count + tag, 0]
            y += excess * basis[tag, 1] + signed * basis[tag_count + tag, 1]
            length += excess**2 + signed**2
        points[row, 0], points[row, 1] = math.tanh(1.3 * x / math.sqrt(length)), math.tanh(1.3 * y / math.sqrt(length))
    return points
