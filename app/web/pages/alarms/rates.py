"""The tables of alarm rates."""

from typing import Any

from dash import Input, Output, State, dcc, html

from plantmap.app.plant.alarms.rates import FLOOD_ALARMS, compute_alarm_rates
from plantmap.app.plant.common.formatting import format_duration
from plantmap.app.web.components.alarms import format_alarm_title, resolve_scope
from plantmap.app.web.components.elements import append_digests, build_card, build_table, update_if_changed
from plantmap.app.web.framework.callback_registry import build_poller, get_workspace, polled

PERIODS = {"24 hours": 86400, "7 days": 7 * 86400}


def layout() -> html.Section:
    return build_card(
        "Alarm rates",
        html.Div(id="alarm-rates", className="stack"),
        dcc.Store("rates-sent", data={}),
        build_poller("rates-poller", 5),
    )


@polled(
    "viewer",
    "rates-poller",
    [Output("alarm-rates", "children"), Output("rates-sent", "data")],
    Input("alarm-scope", "value"),
    State("unit", "data"),
    State("rates-sent", "data"),
)
def refresh_rates(_: int, scope: str, unit_name: str | None, sent: dict[str, Any]) -> list[Any]:
    periods = [
        compute_alarm_rates(get_workspace(), resolve_scope(scope, unit_name), seconds) for seconds in PERIODS.values()
    ]
    rows: list[list[Any]] = [
        ["Alarms", *(f"{rates.alarms:,}" for rates in periods)],
        ["Per hour", *(f"{rates.per_hour:.2f}" for rates in periods)],
        ["Most in 10 minutes", *(rates.peak_count for rates in periods)],
        [f"Floods (over {FLOOD_ALARMS} in 10 minutes)", *(rates.flood_count for rates in periods)],
        [
            "Median time to acknowledge",
            *("–" if rates.response is None else format_duration(rates.response) for rates in periods),
        ],
    ]
    frequent = [[f"{unit}: {format_alarm_title(state)}", count] for unit, state, count in periods[-1].most_frequent]
    tables = [
        build_table(["In the last", *PERIODS], rows),
        build_table(["Most frequent in 7 days", ""], frequent) if frequent else None,
    ]
    return append_digests([update_if_changed(sent, "tables", tables)], sent)
