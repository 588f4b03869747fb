"""The sections of the Why panel that apply to every model."""

import re
from typing import Any

from dash import dcc, html

from plantmap.app.plant.common.formatting import STATE_SYMBOLS
from plantmap.app.plant.monitoring.explanations import compute_reasoning
from plantmap.app.web.components.elements import build_hint
from plantmap.app.web.components.selection import SelectedPoint
from plantmap.app.web.components.tag_links import build_trends_url
from plantmap.core.common.formatting import format_list

MAX_STATES = 3


def build_verdict(point: SelectedPoint) -> Any:
    explanation = point.explanation
    return [
        html.P(explanation.sentence, id="why-sentence"),
        build_hint(explanation.cause) if explanation.cause else None,
    ]


def build_bad_tags(point: SelectedPoint) -> Any:
    tags = list(point.explanation.bad_tags)
    return html.P(f"{STATE_SYMBOLS['no data']} Bad or missing, and left out: {format_list(tags, 12)}") if tags else None


def build_probabilities(point: SelectedPoint) -> Any:
    ranked = sorted(point.explanation.probabilities.items(), key=lambda item: -item[1])
    likely = [(name, probability) for name, probability in ranked[:MAX_STATES] if probability >= 0.005]
    if len(likely) < 2:  # the state badge already shows the confidence
        return None
    return [
        html.Div(
            [
                html.Span(name),
                html.Span(className="bar", style={"--share": f"{probability:.0%}"}),
                html.Span(f"{probability:.0%}"),
            ],
            className="probability",
        )
        for name, probability in likely
    ]


def build_reasoning_steps(point: SelectedPoint) -> Any:
    """Return the reasoning steps that mention the suspect tags of `point`. Isolation lists all steps."""
    if not point.is_scored or point.explanation.state == point.model.normal:
        return None
    reasoning = compute_reasoning(point.model, point.explanation)
    patterns = [re.compile(rf" {re.escape(tag)}[,.]?( |$)") for tag in (*reasoning.faulty, *point.explanation.culprits)]
    steps = [step for step in reasoning.chain if any(pattern.search(step) for pattern in patterns)] or reasoning.chain
    return html.P(
        f"Related tags are checked in groups, called blocks. {' '.join(steps)}",
        className="hint",
        title="\n".join(reasoning.chain),
    )


def build_trends_heading(point: SelectedPoint) -> Any:
    if not point.explanation.suspects:
        return None
    legend = [html.Span("actual", className="key solid"), html.Span("expected", className="key dashed")]
    is_normal = point.explanation.state == point.model.normal
    tags = [suspect.tag for suspect in point.explanation.suspects[:3]]
    link = dcc.Link("Trends ›", build_trends_url(point.unit.name, tags, time=point.link_time), id="why-trends")
    return html.Div(
        [html.H3("Furthest from expected" if is_normal else "Suspect tags"), *legend, link], className="row"
    )
