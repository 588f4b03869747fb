"""SUMAP: a UMAP layout of a class-weighted neighbour graph."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.serialization import Index, Shape
from plantmap.core.maps.base import Map, MapExamples, MapRows
from plantmap.core.maps.envelopes import build_envelope, build_path_regions, build_unknown_region, find_inliers
from plantmap.core.maps.interpolation import interpolate_positions
from plantmap.core.maps.sumap.graph import (
    compute_class_centres,
    compute_class_divergences,
    compute_class_penalties,
    compute_layout,
    fit_curve_parameters,
)
from plantmap.core.settings import Settings
from plantmap.core.states import UNKNOWN_CLASS

_ENVELOPE_MARGIN = 0.2
_CLUSTER_RADIUS = 2.0


@dataclass(frozen=True, eq=False)
class Sumap(Map, kind="Sumap"):
    """A layout of training rows. New rows are interpolated between the nearest of them, the anchors."""

    title = "SUMAP"
    usage_hint = "A path from normal to each state: the clearest picture of where the unit is heading."

    anchors: Annotated[Floats, Shape("coordinates", "anchors")]  # sorted by class
    anchor_points: Annotated[Floats, Shape("anchors", 2)]  # with a `PathModel`, relative to the class's site
    # The index of each class's first anchor, then the anchor count.
    class_offsets: Annotated[Ints, Shape("classes+1"), Index("anchors+1")]
    curve_parameters: Annotated[Floats, Shape(2)]  # UMAP's a and b
    # The penalties of Eq. 21. None restricts a row's neighbours to its own class.
    penalties: Annotated[Floats, Shape("classes", "classes")] | None

    @classmethod
    def fit(cls, examples: MapExamples, settings: Settings, previous: Self | None) -> Self:
        coordinates, class_indices, names = examples.coordinates, examples.class_indices, examples.class_names
        is_paper_preset, sites = settings.preset == "paper", examples.paths.layout.sites
        if is_paper_preset and previous is not None:
            previous_sites = {envelope.name: envelope.centre for envelope in previous.envelopes}
            sites = np.array([previous_sites.get(name, site) for name, site in zip(names, sites, strict=True)])
        deviations = coordinates - compute_class_centres(coordinates, class_indices)[class_indices]
        initial_points = sites[class_indices] + 0.5 * np.tanh(np.pad(deviations, ((0, 0), (1, 0)))[:, -2:] / 2)
        divergences = compute_class_divergences(coordinates, class_indices)
        layout = compute_layout(
            coordinates, class_indices, divergences, initial_points, settings, is_joint=is_paper_preset
        )

        is_inlier = np.empty(len(class_indices), dtype=bool)
        for rows in (class_indices == index for index in range(len(names))):
            is_inlier[rows] = find_inliers(layout[rows])
            if not is_paper_preset:
                layout[rows] = _normalize_cluster(layout[rows], is_inlier[rows])
        if is_paper_preset:
            envelopes = tuple(
                build_envelope(name, layout[is_inlier & (class_indices == index)], _ENVELOPE_MARGIN)
                for index, name in enumerate(names)
            )
            regions = layout, envelopes, build_unknown_region(envelopes, previous.unknown if previous else None)
        else:
            regions = build_path_regions(examples, layout, 0.0)

        anchors = np.flatnonzero(is_inlier | is_paper_preset)
        anchors = anchors[np.argsort(class_indices[anchors], kind="stable")]
        return cls(
            *regions,
            np.ascontiguousarray(coordinates[anchors].T),
            layout[anchors],
            np.searchsorted(class_indices[anchors], np.arange(len(names) + 1)),
            fit_curve_parameters(settings.min_dist),
            compute_class_penalties(coordinates, class_indices, divergences) if is_paper_preset else None,
        )

    def compute_offsets(self, features: Floats, coordinates: Floats, class_indices: Ints) -> Floats:
        return self._interpolate(coordinates, self.single_class_penalties.take(class_indices, axis=0))

    def transform(self, rows: MapRows) -> Floats:
        if self.penalties is not None:
            return self._interpolate(rows.coordinates, rows.memberships @ self.penalties)
        # The default placement of format version 1.
        positions = self._interpolate(rows.coordinates, self.single_class_penalties[rows.class_indices])
        if np.count_nonzero(rows.memberships) > np.count_nonzero(rows.class_indices != UNKNOWN_CLASS):
            mixed_rows = np.flatnonzero((rows.memberships > 0).sum(axis=1) > 1)
            # Position a mixed row just outside its class's envelope, towards the competing classes. The midpoint
            # between them could lie inside a third class.
            sites = np.array([envelope.centre for envelope in self.envelopes])
            class_sites, memberships = sites[rows.class_indices[mixed_rows]], rows.memberships[mixed_rows]
            directions = memberships @ sites - class_sites + 0.25 * (positions[mixed_rows] - class_sites)
            radii = _CLUSTER_RADIUS + 2 * _ENVELOPE_MARGIN + (1 - memberships.max(axis=1, keepdims=True))
            positions[mixed_rows] = class_sites + radii * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        return positions

    def _interpolate(self, coordinates: Floats, penalties: Floats) -> Floats:
        coordinates = np.ascontiguousarray(coordinates)
        return interpolate_positions(
            coordinates, penalties, self.anchors, self.anchor_points, self.class_offsets, self.curve_parameters
        )


def _normalize_cluster(points: Floats, is_inlier: Bools) -> Floats:
    """Centre and scale `points` (rows, 2) so that the inliers fill a disc of `_CLUSTER_RADIUS`; clip the others."""
    points = points - points[is_inlier].mean(axis=0)
    variances, axes = np.linalg.eigh(points[is_inlier].T @ points[is_inlier])
    # Whiten partially: movement within a very elongated cluster would not be visible.
    points = points @ (axes * (variances + 1e-3 * variances.max() + 1e-12) ** -0.4) @ axes.T
    points -= (points[is_inlier].min(axis=0) + points[is_inlier].max(axis=0)) / 2
    radii = np.linalg.norm(points, axis=1)
    return _CLUSTER_RADIUS * points / np.maximum(radii, radii[is_inlier].max() + 1e-12)[:, None]
