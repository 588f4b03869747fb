"""Sample and hold, with a timeout for tags that stop arriving. The loops are compiled."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from plantmap.app.plant.sources.rows.readings import HEARTBEAT, Readings
from plantmap.app.plant.storage.database import EARLIEST, LATEST
from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.history import OUTAGE_PERIODS

# One record per tag. The byte layout is stored in the database. Times are in microseconds.
TAG_STATE = np.dtype(
    [
        ("time", "<i8"),  # Of the held reading.
        ("value", "<f8"),
        ("interval", "<i8"),  # Between the held reading and the one before.
        ("repeat_count", "<i8"),  # Consecutive unchanged readings at a regular interval.
        ("complete_count", "<i8"),  # Consecutive readings that were part of a complete sample.
        ("timeout", "<i8"),  # How long the value is held.
        ("expires", "<i8"),
        ("lag", "<i8"),  # How far the tag's readings arrive behind the unit's newest sample.
        ("late_count", "<i8"),  # Batches that have shown that lag.
        ("lag_rows", "<i8"),  # Rows until the lag is reset, unless another batch confirms it.
    ]
)
NEVER = EARLIEST - 1
MIN_REPEAT_COUNT = 2
MIN_COMPLETE_COUNT = 20

type TagStates = NDArray[np.void]


def create_tag_states(tag_count: int) -> TagStates:
    """Return the states of `tag_count` tags that have had no reading."""
    states = np.zeros(tag_count, TAG_STATE)
    states["time"], states["value"] = NEVER, np.nan
    return states


def remap_tag_states(states: TagStates, old_tags: Sequence[str], new_tags: Sequence[str]) -> TagStates:
    """Reorder `states` from `old_tags` to `new_tags`."""
    if tuple(old_tags) == tuple(new_tags):
        return states
    columns = {tag: column for column, tag in enumerate(old_tags)}
    return np.append(states, create_tag_states(1))[[columns.get(tag, -1) for tag in new_tags]]


def find_periodic_tags(states: TagStates) -> Bools:
    """Mark the tags that are sent whether or not they change, by the evidence that `hold_values` uses."""
    return (states["repeat_count"] >= MIN_REPEAT_COUNT) | (states["complete_count"] >= MIN_COMPLETE_COUNT)


@compile_kernel(nogil=False)  # It runs under the write lock, and must not wait to get the GIL back.
def summarize_samples(readings: Readings, required: Bools) -> tuple[Ints, Ints, Bools, Floats]:
    """Group time-ordered `readings` by time.

    Return each sample's time, tag count, whether it has every `required` tag, and its first arrival in seconds.
    """
    times, tag_counts = np.empty(len(readings), np.int64), np.zeros(len(readings), np.int64)
    required_counts, arrivals = np.zeros(len(readings), np.int64), np.full(len(readings), np.inf)
    count = 0
    for reading in readings:
        assert HEARTBEAT <= reading["column"] < len(required)
        if count == 0 or reading["time"] != times[count - 1]:
            times[count] = reading["time"]
            count += 1
        arrivals[count - 1] = min(arrivals[count - 1], reading["arrived"])
        if reading["column"] != HEARTBEAT:
            tag_counts[count - 1] += 1
            required_counts[count - 1] += required[reading["column"]]
    return times[:count], tag_counts[:count], required_counts[:count] == required.sum(), arrivals[:count]


@compile_kernel(nogil=False)
def hold_values(
    states: TagStates,
    readings: Readings,
    complete_times: Ints,
    row_times: Ints,
    segment_starts: Ints,
    period: int,
    max_hold: int,
    heartbeats_renew: bool,
) -> Floats:
    """Apply time-ordered `readings` to `states` in place, and return the values (rows, tags) held at `row_times`.

    No value is held across one of `segment_starts`, or for longer than `max_hold` microseconds. A `max_hold` of 0
    infers the timeout: a tag that is sent whether or not it changes expires after OUTAGE_PERIODS of its interval (at
    least `period`), and any other never does. The evidence is regular repeats of one value, or a long sequence of
    readings at `complete_times`. With `heartbeats_renew`, a heartbeat restarts every running timeout.
    """
    values = np.full((len(row_times), len(states)), np.nan)
    index = 0
    for row in range(len(row_times) + 1):
        row_time = row_times[row] if row < len(row_times) else LATEST
        while index < len(readings) and readings[index]["time"] <= row_time:
            time, column = readings[index]["time"], readings[index]["column"]
            assert HEARTBEAT <= column < len(states)
            if column != HEARTBEAT:
                position = np.searchsorted(complete_times, time)
                is_complete = position < len(complete_times) and complete_times[position] == time
                _update_tag(states[column], time, readings[index]["value"], is_complete, period, max_hold)
            elif heartbeats_renew:
                for state in states:
                    _renew_timeout(state, time)
            index += 1
        if row < len(row_times):
            segment_start = segment_starts[np.searchsorted(segment_starts, row_time, "right") - 1]
            for column in range(len(states)):
                if segment_start <= states[column]["time"] and row_time <= states[column]["expires"]:
                    values[row, column] = states[column]["value"]
    return values


@compile_kernel
def _update_tag(state: np.void, time: int, value: float, is_complete: bool, period: int, max_hold: int) -> None:
    if time <= state["time"]:
        return
    previous_interval = state["interval"]
    interval = time - state["time"] if state["time"] > EARLIEST else 0
    is_regular = max(interval, previous_interval) <= 2 * min(interval, previous_interval)
    repeat_count = (state["repeat_count"] * is_regular + 1) * (value == state["value"])
    complete_count = (state["complete_count"] + 1) * is_complete
    timeout = max_hold
    if max_hold == 0 and (repeat_count >= MIN_REPEAT_COUNT or complete_count >= MIN_COMPLETE_COUNT):
        timeout = OUTAGE_PERIODS * max(interval, previous_interval, period)
    state["time"], state["value"], state["interval"] = time, value, interval
    state["repeat_count"], state["complete_count"], state["timeout"] = repeat_count, complete_count, timeout
    state["expires"] = LATEST if timeout in (0, LATEST) else time + timeout


@compile_kernel
def _renew_timeout(state: np.void, time: int) -> None:
    expires = state["expires"]
    if time <= expires < LATEST:
        state["expires"] = max(expires, time + state["timeout"])
