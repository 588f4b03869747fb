"""The model of healthy operation: each sensor's range, its scale, and its relations to the other tags."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.serialization import Index, Serializable, Shape
from plantmap.core.preprocessing.feature_block import FeatureBlock
from plantmap.core.preprocessing.level_shifts import LevelShiftDetector, LevelShiftState
from plantmap.core.preprocessing.residuals import ResidualModel, ResidualState
from plantmap.core.preprocessing.scaling import standardise_in_place
from plantmap.core.preprocessing.sensor_health import SensorHealth, SensorHealthState


@dataclass(eq=False)
class BaselineState(Serializable, kind="BaselineState"):
    sensor_health: SensorHealthState
    residuals: ResidualState
    level_shifts: LevelShiftState


@dataclass(frozen=True, eq=False)
class Baseline(Serializable, kind="Baseline"):
    sensor_health: SensorHealth
    monitored: Annotated[Ints, Shape("monitored"), Index("tags")]  # the tags that vary and are mostly there
    is_alive: Annotated[
        Bools, Shape("tags")
    ]  # False for a tag without readings in training, which is never reported as bad
    mean: Annotated[Floats, Shape("monitored")]
    scale: Annotated[Floats, Shape("monitored")]
    origins: Annotated[
        Floats, Shape("origins", "monitored")
    ]  # each mode's centre if mode changes are abrupt; otherwise one row of zeros
    residual_model: ResidualModel
    level_shift_detector: LevelShiftDetector

    @cached_property
    def _gains(self) -> Floats:
        return 1 / self.scale

    def create_state(self) -> BaselineState:
        return BaselineState(
            self.sensor_health.create_state(),
            self.residual_model.create_state(),
            self.level_shift_detector.create_state(),
        )

    def standardise(self, usable: Floats) -> Floats:
        """Return the z-scores (rows, monitored) of the readings `usable` (rows, tags)."""
        return standardise_in_place(usable.take(self.monitored, axis=1), self.mean, self._gains)

    def compute_features(
        self, usable: Floats, starts: Bools, state: BaselineState, gaps: Bools | None = None
    ) -> FeatureBlock:
        """Return the features of the readings `usable` (rows, tags), and update `state`.

        All state is reset at the rows in `starts`. At the rows in `gaps`, only the lagged prediction is.
        """
        z = self.standardise(usable)
        if has_origins := len(self.origins) > 1:
            z -= (origins := self.find_origins(z))
        rows = self.residual_model.compute_features(z, starts if gaps is None else starts | gaps, state.residuals)
        if gaps is not None:
            rows = replace(rows, starts=starts)
            rows.step[gaps] = np.nan
        self.level_shift_detector.adjust_residuals(rows, starts if gaps is None else gaps, state.level_shifts)
        if has_origins:
            rows.z += origins
        return rows

    def find_origins(self, z: Floats) -> Floats:
        """Return the nearest mode centre for each row of `z`, or one row of zeros if modes share an origin."""
        if len(self.origins) == 1:
            return self.origins
        static_model, missing = self.residual_model.static_model, np.isnan(z)
        offsets = (static_model.impute_missing(z - origin, missing) for origin in self.origins)
        return self.origins[np.argmin([np.vecdot(each @ static_model.precision, each) for each in offsets], axis=0)]

    def has_insufficient_data(self, bad: Bools) -> Bools:
        """Return the mask of rows in which `bad` (rows, tags) marks over half of the monitored tags."""
        return np.count_nonzero(bad.take(self.monitored, axis=1), axis=1) > len(self.monitored) // 2
