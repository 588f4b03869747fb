"""Backtests: the alarms that a model would have raised on historical rows, and the known failures that they detect."""

import datetime
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from plantmap.core.alarms import PROCESS, AlarmEvent, AlarmRules, AlarmStateMachine, merge_alarm_events
from plantmap.core.common.arrays import Bools, Floats, Texts
from plantmap.core.common.errors import InputError
from plantmap.core.evaluation.failures import (
    BacktestAlarm,
    Duration,
    Failure,
    FailureResult,
    Outcome,
    choose_lead_window,
    locate_events,
    match_failure,
    parse_duration,
)
from plantmap.core.evaluation.metrics import EVALUATED_COLUMNS
from plantmap.core.history import History, align_for_scoring
from plantmap.core.history.columns import require_tags
from plantmap.core.history.segments import MAX_GAP_PERIODS, find_run_starts, find_segments
from plantmap.core.io.event_log import EventSource, LoggedEvent, read_event_log
from plantmap.core.io.reader import read_histories
from plantmap.core.model.model import Model
from plantmap.core.states import NO_DATA, SHIFTED, SHUT_DOWN, UNKNOWN, get_healthy_keys, normalize_label, resolve_labels

SECONDS_PER_MONTH = 30 * 86400
BLOCK_CELLS = 2_000_000
# The score columns that alarms need. Only some models have the last two.
_SCORE_COLUMNS = ["index", "state", "suspects", "bad_tags", "drift_tags", "alarm_slots", "limits", "changed_tags"]
_ALARM_COLUMNS = ["file", "kind", "state", "priority", "tags", "began", "raised", "cleared", "label"]


@dataclass(frozen=True, eq=False)
class BacktestSource:
    """One history of a backtest, without its values."""

    first_row: int
    name: str
    times: pd.DatetimeIndex | None
    labels: Texts | None

    def get_time(self, row: int) -> pd.Timestamp | int:
        """Return the timestamp of the backtest's `row`, or without times its number in this history, from 1."""
        return row - self.first_row + 1 if self.times is None else self.times[row - self.first_row]


