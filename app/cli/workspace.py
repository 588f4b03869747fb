"""Options and helpers shared by the commands that open a workspace."""

import getpass
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from plantmap.core.common.errors import InputError

if TYPE_CHECKING:
    from plantmap.app.plant.storage.workspace import Workspace

workspace_option = click.option(
    "--workspace",
    "directory",
    default="plantmap-workspace",
    show_default=True,
    envvar="PLANTMAP_WORKSPACE",
    show_envvar=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory for samples, scores and models.",
)


def open_workspace(directory: Path, *, create: bool = False) -> Workspace:
    """Open the workspace in `directory`. Without `create`, a missing one is an error instead of an empty workspace."""
    from plantmap.app.plant.storage.database import FILE_NAME
    from plantmap.app.plant.storage.workspace import Workspace

    if (database := directory / FILE_NAME).is_file():
        if hasattr(os, "geteuid") and database.stat().st_uid != os.geteuid() == 0:
            raise InputError(
                f"The workspace {directory} belongs to another user, who could not read what root writes in it. "
                "Run this as that user: sudo -u USER plantmap ..."
            )
    elif not create:
        raise InputError(f"There is no workspace at {directory}. Name yours with --workspace.")
    return Workspace(directory)


def get_actor() -> str:
    """Return the operating system user's name for the audit trail."""
    try:
        return f"{os.environ.get('SUDO_USER') or getpass.getuser()} (command line)"
    except OSError:  # a container's user may have no name
        return "(command line)"


def read_password(*, twice: bool) -> str:
    """Prompt for a password at a terminal, with confirmation if `twice`; otherwise read one line of standard input."""
    if sys.stdin.isatty():
        return click.prompt("Password", hide_input=True, confirmation_prompt=twice, err=True)
    return sys.stdin.readline().rstrip("\r\n").removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")


def echo_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print `rows` under `headings` in left-aligned columns."""
    lines = [headings, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())
