"""Converts local time to UTC, including the hour that repeats at the end of daylight saving time."""

import zoneinfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from plantmap.core.common.arrays import Ints
from plantmap.core.common.errors import InputError
from plantmap.core.history import Question
from plantmap.core.history.table import from_microseconds

HOUR = 3600 * 10**6  # In microseconds.


def convert_to_utc(timestamps: Ints, series: NDArray[np.integer] | None, time_zone: str) -> Ints:
    """Convert `timestamps`, in microseconds, from `time_zone`. Each of `series` must be in recording order."""
    local = from_microseconds(timestamps, utc=False)
    summer, winter = (local.tz_localize(time_zone, np.full(len(local), is_dst), "NaT") for is_dst in (True, False))
    if summer.hasnans:
        raise InputError(
            f"The time {local[summer.isna()][0]} does not exist in {time_zone}, whose clocks skip it. "
            "Check --time-zone."
        )
    utc, later_utc = np.minimum(summer.asi8, winter.asi8), np.maximum(summer.asi8, winter.asi8)
    ambiguous = np.flatnonzero(utc != later_utc)
    keys = pd.DataFrame({"day": utc[ambiguous] // (24 * HOUR), "series": 0 if series is None else series[ambiguous]})
    for indices in keys.groupby(["day", "series"]).indices.values():
        rows = ambiguous[indices]
        steps_back = np.diff(timestamps[rows], prepend=timestamps[rows[0]]) < 0
        # A file sorted by local time never steps back; it has each timestamp twice in succession.
        is_later = np.cumsum(steps_back) > 0 if steps_back.any() else pd.Index(timestamps[rows]).duplicated()
        utc[rows[is_later]] = later_utc[rows[is_later]]
    return utc


def check_repeated_hour(repeated_timestamps: Ints) -> None:
    """Raise a `Question` for the time zone if any zone repeats one of these local times, given in microseconds."""
    times = from_microseconds(repeated_timestamps, utc=False)
    times = times[times.hour.isin((23, 0, 1, 2, 3)) & (times.day_of_week >= 5) & times.month.isin((2, 3, 4, 9, 10, 11))]
    times = times[(times.year > 1970) & (times.year < 2100)].sort_values()
    if not len(times):
        return
    zones = [zoneinfo.ZoneInfo(name) for name in sorted(zoneinfo.available_timezones()) if "/" in name]
    for time in times[~times.floor("h").duplicated()][:50].to_pydatetime():
        localized = (time.replace(tzinfo=zone) for zone in zones)
        if choices := [str(each.tzinfo) for each in localized if each.replace(fold=1).timestamp() > each.timestamp()]:
            example = next((zone for zone in ("Europe/Berlin", "America/Chicago") if zone in choices), choices[0])
            raise Question(
                f"The clock goes back to {time:%Y-%m-%d %H:%M} with different values, as at the autumn clock change.",
                "time_zone",
                choices,
                cli_hint=f"Specify the plant's time zone with --time-zone, such as {example}.",
            )
