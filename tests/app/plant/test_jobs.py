import io
import subprocess
import sys

import psutil
import pytest

from plantmap.app.plant.storage.jobs import TrainingRequest
from plantmap.app.plant.training import jobs
from plantmap.app.plant.training.training_data import build_upload_entry
from tests.support.plant_fixtures import wait_until


@pytest.fixture
def job(workspace, unit):
    upload = workspace.uploads.add("few.csv", io.BytesIO(b"a,b\n1,2\n3,5\n"))
    upload.read_history()
    return workspace.jobs.add(TrainingRequest("one", "someone", [build_upload_entry(workspace, upload)], activate=True))


@pytest.fixture
def job_process(workspace, job):
    """A subprocess that the jobs table records as the job's process."""
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        start_time = psutil.Process(process.pid).create_time()
        workspace.database.write(
            "UPDATE jobs SET pid = ?, process_start_time = ?, status = 'running'", process.pid, start_time
        )
        yield process
        process.kill()


def assert_no_version_added(workspace):
    unit = workspace.units.get("one")
    assert (unit.version, len(workspace.versions.list_for_unit(unit))) == (1, 1)
    assert len(list(workspace.versions.directory.iterdir())) == 1


def test_a_finished_job_reports_progress_and_adds_a_version(workspace, job, reactor_model, monkeypatch):
    def train(histories, previous, progress):
        assert previous.tags == reactor_model.tags
        progress("drawing", 0.5)
        wait_until(lambda: workspace.jobs.get(job.id).stage == "Drawing")
        return reactor_model

    monkeypatch.setattr(jobs, "train", train)
    jobs.run_job(workspace.directory, job.id)
    assert (workspace.jobs.get(job.id).status, workspace.jobs.get(job.id).version) == ("done", 2)
    unit = workspace.units.get("one")
    version = workspace.versions.get(unit, unit.version)
    assert (version.number, version.author, version.data[0].name) == (2, "someone", "few.csv")


def test_a_damaged_model_can_be_replaced(workspace, unit, job, reactor_model, monkeypatch):
    workspace.database.write("UPDATE versions SET file = 'lost.plantmap'")
    monkeypatch.setattr(jobs, "train", lambda *_, **__: reactor_model)
    jobs.run_job(workspace.directory, job.id)
    assert workspace.units.get("one").version == 2


@pytest.mark.slow
def test_bad_history_fails_the_job_with_the_cause(workspace, job):
    jobs.run_job(workspace.directory, job.id)
    assert workspace.jobs.get(job.id).status == "failed"
    assert "rows" in workspace.jobs.get(job.id).stage
    assert_no_version_added(workspace)


def test_a_job_cancelled_just_before_its_commit_stores_nothing(workspace, job, reactor_model, monkeypatch):
    def train(*_, **__):
        workspace.jobs.finish(job.id, "cancelled", "Cancelled.")
        return reactor_model

    monkeypatch.setattr(jobs, "train", train)
    jobs.run_job(workspace.directory, job.id)
    assert workspace.jobs.get(job.id).status == "cancelled"
    assert_no_version_added(workspace)


def test_cancelling_kills_the_process(workspace, job, job_process):
    workspace.jobs.stop(job.id)
    assert job_process.wait(60) != 0
    assert workspace.jobs.get(job.id).status == "cancelled"


def test_a_dead_job_fails_and_unblocks_the_queue(workspace, job, job_process):
    next_job = workspace.jobs.add(job.request)
    workspace.jobs.fail_orphaned_jobs()
    assert not workspace.jobs.try_start(next_job.id)
    job_process.kill()
    job_process.wait()
    workspace.jobs.fail_orphaned_jobs()
    assert "died" in workspace.jobs.get(job.id).stage
    assert workspace.jobs.try_start(next_job.id)
