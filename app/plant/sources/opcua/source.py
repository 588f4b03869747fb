"""An OPC UA server as a source. Plantmap browses, reads and subscribes; it never writes or calls a method."""

import asyncio
from contextlib import suppress

from plantmap.app.plant.sources.base import Feed
from plantmap.app.plant.sources.connection import Connection
from plantmap.app.plant.sources.live import ConnectionTestResult, LiveSource
from plantmap.app.plant.sources.opcua.follower import ServerFollower, describe_tags
from plantmap.app.plant.sources.opcua.monitored_tags import read_number
from plantmap.app.plant.sources.opcua.nodes import MAX_VARIABLES, AddressSpace
from plantmap.app.plant.sources.opcua.session import open_session, require_running
from plantmap.app.plant.sources.opcua.shared_session import join_session
from plantmap.app.plant.sources.opcua.subscription import SubscriptionFullError
from plantmap.app.plant.sources.rows.ingestion import get_row_period
from plantmap.core.model.model import Model


class OpcUaSource(LiveSource):
    title = "OPC UA"

    def run(self, feed: Feed) -> None:
        while not feed.stopping.is_set():
            with suppress(SubscriptionFullError):  # The retry joins another session.
                _store_changes(feed, feed.get_model())

    def test_connection(self, connection: Connection, model: Model) -> ConnectionTestResult:
        return asyncio.run(_test_server(connection, model))


def _store_changes(feed: Feed, model: Model) -> None:
    """Store the server's changes until the source is stopped or a new model needs other tags than `model`."""
    connection = Connection.from_unit(feed.workspace, feed.require_current_unit())
    with join_session(connection, len(model.source_tags)) as session:
        follower = ServerFollower(session, connection, model, get_row_period(feed.unit, model))
        try:
            session.call(follower.start(feed.stopping.is_set))
            follower.require_tags()
            while not feed.stopping.is_set() and feed.get_model().source_tags == model.source_tags:
                batch, state = session.call(follower.read_batch())
                feed.update_state(**state)
                feed.ingest_batch(batch)
        finally:
            session.call(follower.stop())


async def _test_server(connection: Connection, model: Model) -> ConnectionTestResult:
    chosen, saved = connection.config.tags, connection.saved_state.get("nodes", {})
    async with open_session(connection) as (client, security):
        await require_running(client)
        space = await AddressSpace.read(client)
        variables = await space.browse_variables()
        bindings = await space.bind_paths(model.source_tags, variables, chosen, saved)
        bindings |= await space.bind_known_nodes(model.source_tags, chosen, saved)
        values = await space.read_attribute([space.parse_node_id(item["node"]) for item in bindings.values()], "Value")
    results = dict(zip(bindings, values, strict=True))
    refusals = ("BadNotReadable", "BadUserAccessDenied", "BadAttributeIdInvalid")
    statuses = {tag: value.StatusCode.name for tag, value in results.items() if value.StatusCode}
    problems = [
        describe_tags(
            "Not a number",
            (tag for tag, value in results.items() if read_number(value, is_state=tag in model.state_tags) is None),
        ),
        describe_tags(
            "Refused by the server", (f"{tag} ({name})" for tag, name in statuses.items() if name in refusals)
        ),
    ]
    found = f"It has {len(variables):,} variables."
    if len(variables) >= MAX_VARIABLES:
        found = f"Only its first {len(variables):,} variables are listed; name any other by its node id."
    matched = {tag: chosen.get(tag) or binding["name"] for tag, binding in bindings.items()}
    summary = f"Connected to {connection.server}. {security} {found}"
    return ConnectionTestResult(summary, list(variables), matched, [problem for problem in problems if problem])
