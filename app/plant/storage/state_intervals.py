"""State intervals. They give a state's start time, and a month's timeline, without reading the scores.

A unit's latest interval ends at its newest score. Storing that for each sample would write one more page to the disk,
so the stored `last` of that interval may be earlier, and queries read it through `_build_interval_query`.
"""

import json
from collections.abc import Iterable
from itertools import groupby

from plantmap.app.plant.common.scores import ABNORMAL, JUDGED, StateInterval, extend_state_intervals, has_long_step
from plantmap.app.plant.storage.database import EARLIEST, LATEST, Database, Table
from plantmap.app.plant.storage.scores import ScoreTable, build_last_scored_query
from plantmap.app.plant.storage.units import Unit
from plantmap.core.history.segments import CADENCE_STEPS
from plantmap.core.model.model import Model
from plantmap.core.states import NO_DATA, SHUT_DOWN

MIN_LASTING_ROWS = 20
_HAS_KIND = "kind IN (SELECT value FROM json_each(?))"


def _build_interval_query(end: str = str(LATEST), index: str = "") -> str:
    """Return a subquery for the intervals of the unit ?1, given its scores up to the SQL expression `end`."""
    is_latest = "first = (SELECT max(first) FROM state_intervals WHERE unit = ?1)"
    return f"""(SELECT first, iif({is_latest}, max(last, {build_last_scored_query("?1", end)}), last) AS last,
                       state, kind, watched FROM state_intervals {index} WHERE unit = ?1)"""


_INTERVALS = _build_interval_query()
_SELECT_LATEST_BEFORE = f"SELECT * FROM {_build_interval_query('?2 - 1')} ORDER BY first DESC LIMIT 1"


