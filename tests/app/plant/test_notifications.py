"""Notification routes, against SMTP and HTTPS receivers on loopback."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from apprise.plugins import pagerduty, slack

from plantmap.app.plant.notifications import watchdog
from plantmap.app.plant.notifications.delivery import MessageSender
from plantmap.app.plant.notifications.routes import RouteDestination, add_route, remove_route, set_dashboard_url
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.storage.backup import create_backup
from plantmap.app.plant.storage.database import Database
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError
from testkit.servers import create_certificate
from tests.support.plant_fixtures import add_unit, store_alarm_event


class HttpsReceiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.status)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


@pytest.fixture
def https_receiver(tmp_path, monkeypatch):
    """A receiver that also stands in for the fixed hosts of Slack and PagerDuty."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate := create_certificate(tmp_path), tmp_path / "server.key")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", certificate)
    with HTTPServer(("127.0.0.1", 0), HttpsReceiver) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.received, server.status, server.host = [], 200, f"127.0.0.1:{server.server_port}"
        monkeypatch.setattr(slack.NotifySlack, "webhook_url", f"https://{server.host}")
        monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", f"https://{server.host}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def live_unit(workspace, reactor_model):
    set_dashboard_url(workspace, "https://plantmap.example/")
    return add_unit(workspace, "real", reactor_model, "http")


def add_shift_route(workspace, url, unit_ids=(), min_priority="low", includes_cleared=False):
    add_route(workspace, "shift", url, unit_ids, min_priority, includes_cleared=includes_cleared)
    return workspace.notification_routes.list_all()[-1]


def test_an_email_has_the_diagnosis_and_a_link(workspace, live_unit, mailbox):
    add_shift_route(workspace, mailbox.url)
    alarm = store_alarm_event(workspace, live_unit, "raised", "<b>leak</b>")
    assert MessageSender(workspace).send_due_messages()
    assert mailbox[0]["Subject"] == f"Plantmap alarm {alarm.id} on real"
    (text,) = mailbox.read_texts()
    assert "real: <b>leak</b> (high priority), alarm raised" in text and "Tags: A and B." in text
    assert f"https://plantmap.example/alarms?unit=real&alarm={alarm.id}" in text
    assert not [
        part for part in mailbox[0].walk() if part.get_content_subtype() == "html" and "<b>" in part.get_content()
    ]


def test_routes_filter_by_unit_priority_and_change(workspace, live_unit, reactor_model, mailbox):
    route = add_shift_route(workspace, mailbox.url, [live_unit.id], "high")
    store_alarm_event(workspace, add_unit(workspace, "other", reactor_model, "http"), "raised")
    for change, priority in [("raised", "low"), ("updated", "high"), ("updated", "high"), ("cleared", "high")]:
        store_alarm_event(workspace, live_unit, change, priority=priority)
    entries = [message.entry for message in workspace.outbox.list_due(route.id, 10)]
    assert [(entry.unit, entry.change, entry.priority) for entry in entries] == [("real", "updated", "high")]


def test_a_flood_is_grouped_after_its_first_alarm(workspace, live_unit, reactor_model, mailbox, monkeypatch):
    route, sender = add_shift_route(workspace, mailbox.url), MessageSender(workspace)
    for number in range(9):
        store_alarm_event(workspace, add_unit(workspace, f"unit {number}", reactor_model, "http"), "raised")
        sender.send_due_messages()
    assert (len(mailbox), workspace.outbox.get_backlog(route.id)) == (1, (8, None))
    MessageSender(Workspace(workspace.directory)).send_due_messages()  # as after a restart
    assert mailbox[1]["Subject"].startswith("8 Plantmap alarms on unit 1, unit 2, unit 3 and 5 more (alarm ")
    assert "and 3 more" in mailbox.read_texts()[1]


def test_a_message_outlives_its_unit(workspace, live_unit, mailbox):
    add_shift_route(workspace, mailbox.url)
    store_alarm_event(workspace, live_unit, "raised")
    workspace.units.remove(live_unit)
    assert MessageSender(workspace).send_due_messages()
    assert "real: leak" in mailbox.read_texts()[0]


