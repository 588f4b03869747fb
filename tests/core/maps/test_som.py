from dataclasses import replace

import numpy as np
import pytest

from plantmap.core.maps.base import MapExamples, MapRows
from plantmap.core.maps.layout import RadialLayout
from plantmap.core.maps.paths import PathModel
from plantmap.core.maps.som import SelfOrganisingMap
from plantmap.core.projections import PROJECTIONS, kohonen
from plantmap.core.settings import Settings


def make_examples(states, size=60, separation=8.0, seed=0):
    """Class k shifts tag k by `separation`."""
    names, class_indices = tuple(f"state {state}" for state in states), np.repeat(np.arange(len(states)), size)
    shifts = np.eye(40)[list(states)]
    z = separation * shifts[class_indices] + np.random.default_rng(seed).normal(size=(len(class_indices), 40))
    severities = np.eye(len(names))[class_indices, 1:]
    paths = PathModel.fit(
        RadialLayout.fit(names[:1], names[1:], shifts[1:], np.arange(40)), severities, class_indices - 1
    )
    return MapExamples(names, class_indices, z, np.arcsinh(z / 4), z[:, :2], severities, paths)


def make_rows(examples):
    memberships = np.eye(len(examples.class_names))[examples.class_indices]
    return MapRows(examples.class_indices, memberships, examples.z, examples.features, examples.coordinates)


def fit_som(examples, previous=None, **settings):
    return SelfOrganisingMap.fit(examples, Settings(**settings), previous)


def test_training_matches_naive_kohonen_rule():
    generator = np.random.default_rng(0)
    rows, weights = generator.normal(size=(50, 3)), generator.normal(size=(36, 3))
    trained, positions = kohonen.train_weights(weights, rows, np.arange(50)), kohonen.compute_unit_positions(6)
    for step, row in enumerate(rows):
        rate, width = 0.5 * 0.02 ** (step / 50), 3 * 0.05 ** (step / 50)
        winner = np.linalg.norm(weights - row, axis=1).argmin()
        step_sizes = rate * np.exp(-((positions - positions[winner]) ** 2).sum(axis=1) / (2 * width**2))
        weights += step_sizes[:, None] * (row - weights)
    np.testing.assert_allclose(trained, weights, atol=1e-3)


@pytest.mark.parametrize("projection", PROJECTIONS)
def test_nearest_unit_of_the_published_map_classifies_new_rows(projection):
    som, new = fit_som(make_examples(range(5)), projection=projection, preset="paper"), make_examples(range(5), seed=1)
    units = kohonen.find_nearest_units(som.weights, new.z @ som.directions)
    assert (som.unit_classes[units] == new.class_indices).mean() > 0.97


def test_class_without_majority_unit_still_gets_a_unit():
    examples = make_examples([0, 1, 2])
    examples.z[120:] = examples.z[60:120]
    som = fit_som(examples, preset="paper")
    assert som.is_in_patch[som.unit_classes == 2].any()


def test_mixed_row_uses_nearest_probable_class():
    examples = make_examples(range(3))
    som = fit_som(examples, preset="paper")
    rows = replace(make_rows(examples), class_indices=np.zeros(180, int), memberships=np.tile([0.6, 0.4, 0], (180, 1)))
    classes = som.unit_classes[som.transform(rows).round().astype(int) @ [1, som.side]]
    assert (classes[60:120] == 1).mean() > 0.97
    assert not (classes == 2).any()


def test_published_map_keeps_its_arrangement_when_a_fault_is_added():
    before = fit_som(make_examples(range(5)), preset="paper")
    after = fit_som(make_examples(range(6), seed=1), before, preset="paper", seed=1)
    assert (after.unit_classes == before.unit_classes).mean() > 0.6


@pytest.mark.parametrize(("count", "size", "separation"), [(1, 60, 8), (2, 1, 8), (6, 60, 0), (30, 5, 8)])
def test_offsets_are_bounded_and_continuous(count, size, separation):
    som, new = fit_som(make_examples(range(count), size, separation)), make_examples(range(count), seed=1)
    offsets, moved = (
        som.compute_offsets(new.features + change, new.coordinates, new.class_indices) for change in (0, 1e-7)
    )
    assert np.linalg.norm(offsets, axis=1).max() <= 2 + 1e-9
    np.testing.assert_allclose(moved, offsets, atol=1e-2)


def test_component_plane_rises_along_the_path_to_its_fault():
    som = fit_som(make_examples(range(4)))
    for class_index, envelope in enumerate(som.envelopes[1:], start=1):
        x, y = np.linspace(som.envelopes[0].centre, envelope.centre, 4).round().astype(int).T
        values = som.planes[class_index, y, x]
        assert (np.diff(values) > 0).all()
        assert values[-1] == pytest.approx(8, abs=1.5)
