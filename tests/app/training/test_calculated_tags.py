"""Calculated tags and text states, from an upload and the training form to a live unit."""

import io

import numpy as np
import pandas as pd
import pytest

from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.training.planning import plan_training
from plantmap.app.plant.training.training_data import load_entries
from plantmap.app.web.pages.models import settings_fields
from plantmap.app.web.server import create_app
from plantmap.core import InputError
from tests.support.plant_fixtures import add_unit
from tests.support.simulated_plants import simulate_plant, train_with_som


def simulate_pump(row_count, seed):
    times = pd.date_range("2024-03-01", periods=row_count, freq="min", tz="UTC")
    return simulate_plant(row_count, seed, tags=4, sources=2).assign(time=times, Pump="Running")


def parse_form(calculated_tags, limit_rules):
    choices = ("default", "dynamic", "linear", "som", "bmwlda")
    return settings_fields.parse_settings([True], "1", "1", [], calculated_tags, limit_rules, *choices)


@pytest.mark.slow
def test_a_live_unit_raises_the_limit_alarm_of_the_offline_scores(workspace):
    history = simulate_pump(300, 0)
    history.loc[50:59, "Pump"] = "Stopped"
    upload = workspace.uploads.add("pump.csv", io.BytesIO(history.to_csv(index=False).encode()))
    upload.read_history()
    histories, _ = load_entries(workspace, plan_training(workspace, None, [upload.id]).entries)
    settings = parse_form("Rise = TI-102 - TI-101\n", 'Pump off = Pump != "Running" for 3 min')
    model = train_with_som(histories, **{name: settings[name] for name in ("calculated_tags", "limit_rules")})
    unit = add_unit(workspace, "pump", model, "http")

    live = simulate_pump(60, 1)
    live.loc[20:29, "Pump"] = "Tripped"
    samples = [{"time": row.pop("time").isoformat(), "values": row} for row in live.to_dict("records")]
    samples[40]["values"]["TI-101"] = "calibrating"
    live.loc[40, "TI-101"] = np.nan
    receipt = create_app(Plant(workspace)).test_client().post("/api/units/pump/samples", json=samples).json
    assert (receipt["rows"], receipt["unknown_tags"]) == (60, [])
    Scorer(workspace).score_round()

    assert np.isnan(workspace.samples.read_after(unit, 0, 100, ("TI-101",)).values[40, 0])
    stored = pd.DataFrame(workspace.scores.read_first(unit, 100))
    np.testing.assert_allclose(stored["index"], model.score(live)["index"], rtol=1e-6)
    (alarm,) = workspace.alarms.list_history(unit, kind="limit")
    assert (alarm.state, alarm.raised) == ("Pump off", live["time"][23].value // 1000)


@pytest.mark.parametrize("text", ["Pump == 'Running'", "A >= 1", "A = 1\nA = 2"])
def test_a_line_without_a_name_of_its_own_is_refused(text):
    with pytest.raises(InputError, match="name = expression"):
        parse_form("", text)
