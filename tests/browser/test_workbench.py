"""Marking a raw export, and teaching from Live."""

import importlib.util
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from plantmap.app.plant.runtime.demos import add_demo
from plantmap.app.plant.storage.jobs import TrainingRequest
from plantmap.core import load
from plantmap.core.simulators.reactor import Reactor
from tests.browser import gestures
from tests.browser.gestures import MAP, select_dropdown_option
from tests.support.plant_fixtures import send_and_score, store_samples

pytestmark = pytest.mark.slow

TRAINING_TIMEOUT_MS = 600_000  # on a fresh install the first training also compiles
LEAK_TIME = "2023-11-14T22:17:00Z"
TRENDS = "document.querySelector('#history-trends .js-plotly-plot')"


def drag_across_plot(page, plot, *corners):
    """Drag through `corners`, given as fractions of the width and height of `plot`."""
    page.locator(plot).scroll_into_view_if_needed()
    box = page.locator(f"{plot} .nsewdrag").bounding_box()
    pixels = [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in corners]
    page.mouse.move(*pixels[0])
    page.mouse.down()
    for pixel in pixels[1:]:
        page.mouse.move(*pixel, steps=3)
    page.mouse.up()


def download_link(page, link):
    with page.expect_download() as started:
        link.click()
    return started.value


def wait_for_jobs(page, count):
    expect(page.locator(".job.done, .job.failed")).to_have_count(count, timeout=TRAINING_TIMEOUT_MS)
    assert page.locator(".job.failed").all_inner_texts() == []


@pytest.fixture
def unit(workspace):
    """The reactor demo, fed by the test, with a leak that its model was not taught."""
    add_demo(workspace, "reactor")
    workspace.database.write("UPDATE units SET source = 'http', config = '{}'")
    send_and_score(workspace, unit := workspace.units.get("reactor"), record_leak(1))
    return unit


def record_leak(seed):
    return Reactor.record(400, seed, "leak", fault_from=100).values


def test_a_raw_export_is_inspected_and_marked(server, page):
    package = importlib.util.find_spec("bibmon") or pytest.skip("The Petrobras file comes with bibmon.")
    export = Path(package.submodule_search_locations[0], "real_process_data", "real_process_data.csv")
    page.goto(f"{server.url}/data")
    gestures.upload_file(page, export)
    expect(page.locator("#reading")).to_contain_text("3,169")
    expect(page.locator("#reading")).to_contain_text("Inp OutRange")
    page.get_by_role("columnheader", name="Flags").click()
    expect(page.locator("#tags [row-index='0'] [col-id=flags]")).to_contain_text("same as")

    page.wait_for_function(f"() => {TRENDS}?.data?.length === 4")
    drag_across_plot(page, "#history-trends", (0.5, 0.5), (0.75, 0.5))
    expect(page.locator("#picked-from")).to_have_value(re.compile("2017-12-29"))
    page.click("#zoom-in")
    page.wait_for_function(f"() => {TRENDS}.layout.xaxis.range[0] > 1400")
    page.click("#mark-excluded")
    expect(page.locator("#label-counts")).to_contain_text("Excluded")
    page.click("#undo-mark")
    expect(page.locator("#label-counts")).not_to_contain_text("Excluded")
    drag_across_plot(page, "#history-map", (0.01, 0.01), (0.99, 0.01), (0.99, 0.99), (0.01, 0.99))
    expect(page.locator("#picked-rows")).to_contain_text("3,169 rows")

    for box, time in (("#picked-from", "2017-12-24 12:00"), ("#picked-to", "2018-01-01 23:55")):
        page.fill(box, time)
        page.press(box, "Enter")
    expect(page.locator("#picked-rows")).to_have_text("2,448 rows")
    page.click("#mark-normal")
    expect(page.locator("#label-counts")).to_contain_text("Normal2,448")


