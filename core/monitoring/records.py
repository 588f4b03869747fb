"""Record layouts shared by the compiled functions of this package.

A unit with m monitored tags has 2m signals: each tag's regression residual, then each tag's value. Signals are in
standard deviations of their tag. The field names are part of the model file and of saved streams.
"""

from typing import Any

import numpy as np

type Record = Any  # one element of `Records`; numba gives it an attribute for each field

MAX_OPEN_SLOTS = 8
SLOT_COUNT = 2 * MAX_OPEN_SLOTS  # spare slots ensure that no row both closes and reopens the same slot
DETECTOR_SIGNAL = -1  # denotes the detector's index where a signal index is expected

# Fixed in training, one record for each signal.
SIGNAL_PARAMETERS = np.dtype(
    [
        ("gain", "<f8"),  # converts the standardised tag to the signal's units
        ("level_factor", "<f8"),  # level limit = max(level_floor, level_factor * level_noise)
        ("level_floor", "<f8"),
        ("step_factor", "<f8"),  # step limit = max(step_floor, step_factor * step_noise)
        ("step_floor", "<f8"),
        ("drift_limit", "<f8"),
        ("min_deviation", "<f8"),  # infinite for an input
        ("trained_level", "<f8"),
        ("trained_noise", "<f8"),  # the initial level_noise
        ("detector_shift", "<f8"),  # about the offset of the level at which the detector's index reaches 1
        ("detector_noise", "<f8"),  # the smallest standard deviation that the detector assumes for the tag
        ("min_delay", "<f8"),  # rows that confirm a very large deviation
    ]
)

# Fixed in training, one record for the unit.
UNIT_PARAMETERS = np.dtype(
    [
        ("level_rate", "<f8"),  # per row; 0 for a fixed baseline
        ("detector_limit", "<f8"),  # the smallest limit of the square root of the detector's index
        ("detector_quantile", "<f8"),  # the value of the state's detector_quantile above which that limit rises
        ("detector_delay", "<f8"),  # rows that confirm a detector index just over its limit
        ("min_delay", "<f8"),
        ("off_delay", "<i8"),
        ("hold_rows", "<i8"),  # rows until a steady deviation becomes a shift; 0 for never
        ("drift_delay", "<i8"),  # rows for which a tag must be drifted, or back, before that is reported
        ("signals_decide", "<i8"),  # whether a signal over its limit is abnormal when no slot is open
        ("has_min_deviations", "<i8"),
    ]
)

# The part of a signal's state that is its current baseline.
BASELINE_FIELDS = (
    ("level", "<f8"),
    ("level_noise", "<f8"),  # running 95% quantile of |filtered|
    ("step_noise", "<f8"),  # running 95% quantile of |filtered - step_reference|
    ("correction_size", "<f8"),  # running mean of |correction|
    ("accepted_level", "<f8"),  # drift is measured from these two: the trained values, or those last accepted
    ("accepted_noise", "<f8"),
    ("level_before_shift", "<f8"),
    ("limit_before_shift", "<f8"),  # 0 where the signal is not shifted
    ("leads_shift", "<i8"),
    ("drift_offset", "<f8"),  # from accepted_level, without the effect of other drifted tags
    ("is_drifted", "<i8"),
    ("relearn_rows", "<i8"),  # rows left
)

SIGNAL_STATE = np.dtype(
    [
        *BASELINE_FIELDS,
        ("centred", "<f8"),  # this row's value less the level
        ("regressor", "<f8"),  # the same, or less the level before a shift where that is nearer
        ("tolerance", "<f8"),  # the error that rounding can cause; it widens every limit
        ("correction", "<f8"),  # the part of a residual that the adapted relations explain
        ("filtered", "<f8"),  # running mean of centred - correction
        ("step_reference", "<f8"),  # slower running mean of filtered, held during a step
        ("step_origin", "<f8"),  # step_reference when the first open slot opened, or else the same as it
        ("step_rows", "<f8"),  # for how long it has been held
        ("limit", "<f8"),
        ("step_limit", "<f8"),
        ("ratio", "<f8"),  # deviation / limit
        ("excess", "<f8"),  # the same for the part that no open slot explains
        ("evidence", "<f8"),  # accumulated excess; 1 confirms a deviation
        ("pattern", "<f8"),  # filtered, as it was when the open slots last settled
        ("envelope", "<f8"),  # how far the signal strayed from that pattern then, in limits
        ("suspect_weight", "<f8"),  # the signal's share in the newest of several open slots
        ("hold_sum", "<f8"),  # sums of filtered and of its square over the present half of the hold time
        ("hold_square_sum", "<f8"),
        ("return_rows", "<i8"),
        ("drift_rows", "<i8"),  # for how long is_drifted has been out of date
        ("is_isolated", "<i8"),  # whether drift_offset is over the drift limit
        ("has_stepped", "<i8"),  # whether the step has exceeded its limit
        ("has_reading", "<i8"),  # whether the stream has had one
        ("missing_rows", "<i8"),  # consecutive rows without a reading, up to the present one
    ]
)

UNIT_BASELINE_FIELDS = (
    ("detector_quantile", "<f8"),  # running 90% quantile of the square root of the detector's index
    ("quantile_before_shift", "<f8"),  # 0 where the unit is not shifted
    ("detector_leads_shift", "<i8"),  # whether only the detector shows the shift
    ("is_shifted", "<i8"),
    ("relearn_rows", "<i8"),
)

UNIT_STATE = np.dtype(
    [
        *UNIT_BASELINE_FIELDS,
        ("ratio", "<f8"),  # the largest of all ratios
        ("evidence", "<f8"),  # of the detector, of a taught fault, or of a worsening
        ("unsteadiness", "<f8"),  # running mean of how far all signals stray from the pattern
        ("severity", "<f8"),  # the peak of ratio while the open slots last settled
        ("hold_sum", "<f8"),
        ("hold_square_sum", "<f8"),
        ("amplitude_sum", "<f8"),  # of the square root of the detector's index
        ("previous_hold_mean", "<f8"),  # of ratio; negative during the first half of the hold time
        ("hold_row_count", "<i8"),
        ("taught_row_count", "<i8"),
        ("settle_rows", "<i8"),  # rows left
        ("open_slots", "<i8"),  # bit mask
        ("has_tolerances", "<i8"),  # whether any signal's tolerance may be above 0
        ("newest_slot", "<i8"),
        ("row_count", "<i8"),
    ]
)

SLOT_STATE = np.dtype(
    [
        ("origin", "<f8"),  # the lead signal's level before this deviation
        ("offset", "<f8"),  # the lead signal without the effect of the other slots' lead tags
        ("threshold", "<f8"),  # how far from there it counts as still deviating
        ("lead_signal", "<i8"),
        ("quiet_rows", "<i8"),
    ]
)
