"""Padding rows, which halve what a live sample writes to the disk.

A unit's rows are adjacent in their b-tree, so its next row goes to a page that is nearly full. SQLite then rebalances
three leaves and their parent for about every second row, and writes them all to the WAL. Instead, a row takes the place
of one of the blank rows that follow the unit's newest, and only its own page changes. No query selects their keys.
"""

import sqlite3
from collections.abc import Sequence
from functools import cache
from typing import Any

PADDING_ROWS = 64
_MAX_ROW_BYTES = 950  # SQLite moves most of a longer row to overflow pages, which padding cannot reserve


def insert_rows(
    connection: sqlite3.Connection,
    table: str,
    rows: Sequence[tuple[Any, ...]],
    key_column: str,
    padding_range: tuple[float, float],
    key_expression: str = "?1",
) -> None:
    """Insert `rows` into `table`, whose key starts with its first column, `key_column`.

    Padding rows have a `key_column` strictly inside `padding_range`, which must directly follow the keys of `rows`.
    `key_expression` is SQL that computes `key_column` from a row's values, ?1 onwards.
    """
    if len(rows) == 1 and sum(len(value) for value in rows[0] if isinstance(value, bytes | str)) <= _MAX_ROW_BYTES:
        first_key = f"SELECT min({key_column}) FROM {table} WHERE {key_column} > ? AND {key_column} < ?"
        if not connection.execute(f"DELETE FROM {table} WHERE {key_column} = ({first_key})", padding_range).rowcount:
            blank = [bytes(len(value)) if isinstance(value, bytes) else value for value in rows[0][1:]]
            low, step = padding_range[0], (padding_range[1] - padding_range[0]) / (2 * PADDING_ROWS)
            rows = [*rows, *((low + step * (index + 1), *blank) for index in range(PADDING_ROWS))]
    if rows:
        connection.executemany(_build_insert(table, key_expression, len(rows[0])), rows)


@cache
def _build_insert(table: str, key_expression: str, column_count: int) -> str:
    values = key_expression, *(f"?{number}" for number in range(2, column_count + 1))
    return f"INSERT INTO {table} VALUES ({', '.join(values)})"