def test_a_taught_fault_is_named_once_its_version_is_activated(workspace, unit, start_server, page):
    name, advice = "<script>leak", "=SUM(A1) Check the drain valve."
    page.goto(f"{start_server().url}/live?time={LEAK_TIME}")
    page.get_by_role("button", name="Teach this episode").click()
    expect(page.locator("#teach-rows")).to_contain_text("samples shaded")
    page.click("#teach")
    expect(page.locator("#teach-problem")).to_contain_text("Give it a name")
    page.fill("#teach-name", name)
    page.fill("#teach-advice", advice)
    page.click("#teach")
    expect(page.locator("#lessons")).to_contain_text(name)

    wait_for_jobs(page, 1)
    expect(page.locator("#version-2 .backtest .js-plotly-plot")).to_contain_text(name)
    version = page.locator("#version-2")
    report = (
        download_link(page, version.get_by_role("link", name="Export the report")).path().read_text(encoding="utf-8")
    )
    assert "&lt;script&gt;leak" in report and "<script" not in report
    taught = load(download_link(page, version.get_by_role("link", name="Download the model")).path())
    page.locator("#version-1 summary").click()
    first = load(download_link(page, page.locator("#version-1").get_by_role("link", name="Download the model")).path())
    for map_name, before in first.maps.items():
        after = {envelope.name: envelope.centre for envelope in taught.maps[map_name].envelopes}
        width = np.ptp(np.concatenate([envelope.hull[:, 0] for envelope in before.envelopes]))
        assert name in after
        assert max(np.linalg.norm(after[each.name] - each.centre) for each in before.envelopes) < 0.05 * width
    version.get_by_role("button", name="Activate").click()
    expect(version).to_contain_text("● Active")

    store_samples(workspace, unit, record_leak(2), first_row=1000)
    page.get_by_role("link", name="Live", exact=True).click()
    page.wait_for_function(f"() => {MAP}?.layout?.meta?.version === 2")
    page.click("#earlier")  # which shows a sample however long ago it arrived
    expect(page.locator("#why-state")).to_contain_text(name)
    expect(page.locator("#why-advice")).to_contain_text(advice)
    expect(page.locator("#why-episodes")).to_contain_text(f"named it “{name}”")
    expect(page.locator("#map")).to_contain_text(name)


def test_an_operator_proposes_and_an_engineer_decides(workspace, unit, start_server, page):
    server, tags = start_server("--behind-proxy"), ["<script>alert(1)</script>", "=SUM(A1)", "../x"]
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=tags)
    workspace.uploads.add("../<b>.csv", io.BytesIO(values.to_csv(index=False).encode()))
    gestures.sign_in(page, server, "operator", path="/data")
    for tag in tags:
        expect(page.locator("#history-trends")).to_contain_text(tag)
        expect(page.locator("#tags")).to_contain_text(tag)
    drag_across_plot(page, "#history-trends", (0.2, 0.5), (0.6, 0.5))
    expect(page.locator("#picked-from")).to_have_value(re.compile("row 2"))
    page.fill("#mark-name", "<i>odd")
    page.click("#mark-fault")
    expect(page.locator("#marks")).to_contain_text("Proposed by operator")
    expect(page.locator("#label-counts")).to_contain_text("Normal100")

    page.goto(f"{server.url}/live?time={LEAK_TIME}")
    page.get_by_role("button", name="Teach this episode").click()
    expect(page.locator("#teach-rows")).to_contain_text("samples shaded")
    page.get_by_text("This is normal").click()
    expect(page.locator("#teach-advice")).to_be_hidden()
    page.get_by_text("This is a fault").click()
    page.fill("#teach-name", "../meter")
    page.fill("#teach-advice", "Compare it with the outlet.")
    page.get_by_role("button", name="Propose").click()
    expect(page.locator("#toast")).to_contain_text("An engineer will find")
    expect(page.locator("#teaching")).to_be_hidden()
    assert not workspace.jobs.list_recent(1) and not workspace.advice.get(unit, "../meter")

    page.goto("about:blank")
    page.context.clear_cookies()
    gestures.sign_in(page, server, "engineer", path="/data")
    page.get_by_role("button", name="Accept").click()
    expect(page.locator("#label-counts")).to_contain_text("Fault: <i>odd")
    page.get_by_role("link", name="Models").click()
    workspace.jobs.add(TrainingRequest("first", "a test"))  # it never starts, and later jobs wait for it
    page.get_by_role("button", name="Accept and train").click()
    expect(page.locator("#lessons")).to_contain_text("Being trained")
    page.locator(".job", has_text="Training reactor").get_by_role("button", name="Cancel").click()
    expect(page.locator("#lessons")).to_contain_text("Proposed by operator")
    select_dropdown_option(page, "#advice-state", "../meter")
    assert not workspace.advice.get(unit, "../meter")  # the training was cancelled, so nothing was activated
    expect(page.locator("#save-advice")).to_be_enabled()
    page.fill("#advice-text", "Call the instrument shop.")
    page.click("#save-advice")
    expect(page.locator("#advice-saved")).to_contain_text("Saved")
    assert workspace.advice.get(unit, "../meter") == "Call the instrument shop."

    with page.expect_file_chooser() as chooser:
        page.click("#import-model")
    chooser.value.set_files(workspace.versions.get(unit, 1).file)
    expect(page.locator("#version-2")).to_contain_text("cannot be taught")
    page.locator("#version-2").get_by_role("button", name="Activate").click()
    page.get_by_role("button", name="Roll back to it").click()
    expect(page.locator("#version-1")).to_contain_text("● Active")
