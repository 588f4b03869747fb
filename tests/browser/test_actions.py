"""Actions under latency, and from two screens."""

import pytest
from playwright.sync_api import expect

from plantmap.app.plant.runtime.demos import add_demo
from plantmap.app.plant.storage.workspace import Workspace
from tests.browser.gestures import add_latency, select_dropdown_option, sign_in
from tests.support.accounts import PASSWORD

pytestmark = pytest.mark.slow


def double_click(page, selector):
    """Click twice with a pause, in which Dash sends the first request."""
    page.hover(selector)
    for click_count in (1, 2):
        page.mouse.down(click_count=click_count)
        page.mouse.up(click_count=click_count)
        page.wait_for_timeout(200)


def click_twice_while_pending(page, selector):
    for _ in range(2):
        with page.expect_request(lambda request: "add-token.n_clicks" in (request.post_data or "")):
            page.dispatch_event(selector, "click")


@pytest.mark.parametrize(("latency_ms", "repeat_click"), [(0, double_click), (1500, click_twice_while_pending)])
def test_a_repeated_click_acts_once_and_shows_its_result(server, page, latency_ms, repeat_click):
    tokens = Workspace(server.directory).tokens
    tokens.add("first", "sender", "a test")  # the table then grows by less than the button's height
    add_latency(page, latency_ms)
    page.goto(f"{server.url}/people")
    page.fill("#token-name", "historian")
    repeat_click(page, "#add-token")
    assert tokens.find_principal(page.inner_text("#token-result code")).name == "historian (token)"
    expect(page.locator("#audit")).to_contain_text("Made the token historian")
    expect(page.locator("#token-problem")).to_be_empty()

    page.fill("#token-name", "historian")
    page.keyboard.press("Enter")
    expect(page.locator("#token-problem")).to_contain_text("already a token")


def test_saving_only_a_password_keeps_a_demotion_from_another_screen(start_server, open_screen):
    server, screens = start_server("--behind-proxy"), [open_screen(), open_screen()]
    sign_in(screens[0], server, "engineer", path="/people")
    screens[1].goto(f"{server.url}/people")
    for page in screens:
        page.locator("#users tr", has_text="operator").get_by_text("Edit").click()
        expect(page.locator("#user-name")).to_have_value("operator")
    select_dropdown_option(screens[0], "#user-role", "viewer")
    screens[0].click("#save-user")
    expect(screens[0].locator("#toast")).to_contain_text("Saved")
    screens[1].fill("#user-password", f"{PASSWORD} 2")
    screens[1].keyboard.press("Enter")
    expect(screens[1].locator("#toast")).to_contain_text("Saved")
    assert Workspace(server.directory).users.verify_password("operator", f"{PASSWORD} 2")["role"] == "viewer"


def test_simulator_controls_follow_another_screen(workspace, start_server, open_screen):
    add_demo(workspace, "reactor")
    workspace.units.set_paused(workspace.units.get("reactor"), True)  # so that no plot is redrawn
    server, first, second = start_server(), open_screen(), open_screen()
    add_latency(second, 300)
    for page in (first, second):
        page.goto(f"{server.url}/live")
        expect(page.locator("#fault")).to_contain_text("Inject a fault")
    select_dropdown_option(first, "#fault", "fouling")
    expect(second.locator("#fault")).to_contain_text("fouling")
    second.click("#clear-fault")
    expect(first.locator("#fault")).to_contain_text("Inject a fault")
    select_dropdown_option(second, "#speed", "1 sample/s")
    expect(first.locator("#speed")).to_contain_text("1 sample/s")
    assert [entry["action"] for entry in Workspace(server.directory).audit.list_latest(9)] == [
        "Set the speed to 1 samples/s",
        "Cleared the simulated fault",
        "Injected the simulated fault fouling",
    ]
