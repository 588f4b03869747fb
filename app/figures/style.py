"""Colours, axes and layout defaults shared by all figures."""

import html
import math
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

Figure = dict[str, Any]
Trace = dict[str, Any]

# assets/figures.css swaps these four for their dark-theme values, so no figure needs to know the theme.
INK = "rgb(31, 41, 51)"
MUTED = "rgb(96, 108, 121)"
GRID = "rgb(222, 226, 230)"
SURFACE = "rgb(250, 251, 252)"

TRANSPARENT = "rgba(0, 0, 0, 0)"
LIVE = "rgb(38, 128, 217)"
KIND_COLOURS = {
    "normal": "rgb(140, 152, 164)",
    "fault": "rgb(232, 146, 12)",
    "unknown": "rgb(160, 100, 225)",
    "no data": "rgb(214, 69, 80)",
    "shut down": "rgb(84, 110, 140)",
    "shifted": "rgb(26, 150, 160)",
}
# Transparent at the centre, so it suits both themes. Its hues differ from the state colours.
DIVERGING_COLOUR_SCALE = [
    [0, "rgba(0, 140, 140, 0.85)"],
    [0.35, "rgba(0, 140, 140, 0.35)"],
    [0.485, "rgba(0, 140, 140, 0.02)"],
    [0.515, "rgba(176, 96, 48, 0.02)"],
    [0.65, "rgba(176, 96, 48, 0.35)"],
    [1, "rgba(176, 96, 48, 0.85)"],
]
MIN_RATIO = 0.05  # as a multiple of the control limit; a log scale cannot show zero
FONT = '"Segoe UI", -apple-system, "Liberation Sans", Arial, sans-serif'


def add_opacity(colour: str, opacity: float) -> str:
    """Convert the `rgb(...)` string `colour` to `rgba(...)` with `opacity`, from 0 to 1."""
    return colour.replace("rgb(", "rgba(").replace(")", f", {opacity})")


def escape_text(text: str) -> str:
    """Escape user-supplied `text`, because Plotly interprets HTML tags in every string."""
    return html.escape(text, quote=False)


def truncate_name(name: str, max_length: int = 18) -> str:
    """Escape `name` and shorten it to `max_length` in the middle, since tag names often differ at one end."""
    return escape_text(name if len(name) <= max_length else f"{name[: max_length // 2 - 1]}…{name[-max_length // 2 :]}")


def shorten_names(names: Sequence[str], max_length: int = 18) -> list[str]:
    """Apply `truncate_name` to each of `names`, but keep the part that differs wherever two would become equal."""
    shortened = [truncate_name(name, max_length) for name in names]
    for duplicate in [text for text, count in Counter(shortened).items() if count > 1]:
        indices = [index for index, text in enumerate(shortened) if text == duplicate]
        start = max(_count_common_characters([names[index] for index in indices]) - 3, 0)
        suffix_length = max(_count_common_characters([names[index][::-1] for index in indices]) - 3, 0)
        for index in indices:
            middle = names[index][start : len(names[index]) - suffix_length]
            shortened[index] = escape_text(f"{names[index][:3] if start else ''}…{middle}…")
    return shortened


def _count_common_characters(texts: Sequence[str]) -> int:
    return sum(1 for _ in takewhile(lambda characters: len(set(characters)) == 1, zip(*texts, strict=False)))


def format_ratio(ratio: float) -> str:
    """Format a multiple of a limit with two significant digits, or as a whole number, and never with an exponent."""
    return f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.2g}" if ratio >= 0.01 else "0"


def round_for_display(number: float | None) -> float | None:
    """Round `number` to six significant digits. Return None if it is missing or not finite."""
    return None if number is None or not math.isfinite(number) else float(f"{number:.6g}")


def build_axis(**settings: Any) -> dict[str, Any]:
    """Return a Plotly axis in the shared style, overridden by `settings`."""
    return {
        "gridcolor": GRID,
        "linecolor": GRID,
        "zeroline": False,
        "tickfont": {"color": MUTED, "size": 11},
    } | settings


def build_ratio_axis(**settings: Any) -> dict[str, Any]:
    """Return a log axis of multiples of a control limit, overridden by `settings`."""
    ticks = {"tickformat": "~g", "ticksuffix": "×", "labelalias": {"1×": "limit"}}
    return build_axis(type="log", fixedrange=True, **ticks | settings)


def build_category_axis(names: list[str], **settings: Any) -> dict[str, Any]:
    """Return a heatmap axis labelled with `names`, which are already escaped, overridden by `settings`."""
    ticks = {
        "tickvals": list(range(len(names))),
        "ticktext": names,
        "ticks": "",
        "tickfont": {"color": INK, "size": 11},
        "ticklabeloverflow": "allow",  # otherwise Plotly forces a layout of the page to measure each label
    }
    return build_axis(showgrid=False, fixedrange=True, automargin=True, **ticks | settings)


def build_limit_line(**position: Any) -> dict[str, Any]:
    """Return the dashed shape of a control limit. `position` holds its Plotly coordinates and references."""
    return {"type": "line", "line": {"color": KIND_COLOURS["fault"], "width": 1.2, "dash": "4px,3px"}} | position


def build_colour_bar(**settings: Any) -> dict[str, Any]:
    """Return a Plotly colour bar in the shared style, overridden by `settings`."""
    return {
        "thickness": 10,
        "len": 0.85,
        "outlinewidth": 0,
        "xpad": 4,
        "tickfont": {"color": MUTED, "size": 11},
    } | settings


def build_label(text: str, x: float, y: float, **settings: Any) -> dict[str, Any]:
    """Return an annotation that shows the escaped `text` at (`x`, `y`), overridden by `settings`."""
    return {"text": text, "x": x, "y": y, "showarrow": False} | settings


def build_figure(traces: list[Trace], **layout: Any) -> Figure:
    """Return a figure of `traces` with the shared layout, overridden by `layout`."""
    defaults = {
        "paper_bgcolor": TRANSPARENT,
        "plot_bgcolor": TRANSPARENT,
        "font": {"family": FONT, "color": INK, "size": 12},
        "hoverlabel": {"bgcolor": SURFACE, "bordercolor": MUTED, "font": {"color": INK, "family": FONT}},
        "modebar": {"bgcolor": TRANSPARENT, "color": KIND_COLOURS["normal"], "activecolor": LIVE},
        "margin": {"l": 0, "r": 0, "t": 0, "b": 0},
        "showlegend": False,
    }
    return {"data": traces, "layout": defaults | layout}


def build_empty_figure(message: str = "") -> Figure:
    """Return a placeholder figure that shows only `message`."""
    label = build_label(escape_text(message), 0.5, 0.5, xref="paper", yref="paper", font={"color": MUTED, "size": 14})
    labels = [label] if message else []  # Plotly forces a layout of the page to measure even an empty one
    return build_figure([], xaxis={"visible": False}, yaxis={"visible": False}, annotations=labels, dragmode=False)
