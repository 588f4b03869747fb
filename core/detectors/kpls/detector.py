"""The reduced kernel PLS detector, and its online learning under an anchor guard.

After "An Online Reduced KPLS Data-Driven Method for Fault Diagnosis of Nonlinear Processes".
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.common.serialization import Index, Serializable, Shape
from plantmap.core.detectors.base import Detection, Detector
from plantmap.core.detectors.components import SPE, T2
from plantmap.core.detectors.kpls.kernel_pls import FAR_SPE, KernelPls
from plantmap.core.detectors.kpls.tuning import select_outputs, tune_hyperparameters
from plantmap.core.detectors.limits import (
    compute_box_limit,
    compute_chart_limits,
    compute_out_of_fold,
    sample_training_rows,
)
from plantmap.core.detectors.quality import get_quality_mask
from plantmap.core.history.segments import subsample_evenly
from plantmap.core.preprocessing.feature_block import FeatureBlock, ReferenceData
from plantmap.core.settings import Settings

MAX_ROWS = 1000
TUNING_ROWS = 500
BUDGET_SHARES = np.array([0.1, 0.9])  # of the false alarms, for T² and SPE: the model is tuned for SPE
REFIT_INTERVAL_ROWS = 25
MAX_LEARNED_ROWS = 500
GUARD_ROWS = 100
GUARD_ALARMS = 10  # in those rows, at a false-alarm rate of 1%


@dataclass(eq=False)
class OnlineLearningState(Serializable, kind="OnlineLearningState"):
    learned_rows: Annotated[Floats, Shape("learned_rows", "monitored")]
    anchor_alarms: Annotated[Bools, Shape(GUARD_ROWS)]  # the trained model's alarms on the latest rows
    is_suspended: bool = False
    rows_since_refit: Annotated[int, Index(str(REFIT_INTERVAL_ROWS))] = 0
    unfitted_row_count: int = 0
    model: KernelPls | None = None  # the latest refit, with its `limits`
    limits: Annotated[Floats, Shape(2)] | None = None


@dataclass(eq=False)
class KplsState(Serializable, kind="KplsState"):
    learning: OnlineLearningState
    is_learning_enabled: bool = False


def fit_calibrated_model(z: Floats, quality: Bools, width: float, count: int, rate: float) -> tuple[KernelPls, Floats]:
    """Return the model of `z` with kernel `width` and `count` components, and its T² and SPE limits for `rate`."""
    outputs = select_outputs(z, quality)
    held_out = compute_out_of_fold(
        len(z), lambda kept, held: KernelPls.fit(z[kept], outputs[kept], width, count).compute_statistics(z[held])
    )
    # A wide kernel shrinks SPE. In these units it is that of standardised tags again, as the smallest limit expects.
    units = np.array([1, width / 2])
    limits = compute_chart_limits(held_out * units, rate, compute_box_limit(held_out * units, rate * BUDGET_SHARES))
    return KernelPls.fit(z, outputs, width, count), np.minimum(limits / units, [np.inf, 0.9 * FAR_SPE])


@dataclass(frozen=True, eq=False)
class KplsDetector(Detector[KplsState], kind="KplsDetector"):
    usage_hint: ClassVar[str] = "For tags related along curves, not lines; it can go on learning while it runs."

    model: KernelPls
    limits: Annotated[Floats, Shape(2)]
    training: Annotated[Floats, Shape("rows", "monitored")]  # the rows that learning adds to
    quality: Annotated[Bools, Shape("monitored")]
    component_count: int
    false_alarm_rate: float

    @classmethod
    def fit(cls, normal: ReferenceData, settings: Settings) -> Self:
        quality = get_quality_mask(normal, settings)
        return cls.from_rows(sample_training_rows(normal, MAX_ROWS), quality, settings.false_alarm_rate)

    @classmethod
    def from_rows(cls, z: Floats, quality: Bools, rate: float) -> Self:
        """Tune and fit on `z` (rows, tags), with the output mask `quality` and the false-alarm rate `rate`."""
        tuning_rows = z[subsample_evenly(np.arange(len(z)), TUNING_ROWS)]
        width, count = tune_hyperparameters(tuning_rows, select_outputs(tuning_rows, quality), rate)
        return cls(*fit_calibrated_model(z, quality, width, count, rate), z, quality, count, rate)

    def create_state(self) -> KplsState:
        return KplsState(OnlineLearningState(np.empty((0, len(self.quality))), np.zeros(GUARD_ROWS, dtype=bool)))

    def set_learning(self, state: KplsState, is_enabled: bool) -> None:
        state.is_learning_enabled = is_enabled

    def resume_learning(self, state: KplsState) -> None:
        """Discard what `state` has learned, and restart from the trained model."""
        state.learning = self.create_state().learning

    def detect(self, rows: FeatureBlock, state: KplsState) -> Detection:
        z = rows.z
        statistics, limits = (
            _compute_statistics(self.model, self.limits, z, rows.missing),
            np.tile(self.limits, (len(z), 1)),
        )
        learning = np.full(len(z), "suspended" if state.is_learning_enabled else "off", dtype=object)
        if not state.is_learning_enabled:
            self.resume_learning(state)
        elif not state.learning.is_suspended:
            anchor_alarms = (statistics / limits).max(axis=1) > 1
            row_count = _count_rows_before_suspension(anchor_alarms, state.learning, self.false_alarm_rate)
            learning[:row_count] = "on"
            self.learn(z[:row_count], rows.missing[:row_count], state, statistics, limits)
            if row_count < len(z):
                self.resume_learning(state)
                state.learning.is_suspended = True
        index = (statistics / limits).max(axis=1)
        return Detection(
            index, statistics[:, T2], limits[:, T2], statistics[:, SPE], limits[:, SPE], columns={"learning": learning}
        )

    def learn(self, z: Floats, missing: Bools, state: KplsState, statistics: Floats, limits: Floats) -> None:
        """Score `z` with the model in `state`, into `statistics` and `limits` (rows, 2), and learn, unguarded."""
        learning, start = state.learning, 0
        while start < len(z):
            part = slice(start, min(len(z), start + REFIT_INTERVAL_ROWS - learning.rows_since_refit))
            model = learning.model or self.model
            if learning.limits is not None:
                limits[part] = learning.limits
                statistics[part] = _compute_statistics(model, learning.limits, z[part], missing[part])
            in_control = (statistics[part] <= limits[part]).all(axis=1) & ~missing[part].any(axis=1)
            novel_rows = z[part][in_control & (model.project(z[part])[1] > model.novelty_limit)]
            learning.learned_rows = np.vstack([learning.learned_rows, novel_rows])[-MAX_LEARNED_ROWS:]
            learning.unfitted_row_count += len(novel_rows)
            learning.rows_since_refit = (learning.rows_since_refit + part.stop - start) % REFIT_INTERVAL_ROWS
            start = part.stop
            if learning.rows_since_refit == 0 and learning.unfitted_row_count:
                rows = np.vstack([self.training, learning.learned_rows])
                learning.model, learning.limits = fit_calibrated_model(
                    rows, self.quality, self.model.width, self.component_count, self.false_alarm_rate
                )
                learning.unfitted_row_count = 0


def _compute_statistics(model: KernelPls, limits: Floats, z: Floats, missing: Bools) -> Floats:
    statistics = model.compute_statistics(z)
    if missing.any():
        # Nonlinear imputation is slow, so it is used only where linear imputation would alarm.
        alarmed_rows = np.flatnonzero(missing.any(axis=1) & (statistics[:, SPE] > limits[SPE]))
        statistics[alarmed_rows] = model.compute_statistics(
            model.impute_missing(z[alarmed_rows], missing[alarmed_rows])
        )
    return statistics


def _count_rows_before_suspension(anchor_alarms: Bools, learning: OnlineLearningState, rate: float) -> int:
    """Count the rows before `anchor_alarms`, of the trained model, are frequent enough to indicate a slow fault."""
    alarms = np.concatenate([learning.anchor_alarms, anchor_alarms])
    learning.anchor_alarms = alarms[-GUARD_ROWS:]
    total = np.cumsum(alarms)
    exceeded = total[GUARD_ROWS:] - total[:-GUARD_ROWS] > GUARD_ALARMS + GUARD_ROWS * max(rate - 0.01, 0)
    return int(exceeded.argmax()) if exceeded.any() else len(anchor_alarms)
