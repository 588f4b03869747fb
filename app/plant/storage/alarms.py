"""Alarms, with their acknowledgements, owners and verdicts."""

import json
import sqlite3
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from plantmap.app.plant.common.scores import split_tags
from plantmap.app.plant.storage.database import LATEST, Database, Table, decode_row
from plantmap.app.plant.storage.journal import COMMENTED, OF_UNIT, JournalTable
from plantmap.app.plant.storage.units import Unit
from plantmap.core.alarms import CONNECTION, DRIFT, PRIORITIES, PROCESS, WIDENED, AlarmEvent
from plantmap.core.common.errors import InputError

# When an alarm occurred, in seconds: history that was sent in counts at its own time, and a simulator that runs
# ahead of the clock at the server's.
OCCURRED_AT = "min(alarms.recorded_at, raised / 1e6)"

_ALARMS_WITH_SHELVES = "alarms LEFT JOIN shelves ON shelves.id = shelf AND until > ?"
_IS_OPEN = "(cleared IS NULL OR acknowledged IS NULL)"
_NEEDS_ATTENTION = f"(acknowledged IS NULL AND until IS NULL AND alarms.kind != '{DRIFT}')"
# The alarms of the unit ?2 that overlap the timestamps ?3 to ?4. The indexes exclude those that cleared earlier.
_OVERLAPS = """alarms.id IN (SELECT id FROM alarms WHERE unit = ?2 AND cleared >= ?3 AND began <= ?4
                             UNION ALL SELECT id FROM alarms WHERE unit = ?2 AND cleared IS NULL
                             UNION ALL SELECT alarm FROM shared_alarms WHERE unit = ?2)
               AND began <= ?4 AND coalesce(cleared, ?4) >= ?3"""
_PRIORITY_RANK = "(alarms.priority = 'high') * 2 + (alarms.priority = 'medium')"


@dataclass(frozen=True)
class Alarm:
    id: int
    unit: int
    unit_name: str
    kind: str
    key: int  # distinguishes the unit's active process alarms
    state: str
    priority: str
    tags: tuple[str, ...]
    peak_index: float | None  # of a process alarm
    began: int  # `began`, `raised` and `cleared` are sample timestamps in microseconds
    raised: int
    cleared: int | None
    recorded_at: float  # the server time of raising, in seconds
    is_past: bool  # found in history that arrived after newer samples
    is_announced: bool  # whether any of its events was passed on for notification
    revision: int  # counts the changes that need a new acknowledgement
    acknowledged: float | None
    acknowledged_by: str | None  # also None if the alarm cleared without needing attention
    shelf: int | None
    shelved_until: float | None
    owner: str | None
    verdict: str | None

    @property
    def needs_attention(self) -> bool:
        """Whether an operator must acknowledge it. A drift advisory is for engineers, so it never does."""
        return self.acknowledged is None and self.shelved_until is None and self.kind != DRIFT


class AlarmCounts(NamedTuple):
    """Counts of a unit's open alarms."""

    open: int = 0
    unacknowledged: int = 0  # those that need attention
    priority_rank: int = -1  # their highest priority, as an index into PRIORITIES


