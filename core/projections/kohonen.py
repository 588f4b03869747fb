"""Kohonen's rule on a square grid of units, numbered row by row from the bottom left."""

import math

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.kernels import compile_kernel

_MIN_NEIGHBOURHOOD_WEIGHT = 1e-4  # relative to the winner's; units with a smaller weight are not updated
PAPER_SIDE, PAPER_EPOCHS = 20, 10
_UNITS_PER_CLASS = 25
_FINAL_WIDTH_SHARE = 0.025  # of the grid's side


def compute_unit_positions(side: int) -> Floats:
    """Return the x and y of each unit of a grid with `side` units per side and spacing 1, shape (side², 2)."""
    y, x = np.divmod(np.arange(side * side), side)
    return np.column_stack([x, y]).astype(float)


def shuffle_epochs(row_count: int, epoch_count: int, generator: np.random.Generator) -> Ints:
    """Return `epoch_count` permutations of `row_count` indices from `generator`, concatenated."""
    return np.concatenate([generator.permutation(row_count) for _ in range(epoch_count)])


def train_weights(weights: Floats, rows: Floats, order: Ints, initial_width: float | None = None) -> Floats:
    """Return `weights` (units, features) after one Kohonen update for each row of `rows[order]`.

    `rows` is (rows, features). `initial_width` is the neighbourhood's first σ in units; the default is half the side.
    """
    # float32 with units on the last axis lets the compiler vectorise over units.
    origin = rows.mean(axis=0)
    transposed_weights = np.ascontiguousarray((weights - origin).T, dtype=np.float32)
    centred = np.ascontiguousarray(rows - origin, dtype=np.float32)
    buffers = np.zeros((3, len(weights)), dtype=np.float32)
    _update_weights(transposed_weights, centred, order, initial_width or math.isqrt(len(weights)) / 2, buffers)
    return np.ascontiguousarray(transposed_weights.T + origin)


def train_paper_som(rows: Floats, generator: np.random.Generator, side: int = PAPER_SIDE) -> Floats:
    """Return the weights (`side`², features) of an unsupervised SOM of `rows` (rows, features).

    `generator` draws the initial weights and the order of the rows.
    """
    initial_weights = rows[generator.integers(len(rows), size=side * side)]
    return train_weights(initial_weights, rows, shuffle_epochs(len(rows), PAPER_EPOCHS, generator))


def compute_grid_side(class_count: int) -> int:
    """Return the side of the paper's grid, enlarged if `class_count` classes need more units."""
    return max(PAPER_SIDE, math.ceil(math.sqrt(_UNITS_PER_CLASS * class_count)))


def assign_units(weights: Floats, rows: Floats, labels: Ints) -> tuple[Ints, Bools]:
    """Return the class of each unit of `weights` and whether it is occupied. Every class has an occupied unit.

    `rows` is (rows, features), and `labels` are their class indices.
    """
    class_count = int(labels.max()) + 1
    shares = compute_class_shares(find_nearest_units(weights, rows), labels, len(weights), class_count)
    unit_classes, is_occupied = label_units(weights, shares), shares.sum(axis=1) > 0
    for label in np.setdiff1d(np.arange(class_count), unit_classes[is_occupied]):
        # A class that has no unit takes the most similar one that is not another class's only unit.
        unit_counts = np.bincount(unit_classes[is_occupied], minlength=class_count)
        available = np.flatnonzero(~is_occupied | (unit_counts[unit_classes] > 1))
        unit = available[find_nearest_units(weights[available], rows[labels == label].mean(axis=0)[None])]
        unit_classes[unit], is_occupied[unit] = label, True
    return unit_classes, is_occupied


