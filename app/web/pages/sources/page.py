"""The Sources page: where a unit's data comes from."""

from typing import Any

from dash import dcc, html

from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.auth import access
from plantmap.app.web.components.elements import build_card, build_hint, build_url
from plantmap.app.web.pages.sources.form import build_import_card, build_source_card
from plantmap.app.web.pages.sources.mapping import build_mapping
from plantmap.app.web.pages.sources.source_status import build_status_card

PATH, TITLE = "/sources", "Sources"
NEEDS_UNIT = False


def layout(unit: Unit | None) -> html.Div:
    if unit is None:
        return html.Div(build_card("No unit yet", _build_new_unit_hint(None)), className="stack sources")
    right: list[Any]
    left: list[Any] = [build_status_card(unit)]
    if unit.source == "demo":
        note = html.P("This unit is simulated, and keeps its simulator.")
        right = [build_card("Source", note, _build_new_unit_hint(unit.name))]
    elif unit.version is None:
        note = build_hint("Activate a model on the Models page first: it says which tags are needed.")
        right = [build_card("Source", note)]
    elif not access.has_role("engineer"):
        right = [build_card("Source", build_hint("Only engineers can change or test a source."))]
    else:
        left.append(build_source_card(unit))
        right = [build_import_card(), build_mapping(unit)]
    columns = [html.Div(column, className="stack") for column in (left, right)]
    return html.Div(html.Div(columns, className="columns"), className="stack sources")


def _build_new_unit_hint(unit_name: str | None) -> html.P:
    return build_hint(
        "To watch your own plant, train a new unit on the ",
        dcc.Link("Models", build_url("/models", unit_name)),
        " page and give it a source here, or run ",
        html.Code("plantmap unit add"),
        ".",
    )
