"""The usual step of row assembly with little work: one complete sample that directly follows the last row.

It leaves the assembler exactly as `add_readings` and `close_rows` would, which a property test checks.
"""

import numpy as np

from plantmap.app.plant.sources.rows.assembly import SAMPLE_LOG_LENGTH, RowAssembler
from plantmap.app.plant.sources.rows.cadence import Cadence
from plantmap.app.plant.sources.rows.holding import TagStates
from plantmap.app.plant.sources.rows.readings import Readings
from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.kernels import compile_kernel


def close_next_sample(
    assembler: RowAssembler, readings: Readings, cadence: Cadence, now: float
) -> tuple[Ints, Floats] | None:
    """Return the row of `readings` as `close_rows` would. Return None, and change nothing, if that is not certain."""
    state = assembler.state
    if cadence.on_change or len(assembler.pending) or state.break_times or not state.closed_samples:
        return None
    if not _is_one_complete_sample(readings, cadence.required, assembler.tag_states):
        return None
    times = readings["time"][:1].copy()
    timestamp = times.item()
    samples = [*state.closed_samples, (timestamp, len(readings))]
    newest_time = max(state.newest_time, state.last_row_time)
    is_next = newest_time < timestamp <= state.closed_time + cadence.get_outage_threshold([])
    if not is_next or cadence.needs_alignment(samples):
        return None
    state.last_row_time = state.closed_time = state.newest_time = timestamp
    state.newest_arrival, state.closed_samples = now, samples[-SAMPLE_LOG_LENGTH:]
    return times, assembler.hold_values(readings, times, times, np.array([state.segment_start]), cadence)


@compile_kernel(nogil=False)
def _is_one_complete_sample(readings: Readings, required: Bools, tag_states: TagStates) -> bool:
    """Return whether `readings` share a time, have every `required` tag and none twice, and no tag lags."""
    is_present = np.zeros(len(required), np.bool_)
    for index in range(len(readings)):
        column = readings[index]["column"]
        if not 0 <= column < len(required) or is_present[column] or readings[index]["time"] != readings[0]["time"]:
            return False
        is_present[column] = True
    for column in range(len(required)):
        state = tag_states[column]
        if (required[column] and not is_present[column]) or state["late_count"] or state["lag_rows"]:
            return False
    return len(readings) > 0
