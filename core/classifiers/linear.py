"""The default classifier: a shrunk linear discriminant that recognises a fault at any severity and in any mode."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from math import ceil
from typing import Annotated, Self

import numpy as np

from plantmap.core.classifiers.base import (
    FOLDS,
    Classification,
    CrossValidationResult,
    LabelledSamples,
    TrainableClassifier,
)
from plantmap.core.classifiers.calibration import ConfidenceCalibrator, softmax
from plantmap.core.classifiers.features import RunningFeatures, RunningFeatureState, select_informative_tags
from plantmap.core.classifiers.modes import MAX_ROWS_PER_CLASS, SHRINKAGE, ModeCentres, ModeMatch
from plantmap.core.classifiers.novelty import SymptomDistribution, SymptomModel, SymptomSpace
from plantmap.core.classifiers.severity import (
    TAUGHT_VERTEX,
    VERTEX_COUNT,
    FaultPolylines,
    PolylineMatch,
    compute_normal_variances,
    scale_fault,
)
from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.concurrency import map_in_threads
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Shape
from plantmap.core.history.segments import assign_folds, select_run_starts, subsample_by_group
from plantmap.core.preprocessing.feature_block import FeatureBlock
from plantmap.core.preprocessing.scaling import standardise_in_place
from plantmap.core.projections.fisher import FisherFolds
from plantmap.core.settings import Settings
from plantmap.core.states import UNKNOWN_CLASS

_MAX_ROWS_PER_COPY = 300  # of a fault at a severity other than the taught one
_LOG_ENERGY_FLOOR = 0.5  # above the normal mean: less noise than normal, or up to 65% more, is no symptom
_TEST_BUDGET = 0.3  # the share of `false_alarm_rate` for all fault tests together
_MIN_TEST_RECALL = 0.5  # a test that finds less of its own fault is disabled
_TEST_LIMIT_RANGE = (1 / 3, 1 / 2)  # of the distance from normal to the taught fault
_MIN_EXPLAINED_SHARE = 0.5
_NOVELTY_FADE = (0.8, 1.4)  # the novelty scores between which `fault_weights` fall to zero


@dataclass(frozen=True, eq=False)
class LinearClassifier(TrainableClassifier[RunningFeatureState], kind="LinearClassifier"):
    """Matches running features, taken relative to the operating mode, to a polyline for each fault."""

    title = "Linear"
    usage_hint = "Start here: names a fault at any size and in any operating mode."

    mode_centres: ModeCentres
    running_features: RunningFeatures
    centre: Annotated[Floats, Shape("features")]  # the normal mean
    gains: Annotated[Floats, Shape("features")]
    polylines: FaultPolylines
    weights: Annotated[Floats, Shape("features", "discriminants+coordinates")]
    symptom_model: SymptomModel
    test_limits: Annotated[Floats, Shape("faults")]  # see `_fit_test_limits`
    min_log_odds: float  # of the best fault, which 1% of normal rows exceed
    calibrator: ConfidenceCalibrator

    @classmethod
    def fit(cls, samples: LabelledSamples, settings: Settings) -> tuple[Self, CrossValidationResult]:
        mode_centres, normal = ModeCentres.fit(samples.normal), samples.normal
        block = mode_centres.subtract_centres(samples.rows, mode_centres.match_rows(samples.rows.z).indices)
        normal = replace(normal, rows=mode_centres.subtract_centres(normal.rows, normal.modes))
        running = RunningFeatures.fit(normal, select_informative_tags(block, samples.class_indices))

        rows = subsample_by_group(samples.class_indices, MAX_ROWS_PER_CLASS, 50)
        classes, index = samples.class_indices[rows], samples.index[rows]
        modes = mode_centres.match_rows(samples.rows.z[rows])
        faults = np.maximum(classes - samples.mode_count, -1)  # all modes are one class, -1
        is_typical, folds = _find_typical_rows(faults, index), assign_folds(classes, FOLDS)
        features = running.compute(block, running.create_state(), rows)
        centre, gains = features[faults < 0].mean(axis=0), 1 / (features[is_typical].std(axis=0) + 1e-6)
        standardise_in_place(features, centre, gains)
        sums = FisherFolds(features[is_typical], faults[is_typical] + 1, folds[is_typical], SHRINKAGE)
        fisher = sums.fit()

        space = SymptomSpace.fit(
            features[faults < 0],
            running.slow_feature_indices,
            np.where(running.is_energy, _LOG_ENERGY_FLOOR * gains, -1e9),
            fisher.within.diagonal(),
            1 / running.expand_tag_values(np.broadcast_to(normal.widening, len(normal.tags))),
        )
        fault_count, normal_variances = faults.max() + 1, compute_normal_variances(normal.rows)

        def compute_vertex_features(fault: int) -> Iterator[tuple[Floats, Ints]]:
            """Yield the features and the folds of the typical rows of `fault` at each vertex's severity."""
            own = np.flatnonzero(faults == fault)
            own_block = replace(block[rows[own]], starts=select_run_starts(block.starts, rows[own]))
            typical = np.flatnonzero(is_typical[own])
            for vertex, scaled in enumerate(scale_fault(own_block, normal_variances)):
                if vertex == TAUGHT_VERTEX:
                    yield features[own[typical]], folds[own[typical]]
                else:
                    selected = typical[:: ceil(len(typical) / _MAX_ROWS_PER_COPY)]
                    scaled_features = running.compute(scaled, running.create_state(), selected)
                    yield standardise_in_place(scaled_features, centre, gains), folds[own[selected]]

        # The last column of each sum counts its rows.
        vertex_sums = np.empty((FOLDS, fault_count, VERTEX_COUNT, len(centre) + 1))

        def fit_fault(fault: int) -> list[SymptomDistribution]:
            """Fill the `vertex_sums` of `fault`, and return the distribution at each vertex."""
            distributions = []
            for vertex, (vertex_features, vertex_folds) in enumerate(compute_vertex_features(fault)):
                is_in_fold = np.eye(FOLDS)[:, vertex_folds]
                vertex_sums[:, fault, vertex] = np.column_stack([is_in_fold @ vertex_features, is_in_fold.sum(axis=1)])
                distributions.append(space.fit_distribution(vertex_features))
            return distributions

        distributions = list(chain.from_iterable(map_in_threads(fit_fault, range(fault_count))))
        polylines, weights = _fit_polylines(vertex_sums, fisher.means[0], fisher.within)
        match, projections = _cross_validate(features, folds, vertex_sums, sums)
        is_taught = np.zeros((samples.mode_count, fault_count), dtype=bool)
        is_taught[modes.indices[faults >= 0], faults[faults >= 0]] = True

        axes = fisher.compute_axes(principal_count=2)
        classifier = cls(
            mode_centres,
            running,
            centre,
            gains,
            polylines,
            np.hstack([weights, axes]),
            SymptomModel.from_distributions(space, distributions, is_taught),
            _fit_test_limits(projections, faults, is_typical, settings.false_alarm_rate),
            float(np.quantile(match.log_odds[faults < 0].max(axis=1), 0.99)),
            ConfidenceCalibrator(),
        )
        predicted, deciding_index, _, logits = classifier._decide(features, match, modes, index)
        calibrator = ConfidenceCalibrator.fit(logits, deciding_index, predicted, classes, samples.mode_count)
        classifier = replace(classifier, calibrator=calibrator)
        classification = classifier._classify(features, features @ axes, match, modes, index)
        return classifier, CrossValidationResult(rows, np.flatnonzero(is_typical), classification)

    def get_dimensions(self) -> dict[str, int]:
        discriminant_count = len(self.polylines.vertices)
        return {
            "features": len(self.centre),
            "discriminants": discriminant_count,
            "coordinates": self.weights.shape[1] - discriminant_count,
            "symptoms": len(self.symptom_model.space.columns),
        }

    def create_state(self) -> RunningFeatureState:
        return self.running_features.create_state()

    def predict(self, rows: FeatureBlock, index: Floats, state: RunningFeatureState) -> Classification:
        modes = self.mode_centres.match_rows(rows.z)
        rows = self.mode_centres.subtract_centres(rows, modes.indices)
        features = standardise_in_place(self.running_features.compute(rows, state), self.centre, self.gains)
        projected = (self.weights.T @ features.T).T  # OpenBLAS takes a quarter less time in this order
        discriminant_count = len(self.polylines.vertices)
        match = self.polylines.match_rows(projected[:, :discriminant_count])
        return self._classify(features, projected[:, discriminant_count:], match, modes, index)

    def _decide(
        self, features: Floats, match: PolylineMatch, modes: ModeMatch, detector_index: Floats
    ) -> tuple[Ints, Floats, Floats, Floats]:
        """Return each row's class, deciding index and novelty score, and the logits (rows, classes)."""
        novelty_scores = self.symptom_model.compute_novelty_scores(features, match, modes.indices)
        class_indices, index = np.empty(len(features), np.int64), np.empty(len(features))
        logits = np.empty((len(features), modes.logits.shape[1] + len(self.test_limits)))
        _decide_rows(
            match.log_odds,
            match.taught_log_odds,
            match.best_faults,
            novelty_scores,
            match.explained_shares,
            modes.logits,
            modes.indices,
            np.ascontiguousarray(detector_index),
            self.polylines.squared_norms,
            self.test_limits,
            self.min_log_odds,
            class_indices,
            index,
            logits,
        )
        return class_indices, index, novelty_scores, logits

    def _classify(
        self, features: Floats, coordinates: Floats, match: PolylineMatch, modes: ModeMatch, detector_index: Floats
    ) -> Classification:
        class_indices, index, novelty_scores, logits = self._decide(features, match, modes, detector_index)
        calibrator, mode_count = self.calibrator, modes.logits.shape[1]
        probabilities = softmax(logits, calibrator.temperature)
        _fade_weights(fault_weights := softmax(match.log_odds, calibrator.temperature / 2), novelty_scores)
        return Classification(
            class_indices=class_indices,
            mode_indices=modes.indices,
            index=index,
            confidence=calibrator.compute_confidence(
                logits, index, class_indices, mode_count, np.maximum(novelty_scores, 1)
            ),
            probabilities=probabilities,
            memberships=probabilities,
            severities=match.severities,
            fault_weights=fault_weights,
            features=features,
            coordinates=coordinates,
        )


