"""Update the current baseline: gradual learning, shifts, relearning and drift."""

import numpy as np

from plantmap.core.common.arrays import Floats, Ints, Records
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.monitoring.deviations import get_shift_deviation, move_level
from plantmap.core.monitoring.records import Record

LEARNING_INTERVAL = 5  # rows between updates
DRIFT_INTERVAL = 4 * LEARNING_INTERVAL
NOISE_QUANTILE, DETECTOR_QUANTILE = 0.95, 0.9
LEARNING_FACTOR = 1.5  # how much faster than the level the quantiles and relations are learned
LEVEL_NOISE_FACTOR = 2.0  # how much faster again `level_noise` is learned; the next constant caps its growth
MAX_ONE_SIDED_NOISE_GROWTH = 1.5
MAX_TRUSTED_DETECTOR_LIMIT = 1.5  # above this, the trained baseline is inaccurate on healthy rows
RELEARN_ROWS = 30
RETURN_RATIO = 0.9
DRIFT_RETURN_RATIO, DRIFT_RETURN_DELAYS = 0.5, 6  # hysteresis, in level and in time
MAX_NOISE_GROWTH = 4.0  # a limit that has grown more than this counts as drift


@compile_kernel
def compute_detector_limit(quantile: float, fixed: Record) -> float:
    """Return the limit of the detector's amplitude, given its running `quantile`.

    The limit rises with the square: a trained baseline that has become inaccurate also makes the index erratic.
    """
    return max(fixed.detector_limit, (quantile / fixed.detector_quantile) ** 2)


@compile_kernel
def learn_row(
    amplitude: float,
    neighbours: Ints,
    weights: Floats,
    fixed: Record,
    parameters: Records,
    unit: Record,
    signals: Records,
) -> None:
    """Move levels, limits and relations towards the present row. `amplitude` is the root of the detector's index."""
    level_rate, tag_count = LEARNING_INTERVAL * fixed.level_rate, len(neighbours)
    rate = LEARNING_FACTOR * level_rate
    if unit.ratio > 1 and fixed.detector_limit < MAX_TRUSTED_DETECTOR_LIMIT:
        return  # on a plant that repeats its history, an abnormal row is rarely healthy
    unit.detector_quantile *= 1 + rate * ((amplitude > unit.detector_quantile) - 1 + DETECTOR_QUANTILE)
    # The detector still sees the drift that the levels have learned, so its limit must cover that.
    drift = 0.0
    for tag in range(tag_count):
        drift = max(drift, abs(signals[tag].level - parameters[tag].trained_level) / parameters[tag].detector_shift)
    unit.detector_quantile = max(unit.detector_quantile, fixed.detector_quantile * np.sqrt(0.75 + 1.2 * drift))

    for index in range(len(signals)):
        signal = signals[index]
        if signal.missing_rows:
            continue
        size, step_size = abs(signal.filtered), abs(signal.filtered - signal.step_reference)
        # A ramp raises the level's error but hardly the steps. If that counted as noise, the limit would outrun it.
        max_noise = MAX_ONE_SIDED_NOISE_GROWTH * max(signal.step_noise, _get_accepted_noise(parameters[index], signal))
        is_over = signal.level_noise < min(size, max_noise)
        signal.level_noise *= 1 + LEVEL_NOISE_FACTOR * rate * (is_over - 1 + NOISE_QUANTILE)
        signal.step_noise *= 1 + rate * ((step_size > signal.step_noise) - 1 + NOISE_QUANTILE)
        signal.level_noise, signal.step_noise = max(signal.level_noise, 1e-6), max(signal.step_noise, 1e-6)
        if size < signal.limit:
            signal.level += level_rate * signal.filtered
            signal.correction_size += level_rate * (abs(signal.correction) - signal.correction_size)

    values = signals[tag_count:]
    for tag in range(tag_count if unit.ratio < 1 else 0):  # normalised least mean squares
        if signals[tag].missing_rows:
            continue
        norm = float(neighbours.shape[1])
        for other in neighbours[tag]:
            norm += values[other].regressor ** 2
        error, limit = signals[tag].centred - signals[tag].correction, signals[tag].limit
        gain = rate * min(max(error, -limit), limit) / norm
        for position in range(neighbours.shape[1]):
            weights[tag, position] += gain * values[neighbours[tag, position]].regressor


