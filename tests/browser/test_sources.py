import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from plantmap.app.plant.runtime.demos import BUNDLED_DATA_DIRECTORY
from plantmap.app.plant.sources.config import SourceSetup
from plantmap.app.plant.sources.setup import add_unit, change_source
from plantmap.app.plant.sources.vault import Vault
from plantmap.app.plant.storage.backup import create_backup
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.simulators.reactor import Reactor
from testkit.servers import PASSWORD, USER, OpcUaServer
from tests.support.plant_fixtures import wait_until

pytestmark = pytest.mark.slow


def test_an_engineer_connects_maps_pauses_and_removes_a_unit(start_server, page, tmp_path, request):
    workspace = Workspace(tmp_path / "workspace")
    add_unit(workspace, "one", BUNDLED_DATA_DIRECTORY / "reactor.plantmap", SourceSetup("http"), "a test")
    opcua = OpcUaServer(tmp_path / "opcua")
    request.addfinalizer(opcua.kill)
    names = ["FI-7" if tag == "QC" else tag for tag in Reactor.tags]
    opcua.start(dict(zip(names, Reactor.record(1, 0).values[0].tolist(), strict=True)), secure=True)
    page.goto(f"{start_server().url}/sources")
    expect(page.locator("body")).to_contain_text("replaces no alarm or trip")

    page.click("#source-kind")
    page.get_by_role("option", name="OPC UA server").click()
    page.fill("#source-address", opcua.address.replace("//", f"//{USER}:{PASSWORD}@"))
    page.click("#test-source")
    expect(page.locator("#source-outcome")).to_contain_text("unconfirmed certificate")
    expect(page.locator("#source-address")).to_have_css("-webkit-text-security", "disc")
    page.click("#trust-certificate")
    expect(page.locator("#source-fingerprint")).not_to_have_value("")
    page.click("#test-source")
    expect(page.locator("#source-outcome")).to_contain_text("Encrypted")
    expect(page.locator("#map-summary")).to_contain_text("9 of 10")
    for dropdown, option in (("#map-tag", "QC"), ("#map-found", "Plant/FI-7")):
        page.click(dropdown)
        page.get_by_role("option", name=option, exact=True).click()
    page.click("#save-source")  # Without a click on Map.
    expect(page.locator("#map-summary")).to_contain_text("10 of 10")
    expect(page.locator("#source-address")).to_have_value(opcua.address)
    expect(page.locator("#source-status")).to_contain_text("Receiving data")
    assert workspace.units.get("one").config["tags"] == {"QC": "Plant/FI-7"}

    opcua.kill()
    expect(page.locator("#source-status")).to_contain_text("cannot be reached")
    expect(page.locator("#accept-certificate")).to_be_hidden()
    Vault(workspace).get_certificate_path(f"127.0.0.1:{opcua.port}", "refused").write_bytes(b"renewed")
    page.click("#accept-certificate")
    expect(page.locator("#accept-certificate")).to_be_hidden()
    assert "Pinned a new certificate" in workspace.audit.list_latest(1)[0]["action"]
    assert PASSWORD not in page.content()
    page.click("#pause-unit")
    expect(page.locator("#source-status")).to_contain_text("Paused")
    page.click("#ask-remove")
    page.click("#remove-unit")
    expect(page.locator("#remove-problem")).to_contain_text("to confirm")
    page.fill("#remove-name", "one")
    page.click("#remove-unit")
    page.wait_for_url("**/overview")
    assert workspace.units.list_names() == []


def test_an_engineer_resumes_a_restored_copy_and_imports_a_period_of_a_table(start_server, page, tmp_path):
    frame = Reactor.record(50, 0).to_frame().assign(time=[1_700_000_000_000 + 600 * row for row in range(50)])
    with closing(sqlite3.connect(tmp_path / "plant.db")) as connection:
        frame.to_sql("log", connection, index=False)
    add_unit(
        Workspace(tmp_path / "original"),
        "one",
        BUNDLED_DATA_DIRECTORY / "reactor.plantmap",
        SourceSetup("http"),
        "a test",
    )
    create_backup(tmp_path / "original", tmp_path / "workspace")
    page.goto(f"{start_server().url}/sources")
    expect(page.locator("#source-status")).to_contain_text("restored copy")
    page.click("#resume-copy")
    expect(page.locator("#source-status")).to_contain_text("Waiting for the first sample")

    page.click("#source-kind")
    page.get_by_role("option", name="SQL database").click()
    fields = {"source-address": f"sqlite:///{tmp_path}/plant.db", "source-table": "log", "source-time_column": "time"}
    for field, text in (fields | {"import-start": "2023-11-13", "import-end": "2023-11-17"}).items():
        page.fill(f"#{field}", text)
    page.press("#import-end", "Enter")
    expect(page.locator("#import-outcome")).to_contain_text("is on the Data page")
    workspace = Workspace(tmp_path / "workspace")
    assert len(workspace.uploads.list_all()[0].read_history()) == 50
    page.press("#source-table", "Enter")
    expect(page.locator("#source-outcome")).to_contain_text("Saved")
    wait_until(lambda: len(workspace.scores.read_first(workspace.units.get("one"), 100)) == 50)

    change_source(workspace, workspace.units.get("one"), SourceSetup("http"), "another user")
    page.fill("#source-time_zone", "UTC")
    page.click("#save-source")
    expect(page.locator("#source-outcome")).to_contain_text("Another user changed")
