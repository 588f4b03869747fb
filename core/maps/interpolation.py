"""Positions of new rows between anchors on a map: continuous, and independent of the other rows in the block."""

import math

import numpy as np

from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.common.kernels import compile_kernel

NEIGHBOUR_COUNT = 5
_REFINEMENT_COUNT = 1


def interpolate_positions(
    coordinates: Floats,
    penalties: Floats,
    anchors: Floats,
    points: Floats,
    class_offsets: Ints,
    curve_parameters: Floats,
) -> Floats:
    """Return the weighted mean position of each row's nearest anchors under Eq. 21, shape (rows, 2).

    `coordinates` is (rows, dimensions). `anchors` is (dimensions, anchors), sorted by class, and `points` (anchors, 2)
    are their positions. Class k starts at `class_offsets[k]` and adds `penalties[row, k]` to the distance. The mean is
    refined by UMAP's attraction, with `curve_parameters` a and b.
    """
    positions, nearest = np.empty((len(coordinates), 2)), np.zeros(NEIGHBOUR_COUNT + 1, np.int64)
    buffers = np.empty((2, max(anchors.shape[1], len(nearest))))
    _interpolate_rows(
        coordinates, penalties, anchors, points, class_offsets, curve_parameters, nearest, buffers, positions
    )
    return positions


@compile_kernel(allocates=False)
def _interpolate_rows(
    coordinates: Floats,
    penalties: Floats,
    anchors: Floats,
    points: Floats,
    class_offsets: Ints,
    curve_parameters: Floats,
    nearest: Ints,
    buffers: Floats,
    positions: Floats,
) -> None:
    assert coordinates.shape[1] == len(anchors) and penalties.shape == (len(coordinates), len(class_offsets) - 1)
    assert points.shape == (anchors.shape[1], 2) and len(points) > 0 and len(curve_parameters) == 2
    distances, a, b = buffers[0], curve_parameters[0], curve_parameters[1]
    distances[NEIGHBOUR_COUNT] = np.inf
    for row in range(len(coordinates)):
        _find_nearest_anchors(coordinates[row], penalties[row], anchors, class_offsets, buffers[1], nearest, distances)
        found_count = NEIGHBOUR_COUNT
        while found_count and distances[found_count] == np.inf:
            found_count -= 1
        x, y = points[nearest[0], 0], points[nearest[0], 1]
        for refinement in range(_REFINEMENT_COUNT + 1 if found_count else 0):
            weight_sum = sum_x = sum_y = 0.0
            for rank in range(found_count):
                # Weights reach zero at the first excluded anchor, so the position is continuous as neighbours change.
                weight = distances[found_count] - distances[rank] + 1e-9
                anchor_x, anchor_y = points[nearest[rank], 0], points[nearest[rank], 1]
                if refinement:
                    weight /= 1 + a * math.pow((x - anchor_x) ** 2 + (y - anchor_y) ** 2, b)
                weight_sum, sum_x, sum_y = weight_sum + weight, sum_x + weight * anchor_x, sum_y + weight * anchor_y
            x, y = sum_x / weight_sum, sum_y / weight_sum
        positions[row, 0], positions[row, 1] = x, y


@compile_kernel
def _find_nearest_anchors(
    coordinates: Floats,
    penalties: Floats,
    anchors: Floats,
    class_offsets: Ints,
    buffer: Floats,
    nearest: Ints,
    distances: Floats,
) -> None:
    """Fill `nearest` and `distances` for one row, nearest first. The distance is infinite where there is no anchor.

    On entry they hold the previous row's result, which only serves to shorten the search.
    """
    has_previous = distances[NEIGHBOUR_COUNT] < np.inf
    for rank in range(NEIGHBOUR_COUNT + 1):
        distances[rank] = np.inf
    for class_index in range(len(class_offsets) - 1):
        penalty = penalties[class_index]
        start, stop = max(class_offsets[class_index], 0), class_offsets[class_index + 1]
        if not penalty < distances[NEIGHBOUR_COUNT]:
            continue
        squares = buffer[start:stop]
        for anchor in range(len(squares)):
            squares[anchor] = 0.0
        for dimension in range(len(anchors)):
            anchor_values, value = anchors[dimension, start:stop], coordinates[dimension]
            for anchor in range(len(squares)):
                squares[anchor] += (anchor_values[anchor] - value) ** 2
        # The farthest of the previous row's anchors bounds the distance of this row's.
        bound = 0.0 if has_previous else np.inf
        for previous in nearest:
            bound = max(bound, buffer[previous] if start <= previous < stop else np.inf)
        bound, has_previous = min(bound, (distances[NEIGHBOUR_COUNT] - penalty) ** 2), False
        for anchor in range(len(squares)):
            if squares[anchor] <= bound:
                distance, rank = math.sqrt(squares[anchor]) + penalty, NEIGHBOUR_COUNT
                while rank and distances[rank - 1] > distance:
                    distances[rank], nearest[rank] = distances[rank - 1], nearest[rank - 1]
                    rank -= 1
                distances[rank], nearest[rank] = distance, start + anchor
                bound = min(bound, (distances[NEIGHBOUR_COUNT] - penalty) ** 2)
