"""The loop of the monitor over the rows of a block."""

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints, Records
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.monitoring.adaptation import (
    DRIFT_INTERVAL,
    LEARNING_INTERVAL,
    MAX_TRUSTED_DETECTOR_LIMIT,
    absorb_shift,
    compute_detector_limit,
    find_drift,
    learn_row,
    relearn_row,
    track_shift,
)
from plantmap.core.monitoring.deviations import (
    centre_signals,
    compute_rounding_tolerances,
    get_shift_deviation,
    has_tolerated_deviation,
    measure_signals,
)
from plantmap.core.monitoring.records import Record
from plantmap.core.monitoring.slots import (
    CLEAR_RATIO,
    accumulate_evidence,
    advance_hold,
    close_quiet_slots,
    measure_excess,
    open_slot,
    settle_at_gaps,
)

# Hysteresis on the default detector's limit: false alarms lie just over it, and a confirmed fault hovers there.
RAISE_MARGIN, HOLD_MARGIN, HOLD_EVIDENCE_ROWS = 1.06, 0.98, 4
DEVIATION_AT_LIMIT = 4.0
# Unless the detector agrees, a signal makes a row abnormal only from this share of its delay on.
ABNORMAL_EVIDENCE = 0.35
# The rows of the results `indices` and `flags`.
INDEX, REFERENCE_INDEX = range(2)
IS_ABNORMAL, IS_OVERRULED, IS_SHIFTED, HAS_CONTRIBUTIONS = range(4)


@compile_kernel(allocates=False)
def monitor_rows(
    z: Floats,
    residuals: Floats,
    missing: Bools,
    resolutions: Floats,
    has_rounding: bool,
    starts: Bools,
    is_unscored: Bools,
    detector_index: Floats,
    is_taught: Bools,
    regression: Floats,
    neighbours: Ints,
    unit_parameters: Records,
    parameters: Records,
    unit_state: Records,
    signals: Records,
    slots: Records,
    weights: Floats,
    indices: Floats,
    open_slots: Ints,
    flags: Bools,
    tag_results: Floats,
    is_drifted: Bools,
) -> None:
    """Advance the state over a block of rows, and fill the arguments from `indices` on.

    `tag_results` is (2, rows, tags) for deviations and contributions, or (4, rows, tags) to add each tag's distance
    from its expected value and its limit. Without `has_rounding`, `resolutions` is one row of zeros.
    """
    tag_count, fixed, unit = z.shape[1], unit_parameters[0], unit_state[0]
    assert regression.shape == (tag_count, tag_count) and len(signals) == len(parameters) == 2 * tag_count
    assert weights.shape == neighbours.shape and len(neighbours) == tag_count
    for row in range(len(z)):
        was_shifted, has_shift_changed, has_contributions = unit.is_shifted, False, False
        index, reference_index, may_change_drift = 0.0, 0.0, row == 0 or unit.relearn_rows > 0
        if is_unscored[row]:
            for tag in range(tag_count):
                tag_results[0, row, tag] = 0.0
        else:
            unit.row_count += 1
            amplitude = np.sqrt(detector_index[row])
            if has_rounding or unit.has_tolerances:
                row_resolutions = resolutions[row if has_rounding else 0]
                factor = compute_rounding_tolerances(row_resolutions, regression, neighbours, parameters, signals)
                amplitude, unit.has_tolerances = amplitude / factor, has_rounding
            if unit.open_slots:
                settle_at_gaps(missing[row], unit, signals)
            centre_signals(z[row], residuals[row], missing[row], regression, parameters, signals)
            if unit.relearn_rows:
                relearn_row(amplitude, regression, unit, signals)
            signal_ratio = measure_signals(starts[row], unit.open_slots > 0, neighbours, weights, parameters, signals)
            index, has_contributions = _decide_row(
                amplitude, signal_ratio, is_taught[row], regression, fixed, parameters, unit, signals, slots
            )
            if index == np.sqrt(detector_index[row]) ** 2:  # exactly the detector's, where that decides
                index = detector_index[row]
            reference_index = index
            _write_tag_results(unit, signals, has_contributions, tag_results, row)

            if unit.is_shifted:
                shift_ratio = track_shift(amplitude, fixed, parameters, unit, signals)
                reference_index = max(index, shift_ratio**2)
            if unit.open_slots:
                if fixed.hold_rows and advance_hold(amplitude, is_taught[row], fixed, unit, signals):
                    absorb_shift(unit, signals)
                    unit.open_slots, index, has_shift_changed = 0, min(index, CLEAR_RATIO**2), True
            elif fixed.level_rate and unit.row_count % LEARNING_INTERVAL == 0 and not is_taught[row]:
                learn_row(amplitude, neighbours, weights, fixed, parameters, unit, signals)
            has_shift_changed |= unit.is_shifted != was_shifted
            if has_shift_changed or (fixed.level_rate and unit.row_count % DRIFT_INTERVAL == 0):
                find_drift(0 if has_shift_changed else fixed.drift_delay, regression, parameters, signals)
                may_change_drift = True
        indices[INDEX, row], indices[REFERENCE_INDEX, row], open_slots[row] = index, reference_index, unit.open_slots
        flags[IS_ABNORMAL, row], flags[IS_OVERRULED, row] = index > 1, (index > 1) != (detector_index[row] > 1)
        flags[IS_SHIFTED, row], flags[HAS_CONTRIBUTIONS, row] = unit.is_shifted > 0, has_contributions
        if may_change_drift:
            for tag in range(tag_count):
                is_drifted[row, tag] = signals[tag].is_drifted
        else:  # the previous row is contiguous, unlike the records
            previous = is_drifted[row - 1]
            for tag in range(tag_count):
                is_drifted[row, tag] = previous[tag]


