"""Similarity of two episodes: the cosine between their patterns of deviation from normal, independent of magnitude."""

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.history import History
from plantmap.core.model.model import Model

_NOISE_THRESHOLD = 1.0  # standard deviations; smaller deviations are ignored


def standardise_history(model: Model, history: History) -> Floats:
    """Return the values of `history` standardised by the baseline of `model`, shape (rows, monitored tags)."""
    return model.baseline.standardise(model.select_values(history))


def compute_deviation_pattern(model: Model, z: Floats) -> Floats:
    """Return each tag's mean shift, mean residual under `model` and excess standard deviation in `z` (rows, tags).

    The result has shape (3 × tags,) and unit norm, or is zero if no value exceeds the noise threshold.
    """
    z, residuals = model.baseline.residual_model.static_model.compute_residuals(z, np.isnan(z))
    deviations = np.concatenate(
        [z.mean(axis=0), residuals.mean(axis=0), np.maximum(z.std(axis=0) - _NOISE_THRESHOLD, 0)]
    )
    pattern = np.sign(deviations) * np.maximum(np.abs(deviations) - _NOISE_THRESHOLD, 0)
    return pattern / (np.linalg.norm(pattern) + 1e-12)


def compute_similarity(pattern: Floats, other: Floats) -> float:
    """Return the cosine similarity of the deviation patterns `pattern` and `other`, clipped to [0, 1]."""
    return max(float(pattern @ other), 0.0)
