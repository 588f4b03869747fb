"""Prediction with the default classifier of model format version 1, which knows each fault at one size only.

Nothing here is trained: these classes exist so that stored models keep their results.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from plantmap.core.classifiers.base import Classification, Classifier, build_classification
from plantmap.core.classifiers.calibration import ConfidenceCalibrator, softmax
from plantmap.core.classifiers.features import RunningFeatures, RunningFeatureState
from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Serializable, Shape, Size
from plantmap.core.preprocessing.feature_block import FeatureBlock
from plantmap.core.preprocessing.scaling import standardise_in_place
from plantmap.core.states import UNKNOWN_CLASS

RANK = 8
MIN_CERTAIN_CONFIDENCE = 0.7
MAX_NOVELTY_TOLERANCE = 1.7
_NEAR_CENTRE, _FAR_FROM_CENTRE = 0.25**2, 0.38**2  # of the squared distance from normal to the fault


@dataclass(frozen=True, eq=False)
class FaultTests(Serializable, kind="FaultTests"):
    """Each works on the log odds of one fault against the likeliest normal mode."""

    normal_log_odds: Annotated[Floats, Shape("faults")]  # in healthy rows
    limits: Annotated[Floats, Shape("faults")]  # infinite for a fault that cannot be distinguished from normal
    fast_limits: Annotated[Floats, Shape("faults")]  # below this the last few rows say that the fault has ended

    def compute_index(self, odds: Floats) -> Floats:
        """Return each row's largest ratio of `odds` to its limit: above 1 where a trained fault is recognised."""
        return _compute_max_index(odds, self.normal_log_odds, self.limits, self.fast_limits)


@compile_kernel
def compute_fault_log_odds(logits: Floats, class_count: int, mode_count: int) -> Floats:
    """Return log odds (2, rows, faults). `logits` begins with each class's from all features, then from the fast
    ones.
    """
    assert 0 < mode_count <= class_count <= logits.shape[1] // 2
    odds = np.empty((2, len(logits), class_count - mode_count))
    for speed in range(2):
        for row in range(len(logits)):
            own, healthy = logits[row, speed * class_count :], -np.inf
            for mode in range(mode_count):
                healthy = max(healthy, own[mode])
            for fault in range(class_count - mode_count):
                odds[speed, row, fault] = own[mode_count + fault] - healthy
    return odds


@compile_kernel
def _compute_max_index(odds: Floats, median: Floats, limits: Floats, fast_limits: Floats) -> Floats:
    assert odds.shape[2] == len(median) == len(limits) == len(fast_limits)
    index = np.zeros(odds.shape[1])
    for row in range(len(index)):
        for fault in range(len(median)):
            if odds[1, row, fault] >= fast_limits[fault]:
                index[row] = max(index[row], (odds[0, row, fault] - median[fault]) / (limits[fault] - median[fault]))
    return index


@dataclass(frozen=True, eq=False)
class NoveltyModel(Serializable, kind="NoveltyModel"):
    """The distance to each fault, after its main directions of variation are projected out.

    Fourth powers are summed, because a new fault has a few large deviations and a new run has many small ones.
    """

    centres: Annotated[Floats, Shape("faults", "features")]  # faults by features
    gains: Annotated[Floats, Shape("faults", "features")]
    directions: Annotated[
        Floats, Shape("faults", RANK, "features")
    ]  # orthogonal rows per fault, each scaled by the fraction that is projected out
    limits: Annotated[Floats, Shape("faults")]

    def compute_novelty_scores(self, features: Floats, faults: Ints) -> Floats:
        """Above 1 for a row too far away to be its fault; zero where `faults` is negative."""
        return _compute_distances(features, faults, self.centres, self.gains, self.directions) / self.limits.take(
            faults, mode="clip"
        )


@compile_kernel(fastmath={"reassoc", "contract"})
def _compute_distances(features: Floats, faults: Ints, centres: Floats, gains: Floats, directions: Floats) -> Floats:
    width = features.shape[1]
    assert centres.shape == gains.shape == (len(directions), width) and directions.shape[1:] == (RANK, width)
    distances, remainder = np.zeros(len(features)), np.empty(width)
    for row, fault in enumerate(faults):
        if not 0 <= fault < len(centres):
            continue
        for feature in range(width):
            remainder[feature] = (features[row, feature] - centres[fault, feature]) * gains[fault, feature]
        for direction in range(0, RANK, 2):  # two at a time halves the passes over the row
            first, second = directions[fault, direction], directions[fault, direction + 1]
            along_first = along_second = 0.0
            for feature in range(width):
                along_first += remainder[feature] * first[feature]
                along_second += remainder[feature] * second[feature]
            for feature in range(width):
                remainder[feature] -= along_first * first[feature] + along_second * second[feature]
        total = 1e-18
        for feature in range(width):
            total += remainder[feature] ** 4
        distances[row] = np.sqrt(total)
    return distances


