"""Runs an action once per idempotency key. assets/idempotency.js gives a repeated click the key of the first."""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import lru_cache

import flask
from flask.typing import ResponseReturnValue

MAX_STORED_RESPONSES = 64


@dataclass
class _StoredResponse:
    lock: threading.Lock = field(default_factory=threading.Lock)
    body: bytes | None = None
    status: int = 200


def make_idempotent(
    dispatch: Callable[[], ResponseReturnValue], callback_ids: Collection[str]
) -> Callable[[], ResponseReturnValue]:
    """Wrap Dash's view `dispatch`, so that a repeated request for one of `callback_ids` gets the first's response.

    The repeat cannot simply be refused, because Dash discards the response to every request but the latest.
    A request that raises an exception stores nothing.
    """
    cache_lock = threading.Lock()  # lru_cache alone would create two entries for concurrent misses

    @lru_cache(MAX_STORED_RESPONSES)
    def get_stored_response(callback_id: str, key: str) -> _StoredResponse:
        return _StoredResponse()

    def dispatch_once() -> ResponseReturnValue:
        payload = flask.request.get_json()
        callback_id, key = payload["output"], payload.get("idempotencyKey")
        if callback_id not in callback_ids or not isinstance(key, str):
            return dispatch()
        with cache_lock:
            stored = get_stored_response(callback_id, key)
        with stored.lock:
            if stored.body is None:
                response = flask.make_response(dispatch())
                stored.body, stored.status = response.get_data(), response.status_code
        return flask.Response(stored.body, stored.status, mimetype="application/json")

    return dispatch_once
