"""Turns a unit's stored samples into a training history, without the periods that were not healthy."""

import math
import uuid
from dataclasses import replace
from itertools import takewhile

import numpy as np

from plantmap.app.plant.common.clock import MICROSECONDS_PER_SECOND, to_micros
from plantmap.app.plant.common.formatting import format_datetime
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.annotations import AnnotationStatus
from plantmap.app.plant.storage.database import LATEST
from plantmap.app.plant.storage.histories import store_history
from plantmap.app.plant.storage.training_entries import TrainingEntry
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training.event_logs import load_events
from plantmap.app.plant.training.row_times import Span
from plantmap.core.alarms import PROCESS, SENSOR
from plantmap.core.common.errors import InputError
from plantmap.core.evaluation.failures import choose_lead_window
from plantmap.core.history import History, align_for_scoring
from plantmap.core.history.table import from_microseconds
from plantmap.core.model.model import Model
from plantmap.core.states import NORMAL, SHIFTED, UNKNOWN

_MAX_CELLS = 10_000_000  # twice what training uses; a longer span is sampled in evenly spaced blocks
_BLOCK_ROWS = 1000


def get_sample_extent(workspace: Workspace, unit: Unit) -> Span | None:
    """Return the timestamps of the first and the last stored sample of `unit`."""
    first = workspace.samples.find_first_time(unit)
    return (
        (first, newest.time) if first is not None and (newest := workspace.samples.get_latest_arrival(unit)) else None
    )


def build_sample_entry(span: Span) -> TrainingEntry:
    """Return the entry for the samples in `span`. `store_sample_history` creates its history."""
    name = "the stored samples from {} to {}".format(*(format_datetime(time, "minutes") for time in span))
    return TrainingEntry(name=name, history_key=f"samples-{uuid.uuid4().hex}", sample_span=span)


def find_unhealthy_spans(workspace: Workspace, unit: Unit, span: Span) -> dict[str, list[Span]]:
    """Return the periods within `span` that must not be learned as normal, by a singular noun for their cause.

    An alarm that was judged a nuisance, and a shift that was accepted, are healthy. A taught period is listed because
    its annotation supplies its rows.
    """
    accepted = _find_accepted_shifts(workspace, unit, span)

    def is_accepted(alarm: Alarm) -> bool:
        is_unexplained = alarm.state == UNKNOWN and alarm.verdict is None
        return alarm.verdict == "nuisance" or any(
            is_unexplained and first <= (alarm.cleared or LATEST) <= last and set(alarm.tags[:1]) <= set(tags)
            for (first, last), tags in accepted
        )

    alarms = workspace.alarms.list_overlapping(unit, *span, kind=PROCESS)
    window = round(choose_lead_window(workspace.versions.load_model(unit).period) * MICROSECONDS_PER_SECOND)
    spans = {
        "process alarm": [(alarm.began, alarm.cleared or LATEST) for alarm in alarms if not is_accepted(alarm)],
        "unaccepted shift": [
            (interval.first, interval.last)
            for interval in workspace.state_intervals.list_overlapping(unit, *span)
            if interval.kind == SHIFTED and not any(first <= interval.first <= last for (first, last), _ in accepted)
        ],
        "logged failure": [
            (to_micros(event.start) - window, to_micros(event.end)) for event in load_events(workspace, unit)
        ],
        "taught period": [
            (annotation.first, annotation.last)
            for annotation in workspace.annotations.list_for_unit(unit)
            if annotation.status == AnnotationStatus.ACCEPTED
        ],
    }
    return {
        cause: [each for each in found if each[0] <= span[1] and span[0] <= each[1]] for cause, found in spans.items()
    }


def _find_accepted_shifts(workspace: Workspace, unit: Unit, span: Span) -> list[tuple[Span, list[str]]]:
    """Return the tags of each accepted shift, and the time from the last normal sample until its acceptance."""
    shifts = []
    for change in workspace.baseline_changes.list_for_unit(unit):
        if change.action == "accept" and change.time is not None and not change.is_undone:
            earlier = reversed(workspace.state_intervals.list_overlapping(unit, span[0], change.time))
            if shifted := list(takewhile(lambda interval: interval.kind != NORMAL, earlier)):
                shifts.append(((shifted[-1].first, change.time), change.tags))
    return shifts


def store_sample_history(workspace: Workspace, unit: Unit, entry: TrainingEntry) -> None:
    """Copy the samples of `entry`, from `build_sample_entry`, to a stored history, which retention does not delete."""
    assert entry.sample_span and entry.history_key
    model = workspace.versions.load_model(unit)
    samples = _read_sample_blocks(workspace, unit, model, entry.sample_span)
    timestamps, labels = np.asarray(samples.microseconds), np.full(len(samples), NORMAL, dtype=object)

    def find_rows(first: int, last: int) -> slice:
        return slice(int(timestamps.searchsorted(first)), int(timestamps.searchsorted(last, "right")))

    for spans in find_unhealthy_spans(workspace, unit, entry.sample_span).values():
        for span in spans:
            labels[find_rows(*span)] = UNKNOWN  # which training ignores
    for alarm in workspace.alarms.list_overlapping(unit, *entry.sample_span, kind=SENSOR):
        samples.values[find_rows(alarm.began, alarm.cleared or LATEST), np.isin(samples.tags, alarm.tags)] = np.nan
    if not (labels == NORMAL).any():
        raise InputError(f"None of {entry.name} is healthy. Choose another period, or accept the shift first.")
    history = replace(samples, labels=labels, name=entry.name, units=model.units, descriptions=model.descriptions)
    store_history(match_model_period(history, model), workspace.uploads.directory / entry.history_key)


def match_model_period(samples: History, model: Model) -> History:
    """Return `samples` such that training on them neither changes the period of `model` nor gives it one."""
    return align_for_scoring(samples, model.period) if model.period else replace(samples, times=None)


def _read_sample_blocks(workspace: Workspace, unit: Unit, model: Model, span: Span) -> History:
    row_count = workspace.samples.count_rows(unit, *span)
    skipped_rows = (math.ceil(row_count * len(model.tags) / _MAX_CELLS) - 1) * _BLOCK_ROWS
    blocks, until, offset = [], span[0] - 1, 0
    while (first := workspace.samples.find_time(unit, until + 1, span[1], offset)) is not None:
        block = workspace.samples.read_after(unit, first - 1, _BLOCK_ROWS, model.tags)
        blocks.append(block[np.asarray(block.microseconds) <= span[1]])
        until, offset = int(np.asarray(block.microseconds)[-1]), skipped_rows
    if not blocks:
        raise InputError(f"{unit.name} has no stored samples in that period.")
    timestamps = np.concatenate([np.asarray(block.microseconds) for block in blocks])
    return History(np.concatenate([block.values for block in blocks]), model.tags, from_microseconds(timestamps, True))
