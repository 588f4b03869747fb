"""Follows one unit's tags on an OPC UA server. It runs in the event loop of a `SharedSession`, and stores nothing."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from plantmap.app.plant.sources.connection import Connection
from plantmap.app.plant.sources.opcua.monitored_tags import MonitoredTags
from plantmap.app.plant.sources.opcua.nodes import AddressSpace, NodeBinding, is_node_id
from plantmap.app.plant.sources.opcua.session import TIMEOUT_SECONDS, require_running
from plantmap.app.plant.sources.opcua.shared_session import SharedSession
from plantmap.app.plant.sources.rows.ingestion import ReadingBatch
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list
from plantmap.core.model.model import Model

MIN_SEARCH_INTERVAL_SECONDS, MAX_SEARCH_INTERVAL_SECONDS = 60, 900
STARTUP_SECONDS = 2.0  # How long the first row waits for a browse, and then for the initial values.
MAX_STORE_INTERVAL_SECONDS = 1.0


class ServerFollower:
    def __init__(self, session: SharedSession, connection: Connection, model: Model, period: float) -> None:
        self._session, self._subscription, self._connection = session, session.subscription, connection
        self._space = session.call(AddressSpace.read(self._subscription.client))
        self._tags = model.source_tags
        self._monitored = MonitoredTags(len(self._tags), period, model.state_columns)
        self._bindings: dict[str, NodeBinding] = connection.saved_state.get("nodes", {})
        self._search: asyncio.Task[None] | None = None
        self._search_error = ""
        self._has_searched = self._has_started = False

    async def start(self, is_stopping: Callable[[], bool]) -> None:
        """Monitor the tags, and wait for their initial values unless `is_stopping()`."""
        monitored = self._monitored
        await self._monitor_known_nodes()
        self._search = asyncio.create_task(self._search_missing_tags())
        await _wait_until(lambda: self._has_searched)
        while not (monitored.sampling_seconds or self._has_searched or is_stopping()):
            await _wait_until(lambda: self._has_searched)
        await _wait_until(lambda: monitored.reported >= monitored.sampling_seconds.keys())
        self._raise_search_failure()
        monitored.start_rows(time.time_ns() // 1000)

    def require_tags(self) -> None:
        """Raise `InputError` if `start` found no tag. Call it from the unit's thread: the session has not failed."""
        if not self._monitored.sampling_seconds:
            server, notices = self._connection.server, " ".join(self._list_notices())
            raise InputError(f"{server} has none of the model's tags. Map them on the Sources page. {notices}")

    async def stop(self) -> None:
        if self._search:
            self._search.cancel()
        await self._subscription.remove_tags(self._monitored, self._space.monitor_size)

    async def read_batch(self) -> tuple[ReadingBatch, dict[str, Any]]:
        """Wait for a complete row, or about a second. Return the new readings and the source's state."""
        subscription, monitored, server = self._subscription, self._monitored, self._connection.server
        self._raise_search_failure()
        with suppress(TimeoutError):
            # Slightly over the interval, so that a period of that length is stored once, when its row is complete.
            async with asyncio.timeout(MAX_STORE_INTERVAL_SECONDS + 2 * min(subscription.keepalive_seconds, 1)):
                await monitored.row_completed.wait()
        if time.monotonic() - subscription.published_at > TIMEOUT_SECONDS + 3 * subscription.keepalive_seconds:
            raise TimeoutError
        until = monitored.clock.complete_until
        await self._session.request_once(require_running, subscription.client)
        if subscription.failure:
            raise InputError(f"{server} {subscription.failure}.")
        batch = ReadingBatch(self._tags, monitored.take_readings(until), True, True, not self._has_started, until)
        self._has_started = True
        delay = math.ceil(subscription.keepalive_seconds * 2 + monitored.sampling_delay)
        return batch, {"nodes": self._bindings, "notices": self._list_notices(), "delay": delay}

    def _raise_search_failure(self) -> None:
        if self._search and self._search.done():
            self._search.result()

    def _list_missing_tags(self) -> list[str]:
        return [tag for column, tag in enumerate(self._tags) if column not in self._monitored.sampling_seconds]

    async def _monitor_known_nodes(self) -> None:
        chosen = self._connection.config.tags
        await self._monitor_nodes(await self._space.bind_known_nodes(self._list_missing_tags(), chosen, self._bindings))

    async def _monitor_nodes(self, bindings: dict[str, NodeBinding]) -> None:
        self._bindings = self._bindings | bindings
        node_ids = {self._tags.index(tag): self._space.parse_node_id(item["node"]) for tag, item in bindings.items()}
        await self._subscription.monitor_nodes(self._monitored, node_ids, self._space.monitor_size)

    async def _search_missing_tags(self) -> None:
        """Browse for the tags that are not monitored, while the others keep being read."""
        from asyncua import ua

        interval, chosen = MIN_SEARCH_INTERVAL_SECONDS, self._connection.config.tags
        while True:
            refused_tags = {self._tags[column] for column in self._monitored.refusals}
            tags = [tag for tag in self._list_missing_tags() if tag not in refused_tags]
            try:
                if tags := [tag for tag in tags if not is_node_id(chosen.get(tag, ""))]:
                    variables = await self._session.request_once(self._space.browse_variables)
                    found = await self._space.bind_paths(self._tags, variables, chosen, self._bindings)
                    await self._monitor_nodes({tag: found[tag] for tag in tags if tag in found})
                self._search_error = ""
            except (TimeoutError, ua.UaError) as error:
                self._search_error = str(self._connection.build_error("Browsing failed", error))
            finally:
                self._has_searched = True
            await asyncio.sleep(interval)
            interval = min(2 * interval, MAX_SEARCH_INTERVAL_SECONDS)
            await self._monitor_known_nodes()

    def _list_notices(self) -> list[str]:
        monitored, tags = self._monitored, self._tags
        refused = [f"{tags[column]} ({status})" for column, status in monitored.refusals.items()]
        missing = [tag for tag in self._list_missing_tags() if tags.index(tag) not in monitored.refusals]
        slow = {column: seconds for column, seconds in monitored.sampling_seconds.items() if seconds > monitored.period}
        notices = [
            describe_tags("Not found on the server", missing),
            describe_tags("Refused by the server", refused),
            describe_tags("Not a number, so missing", (tags[column] for column in monitored.non_numeric)),
            describe_tags(
                "The server's queue overflowed, so some values are missing",
                (tags[column] for column in monitored.overflowed),
            ),
            describe_tags(
                f"The server samples only every {max(slow.values(), default=0):g} s", (tags[column] for column in slow)
            ),
            describe_tags(
                "Timed by arrival, because the source's clock is wrong",
                (tags[column] for column in monitored.clock.skews),
            ),
            self._search_error,
        ]
        if self._subscription.publishing_seconds > max(monitored.period, 1):
            notices.append(f"The server publishes only every {self._subscription.publishing_seconds:g} s.")
        return [notice for notice in notices if notice]


def describe_tags(problem: str, tags: Iterable[str]) -> str:
    return f"{problem}: {format_list(names, 6)}." if (names := sorted(tags)) else ""


async def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + STARTUP_SECONDS
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
