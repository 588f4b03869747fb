"""Screens that make a browser's requests without drawing anything."""

import json
import random
import threading
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection
from typing import Any, NamedTuple

from benchmarks.screen_load.site import get_unit_name

TICK_SECONDS = 0.1  # of assets/polling.js


class Exchange(NamedTuple):
    name: str
    ended: float
    seconds: float
    size: int  # of the response, in bytes


class Traffic:
    """Client threads that send requests to one server until they are stopped."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.exchanges: list[Exchange] = []
        self.failures: list[Exception] = []
        self.stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=60))

    def send_request(self, connection: HTTPConnection, name: str, path: str, body: str | None = None) -> Any:
        started = time.time()
        connection.request(
            "POST" if body else "GET", path, body and body.encode(), {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        content = response.read()
        assert response.status < 300, f"{name}: {response.status} {content[:200]!r}"
        self.exchanges.append(Exchange(name, time.time(), time.time() - started, len(content)))
        return json.loads(content or "{}")

    def start(self, function: Callable[..., None], *arguments: Any) -> None:
        """Run `function` in a thread, with a new connection followed by `arguments`."""

        def run() -> None:
            try:
                with self.connect() as connection:
                    function(connection, *arguments)
            except Exception as error:
                self.failures.append(error)

        self._threads.append(threading.Thread(target=run, daemon=True))
        self._threads[-1].start()

    def close(self) -> None:
        self.stopping.set()
        for thread in self._threads:
            thread.join()


class Screen:
    """Holds the page's properties as Dash's renderer does, and ticks its pollers as assets/polling.js does."""

    def __init__(self, traffic: Traffic, path: str, unit: int) -> None:
        self.traffic, self.unit = traffic, unit
        self.seen: list[tuple[float, int]] = []  # wall time, and the timestamp of the newest sample drawn
        self._properties: dict[str, dict[str, Any]] = {}
        with traffic.connect() as connection:
            self._callbacks = traffic.send_request(connection, "page", "/_dash-dependencies")
            self._collect_properties(traffic.send_request(connection, "page", "/_dash-layout"))
            self._properties["address"] |= {"pathname": path, "search": f"?unit={get_unit_name(unit)}"}
            self._run_callback(connection, "address", "pathname")
        for name, properties in list(self._properties.items()):
            if properties.get("className") == "poller":
                traffic.start(self._poll, name)

    def _poll(self, connection: HTTPConnection, poller: str) -> None:
        pause = random.uniform(0, self._properties[poller]["data-seconds"])
        while not self.traffic.stopping.wait(pause):
            self._properties[poller]["n_clicks"] = self._properties[poller].get("n_clicks", 0) + 1
            if drawn := self._run_callback(connection, poller, "n_clicks").get("drawn", {}).get("data"):
                self.seen.append((time.time(), drawn["last"]))
            pause = self._properties[poller]["data-seconds"] + random.uniform(0, TICK_SECONDS)

    def _run_callback(self, connection: HTTPConnection, name: str, changed: str) -> dict[str, Any]:
        callback = next(each for each in self._callbacks if each["inputs"][0] == {"id": name, "property": changed})
        outputs = [each.rsplit(".", 1) for each in callback["output"].strip(".").split("...")]
        request = {
            "output": callback["output"],
            "outputs": [{"id": component, "property": key} for component, key in outputs],
            "changedPropIds": [f"{name}.{changed}"],
            **{part: [self._add_value(each) for each in callback[part]] for part in ("inputs", "state")},
        }
        reply = self.traffic.send_request(
            connection, name.removesuffix("-poller"), "/_dash-update-component", json.dumps(request)
        )
        for component, properties in reply.get("response", {}).items():
            self._properties.setdefault(component, {}).update(properties)
            self._collect_properties(properties.get("children"))
        return reply.get("response", {})

    def _add_value(self, dependency: dict[str, str]) -> dict[str, Any]:
        return dependency | {"value": self._properties.get(dependency["id"], {}).get(dependency["property"])}

    def _collect_properties(self, layout: Any) -> None:
        for component in layout if isinstance(layout, list) else [layout]:
            if isinstance(component, dict) and (properties := component.get("props")):
                if isinstance(properties.get("id"), str):
                    self._properties[properties["id"]] = properties
                self._collect_properties(properties.get("children"))
