"""The banner: the unit's current state, its duration and its open alarms, even while the page shows a past time."""

from typing import Any

from dash import ALL, Input, Output, State, dcc, html

from plantmap.app.plant.common.formatting import STATE_SYMBOLS, format_duration
from plantmap.app.plant.common.scores import ABNORMAL
from plantmap.app.plant.monitoring.explanations import explain_sample, get_latest_explained_score
from plantmap.app.plant.runtime.status import UnitStatus, get_status
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.baselines import ACCEPT
from plantmap.app.web.auth.access import has_role
from plantmap.app.web.components import status_text
from plantmap.app.web.components.alarms import (
    acknowledge_displayed_alarms,
    build_acknowledge_button,
    build_alarm_url,
    build_baseline_button,
    build_priority_badge,
    format_alarm_status,
    format_alarm_tags,
    format_alarm_title,
    request_displayed_change,
    request_refresh,
)
from plantmap.app.web.components.dialogs import show_toast
from plantmap.app.web.components.elements import append_digests, build_url, get_clicked_id, update_if_changed
from plantmap.app.web.components.tag_links import build_tag_links
from plantmap.app.web.framework.callback_registry import action, build_poller, get_plant, get_workspace, polled
from plantmap.core.alarms import CONNECTION
from plantmap.core.common.formatting import format_list
from plantmap.core.states import SHIFTED, SHUT_DOWN

MAX_ALARMS = 2


def layout() -> html.Div:
    parts = [html.Div(id=name) for name in ("banner-text", "banner-alarms", "acknowledge", "accept-shift")]
    return html.Div([*parts, dcc.Store("banner-sent", data={}), build_poller("banner-poller", 0.8)], id="banner")


@polled(
    "viewer",
    "banner-poller",
    [
        Output("banner-text", "children"),
        Output("live", "className"),
        Output("banner-alarms", "children"),
        Output("acknowledge", "children"),
        Output("accept-shift", "children"),
        Output("banner-sent", "data"),
    ],
    State("unit", "data"),
    State("banner-sent", "data"),
    is_direct=True,
)
def refresh_banner(_: int, unit_name: str, sent: dict[str, Any]) -> list[Any]:
    unit = get_workspace().units.get(unit_name)
    status, alarms = get_status(get_plant(), unit), get_workspace().alarms.list_open(unit, MAX_ALARMS + 1)
    drifted_tags = [item.tag for item in status.drift] if status.confirmed_kind == SHIFTED else []
    if not has_role("engineer"):  # a disabled button would take room from the text
        drifted_tags = []
    parts = {
        "text": _build_status_text(status),
        "look": status_text.get_css_classes(status),
        "alarms": _build_alarm_list(alarms, unit_name),
        "acknowledge": build_acknowledge_button("Acknowledge", "acknowledge-banner", alarms[:MAX_ALARMS], primary=True),
        "accept": drifted_tags and build_baseline_button("Accept shift", "accept-banner", unit, ACCEPT, drifted_tags),
    }
    return append_digests([update_if_changed(sent, *part) for part in parts.items()], sent)


@action("operator", Input({"acknowledge-banner": ALL}, "n_clicks"))
def acknowledge_on_banner(_: list[int]) -> None:
    if button_id := get_clicked_id():
        acknowledge_displayed_alarms(button_id)
        request_refresh("banner-poller")


@action("engineer", Input({"accept-banner": ALL}, "n_clicks"))
def accept_shift_on_banner(_: list[int]) -> None:
    if button_id := get_clicked_id():
        request_displayed_change(button_id)
        show_toast("The shift is accepted from the next sample. Undo is on the Alarms page.")
        request_refresh("banner-poller")


def _build_status_text(status: UnitStatus) -> list[Any]:
    sentence = status.outage.reason if status.outage else _format_sentence(status)
    headline = [
        html.Strong(status_text.format_title(status), id="banner-state"),
        html.Span(_format_state_duration(status), id="banner-since"),
        *(
            html.Span(f"{STATE_SYMBOLS['no data']} {note}", className="state is-no-data")
            for note in _list_warnings(status)
        ),
    ]
    lines = [html.Div(headline, className="headline"), html.P(sentence, id="banner-sentence", title=sentence)]
    if advice := _build_advice(status):
        lines.append(html.P([html.Strong("What to do: "), *advice], id="banner-advice", title=_join_text(advice)))
    return [html.Span(status_text.get_symbol(status), className="symbol"), html.Div(lines)]


