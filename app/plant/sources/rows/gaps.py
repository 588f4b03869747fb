"""Assembles late readings into rows for the gaps in a unit's history, apart from its live rows."""

import math
import statistics

import numpy as np

from plantmap.app.plant.sources.rows.assembly import Outcome, RowAssembler
from plantmap.app.plant.sources.rows.cadence import DAY, SECOND, Cadence, get_intervals
from plantmap.app.plant.sources.rows.readings import HEARTBEAT, Readings
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.arrays import Ints
from plantmap.core.history import PERIOD_RATIO_THRESHOLD
from plantmap.core.history.segments import MAX_GAP_PERIODS

MAX_LEAD = 31 * DAY  # A sample further before the unit's first row is taken to come from a clock that was reset.


class GapFiller:
    """Stores rows for `unit` between its existing ones. `live` is the assembler of its live rows."""

    def __init__(self, workspace: Workspace, unit: Unit, live: RowAssembler, cadence: Cadence) -> None:
        self._workspace, self._unit, self._live, self._cadence = workspace, unit, live, cadence
        stored = workspace.assemblies.get(unit, is_backfill=True)
        self.assembler = RowAssembler.load(stored, live.state.tags) if stored else self._create_assembler()
        self._period = cadence.period or int(statistics.median(get_intervals(live.state.closed_samples) or [SECOND]))
        self.row_count = 0

    def add_readings(self, readings: Readings, now: float) -> Ints:
        """Take those of the late `readings` that lie in a gap, and return the `Outcome` of each."""
        outcomes = np.full(len(readings), int(Outcome.LATE))
        times, sample_indices = np.unique(readings["time"], return_inverse=True)
        previous_rows, next_rows = self._workspace.samples.find_neighbours(self._unit, times)
        tag_counts = np.bincount(sample_indices, readings["column"] != HEARTBEAT)
        state = self.assembler.state
        is_continuation = (times > state.last_row_time) & (previous_rows <= state.last_row_time)
        # A few tags alone do not make a row in a short gap: they are late readings of the adjacent rows.
        is_substantial = is_continuation | (tag_counts > self._cadence.required.sum() / 2) | self._cadence.on_change
        min_widths = self._period * np.where(is_substantial, PERIOD_RATIO_THRESHOLD, MAX_GAP_PERIODS)
        is_in_gap = (next_rows > times) & (next_rows - previous_rows > min_widths)
        is_in_gap &= (previous_rows > EARLIEST) | (next_rows - times <= MAX_LEAD)
        if not is_in_gap.any():
            return outcomes
        if times[is_in_gap][0] <= state.last_row_time:
            self.close_rows(math.inf)
            self.assembler = self._create_assembler()
            state = self.assembler.state
        # The live rows between two gaps may have changed any tag, so no value is held from one gap into the next.
        breaks = previous_rows[is_in_gap & (previous_rows > state.last_row_time)]
        state.break_times = sorted({*state.break_times, *breaks.tolist()})
        state.newest_time = max(state.newest_time, int(times[is_in_gap][-1]))
        is_taken = is_in_gap[sample_indices]
        outcomes[is_taken] = self.assembler.merge_readings(readings[is_taken], now)
        return outcomes

    def close_rows(self, now: float) -> None:
        """Store the rows that are final at `now` seconds."""
        times, values = self.assembler.close_rows(self._cadence, now)
        previous_rows, next_rows = self._workspace.samples.find_neighbours(self._unit, times)
        is_free = np.minimum(times - previous_rows, next_rows - times) >= max(self._period // 2, 1)
        self._workspace.backfill.insert_rows(self._unit, times[is_free], self._live.state.tags, values[is_free])
        self.row_count += int(is_free.sum())

    def save(self, now: float) -> None:
        due_time = self.assembler.get_due_time(self._cadence, now)
        self._workspace.assemblies.put(self._unit, self.assembler.save(), due_time, is_backfill=True)

    def _create_assembler(self) -> RowAssembler:
        assembler = RowAssembler.start_after(self._live.state.tags)
        assembler.state.closed_samples = list(self._live.state.closed_samples)  # It is the same sender.
        return assembler
