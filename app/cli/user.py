"""`plantmap user`: manage user accounts."""

from datetime import date
from pathlib import Path

import click

from plantmap.app.cli.workspace import echo_table, get_actor, open_workspace, read_password, workspace_option
from plantmap.app.plant.common.roles import USER_ROLES

ROLE = click.Choice(list(USER_ROLES))


@click.group("user")
def command() -> None:
    """Manage who may sign in. Changes apply at once, also to a running server."""


@command.command("add")
@click.argument("name")
@click.option("--role", type=ROLE, default="viewer", show_default=True)
@workspace_option
def add_user(name: str, role: str, directory: Path) -> None:
    """Add a user. The password is asked for, or read from standard input."""
    password, workspace = read_password(twice=True), open_workspace(directory, create=True)
    is_first = not workspace.users.has_users()
    workspace.users.add(name, role, password, get_actor())
    click.echo(f"Added {name} as {role} to {workspace.directory}.{' From now on, everyone signs in.' * is_first}")
    if not workspace.users.has_engineer():
        click.echo("Nobody can train or set up a source yet. Add a user with --role engineer.")


@command.command("list")
@workspace_option
def list_users(directory: Path) -> None:
    """List the users and their roles."""
    users = open_workspace(directory).users.list_all()
    rows = [(user["name"], user["role"], str(date.fromtimestamp(user["created"]))) for user in users]
    echo_table(("Name", "Role", "Added"), rows)


@command.command("remove")
@click.argument("name")
@workspace_option
def remove_user(name: str, directory: Path) -> None:
    """Remove a user, who is signed out."""
    users = open_workspace(directory).users
    users.remove(name, get_actor())
    click.echo(f"Removed {name}." + ("" if users.has_users() else " With no user left, loopback needs no sign-in."))


@command.command("password")
@click.argument("name")
@workspace_option
def set_password(name: str, directory: Path) -> None:
    """Set a new password, asked for or read from standard input."""
    users = open_workspace(directory).users
    users.set_password(users.get(name)["name"], read_password(twice=True), get_actor())
    click.echo(f"Changed the password of {name}, who must sign in again.")


@command.command("role")
@click.argument("name")
@click.argument("role", type=ROLE)
@workspace_option
def set_role(name: str, role: str, directory: Path) -> None:
    """Give a user another role. They must sign in again."""
    open_workspace(directory).users.set_role(name, role, get_actor())
    click.echo(f"{name} has the {role} role.")
