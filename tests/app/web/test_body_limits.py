import json
import socket
import threading
from http.client import HTTPResponse
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from waitress import wasyncore

from plantmap.app.web.framework.http_server import create_server
from tests.support.plant_fixtures import add_unit

pytestmark = pytest.mark.slow
SAMPLES, CALLBACK = "/api/units/one/samples", "/_dash-update-component"


@pytest.fixture
def port(app, workspace, reactor_model):
    add_unit(workspace, "one", reactor_model, "http")
    server = create_server(app, "127.0.0.1", 0)
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    yield int(server.effective_port)
    server.task_dispatcher.shutdown()
    server.trigger.pull_trigger(lambda: wasyncore.close_all(server._map))
    thread.join(10)


def send_start_of_request(port, path, header, body=b""):
    """Return the status and the error of the answer to a request whose body is never finished."""
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nContent-Type: application/json\r\n{header}\r\n\r\n"
        connection.sendall(head.encode() + body)
        (response := HTTPResponse(connection)).begin()
        return response.status, json.load(response)["error"]


@pytest.mark.parametrize(("path", "limit"), [(SAMPLES, "32 MB"), (CALLBACK, "16 MB"), ("/sign-in", "64 kB")])
@pytest.mark.parametrize("expect", ["", "\r\nExpect: 100-continue"])
def test_a_body_over_the_limit_is_refused_before_it_is_sent(port, path, limit, expect):
    status, error = send_start_of_request(port, path, f"Content-Length: {10**9}{expect}")
    assert (status, limit in error) == (413, True)


@pytest.mark.parametrize(("path", "status"), [(SAMPLES, 401), (CALLBACK, 403), ("/api/uploads", 401)])
def test_a_caller_without_credentials_is_refused_before_the_body_is_sent(port, workspace, path, status):
    workspace.users.add("ann", "engineer", "a long enough password", "a test")
    assert send_start_of_request(port, path, f"Content-Length: {10**7}")[0] == status
    assert send_start_of_request(port, path, "Transfer-Encoding: chunked", b"f0000\r\n" + b" " * 10**5)[0] == status


def test_a_client_that_sends_its_whole_body_still_gets_the_answer(port):
    def post_spaces(size):
        headers = {"Content-Type": "application/json"}
        return urlopen(Request(f"http://127.0.0.1:{port}{SAMPLES}", b"[" + b" " * size + b"]", headers), timeout=30)

    assert post_spaces(2**20).status == 200
    with pytest.raises(HTTPError, match="413"):
        post_spaces(33 * 2**20)
