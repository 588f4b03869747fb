"""The training rows and the path model from which the maps are fitted."""

import numpy as np

from plantmap.core.classifiers.base import CrossValidationResult, LabelledSamples
from plantmap.core.common.arrays import Ints
from plantmap.core.history.segments import subsample_by_group
from plantmap.core.maps.base import MapExamples
from plantmap.core.maps.layout import RadialLayout, order_by_similarity
from plantmap.core.maps.paths import PathModel
from plantmap.core.maps.sumap.graph import compute_class_centres
from plantmap.core.model.model import Model
from plantmap.core.preprocessing.baseline import Baseline

_EXAMPLE_COUNT = 1500
_EXAMPLES_PER_CLASS_RANGE = (80, 600)


def build_map_examples(
    samples: LabelledSamples,
    cross_validation: CrossValidationResult,
    class_names: tuple[str, ...],
    baseline: Baseline,
    previous: Model | None,
) -> tuple[Ints, MapExamples]:
    """Return the indices into `samples` of the examples, and the examples. `previous` gives the layout to keep."""
    representative, classification = cross_validation.representative_rows, cross_validation.classification
    class_indices, mode_count = samples.class_indices[cross_validation.rows[representative]], samples.mode_count
    centres = compute_class_centres(classification.coordinates[representative], class_indices)
    previous_layout = previous.paths.layout if previous and previous.paths else None
    if previous and previous_layout and previous.monitored == samples.normal.tags:
        tag_order = previous_layout.tag_order
    else:
        tag_order = _order_tags(baseline)
    layout = RadialLayout.fit(
        class_names[:mode_count],
        class_names[mode_count:],
        centres[mode_count:] - centres[:mode_count].mean(axis=0),
        tag_order,
        previous_layout,
        previous.class_names if previous else (),
    )
    paths = PathModel.fit(layout, classification.severities[representative], class_indices - mode_count)

    per_class = int(np.clip(_EXAMPLE_COUNT // len(class_names), *_EXAMPLES_PER_CLASS_RANGE))
    selected = representative[subsample_by_group(class_indices, per_class)]
    rows = cross_validation.rows[selected]
    return rows, MapExamples(
        class_names,
        samples.class_indices[rows],
        samples.rows.z[rows],
        classification.features[selected],
        classification.coordinates[selected],
        classification.severities[selected],
        paths,
    )


def _order_tags(baseline: Baseline) -> Ints:
    """Order the monitored tags so that those whose residuals are correlated, and so deviate together, are adjacent."""
    precision = baseline.residual_model.static_model.precision
    scales = np.sqrt(precision.diagonal())
    return order_by_similarity(np.abs(precision / scales / scales[:, None]))
