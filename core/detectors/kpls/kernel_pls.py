"""Kernel partial least squares, on all training rows or on a dictionary of the few that span the rest."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import scipy

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.common.serialization import Serializable, Shape
from plantmap.core.detectors.components import group_by_missing_count

NOVELTY = 1e-3  # as a share of the rows' variance in feature space
MAX_DICTIONARY_ROWS = 300
IMPUTATION_STEPS = 3
FAR_SPE = 1.0  # SPE saturates: however far a row is from the history, it may be no higher than this


def compute_gaussian_kernel(rows: Floats, others: Floats, width: float) -> Floats:
    """Return exp(-squared distance / `width`) between each of `rows` and each of `others`."""
    exponent = rows @ others.T
    exponent -= np.einsum("ij,ij->i", rows, rows)[:, None] / 2
    exponent -= np.einsum("ij,ij->i", others, others) / 2
    exponent *= 2 / width
    return np.exp(np.minimum(exponent, 0, out=exponent), out=exponent)


def fit_linear_pls(inputs: Floats, outputs: Floats, count: int) -> tuple[Floats, Floats]:
    """Rotations and loadings of up to `count` components of centred columns; the scores have unit variance."""
    cross = inputs.T @ outputs
    rotations, loadings = np.zeros((2, count, inputs.shape[1]))
    min_strength = 1e-24 * np.vdot(cross, cross)
    degrees_of_freedom, last = len(inputs) - 1, outputs.shape[1]
    for component in range(count):
        strength, leading, *_ = scipy.linalg.lapack.dsyevr(cross.T @ cross, range="I", il=last, iu=last)
        if strength[0] <= min_strength:
            return rotations[:component].T, loadings[:component].T
        weights = cross @ leading[:, 0]
        rotation = weights - (loadings[:component] @ weights) @ rotations[:component]
        scores = inputs @ rotation
        spread = np.sqrt(scores @ scores / degrees_of_freedom)
        rotations[component], loadings[component] = rotation / spread, scores @ inputs / (spread * degrees_of_freedom)
        cross -= np.outer(loadings[component], rotations[component] @ cross)
    return rotations.T, loadings.T


@dataclass(frozen=True, eq=False)
class KernelPls(Serializable, kind="KernelPls"):
    """Linear PLS on a row's coordinates in the part of feature space that the dictionary spans."""

    dictionary: Annotated[Floats, Shape("atoms", "monitored")]
    width: float
    novelty_limit: float  # no training row is further than this from that span, unless the dictionary is full
    basis: Annotated[
        Floats, Shape("atoms", "atoms")
    ]  # kernel values against the dictionary, times this, are the coordinates
    centre: Annotated[Floats, Shape("atoms")]
    rotations: Annotated[Floats, Shape("atoms", "components")]
    loadings: Annotated[Floats, Shape("atoms", "components")]

    @classmethod
    def fit(cls, z: Floats, outputs: Floats, width: float, count: int, novelty: float = NOVELTY) -> Self:
        """A `novelty` of zero gives plain kernel PLS, whose dictionary holds every row that rounding tells apart."""
        # Pivoted Cholesky adds the most novel row at each step. All rows tie at first, so the order sets the first.
        order = np.argsort(np.square(z - z.mean(axis=0)).sum(axis=1), kind="stable")
        z, outputs = z[order], outputs[order]
        kernel = compute_gaussian_kernel(z, z, width)
        np.fill_diagonal(kernel, 1.0)
        novelty_limit = max(novelty * (1 - kernel.mean()), 1e-12)
        factor, pivots, size, _ = scipy.linalg.lapack.dpstrf(kernel.T, tol=novelty_limit, lower=True, overwrite_a=True)
        size = min(size, MAX_DICTIONARY_ROWS) if novelty else size
        coordinates, pivots = np.tril(factor[:, :size]), pivots - 1
        basis = scipy.linalg.lapack.dtrtri(coordinates[:size], lower=True)[0].T
        centre = coordinates.mean(axis=0)
        count = min(count, max(size - 1, 1))
        rotations, loadings = fit_linear_pls(coordinates - centre, outputs[pivots] - outputs.mean(axis=0), count)
        return cls(z[pivots[:size]], width, novelty_limit, basis, centre, rotations, loadings)

    def project(self, z: Floats) -> tuple[Floats, Floats]:
        """Each row's centred coordinates, and its novelty: its squared distance from the dictionary's span."""
        coordinates = compute_gaussian_kernel(z, self.dictionary, self.width) @ self.basis
        return coordinates - self.centre, np.maximum(1 - np.einsum("ij,ij->i", coordinates, coordinates), 0)

    def compute_statistics(self, z: Floats) -> Floats:
        """Return T² and SPE (rows, 2) of `z` (rows, tags)."""
        centred, novelty = self.project(z)
        scores = centred @ self.rotations
        centred -= scores @ self.loadings.T
        spe = novelty + np.einsum("ij,ij->i", centred, centred)
        return np.column_stack([np.einsum("ij,ij->i", scores, scores), spe])

    def compute_spe_by_component_count(self, z: Floats, max_count: int) -> Floats:
        """Return the SPE (rows, max_count) of `z` with 1 to `max_count` components."""
        centred, novelty = self.project(z)
        scores, overlap = centred @ self.rotations, self.loadings.T @ self.loadings
        earlier = scores @ np.triu(overlap, 1)
        changes = np.zeros((len(z), max_count))
        changes[:, : scores.shape[1]] = scores * (scores * np.diag(overlap) + 2 * (earlier - centred @ self.loadings))
        return (novelty + np.einsum("ij,ij->i", centred, centred))[:, None] + np.cumsum(changes, axis=1)

    @cached_property
    def _spe_terms(self) -> tuple[Floats, Floats]:
        """SPE is a constant plus k·square·k less 2·linear·k, for kernel values k."""
        residual_projection = np.eye(len(self.centre)) - self.rotations @ self.loadings.T
        to_residual = self.basis @ residual_projection
        return to_residual @ to_residual.T - self.basis @ self.basis.T, to_residual @ (
            self.centre @ residual_projection
        )

    def impute_missing(self, z: Floats, missing: Bools) -> Floats:
        """Move missing values from their linear estimates towards the lowest SPE, by Gauss-Newton steps.

        Where tags are related along a curve, the linear estimate is off it, and would raise an alarm.
        """
        if not missing.any():
            return z
        z = z.copy()
        square, linear = self._spe_terms
        for (rows,), columns in group_by_missing_count(missing):
            best, each = z[rows], np.arange(len(rows))[:, None]
            lowest = self.compute_statistics(best)[:, 1]
            for _ in range(IMPUTATION_STEPS):
                kernel = compute_gaussian_kernel(best, self.dictionary, self.width)
                slopes = (
                    (self.dictionary.T[columns] - best[each, columns][..., None]) * kernel[:, None] * (2 / self.width)
                )
                gradient = slopes @ (kernel @ square - linear)[..., None]
                weighted_slopes = (slopes.reshape(-1, len(square)) @ square).reshape(slopes.shape)
                curvature = weighted_slopes @ slopes.mT + np.eye(columns.shape[1]) * (2.002 / self.width)
                candidate = best.copy()
                candidate[each, columns] -= np.linalg.solve(curvature, gradient)[..., 0]
                spe = self.compute_statistics(candidate)[:, 1]
                best[spe < lowest], lowest = candidate[spe < lowest], np.minimum(spe, lowest)
            z[rows] = best
        return z
