"""The interface of a linear discriminant projection."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.projections.scatter import ClassStatistics

PAPER_RIDGE = 1e-6


class Projection(ABC):
    """A criterion that selects a few directions along which classes are separated."""

    title: ClassVar[str]
    usage_hint: ClassVar[str]

    @classmethod
    def compute_directions(
        cls, rows: Floats, labels: Ints, dimensions: int | None = None, ridge: float = PAPER_RIDGE
    ) -> Floats:
        """Return directions (columns, dimensions) such that `rows @ directions` are the projected features.

        `rows` is (rows, columns) and `labels` (rows,). `dimensions` defaults to the class count minus one. Principal
        directions are added if there would be fewer than two. `ridge` is as in `ClassStatistics`.
        """
        classes = ClassStatistics(rows, labels, ridge)
        requested_dimensions = max(2, len(classes) - 1 if dimensions is None else dimensions)
        if len(classes) == 1 or not rows.any():
            directions = np.empty((rows.shape[1], 0))
        else:
            reduced, coefficients = classes.reduce_to_row_space() if rows.shape[1] > len(rows) else (classes, None)
            directions = cls._compute_discriminants(
                reduced, min(requested_dimensions, len(classes) - 1, reduced.rows.shape[1])
            )
            if coefficients is not None:
                directions = rows.T @ (coefficients @ directions)
        return directions if directions.shape[1] >= 2 else _complete_to_plane(classes, directions)

    @classmethod
    @abstractmethod
    def _compute_discriminants(cls, classes: ClassStatistics, dimensions: int) -> Floats:
        """Return the directions for two or more `classes`; `dimensions` is less than the class count."""


def _complete_to_plane(classes: ClassStatistics, directions: Floats) -> Floats:
    """Extend `directions` to two, with the directions of largest residual within-class variance."""
    from sklearn.utils.extmath import randomized_svd

    features = classes.deviations @ directions
    regression = np.linalg.pinv(features) @ classes.deviations
    _, singular_values, principal = randomized_svd(
        classes.deviations - features @ regression, 2, n_iter=4, random_state=0
    )
    extra_directions = principal.T - directions @ (regression @ principal.T)
    if directions.size and singular_values[0] > 1e-6 * np.linalg.norm(classes.deviations):
        extra_directions *= (
            np.linalg.norm(features) / singular_values[0]
        )  # match the within-class spread of the discriminant
    return np.column_stack([directions, extra_directions, np.zeros(len(directions))])[:, :2]
