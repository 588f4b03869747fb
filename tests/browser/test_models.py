"""Choices on Data reach the training form, and Models shows health and backtests."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.web.components.teaching_link import build_teaching_url
from tests.browser import gestures
from tests.support.plant_fixtures import add_unit, send_and_score
from tests.support.simulated_plants import simulate_plant

pytestmark = pytest.mark.slow


def get_cell(page, tag_index, column):
    return page.locator(f"#tags [row-id='{tag_index}'] [col-id={column}]")


def test_choices_on_data_survive_reload_and_reach_the_job(server, page):
    workspace, frame = Workspace(server.directory), simulate_plant(720, 0)
    frame.iloc[600:650] = np.random.default_rng(0).normal(0, 0.1, (50, 8))  # a stop
    frame["time"] = pd.date_range("2024-03-01", periods=720, freq="10min")
    upload = workspace.uploads.add("line.csv", io.BytesIO(frame.to_csv(index=False).encode()))
    workspace.uploads.add("newer.csv", io.BytesIO(b"a,b\n1,2\n3,4\n"))
    gestures.add_latency(page, 150)
    page.goto(f"{server.url}/data")
    page.get_by_text("line.csv").first.click()

    def type_range(start, end):
        for field, text in (("#picked-from", start), ("#picked-to", end)):
            page.locator(field).select_text()
            page.keyboard.type(text, delay=10)
        page.keyboard.press("Enter")

    expect(page.locator("#label-counts")).to_contain_text("720")
    type_range("2024-03-02 12:00", "2024-03-02 10:00")
    expect(page.locator("#label-problem")).to_contain_text("reversed")
    expect(page.locator("#picked-to")).to_have_value("2024-03-02 10:00")
    type_range("row 1", "row 5")
    page.fill("#mark-name", "leak")
    page.keyboard.press("Enter")
    expect(page.locator("#label-problem")).to_contain_text("at least 10")
    type_range("2024-03-02", "2024-03-02")
    expect(page.locator("#picked-rows")).to_have_text("144 rows")
    page.click("#zoom-in")
    expect(page).to_have_url(re.compile(f"file={upload.id}.*rows=130-302"))
    page.dblclick("#mark-fault")
    expect(page.locator("#marks .entry")).to_have_count(1)

    page.click("#use-rule")
    expect(page.locator("#label-counts")).to_contain_text("Shut down, so left out50")
    used, as_input = [index for index in range(8) if f"TI-{100 + index}" not in page.inner_text("#rule-tag")][:2]
    get_cell(page, used, "used").get_by_role("checkbox").click()
    get_cell(page, as_input, "input").get_by_role("checkbox").click()
    for text in ("much", "0.5"):
        get_cell(page, as_input, "min_deviation").click()
        page.keyboard.type(text)
        page.keyboard.press("Enter")
        expect(page.locator("#tags-problem")).to_have_text(re.compile("must be a number") if text == "much" else "")
    expect(get_cell(page, as_input, "input").get_by_role("checkbox")).to_be_checked()
    page.reload()
    expect(get_cell(page, as_input, "min_deviation")).to_have_text("0.5")
    page.wait_for_function(
        "() => document.querySelector('#history-trends .js-plotly-plot')?.layout.xaxis.range[0] > 99"
    )

    page.get_by_role("link", name="Train a model on it").click()
    for text in ("line.csv, with 1 mark", f"7 tags, without TI-{100 + used}", f"Inputs: TI-{100 + as_input}"):
        expect(page.locator("#train-plan")).to_contain_text(text)
    page.click("#train-details summary")
    gestures.select_dropdown_option(page, "button[id*='preset']", "As published")
    expect(page.locator("button[id*='classifier']")).to_contain_text("assignment")
    page.fill("#train-budget", "2")
    page.dblclick("#train")
    page.get_by_role("button", name="Cancel").click()
    (job,) = workspace.jobs.list_recent(5)
    expected = {"classifier": "label_assignment", "alarm_budget": 2, "min_deviation": {f"TI-{100 + as_input}": 0.5}}
    assert expected.items() <= job.request.settings.items() and job.request.settings["shutdown"]


def test_health_a_backtest_against_an_event_log_and_the_teaching_link(
    start_server, page, workspace, tmp_path, reactor_model, readings
):
    unit = add_unit(workspace, "one", reactor_model)
    send_and_score(workspace, unit, readings)
    server = start_server()
    page.goto(f"{server.url}/models?unit=one")
    expect(page.locator("#health")).to_contain_text("1 not judged")
    page.get_by_role("link", name="Retrain from the stored samples").click()
    expect(page.locator("#train-plan")).to_contain_text("without 1 process alarm")

    (tmp_path / "log.csv").write_text("When;What\n01.02.2023 10:00;before the samples\n")
    with page.expect_file_chooser() as chooser:
        page.click("#upload-events")
    chooser.value.set_files(tmp_path / "log.csv")
    page.get_by_role("button", name="Month first").click()
    expect(page.locator("#event-log")).to_contain_text("1 failure, from 2023-01-02")
    # The samples end at 23:15:43 in the server's zone.
    workspace.event_logs.set(unit, "log.csv", [["14.11.2023 23:15:30", "<b>cooler"]])
    page.fill("#backtest-lead", "1min")
    page.keyboard.press("Enter")
    expect(page.locator(".comparison")).to_contain_text(re.compile(r"<b>coolerDetected [\d.]+ s before"))
    page.get_by_text("Its alarms", exact=True).click()
    expect(page.locator(".backtest details tbody tr").first).to_contain_text("2023-11-14 23:14")

    page.goto(server.url + build_teaching_url(workspace.alarms.list_history(unit)[0]))
    expect(page.locator("#teach-rows")).to_contain_text(re.compile(r"1[01]\d samples shaded|120 samples shaded"))
    page.keyboard.press("Escape")
    expect(page).not_to_have_url(re.compile("teach="))