@dataclass(frozen=True, eq=False)
class Backtest:
    """What `run_backtest` returns. A row is healthy if it was scored and is not near a known failure."""

    times: pd.DatetimeIndex | None
    index: Floats  # the score column, for every row
    alarms: list[BacktestAlarm]  # of every kind, in order of raising
    failures: list[FailureResult]
    lead_window: float  # seconds
    healthy_row_count: int
    false_alarm_count: int  # process alarms raised on healthy rows
    false_alarms_per_month: float | None  # None without times or healthy rows
    time_in_alarm: float | None  # the fraction of healthy rows under a process alarm
    time_shifted: float | None  # the fraction of healthy rows in the state `shifted`
    sources: list[BacktestSource]  # in the order of their rows
    training_row_count: int  # healthy rows in the period of the model's healthy training rows
    held_out_false_alarms_per_month: float | None  # on the other healthy rows
    # With `keep_scores`, for each history of `data`: what `evaluate` needs, or None where it must score that itself.
    scores: Sequence[pd.DataFrame | None] | None = None

    @property
    def process_alarms(self) -> list[BacktestAlarm]:
        return [alarm for alarm in self.alarms if alarm.kind == PROCESS]

    def count_failures(self, *outcomes: Outcome) -> int:
        """Return the number of failures with one of `outcomes`, or without any, of those that have data."""
        return sum(each.outcome in (outcomes or set(Outcome) - {Outcome.NO_DATA}) for each in self.failures)

    def build_alarm_table(self) -> pd.DataFrame:
        """Return a row for each alarm, with its times, and the file and the label of the row that raised it."""

        def find_source(row: int) -> BacktestSource:
            return self.sources[bisect_right(self.sources, row, key=lambda source: source.first_row) - 1]

        records = []
        for alarm in self.alarms:
            source, rows = find_source(alarm.raised), (alarm.began, alarm.raised, None if alarm.is_open else alarm.stop)
            times = [None if row is None else find_source(row).get_time(row) for row in rows]
            label = "" if source.labels is None else source.labels[alarm.raised - source.first_row]
            records.append((Path(source.name).name, alarm.kind, alarm.state, alarm.priority, alarm.tags, *times, label))
        return pd.DataFrame(records, columns=_ALARM_COLUMNS).convert_dtypes()

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `plantmap backtest --json`. A time is ISO 8601, or a row number from 1."""

        def format_row(row: int) -> str | int:
            return row + 1 if self.times is None else self.times[row].isoformat()

        alarms = [
            {name: getattr(alarm, name) for name in ("kind", "state", "priority", "tags")}
            | {"began": format_row(alarm.began), "raised": format_row(alarm.raised)}
            | {"cleared": None if alarm.is_open else format_row(alarm.stop)}
            for alarm in self.alarms
        ]
        events = [
            {
                "name": each.failure.name,
                "start": each.failure.start.isoformat() if each.failure.start else format_row(each.failure.began),
                "outcome": str(each.outcome),
                "detected": None if each.outcome == Outcome.NO_DATA else each.outcome == Outcome.DETECTED,
                "raised": each.alarm and format_row(each.alarm.raised),
                "lead_seconds": each.lead_seconds,
                "tags": each.alarm and each.alarm.tags,
            }
            for each in self.failures
        ]
        return {
            "rows": len(self.index),
            "healthy_rows": self.healthy_row_count,
            "process_alarms": len(self.process_alarms),
            "false_alarms": self.false_alarm_count,
            "false_alarms_per_month": self.false_alarms_per_month,
            "training_rows": self.training_row_count,
            "held_out_false_alarms_per_month": self.held_out_false_alarms_per_month,
            "time_in_alarm": self.time_in_alarm,
            "time_shifted": self.time_shifted,
            "lead_window_seconds": self.lead_window,
            "event_count": self.count_failures(),
            "events_detected": self.count_failures(Outcome.DETECTED),
            "events": events,
            "alarms": alarms,
        }


class BacktestRun:
    """Applies `model` and the alarm `rules` to consecutive blocks of rows."""

    def __init__(self, model: Model, rules: AlarmRules | None = None) -> None:
        self.model, self.rules = model, rules or AlarmRules()
        self.row_count = 0
        self._blocks: list[tuple[Floats, Bools, Bools]] = []  # the index, and the masks of scored and shifted rows
        self._times: list[pd.DatetimeIndex | None] = []
        self._period = model.period
        self._runs: list[tuple[int, list[AlarmEvent]]] = []
        self._labelled_faults: list[Failure] = []
        self._sources: list[BacktestSource] = []

    def process_history(
        self, history: History, progress: Callable[[int], None] = lambda row_count: None, *, keep_scores: bool = False
    ) -> pd.DataFrame | None:
        """Score `history`, reporting the rows done to `progress`. Its labelled faults become known failures.

        Each run starts a new stream, unless its timestamps continue those before it without a gap. With
        `keep_scores`, if `history` is one run in a new stream, return the columns of its scores that `evaluate` needs.
        """
        require_tags(history, self.model.monitored_source_tags)
        history = align_for_scoring(history, self.model.period)
        self._sources.append(BacktestSource(self.row_count, history.name, history.times, history.labels))
        self._period = history.period or self._period
        self._add_labelled_faults(history)
        block_rows, blocks = max(BLOCK_CELLS // len(history.tags), 1), []
        runs = [slice(0, len(history))] if history.runs is None else list(find_segments(history.runs))
        keep_scores = keep_scores and len(runs) == 1 and not self._is_continuation(history)
        for run in runs:
            for first in range(run.start, run.stop, block_rows):
                progress(self.row_count)
                block = history[first : min(first + block_rows, run.stop)]
                block = replace(block, values=np.ascontiguousarray(block.values), runs=None)
                scores = self.process_block(block, new_run=first == run.start and not self._is_continuation(block))
                blocks += [scores[EVALUATED_COLUMNS]] if keep_scores else []
        return pd.concat(blocks) if blocks else None

    def _add_labelled_faults(self, history: History) -> None:
        """Record the labelled faults of `history`. One that continues from the previous history stays one failure."""
        faults = find_labelled_faults(self.model, history, self.row_count)
        if faults and self._labelled_faults and self._is_continuation(history):
            earlier, later = self._labelled_faults[-1], faults[0]
            if earlier.stop == later.began and normalize_label(earlier.name) == normalize_label(later.name):
                span = earlier.began, later.stop
                faults[0] = replace(self._labelled_faults.pop(), stop=later.stop, window=span, unhealthy=span)
        self._labelled_faults += faults

    def _is_continuation(self, block: History) -> bool:
        if not self._times or (previous := self._times[-1]) is None or block.times is None or not self._period:
            return False
        step = (block.times[0].value - previous[-1].value) / 1e9
        return previous.tz == block.times.tz and 0 < step <= MAX_GAP_PERIODS * self._period

    def process_block(
        self, block: History, *, new_run: bool = False, recorded_scores: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """Score the next `block`, after resetting all state if `new_run`, and return its scores.

        `recorded_scores`, indexed by position in `block`, replace the scores of those rows.
        """
        if new_run or not self._runs:
            self._stream, self._state_machine = self.model.stream(), AlarmStateMachine(self.rules)
            self._runs.append((self.row_count, []))
        scores = (computed_scores := self._stream.score(block)).filter(_SCORE_COLUMNS)
        if recorded_scores is not None:
            recorded_scores = recorded_scores[scores.columns].astype(scores.dtypes.to_dict())
            scores = pd.concat([scores.drop(recorded_scores.index), recorded_scores]).sort_index()
        self._runs[-1][1].extend(self._state_machine.process_scores(self.row_count + np.arange(len(block)), scores))
        is_scored, is_shifted = ~scores["state"].isin((NO_DATA, SHUT_DOWN)), scores["state"] == SHIFTED
        self._blocks.append((scores["index"].to_numpy(np.float32), is_scored.to_numpy(), is_shifted.to_numpy()))
        self._times.append(block.times)
        self.row_count += len(block)
        return computed_scores

    def summarise(
        self,
        events: Sequence[LoggedEvent] = (),
        lead_window: Duration | None = None,
        recovery_window: Duration | None = None,
        time_zone: str | datetime.tzinfo | None = None,
    ) -> Backtest:
        """Return the backtest of the rows so far. The parameters are those of `run_backtest`."""
        if not self.row_count:
            raise InputError("There are no rows to backtest.")
        times, alarms = self._concatenate_times(), self._merge_alarms()
        period = self._period if times is None else History(np.empty((len(times), 0)), (), times).period
        lead = choose_lead_window(period) if lead_window is None else parse_duration("lead_window", lead_window)
        recovery = lead if recovery_window is None else parse_duration("recovery_window", recovery_window)
        failures = [replace(fault, start=None if times is None else fault.start) for fault in self._labelled_faults]
        failures = sorted(locate_events(events, times, lead, recovery, time_zone) + failures, key=lambda f: f.began)

        index, is_scored, is_shifted = map(np.concatenate, zip(*self._blocks, strict=True))
        process_alarms = [alarm for alarm in alarms if alarm.kind == PROCESS]
        is_healthy = is_scored.copy()
        for failure in failures:
            is_healthy[slice(*failure.unhealthy)] = False
        healthy_count, is_held_out = int(is_healthy.sum()), is_healthy.copy()
        if times is not None:
            for first, last in self.model.report.healthy_spans:
                is_held_out &= (times.asi8 < first) | (times.asi8 > last)

        def count_alarms(row_mask: Bools) -> int:
            return sum(bool(row_mask[alarm.raised]) for alarm in process_alarms)

        def compute_monthly_rate(row_mask: Bools) -> float | None:
            months = int(row_mask.sum()) * (period or 0) / SECONDS_PER_MONTH
            return count_alarms(row_mask) / months if months else None

        return Backtest(
            times=times,
            index=index,
            alarms=alarms,
            failures=[
                match_failure(failure, process_alarms, times, is_scored=bool(is_scored[slice(*failure.window)].any()))
                for failure in failures
            ],
            lead_window=lead,
            healthy_row_count=healthy_count,
            false_alarm_count=count_alarms(is_healthy),
            false_alarms_per_month=compute_monthly_rate(is_healthy),
            time_in_alarm=compute_time_in_alarm(process_alarms, is_healthy),
            time_shifted=float(is_shifted[is_healthy].mean()) if healthy_count else None,
            sources=self._sources,
            training_row_count=healthy_count - int(is_held_out.sum()),
            held_out_false_alarms_per_month=compute_monthly_rate(is_held_out),
        )

    def _concatenate_times(self) -> pd.DatetimeIndex | None:
        """Return every row's timestamp, or None unless all rows have one and agree on whether it is local."""
        blocks = [times.as_unit("us") for times in self._times if times is not None]
        if len(blocks) < len(self._times) or len({times.tz for times in blocks}) > 1:
            return None
        return blocks[0].append(blocks[1:])

    def _merge_alarms(self) -> list[BacktestAlarm]:
        return [
            BacktestAlarm(
                **{name: alarm[name] for name in ("kind", "state", "priority", "tags", "began", "raised")},
                stop=alarm.get("cleared", run_stop),
                is_open="cleared" not in alarm,
            )
            for (_, events), (run_stop, _) in pairwise([*self._runs, (self.row_count, [])])
            for alarm in merge_alarm_events(events)
        ]


