"""The journal of alarm events and operator actions, newest first."""

import sqlite3
from typing import Any

from dash import Input, Output, State, ctx, dcc, html, no_update

from plantmap.app.plant.common.formatting import format_datetime
from plantmap.app.plant.common.scores import split_tags
from plantmap.app.plant.storage.database import LATEST
from plantmap.app.plant.storage.journal import COMMENTED, JUDGED
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.api.alarms import EXPORT_PATH
from plantmap.app.web.components.address import get_address_parameter
from plantmap.app.web.components.alarms import build_alarm_url, format_alarm_title, resolve_scope
from plantmap.app.web.components.elements import build_url, parse_number
from plantmap.app.web.components.forms import build_button
from plantmap.app.web.components.grid import build_column, build_grid
from plantmap.app.web.framework.callback_registry import action, build_poller, get_workspace, polled
from plantmap.app.web.pages.alarms.shift_report import REPORT_PATH
from plantmap.core.alarms import DRIFT, PROCESS, RAISED, UPDATED, WIDENED
from plantmap.core.common.formatting import format_list

PAGE_ROWS = 200

_COLUMNS = [
    build_column("time", "When", width=180),
    build_column("unit", "Unit", width=110, filter=True),
    build_column("alarm", "Alarm", is_link=True, minWidth=140, filter=True),
    build_column("event", "Event", flex=2, minWidth=200, filter=True, wrapText=True, autoHeight=True),
    build_column("actor", "Who", width=110, filter=True),
]
_EVENT_TEXTS = {UPDATED: "Some are back", WIDENED: "More have failed", JUDGED: "Verdict:", COMMENTED: "Commented:"}
_EVENT_TEXTS_BY_KIND = {(PROCESS, UPDATED): "Diagnosis updated", (DRIFT, WIDENED): "More have drifted"}


def layout() -> html.Section:
    buttons = [
        build_button("Newest", "journal-newest", disabled=True),
        build_button("Older", "journal-older", disabled=True),
        html.A("Export CSV", id="export-alarms", download="alarms.csv", className="btn btn-secondary"),
        html.A("Shift report", id="open-shift-report", target="_blank", className="btn btn-secondary"),
    ]
    before_id = parse_number(get_address_parameter("before"))
    return html.Section(
        [
            html.Div([html.H2("Journal"), html.Div(buttons, className="row")], className="toolbar"),
            build_grid("journal", _COLUMNS, empty_text="Every alarm and every response will be listed here."),
            dcc.Store("journal-before", data=before_id if before_id and 0 < before_id < LATEST else None),
            dcc.Store("journal-sent", data={}),
            build_poller("journal-poller", 2),
        ],
        className="card",
    )


@polled(
    "viewer",
    "journal-poller",
    [
        Output("journal", "rowData"),
        Output("journal-newest", "disabled"),
        Output("journal-older", "disabled"),
        Output("export-alarms", "href"),
        Output("open-shift-report", "href"),
        Output("journal-sent", "data"),
    ],
    Input("journal-before", "data"),
    State("alarm-scope", "value"),
    State("unit", "data"),
    State("journal-sent", "data"),
)
def refresh_journal(_: int, before_id: int | None, scope: str, unit_name: str | None, sent: dict[str, Any]) -> Any:
    unit = resolve_scope(scope, unit_name)
    entries = get_workspace().journal.list_latest(unit, PAGE_ROWS + 1, before_id or LATEST)
    shown = entries[:PAGE_ROWS]
    # Entries never change, so the first and last ids identify a page.
    page = {"scope": scope, "before": before_id, "ids": [entry["id"] for entry in (*shown[:1], *shown[-1:])]}
    if page == sent:
        return no_update
    rows = [_build_journal_row(entry, unit, before_id) for entry in shown]
    urls = [build_url(path, unit.name if unit else None) for path in (EXPORT_PATH, REPORT_PATH)]
    return [rows, before_id is None, len(entries) <= PAGE_ROWS, *urls, page]


def _build_journal_row(entry: sqlite3.Row, scope_unit: Unit | None, before_id: int | None) -> dict[str, str]:
    """Return the grid row of `entry`. An alarm's event is listed at its sample's time, a response at the server's."""
    change, kind, tags = entry["change"], entry["kind"], split_tags(entry["tags"])
    event = _EVENT_TEXTS_BY_KIND.get((kind, change)) or _EVENT_TEXTS.get(change, change.capitalize())
    if change == RAISED and entry["is_past"]:
        event = "Past alarm"
    if change in (RAISED, UPDATED, WIDENED) and tags and not (kind == DRIFT and entry["text"]):
        event = f"{event} ({format_list(tags, max_count=2)})"
    elif kind == DRIFT and change in (RAISED, UPDATED, WIDENED):
        event += ". Offsets:"
    return {
        "id": str(entry["id"]),
        "time": format_datetime(round(entry["recorded_at"] * 1e6) if entry["time"] is None else entry["time"]),
        "unit": entry["unit"],
        "alarm": format_alarm_title(entry["state"], tags),
        "alarm_url": build_alarm_url(entry["unit"], entry["alarm"], scope_unit, before=before_id),
        "event": f"{event} {entry['text']}".rstrip(),
        "actor": entry["actor"],
    }


@action(
    "viewer",
    Output("journal-before", "data"),
    Input("journal-newest", "n_clicks"),
    Input("journal-older", "n_clicks"),
    Input("alarm-scope", "value"),
    State("journal-sent", "data"),
)
def change_journal_page(_newest: int, _older: int, _scope: str, sent: dict[str, Any]) -> int | None:
    return sent["ids"][-1] if ctx.triggered_id == "journal-older" else None
