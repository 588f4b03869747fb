"""The Alarms page: open alarms, the journal, rates and settings."""

from dash import html

from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.components.address import get_address_parameter
from plantmap.app.web.components.alarms import resolve_scope
from plantmap.app.web.components.elements import parse_number
from plantmap.app.web.framework.callback_registry import get_workspace
from plantmap.app.web.pages.alarms import (
    baseline,
    details,
    journal,
    notifications,
    open_list,
    plant_settings,
    rates,
    rules,
)

PATH, TITLE = "/alarms", "Alarms"
NEEDS_UNIT = False


def layout(unit: Unit | None) -> html.Div:
    lists = [open_list.layout(unit), journal.layout(), notifications.build_delivery_status()]
    unit_cards = [baseline.layout(unit), rules.layout(unit)] if unit else []
    side = [_build_details(unit), *unit_cards, rates.layout(), *plant_settings.layout()]
    columns = [html.Div(lists, className="stack"), html.Div(side, className="stack")]
    return html.Div(columns, id="alarms", className="has-choice" * bool(get_address_parameter("alarm")))


def _build_details(unit: Unit | None) -> html.Section:
    """Return the card of the alarm in the address, or else of the most urgent open one."""
    alarms = get_workspace().alarms
    if (text := get_address_parameter("alarm")) is not None:
        alarm_id = parse_number(text)
        return details.layout(alarms.find(alarm_id) if alarm_id else None, f"There is no alarm {text[:20]}.")
    scope_unit = resolve_scope(open_list.get_initial_scope(unit), unit.name if unit else None)
    first = next(iter(alarms.list_open(unit, 1) or alarms.list_open(scope_unit, 1)), None)
    return details.layout(first, "Choose an alarm to give it a verdict, a comment, an owner or a shelf.")
