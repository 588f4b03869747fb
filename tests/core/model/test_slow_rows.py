"""Rows that arrive more than five model periods apart are still monitored."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from plantmap.core import explain
from tests.core.model.conftest import Reactor
from tests.support.simulated_plants import add_bias, simulate_plant, train_with_som

pytestmark = pytest.mark.slow


def record_slow_rows(model, fault=None, step_periods=(10,)):
    """Return every tenth row of a reactor run, with time steps that cycle through `step_periods`."""
    history = Reactor.record(2000, seed=5, fault=fault, fault_from=0)[::10]
    offsets = pd.to_timedelta(np.cumsum(np.resize(step_periods, len(history))) * model.period, unit="s")
    return replace(history, values=history.values.copy(), times=history.times[0] + offsets)


def test_healthy_slow_rows_are_normal(labelled_model):
    assert labelled_model.stream().score(record_slow_rows(labelled_model))["abnormal"].mean() < 0.02


def test_a_taught_fault_is_classified_in_slow_rows(labelled_model):
    scores = labelled_model.stream().score(record_slow_rows(labelled_model, "fouling"))
    assert (scores["state"][50:] == "fouling").mean() > 0.9


@pytest.mark.parametrize("step_periods", [(10,), (1, 1, 60)])
def test_frozen_tags_are_detected_in_slow_rows(labelled_model, step_periods):
    history = record_slow_rows(labelled_model, step_periods=step_periods)
    history.values[100:] = history.values[100]
    assert set(labelled_model.stream().score(history)["state"][130:]) == {"no data"}
    assert explain(labelled_model, history).state == "no data"


def test_slow_rows_score_the_same_alone_in_a_block_and_after_a_restore(labelled_model):
    history = record_slow_rows(labelled_model, "fouling", step_periods=[1] * 12 + [10] * 12 + [500])[:60]
    saved, rows = None, []
    for row in history.to_frame().to_dict("records"):
        stream = labelled_model.stream(saved)
        rows.append(stream.step(row, row["time"]))
        saved = stream.save()
    actual = pd.DataFrame(rows).astype({"abnormal": "Int64"})
    pd.testing.assert_frame_equal(
        actual, labelled_model.stream().score(history), check_dtype=False, rtol=1e-8, atol=1e-8
    )


def test_a_gap_that_is_long_for_the_observed_cadence_starts_a_new_run(labelled_model):
    history = record_slow_rows(labelled_model, "fouling", step_periods=[10] * 100 + [500])
    continued, restarted = labelled_model.stream().score(history), labelled_model.stream().score(history[100:])
    assert continued["confidence"][100] == pytest.approx(restarted["confidence"][0])


def test_a_fault_that_only_running_averages_detect_is_flagged_in_slow_rows():
    def add_times(frame, step):
        return frame.assign(time=pd.date_range("2024-01-01", periods=len(frame), freq=step))

    model = train_with_som(add_times(simulate_plant(1000, 0), "1s"))
    scores = model.stream().score(add_times(add_bias(simulate_plant(200, 1), "TI-103", 0.5), "10s"))
    assert scores["abnormal"][50:].mean() > 0.9
