"""From the first start: faults on Live, uploads, the job queue, a replay, and a server that is killed."""

import re

import pytest
from playwright.sync_api import expect

from plantmap.app.plant.runtime.demos import BUNDLED_DATA_DIRECTORY
from plantmap.app.plant.storage.jobs import TrainingRequest
from tests.browser import gestures
from tests.browser.gestures import CHART, MAP, NEWEST, select_dropdown_option
from tests.support.plant_fixtures import add_unit

pytestmark = pytest.mark.slow


def test_a_fault_is_mapped_and_explained_and_an_untaught_one_is_unknown(server, page, reactor_model):
    sumap = reactor_model.maps["sumap"]
    gestures.open_live(page, server)
    select_dropdown_option(page, "#speed", "30 samples/s")
    assert page.evaluate(
        "() => [...document.querySelectorAll('html, #page')].every(e => e.scrollHeight <= e.clientHeight)"
    )

    select_dropdown_option(page, "#fault", "coolant too warm")
    expect(page.locator("#banner-state")).to_have_text("Coolant too warm")
    gestures.wait_until_inside(page, next(each.hull for each in sumap.envelopes if each.name == "coolant too warm"))

    # The button stays down across refreshes, which must not lose the click.
    page.mouse.move(*gestures.get_point_pixel(page, NEWEST))
    page.mouse.down()
    expect(page.locator("#banner-since")).not_to_have_text(page.locator("#banner-since").inner_text())
    page.mouse.up()
    expect(page.locator("#unselect")).to_be_visible()
    expect(page.locator("#why-sentence")).to_contain_text("TCF")
    expect(page.locator("#trends")).to_contain_text("Coolant supply temperature")
    selected = page.locator("#why-title").inner_text()

    get_range = f"{MAP}._fullLayout.xaxis.range"
    full_range, box = page.evaluate(f"() => {get_range}"), page.locator("#map").bounding_box()
    page.mouse.move(box["x"] + 0.1 * box["width"], box["y"] + 0.2 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 0.8 * box["height"], steps=3)
    page.mouse.up()
    page.wait_for_function(f"() => {get_range}[1] < {full_range[1]}")
    zoom = page.evaluate(f"() => {MAP}._fullLayout.xaxis.range")

    select_dropdown_option(page, "#fault", "leak (untaught)")
    expect(page.locator("#banner-state")).to_have_text("Unknown fault")
    gestures.wait_until_inside(page, sumap.unknown.hull)
    assert page.evaluate(f"() => {MAP}._fullLayout.xaxis.range") == zoom
    expect(page.locator("#why-title")).to_have_text(selected)

    examples = f"{MAP}.data.find(trace => trace.meta === 'example')"
    page.mouse.dblclick(300, 300)
    page.wait_for_function(f"() => {get_range}[1] > {zoom[1]}")
    page.mouse.click(*gestures.get_point_pixel(page, examples))
    expect(page.locator("#why-title")).to_have_text("Why, for this training point")
    page.locator("#chart").click()
    expect(page.locator("#why-title")).to_contain_text("Why, at")

    page.click("#unselect")
    expect(page.locator("#unselect")).to_be_hidden()
    page.locator(".pick-nearest").press("ArrowUp")
    expect(page.locator("#why-title")).to_have_text("Why, for this training point")
    page.locator(".pick-time").press("Home")
    expect(page.locator("#why-title")).to_contain_text("Why, at")
    page.keyboard.press("Escape")
    expect(page.locator("#unselect")).to_be_hidden()
    expect(page.locator("#why-state .state")).to_contain_text("Unknown")
    page.get_by_text("SOM", exact=True).click()
    page.wait_for_function(f"() => {MAP}.layout.uirevision.startsWith('som')")

    samples = server.get("/api/units/reactor/samples?limit=5000")
    page.fill("#go-to", next(row["time"] for row in samples if row["state"] == "coolant too warm"))
    page.press("#go-to", "Enter")
    expect(page.locator("#looking-back")).to_contain_text("model version 1")
    expect(page.locator("#why-state .state")).to_contain_text("Coolant too warm")
    page.wait_for_function(f"rows => {CHART}.data[0].x.length < rows", arg=len(samples))
    page.click("#back-to-live")
    expect(page.locator("#looking-back")).to_be_hidden()
    gestures.wait_for_more_samples(page)


