"""From an alarm to the tag that moved first, and the address of Trends and of Live's timeline."""

import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from plantmap.core.simulators.reactor import Reactor
from tests.browser.gestures import CHART, add_latency, select_dropdown_option
from tests.support.plant_fixtures import add_unit, send_and_score, store_samples

pytestmark = pytest.mark.slow

TRENDS = "document.querySelector('#trends-chart .js-plotly-plot')"
FAULT_ROW = 300  # the history starts at 23:13:20 in the server's zone, so this row is at 23:16:20
HOLD_TIMELINE_RESPONSE = """() => {
    const read = Response.prototype.json;
    Response.prototype.json = async function () {
        const body = await read.call(this);
        if (body.response?.scrubber && !window.releaseResponse) {
            await new Promise(resolve => window.releaseResponse = resolve);
        }
        return body;
    };
}"""


@pytest.fixture
def server(workspace, reactor_model, start_server):
    readings = Reactor.record(500, 5).values.copy()
    readings[FAULT_ROW:, 0] += 10 * readings[:, 0].std()
    send_and_score(workspace, add_unit(workspace, "one", reactor_model, "http"), readings)
    return start_server()


def get_plot_pixel(page, plot, x_share, y):
    """Return the screen position at `x_share` of the width of the `plot` area, and `y` pixels below its top."""
    return page.evaluate(
        f"""() => {{
            const box = {plot}.getBoundingClientRect(), size = {plot}._fullLayout._size;
            return [box.left + size.l + {x_share} * size.w, box.top + size.t + {y}];
        }}"""
    )


def test_from_an_alarm_to_what_moved_first(page, server):
    page.goto(f"{server.url}/trends?unit=one&span=all&tag={Reactor.tags[3]}")
    caption = page.locator("#trends-caption")
    expect(caption).to_contain_text("2023-11-14 23:13:20 to 2023-11-14 23:18:19")
    expect(page.locator("#trends-heat-map image").first).to_be_visible()
    page.locator("#trends-chart .subplot.xy2 .point").first.click(force=True, delay=200)  # it lies under a drag layer
    expect(page.locator("#first-movers")).to_contain_text(re.compile("Alarm 1.*evidence, not proof"))
    first = page.locator("#first-movers li").first
    expect(first).to_contain_text("CAfrom 2023-11-14 23:16:20")
    first.get_by_role("button").click()
    expect(page.locator("#trends-chart .annotation-text", has_text="CA")).to_be_visible()
    expect(page).to_have_url(re.compile(f"tag=CA&tag={Reactor.tags[3]}"))

    alarm_caption = caption.inner_text()
    page.mouse.move(*get_plot_pixel(page, TRENDS, 0.5, 120))
    page.mouse.down()
    page.mouse.move(*get_plot_pixel(page, TRENDS, 0.8, 120), steps=5)
    page.mouse.up()
    expect(caption).to_contain_text(re.compile(r"^2023-11-14 23:15:4\d to 2023-11-14 23:16:[45]\d"))
    with page.expect_download() as download:
        page.click("#trends-export")
    assert caption.inner_text().endswith(f" {len(pd.read_csv(download.value.path()))} samples")
    expect(page).to_have_url(re.compile("from=2023-11-14T22%3A15"))
    page.go_back()
    expect(caption).to_have_text(alarm_caption)


def test_back_and_reload_keep_the_view_with_latency(page, server, workspace):
    add_latency(page, 300)
    page.goto(f"{server.url}/trends?unit=one")
    caption = page.locator("#trends-caption")
    expect(caption).to_contain_text("23:08:19 to")
    page.get_by_label("From", exact=True).press_sequentially("2023-11-14 23:15")
    page.get_by_label("To", exact=True).press_sequentially("2023-11-14 23:14\n")
    expect(page.locator("#trends-problem")).to_contain_text("must be after From")
    page.get_by_label("To", exact=True).fill("2023-11-14 23:16")
    page.keyboard.press("Enter")
    expect(caption).to_contain_text("23:15:00 to 2023-11-14 23:16:00")
    expect(page).to_have_url(re.compile("from="))
    page.go_back()  # to the address that was rendered last, which Dash alone would ignore
    expect(caption).to_contain_text("23:08:19 to")
    page.go_forward()
    page.reload()
    expect(caption).to_contain_text("23:15:00 to 2023-11-14 23:16:00")

    page.goto(f"{server.url}/live?unit=one&time=2023-11-14T22:15:00Z")
    notice, handle = page.locator("#looking-back"), page.locator("#scrubber [role=slider]")
    expect(notice).to_contain_text("2023-11-14 23:14:59")
    position = int(handle.get_attribute("aria-valuenow"))
    # New samples make the next refresh move the handle. Its response is held until the key has been pressed.
    page.evaluate(HOLD_TIMELINE_RESPONSE)
    store_samples(workspace, workspace.units.get("one"), Reactor.record(20, 6).values, 500)
    page.wait_for_function("() => window.releaseResponse")
    handle.press("ArrowRight")
    page.evaluate("() => releaseResponse()")
    expect(page).to_have_url(re.compile("time=2023-11-14T22%3A15%3A03.8"))  # one step on, in the longer history
    assert int(handle.get_attribute("aria-valuenow")) > position
    select_dropdown_option(page, "#chart-span", "1 hour")
    page.wait_for_function(f"() => {CHART}.layout.xaxis.range[0].startsWith('2023-11-14 22:15:03')")
    expect(page).to_have_url(re.compile("span=1h"))
    page.reload()
    expect(notice).to_contain_text("2023-11-14 23:15:03")
    expect(page.locator("#chart-span")).to_contain_text("1 hour")
