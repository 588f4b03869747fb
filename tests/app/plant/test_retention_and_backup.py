import io
import sqlite3
import threading

import numpy as np
import pytest
from click.testing import CliRunner

from plantmap.app.cli import main
from plantmap.app.plant.monitoring import scoring
from plantmap.app.plant.monitoring.explanations import explain_sample
from plantmap.app.plant.runtime import retention
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.runtime.status import get_plant_error, get_status
from plantmap.app.plant.storage import backup, database, schema
from plantmap.app.plant.storage.jobs import TrainingRequest
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training.activation import activate_version
from plantmap.core.common.errors import InputError
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import (
    START,
    STEP,
    add_version,
    assert_matches_offline_scores,
    send_and_score,
    store_samples,
    wait_until,
)

DAY = 86400 * 10**6


def run_backup(workspace, destination, *options):
    return CliRunner().invoke(main, ["backup", str(destination), "--workspace", str(workspace.directory), *options])


def read_explained_score(workspace, unit, timestamp):
    """Read through a new Workspace, so that nothing comes from a cache."""
    reopened = Workspace(workspace.directory)
    explanation = explain_sample(reopened, unit, timestamp)
    trends = [(each.tag, each.actual.tolist(), each.expected.tolist()) for each in explanation.suspects]
    return reopened.scores.find_at(unit, timestamp), explanation.sentence, trends


def test_a_migration_that_fails_part_way_changes_nothing(workspace, unit, monkeypatch):
    valid_script = "CREATE TABLE notes (text DEFAULT ';'); -- a comment; with a semicolon"
    failing_script = "DELETE FROM units; ALTER TABLE absent ADD COLUMN x"
    monkeypatch.setattr(database, "MIGRATIONS", [*schema.MIGRATIONS, valid_script, failing_script])
    with pytest.raises(InputError, match="It is unchanged"):
        Workspace(workspace.directory)
    assert workspace.units.list_names() == ["one"]
    assert workspace.database.fetch_one("PRAGMA user_version")[0] == len(schema.MIGRATIONS)
    monkeypatch.setattr(database, "MIGRATIONS", [*schema.MIGRATIONS, valid_script])
    assert Workspace(workspace.directory).database.fetch_all("SELECT * FROM notes") == []


def test_a_past_score_and_its_explanation_survive_a_new_model(workspace, unit, reactor_model, readings):
    send_and_score(workspace, unit, readings[:200])
    expected = read_explained_score(workspace, unit, START + 199 * STEP)
    activate_version(workspace, unit, add_version(workspace, unit, reactor_model).number)
    (workspace.versions.get(unit, 2).file).write_bytes(b"looking back must not need this")
    send_and_score(workspace, unit, readings[:100], 200)
    assert read_explained_score(workspace, workspace.units.get("one"), START + 199 * STEP) == expected
    assert expected[2][0][0] == "TCF"


def test_only_a_removed_units_samples_are_purged_in_batches(workspace, unit, reactor_model, readings, monkeypatch):
    def count_rows(table):
        return dict(workspace.database.fetch_all(f"SELECT unit, count(*) FROM {table} GROUP BY unit"))

    monkeypatch.setattr(retention, "DELETE_BATCH_ROWS", 100)
    send_and_score(workspace, unit, readings[:240])
    workspace.rejected_samples.add(unit, "late", [(START - 1, {"TCF": 1.0})], 0)
    workspace.units.remove(unit)
    workspace.units.set_version(recreated := workspace.units.add(unit.name, "http"), 1)
    add_version(workspace, recreated, reactor_model)
    send_and_score(workspace, workspace.units.get(unit.name), readings[:30])

    assert retention.purge_removed_units(workspace)
    assert count_rows("samples") == count_rows("scores") == {unit.id: 140, recreated.id: 30}
    wait_until(lambda: not retention.purge_removed_units(workspace))
    assert (count_rows("samples"), count_rows("scores"), count_rows("rejected_samples")) == (
        {recreated.id: 30},
        {recreated.id: 30},
        {},
    )


