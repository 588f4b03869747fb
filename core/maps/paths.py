"""Continuous placement: a row moves from its mode towards a taught fault's site, or outward into the unknown sector."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np

from plantmap.core.classifiers.base import Classification
from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Serializable, Shape
from plantmap.core.maps.layout import MODE_RADIUS, RadialLayout
from plantmap.core.states import UNKNOWN_CLASS

LOCAL_SCALE = 0.5  # of a row's offset within its class's SUMAP cluster or SOM patch
_HALF_DEPTH = 1.0  # the taught severities of a fault span this distance on each side of its site
_OVERSHOOT = 3.0  # the furthest that a larger severity goes beyond them
_NORMAL_RADIUS = 0.7 * MODE_RADIUS  # reached at the severity that 1% of normal rows exceed
_LOW_ROOT_RANGE, _MIN_HIGH_ROOT = (0.7, 0.92), 1.1  # bounds of the taught range, as square roots of severity
_INDEX_DECADES = 3.0  # an index of 10³ is three quarters of the way to the edge of the unknown sector
_MIN_ABNORMAL_INDEX = 1.5  # up to this index, a row is at least as far out as in the unknown sector
# Decay factors per row. The index falls slowly while it is over 1, which steadies a fault that fluctuates.
_FAST_DECAY, _SLOW_DECAY, _POSITION_DECAY = 0.5 ** (1 / 4), 0.5 ** (1 / 20), 0.5 ** (1 / 3.5)


@dataclass(eq=False)
class PathState(Serializable, kind="PathState"):
    amplitude: Annotated[Floats, Shape(1)]  # the filtered square root of the index
    moments: Annotated[Floats, Shape(2, "monitored")]  # the running mean and mean square of each tag's deviation
    positions: Annotated[Floats, Shape("maps", 2)]  # the latest position on each map; NaN before the first


class PathPoints(NamedTuple):
    """Unfiltered positions in layout coordinates, and the class whose local offset is to be added to each."""

    targets: Floats  # (rows, 2)
    local_classes: Ints  # (rows,); UNKNOWN_CLASS between the envelopes
    local_weights: Floats  # (rows,): the factor of the offset, which falls continuously to 0 outside an envelope


@dataclass(frozen=True, eq=False)
class PathModel(Serializable, kind="PathModel"):
    """Maps severities, the index and tag deviations to points of `layout`."""

    layout: RadialLayout
    # Square roots of three severities: the largest of normal rows, and the smallest and largest taught.
    knots: Annotated[Floats, Shape("faults", 3)]

    @classmethod
    def fit(cls, layout: RadialLayout, severities: Floats, fault_indices: Ints) -> Self:
        """Fit to held-out `severities` (rows, faults). `fault_indices` (rows,) is negative for a normal row."""
        roots, knots = np.sqrt(severities), np.empty((severities.shape[1], 3))
        for fault in range(len(knots)):
            normal = max(np.quantile(roots[fault_indices < 0, fault], 0.99), 0.1)
            low, high = np.quantile(roots[fault_indices == fault, fault], [0.01, 0.95])
            low = max(np.clip(low, *_LOW_ROOT_RANGE), normal + 0.2)
            knots[fault] = normal, low, max(high, _MIN_HIGH_ROOT, low + 0.1)
        return cls(layout, knots)

    @property
    def unknown_radius(self) -> float:
        """The distance from a mode's site to the outer edge of the unknown sector."""
        return 1.25 * self.layout.inner_radius

    def compute_radius(self, index: float) -> float:
        """Return the distance from a mode's site of the contour of `index`."""
        return _compute_index_radius(index, self.unknown_radius)

    def create_state(self, map_count: int) -> PathState:
        return PathState(np.zeros(1), np.zeros((2, len(self.layout.tag_order))), np.full((map_count, 2), np.nan))

    def compute_example_targets(self, class_indices: Ints, severities: Floats) -> Floats:
        """Return the point (rows, 2) of each training row: its site, moved along the path by its severity."""
        targets, mode_count = self.layout.sites[class_indices], len(self.layout.mode_slots)
        for fault, (_, low, high) in enumerate(self.knots):
            rows = class_indices == mode_count + fault
            depths = np.interp(np.sqrt(severities[rows, fault]), [low, high], [-_HALF_DEPTH, _HALF_DEPTH])
            targets[rows] *= 1 + depths[:, None] / np.linalg.norm(targets[rows], axis=1, keepdims=True)
        return targets

    def compute_points(
        self, classification: Classification, index: Floats, deviations: Floats, starts: Bools, state: PathState
    ) -> PathPoints:
        """Return the points of a block, and update `state`.

        `index` (rows,) is the detector's statistic over its limit, and `deviations` (rows, monitored) are signed, in
        standard deviations. The filters restart at `starts` (rows,).
        """
        layout, row_count = self.layout, len(index)
        radii, angles = np.empty(row_count), np.empty(row_count)
        _compute_polar_coordinates(
            np.ascontiguousarray(index),
            np.ascontiguousarray(deviations),
            starts,
            state.amplitude,
            state.moments,
            layout.tag_angles,
            layout.unknown_half_angle,
            self.unknown_radius,
            radii,
            angles,
        )
        points = PathPoints(np.empty((row_count, 2)), np.empty(row_count, np.int64), np.zeros(row_count))
        _blend_paths(
            radii,
            angles,
            classification.mode_indices,
            classification.severities,
            np.ascontiguousarray(classification.fault_weights),
            layout.sites,
            self.knots,
            layout.inner_radius,
            self._min_abnormal_radius,
            *points,
        )
        return points

    @cached_property
    def _min_abnormal_radius(self) -> float:
        return self.compute_radius(_MIN_ABNORMAL_INDEX)


