"""The nonlinear direction along which every operating mode varies alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.common.serialization import Serializable, Shape
from plantmap.core.detectors.kpls.kernel_pls import compute_gaussian_kernel
from plantmap.core.history.segments import subsample_evenly

WIDTH_PER_TAG = 50
TRACE_SHARE = 0.99
MAX_FEATURES = 50
NEIGHBOURS = 12
MAX_ROWS = 500


@dataclass(frozen=True, eq=False)
class CommonSubspace(Serializable, kind="CommonSubspace"):
    """One common score: a weighted sum of kernel values against landmark rows."""

    landmarks: Annotated[Floats, Shape("landmarks", "monitored")]
    weights: Annotated[Floats, Shape("landmarks")]

    @classmethod
    def fit(cls, modes: Sequence[Floats], quality: Bools) -> Self:
        """`modes` holds each mode's rows, standardised within that mode."""
        if len(quality) < 3:  # no tag would be left for the specific subspace and its residual
            return cls(np.empty((0, len(quality))), np.empty(0))
        modes = [rows[subsample_evenly(np.arange(len(rows)), max(MAX_ROWS // len(modes), 10))] for rows in modes]
        pooled = np.vstack(modes)
        kernel = compute_gaussian_kernel(pooled, pooled, WIDTH_PER_TAG * len(quality))
        to_features = _compute_feature_projection(kernel)
        features = (kernel - kernel.mean(axis=0)) @ to_features

        by_mode = [part - part.mean(axis=0) for part in np.split(features, np.cumsum(list(map(len, modes)))[:-1])]
        objective = -_compute_covariance_dispersion(by_mode) - _compute_normalised_gram(
            _compute_reconstruction_errors(kernel, features)
        )
        for rows, mode_features in zip(modes, by_mode, strict=True):
            for columns in (~quality, quality):
                objective += _compute_normalised_gram(rows[:, columns].T @ mode_features) / len(modes)
        direction = np.linalg.eigh(objective)[1][:, -1]
        return cls(pooled, to_features @ direction / max((features @ direction).std(), 1e-12))

    def score(self, rows: Floats) -> Floats:
        """Return the common score of `rows` (rows, tags), which are standardised within their mode."""
        return compute_gaussian_kernel(rows, self.landmarks, WIDTH_PER_TAG * rows.shape[1]) @ self.weights


def _compute_feature_projection(kernel: Floats) -> Floats:
    """Return the matrix that maps `kernel` values to kernel principal components, up to a constant."""
    from scipy.linalg import eigh

    centred = kernel - kernel.mean(axis=0) - kernel.mean(axis=1, keepdims=True) + kernel.mean()
    values, vectors = eigh(centred, subset_by_index=(max(len(kernel) - MAX_FEATURES, 0), len(kernel) - 1))
    values, vectors = np.maximum(values[::-1], 1e-12), vectors[:, ::-1]
    kept = np.searchsorted(np.cumsum(values), TRACE_SHARE * np.trace(centred)) + 1
    return (vectors - vectors.mean(axis=0))[:, :kept] / np.sqrt(values[:kept])


def _compute_reconstruction_errors(kernel: Floats, features: Floats) -> Floats:
    """Locally linear embedding: each row's features less the mix of its neighbours' that best rebuilds the row."""
    others = kernel - 2 * np.eye(len(kernel))
    neighbours = np.argsort(-others, axis=1)[:, : min(NEIGHBOURS, len(kernel) - 1)]
    similarities = np.take_along_axis(kernel, neighbours, axis=1)
    gram = (
        1 - similarities[:, :, None] - similarities[:, None, :] + kernel[neighbours[:, :, None], neighbours[:, None, :]]
    )
    gram += (1e-3 * np.trace(gram, axis1=1, axis2=2) + 1e-12)[:, None, None] * np.eye(neighbours.shape[1])
    neighbour_weights = np.linalg.solve(gram, np.ones(neighbours.shape[1]))
    return features - np.einsum(
        "rn,rnf->rf", neighbour_weights / neighbour_weights.sum(axis=1, keepdims=True), features[neighbours]
    )


def _compute_covariance_dispersion(by_mode: Sequence[Floats]) -> Floats:
    """Return the deviation of the modes' covariances from their mean, in each direction."""
    covariances = np.array([mode_features.T @ mode_features / len(mode_features) for mode_features in by_mode])
    mean = covariances.mean(axis=0)
    values, vectors = np.linalg.eigh(covariances - mean)
    return ((vectors * np.abs(values)[:, None, :]) @ vectors.mT).mean(axis=0) / _compute_spectral_norm(mean)


def _compute_normalised_gram(columns: Floats) -> Floats:
    gram = columns.T @ columns
    return gram / _compute_spectral_norm(gram)


def _compute_spectral_norm(matrix: Floats) -> float:
    return max(float(np.linalg.norm(matrix, 2)), 1e-12)
