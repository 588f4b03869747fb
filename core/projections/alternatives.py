"""The five projections that the BMWLDA paper compares itself with."""

from collections.abc import Callable

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.projections.base import Projection
from plantmap.core.projections.scatter import (
    ClassStatistics,
    compute_leading_eigenvectors,
    compute_pair_scatter,
    compute_sorted_eigenpairs,
)

_MMDA_STEP_COUNT = 3000
_LFDA_NEIGHBOUR_RANK = 7


class Lda(Projection):
    """Linear discriminant analysis."""

    title = "LDA"
    usage_hint = "The textbook discriminant: for states that scatter alike and lie about equally far apart."

    @classmethod
    def _compute_discriminants(cls, classes: ClassStatistics, dimensions: int) -> Floats:
        directions, differences = classes.whiten_means(classes.priors)
        _, axes = compute_sorted_eigenpairs(compute_pair_scatter(differences, classes.pair_priors))
        return directions @ axes[:, :dimensions]


class Apac(Projection):
    """The approximate pairwise accuracy criterion of Loog and others."""

    title = "aPAC"
    usage_hint = "LDA that weights close pairs of states up; it draws the same map unless dimensions are dropped."

    @classmethod
    def _compute_discriminants(cls, classes: ClassStatistics, dimensions: int) -> Floats:
        from scipy.special import erf

        directions, differences = classes.whiten_means(classes.priors)
        distances = np.maximum(np.linalg.norm(differences, axis=1), 1e-6)
        weights = erf(distances / np.sqrt(8)) / (2 * distances**2)
        _, axes = compute_sorted_eigenpairs(compute_pair_scatter(differences, classes.pair_priors * weights))
        return directions @ axes[:, :dimensions]


class Mmc(Projection):
    """The maximum margin criterion of Li and others."""

    title = "MMC"
    usage_hint = "For very few labelled rows, since it inverts nothing; it can miss small faults."

    @classmethod
    def _compute_discriminants(cls, classes: ClassStatistics, dimensions: int) -> Floats:
        between = compute_pair_scatter(classes.compute_pair_differences(classes.means), classes.pair_priors)
        return compute_leading_eigenvectors(between - classes.compute_within_scatter(classes.priors), dimensions)


class Mmda(Projection):
    """Max-min distance analysis, after Bian and others."""

    title = "MMDA"
    usage_hint = "LDA that guards the closest pair of states; it draws the same map unless dimensions are dropped."

    @classmethod
    def _compute_discriminants(cls, classes: ClassStatistics, dimensions: int) -> Floats:
        directions, differences = classes.whiten_means(classes.priors)
        size = directions.shape[1]
        if dimensions == size:
            return directions
        # The relaxed problem is convex, but its solution has too high a rank, so it only initialises the exact one.
        relaxed = _maximise_min_distance(np.eye(size), differences, dimensions, _find_nearest_relaxed_projector)
        exact = _maximise_min_distance(relaxed, differences, dimensions, _find_nearest_projector)
        return directions @ compute_sorted_eigenpairs(exact)[1][:, :dimensions]


def _maximise_min_distance(
    initial: Floats, differences: Floats, trace: int, constrain: Callable[[Floats, int], Floats]
) -> Floats:
    """Maximise the smallest projected squared norm of `differences` by projected subgradient ascent."""
    projector = best = constrain(initial, trace)
    best_distance = 0.0
    for step in range(1, _MMDA_STEP_COUNT + 1):
        squared_distances = ((differences @ projector) * differences).sum(axis=1)
        if squared_distances.min() > best_distance:
            best, best_distance = projector, squared_distances.min()
        closest = differences[squared_distances.argmin()]
        subgradient = np.outer(closest, closest) / max(closest @ closest, 1e-12)
        projector = constrain(projector + 0.3 * subgradient / np.sqrt(step), trace)
    return best


def _find_nearest_projector(matrix: Floats, trace: int) -> Floats:
    leading = compute_sorted_eigenpairs(matrix)[1][:, :trace]
    return leading @ leading.T


def _find_nearest_relaxed_projector(matrix: Floats, trace: int) -> Floats:
    """Return the matrix nearest to `matrix` whose eigenvalues lie in [0, 1] and sum to `trace`."""
    values, vectors = np.linalg.eigh(matrix)
    shifts = np.sort(np.concatenate([-values, 1 - values]))
    shift = np.interp(trace, np.clip(values + shifts[:, None], 0, 1).sum(axis=1), shifts)
    return (vectors * np.clip(values + shift, 0, 1)) @ vectors.T


class Lfda(Projection):
    """Local Fisher discriminant analysis."""

    title = "LFDA"
    usage_hint = "For states that drift, swing or fall into several clumps; it trains more slowly."

    @classmethod
    def _compute_discriminants(cls, classes: ClassStatistics, dimensions: int) -> Floats:
        row_count = len(classes.rows)
        centred = classes.rows - classes.priors @ classes.means
        between = centred.T @ centred
        within = np.zeros_like(between)
        for label, count in enumerate(classes.counts):
            rows = classes.deviations[classes.labels == label]
            affinity = _compute_affinity(rows)
            local_scatter = rows.T @ (affinity.sum(axis=1)[:, None] * rows - affinity @ rows)
            within += local_scatter / count
            between += local_scatter * (1 / row_count - 1 / count) - rows.T @ rows * (count / row_count)
        return compute_leading_eigenvectors(between / row_count, dimensions, classes.add_ridge(within / row_count))


def _compute_affinity(rows: Floats) -> Floats:
    """Return the Gaussian affinity (rows, rows) of `rows`, with local scaling."""
    from sklearn.metrics.pairwise import euclidean_distances

    squared_distances = euclidean_distances(rows, squared=True)
    neighbour_rank = min(_LFDA_NEIGHBOUR_RANK, len(rows) - 1)
    scales = np.sqrt(np.partition(squared_distances, neighbour_rank, axis=1)[:, neighbour_rank])
    return np.exp(-squared_distances / np.maximum(np.outer(scales, scales), 1e-12))