def test_a_backup_under_load_resumes_scoring(workspace, unit, reactor_model, readings, tmp_path):
    def send_rows():
        for row in range(130, 240):
            store_samples(workspace, unit, readings[row : row + 1], row)

    send_and_score(workspace, unit, readings[:130])
    workspace.uploads.add("kept.csv", io.BytesIO(b"a,b\n1,2\n3,4\n"))
    (workspace.get_subdirectory("secrets") / "key").write_text("private")
    workspace.jobs.claim((job := workspace.jobs.add(TrainingRequest("one", "a test"))).id)
    sender = threading.Thread(target=send_rows)
    sender.start()
    result = run_backup(workspace, tmp_path / "copy")
    sender.join()
    assert "left out" in result.output
    assert not (tmp_path / "copy" / "secrets").exists()

    copy = Workspace(tmp_path / "copy")
    assert copy.database.fetch_one("PRAGMA integrity_check")[0] == "ok"
    assert copy.uploads.list_all()[0].read_history().tags == ("a", "b")
    assert not copy.jobs.get(job.id).is_open
    store_samples(copy, unit, readings)
    with Plant(copy).run_loops():
        wait_until(lambda: not copy.scores.find_unscored_units())
    assert_matches_offline_scores(copy, unit, reactor_model, readings)
    assert [alarm.state for alarm in copy.alarms.list_open()] == ["coolant too warm"]
    assert run_backup(workspace, tmp_path / "all", "--with-secrets").exit_code == 0
    assert (tmp_path / "all" / "secrets" / "key").read_text() == "private"


def test_a_backup_is_a_snapshot_despite_concurrent_writes(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(backup, "_PAGES_PER_STEP", 10)
    backup.create_backup(
        workspace.directory, tmp_path / "copy", progress=lambda _: workspace.audit.record("a test", "Wrote")
    )
    assert len(workspace.audit.list_latest(9)) > 1
    assert Workspace(tmp_path / "copy").audit.list_latest(9) == []


def test_a_backup_overwrites_nothing(workspace, tmp_path):
    (tmp_path / "used").mkdir()
    (tmp_path / "used" / "file").touch()
    assert "never overwrites" in run_backup(workspace, tmp_path / "used").output
    assert "outside the workspace" in run_backup(workspace, workspace.directory / "copy").output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["used", "workspace"]


def test_retention_deletes_only_expired_rows(workspace, unit, readings, monkeypatch):
    rows = np.concatenate([readings, readings])
    send_and_score(workspace, unit, rows)
    cutoff = START + 420 * STEP
    workspace.samples.append(unit, np.array([cutoff + DAY]), Reactor.tags, readings[:1])
    send_and_score(workspace, unit, rows[:0])
    expected, alarms = read_explained_score(workspace, unit, cutoff), workspace.alarms.list_history(unit)
    assert not retention.delete_expired_rows(workspace, unit)
    assert workspace.state_intervals.get_time_span(unit)[0] == START

    monkeypatch.setattr(retention, "DELETE_BATCH_ROWS", 100)
    retention.set_retention(workspace, 1)
    while retention.delete_expired_rows(workspace, unit):
        pass
    assert workspace.state_intervals.get_time_span(unit) == (cutoff, cutoff + DAY)
    assert workspace.state_intervals.downsample_kinds(unit, cutoff, cutoff + DAY, 10, STEP)[:2] == ["fault", None]
    assert not len(workspace.samples.read_at(unit, np.array([START + 200 * STEP]), ["T"]))
    assert (read_explained_score(workspace, unit, cutoff), workspace.alarms.list_history(unit)) == (expected, alarms)


@pytest.mark.parametrize("days", [0, -1, 0.5])
def test_an_invalid_retention_is_refused(workspace, days):
    with pytest.raises(InputError):
        retention.set_retention(workspace, days)


def test_a_full_disk_is_shown_and_recovered_from(workspace, unit, reactor_model, readings, monkeypatch):
    monkeypatch.setattr(scoring, "RETRY_SECONDS", 0)
    monkeypatch.setattr("plantmap.app.plant.runtime.plant.LOW_DISK_BYTES", 0)
    monkeypatch.setattr(database, "DISK_FULL_HOLD_SECONDS", 3600)
    monkeypatch.setattr(Plant, "is_scoring", True)
    plant = Plant(workspace)
    send_and_score(workspace, unit, readings[:10])
    store_samples(workspace, unit, readings[10:], 10)
    assert get_plant_error(plant) is None

    workspace.database.fetch_one("PRAGMA max_page_count = 1")  # SQLite clamps this to the current size
    with pytest.raises(sqlite3.OperationalError):
        store_samples(workspace, unit, np.tile(readings, (10, 1)), 240)
    assert plant.scorer.score_round() == 0
    assert get_status(plant, unit).outage.reason.endswith("The disk is full.")
    assert get_plant_error(plant).startswith("The disk is full.")

    workspace.database.fetch_one("PRAGMA max_page_count = 1000000")
    assert plant.scorer.score_round() == 230
    monkeypatch.setattr(database, "DISK_FULL_HOLD_SECONDS", 0)
    assert get_plant_error(plant) is None
    assert_matches_offline_scores(workspace, unit, reactor_model, readings)
    assert len(workspace.alarms.list_open()) == 1
