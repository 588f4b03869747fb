"""`plantmap inspect`: summarize a history file."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from plantmap.app.cli.progress import show_progress
from plantmap.app.cli.read_options import EXISTING_FILE, add_read_options
from plantmap.app.cli.workspace import echo_table

if TYPE_CHECKING:
    from plantmap.core import History


@click.command("inspect")
@click.argument("file", type=EXISTING_FILE)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@add_read_options
def command(file: Path, as_json: bool, **read_options: Any) -> None:
    """Show what is read from FILE, and what is left out."""
    from plantmap.core.history import describe_tags, summarise
    from plantmap.core.io.reader import read_history

    with show_progress(f"Reading {file.name}"):
        history = read_history(file, **read_options)
        summary = summarise(history)
        tags = [] if as_json else describe_tags(history).to_dict("records")
    if as_json:
        click.echo(json.dumps(summary, indent=2))
        return
    click.echo("\n".join(_format_summary(history, summary)) + "\n")
    echo_table(["Tag", "Unit", "Lowest", "Mean", "Highest", "Missing", "Notes"], map(_format_tag_row, tags))


def _format_summary(history: History, summary: dict[str, Any]) -> list[str]:
    from plantmap.core.history import format_period

    lines = [f"{len(history):,} rows of {len(history.tags):,} tags; {summary['missing_cells']:,} cells are missing."]
    if history.times is not None:
        every = f", every {format_period(history.period)}" if history.period else ""
        lines.append(f"From {summary['first_timestamp']} to {summary['last_timestamp']}{every}.")
    if counts := summary["label_counts"]:
        lines.append("Labels: " + ", ".join(f"{label} ({count:,})" for label, count in counts.items()))
    return [*lines, *history.notes]


def _format_tag_row(tag: dict[str, Any]) -> list[str]:
    numbers = [f"{tag[name]:.6g}".replace("nan", "-") for name in ("min", "mean", "max")]
    notes = [
        tag["description"],
        tag["constant"] and "never changes",
        tag["frozen"] and "frozen for a while",
        tag["duplicate_of"] and f"a copy of {tag['duplicate_of']}",
    ]
    return [tag["tag"], tag["unit"], *numbers, f"{tag['missing']:.1%}", "; ".join(filter(None, notes))]