def _fit_polylines(vertex_sums: Floats, normal_mean: Floats, covariance: Floats) -> tuple[FaultPolylines, Floats]:
    """Call `FaultPolylines.fit` on the means of `vertex_sums` (folds, faults, vertices, features + 1)."""
    totals = vertex_sums.sum(axis=0)
    return FaultPolylines.fit(totals[..., :-1] / np.maximum(totals[..., -1:], 1) - normal_mean, covariance)


def _cross_validate(
    features: Floats, folds: Ints, vertex_sums: Floats, sums: FisherFolds
) -> tuple[PolylineMatch, Floats]:
    """Match each row of `features` without its fold. Also return its projections, as in `_fit_test_limits`."""

    def match_fold(fold: int) -> tuple[np.ndarray, ...]:
        # Normal's mean is refitted too. Otherwise a fault that only differs from the one normal run seems detectable.
        (normal_mean, *_), covariance = sums.compute_moments(fold)
        polylines, weights = _fit_polylines(np.delete(vertex_sums, fold, axis=0), normal_mean, covariance)
        match = polylines.match_rows((features[folds == fold] - normal_mean) @ weights)
        return *match, match.taught_log_odds / polylines.squared_norms[:, TAUGHT_VERTEX] + 0.5

    results = map_in_threads(match_fold, range(FOLDS))
    time_order = np.argsort(np.argsort(folds, kind="stable"))
    *columns, projections = (np.concatenate(parts)[time_order] for parts in zip(*results, strict=True))
    return PolylineMatch(*columns), projections


