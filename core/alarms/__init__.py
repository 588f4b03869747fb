"""Conversion of scores to alarms."""

from plantmap.core.alarms.episodes import alarm_episodes, merge_alarm_events
from plantmap.core.alarms.events import (
    CHANGE,
    CLEARED,
    CONNECTION,
    DRIFT,
    LIMIT,
    PROCESS,
    RAISED,
    SENSOR,
    SENSOR_FAULT,
    SHUTDOWN,
    UPDATED,
    WIDENED,
    AlarmEvent,
)
from plantmap.core.alarms.rules import PRIORITIES, AlarmRules
from plantmap.core.alarms.state_machine import AlarmStateMachine

__all__ = [
    "CHANGE",
    "CLEARED",
    "CONNECTION",
    "DRIFT",
    "LIMIT",
    "PRIORITIES",
    "PROCESS",
    "RAISED",
    "SENSOR",
    "SENSOR_FAULT",
    "SHUTDOWN",
    "UPDATED",
    "WIDENED",
    "AlarmEvent",
    "AlarmRules",
    "AlarmStateMachine",
    "alarm_episodes",
    "merge_alarm_events",
]