def test_files_are_uploaded_and_trainings_are_queued_and_cancelled(server, page, tmp_path, workspace):
    page.goto(f"{server.url}/data")
    (empty := tmp_path / "empty.csv").touch()
    gestures.upload_file(page, empty)
    expect(page.locator("#reading .problem").first).to_contain_text("empty")

    (dates := tmp_path / "dates.csv").write_text("time,a\n01/02/2024 00:00,1\n01/02/2024 00:01,2\n01/02/2024 00:02,4\n")
    gestures.upload_file(page, dates)
    page.get_by_role("button", name="Day first").click()
    expect(page.locator("#reading")).to_contain_text("2024-02-01")

    gestures.upload_file(page, BUNDLED_DATA_DIRECTORY / "reactor-history.csv")
    expect(page.locator("#label-counts")).to_contain_text("fouling540")
    page.get_by_role("link", name="Train a model on it").click()
    expect(page.locator("#train-files")).to_contain_text("reactor-history.csv")

    workspace.jobs.add(TrainingRequest("first", "a test"))  # it never starts, and later jobs wait for it
    page.click("#train")
    expect(page.locator(".job")).to_have_count(2)
    page.get_by_text("A new unit", exact=True).click()
    page.fill("#new-unit", "<b>Line 2")
    page.click("#train")
    expect(page.locator(".job").first).to_contain_text("Training <b>Line 2")
    page.reload()
    for name in ("Training reactor", "Training <b>Line 2"):
        page.locator(".job", has_text=name).get_by_role("button", name="Cancel").click()
    expect(page.locator(".job.cancelled")).to_have_count(2)


def test_a_file_is_replayed_on_a_unit_without_a_source(workspace, reactor_model, start_server, page):
    add_unit(workspace, "<b>Line 2", reactor_model)
    with (BUNDLED_DATA_DIRECTORY / "reactor-shift.csv").open("rb") as content:
        workspace.uploads.add("reactor-shift.csv", content).read_history()
    page.goto(f"{start_server().url}/models")
    expect(page.locator("#header-status")).to_contain_text(re.compile("No (data|source)"))
    expect(page.locator("#replay-file")).to_contain_text("reactor-shift.csv")
    page.click("#replay")
    select_dropdown_option(page, "#speed", "30 samples/s")
    expect(page.locator("#banner-state")).to_have_text(re.compile("Coolant too warm|Unknown"))
    expect(page.locator("#chart")).to_contain_text("coolant too warm")


def test_live_keeps_its_map_after_other_pages_in_any_response_order(server, page):
    gestures.open_live(page, server)
    for title, content in (("Overview", ".tile"), ("Isolation", "#signature-words > *")):
        page.get_by_role("link", name=title, exact=True).click()
        expect(page.locator(content).first).to_be_attached()

    delayed_routes = []
    page.route(
        re.compile("_dash-update-component"),
        lambda route: delayed_routes.append(route) if "banner-poller" in route.request.post_data else route.continue_(),
    )
    page.get_by_role("link", name="Live", exact=True).click()
    page.wait_for_function(f"() => {NEWEST}?.x[0] != null")
    page.evaluate(f"() => setInterval(() => window.wasBlank ||= !{MAP}.data.length, 10)")
    expect(page.locator("#banner-state")).to_be_visible()  # it came with the page
    while not delayed_routes:
        page.wait_for_timeout(100)
    delayed_routes[0].continue_()
    gestures.wait_for_more_samples(page)
    assert not page.evaluate("() => window.wasBlank")
    page.unroute_all(behavior="ignoreErrors")


def test_the_page_says_when_the_server_is_gone_and_recovers(server, page, console_errors):
    gestures.open_live(page, server)
    before = server.get("/api/units/reactor/samples")
    assert console_errors == []

    server.stop(crash=True)
    expect(page.locator("#offline")).to_be_visible()
    expect(page.locator("#banner")).to_be_hidden()

    server.start()
    expect(page.locator("#offline")).to_be_hidden()
    gestures.wait_for_more_samples(page)
    assert server.get("/api/units/reactor/samples")[: len(before)] == before
    page.close()
    console_errors.clear()  # the requests that failed while it was down