def find_nearest_units(weights: Floats, rows: Floats) -> Ints:
    """Return the index into `weights` (units, features) of the unit nearest to each of `rows` (rows, features)."""
    squared_norms = (weights**2).sum(axis=1)
    blocks = np.array_split(rows, len(rows) // 4096 + 1)
    return np.concatenate([(squared_norms - 2 * block @ weights.T).argmin(axis=1) for block in blocks])


def find_nearest_occupied_units(weights: Floats, occupied: Bools) -> Ints:
    """Return, for each unit, its own index if `occupied`, otherwise that of the occupied unit nearest in `weights`."""
    occupied_units = np.flatnonzero(occupied)
    return np.where(
        occupied, np.arange(len(weights)), occupied_units[find_nearest_units(weights[occupied_units], weights)]
    )


def compute_class_shares(winners: Ints, labels: Ints, unit_count: int, class_count: int) -> Floats:
    """Return the fraction of each class's rows in each unit, shape (`unit_count`, `class_count`).

    `winners` and `labels` give the unit index and the class index of each row.
    """
    counts = np.bincount(winners * class_count + labels, minlength=unit_count * class_count).reshape(
        unit_count, class_count
    )
    return counts / np.maximum(counts.sum(axis=0), 1)


def label_units(weights: Floats, shares: Floats) -> Ints:
    """Return the class with the largest of `shares` (units, classes) at each unit.

    An empty unit takes the class of the occupied unit that is nearest in `weights` (units, features).
    """
    return shares.argmax(axis=1)[find_nearest_occupied_units(weights, shares.sum(axis=1) > 0)]


@compile_kernel
def _find_min_index(bits: np.ndarray) -> int:
    """Return the `argmin` of non-negative float32 values, given as their int32 `bits`.

    The bit patterns sort as the floats do, and an integer minimum is vectorised.
    """
    minimum = 2**63 - 1
    for index in range(len(bits)):
        minimum = min(minimum, int(np.int64(bits[index])) << 32 | index)
    return int(minimum & 0xFFFFFFFF)


@compile_kernel(allocates=False, fastmath=True)
def _update_weights(
    weights: np.ndarray,
    rows: np.ndarray,
    order: Ints,
    initial_width: float,
    buffers: np.ndarray,
) -> None:
    """Update `weights` (features, units) in place. `buffers` (3, units) is scratch memory."""
    feature_count, unit_count = weights.shape
    side = int(math.sqrt(unit_count))
    distances, step_sizes, gaussian = buffers[0], buffers[1], buffers[2]
    for step in range(len(order)):
        row = rows[order[step]]
        for unit in range(unit_count):
            distances[unit] = 0
        for feature in range(feature_count):
            value, feature_weights = row[feature], weights[feature]
            for unit in range(unit_count):
                distances[unit] += (value - feature_weights[unit]) * (value - feature_weights[unit])
        winner = _find_min_index(distances.view(np.int32))

        progress = step / len(order)
        rate = np.float32(0.5 * 0.02**progress)
        width = initial_width * (_FINAL_WIDTH_SHARE * side / initial_width) ** progress
        radius = min(int(width * math.sqrt(-2 * math.log(_MIN_NEIGHBOURHOOD_WEIGHT))), side - 1)
        x, y = winner % side, winner // side
        for offset in range(radius + 1):
            gaussian[offset] = math.exp(-offset * offset / (2 * width * width))
        low, high = max(y - radius, 0), min(y + radius + 1, side)
        column_factors = distances  # reuse the buffer: the winner is known
        for column in range(side):
            column_factors[column] = gaussian[abs(column - x)] if abs(column - x) <= radius else 0
        for grid_row in range(low, high):
            row_factor, row_step_sizes = rate * gaussian[abs(grid_row - y)], step_sizes[(grid_row - low) * side :]
            for column in range(side):
                row_step_sizes[column] = row_factor * column_factors[column]
        for feature in range(feature_count):
            value, feature_weights = row[feature], weights[feature, low * side : high * side]
            for unit in range(len(feature_weights)):
                feature_weights[unit] += step_sizes[unit] * (value - feature_weights[unit])
