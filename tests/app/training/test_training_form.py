"""Defaults and validation of the training form on Models."""

import pytest

from plantmap.app.plant.storage.jobs import TrainingRequest
from plantmap.app.plant.training.sample_history import build_sample_entry
from plantmap.app.web.pages.models import settings_fields, training_form
from plantmap.core import InputError, Settings


@pytest.fixture(autouse=True)
def app_context(app):
    with app.app_context():
        yield


def test_the_fields_round_trip_the_settings():
    settings = settings_fields.parse_settings(*settings_fields.get_field_values(None))
    assert Settings(**settings) == Settings()
    assert {"adaptive", "alarm_budget", "classifier", "preset"} <= settings.keys()


def test_a_version_from_before_adaptation_passes_on_its_settings_but_not_its_fixed_baseline(workspace, unit):
    old_settings = "json_remove(json_set(settings, '$.detector', 'pca'), '$.adaptive')"
    workspace.database.write(f"UPDATE versions SET settings = {old_settings}")
    settings = settings_fields.parse_settings(*settings_fields.get_field_values(unit.name))
    assert (settings["detector"], settings["adaptive"]) == ("pca", True)


def test_an_identical_open_job_is_not_queued_again(workspace):
    def build_request(last, **settings):
        return TrainingRequest("one", "someone", [build_sample_entry((0, last))], settings=settings)

    assert workspace.jobs.add_unless_open(build_request(10))
    assert workspace.jobs.add_unless_open(build_request(11)) is None  # a sample arrived between the two clicks
    assert workspace.jobs.add_unless_open(build_request(11, adaptive=False))


def test_a_unit_that_is_being_trained_keeps_its_name(workspace):
    workspace.jobs.add(TrainingRequest("line 2", "someone"))
    with pytest.raises(InputError, match="already a unit"):
        training_form._validate_unused_name("line 2")
