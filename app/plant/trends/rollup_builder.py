"""The background work of Trends: building rollups and compressing bands, outside the scoring loop."""

import math
import random
import time

from plantmap.app.plant.common.clock import MICROSECONDS_PER_SECOND
from plantmap.app.plant.common.rollups import Rollups
from plantmap.app.plant.storage.rollups import LEVEL_FACTOR, RollupProgress
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.trends.rows import count_rows, find_row_time, iterate_rows
from plantmap.core.model.model import Model

MIN_BIN_PERIODS = 128  # of the finest rollups
MIN_BATCH_BINS, MAX_BATCH_BINS = 2, 32  # the minimum spreads the cost of updating the coarser levels
STEP_SECONDS = 0.05


def get_period(model: Model) -> int:
    """Return the sampling period of `model` in microseconds; a second if it was trained without times."""
    return math.ceil((model.period or 1) * MICROSECONDS_PER_SECOND)


def round_up_width(micros: float) -> int:
    """Return the smallest bin width, a power of two, of at least `micros`."""
    return 1 << max(math.ceil(micros) - 1, 0).bit_length()


def get_base_width(model: Model) -> int:
    return round_up_width(MIN_BIN_PERIODS * get_period(model))


def summarize_rows(workspace: Workspace, unit: Unit, start: int, end: int, width: int) -> Rollups:
    """Return the scored rows of `unit` from `start` up to the exclusive `end`, in bins of `width` microseconds."""
    parts = [Rollups.from_rows(rows).merge_bins(width) for rows in iterate_rows(workspace, unit, start, end)]
    return Rollups.concatenate(parts).merge_bins(width)


def update_trend_storage(workspace: Workspace) -> bool:
    """Do one batch of work for each unit that has any, for about `STEP_SECONDS`. Return whether more may remain.

    A unit that fails delays no other: the errors are raised after the last unit.
    """
    names = workspace.rollups.list_due_unit_names(MIN_BATCH_BINS) | workspace.bands.list_due_unit_names()
    has_more, errors, deadline = False, [], time.monotonic() + STEP_SECONDS
    for unit in filter(None, map(workspace.units.find, random.sample(sorted(names), len(names)))):
        if has_more and time.monotonic() > deadline:
            break
        try:
            has_more |= workspace.bands.compress_blocks(unit) | _update_rollups(workspace, unit)
        except Exception as error:
            errors.append(error)
    if errors and not has_more:
        raise errors[0]
    return has_more


def _update_rollups(workspace: Workspace, unit: Unit) -> bool:
    """Rebuild a batch of the stale rollups of `unit`, or else extend its rollups. Return whether there was work."""
    if (model := workspace.versions.try_load_model(unit)) is None:
        return False
    progress, width = workspace.rollups.get_progress(unit), get_base_width(model)
    if progress is None or not 1 / LEVEL_FACTOR < width / progress.base_width < LEVEL_FACTOR:
        workspace.rollups.reset(unit, width)
        return True
    width = progress.base_width
    complete_until = workspace.scores.get_last_scored_time(unit) // width * width  # a clock rewind lowers it
    until = min(progress.until, complete_until)
    if stale_starts := workspace.rollups.list_stale_starts(unit, MAX_BATCH_BINS):
        start = stale_starts[0]
        end = max(other for other in stale_starts if other < start + MAX_BATCH_BINS * width) + width
    elif complete_until - until >= MIN_BATCH_BINS * width:
        start = find_row_time(workspace, unit, until) // width * width
        end = until = min(start + MAX_BATCH_BINS * width, complete_until)
    else:
        return False
    # The rows are summarized outside the transaction, which would block ingestion. A change meanwhile causes a retry.
    rollups = summarize_rows(workspace, unit, start, min(end, until), width)
    with workspace.database.transaction(durable=False):
        row_count = count_rows(workspace, unit, min(start, progress.until), min(end, until))
        if row_count == rollups.bins["row_count"].sum() and workspace.rollups.get_progress(unit) == progress:
            workspace.rollups.replace_range(unit, RollupProgress(width, until), start, end, rollups)
    return True
