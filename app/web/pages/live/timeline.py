"""The timeline: a strip of the unit's whole stored history, and the controls that move Live to a past time."""

import re
import time
from collections import defaultdict
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any

from dash import Input, Output, State, ctx, dcc, html, no_update

from plantmap.app.figures.statistics import WINDOW_SAMPLES
from plantmap.app.plant.common.clock import MICROSECONDS_PER_SECOND, parse_time, to_local_datetime, to_micros
from plantmap.app.plant.common.formatting import format_datetime, format_time
from plantmap.app.plant.common.scores import Score
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.components import address
from plantmap.app.web.components.elements import (
    build_dropdown,
    build_error_message,
    build_hidden_label,
    get_state_class,
    update_if_changed,
)
from plantmap.app.web.components.forms import build_button, build_input
from plantmap.app.web.components.selection import find_score_at
from plantmap.app.web.components.spans import DAY, SPANS, list_span_options
from plantmap.app.web.components.tag_links import format_address_time
from plantmap.app.web.framework.callback_registry import action, build_poller, get_workspace, polled
from plantmap.core.common.errors import InputError

SLIDER_STEPS = 1000
STRIP_SLOTS = 250
PAGE_SAMPLES = WINDOW_SAMPLES // 4
_LATEST_SAMPLES = "samples"


def find_addressed_score(unit: Unit) -> Score | None:
    """Return the score of `unit` at the address's `time`, or None to show the present."""
    try:
        text = address.get_address_parameter("time")
        return get_workspace().scores.find_at(unit, parse_time(text)) if text else None
    except InputError:
        return None


def build_history_notice(viewed_score: Score | None) -> html.Div:
    return html.Div(_build_notice(viewed_score), id="looking-back", role="status")


def layout(unit: Unit, viewed_score: Score | None) -> html.Div:
    viewed_time = viewed_score["time"] if viewed_score else None
    position = _to_slider_position(viewed_time, *get_workspace().state_intervals.get_time_span(unit) or (0, 0))
    slider = dcc.Slider(0, SLIDER_STEPS, 1, value=position, marks=None, id="scrubber", allow_direct_input=False)
    track = [html.Div(id="timeline-strip"), build_hidden_label("Time", "scrubber"), slider]
    span = address.get_address_parameter("span")
    span_options = [{"value": _LATEST_SAMPLES, "label": f"{WINDOW_SAMPLES} samples"}, *list_span_options()]
    time_text = "" if viewed_time is None else format_datetime(viewed_time)
    return html.Div(
        [
            build_hidden_label("Span of the charts", "chart-span"),
            build_dropdown("chart-span", span_options, span if span in SPANS else _LATEST_SAMPLES),
            html.Span(id="timeline-start", className="hint"),
            html.Div(track, id="timeline-track", role="group", **_build_label_attributes("Timeline")),
            build_button("‹", "earlier", **_build_label_attributes(f"{PAGE_SAMPLES} samples earlier")),
            build_button("›", "later", **_build_label_attributes(f"{PAGE_SAMPLES} samples later")),
            build_hidden_label("Go to a time", "go-to"),
            build_input("go-to", time_text, placeholder="Go to a time"),
            build_button("Live", "back-to-live", primary=True, disabled=viewed_time is None),
            dcc.Store("timeline-sent", data={}),
            dcc.Store("scrubber-set", data=position),  # where the server put the slider; any other value is the user's
            address.build_address_writer("timeline-address"),
            build_poller("timeline-poller", 3),
        ],
        id="timeline",
    )


@action(
    "viewer", address.get_address_output("timeline-address"), Input("viewed-time", "data"), Input("chart-span", "value")
)
def write_address(viewed_time: int | None, span: str) -> str:
    time_text = None if viewed_time is None else format_address_time(viewed_time)
    return address.encode_address_parameters({"time": time_text, "span": span if span in SPANS else None})


def _build_label_attributes(label: str) -> dict[str, Any]:
    return {"title": label, "aria-label": label}


