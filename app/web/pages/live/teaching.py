"""The sections of the Why panel that come from users' input: teaching, advice and similar past alarms."""

from typing import Any

from dash import html

from plantmap.app.plant.common.formatting import format_duration, format_state, format_time
from plantmap.app.plant.common.scores import get_state_kind
from plantmap.app.plant.training.similar_alarms import SimilarAlarm, find_similar_alarms
from plantmap.app.web.components.elements import build_hint
from plantmap.app.web.components.forms import build_button, disable_without_role
from plantmap.app.web.components.selection import SelectedPoint
from plantmap.app.web.framework.callback_registry import get_workspace


def _is_abnormal(point: SelectedPoint) -> bool:
    return get_state_kind(point.explanation.state, point.model) in ("fault", "unknown", "shifted")


def build_teach_button(point: SelectedPoint) -> Any:
    if not point.score or not _is_abnormal(point):
        return None
    attributes: dict[str, Any] = {"title": "Name it, or say that it is normal"} | disable_without_role("operator")
    return build_button("Teach this episode", {"teach": "episode"}, **attributes)


def build_advice(point: SelectedPoint) -> html.P | None:
    text = get_workspace().advice.get(point.unit, point.explanation.state)
    return html.P([html.Strong("Advice: "), text], className="advice") if text else None


def build_similar_episodes(point: SelectedPoint) -> Any:
    if not point.score or not _is_abnormal(point):
        return None
    timestamp, recent_z = point.score["time"], point.explanation.recent_z
    similar = find_similar_alarms(get_workspace(), point.unit, point.model, timestamp, recent_z)
    entries: list[Any] = [_build_episode(each) for each in similar]
    return [html.H3("Similar past episodes"), *(entries or [build_hint("None is like this.")])]


def _build_episode(similar: SimilarAlarm) -> html.Div:
    alarm = similar.alarm
    duration = format_duration(((alarm.cleared or alarm.began) - alarm.began) / 1e6)
    description = f" at {format_time(alarm.began)}, for {duration}; about {round(similar.similarity, 1):.0%} alike"
    notes = [build_hint(note) for note in similar.notes or ["Nothing was noted."]]
    return html.Div([html.P([html.Strong(format_state(alarm.state)), description]), *notes], className="episode")