def _find_typical_rows(faults: Ints, index: Floats) -> Bools:
    """Exclude the undetected rows of a fault that is mostly detected: there the label preceded the symptoms."""
    detection_rates = np.bincount(faults + 1, weights=index > 1) / np.bincount(faults + 1)
    return (faults < 0) | (index > 1) | (detection_rates[faults + 1] < 0.8)


def _fit_test_limits(projections: Floats, faults: Ints, is_typical: Bools, false_alarm_rate: float) -> Floats:
    """Return the limit of each fault's own test against normal, which finds faults too mild for the detector.

    The held-out `projections` (rows, faults) are 0 at normal and 1 at the fault's taught size. `faults` (rows,) is
    negative for a normal row. The limit is infinite for a fault that cannot be distinguished from normal.
    """
    from scipy.special import ndtri

    rate = _TEST_BUDGET * false_alarm_rate / projections.shape[1]
    median, two_sigma, tail = np.quantile(projections[faults < 0], [0.5, 0.977, 1 - rate], axis=0)
    # Normal rows are autocorrelated and show little of their tail, so it is also extrapolated as a Gaussian's.
    limits = np.maximum(median - ndtri(rate) * (two_sigma - median) / 2, tail)
    for fault in range(len(limits)):
        mildest = np.quantile(projections[is_typical & (faults == fault), fault], 0.1)
        limits[fault] = max(limits[fault], np.clip(mildest / 2, *_TEST_LIMIT_RANGE))
        if (projections[faults == fault, fault] > limits[fault]).mean() < _MIN_TEST_RECALL:
            limits[fault] = np.inf
    return limits


