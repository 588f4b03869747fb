"""Time ranges of a unit's samples that a user has labelled on the Live page."""

from dataclasses import dataclass
from enum import StrEnum

from plantmap.app.plant.storage.database import Table
from plantmap.app.plant.storage.units import Unit


class AnnotationStatus(StrEnum):
    PROPOSED = "proposed"
    ACCEPTED = "accepted"
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class Annotation:
    id: int
    unit: int
    first: int  # sample timestamps in microseconds, both inclusive
    last: int
    row_count: int
    kind: str  # labelling.FAULT or labelling.MODE
    name: str
    advice: str
    author: str
    history_key: str  # a stored copy of the samples, which retention does not delete
    status: str  # an AnnotationStatus
    advice_applied: bool


class AnnotationTable(Table):
    def add(self, unit: Unit, **fields: str | int) -> Annotation:
        """Insert a proposed annotation of `unit`. `fields` are its column values."""
        columns, placeholders = ", ".join(fields), ", ".join("?" * len(fields))
        insert = f"INSERT INTO annotations (unit, {columns}) VALUES (?, {placeholders}) RETURNING *"
        return Annotation(**self.database.write(insert, unit.id, *fields.values())[0])

    def list_for_unit(self, unit: Unit, *, include_withdrawn: bool = False) -> list[Annotation]:
        """Return the annotations of `unit`, oldest first. `include_withdrawn` includes the withdrawn ones."""
        query = "SELECT * FROM annotations WHERE unit = ? AND (? OR status != 'withdrawn') ORDER BY id"
        return [Annotation(**row) for row in self.database.fetch_all(query, unit.id, include_withdrawn)]

    def set_status(self, annotation: Annotation, status: AnnotationStatus) -> None:
        self.database.write("UPDATE annotations SET status = ? WHERE id = ?", status, annotation.id)

    def mark_advice_applied(self, annotation: Annotation) -> None:
        self.database.write("UPDATE annotations SET advice_applied = 1 WHERE id = ?", annotation.id)
