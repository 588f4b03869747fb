"""Parses one text as a date, a time of day or both. The same parser recognizes times and converts them."""

import datetime
import re
from functools import lru_cache
from math import isnan, nan
from typing import NamedTuple

DATE_ORDERS = ("day", "month", "year")  # The field that may come first in a date such as 03/04/24.
MINUTES_AND_SECONDS = re.compile(r"([0-5]?\d)(?!\d)(?::([0-5]\d|60|\d)?(?:[.,:](\d+))?)?")
# Other notations of the time of day, with their replacements. Both `re` and Arrow's RE2 must accept the patterns.
CLOCK_NOTATIONS = {
    r"^(\d{8})[T _]?(\d\d)(\d\d)(\d\d)?": r"\1 \2:\3:\4",
    r"^([^\s:]{8,11}?)[ T_-](\d\d?)[.h_時时-](\d\d)[._分-]?(\d\d)?秒?": r"\1 \2:\3:\4",
    r"^(\d{4}-\d\d-\d\d[ T]\d\d)$": r"\1:00",
    r"^(\S+\d{4}):(\d\d:)": r"\1 \2",
}

_MONTH_PREFIXES = (
    "jan|jän|ene|gen|sty|янв", "feb|fév|fev|lut|фев", "mar|mär|mrz|mrt|мар", "apr|avr|abr|kwi|апр",
    "ma[yijg]|mei|ма[йя]", "jun|juin|giu|cze|июн", "jul|juil|lug|июл", "aug|aoû|aou|ago|sie|авг",
    "sep|set|wrz|сен", "oct|okt|out|ott|paź|окт", "nov|ноя", "dec|dez|déc|dic|gru|дек",
)  # fmt: skip
_MONTH = re.compile(rf"(?<![^\W\d_])(?:{'|'.join(f'({names})' for names in _MONTH_PREFIXES)})[^\W\d_]{{0,7}}", re.I)
# Weekdays and connectives. Any other word makes the text a remark, as in `Exported 2024-03-12 22:00`.
_DATE_WORD = re.compile(
    r"(?<![^\W\d_])(?:[^\W\d]+(?:day|tag|di)|mittwoch|dimanche|mon|tue|wed|thu|fri|sat|sun|mo|di|mi|do|fr|sa|so|"
    r"t|h|at|de|um|à|uhr|st|nd|rd|th|dt#|г)(?![^\W\d_])|[星期周一二三四五六日]+",
    re.I,
)
_NUMERIC_DATE = re.compile(r"(\d{4})(\d\d)(\d\d)|(\d{1,4})(?:[-/_]|[.年] ?)(\d\d?)(?:[-/_]|[.月] ?)(\d{1,4})", re.ASCII)
_CLOCK = re.compile(rf"(?:(\d+) days?,?\s*)?(\d{{1,4}}):{MINUTES_AND_SECONDS.pattern}", re.ASCII)
_MERIDIEM = re.compile(r"(?<![a-z])(?:a\.?\s?m\b\.?|上午|午前|오전|(p\.?\s?m\b\.?|下午|午後|오후))", re.I)
_OFFSET = re.compile(
    r"\s*(?:(?:Z|UTC|GMT)?\s?([+-])(\d\d?):?(\d\d)?\b|(?:Z|UTC|GMT)\b)(?:\s*[\[(].*| [a-z_/]+$)?", re.I
)
# Abbreviations are not unique (CST, IST), so a zone name is skipped and the time stays local.
_ZONE_NAME = re.compile(r"\s*[\[(]?(?:[A-ZА-Я]h?[A-ZА-Я]{1,4}\b|[A-Z]\w+/[\w/]+|(?:[A-Z][\w.]* )+Time\b)[\])]?")


class ParsedTime(NamedTuple):
    days: tuple[float, ...] | None  # Since 1970, for each of `DATE_ORDERS`; NaN where invalid. None without a date.
    seconds: float  # Since midnight, or a duration.
    utc_offset: float  # Seconds east of UTC, or NaN.


def count_seconds(minutes: str, seconds: str | None, fraction: str | None) -> float:
    """Return the seconds in the groups of a `MINUTES_AND_SECONDS` match."""
    return 60 * int(minutes) + float(f"{seconds or 0}.{fraction or 0}")


@lru_cache(maxsize=10_000)
def parse_time(text: str) -> ParsedTime | None:
    """Parse `text`, or return None if it holds anything but a date, a time of day or duration, and a zone."""
    if len(text) > 70 or not any(map(str.isdigit, text)):
        return None
    text, seconds, utc_offset = text.strip().strip("[]'=\"\0"), 0.0, nan
    for pattern, replacement in CLOCK_NOTATIONS.items():
        text = re.sub(pattern, replacement, text)
    meridiem = _MERIDIEM.search(text)
    if not (clock := _CLOCK.search(text := _MERIDIEM.sub("", text))):
        days = _parse_date(text)
        return ParsedTime(days, seconds, utc_offset) if days else None
    before, after, hours = text[: clock.start()].strip(), text[clock.end() :], int(clock[2])
    if meridiem and hours <= 12:
        hours = hours % 12 + 12 * bool(meridiem[1])
    seconds = 3600 * (24 * int(clock[1] or 0) + hours) + count_seconds(clock[3], clock[4], clock[5])
    if zone := _OFFSET.match(after):
        utc_offset = int(f"{zone[1] or ''}1") * (3600 * int(zone[2] or 0) + 60 * int(zone[3] or 0))
    elif (zone := _ZONE_NAME.match(after)) and not before and zone.end() < len(after):
        zone = None  # The month or weekday of a date that follows the time.
    date = f"{before} {after[zone.end() if zone else 0 :]}".strip()
    if not date or "1899" in date:  # Office programs store a time of day on their day zero.
        return ParsedTime(None, seconds, utc_offset) if len(clock[3]) == 2 else None  # `1:2` is a ratio.
    days = _parse_date(date) if hours <= 24 else None
    return ParsedTime(days, seconds, utc_offset) if days else None


def is_time_of_day(text: str) -> bool:
    """Return whether `text` is a time of day or a duration, without a date."""
    return (time := parse_time(text)) is not None and time.days is None


@lru_cache(maxsize=1_000)
def _parse_date(text: str) -> tuple[float, ...] | None:
    text = _DATE_WORD.sub(" ", text).strip(" ,.-_@:/()")
    months = [match.lastindex or 0 for match in _MONTH.finditer(text)]
    if months and (match := re.fullmatch(r"[-/., ]*(\d{1,4})[-/., ]+(\d{1,4})[. ]*", _MONTH.sub(" ", text))):
        year, day = match.groups() if len(match[1]) == 4 else match.groups()[::-1]
        orders = [(year, str(months[-1]), day)] * 3
    elif match := _NUMERIC_DATE.fullmatch(text):
        first, second, third = filter(None, match.groups())
        orders = [(third, second, first), (third, first, second), (first, second, third)]
        orders = orders if len(first) < 3 else orders[-1:] * 3
    else:
        return None
    days = tuple(_count_epoch_days(*fields) for fields in orders)
    return None if all(map(isnan, days)) else days


def _count_epoch_days(year: str, month: str, day: str) -> float:
    year = {2: "20" if year < "70" else "19"}.get(len(year), "") + year
    try:
        date = datetime.date(int(year), int(month), int(day))
    except ValueError:
        return nan
    return (date - datetime.date(1970, 1, 1)).days if 1899 <= date.year < 2200 else nan
