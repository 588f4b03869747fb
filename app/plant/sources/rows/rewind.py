"""Recovers a unit whose rows were timestamped by a clock that was ahead and has since been corrected.

Future timestamps are accepted, because simulations run faster than real time. A wrong clock therefore shows only when
it is corrected: rows stop, and late samples keep arriving that agree with the server's clock.
"""

import json
import math
from itertools import takewhile
from typing import Any

from plantmap.app.plant.common.clock import to_local_datetime
from plantmap.app.plant.common.roles import SYSTEM_ACTOR
from plantmap.app.plant.sources.rows.cadence import HOUR, SECOND
from plantmap.app.plant.sources.rows.readings import Readings, build_readings
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace

CLOCK_TOLERANCE = 60 * SECOND
MAX_CURRENT_AGE = HOUR
MIN_EVIDENCE_SECONDS, MIN_EVIDENCE_BATCHES = 30, 3  # A few stray samples must not rewind a simulation.
_MAX_SAMPLES = 10_000


def is_ahead(timestamp: int, now: float) -> bool:
    """Return whether `timestamp` (microseconds) is clearly later than `now` (seconds)."""
    return timestamp > now * SECOND + 2 * CLOCK_TOLERANCE


def is_current(timestamps: Any, now: float) -> Any:
    """Return whether `timestamps` (microseconds; scalar or array) agree with a clock that reads `now` seconds."""
    return (timestamps >= now * SECOND - MAX_CURRENT_AGE) & (timestamps <= now * SECOND + CLOCK_TOLERANCE)


def find_clock_correction(workspace: Workspace, unit: Unit, now: float) -> int | None:
    """Return the time of `unit`'s first sample from a corrected clock, or None without enough evidence at `now`."""
    newest = workspace.samples.get_latest_arrival(unit)
    if newest is None or not is_ahead(newest.time, now) or abs(now - newest.arrived) < MIN_EVIDENCE_SECONDS:
        return None
    if workspace.scores.get_last_scored_time(unit) < newest.time:  # The scoring loop may have read those rows.
        return None
    evidence = [
        (row["time"], row["arrived"])
        for row in workspace.rejected_samples.list_latest(unit, _MAX_SAMPLES)
        if row["reason"] == "late" and is_current(row["time"], row["arrived"])
    ]
    if not evidence:
        return None
    # A row that was not in the future when it arrived is never removed.
    rows = takewhile(
        lambda row: not is_ahead(row.time, now), workspace.samples.iterate_arrivals(unit, min(evidence)[0])
    )
    last_valid = max(
        (row.time for row in rows if row.time <= min(row.arrived, now) * SECOND + CLOCK_TOLERANCE), default=None
    )
    evidence = [(timestamp, arrived) for timestamp, arrived in evidence if last_valid is None or timestamp > last_valid]
    arrivals = {arrived for _, arrived in evidence}
    is_certain = len(arrivals) >= MIN_EVIDENCE_BATCHES and max(arrivals) - min(arrivals) >= MIN_EVIDENCE_SECONDS
    return min(evidence)[0] if is_certain else None


def rewind_unit(workspace: Workspace, unit: Unit, first_time: int, now: float) -> Readings:
    """Reject `unit`'s rows from `first_time` on, and return the late readings that replace them. Alarms remain."""
    columns = {tag: column for column, tag in enumerate(workspace.versions.load_model(unit).tags)}
    readings = build_readings(
        (row["time"], columns[tag], math.nan if value is None else value)
        for row in workspace.rejected_samples.pop_late_samples(unit, first_time, round(now * SECOND) + CLOCK_TOLERANCE)
        for tag, value in json.loads(row["readings"]).items()
        if tag in columns
    )
    row_count = workspace.rejected_samples.add(unit, "ahead", workspace.samples.iterate_from(unit, first_time), now)
    for table in workspace.tiered_tables:
        table.delete_from(unit, first_time)
    for statement in (
        "DELETE FROM unscored_backfill WHERE unit = ?1 AND time > ?2",
        "DELETE FROM state_intervals WHERE unit = ?1 AND first > ?2",
        "UPDATE state_intervals SET last = ?2 WHERE unit = ?1 AND last > ?2",
        "UPDATE streams SET time = ?2 WHERE unit = ?1 AND time > ?2",
        # An alarm moves to the server time at which it was raised, and none of its times stays in the future.
        """UPDATE alarms SET began = began - lead, raised = raised - lead, cleared = cleared - lead
           FROM (SELECT id AS early, max(raised - CAST(recorded_at * 1e6 AS INTEGER), 0) AS lead FROM alarms
                 WHERE unit = ?1 AND raised > ?2) WHERE id = early""",
        """UPDATE alarms SET began = min(began, ?2), raised = min(raised, ?2), cleared = min(cleared, ?2)
           WHERE unit = ?1 AND coalesce(cleared, raised) > ?2""",
    ):
        workspace.database.write(statement, unit.id, first_time - 1)
    local_time = f"{to_local_datetime(first_time):%Y-%m-%d %H:%M}"
    action = f"Set aside {row_count:,} samples timed after {local_time}, as the source's clock was ahead"
    workspace.audit.record(SYSTEM_ACTOR, action, unit.name)
    return readings
