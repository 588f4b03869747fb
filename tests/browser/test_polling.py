"""A page that polls without a reload: its memory, its error states, and an Overview of many units."""

import pytest
from playwright.sync_api import expect

from plantmap.app.plant.storage.workspace import Workspace

pytestmark = pytest.mark.slow

DASH_STATE = "dash_stores[0].getState()"
RECORD_FIRST_RENDER = """new MutationObserver(() => {
    const selectors = ["#banner-state", "#unit-picker", "#timeline .dash-slider-container"];
    if (document.getElementById("shell")) window.firstRender ??= selectors.map(each => !!document.querySelector(each));
}).observe(document, { childList: true, subtree: true })"""


def test_live_opens_whole_and_a_failing_panel_is_covered_and_the_logs_do_not_grow(server, page, console_errors):
    page.add_init_script(RECORD_FIRST_RENDER)
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(f"{server.url}/live")
    expect(page.locator("#banner-state")).to_be_visible()
    assert page.evaluate("firstRender") == [True] * 3
    assert [url for url in requested_urls if url.endswith(("_dash-layout", "_dash-dependencies"))] == []
    assert "[native code]" in page.evaluate("() => fetch.toString()")
    workspace = Workspace(server.directory)
    workspace.units.remove(workspace.units.get("reactor"))
    expect(page.locator("#banner-poller")).to_have_attribute("data-silent", "")
    expect(page.locator("#notice")).to_contain_text("reactor")
    expect(page.locator("#offline")).to_be_hidden()
    for log in ("history.past", "error.backEnd"):
        # If the first wait times out, Dash no longer fills this log, and assets/dash_log_patch.js need not empty it.
        page.wait_for_function(f"() => {DASH_STATE}.{log}.length > 0")
        page.wait_for_function(f"() => {DASH_STATE}.{log}.length === 0")
    page.close()
    console_errors.clear()


def test_overview_updates_one_of_many_tiles_in_place(start_server, page, workspace):
    units = [workspace.units.add(f"unit {number:03}", "http") for number in range(120)]
    page.goto(start_server().url)
    tiles = page.locator(".tile")
    expect(tiles).to_have_count(120)
    first_tile = tiles.first.element_handle()
    workspace.units.set_paused(units[-1], True)
    expect(tiles.last).to_contain_text("Paused")
    assert first_tile.evaluate("tile => tile.isConnected")
    tiles.nth(5).click()
    expect(page.locator("#unit-picker")).to_contain_text("unit 005")
