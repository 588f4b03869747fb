"""Trains a model on files, for both `plantmap train` and `plantmap fleet`."""

import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from plantmap.core import InputError, Model, Settings, load, read_history, train
from plantmap.core.common.kernels import interpret_small_job
from plantmap.core.history import select_time_range


def train_on_files(
    files: Sequence[Path],
    settings: Settings,
    read_options: dict[str, Any],
    start: str | None,
    end: str | None,
    previous: Path | None,
    progress: Callable[[str, float], None] = lambda stage, share: None,
) -> Model:
    """Train with `settings` on the rows of `files` from `start` (inclusive) to `end` (exclusive).

    `read_options` are keyword arguments of `read_history`, `previous` is a model file whose map layout is kept, and
    `progress` receives the stage name and the completed fraction.
    """
    previous_model = load(previous) if previous else None
    histories = read_history(list(files), **read_options)
    if start or end:
        time_zone, has_several_files = read_options.get("time_zone"), len(histories) > 1
        histories = [
            select_time_range(history, start, end, time_zone=time_zone, allow_empty=has_several_files)
            for history in histories
        ]
    with interpret_small_job([history.values for history in histories]):
        return train(histories, settings, previous=previous_model, progress=progress)


def read_toml(file: Path) -> dict[str, Any]:
    """Parse the TOML `file`, or raise InputError."""
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{file} is not a TOML file: {error}") from error
