"""The dated x axis of a span of any length, in the server's zone."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from plantmap.app.figures.time_axis import TimeAxis
from plantmap.app.plant.common.clock import get_utc_offset, to_local_datetime, to_micros

_MIN_WALL_CLOCK_SPAN = 7 * 86400 * 10**6


@dataclass(frozen=True)
class SpanAxis:
    """The axis from `start` to `end`, in microseconds since 1970.

    A long span is drawn in local time, so that its ticks fall on days and months; the hour that repeats in autumn is
    then a few pixels wide. A short span keeps one UTC offset, as `TimeAxis` does.
    """

    start: int
    end: int

    @property
    def _is_long(self) -> bool:
        return self.end - self.start >= _MIN_WALL_CLOCK_SPAN

    @property
    def settings(self) -> dict[str, Any]:
        settings = TimeAxis.from_timestamps([self.end] if self._is_long else [self.start, self.end]).settings
        if "ticktext" in settings:
            settings["ticktext"] = [
                f"{label}<br>{self._format_date(tick)}"
                for label, tick in zip(settings["ticktext"], settings["tickvals"], strict=True)
            ]
        return settings | {
            "range": [self.to_coordinate(self.start), self.to_coordinate(self.end)],
            "hoverformat": f"%Y-%m-%d {settings['hoverformat']}",
        }

    def to_coordinate(self, micros: int) -> str:
        return TimeAxis(get_utc_offset(micros if self._is_long else self.end)).to_coordinate(micros)

    def to_micros(self, coordinate: str) -> int:
        """Return the timestamp at `coordinate`, a date string as Plotly reports it."""
        local_time = datetime.fromisoformat(coordinate)
        return to_micros(local_time if self._is_long else (local_time - get_utc_offset(self.end)).replace(tzinfo=UTC))

    def _format_date(self, coordinate: str) -> str:
        return f"{to_local_datetime(self.to_micros(coordinate)):%b %d, %Y}"