@compile_kernel
def _reset_level(signal: Record, change: float) -> None:
    """Move the level by `change`, and end any step that is under way."""
    move_level(signal, change)
    signal.step_reference, signal.step_rows = signal.filtered, 0.0


@compile_kernel
def absorb_shift(unit: Record, signals: Records) -> None:
    """Take the held deviation into the current baseline, and remember the baseline before it."""
    lead, max_ratio = signals[0], -1.0
    for signal in signals:
        mean = signal.hold_sum / unit.hold_row_count
        noise = 1.6 * np.sqrt(max(signal.hold_square_sum / unit.hold_row_count - mean**2, 0.0))
        ratio = max(abs(mean), noise) / signal.limit
        if ratio > max_ratio:
            lead, max_ratio = signal, ratio
        if not signal.limit_before_shift:
            signal.level_before_shift, signal.limit_before_shift = signal.level, signal.limit
        signal.level_noise, signal.step_noise = max(signal.level_noise, noise), max(signal.step_noise, noise)
        _reset_level(signal, mean)
        signal.level += signal.correction  # this vanishes once the regressors are centred again
    lead.leads_shift, lead.return_rows = True, 0
    if not unit.is_shifted:
        unit.quantile_before_shift = unit.detector_quantile
    unit.detector_leads_shift |= max_ratio < 1
    unit.detector_quantile = max(unit.detector_quantile, 1.1 * unit.amplitude_sum / unit.hold_row_count)
    unit.is_shifted = True


@compile_kernel
def track_shift(amplitude: float, fixed: Record, parameters: Records, unit: Record, signals: Records) -> float:
    """End each shift whose lead signal has returned. Return the row's ratio against the baseline before the shifts."""
    detector_ratio = amplitude / compute_detector_limit(unit.quantile_before_shift, fixed)
    max_ratio = detector_ratio if unit.detector_leads_shift else 0.0
    has_returned, is_shifted = False, False
    for index in range(len(signals)):
        signal = signals[index]
        if not signal.leads_shift:
            continue
        ratio = abs(get_shift_deviation(signal)) / signal.limit_before_shift
        max_ratio = max(max_ratio, ratio)
        # A repair undoes earlier drift too, so a step to the accepted level is also a return.
        ratio = min(ratio, abs(signal.filtered + signal.level - signal.accepted_level) / parameters[index].drift_limit)
        if not signal.missing_rows:
            is_back = ratio < RETURN_RATIO and not (unit.detector_leads_shift and detector_ratio > 1)
            signal.return_rows = signal.return_rows + 1 if is_back else 0
        signal.leads_shift = signal.return_rows < fixed.off_delay
        has_returned |= not signal.leads_shift
        is_shifted |= signal.leads_shift > 0

    if has_returned:
        for signal in signals:
            if signal.limit_before_shift and abs(get_shift_deviation(signal)) < abs(signal.filtered):
                _reset_level(signal, signal.level_before_shift - signal.level)
        if not is_shifted and detector_ratio < 1:
            unit.detector_quantile = unit.quantile_before_shift
    if not is_shifted:
        end_shift(unit, signals)
    return max_ratio


@compile_kernel
def end_shift(unit: Record, signals: Records) -> None:
    unit.is_shifted = unit.detector_leads_shift = False
    for signal in signals:
        signal.limit_before_shift, signal.leads_shift = 0.0, False


@compile_kernel
def relearn_row(amplitude: float, regression: Floats, unit: Record, signals: Records) -> None:
    """Set the level of each tag that is being relearned to its running mean, as if its sensor were offset."""
    tag_count, unit.relearn_rows = len(regression), 0
    for tag in range(tag_count):
        residual, value = signals[tag], signals[tag_count + tag]
        if not residual.relearn_rows or residual.missing_rows:
            unit.relearn_rows = max(unit.relearn_rows, residual.relearn_rows)
            continue
        # The running quantile follows the index down after a repair, and up after a change.
        unit.detector_quantile += 0.3 * (1.1 * amplitude - unit.detector_quantile)
        offset = residual.centred / (RELEARN_ROWS + 1 - residual.relearn_rows)
        for other in range(tag_count):
            change = offset * regression[tag, other]
            signals[other].level += change
            signals[other].level_before_shift += change
            signals[other].centred -= change
        value.level += offset
        value.centred -= offset
        value.regressor = value.centred
        accept_tag(tag, regression, signals)
        for signal in (residual, value):
            signal.filtered = signal.step_reference = signal.step_rows = 0.0
            signal.relearn_rows -= 1
        unit.relearn_rows = max(unit.relearn_rows, residual.relearn_rows)


