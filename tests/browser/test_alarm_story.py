import pytest
from playwright.sync_api import expect

from plantmap.app.plant.runtime.demos import add_demo
from tests.support.plant_fixtures import add_unit

pytestmark = pytest.mark.slow

COMMENT = "<b>Called</b> the cooling tower"


def test_an_alarm_from_overview_to_journal(start_server, page, workspace, reactor_model, console_errors):
    add_demo(workspace, "reactor")
    workspace.units.set_paused(add_unit(workspace, "<i>idle", reactor_model, "http"), True)
    server = start_server()
    page.goto(server.url)
    tile = page.locator(".tile", has_text="reactor")
    expect(tile).to_contain_text("Normal")
    expect(page.locator(".tile").first).to_contain_text("<i>idle‖ Paused")
    expect(page.locator("#footer")).to_contain_text("advisory")

    workspace.units.set_controls(workspace.units.get("reactor"), fault="coolant too warm", speed=10)
    expect(page.locator(".tile").first).to_contain_text("Worst tag: TCF")
    tile.click()
    expect(page.locator("#banner-alarms")).to_contain_text("Coolant too warm")
    assert page.evaluate("() => page.scrollHeight <= page.clientHeight && document.body.scrollWidth <= innerWidth")
    page.click("#acknowledge button")
    expect(page.locator("#banner-alarms")).to_contain_text("Active, acknowledged by local user")
    expect(page.locator("#alarm-count")).to_have_count(0)

    page.locator("nav").get_by_text("Alarms").click()
    page.locator("#open-alarms").get_by_role("link", name="Coolant too warm").click()
    expect(page.locator("#alarms.has-choice")).to_be_visible()
    page.fill("#comment", COMMENT)
    page.press("#comment", "Enter")
    expect(page.locator("#comments")).to_contain_text(COMMENT)
    page.click("#shelve")
    expect(page.locator("#open-alarms")).to_contain_text("shelved until")
    for event in ("Raised", "Acknowledged", f"Commented: {COMMENT}", "Shelved until"):
        expect(page.locator("#journal")).to_contain_text(event)
    with page.expect_download() as download:
        page.click("#export-alarms")
    assert COMMENT in download.value.path().read_text("utf-8")
    page.click("#sound")
    expect(page.locator("#sound")).to_have_text("Sound: on")

    page.locator("nav").get_by_text("Overview").click()
    expect(tile).to_contain_text("open alarm")
    assert console_errors == []

    server.stop(crash=True)
    expect(page.locator("#offline")).to_be_visible()
    expect(tile).to_be_hidden()
    page.close()
    console_errors.clear()
