"""The state that a stream keeps between blocks of rows.

Each component declares its own state class and creates it in `create_state`. A field added to one of those classes
is copied, saved, validated and restored with no further code.
"""

from dataclasses import dataclass
from typing import Annotated

from plantmap.core.common.arrays import Floats
from plantmap.core.common.serialization import Serializable, Shape
from plantmap.core.maps.paths import PathState
from plantmap.core.model.clock import StreamClock
from plantmap.core.model.limit_rules import LimitState
from plantmap.core.monitoring.monitor import MonitorState
from plantmap.core.preprocessing.baseline import BaselineState
from plantmap.core.preprocessing.recovery import RecoveryState


@dataclass(eq=False)
class StreamState(Serializable, kind="StreamState"):
    """Each field belongs to one scoring stage, so that the stages can process different blocks concurrently."""

    clock: StreamClock
    baseline: BaselineState
    detector: Serializable | None
    recovery: RecoveryState
    contribution_averages: Annotated[Floats, Shape("4*monitored")]
    classifier: Serializable | None
    monitor: MonitorState
    paths: PathState | None = None
    limits: LimitState | None = None
    was_unscored: bool = False  # whether the latest row was `no data` or `shut down`
