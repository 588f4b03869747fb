"""Sample-and-hold resampling of tags that were stored at different times onto one period."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.errors import InputError
from plantmap.core.history.limits import check_shape
from plantmap.core.history.sparseness import get_stored_mask
from plantmap.core.history.table import History, from_microseconds

OUTAGE_PERIODS = 10  # A gap in all tags of more periods than this may be an outage.
PERIOD_RATIO_THRESHOLD = 1.5  # Two sampling periods count as different from this ratio on.
_MAX_GAP_PERIODS = 1_000  # A longer gap is always an outage.
_MIN_INTERVAL_COUNT = 5  # Fewer intervals do not establish a sampling period.
_ROUND_PERIODS = np.array(
    [0.001, 0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 180, 300, 600, 900, 1800, 3600, 7200, 21600, 86400]
)

type Entries = tuple[Ints, np.ndarray]  # The row indices at which one tag was stored, and its values; NaN is bad.


def iterate_entries(history: History) -> Iterator[Entries]:
    """Yield the stored entries of each numeric tag of `history`."""
    for index, column in enumerate(history.values.T):
        rows = np.flatnonzero(get_stored_mask(column, None if history.bad is None else history.bad[:, index]))
        yield rows, column[rows]


def get_state_entries(history: History) -> dict[str, Entries]:
    """Return the stored entries of each text-valued tag of `history`."""
    return {tag: (rows := np.flatnonzero(states != ""), states[rows]) for tag, states in history.states.items()}


def forward_fill(values: Floats, bad: Bools | None) -> Floats:
    """Fill each absent cell of `values`, shape (rows, tags), from above. A NaN that `bad` flags ends the hold."""
    source_rows = np.maximum.accumulate(get_stored_mask(values, bad) * np.arange(len(values))[:, None])
    return np.take_along_axis(values, source_rows, axis=0)


def align_history(history: History, period: float, *, allow_empty: bool = False) -> History:
    """Resample `history` at integer multiples of `period` seconds. No value is held across an outage or a run.

    A history that spans no grid time yields the next grid time, or no row if `allow_empty`.
    """
    timestamps = history.microseconds
    if timestamps is None:
        raise InputError(f"{history.name} has no times, so it cannot be aligned to a period.")
    if not 1e-6 <= period <= 1e9:
        raise InputError(f"The period must be a positive number of seconds, not {period:g}.")
    if not len(history):
        return history
    step = round(period * 1e6)
    starts = _find_segment_starts(timestamps, history.runs, step)
    stops = np.append(starts[1:], len(history))
    first_steps = -(-timestamps[starts] // step)
    counts = timestamps[stops - 1] // step - first_steps + 1
    if not allow_empty and not counts.any():
        counts += 1
    check_shape(int(counts.sum()), len(history.tags))
    segment_indices = np.repeat(np.arange(len(starts)), counts)
    grid = (np.arange(counts.sum()) + (first_steps - np.cumsum(counts) + counts)[segment_indices]) * step
    segments = zip(starts, stops, np.split(grid, np.cumsum(counts)[:-1]), strict=True)
    rows = np.concatenate(
        [start + np.searchsorted(timestamps[start:stop], targets, "right") - 1 for start, stop, targets in segments]
    )
    segment_start_rows = starts[segment_indices]

    def hold_values(stored_rows: Ints, stored_values: np.ndarray, fill_value: float | str) -> np.ndarray:
        # Search by row index, because timestamps may restart with each run.
        latest = np.searchsorted(stored_rows, rows, "right")
        return np.append(fill_value, stored_values)[latest * (np.append(-1, stored_rows)[latest] >= segment_start_rows)]

    values = np.empty((len(grid), len(history.tags)))
    for index, entries in enumerate(iterate_entries(history)):
        values[:, index] = hold_values(*entries, np.nan)
    return replace(
        history,
        values=values,
        times=None if history.times is None else from_microseconds(grid, history.times.tz is not None),
        elapsed=grid / 1e6 if history.times is None else None,
        labels=None if history.labels is None else history.labels[rows],
        runs=None if history.runs is None else history.runs[rows],
        states={tag: hold_values(*entries, "") for tag, entries in get_state_entries(history).items()},
        bad=np.isnan(values),
        on_change=False,
        notes=(*history.notes, f"Aligned to one row every {format_period(period)}, holding each tag's newest value."),
    )


def _find_segment_starts(timestamps: Ints, runs: Ints | None, step: int) -> Ints:
    """Return the first row of each run, and each row after a gap that is long for both `step` and the history."""
    intervals = np.diff(timestamps)
    median_interval = np.quantile(intervals[intervals > 0], 0.5, method="lower") if (intervals > 0).any() else 0
    max_gap = np.clip(20.0 * median_interval, OUTAGE_PERIODS * step, _MAX_GAP_PERIODS * step)
    is_break = (intervals < 0) | (intervals > max_gap)
    if runs is not None:
        is_break |= np.diff(runs) != 0
    return np.flatnonzero(np.append(True, is_break))


def choose_period(history: History) -> float | None:
    """Return a round period, in seconds, near the storage interval of the median tag of `history`."""
    if (timestamps := history.microseconds) is None:
        return None
    tag_intervals = (np.diff(timestamps[~np.isnan(column)]) for column in history.values.T)
    tag_periods = [np.median(intervals[intervals > 0]) / 1e6 for intervals in tag_intervals if (intervals > 0).any()]
    if not tag_periods:
        return history.period
    median_period = float(np.quantile(tag_periods, 0.5, method="lower"))
    if tag_periods.count(median_period) > 1 and median_period.is_integer():  # A scan rate that several tags share.
        return median_period
    return float(_ROUND_PERIODS[np.abs(np.log(_ROUND_PERIODS / median_period)).argmin()])


def align_for_training(history: History, period: float | None = None) -> History:
    """Align `history` to `period` seconds (default: `choose_period`) if it is stored on change; else return it."""
    if history.on_change and (period := choose_period(history) if period is None else period) is not None:
        return align_history(history, period)
    return history


def align_for_scoring(history: History, model_period: float | None) -> History:
    """Align `history` to `model_period` seconds if it is stored on change or oversampled; else return it."""
    if history.on_change:
        return align_for_training(history, model_period)
    if model_period and _is_oversampled(history, model_period):
        return align_history(_flag_missing_as_bad(history), model_period)
    return history


def align_chunks_for_scoring(chunks: Iterable[History], model_period: float | None) -> Iterator[History]:
    """Apply `align_for_scoring` with `model_period` to the `chunks` of one file, keeping grid times between chunks."""
    chunks = iter(chunks)
    if (first_chunk := next(chunks, None)) is None:
        return
    if first_chunk.on_change or not model_period or not _is_oversampled(first_chunk, model_period):
        yield align_for_scoring(first_chunk, model_period)
        yield from chunks
        return
    aligned = align_history(_flag_missing_as_bad(first_chunk), model_period, allow_empty=True)
    previous_row = first_chunk[-1:]
    for chunk in chunks:
        if len(aligned):
            yield aligned
        aligned = align_history(_flag_missing_as_bad(_prepend_row(previous_row, chunk)), model_period, allow_empty=True)
        if np.array_equal(np.asarray(aligned[:1].microseconds), np.asarray(previous_row.microseconds)):
            aligned = aligned[1:]  # `previous_row` is on the grid, so the previous chunk has yielded it.
        previous_row, first_chunk = chunk[-1:], None
    if first_chunk is not None:
        yield align_for_scoring(first_chunk, model_period)
    elif len(aligned):
        yield aligned


def _prepend_row(row: History, chunk: History) -> History:
    joined = chunk[np.append(0, np.arange(len(chunk)))]
    for name in ("values", "elapsed", "labels", "runs"):
        if (column := getattr(joined, name)) is not None:
            column[0] = getattr(row, name)[0]
    return joined if row.times is None else replace(joined, times=row.times.append(chunk.times))


def _flag_missing_as_bad(history: History) -> History:
    # If every tag is stored on every row, an empty cell is a missing value and must not be forward-filled.
    return replace(history, bad=np.isnan(history.values))


def _is_oversampled(history: History, model_period: float) -> bool:
    """Return whether most intervals are well below `model_period`. Raise `InputError` if they are well above it."""
    if (timestamps := history.microseconds) is None:
        return False
    intervals = np.diff(timestamps) / 1e6
    if len(intervals := intervals[intervals > 0]) < _MIN_INTERVAL_COUNT:
        return False
    first_decile, median, third_quartile = np.quantile(intervals, (0.1, 0.5, 0.75))
    if first_decile >= PERIOD_RATIO_THRESHOLD * model_period:
        raise InputError(
            f"{history.name} has a row every {format_period(median)}, but the model's sampling period is "
            f"{format_period(model_period)}. Export it at the model's period, or train a model at this one."
        )
    return bool(third_quartile * PERIOD_RATIO_THRESHOLD <= model_period)


def format_period(seconds: float) -> str:
    """Format `seconds` in the largest of hours, minutes and seconds that divides it, such as "5 min"."""
    for unit, unit_seconds in (("h", 3600), ("min", 60)):
        if seconds >= unit_seconds and seconds % unit_seconds == 0:
            return f"{seconds / unit_seconds:g} {unit}"
    return f"{seconds:g} s"
