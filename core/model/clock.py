"""The position of a stream in time, which decides where runs start."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.serialization import Serializable, Shape
from plantmap.core.history.segments import CADENCE_STEPS, find_cadence_gaps, find_gaps


@dataclass(eq=False)
class StreamClock(Serializable, kind="StreamClock"):
    row_count: int = 0
    recent_seconds: Annotated[Floats, Shape("recent_rows")] | None = None  # the latest timestamps
    run: int | None = None  # the latest run number

    def advance(
        self, row_count: int, seconds: Floats | None, runs: Ints | None, period: float | None
    ) -> tuple[Bools, Bools | None]:
        """Record the next `row_count` rows, with their timestamps in `seconds` and run numbers in `runs`.

        Return two row masks: `starts`, where all state is reset, and `gaps`, where the run continues but the previous
        row is too old to predict from at the model's `period`. `gaps` is None if there is no such row.
        """
        starts, gaps = np.zeros(row_count, dtype=bool), None
        if seconds is not None and period:
            # Repeating the first timestamp gives the first row a step of zero.
            seconds = np.concatenate((seconds[:1] if self.recent_seconds is None else self.recent_seconds, seconds))
            self.recent_seconds = seconds[-CADENCE_STEPS - 1 :].copy()
            if np.count_nonzero(starts := find_gaps(seconds, period)[-row_count:]):
                gaps = find_cadence_gaps(seconds, period)[-row_count:]
                starts &= ~gaps
        if runs is not None:
            starts |= np.diff(runs, prepend=runs[0] if self.run is None else self.run) != 0
            self.run = int(runs[-1])
        if not self.row_count:
            starts[0] = True
        self.row_count += row_count
        return starts, None if gaps is None else gaps & ~starts
