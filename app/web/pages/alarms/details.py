"""The chosen alarm as a case: its diagnosis, duration, peak, trend, owner, verdict and comments."""

from typing import Any

from dash import Output, State, dcc, html

from plantmap.app.figures.alarm_index import plot_alarm_index
from plantmap.app.plant.alarms.cases import classify_trend, get_alarm_duration, read_alarm_index
from plantmap.app.plant.common.formatting import format_duration, format_server_time, format_time
from plantmap.app.plant.common.scores import split_tags
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.components import status_text
from plantmap.app.web.components.alarms import (
    build_priority_badge,
    format_alarm_status,
    format_alarm_tags,
    format_alarm_title,
)
from plantmap.app.web.components.elements import (
    append_digests,
    build_frame_style,
    build_graph,
    build_hint,
    update_if_changed,
)
from plantmap.app.web.components.tag_links import build_tag_links, build_trends_url
from plantmap.app.web.framework.callback_registry import build_poller, get_workspace, polled
from plantmap.app.web.pages.alarms import response_forms
from plantmap.core.alarms import CONNECTION, DRIFT, PROCESS
from plantmap.core.common.formatting import format_list

MAX_LISTED_TAGS = 20
_CHART_PIXELS = 100


def layout(alarm: Alarm | None, message: str) -> html.Section:
    """Return the card of `alarm`, or one that shows `message` if it is None."""
    parts: list[Any] = [html.H2("Details"), build_hint(message)]
    if alarm:
        chart = build_graph("chosen-chart", plot_alarm_index([], []))
        parts = [
            html.Div(id="chosen-facts", className="stack"),
            html.Div(chart, className="plot", style=build_frame_style(_CHART_PIXELS), hidden=alarm.kind != PROCESS),
            html.Div(id="chosen-verdict", className="stack"),
            html.Ul(id="comments"),
            response_forms.layout(alarm),
            dcc.Store("alarm-chosen", data=alarm.id),
            dcc.Store("chosen-sent", data={}),
            build_poller("chosen-poller", 2),
        ]
    return html.Section(parts, id="chosen", className="card")


@polled(
    "viewer",
    "chosen-poller",
    [
        Output("chosen-facts", "children"),
        Output("chosen-chart", "figure"),
        Output("chosen-verdict", "children"),
        Output("comments", "children"),
        Output("chosen-sent", "data"),
    ],
    State("alarm-chosen", "data"),
    State("chosen-sent", "data"),
)
def refresh_alarm_details(_: int, alarm_id: int, sent: dict[str, str]) -> list[Any]:
    workspace = get_workspace()
    alarm = workspace.alarms.get(alarm_id)
    unit = workspace.units.get(alarm.unit_name)
    times, indices = read_alarm_index(workspace, unit, alarm)
    comments = [
        html.Li(
            [
                html.Span(f"{entry['actor']}, {format_server_time(entry['recorded_at'])}: ", className="hint"),
                entry["text"],
            ]
        )
        for entry in workspace.alarms.list_comments(alarm.id)
    ]
    parts = {
        "facts": _build_alarm_details(unit, alarm, classify_trend(indices) if alarm.cleared is None else None),
        "chart": plot_alarm_index(times, indices),
        "verdict": response_forms.build_verdict_controls(alarm),
        "comments": comments,
    }
    return append_digests([update_if_changed(sent, *part) for part in parts.items()], sent)


def _build_alarm_details(unit: Unit, alarm: Alarm, trend: str | None) -> list[Any]:
    title = f"{alarm.unit_name}: {format_alarm_title(alarm.state, alarm.tags)}"
    began = f"It began at {format_time(alarm.began)}{status_text.format_simulated_clock_note(unit)}"
    facts = {
        "Duration": format_duration(get_alarm_duration(get_workspace(), unit, alarm)),
        "Peak": alarm.peak_index and f"{alarm.peak_index:,.1f}× the limit",
        "Trend": trend and trend.capitalize(),
        "Owner": alarm.owner or "Nobody",
    }
    advice = get_workspace().advice.get(unit, alarm.state)
    return [
        html.H2([build_priority_badge(alarm), title], className="row"),
        html.P(f"{format_alarm_status(alarm)}. {began}."),
        html.Dl([html.Div([html.Dt(name), html.Dd(text)]) for name, text in facts.items() if text], className="facts"),
        html.P(_build_tag_line(alarm), hidden=not alarm.tags),
        html.P(_format_first_diagnosis(alarm), className="hint"),
        html.P(f"Advice: {advice}", hidden=not advice),
    ]


def _format_first_diagnosis(alarm: Alarm) -> str:
    """Return the diagnosis with which the process alarm `alarm` was raised, or "" if it still leads."""
    entry = get_workspace().journal.list_for_alarm(alarm.id)[0]
    tags = split_tags(entry["tags"])
    if alarm.kind != PROCESS or (entry["state"], tags[:1]) == (alarm.state, alarm.tags[:1]):
        return ""
    return f"When raised: {format_alarm_title(entry['state'])}, on {format_list(tags) or 'no single tag'}."


def _build_tag_line(alarm: Alarm) -> list[Any]:
    if alarm.kind == CONNECTION:
        return [f"Lost at the same time: {format_list(alarm.tags, MAX_LISTED_TAGS)}"]
    if alarm.kind == DRIFT:
        url = build_trends_url(alarm.unit_name, alarm.tags[:MAX_LISTED_TAGS], alarm_id=alarm.id)
        return [f"Drifted: {format_alarm_tags(alarm, MAX_LISTED_TAGS)}. ", dcc.Link("Show the trends", url)]
    links = build_tag_links(alarm.unit_name, alarm.tags[:MAX_LISTED_TAGS], alarm_id=alarm.id)
    if len(alarm.tags) > MAX_LISTED_TAGS:
        links.append(f" and {len(alarm.tags) - MAX_LISTED_TAGS} more")
    if alarm.kind != PROCESS:
        return ["Tags: ", *links]
    return [
        "Suspects: ",
        *links,
        ". ",
        dcc.Link("What moved first", build_trends_url(alarm.unit_name, alarm_id=alarm.id)),
    ]
