"""An immutable history on disk, in column-major order, so that a trend reads only the tag that it draws."""

import shutil
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from plantmap.app.plant.common.records import Record
from plantmap.core.common.arrays import Floats
from plantmap.core.common.errors import InputError
from plantmap.core.exploration.survey import Survey, survey_history
from plantmap.core.history import History, choose_period, describe_tags, summarise
from plantmap.core.history.segments import find_run_starts
from plantmap.core.history.table import from_microseconds
from plantmap.core.io.reader import ReadResult

TEMPORARY_SUFFIX = ".draft"  # marks a path that is partly written or partly deleted
_METADATA_FILE = "about.json"
_TAGS_PER_BLOCK, _ROWS_PER_TILE = 16, 1000
_SURVEY_FIELDS = {
    "edges": "edges",
    "points": "points",
    "steady": "steady",
    "odd": "odd",
    "telling": "telling",
}  # by stored array name


class HistoryMetadata(Record):
    """The content of a stored history's about.json."""

    name: str
    units: dict[str, str]
    descriptions: dict[str, str]
    on_change: bool
    status_counts: dict[str, int]
    summary: dict[str, Any]  # the output of `plantmap inspect --json`
    tag_table: list[dict[str, Any]]  # the rows of `describe_tags`
    labels: list[str]  # the values that labels.npy indexes
    utc: bool
    period: float | None  # seconds
    layout: str | None = None  # as read from the file; None for a history that was not
    roles: dict[str, str] = Field(default_factory=dict)  # by column of the file
    states: dict[str, list[str]] = Field(default_factory=dict)  # by text tag, the values that states-N.npy indexes


@dataclass(frozen=True)
class StoredHistory:
    directory: Path

    def load_array(self, name: str) -> Any:
        """Return the memory-mapped array `name`, or None if the history has none."""
        file = self.directory / f"{name}.npy"
        return np.asarray(np.load(file, mmap_mode="c")) if file.exists() else None

    @cached_property
    def metadata(self) -> HistoryMetadata:
        return HistoryMetadata.model_validate_json((self.directory / _METADATA_FILE).read_bytes())

    @cached_property
    def history(self) -> History:
        metadata, times, labels = self.metadata, self.load_array("times"), self.load_array("labels")
        return History(
            self.load_array("values"),
            tuple(metadata.summary["tags"]),
            times=None if times is None else from_microseconds(times, metadata.utc),
            labels=None if labels is None else np.array(metadata.labels, dtype=object)[labels],
            elapsed=self.load_array("elapsed"),
            runs=self.load_array("runs"),
            bad=self.load_array("bad"),
            states={
                tag: np.array(texts, dtype=object)[self.load_array(f"states-{number}")]
                for number, (tag, texts) in enumerate(metadata.states.items())
            },
            name=metadata.name,
            units=metadata.units,
            descriptions=metadata.descriptions,
            on_change=metadata.on_change,
            status_counts=metadata.status_counts,
        )

    @cached_property
    def survey(self) -> Survey:
        with np.load(self.directory / "survey.npz") as arrays:
            return Survey(**{field: arrays[key] for key, field in _SURVEY_FIELDS.items()})


@lru_cache(maxsize=4)
def open_stored_history(directory: Path) -> StoredHistory:
    if not (directory / _METADATA_FILE).exists():
        raise InputError(f"The stored history {directory.name} is missing from the workspace's uploads directory.")
    return StoredHistory(directory)


def store_history(
    source: History | ReadResult, directory: Path, progress: Callable[[float], None] = lambda fraction: None
) -> StoredHistory:
    """Atomically write the history of `source` to `directory`, reporting the fraction done to `progress`.

    The values are released after they are written, unless the caller keeps a reference.
    """
    history = source if isinstance(source, History) else source.history
    structure: dict[str, Any] = {} if isinstance(source, History) else {"layout": source.layout, "roles": source.roles}
    del source
    temporary_directory = Path(
        tempfile.mkdtemp(dir=directory.parent, prefix=f"{directory.name}.", suffix=TEMPORARY_SUFFIX)
    )
    try:
        _write_by_tag(history.values, temporary_directory / "values.npy", lambda fraction: progress(fraction / 2))
        history = replace(history, values=StoredHistory(temporary_directory).load_array("values"))
        _write_arrays_and_metadata(history, structure, temporary_directory)
        del history  # Windows cannot rename a directory that contains a mapped file
        if not directory.exists():  # another process may have stored it first
            temporary_directory.rename(directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)
    return open_stored_history(directory)


def delete_stored_history(directory: Path) -> None:
    """Atomically delete `directory`. On Windows this does nothing while another process has it mapped."""
    open_stored_history.cache_clear()
    with suppress(OSError):
        shutil.rmtree(directory.rename(directory.with_name(uuid.uuid4().hex + TEMPORARY_SUFFIX)))


def _write_by_tag(values: Floats, path: Path, progress: Callable[[float], None]) -> None:
    """Equivalent to `np.save` of a Fortran-ordered copy, but in blocks of tags, to avoid a full copy in memory."""
    rows, tags = values.shape
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": True, "shape": (rows, tags)})
        for first in range(0, tags, _TAGS_PER_BLOCK):
            block = values[:, first : first + _TAGS_PER_BLOCK]
            transposed = np.empty(block.shape[::-1], "<f8")
            for row in range(0, rows, _ROWS_PER_TILE):
                transposed[:, row : row + _ROWS_PER_TILE] = block[row : row + _ROWS_PER_TILE].T
            file.write(transposed.data)
            progress(first / tags)


def _write_arrays_and_metadata(history: History, structure: dict[str, Any], directory: Path) -> None:
    codes, labels = (None, []) if history.labels is None else pd.factorize(history.labels)
    states = {tag: pd.factorize(texts) for tag, texts in history.states.items()}
    arrays = {
        **{f"states-{number}": indices for number, (indices, _) in enumerate(states.values())},
        "bad": None if history.bad is None else np.asfortranarray(history.bad),
        "times": None if history.times is None else history.microseconds,
        "elapsed": history.elapsed,
        "runs": history.runs,
        "labels": codes,
        "starts": np.flatnonzero(find_run_starts(history, None if history.on_change else history.period)),
    }
    for name, array in arrays.items():
        if array is not None:
            np.save(directory / f"{name}.npy", array, allow_pickle=False)
    survey = survey_history(history)
    survey_arrays = {key: getattr(survey, field) for key, field in _SURVEY_FIELDS.items()}
    np.savez(directory / "survey.npz", allow_pickle=False, **survey_arrays)
    metadata = HistoryMetadata(
        name=history.name,
        units=history.units,
        descriptions=history.descriptions,
        on_change=history.on_change,
        status_counts=history.status_counts,
        summary=summarise(history),
        tag_table=describe_tags(history).to_dict("records"),
        labels=list(labels),
        states={tag: list(texts) for tag, (_, texts) in states.items()},
        utc=history.times is not None and history.times.tz is not None,
        period=choose_period(history) if history.on_change else history.period,
        **structure,
    )
    (directory / _METADATA_FILE).write_text(metadata.model_dump_json(), encoding="utf-8")
