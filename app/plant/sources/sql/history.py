"""Imports a past period of a SQL table, to train on."""

import tempfile
from collections.abc import Iterator
from itertools import batched
from typing import IO, Any

from plantmap.app.plant.common.clock import to_local_datetime
from plantmap.app.plant.sources.connection import Connection
from plantmap.app.plant.sources.rows.cadence import SECOND
from plantmap.app.plant.sources.sql.table import SqlTable, open_table
from plantmap.app.plant.storage.uploads import Upload
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError
from plantmap.core.history import MAX_CELLS

_CELLS_PER_GROUP = 500_000


def import_period(workspace: Workspace, connection: Connection, start: int, end: int, actor: str) -> tuple[Upload, str]:
    """Add the rows of `export_period` to `workspace` as an upload. Return it and the export's warning."""
    name = f"{connection.config.table} {to_local_datetime(start):%Y-%m-%d} to {to_local_datetime(end):%Y-%m-%d}.parquet"
    with tempfile.TemporaryFile(dir=workspace.uploads.directory) as file:
        row_count, warning = export_period(connection, start, end, file)
        file.seek(0)
        upload = workspace.uploads.add(name, file)
    action = f"Imported {row_count:,} rows from {connection.config.address} as {upload.name}"
    workspace.audit.record(actor, f"{action}. {warning}" if warning else action)
    return upload, warning


def export_period(connection: Connection, start: int, end: int, file: IO[bytes]) -> tuple[int, str]:
    """Write the rows from `start` until before `end` (microseconds) to `file` as Parquet.

    Return their count, and a warning about skipped rows or "". Names that `connection` maps become those tags.
    """
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    if start >= end:
        raise InputError("The start of the period must be before its end.")
    row_count, tags = 0, {name: tag for tag, name in connection.config.tags.items()}
    with open_table(connection) as table:
        if table.is_long:
            fields = [("tag", pa.string()), ("value", pa.string())]
        else:
            types = {True: pa.string(), False: pa.float64()}
            fields = [(tags.get(name, name), types[table.is_text_column(name)]) for name in table.list_value_columns()]
        schema = pa.schema([("time", pa.timestamp("us", "UTC")), *fields])
        with ParquetWriter(file, schema) as writer:
            for rows in batched(_iterate_rows(table, start, end, tags), _CELLS_PER_GROUP // len(schema), strict=False):
                row_count += len(rows)
                if row_count * (1 if table.is_long else len(fields)) > MAX_CELLS:
                    raise InputError(f"The period has over {MAX_CELLS:,} values. Import a shorter one.")
                writer.write_table(pa.table([list(column) for column in zip(*rows, strict=True)], schema))
        if table.quality.question:
            raise InputError(table.quality.question)
        warning = table.describe_skipped_rows()
    if not row_count:
        period = f"{to_local_datetime(start)} to {to_local_datetime(end)}"
        raise InputError(warning or f"{connection.config.table} has no rows from {period}.")
    return row_count, warning


def _iterate_rows(table: SqlTable, start: int, end: int, tags: dict[str, str]) -> Iterator[list[Any]]:
    if table.find_newest_time() is None:
        return
    are_texts = [] if table.is_long else [table.is_text_column(name) for name in table.list_value_columns()]
    for second, rows in table.iterate_seconds(start // SECOND, end // SECOND + 1, None):
        for row in rows:
            if not start <= (timestamp := table.time_column.get_timestamp(row[0], second)) < end:
                continue
            is_good = table.is_row_good(row)
            if table.is_long:  # In a long table an absent value means "unchanged", so a bad one must be named.
                value = str(float(row[2]) if isinstance(row[2], bool) else row[2])
                yield [
                    timestamp,
                    tags.get(str(row[1]), str(row[1])),
                    value if is_good and row[2] is not None else "Bad",
                ]
            else:
                cells = enumerate(are_texts, start=1)
                yield [
                    timestamp,
                    *((row[i] if is_good else None) if text else table.read_number(row, i) for i, text in cells),
                ]
