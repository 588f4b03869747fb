import io

import numpy as np
import pytest

from plantmap.app.plant.storage import database, schema
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError
from tests.support.plant_fixtures import START, STEP, send_and_score, store_samples


def test_a_workspace_has_one_server(workspace):
    with (
        workspace.lock_for_server(),
        pytest.raises(InputError, match="already serving"),
        Workspace(workspace.directory).lock_for_server(),
    ):
        pass
    with Workspace(workspace.directory).lock_for_server():
        pass


def test_a_new_migration_keeps_the_data_and_an_older_program_refuses_the_result(workspace, monkeypatch):
    workspace.advice.set(unit := workspace.units.add("kept"), "leak", "Close the valve.")
    rebuild = "CREATE TABLE new AS SELECT * FROM units; DROP TABLE units; ALTER TABLE new RENAME TO units;"
    with monkeypatch.context() as patch:
        patch.setattr(database, "MIGRATIONS", [*schema.MIGRATIONS, rebuild])
        upgraded = Workspace(workspace.directory)
    assert upgraded.units.list_names() == ["kept"]
    assert upgraded.advice.get(unit, "leak") == "Close the valve."
    with pytest.raises(InputError, match="newer Plantmap"):
        Workspace(workspace.directory)


@pytest.mark.parametrize("name", ["", "  ", "..", "a/b", "x" * 61, "two\nlines", "one"])
def test_invalid_unit_names_are_refused(workspace, unit, name):
    with pytest.raises(InputError):
        workspace.units.add(name)


def test_late_and_repeated_samples_are_dropped(workspace, unit, readings):
    assert store_samples(workspace, unit, readings[:10]) == 10
    assert store_samples(workspace, unit, readings[:10] + 1) == 0
    assert store_samples(workspace, unit, readings[5:15], first_row=5) == 5
    stored = workspace.samples.read_after(unit, 0, 100, ("CA", "T"))
    np.testing.assert_array_equal(stored.values, readings[:15, :2])


def test_samples_are_sorted_and_matched_by_tag(workspace, unit):
    workspace.samples.append(unit, np.array([2, 1, 2]), ["a", "b"], np.array([[3.0, 4], [1, 2], [9, 9]]))
    workspace.samples.append(unit, np.array([3]), ["c", "a"], np.array([[7.0, 5]]))
    np.testing.assert_array_equal(
        workspace.samples.read_until(unit, 3, 9, ["b", "a"]).values, [[2, 1], [4, 3], [np.nan, 5]]
    )


def test_a_gap_splits_state_intervals_and_shows_in_the_timeline(workspace, unit, readings):
    send_and_score(workspace, unit, readings)
    send_and_score(workspace, unit, readings[140:], first_row=400)
    before_gap = workspace.state_intervals.find_at(unit, START + 300 * STEP)
    assert (before_gap.state, before_gap.kind, before_gap.last) == ("coolant too warm", "fault", START + 239 * STEP)
    assert workspace.state_intervals.find_at(unit).first >= START + 400 * STEP
    kinds = workspace.state_intervals.downsample_kinds(unit, *workspace.state_intervals.get_time_span(unit), 10, STEP)
    assert [kinds[slot] for slot in (0, 3, 6, 9)] == ["normal", "fault", None, "fault"]


def test_an_upload_is_stored_under_a_generated_name(workspace):
    upload = workspace.uploads.add("../<b>x.CSV", io.BytesIO(b"a,b\n1,2\n3,4\n"))
    assert upload.name == "../<b>x.CSV"
    assert upload.file.parent == workspace.directory / "uploads"
    assert upload.file.stem.isalnum()
    assert upload.read_history().tags == ("a", "b")


def test_a_layout_id_from_a_rolled_back_transaction_is_not_reused(workspace):
    def insert_and_fail():
        with workspace.database.transaction():
            workspace.database.get_layout(workspace.database.get_layout_id(["discarded"]))
            workspace.database.get_layout_id(["discarded"])
            raise RuntimeError

    with pytest.raises(RuntimeError):
        insert_and_fail()
    layout_ids = [workspace.database.get_layout_id([name]) for name in ("kept", "discarded")]
    assert list(map(workspace.database.get_layout, layout_ids)) == [["kept"], ["discarded"]]
