"""`plantmap unit`: add, change and remove live units. A running server follows within a second."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from plantmap.app.cli.progress import show_progress
from plantmap.app.cli.read_options import EXISTING_FILE
from plantmap.app.cli.source_options import add_source_options, build_setup
from plantmap.app.cli.workspace import echo_table, get_actor, open_workspace, workspace_option
from plantmap.core.common.errors import InputError

if TYPE_CHECKING:
    from plantmap.app.plant.storage.units import Unit
    from plantmap.app.plant.storage.workspace import Workspace


@click.group("unit")
def command() -> None:
    """Add, list, pause or remove live units, whether or not a server is running."""


@command.command("add")
@click.argument("name")
@click.option("--model", "model_file", required=True, type=EXISTING_FILE, metavar="MODEL", help="A trained model.")
@add_source_options
@workspace_option
def add_live_unit(name: str, model_file: Path, directory: Path, **options: Any) -> None:
    """Add a unit that scores a source with MODEL."""
    from plantmap.app.plant.sources.setup import add_unit, describe_source

    workspace = open_workspace(directory, create=True)
    unit = add_unit(workspace, name, model_file, build_setup(**options), get_actor())
    click.echo(f"Added {unit.name} to {workspace.directory}. Source: {describe_source(unit)}")


@command.command("set")
@click.argument("name")
@add_source_options
@workspace_option
def set_source(name: str, directory: Path, **options: Any) -> None:
    """Replace a unit's source and its options. Its history stays."""
    from plantmap.app.plant.sources.setup import change_source, describe_source

    unit, warning = change_source(*_open_unit(directory, name), build_setup(**options), get_actor())
    click.echo(f"Changed {unit.name}. Source: {describe_source(unit)}\n{warning}".strip())


@command.command("list")
@workspace_option
def list_units(directory: Path) -> None:
    """Show each unit with its model version, newest sample and source."""
    from plantmap.app.plant.common.clock import to_local_datetime
    from plantmap.app.plant.sources.setup import RESTORED_COPY, describe_source

    workspace = open_workspace(directory)
    rows = []
    for unit in workspace.units.list_all():
        newest = workspace.samples.get_latest_arrival(unit)
        newest_time = f"{to_local_datetime(newest.time):%Y-%m-%d %H:%M:%S}" if newest else "none"
        paused = "paused" if unit.paused else "no"
        rows.append((unit.name, str(unit.version or "none"), paused, newest_time, describe_source(unit)))
    echo_table(("Unit", "Model", "Paused", "Newest sample", "Source"), rows)
    if workspace.settings.get(RESTORED_COPY):
        click.echo("This is a restored copy. It reads and notifies nothing until `plantmap unit resume --restored`.")


@command.command("test")
@click.argument("name")
@click.option("--accept-new-certificate", "accept", is_flag=True, help="Pin the OPC UA certificate last refused.")
@workspace_option
def test_source(name: str, accept: bool, directory: Path) -> None:
    """Connect once, and show where each tag is read from."""
    from plantmap.app.plant.sources.connection import Connection
    from plantmap.app.plant.sources.setup import accept_new_certificate, try_connection

    workspace, unit = _open_unit(directory, name)
    if accept:
        click.echo(accept_new_certificate(workspace, unit, get_actor()))
    model = workspace.versions.load_model(unit)
    result = try_connection(unit.source, Connection.from_unit(workspace, unit), model)
    click.echo(result.summary)
    problems = list(result.problems)
    if result.names:
        for tag in model.source_tags:
            click.echo(f"  {tag}: {result.matched.get(tag, 'not found')}")
        if missing_tags := [tag for tag in model.monitored if tag not in result.matched]:
            problems.append(
                f"{len(missing_tags)} of {len(model.monitored)} tags were not found. "
                "Map them on the Sources page, or with `plantmap unit set` and --tag TAG=NAME."
            )
    if problems:
        raise InputError(" ".join(problems))


@command.command("import")
@click.option("--from", "start", required=True, metavar="TIME", help="The start of the period, as ISO 8601.")
@click.option("--to", "end", required=True, metavar="TIME", help="The end of the period, which is excluded.")
@click.option("--output", "-o", type=Path, metavar="FILE", help="Write a Parquet file instead of adding an upload.")
@add_source_options
@workspace_option
def import_history(start: str, end: str, output: Path | None, directory: Path, **options: Any) -> None:
    """Import a past period of a SQL table, to train on."""
    from plantmap.app.plant.common.clock import parse_time
    from plantmap.app.plant.sources.setup import prepare_connection
    from plantmap.app.plant.sources.sql.history import export_period, import_period
    from plantmap.core.common.atomic_write import write_atomically

    workspace, period = open_workspace(directory, create=True), (parse_time(start), parse_time(end))
    kind, connection = prepare_connection(workspace, build_setup(**options), None)
    if kind != "sql":
        raise InputError(f"--source must be a database URL, got a source of the kind {kind}.")
    with show_progress("Reading the table"):
        if output:
            with write_atomically(output) as file:
                row_count, warning = export_period(connection, *period, file)
            message = f"Wrote {row_count:,} rows to {output}."
        else:
            upload, warning = import_period(workspace, connection, *period, get_actor())
            message = f"Added {upload.name} to the Data page."
    click.echo(message)
    if warning:
        click.echo(warning, err=True)


@command.command("pause")
@click.argument("name")
@workspace_option
def pause_unit(name: str, directory: Path) -> None:
    """Stop reading a unit's source."""
    from plantmap.app.plant.sources.setup import set_paused

    set_paused(*_open_unit(directory, name), True, get_actor())
    click.echo(f"{name} is paused.")


@command.command("resume")
@click.argument("name", required=False)
@click.option("--restored", is_flag=True, help="Resume a restored backup, with all the units that were running.")
@workspace_option
def resume_unit(name: str | None, restored: bool, directory: Path) -> None:
    """Read a paused unit's source again."""
    from plantmap.app.plant.sources.setup import resume_restored_copy, set_paused

    if bool(name) == restored:
        raise click.UsageError("Give either NAME or --restored.")
    if name:
        set_paused(*_open_unit(directory, name), False, get_actor())
    for resumed_name in [name] if name else resume_restored_copy(open_workspace(directory), get_actor()):
        click.echo(f"{resumed_name} is resumed.")


@command.command("remove")
@click.argument("name")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@workspace_option
def remove_live_unit(name: str, yes: bool, directory: Path) -> None:
    """Delete a unit with its samples, alarms and models."""
    from plantmap.app.plant.runtime.removal import remove_unit
    from plantmap.app.plant.runtime.retention import BATCH_DELAY_SECONDS, purge_removed_units

    workspace, unit = _open_unit(directory, name)
    if not yes:
        click.confirm(f"Delete {name} with all its samples, alarms and models (--yes skips this)?", abort=True)
    warning = remove_unit(workspace, unit, get_actor())
    with show_progress("Deleting its samples"):
        while purge_removed_units(workspace):
            time.sleep(BATCH_DELAY_SECONDS)
    click.echo(f"Removed {name}.\n{warning}".strip())


def _open_unit(directory: Path, name: str) -> tuple[Workspace, Unit]:
    workspace = open_workspace(directory)
    return workspace, workspace.units.get(name)
