"""Lets the app refuse a request before its body is received.

waitress spools a whole body before it calls the app, and has no hook in between, so its channel and parser are
subclassed. A request whose body is over its limit reaches the app at once, with its length but without the body.
"""

from collections.abc import Callable
from typing import Any

from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser

UNCHECKED_BYTES = 2**16  # A body up to this size is always received.
# Closing a socket with unread data resets the connection, which would hide the response from most clients.
MAX_DISCARDED_BYTES = 64 * 2**20

type LimitFunction = Callable[[dict[str, Any]], int]  # From a WSGI environment to a size in bytes.


def create_channel_class(get_limit: LimitFunction) -> type[HTTPChannel]:
    """Return a channel class that receives no body that is larger than `get_limit` allows."""
    return type("LimitingChannel", (_Channel,), {"get_limit": staticmethod(get_limit)})


class _Channel(HTTPChannel):
    get_limit: LimitFunction
    close_when_flushed: bool
    discard_count: int | None = None  # The bytes of a refused body that are still to be read and dropped.

    def parser_class(self, adjustments: Any) -> _Parser:
        return _Parser(adjustments, self)

    def received(self, data: bytes) -> bool:
        if self.discard_count is None:
            return super().received(data)
        self.discard_count -= len(data)
        self.close_when_flushed = self.close_when_flushed or self.discard_count <= 0
        return True


class _Parser(HTTPRequestParser):
    completed: bool

    def __init__(self, adjustments: Any, channel: _Channel) -> None:
        super().__init__(adjustments)
        self._channel = channel
        self._limit: int | None = None

    def received(self, data: bytes) -> int:
        consumed = super().received(data)
        size = max(self.content_length, self.body_bytes_received)  # A chunked body declares no length.
        if self.completed or size <= UNCHECKED_BYTES:
            return consumed
        if self._limit is None:
            self._limit = self._channel.get_limit(self._channel.task_class(self._channel, self).get_environment())
        if size <= self._limit:
            return consumed
        self.close()
        self.headers["CONTENT_LENGTH"], self.body_rcv, self.completed = str(size), None, True
        if self.expect_continue or self.version != "1.1":  # The client is not sending, or cannot keep the connection.
            self.headers["CONNECTION"], self.connection_close = "close", True
        else:
            self.headers.pop("CONNECTION", None)
            self.connection_close = False
            unread_count = MAX_DISCARDED_BYTES if self.chunked else size - (len(data) - consumed)
            self._channel.discard_count = min(unread_count, MAX_DISCARDED_BYTES)
            if unread_count <= 0:
                self.headers["CONNECTION"], self.connection_close = "close", True
        return len(data)
