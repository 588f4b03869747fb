"""`plantmap fleet`: retrain and backtest many units."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from plantmap.app.cli.read_options import EXISTING_FILE
from plantmap.app.cli.workspace import echo_table
from plantmap.core.common.errors import InputError

_COLUMNS = {
    "unit": ("Unit", "{}"),
    "status": ("Status", "{}"),
    "test_rows": ("Test rows", "{:,}"),
    "false_alarm_rate": ("Healthy rows flagged", "{:.1%}"),
    "detection_rate": ("Faulty rows flagged", "{:.1%}"),
    "f1": ("F1", "{:.3f}"),
    "process_alarms": ("Alarms", "{}"),
    "false_alarms_per_month": ("False a month", "{:.1f}"),
    "time_in_alarm": ("In alarm", "{:.1%}"),
    "event_count": ("Failures", "{}"),
    "events_detected": ("Detected", "{}"),
}


@click.command("fleet")
@click.argument("file", metavar="FILE.toml", type=EXISTING_FILE)
@click.option("--scheduler", metavar="ADDRESS", help="A running Dask scheduler, in place of a local cluster.")
@click.option("--workers", type=click.IntRange(min=1), help="The size of the local cluster; by default one per core.")
def command(file: Path, scheduler: str | None, workers: int | None) -> None:
    """Retrain and backtest the units in FILE.toml. A rerun does only those that failed or changed."""
    if find_spec("distributed") is None:
        raise InputError('`plantmap fleet` needs Dask. In the Plantmap source directory, run: pip install ".[fleet]"')
    from plantmap.app.batch.fleet.plan import read_fleet
    from plantmap.app.batch.fleet.run import run_fleet

    fleet = read_fleet(file)
    rows = run_fleet(fleet, scheduler, workers)
    echo_table([heading for heading, _ in _COLUMNS.values()], map(_format_row, rows))
    click.echo(f"Results are in {fleet.output_directory}.")
    if errors := [f"{row['unit']}: {row['problem']}" for row in rows if row["problem"]]:
        raise InputError("\n".join([f"{len(errors)} of {len(rows)} units failed.", *errors]))


def _format_row(row: dict[str, Any]) -> list[str]:
    return ["-" if row[key] is None else template.format(row[key]) for key, (_, template) in _COLUMNS.items()]
