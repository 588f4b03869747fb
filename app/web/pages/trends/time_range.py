"""The range of time that Trends shows, and its form in the address."""

import time
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, Self

from plantmap.app.plant.common.clock import MICROSECONDS_PER_SECOND, parse_time
from plantmap.app.plant.common.formatting import format_datetime
from plantmap.app.plant.common.scores import drop_distant_scores
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.trends.rollup_builder import get_period
from plantmap.app.web.components.spans import DAY, SPANS
from plantmap.app.web.components.tag_links import format_address_time
from plantmap.core.common.errors import InputError

WHOLE_HISTORY = "all"
DEFAULT_ROWS = 400
ROWS_BEFORE_ALARM, ROWS_AFTER_ALARM = 240, 120
MIN_LENGTH = MICROSECONDS_PER_SECOND
MIN_TIME, MAX_TIME = -100 * 365 * DAY, 250 * 365 * DAY  # about the years 1870 and 2220


@dataclass(frozen=True)
class TimeRange:
    """Either a `span` that follows the newest sample, or the fixed times `start` to `end`, in microseconds."""

    span: str | None = None  # a key of SPANS, or WHOLE_HISTORY
    start: int = 0
    end: int = 0
    alarm_id: int | None = None  # the alarm whose episode is examined

    @classmethod
    def from_times(cls, start: int, end: int, alarm_id: int | None = None) -> Self:
        start = min(max(start, MIN_TIME), MAX_TIME)
        return cls(None, start, min(max(end, start + MIN_LENGTH), MAX_TIME + MIN_LENGTH), alarm_id)

    def resolve(self, workspace: Workspace, unit: Unit) -> tuple[int, int]:
        """Return the first and last time to show for `unit`."""
        if self.span is None:
            return self.start, self.end
        now = time.time_ns() // 1000
        first, newest = workspace.state_intervals.get_time_span(unit) or (now, now)
        length = max(newest - first, MIN_LENGTH) if self.span == WHOLE_HISTORY else SPANS[self.span].length
        # A unit that has stopped sending shows that gap, unless the gap would fill the span.
        end = now if 0 < now - newest < length and self.span != WHOLE_HISTORY else newest
        return end - length, end

    def to_parameters(self) -> dict[str, Any]:
        start, end = (None if self.span else format_address_time(bound) for bound in (self.start, self.end))
        return {"span": self.span, "from": start, "to": end, "alarm": self.alarm_id, "time": None}


def get_default_range(workspace: Workspace, unit: Unit) -> TimeRange:
    """Return the shortest span that holds `DEFAULT_ROWS` rows of `unit`."""
    length = DEFAULT_ROWS * get_period(workspace.versions.load_model(unit))
    return TimeRange(next((key for key, span in SPANS.items() if span.length >= length), WHOLE_HISTORY))


def get_alarm_range(workspace: Workspace, unit: Unit, alarm_id: int) -> TimeRange:
    """Return the range around the start of the alarm `alarm_id` of `unit`."""
    if (alarm := workspace.alarms.find(alarm_id)) is None or alarm.unit != unit.id:
        raise InputError(f"{unit.name} has no alarm {alarm_id}.")
    # Counted in rows, so that it suits any cadence, and reaches across a short gap.
    before = workspace.scores.read_last(unit, ROWS_BEFORE_ALARM, end=alarm.began)
    after = workspace.scores.read_first(unit, ROWS_AFTER_ALARM, start=alarm.raised)
    before = drop_distant_scores(before, alarm.began, ROWS_BEFORE_ALARM)
    after = drop_distant_scores(after, alarm.raised, ROWS_AFTER_ALARM)
    return TimeRange.from_times(
        before[0]["time"] if before else alarm.began, after[-1]["time"] if after else alarm.raised, alarm_id
    )


def parse_range(workspace: Workspace, unit: Unit, parameters: dict[str, str]) -> TimeRange:
    """Return the range that the address's `parameters` select for `unit`. Raise InputError for an invalid one."""
    alarm_range = None
    if alarm_text := parameters.get("alarm"):
        if not alarm_text.isdecimal() or len(alarm_text) > 18:
            raise InputError(f"alarm must be an alarm's number, got {alarm_text[:40]!r}.")
        alarm_range = get_alarm_range(workspace, unit, int(alarm_text))
    if "from" in parameters or "to" in parameters:
        bounds = workspace.state_intervals.get_time_span(unit) or (0, 0)
        start, end = parse_bounds(parameters.get("from"), parameters.get("to"), bounds)
        return TimeRange.from_times(start, end, alarm_range.alarm_id if alarm_range else None)
    if span := parameters.get("span"):
        if span not in (*SPANS, WHOLE_HISTORY):
            raise InputError(f"span must be one of {', '.join(SPANS)} or {WHOLE_HISTORY}, got {span[:40]!r}.")
        return TimeRange(span)
    if alarm_range is None and "time" in parameters:
        centre, period = parse_time(parameters["time"]), get_period(workspace.versions.load_model(unit))
        return TimeRange.from_times(centre - ROWS_BEFORE_ALARM * period, centre + ROWS_AFTER_ALARM * period)
    return alarm_range or get_default_range(workspace, unit)


def parse_bounds(start_text: str | None, end_text: str | None, defaults: tuple[int, int]) -> tuple[int, int]:
    """Parse the two ends of a range. A blank one takes its value in `defaults`, and a date alone includes that day."""
    start = parse_time(start_text) if start_text and start_text.strip() else defaults[0]
    end = _parse_end(end_text.strip()) if end_text and end_text.strip() else defaults[1]
    if not MIN_TIME <= min(start, end) <= max(start, end) <= MAX_TIME:
        raise InputError("From and To must be in the years 1871 to 2218.")
    if end <= start:
        raise InputError(f"To ({format_datetime(end)}) must be after From ({format_datetime(start)}).")
    return start, end


def _parse_end(text: str) -> int:
    try:
        return parse_time(str(date.fromisoformat(text) + timedelta(days=1))) - 1
    except ValueError, OverflowError:
        return parse_time(text)
