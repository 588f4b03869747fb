"""How far each file of a unit's source has been read."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import ConfigDict, Field

from plantmap.app.plant.common.records import Record
from plantmap.app.plant.storage.database import Table
from plantmap.app.plant.storage.units import Unit


class FilePosition(Record):
    model_config = ConfigDict(extra="ignore")  # Version 1 also stored `sound`, which nothing needs.

    offset: int = 0
    digest: str = Field(default="", alias="witness")  # Of the first and last bytes read. Detects a replaced file.
    inode: int = 0
    finished_signature: str = Field(default="", alias="finished")  # The file's signature when it was read to its end.
    error: str = Field(default="", alias="problem")  # Why a line, or the file, was last skipped.
    skipped_line_count: int = 0
    header: str = ""  # The last one that was read, if the file's first lines may not hold it.


class SourceFileTable(Table):
    def get_positions(self, unit: Unit) -> dict[Path, FilePosition]:
        rows = self.database.fetch_all("SELECT path, position FROM source_files WHERE unit = ?", unit.id)
        return {Path(os.fsdecode(row["path"])): FilePosition(**json.loads(row["position"])) for row in rows}

    def put(self, unit: Unit, path: Path, position: FilePosition) -> None:
        statement = "REPLACE INTO source_files VALUES (?, ?, ?)"
        self.database.write(statement, unit.id, bytes(path), json.dumps(position.model_dump()))

    def remove(self, unit: Unit, paths: Iterable[Path]) -> None:
        with self.database.transaction() as connection:
            rows = [(unit.id, bytes(path)) for path in paths]
            connection.executemany("DELETE FROM source_files WHERE unit = ? AND path = ?", rows)

    def list_errors(self, unit: Unit, limit: int) -> list[str]:
        """Return the last error of up to `limit` files."""
        query = """SELECT json_extract(position, '$.problem') AS error FROM source_files
                   WHERE unit = ? AND error != '' LIMIT ?"""
        return [row["error"] for row in self.database.fetch_all(query, unit.id, limit)]
