"""The detector interface."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.common.serialization import Serializable
from plantmap.core.preprocessing.feature_block import FeatureBlock, ReferenceData
from plantmap.core.settings import Settings


@dataclass(eq=False, slots=True)
class Detection:
    """A detector's statistics for a block of rows."""

    index: Floats  # the deciding statistic over its limit: above 1 is abnormal
    t2: Floats
    t2_limit: Floats | float
    spe: Floats
    spe_limit: Floats | float
    contributions: Floats | None = None  # rows by tags; None leaves the suspects to the tags' residuals
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # further score columns; `mode` replaces the model's


class Detector[State](Serializable, ABC):
    """A model of healthy operation that measures each row's distance from it."""

    usage_hint: ClassVar[str]

    @classmethod
    @abstractmethod
    def fit(cls, normal: ReferenceData, settings: Settings) -> Self:
        """Fit on the healthy rows `normal`, with limits for `settings.false_alarm_rate`."""

    @abstractmethod
    def create_state(self) -> State:
        """Return the state of a new stream: a mutable `Serializable` dataclass, or None for a stateless detector."""

    @abstractmethod
    def detect(self, rows: FeatureBlock, state: State) -> Detection:
        """Score `rows` and update `state` in place. The result must not depend on how rows are split into blocks."""

    def set_learning(self, state: State, is_enabled: bool) -> None:
        """Enable or disable online learning in `state`, if the detector supports it."""

    def resume_learning(self, state: State) -> None:
        """Restart online learning in `state` after it was suspended, if the detector supports it."""
