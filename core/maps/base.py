"""The interface of a 2D state map, and its inputs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar, Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.serialization import Serializable, Shape
from plantmap.core.maps.paths import PathModel
from plantmap.core.settings import Settings


@dataclass(frozen=True, eq=False)
class MapExamples:
    """The training rows of a map: a few hundred per class, spread over time.

    A class is a taught fault or a normal operating mode.
    """

    class_names: tuple[str, ...]
    class_indices: Ints  # per row, an index into `class_names`
    z: Floats  # (rows, tags): standardised values
    features: Floats  # (rows, features): the classifier's standardised input
    coordinates: Floats  # (rows, dimensions): Fisher discriminant coordinates, then principal components
    severities: Floats  # (rows, faults)
    paths: PathModel


@dataclass(frozen=True, eq=False)
class MapRows:
    """Classified rows to transform. `z`, `features` and `coordinates` are as in `MapExamples`."""

    class_indices: Ints  # per row, the predicted class index or UNKNOWN_CLASS
    memberships: Floats  # (rows, classes): one-hot if certain, probabilities if mixed, zeros if unknown
    z: Floats
    features: Floats
    coordinates: Floats


@dataclass(frozen=True, eq=False)
class Envelope(Serializable, kind="Envelope"):
    """The convex hull of one class, in map coordinates."""

    name: str
    hull: Annotated[Floats, Shape("vertices", 2)]  # anticlockwise

    @cached_property
    def centre(self) -> Floats:
        """The centre of the bounding box, shape (2,)."""
        return (self.hull.min(axis=0) + self.hull.max(axis=0)) / 2

    def contains(self, points: Floats) -> Bools:
        """Return whether each of `points` (rows, 2) is inside the hull or on its boundary."""
        edges = np.roll(self.hull, -1, axis=0) - self.hull
        offsets = points[:, None, :] - self.hull
        return (edges[:, 0] * offsets[..., 1] - edges[:, 1] * offsets[..., 0]).min(axis=1) >= -1e-9


@dataclass(frozen=True, eq=False)
class Map(Serializable, ABC):
    """A fixed mapping from rows to 2D positions.

    By default the model's `PathModel` positions a row, and the map adds its offset within an envelope:
    `compute_offsets`. With the paper preset, and in format version 1, `transform` gives the whole position, and the
    model puts unknown rows inside the rectangle `unknown`.
    """

    title: ClassVar[str]
    usage_hint: ClassVar[str]

    points: Annotated[Floats, Shape("examples", 2)]  # the position of each training example
    envelopes: Annotated[tuple[Envelope, ...], Shape("classes")]
    unknown: Envelope  # overlaps no other envelope, except that it surrounds the only one of a one-class map

    @classmethod
    @abstractmethod
    def fit(cls, examples: MapExamples, settings: Settings, previous: Self | None) -> Self:
        """Fit a map to `examples` with `settings`. Classes that are also in `previous` keep their positions."""

    @abstractmethod
    def transform(self, rows: MapRows) -> Floats:
        """Return the positions of `rows`, shape (rows, 2). Each is independent of the other rows in the block."""

    @abstractmethod
    def compute_offsets(self, features: Floats, coordinates: Floats, class_indices: Ints) -> Floats:
        """Return each row's offset (rows, 2) from the centre of the class `class_indices`, at most 2 long.

        `features` and `coordinates` are as in `MapExamples`. The offset is arbitrary for `UNKNOWN_CLASS`.
        """

    @property
    def origin(self) -> float:
        """The x and y of the centre of the `RadialLayout`."""
        return 0.0

    @cached_property
    def single_class_penalties(self) -> Floats:
        """Penalties (classes + 1, classes) that exclude all other classes. The last row is for `UNKNOWN_CLASS`."""
        return np.where(np.eye(len(self.envelopes) + 1, len(self.envelopes)), 0, np.inf)

    def scale_to_unknown_region(self, unit_points: Floats) -> Floats:
        """Map `unit_points` (rows, 2) from the square [-1, 1]² to the interior of `unknown`."""
        return self.unknown.centre + 0.46 * (self.unknown.hull[2] - self.unknown.hull[0]) * unit_points
