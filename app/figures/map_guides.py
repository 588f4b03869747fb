"""Guides on a map with continuous placement: the path to each fault, index contours, and each tag's direction."""

from typing import Any

import numpy as np

from plantmap.app.figures import style
from plantmap.app.figures.style import KIND_COLOURS, MUTED, Trace, add_opacity, escape_text
from plantmap.core.common.arrays import Floats
from plantmap.core.common.formatting import format_list
from plantmap.core.maps.envelopes import build_arc
from plantmap.core.maps.layout import MODE_RADIUS
from plantmap.core.maps.paths import PathModel

CONTOUR_INDICES = (10, 100, 1000)
_MAX_LABELS_PER_RADIAN = 4.8
_MAX_TAG_LENGTH = 20
_FONT = {"size": 11, "color": MUTED}


def build_guides(paths: PathModel, tags: tuple[str, ...], origin: float) -> tuple[list[Trace], list[dict[str, Any]]]:
    """Return the traces and annotations for `paths` and the monitored `tags`, on a map with this `origin`."""
    layout = paths.layout
    mode_sites, fault_sites = np.split(origin + layout.sites, [len(layout.mode_slots)])
    half_angle, radii = layout.unknown_half_angle, [paths.compute_radius(index) for index in CONTOUR_INDICES]
    contours = [site + build_arc(radius, half_angle) for site in mode_sites for radius in radii]
    rays = [
        np.array([origin + (site - origin) * MODE_RADIUS / np.linalg.norm(site - origin), site]) for site in fault_sites
    ]
    lowest_site, edge = mode_sites[mode_sites[:, 1].argmin()], np.array([np.cos(half_angle), -np.sin(half_angle)])
    annotations = [
        style.build_label(
            f"{index}×", *(lowest_site + radius * edge).tolist(), xanchor="right", yanchor="top", font=_FONT
        )
        | {"hovertext": f"The index is {index} times its limit on this line"}
        for index, radius in zip(CONTOUR_INDICES, radii, strict=True)
    ]

    names = style.shorten_names(tags, _MAX_TAG_LENGTH)
    group_count = min(len(tags), int(2 * half_angle * _MAX_LABELS_PER_RADIAN))
    for group in np.array_split(layout.tag_order, group_count):
        angle = layout.tag_angles[group].mean()
        direction = np.array([np.cos(angle), np.sin(angle)])
        site = mode_sites[(mode_sites @ direction).argmax()]
        rays.append(site + np.outer([radii[-1], paths.unknown_radius], direction))
        shown = 2 if len(names[group[0]]) + len(names[group[-1]]) <= _MAX_TAG_LENGTH else 1
        text = ", ".join(names[tag] for tag in group[:shown]) + (
            f" +{len(group) - shown}" if len(group) > shown else ""
        )
        anchors = {
            "xshift": round(5 * direction[0]),
            "yshift": round(5 * direction[1]),
            "xanchor": "left" if direction[0] > 0.2 else "right" if direction[0] < -0.2 else "center",
            "yanchor": "bottom" if direction[1] > 0.9 else "top" if direction[1] < -0.9 else "middle",
        }
        annotations.append(
            style.build_label(text, *rays[-1][1].tolist(), font=_FONT, name="direction", **anchors)
            | {"hovertext": f"This way: {escape_text(format_list([tags[tag] for tag in group], 12))}"}
        )
    return [_build_line_trace("contours", contours, "solid"), _build_line_trace("rays", rays, "dot")], annotations


def _build_line_trace(name: str, lines: list[Floats], dash: str) -> Trace:
    points = [point for line in lines for point in [*line.round(3).tolist(), (None, None)]]
    return {
        "name": name,
        "x": [x for x, _ in points],
        "y": [y for _, y in points],
        "mode": "lines",
        "line": {"color": add_opacity(KIND_COLOURS["normal"], 0.45), "width": 1, "dash": dash},
        "hoverinfo": "skip",
    }
