"""Alarm load metrics, as defined by ISA-18.2."""

import time
from dataclasses import dataclass

import numpy as np

from plantmap.app.plant.storage.alarms import OCCURRED_AT
from plantmap.app.plant.storage.journal import OF_UNIT
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.alarms import DRIFT

FLOOD_SECONDS, FLOOD_ALARMS = 600, 10


@dataclass(frozen=True)
class AlarmRates:
    alarms: int
    per_hour: float
    peak_count: int  # the maximum count in a ten-minute period
    flood_count: int  # ten-minute periods with more than FLOOD_ALARMS
    response: float | None  # the median seconds to an acknowledgement
    most_frequent: list[tuple[str, str, int]]  # unit, state and count


def compute_alarm_rates(workspace: Workspace, unit: Unit | None, seconds: float) -> AlarmRates:
    """Return the rates of `unit`, or of all units, over the last `seconds`. Drift advisories do not count."""
    now, database = time.time(), workspace.database
    recent_alarms = f"""alarms JOIN units ON units.id = unit WHERE recorded_at > ?1 AND {OCCURRED_AT} > ?1
                        AND kind != '{DRIFT}' AND (?2 IS NULL OR {OF_UNIT})"""
    values = now - seconds, unit and unit.id
    query = f"SELECT {OCCURRED_AT}, iif(acknowledged_by IS NULL, NULL, acknowledged - recorded_at) FROM {recent_alarms}"
    raise_times, response_times = (
        np.array([tuple(row) for row in database.fetch_all(query, *values)], dtype=float).reshape(-1, 2).T
    )
    counts = np.unique(raise_times // FLOOD_SECONDS, return_counts=True)[1]
    response_times = response_times[~np.isnan(response_times)]
    query = f"SELECT name, state, count(*) FROM {recent_alarms} GROUP BY unit, state ORDER BY 3 DESC LIMIT 5"
    hours = max(min(seconds, now - _find_monitoring_start(workspace, unit)) / 3600, 1)
    return AlarmRates(
        len(raise_times),
        len(raise_times) / hours,
        int(counts.max(initial=0)),
        int((counts > FLOOD_ALARMS).sum()),
        float(np.median(response_times)) if len(response_times) else None,
        [tuple(row) for row in database.fetch_all(query, *values)],
    )


def _find_monitoring_start(workspace: Workspace, unit: Unit | None) -> float:
    """Return the Unix time of the first model or scored sample of `unit`, or of any unit. No alarm is earlier."""
    query = """SELECT min(start) FROM (
                   SELECT created AS start FROM versions WHERE unit = coalesce(?1, unit) UNION ALL
                   SELECT (SELECT min(first) / 1e6 FROM state_intervals WHERE unit = units.id) FROM units
                   WHERE id = coalesce(?1, id))"""
    return workspace.database.fetch_all(query, unit and unit.id)[0][0] or 0
