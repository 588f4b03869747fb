"""An MQTT broker as a source. Plantmap publishes nothing but the Sparkplug rebirth requests that an engineer allows."""

import time

from plantmap.app.plant.sources.base import Feed
from plantmap.app.plant.sources.connection import Connection
from plantmap.app.plant.sources.live import ConnectionTestResult, LiveSource
from plantmap.app.plant.sources.messages.bindings import NameBindings
from plantmap.app.plant.sources.messages.samples import Sample
from plantmap.app.plant.sources.mqtt.follower import MessageFollower, create_decoder
from plantmap.app.plant.sources.mqtt.session import BrokerSession, open_session
from plantmap.app.plant.sources.mqtt.topics import get_topic, is_sparkplug, list_filters
from plantmap.core.common.errors import InputError
from plantmap.core.model.model import Model

POLL_SECONDS, IDLE_POLL_SECONDS = 0.25, 2.0
MIN_TEST_SECONDS, MAX_TEST_SECONDS = 3.0, 15.0
MAX_LISTED_NAMES = 100_000


class MqttSource(LiveSource):
    title = "MQTT"

    def run(self, feed: Feed) -> None:
        while not feed.stopping.is_set():
            connection = Connection.from_unit(feed.workspace, feed.require_current_unit())
            model = feed.get_model()  # Before connecting: many units that load models at once would miss a keep-alive.
            # A Sparkplug backlog would lack the QoS 0 data between its deaths.
            is_persistent = not is_sparkplug(connection.config)
            with open_session(connection, connection.config.session_key, is_persistent=is_persistent) as session:
                _follow_session(feed, connection, session, model)

    def test_connection(self, connection: Connection, model: Model) -> ConnectionTestResult:
        bindings = NameBindings(model.source_tags, connection.config.tags)
        decoder = create_decoder(connection.config, bindings)
        names: dict[str, None] = {}
        message_count, errors = 0, []
        max_seconds = min(max(2 * (model.period or 0), MIN_TEST_SECONDS), MAX_TEST_SECONDS)
        with open_session(connection) as session:
            session.subscribe(list_filters(connection.config))
            start = time.monotonic()
            while time.monotonic() - start < (
                max_seconds if len(bindings.names) < len(model.source_tags) else MIN_TEST_SECONDS
            ):
                for request in decoder.pop_requests():
                    session.publish(*request)
                session.acknowledge(messages := session.receive_messages(POLL_SECONDS))
                message_count += len(messages)
                for message in messages:
                    try:
                        events = decoder.decode_message(message.topic, message.payload)
                    except InputError as error:
                        errors = [f" One on {message.topic[:100]} cannot be read: {error}"]
                        continue
                    for sample in (event for event in events if isinstance(event, Sample)):
                        bindings.get_columns(sample)
                        if len(names) < MAX_LISTED_NAMES:
                            names |= dict.fromkeys(sample.prefix + key for key in sample.values)
        security = "encrypted" if connection.scheme == "mqtts" else "not encrypted"
        heard = f"Messages on {get_topic(connection.config)} in {time.monotonic() - start:.0f} s: {message_count:,}."
        problems = [*decoder.list_notices(), *filter(None, [bindings.describe_conflicts()])]
        if not names:
            problems.insert(0, "No value arrived. Check the topic, which is case-sensitive, and the publisher.")
        summary = f"Connected to {connection.server}, {security}. {heard}{''.join(errors)}"
        return ConnectionTestResult(summary, list(names), bindings.get_matched_names(), problems)

    def close_session(self, connection: Connection) -> None:
        """Delete the session that the broker keeps for `connection`, with its queue."""
        with open_session(connection, connection.config.session_key):
            pass


def _follow_session(feed: Feed, connection: Connection, session: BrokerSession, model: Model) -> None:
    """Store the messages of `session` until the source is stopped or a new model needs other tags."""
    session.subscribe(list_filters(connection.config))
    follower = MessageFollower(feed, connection.config, model)
    for messages in session.iterate_backlog():
        follower.process_messages(messages, is_backlog=True)
        session.acknowledge(messages)
    follower.mark_break()
    while not feed.stopping.is_set() and feed.get_model().source_tags == model.source_tags:
        for request in follower.decoder.pop_requests():
            session.publish(*request)
        follower.publish_state()
        timeout = POLL_SECONDS if follower.has_timers else IDLE_POLL_SECONDS
        follower.process_messages(messages := session.receive_messages(timeout))
        session.acknowledge(messages)
        follower.advance_clock()
