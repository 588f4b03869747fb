"""A span of a unit's history at the resolution of a screen."""

from dataclasses import dataclass
from typing import NamedTuple

from plantmap.app.plant.common.rollups import Rollups
from plantmap.app.plant.common.scores import StateInterval


class AlarmSpan(NamedTuple):
    id: int
    kind: str
    state: str
    tags: tuple[str, ...]
    began: int
    cleared: int | None


class TrendMarks(NamedTuple):
    alarms: list[AlarmSpan]
    baseline_changes: list[tuple[int, str]]  # the time of each, and its action


@dataclass(frozen=True, eq=False)
class TrendSpan:
    """A unit's history from `start` to `end`, both inclusive. All times are in microseconds."""

    start: int
    end: int
    rollups: Rollups
    states: list[StateInterval]  # by kind, without gaps: a time without rows is `no data`
    bin_width: int
    step: int  # the usual step between rows
    unread_from: int | None  # rows from here on are omitted, because their rollups are still being built
    is_stale: bool  # some rows have changed, and their rollups are still being rebuilt
    lost_spans: list[tuple[int, int]]  # the first and last time of each segment whose file is missing or damaged
