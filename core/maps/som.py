"""A self-organising map of discriminant features, after Lu and Yan's BMWLDA-SOM."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, ClassVar, Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Index, Shape
from plantmap.core.maps.base import Map, MapExamples, MapRows
from plantmap.core.maps.envelopes import build_envelope, build_path_regions, build_unknown_region
from plantmap.core.maps.interpolation import interpolate_positions
from plantmap.core.projections import PROJECTIONS, kohonen
from plantmap.core.projections.base import PAPER_RIDGE
from plantmap.core.settings import Settings

_RIDGE = 0.05  # running features are many and collinear, so they need a larger ridge than the paper's
_PATCH_SIDE, _PATCH_STEP_COUNT = 4, 800
_BORDER = 3  # units beyond the outermost site
_PATH_POINT_COUNT = 40  # between a mode and each fault, to fill in the units there
_RETRAINING_WIDTH = 2.0  # a narrow initial neighbourhood keeps the previous arrangement
_ENVELOPE_MARGIN = 0.35
_MAX_OFFSET = 0.9 * _ENVELOPE_MARGIN  # from a unit's centre; keeps the point inside an envelope's rounded corner
_NO_REFINEMENT = np.array([0.0, 1.0])  # curve parameters for `interpolate_positions`
_MIN_MEMBERSHIP = 0.2  # a mixed row may be positioned in any class with at least this probability


@dataclass(frozen=True, eq=False)
class SelfOrganisingMap(Map, kind="SelfOrganisingMap"):
    """A square grid; unit `y * side + x` is the cell around the point (x, y)."""

    title: ClassVar[str] = "SOM"
    usage_hint: ClassVar[str] = "A fixed grid with a patch per state and a picture of each tag over the whole map."

    on_tags: bool  # True: projects standardised tags, as the paper does; False: running features
    directions: Annotated[Floats, Shape("inputs", "projected")]
    weights: Annotated[Floats, Shape("units", "projected")]
    unit_classes: Annotated[Ints, Shape("units"), Index("classes")]
    # Whether the unit is in its class's patch. With the paper preset: whether it holds training rows.
    is_in_patch: Annotated[Bools, Shape("units")]
    # Maps a row's difference from its unit to an offset in x and y; empty with a `PathModel`.
    offset_directions: Annotated[Floats, Shape("units", 2, "offset_inputs")]
    unit_z: Annotated[Floats, Shape("units", "monitored")]  # the mean of the examples at or near the unit

    @classmethod
    def fit(cls, examples: MapExamples, settings: Settings, previous: Self | None) -> Self:
        on_tags = settings.preset == "paper"
        inputs = examples.z if on_tags else examples.features
        directions = PROJECTIONS[settings.projection].compute_directions(
            inputs, examples.class_indices, ridge=PAPER_RIDGE if on_tags else _RIDGE
        )
        rows, generator = inputs @ directions, np.random.default_rng(settings.seed)
        if on_tags:
            return cls._fit_as_published(examples, directions, rows, generator, previous)
        return cls._fit_to_paths(examples, directions, rows, generator)

    @classmethod
    def _fit_to_paths(
        cls, examples: MapExamples, directions: Floats, rows: Floats, generator: np.random.Generator
    ) -> Self:
        """Train a patch of units at each class's site, and interpolate the units along the paths between them."""
        paths, class_indices = examples.paths, examples.class_indices
        sites = paths.layout.sites
        side = 2 * math.ceil(
            max(
                np.abs(sites).max() + _BORDER,
                np.abs(sites[: len(paths.layout.mode_slots)]).max() + paths.unknown_radius,
            )
        )
        origin, patch_positions = (side - 1) / 2, kohonen.compute_unit_positions(_PATCH_SIDE)
        positions = kohonen.compute_unit_positions(side)
        corners = np.round(sites + origin - (_PATCH_SIDE - 1) / 2)
        patch_units = ((corners[:, None] + patch_positions) @ [1, side]).astype(np.int64)

        patch_weights, example_units = [], np.empty(len(rows), dtype=np.int64)
        for class_index, units in enumerate(patch_units):
            own = rows[class_indices == class_index]
            order = generator.integers(len(own), size=_PATCH_STEP_COUNT)
            patch_weights.append(kohonen.train_weights(own[order[: len(units)]], own, order))
            example_units[class_indices == class_index] = units[kohonen.find_nearest_units(patch_weights[-1], own)]
        weights, unit_z = (_interpolate_units(values, examples, example_units, side) for values in (rows, examples.z))
        weights[patch_units] = patch_weights
        unit_classes = kohonen.find_nearest_units(sites + origin, positions)
        unit_classes[patch_units] = np.arange(len(sites))[:, None]

        is_in_patch, no_offsets = np.isin(np.arange(side * side), patch_units), np.zeros((side * side, 2, 0))
        regions = build_path_regions(examples, np.zeros((len(rows), 2)), origin)
        som = cls(*regions, False, directions, weights, unit_classes, is_in_patch, no_offsets, unit_z)
        offsets = som.compute_offsets(examples.features, examples.coordinates, class_indices)
        points, envelopes, _ = build_path_regions(examples, offsets, origin)
        return replace(som, points=points, envelopes=envelopes)

    @classmethod
    def _fit_as_published(
        cls,
        examples: MapExamples,
        directions: Floats,
        rows: Floats,
        generator: np.random.Generator,
        previous: Self | None,
    ) -> Self:
        """Train without labels and label the units afterwards. Class regions may be non-convex."""
        names, class_indices = examples.class_names, examples.class_indices
        side = kohonen.compute_grid_side(len(names))
        if previous is not None and previous.on_tags and previous.side == side:
            old_classes = np.array([names.index(old.name) if old.name in names else 0 for old in previous.envelopes])
            initial_weights = _compute_group_means(rows, class_indices)[old_classes[previous.unit_classes]]
            order = kohonen.shuffle_epochs(len(rows), kohonen.PAPER_EPOCHS, generator)
            weights = kohonen.train_weights(initial_weights, rows, order, _RETRAINING_WIDTH)
        else:
            weights = kohonen.train_paper_som(rows, generator, side)
        unit_classes, is_occupied = kohonen.assign_units(weights, rows, class_indices)

        positions, residuals = (
            kohonen.compute_unit_positions(side),
            rows - weights[kohonen.find_nearest_units(weights, rows)],
        )
        offset_directions = _compute_offset_directions(weights, residuals.std())
        grouped_units = _group_patch_units(unit_classes, is_occupied, len(names))
        memberships = np.eye(len(names))[class_indices]
        points = _compute_positions(rows, class_indices, memberships, weights, offset_directions, *grouped_units)
        example_units = kohonen.find_nearest_units(positions, points)
        donors = kohonen.find_nearest_occupied_units(weights, np.bincount(example_units, minlength=len(weights)) > 0)
        envelopes = tuple(
            build_envelope(name, positions[is_occupied & (unit_classes == class_index)], _ENVELOPE_MARGIN)
            for class_index, name in enumerate(names)
        )
        unknown = build_unknown_region((build_envelope("grid", positions, 0.5),))
        unit_z = _compute_group_means(examples.z, example_units)[donors]
        return cls(
            points, envelopes, unknown, True, directions, weights, unit_classes, is_occupied, offset_directions, unit_z
        )

    def compute_offsets(self, features: Floats, coordinates: Floats, class_indices: Ints) -> Floats:
        """Interpolate between the best-matching units of the class's patch."""
        penalties = self.single_class_penalties.take(class_indices, axis=0)
        return interpolate_positions(features @ self.directions, penalties, *self._patch_anchors, _NO_REFINEMENT)

    @property
    def origin(self) -> float:
        return (self.side - 1) / 2

    def transform(self, rows: MapRows) -> Floats:
        """Return positions (rows, 2) at the nearest unit of each row's class, so that the map agrees with the state."""
        return _compute_positions(
            (rows.z if self.on_tags else rows.features) @ self.directions,
            rows.class_indices,
            rows.memberships,
            self.weights,
            self.offset_directions,
            *self._patch_units,
        )

    @property
    def side(self) -> int:
        """The number of units along each side of the grid."""
        return math.isqrt(len(self.weights))

    @property
    def u_matrix(self) -> Floats:
        """Each unit's mean distance to its adjacent units, indexed [y, x]. High values separate dissimilar states."""
        grid = self.weights.reshape(self.side, self.side, -1)
        padded = np.pad(grid, ((1, 1), (1, 1), (0, 0)), constant_values=np.nan)
        adjacent = np.stack([padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]])
        return np.nanmean(np.linalg.norm(adjacent - grid, axis=3), axis=0)

    @property
    def planes(self) -> Floats:
        """The component planes: each monitored tag in standard deviations from normal, indexed [tag, y, x]."""
        return self.unit_z.T.reshape(-1, self.side, self.side)

    @cached_property
    def _patch_units(self) -> tuple[Ints, Ints]:
        return _group_patch_units(self.unit_classes, self.is_in_patch, len(self.envelopes))

    @cached_property
    def _patch_anchors(self) -> tuple[Floats, Floats, Ints]:
        """The weights (projected, units) of the patches' units, their offsets (units, 2), and the class offsets."""
        units, class_offsets = self._patch_units
        offsets = kohonen.compute_unit_positions(_PATCH_SIDE) - (_PATCH_SIDE - 1) / 2
        offsets *= 2 / np.linalg.norm(offsets[0])
        return np.ascontiguousarray(self.weights[units].T), np.tile(offsets, (len(self.envelopes), 1)), class_offsets


