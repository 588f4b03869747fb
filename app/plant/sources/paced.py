"""The base class of sources that deliver samples at a chosen speed, with timestamps of their own."""

import time
from collections.abc import Iterator

from plantmap.app.plant.sources.base import MIN_STALE_TIMEOUT, Feed, Source
from plantmap.app.plant.storage.units import Unit
from plantmap.core.history.segments import MAX_GAP_PERIODS
from plantmap.core.model.model import Model

SPEEDS = (1, 3, 10, 30, 100)  # Samples per second.
DEFAULT_SPEED = 3
TICK_SECONDS = 0.25
MAX_CATCH_UP_SECONDS = 2.0  # A computer that was suspended does not catch up.
RUN_BREAK_PERIODS = 2 * MAX_GAP_PERIODS  # Long enough that no lag or moving average spans two runs.


def get_speed(unit: Unit) -> int:
    return unit.controls.get("speed", DEFAULT_SPEED)


class PacedSource(Source):
    def get_stale_timeout(self, unit: Unit, model: Model) -> float:
        return MIN_STALE_TIMEOUT


def iterate_ticks(feed: Feed) -> Iterator[tuple[Unit, int]]:
    """Yield the unit with its current controls, and the number of samples that are due, until `feed` stops."""
    due_count, previous_tick = 1.0, time.monotonic()
    while not feed.stopping.is_set():
        unit, now = feed.get_current_unit(), time.monotonic()
        due_count += min(now - previous_tick, MAX_CATCH_UP_SECONDS) * get_speed(unit)
        previous_tick = now
        if due_count >= 1:
            yield unit, int(due_count)
            due_count %= 1
        feed.stopping.wait(TICK_SECONDS)


def get_run_start(feed: Feed, requested_time: int, period: float) -> int:
    """Return `requested_time` (microseconds), or a run break of `period` seconds after the newest row if later."""
    newest = feed.workspace.samples.get_latest_arrival(feed.unit)
    return max(requested_time, newest.time + round(RUN_BREAK_PERIODS * period * 1e6)) if newest else requested_time
