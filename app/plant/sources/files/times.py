"""The timestamps of a file's rows."""

from zoneinfo import ZoneInfo

import numpy as np

from plantmap.app.plant.common.clock import to_micros, to_utc_datetime
from plantmap.app.plant.sources.rows.cadence import HOUR, SECOND
from plantmap.core.common.arrays import Ints
from plantmap.core.history import History


def get_row_times(history: History, modified_at: float, zone_name: str | None) -> Ints:
    """Return `history`'s times in microseconds (UTC). Local times are in `zone_name`, or else the server's zone.

    A DST-ambiguous local time is its second occurrence if the file was modified then (`modified_at` seconds).
    """
    assert history.times is not None
    if history.times.tz is None:
        times = np.array([to_micros(timestamp) for timestamp in history.times.to_pydatetime()], np.int64)
    else:
        times = history.times.as_unit("us").asi8.copy()
    if history.times.tz is None or zone_name:
        zone = ZoneInfo(zone_name) if zone_name else None
        for row in np.flatnonzero(np.abs(times + HOUR - round(modified_at * SECOND)) < HOUR // 2):
            times[row] = to_micros(to_utc_datetime(int(times[row])).astimezone(zone).replace(tzinfo=zone, fold=1))
    return times