@compile_kernel
def accept_tag(tag: int, regression: Floats, signals: Records) -> None:
    """Make the tag's current baseline the one that drift is measured from, with its effect on the other residuals."""
    offset = signals[tag].level - signals[tag].accepted_level
    for other in range(len(regression)):
        signals[other].accepted_level += offset * regression[tag, other]
    for signal in (signals[tag], signals[len(regression) + tag]):
        signal.accepted_level, signal.accepted_noise = signal.level, _get_total_noise(signal)
        signal.limit_before_shift = 0.0
        signal.leads_shift = signal.is_drifted = False


@compile_kernel
def _get_accepted_noise(fixed: Record, signal: Record) -> float:
    """Return the trained or last accepted noise, or the noise that the limit's floor allows if that is more."""
    return max(signal.accepted_noise, fixed.level_floor / fixed.level_factor)


@compile_kernel
def _get_total_noise(signal: Record) -> float:
    """Return what `level_noise` would be without the adapted relations."""
    return signal.level_noise + 2 * signal.correction_size


@compile_kernel
def find_drift(delay: int, regression: Floats, parameters: Records, signals: Records) -> None:
    """Set `is_drifted`, and `drift_offset` to each tag's offset from its accepted level.

    A change is reported after `delay` rows.

    One tag's drift moves the residuals of the tags that are regressed on it. So the tags are taken in order of
    significance, and the effect of each is removed from the others.
    """
    tag_count = len(regression)
    for tag in range(tag_count):
        signals[tag].drift_offset = signals[tag].level - signals[tag].accepted_level
        signals[tag].is_isolated = False
    while True:
        lead, max_significance = -1, 0.0
        for tag in range(tag_count):
            significance = abs(signals[tag].drift_offset) / parameters[tag].trained_noise
            is_candidate = abs(signals[tag].drift_offset) > _get_drift_limit(parameters[tag], signals[tag])
            if is_candidate and not signals[tag].is_isolated and significance > max_significance:
                lead, max_significance = tag, significance
        if lead < 0:
            break
        signals[lead].is_isolated = True
        for tag in range(tag_count):
            signals[tag].drift_offset -= (
                0.0 if signals[tag].is_isolated else signals[lead].drift_offset * regression[lead, tag]
            )

    for tag in range(tag_count):
        residual, value, fixed = signals[tag], signals[tag_count + tag], parameters[tag]
        value_offset = value.level - value.accepted_level
        has_moved = abs(value_offset) > _get_drift_limit(parameters[tag_count + tag], value)
        accepted_noise = _get_accepted_noise(fixed, residual) + residual.tolerance
        noise_growth = (
            _get_total_noise(residual) / accepted_noise / (DRIFT_RETURN_RATIO if residual.is_drifted else 1.0)
        )
        if not signals[tag].is_isolated and (has_moved or value.leads_shift):
            signals[tag].drift_offset = value_offset
        leads_shift = residual.leads_shift > 0 or value.leads_shift > 0
        is_flagged = signals[tag].is_isolated or has_moved or leads_shift or noise_growth > MAX_NOISE_GROWTH
        residual.drift_rows = residual.drift_rows + DRIFT_INTERVAL if is_flagged != residual.is_drifted else 0
        if residual.drift_rows > (DRIFT_RETURN_DELAYS * delay if residual.is_drifted else delay):
            residual.is_drifted = value.is_drifted = is_flagged


@compile_kernel
def _get_drift_limit(fixed: Record, signal: Record) -> float:
    return fixed.drift_limit * (DRIFT_RETURN_RATIO if signal.is_drifted else 1.0) + signal.tolerance
