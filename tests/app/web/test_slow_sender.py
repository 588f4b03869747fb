"""A sender whose interval is ten times the model's period, end to end over the HTTP API."""

import time

import numpy as np
import pytest

from plantmap.app.plant.alarms import connections
from plantmap.app.plant.alarms.connections import ConnectionMonitor
from plantmap.app.plant.common.clock import to_utc_datetime
from plantmap.app.plant.common.error_registry import ErrorRegistry
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.runtime.status import get_status
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import START, STEP, add_unit

SAMPLES = "/api/units/slow/samples"
SLOW_STEP = 10 * STEP


@pytest.fixture
def plant(app, monkeypatch):
    monkeypatch.setattr(Plant, "is_scoring", True)
    return app.config["PLANT"]


@pytest.fixture
def unit(workspace, reactor_model):
    return add_unit(workspace, "slow", reactor_model, "http")


def push_rows(client, plant, rows, step=SLOW_STEP):
    """Send one row per request, score it, and return the scores that the API serves."""
    for index, row in enumerate(rows.tolist()):
        timestamp = to_utc_datetime(START + index * step).isoformat()
        sample = {"time": timestamp, "values": dict(zip(Reactor.tags, row, strict=True))}
        assert client.post(SAMPLES, json=[sample]).status_code == 200
        plant.scorer.score_round()
    scores = client.get(SAMPLES).json
    assert len(scores) == len(rows)
    return scores


@pytest.mark.slow
def test_a_taught_fault_is_flagged(client, plant, unit, readings):
    scores = push_rows(client, plant, readings)
    assert np.mean([score["abnormal"] for score in scores[:120]]) < 0.1
    assert np.mean([score["state"] == "coolant too warm" for score in scores[160:]]) > 0.9
    alarms = client.get("/api/units/slow/alarms").json
    assert [(alarm["kind"], alarm["state"]) for alarm in alarms] == [("process", "coolant too warm")]
    assert get_status(plant, unit).kind == "fault"


def test_frozen_tags_are_not_normal(client, plant, unit, readings):
    scores = push_rows(client, plant, np.concatenate([readings[:30], np.tile(readings[30], (120, 1))]))
    assert {score["state"] for score in scores[-60:]} == {"no data"}
    assert get_status(plant, unit).kind == "no data"


def test_state_intervals_span_the_senders_steps(client, plant, workspace, unit, readings):
    push_rows(client, plant, readings[:30])
    assert workspace.state_intervals.find_at(unit).watched <= START + 2 * SLOW_STEP


@pytest.mark.parametrize(("silent_seconds", "is_stale"), [(55, False), (400, True)])
def test_the_stale_timeout_follows_the_sender(
    client, plant, workspace, unit, readings, monkeypatch, silent_seconds, is_stale
):
    push_rows(client, plant, readings[:10], step=60 * 10**6)
    update = "UPDATE samples SET arrived = ? + (time - ?) / 1e6"
    workspace.database.write(update, time.time() - silent_seconds - 9 * 60, START)
    assert (get_status(plant, unit).outage is not None) == is_stale

    monitor = ConnectionMonitor(workspace, ErrorRegistry())
    monitor.check_connections()
    later = time.monotonic() + 3600
    monkeypatch.setattr(connections.time, "monotonic", lambda: later)
    monitor.check_connections()
    assert bool(workspace.alarms.list_connection_alarms()) == is_stale
