"""Scored rows with their expected values, and their summaries over bins of time. Nothing here uses the database."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints, Records
from plantmap.core.history.segments import MAX_GAP_PERIODS

STATISTICS = ("index", "t2", "spe", "t2_common")  # each as a multiple of its limit

# Timestamps and `max_step`, the longest step between two rows of the bin, are in microseconds. `version` scored the
# last row, and `peak_time` is the row with the largest index. `statistics` are maxima.
BIN_DTYPE = np.dtype(
    [(name, "<i8") for name in ("first", "last", "row_count", "max_step", "version", "peak_time")]
    + [("statistics", "<f4", len(STATISTICS))]
)

# The fields of each tag, by how bins combine. A deviation is in half widths of the band, so ±1 is the band's edge.
_COUNTS = ("value_count", "band_count")
_EXTREMES = {
    "minimum": np.fmin,
    "maximum": np.fmax,
    "lower": np.fmin,
    "upper": np.fmax,
    "min_deviation": np.fmin,
    "max_deviation": np.fmax,
}
_MEAN_WEIGHTS = {"mean": "value_count", "expected": "band_count", "deviation": "band_count"}
FIELDS = (*_COUNTS, *_EXTREMES, *_MEAN_WEIGHTS)  # the stored order


@dataclass(frozen=True, eq=False)
class TrendRows:
    """Consecutive rows that one model version scored. The tag arrays are (rows, tags), with NaN where unknown."""

    tags: tuple[str, ...]
    version: int
    times: Ints
    statistics: Floats  # (rows, STATISTICS)
    values: Floats
    deviations: Floats
    half_widths: Floats

    @property
    def expected(self) -> Floats:
        return self.values - self.deviations * self.half_widths


@dataclass(frozen=True, eq=False)
class Rollups:
    """The non-empty bins of a span of time, in order. Each of `fields` is (bins, tags)."""

    tags: tuple[str, ...]
    bins: Records
    fields: dict[str, Floats]

    def __len__(self) -> int:
        return len(self.bins)

    @classmethod
    def from_rows(cls, rows: TrendRows) -> Self:
        """Return one bin for each of `rows`."""
        bins = np.zeros(len(rows.times), BIN_DTYPE)
        bins["first"] = bins["last"] = bins["peak_time"] = rows.times
        bins["row_count"], bins["version"], bins["statistics"] = 1, rows.version, clip_to_float32(rows.statistics)
        expected = rows.expected
        fields = {
            "value_count": np.isfinite(rows.values).astype(float),
            "band_count": np.isfinite(rows.deviations).astype(float),
            "expected": expected,
            "lower": expected - rows.half_widths,
            "upper": expected + rows.half_widths,
            **dict.fromkeys(("minimum", "maximum", "mean"), rows.values),
            **dict.fromkeys(("min_deviation", "max_deviation", "deviation"), rows.deviations),
        }
        return cls(rows.tags, bins, fields)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join `parts`, which are in time order. The result has every tag of any part."""
        tags = tuple(dict.fromkeys(tag for part in parts for tag in part.tags))
        aligned = [part.select_tags(tags).fields for part in parts] or [dict.fromkeys(FIELDS, np.empty((0, 0)))]
        bins = np.concatenate([np.empty(0, BIN_DTYPE), *(part.bins for part in parts)])
        return cls(tags, bins, {name: np.concatenate([fields[name] for fields in aligned]) for name in FIELDS})

    def select_tags(self, tags: Sequence[str]) -> Self:
        """Return the columns `tags`. An absent tag has no values."""
        if tuple(tags) == self.tags:
            return self
        fields = {
            name: select_tag_columns(field, self.tags, tags, 0 if name in _COUNTS else np.nan)
            for name, field in self.fields.items()
        }
        return replace(self, tags=tuple(tags), fields=fields)

    def merge_bins(self, width: int) -> Self:
        """Merge the bins that start within the same multiple of `width` microseconds. Every extreme is kept."""
        source = self.bins
        is_start = np.ones(len(source), dtype=bool)
        is_start[1:] = np.diff(source["first"] // width) != 0
        if is_start.all():
            return self
        starts = np.flatnonzero(is_start)
        ends = np.append(starts[1:], len(source)) - 1
        bins = source[ends]
        bins["first"] = source["first"][starts]
        bins["row_count"] = np.add.reduceat(source["row_count"], starts)
        inner_steps = np.where(is_start, 0, self.get_preceding_steps())
        bins["max_step"] = np.maximum.reduceat(np.maximum(source["max_step"], inner_steps), starts)
        bins["statistics"] = np.fmax.reduceat(source["statistics"], starts)
        by_index = np.lexsort((np.nan_to_num(source["statistics"][:, 0], nan=-1), np.cumsum(is_start)))
        bins["peak_time"] = source["peak_time"][by_index[ends]]

        fields = {name: np.add.reduceat(self.fields[name], starts) for name in _COUNTS}
        fields |= {name: combine.reduceat(self.fields[name], starts) for name, combine in _EXTREMES.items()}
        for name, weight_name in _MEAN_WEIGHTS.items():
            weights = self.fields[weight_name]
            totals = np.add.reduceat(np.where(weights > 0, self.fields[name] * weights, 0), starts)
            fields[name] = totals / np.where(fields[weight_name] > 0, fields[weight_name], np.nan)
        return replace(self, bins=bins, fields=fields)

    def get_preceding_steps(self) -> Ints:
        """Return the microseconds from the previous bin's last row to each bin's first row; 0 for the first bin."""
        return self.bins["first"] - np.concatenate((self.bins["first"][:1], self.bins["last"][:-1]))

    def estimate_step(self, period: int) -> int:
        """Return the usual step between rows, in microseconds. It exceeds the model's `period` for a slow sender."""
        steps = np.maximum(self.bins["max_step"], self.get_preceding_steps())[1:]
        return max(period, int(np.quantile(steps, 0.25))) if len(steps) > 2 else period

    def find_gaps(self, step: int) -> tuple[Bools, Bools]:
        """Return the masks of the bins that follow a gap and that contain one, given the usual `step`."""
        return self.get_preceding_steps() > MAX_GAP_PERIODS * step, self.bins["max_step"] > MAX_GAP_PERIODS * step


def select_tag_columns(array: Floats, tags: Sequence[str], selected: Sequence[str], fill: float = np.nan) -> Floats:
    """Return the columns `selected` of `array`, whose last axis is `tags`. An absent column is `fill`."""
    indices = {tag: index for index, tag in enumerate(tags)}
    padded = np.concatenate((array, np.full((*array.shape[:-1], 1), fill, array.dtype)), axis=-1)
    return padded[..., [indices.get(tag, -1) for tag in selected]]


def clip_to_float32(array: Floats) -> np.ndarray:
    """Convert `array` to float32. A value beyond that range saturates, so that it still shows as a spike."""
    limit = np.finfo(np.float32).max
    return np.clip(array, -limit, limit).astype("<f4")
