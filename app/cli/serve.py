"""`plantmap serve`: run the plant and its dashboard."""

import logging
import signal
from pathlib import Path

import click

from plantmap.app.cli.workspace import workspace_option
from plantmap.core.common.errors import InputError


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback requires sign-in.")
@click.option("--port", default=8050, show_default=True, type=click.IntRange(0, 65535), help="0 takes any free port.")
@click.option("--behind-proxy", is_flag=True, help="A TLS proxy is in front: everyone signs in, over HTTPS only.")
@workspace_option
@click.option(
    "--demo", metavar="NAME", help="Add a simulated unit: reactor, compressor, tep, reactor4, air, furnace or five."
)
def command(host: str, port: int, behind_proxy: bool, directory: Path, demo: str | None) -> None:
    """Run the dashboard. An empty workspace gets the reactor demo."""
    from plantmap.app.plant.common.error_registry import LOG_FORMAT
    from plantmap.app.plant.common.loopback import is_loopback
    from plantmap.app.plant.common.process_limits import (
        configure_server_scheduling,
        raise_open_file_limit,
        tune_garbage_collector,
    )
    from plantmap.app.plant.runtime.demos import add_demo
    from plantmap.app.plant.runtime.plant import Plant
    from plantmap.app.plant.runtime.warm_up import schedule_warm_up
    from plantmap.app.plant.storage.workspace import Workspace
    from plantmap.app.web.framework.http_server import create_server, run_server
    from plantmap.app.web.server import create_app

    public = not is_loopback(host)
    if public or behind_proxy:
        _require_user(directory)
    logging.basicConfig(format=LOG_FORMAT)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # shut down as for Ctrl+C

    configure_server_scheduling()
    raise_open_file_limit()

    workspace = Workspace(directory)
    with Plant(workspace).run_loops() as plant:
        app = create_app(plant, home_unit=demo, public=public, behind_proxy=behind_proxy)
        server = create_server(app, host, port, behind_proxy=behind_proxy)
        if demo or not workspace.units.list_names():
            add_demo(workspace, demo or "reactor")
        schedule_warm_up(plant)
        url_host = f"[{host}]" if ":" in host else host
        click.echo(f"Plantmap is at http://{url_host}:{server.effective_port} (Ctrl+C stops it)")
        if public and not behind_proxy:
            click.echo("Without a TLS proxy in front, passwords cross the network unencrypted.", err=True)
        tune_garbage_collector()
        run_server(server)


def _require_user(directory: Path) -> None:
    from plantmap.app.plant.storage.database import FILE_NAME
    from plantmap.app.plant.storage.workspace import Workspace

    if not (directory / FILE_NAME).is_file() or not Workspace(directory).users.has_users():
        raise InputError(
            "Beyond this computer everyone must sign in, and there is no user yet. Add one with: "
            f'plantmap user add NAME --role engineer --workspace "{directory}"'
        )
