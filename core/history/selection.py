"""Selection of a history's rows by time range."""

import datetime

import numpy as np
import pandas as pd

from plantmap.core.common.errors import InputError
from plantmap.core.history.table import History

type Bound = str | int | datetime.datetime | None


def select_time_range(
    history: History, start: Bound = None, end: Bound = None, *, time_zone: str | None = None, allow_empty: bool = False
) -> History:
    """Return the rows of `history` in the half-open range [`start`, `end`).

    Args:
        history: The history to select from.
        start: An ISO 8601 time, or a row number from 1 if `history` has no timestamps. None is unbounded.
        end: The exclusive upper bound, in the same form.
        time_zone: The zone of a bound that has no UTC offset, if `history` is in UTC. The default is UTC.
        allow_empty: Return an empty history instead of raising `InputError` if no row is in the range.
    """
    if start is None and end is None:
        return history
    positions = np.arange(1, len(history) + 1) if history.times is None else history.times
    lower, upper = (None if bound is None else _parse_bound(history, bound, time_zone) for bound in (start, end))
    if lower is not None and upper is not None and lower >= upper:
        raise InputError(f"The start, {start}, must come before the end, {end}.")
    selected = np.ones(len(history), bool)
    if lower is not None:
        selected &= positions >= lower
    if upper is not None:
        selected &= positions < upper
    if len(history) and not selected.any() and not allow_empty:
        bounds = (("from", start), ("before", end))
        requested = " ".join(f"{preposition} {bound}" for preposition, bound in bounds if bound is not None)
        raise InputError(
            f"{history.name} has no rows {requested}: it runs from {positions.min()} to {positions.max()}."
        )
    return history[selected]


def _parse_bound(history: History, bound: Bound, time_zone: str | None) -> int | pd.Timestamp:
    text = str(bound).strip()
    if history.times is None:
        if not text.isdecimal():
            raise InputError(f"{history.name} has no timestamps, so give a row number from 1, not {text!r}.")
        return int(text)
    try:
        timestamp = pd.Timestamp(datetime.datetime.fromisoformat(text))
    except ValueError:
        raise InputError(f"{text!r} is not a time. Use ISO 8601, such as 2024-03-12 or 2024-03-12T22:00.") from None
    if history.times.tz is None and timestamp.tz is not None:
        raise InputError(
            f"{history.name} is in local time, but {text} has an offset from UTC. "
            "Omit the offset, or specify the file's zone with --time-zone."
        )
    if history.times.tz is not None and timestamp.tz is None:
        return timestamp.tz_localize(time_zone or "UTC", ambiguous=True, nonexistent="shift_forward")
    return timestamp
