"""Drift, shifts, and an engineer's changes to the current baseline."""

import numpy as np
import pandas as pd
import pytest

from plantmap.core import InputError
from plantmap.core.simulators.compressor import Compressor
from tests.core.monitoring.conftest import HOLD_ROWS, add_step, find_alarms, simulate_timed_plant
from tests.support.simulated_plants import train_with_som


def add_ramp(frame, tag, size):
    return frame.assign(**{tag: frame[tag] + np.linspace(0, size, len(frame))})


def test_slow_drift_opens_an_advisory_that_names_the_tag_and_its_offset(model):
    stream = model.stream()
    scores = stream.score(add_ramp(simulate_timed_plant(8000, 1), "TI-103", 3))
    assert find_alarms(scores) == []
    assert scores["abnormal"].mean() < 0.01
    assert set(scores["drift_tags"][:100]) == {""} and set(scores["drift_tags"][2000:]) == {"TI-103"}
    (drift,) = stream.get_drift()
    assert (drift.tag, drift.offset, drift.is_shifted) == ("TI-103", pytest.approx(3, abs=0.15), False)


def test_a_fault_after_drift_is_measured_from_the_current_baseline(model):
    frame = add_step(add_ramp(simulate_timed_plant(8000, 1), "TI-103", 3), "TI-105", 1, 7900)
    result = model.stream().score_with_bands(frame)
    ((tag, raised, _),) = find_alarms(result.scores)
    assert tag == "TI-105" and 7900 < raised < 7925
    errors = frame[list(model.monitored)] - result.expected
    assert errors["TI-103"][7700:7900].mean() == pytest.approx(0, abs=0.1)
    assert errors["TI-105"][7900:].mean() == pytest.approx(1, abs=0.1)
    is_above = frame["TI-105"] > result.upper["TI-105"]
    assert not is_above[7700:7900].any() and is_above[7900:].mean() > 0.9


def test_a_fixed_model_keeps_its_alarm_and_has_no_baseline_to_change():
    model = train_with_som(simulate_timed_plant(600, 0), adaptive=False)
    scores = model.score(add_step(simulate_timed_plant(600, 1), "TI-103", 3, 50))
    assert find_alarms(scores) == [("TI-103", 54, 600)]
    assert set(scores["drift_tags"]) == {""}
    with pytest.raises(InputError, match="adaptive=False"):
        model.stream().accept_shift()


@pytest.mark.parametrize("size", [0.35, 3, 100])
def test_a_step_becomes_shifted_after_a_day_and_normal_when_it_returns(model, size):
    scores = model.score(add_step(simulate_timed_plant(1200, 1), "TI-103", size, 100, 1000))
    ((tag, raised, cleared),) = find_alarms(scores)
    assert tag == "TI-103" and cleared - raised in (HOLD_ROWS - 1, HOLD_ROWS)
    assert (scores["state"][cleared:1000] == "shifted").mean() > 0.99 and "normal" not in set(scores["state"][120:1000])
    assert set(scores["drift_tags"][cleared:1000]) == {"TI-103"}
    ((_, advised, withdrawn),) = find_alarms(scores, "drift")
    assert advised == cleared and 1000 < withdrawn < 1040
    assert (scores["state"][1040:] == "normal").mean() > 0.98


def test_a_growing_fault_never_expires(model):
    scores = model.score(add_step(add_ramp(simulate_timed_plant(2000, 1), "TI-103", 20), "TI-103", 2, 0))
    assert set(scores["state"][5:]) == {"unknown"}
    assert find_alarms(scores)[0][2] == 2000


@pytest.mark.parametrize("period_rows", [2.5, 30])
def test_an_oscillation_never_expires(model, period_rows):
    frame = simulate_timed_plant(600, 1)
    frame["TI-103"] += np.sin(2 * np.pi * frame.index / period_rows)
    scores = model.score(frame)
    assert [cleared for _, _, cleared in find_alarms(scores)] == [600]
    assert (scores["state"] == "unknown").mean() > 0.95


