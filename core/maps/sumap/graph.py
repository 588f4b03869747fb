"""The supervised neighbour graph of SUMAP, and its layout by umap-learn."""

import math

import numpy as np

from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.common.concurrency import map_in_threads
from plantmap.core.maps.sumap.umap_import import import_umap
from plantmap.core.settings import Settings

_BIN_COUNT = 30
_EPOCH_COUNT, _NEGATIVE_SAMPLE_RATE = 120, 5


def compute_class_divergences(coordinates: Floats, class_indices: Ints) -> Floats:
    """Return λ (classes, classes): pairwise Jensen–Shannon divergences in bits, from 0 to 1.

    `coordinates` is (rows, dimensions) and `class_indices` is (rows,). The result is the mean over dimensions.
    """
    from scipy.special import entr

    class_count, dimension_count = class_indices.max() + 1, coordinates.shape[1]
    bins = ((coordinates - coordinates.min(axis=0)) / (np.ptp(coordinates, axis=0) + 1e-9) * _BIN_COUNT).astype(int)
    histograms = np.zeros((class_count, dimension_count, _BIN_COUNT))
    np.add.at(histograms, (class_indices[:, None], np.arange(dimension_count), np.minimum(bins, _BIN_COUNT - 1)), 1)
    histograms /= histograms.sum(axis=2, keepdims=True)
    entropy = entr(histograms).sum(axis=2)
    mixture_entropy = np.array([entr((histogram + histograms) / 2).sum(axis=2) for histogram in histograms])
    return np.maximum(mixture_entropy - (entropy[:, None] + entropy) / 2, 0).mean(axis=2) / np.log(2)


def compute_class_centres(points: Floats, class_indices: Ints) -> Floats:
    """Return the mean of `points` (rows, dimensions) for each value of `class_indices`: (classes, dimensions)."""
    return np.array(
        [points[class_indices == class_index].mean(axis=0) for class_index in range(class_indices.max() + 1)]
    )


def compute_class_penalties(coordinates: Floats, class_indices: Ints, divergences: Floats) -> Floats:
    """Return the term that Eq. 17 adds to the distance between rows of two classes, shape (classes, classes).

    It is `divergences` times the distance between the class means of `coordinates`, grouped by `class_indices`.
    """
    centres = compute_class_centres(coordinates, class_indices)
    return divergences * np.linalg.norm(centres[:, None] - centres, axis=2)


def fit_curve_parameters(min_dist: float) -> Floats:
    """Return UMAP's curve parameters [a, b] for `min_dist`."""
    return np.array(import_umap().find_ab_params(1.0, min_dist))


def compute_layout(
    coordinates: Floats,
    class_indices: Ints,
    divergences: Floats,
    initial_points: Floats,
    settings: Settings,
    *,
    is_joint: bool = True,
) -> Floats:
    """Return the UMAP layout (rows, 2) of the supervised graph of `coordinates` (rows, dimensions).

    `class_indices` is (rows,), `divergences` (classes, classes) and `initial_points` (rows, 2). `settings` supplies
    `neighbours`, `min_dist` and `seed`. Unless `is_joint`, groups of classes that no edge connects are laid out
    separately, which is faster but leaves their relative positions arbitrary.
    """
    umap = import_umap()
    neighbour_count = min(settings.neighbours, len(class_indices) - 1)
    neighbours, distances = _find_neighbours(
        coordinates, class_indices, compute_class_penalties(coordinates, class_indices, divergences), neighbour_count
    )
    graph = umap.fuzzy_simplicial_set(
        coordinates,
        neighbour_count,
        np.random.RandomState(settings.seed),
        "euclidean",
        knn_indices=neighbours,
        knn_dists=distances,
        apply_set_operations=False,
        compatibility_layout=True,
    )[0].tocoo()
    graph.data *= np.exp(-divergences[class_indices[graph.row], class_indices[graph.col]])  # Eq. 20
    graph = graph + graph.T - graph.multiply(graph.T)  # Eq. 12
    a, b = fit_curve_parameters(settings.min_dist).astype(np.float32)  # the layout's powers are then twice as fast
    points = np.empty((len(class_indices), 2))

    def embed_rows(rows: Ints) -> None:
        # In a joint layout, only this many of an edge's negative samples would fall on `rows`.
        negative_samples = _NEGATIVE_SAMPLE_RATE * len(rows) / len(points)
        points[rows], _ = umap.simplicial_set_embedding(
            coordinates[rows],
            graph[rows][:, rows],
            n_components=2,
            initial_alpha=1.0,
            a=a,
            b=b,
            gamma=1.0,
            negative_sample_rate=math.ceil(negative_samples),
            n_epochs=_EPOCH_COUNT,
            init=initial_points[rows],
            random_state=np.random.RandomState(settings.seed),
            metric="euclidean",
            metric_kwds={},
            densmap=False,
            densmap_kwds={},
            output_dens=False,
            compatibility_layout=True,
        )

    map_in_threads(embed_rows, [np.arange(len(points))] if is_joint else _group_linked_rows(neighbours, class_indices))
    return points


def _group_linked_rows(neighbours: Ints, class_indices: Ints) -> list[Ints]:
    """Return the rows of each group of classes that has no `neighbours` (rows, count) outside it, largest first."""
    from scipy.sparse.csgraph import connected_components

    is_linked = np.zeros((class_indices.max() + 1,) * 2, dtype=bool)
    is_linked[class_indices[:, None], class_indices[neighbours]] = True
    group_count, groups = connected_components(is_linked, directed=False)
    rows = [np.flatnonzero(groups[class_indices] == group) for group in range(group_count)]
    return sorted(rows, key=len, reverse=True)


def _find_neighbours(
    coordinates: Floats, class_indices: Ints, penalties: Floats, neighbour_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and distances of each row's nearest neighbours under Eq. 17.

    Classes are processed one at a time, because the penalty is constant for each pair of classes.
    """
    from scipy.spatial.distance import cdist

    neighbours = np.empty((len(class_indices), neighbour_count), dtype=np.int32)
    distances = np.empty((len(class_indices), neighbour_count), dtype=np.float32)
    for class_index, penalty in enumerate(penalties):
        rows = class_indices == class_index
        supervised_distances = cdist(coordinates[rows], coordinates) + penalty[class_indices]
        nearest = np.argpartition(supervised_distances, neighbour_count - 1, axis=1)[:, :neighbour_count]
        nearest = np.take_along_axis(nearest, np.take_along_axis(supervised_distances, nearest, 1).argsort(axis=1), 1)
        neighbours[rows], distances[rows] = nearest, np.take_along_axis(supervised_distances, nearest, 1)
    return neighbours, distances
