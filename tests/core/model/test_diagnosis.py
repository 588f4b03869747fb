"""Naming taught faults, and drawing them on the map."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from plantmap.core import evaluate, explain, explain_example, train
from tests.core.model.conftest import Reactor
from tests.support.simulated_plants import add_bias, simulate_plant, train_with_som

pytestmark = pytest.mark.slow

TAUGHT = [name for name, fault in Reactor.faults.items() if fault.taught]
UNTAUGHT = [name for name, fault in Reactor.faults.items() if not (fault.taught or fault.slow_form_of)]


def score_developed_fault(model, fault, seed=50):
    return model.score(Reactor.record(700, seed=seed, fault=fault, fault_from=100))[400:]


def assert_envelopes_are_apart(state_map):
    for first, second in combinations((*state_map.envelopes, state_map.unknown), 2):
        assert not first.contains(second.hull).any() and not second.contains(first.hull).any()


@pytest.mark.parametrize("fault", TAUGHT)
def test_a_taught_fault_is_named_inside_its_envelope(labelled_model, fault):
    scores = score_developed_fault(labelled_model, fault)
    assert (is_named := scores["state"] == fault).mean() > 0.9
    envelope = labelled_model.maps["sumap"].envelopes[labelled_model.class_names.index(fault)]
    assert envelope.contains(scores.loc[is_named, ["x", "y"]].to_numpy()).mean() > 0.9


def test_untrained_faults_are_unknown_at_distinct_positions(labelled_model):
    positions = []
    for fault in UNTAUGHT:
        runs = [score_developed_fault(labelled_model, fault, seed) for seed in (50, 51)]
        assert all((run["state"] == "unknown").mean() > 0.95 for run in runs)
        positions.append([run[["x", "y"]].median().to_numpy() for run in runs])
    assert labelled_model.maps["sumap"].unknown.contains(np.concatenate(positions)).all()
    repeats = max(np.linalg.norm(first - second) for first, second in positions)
    assert min(np.linalg.norm(one[0] - other[0]) for one, other in combinations(positions, 2)) > 3 * repeats


def test_a_fault_too_mild_for_the_detector_is_named_once_taught():
    def add_mild_fault(frame):
        return frame + 0.055 * np.resize([1, -1], 20)

    normal, test = simulate_plant(2000, 0, tags=20), add_mild_fault(simulate_plant(500, 2, tags=20))
    assert train_with_som(normal).score(test)["abnormal"].mean() < 0.3
    model = train_with_som([normal, add_mild_fault(simulate_plant(600, 1, tags=20)).assign(label="wear")])
    assert (model.score(test)["state"] == "wear").mean() > 0.9
    assert model.score(simulate_plant(2000, 3, tags=20))["abnormal"].mean() < 0.015


def test_a_fault_that_looks_normal_costs_no_false_alarms_and_is_reported():
    model = train_with_som(
        [simulate_plant(1000, 0), *(simulate_plant(500, seed).assign(label=f"ghost {seed}") for seed in (1, 2, 3))]
    )
    assert model.score(simulate_plant(2000, 9))["abnormal"].mean() < 0.015
    assert str(model.report).count("cannot be told reliably from normal") == 3


def test_faults_that_differ_from_normal_only_as_runs_do_cost_no_false_alarms():
    from plantmap.core.simulators import tennessee_eastman as tep

    model = train_with_som([tep.training_run(fault) for fault in (0, 1, 3, 9, 15)])
    assert (model.score(tep.test_run(0))["state"] == "normal").mean() > 0.97


def test_confidence_is_low_between_two_faults_that_look_alike():
    def fault(seed):
        return add_bias(simulate_plant(600, seed), "TI-103", 2)

    model = train([simulate_plant(1000, 0), fault(1).assign(label="one"), fault(2).assign(label="other")])
    scores = model.score(fault(3))[20:]
    assert 0.35 < scores["confidence"].mean() < 0.7
    assert "cannot be told reliably from 'other'" in str(model.report)
    positions = scores[["x", "y"]].to_numpy()
    assert np.any([envelope.contains(positions) for envelope in model.maps["sumap"].envelopes], axis=0).mean() < 0.3


def test_an_unlabelled_history_gets_a_two_dimensional_map(unlabelled_model):
    positions = unlabelled_model.score(Reactor.record(500, seed=2)).query("abnormal == 0")[["x", "y"]].to_numpy()
    assert unlabelled_model.maps["sumap"].envelopes[0].contains(positions).all()
    narrow, wide = np.linalg.eigvalsh(np.cov(positions.T))
    assert narrow > 0.2 * wide > 0


def test_twenty_states_have_twenty_envelopes():
    def fault(tag, seed):
        return add_bias(simulate_plant(120, seed, tags=19), tag, 2).assign(label=tag)

    tags = list(simulate_plant(1, 0, tags=19))
    model = train([simulate_plant(600, 0, tags=19), *(fault(tag, seed) for seed, tag in enumerate(tags, 1))])
    assert_envelopes_are_apart(model.maps["sumap"])
    result = evaluate(model, [fault(tag, seed) for seed, tag in enumerate(tags, 101)])
    assert result["by_label"]["f1"] > 0.95
    assert result["by_envelope"]["f1"] > 0.9  # the first rows of each run are still on their way


def test_teaching_a_fault_leaves_the_other_envelopes_in_place(labelled_model):
    new_fault = Reactor.record(500, seed=60, fault="leak", fault_from=50)
    retrained = train([*Reactor.training_history(), new_fault], previous=labelled_model)
    assert (score_developed_fault(retrained, "leak")["state"] == "leak").mean() > 0.95
    assert_envelopes_are_apart(retrained.maps["sumap"])
    for name, state_map in labelled_model.maps.items():
        width = np.ptp(np.concatenate([each.hull for each in (*state_map.envelopes, state_map.unknown)])[:, 0])
        for old, new in zip(state_map.envelopes, retrained.maps[name].envelopes, strict=False):
            assert np.linalg.norm(new.centre - old.centre) < 0.05 * width


def test_explain_names_the_tag_with_its_deviation_and_unit(labelled_model):
    explanation = explain(labelled_model, Reactor.record(300, seed=7, fault="coolant too cold", fault_from=100))
    assert explanation.state == next(iter(explanation.probabilities)) == "coolant too cold"
    assert sum(explanation.probabilities.values()) == pytest.approx(1)
    assert (
        explanation.sentence.startswith("TCF (Coolant supply temperature) is")
        and "K below expected" in explanation.sentence
    )

    example = np.flatnonzero(
        labelled_model.examples.class_indices == labelled_model.class_names.index("coolant too cold")
    )[-1]
    assert explain_example(labelled_model, example).suspects[0].tag == "TCF"


def test_evaluate_counts_as_scikit_learn_does(labelled_model):
    from sklearn.metrics import f1_score

    runs = [Reactor.record(400, seed=8, fault=fault, fault_from=150) for fault in ("fouling", "feed too warm")]
    result, scores = evaluate(labelled_model, runs), labelled_model.score(runs)
    labels = np.concatenate([run.labels for run in runs])
    assert result["by_label"]["f1"] == pytest.approx(f1_score(labels, scores["state"], average="weighted"))
    assert result["false_alarm_rate"] == scores["abnormal"][labels == "normal"].mean()
    assert pd.DataFrame(result["confusion"]).sum().to_dict() == {"normal": 300, "fouling": 250, "feed too warm": 250}
    assert result["detection"]["fouling"]["delay_rows"] == scores["abnormal"][150:400].to_numpy().argmax()
    measures = result["map"]
    assert measures["mu_m"] == pytest.approx(measures["icd"] * measures["neighbour_accuracy"] / measures["icc"])
