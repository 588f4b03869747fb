"""The order in which tags left their expected values.

A CUSUM of each tag's absolute deviation finds its excursions. An excursion begins at the last row at which the sum
was zero, which is the maximum-likelihood estimate of a change point, and so does not wait for an alarm's delay.
The order is evidence of a cause, not proof: a fast, precise sensor reacts before a slow one nearer the cause.
"""

from dataclasses import dataclass

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints

# Deviations come in half widths of the normal band. That band must avoid false alarms for months, so a quiet tag has
# left its expected value long before it reaches the edge. Each tag is therefore scaled by its own recent noise.
NOISE_MULTIPLE = 4.0  # standard deviations in one unit of the scaled deviation
MIN_SCALE, MAX_SCALE = 0.2, 1.0  # half widths
REFERENCE_SHARE = 1 / 3  # of the rows, from the first, that give the noise
MAX_ROW_WEIGHT = 3  # a mean of many samples counts as this many, since they are correlated
_MEDIAN_ABSOLUTE_NORMAL = 0.6745

# In scaled deviations:
ALLOWANCE = 0.75  # the CUSUM's reference value: smaller deviations lower the sum
MAX_DEVIATION = 2.0  # larger ones count as this, so that one spike is not an excursion
THRESHOLD = 3.0  # the sum at which an excursion is significant
MAX_SUM = 2 * THRESHOLD  # so that an excursion ends soon after the tag returns


@dataclass(frozen=True)
class Departure:
    """One tag's excursion. `first_row` and `last_row` are inclusive."""

    tag_index: int
    first_row: int
    last_row: int
    peak: float  # the signed deviation of the largest magnitude
    area: float  # the sum of the absolute deviations


def rank_departures(
    deviations: Floats,
    episode_row: int | None = None,
    *,
    sample_counts: Floats | None = None,
    follows_gap: Bools | None = None,
) -> list[Departure]:
    """Return one departure for each tag that has any, earliest first. Ties go to the larger initial deviation.

    `deviations` is (rows, tags), with NaN where unknown. With `episode_row`, a tag's departure is its first excursion
    that has not ended before that row. Otherwise it is its largest excursion. If each row is the mean of several
    samples, `sample_counts` (rows, tags) has their number. `follows_gap` marks the rows after a gap in time.
    """
    magnitudes = np.abs(deviations) / _estimate_scales(deviations)
    excess = np.nan_to_num(np.minimum(magnitudes, MAX_DEVIATION) - ALLOWANCE)
    if sample_counts is not None:
        excess *= np.minimum(sample_counts, MAX_ROW_WEIGHT)
    gap_rows = np.flatnonzero([] if follows_gap is None else follows_gap)
    sums = np.zeros((len(excess) + 2, excess.shape[1]))  # with a zero row at each end
    for row, row_excess in enumerate(excess):
        sums[row + 1] = np.clip(sums[row] + row_excess, 0, MAX_SUM)
    departures = []
    for tag_index in np.flatnonzero(sums.max(axis=0) >= THRESHOLD).tolist():
        excursions = _find_excursions(
            tag_index, deviations[:, tag_index], excess[:, tag_index], sums[:, tag_index], gap_rows
        )
        if episode_row is None:
            departures.append(max(excursions, key=lambda excursion: excursion.area))
        else:
            departures += [excursion for excursion in excursions if excursion.last_row >= episode_row][:1]
    return sorted(departures, key=lambda item: (item.first_row, -magnitudes[item.first_row, item.tag_index]))


def _estimate_scales(deviations: Floats) -> Floats:
    """Return each tag's scale, from the median magnitude of its first known `deviations`."""
    scales = np.full(deviations.shape[1], MAX_SCALE)
    for tag_index, column in enumerate(np.abs(deviations.T)):
        known = column[~np.isnan(column)]
        if len(reference := known[: int(REFERENCE_SHARE * len(known))]):
            scales[tag_index] = NOISE_MULTIPLE * np.median(reference) / _MEDIAN_ABSOLUTE_NORMAL
    return scales.clip(MIN_SCALE, MAX_SCALE)


def _find_excursions(
    tag_index: int, deviations: Floats, excess: Floats, sums: Floats, gap_rows: Ints
) -> list[Departure]:
    """Return the significant excursions of one tag. `sums` is the padded CUSUM of the `excess` of its `deviations`."""
    excursions = []
    for start, stop in np.flatnonzero(np.diff(sums > 0)).reshape(-1, 2).tolist():
        if len(significant_rows := start + np.flatnonzero(sums[start + 1 : stop + 1] >= THRESHOLD)):
            # A deviation that was insignificant before a gap does not date the one that is found after it.
            first_row = int(gap_rows[gap_rows <= significant_rows[0]].max(initial=start))
            last_row = start + int(np.flatnonzero(excess[start:stop] > 0)[-1])
            values = np.nan_to_num(deviations[first_row : last_row + 1])
            peak, area = float(values[np.abs(values).argmax()]), float(np.abs(values).sum())
            excursions.append(Departure(tag_index, first_row, last_row, peak, area))
    return excursions
