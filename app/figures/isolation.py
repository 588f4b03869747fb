"""The signature matrix and the block chart: the tags that each model uses, and its statistics against their limits."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plantmap.app.figures import style
from plantmap.app.figures.style import (
    GRID,
    INK,
    KIND_COLOURS,
    MUTED,
    Figure,
    Trace,
    add_opacity,
    escape_text,
    round_for_display,
)
from plantmap.app.plant.common.formatting import STATE_SYMBOLS
from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.diagnosis.reasoning import Block, Reasoning
from plantmap.core.diagnosis.signatures import Signature

MAX_BLOCKS, MAX_BLOCK_TAGS = 14, 22
_RESERVED_QUIET_BLOCKS = 5  # rows reserved for the blocks that rule out suspect tags
_FULL_HEIGHT_ROWS = 6
_ALARM_COLOUR, _QUIET_COLOUR = KIND_COLOURS["fault"], KIND_COLOURS["normal"]


def build_signature_matrix(signature: Signature, highlighted_tag: str | None) -> Figure:
    """Build the theoretical and observed alarms of `signature`, emphasizing `highlighted_tag`."""
    names = dict(zip(signature.tags, style.shorten_names(signature.tags), strict=True))
    rows = [f"without {' + '.join(names[tag] for tag in tags)}" for tags in signature.omitted]
    is_highlighted = np.array([tag == highlighted_tag for tag in signature.tags])
    hover = [
        [
            f"If {escape_text(tag)} is faulty, the model {row} {'alarms' if reads else 'is quiet'}"
            for tag, reads in cells
        ]
        for row, cells in zip(
            rows, (zip(signature.tags, each, strict=True) for each in signature.theoretical), strict=True
        )
    ]
    observed = [
        [f"The model {row} {'alarms' if is_alarming else 'is quiet'}"]
        for row, is_alarming in zip(rows, signature.observed, strict=True)
    ]
    traces = [
        _build_heatmap("theoretical", signature.theoretical, is_highlighted[None], hover),
        _build_heatmap("observed", signature.observed[:, None], np.ones(1, dtype=bool), observed) | {"xaxis": "x2"},
        _build_ratio_bars("SPE", signature.ratios, rows) | {"xaxis": "x3"},
    ]
    columns = [
        _format_tick_label(names[tag], STATE_SYMBOLS["fault"] if tag == highlighted_tag else "")
        for tag in signature.tags
    ]
    return _build_panel_figure(
        traces,
        rows,
        [("Theoretical: if this tag is faulty", 0, 0.62), ("Observed", 0.66, 0.72), ("SPE", 0.77, 1)],
        [
            style.build_category_axis(columns, tickangle=-45),
            {"visible": False, "fixedrange": True},
            style.build_ratio_axis(),
        ],
    )


def select_blocks(reasoning: Reasoning) -> list[Block]:
    """Select the blocks of `reasoning` furthest over their limits, and quiet blocks that share their tags."""
    by_ratio = sorted(reasoning.blocks, key=lambda block: -block.ratio)
    alarming = [block for block in by_ratio if block.alarms]
    suspect_tags = {tag for block in alarming[:MAX_BLOCKS] for tag in block.tags}
    quiet = sorted((each for each in by_ratio if not each.alarms), key=lambda each: -len(suspect_tags & set(each.tags)))
    selected = [*alarming[: MAX_BLOCKS - min(_RESERVED_QUIET_BLOCKS, len(quiet))], *quiet][:MAX_BLOCKS]
    return sorted(selected, key=lambda block: block.number)


def select_tags(reasoning: Reasoning, blocks: Sequence[Block], order: Sequence[str]) -> list[str]:
    """Return all tags in `order` if they fit, else the most suspect according to `reasoning` and `blocks`."""
    if len(order) <= MAX_BLOCK_TAGS:
        return list(order)
    members = (tag for block in sorted(blocks, key=lambda block: -block.ratio) for tag in block.tags)
    return list(dict.fromkeys([*reasoning.faulty, *reasoning.uncertain, *members]))[:MAX_BLOCK_TAGS]


def build_block_chart(reasoning: Reasoning, blocks: Sequence[Block], tags: Sequence[str]) -> Figure:
    """Build the membership matrix of `blocks` and `tags`, with T² and SPE, marked according to `reasoning`."""
    rows = [
        _format_tick_label(f"Block {block.number}", STATE_SYMBOLS["fault"] if block.alarms else "") for block in blocks
    ]
    reads = np.array([[tag in block.tags for tag in tags] for block in blocks])
    hover = [
        [f"Block {block.number} {'reads' if tag in block.tags else 'does not read'} {escape_text(tag)}" for tag in tags]
        for block in blocks
    ]
    traces = [
        _build_heatmap("blocks", reads, np.array([[block.alarms] for block in blocks]), hover),
        _build_ratio_bars("T²", np.array([block.t2[-1] for block in blocks]), rows) | {"xaxis": "x2"},
        _build_ratio_bars("SPE", np.array([block.spe[-1] for block in blocks]), rows) | {"xaxis": "x3"},
    ]
    symbols: Mapping[str, str] = (
        dict.fromkeys(reasoning.missing, STATE_SYMBOLS["no data"])
        | dict.fromkeys(reasoning.uncertain, "?")
        | dict.fromkeys(reasoning.faulty, STATE_SYMBOLS["fault"])
    )
    columns = style.build_category_axis(
        [
            _format_tick_label(name, symbols.get(tag, ""))
            for tag, name in zip(tags, style.shorten_names(tags), strict=True)
        ],
        tickangle=-60 if tags[12:] else -45,
    )
    panels = [("The tags in each block", 0, 0.58), ("T²", 0.62, 0.785), ("SPE", 0.835, 1)]
    return _build_panel_figure(traces, rows, panels, [columns, style.build_ratio_axis(), style.build_ratio_axis()])


def _format_tick_label(escaped_name: str, symbol: str) -> str:
    return f"<b>{symbol} {escaped_name}</b>" if symbol else escaped_name


def _build_heatmap(name: str, filled: Bools, is_highlighted: Bools, hover: list[list[str]]) -> Trace:
    colours = [[0, add_opacity(_QUIET_COLOUR, 0.08)], [0.5, add_opacity(_QUIET_COLOUR, 0.6)], [1, _ALARM_COLOUR]]
    appearance = {
        "type": "heatmap",
        "colorscale": colours,
        "zmin": 0,
        "zmax": 2,
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
    }
    return appearance | {
        "name": name,
        "z": (filled * (1 + is_highlighted)).tolist(),
        "text": hover,
        "hoverinfo": "text",
    }


def _build_ratio_bars(name: str, ratios: Floats, rows: Sequence[str]) -> Trace:
    return {
        "type": "bar",
        "orientation": "h",
        "name": name,
        "x": [round_for_display(max(ratio, style.MIN_RATIO)) for ratio in ratios],
        "y": list(range(len(rows))),
        "width": 0.55,
        "marker": {"color": [_ALARM_COLOUR if ratio > 1 else _QUIET_COLOUR for ratio in ratios]},
        "hovertext": [
            f"{row}: {name} is {style.format_ratio(ratio)} times its limit"
            for row, ratio in zip(rows, ratios, strict=True)
        ],
        "hoverinfo": "text",
    }


def _build_bar_scale(max_ratio: float) -> dict[str, Any]:
    """Return a log range that includes `max_ratio`, with at most three ticks."""
    decades = max(1, int(np.ceil(np.log10(max_ratio))))
    ticks = [0.1, 1, 10] if decades == 1 else [1, 10**decades]
    return {"range": [np.log10(style.MIN_RATIO) - 0.1, decades], "tickvals": ticks, "tickangle": 0}


def _build_panel_figure(
    traces: list[Trace], rows: list[str], panels: Sequence[tuple[str, float, float]], axes: Sequence[dict[str, Any]]
) -> Figure:
    """Lay out `traces` side by side on shared `rows`. Each of `panels` is (title, left edge, right edge)."""
    layout: dict[str, Any] = {"annotations": [], "shapes": []}
    for name, trace, (title, left, right), axis in zip(("", "2", "3"), traces, panels, axes, strict=True):
        layout[f"xaxis{name}"] = axis | {"domain": [left, right], "anchor": "y", "linecolor": GRID}
        placement = {
            "xref": "paper",
            "yref": "paper",
            "xanchor": "center",
            "yanchor": "bottom",
            "font": {"color": MUTED},
        }
        layout["annotations"].append(style.build_label(title, (left + right) / 2, 1, **placement))
        if axis.get("type") == "log":
            layout[f"xaxis{name}"] |= _build_bar_scale(max(trace["x"]))
            limit = style.build_limit_line(xref=f"x{name}", x0=1, x1=1, yref="y domain", y0=0, y1=1)
            layout["shapes"].append(limit | {"line": limit["line"] | {"color": INK}})
    rows_axis = style.build_category_axis(
        rows, range=[len(rows) - 0.5, -0.5], domain=[max(0, 1 - len(rows) / _FULL_HEIGHT_ROWS), 1]
    )
    return style.build_figure(traces, yaxis=rows_axis, margin={"l": 8, "r": 22, "t": 20, "b": 24}, **layout)
