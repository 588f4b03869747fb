"""Faults at other sizes and in other modes than the taught ones, and their paths on the maps."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from plantmap.core import InputError, Settings, load, train
from tests.support.simulated_plants import add_bias, simulate_plant, train_with_som

pytestmark = pytest.mark.slow

TAGS = ("TI-101", "TI-103", "TI-106")
RAMP = np.concatenate([np.zeros(50), np.linspace(0, 1, 400), np.linspace(1, 0, 400), np.zeros(50)])
GROWTH = slice(50, 450)


def make_history():
    return [
        simulate_plant(1000, 0),
        *(add_bias(simulate_plant(300, seed), tag, 1).assign(label=tag) for seed, tag in enumerate(TAGS, 1)),
    ]


@pytest.fixture(scope="module")
def model():
    return train(make_history())


def score_ramp(model, tag):
    """Return the scores of a bias that grows and recedes, and each map with its positions and distances."""
    scores = model.stream(all_maps=True).score(add_bias(simulate_plant(len(RAMP), 9), tag, RAMP))
    for name, state_map in model.maps.items():
        positions = scores[[f"{name}_x", f"{name}_y"]].to_numpy()
        yield state_map, positions, np.linalg.norm(positions - state_map.envelopes[0].centre, axis=1)


@pytest.mark.parametrize("tag", TAGS)
def test_a_taught_fault_travels_to_its_envelope_and_back_without_crossing_another(model, tag):
    for state_map, positions, distances in score_ramp(model, tag):
        assert spearmanr(RAMP[GROWTH], distances[GROWTH]).statistic > 0.9
        assert np.linalg.norm(np.diff(positions, axis=0), axis=1).max() < 0.25 * distances.max()
        assert (np.abs(distances[GROWTH] / distances.max() - 0.5) < 1 / 6).mean() > 0.1
        is_inside = {envelope.name: envelope.contains(positions) for envelope in state_map.envelopes}
        assert is_inside[tag][450] and not is_inside[tag][200]
        assert is_inside["normal"][[40, -1]].all()
        assert not any(is_inside[other].any() for other in TAGS if other != tag)


def test_without_labels_a_fault_travels_outward_in_the_direction_of_its_tag():
    model = train(simulate_plant(1000, 0))
    for tag in TAGS:
        for state_map, positions, distances in score_ramp(model, tag):
            assert spearmanr(RAMP[GROWTH], distances[GROWTH]).statistic > 0.9
            angle = np.arctan2(*(positions[450] - state_map.origin)[::-1])
            assert model.monitored[np.abs(model.paths.layout.tag_angles - angle).argmin()] == tag


@pytest.mark.parametrize("size", [0.4, 1, 3])
def test_a_fault_is_named_at_any_size_with_its_severity(model, size):
    scores = model.score(add_bias(simulate_plant(400, 9), TAGS[1], size, start=100))
    assert (scores["state"][150:] == TAGS[1]).mean() > 0.95
    assert scores["severity"][200:].median() == pytest.approx(size, rel=0.3)
    assert scores["severity"][scores["state"] == "normal"].isna().all()


def test_a_fault_is_named_in_a_mode_in_which_it_was_not_taught():
    offsets = np.resize([9.0, -7.0, 12.0], 8)
    model = train_with_som(
        [*make_history(), (simulate_plant(500, 5) + offsets).assign(label="high rate")], modes=["high rate"]
    )
    scores = model.score(add_bias(simulate_plant(300, 9), TAGS[0], 1) + offsets)[50:]
    assert (scores["state"] == TAGS[0]).mean() > 0.95
    assert (scores["mode"] == "high rate").all()


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("classifier", ["linear", "label_assignment", "som"])
def test_each_classifier_names_a_fault_and_continues_after_a_restart(classifier, preset, tmp_path):
    history = [simulate_plant(400, 0), add_bias(simulate_plant(200, 1), TAGS[0], 3).assign(label="bias")]
    train_with_som(history, classifier=classifier, preset=preset).save(tmp_path / "model")
    model, rows = load(tmp_path / "model"), add_bias(simulate_plant(200, 9), TAGS[0], 3, start=100)
    scores, stream = model.score(rows), model.stream()
    assert model.settings.classifier == classifier
    assert (scores["state"] == np.repeat(["normal", "bias"], 100)).mean() > 0.85
    first = stream.score(rows[:103])
    pd.testing.assert_frame_equal(
        pd.concat([first, model.stream(stream.save()).score(rows[103:])], ignore_index=True), scores
    )


def test_the_paper_preset_implies_label_assignment():
    assert Settings().classifier == "linear"
    assert Settings(preset="paper").classifier == "label_assignment"
    assert train_with_som(simulate_plant(100, 0), preset="paper").settings.classifier == "label_assignment"
    with pytest.raises(InputError, match="linear, label_assignment, som"):
        train(simulate_plant(100, 0), classifier="tree")
