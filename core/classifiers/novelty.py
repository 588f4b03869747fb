"""The novelty score: whether a row's symptoms are those of its best-matching fault at the estimated severity."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np

from plantmap.core.classifiers.severity import VERTEX_COUNT, PolylineMatch
from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Index, Serializable, Shape

_CLASS_VARIANCE_SHARE = 0.7  # one run understates a fault's variance, so the rest is the pooled variance
_MIN_VARIANCE = 0.02
_ABSENT_SYMPTOM_WEIGHT = 0.5  # a symptom that is weaker than expected counts less than an unexpected one
_LIMIT_SCALE = 3.28  # times (symptom count)^-0.25: a sum over fewer symptoms has a longer tail
# The limit doubles over each of these ranges: a row in the fault's direction is that fault at another load.
_COSINE_RANGE, _EXPLAINED_SHARE_RANGE = (0.5, 0.9), (0.3, 0.8)
_OTHER_MODE_FACTOR = 2.0  # a fault's symptoms differ somewhat in a mode in which it was not taught


class SymptomDistribution(NamedTuple):
    """The symptoms of one fault at one severity."""

    centre: Floats
    gains: Floats  # reciprocal standard deviations
    limit: float


@dataclass(frozen=True, eq=False)
class SymptomSpace(Serializable, kind="SymptomSpace"):
    """Symptoms are the slow features, with energies below a floor raised to it, minus their normal mean."""

    columns: Annotated[Ints, Shape("symptoms"), Index("features")]
    floors: Annotated[Floats, Shape("symptoms")]
    normal_means: Annotated[Floats, Shape("symptoms")]
    pooled_variances: Annotated[Floats, Shape("symptoms")]
    weights: Annotated[Floats, Shape("symptoms")]  # below 1 for slow tags, whose level differs from run to run

    @classmethod
    def fit(cls, normal: Floats, columns: Ints, floors: Floats, variances: Floats, weights: Floats) -> Self:
        """Select `columns` of the `normal` features (rows, features). The other arguments have shape (features,)."""
        normal_means = np.maximum(normal[:, columns], floors[columns]).mean(axis=0)
        return cls(columns, floors[columns], normal_means, variances[columns], weights[columns])

    @cached_property
    def metric(self) -> Floats:
        """The weight of each symptom in the angle between two rows."""
        return self.weights**2 / self.pooled_variances

    def fit_distribution(self, features: Floats) -> SymptomDistribution:
        """Fit to the `features` (rows, features), in time order, of one fault at one severity.

        The limit is the geometric mean of the median and the 90th percentile of each half's distances from the other
        half, so it is wide for a fault that changes over time. It covers at least 98% of the rows themselves.
        """
        symptoms = np.maximum(features.take(self.columns, axis=1), self.floors) - self.normal_means
        first, second = np.array_split(symptoms, 2)
        held_out = np.concatenate(
            [
                _compute_distances(first, *self._fit_moments(second)),
                _compute_distances(second, *self._fit_moments(first)),
            ]
        )
        centre, gains = self._fit_moments(symptoms)
        limit = max(
            np.sqrt(np.quantile(held_out, [0.5, 0.9]).prod()),
            np.quantile(_compute_distances(symptoms, centre, gains), 0.98),
            1e-6,
        )
        return SymptomDistribution(centre, gains * self.weights, limit * _LIMIT_SCALE / len(centre) ** 0.25)

    def _fit_moments(self, symptoms: Floats) -> tuple[Floats, Floats]:
        means = symptoms.mean(axis=0)
        variances = np.maximum(np.einsum("rs,rs->s", symptoms, symptoms) / len(symptoms) - means**2, 0)
        variances = _CLASS_VARIANCE_SHARE * variances + (1 - _CLASS_VARIANCE_SHARE) * self.pooled_variances
        return means, 1 / np.sqrt(variances + _MIN_VARIANCE)


@dataclass(frozen=True, eq=False)
class SymptomModel(Serializable, kind="SymptomModel"):
    """A `SymptomDistribution` for each vertex of each fault's polyline, interpolated between the vertices."""

    space: SymptomSpace
    centres: Annotated[Floats, Shape("faults", VERTEX_COUNT, "symptoms")]
    gains: Annotated[Floats, Shape("faults", VERTEX_COUNT, "symptoms")]
    limits: Annotated[Floats, Shape("faults", VERTEX_COUNT)]
    mode_factors: Annotated[Floats, Shape("modes", "faults")]  # of the limits

    @classmethod
    def from_distributions(
        cls, space: SymptomSpace, distributions: list[SymptomDistribution], is_taught: Bools
    ) -> Self:
        """Combine `distributions`, sorted by fault and vertex. `is_taught` (modes, faults) marks the taught pairs."""
        centres, gains, limits = (
            np.reshape(field, (is_taught.shape[1], VERTEX_COUNT, *np.shape(field[0])))
            for field in zip(*distributions, strict=True)
        )
        return cls(space, centres, gains, limits, np.where(is_taught, 1.0, _OTHER_MODE_FACTOR))

    def compute_novelty_scores(self, features: Floats, match: PolylineMatch, mode_indices: Ints) -> Floats:
        """Return each row's distance from its best fault in `match`, divided by the limit. Above 1 is unknown."""
        space, scores = self.space, np.empty(len(features))
        _fill_novelty_scores(
            features,
            match.best_faults,
            match.positions,
            match.explained_shares,
            mode_indices,
            space.columns,
            space.floors,
            space.normal_means,
            space.metric,
            self.centres,
            self.gains,
            self.limits,
            self.mode_factors,
            np.empty((3, len(space.columns))),
            scores,
        )
        return scores


