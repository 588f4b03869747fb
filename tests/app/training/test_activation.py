"""What activation checks, and what changes only at activation."""

import shutil
from pathlib import Path

import pytest

from plantmap.app.plant.storage.jobs import TrainingRequest
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training import jobs, teaching
from plantmap.app.plant.training.activation import activate_version
from plantmap.app.plant.training.training_data import build_annotation_entries
from plantmap.core import InputError
from tests.support.plant_fixtures import START, STEP, add_unit, add_version, store_samples

FAULT_NAME = "coolant too warm"


@pytest.fixture(scope="module")
def other_model(tmp_path_factory):
    """A stored model of another process, whose tags start with TI-101."""
    directory = tmp_path_factory.mktemp("other")
    shutil.unpack_archive(Path(__file__).parents[2] / "formats" / "version-1.zip", directory)
    stored = Workspace(directory)
    return stored.versions.load_model(stored.units.list_all()[0])


def test_advice_changes_only_when_the_taught_version_is_first_activated(workspace, unit, reactor_model, readings):
    store_samples(workspace, unit, readings)
    workspace.advice.set(unit, FAULT_NAME, "Original.")
    span = (START + 150 * STEP, START + 230 * STEP)
    annotation = teaching.propose_annotation(workspace, unit, span, "fault", FAULT_NAME, "Taught.", "someone")
    entries = build_annotation_entries(workspace, unit, [annotation.id])
    workspace.jobs.stop(workspace.jobs.add(TrainingRequest(unit.name, "someone", entries)).id)
    assert workspace.advice.get(unit, FAULT_NAME) == "Original."

    taught = workspace.versions.add(unit, workspace.versions.write_file(reactor_model), "someone", entries)
    activate_version(workspace, unit, add_version(workspace, unit, reactor_model).number)
    assert workspace.advice.get(unit, FAULT_NAME) == "Original."
    activate_version(workspace, unit, taught.number)
    assert workspace.advice.get(unit, FAULT_NAME) == "Taught."

    workspace.advice.set(unit, FAULT_NAME, "Edited later.")
    activate_version(workspace, unit, taught.number)
    assert workspace.advice.get(unit, FAULT_NAME) == "Edited later."


@pytest.mark.parametrize("source", ["http", "opcua", "mqtt", "file"])
def test_a_model_for_other_tags_is_refused_on_a_live_unit(workspace, reactor_model, other_model, source):
    unit = add_unit(workspace, "live", reactor_model, source)
    with pytest.raises(InputError, match="TI-101, "):
        activate_version(workspace, unit, add_version(workspace, unit, other_model).number)
    assert workspace.units.get("live").version == 1


def test_a_training_job_cannot_activate_a_model_for_other_tags(workspace, reactor_model, other_model, monkeypatch):
    add_unit(workspace, "live", reactor_model, "http")
    monkeypatch.setattr(jobs, "train", lambda *_, **__: other_model)
    monkeypatch.setattr(jobs, "load_entries", lambda *_: ([], []))
    job = workspace.jobs.add(TrainingRequest("live", "someone", activate=True))
    jobs.run_job(workspace.directory, job.id)
    assert "TI-101, " in workspace.jobs.get(job.id).stage
    assert workspace.units.get("live").version == 1


def test_a_live_unit_can_return_to_the_tags_of_an_earlier_model(workspace, reactor_model, other_model):
    unit = add_unit(workspace, "one", other_model)
    activate_version(workspace, unit, add_version(workspace, unit, reactor_model).number)  # it has no source yet
    workspace.units.set_source(unit, "http", {})
    activate_version(workspace, workspace.units.get("one"), 1)
    assert workspace.units.get("one").version == 1
