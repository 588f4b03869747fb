"""Large tables, on dash-ag-grid. assets/grid.js is the browser's half."""

from typing import Any

import dash_ag_grid as dag

# Dash would add the 1.3 MB bundle to every page. assets/grid.js loads it when the first grid is rendered.
dag._js_dist[0]["dynamic"] = True


def build_column(field: str, heading: str, *, is_link: bool = False, **options: Any) -> dict[str, Any]:
    """Return a column that shows each row's `field` as text. `options` are those of an AG Grid column definition.

    With `is_link`, a cell links to the page at the row's `<field>_url`, if it has one.
    """
    renderer = {"cellRenderer": "PageLink"} if is_link else {}
    sizing = {} if "width" in options else {"flex": 1}
    return {"field": field, "headerName": heading, "tooltipField": field} | renderer | sizing | options


def build_grid(
    component_id: str,
    columns: list[dict[str, Any]],
    rows: list[dict[str, Any]] | None = None,
    *,
    height: str = "28rem",
    empty_text: str = "Nothing to show.",
    options: dict[str, Any] | None = None,
    **attributes: Any,
) -> dag.AgGrid:
    """Return a sortable grid of `rows`, which renders only those in view. `options` are AG Grid's grid options.

    Each row needs a unique string `id`, so that a new `rowData` keeps the scroll position and the selection.
    """
    defaults = {
        "animateRows": False,
        "enableCellTextSelection": True,
        "ensureDomOrder": True,
        "localeText": {"noRowsToShow": empty_text},
        "suppressFieldDotNotation": True,
        "tooltipShowMode": "whenTruncated",
        "tooltipShowDelay": 400,
    }
    return dag.AgGrid(
        id=component_id,
        columnDefs=columns,
        rowData=rows,
        getRowId="params.data.id",
        defaultColDef={"minWidth": 70, "suppressMovable": True},
        dashGridOptions=defaults | (options or {}),
        className="data-grid",
        style={"height": height},
        **attributes,
    )
