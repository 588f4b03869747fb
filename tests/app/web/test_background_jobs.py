"""Jobs start as background callbacks, and fail at once if their process cannot start."""

import os
import stat
import sys

import pytest

from plantmap.app.plant.storage.jobs import BacktestRequest
from plantmap.app.plant.training.launcher import start_job
from plantmap.app.web.framework.background import JobManager
from tests.support.plant_fixtures import store_samples, wait_until


@pytest.fixture
def job(workspace, unit):
    return workspace.jobs.add(BacktestRequest(unit.name, "someone", 1, None))


def wait_for_job(workspace, job):
    wait_until(lambda: not workspace.jobs.get(job.id).is_open)
    return workspace.jobs.get(job.id)


@pytest.mark.slow
def test_a_background_callback_runs_the_job_and_returns_its_id(client, workspace, unit, readings, job):
    store_samples(workspace, unit, readings)
    body = {
        "output": "job-ended.data",
        "outputs": {"id": "job-ended", "property": "data"},
        "inputs": [{"id": "job-to-run", "property": "data", "value": job.id}],
        "changedPropIds": ["job-to-run.data"],
    }
    handles = client.post("/_dash-update-component", json=body).json
    assert handles.keys() >= {"cacheKey", "job"}
    finished = wait_for_job(workspace, job)
    assert (finished.status, finished.pid != os.getpid()) == ("done", True), finished.stage

    def poll_result():
        return client.post("/_dash-update-component", json=body, query_string=handles).json.get("response")

    assert wait_until(poll_result) == {"job-ended": {"data": job.id}}


def test_a_job_that_cannot_be_pickled_fails_before_the_launcher_returns(workspace, job):
    assert start_job(workspace, job.id, lambda *_: None) is None
    failed = workspace.jobs.get(job.id)
    assert (failed.status, "pickle" in failed.stage.lower()) == ("failed", True)


@pytest.mark.slow
def test_an_import_error_in_the_child_is_the_jobs_message(workspace, job, tmp_path, monkeypatch):
    (module_file := tmp_path / "deleted_runner.py").write_text("def run_job(directory, job_id): pass")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    from deleted_runner import run_job

    module_file.unlink()
    start_job(workspace, job.id, run_job)
    assert "No module named 'deleted_runner'" in wait_for_job(workspace, job).stage


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file modes")
def test_the_cache_directory_is_private(workspace):
    (cache_directory := workspace.get_subdirectory("cache")).chmod(0o755)
    JobManager(workspace)
    assert stat.S_IMODE(cache_directory.stat().st_mode) == 0o700
