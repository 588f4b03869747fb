"""Parsing, storage and export of uploads."""

import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from plantmap.app.plant.runtime.removal import remove_unit
from plantmap.app.plant.storage.histories import StoredHistory
from plantmap.app.plant.storage.jobs import TrainingRequest
from plantmap.app.plant.training import upload_reader
from plantmap.app.plant.training.tag_metadata import get_tag_table
from plantmap.app.plant.training.training_data import build_upload_entry, load_entries
from plantmap.core import InputError, read_history
from plantmap.core.exploration.labelling import LabelInterval
from plantmap.core.history import Question
from tests.support.plant_fixtures import add_unit, wait_until

FORMS = sorted(path for path in Path(__file__).parents[2].glob("**/forms/*") if path.suffix != ".json")
SPECIAL_NAMES = ["<script>alert(1)</script>", "=SUM(A1)", "../x"]


def build_csv(tags, start="2024-03-01", rows=40):
    values = np.random.default_rng(0).normal(size=(rows, len(tags))).round(3)
    return pd.DataFrame(values, pd.date_range(start, periods=rows, freq="min", name="time"), tags).to_csv()


@pytest.mark.slow
def test_a_stored_history_equals_the_parsed_file(workspace):
    compared = 0
    for form in FORMS:
        try:
            read = read_history(form)
        except InputError:
            continue
        stored = workspace.uploads.add(form.name, io.BytesIO(form.read_bytes())).read_history()
        pd.testing.assert_frame_equal(stored.to_frame(), read.to_frame())
        assert (stored.units, stored.on_change) == (read.units, read.on_change)
        compared += 1
    assert compared > 30


@pytest.mark.slow
def test_the_reader_process_returns_a_question(workspace):
    content = b"time,a\n01/02/2024 00:00,1\n01/02/2024 00:01,2\n"
    upload = workspace.uploads.add("dates.dat", io.BytesIO(content))
    wait_until(lambda: upload_reader.request_history(upload).error)
    question = upload_reader.request_history(upload).error
    assert isinstance(question, Question) and question.option == "date_order" and "--" not in question.prompt


def test_a_file_is_read_again_after_an_answer_is_undone(workspace):
    upload = workspace.uploads.add("a.csv", io.BytesIO(build_csv(["a", "b"]).encode()))
    for label in ("b", None, "b"):
        workspace.uploads.set_options(upload, label=label)
        upload = workspace.uploads.get(upload.id)
        wait_until(lambda upload=upload: isinstance(upload_reader.request_history(upload), StoredHistory))
        assert set(workspace.uploads.directory.iterdir()) == {upload.file, upload.directory}


def test_a_history_is_deleted_only_when_unreferenced(workspace, unit, add_file, reactor_model):
    learned, queued = (add_file(name, build_csv(["a", "b"])) for name in ("learned.csv", "queued.csv"))
    workspace.versions.add(
        unit, workspace.versions.write_file(reactor_model), "", [build_upload_entry(workspace, learned)]
    )
    job = workspace.jobs.add(TrainingRequest("another", "", [build_upload_entry(workspace, queued)]))
    (unreferenced := workspace.uploads.directory / "from-another-database").mkdir()
    (abandoned := workspace.uploads.directory / "old.draft").mkdir()
    os.utime(abandoned, (0, 0))
    for upload in (learned, queued):
        workspace.uploads.remove(upload)
    assert set(workspace.uploads.directory.iterdir()) == {learned.directory, queued.directory, unreferenced}
    workspace.jobs.stop(job.id)
    remove_unit(workspace, unit, "an engineer")
    assert list(workspace.uploads.directory.iterdir()) == [unreferenced]


def test_files_combine_side_by_side_and_end_to_end(workspace, add_file):
    later = add_file("later.csv", build_csv(["TI-1", "PI-2"], "2024-03-02"))
    parts = [later, add_file("TI-1.csv", build_csv(["Value"])), add_file("PI-2.csv", build_csv(["Value"]))]
    combined = workspace.uploads.add_combined(parts)
    for part in parts:
        workspace.uploads.remove(part)
    history = combined.read_history()
    assert (history.tags, len(history), history.runs[-1]) == (("TI-1", "PI-2"), 80, 1)
    assert history.times.is_monotonic_increasing and not np.isnan(history.values).any()
    workspace.uploads.remove(combined)
    assert not list(workspace.uploads.directory.iterdir())


