"""Detection of invalid readings: missing values, historians' sentinel codes and frozen sensors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.sentinels import SENTINELS
from plantmap.core.common.serialization import Serializable, Shape
from plantmap.core.preprocessing.rounding import (
    compute_extra_flat_rows,
    create_rounding_state,
    fit_rounding,
    track_resolution,
)

_MAX_MAGNITUDE = 1e15


@dataclass(eq=False)
class SensorHealthState(Serializable, kind="SensorHealthState"):
    last_values: Annotated[Floats, Shape("tags")]
    flat_row_counts: Annotated[Floats, Shape("tags")]  # consecutive readings equal to the last value
    rounding: Annotated[Floats, Shape(3, "tags")]  # see `track_resolution`


class ValidatedReadings(NamedTuple):
    usable: Floats  # (rows, tags); NaN for a reading that is not to be used
    bad: Bools  # (rows, tags); readings to report as missing, invalid or frozen
    starts: Bools  # (rows,); the given run starts, and the rows on which a sensor that jumped is found to be flat
    resolutions: Floats | None  # (rows, tags); rounding steps that are coarser than in training, or else 0


@dataclass(frozen=True, eq=False)
class SensorHealth(Serializable, kind="SensorHealth"):
    low: Annotated[Floats, Shape("tags")]  # the normal range, extended by its width on each side
    high: Annotated[Floats, Shape("tags")]
    max_flat_rows: Annotated[Floats, Shape("tags")]  # the longest normal sequence of equal readings
    # The low and high values at which the tag saturates in training, or NaN.
    end_stops: Annotated[Floats, Shape(2, "tags")]
    # From `fit_rounding`. None in format version 1, whose models also keep using a sensor that is flat out of range.
    rounding: Annotated[Floats, Shape(2, "tags")] | None = None

    @classmethod
    def fit(cls, values: Floats) -> Self:
        """Fit on the healthy history `values` (rows, tags), in time order."""
        low, high, max_flat_rows, low_stop, high_stop = np.array([*map(_fit_tag, values.T.copy())]).T.copy()
        return cls(low, high, max_flat_rows, np.array([low_stop, high_stop]), fit_rounding(values, (high - low) / 3))

    @cached_property
    def _rounding(self) -> Floats:
        """The rows of `rounding`, then the coarsest resolution, which is the width of the normal range."""
        rounding = np.full((2, len(self.low)), np.inf) if self.rounding is None else self.rounding
        return np.vstack([rounding, (self.high - self.low) / 3])

    def create_state(self) -> SensorHealthState:
        last_values, flat_row_counts = np.full((2, len(self.low)), np.nan)
        return SensorHealthState(last_values, flat_row_counts, create_rounding_state(len(self.low)))

    def validate_readings(self, values: Floats, starts: Bools, state: SensorHealthState) -> ValidatedReadings:
        """Find the readings in `values` (rows, tags) that cannot be used. The counts in `state` reset at `starts`."""
        usable, bad, starts = np.empty(values.shape), np.empty(values.shape, dtype=bool), starts.copy()
        resolutions = np.zeros(values.shape)
        if not (values.flags.c_contiguous and values.flags.writeable):  # avoids compiling a second signature
            values = np.array(values, order="C")
        is_rounded = _validate_readings(
            values,
            starts,
            state.last_values,
            state.flat_row_counts,
            state.rounding,
            self.low,
            self.high,
            self.max_flat_rows,
            self.end_stops,
            self._rounding,
            self.rounding is not None,
            usable,
            bad,
            resolutions,
            np.empty(len(self.low), dtype=np.int64),
            np.empty(len(self.low)),
        )
        return ValidatedReadings(usable, bad, starts, resolutions if is_rounded else None)

    def mask_invalid(self, column: Floats, tag: int) -> Floats:
        """Return `column` (rows,), the readings of tag index `tag`, with NaN for a historian's codes for no value."""
        is_outside = ~((column >= self.low[tag]) & (column <= self.high[tag]))
        if not np.count_nonzero(is_outside):
            return column
        is_invalid = ~(np.abs(column) < _MAX_MAGNITUDE) | (is_outside & np.isin(np.abs(column), SENTINELS))
        return np.where(is_invalid, np.nan, column)

    def select_tag(self, values: Floats, readings: ValidatedReadings, tag: int) -> Floats:
        """Return the column `tag` for a shutdown rule. Flat readings count, because a stopped unit gives them."""
        return readings.usable[:, tag] if self.rounding is None else self.mask_invalid(values[:, tag], tag)


def _fit_tag(column: Floats) -> tuple[float, float, float, float, float]:
    column = column[np.abs(column) < _MAX_MAGNITUDE]
    is_sentinel = np.isin(np.abs(column), SENTINELS)
    readings = column[~is_sentinel]
    if not len(readings):
        return 0.0, 0.0, np.inf, np.nan, np.nan
    bottom, top = np.quantile(readings, [0.005, 0.995])
    low, high = bottom - (top - bottom), top + (top - bottom)
    column = column[~is_sentinel | ((column >= low) & (column <= high))]

    changes = np.flatnonzero(np.diff(column, prepend=np.nan))
    lengths, levels = np.diff(changes, append=len(column)), column[changes]
    # One or two constant segments far longer than all others were a frozen sensor.
    is_typical = lengths <= (10 * np.sort(lengths)[-3] + 10 if len(lengths) >= 30 else np.inf)
    stops = np.array([levels.min(), levels.max(), 0.0])
    end_stops = [stop if (lengths[levels == stop] > 2).any() else np.nan for stop in stops]
    low_stop = end_stops[2] if np.isnan(end_stops[0]) else end_stops[0]
    return low, high, lengths[is_typical].max() if len(lengths) >= 10 else np.inf, low_stop, end_stops[1]


