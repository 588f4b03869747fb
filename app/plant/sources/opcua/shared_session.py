"""One session and subscription for several units that read the same server with the same credentials.

Servers allow few sessions, and keep-alives cost more than the values of a unit do. Each session runs its event loop in
a thread of its own, so a unit that waits for the database delays no other.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Hashable, Iterator
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import contextmanager, suppress
from typing import Any

from plantmap.app.plant.sources.connection import Connection
from plantmap.app.plant.sources.opcua.session import convert_link_errors, open_session
from plantmap.app.plant.sources.opcua.subscription import Subscription, SubscriptionFullError

MAX_SHARED_TAGS = 1000  # Servers limit the monitored items of a subscription.

_lock = threading.Lock()
_joinable_sessions: dict[Hashable, SharedSession] = {}
_tag_limits: dict[Hashable, int] = {}  # For the servers that have refused fewer than MAX_SHARED_TAGS.


class SharedSession:
    def __init__(self, connection: Connection) -> None:
        self.tag_count = 0  # Of all its units. It closes when this returns to 0.
        self.has_failed = False  # It may be broken, so no unit joins it again. Its other units check it themselves.
        self._opened: Future[tuple[asyncio.AbstractEventLoop, Subscription]] = Future()
        self._closing: Future[None] = Future()
        self._tasks: dict[str, asyncio.Task[Any]] = {}
        self._thread = threading.Thread(target=asyncio.run, args=(self._run(connection),), name="opcua", daemon=True)
        self._thread.start()

    @property
    def subscription(self) -> Subscription:
        """Waits until the session is open, and raises the cause if that fails."""
        return self._opened.result()[1]

    def call[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        """Run `coroutine` in the session's event loop, and wait for its result. Call it from a unit's thread."""
        try:
            return asyncio.run_coroutine_threadsafe(coroutine, self._opened.result()[0]).result()
        except Exception as error:
            self.has_failed = True
            if isinstance(error, CancelledError):  # A lost link cancels its requests.
                raise ConnectionError from None
            raise

    async def request_once[Result](self, request: Callable[..., Coroutine[Any, Any, Result]], *args: Any) -> Result:
        """Return the result of `request(*args)`, or that of the same `request` if another unit is awaiting it."""
        if (task := self._tasks.get(request.__name__)) is None or task.done():
            task = self._tasks[request.__name__] = asyncio.create_task(request(*args))
            task.add_done_callback(lambda task: task.cancelled() or task.exception())  # Every unit may have left.
        return await asyncio.shield(task)

    def close(self) -> None:
        self._closing.set_result(None)
        self._thread.join()

    async def _run(self, connection: Connection) -> None:
        try:
            async with open_session(connection) as (client, _):
                await (subscription := Subscription(client)).create()
                self._opened.set_result((asyncio.get_running_loop(), subscription))
                await asyncio.wrap_future(self._closing)
        except Exception as error:
            self.has_failed = True
            with suppress(InvalidStateError):
                self._opened.set_exception(error)


@contextmanager
def join_session(connection: Connection, tag_count: int) -> Iterator[SharedSession]:
    """Yield an open session for a unit with `tag_count` tags. Any link failure becomes an `InputError`.

    A `SubscriptionFullError` lowers the number of tags that this server's sessions share, so a retry finds room.
    """
    security = connection.config.model_dump_json(include={"user", "unencrypted", "certificate", "fingerprint"})
    key = connection.workspace.directory, connection.url, security, connection.password
    with _lock:
        session, tag_limit = _joinable_sessions.get(key), _tag_limits.get(key, MAX_SHARED_TAGS)
        if session is None or session.has_failed or session.tag_count + tag_count > tag_limit:
            session = _joinable_sessions[key] = SharedSession(connection)
        session.tag_count += tag_count
    try:
        with convert_link_errors(connection, is_connected=True):
            yield session
    except SubscriptionFullError as error:
        _tag_limits[key] = min(error.item_count, tag_limit)
        raise
    finally:
        with _lock:
            session.tag_count -= tag_count
            is_unused = not session.tag_count
            if is_unused and _joinable_sessions.get(key) is session:
                del _joinable_sessions[key]
        if is_unused:
            session.close()
