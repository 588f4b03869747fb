"""`plantmap token`: manage tokens for programs that use the HTTP API."""

from datetime import date
from pathlib import Path

import click

from plantmap.app.cli.workspace import echo_table, get_actor, open_workspace, workspace_option
from plantmap.app.plant.common.roles import TOKEN_ROLES

_ROLE_HELP = "; ".join(f"{role} {meaning}" for role, meaning in TOKEN_ROLES.items()) + "."


@click.group("token")
def command() -> None:
    """Manage tokens for the HTTP API. Changes apply at once, also to a running server."""


@command.command("add")
@click.argument("name")
@click.option("--role", type=click.Choice(list(TOKEN_ROLES)), required=True, help=_ROLE_HELP)
@workspace_option
def add_token(name: str, role: str, directory: Path) -> None:
    """Create a token and print it. It cannot be shown again."""
    click.echo(open_workspace(directory).tokens.add(name, role, get_actor()))
    click.echo("Keep it now: it cannot be shown again. Send it as `Authorization: Bearer TOKEN`.", err=True)


@command.command("list")
@workspace_option
def list_tokens(directory: Path) -> None:
    """List the tokens' names and roles."""
    rows = [
        (token["name"], token["role"], str(date.fromtimestamp(token["created"])), token["author"])
        for token in open_workspace(directory).tokens.list_all()
    ]
    echo_table(("Name", "Role", "Made", "By"), rows)


@command.command("revoke")
@click.argument("name")
@workspace_option
def revoke_token(name: str, directory: Path) -> None:
    """Revoke a token."""
    open_workspace(directory).tokens.revoke(name, get_actor())
    click.echo(f"Revoked {name}.")
