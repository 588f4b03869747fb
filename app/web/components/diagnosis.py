"""Components that summarize the diagnosis of a selected point, on Live and on Isolation."""

from typing import Any

from dash import html

from plantmap.app.figures.style import format_ratio
from plantmap.app.plant.common.formatting import STATE_SYMBOLS, format_state
from plantmap.app.plant.common.scores import get_state_kind
from plantmap.app.plant.monitoring.explanations import compute_reasoning
from plantmap.app.web.components.elements import get_state_class
from plantmap.app.web.components.selection import SelectedPoint
from plantmap.app.web.components.tag_links import build_tag_links
from plantmap.core.common.formatting import format_list


def build_state_badge(point: SelectedPoint) -> html.Div:
    """Return the state of `point` with its confidence."""
    name = point.explanation.state
    kind = get_state_kind(name, point.model)
    parts = [html.Span(f"{STATE_SYMBOLS[kind]} {format_state(name)}", className=f"state {get_state_class(kind)}")]
    if point.is_scored and point.score and (confidence := point.score["confidence"]) is not None:
        parts.append(html.Span(f"{confidence:.0%} sure", className="hint"))
    if point.score and (severity := point.score.get("severity")) is not None:
        title = "Its size against the mean of the examples that it was taught from"
        parts.append(html.Span(f"{format_ratio(severity)}× the taught size", className="hint severity", title=title))
    return html.Div(parts, className="row state-summary")


def build_tag_groups(point: SelectedPoint, max_count: int = 3) -> Any:
    """Return the faulty, uncertain and normal tags of `point`, naming up to `max_count` in each group."""
    if not point.is_scored:
        return None
    reasoning = compute_reasoning(point.model, point.explanation)

    def build_links(tags: tuple[str, ...]) -> list[Any]:
        links = build_tag_links(point.unit.name, tags[:max_count], time=point.link_time)
        return [*links, f" and {len(tags) - max_count} more"] if tags[max_count:] else links

    groups = [
        html.Span([html.Strong(f"{title} "), *build_links(tags)], className=class_name, title=format_list(tags, 60))
        for title, tags, class_name in (
            (
                f"{STATE_SYMBOLS['fault']} {'Affected' if point.is_taught_fault else 'Faulty'}",
                reasoning.faulty,
                "tags-faulty",
            ),
            ("? Uncertain", reasoning.uncertain, "tags-uncertain"),
        )
        if tags
    ]
    # The cause of a taught fault can be a tag that shows no symptom, so such tags are not called normal.
    verdict = "without symptoms" if point.is_taught_fault else "normal"
    normal = f"{STATE_SYMBOLS['normal']} {len(reasoning.normal)} tag{'s' * (len(reasoning.normal) != 1)} {verdict}"
    return [*groups, html.Span(normal, className="tags-normal", title=format_list(reasoning.normal, 60))]
