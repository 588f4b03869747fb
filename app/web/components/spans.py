"""The spans of time that a chart can show up to the newest sample."""

from typing import NamedTuple

from plantmap.app.plant.common.clock import MICROSECONDS_PER_SECOND

MINUTE = 60 * MICROSECONDS_PER_SECOND
HOUR, DAY = 60 * MINUTE, 1440 * MINUTE


class Span(NamedTuple):
    label: str
    length: int  # microseconds


# By the value of `span` in an address.
SPANS = {
    "10m": Span("10 minutes", 10 * MINUTE),
    "1h": Span("1 hour", HOUR),
    "8h": Span("8 hours", 8 * HOUR),
    "1d": Span("1 day", DAY),
    "7d": Span("1 week", 7 * DAY),
    "30d": Span("30 days", 30 * DAY),
    "183d": Span("6 months", 183 * DAY),
    "365d": Span("1 year", 365 * DAY),
}


def list_span_options() -> list[dict[str, str]]:
    return [{"value": key, "label": span.label} for key, span in SPANS.items()]
