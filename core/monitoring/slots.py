"""Confirm process deviations, keep each in a slot until it ends, and find further ones under those that are open."""

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Records
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.monitoring.adaptation import MAX_TRUSTED_DETECTOR_LIMIT
from plantmap.core.monitoring.records import DETECTOR_SIGNAL, MAX_OPEN_SLOTS, SLOT_COUNT, Record

MAX_DELAY = 24.0  # rows that confirm a signal just over its limit
EVIDENCE_DECAY = 3.0  # a row under the limit cancels this many rows just over it
CLEAR_RATIO = 0.94
WORSENING_FACTOR = 2.5
SETTLE_ROWS = 15  # to learn the pattern of a deviation, and as many again to verify that it holds
JUMP_ROWS, JUMP_EXCESS, JUMP_GROWTH = 3, 2.5, 2.5
STEADY_RATIO = 0.1  # the mean ratio of healthy signals
MAX_TAUGHT_SHARE = 0.25
MIN_GAP_ROWS = 4  # consecutive missing rows that are a gap; under every delay, so a gap is known before it can alarm
_CONFIRMED = 1 - 1e-9


@compile_kernel
def settle_at_gaps(missing: Bools, unit: Record, signals: Records) -> None:
    """Learn the standing pattern again if the next row, with the mask `missing`, starts or ends a gap in its tags.

    A missing tag is imputed from the deviating ones, which moves the residuals of all tags that are regressed on it.
    """
    for tag in range(len(missing)):
        residual = signals[tag]
        row_count = residual.missing_rows
        if missing[tag]:
            if row_count + 1 == MIN_GAP_ROWS and abs(residual.pattern) > residual.limit:
                _restart_settling(unit, signals)
            if row_count + 1 >= MIN_GAP_ROWS and unit.settle_rows > SETTLE_ROWS:
                residual.pattern = 0.0  # unknown
        elif row_count >= MIN_GAP_ROWS and not residual.pattern:
            _restart_settling(unit, signals)


@compile_kernel
def measure_excess(unit: Record, signals: Records) -> float:
    """Set each signal's `excess` while slots are open. Return the ratio of a worsening.

    A change along the standing pattern is the same deviation at another size, so it is projected out.
    """
    product, norm = 0.0, 1e-12
    for signal in signals:
        weighted = 0.0 if signal.missing_rows else signal.pattern / signal.limit**2
        product += weighted * signal.filtered
        norm += weighted * signal.pattern
    is_learning, max_excess, total = SETTLE_ROWS < unit.settle_rows <= 2 * SETTLE_ROWS, 0.0, 0.0
    # A deviation that keeps moving many tags is expected to reach further ones.
    margin = max(unit.unsteadiness / STEADY_RATIO, 1.0) ** 2
    margin = max(margin, product / norm / 2)  # the noise in the pattern scales with it
    for signal in signals:
        unexplained = abs(signal.filtered - product / norm * signal.pattern) / min(signal.limit, signal.step_limit)
        unexplained = min(unexplained, signal.ratio)
        total += min(unexplained, 4 * STEADY_RATIO)
        excess = unexplained / max(signal.envelope, margin)
        if is_learning and not signal.missing_rows:
            signal.pattern += 0.3 * (signal.filtered - signal.pattern)
        has_converged = 0 < unit.settle_rows <= SETTLE_ROWS + 5
        if has_converged and (is_learning or excess <= 1):
            signal.envelope = max(signal.envelope, min(WORSENING_FACTOR * unexplained, unexplained + 2))
        signal.excess, max_excess = 0.0 if unit.settle_rows else excess, max(max_excess, excess)
    if max_excess <= 1:
        unit.unsteadiness += 0.05 * (total / len(signals) - unit.unsteadiness)
    if unit.settle_rows:
        # A deviation that is still growing fast, or spreading to other tags, is learned again.
        is_developing = not is_learning and (max_excess > 1 or unit.ratio > 1.25 * unit.severity)
        # Learning resumes only after the rows that the filter needs to show a jump.
        is_verifying = unit.settle_rows <= SETTLE_ROWS
        unit.settle_rows = 2 * SETTLE_ROWS + JUMP_ROWS if is_developing and is_verifying else unit.settle_rows - 1
        if is_developing and (max_excess >= JUMP_EXCESS or unit.ratio > JUMP_GROWTH * unit.severity):
            unit.settle_rows = 0  # a jump is a further deviation
        elif is_developing:
            restart_hold(-1.0, unit, signals)
    if is_learning:
        unit.severity = max(unit.severity, unit.ratio)
    return 0.0 if unit.settle_rows else unit.ratio / (WORSENING_FACTOR * unit.severity)


