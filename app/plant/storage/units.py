"""Monitored units, each with one source and one active model."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from plantmap.app.plant.storage.database import Table
from plantmap.core.common.errors import InputError

MAX_NAME_LENGTH = 60
# A unit's row as one text, which is the key of the cache of decoded units. No field has a control character.
_ROW_TEXT = """printf('%d\x1f%s\x1f%s\x1f%s\x1f%s\x1f%s\x1f%d\x1f%d\x1f%d',
                      id, name, source, config, controls, source_offset, version, learning, paused)"""


@dataclass(frozen=True)
class Unit:
    """Instances are shared, so their dicts must not be modified."""

    id: int
    name: str
    source: str | None  # a key of SOURCES
    config: dict[str, Any]  # a change restarts the source
    controls: dict[str, Any]  # applied without restarting the source
    source_offset: dict[str, Any]  # the source's read position, stored with its samples
    version: int | None  # of the active model
    learning: bool
    paused: bool = False  # its source is stopped, and it takes no samples


def validate_unit_name(name: str) -> str:
    """Return `name` stripped, or raise InputError if it cannot be used in a URL."""
    name = name.strip()
    if not name.strip(".") or len(name) > MAX_NAME_LENGTH or not name.isprintable() or "/" in name:
        raise InputError(f"A unit's name must have 1 to {MAX_NAME_LENGTH} characters and no slash, got {name[:80]!r}.")
    return name


@lru_cache(maxsize=4096)
def _decode_unit(row_text: str) -> Unit:
    unit_id, name, source, config, controls, source_offset, version, learning, paused = row_text.split("\x1f")
    return Unit(
        id=int(unit_id),
        name=name,
        source=source or None,
        config=json.loads(config),
        controls=json.loads(controls),
        source_offset=json.loads(source_offset),
        version=int(version) or None,
        learning=learning == "1",
        paused=paused == "1",
    )


class UnitTable(Table):
    def add(self, name: str, source: str | None = None, config: dict[str, Any] | None = None) -> Unit:
        insert = f"INSERT INTO units (name, source, config) VALUES (?, ?, ?) RETURNING {_ROW_TEXT}"
        try:
            return _decode_unit(
                self.database.write(insert, validate_unit_name(name), source, json.dumps(config or {}))[0][0]
            )
        except sqlite3.IntegrityError:
            raise InputError(f"There is already a unit called {name}.") from None

    def list_all(self) -> list[Unit]:
        # One result row, because sqlite3 releases the GIL for each, and a busy server is slow to return it.
        query = f"SELECT group_concat(text, char(30)) FROM (SELECT {_ROW_TEXT} AS text FROM units ORDER BY id)"
        text = self.database.fetch_all(query)[0][0]
        return list(map(_decode_unit, text.split("\x1e"))) if text else []

    def list_names(self) -> list[str]:
        return json.loads(
            self.database.fetch_all("SELECT json_group_array(name) FROM (SELECT name FROM units ORDER BY id)")[0][0]
        )

    def find(self, name: str | None) -> Unit | None:
        row = self.database.fetch_one(f"SELECT {_ROW_TEXT} FROM units WHERE name = ?", name)
        return _decode_unit(row[0]) if row else None

    def get(self, name: str | None) -> Unit:
        if (unit := self.find(name)) is None:
            raise InputError(f"There is no unit called {name}.")
        return unit

    def set_source(self, unit: Unit, source: str, config: dict[str, Any]) -> None:
        update = "UPDATE units SET source = ?, config = ?, source_offset = '{}' WHERE id = ?"
        self.database.write(update, source, json.dumps(config), unit.id)

    def set_controls(self, unit: Unit, **controls: Any) -> None:
        """Merge `controls` into those of `unit`. A value of None removes that control."""
        update = "UPDATE units SET controls = json_patch(controls, ?) WHERE id = ?"
        self.database.write(update, json.dumps(controls), unit.id)

    def set_source_offset(self, unit: Unit, source_offset: dict[str, Any]) -> None:
        self.database.write("UPDATE units SET source_offset = ? WHERE id = ?", json.dumps(source_offset), unit.id)

    def set_version(self, unit: Unit, number: int) -> None:
        self.database.write("UPDATE units SET version = ? WHERE id = ?", number, unit.id)

    def get_known_tags(self, unit: Unit) -> set[str]:
        """Return the tags of every model that has been active on `unit`."""
        return {row["tag"] for row in self.database.fetch_all("SELECT tag FROM unit_tags WHERE unit = ?", unit.id)}

    def add_known_tags(self, unit: Unit, tags: Sequence[str]) -> None:
        insert = "INSERT OR IGNORE INTO unit_tags SELECT ?, value FROM json_each(?)"
        self.database.write(insert, unit.id, json.dumps(tags))

    def set_paused(self, unit: Unit, paused: bool) -> None:
        self.database.write("UPDATE units SET paused = ? WHERE id = ?", paused, unit.id)

    def remove(self, unit: Unit) -> None:
        """Delete `unit` and its dependent rows. `purge_removed_units` deletes its samples and scores later."""
        with self.database.transaction():
            self.database.write("DELETE FROM units WHERE id = ?", unit.id)
            self.database.write("REPLACE INTO removed_units VALUES (?)", unit.id)

    def set_learning(self, unit: Unit, enabled: bool) -> None:
        self.database.write("UPDATE units SET learning = ? WHERE id = ?", enabled, unit.id)
