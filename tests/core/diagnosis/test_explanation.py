import numpy as np
import pytest

from plantmap.core import explain, read_history
from plantmap.core.simulators.five import FiveVariables
from tests.support.simulated_plants import add_bias, simulate_plant, train_with_som


@pytest.fixture(scope="module")
def model():
    return train_with_som(simulate_plant(800, 0))


@pytest.mark.parametrize("fault", FiveVariables.faults)
def test_two_biased_sensors_are_both_named(fault):
    model = train_with_som(FiveVariables.training_history(), detector="partitioned")
    explanation = explain(model, FiveVariables.record(200, 1, fault, 100))
    assert explanation.culprits == FiveVariables.faults[fault].tags
    assert explanation.is_sensor_pair


def test_one_biased_sensor_is_named_alone(model):
    explanation = explain(model, add_bias(simulate_plant(200, 1), "TI-103", 3, start=100))
    assert (explanation.culprits, explanation.is_sensor_pair) == (("TI-103",), False)


def test_a_tag_that_has_just_returned_is_described_as_such(model):
    rows = add_bias(simulate_plant(202, 1), "TI-103", 50 * (np.arange(202) < 200), start=100)
    explanation = explain(model, rows, {"state": "unknown", "suspects": "TI-103"})
    assert explanation.sentence.startswith("TI-103 has just returned from")


def test_expected_values_start_from_the_level_of_recent_normal_rows(model):
    rows = simulate_plant(300, 1)
    rows["TI-103"] += 5 + 2 * (np.arange(300) >= 250)
    scored = {"state": "unknown", "suspects": "TI-103"}
    for normal, deviation in ((None, 7), (read_history(rows[:250]), 2)):
        suspect = explain(model, rows, scored, normal).suspects[0]
        assert (suspect.actual - suspect.expected)[-40:].mean() == pytest.approx(deviation, abs=0.2)
