"""The default monitor on history as plants have it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from plantmap.core import explain, read_history
from plantmap.core.diagnosis.cause import DISAGREE, OUTSIDE
from plantmap.core.simulators import SIMULATORS
from tests.core.model.conftest import Reactor
from tests.support.simulated_plants import add_bias, simulate_plant, train_with_som

pytestmark = pytest.mark.slow


def compute_flagged_fraction(model, data):
    return model.score(data)["abnormal"].fillna(1).mean()


def assert_specific_and_sensitive(model, change=lambda frame: frame):
    assert compute_flagged_fraction(model, change(simulate_plant(1000, 1))) < 0.015
    scores = model.score(change(add_bias(simulate_plant(300, 2), "TI-103", 0.5)))
    assert scores["suspects"].str.startswith("TI-103").mean() > 0.9


def test_clean_history_loses_no_rows():
    model = train_with_som(simulate_plant(600, 0))
    assert_specific_and_sensitive(model)
    assert (model.report.rows_set_aside, model.class_names) == (0, ("normal",))


@pytest.mark.parametrize("contamination", ["sentinels", "spikes", "shutdown", "fault", "gaps", "frozen"])
def test_contaminated_history_keeps_the_detector_sensitive(contamination):
    values, random = simulate_plant(600, 0), np.random.default_rng(0)
    match contamination:
        case "sentinels":
            values.iloc[[5, 200, 410], 3] = -9999, 1e30, -9999
        case "spikes":
            values += 30 * (random.random(values.shape) < 0.01)
        case "shutdown":
            values[300:324] = 0
        case "fault":
            values.loc[300:330, "TI-103"] += 2
        case "gaps":
            values = values.mask(random.random(values.shape) < 0.05)
        case "frozen":
            values.loc[200:400, "TI-103"] = 50.5
    model = train_with_som(values)
    assert_specific_and_sensitive(model)
    if contamination in ("shutdown", "fault"):
        assert "set aside" in str(model.report)


def test_constant_duplicate_and_on_off_tags():
    def add_degenerate_tags(frame):
        return frame.assign(
            constant=3.0,
            dead=np.nan,
            starts=np.arange(len(frame)) // 60 + len(frame),
            copy=frame["TI-100"],
            controller=np.where(np.arange(len(frame)) // 90 % 2, "AUTO", "MAN"),
            pump=(np.arange(len(frame)) // 70 % 2).astype(float),
        )

    model = train_with_som(add_degenerate_tags(simulate_plant(1000, 0)))
    assert_specific_and_sensitive(model, add_degenerate_tags)
    assert model.report.left_out == {
        "controller": "it holds words in place of numbers",
        "constant": "it never changes",
        "dead": "it has no good readings",
        "starts": "it only counts up",
    }
    assert (model.score(add_degenerate_tags(simulate_plant(300, 1)))["bad_tags"] == "").all()


@pytest.mark.parametrize("distance", [20, 500])
def test_a_second_operating_mode_is_found_named_and_watched(distance):
    offset = np.linspace(-1, 2, 8) * distance
    model = train_with_som([simulate_plant(800, 0), simulate_plant(200, 3) + offset])
    assert [name.split()[2] for name in model.class_names] in (["low", "high"], ["high", "low"])
    assert model.report.rows_set_aside == 0
    for mode, shift in zip(model.class_names, (0, offset), strict=True):
        assert_specific_and_sensitive(model, lambda frame, shift=shift: frame + shift)
        assert (model.score(simulate_plant(50, 4) + shift)["mode"] == mode).all()


def test_a_fault_along_the_line_between_two_modes_is_found():
    furnace = SIMULATORS["furnace"]
    model = train_with_som(furnace.record(1500, 0))
    assert len(model.class_names) == 2
    assert compute_flagged_fraction(model, furnace.record(3000, 1)) < 0.015
    assert compute_flagged_fraction(model, furnace.record(500, 2, next(iter(furnace.faults)))) > 0.9


def test_mode_transitions_seen_in_training_raise_no_alarm():
    def add_load(frame):
        load = np.interp(np.arange(len(frame)) % 1000, [450, 500, 950, 1000], [0, 1, 1, 0])
        return frame + 60 * np.outer(load, np.linspace(-1, 2, 8))

    assert_specific_and_sensitive(train_with_som(add_load(simulate_plant(3000, 0))), add_load)


def test_settling_after_a_mode_change_does_not_widen_limits():
    reactor = Reactor(seed=0)
    standard = reactor.advance(2000)
    reactor.set_mode("high throughput")
    model = train_with_som(Reactor.to_history(np.vstack([standard, reactor.advance(600)])))
    assert len(model.class_names) == 2
    assert compute_flagged_fraction(model, Reactor.record(1000, 1)) < 0.01
    for fault in ("feed too warm", "temperature sensor high", "leak"):
        assert model.score(Reactor.record(400, 2, fault))["abnormal"][100:].mean() > 0.9


def test_healthy_rows_are_kept_while_one_tag_is_lost():
    history = simulate_plant(1500, 0)
    history.loc[300:400, "TI-100"] = np.nan
    assert train_with_som(history).report.rows_set_aside == 0


def test_drift_after_an_upset_is_kept():
    history = simulate_plant(3000, 0)
    history["ambient"] = np.interp(history.index, [200, 1400], [10, 20]) + np.random.default_rng(0).normal(0, 0.5, 3000)
    history.loc[:60, "TI-101"] += 30
    assert 60 <= train_with_som(history).report.rows_set_aside < 100


@pytest.mark.parametrize("readings", [np.zeros(120), np.random.default_rng(0).uniform(-100, 200, 120)])
def test_a_sensor_failure_in_training_is_not_a_mode_and_is_still_detected(readings):
    history = simulate_plant(1000, 0) + 50
    history.loc[500:619, "TI-100"] = readings
    model, healthy = train_with_som(history), simulate_plant(300, 1) + 50
    assert len(model.class_names) == 1
    assert compute_flagged_fraction(model, healthy) < 0.02
    assert compute_flagged_fraction(model, add_bias(healthy, "TI-100", 1.5)) > 0.9
    dead = model.score(healthy.assign(**{"TI-100": 0.0})).iloc[-1]
    assert dead["abnormal"] or dead["bad_tags"] == "TI-100"


def test_the_report_warns_of_a_brief_fault_and_of_short_runs():
    brief = add_bias(simulate_plant(412, 0), "TI-101", 8, start=400).assign(label=["normal"] * 400 + ["bias"] * 12)
    assert "'bias' has only 12 rows" in str(train_with_som(brief).report)
    assert train_with_som(simulate_plant(900, 0).assign(run=np.arange(900) // 3)).report.history_is_short


def test_a_short_segment_labelled_as_a_mode_is_kept():
    rare = simulate_plant(60, 3) + 10
    history = [simulate_plant(2000, 0), simulate_plant(300, 5) - 30, rare.assign(label="high rate")]
    model = train_with_som(history, modes=["high rate"])
    assert len(model.class_names) == 3
    scores = model.score(simulate_plant(100, 4) + 10)
    assert (scores["state"] == "normal").mean() > 0.95
    assert set(scores["mode"]) == {"high rate"}


def test_short_history_is_called_short():
    assert train_with_som(simulate_plant(40, 0, tags=60)).report.history_is_short
    assert not train_with_som(simulate_plant(2000, 0)).report.history_is_short


def test_scores_return_to_normal_within_ten_rows(labelled_model):
    run = Reactor.record(400, seed=9)
    for size in (2, 200):
        values = run.values.copy()
        values[100:300, Reactor.tags.index("TF")] += size
        abnormal = labelled_model.score(replace(run, values=values))["abnormal"]
        assert abnormal[110:300].all()
        assert abnormal[310:].mean() < 0.05


def test_a_jump_in_a_drifting_tag_is_named():
    def add_drift(frame, seed):
        return frame.assign(ambient=np.cumsum(np.random.default_rng(seed).normal(size=len(frame))))

    history = add_drift(simulate_plant(600, 0), 0)
    model = train_with_som(history)
    frame = add_drift(simulate_plant(200, 1), 1)
    frame.loc[50:149, "ambient"] += 8 * history["ambient"].std()
    scores = model.score(frame)
    assert scores["suspects"][52:150].str.startswith("ambient").mean() > 0.9
    assert scores["abnormal"][160:].mean() < 0.1


def test_losing_any_two_tags_raises_no_alarm_and_hides_no_fault():
    model, healthy = train_with_som(simulate_plant(1000, 0)), simulate_plant(200, 1)
    others = [tag for tag in healthy if tag != "TI-103"]
    for at, first in enumerate(others):
        for second in others[:at]:
            lost = dict.fromkeys([second, first], np.nan)
            scores = model.score(healthy.assign(**lost))
            assert scores["abnormal"].mean() < 0.02
            assert set(scores["bad_tags"]) == {f"{second}|{first}"}
            assert compute_flagged_fraction(model, add_bias(healthy, "TI-103", 1.5).assign(**lost)) > 0.9


def test_frozen_is_judged_against_the_tags_own_history():
    def add_analyser(frame):
        return frame.assign(analyser=np.repeat(np.random.default_rng(len(frame)).normal(size=len(frame) // 20), 20))

    model = train_with_som(add_analyser(simulate_plant(2000, 0)))
    frame = add_analyser(simulate_plant(200, 1))
    frame.loc[100:, "TI-102"] = frame.loc[100, "TI-102"]
    scores = model.score(frame)
    assert set(scores["bad_tags"][:100]) == {""}
    assert set(scores["bad_tags"][110:]) == {"TI-102"}
    assert not scores["abnormal"][100:].any()


def test_a_tag_stuck_far_from_its_range_is_bad_and_not_abnormal():
    frame = simulate_plant(100, 1)
    frame.loc[20:, "TI-102"] = 0.0
    last = train_with_som(simulate_plant(600, 0)).score(frame).iloc[-1]
    assert (last["abnormal"], last["bad_tags"]) == (0, "TI-102")


def test_too_little_data_is_never_normal():
    model, frame = train_with_som(simulate_plant(600, 0)), simulate_plant(100, 1)
    frame.iloc[20:30, :5] = np.nan
    frame.iloc[50:] = frame.iloc[50]
    scores = model.score(frame)
    unscored = pd.concat([scores[20:30], scores[60:]])
    assert set(unscored["state"]) == {"no data"}
    assert unscored[["abnormal", "index", "x", "confidence"]].isna().all(axis=None)


def test_explain_distinguishes_a_new_operating_point_from_inconsistent_tags():
    model, frame = train_with_som(simulate_plant(1000, 0, sources=1)), simulate_plant(60, 1, sources=1)
    moved = frame + 8 * (simulate_plant(1000, 0, sources=1).cov()["TI-100"] / frame["TI-100"].std())
    assert explain(model, read_history(moved)).cause == OUTSIDE

    explanation = explain(model, read_history(frame.assign(**{"TI-103": frame["TI-103"] + 5})))
    assert explanation.cause == DISAGREE
    assert explanation.sentence.startswith("TI-103 is") and explanation.sentence.endswith("above expected.")
    assert np.mean(explanation.suspects[0].actual - explanation.suspects[0].expected) == pytest.approx(5, abs=0.1)


def test_a_named_mode_that_falls_into_two_keeps_its_name_in_both():
    low, middle, high = (simulate_plant(600, seed) + 40 * seed for seed in range(3))
    named = [each.assign(label="high rate") for each in (middle, high)]
    model = train_with_som([low.assign(label="normal"), *named], modes=["high rate"])
    assert [name.partition(" (")[0] for name in model.class_names] == ["normal", "high rate", "high rate"]
    assert len(set(model.class_names)) == 3


@pytest.mark.parametrize(
    ("level", "drift", "drift_rows"),
    [(0, 8, 20), (0, -8, 2000), (3, -6, 20), (8, 0, 0)],
    ids=["short drift", "long drift", "drift towards the mean", "stream that starts at an offset"],
)
def test_a_step_back_to_an_earlier_level_is_not_a_level_shift(level, drift, drift_rows):
    history = simulate_plant(600, 0).assign(ambient=np.cumsum(np.random.default_rng(0).normal(size=600)))
    model, frame = train_with_som(history), simulate_plant(3000, 1)
    offsets = np.full(3000, float(level))
    offsets[2500 - drift_rows : 2500] += np.linspace(0, drift, drift_rows)
    offsets[2500:] = level if drift else 0
    noise = np.random.default_rng(1).normal(size=3000)
    frame["ambient"] = history["ambient"].mean() + offsets * history["ambient"].std() + noise
    assert model.score(frame)["abnormal"][2520:].mean() < 0.02