def test_a_restored_copy_sends_nothing(workspace, live_unit, mailbox, tmp_path):
    add_shift_route(workspace, mailbox.url)
    create_backup(workspace.directory, tmp_path / "copy", with_secrets=True)
    for served in (Workspace(tmp_path / "copy"), workspace):
        store_alarm_event(served, live_unit, "raised")
        assert MessageSender(served).send_due_messages() == (served is workspace)
    assert len(mailbox) == 1


def test_teams_gets_an_adaptive_card_after_a_retry(workspace, live_unit, https_receiver):
    route = add_shift_route(workspace, f"workflows://{https_receiver.host}/flow/private-signature")
    store_alarm_event(workspace, live_unit, "raised", "<at>everyone</at> [leak](x)")
    https_receiver.status = 500
    assert not MessageSender(workspace).send_due_messages()
    pending_count, failure = workspace.outbox.get_backlog(route.id)
    assert pending_count == 1 and "500" in failure and "private-signature" not in failure
    https_receiver.status = 202
    workspace.outbox.reset_retry_times(route.id)
    assert MessageSender(workspace).send_due_messages()
    card = https_receiver.received[-1]["attachments"][0]["content"]
    assert card["type"] == "AdaptiveCard" and "entities" not in card["msteams"]
    assert "leak" in card["body"][-1]["text"] and "[leak](x)" not in card["body"][-1]["text"]


def test_slack_gets_names_as_text(workspace, live_unit, https_receiver):
    add_shift_route(workspace, "slack://T00000000/B00000000/XXXXXXXXXXXXXXXXXXXXXXXX")
    store_alarm_event(workspace, live_unit, "raised", "<!channel>")
    assert MessageSender(workspace).send_due_messages()
    assert "&lt;!channel&gt;" in https_receiver.received[0]["attachments"][0]["text"]


def test_pagerduty_resolves_the_incident_of_a_cleared_alarm(workspace, live_unit, https_receiver):
    add_shift_route(workspace, "pagerduty://integration@key", includes_cleared=True)
    https_receiver.status = 202
    for change in ("raised", "cleared"):
        store_alarm_event(workspace, live_unit, change)
        assert MessageSender(workspace).send_due_messages()
    trigger, resolve = https_receiver.received
    assert (trigger["event_action"], trigger["payload"]["severity"]) == ("trigger", "critical")
    assert (resolve["event_action"], resolve["dedup_key"]) == ("resolve", trigger["dedup_key"])


def test_a_full_disk_and_the_recovery_are_each_reported_once(workspace, mailbox, monkeypatch):
    add_shift_route(workspace, mailbox.url, min_priority="high")
    for name in ("ON_DELAY_SECONDS", "OFF_DELAY_SECONDS", "RETRY_SECONDS"):
        monkeypatch.setattr(watchdog, name, 0)
    report_changes = watchdog.Watchdog(workspace, Plant(workspace).find_error).report_changes
    for free_bytes in (10**10, 10**8, 10**7, 0, 0, 10**10, 10**10):
        monkeypatch.setattr(Database, "free_bytes", free_bytes)
        report_changes()
    assert [text.split(".")[0] for text in mailbox.read_texts()] == [
        "The disk is nearly full: 100 MB are left",
        "The disk is full",
        "Plantmap is working normally again",
    ]


def test_the_url_stays_out_of_the_database_and_leaves_with_its_route(workspace):
    route = add_shift_route(
        workspace, "mailtos://user:private-password@127.0.0.1?from=a@example.com&to=shift@example.com"
    )
    assert "private-password" not in "".join(workspace.database.connection.iterdump())
    with pytest.raises(InputError, match="already exists"):
        add_shift_route(workspace, "mailto://127.0.0.1?from=a@example.com&to=b@example.com")
    remove_route(workspace, route)
    assert list((workspace.directory / "secrets").iterdir()) == []
    assert "not in this workspace" in RouteDestination(workspace, route).send_notice("test", "")


@pytest.mark.parametrize("url", ["", "shift@example.com", "unknown://user:private-password@127.0.0.1"])
def test_an_invalid_url_is_refused_without_quoting_it(workspace, url, caplog):
    with pytest.raises(InputError, match="one Apprise URL") as error:
        add_shift_route(workspace, url)
    assert "private-password" not in str(error.value) + caplog.text
