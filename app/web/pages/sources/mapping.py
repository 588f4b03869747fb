"""The panel that maps the model's tags to the source's names."""

from typing import Any

import dash_bootstrap_components as dbc
from dash import Input, Output, State, dcc, html, no_update, set_props

from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.components.elements import build_card, build_dropdown, build_field, build_hint, build_table
from plantmap.app.web.components.forms import build_button, build_form, build_input
from plantmap.app.web.components.tag_links import build_tag_link
from plantmap.app.web.framework.callback_registry import action, callback, get_workspace

MAX_TABLE_ROWS = 300
MAPPING_STATES = [
    State("source-tags", "data"),
    State("map-tag", "value"),
    State("map-name", "value"),
    State("map-found", "value"),
]


def build_mapping(unit: Unit) -> dbc.Card:
    tags = list(get_workspace().versions.load_model(unit).tags)
    editor = [
        build_field("Tag", build_dropdown("map-tag", tags, tags[0])),
        build_field("Browse the source", dcc.Dropdown([], id="map-found", maxHeight=420)),
        build_field(
            "Name, topic or node id",
            build_input("map-name", placeholder="Empty: by its own name"),
        ),
        build_button("Map", "map-set", submit=True),
    ]
    chosen = {tag: name for tag, name in unit.config.get("tags", {}).items() if tag in tags}
    return build_card(
        "Tags",
        html.P(id="map-summary"),
        build_form(*editor, id="map-editor"),
        build_hint("Save stores the table below, and the name in the fields above."),
        html.Div(id="map-table"),
        dcc.Store("source-tags", data=chosen),
        dcc.Store("source-offer"),
    )


def merge_editor(chosen: dict[str, str] | None, tag: str, typed: str | None, browsed: str | None) -> dict[str, str]:
    """Return `chosen` plus the name that is in the editor for `tag`. The arguments follow `MAPPING_STATES`."""
    name = (typed or "").strip() or browsed
    return (chosen or {}) | ({tag: name} if name else {})


def clear_editor(chosen: dict[str, str]) -> None:
    """Show the mapping `chosen` in the table, and empty the editor."""
    set_props("source-tags", {"data": chosen})
    set_props("map-name", {"value": ""})
    set_props("map-found", {"value": None})


@callback(
    "engineer",
    Output("map-summary", "children"),
    Output("map-table", "children"),
    Output("map-found", "options"),
    Output("map-found", "placeholder"),
    Input("source-tags", "data"),
    Input("source-offer", "data"),
    State("unit", "data"),
)
def show_mapping(chosen: dict[str, str], test: dict[str, Any] | None, unit_name: str) -> tuple[Any, ...]:
    model = get_workspace().versions.load_model(get_workspace().units.get(unit_name))
    names, matched, tested = (test["names"], test["matched"], test["tested"]) if test else ([], {}, {})
    known_names = set(names)
    rows: list[list[Any]] = []
    for tag in model.source_tags:
        is_tested = chosen.get(tag) == tested.get(tag)
        is_found = tag in matched if is_tested else chosen.get(tag) in known_names
        status = "" if not names else "✓ found" if is_found else "✕ not found"
        method = "by hand" if chosen.get(tag) else "by its name"
        link = build_tag_link(unit_name, tag)
        rows.append([link, model.descriptions.get(tag, ""), chosen.get(tag) or matched.get(tag, ""), method, status])
    summary = "Tags are matched by name; map the rest by hand. Except over HTTP, a test shows which are found."
    if names:
        missing_count = sum(row[-1].startswith("✕") for row in rows)
        advice = " Map the rest by hand." if missing_count else ""
        summary = f"{len(rows) - missing_count:,} of {len(rows):,} tags were found.{advice}"
    rows.sort(key=lambda row: not row[-1].startswith("✕"))
    table = build_table(["Tag", "Description", "Read from", "Matched", "At the source"], rows[:MAX_TABLE_ROWS])
    overflow = build_hint(f"And {len(rows) - MAX_TABLE_ROWS:,} more.") if len(rows) > MAX_TABLE_ROWS else None
    return summary, [table, overflow], names, f"{len(names):,} names" if names else "Test the source first"


@action("engineer", Output("map-name", "value"), Input("map-found", "value"))
def copy_browsed_name(name: str | None) -> Any:
    return name or no_update


@action("engineer", Input("map-set", "n_clicks"), *MAPPING_STATES)
def map_tag(_: int, chosen: dict[str, str], tag: str, typed: str | None, browsed: str | None) -> None:
    """Map `tag` to the name in the editor. Without one, it is matched by its own name again."""
    clear_editor(merge_editor({key: name for key, name in chosen.items() if key != tag}, tag, typed, browsed))
