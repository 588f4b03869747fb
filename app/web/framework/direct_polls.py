"""Runs polls without Dash's callback machinery: for the layout of a page, and for the requests of its pollers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

import flask
from dash import NoUpdate, Output
from dash.development.base_component import Component
from flask.typing import ResponseReturnValue
from plotly.io.json import to_json_plotly

from plantmap.app.web.framework.callback_registry import CALLBACK_PATH, DIRECT_POLLS, Endpoint

type Properties = dict[str, dict[str, Any]]  # by component id, then by property name


def prerender_polls(layout: Component, unit_name: str | None) -> None:
    """Run each direct poll of `layout` for the unit `unit_name`, and set its outputs in `layout`.

    This saves their first requests, and a redraw of each plot.
    """
    components = dict(_iterate_named_components(layout))
    properties = {name: vars(each) for name, each in components.items()} | {"unit": {"data": unit_name}}
    for name in components.keys() & DIRECT_POLLS.keys():
        with suppress(Exception):  # The poller's first tick repeats the call, and reports its error.
            poll = DIRECT_POLLS[name]
            results = poll.function(*deepcopy(_get_arguments(poll, properties)))
            set_properties(components, collect_updates(poll.arguments[0], results))


def install_direct_dispatch(server: flask.Flask) -> None:
    """Answer the requests for direct polls in the callback view of `server`, and leave the others to Dash."""
    dispatch: Callable[[], Any] = server.view_functions[CALLBACK_PATH]
    polls = {f"..{'...'.join(map(str, poll.arguments[0]))}..": poll for poll in DIRECT_POLLS.values()}

    def dispatch_callback() -> ResponseReturnValue:
        payload = flask.request.get_json()
        if (poll := polls.get(payload["output"])) is None:
            return dispatch()
        properties: Properties = defaultdict(dict)
        for each in (*payload["inputs"], *payload["state"]):
            properties[each["id"]][each["property"]] = each.get("value")
        updates = collect_updates(poll.arguments[0], poll.function(*_get_arguments(poll, properties)))
        return flask.Response(to_json_plotly({"multi": True, "response": updates}), mimetype="application/json")

    server.view_functions[CALLBACK_PATH] = dispatch_callback


def collect_updates(outputs: Sequence[Output], results: Any) -> Properties:
    """Return the properties among `outputs` that a callback's `results` change."""
    updates: Properties = defaultdict(dict)
    for output, result in () if isinstance(results, NoUpdate) else zip(outputs, results, strict=True):
        if not isinstance(result, NoUpdate):
            updates[str(output.component_id)][output.component_property] = result
    return updates


def set_properties(components: Component | Mapping[str, Component], updates: Properties) -> None:
    """Apply `updates` to `components`, which is a layout or its components by id."""
    for name, properties in updates.items():
        vars(components[name]).update(properties)


def _get_arguments(poll: Endpoint, properties: Properties) -> list[Any]:
    return [properties[each.component_id].get(each.component_property) for each in poll.arguments[1:]]


def _iterate_named_components(node: Any) -> Iterator[tuple[str, Component]]:
    if isinstance(node, list | tuple):
        for child in node:
            yield from _iterate_named_components(child)
    elif isinstance(node, Component):
        if isinstance(name := getattr(node, "id", None), str):
            yield name, node
        yield from _iterate_named_components(getattr(node, "children", None))
