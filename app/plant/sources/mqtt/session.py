"""A session at an MQTT broker. The caller's thread drives it, so that every failure is raised there."""

import selectors
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from plantmap.app.plant.sources.certificates import read_certificates
from plantmap.app.plant.sources.config import SourceOptions
from plantmap.app.plant.sources.connection import Connection
from plantmap.core.common.errors import InputError

KEEPALIVE_SECONDS = 5
_IDLE_SECONDS, _MAX_BURST_SECONDS = 0.01, 0.25
_UNUSED_FILTER = "plantmap/round-trip"

type Message = Any  # paho's MQTTMessage.


class BrokerSession:
    def __init__(self, client: Any, connection: Connection, selector: selectors.BaseSelector) -> None:
        self._client, self._connection, self._selector = client, connection, selector
        self._broker = f"The MQTT broker at {connection.server}"
        self._messages: list[Message] = []
        self._is_connected = self._is_resumed = self._has_reply = False
        self._refusal = ""
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_unsubscribe = lambda *_: setattr(self, "_has_reply", True)
        client.on_message = lambda _client, _data, message: self._messages.append(message)

    def connect(self) -> None:
        try:
            self._client.connect(self._connection.host, self._connection.port, KEEPALIVE_SECONDS)
        except ssl.SSLCertVerificationError as error:
            raise InputError(
                f"{self._broker} has a certificate that cannot be trusted ({error.verify_message}). "
                "Give the certificate of the authority that signed it, and the host name that it was issued for."
            ) from None
        except OSError as error:
            raise self._connection.build_error(f"{self._broker} cannot be reached", error) from None
        if stream := self._client.socket():  # paho has closed it if the broker disconnected at once.
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._selector.register(stream, selectors.EVENT_READ)
        self._wait_until(lambda: self._is_connected)

    def subscribe(self, filters: Sequence[str]) -> None:
        self._request(lambda: self._client.subscribe([(topic_filter, 1) for topic_filter in filters]))

    def iterate_backlog(self) -> Iterator[list[Message]]:
        """Yield the messages that the broker queued while Plantmap was offline. Acknowledge each list before the next.

        MQTT does not mark the end of the queue. But a broker refills its in-flight window on each acknowledgement, so
        the queue is empty once a round trip after the acknowledgements brings fewer messages than the one before.
        """
        previous_count = 0
        while self._is_resumed:
            self._request(lambda: self._client.unsubscribe(_UNUSED_FILTER))
            messages = self.receive_messages(_IDLE_SECONDS)
            yield messages
            count = sum(message.qos > 0 for message in messages)
            if count < max(previous_count, 1):
                return
            previous_count = count

    def receive_messages(self, timeout: float) -> list[Message]:
        """Return the messages that arrive within `timeout` seconds, or as soon as a burst has ended."""
        deadline = time.monotonic() + timeout
        while (remaining := deadline - time.monotonic()) > 0:
            if previous_count := len(self._messages):
                deadline = min(deadline, time.monotonic() + _MAX_BURST_SECONDS)
            self._poll(_IDLE_SECONDS if previous_count else remaining)
            if previous_count and len(self._messages) == previous_count:
                break
        messages, self._messages = self._messages, []
        return messages

    def acknowledge(self, messages: Sequence[Message]) -> None:
        """Acknowledge `messages`. Until then, the broker redelivers them after a crash."""
        for message in messages:
            self._client.ack(message.mid, message.qos)

    def publish(self, topic: str, payload: bytes) -> None:
        self._client.publish(topic, payload)

    def _request(self, send: Callable[[], object]) -> None:
        self._has_reply = False
        send()
        self._wait_until(lambda: self._has_reply)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 2 * KEEPALIVE_SECONDS
        while not condition():
            previous_count = len(self._messages)
            self._poll(0.1)
            if len(self._messages) > previous_count:  # The reply is behind the queued messages.
                deadline = time.monotonic() + 2 * KEEPALIVE_SECONDS
            if time.monotonic() > deadline:
                raise InputError(f"{self._broker} does not answer. Check the port, and whether it needs mqtts://.")

    def _poll(self, timeout: float) -> None:
        """Run the network loop once. paho's `loop` uses `select`, which fails once 1,024 files are open."""
        client = self._client
        try:
            has_decrypted_data = isinstance(stream := client.socket(), ssl.SSLSocket) and stream.pending()
            is_readable = has_decrypted_data or self._selector.select(timeout)
            has_failed = (is_readable and client.loop_read()) or client.loop_write() or client.loop_misc()
        except OSError:
            has_failed = True
        if self._refusal or has_failed:
            requirement = "a client certificate that it trusts" if self._connection.scheme == "mqtts" else "mqtts://"
            failure = "has stopped answering." if self._is_connected else f"disconnected. Does it need {requirement}?"
            raise InputError(f"{self._broker} {self._refusal or failure}")

    def _on_connect(self, _client: Any, _data: Any, flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._refusal = f"refused the connection ({reason}). Check the user name and password."
        self._is_connected, self._is_resumed = True, flags.session_present

    def _on_subscribe(self, _client: Any, _data: Any, _id: int, reasons: list[Any], _properties: Any) -> None:
        self._has_reply = True
        if any(reason.is_failure for reason in reasons):
            self._refusal = "does not let this user subscribe to the topic."


@contextmanager
def open_session(connection: Connection, key: str = "", *, is_persistent: bool = False) -> Iterator[BrokerSession]:
    """Connect with the client id for `key`. If `is_persistent`, the broker queues messages after the disconnection.

    Connecting with a `key` that is not persistent deletes the session that the broker has for it.
    """
    from paho.mqtt.client import Client
    from paho.mqtt.enums import CallbackAPIVersion

    client = Client(
        CallbackAPIVersion.VERSION2,
        f"plantmap{key}" if key else "",
        clean_session=not is_persistent,
        reconnect_on_failure=False,
        manual_ack=True,
    )
    if connection.config.user:
        client.username_pw_set(connection.config.user, connection.password or None)
    if connection.scheme == "mqtts":
        client.tls_set_context(create_tls_context(connection.config))
    with selectors.DefaultSelector() as selector:
        try:
            session = BrokerSession(client, connection, selector)
            session.connect()
            yield session
        finally:
            client.disconnect()


def create_tls_context(config: SourceOptions) -> ssl.SSLContext:
    """Return a context with the authority and the client certificate of `config`."""
    authorities = b"".join(read_certificates(config.certificate)) if config.certificate else None
    context = ssl.create_default_context(cadata=authorities)
    # The certificates of most plants' own authorities fail the strict checks of form.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if config.client_certificate:
        try:  # Without `password`, OpenSSL would prompt on the server's terminal.
            context.load_cert_chain(config.client_certificate, config.client_key or None, password="")
        except OSError as error:
            raise InputError(
                f"Cannot load the client certificate {config.client_certificate} with the key "
                f"{config.client_key or 'in that file'} ({error.strerror}). Both must be PEM, and the key unencrypted."
            ) from None
    return context
