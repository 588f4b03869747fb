"""Live's map panel. plots.py decides when it is drawn or extended."""

from collections.abc import Callable
from math import ceil, floor
from typing import Any

from dash import Input, Output, State, dcc, html, no_update

from plantmap.app.figures.som_backdrops import REGIONS, build_som_backdrop, list_som_backdrops
from plantmap.app.figures.state_map import (
    ARROW_ROW_COUNT,
    TRAIL_LENGTH,
    Position,
    build_state_map,
    convert_markers_to_shapes,
    extend_map,
)
from plantmap.app.figures.style import Figure, Trace, build_empty_figure
from plantmap.app.plant.common.scores import Score
from plantmap.app.plant.monitoring.explanations import get_latest_explained_score
from plantmap.app.plant.monitoring.trajectories import find_heading, list_past_alarms, read_alarm_path
from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.components.address import (
    build_address_writer,
    encode_address_parameters,
    get_address_output,
    get_address_parameter,
)
from plantmap.app.web.components.elements import build_graph, build_hidden_label
from plantmap.app.web.components.forms import build_button
from plantmap.app.web.framework.callback_registry import action, build_poller, callback, get_workspace, polled
from plantmap.app.web.pages.live.plot_state import PlotState, build_keyboard_attributes
from plantmap.core.diagnosis.heading import Heading
from plantmap.core.maps import MAPS
from plantmap.core.model.model import Model

# By map name: a function that lists the background options, and one that builds the traces of an option.
BACKDROPS: dict[str, tuple[Callable[[Model], list[Any]], Callable[[Model, str], list[Trace]]]] = {
    "som": (list_som_backdrops, build_som_backdrop),
}
TRAIL_LENGTHS = (TRAIL_LENGTH, 200, 1000)
_HEADING_SECONDS = 4
_TIME_UNITS = ((86400.0, "days"), (3600.0, "h"), (60.0, "min"), (1.0, "s"))
_MAP_KEYS = "← → pick a sample, ↑ ↓ a taught state, Esc clears"


def build_map_switch(unit: Unit) -> html.Div:
    preferred = get_workspace().versions.get(unit, unit.version).settings["map"] if unit.version else next(iter(MAPS))
    preferred = requested if (requested := get_address_parameter("map")) in MAPS else preferred
    options: Any = [{"value": name, "label": name.upper()} for name in MAPS]
    switch: Any = dcc.RadioItems(options, preferred, id="map-switch", className="switch", inline=True)
    choice = get_address_parameter("backdrop") or REGIONS
    backdrop = dcc.Dropdown([choice], choice, id="backdrop", clearable=False, maxHeight=420)
    switch = html.Div(switch, title="Two ways to draw the same states. The diagnosis is the same on both.")
    return html.Div(
        [switch, html.Div([build_hidden_label("Background", "backdrop"), backdrop], id="backdrop-frame", hidden=True)],
        id="map-choice",
        className="row",
    )


@callback(
    "viewer",
    Output("backdrop", "options"),
    Output("backdrop-frame", "hidden"),
    Input("map-switch", "value"),
    Input("drawn-version", "data"),
    State("unit", "data"),
)
def update_backdrop_options(map_name: str, version: int | None, unit_name: str) -> tuple[Any, bool]:
    if map_name not in BACKDROPS or version is None:
        return no_update, True
    return BACKDROPS[map_name][0](
        get_workspace().versions.load_model(get_workspace().units.get(unit_name), version)
    ), False


def build_map_panel() -> html.Div:
    requested = get_address_parameter("trail")
    trail_length = next((length for length in TRAIL_LENGTHS if str(length) == requested), TRAIL_LENGTH)
    options: Any = [{"value": length, "label": f"{length:,}"} for length in TRAIL_LENGTHS]
    trail = dcc.RadioItems(options, trail_length, id="trail-length", className="switch", inline=True)
    play_hint = "Play the past alarm that you clicked, or else the latest. Press again to stop."
    footer = [
        html.Span(id="map-heading"),
        build_button("▶ Play alarm", "map-play", className="btn-sm", title=play_hint, hidden=True),
        html.Span("Trail", id="trail-label", className="hint"),
        html.Div(trail, role="group", title="Samples in the trail", **{"aria-labelledby": "trail-label"}),  # type: ignore[arg-type]
        build_poller("heading-poller", _HEADING_SECONDS),
        build_address_writer("map-address"),
    ]
    plot = html.Div(
        [build_graph("map", build_empty_figure(), tools=True), html.Div(id="map-playhead")],
        className="plot pick-nearest",
        **build_keyboard_attributes("Map", _MAP_KEYS),
    )
    return html.Div([plot, html.Div(footer, id="map-footer")], id="map-frame")


