"""The controls of Trends. They change the view, which is kept in the address."""

from dataclasses import asdict
from typing import Any

from dash import ALL, Input, Output, State, ctx, dcc, html, no_update

from plantmap.app.figures.span_axis import SpanAxis
from plantmap.app.plant.common.formatting import format_datetime
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.components import address
from plantmap.app.web.components.elements import build_dropdown, build_field, get_clicked_id
from plantmap.app.web.components.forms import build_button, build_form, build_input
from plantmap.app.web.components.spans import list_span_options
from plantmap.app.web.framework.callback_registry import action, get_workspace
from plantmap.app.web.pages.trends.time_range import (
    WHOLE_HISTORY,
    TimeRange,
    get_alarm_range,
    get_default_range,
    parse_bounds,
    parse_range,
)
from plantmap.core.common.errors import InputError

MAX_TAGS = 12
DEFAULT_TAG_COUNT = 2
_CELL_OPTIONS = {"peak": "Peak", "mean": "Mean"}
# By button id: its text, its title, and the new start and end in lengths of the current range from its start.
_MOVES = {
    "trends-earlier": ("‹", "Earlier", -0.5, 0.5),
    "trends-later": ("›", "Later", 0.5, 1.5),
    "trends-zoom-out": ("Zoom out", "Show three times as long", -1, 2),
}


def layout(unit: Unit) -> html.Div:
    """Return the controls, set to the view in the address. An invalid part of it is reported, and takes its default."""
    workspace, parameters, errors = get_workspace(), address.get_address_parameters(), []
    model = workspace.versions.load_model(unit)
    known_tags = [*model.tags, *sorted(workspace.units.get_known_tags(unit) - set(model.tags))]
    try:
        time_range = parse_range(workspace, unit, {key: values[0] for key, values in parameters.items()})
    except InputError as error:
        time_range, errors = get_default_range(workspace, unit), [str(error)]
    tags = list(dict.fromkeys(parameters.get("tag") or _get_default_tags(unit, time_range)))
    errors += [f"{unit.name} has no tag called {tag[:80]!r}." for tag in tags if tag not in known_tags][:1]
    tags = [tag for tag in tags if tag in known_tags]

    options: Any = [{"value": tag, "label": f"{tag} {model.descriptions.get(tag, '')}".strip()} for tag in known_tags]
    tag_list = dcc.Dropdown(options, tags, id="trends-tags", multi=True, placeholder="Choose tags", maxHeight=420)
    span_options = [*list_span_options(), {"value": WHOLE_HISTORY, "label": "All history"}]
    span, *texts = _get_control_values(time_range)
    fields = [
        build_field(label, build_input(f"trends-{label.lower()}", text, placeholder="YYYY-MM-DD hh:mm"))
        for label, text in zip(("From", "To"), texts, strict=True)
    ]
    row = [
        build_field("Tags", tag_list),
        build_field("Latest", build_dropdown("trends-span", span_options, span, placeholder="Choose")),
        build_form(*fields, build_button("Show", "trends-show", submit=True), className="trends-bounds"),
        *(build_button(text, name, title=title) for name, (text, title, *_) in _MOVES.items()),
        html.A("Export CSV", id="trends-export", download="", className="btn btn-secondary"),
    ]
    return html.Div(
        [
            html.Div(row, className="trends-bounds"),
            html.P(" ".join(errors), id="trends-problem", className="problem", role="alert"),
            html.P(_check_tag_count(tags), id="trends-tags-problem", className="problem", role="alert"),
            dcc.Store("trends-range", data=asdict(time_range)),
            address.build_address_writer("trends-address"),
        ],
        id="trends-controls",
        className="card",
    )


def build_heat_map_switch() -> html.Div:
    value = "mean" if address.get_address_parameter("cells") == "mean" else "peak"
    switch = dcc.RadioItems(_CELL_OPTIONS, value, id="trends-cells", className="switch", inline=True)
    attributes: dict[str, Any] = {"aria-label": "Deviation shown in each cell"}
    return html.Div(switch, role="radiogroup", **attributes)


def _get_default_tags(unit: Unit, time_range: TimeRange) -> list[str]:
    """Return the first tags of the range's alarm, or else of the newest alarm, or else of the model."""
    workspace = get_workspace()
    alarms = (
        [workspace.alarms.get(time_range.alarm_id)] if time_range.alarm_id else workspace.alarms.list_history(unit, 1)
    )
    return list((alarms[0].tags if alarms else ()) or workspace.versions.load_model(unit).monitored)[:DEFAULT_TAG_COUNT]