@compile_kernel
def _compute_error(symptom: float, expected: float) -> float:
    low, high = expected if expected < 0 else 0.0, expected if expected > 0 else 0.0
    nearest = low if symptom < low else high if symptom > high else symptom  # between normal and `expected`
    return symptom - nearest + _ABSENT_SYMPTOM_WEIGHT * (nearest - expected)


def _compute_distances(symptoms: Floats, centre: Floats, gains: Floats) -> Floats:
    """Return root sums of fourth powers: a new fault gives a few large errors, and a new run many small ones."""
    squared_errors = np.empty(symptoms.shape)
    _fill_squared_errors(symptoms, centre, gains, squared_errors)
    return np.sqrt(np.vecdot(squared_errors, squared_errors))


@compile_kernel(allocates=False)
def _fill_squared_errors(symptoms: Floats, centre: Floats, gains: Floats, squared_errors: Floats) -> None:
    for row in range(len(symptoms)):
        for column in range(len(centre)):
            squared_errors[row, column] = (_compute_error(symptoms[row, column], centre[column]) * gains[column]) ** 2


@compile_kernel
def _compute_fraction(value: float, bounds: tuple[float, float]) -> float:
    return min(max((value - bounds[0]) / (bounds[1] - bounds[0]), 0.0), 1.0)


@compile_kernel(allocates=False)
def _fill_novelty_scores(
    features: Floats,
    faults: Ints,
    positions: Floats,
    explained_shares: Floats,
    mode_indices: Ints,
    columns: Ints,
    floors: Floats,
    normal_means: Floats,
    metric: Floats,
    centres: Floats,
    gains: Floats,
    limits: Floats,
    mode_factors: Floats,
    buffers: Floats,
    scores: Floats,
) -> None:
    """`buffers` (3, symptoms) is scratch memory. The sums have their own loop, so that the others are vectorised."""
    symptoms, expected, errors = buffers[0], buffers[1], buffers[2]
    for row, fault in enumerate(faults):
        end = min(int(positions[row]), VERTEX_COUNT - 1)
        start, fraction = max(end - 1, 0), positions[row] - end
        start_weight = 1 - fraction if end else 0.0  # the first segment starts at normal, whose centre is zero
        start_centre, end_centre = centres[fault, start], centres[fault, end]
        start_gains, end_gains = gains[fault, start], gains[fault, end]
        for column in range(len(columns)):
            symptoms[column] = features[row, max(columns[column], 0)]  # `max` spares the check for a negative index
        for column in range(len(columns)):
            symptom, floor = symptoms[column], floors[column]
            symptoms[column] = (floor if symptom < floor else symptom) - normal_means[column]
        for column in range(len(columns)):
            expected[column] = start_weight * start_centre[column] + fraction * end_centre[column]
        for column in range(len(columns)):
            gain = (1 - fraction) * start_gains[column] + fraction * end_gains[column]
            errors[column] = (_compute_error(symptoms[column], expected[column]) * gain) ** 4
        total = product = symptom_norm = expected_norm = 0.0
        for column in range(len(columns)):
            weighted = metric[column] * symptoms[column]
            total += errors[column]
            product += weighted * expected[column]
            symptom_norm += weighted * symptoms[column]
            expected_norm += metric[column] * expected[column] ** 2
        doublings = _compute_fraction(product / math.sqrt(symptom_norm * expected_norm + 1e-18), _COSINE_RANGE)
        doublings += _compute_fraction(explained_shares[row], _EXPLAINED_SHARE_RANGE)
        limit = (1 - fraction) * limits[fault, start] + fraction * limits[fault, end]
        scores[row] = math.sqrt(total) / (limit * math.exp2(doublings) * mode_factors[mode_indices[row], fault])
