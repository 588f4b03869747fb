"""The Why panel: the tags that explain the selected point, and the confidence of its diagnosis."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any
from urllib.parse import urlencode

from dash import Input, Output, State, dcc, html, no_update

from plantmap.app.figures.style import build_empty_figure
from plantmap.app.figures.trends import TrendState, build_trends, extend_trends
from plantmap.app.plant.common.formatting import format_time
from plantmap.app.web.components.diagnosis import build_state_badge, build_tag_groups
from plantmap.app.web.components.elements import build_frame_style, build_graph, build_hint, update_if_changed
from plantmap.app.web.components.forms import build_button
from plantmap.app.web.components.selection import SelectedPoint, resolve_selection
from plantmap.app.web.framework.callback_registry import action, build_poller, get_workspace, polled
from plantmap.app.web.pages.live import teaching, why_sections

# In display order. Each returns its content or None, which is sent only when it changes.
SECTIONS: dict[str, Callable[[SelectedPoint], Any]] = {
    "state": build_state_badge,
    "teach": teaching.build_teach_button,
    "verdict": why_sections.build_verdict,
    "tags": build_tag_groups,
    "bad-tags": why_sections.build_bad_tags,
    "suspects": why_sections.build_trends_heading,  # the trends themselves follow it
    "advice": teaching.build_advice,
    "chain": why_sections.build_reasoning_steps,
    "probabilities": why_sections.build_probabilities,
    "episodes": teaching.build_similar_episodes,
}


def layout() -> html.Section:
    heading = [
        html.H2("Why", id="why-title"),
        html.Span(html.Span("Click a point to ask"), id="why-hint", className="hint"),
        build_button("Clear selection", "unselect", hidden=True),
        dcc.Link("Isolation ›", "/isolation", id="why-isolate", title="Which sensor explains this point?"),
    ]
    sections = [html.Div(id=f"why-{name}") for name in SECTIONS]
    sections[0].children = build_hint("No sample has been scored yet.")
    frame = html.Div(build_graph("trends", build_empty_figure()), id="trends-frame", style={"height": 0})
    sections.insert(list(SECTIONS).index("suspects") + 1, frame)
    return html.Section(
        [
            html.Div(heading, className="toolbar"),
            html.Div(sections, id="why-sections", tabIndex=0),
            dcc.Store("why-sent", data={}),
            build_poller("why-poller", 1.5),
        ],
        id="why",
        className="card",
    )


@polled(
    "viewer",
    "why-poller",
    [
        Output("why-sent", "data"),
        Output("why-title", "children"),
        Output("unselect", "hidden"),
        Output("why-isolate", "href"),
        Output("trends", "figure"),
        Output("trends-frame", "style"),
        *(Output(f"why-{unit_name}", "children") for unit_name in SECTIONS),
    ],
    Input("selection", "data"),
    Input("viewed-time", "data"),
    State("unit", "data"),
    State("why-sent", "data"),
    is_direct=True,
)
def refresh_why(
    _: int, selection: dict[str, int] | None, viewed_time: int | None, unit_name: str, sent: dict[str, Any]
) -> Any:
    pinned = [selection, viewed_time] if selection or viewed_time is not None else None
    if pinned and pinned == sent.get("pinned"):
        return no_update
    if (
        point := resolve_selection(get_workspace(), get_workspace().units.get(unit_name), selection, viewed_time)
    ) is None:
        return no_update
    title = f"Why, at {format_time(point.score['time'])}" if point.score else "Why, for this training point"
    query = {"time": point.score["time"]} if point.score else selection or {}
    link = f"/isolation?{urlencode({'unit': unit_name} | query)}"
    if (pinned, link) == (sent.get("pinned"), sent.get("link")):
        return no_update
    sent["pinned"] = pinned
    figure = _update_trends(point, sent, bool(pinned)) if link != sent.get("link") else [no_update] * 2
    sent["link"] = link
    sections = [update_if_changed(sent, key, build_section(point)) for key, build_section in SECTIONS.items()]
    return [sent, title, update_if_changed(sent, "selected", not selection), link, *figure, *sections]


def _update_trends(point: SelectedPoint, sent: dict[str, Any], pinned: bool) -> list[Any]:
    """Return the trend figure and its frame style. The figure is patched while state and version stay the same."""
    explanation, previous = point.explanation, sent.pop("trends", None)
    if not explanation.suspects:
        return [build_empty_figure(), {"height": 0}]
    max_count = 5 if pinned and explanation.state != point.model.normal else 3
    followed = None if pinned or not point.score else [explanation.state, point.score["version"]]
    if followed and previous and previous["followed"] == followed:
        trend_state = TrendState(**previous["drawn"])
        if (patch := extend_trends(explanation, max_count, trend_state)) is not None:
            sent["trends"] = {"followed": followed, "drawn": asdict(trend_state)}
            return [patch, no_update]
    figure, trend_state = build_trends(explanation, max_count)
    sent["trends"] = {"followed": followed, "drawn": asdict(trend_state)}
    return [figure, build_frame_style(figure["layout"]["height"])]


@action("viewer", Output("selection", "data"), Input("unselect", "n_clicks"))
def clear_selection(_: int) -> None:
    return None