@polled(
    "viewer",
    "timeline-poller",
    [
        Output("timeline-strip", "children"),
        Output("timeline-start", "children"),
        Output("scrubber", "value"),
        Output("scrubber-set", "data"),
        Output("timeline-sent", "data"),
    ],
    State("unit", "data"),
    State("viewed-time", "data"),
    State("timeline-sent", "data"),
    State("scrubber", "value"),
    State("scrubber-set", "data"),
    is_direct=True,
)
def refresh_timeline(
    _: int, unit_name: str, viewed_time: int | None, sent: dict[str, Any], position: int, set_position: int
) -> Any:
    """Draw the strip up to the newest score, and keep the slider on `viewed_time` as the time span grows."""
    if position != set_position:  # the user has moved the slider, so `viewed_time` is about to change
        return no_update
    unit, intervals = get_workspace().units.get(unit_name), get_workspace().state_intervals
    if (span := intervals.get_time_span(unit)) is None:
        return no_update
    start, end = span
    period = round((get_workspace().versions.load_model(unit).period or 1) * MICROSECONDS_PER_SECOND)
    slot_width = (end - start) // STRIP_SLOTS + 1
    # The full query reads the whole history, so it runs only when the strip has moved or its last slot has changed.
    last_slot = intervals.downsample_kinds(unit, end - slot_width + 1, end, 1, period)
    is_same_span = "end" in sent and 0 <= end - sent["end"] < slot_width and abs(start - sent["start"]) < slot_width
    if is_same_span and last_slot == sent["last_slot"]:
        return no_update
    strip = _build_strip_layers(intervals.downsample_kinds(unit, start, end, STRIP_SLOTS, period))
    new_position = _to_slider_position(viewed_time, start, end)
    slider_updates = [no_update if new_position == position else new_position] * 2
    sent |= {"start": start, "end": end, "last_slot": last_slot}
    return [update_if_changed(sent, "strip", strip), f"From {format_time(start)}", *slider_updates, sent]


def _build_strip_layers(kinds: list[str | None]) -> list[html.Span]:
    """Build one element per kind of state, clipped to its slots, so that the element count is constant."""
    rectangles, left = defaultdict(list), 0.0
    for kind, slots in groupby(kinds):
        right = left + 100 * len(list(slots)) / len(kinds)
        rectangles[kind or "gap"].append(f"{left:g}% 0,{left:g}% 100%,{right:g}% 100%,{right:g}% 0")
        left = right
    return [
        html.Span(className=get_state_class(kind), style={"clipPath": f"polygon({','.join(corners)})"})
        for kind, corners in rectangles.items()
    ]


