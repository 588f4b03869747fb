"""Class statistics and scatter matrices shared by the linear projections."""

from typing import Self

import numpy as np

from plantmap.core.common.arrays import Floats, Ints


class ClassStatistics:
    """Priors, means and deviations of `rows` (rows, columns), grouped by `labels` (rows,).

    `ridge` is added to the diagonal of a within-class scatter, as a fraction of its mean variance.
    """

    def __init__(self, rows: Floats, labels: Ints, ridge: float) -> None:
        self.rows, self.ridge = rows, ridge
        _, self.labels, self.counts = np.unique(labels, return_inverse=True, return_counts=True)
        self.priors = self.counts / len(rows)
        self.means = np.array([rows[self.labels == label].mean(axis=0) for label in range(len(self))])
        self.deviations = rows - self.means[self.labels]
        self.pair_first, self.pair_second = np.triu_indices(len(self), 1)
        self.pair_priors = self.priors[self.pair_first] * self.priors[self.pair_second]

    def __len__(self) -> int:
        return len(self.counts)

    def reduce_to_row_space(self) -> tuple[Self, Floats]:
        """Return the statistics in a basis of the row space, and the row coefficients (rows, rank) of that basis."""
        variances, coefficients = np.linalg.eigh(self.rows @ self.rows.T)
        is_nonzero = variances > 1e-10 * variances[-1]
        singular_values, coefficients = np.sqrt(variances[is_nonzero]), coefficients[:, is_nonzero]
        equivalent_ridge = self.ridge * len(singular_values) / self.rows.shape[1]
        return type(self)(coefficients * singular_values, self.labels, equivalent_ridge), coefficients / singular_values

    def compute_pair_differences(self, means: Floats) -> Floats:
        """Return the difference of `means` (classes, columns) for each pair of classes: (pairs, columns)."""
        return means[self.pair_first] - means[self.pair_second]

    def compute_within_scatter(self, weights: Floats) -> Floats:
        """Return the mean class covariance (columns, columns), weighted by `weights` (classes,), with the ridge."""
        scaled = self.deviations * np.sqrt(weights / weights.sum() / self.counts)[self.labels, None]
        return self.add_ridge(scaled.T @ scaled)

    def add_ridge(self, scatter: Floats) -> Floats:
        """Add the ridge to the diagonal of `scatter` in place, and return it."""
        # The lower bound keeps the matrix invertible if every class consists of identical rows.
        scatter[np.diag_indices_from(scatter)] += self.ridge * max(np.trace(scatter) / len(scatter), 1e-9)
        return scatter

    def whiten_means(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return directions that span the class means, and each pair's mean difference along them.

        The directions, (columns, at most classes - 1), whiten `compute_within_scatter(weights)`. Every criterion built
        from pairs of means has its solution in their span, which reduces it to a small eigenproblem.
        """
        from scipy.linalg import cholesky, solve_triangular

        cholesky_factor = cholesky(
            self.compute_within_scatter(weights), lower=True, overwrite_a=True, check_finite=False
        )
        mean_offsets = solve_triangular(
            cholesky_factor, (self.means[1:] - self.means[0]).T, lower=True, check_finite=False
        )
        directions = solve_triangular(
            cholesky_factor, np.linalg.qr(mean_offsets)[0], lower=True, trans="T", check_finite=False
        )
        return directions, self.compute_pair_differences(self.means @ directions)


def compute_pair_scatter(differences: Floats, weights: Floats) -> Floats:
    """Return the sum of the outer products of `differences` (pairs, columns), weighted by `weights` (pairs,)."""
    return (differences.T * weights) @ differences


def compute_sorted_eigenpairs(matrix: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues and column eigenvectors of a small symmetric `matrix`, largest first."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1]


def compute_leading_eigenvectors(matrix: Floats, count: int, metric: Floats | None = None) -> Floats:
    """Return the `count` leading column eigenvectors of a symmetric `matrix`, orthonormal in `metric`."""
    from scipy.linalg import eigh

    return eigh(matrix, metric, subset_by_index=(len(matrix) - count, len(matrix) - 1))[1][:, ::-1]
