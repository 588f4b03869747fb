import pytest

from plantmap.app.plant.notifications.delivery import MessageSender
from plantmap.app.plant.notifications.routes import add_route, remove_route
from plantmap.app.plant.notifications.webhook import Webhook, get_webhook, set_webhook
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.runtime.status import get_plant_error
from plantmap.app.plant.sources.config import SourceSetup
from plantmap.app.plant.sources.setup import change_source, resume_restored_copy
from plantmap.app.plant.sources.vault import Vault
from plantmap.app.plant.storage.backup import create_backup
from plantmap.app.plant.storage.outbox import WEBHOOK_ROUTE_ID
from plantmap.app.plant.storage.workspace import Workspace
from tests.support.plant_fixtures import add_unit, store_alarm_event

WEBHOOK = Webhook("http://127.0.0.1/private-path", "private-signing-key")


@pytest.fixture
def live_unit(workspace, reactor_model, monkeypatch):
    monkeypatch.setattr("plantmap.app.plant.runtime.plant.LOW_DISK_BYTES", 0)
    workspace.database.fetch_all("PRAGMA secure_delete = OFF")  # as in most builds, so replaced values stay in the page
    set_webhook(workspace, "http://127.0.0.1/" + "private-replaced" * 20)
    workspace.settings.set("dashboard_url", "http://127.0.0.1")
    set_webhook(workspace, WEBHOOK.url, WEBHOOK.secret)
    add_route(workspace, "Shift", "json://user:private-route@127.0.0.1", [], "low", includes_cleared=False)
    return add_unit(workspace, "real", reactor_model, "http")


def test_a_default_backup_contains_no_secret(workspace, live_unit, tmp_path):
    change_source(workspace, live_unit, SourceSetup("opc.tcp://user:private-source@127.0.0.1"), "a test")
    for path in ("secret.key", "secrets/opcua-client.pem"):
        (workspace.directory / path).write_text("private-key")
    token = workspace.tokens.add("historian", "sender", "a test")
    create_backup(workspace.directory, tmp_path / "copy")
    content = b"".join(file.read_bytes() for file in (tmp_path / "copy").rglob("*") if file.is_file())
    assert (content.count(b"private-"), content.count(token.encode())) == (0, 0)
    assert Workspace(tmp_path / "copy").settings.get("dashboard_url") == "http://127.0.0.1"
    create_backup(workspace.directory, tmp_path / "all", with_secrets=True)
    assert get_webhook(Workspace(tmp_path / "all")) == WEBHOOK


def test_a_default_backup_keeps_the_pinned_certificates(workspace, tmp_path):
    Vault(workspace).get_certificate_path("127.0.0.1:4840", "first_seen").write_bytes(b"pinned")
    create_backup(workspace.directory, tmp_path / "copy")
    pinned_file = Vault(Workspace(tmp_path / "copy")).get_certificate_path("127.0.0.1:4840", "first_seen")
    assert pinned_file.read_bytes() == b"pinned"


def test_destinations_without_their_secrets_are_reported_and_their_messages_wait(workspace, live_unit, tmp_path):
    assert get_plant_error(Plant(workspace)) is None
    create_backup(workspace.directory, tmp_path / "copy")
    plant = Plant(copy := Workspace(tmp_path / "copy"))
    assert "Webhook and Shift: this is a restored copy" in get_plant_error(plant)
    resume_restored_copy(copy, "a test")
    assert get_plant_error(plant).startswith("Alarms are not sent to Webhook and Shift")
    store_alarm_event(copy, live_unit, "raised")
    assert not MessageSender(copy).send_due_messages()
    set_webhook(copy, WEBHOOK.url)
    assert len(copy.outbox.list_due(WEBHOOK_ROUTE_ID, 9)) == 1
    assert get_plant_error(plant).startswith("Alarms are not sent to Shift")
    remove_route(copy, *copy.notification_routes.list_all())
    assert get_plant_error(plant) is None
