"""Converts columns of texts and numbers to a `TimeAxis`."""

import re
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.errors import InputError
from plantmap.core.history import History, Question
from plantmap.core.history.table import from_microseconds
from plantmap.core.io.options import Options
from plantmap.core.io.parsing.dates import (
    CLOCK_NOTATIONS,
    DATE_ORDERS,
    MINUTES_AND_SECONDS,
    count_seconds,
    parse_time,
)
from plantmap.core.io.parsing.time_zones import convert_to_utc

NO_TIME = np.iinfo(np.int64).min  # NaT as an integer.
DAY_SECONDS = 86_400
_EXCEL_EPOCH_DAYS = 25_569  # Excel's serial number of 1970-01-01.
# The range of a count, its ticks per second, and the seconds from its epoch to 1970.
_EPOCH_COUNTS = (
    (6.2e17, 6.6e17, 1e7, 62_135_596_800),  # .NET ticks.
    (1.2e17, 1.5e17, 1e7, 11_644_473_600),  # Windows file times.
    (3e9, 5e9, 1, 2_082_844_800),  # Seconds since 1904, which as Unix time would lie after 2065.
    *((3e8 * ticks, 3e9 * ticks, ticks, 0) for ticks in (1, 1e3, 1e6, 1e9)),
)


class TimeKind(Enum):
    LOCAL = auto()
    UTC = auto()
    ELAPSED = auto()


@dataclass(frozen=True, eq=False)
class TimeAxis:
    timestamps: Ints  # Microseconds; NO_TIME for a row without a time.
    kind: TimeKind

    @classmethod
    def from_arrow(cls, timestamps: pa.Array) -> TimeAxis:
        kind = TimeKind.LOCAL if timestamps.type.tz is None else TimeKind.UTC
        return cls(timestamps.to_numpy(zero_copy_only=False).view(np.int64), kind)

    @classmethod
    def from_seconds(cls, seconds: Floats, kind: TimeKind = TimeKind.ELAPSED) -> TimeAxis:
        """Round `seconds` to microseconds. NaN and out-of-range values give no time."""
        return cls(
            np.where(np.abs(seconds) < 2e11, np.rint(seconds.clip(-2e11, 2e11) * 1e6), NO_TIME).astype(np.int64), kind
        )

    def __getitem__(self, rows: Ints | Bools | slice) -> TimeAxis:
        return TimeAxis(self.timestamps[rows], self.kind)

    @property
    def is_timed(self) -> Bools:
        return self.timestamps != NO_TIME

    @property
    def times(self) -> pd.DatetimeIndex | None:
        return None if self.kind == TimeKind.ELAPSED else from_microseconds(self.timestamps, self.kind == TimeKind.UTC)

    def add_seconds(self, seconds: Floats) -> TimeAxis:
        """Return this axis shifted by each row's `seconds`. NaN gives no time."""
        offsets = TimeAxis.from_seconds(seconds)
        return TimeAxis(
            np.where(self.is_timed & offsets.is_timed, self.timestamps + offsets.timestamps, NO_TIME), self.kind
        )

    def build_empty_history(self) -> History:
        """Return a history with one row per timestamp and no tags."""
        elapsed = self.timestamps / 1e6 if self.kind == TimeKind.ELAPSED else None
        return History(np.empty((len(self.timestamps), 0)), (), self.times, elapsed)


def sample_texts(texts: pa.Array) -> list[str]:
    """Return the first few non-null `texts`."""
    head = texts[:15] if texts[:15].null_count == 0 else texts.drop_null()[:15]
    return head.cast(pa.string()).to_pylist()


def contains_times(texts: pa.Array) -> bool:
    """Return whether at least half of the first `texts` are times."""
    sample = sample_texts(texts)
    return 2 * sum(parse_time(text) is not None for text in sample) >= len(sample) > 0


def parse_timestamps(cells: pa.DictionaryArray, options: Options) -> TimeAxis:
    """Parse `cells` as local time, as UTC if they have offsets, or as elapsed time if most have no date."""
    texts = cells.dictionary
    for pattern, replacement in CLOCK_NOTATIONS.items():
        if any(re.match(pattern, text) for text in sample_texts(texts)):
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    hour_codes, hour_texts, seconds = _split_off_minutes(texts)
    times = list(map(parse_time, hour_texts))
    is_dated = np.array([bool(time and time.days) for time in times], bool)
    hours, offsets = np.array([time[1:] if time else (np.nan,) * 2 for time in times]).reshape(-1, 2).T
    if 2 * is_dated[hour_codes].sum() < np.isfinite(hours[hour_codes]).sum():
        axis = TimeAxis.from_seconds(np.where(is_dated, np.nan, hours))
    else:
        days = np.array([time.days if time and time.days else (np.nan,) * 3 for time in times]).reshape(-1, 3)
        order = _resolve_date_order(days, hour_texts, options.date_order)
        kind = TimeKind.UTC if np.isfinite(offsets).any() else TimeKind.LOCAL
        axis = TimeAxis.from_seconds(days[:, order] * DAY_SECONDS + hours - np.nan_to_num(offsets), kind)
    axis = axis[hour_codes].add_seconds(seconds)
    if axis.kind == TimeKind.UTC and (is_local := axis.is_timed & np.isnan(offsets[hour_codes])).any():
        if options.time_zone is None:
            raise Question(
                f"Some timestamps give their offset from UTC, but {texts[is_local.argmax()].as_py()} does not.",
                "time_zone",
                cli_hint="Specify its time zone with --time-zone, such as Europe/Berlin.",
            )
        axis.timestamps[is_local] = convert_to_utc(axis.timestamps[is_local], None, options.time_zone)
    return TimeAxis(np.append(axis.timestamps, NO_TIME)[cells.indices.fill_null(len(texts))], axis.kind)


