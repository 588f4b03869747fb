"""A standing alarm or a failed sensor masks nothing."""

import io

import numpy as np
import pandas as pd
import pytest

from plantmap.core.alarms import AlarmRules, alarm_episodes
from tests.core.monitoring.conftest import add_step, find_alarms, simulate_timed_plant
from tests.support.simulated_plants import simulate_plant, train_with_som


@pytest.fixture(scope="module")
def two_faults():
    return add_step(add_step(simulate_timed_plant(300, 1), "TI-101", 50, 20, 150), "TI-105", 2, 80, 120)


def test_a_small_fault_under_a_large_one_has_its_own_alarm(model, two_faults):
    first, second = find_alarms(model.score(two_faults))
    assert first[:2] == ("TI-101", 24)
    assert second[0] == "TI-105" and 84 <= second[1] <= 90
    assert 120 < second[2] < 140 and 150 < first[2] < 170


@pytest.mark.parametrize(("tag", "size"), [("TI-105", 6), ("TI-101", 30)])
def test_a_step_soon_after_an_alarm_raises_its_own(model, tag, size):
    frame = add_step(add_step(simulate_timed_plant(80, 1), "TI-101", 6, 20), tag, size, 50)
    assert [(lead, raised // 10) for lead, raised, _ in find_alarms(model.score(frame))] == [("TI-101", 2), (tag, 5)]


def test_the_older_alarm_clears_while_the_newer_stands(model):
    frame = add_step(add_step(simulate_timed_plant(220, 1), "TI-101", 5, 20, 120), "TI-105", 5, 80)
    first, second = find_alarms(model.score(frame))
    assert first[0] == "TI-101" and 120 < first[2] < 140
    assert (second[0], second[2]) == ("TI-105", 220)


@pytest.mark.parametrize("detector", ["dynamic", "pca", "partitioned", "kpls", "multimode"])
def test_a_fixed_model_with_any_detector_finds_a_second_fault(detector):
    quality = ["TI-107"] if detector == "kpls" else []
    model = train_with_som(simulate_plant(600, 0), detector=detector, quality=quality, adaptive=False)
    frame = add_step(add_step(simulate_plant(200, 1), "TI-101", 8, 20), "TI-105", 8, 120)
    first, second = find_alarms(model.score(frame))
    assert 20 <= first[1] < 30
    assert second[0] == "TI-105" and 120 <= second[1] < 130


@pytest.mark.parametrize(("factor", "alarm_count"), [(1.5, 1), (4, 2)])
def test_only_a_severalfold_worsening_raises_a_further_alarm(model, factor, alarm_count):
    frame = add_step(add_step(simulate_timed_plant(150, 1), "TI-101", 2, 20), "TI-101", 2 * (factor - 1), 90)
    alarms = find_alarms(model.score(frame))
    assert [tag for tag, _, _ in alarms] == ["TI-101"] * alarm_count
    assert all(90 < raised < 105 for _, raised, _ in alarms[1:])


def test_a_dead_transmitter_is_a_sensor_alarm_and_later_faults_still_alarm(model):
    frame = simulate_timed_plant(1100, 1)
    frame.loc[30:, "TI-100"] = 0.0
    faults = [(f"TI-{101 + index % 7}", 100 + 100 * index) for index in range(10)]
    for tag, start in faults:
        frame = add_step(frame, tag, 3, start, start + 30)
    scores = model.score(frame)
    assert [(tag, raised // 10 * 10) for tag, raised, _ in find_alarms(scores)] == faults
    assert find_alarms(scores, "sensor") == [("TI-100", 40, 1100)]


def test_priority_follows_severity(model):
    frame = add_step(add_step(simulate_timed_plant(200, 1), "TI-101", 0.4, 20, 60), "TI-101", 5, 120, 160)
    assert list(alarm_episodes(model.score(frame))["priority"]) == ["medium", "high"]


@pytest.mark.parametrize("rules", [None, AlarmRules(on_delay=10, off_delay=3)])
def test_scores_from_a_csv_file_give_the_same_alarms(model, two_faults, rules):
    scores = model.score(two_faults)
    expected = alarm_episodes(scores, rules)
    assert len(expected) == 2 and expected["raised"][0] == (24 if rules is None else 29)
    pd.testing.assert_frame_equal(alarm_episodes(pd.read_csv(io.StringIO(scores.to_csv())), rules), expected)


def test_a_stop_is_not_lost_data(model):
    frame = simulate_timed_plant(100, 1)
    frame.iloc[30:, :7] = 0.0
    scores = model.score(frame)
    assert set(scores["state"][30:]) == {"unknown"}
    assert list(alarm_episodes(scores)["kind"]) == ["process"]


def test_training_proposes_a_shutdown_rule_that_marks_the_stops():
    frame = simulate_timed_plant(1500, 0)
    is_stopped = (frame.index % 500 >= 440) & (frame.index < 1400)
    frame.loc[is_stopped, ["TI-100", "TI-101", "TI-102"]] = [0.0, 12.0, 20.0]
    rule = train_with_som(frame).report.proposed_shutdown
    assert (rule.tag, rule.below) == ("TI-100", pytest.approx(5.2, abs=0.2))
    scores = train_with_som(frame, shutdown=rule).score(frame)
    np.testing.assert_array_equal(scores["state"] == "shut down", is_stopped)


def test_a_sensor_that_reads_zero_alone_is_not_proposed_as_a_stop():
    frame = simulate_timed_plant(600, 0)
    frame.loc[300:360, "TI-100"] = 0.0
    assert train_with_som(frame).report.proposed_shutdown is None


@pytest.mark.parametrize("tags", [["TI-100", "TI-104"], ["TI-101", "TI-103"]])
@pytest.mark.parametrize("gap", [(10, 100), (60, 110), (60, 220)])
def test_a_gap_in_other_tags_or_the_faulty_one_raises_no_second_alarm(model, tags, gap):
    frame = add_step(simulate_timed_plant(220, 1), "TI-101", 10, 20)
    frame.loc[slice(*gap), tags] = np.nan
    assert len(find_alarms(model.score(frame))) == 1