def run_backtest(
    model: Model,
    data: object,
    events: EventSource | list[LoggedEvent] | None = None,
    *,
    rules: AlarmRules | None = None,
    lead_window: Duration | None = None,
    recovery_window: Duration | None = None,
    time_zone: str | datetime.tzinfo | None = None,
    progress: Callable[[float], None] = lambda fraction: None,
    keep_scores: bool = False,
) -> Backtest:
    """Return the alarms that `model` would have raised on `data`, and the known failures that they detect.

    >>> backtest = run_backtest(model, "2024.csv", "failures.xlsx", lead_window="7d")
    >>> backtest.false_alarms_per_month, [each.lead_seconds for each in backtest.failures]

    Args:
        model: The model to test.
        data: A History, DataFrame or path, or a list of them. Faults that are labelled in it are known failures.
        events: An event log, as a path, a DataFrame or the result of `read_event_log`.
        rules: The alarm rules. The default is that of a new unit.
        lead_window: A process alarm raised within this time before a logged failure, or during it, detects it.
            The default is about 1,000 rows, and at most 7 days.
        recovery_window: Rows within this time after a logged failure are not healthy. The default is `lead_window`.
        time_zone: The zone of local timestamps, if only one of `data` and `events` states its own.
        progress: Called with the fraction of the rows that has been scored.
        keep_scores: Whether to return the `scores` that `evaluate` can reuse for the same `data`.
    """
    logged_events = [] if events is None else events if isinstance(events, list) else read_event_log(events)
    histories, run = read_histories(data), BacktestRun(model, rules)
    positions = [position for position, history in enumerate(histories) if len(history)]
    if all(histories[position].times is not None for position in positions):
        positions.sort(key=lambda position: np.asarray(histories[position].microseconds)[0])
    total_row_count = sum(map(len, histories))
    scores: list[pd.DataFrame | None] = [None] * len(histories)
    for position in positions:
        scores[position] = run.process_history(
            histories[position], lambda count: progress(min(count / total_row_count, 1)), keep_scores=keep_scores
        )
    backtest = run.summarise(logged_events, lead_window, recovery_window, time_zone)
    return replace(backtest, scores=scores) if keep_scores else backtest


def compute_time_in_alarm(alarms: list[BacktestAlarm], row_mask: Bools) -> float | None:
    """Return the fraction of the rows in `row_mask` under at least one of `alarms`, or None if it has no rows."""
    is_in_alarm = np.zeros(len(row_mask), dtype=bool)
    for alarm in alarms:
        is_in_alarm[alarm.raised : alarm.stop] = True
    return float(is_in_alarm[row_mask].mean()) if row_mask.any() else None


def find_labelled_faults(model: Model, history: History, row_offset: int = 0) -> list[Failure]:
    """Return each segment of `history` whose label is not healthy for `model`, with `row_offset` added to its rows."""
    if history.labels is None:
        return []
    labels, faults = resolve_labels(history, model.settings, {}), []
    other_keys = get_healthy_keys(model.settings) | set(map(normalize_label, ("", UNKNOWN, NO_DATA, SHUT_DOWN)))
    for rows in find_segments(labels, find_run_starts(history, None)):
        if normalize_label(name := labels[rows.start]) not in other_keys:
            span = (row_offset + rows.start, row_offset + rows.stop)
            faults.append(
                Failure(name, None if history.times is None else history.times[rows.start], *span, span, span)
            )
    return faults
