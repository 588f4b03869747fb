"""What sets the monitor's sensitivity: settings, rounding, the sampling period and the alarm budget."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from plantmap.core import InputError
from plantmap.core.alarms import alarm_episodes
from tests.core.monitoring.conftest import add_step, find_alarms, simulate_timed_plant
from tests.support.simulated_plants import simulate_plant, train_with_som


@pytest.mark.parametrize("adaptive", [True, False])
def test_a_deviation_under_min_deviation_raises_no_alarm(adaptive):
    model = train_with_som(simulate_timed_plant(1000, 0), min_deviation={"TI-103": 3}, adaptive=adaptive)
    frame = add_step(add_step(simulate_timed_plant(400, 1), "TI-103", 2.5, 50, 150), "TI-103", -5, 200, 260)
    frame = add_step(frame, "TI-105", 2, 100, 140)
    assert [(tag, raised // 50) for tag, raised, _ in find_alarms(model.score(frame))] == [("TI-105", 2), ("TI-103", 4)]


def test_an_input_explains_other_tags_and_is_never_a_suspect():
    def add_weather(frame, offset):
        ambient = np.random.default_rng(len(frame)).normal(10, 2, len(frame)) + offset
        return frame.assign(ambient=ambient, **{"TI-100": frame["TI-100"] + 0.1 * ambient})

    model = train_with_som(add_weather(simulate_timed_plant(1000, 0), 0), inputs=["ambient"])
    scores = model.score(add_step(add_weather(simulate_timed_plant(300, 1), 20), "TI-105", 2, 200))
    assert [(tag, raised // 50) for tag, raised, _ in find_alarms(scores)] == [("TI-105", 4)]
    assert not (scores["suspects"] + scores["drift_tags"]).str.contains("ambient").any()


@pytest.mark.parametrize("choices", [{"inputs": ["TI-999"]}, {"min_deviation": {"TI-999": 1}}])
def test_an_unknown_tag_in_a_setting_is_refused(choices):
    with pytest.raises(InputError, match="TI-999"):
        train_with_som(simulate_plant(100, 0), **choices)


def test_coarsely_rounded_live_values_raise_no_alarm_and_hide_no_large_fault(model):
    frame = add_step(simulate_timed_plant(2000, 1), "TI-103", 8, 1950)
    alarms = alarm_episodes(model.score(frame.round(dict.fromkeys(model.tags, 0))))
    assert [(each.kind, each.tags[:6], each.raised // 50) for each in alarms.itertuples()] == [
        ("process", "TI-103", 39)
    ]


def test_autocorrelated_data_at_1_hz_raises_no_alarm_but_a_large_fault_alarms_at_once():
    frame = simulate_plant(50_000, 0)
    frame[:] = 50 + lfilter([np.sqrt(1 - 0.99**2)], [1, -0.99], frame - 50, axis=0)
    frame["time"] = pd.date_range("2024-01-01", periods=len(frame), freq="s")
    model = train_with_som(frame[:21_600])
    scores = model.score(add_step(frame, "TI-103", 6, 49_950)[21_600:])
    assert find_alarms(scores) == [("TI-103", 49_954 - 21_600, len(scores))]
    assert 0 < model.report.false_alarms_per_month <= 1


def test_transients_in_the_history_lengthen_the_delay_unless_the_budget_allows_them():
    def add_transients(frame):
        return frame.assign(**{"TI-103": frame["TI-103"] + 8 * (frame.index % 400 >= 391)})

    history, live = add_transients(simulate_timed_plant(4000, 0)), add_transients(simulate_timed_plant(1700, 1))
    strict, lenient = train_with_som(history), train_with_som(history, alarm_budget=100)
    assert [len(find_alarms(model.score(live))) for model in (strict, lenient)] == [0, 4]
    assert strict.report.false_alarms_per_month < 1
    assert lenient.report.false_alarms_per_month == pytest.approx(30 * 144 / 400, rel=0.25)


def simulate_independent_tags(row_count, correlation, period):
    noise = np.random.default_rng(0).normal(size=(2, row_count, 6))
    values = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise[0], axis=0) + 0.1 * noise[1]
    frame = pd.DataFrame(20 + values, columns=[f"AI-{number}" for number in range(6)])
    return frame.assign(time=pd.date_range("2024-01-01", periods=row_count, freq=period))


def test_a_short_step_alarms_on_a_tag_that_wanders_slowly():
    frame = simulate_independent_tags(12_000, 0.999, "min")
    frame.loc[::700, "AI-2"] += 4  # spikes, which are larger than the step
    size = 3 * np.sign(frame["AI-2"][11_000] - frame["AI-2"][:9000].mean())
    scores = train_with_som(frame[:9000]).score(add_step(frame, "AI-2", size, 11_000, 11_015)[9000:])
    assert [(tag, raised // 20) for tag, raised, _ in find_alarms(scores)] == [("AI-2", 100)]


def test_a_quiet_history_tightens_the_limits_if_it_is_long_enough_for_the_budget():
    frame = simulate_independent_tags(3000, 0.3, "h")
    frame["AI-0"] += np.clip(frame.index - 1500, 0, 1000) / 250  # drift, after which only the signals detect faults
    live = add_step(frame, "AI-3", 2.5, 2900, 2940)[1500:]
    alarms = [find_alarms(train_with_som(frame[:1500], alarm_budget=budget).score(live)) for budget in (1, 0.1)]
    assert [[(tag, raised // 40) for tag, raised, _ in each] for each in alarms] == [[("AI-3", 35)], []]


def test_the_first_reading_of_a_slow_tag_is_not_a_step():
    frame = simulate_independent_tags(9300, 0.999, "min")
    live = frame[9000:].assign(**{"AI-2": frame["AI-2"] - frame["AI-2"][9000] + frame["AI-2"][:9000].mean() + 3})
    assert find_alarms(train_with_som(frame[:9000]).score(live)) == []


def test_a_change_between_taught_modes_is_not_a_step():
    runs = [simulate_timed_plant(1500, 0), add_step(simulate_timed_plant(300, 2), "TI-103", 3, 0)]
    runs = [run.assign(label=label) for run, label in zip(runs, ("dry", "wet"), strict=True)]
    model = train_with_som(runs, modes=["dry", "wet"])
    scores = model.score(add_step(simulate_timed_plant(700, 1), "TI-103", 3, 100, 500))
    assert find_alarms(scores) == find_alarms(scores, "drift") == []
    assert list(scores["mode"][[50, 300, 650]]) == ["dry", "wet", "dry"]


def test_tightening_keeps_the_margin_over_the_range_of_the_modes():
    frame = add_step(simulate_independent_tags(3000, 0.3, "h"), "AI-3", 20, 2000)
    frame["label"] = np.where(frame.index < 2000, "dry", "wet")
    tight, default = (
        train_with_som(frame, modes=["dry", "wet"], alarm_budget=budget).monitor.signal_parameters
        for budget in (1, 0.1)
    )
    assert tight["level_factor"][3] == default["level_factor"][3] / 2
    assert tight["step_floor"][3] == default["step_floor"][3]
