"""`History`, the in-memory time-series table that training, scoring and exploration operate on."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Bools, Floats, Ints, Texts
from plantmap.core.common.formatting import format_list

_ROW_FIELDS = ("values", "times", "elapsed", "labels", "runs", "bad")


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """Rows of tag values, in ascending time within each run. Indexing selects rows."""

    values: Floats  # Shape (rows, tags); NaN is missing.
    tags: tuple[str, ...]
    times: pd.DatetimeIndex | None = None  # Naive local time as written, or UTC.
    elapsed: Floats | None = None  # Seconds, if the source has elapsed time but no dates.
    labels: Texts | None = None  # "" for an unlabelled row.
    runs: Ints | None = None  # A change of value starts an independent run.
    units: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    name: str = "the data"  # Identifies the source in messages.
    on_change: bool = False  # Tags were stored at different times, so NaN usually means "unchanged".
    long: bool = False  # The source had one line per value.
    bad: Bools | None = None  # Shape (rows, tags); True where NaN is a status text or bad quality, not an absent cell.
    states: dict[str, Texts] = field(default_factory=dict)  # Text-valued tags; "" where a row has no value.
    status_counts: dict[str, int] = field(default_factory=dict)  # Texts found in numeric tags, with their counts.
    notes: tuple[str, ...] = ()  # What the reader dropped or inferred, and why.

    def __repr__(self) -> str:
        return f"<History of {len(self):,} rows: {format_list(self.tags, 5)}>"

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Bools | Ints) -> Self:
        selected = {name: column[rows] for name in _ROW_FIELDS if (column := getattr(self, name)) is not None}
        return replace(self, states={tag: column[rows] for tag, column in self.states.items()}, **selected)

    @property
    def seconds(self) -> Floats | None:
        """Each row's time in seconds from an arbitrary origin."""
        return self.elapsed if self.times is None else self.times.as_unit("us").asi8 / 1e6

    @property
    def microseconds(self) -> Ints | None:
        """Each row's time in integer microseconds, for exact comparisons."""
        if self.times is not None:
            return self.times.as_unit("us").asi8
        return None if self.elapsed is None else np.rint(self.elapsed * 1e6).astype(np.int64)

    @property
    def period(self) -> float | None:
        """The median positive interval between rows, in seconds."""
        if (timestamps := self.microseconds) is None:
            return None
        intervals = np.diff(timestamps)
        return float(np.median(intervals[intervals > 0])) / 1e6 if (intervals > 0).any() else None

    def to_frame(self) -> pd.DataFrame:
        """Return a wide frame with the time, the tags and then the label."""
        frame = pd.DataFrame(self.values, columns=list(self.tags))
        if self.times is not None:
            frame.insert(0, "time", self.times)
        elif self.elapsed is not None:
            frame.insert(0, "time_s", self.elapsed)
        if self.labels is not None:
            frame["label"] = self.labels
        return frame


def from_microseconds(timestamps: Ints, utc: bool) -> pd.DatetimeIndex:
    """View `timestamps`, in microseconds since 1970, as an index that is in UTC if `utc` and otherwise naive."""
    times = pd.DatetimeIndex(timestamps.view("datetime64[us]"), copy=False)
    return times.tz_localize("UTC") if utc else times


def describe_unmonitored_states(tags: list[str]) -> list[str]:
    """Return the note for a history with the text-valued `tags`, or no note if there are none."""
    advice = "To monitor one, use it in a calculated tag or a limit rule."
    return [f"Not monitored, because the values are text: {format_list(tags, 8)}. {advice}"] if tags else []
