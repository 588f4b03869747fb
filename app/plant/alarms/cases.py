"""Measurements of one alarm: its duration, and the course of the index."""

from collections.abc import Sequence
from statistics import median

from plantmap.app.plant.common.scores import drop_distant_scores
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.database import LATEST
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.alarms import CONNECTION, PROCESS

MAX_INDEX_ROWS, PRECEDING_ROWS = 300, 20
TREND_ROWS, RETURNED_ROWS = 15, 3
TREND_RATIO = 1.5  # between the medians of two consecutive windows; the index is a square, and noisy


def get_alarm_duration(workspace: Workspace, unit: Unit, alarm: Alarm) -> float:
    """Return the seconds from the start of `alarm` to its clearing, or to the newest score of its `unit`."""
    end = alarm.cleared
    if end is None and alarm.kind == CONNECTION and (newest := workspace.samples.get_latest_arrival(unit)):
        end = newest.extrapolate_time()
    return max((end or workspace.scores.get_last_scored_time(unit)) - alarm.began, 0) / 1e6


def read_alarm_index(workspace: Workspace, unit: Unit, alarm: Alarm) -> tuple[list[int], list[float | None]]:
    """Return the timestamps and the index of the last MAX_INDEX_ROWS scores of `alarm`, if it is a process alarm."""
    if alarm.kind != PROCESS:
        return [], []
    scores = workspace.scores.read_last(unit, MAX_INDEX_ROWS, alarm.began, alarm.cleared or LATEST)
    if len(scores) < MAX_INDEX_ROWS:
        preceding = workspace.scores.read_last(unit, PRECEDING_ROWS, end=alarm.began - 1)
        scores = [*drop_distant_scores(preceding, alarm.began, PRECEDING_ROWS), *scores]
    return [score["time"] for score in scores], [score["index"] for score in scores]


def classify_trend(indices: Sequence[float | None]) -> str | None:
    """Return "rising", "steady" or "falling" for the end of `indices`, or None if a recent value is missing."""
    recent = [index for index in indices[-2 * TREND_ROWS :] if index is not None]
    if len(recent) < 2 * TREND_ROWS:
        return None
    if max(recent[-RETURNED_ROWS:]) <= 1 < max(recent):  # the medians lag behind a quick return
        return "falling"
    earlier, later = median(recent[:TREND_ROWS]), median(recent[TREND_ROWS:])
    return "rising" if later > TREND_RATIO * earlier else "falling" if earlier > TREND_RATIO * later else "steady"
