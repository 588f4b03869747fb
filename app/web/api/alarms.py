"""Alarms over HTTP: the list, acknowledgement and the journal as CSV."""

import io
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import flask
import pandas as pd
from flask import request

from plantmap.app.plant.alarms import responses
from plantmap.app.plant.common.clock import to_utc_datetime
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.database import LATEST
from plantmap.app.plant.storage.journal import JournalTable
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.api.samples import get_limit_parameter, get_unit_or_404
from plantmap.app.web.auth import access
from plantmap.app.web.components.alarms import list_alarm_drift
from plantmap.app.web.framework.callback_registry import get_workspace, route
from plantmap.core.io.export import write_csv

EXPORT_PATH = "/alarms.csv"
EXPORT_BATCH_ROWS = 5000
_EXPORT_COLUMNS = [
    "when",
    "who",
    "unit",
    "alarm",
    "event",
    "kind",
    "state",
    "priority",
    "tags",
    "sample_time",
    "note",
    "past",
]


@route("viewer", "/api/units/<name>/alarms")
def list_unit_alarms(name: str) -> list[dict[str, Any]]:
    """Return the alarms of the unit `name`, newest first."""
    return [
        _serialize_alarm(alarm)
        for alarm in get_workspace().alarms.list_history(get_unit_or_404(name), get_limit_parameter())
    ]


@route("operator", "/api/alarms/<int:alarm_id>/acknowledge", "POST")
def acknowledge_alarm(alarm_id: int) -> dict[str, Any]:
    alarms = get_workspace().alarms
    if alarms.find(alarm_id) is None:
        flask.abort(404, f"There is no alarm {alarm_id}.")
    responses.acknowledge_alarm(get_workspace(), alarm_id, access.get_actor())
    return _serialize_alarm(alarms.get(alarm_id))


@route("viewer", EXPORT_PATH)
def export_journal() -> flask.Response:
    unit = get_unit_or_404(request.args["unit"]) if request.args.get("unit") else None
    headers = {"Content-Disposition": "attachment; filename=alarms.csv"}
    return flask.Response(_generate_csv_chunks(get_workspace().journal, unit), mimetype="text/csv", headers=headers)


def _generate_csv_chunks(journal: JournalTable, unit: Unit | None) -> Iterator[str]:
    yield "\ufeff"  # without a byte order mark, Excel misreads non-ASCII names
    before = LATEST
    while True:
        entries = journal.list_latest(unit, EXPORT_BATCH_ROWS, before)
        rows = [
            [
                _format_local_time(entry["recorded_at"]),
                *(entry[name] for name in ("actor", "unit", "alarm", "change", "kind", "state", "priority", "tags")),
                "" if entry["time"] is None else _format_local_time(entry["time"] / 1e6),
                entry["text"],
                entry["is_past"],
            ]
            for entry in entries
        ]
        write_csv(pd.DataFrame(rows, columns=_EXPORT_COLUMNS), chunk := io.StringIO(), header=before == LATEST)
        yield chunk.getvalue()
        if len(entries) < EXPORT_BATCH_ROWS:
            return
        before = entries[-1]["id"]


def _format_local_time(seconds: float) -> str:
    return to_utc_datetime(round(seconds * 1e6)).astimezone().isoformat(" ", "seconds")


def _serialize_alarm(alarm: Alarm) -> dict[str, Any]:
    sample_times = {"began": alarm.began, "raised": alarm.raised, "cleared": alarm.cleared}
    return {
        **{name: getattr(alarm, name) for name in ("id", "kind", "state", "priority", "tags", "acknowledged_by")},
        **{name: None if time is None else to_utc_datetime(time).isoformat() for name, time in sample_times.items()},
        **{name: getattr(alarm, name) for name in ("peak_index", "owner", "verdict")},
        "unit": alarm.unit_name,
        "past": alarm.is_past,
        "drift": [asdict(item) for item in list_alarm_drift(alarm)],
        "acknowledged": _format_utc_time(alarm.acknowledged),
        "shelved_until": _format_utc_time(alarm.shelved_until),
        "comments": [
            {"who": entry["actor"], "when": _format_utc_time(entry["recorded_at"]), "text": entry["text"]}
            for entry in get_workspace().alarms.list_comments(alarm.id)
        ],
    }


def _format_utc_time(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat()