@compile_kernel
def accumulate_evidence(unit_excess: float, fixed: Record, parameters: Records, unit: Record, signals: Records) -> bool:
    """Add this row to the evidence for a new deviation, and return whether one is confirmed.

    The delay falls as the deviation grows, down to `min_delay`. `unit_excess` is the ratio of the detector, of a
    taught fault or of a worsening.
    """
    if unit_excess > 1:
        unit.evidence += min(unit_excess**4 / fixed.detector_delay, 1 / fixed.min_delay)
    else:
        unit.evidence = max(unit.evidence - EVIDENCE_DECAY / fixed.detector_delay, 0.0)
    max_evidence = unit.evidence
    for index in range(len(signals)):
        signal = signals[index]
        if signal.excess > 1:
            signal.evidence += min(signal.excess**2 / MAX_DELAY, 1 / parameters[index].min_delay)
            max_evidence = max(max_evidence, signal.evidence)
        elif signal.evidence and not signal.missing_rows:
            signal.evidence = max(signal.evidence - EVIDENCE_DECAY / MAX_DELAY, 0.0)
    return max_evidence >= _CONFIRMED


@compile_kernel
def _measure_change(unit: Record, signal: Record) -> float:
    """Return the significance of the signal's change. A sensor fault gives its own tag the largest."""
    return abs(signal.filtered - signal.pattern) / signal.level_noise if unit.open_slots else signal.excess


@compile_kernel
def _find_lead_signal(unit: Record, signals: Records) -> int:
    """Return the most changed signal with an excess over 1, else the largest ratio over 1, else the detector."""
    lead, max_score = DETECTOR_SIGNAL, 1.0
    for index in range(len(signals)):
        signal = signals[index]
        score = unit.ratio + _measure_change(unit, signal) if signal.excess > 1 else signal.ratio
        if score > max_score:
            lead, max_score = index, score
    return lead


@compile_kernel
def _count_open_slots(unit: Record) -> int:
    count = 0
    for index in range(SLOT_COUNT):
        count += unit.open_slots >> index & 1
    return count


@compile_kernel
def open_slot(unit: Record, signals: Records, slots: Records) -> None:
    """Open a slot for the deviation that was just confirmed. At `MAX_OPEN_SLOTS`, it replaces the newest."""
    is_first, index = not unit.open_slots, unit.newest_slot
    while True:
        index = (index + 1) % SLOT_COUNT
        if not unit.open_slots >> index & 1:
            break
    if _count_open_slots(unit) == MAX_OPEN_SLOTS:
        unit.open_slots &= ~(1 << unit.newest_slot)
    slot = slots[index]
    slot.lead_signal, slot.quiet_rows, slot.offset = _find_lead_signal(unit, signals), 0, 0.0
    if slot.lead_signal == DETECTOR_SIGNAL:
        slot.origin, slot.threshold = 0.0, 1.0 if is_first else 1.5 * unit.severity
    else:
        lead = signals[slot.lead_signal]
        slot.origin = 0.0 if is_first else lead.pattern
        slot.threshold = max(min(lead.limit, lead.step_limit), 0.0 if lead.excess > 1 else abs(slot.origin))
    for signal in signals:
        signal.envelope = 1.0 if is_first else signal.envelope
        signal.suspect_weight = 0.0 if is_first or signal.excess <= 1 else _measure_change(unit, signal)
    unit.severity = max(unit.ratio, 1.0 if is_first else unit.severity)
    unit.open_slots |= 1 << index
    unit.newest_slot = index
    _restart_settling(unit, signals)
    restart_hold(-1.0, unit, signals)


@compile_kernel
def _restart_settling(unit: Record, signals: Records) -> None:
    unit.settle_rows, unit.evidence = 2 * SETTLE_ROWS, 0.0
    for signal in signals:
        signal.pattern, signal.evidence = signal.filtered, 0.0


@compile_kernel
def close_quiet_slots(regression: Floats, fixed: Record, unit: Record, signals: Records, slots: Records) -> None:
    """Close each slot whose deviation has been absent for the off-delay.

    The only open slot is held by any deviation, and one of several by its own lead signal.
    """
    is_alone = _count_open_slots(unit) == 1
    for index in range(SLOT_COUNT):
        slot = slots[index]
        if unit.open_slots >> index & 1:
            lead = signals[slot.lead_signal]
            is_lead_in_gap = slot.lead_signal != DETECTOR_SIGNAL and lead.missing_rows >= MIN_GAP_ROWS
            if is_alone and unit.settle_rows > SETTLE_ROWS and unit.ratio > 1 and not is_lead_in_gap:
                slot.lead_signal, slot.origin, slot.threshold = _find_lead_signal(unit, signals), 0.0, 1e-12
            _isolate_lead(regression, unit, signals, slots, slot)
            _count_quiet_row(is_alone, unit, signals, slot)
            if slot.quiet_rows >= fixed.off_delay:
                unit.open_slots &= ~(1 << index)
                _restart_settling(unit, signals)
            elif not is_alone and slot.lead_signal != DETECTOR_SIGNAL and _is_receding(lead, slot):
                _restart_settling(unit, signals)  # the others remain in another pattern, which is no new deviation


