"""The training report that a model keeps."""

from dataclasses import dataclass

from plantmap.core.common.serialization import Serializable
from plantmap.core.settings import ShutdownRule


@dataclass(frozen=True, eq=False)
class Report(Serializable, kind="Report"):
    sentences: tuple[str, ...]
    false_alarm_rate: float
    recall: dict[str, float]  # by taught fault
    left_out: dict[str, str]  # tag: why
    rows_set_aside: int
    history_is_short: bool
    # From validation forward in time. None in format version 1, and the first also for a history without times.
    false_alarms_per_month: float | None = None
    time_in_alarm: float | None = None  # a share of healthy time
    proposed_shutdown: ShutdownRule | None = None
    healthy_spans: tuple[tuple[int, ...], ...] = ()  # by history, the first and last time (µs) of its healthy rows

    def __str__(self) -> str:
        return "\n".join(self.sentences)
