"""Detect step changes in tags whose control limits were widened for slow drift."""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Index, Serializable, Shape
from plantmap.core.preprocessing.feature_block import FeatureBlock

_MIN_WIDENING = 1.5
_MIN_SHIFT = 2.5  # standard deviations of the tag
_STEP_MARGIN = 2.0
_RECENT_LEVEL_GAIN = 1 - 0.5 ** (1 / 100)  # a half-life of 100 rows


@dataclass(eq=False)
class LevelShiftState(Serializable, kind="LevelShiftState"):
    previous_levels: Annotated[Floats, Shape("slow_tags")]
    shifts: Annotated[Floats, Shape("slow_tags")]  # the size of the active shift, or zero
    origins: Annotated[Floats, Shape("slow_tags")]  # the level before the active shift
    recent_levels: Annotated[Floats, Shape("slow_tags")]  # a running average that excludes shifts


@dataclass(frozen=True, eq=False)
class LevelShiftDetector(Serializable, kind="LevelShiftDetector"):
    tags: Annotated[Ints, Shape("slow_tags"), Index("monitored")]
    thresholds: Annotated[Floats, Shape("slow_tags")]  # the smallest step that is a shift, in standard deviations
    gains: Annotated[Floats, Shape("slow_tags")]  # scale a shift so that the residual equals that of an unwidened tag

    @classmethod
    def fit(cls, normal: FeatureBlock, widening: Floats, residual_spread: Floats) -> Self:
        """Fit thresholds on the healthy rows `normal`, given each tag's `widening` and `residual_spread`."""
        tags = np.flatnonzero(widening > _MIN_WIDENING)
        steps = np.diff(normal.z[:, tags], axis=0)  # includes steps between runs and modes
        thresholds = np.maximum(_STEP_MARGIN * np.abs(steps).max(axis=0), _MIN_SHIFT)
        return cls(tags, thresholds, (widening[tags] - 1) / residual_spread[tags])

    def create_state(self) -> LevelShiftState:
        return LevelShiftState(*np.zeros((4, len(self.tags))))

    def adjust_residuals(self, rows: FeatureBlock, gaps: Bools, state: LevelShiftState) -> None:
        """Add each active shift to `rows.residual`, in place. No step is measured into a row marked in `gaps`."""
        if len(self.tags):
            arrays = state.previous_levels, state.shifts, state.origins, state.recent_levels
            _add_shifts(
                rows.z, rows.missing, rows.starts, gaps, arrays, self.tags, self.thresholds, self.gains, rows.residual
            )


@compile_kernel(allocates=False)
def _add_shifts(
    z: Floats,
    missing: Bools,
    starts: Bools,
    gaps: Bools,
    state: tuple[Floats, ...],
    tags: Ints,
    thresholds: Floats,
    gains: Floats,
    residual: Floats,
) -> None:
    assert len(tags) == len(thresholds) == len(gains) and len(gaps) == len(z)
    for array in state:
        assert len(array) == len(tags)
    for column, tag in enumerate(tags):
        assert 0 <= tag < z.shape[1]
        previous, shift, origin, recent = state[0][column], state[1][column], state[2][column], state[3][column]
        for row in range(len(z)):
            level = np.nan if missing[row, tag] else z[row, tag]
            if starts[row]:
                shift, recent = 0.0, np.nan
            step = np.nan if starts[row] or gaps[row] else level - previous
            is_large = abs(step) > thresholds[column]
            if shift:
                # The shift ends when the tag has returned most of the way, gradually or in one step.
                if (level - origin) / shift < 0.25 or (is_large and step / shift < -0.75):
                    shift = 0.0
            # A step towards the trained mean or the recent level is a correction, such as a recalibration.
            elif is_large and abs(level) > abs(previous) and abs(level - recent) > abs(previous - recent):
                shift, origin = step, previous
            if not missing[row, tag]:
                residual[row, tag] += gains[column] * shift
                if not shift:
                    recent = level if math.isnan(recent) else recent + _RECENT_LEVEL_GAIN * (level - recent)
            previous = level
        state[0][column], state[1][column], state[2][column], state[3][column] = previous, shift, origin, recent
