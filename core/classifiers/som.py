"""The diagnosis of the BMWLDA-SOM paper: a row has the class of its best-matching unit."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from plantmap.core.classifiers.base import (
    FOLDS,
    Classification,
    CrossValidationResult,
    LabelledSamples,
    TrainableClassifier,
    build_classification,
)
from plantmap.core.classifiers.calibration import softmax
from plantmap.core.classifiers.features import RunningFeatures, RunningFeatureState, select_informative_tags
from plantmap.core.classifiers.modes import SHRINKAGE
from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.serialization import Index, Shape, Size
from plantmap.core.history.segments import assign_folds, subsample_by_group
from plantmap.core.preprocessing.feature_block import FeatureBlock
from plantmap.core.projections import PROJECTIONS, kohonen
from plantmap.core.projections.base import PAPER_RIDGE
from plantmap.core.settings import Settings
from plantmap.core.states import UNKNOWN_CLASS

_MAX_ROWS = 5000
_MIN_ROWS_PER_CLASS = 100


@dataclass(frozen=True, eq=False)
class SomClassifier(TrainableClassifier[RunningFeatureState | None], kind="SomClassifier"):
    """A labelled SOM of projected features. A row that the detector flags is `unknown` if its unit is normal."""

    title = "SOM"
    usage_hint = "The BMWLDA-SOM paper's method: the label of the nearest unit. It seldom says unknown."

    running_features: RunningFeatures | None  # None: the standardised tags are the features, as in the paper
    centre: Annotated[Floats, Shape("features")]
    gains: Annotated[Floats, Shape("features")]
    directions: Annotated[Floats, Shape("features", "coordinates")]
    weights: Annotated[Floats, Shape("units", "coordinates")]  # sorted by class
    class_offsets: Annotated[Ints, Shape("classes"), Index("units")]  # the index of each class's first unit
    class_centres: Annotated[Floats, Shape("classes", "coordinates")]
    mode_count: Annotated[int, Size("modes")]

    @classmethod
    def fit(cls, samples: LabelledSamples, settings: Settings) -> tuple[SomClassifier, CrossValidationResult]:
        class_count = int(samples.class_indices.max()) + 1
        rows = subsample_by_group(samples.class_indices, max(_MAX_ROWS // class_count, _MIN_ROWS_PER_CLASS))
        running, features = None, samples.rows.z[rows]
        if settings.preset != "paper":
            running = RunningFeatures.fit(samples.normal, select_informative_tags(samples.rows, samples.class_indices))
            features = running.compute(samples.rows, running.create_state(), rows)
        classes, index = samples.class_indices[rows], samples.index[rows]
        centre = features.mean(axis=0)
        gains = 1 / (features.std(axis=0) + 1e-6) if running else np.ones(len(centre))
        features = (features - centre) * gains

        def fit_to_rows(is_selected: Bools) -> SomClassifier:
            inputs, labels = features[is_selected], classes[is_selected]
            ridge = SHRINKAGE if running else PAPER_RIDGE
            directions = PROJECTIONS[settings.projection].compute_directions(inputs, labels, ridge=ridge)
            projected = inputs @ directions
            generator = np.random.default_rng(settings.seed)
            weights = kohonen.train_paper_som(projected, generator, kohonen.compute_grid_side(class_count))
            unit_classes, _ = kohonen.assign_units(weights, projected, labels)
            order = np.argsort(unit_classes, kind="stable")
            class_offsets = np.searchsorted(unit_classes[order], np.arange(class_count))
            centres = np.array([projected[labels == label].mean(axis=0) for label in range(class_count)])
            return cls(running, centre, gains, directions, weights[order], class_offsets, centres, samples.mode_count)

        classifier, folds = fit_to_rows(np.ones(len(rows), dtype=bool)), assign_folds(classes, FOLDS)
        classification = classifier._classify(features, index)
        for fold in range(FOLDS):
            held_out = fit_to_rows(folds != fold)._classify(features[folds == fold], index[folds == fold])
            classification.class_indices[folds == fold] = held_out.class_indices
        return classifier, CrossValidationResult(rows, np.arange(len(rows)), classification)

    def get_dimensions(self) -> dict[str, int]:
        return dict(zip(("features", "coordinates"), self.directions.shape, strict=True))

    def create_state(self) -> RunningFeatureState | None:
        return self.running_features.create_state() if self.running_features else None

    def predict(self, rows: FeatureBlock, index: Floats, state: RunningFeatureState | None) -> Classification:
        features = self.running_features.compute(rows, state) if self.running_features and state else rows.z
        return self._classify((features - self.centre) * self.gains, index)

    def _classify(self, features: Floats, detector_index: Floats) -> Classification:
        from scipy.spatial.distance import cdist

        coordinates, mode_count = features @ self.directions, self.mode_count
        distances = np.minimum.reduceat(cdist(coordinates, self.weights, "sqeuclidean"), self.class_offsets, axis=1)
        winners, probabilities = distances.argmin(axis=1), softmax(-distances / 2, 1.0)
        # Over 1 where a fault's unit is nearer than every normal unit.
        ratio = distances[:, :mode_count].min(axis=1) / (distances[:, mode_count:].min(axis=1) + 1e-12)
        index = np.maximum(detector_index, np.minimum(ratio, 2))
        is_unknown = (winners < mode_count) & (index > 1)
        memberships = probabilities * ~is_unknown[:, None]
        classification = build_classification(
            np.where(is_unknown, UNKNOWN_CLASS, winners),
            index,
            np.where(is_unknown, index / (1 + index), probabilities.max(axis=1)),
            probabilities,
            memberships,
            features,
            coordinates,
            class_centres=self.class_centres,
            mode_count=mode_count,
        )
        # Far from normal, the probabilities of all modes underflow.
        return replace(classification, mode_indices=distances[:, :mode_count].argmin(axis=1))
