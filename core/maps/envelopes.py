"""Convex envelopes around the classes of a map."""

import numpy as np

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.maps.base import Envelope, MapExamples
from plantmap.core.maps.layout import MODE_RADIUS
from plantmap.core.maps.paths import LOCAL_SCALE

_OCTAGON = np.array([[np.cos(angle), np.sin(angle)] for angle in np.arange(8) * np.pi / 4])
_FAULT_MARGIN = 0.7  # new runs of a fault vary more than the taught ones


def find_inliers(points: Floats) -> Bools:
    """Return a mask of the `points` (rows, 2) that HDBSCAN does not label as noise.

    The parameters are the SUMAP paper's: epsilon 1 and 20 samples. All points are inliers if there are at most 40, or
    if more than half would be noise.
    """
    from hdbscan import HDBSCAN

    if len(points) <= 40:
        return np.ones(len(points), dtype=bool)
    clusterer = HDBSCAN(min_samples=20, min_cluster_size=20, cluster_selection_epsilon=1.0, allow_single_cluster=True)
    is_inlier = clusterer.fit_predict(points) >= 0
    return is_inlier if is_inlier.mean() >= 0.5 else np.ones(len(points), dtype=bool)


def build_envelope(name: str, points: Floats, margin: float) -> Envelope:
    """Return the envelope `name`: the convex hull of `points` (rows, 2), dilated by `margin` map units.

    The dilation gives a single point or a line a nonzero area.
    """
    from scipy.spatial import ConvexHull

    dilated = (points[:, None, :] + margin * _OCTAGON).reshape(-1, 2)
    return Envelope(name, dilated[ConvexHull(dilated).vertices])


def build_path_regions(
    examples: MapExamples, offsets: Floats, origin: float
) -> tuple[Floats, tuple[Envelope, ...], Envelope]:
    """Return the points, envelopes and unknown region of a map that uses `examples.paths`.

    `offsets` (rows, 2) are those of the examples within their classes, and `origin` is the map's.
    """
    layout, class_indices = examples.paths.layout, examples.class_indices
    points = origin + examples.paths.compute_example_targets(class_indices, examples.severities) + LOCAL_SCALE * offsets
    mode_sites = origin + layout.sites[: len(layout.mode_slots)]
    envelopes = [
        Envelope(name, site + build_arc(MODE_RADIUS, np.pi)[:-1])
        for name, site in zip(examples.class_names, mode_sites, strict=False)
    ] + [
        build_envelope(name, points[class_indices == index], _FAULT_MARGIN)
        for index, name in list(enumerate(examples.class_names))[len(mode_sites) :]
    ]
    if len(envelopes) == 1:
        outline = build_arc(examples.paths.unknown_radius, np.pi)
    else:
        inner_radius = 1.05 * MODE_RADIUS / np.cos(layout.unknown_half_angle)  # keeps the chord clear of the modes
        radii = (inner_radius, examples.paths.unknown_radius)
        outline = np.concatenate([build_arc(radius, layout.unknown_half_angle) for radius in radii])
    return points, tuple(envelopes), build_envelope("unknown", (mode_sites[:, None] + outline).reshape(-1, 2), 0.0)


def build_arc(radius: float, half_angle: float) -> Floats:
    """Return points (points, 2) at `radius` from the origin, anticlockwise from -`half_angle` to `half_angle`."""
    angles = np.linspace(-half_angle, half_angle, round(12 * half_angle) + 1)
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


def build_unknown_region(envelopes: tuple[Envelope, ...], previous: Envelope | None = None) -> Envelope:
    """Return a rectangle to the right of all `envelopes`, reusing `previous` if it still is to their right."""
    corners = np.concatenate([envelope.hull for envelope in envelopes])
    if previous is not None and previous.hull[:, 0].min() > corners[:, 0].max():
        return previous
    (_, bottom), (right, top) = corners.min(axis=0), corners.max(axis=0)
    size = np.ptp(corners, axis=0).max()
    left, far_right = right + max(0.08 * size, 1.0), right + max(0.3 * size, 4.0)
    return Envelope("unknown", np.array([[left, bottom], [far_right, bottom], [far_right, top], [left, top]]))