@action(
    "viewer",
    get_address_output("map-address"),
    Input("map-switch", "value"),
    Input("backdrop", "value"),
    Input("trail-length", "value"),
)
def write_map_address(map_name: str, backdrop: str | None, trail_length: int) -> str:
    return encode_address_parameters(
        {
            "map": map_name,
            "backdrop": None if backdrop == REGIONS else backdrop,
            "trail": None if trail_length == TRAIL_LENGTH else trail_length,
        }
    )


@polled(
    "viewer",
    "heading-poller",
    [Output("map-heading", "children"), Output("map-play", "hidden")],
    Input("viewed-time", "data"),
    State("unit", "data"),
    is_direct=True,
)
def refresh_heading(_: int, viewed_time: int | None, unit_name: str) -> tuple[str, bool]:
    workspace = get_workspace()
    unit = workspace.units.get(unit_name)
    if viewed_time is None:
        score = get_latest_explained_score(workspace, unit, _HEADING_SECONDS)
    else:
        score = workspace.scores.find_at(unit, viewed_time)
    if score is None:
        return "", True
    heading = find_heading(workspace, unit, score)
    period = workspace.versions.load_model(unit, score["version"]).period
    alarms = list_past_alarms(workspace, unit, viewed_time)
    has_paths = any(read_alarm_path(workspace, unit, alarm, score["version"]) for alarm in alarms)
    return format_heading(heading, period) if heading else "", not has_paths


def format_heading(heading: Heading, period: float | None) -> str:
    """Describe `heading`, in time if the sampling `period` in seconds is known and otherwise in samples."""
    size, unit = 1.0, "samples"
    if period:
        size, unit = next(each for each in _TIME_UNITS if heading.max_rows * period >= 3 * each[0] or each[0] == 1)
        size /= period
    low, high = floor(heading.min_rows / size), ceil(heading.max_rows / size)
    interval = f"in {low:,} to {high:,} {unit}" if low else f"within {high:,} {unit}"
    target = "its taught size" if heading.is_over_limit else "the limit"
    return f"Heading towards {heading.fault}; at this rate {target} is reached {interval}"


def draw_map(unit: Unit, model: Model, plot_state: PlotState, scores: list[Score]) -> Figure:
    """Return the map of `model`, with the trajectory that ends with `scores`."""
    map_name, version = plot_state.map, plot_state.version
    if plot_state.trail_length > len(scores):
        scores = get_workspace().scores.read_last(unit, plot_state.trail_length, end=plot_state.last)
    # Map coordinates are specific to a model version.
    trajectory = [score for score in scores if score["version"] == version]
    backdrop = BACKDROPS[map_name][1](model, plot_state.backdrop) if map_name in BACKDROPS else []
    plot_state.past_alarm_ids = []
    figure = build_state_map(
        model,
        map_name,
        trajectory,
        _get_selected_position(unit, model, plot_state),
        backdrop,
        plot_state.trail_length,
        _read_changed_alarm_paths(unit, plot_state) or (),
    )
    convert_markers_to_shapes(figure)
    figure["layout"] |= {"uirevision": f"{map_name} {version}", "meta": {"version": version}}
    return figure


def build_map_extension(
    unit: Unit, model: Model, plot_state: PlotState, new_scores: list[Score], previous_state: str
) -> list[Any] | None:
    """Return the `extendData` that adds `new_scores`, which follow a sample in `previous_state`."""
    coordinates = [f"{plot_state.map}_{axis}" for axis in "xy"]
    recent_positions = get_workspace().scores.read_last_numbers(unit, ARROW_ROW_COUNT, plot_state.last, coordinates)
    return extend_map(
        model,
        plot_state.map,
        new_scores,
        previous_state,
        _get_selected_position(unit, model, plot_state),
        plot_state.trail_length,
        recent_positions,
        _read_changed_alarm_paths(unit, plot_state),
    ).to_extend_data()


def _read_changed_alarm_paths(unit: Unit, plot_state: PlotState) -> list[list[Score]] | None:
    """Return the paths of the past alarms, or None if `plot_state` already has these alarms."""
    alarms = list_past_alarms(get_workspace(), unit, plot_state.viewed_time)
    if (alarm_ids := [alarm.id for alarm in alarms]) == plot_state.past_alarm_ids:
        return None
    plot_state.past_alarm_ids = alarm_ids
    return [read_alarm_path(get_workspace(), unit, alarm, plot_state.version) for alarm in alarms]


def _get_selected_position(unit: Unit, model: Model, plot_state: PlotState) -> Position | None:
    if plot_state.selection and "example" in plot_state.selection:
        is_same_version = plot_state.selection["version"] == plot_state.version
        return tuple(model.maps[plot_state.map].points[plot_state.selection["example"]]) if is_same_version else None
    score = get_workspace().scores.find_at(unit, plot_state.selected_time) if plot_state.selection else None
    return (
        (score[f"{plot_state.map}_x"], score[f"{plot_state.map}_y"])
        if score and score["version"] == plot_state.version
        else None
    )
