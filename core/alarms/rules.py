"""Alarm delays, deadband and priorities."""

from collections.abc import Mapping
from dataclasses import field
from typing import Annotated, Literal

from pydantic import Field

from plantmap.core.alarms.events import CONSTANT_CHANGED, DRIFT, SENSOR_FAULT
from plantmap.core.common.validation import validated_dataclass
from plantmap.core.states import NO_DATA, SHUT_DOWN, UNKNOWN

PRIORITIES = ("low", "medium", "high")
MAX_DELAY = 100_000
DEFAULT_DEADBAND = 0.1

_DEFAULT_PRIORITIES = {
    SENSOR_FAULT: "low",
    DRIFT: "low",
    CONSTANT_CHANGED: "low",
    NO_DATA: "medium",
    SHUT_DOWN: "medium",
}
_MEDIUM_INDEX, _HIGH_INDEX = 2.0, 9.0  # the index is a square, so 9 is a deviation of three times the limit


@validated_dataclass
class AlarmRules:
    """The alarm settings of one unit. Delays count rows, and `deadband` is a fraction of the control limit.

    A delay of None leaves process alarms to the delay that the model derived in training.
    """

    on_delay: Annotated[int, Field(ge=1, le=MAX_DELAY)] | None = None
    off_delay: Annotated[int, Field(ge=1, le=MAX_DELAY)] | None = None
    deadband: Annotated[float, Field(ge=0, le=0.5)] = DEFAULT_DEADBAND
    priorities: Mapping[str, Literal["low", "medium", "high"]] = field(default_factory=dict)  # by state

    @property
    def on_delay_rows(self) -> int:
        """The on-delay wherever the model's does not apply."""
        return self.on_delay or 6

    @property
    def off_delay_rows(self) -> int:
        """The off-delay wherever the model's does not apply."""
        return self.off_delay or 15

    def priority(self, state: str, peak_index: float = _HIGH_INDEX) -> str:
        """Return the priority of an alarm in `state`. For a fault, the default follows `peak_index`."""
        if priority := self.priorities.get(state) or _DEFAULT_PRIORITIES.get(state):
            return priority
        if peak_index >= _HIGH_INDEX:
            return "high"
        return "low" if state == UNKNOWN and peak_index < _MEDIUM_INDEX else "medium"
