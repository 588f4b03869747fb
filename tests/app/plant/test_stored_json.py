"""JSON as workspace version 1 stored it still loads, and is written back under the same keys."""

import json
import shutil
from pathlib import Path

import pytest
from pydantic import ValidationError

from plantmap.app.plant.common.backtest_result import BacktestResult
from plantmap.app.plant.storage.training_entries import TrainingEntry
from plantmap.app.plant.storage.workspace import Workspace

SETUP = {
    "period": 60.0,
    "ignore": ["b"],
    "healthy": ["winter"],
    "shutdown": {"tag": "a", "below": 1.0},
    "units": {"a": "bar"},
    "descriptions": {"a": "Feed pressure"},
}
LABELS = [{"kind": "fault", "name": "leak", "spans": [[0, 10]]}]
ENTRIES = [
    {"name": "a.csv", "upload": 3, "kept": "0a-1b", "marks": LABELS, "setup": SETUP},
    {"name": "“leak” from Live", "lesson": 2, "kept": "lesson-0c", "marks": LABELS, "setup": {}},
    {"name": "simulated history", "simulator": "reactor"},
    {"name": "the imported a.plantmap"},
]
ALARM = {"kind": "process", "state": "leak", "tags": "a|b", "began": 1, "raised": 2, "stop": 5}
VERSION_RESULT = {"alarms": [ALARM], "at": [0, 4], "index": [0.5, None], "alarmed_when_normal": None}
BACKTEST = {
    "name": "a.csv",
    "rows": 5,
    "ticks": [0, 4],
    "times": {"0": "row 1", "4": "row 5"},
    "tested": VERSION_RESULT,
    "active": VERSION_RESULT | {"version": 1},
    "lost": [{"state": "leak", "where": "row 3 (3 rows)"}],
    "labelled": [{"state": "leak", "began": 1, "stop": 5, "missed": False}],
    "note": "",
}
TRAINING_REQUEST = {
    "unit": "one",
    "author": "ana",
    "data": ENTRIES[2:],
    "simulator": None,
    "settings": {"detector": "pca"},
    "activate": True,
    "backtest_on": 3,
}


@pytest.mark.parametrize(
    ("record_type", "stored"), [*((TrainingEntry, entry) for entry in ENTRIES), (BacktestResult, BACKTEST)]
)
def test_a_record_keeps_its_stored_keys(record_type, stored):
    assert record_type.model_validate_json(json.dumps(stored)).model_dump(exclude_unset=True) == stored


def test_an_unknown_key_is_refused():
    with pytest.raises(ValidationError, match="renamed"):
        TrainingEntry.model_validate({"name": "a.csv", "renamed": 1})


@pytest.mark.parametrize(
    ("kind", "stored"),
    [("training", TRAINING_REQUEST), ("backtest", {"unit": "one", "author": "ana", "version": 2, "upload": None})],
)
def test_a_job_request_keeps_its_stored_keys(workspace, kind, stored):
    workspace.database.write("INSERT INTO jobs (kind, request, heartbeat) VALUES (?, ?, 0)", kind, json.dumps(stored))
    request = workspace.jobs.get(1).request
    copy = workspace.jobs.add(request)
    rewritten = json.loads(workspace.database.fetch_one("SELECT request FROM jobs WHERE id = ?", copy.id)["request"])
    assert rewritten.keys() >= stored.keys() and copy.request == request


def test_migration_records_the_tags_that_version_1_units_received(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "formats" / "version-1.zip", tmp_path)
    workspace = Workspace(tmp_path)
    unit = workspace.units.list_all()[0]
    assert workspace.units.get_known_tags(unit) == set(workspace.versions.load_model(unit).tags)