class StateIntervalTable(Table):
    def __init__(self, database: Database, scores: ScoreTable) -> None:
        super().__init__(database)
        self._scores = scores

    def extend(self, unit: Unit, model: Model, times: list[int], states: Iterable[str]) -> None:
        """Record the `states` that `model` gave the new samples of `unit` at `times` (microseconds)."""
        preceding_times: list[int] = []
        row = self.database.fetch_one(_SELECT_LATEST_BEFORE, unit.id, times[0])
        latest = StateInterval(*row) if row else None
        if latest and has_long_step(model, [latest.last, *times]):  # only then does the sender's cadence matter
            preceding_times = self._scores.read_times(
                unit, EARLIEST, latest.last, CADENCE_STEPS + 1, newest=True
            ).tolist()
        intervals = extend_state_intervals([latest] if latest else [], model, times, states, preceding_times)
        if latest and len(times) == len(intervals) == 1:  # a live sample in the same state
            return
        rows = [(unit.id, item.first, item.last, item.state, item.kind, item.watched) for item in intervals]
        with self.database.transaction() as connection:
            connection.executemany("REPLACE INTO state_intervals VALUES (?, ?, ?, ?, ?, ?)", rows)

    def find_at(self, unit: Unit, timestamp: int = LATEST) -> StateInterval | None:
        """Return the latest interval of `unit` that starts at or before `timestamp`."""
        query = f"SELECT * FROM {_INTERVALS} WHERE first <= ? ORDER BY first DESC LIMIT 1"
        row = self.database.fetch_one(query, unit.id, timestamp)
        return StateInterval(*row) if row else None

    def list_overlapping(self, unit: Unit, start: int = EARLIEST, end: int = LATEST) -> list[StateInterval]:
        """Return the intervals of `unit` that overlap `start` to `end`, oldest first."""
        first_interval = self.find_at(unit, start)
        query = f"SELECT * FROM {_INTERVALS} WHERE first BETWEEN ? AND ? AND last >= ? ORDER BY first"
        rows = self.database.fetch_all(query, unit.id, first_interval.first if first_interval else start, end, start)
        return [StateInterval(*row) for row in rows]

    def find_abnormal_start(self, unit: Unit, interval: StateInterval) -> int:
        """Return the start of `interval`, or of the abnormal intervals that immediately precede it."""
        while (
            interval.watched < interval.first
            and (before := self.find_at(unit, interval.first - 1))
            and before.kind in ABNORMAL
        ):
            interval = before
        return interval.first

    def find_latest_of_kinds(self, unit: Unit, kinds: Iterable[str], since: int = EARLIEST) -> StateInterval | None:
        """Return the latest interval of `unit` that has one of `kinds` and starts at or after `since`."""
        query = f"SELECT * FROM {_INTERVALS} WHERE first >= ? AND {_HAS_KIND} ORDER BY first DESC LIMIT 1"
        row = self.database.fetch_one(query, unit.id, since, json.dumps(list(kinds)))
        return StateInterval(*row) if row else None

    def is_stopped(self, unit: Unit) -> bool:
        """Return whether the latest sample of `unit` that had data was `shut down`."""
        latest = self.find_latest_of_kinds(unit, (*JUDGED, SHUT_DOWN))
        return latest is not None and latest.kind == SHUT_DOWN

    def list_gaps_in_stops(self, unit: Unit, since: int) -> list[int]:
        """Return the microseconds from each `shut down` interval of `unit`, from `since` on, to its next data."""
        query = """SELECT (SELECT first FROM state_intervals WHERE unit = ?1 AND first > stop.first AND kind != ?4
                           ORDER BY first LIMIT 1) - last
                   FROM state_intervals AS stop WHERE unit = ?1 AND first >= ?2 AND kind = ?3"""
        return [gap for (gap,) in self.database.fetch_all(query, unit.id, since, SHUT_DOWN, NO_DATA) if gap]

    def find_shift_bounds(self, unit: Unit, since: int) -> tuple[int, int] | None:
        """Return the first and last timestamps of `unit` in the state `shifted`, of intervals from `since` on."""
        intervals = _build_interval_query(index="INDEXED BY shifted_intervals")
        shifted = f"FROM {intervals} WHERE kind = 'shifted' AND first >= ?2"
        query = f"SELECT (SELECT min(first) {shifted}), (SELECT last {shifted} ORDER BY first DESC LIMIT 1)"
        first, last = self.database.fetch_all(query, unit.id, since)[0]
        return None if first is None else (first, last)

    def measure_duration(self, unit: Unit, start: int, stop: int, kinds: Iterable[str], period: int) -> int:
        """Return the microseconds from `start` to `stop` that `unit` spent in `kinds`. A sample lasts one `period`."""
        first_start = interval.first if (interval := self.find_at(unit, start)) else start
        query = f"""SELECT total(max(min(last + ?2, ?3) - max(first, ?4), 0)) FROM {_INTERVALS}
                    WHERE first BETWEEN ?5 AND ?3 AND {_HAS_KIND}"""
        values = unit.id, period, stop, start, first_start, json.dumps(list(kinds))
        return round(self.database.fetch_all(query, *values)[0][0])

    def get_time_span(self, unit: Unit) -> tuple[int, int] | None:
        """Return the timestamps of the first and last scores of `unit`."""
        latest, first = self.find_at(unit), self._scores.find_first_time(unit)
        return (first, latest.last) if latest and first is not None else None

    def downsample_kinds(self, unit: Unit, start: int, end: int, slots: int, period: int) -> list[str | None]:
        """Return the state kind in each of `slots` equal bins from `start` to `end`; None for an empty bin.

        A bin shows its most severe kind, but brief intervals rank lowest, because a month has one in every bin.
        `period` is the sampling period in microseconds.
        """
        width = (end - start) // slots + 1
        kinds: list[str | None] = [None] * slots
        values = unit.id, start, width, period, min(MIN_LASTING_ROWS * period, width // 4)
        is_lasting = "(last + ?4 - first >= ?5 OR kind = 'shifted')"

        def fill_slots(first_slot: int, stop_slot: int, condition: str) -> None:
            query = f"""SELECT DISTINCT (first - ?2) / ?3, (last + ?4 - ?2) / ?3, kind, {is_lasting} AS lasting
                        FROM {_INTERVALS} WHERE first BETWEEN ?6 AND ?7 AND {condition} AND last >= ?2
                        ORDER BY lasting, kind = 'fault', kind = 'unknown', kind != 'normal', kind != 'shifted'"""
            low, high = max(start + first_slot * width - period, start), min(start + stop_slot * width - 1, end)
            low = interval.first if (interval := self.find_at(unit, low)) else low
            for first, last, kind, _ in self.database.fetch_all(query, *values, low, high):
                if covered := range(max(first, first_slot), min(last + 1, stop_slot)):
                    kinds[covered.start : covered.stop] = [kind] * len(covered)

        # A year at 1 Hz has 100,000 intervals, mostly normal or brief. These are ranked only in the remaining slots.
        fill_slots(0, slots, f"kind != 'normal' AND {is_lasting}")
        query = f"""SELECT value FROM json_each(?7) WHERE EXISTS (
                        SELECT 1 FROM {_INTERVALS} WHERE kind = 'normal' AND {is_lasting}
                        AND first BETWEEN ?2 + value * ?3 AND min(?2 + (value + 1) * ?3 - 1, ?6))"""
        empty_slots = json.dumps([slot for slot, kind in enumerate(kinds) if kind is None])
        for (slot,) in self.database.fetch_all(query, *values, end, empty_slots):
            kinds[slot] = "normal"
        for kind, group in groupby(range(slots), kinds.copy().__getitem__):
            if kind is None:
                empty_run = list(group)
                fill_slots(empty_run[0], empty_run[-1] + 1, "true")
        return kinds
