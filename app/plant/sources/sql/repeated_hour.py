"""Tells apart the rows of the two occurrences of a local time, when a table without UTC offsets leaves summer time."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

MAX_CLOCK_SKEW_SECONDS = 60

# A row, its local clock second, and its tag in a long table or else None.
type OrderedRow = tuple[Any, int, Any]
type FirstRows = dict[int, Counter[str]]  # The rows of the first occurrence, by local clock second where it is known.


class RepeatedHour:
    """Knows which rows belong to the first occurrence. All others belong to the second.

    Rows are of the first occurrence if they were read before the second began, or if they were inserted before the
    time stepped back. `read_rows` returns the hour's rows, and whether they are surely in insertion order.
    `second_offset` is the UTC offset of the second occurrence, in seconds.
    """

    def __init__(self, second_offset: int, read_rows: Callable[[], tuple[list[OrderedRow], bool]]) -> None:
        self._second_offset, self._read_rows = second_offset, read_rows
        self._observed_rows: FirstRows = {}

    def record_query(self, start: int, end: int) -> None:
        """Record that the clock seconds from `start` until before `end` are being read, also those without rows."""
        for clock_second in range(max(start, self._get_first_pending_second()), end):
            self._observed_rows.setdefault(clock_second, Counter())

    def select_rows(self, clock_second: int, rows: list[Any], fold: int) -> list[Any] | None:
        """Return those of the `rows` of `clock_second` that are of the occurrence `fold`, or None if unknown."""
        if clock_second >= self._get_first_pending_second():
            self._observed_rows[clock_second] = Counter(map(repr, rows))
        first_rows = self._observed_rows if clock_second in self._observed_rows else self._inferred_rows
        if first_rows is None:
            return None
        remaining, selected = first_rows.get(clock_second, Counter()).copy(), []
        for row in rows:
            remaining[key := repr(row)] -= 1
            if (remaining[key] < 0) == bool(fold):
                selected.append(row)
        return selected

    def _get_first_pending_second(self) -> int:
        """Return the first clock second whose second occurrence is still to come."""
        return int(time.time()) + MAX_CLOCK_SKEW_SECONDS + self._second_offset + 1

    @cached_property
    def _inferred_rows(self) -> FirstRows | None:
        rows, is_ordered = self._read_rows()
        # A view is often scanned in the order of insertion. If time moves in only one direction, it was sorted instead.
        if not is_ordered and not _has_steps_in_both_directions(rows):
            return None
        if (selected := _select_first_rows(rows, self._get_first_pending_second())) is None:
            return None
        first_rows: FirstRows = defaultdict(Counter)
        for row, clock_second, _ in selected:
            first_rows[clock_second][repr(row)] += 1
        return first_rows


def _has_steps_in_both_directions(rows: list[OrderedRow]) -> bool:
    """Return whether one of `rows` is earlier, and another later, than the preceding one of its tag."""
    previous_seconds: dict[Any, int] = {}
    steps = {0}
    for _, clock_second, tag in rows:
        steps.add(clock_second - previous_seconds.get(tag, clock_second))
        previous_seconds[tag] = clock_second
    return min(steps) < 0 < max(steps)


def _select_first_rows(ordered_rows: list[OrderedRow], pending_second: int) -> list[OrderedRow] | None:
    """Return the `ordered_rows` before time steps back, or None if their order does not prove where that is.

    From the clock second `pending_second` on, the second occurrence has not begun.
    """
    selected: list[OrderedRow] = []
    previous_times: dict[Any, Any] = {}
    folds: Counter[Any] = Counter()
    for entry in ordered_rows:
        row, _, tag = entry
        folds[tag] += tag in previous_times and row[0] <= previous_times[tag]
        previous_times[tag] = row[0]
        if not folds[tag]:
            selected.append(entry)
    counts = set(folds.values())
    if counts == {1} or (counts == {0} and ordered_rows[-1][1] >= pending_second):
        return selected
    # A tag that is stored on change may never step back. The other tags date it if all were inserted in time order.
    breaks = [index for index, pair in enumerate(pairwise(ordered_rows), start=1) if pair[1][1] < pair[0][1]]
    return ordered_rows[: breaks[0]] if counts == {0, 1} and len(breaks) == 1 else None
