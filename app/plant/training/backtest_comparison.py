"""Condenses the backtests of several versions on the same rows into one stored result."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from plantmap.app.plant.common.backtest_result import (
    AlarmRecord,
    BacktestMetrics,
    BacktestResult,
    FailureRecord,
    MissedAlarm,
    OutcomeRecord,
    VersionResult,
)
from plantmap.app.plant.training.row_times import Span, format_row_times
from plantmap.core.common.arrays import Bools
from plantmap.core.evaluation.backtest import Backtest, compute_time_in_alarm
from plantmap.core.evaluation.backtest_text import describe_training_rows
from plantmap.core.evaluation.failures import BacktestAlarm, Outcome
from plantmap.core.exploration.downsampling import build_span_mask, find_bucket_extremes
from plantmap.core.history import History

type Backtests = dict[int | None, Backtest]  # the tested version under None, then the others by number

TICK_COUNT = 6
_BUCKET_COUNT = 400


def compare_backtests(
    name: str,
    backtests: Backtests,
    active_version: int | None,
    normal_spans: Sequence[Span] = (),
    nuisance_spans: Sequence[Span] = (),
    notes: Sequence[str] = (),
) -> BacktestResult:
    """Return the result of `backtests` on the history `name`.

    An alarm of `active_version` counts as missed if no process alarm of the tested version overlaps it, unless it lies
    in the timestamps `normal_spans`, which were taught as normal, or `nuisance_spans`. An alarm that overlaps one in
    `normal_spans` is part of the taught episode, and is reported apart.
    """
    tested = backtests[None]
    row_count, active = len(tested.index), backtests.get(active_version) if active_version else None
    is_normal, is_nuisance = (_mask_rows(tested, spans) for spans in (normal_spans, nuisance_spans))
    active_alarms = active.process_alarms if active else []
    is_explained = _mask_alarms(tested.process_alarms, row_count) | is_normal | is_nuisance
    is_taught_episode = _mask_alarms([alarm for alarm in active_alarms if _overlaps(alarm, is_normal)], row_count)
    lost = [alarm for alarm in active_alarms if not _overlaps(alarm, is_explained)]

    results = {number: _build_version_result(backtest, is_normal, number) for number, backtest in backtests.items()}
    covered = [each for each in tested.failures if each.outcome != Outcome.NO_DATA]
    if uncovered_count := len(tested.failures) - len(covered):
        notes = [*notes, f"No data covers {uncovered_count:,} of the failures, so they are not counted."]
    warnings = [describe_training_rows(each, f"version {n}" if n else "this version") for n, each in backtests.items()]
    notes = [*notes, *filter(None, warnings)]
    ticks = np.linspace(0, row_count - 1, TICK_COUNT).astype(int).tolist()
    rows = {*ticks, *(each.failure.began for each in covered if each.failure.start is None)}
    for result in results.values():
        rows.update(result.row_indices, *((alarm.raised, alarm.stop - 1) for alarm in result.alarms))
    times = dict(zip(map(str, rows), _format_times(tested.times, row_count, list(rows)), strict=True))
    failures = [
        FailureRecord(
            state=each.failure.name,
            began=each.failure.began,
            stop=each.failure.stop,
            missed=each.outcome != Outcome.DETECTED,
            start=_format_times(pd.DatetimeIndex([start]), 1, [0])[0]
            if (start := each.failure.start)
            else times[str(each.failure.began)],
        )
        for each in covered
    ]
    for number, backtest in backtests.items():
        # By position, because versions may disagree on which labels are faults and on which rows they can score.
        by_rows = {(each.failure.began, each.failure.stop, each.failure.name): each for each in backtest.failures}
        for failure in failures:
            found = by_rows.get((failure.began, failure.stop, failure.state))
            results[number].outcomes.append(
                OutcomeRecord(
                    outcome=found.outcome if found else Outcome.NO_DATA,
                    lead_seconds=found.lead_seconds if found else None,
                    tags=found.alarm.tags if found and found.alarm else "",
                )
            )
    return BacktestResult(
        name=name,
        row_count=row_count,
        ticks=ticks,
        times=times,
        tested=results.pop(None),
        active=results.pop(active_version, None),
        others=list(results.values()),
        missed_alarms=[_describe_lost_alarm(each, times) for each in lost if not _overlaps(each, is_taught_episode)],
        episode_alarms=[_describe_lost_alarm(each, times) for each in lost if _overlaps(each, is_taught_episode)],
        failures=failures,
        lead_window=tested.lead_window if any(each.failure.is_logged for each in covered) else None,
        note=" ".join(notes),
    )


def _mask_alarms(alarms: list[BacktestAlarm], row_count: int) -> Bools:
    return build_span_mask([[alarm.began, alarm.stop] for alarm in alarms], row_count)


def _overlaps(alarm: BacktestAlarm, row_mask: Bools) -> bool:
    return bool(row_mask[alarm.began : alarm.stop].any())


def _mask_rows(backtest: Backtest, spans: Sequence[Span]) -> Bools:
    timestamps = np.empty(0) if backtest.times is None else backtest.times.asi8
    return build_span_mask(
        [timestamps.searchsorted([first, last + 1]).tolist() for first, last in spans], len(backtest.index)
    )


def _format_times(times: pd.DatetimeIndex | None, row_count: int, rows: list[int]) -> list[str]:
    return format_row_times(History(np.empty((row_count, 0)), (), times), rows)


def _describe_lost_alarm(alarm: BacktestAlarm, times: dict[str, str]) -> MissedAlarm:
    return MissedAlarm(state=alarm.state, location=f"{times[str(alarm.raised)]} ({alarm.stop - alarm.raised:,} rows)")


def _build_version_result(backtest: Backtest, is_normal: Bools, version: int | None) -> VersionResult:
    row_indices, index = find_bucket_extremes(backtest.index, _BUCKET_COUNT)
    return VersionResult(
        alarms=[AlarmRecord.model_validate(alarm, from_attributes=True) for alarm in backtest.alarms],
        row_indices=row_indices.tolist(),
        index=[round(value, 3) if np.isfinite(value) else None for value in index.tolist()],
        alarmed_when_normal=compute_time_in_alarm(backtest.process_alarms, is_normal),
        version=version,
        metrics=BacktestMetrics.model_validate(backtest, from_attributes=True),
    )
