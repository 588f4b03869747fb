"""Turns an episode on the Live page into an annotation, and retrains a unit on its annotations."""

import uuid
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from plantmap.app.plant.common.scores import ABNORMAL, StateInterval
from plantmap.app.plant.storage.advice import validate_advice
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.annotations import Annotation, AnnotationStatus
from plantmap.app.plant.storage.histories import store_history
from plantmap.app.plant.storage.jobs import Job, TrainingRequest
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training.planning import plan_training
from plantmap.app.plant.training.sample_history import match_model_period
from plantmap.app.plant.training.training_data import filter_reusable_entries
from plantmap.core.common.errors import InputError
from plantmap.core.diagnosis.similarity import standardise_history
from plantmap.core.exploration.labelling import FAULT, MODE, normalize_state_name
from plantmap.core.exploration.survey import find_steady_rows
from plantmap.core.history import History
from plantmap.core.history.segments import CADENCE_STEPS
from plantmap.core.states import normalize_label
from plantmap.core.training.dataset import MIN_NORMAL_ROWS, MIN_ROWS_PER_LABEL

MAX_ROWS = 20_000
_MIN_NORMAL_BREAK_ROWS = 10  # this many normal rows end an episode
_MIN_OTHER_FAULT_ROWS = 30  # as do this many rows of another named fault
_MIN_ROWS_BY_KIND = {FAULT: MIN_ROWS_PER_LABEL, MODE: MIN_NORMAL_ROWS}