@compile_kernel(allocates=False)
def _validate_readings(
    values: Floats,
    starts: Bools,
    last_values: Floats,
    flat_row_counts: Floats,
    rounding_state: Floats,
    low: Floats,
    high: Floats,
    max_flat_rows: Floats,
    end_stops: Floats,
    rounding: Floats,
    excludes_failed: bool,
    usable: Floats,
    bad: Bools,
    resolutions: Floats,
    flat_tags: Ints,
    flat_ratios: Floats,
) -> bool:
    """Fill `usable`, `bad` and `resolutions`, add to `starts`, and return whether any resolution is above 0.

    `flat_tags` and `flat_ratios` (tags,) are scratch memory.
    """
    width = values.shape[1]
    assert width == len(last_values) == len(flat_row_counts) == len(low) == len(high) == len(max_flat_rows)
    assert end_stops.shape == (2, width) and rounding.shape == rounding_state.shape == (3, width)
    assert len(starts) == len(values)
    is_rounded = False
    for row in range(len(values)):
        flat_count, has_new_failure = 0, False
        for tag in range(width):
            value = values[row, tag]
            is_missing = not abs(value) < _MAX_MAGNITUDE
            if not (low[tag] <= value <= high[tag] or is_missing):
                for sentinel in SENTINELS:
                    is_missing |= abs(value) == sentinel
            if starts[row]:
                last_values[tag] = np.nan
            if not is_missing:
                flat_row_counts[tag] = flat_row_counts[tag] + 1 if value == last_values[tag] else 1
                last_values[tag] = value
                if flat_row_counts[tag] == 1 and excludes_failed:
                    track_resolution(value, rounding[0, tag], rounding[2, tag], rounding_state, tag)
            bad[row, tag], usable[row, tag] = is_missing, np.nan if is_missing else value

            allowed_rows = max_flat_rows[tag]
            if 0 < rounding_state[0, tag] <= rounding[2, tag]:
                resolutions[row, tag], is_rounded = rounding_state[0, tag], True
                allowed_rows += compute_extra_flat_rows(rounding_state[0, tag], rounding[1, tag])
            flat_rows = flat_row_counts[tag] if value != end_stops[0, tag] and value != end_stops[1, tag] else 0.0
            if flat_rows > allowed_rows and not is_missing:
                flat_tags[flat_count], flat_ratios[flat_count] = tag, flat_rows / (3 * allowed_rows + 2)
                flat_count += 1
                has_new_failure |= flat_rows - 1 <= allowed_rows and _is_off_scale(value, low[tag], high[tag])

        if flat_count and not (excludes_failed and _is_stopped(values[row], flat_tags[:flat_count], low, high)):
            _exclude_flat_tags(flat_tags[:flat_count], flat_ratios, low, high, excludes_failed, usable[row], bad[row])
            starts[row] |= has_new_failure and excludes_failed
    return is_rounded


@compile_kernel
def _is_off_scale(value: float, low: float, high: float) -> bool:
    """Whether `value` is far outside the normal range, or is a zero outside it."""
    margin = (high - low) / 3
    return not low <= value <= high or (value == 0 and not low + margin <= 0 <= high - margin)


@compile_kernel
def _is_stopped(row: Floats, flat_tags: Ints, low: Floats, high: Floats) -> bool:
    """Whether so many tags are flat and off scale together that the unit has stopped, and no sensor has failed.

    A frozen link leaves the tags within their ranges, and a link that reads zero on every tag is no stop either.
    """
    off_scale_count, has_nonzero = 0, False
    for tag in flat_tags:
        off_scale_count += _is_off_scale(row[tag], low[tag], high[tag])
    for value in row:
        has_nonzero |= abs(value) > 0
    is_widespread = len(flat_tags) > min(max(2, len(row) / 4), len(row) / 2)
    return is_widespread and has_nonzero and off_scale_count >= max(2, len(flat_tags) / 4)


@compile_kernel
def _exclude_flat_tags(
    flat_tags: Ints, flat_ratios: Floats, low: Floats, high: Floats, excludes_failed: bool, usable: Floats, bad: Bools
) -> None:
    """Report as frozen each of `flat_tags` whose entry in `flat_ratios` is over 1, and take it out of `usable`."""
    suspected_count, width = 0, len(usable)
    for position in range(len(flat_tags)):
        tag = flat_tags[position]
        bad[tag] = flat_ratios[position] > 1
        if excludes_failed or low[tag] <= usable[tag] <= high[tag]:
            if bad[tag]:
                usable[tag] = np.nan
            else:
                flat_tags[suspected_count] = tag
                suspected_count += 1
    # Exclude a few tags that may be freezing, so that they raise no process alarm before that is confirmed.
    if suspected_count <= max(2, width // 10) and 2 * suspected_count <= width:
        for position in range(suspected_count):
            usable[flat_tags[position]] = np.nan
