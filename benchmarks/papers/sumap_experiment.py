"""A trained model's predictions on Tennessee Eastman test runs, for the SUMAP paper's metrics."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.metrics import f1_score

from benchmarks.papers.monitoring import SEEDS
from plantmap.core import Model, train
from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.maps.base import Map, MapExamples, MapRows
from plantmap.core.maps.layout import RadialLayout
from plantmap.core.maps.paths import PathModel
from plantmap.core.maps.sumap.graph import compute_class_centres
from plantmap.core.maps.sumap.map import Sumap
from plantmap.core.model.scoring import ScoringBlock, evaluate_block
from plantmap.core.simulators import tennessee_eastman as tep
from plantmap.core.states import UNKNOWN_CLASS


def get_evaluated_rows(fault: int) -> slice:
    return slice(tep.ONSET if fault else 0, None)


def evaluate_run(model: Model, values: Floats) -> ScoringBlock:
    return evaluate_block(model, ScoringBlock(values, np.arange(len(values)) == 0), model.create_state())


def classify_by_envelope(state_map: Map, positions: Floats) -> Ints:
    """Return the envelope that each position is deepest in; outside all of them, the nearest."""
    depths = []
    for envelope in state_map.envelopes:
        edges, offsets = np.roll(envelope.hull, -1, axis=0) - envelope.hull, positions[:, None] - envelope.hull
        inwards = edges[:, 0] * offsets[..., 1] - edges[:, 1] * offsets[..., 0]
        depths.append((inwards / np.linalg.norm(edges, axis=1)).min(axis=1))
    return np.argmax(depths, axis=0)


@dataclass(frozen=True, eq=False)
class Experiment:
    """A model and its test rows, from each fault's onset to any trip, after which the measurements are frozen."""

    faults: tuple[int, ...]
    model: Model
    expected_classes: Ints  # class indices
    weights: Floats  # a run that trips has the same total weight as a complete one
    rows: MapRows
    probabilities: Floats

    @classmethod
    def run(cls, faults: tuple[int, ...], **options: Any) -> Self:
        model = train([tep.training_run(fault, until_trip=True) for fault in faults], **options)
        runs = []
        for fault in faults:
            block, evaluated_rows = (
                evaluate_run(model, tep.test_run(fault, until_trip=True).values),
                get_evaluated_rows(fault),
            )
            classification, row_count = block.classification, len(block.rows.z[evaluated_rows])
            expected_classes = np.full(row_count, model.class_states.index(tep.STATE_NAMES[fault]))
            weights = np.full(row_count, len(tep.test_run(fault).values[evaluated_rows]) / row_count)
            parts = (
                classification.probabilities,
                classification.class_indices,
                classification.memberships,
                block.rows.z,
                classification.features,
            )
            runs.append(
                (expected_classes, weights, *(part[evaluated_rows] for part in (*parts, classification.coordinates)))
            )
        expected_classes, weights, probabilities, *rows = map(np.concatenate, zip(*runs, strict=True))
        return cls(faults, model, expected_classes, weights, MapRows(*rows), probabilities)

    def compute_f1(self, class_indices: Ints) -> float:
        return 100 * f1_score(
            self.expected_classes, class_indices, average="weighted", sample_weight=self.weights, zero_division=0
        )

    @cached_property
    def rows_without_rejection(self) -> MapRows:
        """`rows`, with the class probabilities as the memberships of unknown rows."""
        unknown = self.rows.class_indices == UNKNOWN_CLASS
        return replace(
            self.rows,
            class_indices=np.where(unknown, self.probabilities.argmax(axis=1), self.rows.class_indices),
            memberships=np.where(unknown[:, None], self.probabilities, self.rows.memberships),
        )

    @cached_property
    def examples(self) -> MapExamples:
        """The training rows of the paper preset's map. Its classifier is stateless, so each row is evaluated alone."""
        values = self.model.examples.values
        block = evaluate_block(
            self.model, ScoringBlock(values, np.ones(len(values), dtype=bool)), self.model.create_state()
        )
        classification = block.classification
        names, class_indices = self.model.class_names, self.model.examples.class_indices
        directions = compute_class_centres(classification.coordinates, class_indices)
        layout = RadialLayout.fit(
            names[:1], names[1:], directions[1:] - directions[0], np.arange(block.rows.z.shape[1])
        )
        paths = PathModel.fit(layout, classification.severities, class_indices - 1)
        inputs = block.rows.z, classification.features, classification.coordinates, classification.severities
        return MapExamples(names, class_indices, *inputs, paths)

    @cached_property
    def maps(self) -> list[Map]:
        """One map of the paper preset per seed. Only the layout depends on the seed."""
        return self.refit_maps(self.examples)

    @cached_property
    def unlabelled_rows(self) -> MapRows:
        """`rows` with no label, so that a row's position does not follow from its predicted class."""
        return replace(self.rows, memberships=np.zeros_like(self.rows.memberships))

    def refit_maps(self, examples: MapExamples) -> list[Map]:
        return [Sumap.fit(examples, replace(self.model.settings, seed=seed), None) for seed in SEEDS]
