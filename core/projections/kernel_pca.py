"""Kernel PCA with the Laplacian kernel, fitted on a subsample of rows (the landmarks)."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Serializable, Shape
from plantmap.core.history.segments import subsample_evenly

MAX_LANDMARKS = 2000


@dataclass(frozen=True, eq=False)
class KernelPca(Serializable, kind="KernelPca"):
    mean: Annotated[Floats, Shape("monitored")]
    scale: Annotated[Floats, Shape("monitored")]
    landmarks: Annotated[Floats, Shape("landmarks", "monitored")]
    loadings: Annotated[Floats, Shape("landmarks", "features")]
    offsets: Annotated[Floats, Shape("features")]

    @classmethod
    def fit(cls, z: Floats, component_count: int) -> Self:
        """Fit at most `component_count` components to the standardised values `z` (rows, tags)."""
        from scipy.linalg import eigh

        mean, scale = z.mean(axis=0), z.std(axis=0) + 1e-12
        landmarks = (z[subsample_evenly(np.arange(len(z)), MAX_LANDMARKS)] - mean) / scale
        kernel = _compute_laplacian_kernel(landmarks, landmarks)
        row_means = kernel.mean(axis=0)
        centred = kernel - row_means - row_means[:, None] + row_means.mean()
        variances, vectors = eigh(centred, subset_by_index=(max(len(kernel) - component_count, 1), len(kernel) - 1))
        is_nonzero = variances > 1e-9 * variances[-1]
        # The eigenvectors sum to zero, so centring a new row's kernel reduces to subtracting a constant offset.
        loadings = vectors[:, is_nonzero] / np.sqrt(variances[is_nonzero])
        return cls(mean, scale, landmarks, loadings, row_means @ loadings)

    def transform(self, z: Floats) -> Floats:
        """Return the component scores (rows, components) of `z` (rows, tags)."""
        return _compute_laplacian_kernel((z - self.mean) / self.scale, self.landmarks) @ self.loadings - self.offsets


def _compute_laplacian_kernel(first: Floats, second: Floats) -> Floats:
    kernel = _compute_l1_distances(np.ascontiguousarray(first), np.ascontiguousarray(second))
    kernel /= -first.shape[1]
    return np.exp(kernel, out=kernel)  # in place: the largest array in training on a long history


@compile_kernel(fastmath={"reassoc"})
def _compute_l1_distances(first: Floats, second: Floats) -> Floats:
    """Return the L1 distances between the rows of `first` and `second`. scipy's `cdist` takes three times as long."""
    assert first.shape[1] == second.shape[1]
    distances = np.empty((len(first), len(second)))
    for row in range(len(first)):
        for other_row in range(len(second)):
            distance = 0.0
            for tag in range(first.shape[1]):
                distance += abs(first[row, tag] - second[other_row, tag])
            distances[row, other_row] = distance
    return distances
