import re

import pytest
from playwright.sync_api import expect

from plantmap.app.plant.alarms import responses
from plantmap.core.alarms import AlarmRules
from tests.browser.gestures import add_latency, select_dropdown_option
from tests.support.hourly_unit import score_frame, send_frame, simulate_steps, train_hourly_model
from tests.support.plant_fixtures import add_unit, store_alarm_event

pytestmark = pytest.mark.slow

CALLBACK_URL = re.compile("_dash-update-component")
BLOCKED_HEADER = "x-blocked"
PHONE = {"width": 390, "height": 844}


@pytest.fixture
def unit(workspace):
    return add_unit(workspace, "one", train_hourly_model(), "http")


def open_page(page, title):
    page.locator("nav").get_by_text(title).click()


def test_accepting_a_shift_survives_a_kill_and_can_be_undone(workspace, unit, start_server, open_screen):
    rows = simulate_steps(400, ("TI-101", 6, 100))
    score_frame(workspace, unit, rows[:220])
    responses.acknowledge_alarm(workspace, workspace.alarms.list_history(unit, kind="process")[0].id, "ana")
    server, page = start_server(), open_screen()
    page.goto(f"{server.url}/overview")
    expect(page.locator("#overview-summary")).to_have_text("1 unit: 1 shifted")
    page.locator(".tile").click()
    expect(page.locator("#banner-sentence")).to_contain_text(re.compile(r"TI-101 \+[56]\S* °C"))
    expect(page.locator("#banner-alarms")).to_contain_text("Drift advisory")
    expect(page.locator("#alarm-count")).to_have_count(0)  # the element that sounds the beep
    page.locator("#accept-shift button").dblclick()
    expect(page.locator("#toast")).to_contain_text("accepted")
    page.close()
    server.stop(crash=True)

    server.start()
    send_frame(workspace, unit, rows[220:240])
    page = open_screen()
    page.goto(server.url)
    expect(page.locator("#banner-state")).to_have_text("Normal")
    open_page(page, "Alarms")
    page.locator("#baseline").get_by_role("button", name="Undo").click()
    expect(page.locator("#baseline-change")).to_contain_text("undid the change to TI-101")
    send_frame(workspace, unit, rows[240:260])
    expect(page.locator("#header-status")).to_contain_text("Shifted")
    select_dropdown_option(page, "#relearn-tags", "TI-101")
    page.keyboard.press("Escape")
    page.click("#relearn")
    expect(page.locator("#baseline-change")).to_contain_text("reported maintenance on TI-101")
    send_frame(workspace, unit, rows[260:300])
    expect(page.locator("#header-status")).to_contain_text("Normal")
    assert [change.action for change in workspace.baseline_changes.list_for_unit(unit)] == ["accept", "undo", "relearn"]


def test_a_second_fault_under_a_standing_alarm_is_its_own_case(workspace, unit, start_server, page):
    rows = simulate_steps(152, ("TI-101", 6, 100), ("TI-105", 6, 145))
    score_frame(workspace, unit, rows[:145])
    server = start_server()
    page.goto(server.url)
    page.locator("#acknowledge button").click()
    expect(page.locator("#banner-alarms")).to_contain_text("acknowledged by")
    open_page(page, "Alarms")
    page.press("#shelve-until", "Enter")
    expect(page.locator("#shelves")).to_contain_text("TI-101")
    page.fill("#comment", "Half a thought")

    send_frame(workspace, unit, rows[145:])
    row = page.locator("#open-alarms tr", has_text="unacknowledged")
    expect(row).to_contain_text("TI-105")
    expect(page.locator("#alarm-count")).to_have_text("!!! 1")
    expect(page.locator("#chosen-facts")).to_contain_text("Suspects: TI-101")
    row.locator(".alarm-link").click()
    expect(page.locator("#chosen-facts")).to_contain_text("Suspects: TI-105")
    expect(page.locator("#comment")).to_have_value("")
    page.get_by_label("Owner").fill("Instrument shop")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Real").click()
    expect(page.locator("#teach-alarm")).to_be_visible()
    page.go_back()
    expect(page.locator("#chosen-facts")).to_contain_text("Suspects: TI-105")  # now the most pressing
    expect(page.locator("#comment")).to_have_value("")
    page.locator("#shelves .alarm-link").click()
    expect(page.locator("#comment")).to_have_value("Half a thought")
    page.reload()
    expect(page.locator("#chosen-facts")).to_contain_text("Suspects: TI-101")
    expect(page.locator("#journal")).to_contain_text("2023-11-")  # the samples' date
    page.locator("#shelves").get_by_role("button", name="Lift").click()
    expect(page.locator("#shelves")).to_be_hidden()
    second, first = workspace.alarms.list_active(unit)
    assert (second.owner, second.verdict, first.verdict) == ("Instrument shop", "real", None)

    page.get_by_text("Rules for one").click()
    page.get_by_label("Off-delay").fill("9")
    page.keyboard.press("Enter")
    expect(page.locator("#rules-result")).to_contain_text("Saved")
    assert workspace.alarm_settings.get_rules(unit) == AlarmRules(off_delay=9)

    page.set_viewport_size(PHONE)
    for path, selector in (("/alarms", "#open-card"), ("/overview", ".tile"), ("/live", "#banner")):
        page.goto(server.url + path)
        expect(page.locator(selector)).to_contain_text("TI-105")
        assert page.locator(selector).evaluate("element => element.scrollWidth <= element.clientWidth")
        assert page.locator(selector).bounding_box()["width"] < PHONE["width"]


