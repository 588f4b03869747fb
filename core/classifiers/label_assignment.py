"""The SUMAP paper's classifier: kernel Fisher features, and labels that are certain, mixed or unknown."""

from dataclasses import dataclass
from typing import Annotated, Self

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
from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.common.serialization import Index, Serializable, Shape, Size
from plantmap.core.history.segments import assign_folds, subsample_by_group
from plantmap.core.preprocessing.feature_block import FeatureBlock
from plantmap.core.projections.fisher import FisherFolds
from plantmap.core.projections.kernel_pca import KernelPca
from plantmap.core.settings import Settings
from plantmap.core.states import UNKNOWN_CLASS

MAX_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class ClassGaussians(Serializable, kind="ClassGaussians"):
    """A Gaussian per class in the Fisher coordinates (the paper's Eq. 29)."""

    axes: Annotated[Floats, Shape("features", "coordinates")]
    axis_count: Annotated[
        int, Size("axes"), Index("coordinates+1")
    ]  # the leading axes that the Gaussians live in; any others only spread the map out
    means: Annotated[Floats, Shape("classes", "axes")]
    whiteners: Annotated[Floats, Shape("classes", "axes", "axes")]
    log_weights: Annotated[Floats, Shape("classes")]

    @classmethod
    def fit(cls, sums: FisherFolds, without: int | None, features: Floats, classes: Ints) -> Self:
        """Fit on `features` and `classes`, in the Fisher axes of `sums` that exclude the fold `without`."""
        count = int(classes.max()) + 1
        axes = sums.fit(without).compute_axes(principal_count=max(3 - count, 0) + (count < 3))
        axis_count = min(count - 1, axes.shape[1]) or axes.shape[1]
        groups = [features[classes == each] @ axes[:, :axis_count] for each in range(count)]
        covariances = np.array([np.atleast_2d(np.cov(group.T)) + 1e-6 * np.eye(axis_count) for group in groups])
        log_weights = np.log(np.bincount(classes) / len(classes)) - np.linalg.slogdet(covariances)[1] / 2
        means = np.array([group.mean(axis=0) for group in groups])
        return cls(axes, int(axis_count), means, np.linalg.inv(np.linalg.cholesky(covariances)), log_weights)

    def compute_distances(self, features: Floats) -> Floats:
        """Return the squared Mahalanobis distances (rows, classes) of `features`."""
        offsets = (features @ self.axes[:, : self.axis_count])[:, None, :] - self.means
        return (np.einsum("cij,ncj->nci", self.whiteners, offsets) ** 2).sum(axis=2)


@dataclass(frozen=True, eq=False)
class LabelAssignment(TrainableClassifier[None], kind="LabelAssignment"):
    title = "Label assignment"
    usage_hint = "The SUMAP paper's method: kernel features of single samples, at the taught size."

    kernel: KernelPca
    gaussians: ClassGaussians
    inner_limits: Annotated[Floats, Shape("classes")]  # per class: nearer than this, the label is certain
    outer_limits: Annotated[Floats, Shape("classes")]  # further than this, the row is unknown
    mode_count: Annotated[int, Size("modes")]

    @classmethod
    def fit(cls, samples: LabelledSamples, settings: Settings) -> tuple[Self, CrossValidationResult]:
        count = int(samples.class_indices.max()) + 1
        rows = subsample_by_group(samples.class_indices, MAX_ROWS // count)
        class_indices = samples.class_indices[rows]
        kernel = KernelPca.fit(samples.rows.z[rows], settings.kernel_components)
        features = kernel.transform(samples.rows.z[rows])

        folds = assign_folds(class_indices, FOLDS)
        sums = FisherFolds(features, class_indices, folds, shrinkage=1e-6)
        distances = np.empty((len(rows), count))
        for fold in range(FOLDS):
            held = folds == fold
            distances[held] = ClassGaussians.fit(sums, fold, features[~held], class_indices[~held]).compute_distances(
                features[held]
            )
        levels = [settings.certain_share, 1 - settings.false_alarm_rate]
        inner, outer = np.array([np.quantile(distances[class_indices == at, at], levels) for at in range(count)]).T

        gaussians = ClassGaussians.fit(sums, None, features, class_indices)
        classifier = cls(kernel, gaussians, inner, outer, samples.mode_count)
        held_out = classifier._assign(features, distances, samples.index[rows])
        return classifier, CrossValidationResult(rows, np.arange(len(rows)), held_out)

    def get_dimensions(self) -> dict[str, int]:
        return {"features": len(self.gaussians.axes), "coordinates": self.gaussians.axes.shape[-1]}

    def create_state(self) -> None:
        return None

    def predict(self, rows: FeatureBlock, index: Floats, state: None) -> Classification:
        features = self.kernel.transform(rows.z)
        return self._assign(features, self.gaussians.compute_distances(features), index)

    def _assign(self, features: Floats, distances: Floats, index: Floats) -> Classification:
        """Apply the paper's Eq. 34. A row with a detector `index` above 1 is never classified as normal."""
        logits = self.gaussians.log_weights - distances / 2
        probabilities, winner = softmax(logits, 1.0), logits.argmax(axis=1)
        chosen = np.arange(len(winner)), winner
        novelty_scores = distances[chosen] / self.outer_limits[winner]
        unknown = (novelty_scores > 1) | ((winner < self.mode_count) & (index > 1))
        certain = distances[chosen] <= self.inner_limits[winner]
        memberships = np.where(certain[:, None], np.eye(logits.shape[1])[winner], probabilities) * ~unknown[:, None]

        fault_odds = logits[:, self.mode_count :].max(axis=1, initial=-np.inf) - logits[:, : self.mode_count].max(
            axis=1
        )
        index = np.max(
            [index, novelty_scores, np.where(winner < self.mode_count, 0, 1 + np.arcsinh(fault_odds))], axis=0
        )
        confidence = np.where(unknown, index / (1 + index), probabilities[chosen])
        class_indices = np.where(unknown, UNKNOWN_CLASS, winner)
        coordinates = features @ self.gaussians.axes
        return build_classification(
            class_indices,
            index,
            confidence,
            probabilities,
            memberships,
            features,
            coordinates,
            class_centres=self.gaussians.means,
            mode_count=self.mode_count,
        )
