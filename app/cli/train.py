"""`plantmap train`: train a model on history files."""

import gc
from pathlib import Path
from typing import Any

import click

from plantmap.app.cli.output_path import NEW_FILE, require_replaceable
from plantmap.app.cli.progress import show_progress
from plantmap.app.cli.read_options import EXISTING_FILE, add_read_options, decode_argument

_SETTINGS = ("normal", "map", "detector", "classifier", "projection", "preset")
_GC_THRESHOLD = 200_000  # allocations; imports and compilation create millions of objects that stay alive


# The choices are literal and validated later, because the registries would import numba for `--help`.
@click.command("train")
@click.argument("files", nargs=-1, required=True, type=EXISTING_FILE)
@click.option("--out", required=True, type=NEW_FILE, metavar="MODEL", help="The model file to write.")
@click.option(
    "--normal", type=decode_argument, metavar="NAME", help="The label of healthy rows, if not `normal` or `0`."
)
@click.option("--from", "start", metavar="T", help="Train on rows from this time on; without times, a row number.")
@click.option("--to", "end", metavar="T", help="Train on rows before this time; without times, a row number.")
@click.option("--map", metavar="sumap|som", help="The map that gives x and y.")
@click.option("--detector", metavar="dynamic|pca|partitioned|kpls|multimode", help="What calls a row abnormal.")
@click.option("--classifier", metavar="linear|label_assignment|som", help="What names a taught fault.")
@click.option("--projection", metavar="bmwlda|lda|apac|mmc|mmda|lfda", help="What the SOM is drawn from.")
@click.option("--preset", metavar="default|paper", help="`paper` follows the papers, not our defaults.")
@click.option("--config", type=EXISTING_FILE, metavar="FILE.toml", help="Further settings; options win over it.")
@click.option("--previous", type=EXISTING_FILE, metavar="MODEL", help="Keep the regions where this model has them.")
@add_read_options
def command(
    files: tuple[Path, ...],
    out: Path,
    start: str | None,
    end: str | None,
    config: Path | None,
    previous: Path | None,
    **options: Any,
) -> None:
    """Train a model on FILES, each a separate run, and print its report. The first of each choice is the default."""
    gc.set_threshold(_GC_THRESHOLD)
    from plantmap.app.batch.training import read_toml, train_on_files
    from plantmap.core import Settings
    from plantmap.core.model.persistence import MANIFEST
    from plantmap.core.training.settings_validation import validate_settings

    require_replaceable(out, [*files, *filter(None, [config])], earlier_result=MANIFEST.encode())
    setting_options = {name: value for name, value in options.items() if name in _SETTINGS and value}
    read_options = {name: value for name, value in options.items() if name not in _SETTINGS}
    settings = validate_settings(Settings(), (read_toml(config) if config else {}) | setting_options)
    with show_progress("Reading") as set_stage:
        model = train_on_files(
            files,
            settings,
            read_options,
            start,
            end,
            previous,
            lambda stage, fraction: set_stage(f"{fraction:4.0%} {stage}"),
        )
    model.save(out)
    click.echo(f"{model.report}\nSaved {out}.")
