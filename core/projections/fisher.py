"""Fisher's linear discriminant with shrinkage, with fast refits for cross-validation."""

from dataclasses import dataclass

import numpy as np

from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.common.concurrency import map_in_threads


@dataclass(frozen=True, eq=False)
class Fisher:
    """A fitted linear discriminant."""

    means: Floats  # (classes, features)
    within: Floats  # (features, features): the pooled within-class covariance, after shrinkage
    weights: Floats  # (features, classes)

    def compute_axes(self, principal_count: int = 0) -> Floats:
        """Return up to classes - 1 discriminant axes, then `principal_count` principal axes uncorrelated with them.

        The shape is (features, axes). Each axis has unit within-class variance.
        """
        from sklearn.utils.extmath import randomized_svd

        centred = self.weights - self.weights.mean(axis=1, keepdims=True)
        eigenvalues, eigenvectors = np.linalg.eigh((self.means - self.means.mean(axis=0)) @ centred)
        nonzero_indices = np.flatnonzero(eigenvalues > 1e-9 * max(eigenvalues[-1], 1e-9))[::-1][: len(self.means) - 1]
        axes = centred @ eigenvectors[:, nonzero_indices] / np.sqrt(eigenvalues[nonzero_indices])
        if not (principal_count := min(principal_count, len(self.within) - len(nonzero_indices))):
            return axes
        axis_covariances = self.within @ axes
        directions, variances, _ = randomized_svd(
            self.within - axis_covariances @ axis_covariances.T, principal_count, random_state=0
        )
        return np.hstack([axes, (directions - axes @ (axis_covariances.T @ directions)) / np.sqrt(variances + 1e-12)])


class FisherFolds:
    """Sufficient statistics by class and fold, from which a discriminant is fitted to all rows or all but one fold.

    `features` is (rows, features); `classes` and `folds` give each row's indices. `shrinkage`, from 0 to 1, is the
    weight of the scaled identity in the covariance.
    """

    def __init__(self, features: Floats, classes: Ints, folds: Ints, shrinkage: float) -> None:
        self.shrinkage = shrinkage
        one_hot = np.eye(classes.max() + 1)[classes]
        fold_data = [(one_hot[folds == fold], features[folds == fold]) for fold in range(folds.max() + 1)]
        self.counts = np.array([fold_one_hot.sum(axis=0) for fold_one_hot, _ in fold_data])
        self.sums = np.array([fold_one_hot.T @ fold_features for fold_one_hot, fold_features in fold_data])
        self.grams = map_in_threads(lambda block: block.T @ block, [fold_features for _, fold_features in fold_data])
        self.gram = sum(self.grams[1:], self.grams[0])

    def fit(self, without: int | None = None) -> Fisher:
        """Fit on all folds except fold `without`."""
        from scipy.linalg import cho_factor, cho_solve

        means, within = self.compute_moments(without)
        weights = cho_solve(cho_factor(within, check_finite=False), means.T, check_finite=False)
        return Fisher(means, within, np.ascontiguousarray(weights))

    def compute_moments(self, without: int | None = None) -> tuple[Floats, Floats]:
        """Return the class means and the shrunk pooled covariance of all folds except fold `without`."""
        counts, sums, gram = self.counts.sum(axis=0), self.sums.sum(axis=0), self.gram
        if without is not None:
            counts, sums, gram = counts - self.counts[without], sums - self.sums[without], gram - self.grams[without]
        means = sums / np.maximum(counts, 1)[:, None]
        within = (gram - means.T @ sums) * ((1 - self.shrinkage) / counts.sum())
        within[np.diag_indices_from(within)] += self.shrinkage * within.diagonal().mean() + 1e-9
        return means, within
