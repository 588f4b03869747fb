"""Operating modes as the persistent components of a Gaussian mixture."""

import itertools
import warnings

import numpy as np

from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.detectors.components import PrincipalComponents, compute_moments
from plantmap.core.history.segments import subsample_evenly

MIN_STAY = 30  # rows
MAX_MODES = 5
COVERAGE = 0.9
# Segments of one slow drift are persistent too, but lie only 3.5 standard deviations apart.
SEPARATION = 5.0
MAX_ROWS = 2000
MAX_DIRECTIONS = 10
NOISE = -1


def find_mixture_modes(z: Floats, seed: int) -> Ints:
    """Return the mode of each row of `z`, numbered by first appearance, or `NOISE` in a segment under `MIN_STAY`
    rows.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    sample = subsample_evenly(np.arange(len(z)), MAX_ROWS, block=5)
    scores = z @ PrincipalComponents.from_covariance(*compute_moments(z[sample]), share=1.0).axes[:, :MAX_DIRECTIONS]
    for count in range(min(MAX_MODES, len(z) // MIN_STAY), 1, -1):
        mixture = GaussianMixture(count, reg_covar=1e-4, max_iter=40, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            labels = mixture.fit(scores[sample]).predict(scores)
        segments = np.cumsum(np.diff(labels, prepend=labels[0]) != 0)
        is_persistent = np.bincount(segments)[segments] >= MIN_STAY
        found, first_rows = np.unique(labels[is_persistent], return_index=True)
        if (
            is_persistent.mean() >= COVERAGE
            and len(found) == count
            and _are_separated(mixture.means_, mixture.covariances_)
        ):
            return np.where(is_persistent, np.argsort(np.argsort(first_rows))[labels], NOISE)
    return np.zeros(len(z), dtype=np.int64)


def _are_separated(means: Floats, covariances: Floats) -> bool:
    for first, second in itertools.combinations(range(len(means)), 2):
        gap = means[first] - means[second]
        if gap @ np.linalg.solve((covariances[first] + covariances[second]) / 2, gap) < SEPARATION**2:
            return False
    return True
