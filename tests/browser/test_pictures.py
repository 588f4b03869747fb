"""Each figure highlights the expected tag, block or mode for a known fault. One server runs all the demos."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from plantmap.app.plant.runtime.demos import DETECTOR_BY_DEMO, add_demo
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core import train
from plantmap.core.simulators import SIMULATORS
from tests.browser.gestures import (
    CHART,
    MAP,
    NEWEST,
    get_point_pixel,
    select_dropdown_option,
    wait_for_more_samples,
    wait_until_inside,
)
from tests.browser.server_process import Server
from tests.support.plant_fixtures import add_unit, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def plant(tmp_path_factory, port):
    """The furnace is trained by `--demo`; the others are trained here, which saves starting a process for each."""
    workspace = Workspace(tmp_path_factory.mktemp("pictures") / "workspace")
    add_demo(workspace, "reactor")
    server = Server(workspace.directory, port, "--demo", "furnace")
    try:
        for name in ("air", "five", "reactor4"):
            model = train(SIMULATORS[name].training_history(), detector=DETECTOR_BY_DEMO[name])
            add_unit(workspace, name, model, "demo", {"simulator": name})
        yield server, workspace
    finally:
        server.stop()


@pytest.fixture
def open_demo(plant, page):
    """Return a function that sets a demo's controls, opens one of its pages and returns its model."""
    server, workspace = plant

    def open_page(path, name, **controls):
        wait_until(lambda: workspace.units.get(name).version)
        unit = workspace.units.get(name)
        workspace.units.set_controls(unit, **{"speed": 30, "fault": None} | controls)
        page.goto(f"{server.url}{path}?unit={name}")
        if path == "/live":
            page.wait_for_function(f"() => {NEWEST}?.x[0] != null")
        return workspace.versions.load_model(unit)

    yield open_page
    for unit in workspace.units.list_all():
        workspace.units.set_controls(unit, speed=1)


def wait_for_figure(page, graph, condition="true"):
    """Return the figure of `graph` once the JavaScript `condition` on its `data` and `layout` holds."""
    return page.wait_for_function(
        f"""() => {{
            const {{ data, layout }} = document.querySelector('#{graph} .js-plotly-plot') ?? {{}};
            return data?.length && ({condition}) && JSON.parse(JSON.stringify({{ data, layout }}));
        }}"""
    ).json_value()


def test_the_som_shows_the_same_state_and_each_backdrop(page, open_demo):
    model = open_demo("/live", "reactor", fault="coolant too warm")
    som, class_index = model.maps["som"], model.class_names.index("coolant too warm")
    wait_until_inside(page, model.maps["sumap"].envelopes[class_index].hull)
    page.locator("#map-switch").get_by_text("SOM").click()
    wait_for_figure(page, "map", "data[0].name === 'backdrop'")
    wait_until_inside(page, som.envelopes[class_index].hull)
    expect(page.locator("#banner-state")).to_have_text("Coolant too warm")

    view = f"JSON.stringify([{MAP}._fullLayout.xaxis.range, {MAP}._fullLayout.yaxis.range])"
    initial_view, box = page.evaluate(view), page.locator("#map").bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 300, box["y"] + 150, steps=2)
    page.mouse.up()
    page.wait_for_function(f"initial => {view} !== initial", arg=initial_view)
    page.locator("#map .modebar-btn").last.click()
    page.wait_for_function(f"initial => {view} === initial", arg=initial_view)

    select_dropdown_option(page, "#backdrop", "U-matrix")
    distances = wait_for_figure(page, "map", "data[0].colorbar?.ticktext")["data"][0]["z"]
    np.testing.assert_allclose(distances, som.u_matrix, atol=1e-3)

    select_dropdown_option(page, "#backdrop", "TCF")
    plane = np.array(wait_for_figure(page, "map", "data[0].text?.[0][0].startsWith('TCF')")["data"][0]["z"])
    assert som.unit_classes[plane.argmax()] == class_index
    assert model.class_names[som.unit_classes[plane.argmin()]] == "coolant too cold"

    select_dropdown_option(page, "#fault", "leak")
    wait_until_inside(page, som.unknown.hull)


def test_a_click_shows_the_reasoning_and_links_to_that_point(page, open_demo):
    model = open_demo("/live", "reactor", fault="coolant too warm")
    expect(page.locator("#why-tags .tags-faulty")).to_have_text(re.compile("Affected TCF"))
    expect(page.locator("#why-chain")).to_contain_text(re.compile("points? to TCF"))
    last = wait_for_figure(page, "trends", "layout.annotations[0].text.includes('TCF')")["data"][1]["y"][-1]
    wait_for_figure(page, "trends", f"data[1].y.includes({last}) && data[1].y.at(-1) !== {last}")

    examples = f"{MAP}.data.find(trace => trace.meta === 'example')"
    class_indices = model.examples.class_indices[page.evaluate(f"() => {examples}.customdata")]
    point = np.flatnonzero(class_indices == model.class_names.index("coolant too cold"))[-1]
    page.mouse.click(*get_point_pixel(page, examples, int(point)))
    expect(page.locator("#why-title")).to_contain_text("training point")
    page.click("#why-isolate")
    expect(page.locator("#isolation-head")).to_contain_text("Coolant too cold")
    expect(page.locator("#block-words .tags-faulty")).to_contain_text("TCF")

    figure = wait_for_figure(page, "fingerprints")
    states, tags = (figure["layout"][axis]["ticktext"] for axis in ("yaxis", "xaxis"))
    shifts = np.array(figure["data"][0]["z"])
    assert tags[shifts[states.index("<b>coolant too cold</b>")].argmin()] == "TCF"
    assert tags[shifts[states.index("feed too warm")].argmax()] == "TF"


