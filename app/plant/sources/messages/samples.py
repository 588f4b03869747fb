"""Samples as a message carries them, and their timestamps."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from plantmap.app.plant.common.clock import parse_time, to_micros
from plantmap.app.plant.sources.rows.cadence import DAY, HOUR, SECOND
from plantmap.core.common.errors import InputError

_MIN_TIME, _MAX_TIME = -25_567 * DAY, 253_402_000_000 * SECOND  # The years 1900 and 9999.
_MAX_LIVE_DELAY = 120 * SECOND


@dataclass(slots=True)
class Sample:
    """Values that share a time. The full name of a value is `prefix` followed by its key."""

    time: int | None  # Microseconds since 1970. None if the message has no time.
    values: dict[str, float]  # NaN is missing. An empty sample states that nothing has changed.
    prefix: str = ""
    separator: str = ""  # If set, a key is a path, and its last parts may name a tag.
    later_time: int | None = None  # The second occurrence of a local time in the repeated hour at the end of DST.


def parse_iso_timestamp(text: str) -> tuple[int, int | None]:
    """Parse ISO 8601 `text` to microseconds. The second result is its other meaning, if the local time repeats."""
    if not _MIN_TIME <= (timestamp := parse_time(text)) <= _MAX_TIME:
        raise InputError(f"{text[:40]!r} is not between the years 1900 and 9999.")
    parsed = datetime.fromisoformat(text.strip())
    later_time = timestamp if parsed.tzinfo else to_micros(parsed.replace(fold=1))
    return timestamp, later_time if later_time > timestamp else None


def parse_timestamp(value: Any) -> tuple[int, int | None]:
    """Like `parse_iso_timestamp`, but `value` may also count s, ms, µs or ns since 1970, inferred by magnitude."""
    if isinstance(value, str):
        return parse_iso_timestamp(value)
    if isinstance(value, int | float):
        for units_per_second in (1, 10**3, 10**6, 10**9):
            if 10**8 * units_per_second <= value < 10**11 * units_per_second:
                return round(value * SECOND) // units_per_second, None
    raise InputError(f"The time must be ISO 8601 text or a Unix time, got {str(value)[:40]}.")


def resolve_repeated_hour(
    samples: Sequence[Sample], get_newest_time: Callable[[], int | None], is_stored: Callable[[Sample], bool]
) -> None:
    """Move each of `samples` to its `later_time` if the order of the samples shows that this is meant.

    If all of them are ambiguous, the first is resolved by the server's clock if it is live, by `is_stored` if it is
    being sent again, and otherwise by the unit's newest row, which `get_newest_time` returns.
    """
    timed = [sample for sample in samples if sample.time is not None]
    if not any(sample.later_time for sample in timed):
        return
    anchor = next((index for index, sample in enumerate(timed) if not sample.later_time), None)
    if anchor is None:
        anchor, first, now = 0, timed[0], round(time.time() * SECOND)
        if min(abs(candidate - now) for candidate in _list_candidates(first)) <= _MAX_LIVE_DELAY:
            _move_nearest(first, now)
        elif not is_stored(first):
            newest_time = get_newest_time() or 0
            is_near = min(abs(candidate - newest_time) for candidate in _list_candidates(first)) <= HOUR
            _move_nearest(first, newest_time if is_near else now if abs(now - (first.time or 0)) < 2 * HOUR else 0)
    for direction, indices in ((1, range(anchor + 1, len(timed))), (-1, range(anchor - 1, -1, -1))):
        for index in indices:
            sample, neighbour = timed[index], timed[index - direction]
            if sample.later_time:
                # Other values for the same tags at the same local time belong to the other occurrence.
                conflicts = sample.values.keys() == neighbour.values.keys() and sample.values != neighbour.values
                is_taken = conflicts and sample.prefix == neighbour.prefix
                _move_nearest(sample, (neighbour.time or 0) + direction, neighbour.time if is_taken else None)


def _list_candidates(sample: Sample) -> list[int]:
    return [candidate for candidate in (sample.time, sample.later_time) if candidate is not None]


def _move_nearest(sample: Sample, reference: int, excluded: int | None = None) -> None:
    candidates = [candidate for candidate in _list_candidates(sample) if candidate != excluded]
    sample.time = min(candidates, key=lambda candidate: abs(candidate - reference))
