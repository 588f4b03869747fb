"""The audit trail, on the page and as a file."""

import io
from collections.abc import Iterator
from typing import Any

import flask
import pandas as pd
from dash import Input, Output, State, dcc, html, no_update

from plantmap.app.plant.common.formatting import format_server_time
from plantmap.app.plant.storage.audit import AuditTable
from plantmap.app.web.components.elements import build_card, build_field, build_hint
from plantmap.app.web.components.forms import build_download_link, build_input
from plantmap.app.web.components.grid import build_column, build_grid
from plantmap.app.web.framework.callback_registry import build_poller, get_workspace, polled, route
from plantmap.core.io.export import write_csv

MAX_LISTED_ENTRIES = 1000
EXPORT_BATCH_ROWS = 10_000


def layout() -> Any:
    tools = [
        build_field("Find", build_input("audit-search", placeholder="A name, a unit or a word", debounce=300)),
        build_download_link("Export all as CSV", "/api/audit.csv"),
    ]
    columns = [
        build_column("time", "When", width=155),
        build_column("actor", "Who", width=100),
        build_column("unit", "Unit", width=120),
        build_column("action", "What", minWidth=200, wrapText=True, autoHeight=True),
    ]
    return build_card(
        "Audit trail",
        html.Div(tools, className="row"),
        build_grid("audit", columns, height="max(24rem, 100vh - 19rem)", empty_text="No entries."),
        build_hint(f"The table has the latest {MAX_LISTED_ENTRIES:,} entries that match. The export has all."),
        dcc.Store("audit-sent", data={}),
        build_poller("audit-poller", 2),
    )


@polled(
    "engineer",
    "audit-poller",
    [Output("audit", "rowData"), Output("audit-sent", "data")],
    Input("audit-search", "value"),
    State("audit-sent", "data"),
)
def refresh_audit(_: int, search: str | None, sent: dict[str, Any]) -> Any:
    audit = get_workspace().audit
    revision = {"search": (search or "").strip(), "latest_ids": [entry["id"] for entry in audit.list_latest(1)]}
    if revision == sent:  # the trail is append-only
        return no_update
    rows = [
        dict(entry) | {"id": str(entry["id"]), "time": format_server_time(entry["recorded_at"])}
        for entry in audit.search((search or "").strip(), MAX_LISTED_ENTRIES)
    ]
    return [rows, revision]


@route("engineer", "/api/audit.csv")
def export_audit() -> flask.Response:
    attachment = {"Content-Disposition": "attachment; filename=plantmap-audit.csv"}
    return flask.Response(_generate_csv(get_workspace().audit), mimetype="text/csv", headers=attachment)


def _generate_csv(audit: AuditTable) -> Iterator[bytes]:
    yield "time,who,unit,action\n".encode("utf-8-sig")  # Excel needs the byte order mark to detect UTF-8
    last_id = 0
    while entries := audit.list_after(last_id, EXPORT_BATCH_ROWS):
        frame, buffer = pd.DataFrame(map(dict, entries)), io.BytesIO()
        frame["time"] = pd.to_datetime(frame["recorded_at"].astype(int), unit="s", utc=True)
        write_csv(frame[["time", "actor", "unit", "action"]], buffer, header=False)
        yield buffer.getvalue()
        last_id = entries[-1]["id"]