def _interpolate_units(values: Floats, examples: MapExamples, example_units: Ints, side: int) -> Floats:
    """Return the batch SOM update (units, columns) of `values` (examples, columns), given their `example_units`.

    Points that blend normal with each fault are added along its path. Units far from all points tend to normal.
    """
    from scipy.ndimage import gaussian_filter

    layout, means = examples.paths.layout, _compute_group_means(values, examples.class_indices)
    fault_indices = np.arange(len(layout.mode_slots), len(means))
    progress = np.linspace(0.2, 0.85, _PATH_POINT_COUNT)[:, None, None]
    path_units = np.round((side - 1) / 2 + progress * layout.sites[fault_indices]).astype(np.int64) @ [1, side]
    path_values = progress**2 * (means[fault_indices] - means[0])  # distance grows as the root of severity
    units = np.append(example_units, path_units).astype(np.int64)
    sums = np.zeros((side * side, values.shape[1] + 1))
    np.add.at(sums[:, 1:], units, np.vstack([values - means[0], path_values.reshape(-1, values.shape[1])]))
    sums[:, 0] = np.bincount(units, minlength=side * side)
    smoothed = gaussian_filter(sums.reshape(side, side, -1), 0.7, axes=(0, 1)).reshape(side * side, -1)
    return means[0] + smoothed[:, 1:] / (smoothed[:, :1] + 0.1)


