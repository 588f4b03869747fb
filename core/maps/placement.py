"""The positions of classified rows on a model's maps."""

from collections.abc import Collection

import numpy as np

from plantmap.core.classifiers.base import Classification
from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.maps.base import Map, MapRows
from plantmap.core.maps.paths import PathPoints, PathState, filter_positions
from plantmap.core.maps.unknown_region import project_deviations
from plantmap.core.states import UNKNOWN_CLASS


def compute_path_positions(
    maps: dict[str, Map],
    names: Collection[str],
    points: PathPoints,
    classification: Classification,
    starts: Bools,
    state: PathState,
) -> dict[str, Floats]:
    """Return the positions (rows, 2) of `points` on the `maps` in `names`, and update `state`."""
    positions = {}
    for map_index, (name, state_map) in enumerate(maps.items()):
        latest = state.positions[map_index]
        if name not in names:
            latest[:] = np.nan
            continue
        offsets = state_map.compute_offsets(classification.features, classification.coordinates, points.local_classes)
        positions[name] = filter_positions(
            points.targets, points.local_weights, offsets, state_map.origin, starts, latest
        )
    return positions


def compute_class_positions(
    state_map: Map, classification: Classification, z: Floats, means: Floats, energies: Floats
) -> Floats:
    """Position each row in its predicted class: the placement of the paper preset and of format version 1.

    `z` holds the standardised rows, and `means` and `energies` are as in `project_deviations`.
    """
    class_indices = classification.class_indices
    positions = state_map.transform(
        MapRows(class_indices, classification.memberships, z, classification.features, classification.coordinates)
    )
    if len(unknown := (class_indices == UNKNOWN_CLASS).nonzero()[0]):
        positions[unknown] = state_map.scale_to_unknown_region(project_deviations(means[unknown], energies[unknown]))
    return positions
