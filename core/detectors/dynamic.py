"""The default detector: running averages of each tag's residual and innovation."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Bind, Serializable, Shape
from plantmap.core.detectors.base import Detection, Detector
from plantmap.core.detectors.components import SPE, T2, PcaControlCharts
from plantmap.core.detectors.limits import split_time_folds
from plantmap.core.detectors.pca import PcaDetector
from plantmap.core.preprocessing.ewma import Ewma, filter_row
from plantmap.core.preprocessing.feature_block import FeatureBlock, ReferenceData
from plantmap.core.preprocessing.residual_fit import compute_autocorrelation
from plantmap.core.settings import Settings

# Half-lives, in rows.
FAST_HALF_LIFE, SLOW_HALF_LIFE, ENERGY_HALF_LIFE, DISTANCE_HALF_LIFE = 2.5, 10.0, 3.0, 2.0
RECOVERY_ROWS = 4.0
ENERGY_RECOVERY_ROWS = 3.0
MIN_SHIFT = 1.4  # standard deviations; healthy operation does not repeat more closely
# Folds are adjacent to their training rows, so they understate the deviation of new data.
SHIFT_MARGIN, ENERGY_MARGIN, DISTANCE_MARGIN = 1.15, 1.35, 1.2
TAIL_MARGIN = 1.2
_DISTANCE_OFFSET = 0.1  # keeps the logarithm of the prediction distance finite


@dataclass(eq=False)
class DynamicState(Serializable, kind="DynamicState"):
    averages: Annotated[Floats, Shape("5*monitored+1")]


@dataclass(frozen=True, eq=False)
class DynamicDetector(Detector[DynamicState], kind="DynamicDetector"):
    """Monitors each tag for a mean shift and for increased variance, and each row's prediction distance."""

    usage_hint = "Start here: the most sensitive to small shifts and to noise, with nothing to tune."

    averages: Annotated[Ewma, Bind(columns="5*monitored+1")]
    limits: Annotated[Floats, Shape("5*monitored+1")]  # four shifts and an energy per tag, then the prediction distance
    charts: Annotated[PcaControlCharts, Bind(variables="monitored")]  # T² and SPE, which are shown but do not decide

    @classmethod
    def fit(cls, normal: ReferenceData, settings: Settings) -> Self:
        rows, rate = normal.rows, settings.false_alarm_rate
        tags = len(normal.tags)
        energies, log_distances = rows.residual**2, np.log(np.abs(rows.prediction_distance) + _DISTANCE_OFFSET)
        initial = np.concatenate([np.zeros(4 * tags), energies.mean(axis=0), [log_distances.mean()]])
        sizes = [2 * tags, 2 * tags, tags, 1]
        averages = Ewma.from_half_life(
            np.repeat([FAST_HALF_LIFE, SLOW_HALF_LIFE, ENERGY_HALF_LIFE, DISTANCE_HALF_LIFE], sizes), initial
        )
        statistics = np.empty((len(rows), len(initial)))
        _compute_index(rows, averages, averages.create_state(), np.ones(len(initial)), statistics)

        shifts = _compute_shift_limits(statistics[:, : 4 * tags], averages.decay[: 4 * tags], normal, rate)
        min_limits = np.concatenate(
            [
                np.maximum(SHIFT_MARGIN * shifts, MIN_SHIFT**2),
                ENERGY_MARGIN * _compute_energy_limits(rows.residual, averages.decay[-2], rate),
                [DISTANCE_MARGIN * np.quantile(statistics[:, -1], 1 - rate)],
            ]
        )
        limits = _widen_limits_to_tails(statistics, min_limits, rate)

        # Clip the state, so that a fault of any size decays below the limit within a few rows.
        thresholds = np.concatenate([np.sqrt(limits[: 4 * tags]), limits[4 * tags : -1], np.log(limits[-1:])])
        recovery = np.repeat([RECOVERY_ROWS, RECOVERY_ROWS, ENERGY_RECOVERY_ROWS, RECOVERY_ROWS], sizes)
        max_offset = np.abs(thresholds - initial) / averages.decay**recovery
        return cls(
            replace(averages, low=initial - max_offset, high=initial + max_offset),
            limits,
            PcaDetector.fit(normal, settings).charts,
        )

    @cached_property
    def _gains(self) -> Floats:
        return 1 / self.limits

    def create_state(self) -> DynamicState:
        return DynamicState(self.averages.create_state())

    def detect(self, rows: FeatureBlock, state: DynamicState) -> Detection:
        index = _compute_index(rows, self.averages, state.averages, self._gains, np.empty((1, len(self.limits))))
        charts, limits = self.charts.components.compute_statistics(rows.z), self.charts.limits
        return Detection(index, charts[:, T2], limits[T2], charts[:, SPE], limits[SPE])


