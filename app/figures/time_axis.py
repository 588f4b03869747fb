"""The x axis of figures whose samples are identified by timestamps.

Coordinates are date strings, which Plotly draws as written. It would shift a number by the browser's UTC offset.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta, timezone
from typing import Any, Protocol, Self

import numpy as np

from plantmap.app.plant.common.clock import get_utc_offset, to_local_datetime, to_utc_datetime
from plantmap.core.history.segments import MAX_GAP_PERIODS

_TICK_COUNT = 4


class SampleAxis(Protocol):
    """A mapping from timestamps to x coordinates, and the Plotly axis settings that go with it."""

    @property
    def settings(self) -> dict[str, Any]: ...

    def to_coordinate(self, micros: int) -> str | int: ...


class RowNumberAxis:
    """The axis of samples without timestamps, whose `time` is the row number."""

    @property
    def settings(self) -> dict[str, Any]:
        return {"type": "linear"}

    def to_coordinate(self, micros: int) -> int:
        return micros


@dataclass(frozen=True)
class TimeAxis:
    """A date axis with one UTC offset, so that x increases with time across a change of daylight saving time."""

    utc_offset: timedelta
    overrides: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_timestamps(cls, timestamps: Sequence[int]) -> Self:
        """Return an axis in the server's zone for `timestamps`, in ascending microseconds since 1970.

        If their UTC offsets differ, the axis has explicit ticks, each labelled with its own local time and offset.
        """
        first, last = timestamps[0], timestamps[-1]
        axis = cls(get_utc_offset(last))
        if has_constant_utc_offset(timestamps):
            return axis
        ticks = [first + (last - first) * (2 * index + 1) // (2 * _TICK_COUNT) for index in range(_TICK_COUNT)]
        time_format = "%H:%M:%S" if last - first < 86400e6 else "%m-%d %H:%M"
        labels = [f"{to_local_datetime(tick):{time_format}} {timezone(get_utc_offset(tick))}" for tick in ticks]
        overrides = {
            "tickvals": [axis.to_coordinate(tick) for tick in ticks],
            "ticktext": labels,
            "tickangle": 0,
            "hoverformat": f"%Y-%m-%d %H:%M:%S {timezone(axis.utc_offset)}",
        }
        return cls(axis.utc_offset, overrides)

    @property
    def settings(self) -> dict[str, Any]:
        return {"type": "date", "hoverformat": "%Y-%m-%d %H:%M:%S"} | self.overrides

    def to_coordinate(self, micros: int) -> str:
        """Return the x coordinate of `micros`, in microseconds since 1970."""
        local_time = to_utc_datetime(micros).replace(tzinfo=None) + self.utc_offset
        return local_time.isoformat(" ", "milliseconds").removesuffix(".000")


def find_rows_after_gap(timestamps: Sequence[int]) -> list[int]:
    """Return the indices of the `timestamps` that follow a step far longer than the median."""
    steps = np.diff(timestamps)
    return (np.flatnonzero(steps > MAX_GAP_PERIODS * np.median(steps)) + 1).tolist() if len(steps) else []


def has_constant_utc_offset(timestamps: Sequence[int]) -> bool:
    """Return whether the server's zone has the same UTC offset at all `timestamps`."""
    return len(set(map(get_utc_offset, timestamps))) == 1
