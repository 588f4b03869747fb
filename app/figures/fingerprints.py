"""The fingerprint heatmap: the effect of each taught state on each tag."""

from collections.abc import Collection

import numpy as np

from plantmap.app.figures import style
from plantmap.app.figures.style import INK, Figure, escape_text, round_for_display
from plantmap.core.diagnosis.fingerprints import Fingerprints

ROW_PIXELS, MARGIN_PIXELS = 26, 110
_MIN_ANNOTATED_EFFECT = 2  # a shift in standard deviations, or a ratio to the normal spread
_MAX_HORIZONTAL_CHARACTERS = 90
_TICKS = np.array([-30, -10, -3, 0, 3, 10, 30])


def build_fingerprint_chart(fingerprints: Fingerprints, columns: slice, marked_rows: Collection[int] = ()) -> Figure:
    """Build the heatmap of the tags in the slice `columns` of `fingerprints`.

    A cell shows the shift in standard deviations, or ~ if only the spread increases. `marked_rows` are outlined.
    """
    tags, shifts, spreads = fingerprints.tags[columns], fingerprints.shift[:, columns], fingerprints.spread[:, columns]
    cells = [list(zip(tags, *row, strict=True)) for row in zip(shifts, spreads, strict=True)]
    trace = {
        "type": "heatmap",
        "z": [[round_for_display(value) for value in row] for row in _to_colour_value(shifts).round(3)],
        "zmin": -1,
        "zmax": 1,
        "xgap": 2,
        "ygap": 2,
        "colorscale": style.DIVERGING_COLOUR_SCALE,
        "colorbar": style.build_colour_bar(
            tickvals=_to_colour_value(_TICKS)[::3].tolist(), ticktext=["lower", "as normal", "higher"], len=1
        ),
        "text": [[_format_cell(shift, spread) for _, shift, spread in row] for row in cells],
        "texttemplate": "%{text}",
        "textfont": {"color": INK, "size": 11},
        "hovertext": [
            [_format_hover_text(state, *cell) for cell in row]
            for state, row in zip(fingerprints.states, cells, strict=True)
        ],
        "hoverinfo": "text",
    }
    names = style.shorten_names(fingerprints.states, 40)
    states = [f"<b>{name}</b>" if row in marked_rows else name for row, name in enumerate(names)]
    outline = {"type": "rect", "xref": "x domain", "x0": 0, "x1": 1, "line": {"color": style.LIVE, "width": 2}}
    tag_names = style.shorten_names(tags)
    return style.build_figure(
        [trace],
        xaxis=style.build_category_axis(
            tag_names, side="top", tickangle=-45 if sum(map(len, tag_names)) > _MAX_HORIZONTAL_CHARACTERS else 0
        ),
        yaxis=style.build_category_axis(states, range=[len(states) - 0.5, -0.5]),
        shapes=[outline | {"y0": row - 0.5, "y1": row + 0.5} for row in marked_rows],
        margin={"l": 8, "r": 8, "t": 24, "b": 4},
    )


def _to_colour_value(shifts: np.ndarray) -> np.ndarray:
    """Compress `shifts` into [-1, 1], so that one very large shift does not dominate the colour scale."""
    return np.clip(np.arcsinh(shifts / 2) / np.arcsinh(15), -1, 1)


def _format_cell(shift: float, spread: float) -> str:
    if abs(shift) >= _MIN_ANNOTATED_EFFECT:
        return f"{shift:+.0f}" if abs(shift) < 999 else "≫" if shift > 0 else "≪"
    return "~" if spread >= _MIN_ANNOTATED_EFFECT else ""


def _format_hover_text(state: str, tag: str, shift: float, spread: float) -> str:
    effect = "no reading" if np.isnan(shift) else f"{shift:+.1f} standard deviations, {spread:.1f} times the spread"
    return f"{escape_text(state)}<br>{escape_text(tag)}: {effect}"