def filter_positions(
    targets: Floats, local_weights: Floats, offsets: Floats, origin: float, starts: Bools, state: Floats
) -> Floats:
    """Return the smoothed positions (rows, 2) of `targets` with local `offsets` (rows, 2), and update `state` (2,).

    `origin` is the map's x and y of the layout's centre.
    """
    positions = np.empty((len(starts), 2))
    _filter_positions(targets, local_weights, offsets, origin, starts, state, positions)
    return positions


@compile_kernel(allocates=False)
def _filter_positions(
    targets: Floats,
    local_weights: Floats,
    offsets: Floats,
    origin: float,
    starts: Bools,
    state: Floats,
    positions: Floats,
) -> None:
    for row in range(len(starts)):
        for axis in range(2):
            position = origin + targets[row, axis] + local_weights[row] * offsets[row, axis]
            if not (starts[row] or math.isnan(state[axis])):
                position += _POSITION_DECAY * (state[axis] - position)
            positions[row, axis] = state[axis] = position


@compile_kernel
def _compute_index_radius(index: float, unknown_radius: float) -> float:
    if index <= 1:
        return float(MODE_RADIUS * index**2)
    return float(MODE_RADIUS + (unknown_radius - MODE_RADIUS) * math.tanh(math.log10(index) / _INDEX_DECADES))


@compile_kernel(allocates=False)
def _compute_polar_coordinates(
    index: Floats,
    deviations: Floats,
    starts: Bools,
    amplitude: Floats,
    moments: Floats,
    tag_angles: Floats,
    half_angle: float,
    unknown_radius: float,
    radii: Floats,
    angles: Floats,
) -> None:
    """Fill in each row's radius and angle in the unknown sector."""
    means, mean_squares, sign_angle = moments[0], moments[1], 0.6 * half_angle / len(tag_angles)
    for row in range(len(index)):
        current = np.sqrt(min(index[row], 1e12))
        if starts[row]:
            amplitude[0] = current
            for tag in range(len(tag_angles)):
                means[tag] = mean_squares[tag] = 0.0
        decay = _SLOW_DECAY if 1 < current < amplitude[0] else _FAST_DECAY
        amplitude[0] = max(current + decay * (amplitude[0] - current), min(current, math.sqrt(_MIN_ABNORMAL_INDEX)))
        radii[row] = _compute_index_radius(amplitude[0] ** 2, unknown_radius)

        # Deviations are divided by the amplitude, so that a large fault is forgotten as quickly as a small one.
        scale, total, weighted_angle = 1 / max(amplitude[0], current, 1.0), 1e-100, 0.0
        for tag in range(len(tag_angles)):
            deviation = min(max(deviations[row, tag] * scale, -1e3), 1e3)
            mean = means[tag] = deviation + _SLOW_DECAY * (means[tag] - deviation)
            mean_square = mean_squares[tag] = deviation**2 + _SLOW_DECAY * (mean_squares[tag] - deviation**2)
            # The fourth power lets the leading tag set the angle. A mean of angles, unlike one of vectors, has no
            # singularity where two tags pull equally.
            weight = (0.7 * mean**2 + 0.3 * mean_square) ** 4
            total += weight
            weighted_angle += weight * (tag_angles[tag] + sign_angle * mean * abs(mean) / (mean_square + 1e-12))
        angles[row] = weighted_angle / total


