"""A training uses the present choices of every file, and the plan says so."""

import numpy as np
import pandas as pd
import pytest

from plantmap.app.plant.training.planning import plan_training
from plantmap.app.plant.training.tag_metadata import update_tag
from plantmap.app.plant.training.training_data import build_upload_entry, find_test_upload, load_entries
from plantmap.core import InputError
from plantmap.core.exploration.labelling import LabelInterval
from plantmap.core.simulators.reactor import Reactor


@pytest.fixture
def uploads(add_file):
    def build_text(month):
        frame = pd.DataFrame(np.random.default_rng(month).normal(size=(60, 4)), columns=list("abcd"))
        return frame.assign(time=pd.date_range(f"2024-0{month}-01", periods=60, freq="min")).to_csv(index=False)

    return [add_file(f"{month}.csv", build_text(month)) for month in (1, 2)]


@pytest.fixture
def trained_unit(workspace, unit, uploads, reactor_model):
    """A unit whose active version lists the first upload as its data."""
    file, data = workspace.versions.write_file(reactor_model), [build_upload_entry(workspace, uploads[0])]
    workspace.units.set_version(unit, workspace.versions.add(unit, file, "a test", data).number)
    return workspace.units.get(unit.name)


def test_kept_data_gets_new_marks_and_loses_tags_unticked_in_any_file(workspace, trained_unit, uploads):
    interval = LabelInterval("fault", "leak", [[40, 60]])
    added = [workspace.label_intervals.add(uploads[0], interval, "someone", accepted=True) for _ in range(2)]
    assert added == [True, False]
    update_tag(workspace, uploads[0], "a", "used", False)
    update_tag(workspace, uploads[1], "b", "used", False)
    plan = plan_training(workspace, trained_unit, [uploads[1].id], keep_previous=True)
    histories, _ = load_entries(workspace, plan.entries)
    assert plan.tags == ["c", "d"] and [each.tags for each in histories] == [("c", "d")] * 2
    assert list(histories[0].labels).count("leak") == 20
    with pytest.raises(InputError, match="shutdown rule needs the tag a"):
        plan.merge_settings({"shutdown": {"tag": "a", "below": 0}})


def test_expressions_are_checked_before_the_job_starts(workspace, add_file):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=list("ab"))
    upload = add_file("motor.csv", frame.assign(Motor=["Warming"] * 20 + ["Loaded"] * 40).to_csv(index=False))
    plan = plan_training(workspace, None, [upload.id])
    plan.merge_settings(
        {"calculated_tags": {"d": "a - b"}, "limit_rules": {"r": 'd over 1 and Motor == "Loaded" for 1 h'}}
    )
    for choices, cause in (
        ({"calculated_tags": {"d": "a - c"}}, "'c', which is not a tag"),
        ({"calculated_tags": {"d": "a -"}}, "not a valid expression"),
        ({"limit_rules": {"r": "a over 1 for 2 weeks"}}, "got 'weeks'"),
    ):
        with pytest.raises(InputError, match=cause):
            plan.merge_settings(choices)


def test_the_tag_table_overrides_the_active_settings(workspace, trained_unit, uploads):
    changes = '\'$.inputs\', json(\'["a", "b", "gone"]\'), \'$.min_deviation\', json(\'{"a": 1, "b": 2}\')'
    workspace.database.write(f"UPDATE versions SET settings = json_set(settings, {changes})")
    for tag, column, value in (("a", "input", False), ("c", "input", True), ("a", "min_deviation", "")):
        update_tag(workspace, uploads[0], tag, column, value)
    update_tag(workspace, uploads[0], "d", "min_deviation", "0.5")
    settings = plan_training(workspace, trained_unit, [], keep_previous=True).settings
    assert (settings["inputs"], settings["min_deviation"]) == (["b", "c"], {"b": 2, "d": 0.5})
    with pytest.raises(InputError, match="minimum deviation of d"):
        update_tag(workspace, uploads[0], "d", "min_deviation", "-1")


def test_the_proposed_test_file_has_the_tags_of_the_unit_and_was_not_trained_on(
    workspace, unit, add_file, reactor_model
):
    unseen, trained = (
        add_file(f"{seed}.csv", Reactor.record(30, seed).to_frame().to_csv(index=False)) for seed in (1, 2)
    )
    add_file("another unit.csv", "a,b\n1,2\n3,4\n")
    file, data = workspace.versions.write_file(reactor_model), [build_upload_entry(workspace, trained)]
    workspace.units.set_version(unit, workspace.versions.add(unit, file, "a test", data).number)
    assert find_test_upload(workspace, workspace.units.get(unit.name)) == unseen.id