def test_a_version_keeps_its_data_as_it_was(workspace, unit, add_file, reactor_model):
    upload = add_file("a.csv", build_csv(["a", "b", "c"]))
    workspace.label_intervals.add(upload, LabelInterval("mode", "winter", [[0, 10]]), "an engineer", accepted=True)
    workspace.label_intervals.add(upload, LabelInterval("fault", "a guess", [[20, 30]]), "an operator", accepted=False)
    workspace.uploads.update_setup(upload, ignore=["b"], units={"a": "bar"})
    data = [build_upload_entry(workspace, workspace.uploads.get(upload.id))]
    version = workspace.versions.add(unit, workspace.versions.write_file(reactor_model), "an engineer", data)
    workspace.uploads.remove(upload)
    (history,), modes = load_entries(workspace, version.data)
    assert (history.tags, history.units, modes) == (("a", "c"), {"a": "bar"}, ["winter"])
    assert list(history.labels) == ["winter"] * 10 + ["normal"] * 30
    assert not upload.file.exists()


def test_the_chosen_period_aligns_tags_stored_on_change(workspace, add_file):
    times = pd.date_range("2024-03-01", periods=120, freq="10s")
    events = pd.DataFrame({"tag": list("abc") * 40, "time": times, "value": np.arange(120.0)})
    workspace.uploads.update_setup(upload := add_file("long.csv", events.to_csv(index=False)), period=120)
    (history,), _ = load_entries(workspace, [build_upload_entry(workspace, workspace.uploads.get(upload.id))])
    assert history.period == 120 and history.values[1].tolist() == [12, 10, 11]


def test_names_stay_text_in_exports_and_file_names(workspace, client, add_file):
    upload = add_file('../"x".csv', build_csv(SPECIAL_NAMES))
    for index, name in enumerate(SPECIAL_NAMES):
        workspace.label_intervals.add(
            upload, LabelInterval("fault", name, [[10 * index, 10 * index + 10]]), "someone", accepted=True
        )
    assert upload.file.parent == upload.directory.parent == workspace.uploads.directory
    for export, column in (("labels", "label"), ("tags", "tag")):
        response = client.get(f"/api/uploads/{upload.id}/{export}.csv")
        assert response.headers["Content-Disposition"] == f"attachment; filename=x-{export}.csv"
        assert pd.read_csv(io.BytesIO(response.data))[column].tolist()[:3] == [SPECIAL_NAMES[0], "'=SUM(A1)", "../x"]


@pytest.mark.parametrize(("encoding", "separator"), [("utf-8-sig", ","), ("cp1252", ";"), ("utf-16", "\t")])
def test_descriptions_are_imported(workspace, client, add_file, encoding, separator):
    url = f"/api/uploads/{(upload := add_file('a.csv', build_csv(['TI-1', 'b']))).id}/tags.csv"
    text = "Tag Name|Description|Eng Units\r\nti-1|Kühler Eintritt|°C\r\nother|x|y\r\n".replace("|", separator)
    assert client.post(url, data=text.encode(encoding)).json == {"tags": 1}
    first = get_tag_table(workspace.uploads.get(upload.id)).iloc[0]
    assert (first["description"], first["unit"]) == ("Kühler Eintritt", "°C")
    for invalid_body in (b"", b"a,b\n1,2\n", b"tag,unit\nnone,K\n"):
        assert client.post(url, data=invalid_body).status_code == 400


def test_a_model_is_downloaded_and_imported(workspace, client_as, reactor_model):
    unit, engineer = add_unit(workspace, "<b>Line", reactor_model), client_as("engineer")
    url = "/api/units/<b>Line/versions"
    with engineer.get(f"{url}/1/model") as response:
        assert response.headers["Content-Disposition"] == "attachment; filename=bLine-v1.plantmap"
        model = response.data
    assert b"<b>" not in engineer.get(f"{url}/1/report").data
    assert client_as("operator").post(url, data=model).status_code == 403
    assert "damaged" in engineer.post(url, data=model[:5000]).json["error"]
    assert engineer.post(url, data=model).json == {"version": 2}
    assert workspace.units.get(unit.name).version == 1
    assert len(list(workspace.versions.directory.iterdir())) == 2
