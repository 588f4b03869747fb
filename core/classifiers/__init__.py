"""Classifiers that assign a trained state, or `unknown`, to each row, by the value of the `classifier` setting."""

from plantmap.core.classifiers import version_1  # noqa: F401  (registers its stored kinds)
from plantmap.core.classifiers.base import Classifier, CrossValidationResult, LabelledSamples, TrainableClassifier
from plantmap.core.classifiers.label_assignment import LabelAssignment
from plantmap.core.classifiers.linear import LinearClassifier
from plantmap.core.classifiers.modes import ModeClassifier
from plantmap.core.classifiers.som import SomClassifier
from plantmap.core.settings import Settings

CLASSIFIERS: dict[str, type[TrainableClassifier]] = {
    "linear": LinearClassifier,
    "label_assignment": LabelAssignment,
    "som": SomClassifier,
}


def fit_classifier(samples: LabelledSamples, settings: Settings) -> tuple[Classifier, CrossValidationResult]:
    """Fit `settings.classifier` to `samples`. Without faults, only label assignment differs from `ModeClassifier`."""
    classifier_type = CLASSIFIERS[settings.classifier]
    if samples.class_indices.max() < samples.mode_count and classifier_type is not LabelAssignment:
        classifier_type = ModeClassifier
    return classifier_type.fit(samples, settings)