def test_reopening_live_resets_its_state(page, open_demo):
    open_demo("/live", "reactor")
    page.click("#earlier")
    expect(page.locator("#looking-back")).to_contain_text("Looking back")
    page.evaluate("dash_clientside.set_props('address', { href: '/?unit=reactor' })")  # as the back button can
    expect(page.locator("#looking-back")).to_be_empty()
    page.wait_for_function(f"() => {NEWEST}?.x[0] != null")
    wait_for_more_samples(page)


def test_a_late_response_for_one_unit_is_not_applied_to_the_next(page, open_demo):
    # The first extendData response opens another unit, and is delayed until that page has arrived.
    page.add_init_script(
        """const read = Response.prototype.json;
        let release;
        Response.prototype.json = async function () {
            const body = await read.call(this);
            if (body.response?.["page-slot"] && release) setTimeout(release);
            if (body.response?.map?.extendData && !release) {
                dash_clientside.set_props("address", { href: "/live?unit=five" });
                await new Promise((resolve) => (release = resolve));
            }
            return body;
        };"""
    )
    open_demo("/live", "reactor")
    expect(page.locator("#unit-picker")).to_contain_text("five")
    page.wait_for_function(f"() => {NEWEST}?.x[0] != null")
    wait_for_more_samples(page)


def test_the_signature_names_the_biased_sensor(page, open_demo):
    open_demo("/isolation", "air", fault="NO2-3 reads high")
    for scheme, quiet in (("Leave one out", 1), ("Cyclic", 2)):
        page.locator("#scheme").get_by_text(scheme).click()
        figure = wait_for_figure(
            page,
            "signature",
            f"""data[1].z.filter(([alarm]) => !alarm).length === {quiet}
                && layout.yaxis.ticktext[0].includes('+') === {str(quiet == 2).lower()}
                && document.querySelector('#signature-exact')?.innerText.endsWith('NO2-3')""",
        )
        theoretical, observed = (np.array(trace["z"]) for trace in figure["data"][:2])
        (column,) = np.flatnonzero((theoretical == 2).any(axis=0))
        assert "▲ NO2-3" in figure["layout"]["xaxis"]["ticktext"][column]
        assert (theoretical[:, column] == observed[:, 0]).all()
        expect(page.locator("#signature-ranked")).to_contain_text("Ranked NO2-3")


def test_the_blocks_that_read_a_faulty_tag_alarm(page, open_demo):
    open_demo("/isolation", "five", fault="v1 and v4 read high")
    expect(page.locator("#block-words .tags-faulty")).to_contain_text("v1")
    page.get_by_text("Hold this sample").click()
    expect(page.locator("#isolation-head")).to_contain_text("held")
    expect(page.locator("#chain")).to_contain_text(re.compile("points? to v1"))
    cells, t2, spe = wait_for_figure(page, "blocks")["data"]
    cells = np.array(cells["z"])
    alarming = (cells == 2).any(axis=1)
    assert (alarming == (np.maximum(t2["x"], spe["x"]) > 1)).all()
    assert alarming[cells[:, 0] > 0].all()


def test_learning_is_switched_on_suspended_by_a_fault_and_resumed(page, open_demo):
    open_demo("/live", "reactor4")
    status = page.locator("#learning-status")
    expect(status).to_have_text("off")
    page.get_by_role("switch").press("Enter")
    expect(status).to_have_text("on")
    select_dropdown_option(page, "#fault", "T reads high")
    expect(status).to_contain_text("suspended")
    page.click("#clear-fault")
    expect(page.locator("#banner-state")).to_have_text("Normal")
    page.click("#learning-resume")
    expect(status).to_have_text("on")
    expect(page.locator("#learning-resume")).to_be_hidden()


def test_a_change_of_mode_is_followed_and_is_no_fault(page, open_demo):
    low, high = open_demo("/live", "furnace", mode="low power", speed=3).detector.mode_names
    expect(page.locator("#mode-now")).to_contain_text(low)
    select_dropdown_option(page, "#mode", "high power")
    expect(page.locator("#mode-transition")).to_contain_text(high)
    select_dropdown_option(page, "#speed", "30 samples/s")
    expect(page.locator("#mode-now")).to_contain_text(high)
    expect(page.locator("#banner-state")).to_have_text("Normal")
    expect(page.locator("#chart")).to_contain_text("Common T²")

    select_dropdown_option(page, "#fault", "running hot")
    page.wait_for_function(
        f"() => {CHART}.data.find(trace => trace.name === 'Specific SPE').y.slice(-10).every(ratio => ratio > 1)"
    )
    expect(page.locator("#why-sentence")).to_contain_text("T (Furnace temperature)")
    expect(page.locator("#mode-now")).to_contain_text(high)
