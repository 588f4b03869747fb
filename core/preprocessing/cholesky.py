"""Kernels that factorise and solve one small symmetric system for each row, where a call to LAPACK would cost more.

Matrices are processed in blocks of four rows, so `size` is a multiple of four and any spare rows are zero.
"""

import math

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.common.kernels import compile_kernel

_MIN_PIVOT = 1e-12


@compile_kernel
def round_up_to_block(count: int) -> int:
    """Return the `size` for a system of `count` unknowns."""
    return (count + 3) // 4 * 4


@compile_kernel
def factorise(upper: Floats, size: int) -> None:
    """Overwrite the upper triangle `upper` with its Cholesky factor U, but store the reciprocal of U's diagonal."""
    for i in range(size):
        _eliminate_earlier_rows(upper, upper, i, i - i % 4, size)
        row = upper[i, i:size]
        gain = 1 / math.sqrt(max(row[0], _MIN_PIVOT))
        for column in range(len(row)):
            row[column] *= gain
        row[0] = gain


@compile_kernel
def whiten_rows(rows: Floats, upper: Floats, size: int) -> None:
    """Overwrite `rows` (size, columns) with U⁻ᵀ times them, where `upper` comes from `factorise`."""
    for i in range(size):
        _eliminate_earlier_rows(rows, upper, i, 0, rows.shape[1])
        gain = upper[i, i]
        for column in range(rows.shape[1]):
            rows[i, column] *= gain


@compile_kernel
def solve_in_place(values: Floats, upper: Floats) -> float:
    """Overwrite `values` with (UᵀU)⁻¹ times them, and return the dot product of the two."""
    count, total = len(values), 0.0
    for i in range(count):
        values[i] = value = values[i] * upper[i, i]
        total += value**2
        later, coefficients = values[i + 1 :], upper[i, i + 1 :]
        for j in range(len(later)):
            later[j] -= value * coefficients[j]
    for i in range(count - 1, -1, -1):
        values[i] = (values[i] - compute_dot_product(values[i + 1 :], upper[i, i + 1 :])) * upper[i, i]
    return total


@compile_kernel
def compute_dot_product(first: Floats, second: Floats) -> float:
    """Return the dot product of `first` and the start of `second`."""
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@compile_kernel
def _eliminate_earlier_rows(rows: Floats, upper: Floats, i: int, start: int, stop: int) -> None:
    """Subtract `upper[j, i] * rows[j]` from `rows[i]` for each j < i, in the columns from `start` to `stop`.

    The first row of a block does that for all four, as far as earlier blocks go. With their 16 coefficients in
    registers, each value that is loaded serves four products.
    """
    for j in range(0, 0 if i % 4 else i, 4):
        source, target = rows[j:], rows[i:]
        a0, b0, c0, d0 = upper[j, i], upper[j, i + 1], upper[j, i + 2], upper[j, i + 3]
        a1, b1, c1, d1 = upper[j + 1, i], upper[j + 1, i + 1], upper[j + 1, i + 2], upper[j + 1, i + 3]
        a2, b2, c2, d2 = upper[j + 2, i], upper[j + 2, i + 1], upper[j + 2, i + 2], upper[j + 2, i + 3]
        a3, b3, c3, d3 = upper[j + 3, i], upper[j + 3, i + 1], upper[j + 3, i + 2], upper[j + 3, i + 3]
        for column in range(np.uint64(start), np.uint64(stop)):
            s0, s1, s2, s3 = source[0, column], source[1, column], source[2, column], source[3, column]
            target[0, column] = target[0, column] - a0 * s0 - a1 * s1 - a2 * s2 - a3 * s3
            target[1, column] = target[1, column] - b0 * s0 - b1 * s1 - b2 * s2 - b3 * s3
            target[2, column] = target[2, column] - c0 * s0 - c1 * s1 - c2 * s2 - c3 * s3
            target[3, column] = target[3, column] - d0 * s0 - d1 * s1 - d2 * s2 - d3 * s3
    for j in range(i - i % 4, i):
        coefficient, source_row, target_row = upper[j, i], rows[j, start:stop], rows[i, start:stop]
        for column in range(len(target_row)):
            target_row[column] -= coefficient * source_row[column]
