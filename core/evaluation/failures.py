"""Matches the alarms of a backtest to known failures. Positions are row indices, and a `stop` is exclusive."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from plantmap.core.common.errors import InputError
from plantmap.core.history import Question
from plantmap.core.io.event_log import LoggedEvent
from plantmap.core.io.parsing.vocabulary import SECONDS_PER_UNIT

_LATE_ROWS = 3  # a failure that is logged as an instant may raise its alarm this many rows later
_DEFAULT_WINDOW_ROWS = 1000
_ROUND_WINDOWS = (60, 600, 3600, 6 * 3600, 86400, 2 * 86400, 7 * 86400)  # seconds
_MAX_WINDOW_DAYS = 366
_SECONDS_PER_UNIT = SECONDS_PER_UNIT | {"day": 86400.0, "w": 604800.0, "week": 604800.0, "weeks": 604800.0}

type Duration = str | float | datetime.timedelta


class Outcome(StrEnum):
    DETECTED = "detected"
    STANDING = "already in alarm"  # not a detection: no new alarm was raised
    MISSED = "missed"
    NO_DATA = "no data"  # no row of its window was scored, so it is not counted


@dataclass(frozen=True)
class BacktestAlarm:
    kind: str
    state: str
    priority: str
    tags: str  # joined by |
    began: int  # the first abnormal row
    raised: int
    stop: int
    is_open: bool  # it had not cleared at the end of its run


@dataclass(frozen=True)
class Failure:
    """A logged or labelled failure, located in the rows of a backtest."""

    name: str
    start: pd.Timestamp | None  # None if the rows have no timestamps
    began: int
    stop: int
    window: tuple[int, int]  # a process alarm raised in these rows detects it
    unhealthy: tuple[int, int]  # these rows do not count towards false alarms
    is_logged: bool = False  # otherwise it is labelled in the history


@dataclass(frozen=True)
class FailureResult:
    failure: Failure
    outcome: Outcome
    alarm: BacktestAlarm | None = None  # the first that detects it
    lead_seconds: float | None = None  # from that alarm to the failure's start; negative if the alarm came later


def parse_duration(parameter: str, duration: Duration) -> float:
    """Return `duration`, which is a number of seconds or a text such as "7d" or "12 hours", in seconds."""
    seconds = np.nan
    if isinstance(duration, datetime.timedelta):
        seconds = duration.total_seconds()
    elif not isinstance(duration, str):
        seconds = duration
    elif match := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]*)", duration.strip().lower()):
        seconds = float(match[1]) and float(match[1]) * _SECONDS_PER_UNIT.get(match[2], np.nan)
    if not 0 <= seconds <= _MAX_WINDOW_DAYS * 86400:
        raise InputError(
            f"{parameter} must be a duration with its unit, such as 30min, 12h or 7d, "
            f"of at most {_MAX_WINDOW_DAYS} days, got {duration!r}."
        )
    return float(seconds)


def choose_lead_window(period: float | None) -> float:
    """Return the default lead window in seconds: about 1,000 rows of `period` seconds, and at most a week."""
    return next((size for size in _ROUND_WINDOWS if size >= _DEFAULT_WINDOW_ROWS * (period or 1)), _ROUND_WINDOWS[-1])


def locate_events(
    events: Sequence[LoggedEvent],
    times: pd.DatetimeIndex | None,
    lead_seconds: float,
    recovery_seconds: float,
    time_zone: str | datetime.tzinfo | None = None,
) -> list[Failure]:
    """Locate `events` among the rows at `times`. `time_zone` is that of whichever of the two states none.

    A window begins `lead_seconds` before its event, but not before the previous event's window has ended, so that one
    alarm cannot detect two successive failures. The rows until `recovery_seconds` after an event are not healthy.
    """
    if not events:
        return []
    if times is None or not times.is_monotonic_increasing:
        cause = "no timestamps" if times is None else "timestamps that repeat a period"
        raise InputError(f"An event log needs one history in time order, but these rows have {cause}.")
    lead, recovery = (pd.Timedelta(seconds=seconds).as_unit("us") for seconds in (lead_seconds, recovery_seconds))
    failures: list[Failure] = []
    for event in sorted(events, key=lambda event: event.start):
        start, end = (_convert_zone(time, times, time_zone) for time in (event.start, event.end))
        first, began = times.searchsorted([start - lead, start]).tolist()
        stop, recovered = times.searchsorted([end, end + recovery], side="right").tolist()
        # An event outside the rows, or in a long gap, has no rows after it that could count as late.
        is_covered = first < stop and times[0] <= end and start <= times[-1]
        earliest = max([first, *(earlier.window[1] for earlier in failures if earlier.window[1] <= began)])
        window = (earliest, min(stop + _LATE_ROWS, len(times))) if is_covered else (began, began)
        failures.append(Failure(event.name, start, began, stop, window, (first, max(recovered, window[1])), True))
    return failures


def _convert_zone(time: pd.Timestamp, times: pd.DatetimeIndex, time_zone: str | datetime.tzinfo | None) -> pd.Timestamp:
    if (time.tz is None) == (times.tz is None):
        return time
    if time_zone is None:
        zoned, local = ("history", "event log") if time.tz is None else ("event log", "history")
        raise Question(
            f"The {zoned} states its time zone, but the {local} does not.",
            "time_zone",
            cli_hint="Specify it with --time-zone, such as Europe/Berlin or UTC.",
        )
    if time.tz is None:
        return time.tz_localize(time_zone, ambiguous=True, nonexistent="shift_forward").tz_convert(times.tz)
    return time.tz_convert(time_zone).tz_localize(None)


def match_failure(
    failure: Failure, process_alarms: list[BacktestAlarm], times: pd.DatetimeIndex | None, *, is_scored: bool
) -> FailureResult:
    """Return the result for `failure`. `process_alarms` are in order of raising; `is_scored` is about its window."""
    first, stop = failure.window
    if alarm := next((alarm for alarm in process_alarms if first <= alarm.raised < stop), None):
        lead = None if times is None else (failure.start - times[alarm.raised]).total_seconds()
        return FailureResult(failure, Outcome.DETECTED, alarm, lead)
    if not is_scored:
        return FailureResult(failure, Outcome.NO_DATA)
    is_standing = any(alarm.raised < first and failure.began < alarm.stop for alarm in process_alarms)
    return FailureResult(failure, Outcome.STANDING if is_standing else Outcome.MISSED)
