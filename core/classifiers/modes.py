"""Assignment of rows to operating modes, and the classifier of a model that has no taught fault."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np

from plantmap.core.classifiers.base import Classification, CrossValidationResult, LabelledSamples, TrainableClassifier
from plantmap.core.classifiers.calibration import ConfidenceCalibrator, softmax
from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Serializable, Shape
from plantmap.core.history.segments import subsample_by_group
from plantmap.core.preprocessing.feature_block import FeatureBlock, ReferenceData
from plantmap.core.projections.fisher import FisherFolds
from plantmap.core.settings import Settings
from plantmap.core.states import UNKNOWN_CLASS

MAX_ROWS_PER_CLASS = 4000
SHRINKAGE = 0.05


class ModeMatch(NamedTuple):
    logits: Floats  # (rows, modes): log likelihoods, relative to the likeliest mode
    indices: Ints  # (rows,): the likeliest mode


@dataclass(frozen=True, eq=False)
class ModeCentres(Serializable, kind="ModeCentres"):
    """The mean standardised value and residual of each operating mode."""

    z: Annotated[Floats, Shape("modes", "monitored")]
    residual: Annotated[Floats, Shape("modes", "monitored")]
    gains: Annotated[Floats, Shape("monitored")]  # reciprocal of each tag's standard deviation within the modes

    @classmethod
    def fit(cls, normal: ReferenceData) -> Self:
        z, residual = (
            np.array([signal[normal.modes == mode].mean(axis=0) for mode in range(len(normal.mode_names))])
            for signal in (normal.rows.z, normal.rows.residual)
        )
        return cls(z, residual, 1 / ((normal.rows.z - z[normal.modes]).std(axis=0) + 1e-3))

    def match_rows(self, z: Floats) -> ModeMatch:
        """Match the standardised rows `z` (rows, monitored) to the modes.

        Tags are independent Cauchy variables, so a large fault on a few tags does not change the mode.
        """
        if len(self.z) == 1:
            return ModeMatch(np.zeros((len(z), 1)), np.zeros(len(z), dtype=np.int64))
        logits = _compute_cauchy_logits(np.ascontiguousarray(z), self.z, self.gains)
        return ModeMatch(logits, logits.argmax(axis=1))

    def subtract_centres(self, rows: FeatureBlock, mode_indices: Ints) -> FeatureBlock:
        """Return `rows` with values and residuals relative to the modes `mode_indices` (rows,)."""
        if len(self.z) == 1:  # standardisation has already centred a single mode
            return rows
        return replace(rows, z=rows.z - self.z[mode_indices], residual=rows.residual - self.residual[mode_indices])


@compile_kernel
def _compute_cauchy_logits(z: Floats, centres: Floats, gains: Floats) -> Floats:
    logits = np.zeros((len(z), len(centres)))
    for row in range(len(z)):
        for mode in range(len(centres)):
            product = 1.0  # one logarithm for many tags
            for tag in range(len(gains)):
                product *= 1 + min(((z[row, tag] - centres[mode, tag]) * gains[tag]) ** 2, 1e50)
                if product > 1e200 or tag == len(gains) - 1:
                    logits[row, mode] -= math.log(product)
                    product = 1.0
        logits[row] -= logits[row].max()
    return logits


@dataclass(frozen=True, eq=False)
class ModeClassifier(TrainableClassifier[None], kind="ModeClassifier"):
    """Assigns the likeliest operating mode, or `unknown` where the detector's index is over 1."""

    centres: ModeCentres
    axes: Annotated[Floats, Shape("monitored", "coordinates")]
    calibrator: ConfidenceCalibrator

    @classmethod
    def fit(cls, samples: LabelledSamples, settings: Settings) -> tuple[Self, CrossValidationResult]:
        rows = subsample_by_group(samples.class_indices, MAX_ROWS_PER_CLASS, 50)
        block, modes = samples.rows[rows], samples.class_indices[rows]
        axes = FisherFolds(block.z, modes, np.zeros_like(modes), SHRINKAGE).fit().compute_axes(principal_count=3)
        classifier = cls(ModeCentres.fit(samples.normal), axes, ConfidenceCalibrator.create_without_faults())
        classification = classifier.predict(block, samples.index[rows], None)
        return classifier, CrossValidationResult(rows, np.arange(len(rows)), classification)

    def get_dimensions(self) -> dict[str, int]:
        return dict(zip(("features", "coordinates"), self.axes.shape, strict=True))

    def create_state(self) -> None:
        return None

    def predict(self, rows: FeatureBlock, index: Floats, state: None) -> Classification:
        logits, mode_indices = self.centres.match_rows(rows.z)
        no_faults = np.empty((len(logits), 0))
        class_indices = np.where(index > 1, UNKNOWN_CLASS, mode_indices)
        probabilities = softmax(logits, 1.0)
        return Classification(
            class_indices=class_indices,
            mode_indices=mode_indices,
            index=index,
            confidence=self.calibrator.compute_confidence(logits, index, class_indices, logits.shape[1], index),
            probabilities=probabilities,
            memberships=probabilities,
            severities=no_faults,
            fault_weights=no_faults,
            features=rows.z,
            coordinates=rows.z @ self.axes,
        )
