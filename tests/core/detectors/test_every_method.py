"""One suite for every detector, map and projection: a new one is tested as soon as it is registered."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from plantmap.core import load, train
from plantmap.core.detectors import DETECTORS
from plantmap.core.maps import MAPS
from plantmap.core.projections import PROJECTIONS
from plantmap.core.simulators.furnace import Furnace
from tests.support.simulated_plants import add_bias, simulate_plant, train_with_som

pytestmark = pytest.mark.slow

CHOICES = [
    *(("detector", name) for name in DETECTORS),
    *(("map", name) for name in MAPS),
    *(("projection", name) for name in PROJECTIONS),
]
every_detector = pytest.mark.parametrize("detector", DETECTORS)


@cache
def train_model(setting, name):
    runs = [simulate_plant(800, 0).assign(label="normal")]
    if setting != "detector":
        runs += [
            add_bias(simulate_plant(120, seed), tag, 4).assign(label=tag)
            for seed, tag in enumerate(["TI-101", "TI-105"], 1)
        ]
    runs = [run.assign(constant=7.0) for run in runs]
    return (train if setting == "map" else train_with_som)(runs, **{setting: name})


@pytest.fixture(params=CHOICES, ids="=".join)
def model(request):
    return train_model(*request.param)


def build_mixed_rows():
    """Healthy rows, a fault, lost tags and an outage."""
    frame = add_bias(simulate_plant(90, 5), "TI-103", 5, start=50).assign(constant=7.0)
    frame.loc[20:29, "TI-101"] = frame.loc[25:60, "TI-106"] = np.nan
    frame.loc[70:72] = np.nan
    return frame


def assert_same(scores, expected):
    pd.testing.assert_frame_equal(scores.reset_index(drop=True), expected, check_dtype=False, rtol=1e-5, atol=1e-7)


def test_stream_equals_batch(model):
    frame, stream = build_mixed_rows(), model.stream()
    steps = pd.DataFrame([stream.step(row) for row in frame.to_dict("records")])
    assert_same(steps.astype({"abnormal": "Int64"}), model.score(frame))


def test_stream_continues_after_a_restore(model):
    frame, stream = build_mixed_rows(), model.stream()
    first = stream.score(frame[:55])
    assert_same(pd.concat([first, model.stream(stream.save()).score(frame[55:])]), model.score(frame))


def test_save_and_load(model, tmp_path):
    model.save(tmp_path / "unit.plantmap")
    assert_same(load(tmp_path / "unit.plantmap").score(build_mixed_rows()), model.score(build_mixed_rows()))


def test_false_alarms_are_near_the_chosen_rate(model):
    assert model.score(simulate_plant(4000, 6).assign(constant=7.0))["abnormal"].mean() < 0.02


def test_a_missing_tag_is_reported_and_raises_no_alarm(model):
    for tag in ("TI-100", "TI-103", "TI-105"):
        scores = model.score(simulate_plant(500, 7).assign(constant=7.0, **{tag: np.nan}))
        assert (scores["bad_tags"] == tag).all()
        assert scores["abnormal"].mean() < 0.03
        assert np.isfinite(scores[["index", "x", "y", "t2", "spe"]].to_numpy()).all()


def test_a_constant_tag_is_excluded(model):
    assert "constant" in model.tags
    assert "constant" not in model.monitored


@every_detector
def test_a_biased_sensor_is_flagged_and_named_even_with_another_lost(detector):
    frame = add_bias(simulate_plant(200, 8), "TI-103", 4).assign(constant=7.0, **{"TI-100": np.nan})
    scores = train_model("detector", detector).score(frame)
    assert scores["abnormal"].mean() > 0.95
    assert scores["suspects"].str.startswith("TI-103").mean() > 0.9


@every_detector
def test_the_false_alarm_rate_is_a_real_setting(detector):
    strict, loose = (
        train_with_som(simulate_plant(2000, 0), detector=detector, false_alarm_rate=rate, adaptive=False)
        .score(simulate_plant(3000, 9))["abnormal"]
        .mean()
        for rate in (0.01, 0.1)
    )
    # The rate is a ceiling: limits err towards quiet.
    assert max(3 * strict, 0.005) < loose < 0.12


@every_detector
@pytest.mark.parametrize(("rows", "tags"), [(300, 1), (300, 2), (30, 6), (40, 60)])
def test_degenerate_shapes(detector, rows, tags):
    model = train_with_som(simulate_plant(rows, 0, tags), detector=detector)
    assert model.score(simulate_plant(500, 1, tags))["abnormal"].mean() < 0.05
    assert model.score(add_bias(simulate_plant(50, 2, tags), "TI-100", 30))["abnormal"].mean() > 0.9


@every_detector
def test_duplicate_tags(detector):
    def add_duplicate_tag(frame):
        return frame.assign(copy=frame["TI-100"])

    model = train_with_som(add_duplicate_tag(simulate_plant(400, 0)), detector=detector)
    healthy = add_duplicate_tag(simulate_plant(500, 1))
    assert model.score(healthy)["abnormal"].mean() < 0.03
    assert model.score(healthy.assign(copy=np.nan))["abnormal"].mean() < 0.03
    assert model.score(add_bias(healthy, "copy", 3))["abnormal"].mean() > 0.95


@every_detector
def test_a_mode_only_at_the_end_of_the_history_does_not_widen_limits(detector):
    model = train_with_som(Furnace.record(740, 0), detector=detector)
    assert model.score(Furnace.record(300, 1))["abnormal"].mean() < 0.05
    broken = Furnace.record(300, 2)
    broken.values[:, 0] += 3
    assert model.score(broken)["abnormal"].mean() > 0.9


@every_detector
def test_usage_hint_fits_one_line(detector):
    assert 20 < len(DETECTORS[detector].usage_hint) < 140
