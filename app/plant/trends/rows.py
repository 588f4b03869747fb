"""Scored rows with their expected values. Trends reads samples and scores only through this module."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from plantmap.app.plant.common.rollups import STATISTICS, TrendRows, select_tag_columns
from plantmap.app.plant.storage.database import LATEST
from plantmap.app.plant.storage.tiers import Row, unpack_floats
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.arrays import Floats
from plantmap.core.common.errors import InputError
from plantmap.core.history import History
from plantmap.core.io.text_states import is_state_code
from plantmap.core.model.model import Model

BATCH_ROWS = 2000


def iterate_rows(workspace: Workspace, unit: Unit, start: int, end: int) -> Iterator[TrendRows]:
    """Yield the scored rows of `unit` from `start` up to the exclusive `end`, in batches."""
    while scores := workspace.scores.select_rows(unit, start, end - 1, BATCH_ROWS):
        for _, group in groupby(scores, key=lambda score: (score["version"], score["layout"])):
            yield _read_rows(workspace, unit, list(group))
        start = scores[-1]["time"] + 1


def count_rows(workspace: Workspace, unit: Unit, start: int, end: int) -> int:
    """Return the number of scored rows of `unit` from `start` up to the exclusive `end`."""
    return workspace.scores.count_rows(unit, start, end - 1)


def find_row_time(workspace: Workspace, unit: Unit, start: int, offset: int = 0) -> int:
    """Return the time of the scored row of `unit` that is `offset` rows after the first from `start`, or `LATEST`."""
    return LATEST if (time := workspace.scores.find_time(unit, start, offset=offset)) is None else time


def _read_rows(workspace: Workspace, unit: Unit, scores: Sequence[Row]) -> TrendRows:
    version, times = scores[0]["version"], np.array([score["time"] for score in scores], np.int64)
    try:
        model, is_own_model = workspace.versions.load_model(unit, version), True
    except InputError:  # the file of an earlier version is damaged, which must not hide its samples
        model, is_own_model = workspace.versions.load_model(unit), False
    samples = workspace.samples.read_at(unit, times, model.tags)
    assert samples.times is not None
    sample_rows = np.searchsorted(times, samples.times.asi8)  # retention may have deleted some meanwhile
    values, readings = np.full((len(times), len(model.tags)), np.nan), model.select_values(samples)
    values[sample_rows] = np.where(np.isfinite(readings) & ~is_state_code(readings), readings, np.nan)
    deviations, half_widths, is_stored = workspace.bands.read_at(unit, times, model.tags)
    if is_own_model and len(samples) and not is_stored.all() and not model.settings.adaptive:
        is_absent = ~is_stored[sample_rows]
        expected, widths = _recompute_bands(model, samples)[:, is_absent]
        rows = sample_rows[is_absent]
        deviations[rows], half_widths[rows] = (values[rows] - expected) / widths, widths
    return TrendRows(model.tags, version, times, _decode_statistics(workspace, scores), values, deviations, half_widths)


def _recompute_bands(model: Model, samples: History) -> Floats:
    """Return the bands (2, rows, tags) of `samples`. Those of a fixed `model` do not depend on earlier history."""
    result = model.stream().score_with_bands(samples)
    return select_tag_columns(np.array([result.expected, result.upper - result.expected]), model.monitored, model.tags)


def _decode_statistics(workspace: Workspace, scores: Sequence[Row]) -> Floats:
    names = workspace.database.get_layout(scores[0]["layout"])["numbers"]
    numbers = unpack_floats(scores, "numbers")
    limits = select_tag_columns(numbers, names, [f"{name}_limit" for name in STATISTICS], 1)
    return select_tag_columns(numbers, names, STATISTICS) / np.where(limits > 0, limits, np.nan)
