"""Times and chart clicks with the server and the browser in different zones (see conftest.py)."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from playwright.sync_api import expect

from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.core.simulators.reactor import Reactor
from tests.browser.gestures import CHART
from tests.browser.server_process import SERVER_ZONE
from tests.support.plant_fixtures import STEP, add_unit

pytestmark = pytest.mark.slow

# The first sample of each unit. The clocks in SERVER_ZONE change one minute after the last two.
START_TIMES = {"winter": "2024-01-15T12:00", "spring": "2024-03-31T00:59", "autumn": "2024-10-27T00:59"}


def test_a_click_selects_the_clicked_sample(start_server, page, workspace, reactor_model, readings):
    times = {}
    for name, start in START_TIMES.items():
        times[name] = int(datetime.fromisoformat(start).replace(tzinfo=UTC).timestamp() * 1e6) + STEP * np.arange(240)
        workspace.samples.append(add_unit(workspace, name, reactor_model), times[name], Reactor.tags, readings)
    Scorer(workspace).score_round()
    server = start_server()
    for name in START_TIMES:
        page.goto(f"{server.url}/live?unit={name}")
        page.wait_for_function(f"() => {CHART}?.data?.[0]?.x.length === 240")
        local_times = [datetime.fromtimestamp(time / 1e6, ZoneInfo(SERVER_ZONE)) for time in times[name]]
        if name == "winter":
            expect(page.locator("#chart .xtick").first).to_contain_text(f"{local_times[0]:%H:%M}")
            expect(page.locator("#trends .xtick").first).to_contain_text(f"{local_times[0]:%H:}")
        for row in (30, 200) if name == "autumn" else (200,):  # before and after the change
            # The expected pixel comes from the row number alone: the axis is linear in elapsed time.
            box = page.locator("#chart .nsewdrag").first.bounding_box()
            page.mouse.click(box["x"] + box["width"] * row / 239, box["y"] + box["height"] / 2)
            expect(page.locator("#why-title")).to_contain_text(f"{local_times[row]:%Y-%m-%d %H:%M:%S}")
            assert page.locator("#why-isolate").get_attribute("href").endswith(f"time={times[name][row]}")
    expect(page.locator("#time-zone")).to_contain_text(f"{datetime.now(ZoneInfo(SERVER_ZONE)):%Z}")

    page.fill("#go-to", "2024-10-20 12:00")
    page.press("#go-to", "Enter")
    expect(page.locator("#looking-back")).to_contain_text("No data at 2024-10-20 12:00:00")
