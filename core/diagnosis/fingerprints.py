"""The change in each tag's mean and standard deviation in each trained class."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Floats

if TYPE_CHECKING:
    from plantmap.core.model.model import Model

SAMPLE = "This sample"
MIN_SPREAD = 0.02  # standard deviations; a lower bound, because a tag may be constant in one class


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """`shift` and `spread` have shape (states, tags), with NaN where a state's examples have no value of the tag."""

    states: tuple[str, ...]  # the normal operating modes, then the taught faults
    tags: tuple[str, ...]  # every state's most discriminative tag, then every state's second, and so on
    shift: Floats  # change of the mean, in standard deviations of normal operation
    spread: Floats  # ratio of the standard deviation to that of normal operation


def compute_fingerprints(model: Model, sample_z: Floats | None = None) -> Fingerprints:
    """Compare each fault of `model` with its nearest operating mode, and each mode with the mean of all modes.

    The standardised rows `sample_z` (rows, monitored) are added as a last state, `SAMPLE`. The order ignores them.
    """
    values, class_indices = model.examples.values, range(len(model.class_names))
    z = model.baseline.standardise(np.where(np.isfinite(values), values, np.nan))
    by_class = pd.DataFrame(z).groupby(model.examples.class_indices)
    means = by_class.mean().reindex(class_indices).to_numpy()
    spreads = np.maximum(by_class.std(ddof=0).reindex(class_indices).to_numpy(), MIN_SPREAD)
    names = model.class_names
    if sample_z is not None:
        names, means = (*names, SAMPLE), np.vstack([means, sample_z.mean(axis=0)])
        spreads = np.vstack([spreads, np.maximum(sample_z.std(axis=0), MIN_SPREAD)])

    mode_count = model.class_states.count(model.normal)
    nearest_modes = np.nansum(np.abs(means[:, None] - means[:mode_count]), axis=2).argmin(axis=1)
    shift, spread = means - means[nearest_modes], spreads / spreads[nearest_modes]
    shift[:mode_count] = means[:mode_count] - means[:mode_count].mean(axis=0)
    shift /= spreads[nearest_modes]

    # The Bhattacharyya distance from normal operation reflects changes of both mean and variance.
    distances = np.nan_to_num(shift**2 / (4 * (1 + spread**2)) + np.log((spread + 1 / spread) / 2) / 2)
    distances = distances[: len(model.class_names)]
    ranks = np.argsort(np.argsort(-distances, axis=1, kind="stable"), axis=1)
    best_ranks = np.where(distances > 0, ranks, len(model.monitored)).min(axis=0)
    order = np.lexsort((-distances.max(axis=0), best_ranks))
    return Fingerprints(names, tuple(model.monitored[tag] for tag in order), shift[:, order], spread[:, order])