def _split_off_minutes(texts: pa.Array) -> tuple[Ints, list[str], Floats]:
    """Return the codes and distinct values of `texts` truncated to the hour, and each text's seconds in that hour.

    Few hours and few minutes occur in many combinations, so this leaves little to parse in Python.
    """
    parts = pc.split_pattern(pc.binary_join_element_wise(texts, ":", ""), ":", max_splits=1)
    heads, tails = (pc.list_element(parts, index).dictionary_encode() for index in (0, 1))
    seconds, suffixes = [], []
    for tail in tails.dictionary.to_pylist():
        match = MINUTES_AND_SECONDS.match(tail, endpos=len(tail) - 1)
        seconds.append(count_seconds(*match.groups()) if match else np.nan if tail else 0.0)
        suffixes.append(f":00{tail[match.end() : -1]}" if match else "")
    suffix_codes, distinct_suffixes = pd.factorize(np.array(suffixes, object))
    head_texts, tail_codes = heads.dictionary.to_pylist(), tails.indices.to_numpy()
    codes, pairs = pd.factorize(suffix_codes[tail_codes] * len(head_texts) + heads.indices.to_numpy())
    hours = [head_texts[pair % len(head_texts)] + distinct_suffixes[pair // len(head_texts)] for pair in pairs.tolist()]
    return codes, hours, np.array(seconds)[tail_codes]


def _resolve_date_order(days: Floats, texts: list[str], requested_order: str | None) -> int:
    """Return the column of `days`, shape (texts, DATE_ORDERS), that applies, or raise `Question`."""
    day, month, _ = days.T
    # 24-03-12 followed by 24-03-13 is the next day, not the next year.
    spans = np.ptp(dated, axis=0) if len(dated := days[np.isfinite(days).any(axis=1)]) else np.zeros(3)
    if not requested_order and 20 * spans[2] < np.fmin(*spans[:2]):
        return 2
    examples = {
        order: texts[is_proof.argmax()].split()[0]
        for order, valid, invalid in (("day", day, month), ("month", month, day))
        if (is_proof := np.isfinite(valid) & np.isnan(invalid)).any()
    }
    if len(examples) == 2:
        raise InputError(f"The dates mix day first ({examples['day']}) and month first ({examples['month']}).")
    for order, example in examples.items():
        if requested_order not in (None, order):
            raise InputError(f"The date {example} cannot be read {requested_order} first. Check --date-order.")
        return DATE_ORDERS.index(order)
    if requested_order or not (differs := np.abs(day - month) > 0).any():
        return DATE_ORDERS.index(requested_order or "day")
    raise Question(
        f"Is the date {texts[differs.argmax()].split()[0]} written day first or month first?",
        "date_order",
        ("day", "month"),
        cli_hint="Specify --date-order day or --date-order month.",
    )


def parse_numeric_timestamps(numbers: Floats) -> TimeAxis | None:
    """Convert Excel serial days, epoch counts or `numbers` like 20240312220000, by magnitude; None for any others."""
    if not len(finite := numbers[np.isfinite(numbers)]):
        return None
    median = float(np.median(finite))
    if median > 1e7 and re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d([0-2]\d([0-5]\d){0,2})?", f"{finite[0]:.0f}"):
        digits = pa.array(np.where(np.abs(numbers) < 1e15, numbers, 0).astype(np.int64)).cast(pa.string())
        axis = TimeAxis.from_arrow(pc.strptime(pc.utf8_rpad(digits, 14, "0"), "%Y%m%d%H%M%S", "us", error_is_null=True))
        if axis.is_timed.sum() > 0.9 * len(finite):
            return axis
    if 30_000 < median < 70_000 and finite.min() > 20_000:
        seconds = (np.where(np.abs(numbers) < 1e6, numbers, np.nan) - _EXCEL_EPOCH_DAYS) * DAY_SECONDS
        intervals = np.abs(np.diff(seconds))
        has_fractions = ((intervals > 0) & (intervals < 0.7)).any()  # Otherwise they are rounding errors.
        return TimeAxis.from_seconds(seconds.round(3 if has_fractions else 0), TimeKind.LOCAL)
    for low, high, ticks, offset in _EPOCH_COUNTS:
        if low < median < high:
            seconds = numbers / ticks - offset  # A float resolves counts of 100 ns to about 10 µs.
            return TimeAxis.from_seconds(seconds.round(4 if ticks == 1e7 else 6), TimeKind.UTC)
    return None