def _get_control_values(time_range: TimeRange) -> tuple[str | None, str, str]:
    """Return the values of the span list and of the fields From and To."""
    if time_range.span:
        return time_range.span, "", ""
    return None, format_datetime(time_range.start), format_datetime(time_range.end)


def _check_tag_count(tags: list[str]) -> str:
    return f"Only the first {MAX_TAGS} of the {len(tags)} tags are drawn." if len(tags) > MAX_TAGS else ""


@action(
    "viewer",
    Output("trends-range", "data"),
    Output("trends-span", "value"),
    Output("trends-from", "value"),
    Output("trends-to", "value"),
    Output("trends-problem", "children"),
    Input("trends-span", "value"),
    Input("trends-show", "n_clicks"),
    Input("trends-chart", "clickData"),
    Input("trends-chart", "relayoutData"),
    Input("trends-heat-map", "relayoutData"),
    *(Input(name, "n_clicks") for name in _MOVES),
    State("trends-from", "value"),
    State("trends-to", "value"),
    State("trends-range", "data"),
    State("trends-drawn", "data"),
    State("unit", "data"),
)
def change_range(*arguments: Any) -> Any:
    """Set the range from the control or the plot gesture that triggered this."""
    *_, start_text, end_text, stored_range, drawn, unit_name = arguments
    workspace, current = get_workspace(), TimeRange(**stored_range)
    unit, trigger = workspace.units.get(unit_name), ctx.triggered[-1]
    start, end = current.resolve(workspace, unit)

    def move_range(name: str) -> TimeRange:
        new_start, new_end = (start + round(share * (end - start)) for share in _MOVES[name][2:])
        return TimeRange.from_times(new_start, new_end, current.alarm_id)

    try:
        match trigger["prop_id"].partition(".")[0], trigger["value"]:
            case "trends-span", str(span):
                time_range = TimeRange(span)
            case "trends-show", _:
                time_range = TimeRange.from_times(*parse_bounds(start_text, end_text, (start, end)))
            case name, _ if name in _MOVES:
                time_range = move_range(name)
            case _, {"xaxis.autorange": True}:
                time_range = move_range("trends-zoom-out")
            case _, {"xaxis.range[0]": str(left), "xaxis.range[1]": str(right)} if drawn:
                axis = SpanAxis(drawn["start"], drawn["end"])
                time_range = TimeRange.from_times(axis.to_micros(left), axis.to_micros(right), current.alarm_id)
            case _, {"points": points} if alarm_ids := [
                point["customdata"] for point in points if point.get("customdata")
            ]:
                time_range = get_alarm_range(workspace, unit, alarm_ids[0])
            case _:
                return no_update
    except InputError as error:
        return [*[no_update] * 4, str(error)]
    return [asdict(time_range), *_get_control_values(time_range), ""]


@action(
    "viewer",
    Output("trends-tags", "value"),
    Input("trends-heat-map", "clickData"),
    Input({"trends-add-tag": ALL}, "n_clicks"),
    State("trends-tags", "value"),
    State("trends-drawn", "data"),
)
def add_tag(click: dict[str, Any], _: list[int], tags: list[str] | None, drawn: dict[str, Any]) -> Any:
    """Put the tag that was clicked, in the heat map or among the first movers, at the top of the chart."""
    if (clicked_id := get_clicked_id()) is None:
        return no_update
    tag = drawn["tags"][click["points"][0]["y"]] if clicked_id == "trends-heat-map" else clicked_id["trends-add-tag"]
    return list(dict.fromkeys([tag, *(tags or [])]))


@action(
    "viewer",
    address.get_address_output("trends-address"),
    Output("trends-tags-problem", "children"),
    Input("trends-tags", "value"),
    Input("trends-range", "data"),
    Input("trends-cells", "value"),
)
def write_address(tags: list[str] | None, stored_range: dict[str, Any], cells: str) -> tuple[str, str]:
    parameters = {"tag": tags, **TimeRange(**stored_range).to_parameters(), "cells": None if cells == "peak" else cells}
    return address.encode_address_parameters(parameters), _check_tag_count(tags or [])
