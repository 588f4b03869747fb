"""The contribution of each tag to a row's deviation, and the ranking of suspects."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Bind, Serializable, Shape
from plantmap.core.preprocessing.ewma import DECAY, INITIAL, Ewma, advance_average, restart_averages
from plantmap.core.preprocessing.feature_block import FeatureBlock
from plantmap.core.preprocessing.residuals import StaticGaussianModel

MAX_SUSPECTS = 5
_MIN_CONTRIBUTION_RATIO = 0.1  # relative to the largest contribution
_MAX_SLOW_RESIDUAL = 20.0  # residuals are clipped to this in the slow averages


@dataclass(frozen=True, eq=False)
class ContributionModel(Serializable, kind="ContributionModel"):
    averages: Annotated[Ewma, Bind(columns="4*monitored")]  # each tag's residual and its square: fast, then slow
    weights: Annotated[
        Floats, Shape("monitored")
    ]  # turn a squared residual into the fall in Mahalanobis distance if that tag were corrected

    @classmethod
    def from_static_model(cls, static_model: StaticGaussianModel) -> Self:
        """Build the model from the precision and residual spreads of `static_model`."""
        tags = len(static_model.centre)
        averages = Ewma.from_half_life(np.repeat([3.0, 3.0, 20.0, 20.0], tags), np.tile(np.repeat([0.0, 1.0], tags), 2))
        return cls(averages, static_model.precision.diagonal() * static_model.spread**2)

    def create_state(self) -> Floats:
        return self.averages.create_state()

    def filter_deviations(self, rows: FeatureBlock, averages: Floats) -> Floats:
        """Return the running averages (rows, 4 * monitored) of the residuals of `rows`, and update the state
        `averages`.
        """
        deviations = np.empty((len(rows), len(averages)))
        _filter_residuals(rows.residual, rows.starts, self.averages.parameters, averages, deviations)
        return deviations

    def compute_contributions(self, deviations: Floats, rows: Ints) -> Floats:
        """Return the contributions (rows, monitored) at the indices `rows` of `deviations`."""
        contributions = np.empty((len(rows), len(self.weights)))
        _compute_contributions(deviations, rows, self.weights, contributions)
        return contributions

    def get_slow_averages(self, deviations: Floats) -> tuple[Floats, Floats]:
        """Return the slow averages (rows, monitored) of each residual and of its square from `deviations`."""
        tag_count = len(self.weights)
        return deviations[:, 2 * tag_count : 3 * tag_count], deviations[:, 3 * tag_count :]


@compile_kernel(allocates=False)
def _filter_residuals(
    residual: Floats, starts: Bools, ewma_parameters: Floats, averages: Floats, deviations: Floats
) -> None:
    tags = residual.shape[1]
    assert deviations.shape == (len(residual), 4 * tags) and len(averages) == ewma_parameters.shape[1] == 4 * tags
    for row in range(len(residual)):
        if starts[row]:
            restart_averages(averages, ewma_parameters)
        for speed, bound in enumerate((np.inf, _MAX_SLOW_RESIDUAL)):
            first, second = 2 * speed * tags, (2 * speed + 1) * tags
            levels, energies, decay = averages[first:], averages[second:], ewma_parameters[DECAY, first]
            initial_level, initial_energy = ewma_parameters[INITIAL, first], ewma_parameters[INITIAL, second]
            for tag in range(tags):
                value = min(max(residual[row, tag], -bound), bound)
                levels[tag] = advance_average(levels[tag], value, decay, initial_level)
                energies[tag] = advance_average(energies[tag], value**2, decay, initial_energy)
        for column in range(4 * tags):
            deviations[row, column] = averages[column]


@compile_kernel(allocates=False)
def _compute_contributions(deviations: Floats, rows: Ints, weights: Floats, contributions: Floats) -> None:
    for position, row in enumerate(rows):
        assert 0 <= row < len(deviations)
        levels, energies = deviations[row], deviations[row, len(weights) :]
        for tag in range(len(weights)):
            contributions[position, tag] = (levels[tag] ** 2 + 0.2 * energies[tag]) * weights[tag]


def rank_suspects(contributions: Floats) -> Ints:
    """Return the indices (rows, MAX_SUSPECTS) of the largest `contributions`, in order and padded with -1."""
    order = np.empty((len(contributions), MAX_SUSPECTS), dtype=np.int64)
    _rank_rows(contributions, order)
    return order


@compile_kernel(allocates=False)
def _rank_rows(contributions: Floats, order: Ints) -> None:
    for row in range(len(contributions)):
        row_contributions, ranked, largest = contributions[row], order[row], 0.0
        for rank in range(MAX_SUSPECTS):
            ranked[rank] = -1
        for contribution in row_contributions:
            largest = max(largest, contribution)
        for tag in range(len(row_contributions)):
            rank = MAX_SUSPECTS if row_contributions[tag] > _MIN_CONTRIBUTION_RATIO * largest else 0
            while rank and (ranked[rank - 1] < 0 or row_contributions[ranked[rank - 1]] < row_contributions[tag]):
                rank -= 1
                if rank + 1 < MAX_SUSPECTS:
                    ranked[rank + 1] = ranked[rank]
                ranked[rank] = tag