def find_episode(workspace: Workspace, unit: Unit, time: int) -> tuple[int, int]:
    """Return the first and last timestamps of the abnormal episode around `time`, ignoring brief other states."""
    model = workspace.versions.load_model(unit)
    steps = np.diff(np.asarray(workspace.samples.read_until(unit, time, CADENCE_STEPS + 1, model.tags).microseconds))
    period = round(max((model.period or 1) * 1e6, steps.min() if len(steps) else 0))  # a sender may be slower
    intervals = workspace.state_intervals.list_overlapping(
        unit, time - MAX_ROWS // 2 * period, time + MAX_ROWS // 2 * period
    )
    if not (earlier := [interval for interval in intervals if interval.first <= time]):
        raise InputError("There is no stored sample at that time.")
    anchor = earlier[-1]

    def find_boundary(neighbours: list[StateInterval]) -> StateInterval:
        boundary = anchor
        for interval in neighbours:
            row_count = (interval.last - interval.first) // period + 1
            min_rows = {"normal": _MIN_NORMAL_BREAK_ROWS, "fault": _MIN_OTHER_FAULT_ROWS}.get(interval.kind, 0)
            is_other_state = interval.kind != "unknown" and interval.state != anchor.state and row_count >= min_rows
            if is_other_state or interval.watched != anchor.watched:  # `watched` changes at a gap
                break
            boundary = boundary if interval.kind == "normal" else interval
        return boundary

    first, last = find_boundary(earlier[-2::-1]).first, find_boundary(intervals[len(earlier) :]).last
    return max(first, time - MAX_ROWS // 2 * period), min(last, time + (MAX_ROWS // 2 - 1) * period)


def find_alarm_episode(workspace: Workspace, unit: Unit, alarm: Alarm) -> tuple[int, int]:
    """Return the first and last timestamps of `alarm`, without the normal samples of its off-delay."""
    last = alarm.cleared or workspace.scores.get_last_scored_time(unit)
    intervals = workspace.state_intervals.list_overlapping(unit, alarm.began, last)
    last = min(last, max((interval.last for interval in intervals if interval.kind in ABNORMAL), default=last))
    if not len(samples := read_samples(workspace, unit, alarm.began, last, MAX_ROWS)):
        raise InputError("The samples of that alarm are no longer stored.")
    return int(np.asarray(samples.microseconds)[0]), int(np.asarray(samples.microseconds)[-1])


def read_samples(workspace: Workspace, unit: Unit, first: int, last: int, limit: int) -> History:
    """Return up to `limit` samples of `unit` from timestamp `first` to `last`, both inclusive."""
    samples = workspace.samples.read_after(unit, first - 1, limit, workspace.versions.load_model(unit).tags)
    return samples[np.asarray(samples.microseconds) <= last]


def find_steady_span(workspace: Workspace, unit: Unit, first: int, last: int) -> tuple[int, int]:
    """Return the steady part of `first` to `last`. Training on a ramp as normal would hide faults along it."""
    samples = read_samples(workspace, unit, first, last, MAX_ROWS)
    timestamps = np.asarray(samples.microseconds)[
        find_steady_rows(standardise_history(workspace.versions.load_model(unit), samples))
    ]
    return int(timestamps[0]), int(timestamps[-1])


def propose_annotation(
    workspace: Workspace, unit: Unit, span: tuple[int, int], kind: str, name: str, advice: str, author: str
) -> Annotation:
    """Store the samples of `unit` in `span` as a proposed annotation by `author`.

    `span` holds the first and last timestamps, and `kind` is FAULT or MODE. `name` is the state's name, and `advice` is
    applied when a version that learned the annotation is activated.
    """
    name, advice = _resolve_state_name(workspace, unit, kind, normalize_state_name(name)), validate_advice(advice)
    samples = read_samples(workspace, unit, *span, MAX_ROWS + 1)
    if len(samples) > MAX_ROWS:
        raise InputError(f"That is more than {MAX_ROWS:,} samples. Choose a shorter time range.")
    if not len(samples):
        raise InputError("There are no stored samples between those times.")
    first, last = np.asarray(samples.microseconds)[[0, -1]].tolist()
    for other in workspace.annotations.list_for_unit(unit):
        if other.first <= last and first <= other.last:
            raise InputError(
                f"Part of this time range is already named “{other.name}”. "
                "Choose the rest, or withdraw that lesson on the Models page."
            )
    samples = match_model_period(samples, workspace.versions.load_model(unit))
    if len(samples) < _MIN_ROWS_BY_KIND[kind]:
        raise InputError(
            f"That is {len(samples)} samples, and it takes at least {_MIN_ROWS_BY_KIND[kind]}. Choose more."
        )
    stored = store_history(
        replace(samples, name=f"“{name}” from Live"), workspace.uploads.directory / f"lesson-{uuid.uuid4().hex}"
    )
    fields = {"kind": kind, "name": name, "advice": advice, "author": author, "history_key": stored.directory.name}
    return workspace.annotations.add(unit, first=first, last=last, row_count=len(samples), **fields)


def _resolve_state_name(workspace: Workspace, unit: Unit, kind: str, name: str) -> str:
    model = workspace.versions.load_model(unit)
    known = [(FAULT, state) for state in model.states[1:]] + [(MODE, mode) for mode in model.settings.modes]
    for known_kind, spelling in known + [
        (annotation.kind, annotation.name) for annotation in workspace.annotations.list_for_unit(unit)
    ]:
        if normalize_label(spelling) == normalize_label(name):
            if known_kind != kind:
                description = "a fault" if known_kind == FAULT else "a way of running normally"
                raise InputError(f"“{spelling}” is already {description}. Choose another name.")
            return spelling
    return name


def teach_annotation(workspace: Workspace, unit: Unit, annotation: Annotation, author: str) -> Job | None:
    """Queue a training by `author` that learns `annotation`, and accepts it only if it stores a version.

    If `unit` cannot be retrained, accept `annotation` for its next training and return None.
    """
    if get_retraining_blocker(workspace, unit):
        workspace.annotations.set_status(annotation, AnnotationStatus.ACCEPTED)
        return None
    return queue_retraining(workspace, unit, author, [annotation.id])


def withdraw_annotation(workspace: Workspace, annotation: Annotation) -> None:
    with workspace.uploads.remove_unused_histories_after():
        workspace.annotations.set_status(annotation, AnnotationStatus.WITHDRAWN)


def get_retraining_blocker(workspace: Workspace, unit: Unit) -> str:
    """Return the reason why the active version of `unit` cannot be retrained, or an empty string."""
    if (active := workspace.versions.find_active(unit)) and filter_reusable_entries(active.data):
        return ""
    return (
        f"The active model of {unit.name} came without the history that it was trained on, so it cannot be taught. "
        "Lessons are kept, and go into the next version that is trained on the Models page."
    )


def queue_retraining(workspace: Workspace, unit: Unit, author: str, proposed_ids: Collection[int] = ()) -> Job | None:
    """Queue a training by `author` with the active data and settings of `unit`, and its accepted annotations.

    It also learns the annotations `proposed_ids`. Return None if the same training is already open.
    """
    if reason := get_retraining_blocker(workspace, unit):
        raise InputError(reason)
    plan = plan_training(workspace, unit, [], keep_previous=True, proposed_ids=proposed_ids)
    return workspace.jobs.add_unless_open(
        TrainingRequest(unit.name, author, plan.entries, None, plan.merge_settings({}))
    )
