"""Formatting of times, durations and states for display."""

from datetime import date, datetime, timezone

import numpy as np

from plantmap.app.plant.common.clock import get_utc_offset, to_local_datetime, to_micros
from plantmap.core.model.stream import TagDrift
from plantmap.core.states import UNKNOWN

# Each kind of state has its own symbol, so colour is never the only cue.
STATE_SYMBOLS = {
    "normal": "●",
    "fault": "▲",
    "unknown": "◆",
    "shifted": "◧",
    "no data": "✕",
    "shut down": "■",
    "paused": "‖",
}


def format_time(micros: int) -> str:
    """Format `micros` like `format_datetime`, but without the date if that is today."""
    return format_datetime(micros).removeprefix(f"{date.today()} ")


def format_datetime(micros: int, timespec: str = "seconds") -> str:
    """Format `micros`, in microseconds since 1970, in the server's zone, to the precision `timespec`.

    A local time that occurs twice, at the end of daylight saving time, gets its UTC offset. `parse_time` therefore
    reads every result back as the same time.
    """
    local_time = to_local_datetime(micros)
    if to_micros(local_time) != to_micros(local_time.replace(fold=1)):
        local_time = local_time.replace(tzinfo=timezone(get_utc_offset(micros)))
    return local_time.isoformat(" ", timespec)


def format_server_time(seconds: float) -> str:
    """Format `seconds` since 1970 like `format_datetime`, to the minute."""
    return format_datetime(round(seconds * 1e6), "minutes")


def format_time_zone() -> str:
    """Return the name and current UTC offset of the server's zone, such as "CET (UTC+01:00)"."""
    now = datetime.now().astimezone()
    name, offset = f"{now:%Z}", f"UTC{now:%:z}"
    return offset if name.startswith(("+", "-")) else name if name == "UTC" else f"{name} ({offset})"


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit of which it holds at least two."""
    for size, name in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {name}"
    return f"{seconds:.0f} s"


def format_data_age(seconds: float | None) -> str:
    """Format a sample's age in `seconds`, with a minimum of 1 so that fresh data does not alternate with 0."""
    return "no samples" if seconds is None else f"data {format_duration(max(seconds, 1))} old"


def format_offset(drift: TagDrift) -> str:
    """Format the signed offset of `drift` in its engineering unit, such as "+2.31 °C"."""
    offset = np.format_float_positional(drift.offset, precision=3, fractional=False, trim="-", sign=True)
    return f"{offset} {drift.unit}".rstrip()


def format_drift(drift: TagDrift) -> str:
    """Format `drift` as its tag and offset, such as "TI-101 +2.31 °C"."""
    return f"{drift.tag} {format_offset(drift)}"


def format_state(state: str) -> str:
    """Capitalize `state` unless it starts with a tag name. `unknown` gets a noun, to distinguish it from no data."""
    if state == UNKNOWN:
        return "Unknown fault"
    first_word = state.partition(" ")[0]
    return state[0].upper() + state[1:] if first_word.isalpha() and first_word.islower() else state