def test_a_taught_fault_never_expires_and_another_raises_its_own_alarm():
    history = add_step(add_step(simulate_timed_plant(1400, 0), "TI-101", 3, 1000, 1200), "TI-105", 3, 1200)
    model = train_with_som(history.assign(label=["normal"] * 1000 + ["fouling"] * 200 + ["leak"] * 200))
    scores = model.score(add_step(add_step(simulate_timed_plant(900, 1), "TI-101", 3, 50, 800), "TI-105", 3, 800))
    assert (scores["state"][60:800] == "fouling").all()
    first, second = find_alarms(scores)
    assert first[0] == "TI-101" and first[2] > 800
    assert second[0] == "TI-105" and 800 < second[1] < 820


def test_accepting_a_shift_makes_it_normal_until_that_is_undone(model):
    frame = add_step(add_step(simulate_timed_plant(600, 1), "TI-103", 3, 50), "TI-105", 2, 400, 430)
    stream = model.stream()
    assert stream.score(frame[:300])["state"].iloc[-1] == "shifted"
    (drift,) = stream.get_drift()
    assert (drift.tag, drift.offset, drift.is_shifted) == ("TI-103", pytest.approx(3, abs=0.1), True)

    snapshot = stream.accept_shift()
    scores = stream.score(frame[300:500])
    assert set(scores["state"][:100]) == {"normal"} and set(scores["drift_tags"]) == {""}
    assert [tag for tag, _, _ in find_alarms(scores)] == ["TI-105"]

    stream.undo_baseline_change(snapshot)
    scores = stream.score(frame[500:])
    assert set(scores["state"]) == {"shifted"} and set(scores["drift_tags"]) == {"TI-103"}


def test_relearning_a_tag_ends_its_alarm_while_the_others_stay_watched(model):
    frame = add_step(add_step(simulate_timed_plant(400, 1), "TI-103", 5, 20), "TI-105", 3, 110, 140)
    stream = model.stream()
    before = stream.score(frame[:80])
    snapshot = stream.relearn_tags(["TI-103"])
    scores = pd.concat([before, stream.score(frame[80:300])], ignore_index=True)
    first, second = find_alarms(scores)
    assert first[0] == "TI-103" and 80 < first[2] < 100
    assert second[0] == "TI-105" and 110 < second[1] < 120
    assert set(scores["state"][170:]) == {"normal"} and set(scores["drift_tags"]) == {""}

    stream.undo_baseline_change(snapshot)
    assert [tag for tag, _, _ in find_alarms(stream.score(frame[300:]))] == ["TI-103"]
    with pytest.raises(InputError, match="TI-999"):
        stream.relearn_tags(["TI-999"])


def test_a_row_scores_the_same_alone_in_a_block_and_after_a_restart(model):
    frame = add_step(add_step(simulate_timed_plant(420, 1), "TI-103", 3, 20, 380), "TI-105", 3, 90, 130)
    frame.loc[200:230, "TI-101"] = np.nan
    expected, stream, parts = model.score(frame), model.stream(), []
    assert {"normal", "unknown", "shifted"} == set(expected["state"])
    for start in range(0, len(frame), 21):
        stream = model.stream(stream.save())
        sample = frame.iloc[start]
        parts += [
            pd.DataFrame([stream.step(sample.drop("time"), sample["time"])]),
            stream.score(frame[start + 1 : start + 21]),
        ]
    actual = pd.concat(parts, ignore_index=True)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-8, atol=1e-8)


def test_a_repair_that_undoes_drift_raises_no_alarm_and_ends_the_advisory(model):
    frame = simulate_timed_plant(6000, 1)
    frame.loc[:4999, "TI-103"] += np.linspace(0, 2, 5000)
    scores = model.score(frame)
    assert find_alarms(scores) == []
    ((tag, _, withdrawn),) = find_alarms(scores, "drift")
    assert tag == "TI-103" and 5000 < withdrawn < 5000 + 3 * HOLD_ROWS


def test_an_untaught_failure_over_ten_days_raises_an_alarm_after_months_of_ageing():
    model = train_with_som(Compressor.training_history()[0])
    scores = model.score(Compressor.record(4240, 1, "bearing failing", fault_from=4000))
    tag, raised, _ = next(alarm for alarm in find_alarms(scores) if alarm[1] > 4000)
    assert tag in ("VI-107", "TI-106") and raised < 4100
