"""Measure one row against the current baseline."""

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints, Records
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.monitoring.records import Record

FILTER_HALF_LIFE, STEP_HALF_LIFE = 2.0, 8.0  # rows
FILTER_RATE, STEP_RATE = 1 - 0.5 ** (1 / FILTER_HALF_LIFE), 1 - 0.5 ** (1 / STEP_HALF_LIFE)
MAX_FILTER_LAG = 0.4  # limits; bounds how long a spike stays in the filter
STEP_HOLD_RATIO = 0.5
RETURN_DISTANCE = 2 / 3  # limits; a signal this near its accepted level is not deviating
STEP_ROWS = 20.0  # after this many rows, a step's limit grows as a random walk does


@compile_kernel
def centre_signals(
    z: Floats, residuals: Floats, missing: Bools, regression: Floats, parameters: Records, signals: Records
) -> None:
    """Set `centred` and `missing_rows` from one row of standardised values and their regression residuals."""
    tag_count = len(z)
    for tag in range(tag_count):
        residual, value = signals[tag], signals[tag_count + tag]
        residual.missing_rows = value.missing_rows = residual.missing_rows + 1 if missing[tag] else 0
        residual.centred = residuals[tag] - residual.level
        value.centred = 0.0 if missing[tag] else z[tag] * parameters[tag].gain - value.level
        unshifted = value.centred + value.level - value.level_before_shift
        is_back = value.limit_before_shift > 0 and abs(unshifted) < abs(value.centred)
        value.regressor = unshifted if is_back else value.centred
    for tag in range(tag_count):
        if missing[tag]:  # It was imputed from the trained baseline, so add its drift to the other residuals.
            drift = signals[tag].level - parameters[tag].trained_level
            for other in range(tag_count if 4 * abs(drift) > parameters[tag].trained_noise else 0):
                signals[other].centred += drift * regression[tag, other]


@compile_kernel
def measure_signals(
    is_start: bool,
    is_in_alarm: bool,
    neighbours: Ints,
    weights: Floats,
    parameters: Records,
    signals: Records,
) -> float:
    """Filter each signal, and set its limits and its `ratio`. Return the largest ratio.

    `weights` are the adapted coefficients of each tag's `neighbours`.
    """
    values, max_ratio = signals[len(neighbours) :], 0.0
    for tag in range(len(neighbours)):
        correction = 0.0
        for position in range(neighbours.shape[1]):
            correction += weights[tag, position] * values[neighbours[tag, position]].regressor
        signals[tag].correction = correction

    # The processor overlaps the iterations of short loops, so three are faster than one.
    for index in range(len(signals)):
        signal, fixed = signals[index], parameters[index]
        signal.limit = max(fixed.level_floor, fixed.level_factor * signal.level_noise) + signal.tolerance
        signal.step_limit = max(fixed.step_floor, fixed.step_factor * signal.step_noise) + signal.tolerance
        if is_start:
            signal.filtered, signal.step_rows = signal.step_reference, 0.0
        if not _is_measured(signal):
            continue
        if not signal.has_reading:  # a stream's first reading has no recent level to step from
            signal.filtered = signal.step_reference = signal.centred - signal.correction
            signal.has_reading = True
        if not is_in_alarm:
            signal.step_origin = signal.step_reference
        _filter_signal(signal)
    for signal in signals:
        signal.ratio = max(abs(signal.filtered) / signal.limit, _measure_step(signal)) if _is_measured(signal) else 0.0
    for signal in signals:
        if not signal.ratio:
            continue
        _follow_return(is_in_alarm, signal)
        if signal.limit_before_shift:  # the end of a shift is not a new deviation
            signal.ratio = min(signal.ratio, abs(get_shift_deviation(signal)) / signal.limit)
        max_ratio = max(max_ratio, signal.ratio)
    return max_ratio


@compile_kernel
def _is_measured(signal: Record) -> bool:
    return not (signal.missing_rows or signal.relearn_rows)


