"""What Live's map shows besides the newest samples: the paths of past alarms, and the heading."""

from functools import lru_cache
from math import ceil

from plantmap.app.plant.common.scores import Score
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.database import LATEST
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.alarms import PROCESS
from plantmap.core.diagnosis.heading import MAX_ROW_COUNT, Heading, estimate_heading

MAX_PAST_ALARMS = 8
_LEAD_ROW_COUNT, _EPISODE_ROW_COUNT = 60, 1500  # read before an alarm's start, and at most after it
_MAX_PATH_POINTS = 70
_SHARED_HEADING_SECONDS, _SHARED_HEADING_ROWS = 12, 12  # the lower of the two applies


def list_past_alarms(workspace: Workspace, unit: Unit, before: int | None) -> list[Alarm]:
    """Return the latest cleared process alarms of `unit` that were raised `before` a timestamp, oldest first."""
    alarms = workspace.alarms.list_history(unit, 2 * MAX_PAST_ALARMS, LATEST if before is None else before, PROCESS)
    return [alarm for alarm in alarms if alarm.cleared is not None][:MAX_PAST_ALARMS][::-1]


def read_alarm_path(workspace: Workspace, unit: Unit, alarm: Alarm, version: int) -> list[Score]:
    """Return evenly spaced scores from just before the cleared `alarm` to its end. Only those of `version` count."""
    return [
        score
        for score in _read_episode(workspace, unit.id, unit.name, alarm.began, alarm.cleared or LATEST)
        if score["version"] == version
    ]


@lru_cache(maxsize=128)
def _read_episode(workspace: Workspace, _unit_id: int, unit_name: str, start: int, end: int) -> list[Score]:
    unit = workspace.units.get(unit_name)
    scores = workspace.scores.read_last(unit, _LEAD_ROW_COUNT, end=start - 1)
    scores += workspace.scores.read_first(unit, _EPISODE_ROW_COUNT, start, end)
    return scores[:: ceil(len(scores) / _MAX_PATH_POINTS) or 1]


def find_heading(workspace: Workspace, unit: Unit, score: Score) -> Heading | None:
    """Return the heading of `unit` at `score`.

    A heading rests on hundreds of rows and is costly, so consecutive samples of a fast unit share one.
    """
    model, time = workspace.versions.load_model(unit, score["version"]), score["time"]
    if len(model.states) == 1:
        return None
    if model.period and model.period < _SHARED_HEADING_SECONDS:
        time -= time % ceil(min(_SHARED_HEADING_SECONDS, _SHARED_HEADING_ROWS * model.period) * 1e6)
    return _estimate_heading_at(workspace, unit.id, unit.name, time, score["version"], bool(score["abnormal"]))


@lru_cache(maxsize=128)
def _estimate_heading_at(
    workspace: Workspace, _unit_id: int, unit_name: str, time: int, version: int, is_abnormal: bool
) -> Heading | None:
    unit = workspace.units.get(unit_name)
    model = workspace.versions.load_model(unit, version)
    recent = workspace.samples.read_until(unit, time, MAX_ROW_COUNT, model.tags)
    return estimate_heading(model, recent, is_abnormal=is_abnormal)
