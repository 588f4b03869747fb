"""Adjust a fitted monitor to the alarm budget, by running it over its own history."""

from dataclasses import replace

import numpy as np

from plantmap.core.common.arrays import Ints
from plantmap.core.monitoring.fit import MONTH, MonitorHistory, fit_monitor
from plantmap.core.monitoring.monitor import Monitor, MonitoredBlock
from plantmap.core.monitoring.options import MonitorOptions
from plantmap.core.monitoring.slots import MAX_DELAY

LONGER_DELAYS = (8, 12)  # rows; tried in turn until the history meets the alarm budget
LIMIT_SCALES = (0.7, 0.5)  # tried in turn while the history raises no alarm


def find_opening_rows(open_slots: Ints) -> Ints:
    """Return the rows on which a slot opens."""
    return np.flatnonzero(open_slots & ~np.concatenate(([0], open_slots[:-1])))


def run_monitor(monitor: Monitor, history: MonitorHistory) -> MonitoredBlock:
    """Monitor `history` from the trained baseline."""
    return monitor.monitor_block(history.rows, history.detector_index, monitor.create_state())


def calibrate_monitor(monitor: Monitor, history: MonitorHistory, options: MonitorOptions) -> Monitor:
    """Lengthen the delays if `history` raises more alarms than the budget allows, or tighten the limits if none.

    Only a history in which the budget allows an alarm is long enough to show that the limits are too wide.
    """
    if not options.period:
        return monitor
    allowed_count = options.alarm_budget * len(history.rows) * options.period / MONTH
    block = run_monitor(monitor, history)
    if allowed_count >= 1 and not block.open_slots.any():
        return _tighten_limits(monitor, history, options)
    for delay in LONGER_DELAYS:
        if len(rows := find_opening_rows(block.open_slots)) <= max(round(allowed_count), 1):
            break
        monitor = _lengthen_delays(monitor, delay, np.abs(block.deviation[rows]).argmax(axis=1))
        block = run_monitor(monitor, history) if delay < LONGER_DELAYS[-1] else block
    return monitor


def _tighten_limits(monitor: Monitor, history: MonitorHistory, options: MonitorOptions) -> Monitor:
    """Refit `monitor` with the smallest of `LIMIT_SCALES` at which `history` raises no alarm."""
    for scale in LIMIT_SCALES:
        if run_monitor(tighter := fit_monitor(history, options, scale), history).open_slots.any():
            break
        monitor = tighter
    return monitor


def _lengthen_delays(monitor: Monitor, delay: int, lead_tags: Ints) -> Monitor:
    """Give all signals the shortest delay `delay`, and twice that to the `lead_tags` of the false alarms."""
    unit_parameters, parameters = monitor.unit_parameters.copy(), monitor.signal_parameters.copy()
    is_lead = np.isin(np.arange(len(monitor.regression)), lead_tags)
    parameters["min_delay"] = np.where(np.tile(is_lead, 2), min(2 * delay, MAX_DELAY), delay)
    unit_parameters["min_delay"] = 2 * delay  # the detector's averages prolong a transient
    unit_parameters["detector_delay"] = np.maximum(unit_parameters["detector_delay"], 3 * delay)
    return replace(monitor, unit_parameters=unit_parameters, signal_parameters=parameters)