@dataclass(frozen=True, eq=False)
class LinearStateClassifier(Classifier[RunningFeatureState | None], kind="LinearStateClassifier"):
    running_features: RunningFeatures | None  # None where no fault is taught: modes show in the tags themselves
    centre: Annotated[Floats, Shape("features")]
    gains: Annotated[Floats, Shape("features")]
    weights: Annotated[
        Floats, Shape("features", "2*classes+coordinates")
    ]  # columns: each class's logit, its logit from the fast features, then the map's axes
    offsets: Annotated[Floats, Shape("2*classes+coordinates")]
    mode_count: Annotated[int, Size("modes")]
    class_centres: Annotated[
        Floats, Shape("classes", "centre_axes")
    ]  # each class's mean in Fisher coordinates, relative to normal
    fault_tests: FaultTests
    novelty_model: NoveltyModel | None
    calibrator: ConfidenceCalibrator

    def get_dimensions(self) -> dict[str, int]:
        class_count = len(self.class_centres)
        coordinate_count = len(self.offsets) - 2 * class_count
        return {
            "features": len(self.centre),
            "coordinates": coordinate_count,
            "centre_axes": min(class_count - 1, coordinate_count),
        }

    def create_state(self) -> RunningFeatureState | None:
        return self.running_features.create_state() if self.running_features else None

    def predict(self, rows: FeatureBlock, index: Floats, state: RunningFeatureState | None) -> Classification:
        features = self.running_features.compute(rows, state) if self.running_features and state else rows.z.copy()
        standardise_in_place(features, self.centre, self.gains)
        projected = features @ self.weights + self.offsets
        class_indices, index, novelty_scores = self._decide(features, projected, index)

        class_count = len(self.class_centres)
        logits = np.ascontiguousarray(projected[:, :class_count])
        confidence = self.calibrator.compute_confidence(logits, index, class_indices, self.mode_count, novelty_scores)
        probabilities = softmax(logits, self.calibrator.temperature)
        memberships = _compute_memberships(logits, class_indices, confidence)
        coordinates = projected[:, 2 * class_count :]
        return build_classification(
            class_indices,
            index,
            confidence,
            probabilities,
            memberships,
            features,
            coordinates,
            class_centres=self.class_centres,
            mode_count=self.mode_count,
        )

    def _decide(self, features: Floats, projected: Floats, detected: Floats) -> tuple[Ints, Floats, Floats]:
        """Return each row's class, its deciding index, and its novelty score, which is above 1 for an unknown row."""
        index = np.maximum(
            detected,
            self.fault_tests.compute_index(compute_fault_log_odds(projected, len(self.class_centres), self.mode_count)),
        )
        class_indices, tolerance = _find_likeliest_classes(
            projected, np.ascontiguousarray(detected), index, self.mode_count, self.class_centres
        )
        novelty_scores, faults = index, class_indices - self.mode_count
        if self.novelty_model is not None:
            novelty_scores = np.where(
                faults < 0, index, self.novelty_model.compute_novelty_scores(features, faults) / tolerance
            )
        class_indices[novelty_scores > 1] = UNKNOWN_CLASS
        return class_indices, index, novelty_scores


@compile_kernel
def _find_likeliest_classes(
    projected: Floats, detected: Floats, index: Floats, mode_count: int, class_centres: Floats
) -> tuple[Ints, Floats]:
    """Return each row's likeliest class, and the factor by which its novelty limit is relaxed."""
    class_count, axes = class_centres.shape
    assert projected.shape[1] >= 2 * class_count + axes and 0 < mode_count <= class_count
    class_indices, tolerance = np.empty(len(index), np.int64), np.ones(len(index))
    for row in range(len(index)):
        class_index = projected[row, : class_count if index[row] > 1 else mode_count].argmax()
        if index[row] > 1 and class_index < mode_count:  # as a fault begins, the slow features still say normal
            class_index = projected[row, class_count : 2 * class_count].argmax()
        distance, centre_norm = 0.0, 1e-12
        for axis in range(axes):
            distance += (projected[row, 2 * class_count + axis] - class_centres[class_index, axis]) ** 2
            centre_norm += class_centres[class_index, axis] ** 2
        # A row near a fault's centre is more likely that fault at another load than a new fault.
        proximity = min(max((_FAR_FROM_CENTRE - distance / centre_norm) / (_FAR_FROM_CENTRE - _NEAR_CENTRE), 0), 1)
        # If only a trained fault's own test fires, another fault is unlikely.
        class_indices[row], tolerance[row] = (
            class_index,
            1 + (MAX_NOVELTY_TOLERANCE - 1) * proximity if detected[row] > 1 else MAX_NOVELTY_TOLERANCE,
        )
    return class_indices, tolerance


@compile_kernel
def _compute_memberships(logits: Floats, class_indices: Ints, confidence: Floats) -> Floats:
    """Return one-hot rows where `confidence` is high. Other rows are shared with the runner-up class."""
    memberships = np.zeros(logits.shape)
    for row, class_index in enumerate(class_indices):
        runner_up = class_index
        for other in range(logits.shape[1] if confidence[row] < MIN_CERTAIN_CONFIDENCE else 0):
            if other != class_index and (runner_up == class_index or logits[row, other] > logits[row, runner_up]):
                runner_up = other
        if class_index != UNKNOWN_CLASS:
            share = max(confidence[row], 0.5)
            memberships[row, runner_up] = 1 - share
            memberships[row, class_index] = 1 if runner_up == class_index else share
    return memberships
