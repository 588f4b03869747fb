"""Finds the past alarms that resemble a sample, with their annotations and comments."""

from dataclasses import dataclass
from functools import lru_cache

from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.database import LATEST
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training.teaching import read_samples
from plantmap.core.alarms import PROCESS
from plantmap.core.common.arrays import Floats
from plantmap.core.diagnosis.similarity import compute_deviation_pattern, compute_similarity, standardise_history
from plantmap.core.model.model import Model

MAX_SEARCHED_ALARMS, MAX_RESULTS, MIN_SIMILARITY = 200, 3, 0.6
_WINDOW_ROWS = 15
_MAX_EPISODE_ROWS = 150  # from the start of a past episode, compared in windows because a fault evolves


@dataclass(frozen=True)
class SimilarAlarm:
    alarm: Alarm
    similarity: float
    notes: list[str]


def find_similar_alarms(
    workspace: Workspace, unit: Unit, model: Model, time: int, recent_z: Floats
) -> list[SimilarAlarm]:
    """Return the process alarms of `unit` cleared before `time` that best match `recent_z`.

    `recent_z` (rows × tags) holds the samples up to `time`, standardised by `model`.
    """
    current_pattern = compute_deviation_pattern(model, recent_z[-_WINDOW_ROWS:])
    ranked = []
    for alarm in workspace.alarms.list_history(unit, MAX_SEARCHED_ALARMS, before=time, kind=PROCESS):
        if (alarm.cleared or LATEST) < time:
            patterns = _compute_window_patterns(workspace, unit.name, model, alarm.began, alarm.cleared)
            ranked.append(
                (max((compute_similarity(current_pattern, pattern) for pattern in patterns), default=0.0), alarm)
            )
    best = sorted(ranked, key=lambda pair: -pair[0])[:MAX_RESULTS]
    return [
        SimilarAlarm(alarm, similarity, _collect_notes(workspace, unit, alarm))
        for similarity, alarm in best
        if similarity >= MIN_SIMILARITY
    ]


@lru_cache(maxsize=4 * MAX_SEARCHED_ALARMS)
def _compute_window_patterns(workspace: Workspace, name: str, model: Model, first: int, last: int) -> list[Floats]:
    z = standardise_history(model, read_samples(workspace, workspace.units.get(name), first, last, _MAX_EPISODE_ROWS))
    return [compute_deviation_pattern(model, z[row : row + _WINDOW_ROWS]) for row in range(0, len(z), 2 * _WINDOW_ROWS)]


def _collect_notes(workspace: Workspace, unit: Unit, alarm: Alarm) -> list[str]:
    annotation_notes = [
        f"{annotation.author} named it “{annotation.name}”."
        for annotation in workspace.annotations.list_for_unit(unit)
        if annotation.first <= (alarm.cleared or LATEST) and alarm.began <= annotation.last
    ]
    return annotation_notes + [
        f"{comment['actor']}: {comment['text']}" for comment in workspace.alarms.list_comments(alarm.id)
    ]
