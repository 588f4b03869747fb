"""Scores the rows that arrived late for a gap in a unit's history. The live stream and alarms are not affected."""

from dataclasses import replace
from typing import Any

import numpy as np

from plantmap.app.plant.alarms.processing import raise_past_alarm
from plantmap.app.plant.common.scores import extend_state_intervals
from plantmap.app.plant.monitoring.streams import WARM_UP_ROWS, score_samples
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.app.plant.storage.scores import Columns
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.alarms import PROCESS, SENSOR, AlarmStateMachine, merge_alarm_events
from plantmap.core.common.arrays import Bools, Ints
from plantmap.core.history import History
from plantmap.core.history.segments import CADENCE_STEPS, MAX_GAP_PERIODS
from plantmap.core.model.model import Model

BLOCK_ROWS = 1000
MAX_DETECTION_ROWS = 40


def score_backfill(workspace: Workspace, unit: Unit) -> int:
    """Score the next block of `unit`'s backfilled rows, and return how many were scored.

    It uses a copy of the checkpointed stream, which has the unit's adapted baseline. The preceding rows are
    scored again, to fill the filters and to find an episode in progress.
    """
    # A later row is either scored by the live stream or passed by it first.
    queued_times = workspace.backfill.list_queued_times(unit, workspace.scores.get_last_scored_time(unit), BLOCK_ROWS)
    if not queued_times:
        return 0
    model = workspace.versions.load_model(unit)
    warm_up = workspace.samples.read_until(unit, queued_times[0] - 1, WARM_UP_ROWS, model.tags)
    start = int(warm_up.times.asi8[0]) if warm_up.times is not None and len(warm_up) else queued_times[0]
    rows = workspace.samples.read_after(unit, start - 1, len(warm_up) + BLOCK_ROWS, model.tags)
    assert rows.times is not None
    times = rows.times.asi8[rows.times.asi8 <= queued_times[-1]]
    rows = rows[: len(times)]
    end = int(times[-1]) if len(times) == len(warm_up) + BLOCK_ROWS else queued_times[-1]
    handled_times = [time for time in queued_times if time <= end]
    scored_times = workspace.scores.read_times(unit, queued_times[0], end, len(times))  # by the live stream
    is_new = np.isin(times, handled_times) & ~np.isin(times, scored_times)
    if not is_new.any():
        workspace.backfill.dequeue(unit, handled_times)
        return 0

    checkpoint, new_times = workspace.scores.get_checkpoint(unit), times[is_new]
    stream = model.stream(checkpoint.saved if checkpoint else None, learn=False, all_maps=True)
    values, scores, bands = score_samples(stream, times, rows.values)
    with workspace.database.transaction(durable=False):
        workspace.backfill.dequeue(unit, handled_times)
        workspace.scores.append(unit, new_times, {name: column[is_new] for name, column in scores.items()}, None)
        workspace.bands.append(unit, model, new_times, values[is_new], bands[:, is_new])
        _rebuild_state_intervals(workspace, unit, model, int(new_times[0]), int(new_times[-1]))
        for episode in _find_episodes(workspace, unit, rows, scores, is_new):
            _record_episode(workspace, unit, episode, new_times, round((model.period or 1) * 1e6))
    return len(new_times)


def _rebuild_state_intervals(workspace: Workspace, unit: Unit, model: Model, start: int, end: int) -> None:
    """Derive the state intervals from `start` to `end` from the scores, and join them to their neighbours."""
    preceding_times = workspace.scores.read_times(unit, EARLIEST, start - 1, CADENCE_STEPS + 1, newest=True).tolist()
    following = workspace.scores.read_first(unit, 1, end + 1)
    scores = workspace.scores.read_first(unit, BLOCK_ROWS, start, end) + following
    head = workspace.state_intervals.find_at(unit, start - 1) if preceding_times else None
    tail = workspace.state_intervals.find_at(unit, following[0]["time"]) if following else None
    intervals = extend_state_intervals(
        [replace(head, last=min(head.last, preceding_times[-1]))] if head else [],
        model,
        [score["time"] for score in scores],
        [score["state"] for score in scores],
        preceding_times,
    )
    if tail:
        intervals[-1].last, intervals[-1].kind = tail.last, tail.kind
    workspace.backfill.replace_state_intervals(unit, intervals)


def _find_episodes(
    workspace: Workspace, unit: Unit, rows: History, scores: Columns, is_new: Bools
) -> list[dict[str, Any]]:
    """Return the process and sensor alarms of `scores` that the new rows show. Each ends by the last row."""
    assert rows.times is not None
    times: Ints = rows.times.asi8
    events = AlarmStateMachine(workspace.alarm_settings.get_rules(unit)).process_scores(times, scores)
    # A tag that the backlog does not contain has not failed.
    columns = zip(rows.tags, workspace.versions.load_model(unit).select_values(rows)[is_new].T, strict=True)
    absent_tags = {tag for tag, column in columns if np.isnan(column).all()}
    episodes = []
    for episode in merge_alarm_events(events):
        episode.setdefault("cleared", int(times[-1]))
        is_inside = is_new & (times >= episode["began"]) & (times <= episode["cleared"])
        if episode["kind"] == PROCESS and (scores["index"][is_inside] > 1).any():
            episodes.append(episode | {"peak_index": float(np.nanmax(scores["index"][is_inside]))})
        elif episode["kind"] == SENSOR and is_inside.any() and not absent_tags.issuperset(episode["tags"].split("|")):
            episodes.append(episode)
    return episodes


def _record_episode(workspace: Workspace, unit: Unit, episode: dict[str, Any], new_times: Ints, period: int) -> None:
    """Store `episode` as a past alarm, unless it is part of a known alarm. `period` is in microseconds."""
    start, end = int(new_times[0]), int(new_times[-1])
    # If the rows after these came first, their alarm began only once its filters had filled.
    trailing_rows = MAX_DETECTION_ROWS if episode["cleared"] >= end else 0
    first, last = episode["began"] - round(MAX_GAP_PERIODS * period), episode["cleared"] + trailing_rows * period
    for alarm in workspace.alarms.list_overlapping(unit, first, last, episode["kind"]):
        is_same = alarm.state == episode["state"] or max(alarm.began, episode["began"]) < start or alarm.began > end
        if is_same and alarm.is_past:
            workspace.backfill.extend_past_alarm(alarm.id, episode)
            return
        if is_same and alarm.began <= episode["raised"]:
            return
    raise_past_alarm(workspace, unit, **episode)
