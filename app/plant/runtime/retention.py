"""Deletes the samples and scores of removed units, and those older than the retention period."""

import time

from plantmap.app.plant.monitoring.streams import WARM_UP_ROWS
from plantmap.app.plant.storage.database import EARLIEST, LATEST
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError

MAX_RETENTION_DAYS = 36_500
DELETE_BATCH_ROWS = 2000  # bounds how long the write lock is held
BATCH_DELAY_SECONDS = 0.02  # between batches, so that other writers can take the lock
_HOUR = 3600 * 10**6


def get_retention_days(workspace: Workspace) -> int | None:
    return workspace.settings.get("retention")


def set_retention(workspace: Workspace, days: int | None) -> None:
    """Set the retention to `days`. None disables deletion."""
    if days is not None and not (isinstance(days, int) and 1 <= days <= MAX_RETENTION_DAYS):
        raise InputError(
            f"The retention must be 1 to {MAX_RETENTION_DAYS:,} whole days, or empty for no limit, got {days}."
        )
    workspace.settings.set("retention", days)


def delete_expired_rows(workspace: Workspace, unit: Unit) -> bool:
    """Delete one batch of the expired rows of `unit`. Return whether there were any."""
    if (days := get_retention_days(workspace)) is None:
        return False
    # Relative to the newest score, so that a stopped unit keeps its last days.
    cutoff = min(workspace.scores.get_last_scored_time(unit), time.time_ns() // 1000) - days * 24 * _HOUR
    if workspace.segments.find(unit, workspace.scores.kind, EARLIEST):
        cutoff -= cutoff % (min(days, 24) * _HOUR)  # each new cutoff rewrites a segment
    # Deleting scores marks their rollups stale, and the rollup builder then deletes or rebuilds them.
    has_deleted = workspace.scores.delete_before(unit, cutoff, DELETE_BATCH_ROWS)
    # Keep the samples and expected values that are needed to explain the oldest remaining score.
    if len(kept_times := workspace.samples.read_times(unit, EARLIEST, cutoff - 1, WARM_UP_ROWS + 1, newest=True)):
        for table in (workspace.bands, workspace.samples):
            has_deleted |= table.delete_before(unit, int(kept_times[0]), DELETE_BATCH_ROWS)
    for lost in workspace.segments.lost.list_overlapping(unit, end=cutoff):
        if lost["last"] < cutoff:
            workspace.rollups.mark_stale(unit, lost["first"], lost["last"])
            workspace.segments.lost.delete(lost["path"])
    has_deleted |= _delete_oldest(workspace, unit.id, "rejected_samples", "time", cutoff)
    if first_kept_interval := workspace.state_intervals.find_at(unit, cutoff):
        has_deleted |= _delete_oldest(workspace, unit.id, "state_intervals", "first", first_kept_interval.first)
    return has_deleted


def purge_removed_units(workspace: Workspace) -> bool:
    """Delete one batch of a removed unit's rows, and at last its files. Return whether any removed unit was pending."""
    if (removed := workspace.database.fetch_one("SELECT id FROM removed_units")) is None:
        return False
    tables = dict.fromkeys(("samples", "scores", "rejected_samples"), "time") | {"rollups": "rowid"}
    deletions = [_delete_oldest(workspace, removed["id"], table, column, LATEST) for table, column in tables.items()]
    if not workspace.bands.purge_removed_unit(removed["id"], DELETE_BATCH_ROWS) and not any(deletions):
        for row_table in (workspace.samples, workspace.scores):
            row_table.delete_padding(removed["id"])
        workspace.segments.delete_unit_directory(removed["id"])
        workspace.database.write("DELETE FROM removed_units WHERE id = ?", removed["id"])
    return True


def _delete_oldest(workspace: Workspace, unit_id: int, table: str, column: str, cutoff: int) -> bool:
    """Delete a batch of the rows of `table` whose `column` is below `cutoff`. Return whether there were any."""
    expired = f"SELECT {column} FROM {table} WHERE unit = ?1 AND {column} < ?2"
    if not workspace.database.fetch_one(f"{expired} LIMIT 1", unit_id, cutoff):
        return False
    with workspace.database.transaction(durable=False):
        delete = f"DELETE FROM {table} WHERE unit = ?1 AND {column} IN ({expired} ORDER BY {column} LIMIT ?3)"
        workspace.database.write(delete, unit_id, cutoff, DELETE_BATCH_ROWS)
    return True
