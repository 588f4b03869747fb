"""The options shared by every command that reads history files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

EXISTING_FILE = click.Path(path_type=Path)  # The reader and the model loader report a missing file themselves.


def decode_argument(argument: str) -> str:
    """Decode `argument` as UTF-8. In an ASCII locale, Python passes non-ASCII bytes as surrogate escapes."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")


def _parse_roles(
    _context: click.Context, _parameter: click.Parameter, arguments: tuple[str, ...]
) -> dict[str, str] | None:
    pairs = [decode_argument(argument).rpartition("=") for argument in arguments]
    for column, separator, role in pairs:
        if not column:
            raise click.BadParameter(f"expected COLUMN=ROLE, such as path=name, got {separator + role!r}.")
    return {column: role.strip().lower() for column, _, role in pairs} or None


def add_read_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add an option to `command` for each read option of `read_history`, under the same keyword."""
    for option in (
        click.option(
            "--role",
            "roles",
            metavar="COLUMN=ROLE",
            multiple=True,
            callback=_parse_roles,
            help="The role of a column, by name or as #3: time, value, name, quality, unit, description, label, run, "
            "counter or ignore. May be repeated.",
        ),
        click.option("--encoding", metavar="NAME", help="The text encoding, such as cp1251."),
        click.option("--layout", type=click.Choice(["wide", "long", "paired"]), help="How the tags are arranged."),
        click.option("--header-row", type=int, metavar="LINE", help="The line of column names, from 1; 0 for none."),
        click.option("--transposed", is_flag=True, help="The file has one line per tag."),
        click.option("--time-zone", metavar="ZONE", help="The zone of the file's clock times, such as Europe/Berlin."),
        click.option("--date-order", type=click.Choice(["day", "month"]), help="Which comes first in 03/04/2024."),
        click.option(
            "--ignore", type=decode_argument, metavar="COLUMN", multiple=True, help="Leave out; may be repeated."
        ),
        click.option("--label", type=decode_argument, metavar="COLUMN", help="The column that names each row's state."),
    ):
        command = option(command)
    return command
