"""A slowly growing fault on Live's map, a past alarm, and the sample among the fingerprints."""

import numpy as np
import pytest
from playwright.sync_api import expect

from plantmap.app.plant.runtime.demos import BUNDLED_DATA_DIRECTORY
from plantmap.core import load
from plantmap.core.simulators.reactor import Reactor
from tests.browser.gestures import MAP, get_point_pixel
from tests.support.plant_fixtures import add_unit, send_and_score

pytestmark = pytest.mark.slow

PAST_ALARMS = f"{MAP}.data.find(trace => trace.meta === 'alarm')"


def get_trace_expression(name):
    return f"{MAP}?.data?.find(trace => trace.{name})"


def test_a_growing_fault_has_a_heading_and_a_past_alarm_can_be_clicked_and_played(page, start_server, workspace):
    reactor, blocks = Reactor(3), []
    for fault, row_count in ((None, 100), ("temperature sensor high", 150), (None, 250), ("slow catalyst decay", 700)):
        reactor.inject(fault) if fault else reactor.clear()
        blocks.append(reactor.advance(row_count))
    unit = add_unit(workspace, "one", load(BUNDLED_DATA_DIRECTORY / "reactor.plantmap"))
    send_and_score(workspace, unit, np.concatenate(blocks))
    page.goto(f"{start_server().url}/live?unit=one")
    expect(page.locator("#map-heading")).to_contain_text("Heading towards catalyst decay; at this rate")
    expect(page.locator("#why-state .severity")).to_contain_text("the taught size")

    page.locator("#trail-length").get_by_text("200").click()
    has_long_trail = f"""() => {get_trace_expression("meta === 'time'")}?.x.length === 200"""
    page.wait_for_function(has_long_trail)
    page.wait_for_url("**trail=200*")
    page.reload()
    page.wait_for_function(has_long_trail)

    distances = page.evaluate(f"() => {PAST_ALARMS}.x.map((x, point) => Math.hypot(x, {PAST_ALARMS}.y[point]))")
    page.mouse.click(*get_point_pixel(page, PAST_ALARMS, int(np.argmax(np.array(distances) > 6))))
    expect(page.locator("#why-state")).to_contain_text("Temperature sensor high")
    page.click("#map-play")
    page.wait_for_function("() => document.getElementById('map-playhead').dataset.label?.includes('sensor high')")
    expect(page.locator("#map-playhead")).to_be_hidden()

    page.click("#why-isolate")
    expect(page.locator("#isolation-verdict")).to_contain_text("a controller holds a biased sensor")
    expect(page.locator("#block-words .tags-normal")).to_contain_text("without symptoms")
    expect(page.locator("#fingerprints")).to_contain_text("This sample")
    expect(page.locator("#signature-words")).not_to_contain_text("too close to normal")
