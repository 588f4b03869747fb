"""Each unit's list of logged failures."""

import json
from dataclasses import dataclass

from plantmap.app.plant.storage.database import Table, decode_row
from plantmap.app.plant.storage.units import Unit
from plantmap.core.io.event_log import LoggedEvent, Rows, parse_event_rows


@dataclass(frozen=True)
class EventLog:
    unit: int
    name: str  # of the uploaded file
    cells: Rows  # unparsed, so that `date_order` can be chosen after the upload
    date_order: str | None

    def parse_events(self) -> list[LoggedEvent]:
        """Return the failures. Raises `Question` while `date_order` is needed."""
        return parse_event_rows(self.cells, self.date_order)


class EventLogTable(Table):
    def set(self, unit: Unit, name: str, cells: Rows, date_order: str | None = None) -> None:
        """Replace the event log of `unit`."""
        self.database.write("REPLACE INTO event_logs VALUES (?, ?, ?, ?)", unit.id, name, json.dumps(cells), date_order)

    def find(self, unit: Unit) -> EventLog | None:
        row = self.database.fetch_one("SELECT * FROM event_logs WHERE unit = ?", unit.id)
        return EventLog(**decode_row(row, "cells")) if row else None

    def remove(self, unit: Unit) -> None:
        self.database.write("DELETE FROM event_logs WHERE unit = ?", unit.id)
