"""Calculated tags, limit rules, text states and constant tags."""

import numpy as np
import pandas as pd
import pytest

from plantmap.core import InputError, load
from plantmap.core.alarms import alarm_episodes
from plantmap.core.evaluation.backtest import run_backtest
from plantmap.core.preprocessing.expressions import Expression
from tests.support.simulated_plants import simulate_plant, train_with_som

NAN = np.nan
COLUMNS = {"TI-101": np.array([1, 4, NAN]), "TI-1": np.array([2.0, 0, 5]), "Feed (kg/h)": np.array([3.0, 3, 0])}
SETTINGS = {
    "calculated_tags": {"Imbalance": "Phase2 - Phase1", "Stopped": 'Motor == "stopped"'},
    "limit_rules": {"Phases apart": "Imbalance over 20 for 30 min", "Hot": "Phase2 > 90 and not Stopped for 3 rows"},
    "shutdown": {"tag": "Stopped", "above": 0.5},
}


def simulate_motor(row_count, seed):
    frame = simulate_plant(row_count, seed, tags=4, sources=2)
    phase, noise = np.random.default_rng(seed).normal(size=(2, row_count))
    times = pd.date_range("2024-03-01", periods=row_count, freq="10min")
    return frame.assign(time=times, Phase1=60 + phase, Phase2=60 + phase + 0.3 * noise, Motor="Running", Bypass=0.0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    history = simulate_motor(500, 0)
    history.loc[100:119, "Motor"] = "Stopped"
    train_with_som(history, **SETTINGS).save(path := tmp_path_factory.mktemp("model") / "motor.plantmap")
    return load(path)


@pytest.fixture(scope="module")
def live_rows():
    frame = simulate_motor(200, 1)
    frame.loc[20:22, "Phase2"] += 25  # for 20 minutes
    frame.loc[50:69, "Phase2"] += 25
    frame.loc[60:69, "Phase2"] += 10
    frame.loc[56, "Phase1"] = NAN
    frame.loc[100:104, "Phase2"] = 32767  # a historian's code for no value
    frame.loc[[*range(120, 125), 130, 150], "Bypass"] = 1
    frame.loc[122, "Bypass"] = NAN
    frame.loc[170:179, "Motor"] = "STOPPED "
    return frame


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("TI-101 - TI-1", [-1, 4, NAN]),
        ("TI-101-TI-1*2", [-3, 4, NAN]),
        ("`Feed (kg/h)` / TI-1", [1.5, NAN, 0]),
        ("max(Feed (kg/h), TI-1) ** 2", [9, 9, 25]),
        ("TI-101 over 2", [0, 1, NAN]),
        ("TI-101 > 2 or TI-1 > 4", [0, 1, 1]),
        ("TI-101 > 2 and TI-1 < 4", [0, 1, 0]),
        ("not TI-101 under 2", [0, 1, NAN]),
        ("9 ** 9 ** 9 ** 9", [NAN] * 3),
    ],
)
def test_expression_values(text, expected):
    np.testing.assert_array_equal(Expression(text, COLUMNS).evaluate(COLUMNS, 3), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("TI-102 + 1", "'TI', which is not a tag"),
        ("`TI-102`", "'TI-102', which is not a tag"),
        ("1 < TI-1 < 2", "chains comparisons"),
        ("TI-1 == 'Bad'", "missing value"),
        ("TI-1 +" * 100, "500 characters"),
        ("open('file')", "'open', which is not a tag"),
        *((text, "not a valid") for text in ("TI-1.real", "[1][0]", "abs(1, TI-1)", "TI-1 = 2", "abs", "", "1 % 2")),
    ],
)
def test_invalid_expressions_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        Expression(text, COLUMNS)


def test_rules_raise_their_own_alarms_after_their_durations(model, live_rows):
    scores = model.score(live_rows)
    assert np.flatnonzero(scores["limits"].str.contains("Phases apart")).tolist() == list(range(53, 70))
    assert np.flatnonzero(scores["limits"].str.contains("Hot")).tolist() == list(range(62, 70))
    alarms = alarm_episodes(scores).query("kind == 'limit'")
    assert alarms[["state", "raised", "cleared"]].to_numpy().tolist() == [["Phases apart", 53, 84], ["Hot", 62, 84]]


def test_a_backtest_raises_the_same_limit_and_change_alarms(model, live_rows):
    alarms = [(alarm.kind, alarm.raised) for alarm in run_backtest(model, live_rows).alarms]
    assert [alarm for alarm in alarms if alarm[0] in ("limit", "change")] == [
        ("limit", 53),
        ("limit", 62),
        ("change", 120),
        ("change", 150),
    ]


def test_a_calculated_tag_is_monitored_and_a_text_state_shuts_the_unit_down(model, live_rows):
    scores = model.score(live_rows)
    assert "Imbalance" in model.monitored and "Imbalance" not in model.source_tags
    assert "Imbalance" in scores["suspects"][52] and "Imbalance" in scores["bad_tags"][102]
    assert np.flatnonzero(scores["state"] == "shut down").tolist() == list(range(170, 180))


def test_a_constant_tag_reports_every_change_and_its_alarm_has_an_off_delay(model, live_rows):
    scores = model.score(live_rows)
    assert np.flatnonzero(scores["changed_tags"] == "Bypass").tolist() == [*range(120, 125), 130, 150]
    alarms = alarm_episodes(scores).query("kind == 'change'")
    expected = [["Bypass", "low", 120, 145], ["Bypass", "low", 150, 165]]
    assert alarms[["tags", "priority", "raised", "cleared"]].to_numpy().tolist() == expected


def test_single_samples_and_restored_streams_give_the_same_results(model, live_rows):
    stream, results = model.stream(), []
    for row, sample in enumerate(live_rows.to_dict("records")):
        stream = model.stream(stream.save()) if row in (52, 122, 130) else stream
        results.append(stream.step(sample, time=sample["time"]))
    columns = ["state", "limits", "changed_tags", "suspects"]
    assert pd.DataFrame(results)[columns].to_numpy().tolist() == model.score(live_rows)[columns].to_numpy().tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"calculated_tags": {"Phase1": "Phase2"}}, "has the name of a tag"),
        ({"limit_rules": {"Hot": "Phase2 > 90 for 2 weeks"}}, "s, min, h, d or rows"),
        ({"limit_rules": {"Hot": "Motor == Running"}}, "needs quotes"),
    ],
)
def test_invalid_settings_are_refused_before_training(settings, message):
    with pytest.raises(InputError, match=message):
        train_with_som(simulate_motor(50, 0), **settings)
