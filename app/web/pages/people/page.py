"""The People page: users, API tokens and the audit trail."""

from typing import Any

from dash import html

from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.auth import access
from plantmap.app.web.components.elements import build_card, build_hint
from plantmap.app.web.pages.people import audit, tokens, users

PATH, TITLE = "/people", "People"
ROLE, NEEDS_UNIT = "engineer", False


def layout(unit: Unit | None) -> Any:
    if not access.has_role("engineer"):
        return build_card(TITLE, build_hint("Only engineers see users, tokens and the audit trail."))
    return html.Div(
        [html.Div([users.layout(), tokens.layout()], className="stack"), audit.layout()], className="people"
    )
