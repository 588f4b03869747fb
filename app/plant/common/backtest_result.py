"""The stored result of a backtest. Positions are row indices, and a `stop` is exclusive."""

from typing import Annotated

from pydantic import Field

from plantmap.app.plant.common.records import Record


class AlarmRecord(Record):
    kind: str
    state: str
    tags: str  # joined by |
    began: int
    raised: int
    stop: int


class BacktestMetrics(Record):
    """The fields of `Backtest` with the same names."""

    false_alarm_count: int
    false_alarms_per_month: float | None
    time_in_alarm: float | None
    time_shifted: float | None


class OutcomeRecord(Record):
    """How one version responded to one failure."""

    outcome: str  # an Outcome
    lead_seconds: float | None
    tags: str  # the suspects of the alarm that detected it, joined by |


class VersionResult(Record):
    """The output of one model version."""

    alarms: list[AlarmRecord]
    row_indices: Annotated[list[int], Field(alias="at")]
    index: list[float | None]  # the detection index at `row_indices`, which downsample the history
    alarmed_when_normal: float | None  # the fraction of rows annotated as normal that are in alarm
    version: int | None = None  # None for the tested version
    metrics: BacktestMetrics | None = None  # None in workspace version 1
    outcomes: list[OutcomeRecord] = Field(default_factory=list)  # one per failure; none in workspace version 1


class MissedAlarm(Record):
    """A fault on which only the active version raises an alarm."""

    state: str
    location: Annotated[str, Field(alias="where")]


class FailureRecord(Record):
    """A failure from the event log, or a fault that is labelled in the history."""

    state: str  # its description or label
    began: int
    stop: int
    missed: bool  # by the tested version
    start: str = ""  # the formatted time; empty in workspace version 1


class BacktestResult(Record):
    name: str  # of the history
    row_count: Annotated[int, Field(alias="rows")]
    ticks: list[int]  # the rows that label the time axis
    times: dict[str, str]  # the formatted time of each row that the result refers to, by row index
    tested: VersionResult
    active: VersionResult | None  # None if no other version could be compared
    missed_alarms: Annotated[list[MissedAlarm], Field(alias="lost")]
    failures: Annotated[list[FailureRecord], Field(alias="labelled")]
    note: str = ""
    others: list[VersionResult] = Field(default_factory=list)
    lead_window: float | None = None  # seconds; None if no failure is from the event log
    # Like `missed_alarms`, but raised while an alarm stood whose rows were taught as normal.
    episode_alarms: list[MissedAlarm] = Field(default_factory=list)

    @property
    def versions(self) -> list[VersionResult]:
        """The tested version, then the active one, then the others."""
        return [self.tested, *filter(None, [self.active]), *self.others]
