from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from plantmap.core.detectors.multimode.mixture_modes import NOISE, find_mixture_modes
from plantmap.core.simulators.furnace import Furnace
from tests.support.simulated_plants import train_with_som

TRUE_MODES = Furnace.scheduled_modes(1500)


def record_furnace(rows, seed, fault=None, fault_from=0):
    return pd.DataFrame(Furnace.record(rows, seed, fault, fault_from).values, columns=Furnace.tags)


@pytest.fixture(scope="module")
def model():
    return train_with_som(record_furnace(1500, 0), detector="multimode")


def test_the_mixture_finds_modes_and_leaves_out_a_burst():
    values = record_furnace(1500, 0).to_numpy(copy=True)
    values[200:210] = values[1000:1010]
    modes = find_mixture_modes((values - values.mean(axis=0)) / values.std(axis=0), seed=0)
    assert (modes[200:210] == NOISE).all()
    assert (modes == TRUE_MODES).mean() > 0.95


def test_a_slow_drift_is_not_cut_into_modes():
    z = np.linspace(-2, 2, 1000)[:, None] + 0.01 * np.random.default_rng(0).normal(size=(1000, 3))
    assert not find_mixture_modes(z, seed=0).any()


def test_a_change_of_mode_is_a_transition_and_no_fault(model):
    scores, (low, high) = model.score(record_furnace(1500, 1)), model.detector.mode_names
    assert (scores["mode"][:629] == low).all()
    assert (scores["mode"][629:] == high).all()
    assert (scores["transition"][600:629] == high).all()
    assert (scores["transition"].drop(range(600, 629)) == "").mean() > 0.99
    assert scores["abnormal"][600:630].sum() <= 1
    assert scores["abnormal"].mean() < 0.02


def test_a_pending_switch_survives_blocks_and_restarts(model):
    frame, saved, parts = record_furnace(700, 1), None, []
    for rows in np.split(np.arange(700), [599, 600, 601, 615, 629, 630]):
        stream = model.stream(saved)
        parts.append(stream.score(frame.iloc[rows]))
        saved = stream.save()
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), model.score(frame))


def test_a_stream_starts_in_its_likeliest_mode(model):
    first = model.stream().step(record_furnace(1000, 1).iloc[-1].to_dict())
    assert (first["mode"], first["transition"], first["abnormal"]) == (model.detector.mode_names[1], "", 0)


def test_a_fault_that_makes_another_mode_likelier_is_no_switch(model):
    frame = record_furnace(300, 2)
    frame.loc[100:, "T"] += 400
    scores = model.score(frame)
    assert scores["abnormal"][100:].all()
    assert set(scores["mode"]) == {model.detector.mode_names[0]}
    assert set(scores["transition"][100:]) == {""}


@pytest.mark.parametrize(("fault", "tag"), [("running hot", "T"), ("electrode 1 current high", "I1")])
def test_a_fault_within_a_mode_is_found(model, fault, tag):
    scores = model.score(record_furnace(500, 3, fault, 300))[300:]
    assert scores["abnormal"].mean() > 0.8
    assert scores["suspects"].str.contains(tag).mean() > 0.8


@pytest.mark.parametrize("tag", Furnace.tags)
def test_a_lost_tag_neither_alarms_nor_confuses_the_modes(model, tag):
    scores = model.score(record_furnace(1500, 4).assign(**{tag: np.nan}))
    assert scores["abnormal"].mean() < 0.03
    assert (scores["mode"] == np.array(model.detector.mode_names)[TRUE_MODES]).mean() > 0.95


def test_labelled_modes_keep_their_names_and_quality_tags_are_optional():
    history = replace(Furnace.record(1500, 0), labels=np.array(Furnace.modes, dtype=object)[TRUE_MODES])
    model = train_with_som(history, detector="multimode", modes=Furnace.modes, quality=["T"])
    scores = model.score(Furnace.record(1500, 1))
    assert scores["mode"].iloc[[0, -1]].tolist() == list(Furnace.modes)
    assert (scores["t2_common"] <= scores["t2_common_limit"]).mean() > 0.98
