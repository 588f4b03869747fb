"""The SUMAP paper's map quality metrics (its Eq. 35 to 37)."""

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Floats
from plantmap.core.history.segments import subsample_evenly
from plantmap.core.maps.sumap.graph import compute_class_centres

_NEIGHBOUR_COUNT = 20
_MAX_ROWS = 20_000


def compute_map_metrics(positions: Floats, labels: np.ndarray) -> dict[str, float | None]:
    """Compute the metrics of `positions` (rows, 2) with class `labels` (rows,).

    `icd` is the mean distance between class centres and `icc` the mean distance from a row to its class centre, both in
    map units. `neighbour_accuracy` is a fraction, and `mu_m` is icd × accuracy / icc. Undefined values are None.
    """
    from scipy.spatial import KDTree
    from scipy.spatial.distance import pdist

    class_indices = pd.factorize(labels)[0]
    centres = compute_class_centres(positions, class_indices)
    icc = float(
        (
            np.bincount(class_indices, np.linalg.norm(positions - centres[class_indices], axis=1))
            / np.bincount(class_indices)
        ).mean()
    )
    if len(centres) < 2:
        return {"icd": None, "icc": icc, "neighbour_accuracy": None, "mu_m": None}
    sample_indices = subsample_evenly(np.arange(len(positions)), _MAX_ROWS)
    neighbours = KDTree(positions[sample_indices]).query(
        positions[sample_indices], min(_NEIGHBOUR_COUNT + 1, len(sample_indices))
    )[1][:, 1:]
    votes = np.zeros((len(sample_indices), len(centres)))
    np.add.at(votes, (np.arange(len(sample_indices))[:, None], class_indices[sample_indices][neighbours]), 1)
    icd, accuracy = float(pdist(centres).mean()), float((votes.argmax(axis=1) == class_indices[sample_indices]).mean())
    return {"icd": icd, "icc": icc, "neighbour_accuracy": accuracy, "mu_m": icd * accuracy / icc if icc else None}
