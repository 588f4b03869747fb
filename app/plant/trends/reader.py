"""Reads a span of a unit's history at the resolution of a screen."""

from itertools import groupby

from plantmap.app.plant.common.rollups import Rollups
from plantmap.app.plant.common.scores import StateInterval
from plantmap.app.plant.common.trend_span import AlarmSpan, TrendMarks, TrendSpan
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.trends.rollup_builder import get_period, round_up_width, summarize_rows
from plantmap.app.plant.trends.rows import find_row_time
from plantmap.core.states import NO_DATA

MIN_BINS, MAX_BINS = 200, 1200  # in a span; a coarser bin than MAX_BINS needs is used if it saves reading rows
MAX_ROLLUP_BINS = 800  # about one for each pixel; the time to draw a span is proportional to its bins
STATE_SLOTS, ALARM_SLOTS = 500, 250
MAX_READ_ROWS = 52_000  # bounds a request's time while rollups are still being built


def read_span(workspace: Workspace, unit: Unit, start: int, end: int) -> TrendSpan:
    """Return the history of `unit` from `start` to `end`, from rollups where they exist and otherwise from rows."""
    width, rows_from, parts, is_stale = round_up_width((end - start) / MAX_BINS), start, [], False
    progress = workspace.rollups.get_progress(unit)
    if progress and end - start >= MIN_BINS * progress.base_width:
        width = max(round_up_width((end - start) / MAX_ROLLUP_BINS), progress.base_width)
        level_width = max(candidate for candidate in progress.widths if candidate <= width)
        parts.append(stored := workspace.rollups.read(unit, level_width, start, end + 1))
        # A rollup may have been extended since `progress` was read.
        rows_from = max(start, progress.until, *(stored.bins["last"][-1:] + 1).tolist())
        is_stale = workspace.rollups.has_stale(unit, start - level_width, end + level_width)
    rows_until = min(end + 1, find_row_time(workspace, unit, rows_from, MAX_READ_ROWS))
    parts.append(summarize_rows(workspace, unit, rows_from, rows_until, width))
    rollups = Rollups.concatenate(parts).merge_bins(width)
    step = rollups.estimate_step(get_period(workspace.versions.load_model(unit)))
    states = _read_states(workspace, unit, start, end, step)
    unread_from = rows_until if rows_until <= end else None
    lost_spans = [(lost["first"], lost["last"]) for lost in workspace.segments.lost.list_overlapping(unit, start, end)]
    return TrendSpan(start, end, rollups, states, width, step, unread_from, is_stale, lost_spans)


def read_marks(workspace: Workspace, unit: Unit, start: int, end: int) -> TrendMarks:
    """Return the alarms and the baseline changes of `unit` from `start` to `end`."""
    alarms, changes = (
        workspace.alarms.list_representative(unit, start, end, ALARM_SLOTS),
        workspace.baseline_changes.list_for_unit(unit),
    )
    return TrendMarks(
        [AlarmSpan(*(getattr(alarm, name) for name in AlarmSpan._fields)) for alarm in alarms],
        [(change.time, change.action) for change in changes if change.time is not None and start <= change.time <= end],
    )


def _read_states(workspace: Workspace, unit: Unit, start: int, end: int, step: int) -> list[StateInterval]:
    kinds = workspace.state_intervals.downsample_kinds(unit, start, end, STATE_SLOTS, step)
    slot_width, intervals, first = (end - start) // STATE_SLOTS + 1, [], start
    for kind, slots in groupby(kind or NO_DATA for kind in kinds):
        last = first + slot_width * len(list(slots))
        intervals.append(StateInterval(first, min(last, end), kind, kind, first))
        first = last
    return intervals
