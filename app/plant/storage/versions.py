"""The immutable model versions of each unit, numbered from 1."""

import time
import uuid
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from plantmap.app.plant.storage.database import Database, Table, decode_row
from plantmap.app.plant.storage.training_entries import TrainingEntry
from plantmap.app.plant.storage.units import Unit
from plantmap.core import load
from plantmap.core.common.errors import InputError
from plantmap.core.model.model import Model

_load_cached = lru_cache(maxsize=32)(load)
_ENTRIES = TypeAdapter(list[TrainingEntry])


@dataclass(frozen=True)
class Version:
    unit: int
    number: int
    file: Path
    settings: dict[str, Any]
    author: str
    data: list[TrainingEntry]
    created: float

    @property
    def model(self) -> Model:
        return _load_cached(self.file)


class VersionTable(Table):
    def __init__(self, database: Database, directory: Path) -> None:
        super().__init__(database)
        self.directory = directory
        self._active_models: dict[int, tuple[int | None, Model]] = {}  # by unit id; read for every sample and poll

    def write_file(self, model: Model) -> Path:
        """Save `model` for `add`, and return the path. This is slow, so call it outside any transaction."""
        file = self.directory / f"{uuid.uuid4().hex}.plantmap"
        model.save(file)
        _load_cached(file)  # fills the cache, so that `add` does not load it inside a transaction
        return file

    def add(self, unit: Unit, file: Path, author: str, data: list[TrainingEntry]) -> Version:
        """Register `file`, from `write_file`, as the next version of `unit`, trained by `author` on `data`."""
        insert = """INSERT INTO versions SELECT ?1, coalesce(max(number), 0) + 1, ?2, ?3, ?4, ?5, ?6
                    FROM versions WHERE unit = ?1 RETURNING number"""
        settings = to_json(_load_cached(file).settings).decode()
        entries = _ENTRIES.dump_json(_ENTRIES.validate_python(data)).decode()
        rows = self.database.write(insert, unit.id, file.name, settings, author, entries, time.time())
        return self.get(unit, rows[0]["number"])

    def list_for_unit(self, unit: Unit) -> list[Version]:
        """Return the versions of `unit`, newest first."""
        return self._select("unit = ? ORDER BY number DESC", unit.id)

    def get(self, unit: Unit, number: int | None) -> Version:
        if not (versions := self._select("unit = ? AND number = ?", unit.id, number)):
            raise InputError(f"{unit.name} has no " + (f"version {number}." if number else "active model."))
        return versions[0]

    def find_active(self, unit: Unit | None) -> Version | None:
        return self.get(unit, unit.version) if unit and unit.version else None

    def load_model(self, unit: Unit, number: int | None = None) -> Model:
        """Return the model of version `number` of `unit`, or the active model."""
        number, cached = number or unit.version, self._active_models.get(unit.id)
        if cached and cached[0] == number:
            return cached[1]
        model = self.get(unit, number).model
        if number == unit.version and not self.database.connection.in_transaction:  # which may roll back
            self._active_models[unit.id] = number, model
        return model

    def evict_cached_model(self, unit: Unit) -> None:
        """Drop the cached active model of `unit`."""
        self._active_models.pop(unit.id, None)

    def try_load_model(self, unit: Unit | None) -> Model | None:
        """Return the active model of `unit`, or None if it is absent or damaged and must be replaceable."""
        try:
            return self.load_model(unit) if unit else None
        except InputError:
            return None

    def _select(self, where: str, *values: Any) -> list[Version]:
        return [
            Version(
                **decode_row(
                    row, "settings", data=_ENTRIES.validate_json(row["data"]), file=self.directory / row["file"]
                )
            )
            for row in self.database.fetch_all(f"SELECT * FROM versions WHERE {where}", *values)
        ]
