"""`plantmap backup`: copy a workspace, even while it is served."""

from pathlib import Path

import click
from tqdm import tqdm

from plantmap.app.cli.workspace import workspace_option


@click.command("backup")
@click.argument("destination", type=click.Path(path_type=Path))
@workspace_option
@click.option("--with-secrets", is_flag=True, help="Also copy the credentials of sources and notifications.")
def command(destination: Path, directory: Path, with_secrets: bool) -> None:
    """Copy the database, history, models and uploads to the new directory DESTINATION, which can be served."""
    from plantmap.app.plant.storage.backup import create_backup

    with tqdm(desc="Copying", unit="B", unit_scale=True, disable=None, leave=False) as bar:
        missing_files = create_backup(directory, destination, with_secrets=with_secrets, progress=bar.update)
    click.echo(f"Backed up to {destination}. That directory is a workspace: serve it, or copy it back.")
    if not with_secrets:
        click.echo("Any passwords, keys and notification addresses were left out. --with-secrets includes them.")
    if missing_files:
        raise click.ClickException(
            f"The workspace lacks {len(missing_files)} of its history files, such as {missing_files[0]}, and so does "
            "this backup. Copy them back from an earlier one."
        )
