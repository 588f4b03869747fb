"""HTTP routes that import and export labels, tag descriptions, event logs, models and reports."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import flask
import numpy as np
import pandas as pd
from flask import request
from werkzeug.utils import secure_filename

from plantmap.app.plant.storage.training_entries import TrainingEntry
from plantmap.app.plant.storage.uploads import Upload
from plantmap.app.plant.training.event_logs import import_event_log
from plantmap.app.plant.training.tag_metadata import MAX_BYTES, get_tag_table, import_tag_metadata
from plantmap.app.plant.training.upload_reader import require_history
from plantmap.app.web.api.samples import get_unit_or_404
from plantmap.app.web.auth import access
from plantmap.app.web.components.forms import record_audit
from plantmap.app.web.framework.callback_registry import get_workspace, route
from plantmap.core import load
from plantmap.core.evaluation.report import render_report_html
from plantmap.core.history.segments import find_segments
from plantmap.core.io import event_log
from plantmap.core.io.export import write_csv

MAX_MODEL_BYTES = 2**30


def _send_attachment(content: bytes | Path, *name_parts: object) -> flask.Response:
    name = secure_filename("-".join(map(str, name_parts)))
    file = io.BytesIO(content) if isinstance(content, bytes) else content
    return flask.send_file(file, as_attachment=True, download_name=name)


def _send_csv(frame: pd.DataFrame, upload: Upload, name: str) -> flask.Response:
    write_csv(frame, content := io.BytesIO())
    return _send_attachment(content.getvalue(), upload.name.rpartition(".")[0] or upload.name, name)


def _get_parsed_upload(upload_id: int) -> Upload:
    require_history(upload := get_workspace().uploads.get(upload_id))
    return upload


@contextmanager
def _receive_file(max_bytes: int) -> Iterator[Path]:
    request.max_content_length = max_bytes
    with tempfile.TemporaryDirectory(dir=get_workspace().get_subdirectory("cache")) as directory:
        with (path := Path(directory, "The file")).open("wb") as file:
            shutil.copyfileobj(request.stream, file)
        yield path


@route("viewer", "/api/uploads/<int:upload_id>/labels.csv")
def export_labels(upload_id: int) -> flask.Response:
    upload = _get_parsed_upload(upload_id)
    history, labelling = upload.read_history(), get_workspace().label_intervals.compute_labelling(upload)
    first, last = np.array([(span.start, span.stop - 1) for span in find_segments(labelling.codes)]).T
    kinds, labels = zip(*(labelling.classes[code] for code in labelling.codes[first]), strict=True)
    times = {} if history.times is None else {"from": history.times[first], "to": history.times[last]}
    columns = {**times, "first_row": first + 1, "last_row": last + 1, "kind": kinds, "label": labels}
    return _send_csv(pd.DataFrame(columns), upload, "labels.csv")


@route("viewer", "/api/uploads/<int:upload_id>/tags.csv")
def export_tags(upload_id: int) -> flask.Response:
    upload = _get_parsed_upload(upload_id)
    return _send_csv(get_tag_table(upload), upload, "tags.csv")


@route("engineer", "/api/uploads/<int:upload_id>/tags.csv", "POST")
def import_tags(upload_id: int) -> tuple[dict[str, int], int]:
    upload = _get_parsed_upload(upload_id)
    with _receive_file(MAX_BYTES) as file:
        tag_count = import_tag_metadata(get_workspace(), upload, file)
    record_audit(f"Imported descriptions for {upload.name}")
    return {"tags": tag_count}, 201


@route("engineer", "/api/units/<name>/events", "POST")
def import_events(name: str) -> tuple[dict[str, str], int]:
    """Replace the event log of the unit `name` with the file in the request body."""
    unit, file_name = get_unit_or_404(name), request.args.get("name", "an event log")[:200]
    with _receive_file(event_log.MAX_BYTES) as file:
        import_event_log(get_workspace(), unit, file_name, file)
    record_audit(f"Imported the event log {file_name}", unit.name)
    return {"name": file_name}, 201


@route("viewer", "/api/units/<name>/versions/<int:number>/model")
def download_model(name: str, number: int) -> flask.Response:
    return _send_attachment(
        get_workspace().versions.get(get_unit_or_404(name), number).file, name, f"v{number}.plantmap"
    )


@route("viewer", "/api/units/<name>/versions/<int:number>/report")
def download_report(name: str, number: int) -> flask.Response:
    page = render_report_html(
        get_workspace().versions.get(get_unit_or_404(name), number).model, title=f"{name}, version {number}"
    )
    return _send_attachment(page.encode(), name, f"v{number}-report.html")


@route("engineer", "/api/units/<name>/versions", "POST")
def import_model(name: str) -> tuple[dict[str, int], int]:
    """Store the model file in the request body as the next version of the unit `name`, without activating it."""
    unit, versions, file_name = (
        get_unit_or_404(name),
        get_workspace().versions,
        request.args.get("name", "a model file")[:200],
    )
    with _receive_file(MAX_MODEL_BYTES) as received:
        file = versions.write_file(load(received))
    number = versions.add(unit, file, access.get_actor(), [TrainingEntry(name=f"the imported {file_name}")]).number
    record_audit(f"Imported {file_name} as version {number}", unit.name)
    return {"version": number}, 201