def _to_slider_position(timestamp: int | None, start: int, end: int) -> int:
    if timestamp is None:
        return SLIDER_STEPS
    return min(SLIDER_STEPS - 1, SLIDER_STEPS * max(timestamp - start, 0) // max(end - start, 1))


@action(
    "viewer",
    Output("viewed-time", "data"),
    Output("selection", "data", allow_duplicate=True),
    Output("scrubber", "value", allow_duplicate=True),
    Output("scrubber-set", "data", allow_duplicate=True),
    Output("go-to", "value"),
    Output("back-to-live", "disabled"),
    Output("looking-back", "children"),
    Input("scrubber", "value"),
    Input("go-to", "n_submit"),
    Input("earlier", "n_clicks"),
    Input("later", "n_clicks"),
    Input("back-to-live", "n_clicks"),
    State("go-to", "value"),
    State("unit", "data"),
    State("viewed-time", "data"),
    State("scrubber-set", "data"),
)
def navigate_timeline(position: int, *arguments: Any) -> Any:
    """Move Live to the time that the slider's `position`, the time field or a button selects."""
    *_, time_text, unit_name, viewed_time, set_position = arguments
    unit, scores = get_workspace().units.get(unit_name), get_workspace().scores
    start, end = get_workspace().state_intervals.get_time_span(unit) or (0, 0)
    # `refresh_timeline` also moves the slider, so any other trigger takes precedence.
    match next((trigger for trigger in ctx.triggered_prop_ids.values() if trigger != "scrubber"), "scrubber"):
        case "scrubber" if position == set_position:
            return no_update
        case "scrubber" if position < SLIDER_STEPS:
            score = find_score_at_position(unit, int(position), viewed_time)
        case "go-to" if time_text:
            try:
                score = find_score_by_text(unit, time_text)
            except InputError as error:
                viewed_score = None if viewed_time is None else scores.find_at(unit, viewed_time)
                return [*[no_update] * 5, False, [_build_notice(viewed_score), build_error_message(error)]]
        case "earlier":
            end_time = end if viewed_time is None else viewed_time
            score = next(iter(scores.read_last(unit, PAGE_SAMPLES + 1, end=end_time)), None)
        case "later" if viewed_time is not None:
            later_scores = scores.read_first(unit, PAGE_SAMPLES + 1, start=viewed_time)
            score = later_scores[-1] if len(later_scores) > PAGE_SAMPLES else None
        case _:
            score = None
    if score is None:
        return [None, None, SLIDER_STEPS, SLIDER_STEPS, "", True, ""]
    position = _to_slider_position(score["time"], start, end)
    return [score["time"], None, position, position, format_datetime(score["time"]), False, _build_notice(score)]


def find_score_at_position(unit: Unit, position: int, viewed_time: int | None) -> Score | None:
    """Return the score of `unit` at the slider's `position`.

    It rounds away from `viewed_time`, so that one step in either direction always reaches another sample.
    """
    scores = get_workspace().scores
    start, end = get_workspace().state_intervals.get_time_span(unit) or (0, 0)
    timestamp = start - (start - end) * position // SLIDER_STEPS  # rounded up, so that it maps back to `position`
    if position > _to_slider_position(viewed_time, start, end):
        return next(iter(scores.read_first(unit, 1, start=timestamp)), None)
    return scores.find_at(unit, timestamp)


def _build_notice(score: Score | None) -> html.Span | None:
    if score is None:
        return None
    return html.Span(f"Looking back at {format_time(score['time'])}, model version {score['version']}")


def find_score_by_text(unit: Unit, text: str) -> Score:
    """Return the score of `unit` at the time in `text`. Raise InputError if there is no data at that time."""
    if (span := get_workspace().state_intervals.get_time_span(unit)) is None:
        raise InputError("No sample has been scored yet.")
    start, end = span
    now = time.time_ns() // 1000
    # A replay or a simulator has its own clock, so a time of day then refers to the day of its newest sample.
    timestamp = parse_past_time(text, now if 0 < now - end < DAY else end)
    if timestamp % MICROSECONDS_PER_SECOND == 0:
        # Pages truncate times to the second, so a sample within that second matches.
        end_of_second = timestamp + MICROSECONDS_PER_SECOND - 1
        if scores := get_workspace().scores.read_last(unit, 1, start=timestamp, end=end_of_second):
            return scores[0]
    if score := find_score_at(get_workspace(), unit, timestamp):
        return score
    raise InputError(
        f"No data at {format_datetime(timestamp)}. The history runs from {format_time(start)} to {format_time(end)}."
    )


def parse_past_time(text: str, reference_time: int) -> int:
    """Parse `text` as a date and time, or as the last occurrence of a time of day up to `reference_time`."""
    if not (match := re.fullmatch(r"\s*(\d\d?)(:\d\d(?::\d\d)?(?:[+-]\d\d:\d\d)?)\s*", text)):
        return parse_time(text)
    candidates = []
    for days_back in range(3):
        dated_text = f"{to_local_datetime(reference_time).date() - timedelta(days_back)} {match[1]:0>2}{match[2]}"
        # fold=1 is the second occurrence of the hour that repeats at the end of daylight saving time.
        candidates += [parse_time(dated_text), to_micros(datetime.fromisoformat(dated_text).replace(fold=1))]
    return max(candidate for candidate in candidates if candidate <= reference_time)