def _compute_index(rows: FeatureBlock, averages: Ewma, state: Floats, gains: Floats, ratios: Floats) -> Floats:
    """Return each row's largest ratio of a statistic to its limit, and update `state`.

    `gains` are the reciprocals of the limits. `ratios` (rows, statistics) receives all ratios. If it has one row, that
    is overwritten by each in turn.
    """
    index, parameters = np.empty(len(rows)), averages.parameters
    signals = rows.residual, rows.innovation, rows.prediction_distance
    _compute_ratios(*signals, rows.starts, parameters, state, gains, ratios, index)
    return index


@compile_kernel(allocates=False)
def _compute_ratios(
    residual: Floats,
    innovation: Floats,
    distance: Floats,
    starts: Bools,
    ewma_parameters: Floats,
    state: Floats,
    gains: Floats,
    ratios: Floats,
    index: Floats,
) -> None:
    """Average the residuals and innovations twice, fast and slowly, then the energies and the log distance."""
    tags = residual.shape[1]
    assert ratios.shape[1] == len(gains) == 5 * tags + 1
    for row in range(len(residual)):
        values = ratios[row % len(ratios)]
        for speed in range(2):
            residuals, innovations = values[2 * speed * tags :], values[(2 * speed + 1) * tags :]
            for tag in range(tags):
                residuals[tag], innovations[tag] = residual[row, tag], innovation[row, tag]
        energies = values[4 * tags :]
        for tag in range(tags):
            energies[tag] = residual[row, tag] ** 2
        values[-1] = math.log(abs(distance[row]) + _DISTANCE_OFFSET)
        filter_row(values, starts[row], state, ewma_parameters)
        values[-1] = math.exp(values[-1])
        for column in range(4 * tags):
            values[column] *= values[column]
        for column in range(len(gains)):
            values[column] *= gains[column]
        max_ratio = max(0.0, values[-1])
        for tag in range(tags):  # five at a time, so that few comparisons wait for the one before
            fast, slow = max(values[tag], values[tags + tag]), max(values[2 * tags + tag], values[3 * tags + tag])
            max_ratio = max(max_ratio, max(fast, slow, energies[tag]))
        index[row] = max_ratio


def _widen_limits_to_tails(statistics: Floats, min_limits: Floats, rate: float) -> Floats:
    """Widen the limits of heavy-tailed columns individually, so that the others stay sensitive.

    Then scale all limits until those fitted without a time block hold on that block.
    """
    blocks = [statistics[block] for block in split_time_folds(len(statistics), 10)]
    tails = TAIL_MARGIN * np.array(
        [np.quantile(block[:: 1 + len(block) // 2000], 1 - rate, axis=0) for block in blocks]
    )

    def widen_limits(tails: Floats) -> Floats:
        second, first = np.sort(tails, axis=0)[-2:]
        return np.maximum(min_limits, np.minimum(first, 2 * second))  # one outlier block cannot set the limit

    worst = [(block / widen_limits(np.delete(tails, index, axis=0))).max(axis=1) for index, block in enumerate(blocks)]
    return widen_limits(tails) * max(1, np.quantile(np.concatenate(worst), 1 - rate))


def _compute_shift_limits(squares: Floats, decay: Floats, normal: ReferenceData, rate: float) -> Floats:
    """Return Student's t limits for the effective sample size, with `rate` divided among all tags."""
    from scipy.special import stdtrit

    tags = len(normal.tags)
    observed_variance = np.tile(np.broadcast_to(normal.widening, tags) ** -2.0, 4)
    variance = np.maximum(squares.mean(axis=0), observed_variance * (1 - decay) / (1 + decay)) + 1 - observed_variance
    samples = np.maximum(len(squares) * (1 - decay**2) / (1 + decay**2), 5)
    return variance * stdtrit(samples, rate / (12 * tags)) ** 2


def _compute_energy_limits(residuals: Floats, decay: float, rate: float) -> Floats:
    """Return chi-square limits, with fewer degrees of freedom for autocorrelated `residuals`."""
    from scipy.special import chdtri

    lags = min(30, len(residuals) - 1)
    correlation_sum = decay ** np.arange(1, lags + 1) @ compute_autocorrelation(residuals, lags) ** 2
    degrees_of_freedom = (1 + decay) / (1 - decay) / (1 + 2 * correlation_sum)
    return chdtri(degrees_of_freedom, rate / (3 * residuals.shape[1])) / degrees_of_freedom
