import pytest
from playwright.sync_api import expect

from tests.support.mailbox import mailbox  # noqa: F401

pytestmark = pytest.mark.slow


def test_an_engineer_adds_tests_and_removes_a_route(server, page, mailbox):  # noqa: F811
    page.goto(f"{server.url}/alarms")
    expect(page.locator(":has(> #delivery-status)")).to_have_css("order", "-1")  # above the alarms
    page.get_by_text("Notifications", exact=True).click()
    page.fill("#route-name", "Shift leader")
    page.fill("#route-url", mailbox.url)
    page.keyboard.press("Enter")
    expect(page.locator("#routes")).to_contain_text("Shift leader: E-Mail, medium priority and above, all units")
    expect(page.locator("#route-url")).to_have_value("")
    page.locator("#routes").get_by_role("button", name="Send a test").click()
    expect(page.locator("#route-result")).to_have_text("E-Mail accepted the test message.")
    assert mailbox.read_texts()[0].split() == f"A test message from Plantmap {server.url}".split()
    page.locator("#routes").get_by_role("button", name="Remove").click()
    page.click("#route-removal-confirm")
    expect(page.locator("#routes")).to_have_text("No notifications are sent yet.")
