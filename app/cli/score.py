"""`plantmap score`: score history files to CSV."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from plantmap.app.cli.output_path import NEW_FILE, require_replaceable
from plantmap.app.cli.progress import show_progress
from plantmap.app.cli.read_options import EXISTING_FILE, add_read_options


@click.command("score")
@click.argument("model_file", metavar="MODEL", type=EXISTING_FILE)
@click.argument("files", nargs=-1, required=True, type=EXISTING_FILE)
@click.option("--out", required=True, type=NEW_FILE, metavar="SCORES.csv", help="The CSV file to write.")
@add_read_options
def command(model_file: Path, files: tuple[Path, ...], out: Path, **read_options: Any) -> None:
    """Score every row of FILES with MODEL."""
    require_replaceable(out, [model_file, *files], earlier_result=b"t2_limit")
    with _pause_garbage_collection(), show_progress("Loading the model"):
        from plantmap.app.batch.scoring import score_files
        from plantmap.core import load
        from plantmap.core.common.atomic_write import write_atomically
        from plantmap.core.io.export import write_csv

        model = load(model_file)
    row_count = abnormal_count = no_data_count = 0
    with write_atomically(out) as file, show_progress("Reading") as report_progress:
        for scores in score_files(model, files, read_options):
            write_csv(scores, file, header=not row_count)
            row_count += len(scores)
            abnormal_count += int(scores["abnormal"].sum())
            no_data_count += int(scores["abnormal"].isna().sum())
            report_progress(f"Scored {row_count:,} rows")
    no_data = f" and {no_data_count:,} with no data" if no_data_count else ""
    summary = f"Scored {row_count:,} rows, {abnormal_count:,} of them abnormal{no_data}. Saved {out}."
    click.echo(summary, err=not out.is_file())  # If `out` is a pipe, it may be standard output.


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Pause garbage collection during imports, then freeze their objects. Scanning them dominates a short run."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()
