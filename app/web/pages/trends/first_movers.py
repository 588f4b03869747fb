"""The card "What moved first"."""

from typing import Any

import numpy as np
from dash import html

from plantmap.app.plant.common.formatting import format_datetime, format_duration, format_state
from plantmap.app.plant.common.trend_span import TrendSpan
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.web.components.elements import build_hint
from plantmap.core.diagnosis.departures import Departure, rank_departures

MAX_LISTED_TAGS = 12
CAVEAT = "This order is evidence, not proof of cause: a fast sensor can react before a slow one nearer the cause."


def build_first_movers(span: TrendSpan, alarm: Alarm | None, shown_tags: list[str]) -> list[Any]:
    """List the tags that left their expected values in `span`, or in the episode of `alarm`, earliest first.

    Without an alarm the largest departures are listed, and those of `shown_tags`.
    """
    bins, tags = span.rollups.bins, span.rollups.tags
    episode_row = int(np.searchsorted(bins["last"], alarm.began)) if alarm else None
    fields, (follows_gap, _) = span.rollups.fields, span.rollups.find_gaps(span.step)
    departures = rank_departures(
        fields["deviation"], episode_row, sample_counts=fields["band_count"], follows_gap=follows_gap
    )
    if alarm:
        subject = f"Alarm {alarm.id}, {format_state(alarm.state)}, which began {format_datetime(alarm.began)}."
        departures = [item for item in departures if bins["first"][item.first_row] <= (alarm.cleared or span.end)]
        listed = departures[:MAX_LISTED_TAGS]
    else:
        subject = "Each tag's largest departure in this span. Zoom in on one episode, or click its alarm."
        largest = sorted(departures, key=lambda item: (tags[item.tag_index] not in shown_tags, -item.area))
        listed = [item for item in departures if item in largest[:MAX_LISTED_TAGS]]
    if not listed:
        is_scored = fields["band_count"].any()
        return [
            build_hint(subject),
            html.P("No tag left its expected value for long." if is_scored else "Nothing was scored."),
        ]
    notes = [f"{len(departures) - len(listed)} more not listed."] if len(departures) > len(listed) else []
    if bins["row_count"].max() > 1:
        resolution = format_duration(span.bin_width / 1e6)
        notes.append(f"Times are accurate to about {resolution}; zoom in to refine them.")
    items = html.Ol([_build_item(span, item) for item in listed])
    return [build_hint(subject), items, build_hint(" ".join(notes)), html.P(CAVEAT)]


def _build_item(span: TrendSpan, departure: Departure) -> html.Li:
    rollups, tag = span.rollups, span.rollups.tags[departure.tag_index]
    start = format_datetime(
        int(rollups.bins["first"][departure.first_row]), "seconds" if span.step < 60e6 else "minutes"
    )
    # The true start is unknown if the tag was not scored just before.
    is_upper_bound = (
        departure.first_row == 0
        or not rollups.fields["band_count"][departure.first_row - 1, departure.tag_index]
        or rollups.find_gaps(span.step)[0][departure.first_row]
    )
    button = html.Button(tag, id={"trends-add-tag": tag}, className="tag-link", title=f"Add {tag} to the chart")
    peak = f"{abs(departure.peak):,.1f}× {'above' if departure.peak > 0 else 'below'}"
    return html.Li([button, build_hint(f"{'by' if is_upper_bound else 'from'} {start}, {peak}")])
