"""Links to the Trends page."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import urlencode

from dash import dcc

from plantmap.app.plant.common.clock import to_utc_datetime

TRENDS_PATH = "/trends"


def format_address_time(micros: int) -> str:
    """Format `micros`, in microseconds since 1970, for a query string. It is in UTC, so it suits any server."""
    return to_utc_datetime(micros).isoformat().replace("+00:00", "Z")


def build_trends_url(
    unit_name: str, tags: Iterable[str] = (), *, time: int | None = None, alarm_id: int | None = None
) -> str:
    """Return the URL of the trends of `tags`: around the alarm `alarm_id`, around the sample `time`, or the latest.

    With `alarm_id`, the page also lists the tags that moved first in that alarm's episode.
    """
    parameters = {"unit": unit_name, "tag": list(tags), "alarm": alarm_id, "time": time and format_address_time(time)}
    return f"{TRENDS_PATH}?{urlencode({key: value for key, value in parameters.items() if value}, doseq=True)}"


def build_tag_link(unit_name: str, tag: str, *, time: int | None = None, alarm_id: int | None = None) -> dcc.Link:
    """Return the name `tag` as a link to its trend. See `build_trends_url` for `time` and `alarm_id`."""
    url = build_trends_url(unit_name, [tag], time=time, alarm_id=alarm_id)
    return dcc.Link(tag, url, className="tag-link", title=f"Show the trend of {tag}")


def build_tag_links(
    unit_name: str, tags: Iterable[str], *, time: int | None = None, alarm_id: int | None = None
) -> list[Any]:
    """Return a `build_tag_link` for each of `tags`, separated by commas."""
    return [part for tag in tags for part in (", ", build_tag_link(unit_name, tag, time=time, alarm_id=alarm_id))][1:]
