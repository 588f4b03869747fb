"""Score records and state intervals. Nothing here reads or writes the database."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from plantmap.core.common.arrays import Bools
from plantmap.core.history.segments import MAX_GAP_PERIODS, find_cadence_gaps, find_gaps
from plantmap.core.model.model import Model
from plantmap.core.states import SHIFTED

# One row of a model's score columns (None for a missing value), plus `time` in microseconds and `version`.
type Score = dict[str, Any]

ABNORMAL = ("fault", "unknown")
JUDGED = ("normal", SHIFTED, *ABNORMAL)


@dataclass
class StateInterval:
    """Consecutive samples in one state, with no gap. Timestamps are in microseconds, and `last` is inclusive."""

    first: int
    last: int
    state: str
    kind: str  # see `get_state_kind`
    watched: int  # the timestamp since which every sample has been classified, with no gap


def split_tags(text: str | None) -> tuple[str, ...]:
    """Return the names in `text`, which are joined by "|" as in the score column `suspects`."""
    return tuple(text.split("|")) if text else ()


def get_state_kind(state: str, model: Model) -> str:
    """Return `normal` or `fault` if `state` is one of `model`'s trained states, and otherwise `state` itself."""
    if state == model.normal:
        return "normal"
    return "fault" if state in model.states else state


def has_long_step(model: Model, times: Sequence[int]) -> bool:
    """Return whether a step between `times` (microseconds) may be a gap: whether it is negative or nearly too long."""
    max_step = 0.99e6 * MAX_GAP_PERIODS * (model.period or math.inf)
    return not all(0 <= later - earlier <= max_step for earlier, later in pairwise(times))


def find_samples_after_gap(model: Model, times: Sequence[int]) -> Bools:
    """Return the mask of `times` (microseconds) that follow a gap, by the rule that starts a new run in `model`.

    The regular steps of a sender that is slower than the model's period are not gaps. The first element is False.
    """
    follows_gap = np.zeros(len(times), dtype=bool)
    if model.period and has_long_step(model, times):
        seconds = (np.asarray(times) - times[0]) / 1e6
        follows_gap[1:] = find_gaps(seconds, model.period) & ~find_cadence_gaps(seconds, model.period)
    return follows_gap


def drop_distant_scores(scores: list[Score], timestamp: int, row_count: int, min_step: float = 0) -> list[Score]:
    """Return those of `scores` that are at most twice `row_count` median steps from `timestamp`.

    Scores beyond a long gap would compress the others on a time axis. `min_step` is in microseconds.
    """
    if len(scores) < 3:
        return scores
    step = max(min_step, float(np.median(np.diff([score["time"] for score in scores]))))
    return [score for score in scores if abs(score["time"] - timestamp) <= 2 * row_count * step]


def extend_state_intervals(
    intervals: list[StateInterval],
    model: Model,
    times: Iterable[int],
    states: Iterable[str],
    preceding_times: Sequence[int] = (),
) -> list[StateInterval]:
    """Extend `intervals` in place with the `states` that `model` gave the samples at `times`, and return the list.

    `preceding_times` are the latest timestamps that `intervals` already cover. They give the sender's cadence.
    """
    times, preceding_times = list(times), preceding_times or [interval.last for interval in intervals[-1:]]
    gaps = find_samples_after_gap(model, [*preceding_times, *times])[len(preceding_times) :].tolist()
    for time, state, follows_gap in zip(times, states, gaps, strict=True):
        previous = intervals[-1] if intervals and not follows_gap else None
        if previous and previous.state == state:
            previous.last = time
        else:
            watched = previous.watched if previous and previous.kind in JUDGED else time
            intervals.append(StateInterval(time, time, state, get_state_kind(state, model), watched))
    return intervals
