"""The printable shift report: what happened in a period, and what is still open."""

import time
from collections import Counter
from operator import attrgetter
from typing import Any

import flask
from flask import request

from plantmap.app.plant.alarms.cases import get_alarm_duration
from plantmap.app.plant.common.clock import parse_time
from plantmap.app.plant.common.formatting import format_duration, format_server_time, format_time_zone
from plantmap.app.plant.runtime.status import get_status
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.api.samples import get_unit_or_404
from plantmap.app.web.components import status_text
from plantmap.app.web.components.alarms import (
    PRIORITY_SYMBOLS,
    format_alarm_status,
    format_alarm_tags,
    format_alarm_title,
)
from plantmap.app.web.components.elements import parse_number
from plantmap.app.web.framework.callback_registry import get_plant, get_workspace, route
from plantmap.app.web.pages.alarms.baseline import format_baseline_change
from plantmap.core.alarms import DRIFT, PRIORITIES
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list

REPORT_PATH = "/shift-report"
DEFAULT_HOURS, MAX_HOURS = 12, 168
# These limits, with the two-line rows of the template, keep the report on one sheet.
MAX_ALARM_ROWS, MAX_OPEN_ROWS, MAX_LISTED_NOTES = 16, 10, 4


@route("viewer", REPORT_PATH)
def render_shift_report() -> tuple[str, int]:
    unit = get_unit_or_404(request.args["unit"]) if request.args.get("unit") else None
    form = {"unit": unit, "hours": request.args.get("hours", DEFAULT_HOURS), "end": request.args.get("end", "")}
    try:
        report = _build_report(unit, *_parse_period(str(form["hours"]), str(form["end"])))
    except InputError as error:
        return flask.render_template("shift_report.html", problem=str(error), **form), 400
    return flask.render_template("shift_report.html", **form, **report), 200


def _parse_period(hours_text: str, end_text: str) -> tuple[float, float]:
    """Return the start and end, in seconds, of the `hours_text` hours up to `end_text`, or up to now if it is blank."""
    hours = parse_number(hours_text)
    if hours is None or not 0 < hours <= MAX_HOURS:
        raise InputError(f"The length must be over 0 and at most {MAX_HOURS} hours, got {hours_text[:40]!r}.")
    end = parse_time(end_text) / 1e6 if end_text.strip() else time.time()
    if not 0 < end <= time.time():
        raise InputError(f"The end must be a past time after 1970, got {end_text[:40]!r}.")
    return end - hours * 3600, end


def _build_report(unit: Unit | None, start: float, end: float) -> dict[str, Any]:
    workspace = get_workspace()
    units = [unit] if unit else workspace.units.list_all()
    occurred, open_alarms = workspace.alarms.list_occurred(unit, start, end), workspace.alarms.list_open(unit, -1)
    open_ids = {alarm.id for alarm in open_alarms}
    of_period = {*occurred, *workspace.alarms.list_cleared(unit, start, end)}
    closed = sorted((alarm for alarm in of_period if alarm.id not in open_ids), key=attrgetter("raised", "id"))
    listed_open = open_alarms[:MAX_OPEN_ROWS]
    ranked = sorted(closed, key=lambda alarm: -PRIORITIES.index(alarm.priority))
    listed_ids = {alarm.id for alarm in ranked[: MAX_ALARM_ROWS - len(listed_open)]}
    statuses = [get_status(get_plant(), each) for each in units]
    notes = {
        "Not normal now": [
            f"{status.unit.name} ({status_text.format_title(status)})"
            for status in statuses
            if status.confirmed_kind != "normal"
        ],
        "Shelves in force": [
            f"{shelf.unit_name}: {format_alarm_title(shelf.state)} until {format_server_time(shelf.until)}"
            for shelf in workspace.shelves.list_in_force(unit.id if unit else None)
        ],
        "Baseline changes": [
            f"{each.name}: {format_baseline_change(change)}"
            for each in units
            for change in workspace.baseline_changes.list_for_unit(each)
            if start <= change.recorded_at < end
        ],
    }
    return {
        "period": f"{format_server_time(start)} to {format_server_time(end)}",
        "created": f"{format_server_time(time.time())}. Times are in {format_time_zone()}",
        "counts": _count_alarms(occurred),
        "tables": [
            ("Still open", [_build_row(alarm) for alarm in listed_open], len(open_alarms)),
            ("Closed", [_build_row(alarm) for alarm in closed if alarm.id in listed_ids], len(closed)),
        ],
        "notes": {title: format_list(items, MAX_LISTED_NOTES) or "None" for title, items in notes.items()},
    }


def _count_alarms(occurred: list[Alarm]) -> dict[str, int]:
    alarms = [alarm for alarm in occurred if alarm.kind != DRIFT]
    verdicts = Counter(alarm.verdict for alarm in alarms)
    return {
        "Alarms raised": len(alarms),
        "High priority": sum(alarm.priority == "high" for alarm in alarms),
        **{verdict.capitalize(): verdicts[verdict] for verdict in ("real", "nuisance", "planned")},
        "No verdict": verdicts[None],
        "Advisories": len(occurred) - len(alarms),
    }


def _build_row(alarm: Alarm) -> dict[str, str]:
    workspace = get_workspace()
    comments = [f"{entry['actor']}: {entry['text']}" for entry in workspace.alarms.list_comments(alarm.id)]
    notes = [alarm.verdict and alarm.verdict.capitalize(), alarm.owner and f"Owner: {alarm.owner}"]
    return {
        "priority": "i" if alarm.kind == DRIFT else PRIORITY_SYMBOLS[alarm.priority],
        "raised": format_server_time(alarm.raised / 1e6),
        "duration": format_duration(get_alarm_duration(workspace, workspace.units.get(alarm.unit_name), alarm)),
        "title": f"{alarm.unit_name}: {format_alarm_title(alarm.state, alarm.tags)}",
        "tags": format_alarm_tags(alarm),
        "status": ". ".join(filter(None, [*notes, format_alarm_status(alarm)])),
        "comment": comments[-1] if comments else "",
    }
