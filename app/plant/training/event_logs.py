"""Imports a unit's event log, and reads it for backtests and retraining."""

from contextlib import suppress
from pathlib import Path

from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError
from plantmap.core.history import Question
from plantmap.core.io.event_log import LoggedEvent, parse_event_rows, read_event_rows


def import_event_log(workspace: Workspace, unit: Unit, name: str, file: Path) -> None:
    """Store `file`, called `name`, as the event log of `unit`. An unreadable file leaves the present log in place."""
    cells = read_event_rows(file)
    try:
        parse_event_rows(cells)
    except Question as question:
        if question.option != "date_order":  # which the Models page asks for
            raise InputError(f"{question.prompt} Write all times in one form.") from None
    workspace.event_logs.set(unit, name, cells)


def load_events(workspace: Workspace, unit: Unit) -> list[LoggedEvent]:
    """Return the logged failures of `unit`. Raises InputError if their date order has not been chosen."""
    if (event_log := workspace.event_logs.find(unit)) is None:
        return []
    with suppress(Question):
        return event_log.parse_events()
    raise InputError(f"There is a question about the event log {event_log.name}. Answer it on the Models page.")
