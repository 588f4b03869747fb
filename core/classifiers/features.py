"""The running features from which trained states are classified."""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Bind, Index, Serializable, Shape
from plantmap.core.preprocessing.ewma import DECAY, INITIAL, Ewma, advance_average, restart_averages
from plantmap.core.preprocessing.feature_block import FeatureBlock, ReferenceData

HALF_LIVES = (2.0, 20.0)
MAX_TAGS = 64
_MAX_ENERGY = 400.0


@dataclass(eq=False)
class RunningFeatureState(Serializable, kind="RunningFeatureState"):
    averages: Annotated[Floats, Shape("features")]


@dataclass(frozen=True, eq=False)
class RunningFeatures(Serializable, kind="RunningFeatures"):
    """Per tag, fast and slow averages of its value and residual, and the energies of those, its step and innovation."""

    tags: Annotated[Ints, Shape("selected"), Index("monitored")]
    gains: Annotated[Floats, Shape("4*selected")]
    averages: Annotated[Ewma, Bind(columns="12*selected")]

    @classmethod
    def fit(cls, normal: ReferenceData, tags: Ints) -> Self:
        """Scale the features of the tag indices `tags` by their spread in `normal`."""
        signals = (normal.rows.z, normal.rows.residual, normal.rows.step, normal.rows.innovation)
        spread = np.maximum(np.sqrt(np.concatenate([(each[:, tags] ** 2).mean(axis=0) for each in signals])), 1e-3)
        spread[: len(tags)] *= np.broadcast_to(normal.widening, len(normal.tags))[tags]
        half_lives = np.concatenate([np.repeat(HALF_LIVES, 2 * len(tags)), np.repeat(HALF_LIVES, 4 * len(tags))])
        initial = np.repeat([0.0, 1.1], [4 * len(tags), 8 * len(tags)])
        return cls(tags, 1 / spread, Ewma.from_half_life(half_lives, initial))

    @property
    def slow_feature_indices(self) -> Ints:
        """The features with the longer half-life."""
        return np.flatnonzero(self.averages.decay == self.averages.decay.max())

    @property
    def is_energy(self) -> Bools:
        """Per feature, whether it is a log energy and not a signed level."""
        return self.averages.initial > 0

    def expand_tag_values(self, values: Floats) -> Floats:
        """Return the entry of `values` (monitored,) for each feature's tag."""
        return np.tile(values[self.tags], 12)

    def create_state(self) -> RunningFeatureState:
        return RunningFeatureState(self.averages.create_state())

    def compute(self, rows: FeatureBlock, state: RunningFeatureState, selected: Ints | None = None) -> Floats:
        """Return the features (rows, 12 * tags) of `rows`, or of the ascending indices `selected`.

        `state` is updated up to the last of those rows.
        """
        selected = np.arange(len(rows)) if selected is None else np.ascontiguousarray(selected)
        features, signals = np.empty((len(selected), 12 * len(self.tags))), np.empty(4 * len(self.tags))
        _compute_features(
            rows.z,
            rows.residual,
            rows.step,
            rows.innovation,
            rows.missing,
            rows.starts,
            selected,
            self.tags,
            self.gains,
            self.averages.parameters,
            state.averages,
            signals,
            features,
        )
        return np.log(features, out=features)  # numpy's is several times faster than numba's, or than its own arcsinh


def select_informative_tags(rows: FeatureBlock, class_indices: Ints) -> Ints:
    """Return up to `MAX_TAGS` tags, taking in turn those that each class of `rows` disturbs most."""
    if rows.z.shape[1] <= MAX_TAGS:
        return np.arange(rows.z.shape[1])
    ranks = []
    for class_index in range(class_indices.max() + 1):
        for signal in (rows.z, rows.residual, rows.innovation):
            energy = (signal[class_indices == class_index] ** 2).mean(axis=0)
            ranks.append(np.argsort(np.argsort(-energy)))
    return np.sort(np.argsort(np.min(ranks, axis=0), kind="stable")[:MAX_TAGS])


@compile_kernel(allocates=False)
def _compute_features(
    z: Floats,
    residual: Floats,
    step: Floats,
    innovation: Floats,
    missing: Bools,
    starts: Bools,
    selected: Ints,
    tags: Ints,
    gains: Floats,
    ewma_parameters: Floats,
    averages: Floats,
    signals: Floats,
    features: Floats,
) -> None:
    """Fill `features` with the exponentials of fast and slow levels, then with fast and slow energies.

    NaN, for a missing tag or step, counts as normal. `signals` (4 * tags,) is scratch memory.
    """
    count, position = len(tags), 0
    assert len(gains) == 4 * count and len(averages) == ewma_parameters.shape[1] == 12 * count
    for tag in tags:
        assert 0 <= tag < z.shape[1]
    for row in range(len(z)):
        if position == len(selected):
            break
        for column in range(count):
            tag = max(tags[column], 0)  # spares the checks for a negative index
            known = np.nan if missing[row, tag] else 1.0
            signals[column] = z[row, tag]
            signals[count + column] = known * residual[row, tag]
            signals[2 * count + column] = known * step[row, tag]
            signals[3 * count + column] = np.nan if math.isnan(step[row, tag]) else known * innovation[row, tag]
        if starts[row]:
            restart_averages(averages, ewma_parameters)
        for speed in range(len(HALF_LIVES)):
            first = 2 * count * speed
            levels, decay, initial = averages[first:], ewma_parameters[DECAY, first], ewma_parameters[INITIAL, first]
            level_gain = math.sqrt(HALF_LIVES[speed])
            for column in range(2 * count):
                level = signals[column] * gains[column] * level_gain
                levels[column] = advance_average(levels[column], level, decay, initial)
            first = 4 * count * (speed + 1)
            energies, initial = averages[first:], ewma_parameters[INITIAL, first]
            for column in range(4 * count):
                energy = (signals[column] * gains[column]) ** 2
                energy = (_MAX_ENERGY if energy > _MAX_ENERGY else energy) + 0.1
                energies[column] = advance_average(energies[column], energy, decay, initial)
        if row == selected[position]:
            values = features[position]
            for column in range(len(averages)):
                values[column] = averages[column]
            for column in range(4 * count):  # the logarithm of the result is the level's arcsinh
                level = averages[column]
                size = abs(level) + math.sqrt(level * level + 1)
                values[column] = size if level > 0 else 1 / size
            position += 1
