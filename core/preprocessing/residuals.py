"""Residuals of each tag, given the other tags and the preceding rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Serializable, Shape
from plantmap.core.preprocessing.feature_block import FeatureBlock
from plantmap.core.preprocessing.missing_values import SLOW_ERROR, MissingValueModel
from plantmap.core.preprocessing.precision import compute_precision


@dataclass(frozen=True, eq=False)
class StaticGaussianModel(Serializable, kind="StaticGaussianModel"):
    """A Gaussian model of healthy standardised rows."""

    centre: Annotated[Floats, Shape("monitored")]
    precision: Annotated[Floats, Shape("monitored", "monitored")]
    spread: Annotated[Floats, Shape("monitored")]  # of each tag's residual

    @classmethod
    def from_rows(cls, z: Floats, ridge: Floats | float) -> Self:
        """Fit on `z` (rows, tags), with `ridge` added to the variances."""
        precision = compute_precision(np.atleast_2d(np.cov(z.T, bias=True)), ridge)
        return cls(z.mean(axis=0), precision, np.ones(z.shape[1]))

    @cached_property
    def _missing_value_model(self) -> MissingValueModel:
        return MissingValueModel.from_precision(self.precision, np.eye(len(self.centre)))

    @cached_property
    def _scale(self) -> Floats:
        return self.precision.diagonal() * self.spread

    def compute_residuals(self, z: Floats, missing: Bools) -> tuple[Floats, Floats]:
        """Return `z` (rows, monitored) with `missing` cells at their conditional mean, and the residuals."""
        if not np.count_nonzero(missing):
            return z, (z - self.centre) @ self.precision / self._scale
        z = np.where(missing, self.centre, z)
        weighted_errors = (errors := z - self.centre) @ self.precision
        z -= self._missing_value_model.marginalise(errors, weighted_errors, missing, self.spread)[0]
        weighted_errors /= self._scale
        return z, weighted_errors

    def impute_missing(self, z: Floats, missing: Bools) -> Floats:
        """Return `z` with its `missing` cells at their conditional mean."""
        return self.compute_residuals(z, missing)[0]


@dataclass(eq=False)
class ResidualState(Serializable, kind="ResidualState"):
    lags: Annotated[Floats, Shape(2, "monitored")]  # the latest row and its step
    recent_missing: Annotated[Bools, Shape(2, "monitored")] | None = (
        None  # of the latest two rows; None if they are complete
    )


@dataclass(frozen=True, eq=False)
class ResidualModel(Serializable, kind="ResidualModel"):
    """A static Gaussian model, and a Gaussian model of each step given the two preceding rows."""

    static_model: StaticGaussianModel
    step_weights: Annotated[
        Floats, Shape("2*monitored", "monitored")
    ]  # predict the step from the row before and the step before, stacked
    step_offset: Annotated[Floats, Shape("monitored")]
    step_precision: Annotated[Floats, Shape("monitored", "monitored")]
    innovation_spread: Annotated[Floats, Shape("monitored")]

    @cached_property
    def _missing_value_model(self) -> MissingValueModel:
        """A tag missing in this row has a flat prior. In the two rows before, the prior is that of its imputation."""
        on_level, on_step = np.split(self.step_weights, 2)
        identity = np.eye(len(on_level))
        prior_precision = np.kron(np.diag([0, 1, 1]), self.static_model.precision / SLOW_ERROR).astype(float)
        return MissingValueModel.from_precision(
            self.step_precision, np.vstack([identity, identity + on_level + on_step, on_step]), prior_precision
        )

    @cached_property
    def _scale(self) -> Floats:
        return self.step_precision.diagonal() * self.innovation_spread

    def create_state(self) -> ResidualState:
        return ResidualState(np.zeros((2, len(self.step_offset))))

    def compute_features(self, z: Floats, starts: Bools, state: ResidualState) -> FeatureBlock:
        """Return the features of `z` (rows, monitored), where NaN is missing. The lags in `state` reset at `starts`."""
        missing = np.isnan(z)
        z, residual = self.static_model.compute_residuals(z, missing)
        step, past = build_lagged_features(z, starts, state.lags)
        error = step - past @ self.step_weights
        error -= self.step_offset
        weighted_errors = error @ self.step_precision
        distances = np.vecdot(error, weighted_errors)

        if state.recent_missing is not None or np.count_nonzero(missing):
            recent = np.zeros((2, z.shape[1]), dtype=bool) if state.recent_missing is None else state.recent_missing
            missing_before = _shift_rows(missing, starts, recent[1])
            unknown = np.hstack([missing, missing_before, _shift_rows(missing_before, starts, recent[0])])
            distances -= self._missing_value_model.marginalise(error, weighted_errors, unknown, self.innovation_spread)[
                1
            ]
            recent = np.array([missing_before[-1], missing[-1]])
            state.recent_missing = recent if recent.any() else None
        weighted_errors /= self._scale
        return FeatureBlock(z, missing, starts, step, residual, weighted_errors, distances)


def build_lagged_features(z: Floats, starts: Bools, lags: Floats) -> tuple[Floats, Floats]:
    """Return each row's step, and the preceding row beside its step. Update `lags`; steps are zero at `starts`."""
    step, past = np.empty(z.shape), np.empty((len(z), 2 * z.shape[1]))
    _fill_lagged_features(np.ascontiguousarray(z), starts, lags, step, past)
    return step, past


@compile_kernel(allocates=False)
def _fill_lagged_features(z: Floats, starts: Bools, lags: Floats, step: Floats, past: Floats) -> None:
    rows, tags = z.shape
    assert lags.shape == (2, tags) and len(starts) == rows
    for row in range(rows):
        for tag in range(tags if starts[row] else 0):
            lags[0, tag], lags[1, tag] = z[row, tag], 0
        for tag in range(tags):
            past[row, tag], past[row, tags + tag] = lags[0, tag], lags[1, tag]
        for tag in range(tags):
            step[row, tag] = lags[1, tag] = z[row, tag] - lags[0, tag]
            lags[0, tag] = z[row, tag]


def _shift_rows(block: Bools, starts: Bools, row_before: Bools) -> Bools:
    """Return the predecessor of each row of `block`. The first row of a run is its own predecessor."""
    previous = np.concatenate((row_before[None], block[:-1]))
    previous[starts] = block[starts]
    return previous
