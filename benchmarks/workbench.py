"""python -m benchmarks.workbench [ROWS...]: an engineer's steps in Chromium, on long histories of 200 tags."""

import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from playwright.sync_api import Page, expect, sync_playwright

from benchmarks.scale import write_history
from benchmarks.screen_load.site import run_server

TAGS = 200
TIMEOUT_MS = 600_000
TRENDS = "document.querySelector('#history-trends .js-plotly-plot')"


@contextmanager
def measure_step(server: psutil.Process, task: str) -> Iterator[None]:
    """Print the wall time of the step `task`, and the CPU time and peak memory of `server` with its children."""
    start, peak, finished = time.perf_counter(), 0, threading.Event()
    cpu_seconds_by_pid: dict[int, float] = {}

    def sample_resources() -> None:
        nonlocal peak
        memory = 0
        for process in (server, *server.children(recursive=True)):
            with suppress(psutil.Error):
                cpu_seconds_by_pid[process.pid] = sum(process.cpu_times()[:2])
                memory += process.memory_info().rss
        peak = max(peak, memory)

    def sample_periodically() -> None:
        while not finished.wait(0.1):
            sample_resources()

    sample_resources()
    before = sum(cpu_seconds_by_pid.values())
    threading.Thread(target=sample_periodically, daemon=True).start()
    yield
    finished.set()
    sample_resources()
    wall_seconds, cpu_seconds = time.perf_counter() - start, sum(cpu_seconds_by_pid.values()) - before
    print(f"  {task:<20}{wall_seconds:>8.1f} s{cpu_seconds:>8.1f} s of CPU{peak / 1e9:>8.2f} GB", flush=True)


def run_workflow(page: Page, server: psutil.Process, file: Path, rows: int) -> None:
    with measure_step(server, "upload"):
        with page.expect_file_chooser() as chooser:
            page.click("#upload")
        chooser.value.set_files(file)
        expect(page.locator("#reading")).to_contain_text(file.name)
    with measure_step(server, "read and draw"):
        page.wait_for_function(f"() => {TRENDS}?.data?.length === 4")
    with measure_step(server, "zoom"):
        page.click("#zoom-in")
        page.wait_for_function(f"() => {TRENDS}.layout.xaxis.range[0] > 0")
    with measure_step(server, "pick rows"):
        page.fill("#picked-to", f"row {rows // 10}")
        page.press("#picked-to", "Enter")
        expect(page.locator("#picked-rows")).to_have_text(f"{rows // 10:,} rows")
    with measure_step(server, "exclude them"):
        page.click("#mark-excluded")
        expect(page.locator("#label-counts")).to_contain_text("Excluded")
        expect(page.locator("#picked-rows")).to_contain_text("Drag")
    page.locator("#tags [row-id='0'] [col-id=used] input").click()  # training then needs a copy of the other tags
    page.get_by_role("link", name="Train a model on it").click()
    expect(page.locator("#new-unit")).to_have_value(file.stem)
    with measure_step(server, "train"):
        page.click("#train")
        page.wait_for_selector(".job.done")
    with measure_step(server, "backtest"):
        page.wait_for_selector(".backtest .js-plotly-plot")


def main() -> None:
    expect.set_options(timeout=TIMEOUT_MS)
    for rows in map(int, sys.argv[1:] or (100_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
            file = write_history(Path(directory, "history.csv"), rows, TAGS)
            print(f"{rows:,} rows × {TAGS} tags, {file.stat().st_size / 1e6:,.0f} MB of CSV")
            with run_server(Path(directory, "workspace")) as (port, server):
                page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
                page.set_default_timeout(TIMEOUT_MS)
                page.goto(f"http://127.0.0.1:{port}/data")
                run_workflow(page, server, file, rows)


if __name__ == "__main__":
    main()
