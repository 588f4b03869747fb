"""Balanced multiple weighted linear discriminant analysis (Lu and Yan)."""

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.projections.base import Projection
from plantmap.core.projections.scatter import ClassStatistics, compute_pair_scatter, compute_sorted_eigenpairs


class Bmwlda(Projection):
    title = "BMWLDA"
    usage_hint = "The default: for when a few large faults would otherwise crowd the similar states together."

    @classmethod
    def _compute_discriminants(cls, classes: ClassStatistics, dimensions: int) -> Floats:
        distances = np.maximum(cls._compute_pair_distances(classes), 1e-12)
        relative_distances = np.maximum(distances / distances.mean(), 1e-6)
        is_close = relative_distances <= 1 + 1e-12
        has_neighbour = np.isin(np.arange(len(classes)), [classes.pair_first[is_close], classes.pair_second[is_close]])
        scatters = np.bincount(classes.labels, np.einsum("ij,ij->i", classes.deviations, classes.deviations))
        directions, differences = classes.whiten_means(has_neighbour * (scatters + 1e-12))
        eigenvalues, axes = compute_sorted_eigenpairs(
            compute_pair_scatter(differences, is_close * classes.pair_priors / relative_distances**2)
        )
        # The close pairs may span too few directions to separate a distant class, so LDA orders the remaining ones.
        null_axes = axes[:, eigenvalues <= 1e-9 * eigenvalues[0]]
        _, order = compute_sorted_eigenpairs(compute_pair_scatter(differences @ null_axes, classes.pair_priors))
        range_axes = axes[:, : axes.shape[1] - null_axes.shape[1]]
        return directions @ np.hstack([range_axes, null_axes @ order])[:, :dimensions]

    @classmethod
    def _compute_pair_distances(cls, classes: ClassStatistics) -> Floats:
        return np.linalg.norm(classes.compute_pair_differences(classes.means), axis=1)
