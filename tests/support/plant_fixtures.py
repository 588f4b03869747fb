"""A workspace with one unit, scored by the model that ships. Import these fixtures into a conftest."""

import inspect
import time

import numpy as np
import pandas as pd
import pytest

from plantmap.app.plant.alarms.processing import advance_alarm_state
from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.runtime.demos import BUNDLED_DATA_DIRECTORY
from plantmap.app.plant.storage.training_entries import TrainingEntry
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training.activation import activate_version
from plantmap.core import load
from plantmap.core.alarms import AlarmEvent
from plantmap.core.simulators.reactor import Reactor

START, STEP = 1_700_000_000_000_000, 600_000  # microseconds


@pytest.fixture(scope="session")
def reactor_model():
    return load(BUNDLED_DATA_DIRECTORY / "reactor.plantmap")


@pytest.fixture(scope="session")
def readings():
    """120 healthy rows, then 120 with the coolant too warm."""
    return Reactor.record(240, 99, "coolant too warm", fault_from=120).values


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "workspace")


@pytest.fixture
def unit(workspace, reactor_model):
    return add_unit(workspace, "one", reactor_model)


def add_version(workspace, unit, model):
    return workspace.versions.add(
        unit, workspace.versions.write_file(model), "a test", [TrainingEntry(name="simulated")]
    )


def add_unit(workspace, name, model, source=None, config=None):
    unit = workspace.units.add(name, source, config)
    activate_version(workspace, unit, add_version(workspace, unit, model).number)
    return workspace.units.get(name)


def store_samples(workspace, unit, values, first_row=0):
    return workspace.samples.append(unit, START + STEP * (first_row + np.arange(len(values))), Reactor.tags, values)


def send_and_score(workspace, unit, values, first_row=0):
    store_samples(workspace, unit, values, first_row)
    scorer = Scorer(workspace)
    while scorer.score_round():
        pass
    assert not scorer.errors


def read_stored_scores(workspace, unit):
    return pd.DataFrame(workspace.scores.read_first(unit, 10_000))


def assert_matches_offline_scores(workspace, unit, model, readings):
    live, offline = read_stored_scores(workspace, unit), model.score(Reactor.to_history(readings))
    for column in ("state", "suspects", "abnormal"):
        assert live[column].tolist() == offline[column].tolist()
    for column in ("index", "t2", "spe", "x", "y", "confidence"):
        np.testing.assert_allclose(live[column], offline[column], rtol=1e-6, atol=1e-8)


def store_alarm_event(workspace, unit, change, state="leak", **fields):
    """Store a process alarm event with any other AlarmEvent `fields`, bypassing the rules, and return the alarm."""
    event = AlarmEvent(change, "process", START, START, state, "A|B")._replace(**fields)
    advance_alarm_state(workspace, unit, lambda _: [event])
    return workspace.alarms.get(workspace.journal.list_latest(unit, 1)[0]["alarm"])


def wait_until(condition, description=None, timeout=90):
    """Poll `condition` and return its first truthy result. A timeout quotes `description`, or else its source."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"Timed out after {timeout} s waiting for: {description or _describe_callable(condition)}")
        time.sleep(0.02)
    return result


def _describe_callable(function):
    return inspect.getsource(function).strip() if inspect.isfunction(function) else repr(function)
