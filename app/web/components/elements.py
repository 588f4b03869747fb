"""Basic components and callback helpers used by every page."""

import hashlib
import json
import math
from typing import Any
from urllib.parse import parse_qs, urlencode

import dash_bootstrap_components as dbc
from dash import ctx, dcc, html, no_update, stringify_id
from dash.development.base_component import Component
from plotly.utils import PlotlyJSONEncoder

from plantmap.app.figures.style import Figure
from plantmap.app.plant.storage.uploads import Upload


def build_url(path: str, unit: str | None) -> str:
    """Return `path` with `unit`, if any, as its query string."""
    return f"{path}?{urlencode({'unit': unit})}" if unit else path


def get_query_parameter(search: str | None, key: str) -> str | None:
    """Return the first value of `key` in the query string `search`, or None."""
    return parse_qs((search or "").removeprefix("?")).get(key, [None])[0]


def build_card(title: str, *children: Any, **attributes: Any) -> dbc.Card:
    return dbc.Card([html.H2(title), *children], **attributes)


def build_hint(*children: Any) -> html.P:
    return html.P(list(children), className="hint")


def build_error_message(message: object) -> html.P:
    return html.P(str(message), className="problem", role="alert")


def build_field(label: str, control: Any, *notes: Any) -> html.Div:
    """Return `control` with its `label` above and `notes` below."""
    return html.Div([dbc.Label(label, html_for=stringify_id(control.id)), control, *notes], className="field")


def build_hidden_label(label: str, control_id: str | dict[str, Any]) -> dbc.Label:
    """Return a `label` that only screen readers present, for the control `control_id` in a toolbar or a table."""
    return dbc.Label(label, html_for=stringify_id(control_id), className="visually-hidden")


def parse_number(text: str | None) -> Any:
    """Parse `text` as an int where possible, else a float. Return None unless it is a finite number."""
    try:
        number = float(text or "")
    except ValueError:
        return None
    return int(number) if number.is_integer() else number if math.isfinite(number) else None


def build_table(headings: list[str], rows: list[list[Any]]) -> dbc.Table:
    head = html.Thead(html.Tr([html.Th(heading) for heading in headings]))
    return dbc.Table([head, html.Tbody([html.Tr([html.Td(cell) for cell in row]) for row in rows])])


def build_dropdown(component_id: str | dict[str, str], options: Any, value: Any, **attributes: Any) -> dcc.Dropdown:
    """Return a dropdown of `options` that starts at `value` and cannot be cleared."""
    is_searchable = len(options) > 15
    return dcc.Dropdown(
        options, value, id=component_id, clearable=False, searchable=is_searchable, maxHeight=420, **attributes
    )


def build_upload_options(uploads: list[Upload]) -> list[Any]:
    """Return dropdown options for `uploads`, with the id appended to duplicate names."""
    names = [upload.name for upload in uploads]
    return [
        {"value": upload.id, "label": upload.name + (f" (#{upload.id})" if names.count(upload.name) > 1 else "")}
        for upload in uploads
    ]


def build_graph(component_id: str, figure: Figure, *, tools: bool = False, **attributes: Any) -> dcc.Graph:
    """Return a graph of `figure` that fills its parent. `tools` shows the zoom buttons; a double click resets."""
    config: Any = {
        "displaylogo": False,
        "showSendToCloud": False,
        "showTips": False,
        "displayModeBar": "hover" if tools else False,
        "modeBarButtons": [["zoom2d", "pan2d", "autoScale2d"]],
        "doubleClick": "autosize",  # "reset" would return to the ranges of the first figure that the graph drew
    }
    return dcc.Graph(id=component_id, figure=figure, config=config, responsive=True, **attributes)


def build_frame_style(pixels: int) -> dict[str, str]:
    """Return the style of a frame for a figure `pixels` high, scaled up on large screens."""
    return {"height": f"calc({pixels}px * var(--scale))"}


def update_if_changed(sent: dict[str, Any], key: str, content: Any) -> Any:
    """Return `content`, or `no_update` if its digest equals `sent[key]`, and record the digest.

    `sent` is the data of a Store that the callback also outputs.
    """
    digest = compute_digest(content)
    if sent.get(key) == digest:
        return no_update
    sent[key] = digest
    return content


def compute_digest(content: Any) -> str:
    """Return a short hash of `content`, which may hold components and figures."""
    return hashlib.blake2s(json.dumps(content, default=_encode_for_digest).encode(), digest_size=6).hexdigest()


def _encode_for_digest(value: Any) -> Any:
    """Return the JSON-serializable properties of `value`, much faster than Dash's encoder."""
    if not isinstance(value, Component):
        return PlotlyJSONEncoder().default(value)
    properties = {name: item for name, item in vars(value).items() if not name.startswith(("_", "available_"))}
    return [type(value).__name__, properties]


def append_digests(updates: list[Any], sent: dict[str, Any]) -> list[Any]:
    """Return `updates`, from `update_if_changed`, followed by `sent` if any of them has changed."""
    return [*updates, no_update if all(each is no_update for each in updates) else sent]


def get_state_class(kind: str) -> str:
    """Return the CSS class that colours the state `kind`."""
    return "is-" + kind.replace(" ", "-")


def get_clicked_id() -> Any:
    """Return the id of the input that the user changed, or None if matching inputs were only added to the layout."""
    if len(ctx.triggered) != 1:
        return None
    # `ctx.triggered` lacks the value if the id has a non-ASCII character, so look it up among the inputs.
    trigger = ctx.triggered_id, ctx.triggered[0]["prop_id"].rpartition(".")[2]
    inputs = (each for group in ctx.inputs_list for each in (group if isinstance(group, list) else [group]))
    is_set = any(each.get("value") for each in inputs if (each["id"], each["property"]) == trigger)
    return ctx.triggered_id if is_set else None
