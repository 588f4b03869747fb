"""The Live page: the unit's current state, trajectory and explanation."""

from dash import dcc, html

from plantmap.app.plant.storage.units import Unit
from plantmap.app.web.pages.live import (
    annotation_form,
    banner,
    chart_panel,
    controls,
    map_panel,
    plots,  # noqa: F401 (importing it registers its callback)
    timeline,
    why,
)

PATH, TITLE = "/live", "Live"


def layout(unit: Unit) -> html.Div:
    toolbar = html.Div([map_panel.build_map_switch(unit), controls.layout(unit)], className="toolbar")
    viewed_score = timeline.find_addressed_score(unit)
    history_notice = timeline.build_history_notice(viewed_score)
    return html.Div(
        [
            banner.layout(),
            html.Section([toolbar, history_notice, map_panel.build_map_panel()], id="map-card", className="card"),
            why.layout(),
            annotation_form.layout(unit),
            html.Section(
                [chart_panel.build_chart_panel(), timeline.layout(unit, viewed_score)],
                id="chart-card",
                className="card",
            ),
            # A store that is given None reports a change when it mounts, which would repeat every poll.
            dcc.Store("viewed-time", data=viewed_score["time"]) if viewed_score else dcc.Store("viewed-time"),
            dcc.Store("selection"),
        ],
        id="live",
        className="is-stale",  # until the banner's poll says otherwise
    )
