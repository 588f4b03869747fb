"""Placement of each envelope's label where it overlaps the least."""

import textwrap
from typing import Any

import numpy as np

from plantmap.app.figures.style import INK, SURFACE, add_opacity, build_label, escape_text
from plantmap.core.common.arrays import Floats
from plantmap.core.maps.base import Map

_MIN_MAP_PIXELS = np.array([860, 350])  # the map's size on the smallest supported screen
_MAX_LINE_LENGTH, _RADIAL_LINE_LENGTH = 23, 17
_PATH_POINT_COUNT, _PATH_POINT_COST = 40, 0.1  # a label should not hide the path to a fault
# (direction from the centre, x anchor, y anchor), in order of preference.
_SIDES = [
    ((0, 1), "center", "bottom"),
    ((0, -1), "center", "top"),
    ((1, 0), "left", "middle"),
    ((-1, 0), "right", "middle"),
    ((0.6, 0.6), "left", "bottom"),
    ((-0.6, 0.6), "right", "bottom"),
    ((0.6, -0.6), "left", "top"),
    ((-0.6, -0.6), "right", "top"),
    ((0, 0), "center", "middle"),
]
_OUTWARD_SIDES = sorted(_SIDES, key=lambda side: side[0] != (-1, 0))


def _compute_overlap(box: Floats, others: Floats) -> float:
    """Sum the overlap areas of `box`, shape (2, 2), with `others`, (n, 2, 2). A box is [minimum, maximum]."""
    sides = np.minimum(box[1], others[:, 1]) - np.maximum(box[0], others[:, 0])
    return float(sides.clip(0).prod(axis=1).sum())


def build_region_labels(state_map: Map, frame: Floats, mode_count: int | None = None) -> list[dict[str, Any]]:
    """Return one annotation per envelope of `state_map`, within `frame`: [[x_min, y_min], [x_max, y_max]].

    `mode_count` is given for a radial layout, where a fault's label prefers the side away from its path.
    """
    envelopes = state_map.envelopes
    pixel_size = (frame[1] - frame[0]) / _MIN_MAP_PIXELS
    font_size = 13 if len(envelopes) <= 10 else 11
    boxes = np.array([[envelope.hull.min(axis=0), envelope.hull.max(axis=0)] for envelope in envelopes])
    # Envelopes that tile the map, as on a SOM, have no space between them, so labels go at their centres.
    is_tiled = np.ptp(boxes, axis=1).prod(axis=1).sum() > 0.45 * np.ptp(frame, axis=0).prod()
    occupied_boxes = np.array([[state_map.unknown.hull.min(axis=0), state_map.unknown.hull.max(axis=0)]])
    if mode_count is not None:  # the bounding box of the unknown sector is mostly free
        occupied_boxes = occupied_boxes[:0]
    path_points = np.empty((0, 2))
    if mode_count is not None and len(envelopes) > mode_count:
        sites = np.array([envelope.centre for envelope in envelopes[mode_count:]])
        path_points = np.linspace(envelopes[0].centre, sites, _PATH_POINT_COUNT).reshape(-1, 2)
    labels = []
    for index, envelope in enumerate(envelopes):
        lines = textwrap.wrap(
            envelope.name,
            _MAX_LINE_LENGTH if mode_count is None or len(envelopes) > 10 else _RADIAL_LINE_LENGTH,
            max_lines=3,
            placeholder="…",
        ) or [""]
        name = "<br>".join(map(escape_text, lines))
        half_size = pixel_size * [0.24 * font_size * max(map(len, lines)) + 3, 0.65 * font_size * len(lines) + 1]
        radius = boxes[index, 1] - envelope.centre
        candidates: list[tuple[float, Floats, dict[str, Any]]] = []
        is_on_path = mode_count is not None and (index >= mode_count or mode_count > 1)
        for side, x_anchor, y_anchor in _SIDES[::-1] if is_tiled else _OUTWARD_SIDES if is_on_path else _SIDES:
            anchor = envelope.centre + radius * side
            middle = anchor + half_size * np.sign(side)
            box = np.array([middle - half_size, middle + half_size])
            outside = 4 * half_size.prod() - _compute_overlap(box, frame[None])
            others = 0 if is_tiled else _compute_overlap(box, np.delete(boxes, index, axis=0))
            cost = (5 * (_compute_overlap(box, occupied_boxes) + outside) + others) / half_size.prod() + 0.05 * len(
                candidates
            )
            if is_on_path:
                cost += _PATH_POINT_COST * ((box[0] < path_points) & (path_points < box[1])).all(axis=1).sum()
            candidates.append((cost, box, build_label(name, *anchor.tolist(), xanchor=x_anchor, yanchor=y_anchor)))
        _, box, best = min(candidates, key=lambda candidate: candidate[0])
        occupied_boxes = np.concatenate([occupied_boxes, box[None]])
        labels.append(best | {"font": {"size": font_size, "color": INK}, "bgcolor": add_opacity(SURFACE, 0.6)})
    return labels