@compile_kernel
def _filter_signal(signal: Record) -> None:
    deviation, filtered = signal.centred - signal.correction, signal.filtered
    max_lag = MAX_FILTER_LAG * signal.limit
    bounded = min(max(filtered, deviation - max_lag), deviation + max_lag)
    accepted_distance = abs(signal.centred + signal.level - signal.accepted_level)
    is_returning = (abs(deviation) < abs(filtered)) | (accepted_distance < RETURN_DISTANCE * abs(deviation))
    if signal.limit_before_shift:
        is_returning |= abs(deviation + signal.level - signal.level_before_shift) < abs(deviation)
    filtered += (bounded - filtered) * is_returning  # a branch would be mispredicted on half of the rows
    signal.filtered = filtered + FILTER_RATE * (deviation - filtered)


@compile_kernel
def _measure_step(signal: Record) -> float:
    """Return the ratio of the change from the recent level, and update that level unless a step may be under way."""
    step = signal.filtered - signal.step_reference
    # The end of a deviation is not a step, even where the reference has followed it.
    ratio = min(abs(step), abs(signal.filtered - signal.step_origin)) / signal.step_limit
    if signal.step_rows > STEP_ROWS:
        ratio /= np.sqrt(signal.step_rows / STEP_ROWS)
    # A change that does not reach the limit within the filter's rise time is gradual, and is followed.
    if ratio > STEP_HOLD_RATIO and (signal.step_rows < STEP_HALF_LIFE or signal.has_stepped):
        signal.step_rows += 1
        signal.has_stepped |= ratio > 1
    else:
        signal.step_rows, signal.has_stepped = signal.step_rows * (ratio > STEP_HOLD_RATIO), False
        signal.step_reference += STEP_RATE * step
    return ratio


@compile_kernel
def _follow_return(is_in_alarm: bool, signal: Record) -> None:
    """Limit `ratio` by the distance from the accepted level: a repair undoes drift at once, and is no deviation."""
    distance = abs(signal.filtered + signal.level + signal.correction - signal.accepted_level)
    ratio = distance / (RETURN_DISTANCE * min(signal.limit, signal.step_limit))
    if ratio < 1 < signal.ratio and not is_in_alarm:
        move_level(signal, STEP_RATE * (signal.accepted_level - signal.level))
    signal.ratio = min(signal.ratio, ratio)


@compile_kernel
def move_level(signal: Record, change: float) -> None:
    """Add `change` to the level, and take it from the running means, which are measured from the level."""
    signal.level += change
    signal.filtered -= change
    signal.step_reference -= change


@compile_kernel
def get_shift_deviation(signal: Record) -> float:
    """Return a shifted signal's deviation from its level before the shift."""
    return signal.filtered + signal.level - signal.level_before_shift


@compile_kernel
def compute_rounding_tolerances(
    resolutions: Floats, regression: Floats, neighbours: Ints, parameters: Records, signals: Records
) -> float:
    """Set each `tolerance` to the error that rounding can cause. Return the factor that widens the detector's limit.

    `resolutions` is each tag's standardised rounding step where that is coarser than in training, and otherwise 0.
    """
    tag_count, max_error = len(resolutions), 0.0
    for tag in range(tag_count):
        error = resolutions[tag] * parameters[tag].gain / 2
        signals[tag].tolerance = signals[tag_count + tag].tolerance = error
        if error:
            max_error = max(max_error, error / parameters[tag].detector_noise)
    values = signals[tag_count:]
    for tag in range(tag_count if max_error else 0):
        for other in neighbours[tag]:
            signals[tag].tolerance += abs(regression[other, tag]) * values[other].tolerance
    return np.sqrt(1 + max_error**2)


@compile_kernel
def has_tolerated_deviation(parameters: Records, signals: Records) -> bool:
    """Whether an input, or a tag within its `min_deviation`, is far enough off for the detector to respond to it."""
    for index in range(len(signals)):
        signal, fixed = signals[index], parameters[index]
        deviation = abs(signal.filtered + signal.level - fixed.trained_level)
        if not signal.missing_rows and fixed.trained_noise < deviation and abs(signal.filtered) < fixed.min_deviation:
            return True
    return False