class AlarmTable(Table):
    def __init__(self, database: Database, journal: JournalTable) -> None:
        super().__init__(database)
        self.journal = journal

    def find(self, alarm_id: int) -> Alarm | None:
        return next(iter(self._select("alarms.id = ?", alarm_id)), None) if abs(alarm_id) < LATEST else None

    def get(self, alarm_id: int) -> Alarm:
        if (alarm := self.find(alarm_id)) is None:
            raise InputError(f"There is no alarm {alarm_id}.")
        return alarm

    def list_active(self, unit: Unit, kind: str | None = None) -> list[Alarm]:
        """Return the uncleared alarms of `kind` that `unit` itself raised, newest first."""
        alarms = self._select("alarms.unit = ? AND cleared IS NULL", unit.id)
        return sorted((alarm for alarm in alarms if kind in (None, alarm.kind)), key=lambda alarm: -alarm.id)

    def find_active(self, unit: Unit, kind: str) -> Alarm | None:
        """Return the newest active alarm of `unit` and `kind`."""
        return next(iter(self.list_active(unit, kind)), None)

    def list_connection_alarms(self) -> list[Alarm]:
        return self._select("alarms.kind = ? AND cleared IS NULL", CONNECTION)

    def list_open(self, unit: Unit | None = None, limit: int = 200) -> list[Alarm]:
        """Return up to `limit` active or unacknowledged alarms of `unit`, shared ones included, or of all units.

        Those that need attention come first, then unshelved and active ones, then higher priorities.
        """
        order = f"{_NEEDS_ATTENTION} DESC, until NOTNULL, cleared NOTNULL, {_PRIORITY_RANK} DESC, alarms.id DESC"
        shared_ids = "SELECT alarm FROM shared_alarms WHERE unit = ?2 AND is_current"
        where = f"(?2 IS NULL OR alarms.unit = ?2 OR alarms.id IN ({shared_ids})) AND {_IS_OPEN}"
        return self._select(f"{where} ORDER BY {order} LIMIT ?", unit and unit.id, limit)

    def list_history(self, unit: Unit, limit: int = 50, before: int = LATEST, kind: str | None = None) -> list[Alarm]:
        """Return up to `limit` alarms of `unit` and `kind` raised before the timestamp `before`, newest first."""
        of_unit = OF_UNIT if kind in (None, CONNECTION) else "alarms.unit = ?2"  # the latter needs no sort
        where = f"{of_unit} AND raised < ? AND alarms.kind = coalesce(?, alarms.kind)"
        return self._select(f"{where} ORDER BY raised DESC, alarms.id DESC LIMIT ?", unit.id, before, kind, limit)

    def list_overlapping(self, unit: Unit, start: int, end: int, kind: str | None = None) -> list[Alarm]:
        """Return the alarms of `unit` and `kind` that overlap the timestamps `start` to `end`, oldest first."""
        where = f"{_OVERLAPS} AND alarms.kind = coalesce(?5, alarms.kind)"
        return self._select(f"{where} ORDER BY raised, alarms.id", unit.id, start, end, kind)

    def list_representative(self, unit: Unit, start: int, end: int, slot_count: int) -> list[Alarm]:
        """Return `list_overlapping`, thinned if it has more than `slot_count` alarms.

        Of the process alarms that begin in each of `slot_count` equal bins, and of the others, the last to end is kept.
        """
        overlapping = f"FROM alarms WHERE {_OVERLAPS}"
        slot = f"iif((SELECT count(*) {overlapping}) > ?5, max(began - ?3, 0) / ((?4 - ?3) / ?5 + 1), id)"
        kept = f"SELECT id FROM (SELECT id, max(coalesce(cleared, ?4)) {overlapping} GROUP BY kind = ?6, {slot})"
        return self._select(
            f"alarms.id IN ({kept}) ORDER BY raised, alarms.id", unit.id, start, end, slot_count, PROCESS
        )

    def list_occurred(self, unit: Unit | None, start: float, end: float) -> list[Alarm]:
        """Return the alarms of `unit`, or of all units, that occurred from `start` to before `end`, in seconds."""
        where = f"(?2 IS NULL OR {OF_UNIT}) AND recorded_at >= ?3 AND {OCCURRED_AT} >= ?3 AND {OCCURRED_AT} < ?4"
        return self._select(f"{where} ORDER BY {OCCURRED_AT}, alarms.id", unit and unit.id, start, end)

    def list_cleared(self, unit: Unit | None, start: float, end: float) -> list[Alarm]:
        """Return the alarms of `unit`, or of all units, that cleared from `start` to before `end`, in seconds."""
        cleared_ids = """SELECT alarms.id FROM units CROSS JOIN alarms ON unit = units.id
                         WHERE cleared >= ?3 * 1e6 AND cleared < ?4 * 1e6"""
        where = f"alarms.id IN ({cleared_ids}) AND (?2 IS NULL OR {OF_UNIT})"
        return self._select(where, unit and unit.id, start, end)

    def count_by_unit(self, *, with_shared: bool = False) -> dict[int, AlarmCounts]:
        """Return the counts by unit id, for units with open alarms.

        A shared alarm counts for the unit that raised it, and if `with_shared` also for the others.
        """
        query = f"""WITH open AS (SELECT alarms.id, alarms.unit, iif({_NEEDS_ATTENTION}, {_PRIORITY_RANK}, -1) AS rank
                                  FROM {_ALARMS_WITH_SHELVES} WHERE {_IS_OPEN})
                    SELECT unit, count(*), sum(rank >= 0), max(rank) FROM (
                        SELECT unit, rank FROM open UNION ALL
                        SELECT shared.unit, rank FROM open CROSS JOIN shared_alarms AS shared ON alarm = id
                        WHERE is_current AND ?
                    ) GROUP BY unit"""
        rows = self.database.fetch_all(query, time.time(), with_shared)
        return {unit: AlarmCounts(*counts) for unit, *counts in rows}

    def list_comments(self, alarm_id: int) -> list[sqlite3.Row]:
        return [entry for entry in self.journal.list_for_alarm(alarm_id) if entry["change"] == COMMENTED]

    def add(self, unit: Unit, event: AlarmEvent, past_cleared: int | None = None) -> Alarm:
        """Store the alarm that `event` raises on `unit`. With `past_cleared` it is a past alarm that ended then."""
        insert = """INSERT INTO alarms (unit, kind, key, state, priority, tags, peak_index,
                                        began, raised, cleared, recorded_at, is_past)
                    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id"""
        diagnosis = event.kind, event.key, event.state, event.priority, event.tags, event.peak_index
        times = min(event.began, event.time), event.time, past_cleared, time.time()
        (row,) = self.database.write(insert, unit.id, *diagnosis, *times, past_cleared is not None)
        return self._update_sharing_units(self.get(row["id"]))

    def update(self, alarm: Alarm, event: AlarmEvent) -> Alarm:
        """Give `alarm` the diagnosis of `event`. A wider or more urgent alarm needs a new acknowledgement."""
        update = "UPDATE alarms SET state = ?, priority = ?, tags = ? WHERE id = ?"
        self.database.write(update, event.state, event.priority, event.tags, alarm.id)
        if event.change == WIDENED or PRIORITIES.index(event.priority) > PRIORITIES.index(alarm.priority):
            self.reset_acknowledgement(alarm)
        return self._update_sharing_units(self.get(alarm.id))

    def clear(self, alarm: Alarm, timestamp: int) -> Alarm:
        """Clear `alarm` at the sample time `timestamp`. It stays open only if it needs attention."""
        update = """UPDATE alarms SET cleared = max(raised, ?), acknowledged = coalesce(acknowledged, ?)
                    WHERE id = ?"""
        self.database.write(update, timestamp, None if alarm.needs_attention else time.time(), alarm.id)
        return self.get(alarm.id)

    def set_acknowledged(self, alarm: Alarm, actor: str) -> None:
        update = "UPDATE alarms SET acknowledged = ?, acknowledged_by = ? WHERE id = ?"
        self.database.write(update, time.time(), actor, alarm.id)

    def set_owner(self, alarm: Alarm, owner: str | None) -> None:
        self.database.write("UPDATE alarms SET owner = ? WHERE id = ?", owner, alarm.id)

    def set_verdict(self, alarm: Alarm, verdict: str) -> None:
        self.database.write("UPDATE alarms SET verdict = ? WHERE id = ?", verdict, alarm.id)

    def reset_acknowledgement(self, alarm: Alarm) -> None:
        update = "UPDATE alarms SET acknowledged = NULL, acknowledged_by = NULL, revision = revision + 1 WHERE id = ?"
        self.database.write(update, alarm.id)

    def set_peak_index(self, alarm: Alarm, peak_index: float | None) -> Alarm:
        """Raise the peak of `alarm` to `peak_index`. An alarm that was stored without a peak keeps none."""
        self.database.write("UPDATE alarms SET peak_index = ?1 WHERE id = ?2 AND peak_index < ?1", peak_index, alarm.id)
        return self.get(alarm.id)

    def set_shelf(self, alarm: Alarm, shelf_id: int | None) -> Alarm:
        self.database.write("UPDATE alarms SET shelf = ? WHERE id = ?", shelf_id, alarm.id)
        return self.get(alarm.id)

    def mark_announced(self, alarm: Alarm) -> None:
        self.database.write("UPDATE alarms SET is_announced = 1 WHERE id = ?", alarm.id)

    def _update_sharing_units(self, alarm: Alarm) -> Alarm:
        """Record which other units share `alarm`, and return it. The tags of a connection alarm are their names."""
        if alarm.kind == CONNECTION:
            self.database.write("UPDATE shared_alarms SET is_current = 0 WHERE alarm = ?", alarm.id)
            replace = """REPLACE INTO shared_alarms
                         SELECT id, ?, 1 FROM units WHERE name IN (SELECT value FROM json_each(?))"""
            self.database.write(replace, alarm.id, json.dumps(alarm.tags))
        return alarm

    def _select(self, where: str, *values: Any) -> list[Alarm]:
        """Return the alarms that match `where`, whose parameters `values` are numbered from 2."""
        query = f"""SELECT alarms.*, units.name AS unit_name, until AS shelved_until
                    FROM {_ALARMS_WITH_SHELVES} CROSS JOIN units ON units.id = alarms.unit WHERE {where}"""
        return [_decode_alarm(row) for row in self.database.fetch_all(query, time.time(), *values)]


def _decode_alarm(row: sqlite3.Row) -> Alarm:
    flags = {name: bool(row[name]) for name in ("is_past", "is_announced")}
    return Alarm(**decode_row(row, tags=split_tags(row["tags"]), **flags))
