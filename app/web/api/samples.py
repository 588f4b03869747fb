"""HTTP routes for health, samples, scores and uploads."""

import json
import sqlite3
from functools import partial
from typing import Any

import flask
from flask import request
from pydantic import BaseModel, PositiveInt

from plantmap.app.plant.common.clock import parse_time, to_utc_datetime
from plantmap.app.plant.common.error_registry import is_disk_full
from plantmap.app.plant.sources.push import ingest_request
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.auth.access import get_actor
from plantmap.app.web.framework.callback_registry import get_plant, get_workspace, route
from plantmap.core.common.validation import report_validation_errors

SAMPLES_RULE = "/api/units/<name>/samples"
MAX_ROWS = 10_000


class _LimitQuery(BaseModel):
    limit: PositiveInt


@route(None, "/healthz")
def get_health() -> tuple[dict[str, str], int]:
    if get_workspace().database.is_full:
        return {"status": "the disk is full"}, 503
    return ({"status": "ok"}, 200) if get_plant().is_scoring else ({"status": "the scoring loop has stopped"}, 503)


@route("viewer", SAMPLES_RULE)
def list_scores(name: str) -> list[dict[str, Any]]:
    """Return the first `limit` scores from `from`, or without `from` the newest, in ascending time order."""
    unit = get_unit_or_404(name)
    time_range = {
        end: _parse_time_parameter(key) for key, end in (("from", "start"), ("to", "end")) if request.args.get(key)
    }
    read_scores = get_workspace().scores.read_first if "start" in time_range else get_workspace().scores.read_last
    return [
        score | {"time": to_utc_datetime(score["time"]).isoformat()}
        for score in read_scores(unit, get_limit_parameter(), **time_range)
    ]


@route("sender", SAMPLES_RULE, "POST")
def receive_samples(name: str) -> dict[str, Any]:
    """Atomically and durably store the request's samples for the unit `name`, and return a receipt."""
    plant, unit = get_plant(), _get_receiving_unit(name)
    on_commit = partial(plant.source_supervisor.record_receipt, unit)
    try:
        return ingest_request(plant.workspace, unit, partial(_get_receiving_unit, name), _read_json_body(), on_commit)
    except sqlite3.OperationalError as error:
        plant.source_supervisor.problems.record_error(name, error)
        if is_disk_full(error):
            message = "The disk is full, so the samples were not saved. Free some space and send them again."
            flask.abort(flask.make_response({"error": message}, 507))
        flask.abort(503, f"The samples were not saved ({error}); the disk may be full. Send them again later.")


@route("viewer", "/api/units/<name>/set-aside")
def list_rejected_samples(name: str) -> list[dict[str, Any]]:
    """Return the samples that were too late or too far ahead for a row, latest arrival first."""
    return [
        {
            "time": to_utc_datetime(row["time"]).isoformat(),
            "reason": row["reason"],
            "values": json.loads(row["readings"]),
        }
        for row in get_workspace().rejected_samples.list_latest(get_unit_or_404(name), get_limit_parameter())
    ]


@route("engineer", "/api/uploads", "POST")
def receive_upload() -> tuple[dict[str, int], int]:
    """Stream the request body to disk as a history file."""
    try:
        upload = get_workspace().uploads.add(request.args.get("name") or "upload.csv", request.stream)
    except OSError as error:
        flask.abort(503, f"The file could not be saved: {error.strerror}.")
    get_workspace().audit.record(get_actor(), f"Uploaded {upload.name}")
    return {"id": upload.id}, 201


def get_unit_or_404(name: str) -> Unit:
    return get_workspace().units.find(name) or flask.abort(404, f"There is no unit called {name}.")


def _get_receiving_unit(name: str) -> Unit:
    unit = get_unit_or_404(name)
    if unit.source != "http":
        flask.abort(409, f"{name} does not take samples over HTTP. Set its source to HTTP on the Sources page.")
    if unit.paused:
        flask.abort(409, f"{name} is paused, so the samples were not saved. Send them again once it is resumed.")
    return unit


def _read_json_body() -> bytes:
    if not request.is_json:
        flask.abort(415, "Send the samples as JSON, with the header Content-Type: application/json.")
    return request.get_data()


def _parse_time_parameter(key: str) -> int:
    text = request.args[key]
    # An unescaped + before the zone's offset arrives as a space.
    return parse_time(text.replace(" ", "+") if "T" in text else text)


def get_limit_parameter() -> int:
    """Return the request's `limit` parameter, capped at MAX_ROWS, which is also its default."""
    with report_validation_errors():
        return min(_LimitQuery.model_validate({"limit": request.args.get("limit") or MAX_ROWS}).limit, MAX_ROWS)