@compile_kernel
def _decide_row(
    amplitude: float,
    signal_ratio: float,
    is_taught: bool,
    regression: Floats,
    fixed: Record,
    parameters: Records,
    unit: Record,
    signals: Records,
    slots: Records,
) -> tuple[float, bool]:
    """Combine the detector, the signals and taught faults into the row's index, and open and close slots.

    Return the index, and whether the signals rank the suspects in place of the detector.
    """
    detector_limit = compute_detector_limit(unit.detector_quantile, fixed)
    if fixed.signals_decide and not is_taught:
        is_held = unit.open_slots > 0 or unit.evidence * fixed.detector_delay > HOLD_EVIDENCE_ROWS
        amplitude /= HOLD_MARGIN if is_held else RAISE_MARGIN
    is_muted = unit.relearn_rows > 0 or (fixed.has_min_deviations > 0 and has_tolerated_deviation(parameters, signals))
    detector_ratio = min(amplitude / detector_limit, 0.99 * CLEAR_RATIO if is_muted else np.inf)
    signals_decide = fixed.signals_decide > 0 or is_muted or unit.is_shifted > 0
    unit_excess = amplitude if is_taught else detector_ratio
    unit.ratio = max(unit_excess, signal_ratio if signals_decide else 0.0)

    if unit.open_slots:
        ratio = unit.ratio
        is_confirmed = accumulate_evidence(measure_excess(unit, signals), fixed, parameters, unit, signals)
    else:
        for signal in signals:
            signal.excess = signal.ratio if signals_decide else 0.0
        is_confirmed = accumulate_evidence(unit_excess, fixed, parameters, unit, signals)
        ratio = max(unit_excess, min(unit.ratio, 1.0))
        min_evidence = 0.0 if amplitude > 2 * unit.detector_quantile else ABNORMAL_EVIDENCE
        for index in range(len(signals) if unit.ratio > 1 else 0):
            ratio = max(ratio, signals[index].excess if signals[index].evidence >= min_evidence else 0.0)
    if is_confirmed:
        open_slot(unit, signals, slots)
    elif unit.open_slots:
        close_quiet_slots(regression, fixed, unit, signals, slots)

    is_detector_trusted = detector_limit < MAX_TRUSTED_DETECTOR_LIMIT and unit_excess > 1
    has_several_slots = unit.open_slots & (unit.open_slots - 1) > 0
    return ratio**2, ratio > 1 and (has_several_slots or not is_detector_trusted)


@compile_kernel
def _write_tag_results(unit: Record, signals: Records, has_contributions: bool, tag_results: Floats, row: int) -> None:
    tag_count = tag_results.shape[2]
    has_several_slots = unit.open_slots & (unit.open_slots - 1) > 0
    for tag in range(tag_count):
        residual, value = signals[tag], signals[tag_count + tag]
        deviation = 0.0
        for signal in (residual, value):
            ratio = (get_shift_deviation(signal) if signal.limit_before_shift else signal.filtered) / signal.limit
            deviation = ratio if abs(ratio) > abs(deviation) else deviation
        tag_results[0, row, tag] = 0.0 if residual.missing_rows else DEVIATION_AT_LIMIT * deviation
        if has_contributions:
            ratio = max(residual.ratio, value.ratio)
            # The tags of the newest deviation rank before those of older, larger ones.
            weight = max(residual.suspect_weight, value.suspect_weight) if has_several_slots and ratio > 1 else 0.0
            tag_results[1, row, tag] = weight + (ratio / unit.ratio) ** 2
        if len(tag_results) > 2:
            tag_results[2, row, tag], tag_results[3, row, tag] = residual.centred - residual.correction, residual.limit
