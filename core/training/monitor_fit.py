"""Training of the monitor, and its validation forward in time."""

from dataclasses import dataclass

import numpy as np

from plantmap.core.classifiers.base import LabelledSamples
from plantmap.core.common.errors import InputError
from plantmap.core.monitoring.calibration import calibrate_monitor, find_opening_rows, run_monitor
from plantmap.core.monitoring.fit import MONTH, MonitorHistory, fit_monitor
from plantmap.core.monitoring.monitor import Monitor
from plantmap.core.monitoring.options import MonitorOptions, build_monitor_options
from plantmap.core.settings import Settings
from plantmap.core.training.baseline_fit import BaselineFit
from plantmap.core.training.dataset import TrainingSet


@dataclass(frozen=True)
class AlarmForecast:
    """What a monitor that was fitted on the first half of the healthy rows did on the second half."""

    alarm_count: int
    row_count: int
    time_in_alarm: float  # a share of the rows
    false_alarms_per_month: float | None  # None without times


def require_known_tags(settings: Settings, tags: tuple[str, ...]) -> None:
    """Raise `InputError` unless `inputs` and `min_deviation` name only `tags`, and leave a tag to watch."""
    for parameter, names in (("inputs", settings.inputs), ("min_deviation", settings.min_deviation)):
        if unknown := [name for name in names if name not in tags]:
            raise InputError(f"{parameter} names {unknown[0]!r}, which is not a tag of the history.")
    if set(tags) <= set(settings.inputs):
        raise InputError("inputs names every tag, which leaves none to watch.")


def train_monitor(
    training: TrainingSet, fit: BaselineFit, samples: LabelledSamples, settings: Settings
) -> tuple[Monitor, AlarmForecast]:
    """Fit the monitor on the healthy rows of `samples`, and predict its false alarms."""
    modes = np.full(len(training.values), -1)
    modes[fit.kept_rows] = fit.normal.modes
    health = fit.baseline.sensor_health
    readings = health.validate_readings(training.values, training.starts, health.create_state()).usable
    history = MonitorHistory(samples.rows, fit.baseline.standardise(readings), samples.index, modes)
    history = history[training.healthy] if training.faults else history
    options = build_monitor_options(settings, training.period, fit.baseline, fit.normal)
    return calibrate_monitor(fit_monitor(history, options), history, options), _validate_forward(history, options)


def _validate_forward(history: MonitorHistory, options: MonitorOptions) -> AlarmForecast:
    split = np.flatnonzero(history.is_clean)[history.is_clean.sum() // 2]
    past, future = history[:split], history[split:]
    monitor = calibrate_monitor(fit_monitor(past, options), past, options)
    open_slots = run_monitor(monitor, future).open_slots
    alarm_count, rate = len(find_opening_rows(open_slots)), None
    if options.period:
        months = len(open_slots) * options.period / MONTH
        # No alarm in a short span does not show that the rate is below the budget.
        rate = alarm_count / months if alarm_count else 1 / (2 * months + 1 / options.alarm_budget)
    return AlarmForecast(alarm_count, len(open_slots), float(np.mean(open_slots > 0)), rate)
