"""Checks that a command's output path overwrites no user data."""

import zipfile
from pathlib import Path

import click

from plantmap.core.common.errors import InputError

NEW_FILE = click.Path(dir_okay=False, path_type=Path)


def require_replaceable(output_path: Path, inputs: list[Path], *, earlier_result: bytes) -> None:
    """Raise InputError if writing `output_path` would fail, or overwrite one of `inputs` or other data.

    `earlier_result` is a byte signature in the first 100 bytes of an output of the same kind, which may be replaced.
    """
    if not output_path.absolute().parent.is_dir():
        raise InputError(f"Cannot write {output_path}: the directory {output_path.parent} does not exist.")
    if not output_path.is_file():
        return
    if any(each.exists() and output_path.samefile(each) for each in inputs):
        raise InputError(f"{output_path} is one of the files being read; choose another name for the result.")
    with output_path.open("rb") as file:
        is_earlier_result = earlier_result in file.read(100)
    # After shell expansion, `--out *.csv` names a history file.
    if not is_earlier_result and (zipfile.is_zipfile(output_path) or _is_history(output_path)):
        raise InputError(
            f"{output_path} holds other data, which would be lost. Choose another name, or delete it first."
        )


def _is_history(file: Path) -> bool:
    from plantmap.core.history import Question
    from plantmap.core.io.chunks import read_in_chunks

    try:
        next(read_in_chunks(file))
    except InputError as error:
        return isinstance(error, Question)
    return True