@compile_kernel
def _isolate_lead(regression: Floats, unit: Record, signals: Records, slots: Records, slot: Record) -> None:
    """Update `slot.offset`. Repeated on each row, this solves for the offsets of all lead tags together."""
    lead, tag_count = slot.lead_signal, len(regression)
    assert DETECTOR_SIGNAL <= lead < len(signals)
    slot.offset = signals[lead].filtered
    for index in range(SLOT_COUNT if 0 <= lead < tag_count else 0):
        other = slots[index].lead_signal
        if unit.open_slots >> index & 1 and 0 <= other < tag_count and other != lead:
            slot.offset -= regression[other, lead] * slots[index].offset


@compile_kernel
def _is_receding(lead: Record, slot: Record) -> bool:
    has_moved = not lead.missing_rows and abs(lead.filtered - lead.pattern) > lead.envelope * lead.limit
    return has_moved and abs(lead.filtered - slot.origin) < 0.7 * abs(lead.pattern - slot.origin)


@compile_kernel
def _count_quiet_row(is_alone: bool, unit: Record, signals: Records, slot: Record) -> None:
    lead, ratio = signals[slot.lead_signal], unit.ratio
    if slot.lead_signal == DETECTOR_SIGNAL:
        ratio = ratio / max(slot.threshold, 1.0)
    elif lead.missing_rows:
        return  # a deviation does not end because the tag that showed it is missing
    elif not is_alone:
        ratio = min(lead.ratio, abs(lead.filtered - slot.origin) / slot.threshold)
        ratio = min(ratio, abs(slot.offset) / min(lead.limit, lead.step_limit))
    slot.quiet_rows = slot.quiet_rows + 1 if ratio < CLEAR_RATIO else 0


@compile_kernel
def restart_hold(previous_mean: float, unit: Record, signals: Records) -> None:
    unit.previous_hold_mean = previous_mean
    unit.hold_sum = unit.hold_square_sum = unit.amplitude_sum = 0.0
    unit.hold_row_count = unit.taught_row_count = 0
    for signal in signals:
        signal.hold_sum = signal.hold_square_sum = 0.0


@compile_kernel
def _is_steady(fixed: Record, unit: Record, signals: Records) -> bool:
    """Whether the deviation is a new level. One that swings, or that is only extra noise, is not.

    On a wandering plant any lasting deviation counts, because its noise changes with the way it is run.
    """
    max_offset, max_spread = 0.0, 0.0
    for signal in signals:
        mean = signal.hold_sum / unit.hold_row_count
        spread = np.sqrt(max(signal.hold_square_sum / unit.hold_row_count - mean**2, 0.0))
        max_offset, max_spread = (
            max(max_offset, abs(mean) / signal.level_noise),
            max(max_spread, spread / signal.level_noise),
        )
    # In these units the spread of a healthy signal is about 0.5.
    return fixed.detector_limit > MAX_TRUSTED_DETECTOR_LIMIT or max_offset > max(3 * max_spread - 1, 1.0)


@compile_kernel
def advance_hold(amplitude: float, is_taught: bool, fixed: Record, unit: Record, signals: Records) -> bool:
    """Return whether the open deviations have held for `hold_rows`: steady, not growing and not taught."""
    unit.hold_row_count += 1
    unit.taught_row_count += is_taught
    unit.hold_sum += unit.ratio
    unit.hold_square_sum += unit.ratio**2
    unit.amplitude_sum += amplitude
    for signal in signals:
        if signal.missing_rows < MIN_GAP_ROWS:  # in a gap, the other signals show the tag without a deviation
            signal.hold_sum += signal.filtered
            signal.hold_square_sum += signal.filtered**2
    if 2 * unit.hold_row_count < fixed.hold_rows:
        return False

    mean = unit.hold_sum / unit.hold_row_count
    spread = np.sqrt(max(unit.hold_square_sum / unit.hold_row_count - mean**2, 0.0))
    is_growing = mean - unit.previous_hold_mean > 0.05 + spread / 2
    is_taught |= unit.taught_row_count > MAX_TAUGHT_SHARE * unit.hold_row_count
    if unit.previous_hold_mean >= 0 and not is_growing and not is_taught and _is_steady(fixed, unit, signals):
        return True
    restart_hold(mean, unit, signals)
    return False
