"""Loads the numbered scripts in migrations/. A workspace's version is the number of scripts applied.

To change the schema, add the next script. Never edit a released one.
"""

import sqlite3
from collections.abc import Iterator
from pathlib import Path

MIGRATIONS = [script.read_text("utf-8") for script in sorted(Path(__file__).with_name("migrations").glob("*.sql"))]


def split_statements(script: str) -> Iterator[str]:
    """Yield each statement of `script`. `executescript` would commit the migration's transaction."""
    statement = ""
    for fragment in script.split(";"):
        statement += f"{fragment};"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    yield statement  # a trailing comment, or an incomplete statement that SQLite will reject
