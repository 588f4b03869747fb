"""Fit the monitor: its regressions and limits, and time scales and delays that suit the period."""

from dataclasses import dataclass

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints, Records
from plantmap.core.history.segments import subsample_evenly
from plantmap.core.monitoring.adaptation import DETECTOR_QUANTILE, NOISE_QUANTILE
from plantmap.core.monitoring.deviations import FILTER_HALF_LIFE, STEP_HALF_LIFE
from plantmap.core.monitoring.monitor import Monitor, MonitorState
from plantmap.core.monitoring.options import MonitorOptions
from plantmap.core.monitoring.records import (
    SIGNAL_PARAMETERS,
    SIGNAL_STATE,
    SLOT_COUNT,
    SLOT_STATE,
    UNIT_PARAMETERS,
    UNIT_STATE,
)
from plantmap.core.preprocessing.ewma import Ewma
from plantmap.core.preprocessing.feature_block import FeatureBlock
from plantmap.core.preprocessing.modes import compute_mode_centres
from plantmap.core.preprocessing.precision import compute_precision
from plantmap.core.preprocessing.residual_fit import compute_autocorrelation

HOUR, DAY, MONTH = 3600.0, 86_400.0, 30 * 86_400.0  # seconds
RIDGE = 0.05
NEIGHBOUR_COUNT = 8
MAX_SCALE_GROWTH = 5.0  # how far rows and spikes that cleaning excluded may raise a tag's standard deviation
# Limits, as multiples of the 95% quantile, and their floors in standard deviations of the tag.
LEVEL_FACTOR, RESIDUAL_FLOOR, VALUE_FLOOR = 5.0, 1.6, 6.0
STEP_FACTOR, STEP_FLOOR = 3.6, 1.9
DRIFT_FACTOR, MAX_DRIFT_FLOOR = 2.0, 3.0
MODE_MARGIN = 1.5  # limits are at least this multiple of a signal's range over the operating modes
WANDER_EXPONENT = 5
MIN_DETECTOR_QUANTILE = 0.85
MIN_HALF_LIFE = 100  # rows
MIN_HOLD_ROWS, HOLD_ROWS_WITHOUT_TIMES = 50, 1000
MIN_DELAY = 5  # rows
MAX_DETECTOR_DELAY = HOUR / 2
DELAY_FACTOR = 0.3
MAX_QUANTILE_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class MonitorHistory:
    """Rows that are labelled healthy, in time order."""

    rows: FeatureBlock
    readings: Floats  # standardised, with their spikes; NaN where missing
    detector_index: Floats  # from models that were not fitted on the row
    modes: Ints  # -1 for rows that cleaning excluded; they show what the plant does, but are not fitted

    @property
    def is_clean(self) -> Bools:
        return self.modes >= 0

    def __getitem__(self, rows: slice | Bools) -> MonitorHistory:
        return MonitorHistory(self.rows[rows], self.readings[rows], self.detector_index[rows], self.modes[rows])


def fit_monitor(history: MonitorHistory, options: MonitorOptions, limit_scale: float = 1.0) -> Monitor:
    """Fit a monitor on `history`, with the shortest delays. A `limit_scale` below 1 tightens the residuals' limits."""
    z, modes = history.rows.z[history.is_clean], history.modes[history.is_clean]
    readings = np.where(np.isnan(history.readings), history.rows.z, history.readings)
    scale = np.maximum(np.minimum(readings.std(axis=0), MAX_SCALE_GROWTH * z.std(axis=0)), 1e-3)
    z, min_deviations = z / scale, options.min_deviations / scale
    is_input = np.isinf(min_deviations)
    # A tolerated deviation counts as noise, so that other tags' regressions do not depend on it.
    tolerated = np.where(is_input, 0, min_deviations)
    covariance = np.atleast_2d(np.cov(z.T, bias=True))
    precision = compute_precision(covariance, RIDGE + tolerated**2)
    regression = precision / precision.diagonal()
    values = np.hstack([z @ regression, z])
    unit_parameters = _derive_unit_parameters(history, z, values[:, : len(scale)], options)

    signals, parameters = np.zeros(values.shape[1], SIGNAL_STATE), np.zeros(values.shape[1], SIGNAL_PARAMETERS)
    signals["level"] = signals["accepted_level"] = parameters["trained_level"] = values.mean(axis=0)
    level_range = _measure_noise(values - signals["level"], unit_parameters["level_rate"][0], signals)
    parameters["trained_noise"] = signals["accepted_noise"] = signals["level_noise"]
    parameters["detector_shift"] = 1.75 * signals["level_noise"] * np.tile(options.widening, 2)
    parameters["gain"], parameters["min_delay"] = np.tile(1 / scale, 2), MIN_DELAY
    parameters["detector_noise"] = np.tile(options.detector_noise / scale, 2)
    parameters["min_deviation"] = np.concatenate([tolerated, np.where(is_input, np.inf, 0)])
    _set_limits(parameters, signals, level_range, unit_parameters["detector_limit"][0], limit_scale, options)
    min_limits = np.maximum(min_deviations, (np.abs(regression) * tolerated[:, None]).max(axis=0))
    mode_ranges = np.ptp(compute_mode_centres(values, modes), axis=0)
    min_limits = np.maximum(np.tile(np.minimum(min_limits, 1e30), 2), MODE_MARGIN * mode_ranges)
    for field in ("level_floor", "step_floor", "drift_limit"):
        parameters[field] = np.maximum(parameters[field], min_limits)

    unit = np.zeros(1, UNIT_STATE)
    unit["detector_quantile"] = 0.95 * unit_parameters["detector_quantile"]
    neighbours = _select_neighbours(precision)
    state = MonitorState(unit, signals, np.zeros(SLOT_COUNT, SLOT_STATE), np.zeros(neighbours.shape))
    return Monitor(regression, neighbours, unit_parameters, parameters, state)


