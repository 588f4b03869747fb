"""Marginalisation of missing tags from a Gaussian model."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.concurrency import map_in_threads
from plantmap.core.common.kernels import MAX_INTERPRETED_TAGS, compile_kernel
from plantmap.core.preprocessing.cholesky import (
    compute_dot_product,
    factorise,
    round_up_to_block,
    solve_in_place,
    whiten_rows,
)

# The error of imputing a tag is autocorrelated, so averaging reduces it less than it reduces noise.
SLOW_ERROR = 4.0
_CHUNK_OPERATIONS, _MIN_CHUNK_ROWS = 50_000_000, 64  # the least work that repays a thread


@dataclass(frozen=True, eq=False)
class MissingValueModel:
    """The unknown errors of imputed readings, for a Gaussian with a given precision matrix.

    The first unknowns are the tags of the row itself, which have a flat prior.
    """

    weighted: Floats  # (unknowns, tags): what an error of one in each does to the row, times the precision
    coupling: Floats
    precision_diagonal: Floats

    @classmethod
    def from_precision(cls, precision: Floats, effects: Floats, prior_precision: Floats | float = 0.0) -> Self:
        """Build the model from `precision` (tags, tags), `effects` (unknowns, tags) and the unknowns'
        `prior_precision`.
        """
        weighted = effects @ precision
        return cls(weighted, weighted @ effects.T + prior_precision, precision.diagonal().copy())

    def marginalise(
        self, errors: Floats, weighted_errors: Floats, is_unknown: Bools, spread: Floats
    ) -> tuple[Floats, Floats]:
        """Remove the effect of `is_unknown` (rows, unknowns) from `weighted_errors` (rows, tags), in place.

        `weighted_errors` is `errors` times the precision. The other tags' are restored to their normal `spread`.
        Return the most likely error of each missing tag, and the fall in each row's squared Mahalanobis distance.
        """
        is_unknown = np.ascontiguousarray(is_unknown)
        (row_count, tag_count), size = errors.shape, _find_max_size(is_unknown)
        estimates, distances = np.zeros((row_count, tag_count)), np.zeros(row_count)
        is_wide = tag_count > MAX_INTERPRETED_TAGS
        factor_type = np.float32 if is_wide else np.float64
        kernel, errors = _marginalise_wide_rows if is_wide else _marginalise_rows, np.ascontiguousarray(errors)

        def marginalise_chunk(rows: slice) -> None:
            kernel(
                errors[rows],
                weighted_errors[rows],
                is_unknown[rows],
                self.weighted,
                self.coupling,
                self.precision_diagonal,
                spread,
                np.empty(size + 1, np.int64),
                np.empty((size, size)),
                np.empty((size, size), factor_type),
                np.empty((size, tag_count), factor_type),
                np.empty((2, max(size, tag_count))),
                estimates[rows],
                distances[rows],
            )

        chunk_rows = max(_CHUNK_OPERATIONS // (size**2 * tag_count + 1), _MIN_CHUNK_ROWS)
        map_in_threads(marginalise_chunk, [slice(row, row + chunk_rows) for row in range(0, row_count, chunk_rows)])
        return estimates, distances


@compile_kernel(allocates=False)
def _find_max_size(is_unknown: Bools) -> int:
    """Return the size of the largest system that a row of `is_unknown` needs."""
    max_count = 0
    for row in range(len(is_unknown)):
        max_count = max(max_count, _count_unknowns(is_unknown[row]))
    return round_up_to_block(max_count)


@compile_kernel
def _count_unknowns(is_unknown: Bools) -> int:
    count = 0
    for unknown in range(len(is_unknown)):
        count += 1 if is_unknown[unknown] else 0
    return count


def _marginalise(
    errors: Floats,
    weighted_errors: Floats,
    is_unknown: Bools,
    weighted: Floats,
    coupling: Floats,
    precision_diagonal: Floats,
    spread: Floats,
    indices: Ints,
    upper: Floats,
    upper_copy: Floats,
    whitened: Floats,
    buffers: Floats,
    estimates: Floats,
    distances: Floats,
) -> None:
    """The arguments from `indices` to `buffers` are scratch memory for the most unknowns that a row has."""
    (rows, unknowns), tags = is_unknown.shape, len(precision_diagonal)
    assert errors.shape == weighted_errors.shape == (rows, tags) and weighted.shape == (unknowns, tags)
    assert coupling.shape == (unknowns, unknowns) and len(spread) == tags
    solved, factors, factorised_row = buffers[0], buffers[1], -1
    for row in range(rows):
        count, values = _count_unknowns(is_unknown[row]), weighted_errors[row]
        if not count:
            continue

        # A failed tag is missing on consecutive rows, so reuse the factorisation until the pattern changes.
        has_changed, factorised_pattern = factorised_row < 0, is_unknown[factorised_row]
        for unknown in range(unknowns):
            has_changed |= is_unknown[row, unknown] != factorised_pattern[unknown]
        if has_changed:
            position = 0
            for unknown in range(unknowns):  # without a branch, which would be mispredicted
                indices[position] = unknown
                position += 1 if is_unknown[row, unknown] else 0
            _whiten_unknowns(indices[:count], coupling, weighted, upper, upper_copy, whitened)
            _compute_factors(whitened[: round_up_to_block(count)], precision_diagonal, spread, is_unknown[row], factors)
            factorised_row = row

        for i in range(count):
            unknown = indices[i]
            solved[i] = values[unknown] if unknown < tags else compute_dot_product(weighted[unknown], errors[row])
        distances[row] = solve_in_place(solved[:count], upper)
        _subtract_effects(values, solved[:count], indices, weighted)
        for i in range(count):
            if indices[i] < tags:
                estimates[row, indices[i]] = solved[i]
        for tag in range(tags):
            values[tag] *= factors[tag]


_marginalise_rows = compile_kernel(allocates=False)(_marginalise)
# Many tags need fused multiply-add, and single precision for the factors. The interpreter would round differently.
_marginalise_wide_rows = compile_kernel(allocates=False, fastmath={"contract", "reassoc"})(_marginalise)


@compile_kernel
def _subtract_effects(values: Floats, sizes: Floats, indices: Ints, weighted: Floats) -> None:
    """Subtract each of `sizes` times its row of `weighted`, at `indices`, from `values`. A pass takes four rows."""
    whole_count = len(sizes) // 4 * 4
    for i in range(0, whole_count, 4):
        a, b, c, d = weighted[indices[i]], weighted[indices[i + 1]], weighted[indices[i + 2]], weighted[indices[i + 3]]
        size_a, size_b, size_c, size_d = sizes[i], sizes[i + 1], sizes[i + 2], sizes[i + 3]
        for tag in range(len(values)):
            values[tag] -= size_a * a[tag] + size_b * b[tag] + (size_c * c[tag] + size_d * d[tag])
    for i in range(whole_count, len(sizes)):
        size, effect = sizes[i], weighted[indices[i]]
        for tag in range(len(values)):
            values[tag] -= size * effect[tag]


@compile_kernel
def _whiten_unknowns(
    indices: Ints, coupling: Floats, weighted: Floats, upper: Floats, upper_copy: Floats, whitened: Floats
) -> None:
    """Factorise the `coupling` of the unknowns `indices` into `upper`, and whiten their rows of `weighted` by it.

    `upper_copy` has the precision of `whitened`.
    """
    count, size = len(indices), round_up_to_block(len(indices))
    for i in range(size):
        for j in range(size):
            upper[i, j] = 0.0
        if i < count:
            coupling_row, weighted_row = coupling[indices[i]], weighted[indices[i]]
            for j in range(np.uint64(i), np.uint64(count)):
                upper[i, j] = coupling_row[np.uint64(indices[j])]
            for tag in range(len(weighted_row)):
                whitened[i, tag] = weighted_row[tag]
        else:
            for tag in range(whitened.shape[1]):
                whitened[i, tag] = 0.0
    factorise(upper, size)
    for i in range(size):
        for j in range(size):
            upper_copy[i, j] = upper[i, j]
    whiten_rows(whitened, upper_copy, size)


@compile_kernel
def _compute_factors(
    whitened: Floats, precision_diagonal: Floats, spread: Floats, is_missing: Bools, factors: Floats
) -> None:
    """Set the `factors` that restore each known tag's residual to its normal `spread`."""
    for tag in range(len(spread)):
        factors[tag] = precision_diagonal[tag]
    for i in range(0, len(whitened), 4):
        a, b, c, d = whitened[i], whitened[i + 1], whitened[i + 2], whitened[i + 3]
        for tag in range(len(spread)):
            factors[tag] -= a[tag] ** 2 + b[tag] ** 2 + (c[tag] ** 2 + d[tag] ** 2)
    for tag in range(len(spread)):
        precision = precision_diagonal[tag]
        remaining = max(factors[tag], 1e-9 * precision)
        widened = spread[tag] ** 2 + SLOW_ERROR * max(1 / remaining - 1 / precision, 0.0)
        factors[tag] = 0.0 if is_missing[tag] else precision / remaining * spread[tag] / math.sqrt(widened)