@compile_kernel(allocates=False)
def _decide_rows(
    log_odds: Floats,
    taught_log_odds: Floats,
    best_faults: Ints,
    novelty_scores: Floats,
    explained_shares: Floats,
    mode_logits: Floats,
    mode_indices: Ints,
    detector_index: Floats,
    squared_norms: Floats,
    test_limits: Floats,
    min_log_odds: float,
    class_indices: Ints,
    index: Floats,
    logits: Floats,
) -> None:
    mode_count = mode_logits.shape[1]
    for row, fault in enumerate(best_faults):
        index[row] = detector_index[row]
        is_known = novelty_scores[row] <= 1
        if is_known:  # so a fault's test never raises an `unknown` alarm, whatever the plant has drifted to
            projection = max(taught_log_odds[row, fault] / squared_norms[fault, TAUGHT_VERTEX] + 0.5, 0.0)
            test_index = (projection / test_limits[fault]) ** 2
            index[row] = max(index[row], test_index)
            # A row just over the detector's limit is near normal, where every fault's polyline starts.
            is_evident = log_odds[row, fault] > min_log_odds or explained_shares[row] > _MIN_EXPLAINED_SHARE
            is_known = is_evident or test_index > 1
        if index[row] <= 1:
            class_indices[row] = mode_indices[row]
        else:
            class_indices[row] = mode_count + fault if is_known else UNKNOWN_CLASS
        for mode in range(mode_count):
            logits[row, mode] = mode_logits[row, mode]
        # Every polyline contains normal, so a normal row is compared with the faults at their taught size.
        for other in range(len(test_limits)):
            logits[row, mode_count + other] = log_odds[row, other] if index[row] > 1 else taught_log_odds[row, other]


@compile_kernel(allocates=False)
def _fade_weights(weights: Floats, novelty_scores: Floats) -> None:
    low, high = _NOVELTY_FADE
    for row, score in enumerate(novelty_scores):
        for fault in range(weights.shape[1]):
            weights[row, fault] *= min(max((high - score) / (high - low), 0.0), 1.0)