def _derive_unit_parameters(history: MonitorHistory, z: Floats, residuals: Floats, options: MonitorOptions) -> Records:
    amplitude, period = np.sqrt(history.detector_index[history.is_clean]), options.period
    signals_decide = options.is_adaptive and options.uses_default_detector
    wander = _measure_wander(z, amplitude, period) if signals_decide else 1.0
    hold_rows = max(round(DAY / period), MIN_HOLD_ROWS) if period else HOLD_ROWS_WITHOUT_TIMES
    half_life = max(min(hold_rows, len(amplitude)) / wander, MIN_HALF_LIFE)

    quantile = max(np.quantile(amplitude, DETECTOR_QUANTILE), MIN_DETECTOR_QUANTILE)

    unit = np.zeros(1, UNIT_PARAMETERS)
    unit["level_rate"] = 1 - 0.5 ** (1 / half_life) if options.is_adaptive else 0
    unit["hold_rows"] = hold_rows if options.is_adaptive else 0
    unit["drift_delay"] = max(min(hold_rows, len(amplitude)) / 2 - half_life, 0)
    unit["detector_limit"], unit["detector_quantile"] = wander, quantile
    unit["detector_delay"], unit["min_delay"] = _derive_detector_delay(residuals, options), MIN_DELAY
    unit["off_delay"] = np.clip(HOUR / period, 3, 15) if period else 15
    unit["signals_decide"], unit["has_min_deviations"] = signals_decide, options.min_deviations.any()
    return unit


