"""The Models page: check, train, backtest and activate model versions."""

from typing import Any

from dash import html

from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.pages.models import annotations, backtest_form, health, jobs, replay, training_form, versions

PATH, TITLE = "/models", "Models"
NEEDS_UNIT = False


def layout(unit: Unit | None) -> html.Div:
    side: list[Any] = [training_form.layout(unit)]
    main: list[Any] = [jobs.layout()]
    if unit:
        side.append(_group_unit_cards(replay.layout(unit), annotations.layout(), annotations.build_advice_card(unit)))
        main = [
            _group_unit_cards(health.layout()),
            *main,
            _group_unit_cards(backtest_form.layout(unit), versions.layout(unit)),
        ]
    columns = [html.Div(cards, className="stack") for cards in (side, main)]
    return html.Div(columns, id="models", className="columns")


def _group_unit_cards(*cards: Any) -> html.Div:
    """Group `cards`, which the style sheet hides while the form is set to train a new unit."""
    return html.Div(list(cards), className="stack of-unit")
