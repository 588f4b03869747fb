"""The classifier interface, with its inputs and results."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Serializable
from plantmap.core.preprocessing.feature_block import FeatureBlock, ReferenceData
from plantmap.core.settings import Settings

FOLDS = 5


@dataclass(frozen=True, eq=False)
class LabelledSamples:
    """Training rows in time order. Class indices number the normal modes first, then the faults."""

    rows: FeatureBlock
    class_indices: Ints  # -1 for a row that only updates the running averages
    index: Floats  # the detector's
    normal: ReferenceData

    @property
    def mode_count(self) -> int:
        return len(self.normal.mode_names)


@dataclass(eq=False, slots=True)
class Classification:
    class_indices: Ints  # UNKNOWN_CLASS for an abnormal row that matches no trained class
    mode_indices: Ints  # the likeliest operating mode, also of an abnormal row
    index: Floats  # the detector's, or a taught fault's own where that is higher
    confidence: Floats
    probabilities: Floats  # (rows, classes), conditional on the row belonging to one
    memberships: Floats  # (rows, classes): the label of the published placement; one-hot or mixed
    severities: Floats  # (rows, faults): the size that each fault would have, where 1 is the taught size
    fault_weights: Floats  # (rows, faults): how well each fault's direction fits; the rest of 1 is `unknown`
    features: Floats
    coordinates: Floats

    def select_severities(self, min_severity: float) -> tuple[Floats, Bools]:
        """Return the severity (rows,) of each row's predicted fault, and whether it is at least `min_severity`.

        The severity is NaN where the class is not a taught fault.
        """
        selected, is_reached = np.empty(len(self.index)), np.empty(len(self.index), dtype=bool)
        class_count = self.probabilities.shape[1]
        _select_severities(self.severities, self.class_indices, class_count, min_severity, selected, is_reached)
        return selected, is_reached


@compile_kernel(allocates=False)
def _select_severities(
    severities: Floats, class_indices: Ints, class_count: int, min_severity: float, selected: Floats, is_reached: Bools
) -> None:
    mode_count = class_count - severities.shape[1]
    for row, class_index in enumerate(class_indices):
        selected[row] = severities[row, class_index - mode_count] if class_index >= mode_count else np.nan
        is_reached[row] = selected[row] >= min_severity


@dataclass(frozen=True, eq=False)
class CrossValidationResult:
    """The out-of-fold predictions, and the features from which the maps are fitted."""

    rows: Ints  # indices into the labelled samples
    representative_rows: Ints  # indices into `rows` of the samples that represent their class
    classification: Classification  # of `rows`


class Classifier[State](Serializable, ABC):
    @abstractmethod
    def get_dimensions(self) -> dict[str, int]:
        """Return the sizes of the `features` and `coordinates` that `predict` gives the maps."""

    @abstractmethod
    def create_state(self) -> State:
        """Return the state of a new stream: a mutable `Serializable` dataclass, or None for a stateless classifier."""

    @abstractmethod
    def predict(self, rows: FeatureBlock, index: Floats, state: State) -> Classification:
        """Classify `rows`, given the detector's `index` (rows,), and update `state` in place."""


class TrainableClassifier[State](Classifier[State]):
    title: ClassVar[str]
    usage_hint: ClassVar[str]

    @classmethod
    @abstractmethod
    def fit(cls, samples: LabelledSamples, settings: Settings) -> tuple[Self, CrossValidationResult]:
        """Fit on `samples` under `settings`, and return the classifier with its out-of-fold predictions."""


def build_classification(
    class_indices: Ints,
    index: Floats,
    confidence: Floats,
    probabilities: Floats,
    memberships: Floats,
    features: Floats,
    coordinates: Floats,
    *,
    class_centres: Floats,
    mode_count: int,
) -> Classification:
    """Complete the result of a classifier that knows each fault only at its taught size.

    A severity is the projection of `coordinates` on the line from normal (0) to the fault (1). `class_centres`
    (classes, leading axes) begins with the `mode_count` operating modes.
    """
    origin = class_centres[:mode_count].mean(axis=0)
    directions = class_centres[mode_count:] - origin
    projections = (coordinates[:, : len(origin)] - origin) @ directions.T
    return Classification(
        class_indices=class_indices,
        mode_indices=probabilities[:, :mode_count].argmax(axis=1),
        index=index,
        confidence=confidence,
        probabilities=probabilities,
        memberships=memberships,
        severities=np.maximum(projections / (np.vecdot(directions, directions) + 1e-12), 0),
        fault_weights=memberships[:, mode_count:],
        features=features,
        coordinates=coordinates,
    )
