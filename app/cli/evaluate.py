"""`plantmap evaluate`: measure a model on labelled history."""

import json
from pathlib import Path
from typing import Any

import click

from plantmap.app.cli.output_path import NEW_FILE, require_replaceable
from plantmap.app.cli.progress import show_progress
from plantmap.app.cli.read_options import EXISTING_FILE, add_read_options


@click.command("evaluate")
@click.argument("model_file", metavar="MODEL", type=EXISTING_FILE)
@click.argument("files", nargs=-1, required=True, type=EXISTING_FILE)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--report", type=NEW_FILE, metavar="REPORT.html", help="Also write the results as one HTML file.")
@add_read_options
def command(model_file: Path, files: tuple[Path, ...], as_json: bool, report: Path | None, **read_options: Any) -> None:
    """Measure MODEL on FILES that it was not trained on."""
    from plantmap.core import evaluate, load, read_history
    from plantmap.core.common.atomic_write import write_atomically
    from plantmap.core.common.kernels import interpret_small_job
    from plantmap.core.evaluation.report import format_report_text, render_report_html

    if report:
        require_replaceable(report, [model_file, *files], earlier_result=b"<!doctype html>")
    with show_progress("Reading") as set_stage:
        model, histories = load(model_file), read_history(list(files), **read_options)
        set_stage(f"Scoring {sum(map(len, histories)):,} rows")
        with interpret_small_job([history.values for history in histories]):
            evaluation = evaluate(model, histories)
    if report:
        title = f"{model_file.name} on {', '.join(file.name for file in files)}"
        with write_atomically(report) as report_file:
            report_file.write(render_report_html(model, evaluation, title).encode(errors="replace"))
    click.echo(json.dumps(evaluation, indent=2) if as_json else format_report_text(evaluation))
