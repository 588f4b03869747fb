"""The `plantmap` command."""

import io
import sys
from importlib import import_module
from typing import Any

import click

from plantmap.core.common.errors import InputError

# Each command is a module of this package. It is imported only when it runs, which keeps `--help` fast.
COMMANDS = {
    "serve": "Open the dashboard (the default).",
    "inspect": "Show what is read from a history file.",
    "train": "Train a model on history files.",
    "score": "Score history files with a model.",
    "evaluate": "Measure a model on labelled history.",
    "backtest": "Show the alarms that a model would have raised, and the failures detected.",
    "fleet": "Retrain and backtest many units from one file.",
    "unit": "Add, list, pause or remove live units.",
    "user": "Manage who may sign in.",
    "token": "Manage tokens for the HTTP API.",
    "backup": "Copy a workspace, even while it is served.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"plantmap.app.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_default_command = not args or (args[0].startswith("-") and args[0] not in ("-h", "--help", "--version"))
        return super().parse_args(ctx, ["serve", *args] if is_default_command else args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException("Out of memory. Try a shorter period or fewer tags.") from error
        except BrokenPipeError:  # click exits without a message
            raise
        except OSError as error:
            raise click.ClickException(f"{error.strerror or error}: {error.filename or ''}".rstrip(": ")) from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="plantmap")
def main() -> None:
    """A live state map that tells plant operators what is wrong, and why."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # the encoding of redirected output may not cover a tag name
        sys.stdout.reconfigure(errors="backslashreplace")