def _format_state_duration(status: UnitStatus) -> str:
    if status.outage or not status.state_interval:
        return "" if status.age is None else f"last sample arrived {format_duration(status.age)} ago"
    duration = format_duration((status.state_interval.last - status.state_interval.first) / 1e6)
    return f"{status_text.format_since(status)} ({duration}){status_text.format_simulated_clock_note(status.unit)}"


def _list_warnings(status: UnitStatus) -> list[str]:
    bad = f"Bad or missing: {format_list(status.bad_tags)}" if status.bad_tags else ""
    return [note for note in (bad, status_text.format_clock_error(status)) if note]


def _join_text(parts: list[Any]) -> str:
    return "".join(part if isinstance(part, str) else part.children for part in parts)


def _build_advice(status: UnitStatus) -> list[Any]:
    """Return the advice for `status`, as text and tag links."""
    if status.outage or status.kind == "no data":
        needs_watching = status.outage is None or status.outage.is_failure
        return ["Watch this unit on the control system, and tell an engineer."] if needs_watching else []
    if status.is_unconfirmed:
        return ["Nothing yet. An alarm follows if this lasts."]
    if status.alarm and status.kind in ABNORMAL:
        if stored_advice := get_workspace().advice.get(status.unit, status.alarm.state):
            return [stored_advice]
        tags = build_tag_links(status.unit.name, status.suspects[:2]) or ["the unit"]
        return ["Check ", *tags, " on the control system. There is no written advice yet."]
    if status.kind == SHIFTED and status.drift:
        if has_role("engineer"):
            return ["Accept the shift if the new level is intended."]
        return ["Tell an engineer, who accepts the new level if it is intended."]
    if status.bad_tags and status.kind == "normal":
        return [f"Have {format_list(status.bad_tags)} checked. Meanwhile the unit is judged on its other tags."]
    return []


def _format_sentence(status: UnitStatus) -> str:
    if status.kind == SHIFTED:
        if not status.drift:
            return "An engineer has changed the baseline, which applies from the next sample."
        return f"{status_text.format_drift_summary(status)}. The unit has held this new, unexplained level."
    score = get_latest_explained_score(get_workspace(), status.unit)
    assert score
    if status.kind == SHUT_DOWN and score["state"] != SHUT_DOWN:
        return "The unit was shut down when its tags last had readings."
    if status.alarm and score["abnormal"] == 0 and status.kind != SHUT_DOWN:
        if (leading_tag := next(iter(status.alarm.tags), None)) in score["bad_tags"].split("|"):
            return f"{leading_tag}, which showed the fault, is bad or missing. The alarm stays until it is back."
        return "Back within the limit for now. The alarm clears if that lasts."
    return explain_sample(get_workspace(), status.unit, score["time"]).sentence


def _build_alarm_list(alarms: list[Alarm], unit: str) -> list[Any]:
    lines = [dcc.Link(_build_alarm_line(alarm), build_alarm_url(unit, alarm.id)) for alarm in alarms[:MAX_ALARMS]]
    more = dcc.Link("More…", build_url("/alarms", unit), className="badge") if len(alarms) > MAX_ALARMS else None
    return [html.Div(lines), more] if lines else []


def _build_alarm_line(alarm: Alarm) -> list[Any]:
    """Show the leading tag of a new `alarm` in place of its status, which the Acknowledge button implies."""
    is_new = alarm.needs_attention and alarm.cleared is None
    leading_tag = "" if alarm.kind == CONNECTION else next(iter(alarm.tags), "")
    detail = leading_tag if is_new else format_alarm_status(alarm)
    name = html.Strong(format_alarm_title(alarm.state, alarm.tags))
    return [build_priority_badge(alarm), name, html.Span(detail, className="hint", title=format_alarm_tags(alarm))]
