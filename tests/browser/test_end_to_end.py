"""The main workflow: upload a real export, train in the browser, read an OPC UA server, and explain a fault on Live."""

import importlib.util
import threading
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect

from testkit.servers import OpcUaServer
from tests.browser import gestures
from tests.browser.gestures import CHART
from tests.browser.server_process import SERVER_ZONE

pytestmark = pytest.mark.slow

TRAINING_TIMEOUT_MS = 600_000  # includes compilation on a fresh install
FAULTY_TAG = "tag102"


@pytest.fixture
def export():
    """The healthy days of bibmon's Petrobras export, retimed to one row a second so that a live feed is quick."""
    package = importlib.util.find_spec("bibmon") or pytest.skip("The Petrobras file comes with bibmon.")
    path = Path(package.submodule_search_locations[0], "real_process_data", "real_process_data.csv")
    frame = pd.read_csv(path, index_col=0, parse_dates=True, low_memory=False).loc["2017-12-24 12:00":"2018-01-01"]
    return frame.set_axis(pd.date_range("2024-03-01", periods=len(frame), freq="s", name="time"))


@contextmanager
def publish_rows(opcua, rows, biases):
    """Write one of `rows` to `opcua` each second, adding `biases`, which the caller may change meanwhile."""
    stopping = threading.Event()

    def publish():
        for row in rows.to_dict("records"):
            for tag, value in row.items():
                opcua.write(tag, value + biases.get(tag, 0))
            if stopping.wait(1):
                return

    thread = threading.Thread(target=publish)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def locate_chart_sample(page, timestamp):
    """Return the pixel of the chart's sample at `timestamp`, in microseconds."""
    return page.evaluate(
        f"""timestamp => {{
            const {{ xaxis, yaxis }} = {CHART}._fullLayout, box = {CHART}.getBoundingClientRect();
            const {{ x, customdata }} = {CHART}.data[0];
            const left = xaxis._offset + xaxis.d2p(x[customdata.indexOf(timestamp)]);
            return [box.left + left, box.top + yaxis._offset + yaxis._length / 2];
        }}""",
        timestamp,
    )


def test_upload_train_connect_and_explain(server, page, export, tmp_path, request):
    export.to_csv(file := tmp_path / "refinery.csv")
    page.goto(f"{server.url}/data")
    gestures.upload_file(page, file)
    expect(page.locator("#reading")).to_contain_text(f"{len(export):,}")
    page.get_by_role("link", name="Train a model on it").click()
    expect(page.locator("#new-unit")).to_have_value("refinery")
    page.click("#train")
    expect(page.locator(".job.done, .job.failed")).to_have_count(2, timeout=TRAINING_TIMEOUT_MS)  # with its backtest
    assert page.locator(".job.failed").all_inner_texts() == []

    rows = export.apply(pd.to_numeric, errors="coerce").dropna(axis=1, how="all").ffill().bfill()[-400:]
    opcua, biases = OpcUaServer(tmp_path / "opcua"), {}
    request.addfinalizer(opcua.kill)
    opcua.start(rows.iloc[0].to_dict())
    page.get_by_role("link", name="Connect a live source").click()
    gestures.select_dropdown_option(page, "#source-kind", "OPC UA server")
    page.fill("#source-address", opcua.address)
    with publish_rows(opcua, rows, biases):
        page.click("#save-source")
        expect(page.locator("#source-status")).to_contain_text("Receiving data")
        page.get_by_role("link", name="Live", exact=True).click()
        expect(page.locator("#banner-state")).to_have_text("Normal")
        biases[FAULTY_TAG] = 50 * rows[FAULTY_TAG].std()
        expect(page.locator("#banner-state")).to_have_text("Unknown fault")
        expect(page.locator("#banner")).to_contain_text(FAULTY_TAG)

    opcua.kill()
    scores = server.get("/api/units/refinery/samples")
    fault_time = pd.Timestamp(
        next(score["time"] for score in scores if (score["suspects"] or "").startswith(FAULTY_TAG))
    )
    expect(page.locator("#banner-state")).to_have_text("No data")  # the chart no longer scrolls
    page.mouse.click(*locate_chart_sample(page, fault_time.value // 1000))
    expect(page.locator("#why-title")).to_contain_text(f"{fault_time.tz_convert(SERVER_ZONE):%H:%M:%S}")
    expect(page.locator("#why-state")).to_contain_text("Unknown")
    expect(page.locator("#why-sentence")).to_contain_text(FAULTY_TAG)
