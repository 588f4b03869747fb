"""Backgrounds for the self-organising map: its cells, the U-matrix, or one tag's component plane."""

from typing import Any

import numpy as np

from plantmap.app.figures import style
from plantmap.app.figures.style import KIND_COLOURS, MUTED, Trace, add_opacity, escape_text, round_for_display
from plantmap.core.maps.som import SelfOrganisingMap
from plantmap.core.model.model import Model

REGIONS, DISTANCES, _TAG_PREFIX = "regions", "distances", "tag:"
_MIN_RANGE = 3  # standard deviations, so that noise does not look like a pattern
_HEATMAP_DEFAULTS = {"type": "heatmap", "xgap": 1, "ygap": 1, "name": "backdrop"}


def list_som_backdrops(model: Model) -> list[Any]:
    """Return the dropdown options for the backgrounds of `model`."""
    tags = [
        {"value": _TAG_PREFIX + tag, "label": f"{tag} {model.descriptions.get(tag, '')}".strip()}
        for tag in model.monitored
    ]
    return [{"value": REGIONS, "label": "Regions"}, {"value": DISTANCES, "label": "Borders (U-matrix)"}, *tags]


def build_som_backdrop(model: Model, choice: str) -> list[Trace]:
    """Return the traces of the background `choice`. A tag that `model` lacks gives the regions."""
    som, grey = model.maps["som"], KIND_COLOURS["normal"]
    assert isinstance(som, SelfOrganisingMap)
    appearance: Trace
    if choice == DISTANCES:
        distances = som.u_matrix
        ticks = {"tickvals": [distances.min(), distances.max()], "ticktext": ["alike", "unlike"]}
        appearance = {
            "colorscale": [[0, add_opacity(grey, 0)], [1, add_opacity(MUTED, 0.9)]],
            "colorbar": style.build_colour_bar(**ticks),
        }
        return [_HEATMAP_DEFAULTS | appearance | {"z": distances.round(3).tolist(), "hoverinfo": "skip"}]
    if choice.startswith(_TAG_PREFIX) and (tag := choice.removeprefix(_TAG_PREFIX)) in model.monitored:
        return [_build_component_plane(model, som, tag)]
    appearance = {
        "colorscale": [[0, add_opacity(grey, 0.07)], [1, add_opacity(grey, 0.2)]],
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
    }
    return [
        _HEATMAP_DEFAULTS
        | appearance
        | {"z": som.is_in_patch.reshape(som.side, -1).astype(int).tolist(), "hoverinfo": "skip"}
    ]


def _build_component_plane(model: Model, som: SelfOrganisingMap, tag: str) -> Trace:
    """Return the heatmap of `tag` in engineering units, with the colour scale centred on its normal mean."""
    tag_index, unit = model.monitored.index(tag), escape_text(model.units.get(tag, ""))
    mean, scale = model.baseline.mean[tag_index], model.baseline.scale[tag_index]
    half_range = max(np.abs(som.planes[tag_index]).max(), _MIN_RANGE) * scale
    readings = [[round_for_display(value) for value in row] for row in mean + scale * som.planes[tag_index]]
    return _HEATMAP_DEFAULTS | {
        "z": readings,
        "zmin": mean - half_range,
        "zmax": mean + half_range,
        "colorscale": style.DIVERGING_COLOUR_SCALE,
        "colorbar": style.build_colour_bar(title={"text": unit}, nticks=5),
        "text": [[f"{escape_text(tag)} {value:.5g} {unit}" for value in row] for row in readings],
        "hoverinfo": "text",
    }
