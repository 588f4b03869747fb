"""Alarm kinds, and the events that change an alarm."""

from typing import Any, NamedTuple

PROCESS, SENSOR, CONNECTION, SHUTDOWN, DRIFT = "process", "sensor", "connection", "shutdown", "drift"
LIMIT, CHANGE = "limit", "change"  # a limit rule is violated; a tag that was constant in training has changed
RAISED, UPDATED, WIDENED, CLEARED = "raised", "updated", "widened", "cleared"
SENSOR_FAULT, CONSTANT_CHANGED = "sensor fault", "constant tag changed"


class AlarmEvent(NamedTuple):
    change: str  # raised, updated, widened (a further sensor or unit has failed, or tag has drifted) or cleared
    kind: str
    time: Any
    began: Any  # the episode's first row, before the on-delay
    state: str
    tags: str  # the suspects, failed sensors, drifted tags, or other units that lost their data, joined by "|"
    priority: str = "high"
    key: int = 0  # distinguishes overlapping alarms of one kind; 0 unless it was raised under another
    peak_index: float | None = None  # the highest index of a process alarm so far
