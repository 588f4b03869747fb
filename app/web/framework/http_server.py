"""The waitress server that serves the app."""

import logging
import socket
import sys
import time
from typing import Any

import flask
import waitress
from waitress.task import WSGITask

from plantmap.app.plant.common.time_slices import run_in_time_slice
from plantmap.app.web.framework.early_refusal import create_channel_class
from plantmap.core.common.errors import InputError

# `select`, which Windows lacks an alternative to, takes at most 512 sockets.
CONNECTION_LIMIT = 400 if sys.platform == "win32" else 2000
SECONDS_PER_CONNECTION = 100e-6
MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.003, 0.04


class _FlushingTask(WSGITask):
    """Sends the end of its response itself, which would otherwise wait for the next pass of the main loop."""

    def service(self) -> None:
        with run_in_time_slice():
            super().service()

    def finish(self) -> None:
        super().finish()
        channel: Any = self.channel
        channel._flush_exception(channel._flush_some_if_lockable, do_close=False)


def create_server(app: flask.Flask, host: str, port: int, *, behind_proxy: bool = False) -> Any:
    """Return a waitress server for `app` that listens on `host` and `port`. `behind_proxy` implies HTTPS."""
    try:  # on Windows, waitress's own socket would silently share a port that is taken
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", "there is no such address")).partition(" (while")[0]
        raise InputError(f"Cannot listen on {host}, port {port}: {reason}. Check --host and --port.") from error
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a short task queue is normal
    server = waitress.create_server(
        app,
        sockets=[listener],
        url_scheme="https" if behind_proxy else "http",
        threads=64,  # a sender's request holds one until its group is committed
        connection_limit=CONNECTION_LIMIT,
        asyncore_use_poll=True,  # `select` fails once the process has 1,024 files open
        recv_bytes=2**20,  # small reads make a large upload costly
        outbuf_overflow=2**25,  # scripts must not go through a temporary file, or a full disk breaks the page
        max_request_body_size=sys.maxsize,  # the channel class applies the limits
        clear_untrusted_proxy_headers=False,  # `reject_proxied_request` needs them
    )
    # Send a short response in one write. Otherwise waitress's main loop spins while a worker sends each part.
    server.adj.send_bytes = 18_000

    def get_body_limit(environ: dict[str, Any]) -> int:
        with app.request_context(environ):
            return app.config["GET_BODY_LIMIT"]()

    server.channel_class = create_channel_class(get_body_limit)
    server.channel_class.task_class = _FlushingTask
    return server


def run_server(server: Any) -> None:
    """Run the `server` from `create_server` until Ctrl+C.

    Each pass of waitress's loop visits every open connection. A pause in proportion to their number bounds its share
    of the processor, and lets the next pass take several requests.
    """
    try:
        while True:
            server.asyncore.loop(server.adj.asyncore_loop_timeout, use_poll=True, map=server._map, count=1)
            if (pause := len(server.active_channels) * SECONDS_PER_CONNECTION) > MIN_PAUSE_SECONDS:
                time.sleep(min(pause, MAX_PAUSE_SECONDS))
    except KeyboardInterrupt:
        server.task_dispatcher.shutdown()
