"""Scores files of any size in blocks."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from plantmap.core import History, Model, read_history
from plantmap.core.common.kernels import interpret_small_job
from plantmap.core.history import align_chunks_for_scoring
from plantmap.core.history.columns import require_tags
from plantmap.core.io.chunks import read_in_chunks

_MAX_JOINED_BYTES = 200 << 20
_BLOCK_ROWS = 50_000


def score_files(model: Model, files: Sequence[Path], read_options: dict[str, Any]) -> Iterator[pd.DataFrame]:
    """Yield blocks of `model`'s scores for `files`. `read_options` are keyword arguments of `read_history`."""
    for run in _read_runs(model, files, read_options):
        stream = model.stream()
        for chunk in align_chunks_for_scoring(run, model.period):
            require_tags(chunk, model.monitored_source_tags)
            for start in range(0, len(chunk), _BLOCK_ROWS):
                with interpret_small_job([chunk.values]):
                    scores = stream.score(chunk[start : start + _BLOCK_ROWS])
                yield scores


def _read_runs(model: Model, files: Sequence[Path], read_options: dict[str, Any]) -> list[Iterable[History]]:
    """Return the chunks of each run. Small files, and files with few of the tags each, are read whole and joined."""
    if sum(file.stat().st_size for file in files if file.exists()) >= _MAX_JOINED_BYTES:
        first, *others = (read_in_chunks(file, **read_options) for file in files)
        first_chunk = next(first)
        # A large file's tags take one pass to find, so the others are checked only if the first lacks some.
        first_chunks = chain([first_chunk], (next(read_in_chunks(file, **read_options)) for file in files[1:]))
        has_all_tags = not others or set(model.monitored) <= set(first_chunk.tags)
        if has_all_tags or all(_has_most_tags(model, each) for each in first_chunks):
            return [chain([first_chunk], first), *others]
    return [[history] for history in read_history(list(files), **read_options)]


def _has_most_tags(model: Model, history: History) -> bool:
    return 2 * len(set(history.tags).intersection(model.monitored)) > len(model.monitored)
