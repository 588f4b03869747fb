"""A page's state in the query string, so that Back, Reload and a shared address restore it.

A page reads the parameters in its `layout`, and writes them through an address writer. Writing adds a history entry
without rendering the page again; Back and Forward do render it again. assets/address.js is the browser's half.
"""

import json
from typing import Any
from urllib.parse import parse_qs

import flask
from dash import Output, html

_ATTRIBUTE = "data-address-parameters"


def set_page_query(search: str | None) -> None:
    """Make `search`, the query string of the page that this request opens, available to its `layout`."""
    flask.g.page_query = search or ""


def get_address_parameters() -> dict[str, list[str]]:
    """Return the values of each query parameter of the page that is being opened. Call it only from `layout`."""
    return parse_qs(flask.g.get("page_query", "").removeprefix("?"))


def get_address_parameter(key: str) -> str | None:
    """Return the first value of `key` from `get_address_parameters`, or None."""
    return next(iter(get_address_parameters().get(key, [])), None)


def build_address_writer(component_id: str) -> html.Span:
    """Return the hidden component through which a callback with `get_address_output(component_id)` sets parameters."""
    return html.Span(id=component_id, hidden=True)


def get_address_output(component_id: str) -> Output:
    """Return the output for a value from `encode_address_parameters`."""
    return Output(component_id, _ATTRIBUTE)


def encode_address_parameters(parameters: dict[str, Any]) -> str:
    """Encode `parameters` for an address writer. None removes a parameter, a list repeats it, and others are kept."""
    return json.dumps(parameters)
