"""Notifies every destination when Plantmap itself stops monitoring, and when it recovers.

The state is in memory, because one of the failures to report is a full disk.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from plantmap.app.plant.notifications.delivery import list_destinations
from plantmap.app.plant.storage.workspace import Workspace

ON_DELAY_SECONDS, OFF_DELAY_SECONDS = 20, 120  # a condition must last this long to be reported, or to be withdrawn
RETRY_SECONDS = 30


class PlantError(NamedTuple):
    """An error that affects every unit."""

    condition: str  # identifies the error, while figures in `message` may change
    message: str


class Watchdog:
    def __init__(self, workspace: Workspace, find_error: Callable[[], PlantError | None]) -> None:
        self._workspace, self._find_error = workspace, find_error
        self._reported_conditions: dict[int, str | None] = {}  # by route id
        self._last_healthy_time = self._last_error_time = time.monotonic()
        self._next_attempt_time = 0.0

    def report_changes(self) -> None:
        """Send the present condition to each destination that has not received it yet."""
        error, now = self._find_error(), time.monotonic()
        if error:
            self._last_error_time = now
            is_confirmed = now - self._last_healthy_time >= ON_DELAY_SECONDS
        else:
            self._last_healthy_time = now
            is_confirmed = now - self._last_error_time >= OFF_DELAY_SECONDS
        if not is_confirmed or now < self._next_attempt_time:
            return
        condition = error.condition if error else None
        notice = ("failed", error.message) if error else ("recovered", "Plantmap is working normally again.")
        for destination in list_destinations(self._workspace):
            if self._reported_conditions.get(destination.route_id) != condition:
                self._next_attempt_time = now + RETRY_SECONDS
                if destination.send_notice(*notice) is None:
                    self._reported_conditions[destination.route_id] = condition