def _group_patch_units(unit_classes: Ints, is_in_patch: Bools, class_count: int) -> tuple[Ints, Ints]:
    """Return the indices of the units in patches, sorted by class, and the offset of each class in them."""
    units = np.flatnonzero(is_in_patch)
    units = units[np.argsort(unit_classes[units], kind="stable")]
    return units, np.searchsorted(unit_classes[units], np.arange(class_count + 1))


def _compute_offset_directions(weights: Floats, residual_std: float) -> Floats:
    """Return the weight gradients along x and y at each unit, normalised and divided by `residual_std`."""
    side = math.isqrt(len(weights))
    gradients = np.stack(np.gradient(weights.reshape(side, side, -1), axis=(1, 0)), axis=2).reshape(len(weights), 2, -1)
    return gradients / np.maximum(np.linalg.norm(gradients, axis=2, keepdims=True) * residual_std, 1e-12)


def _compute_group_means(values: Floats, groups: Ints) -> Floats:
    counts = np.bincount(groups)
    sums = np.zeros((len(counts), values.shape[1]))
    np.add.at(sums, groups, values)
    return sums / np.maximum(counts, 1)[:, None]


@compile_kernel(fastmath={"reassoc", "contract"})
def _compute_positions(
    rows: Floats,
    class_indices: Ints,
    memberships: Floats,
    weights: Floats,
    offset_directions: Floats,
    units: Ints,
    class_offsets: Ints,
) -> Floats:
    """Return each row's position (rows, 2): its nearest eligible unit plus a bounded offset."""
    assert rows.shape[1] == weights.shape[1] and offset_directions.shape == (len(weights), 2, rows.shape[1])
    assert memberships.shape == (len(rows), len(class_offsets) - 1) and 0 <= units.min() <= units.max() < len(weights)
    assert class_offsets[-2] < class_offsets[-1] == len(units)
    side = int(math.sqrt(len(weights)))
    points = np.empty((len(rows), 2))
    for row in range(len(rows)):
        winner, min_distance = units[class_offsets[max(class_indices[row], 0)]], np.inf
        for class_index in range(len(class_offsets) - 1):
            if (
                class_index == class_indices[row]
                or class_indices[row] < 0
                or memberships[row, class_index] >= _MIN_MEMBERSHIP
            ):
                for index in range(class_offsets[class_index], class_offsets[class_index + 1]):
                    unit, distance = units[index], 0.0
                    for feature in range(rows.shape[1]):
                        distance += (rows[row, feature] - weights[unit, feature]) ** 2
                    if distance < min_distance:
                        winner, min_distance = unit, distance
        x = y = 0.0
        for feature in range(rows.shape[1]):
            difference = rows[row, feature] - weights[winner, feature]
            x += difference * offset_directions[winner, 0, feature]
            y += difference * offset_directions[winner, 1, feature]
        scale = _MAX_OFFSET / math.sqrt(1 + x * x + y * y)
        points[row, 0], points[row, 1] = winner % side + scale * x, winner // side + scale * y
    return points
