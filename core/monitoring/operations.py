"""An engineer's changes to the current baseline of a stream."""

from collections.abc import Collection

import numpy as np

from plantmap.core.common.arrays import Floats, Ints, Records
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.monitoring.adaptation import RELEARN_ROWS, accept_tag, end_shift, find_drift
from plantmap.core.monitoring.monitor import Monitor, MonitorState
from plantmap.core.monitoring.records import BASELINE_FIELDS, UNIT_BASELINE_FIELDS

_ACCEPT_SWEEPS = 20  # accepting one tag moves the residuals of the others, so several tags are solved by iteration


def accept_tags(monitor: Monitor, state: MonitorState, tag_indices: Collection[int]) -> None:
    """End the shift and the drift of the monitored tags at `tag_indices`."""
    _accept_tags(np.array(list(tag_indices)), monitor.regression, monitor.signal_parameters, state.unit, state.signals)


@compile_kernel(allocates=False)
def _accept_tags(tag_indices: Ints, regression: Floats, parameters: Records, unit: Records, signals: Records) -> None:
    for _ in range(_ACCEPT_SWEEPS):
        for tag in tag_indices:
            accept_tag(tag, regression, signals)
    is_shifted = False
    for signal in signals:
        is_shifted |= signal.leads_shift > 0
        if len(tag_indices) == len(regression):
            signal.accepted_level = signal.level
    if not is_shifted:
        end_shift(unit[0], signals)
    find_drift(0, regression, parameters, signals)


def start_relearning(monitor: Monitor, state: MonitorState, tag_indices: Collection[int]) -> None:
    """Let the monitored tags at `tag_indices` take their level from the next `RELEARN_ROWS` rows."""
    accept_tags(monitor, state, tag_indices)
    state.signals["relearn_rows"].reshape(2, -1)[:, list(tag_indices)] = RELEARN_ROWS
    state.unit["relearn_rows"] = RELEARN_ROWS


def restore_baseline(state: MonitorState, snapshot: MonitorState) -> None:
    """Give `state` the current baseline of `snapshot`. Its open deviations stay."""
    for field in ("filtered", "step_reference"):
        state.signals[field] += state.signals["level"] - snapshot.signals["level"]
    for field, _ in BASELINE_FIELDS:
        state.signals[field] = snapshot.signals[field]
    for field, _ in UNIT_BASELINE_FIELDS:
        state.unit[field] = snapshot.unit[field]
    state.weights = snapshot.weights


def get_drift_offsets(monitor: Monitor, state: MonitorState) -> Floats:
    """Return each monitored tag's standardised offset from its trained or last accepted level."""
    return state.signals["drift_offset"][: len(monitor.gains)] / monitor.gains
