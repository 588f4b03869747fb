"""Read options and training options that outlive one upload."""

import io

import pytest

from plantmap.app.plant.storage.histories import store_history
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError


@pytest.fixture
def uploads(tmp_path):
    return Workspace(tmp_path / "workspace").uploads


def add_upload(uploads, header="time,A,B", day=1, name="export.csv"):
    extra_cells = ",1" * (header.count(",") - 1)
    rows = "".join(f"2024-05-0{day} 08:{row:02}:00,{row * 7 % 11}{extra_cells}\n" for row in range(30))
    return uploads.add(name, io.BytesIO(f"{header}\n{rows}".encode()))


def test_options_are_saved_for_the_same_columns_until_undone(uploads):
    uploads.set_options(first := add_upload(uploads), roles={"B": "ignore"})
    assert add_upload(uploads, day=2).read_history().tags == ("A",)
    assert add_upload(uploads, "time,C,B").options == {}
    uploads.set_options(first, roles=None)
    assert add_upload(uploads, day=3).options == {}


def test_combined_upload_keeps_ignored_tags_and_descriptions(uploads):
    first, second = add_upload(uploads), add_upload(uploads, "time,Value", name="FI-1.csv")
    uploads.update_setup(first, ignore=["B"], descriptions={"A": "Feed"})
    uploads.update_setup(second, descriptions={"Value": "Reflux"})
    combined = uploads.add_combined([uploads.get(first.id), uploads.get(second.id)])
    assert combined.read_history().tags == ("A", "B", "FI-1")
    assert combined.setup == {"ignore": ["B"], "descriptions": {"A": "Feed", "FI-1": "Reflux"}}


def test_labelled_rows_of_an_earlier_reader_are_retained(uploads):
    upload = add_upload(uploads)
    store_history(add_upload(uploads).read_history()[5:], upload.directory)
    uploads.database.write("UPDATE uploads SET pinned_options = options WHERE id = ?", upload.id)
    uploads.set_options(upload, label="B")
    with pytest.raises(InputError, match="read other rows"):
        uploads.get(upload.id).read_history()
    uploads.set_options(upload, label=None)
    assert len(uploads.get(upload.id).read_history()) == 25