def _measure_wander(z: Floats, amplitude: Floats, period: float | None) -> float:
    """Return the factor, 1 for a stationary plant, by which the detector's limit must widen to last for months.

    The `amplitude` of a stationary plant's index has a short tail. A long tail means that the plant will go much
    further outside its history, above all if relations fitted on the first half of `z` are offset in the second.
    """
    from scipy.ndimage import uniform_filter1d

    median, tail = np.quantile(amplitude, [0.5, 0.99]) + 1e-9
    if tail / median <= 1.35:
        return 1.0
    z = z[subsample_evenly(np.arange(len(z)), MAX_QUANTILE_ROWS, 200)]
    past = z[: len(z) // 2]
    residuals = (z - past.mean(axis=0)) @ compute_precision(np.atleast_2d(np.cov(past.T)), RIDGE)
    offsets = np.quantile(np.abs(uniform_filter1d(residuals[len(past) :], 31, axis=0)), 0.95, axis=0)
    max_offset = (offsets / (residuals[: len(past)].std(axis=0) + 1e-9)).max()
    stationary_ratio = np.interp(max_offset, [1.3, 1.8], [1.85, 1.35])
    # In less than a day, the tail comes from transients. Rows without times count as 10 s.
    exponent = WANDER_EXPONENT * np.interp(len(amplitude) * (period or 10) / DAY, [0.7, 1], [0, 1])
    return min(max(tail / median / stationary_ratio, 1) ** exponent, 1e3)


def _derive_detector_delay(residuals: Floats, options: MonitorOptions) -> float:
    """Return a delay that outlasts chance excursions of the index for as many rows as the alarm budget requires.

    An excursion's length is roughly exponential, on the scale of the slowest residual's autocorrelation time.
    """
    if not options.period or MAX_DETECTOR_DELAY / options.period <= 2 * MIN_DELAY:
        return 2 * MIN_DELAY
    residuals = residuals[-2 * MAX_QUANTILE_ROWS :]
    correlation = compute_autocorrelation(residuals, len(residuals) // 4)
    correlation_rows = 1 + (correlation * np.logical_and.accumulate(correlation > 0.05)).sum(axis=0).max()
    delay = DELAY_FACTOR * correlation_rows * np.log1p(MONTH / options.period / options.alarm_budget / correlation_rows)
    return max(min(delay, MAX_DETECTOR_DELAY / options.period), 2 * MIN_DELAY)


def _measure_noise(centred: Floats, level_rate: float, signals: Records) -> Floats:
    """Set the signals' noise quantiles as the running monitor would find them. Return the range of each level."""
    centred = centred[subsample_evenly(np.arange(len(centred)), MAX_QUANTILE_ROWS, MAX_QUANTILE_ROWS // 5)]

    def compute_average(values: Floats, half_life: float) -> Floats:
        starts = np.zeros(len(values), dtype=bool)
        average = Ewma.from_half_life(half_life, np.zeros(values.shape[1]))
        return average.filter_in_place(values.copy(), starts, average.create_state())

    levels = compute_average(centred, -1 / np.log2(1 - level_rate) if level_rate else np.inf)
    filtered = compute_average(centred - levels, FILTER_HALF_LIFE)
    steps = filtered[1:] - compute_average(filtered, STEP_HALF_LIFE)[:-1]
    for field, deviations in (("level_noise", filtered), ("step_noise", steps)):
        signals[field] = np.quantile(np.abs(deviations.T, order="C"), NOISE_QUANTILE, axis=1) + 1e-3
    return np.abs(levels).max(axis=0)


def _set_limits(
    parameters: Records, signals: Records, level_range: Floats, wander: float, scale: float, options: MonitorOptions
) -> None:
    """Set factors and floors. The floors apply in full only to a plant that wanders.

    `scale` multiplies the residuals' factors. Their floors guard against seasons that the history does not show, so
    they take only its square root.
    """
    tag_count = len(signals) // 2
    # A Gaussian limit that holds for n rows grows as sqrt(log n). The constants suit a month at one row a minute.
    budget_rows = MONTH / (options.period or 60) / options.alarm_budget
    margin = np.sqrt(np.log(max(budget_rows, MONTH / 60)) / np.log(MONTH / 60))
    parameters["level_factor"] = LEVEL_FACTOR * margin
    parameters["step_factor"] = STEP_FACTOR * margin
    floors = np.repeat([RESIDUAL_FLOOR, VALUE_FLOOR], tag_count)
    parameters["level_floor"] = np.minimum(floors, parameters["level_factor"] * signals["level_noise"] * wander**2)
    # A tag that has not shown its range gets the detector's widening of its level. It has shown its steps.
    widening = np.tile(options.widening, 2)
    parameters["level_floor"] += (widening - 1) / wander**2 * parameters["level_factor"] * signals["level_noise"]
    step_limits = parameters["step_factor"] * signals["step_noise"]
    parameters["step_floor"] = np.minimum(STEP_FLOOR, step_limits * np.maximum(wander, widening) ** 2)
    parameters["step_floor"][tag_count:] = 1e30  # steps are judged on residuals only
    for statistic in ("level", "step"):
        parameters[f"{statistic}_factor"][:tag_count] *= scale
        parameters[f"{statistic}_floor"][:tag_count] *= np.sqrt(scale)
    drift_limits = DRIFT_FACTOR * signals["level_noise"]
    drift_floors = np.minimum(np.minimum(floors, MAX_DRIFT_FLOOR), drift_limits * wander**2)
    parameters["drift_limit"] = np.max([drift_limits, drift_floors, 1.25 * level_range], axis=0)


def _select_neighbours(precision: Floats) -> Ints:
    """Return the tags with the strongest partial correlation to each tag."""
    strength = np.abs(precision) / np.sqrt(precision.diagonal())
    np.fill_diagonal(strength, -1)
    return np.ascontiguousarray(np.argsort(-strength, axis=1)[:, : min(NEIGHBOUR_COUNT, len(precision) - 1)])