def test_acknowledge_applies_only_to_the_alarms_on_screen(workspace, unit, start_server, page):
    score_frame(workspace, unit, simulate_steps(20))
    for key in range(5):
        store_alarm_event(workspace, unit, "raised", f"fault {key}", key=key, priority="medium")
    add_latency(page, 150)
    page.goto(start_server().url)
    button = page.locator("#acknowledge button")
    expect(button).to_be_visible()
    with page.expect_response(lambda response: BLOCKED_HEADER in response.headers):
        page.route(CALLBACK_URL, block_banner_poll)
    store_alarm_event(workspace, unit, "updated", "fault 3", key=3, priority="high")
    store_alarm_event(workspace, unit, "raised", "fault 5", key=5)
    with page.expect_response(lambda response: "idempotencyKey" in (response.request.post_data or "")):
        button.dblclick()
    page.unroute(CALLBACK_URL)
    expect(page.locator("#alarm-count")).to_have_text("!!! 5")
    expect(page.locator("#banner-alarms")).to_contain_text("Fault 5")
    assert [alarm.state for alarm in workspace.alarms.list_active(unit) if alarm.acknowledged] == ["fault 4"]


def block_banner_poll(route):
    if "banner-poller" in str(route.request.post_data_json["inputs"]):
        route.fulfill(status=204, headers={BLOCKED_HEADER: "1"})
    else:
        route.fallback()


def test_a_crowded_shift_report_prints_on_one_page(workspace, start_server, page):
    unit = workspace.units.add("<b>" + "long name " * 5)
    for number in range(60):
        alarm = store_alarm_event(workspace, unit, "raised", f"fault {number}")
        responses.add_comment(workspace, alarm.id, "ana", "word " * 300)
        if number % 2:
            responses.shelve_alarm(workspace, alarm.id, "ana", alarm.recorded_at + 3600)
        store_alarm_event(workspace, unit, "cleared", f"fault {number}")
    workspace.database.write("UPDATE alarms SET raised = CAST(recorded_at * 1e6 AS INTEGER), cleared = began")
    page.goto(f"{start_server().url}/shift-report")
    for text in ("Still open (30)", "Closed (30)", "20 more", unit.name):
        expect(page.locator("body")).to_contain_text(text)
    for paper in ("A4", "Letter"):
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1


def test_the_banner_shows_all_of_its_text_beside_an_alarm(workspace, unit, start_server, page):
    rows = simulate_steps(145, ("TI-101", 6, 100))
    rows.iloc[120:, -2:] = float("nan")
    score_frame(workspace, unit, rows)
    workspace.advice.set(unit, "unknown", "Compare the reading with the local gauge, then call the shift lead. " * 2)
    page.goto(start_server().url)
    expect(page.locator("#banner-advice")).to_contain_text("local gauge")
    find_clipped = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1 || e.scrollHeight > e.clientHeight + 1)"
    assert page.locator("#banner, #banner .headline, #banner p").evaluate_all(f"{find_clipped}.map(e => e.id)") == []
    assert page.evaluate("() => page.scrollHeight <= page.clientHeight")
