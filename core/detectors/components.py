"""Principal components and their T² and SPE charts.

Every array may have a leading axis of blocks, so that many small models are fitted and scored at once.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.serialization import Serializable, Shape

T2, SPE = 0, 1


def compute_moments(z: Floats) -> tuple[Floats, Floats]:
    """Return the mean and covariance of `z` (rows, tags)."""
    mean = z.mean(axis=0)
    centred = z - mean
    return mean, centred.T @ centred / max(len(z) - 1, 1)


def compute_fold_moments(z: Floats, folds: list[slice]) -> tuple[Floats, Floats]:
    """Return the moments of all of `z`, then of the rows outside each of `folds`, from one pass over the data."""
    origin = z.mean(axis=0)
    parts = [z[fold] - origin for fold in folds]
    counts = len(z) - np.array([0, *map(len, parts)])[:, None]
    shifts = -np.array([np.zeros_like(origin), *(part.sum(axis=0) for part in parts)]) / counts
    grams = np.array([np.zeros((len(origin),) * 2), *(part.T @ part for part in parts)])
    scatters = grams.sum(axis=0) - grams - (counts * shifts)[:, :, None] * shifts[:, None, :]
    return origin + shifts, scatters / np.maximum(counts - 1, 1)[:, :, None]


def _compute_principal_axes(covariance: Floats) -> tuple[Floats, Floats]:
    variances, axes = np.linalg.eigh(covariance)
    return np.ascontiguousarray(axes[..., ::-1]), np.maximum(variances[..., ::-1], 1e-12)


@dataclass(frozen=True, eq=False)
class PrincipalComponents(Serializable, kind="PrincipalComponents"):
    mean: Annotated[Floats, Shape("blocks?", "variables")]
    axes: Annotated[Floats, Shape("blocks?", "variables", "variables")]  # tags by components, the widest first
    variances: Annotated[Floats, Shape("blocks?", "variables")]
    is_retained: Annotated[Bools, Shape("blocks?", "variables")]  # per component: counted in T², not in SPE

    @classmethod
    def from_covariance(cls, mean: Floats, covariance: Floats, share: float, max_count: int | None = None) -> Self:
        """Retain the components that explain `share` of the variance: at most `max_count`, by default all but one."""
        axes, variances = _compute_principal_axes(covariance)
        before = np.cumsum(variances, axis=-1) - variances
        kept = before < share * variances.sum(axis=-1, keepdims=True)
        kept[..., max(1, mean.shape[-1] - 1 if max_count is None else max_count) :] = False
        return cls(mean, axes, variances, kept)

    def refit(self, mean: Floats, covariance: Floats) -> Self:
        """Return the same number of components, fitted to `mean` and `covariance`."""
        return type(self)(mean, *_compute_principal_axes(covariance), self.is_retained)

    @cached_property
    def _mean_row(self) -> Floats:
        return self.mean[..., None, :]

    @cached_property
    def _weights(self) -> Floats:
        return np.stack([self.is_retained / self.variances, ~self.is_retained], axis=-1)

    def compute_statistics(self, z: Floats) -> Floats:
        """Return T² and SPE (rows, 2) of `z` (rows, tags)."""
        scores = (z - self._mean_row) @ self.axes
        return np.square(scores, out=scores) @ self._weights

    def compute_combined_form(self, limits: Floats) -> Floats:
        """The matrix whose quadratic form is T² over its limit plus SPE over its limit."""
        weights = (self._weights / limits[..., None, :]).sum(axis=-1)
        return (self.axes * weights[..., None, :]) @ self.axes.mT


@dataclass(frozen=True, eq=False)
class PcaControlCharts(Serializable, kind="PcaControlCharts"):
    """Components with limits for T² and SPE."""

    components: PrincipalComponents
    limits: Annotated[Floats, Shape("blocks?", 2)]

    @cached_property
    def quadratic_form(self) -> Floats:
        return self.components.compute_combined_form(self.limits)

    @cached_property
    def bias_sensitivity(self) -> Floats:
        """What a bias of one on each tag adds to the combined index."""
        return np.diagonal(self.quadratic_form, axis1=-2, axis2=-1).copy()

    def compute_statistics(self, z: Floats, missing: Bools) -> Floats:
        """Return T² and SPE (rows, 2) of `z` (rows, tags), after imputing its `missing` cells."""
        return self.components.compute_statistics(self.impute_missing(z, missing))

    def impute_missing(self, z: Floats, missing: Bools) -> Floats:
        """Return `z` with its `missing` cells set to minimise the combined index."""
        return impute_by_minimum_distance(z, missing, self.components.mean, self.quadratic_form)

    def estimate_biases(self, z: Floats) -> Floats:
        """Return, for each cell of `z`, the bias in that tag alone that best explains the row."""
        return (z - self.components.mean[..., None, :]) @ self.quadratic_form / self.bias_sensitivity[..., None, :]

    def compute_contributions(self, z: Floats) -> Floats:
        """Return the reconstruction-based contributions to `z`: the fall in the combined index without each bias."""
        return self.estimate_biases(z) ** 2 * self.bias_sensitivity[..., None, :]


def impute_by_minimum_distance(z: Floats, missing: Bools, mean: Floats, form: Floats) -> Floats:
    """Return `z` with `missing` cells set to minimise the quadratic `form` about `mean`, so that they raise no
    alarm.
    """
    if not missing.any():
        return z
    gradient = (z - mean[..., None, :]) @ form
    forms = form.reshape(-1, *form.shape[-2:])
    filled = z.reshape(len(forms), -1, z.shape[-1]).copy()
    gradient, missing = gradient.reshape(filled.shape), missing.reshape(filled.shape)
    for (block, row), columns in group_by_missing_count(missing):
        block, row = block[:, None], row[:, None]
        submatrices = forms[block[..., None], columns[:, :, None], columns[:, None, :]]
        filled[block, row, columns] -= np.linalg.solve(submatrices, gradient[block, row, columns][..., None])[..., 0]
    return filled.reshape(z.shape)


def group_by_missing_count(missing: Bools) -> list[tuple[tuple[Ints, ...], Ints]]:
    """Return batches of rows of `missing` with equal counts: their indices, and the missing columns of each."""
    counts = missing.sum(axis=-1)
    batches = []
    for count in np.flatnonzero(np.bincount(counts.ravel())[1:]) + 1:
        positions = np.nonzero(counts == count)
        size = max(1, 20_000 // int(count))
        for start in range(0, len(positions[0]), size):
            batch = tuple(axis[start : start + size] for axis in positions)
            batches.append((batch, np.nonzero(missing[batch])[1].reshape(-1, count)))
    return batches
