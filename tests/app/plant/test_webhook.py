import hashlib
import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from plantmap.app.plant.alarms import responses
from plantmap.app.plant.notifications.delivery import MessageSender
from plantmap.app.plant.notifications.webhook import set_webhook
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.storage.outbox import WEBHOOK_ROUTE_ID
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError
from tests.support.plant_fixtures import add_unit, store_alarm_event, wait_until

pytestmark = pytest.mark.slow


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append((self.rfile.read(int(self.headers["Content-Length"])), self.headers))
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(workspace):
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.received, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        set_webhook(workspace, f"http://127.0.0.1:{server.server_port}/hook/private-path", "a secret")
        yield server
        server.shutdown()


@pytest.fixture
def live_unit(workspace, reactor_model):
    return add_unit(workspace, "real", reactor_model, "http")


def list_events(receiver):
    return [json.loads(body)["event"] for body, _ in receiver.received]


@pytest.mark.parametrize("status", [500, 307])
def test_messages_are_signed_and_retried_in_order_after_a_restart(workspace, live_unit, receiver, status):
    receiver.status = status
    store_alarm_event(workspace, live_unit, "raised")
    store_alarm_event(workspace, live_unit, "cleared")
    assert not MessageSender(workspace).send_due_messages()
    assert workspace.outbox.get_backlog(WEBHOOK_ROUTE_ID) == (2, f"It answered with status {status}.")

    receiver.status = 204
    workspace.outbox.reset_retry_times(WEBHOOK_ROUTE_ID)
    with Plant(Workspace(workspace.directory)).run_loops():
        wait_until(lambda: workspace.outbox.get_backlog(WEBHOOK_ROUTE_ID) == (0, None))
    assert list_events(receiver) == ["raised", "raised", "cleared"]
    body, headers = receiver.received[1]
    assert body == receiver.received[0][0]
    assert json.loads(body).items() >= {"unit": "real", "state": "leak", "tags": ["A", "B"]}.items()
    assert headers["X-Plantmap-Signature"] == "sha256=" + hmac.new(b"a secret", body, hashlib.sha256).hexdigest()


@pytest.mark.parametrize("source", ["demo", "replay", None])
def test_simulated_and_replayed_units_queue_no_message(workspace, reactor_model, receiver, source):
    store_alarm_event(
        workspace, add_unit(workspace, "unreal", reactor_model, source, {"simulator": "reactor"}), "raised"
    )
    assert workspace.outbox.get_backlog(WEBHOOK_ROUTE_ID) == (0, None)


def test_a_shelved_recurrence_is_not_sent(workspace, live_unit, receiver):
    responses.shelve_alarm(
        workspace, store_alarm_event(workspace, live_unit, "raised").id, "someone", time.time() + 3600
    )
    for change in ("cleared", "raised", "cleared"):
        store_alarm_event(workspace, live_unit, change)
    while MessageSender(workspace).send_due_messages():
        pass
    assert list_events(receiver) == ["raised", "cleared"]


def test_an_expired_message_is_journalled_without_the_url(workspace, live_unit, receiver):
    receiver.shutdown()
    receiver.server_close()
    alarm = store_alarm_event(workspace, live_unit, "raised")
    workspace.database.write("UPDATE outbox SET content = json_set(content, '$.recorded_at', 0)")
    MessageSender(workspace).send_due_messages()
    assert workspace.outbox.get_backlog(WEBHOOK_ROUTE_ID) == (0, None)
    assert workspace.journal.list_for_alarm(alarm.id)[-1]["text"] == "Webhook, tried for a day. It cannot be reached."


@pytest.mark.parametrize("url", ["localhost/hook", "ftp://localhost/hook", "http://"])
def test_an_invalid_url_is_refused(workspace, url):
    with pytest.raises(InputError, match="http"):
        set_webhook(workspace, url)
