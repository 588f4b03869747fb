"""The Overview page: one tile per unit, ordered by how urgently the unit needs an operator."""

from functools import lru_cache
from typing import Any

from dash import Input, Output, Patch, State, dcc, html, no_update

from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.components.elements import build_hidden_label
from plantmap.app.web.components.forms import build_button, build_input
from plantmap.app.web.framework.callback_registry import build_poller, get_plant, get_workspace, polled
from plantmap.app.web.pages.overview.snapshot import MAX_FULL_TILES, SnapshotCache

PATH, TITLE = "/overview", "Overview"
NEEDS_UNIT = False
MAX_LARGE_TILES = 6
PAGE_TILES = 120  # shown at first, and added by each click on "Show more"

_get_snapshot_cache = lru_cache(maxsize=1)(SnapshotCache)


def layout(unit: Unit | None) -> html.Div:
    hint: Any = ["There are no units yet. Train a model on the ", dcc.Link("Models", "/models"), " page to add one."]
    search = html.Div(
        [
            build_hidden_label("Find a unit", "unit-search"),
            build_input("unit-search", debounce=200, placeholder="Find a unit"),
        ],
        hidden=len(get_workspace().units.list_all()) <= MAX_FULL_TILES,
    )
    return html.Div(
        [
            html.Div([html.H2(id="overview-summary"), search], id="overview-head"),
            html.Div(id="tiles"),
            html.P(hint, id="no-units", className="card"),
            html.P([html.Span(id="tile-count"), build_button("Show more", "more-tiles", hidden=True)], className="row"),
            dcc.Store("overview-sent", data={}),
            build_poller("overview-poller", 1),
        ],
        id="overview",
    )


@polled(
    "viewer",
    "overview-poller",
    [
        Output("tiles", "children"),
        Output("tiles", "data-size"),
        Output("overview-summary", "children"),
        Output("tile-count", "children"),
        Output("more-tiles", "hidden"),
        Output("overview-sent", "data"),
    ],
    State("overview-sent", "data"),
    Input("unit-search", "value"),
    Input("more-tiles", "n_clicks"),
)
def refresh_overview(_: int, sent: dict[str, Any], search: str | None = None, more_count: int | None = None) -> Any:
    """Send those of the most urgent tiles that match `search` whose digests differ from those in `sent`."""
    summary, unit_count, matches = _get_snapshot_cache(get_plant()).get_snapshot()
    if text := (search or "").strip().casefold():
        matches = [entry for entry in matches if text in entry.status.unit.name.casefold()]
    entries = matches[: PAGE_TILES * (1 + (more_count or 0))]
    notes = [f"The search matches {len(matches):,} of {unit_count:,} units."] if text else []
    if has_more := len(entries) < len(matches):
        notes.append(f"The {len(entries):,} most urgent of {len(matches):,} are shown.")
    current = {"digests": [entry.digest for entry in entries], "summary": summary, "note": " ".join(notes)}
    if sent == current:
        return no_update
    tiles: Any = Patch()
    if "digests" in sent and len(sent["digests"]) == len(entries):
        for index, entry in enumerate(entries):
            if entry.digest != sent["digests"][index]:
                tiles[index] = entry.tile.build_link()
    else:
        tiles = [entry.tile.build_link() for entry in entries]
    size = "few" if unit_count <= MAX_LARGE_TILES else "some" if unit_count <= MAX_FULL_TILES else "many"
    return [tiles, size, summary, current["note"], not has_more, current]
