import io
from dataclasses import replace

import numpy as np
import pytest

from plantmap.app.plant.runtime import warm_up
from plantmap.app.plant.runtime.demos import add_demo
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.runtime.status import get_plant_error, get_status
from plantmap.app.plant.sources import SOURCES
from plantmap.app.plant.sources.base import Source
from plantmap.app.plant.sources.replay import start_replay
from plantmap.app.plant.training.activation import activate_version
from plantmap.core.common.errors import InputError
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import STEP, add_unit, add_version, send_and_score, wait_until


def get_scored_times(workspace, unit):
    return [score["time"] for score in workspace.scores.read_first(unit, 10_000)]


def upload_frame(workspace, frame):
    return workspace.uploads.add("run.csv", io.BytesIO(frame.to_csv(index=False).encode()))


@pytest.mark.slow
def test_the_simulated_clock_only_moves_forward(workspace):
    add_demo(workspace, "reactor")
    unit = workspace.units.get("reactor")
    for speed, added_count in ((100, 40), (3, 2)):
        workspace.units.set_controls(unit, speed=speed)
        expected_count = len(get_scored_times(workspace, unit)) + added_count
        with Plant(workspace).run_loops():
            wait_until(lambda expected_count=expected_count: len(get_scored_times(workspace, unit)) >= expected_count)
    times = workspace.samples.read_after(unit, 0, 10_000, Reactor.tags).times.asi8
    steps = np.diff(times)
    assert (steps != STEP).sum() == 1  # the restart
    assert steps.max() > 5 * STEP


@pytest.mark.slow
def test_a_replay_resumes_after_a_restart_and_reports_its_end(workspace, unit, readings):
    start_replay(workspace, unit, upload_frame(workspace, Reactor.to_history(readings[:40]).to_frame()))
    with Plant(workspace).run_loops():
        wait_until(lambda: get_scored_times(workspace, unit))
    workspace.units.set_controls(unit, speed=100)
    with Plant(workspace).run_loops() as plant:
        wait_until(lambda: len(get_scored_times(workspace, unit)) == 40)
        assert "has finished" in get_status(plant, workspace.units.get("one")).outage.reason
    assert set(np.diff(get_scored_times(workspace, unit))) == {STEP}
    np.testing.assert_allclose(workspace.samples.read_after(unit, 0, 99, Reactor.tags).values, readings[:40])


def test_a_replay_needs_the_models_tags_and_a_unit_without_its_own_source(workspace, unit, readings):
    frame = Reactor.to_history(readings).to_frame()
    with pytest.raises(InputError, match="are missing"):
        start_replay(workspace, unit, upload_frame(workspace, frame[["time", "CA", "T"]]))
    add_demo(workspace, "reactor")
    with pytest.raises(InputError, match="its own source"):
        start_replay(workspace, workspace.units.get("reactor"), upload_frame(workspace, frame))


def test_a_failing_source_reports_its_error_and_affects_no_other_unit(workspace, reactor_model, monkeypatch):
    class Broken(Source):
        def run(self, feed):
            raise ConnectionError("the cable is out")

    monkeypatch.setitem(SOURCES, "broken", Broken)
    broken = add_unit(workspace, "broken", reactor_model, "broken")
    add_demo(workspace, "reactor")
    with Plant(workspace).run_loops() as plant:
        wait_until(lambda: "the cable is out" in get_status(plant, broken).outage.reason)
        wait_until(lambda: get_status(plant, workspace.units.get("reactor")).outage is None)


def test_old_data_or_a_stopped_loop_never_looks_normal(workspace, reactor_model, readings, monkeypatch):
    unit = add_unit(workspace, "demo", reactor_model, "demo", {"simulator": "reactor"})
    send_and_score(workspace, unit, readings[:20])
    plant = Plant(workspace)
    plant.has_scored.set()
    assert "loop has stopped" in get_status(plant, unit).outage.reason
    assert "loop has stopped" in get_plant_error(plant)

    monkeypatch.setattr(Plant, "is_scoring", True)
    monkeypatch.setattr("plantmap.app.plant.sources.paced.MIN_STALE_TIMEOUT", 3600)
    assert get_status(plant, unit).kind == "normal"  # the samples' own times are years old
    workspace.database.write("UPDATE samples SET arrived = arrived - 7200")
    assert get_status(plant, unit).kind == "no data"
    workspace.database.write("UPDATE samples SET arrived = arrived + 14400")  # the server's clock was set back
    assert get_status(plant, unit).kind == "no data"


def test_a_model_that_does_not_fit_the_source_is_not_activated(workspace, reactor_model):
    add_demo(workspace, "reactor")
    unit = workspace.units.get("reactor")
    with pytest.raises(InputError, match="every 60 s"):
        activate_version(workspace, unit, add_version(workspace, unit, replace(reactor_model, period=60.0)).number)
    assert workspace.units.get("reactor").version == 1


def test_an_unknown_demo_is_refused_with_the_choices(workspace):
    with pytest.raises(InputError, match="reactor"):
        add_demo(workspace, "kettle")
    assert workspace.units.list_names() == []


def test_the_warm_up_starts_after_the_first_score(workspace, monkeypatch):
    targets, plant = [], Plant(workspace)
    monkeypatch.delenv(warm_up.SKIP_VARIABLE, raising=False)
    monkeypatch.setattr(warm_up, "DELAY_SECONDS", 0)
    monkeypatch.setattr(warm_up, "start_process", targets.append)
    warm_up.schedule_warm_up(plant)
    assert targets == []
    plant.has_scored.set()
    assert callable(wait_until(lambda: targets, "the warm-up process")[0])
