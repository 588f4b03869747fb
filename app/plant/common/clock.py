"""Conversion between sample timestamps, in microseconds since 1970 (UTC), and the server's local time."""

import time
from datetime import UTC, datetime, timedelta

import pandas as pd

from plantmap.core.common.errors import InputError

MICROSECONDS_PER_SECOND = 10**6
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Windows has no local time outside this range, so the UTC offset at the nearer bound is used.
_MIN_LOCAL_TIME, _MAX_LOCAL_TIME = datetime(1970, 1, 3), datetime(3000, 1, 1)
_MIN_LOCAL_SECONDS, _MAX_LOCAL_SECONDS = (
    round(bound.replace(tzinfo=UTC).timestamp()) for bound in (_MIN_LOCAL_TIME, _MAX_LOCAL_TIME)
)


def to_micros(timestamp: datetime) -> int:
    """Return `timestamp` in microseconds since 1970. A naive `timestamp` is in the server's zone."""
    value = timestamp.to_pydatetime(warn=False) if isinstance(timestamp, pd.Timestamp) else timestamp
    clamped = value if value.tzinfo else _clamp_timestamp(value)
    return (clamped.astimezone(UTC) - _EPOCH + (value - clamped)) // _MICROSECOND


def parse_time(text: str) -> int:
    """Return the ISO 8601 `text` in microseconds since 1970. Without a UTC offset it is in the server's zone."""
    try:
        return to_micros(datetime.fromisoformat(text.strip()))
    except ValueError, OverflowError, OSError:
        raise InputError(f"{text[:40]!r} is not a time. Write it like 2024-03-01 14:05:00.") from None


def to_utc_datetime(micros: int) -> datetime:
    """Return `micros`, in microseconds since 1970, as an aware datetime in UTC."""
    return _EPOCH + micros * _MICROSECOND


def get_utc_offset(micros: int) -> timedelta:
    """Return the UTC offset of the server's zone at `micros`, in microseconds since 1970."""
    seconds = min(max(micros // MICROSECONDS_PER_SECOND, _MIN_LOCAL_SECONDS), _MAX_LOCAL_SECONDS)
    return timedelta(0, time.localtime(seconds).tm_gmtoff)


def to_local_datetime(micros: int) -> datetime:
    """Return `micros`, in microseconds since 1970, as a naive datetime in the server's zone."""
    return to_utc_datetime(micros).replace(tzinfo=None) + get_utc_offset(micros)


def _clamp_timestamp(timestamp: datetime) -> datetime:
    return min(max(timestamp, _MIN_LOCAL_TIME), _MAX_LOCAL_TIME)
