import os
import subprocess
import sys

import psutil
import pytest

from plantmap.app.plant.runtime import scoring_process
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.runtime.status import get_status
from tests.app.plant.test_scoring import assert_matches_offline_scores
from tests.support.plant_fixtures import add_unit, store_samples, wait_until

SERVER_SCRIPT = """
import sys
from pathlib import Path
from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.runtime.scoring_process import ScoringProcess
from plantmap.app.plant.storage.workspace import Workspace
scoring = ScoringProcess(scorer := Scorer(Workspace(Path(sys.argv[1]))))
while scorer.last_progress < 0:
    scoring.supervise()
print(scoring.process.pid, flush=True)
input()
"""


def test_only_a_high_sample_rate_needs_a_process(workspace, reactor_model, monkeypatch):
    monkeypatch.setattr(scoring_process.os, "process_cpu_count", lambda: 2)
    monkeypatch.setattr(scoring_process, "MIN_BLOCK_RATE", 1.5 / reactor_model.period)
    add_unit(workspace, "one", reactor_model, "http")
    assert not scoring_process.needs_scoring_process(workspace)
    add_unit(workspace, "two", reactor_model, "http")
    assert scoring_process.needs_scoring_process(workspace)


@pytest.mark.slow
def test_a_killed_process_is_reported_and_replaced_and_loses_no_row(workspace, reactor_model, readings, monkeypatch):
    monkeypatch.setattr("plantmap.app.plant.runtime.plant.needs_scoring_process", lambda _: True)
    unit = add_unit(workspace, "one", reactor_model, "http")
    store_samples(workspace, unit, readings[:130])
    with Plant(workspace).run_loops() as plant:
        wait_until(lambda: plant.scorer.rows_scored["one"] == 130, "the first rows", 120)
        plant.scoring_process.process.kill()
        wait_until(lambda: "scoring" in plant.errors)
        assert not plant.is_scoring
        assert "being restarted" in get_status(plant, unit).outage.reason
        store_samples(workspace, unit, readings[130:], 130)
        wait_until(lambda: plant.scorer.rows_scored["one"] == 240 and not plant.errors, "the other rows", 120)
        worker = plant.analysis_process.worker
        assert [plant.call_cpu_bound(os.getpid) for _ in range(2)] == [worker.process.pid] * 2
        worker.process.kill()
        wait_until(lambda: not worker.is_alive)
        assert plant.call_cpu_bound(os.getpid) not in (worker.process.pid, os.getpid())
    assert not plant.scoring_process.process.is_alive()
    assert_matches_offline_scores(workspace, unit, reactor_model, readings)


@pytest.mark.slow
def test_the_process_exits_when_the_server_is_killed(workspace):
    command = [sys.executable, "-c", SERVER_SCRIPT, workspace.directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        child = psutil.Process(int(server.stdout.readline()))
        server.kill()

    def has_exited():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_exited, "the scoring process to exit")
