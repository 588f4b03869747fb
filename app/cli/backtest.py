"""`plantmap backtest`: the alarms that a model would have raised, and the logged failures that they detect."""

import json
from pathlib import Path
from typing import Any

import click

from plantmap.app.cli.progress import show_progress
from plantmap.app.cli.read_options import EXISTING_FILE, add_read_options


@click.command("backtest")
@click.argument("model_file", metavar="MODEL", type=EXISTING_FILE)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=EXISTING_FILE)
@click.option("--events", type=EXISTING_FILE, metavar="FILE", help="A list of failures, each with its start time.")
@click.option(
    "--lead-window",
    metavar="DURATION",
    help="An alarm this long before a failure detects it, such as 12h.  [default: about 1,000 rows, at most 7d]",
)
@click.option(
    "--recovery-window",
    metavar="DURATION",
    help="An alarm this long after a failure is not false.  [default: the lead window]",
)
@click.option("--from", "start", metavar="TIME", help="Use the rows from this time on.")
@click.option("--to", "end", metavar="TIME", help="Use the rows before this time.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@add_read_options
def command(
    model_file: Path,
    files: tuple[Path, ...],
    events: Path | None,
    lead_window: str | None,
    recovery_window: str | None,
    start: str | None,
    end: str | None,
    as_json: bool,
    **read_options: Any,
) -> None:
    """List the alarms that MODEL would have raised on each FILE, and the failures that they detect."""
    from plantmap.core import load, read_history
    from plantmap.core.common.kernels import interpret_small_job
    from plantmap.core.evaluation.backtest import run_backtest
    from plantmap.core.evaluation.backtest_text import format_backtest
    from plantmap.core.evaluation.failures import parse_duration
    from plantmap.core.history.selection import select_time_range
    from plantmap.core.io.event_log import read_event_log

    lead, recovery = (
        None if text is None else parse_duration(option, text)
        for option, text in (("--lead-window", lead_window), ("--recovery-window", recovery_window))
    )
    time_zone = read_options["time_zone"]
    with show_progress("Reading") as set_stage:
        model = load(model_file)
        logged_events = events and read_event_log(
            events, date_order=read_options["date_order"], encoding=read_options.get("encoding")
        )
        histories = [
            select_time_range(history, start, end, time_zone=time_zone, allow_empty=len(files) > 1)
            for history in read_history(list(files), **read_options)
        ]
        set_stage(f"Scoring {sum(map(len, histories)):,} rows")
        with interpret_small_job([history.values for history in histories]):
            backtest = run_backtest(
                model, histories, logged_events, lead_window=lead, recovery_window=recovery, time_zone=time_zone
            )
    click.echo(json.dumps(backtest.to_dict(), indent=2) if as_json else format_backtest(backtest))
