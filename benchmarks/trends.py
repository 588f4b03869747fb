"""python -m benchmarks.trends [--days 365] [--period 1] [--scored-rows 200000] [--no-browser]"""

import statistics
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import click
from plotly.io.json import to_json_plotly

from benchmarks.screen_load.chromium import open_page
from benchmarks.screen_load.site import run_server
from benchmarks.stored_history import TAGS, add_unit, generate_runs, print_disk_use, repeat_summaries, store_scored_rows
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.web.pages.trends.page import refresh_trends
from plantmap.app.web.pages.trends.time_range import TimeRange
from plantmap.app.web.server import create_app

UNIT_NAME, SHOWN_TAGS, REPEAT_COUNT = "unit-1", list(TAGS[:3]), 5
SPAN_ROWS = (3600, 26_000, 86_400)  # at 1 Hz, 26,000 rows is the longest span without rollups, and so the slowest
RECENT_ROWS = 27_000
_IS_DRAWN = "document.querySelector('#trends-chart .js-line') && document.querySelector('#trends-heat-map image')"
_TIME_LINK = f"""async url => {{
    const frame = () => new Promise(requestAnimationFrame), start = performance.now();
    history.pushState({{}}, "", url);
    dispatchEvent(new CustomEvent("_dashprivate_pushstate"));
    while (!({_IS_DRAWN})) await frame();
    await frame();
    return (performance.now() - start) / 1000;
}}"""


def build_history(workspace: Workspace, days: float, period: float, scored_rows: int) -> None:
    """Add a unit with `days` of rows `period` seconds apart. The first `scored_rows` and the latest are real."""
    unit, runs, now = add_unit(workspace, UNIT_NAME, period), generate_runs(), time.time_ns() // 1000
    store_scored_rows(workspace, unit, runs, now - round(days * 86400e6), scored_rows)
    print_disk_use(workspace, unit)
    recent_start = now - round(RECENT_ROWS * period * 1e6)
    repeat_summaries(workspace, unit, recent_start)
    store_scored_rows(workspace, unit, runs, recent_start, RECENT_ROWS)


def time_callback(workspace: Workspace, period: float) -> None:
    """Print the server's CPU time and response size for spans at both ends of the history, and for all of it."""
    first, last = workspace.state_intervals.get_time_span(workspace.units.get(UNIT_NAME)) or (0, 0)
    spans = {f"The oldest {rows:,} rows": (first, first + round(rows * period * 1e6)) for rows in SPAN_ROWS}
    spans |= {f"The newest {rows:,} rows": (last - round(rows * period * 1e6), last) for rows in SPAN_ROWS[:2]}
    spans |= {"A tenth of the history": (last - (last - first) // 10, last), "The whole history": (first, last)}
    with create_app(Plant(workspace)).test_request_context():
        for name, span in spans.items():
            time_range, seconds = asdict(TimeRange.from_times(*span)), []
            for _ in range(REPEAT_COUNT):
                started = time.process_time()
                response = to_json_plotly(refresh_trends(0, SHOWN_TAGS, time_range, "peak", UNIT_NAME, None))
                seconds.append(time.process_time() - started)
            timings = f"{seconds[0]:.2f} s of server CPU at first, then {statistics.median(seconds[1:]):.2f} s"
            print(f"{name}: {timings}; {len(response) / 1e3:.0f} kB")


def time_browser(directory: Path) -> None:
    """Print the time until Chromium has painted the whole history of the workspace in `directory`."""
    path = f"/trends?unit={UNIT_NAME}&span=all&tag={'&tag='.join(SHOWN_TAGS)}"
    seconds: dict[str, list[float]] = {"from a link": [], "reloaded": []}
    with run_server(directory) as (port, _), open_page(port) as page:
        for _ in range(REPEAT_COUNT):
            seconds["from a link"].append(page.evaluate(_TIME_LINK, path))
            page.reload(wait_until="commit")
            seconds["reloaded"].append(
                page.wait_for_function(f"() => {_IS_DRAWN} && performance.now() / 1000").json_value()
            )
            page.get_by_role("link", name="Live", exact=True).click()
            page.wait_for_selector("#chart .js-line", state="attached")
    for name, values in seconds.items():
        print(f"Whole history {name}: median {statistics.median(values):.2f} s, slowest {max(values):.2f} s")


@click.command()
@click.option("--days", default=365.0, help="Length of the history.")
@click.option("--period", default=1.0, help="Seconds between rows.")
@click.option("--scored-rows", default=200_000, help="Rows to score. Their summaries are repeated to fill the history.")
@click.option("--browser/--no-browser", default=True, help="Also time the page in Chromium.")
def main(days: float, period: float, scored_rows: int, browser: bool) -> None:
    """Print the disk use of a simulated history, and time Trends on it with three tags and the heat map of all 52."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        workspace = Workspace(Path(directory))
        build_history(workspace, days, period, scored_rows)
        time_callback(workspace, period)
        if browser:
            time_browser(Path(directory))


if __name__ == "__main__":
    main()
