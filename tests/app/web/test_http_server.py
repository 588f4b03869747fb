import socket
import tempfile
import threading
from urllib.request import urlopen

import flask
import pytest

from plantmap.app.web.framework.http_server import create_server
from plantmap.core.common.errors import InputError


@pytest.mark.slow
def test_a_large_script_is_served_without_a_temporary_file(monkeypatch):
    """There is none to be had on a full disk."""
    monkeypatch.delattr(tempfile, "TemporaryFile")
    app = flask.Flask(__name__)
    app.add_url_rule("/", "script", lambda: "x" * 6_000_000)
    server = create_server(app, "127.0.0.1", 0)
    loop = threading.Thread(target=server.run, daemon=True)
    loop.start()
    try:
        with urlopen(f"http://127.0.0.1:{server.effective_port}", timeout=30) as answer:
            assert len(answer.read()) == 6_000_000
    finally:
        server.task_dispatcher.shutdown()
        server.trigger.pull_trigger(server.close)
        loop.join(30)


def test_a_port_that_is_taken_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="Cannot listen"):
        create_server(flask.Flask(__name__), *taken.getsockname())