@compile_kernel
def _compute_fault_radius(root: float, normal: float, low: float, high: float, site_radius: float) -> float:
    """Return the distance along a fault's path at which the square root of its severity is `root`."""
    if root < normal:
        return _NORMAL_RADIUS * root / normal
    if root < low:
        return _NORMAL_RADIUS + (site_radius - _HALF_DEPTH - _NORMAL_RADIUS) * (root - normal) / (low - normal)
    if root < high:
        return site_radius + _HALF_DEPTH * (2 * (root - low) / (high - low) - 1)
    return site_radius + _HALF_DEPTH + _OVERSHOOT * (1 - high / root)


@compile_kernel(allocates=False)
def _blend_paths(
    radii: Floats,
    angles: Floats,
    mode_indices: Ints,
    severities: Floats,
    fault_weights: Floats,
    sites: Floats,
    knots: Floats,
    inner_radius: float,
    min_abnormal_radius: float,
    targets: Floats,
    local_classes: Ints,
    local_weights: Floats,
) -> None:
    """Fill the fields of `PathPoints`: the mean of each row's points on all paths, weighted by `fault_weights`."""
    mode_count = len(sites) - len(knots)
    for row, mode in enumerate(mode_indices):
        local_classes[row] = UNKNOWN_CLASS
        x = y = 0.0
        unknown_weight = mode_weight = 1.0
        for fault in range(len(knots)):
            weight, site = fault_weights[row, fault], mode_count + fault
            normal, low, high = knots[fault, 0], knots[fault, 1], knots[fault, 2]
            site_radius = math.sqrt(sites[site, 0] ** 2 + sites[site, 1] ** 2)
            radius = _compute_fault_radius(np.sqrt(severities[row, fault]), normal, low, high, site_radius)
            x += weight * radius * sites[site, 0] / site_radius
            y += weight * radius * sites[site, 1] / site_radius
            unknown_weight -= weight
            mode_weight -= weight * min(radius / inner_radius, 1.0) ** 2  # paths from all modes join at the inner arc
            proximity = min(max(radius - site_radius + _HALF_DEPTH + MODE_RADIUS, 0.0) / MODE_RADIUS, 1.0)
            if weight > 0.5 and proximity > 0:
                local_classes[row], local_weights[row] = site, LOCAL_SCALE * (2 * weight - 1) * proximity
        x += unknown_weight * radii[row] * math.cos(angles[row])
        y += unknown_weight * radii[row] * math.sin(angles[row])

        # Opposite paths cancel, but an abnormal row must stay outside its mode's envelope.
        distance = math.sqrt(x * x + y * y)
        stretch = max(min(radii[row], min_abnormal_radius) / math.sqrt(distance**2 + 0.01), 1.0)
        targets[row, 0], targets[row, 1] = stretch * x, stretch * y + mode_weight * sites[mode, 1]
        if local_classes[row] == UNKNOWN_CLASS and stretch * distance < MODE_RADIUS:
            local_classes[row], local_weights[row] = mode, LOCAL_SCALE * (1 - stretch * distance / MODE_RADIUS)
