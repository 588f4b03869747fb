"""A unit's row period and timeouts, and the decisions that depend on a sender's recent samples."""

import statistics
from dataclasses import dataclass
from itertools import pairwise

from plantmap.core.common.arrays import Bools
from plantmap.core.history import OUTAGE_PERIODS, PERIOD_RATIO_THRESHOLD

SECOND, HOUR, DAY = 10**6, 3600 * 10**6, 86400 * 10**6  # In microseconds, like every time in this package.
MIN_TIME_JUMP = 10 * SECOND
MIN_PUBLISHER_TIMEOUT = 30 * SECOND
DEFAULT_MAX_LAG = 600 * SECOND

type SampleLog = list[tuple[int, int]]  # The time and the tag count of each sample.


@dataclass(frozen=True)
class Cadence:
    period: int | None  # Between rows. None gives one row per sample.
    required: Bools  # Shape (tags,). A sample with all of these tags is complete.
    on_change: bool = False  # The source reports changes, so rows are always aligned.
    has_session: bool = False  # The source reports every loss of its link, so no held value expires by itself.
    max_lag: int = DEFAULT_MAX_LAG
    max_hold: int | None = None  # Replaces the inferred hold timeouts.

    def needs_alignment(self, samples: SampleLog) -> bool:
        """Return whether `samples` come clearly faster than the period, or a few tags at a time."""
        if self.period is None or not samples:
            return False
        if self.on_change:
            return True
        if intervals := get_intervals(samples):
            short, _, long = statistics.quantiles(intervals, method="inclusive")
            if long * (PERIOD_RATIO_THRESHOLD if len(intervals) >= 5 else 2) <= self.period:
                return True
            if short * PERIOD_RATIO_THRESHOLD > self.period and long < PERIOD_RATIO_THRESHOLD * self.period:
                return False
        return bool(statistics.fmean(tag_count for _, tag_count in samples) <= self.required.sum() / 2)

    def get_outage_threshold(self, samples: SampleLog) -> int:
        """Return the longest interval between samples that is not an outage. Sparse `samples` raise it, as in files."""
        intervals = get_intervals(samples)
        sparse_threshold = 20 * int(statistics.median(intervals)) if len(intervals) >= 5 else 0
        if self.period is None:
            return max(HOUR, sparse_threshold)
        min_threshold = max(OUTAGE_PERIODS * self.period, MIN_PUBLISHER_TIMEOUT if self.on_change else 0)
        return max(min_threshold, min(sparse_threshold, 1000 * self.period))

    def get_jump_threshold(self, samples: SampleLog) -> int:
        """Return the longest forward step in time that is accepted without a second sample to confirm it."""
        return max(MIN_TIME_JUMP, self.get_outage_threshold(samples))


def get_intervals(samples: SampleLog) -> list[int]:
    """Return the positive intervals between consecutive `samples`."""
    return [later - earlier for (earlier, _), (later, _) in pairwise(samples) if later > earlier]
