"""The one client that is a real browser. Durations are measured in the page, after the result is painted."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Page, sync_playwright

from benchmarks.screen_load.site import get_unit_name

_MAP = "document.querySelector('#map .js-plotly-plot')"
NEWEST = f"{_MAP}?.data?.find(trace => trace.name === 'newest')?.customdata[0]"
# JavaScript readiness condition by page title.
_READY = {
    "Overview": "document.querySelector('.tile')",
    "Alarms": "document.querySelector('#open-alarms > *')",
    "Isolation": "document.querySelector('#isolation .heatmaplayer image')",
    "Live": f"{NEWEST} && document.querySelector('#banner-state') && document.querySelector('#why-sentence')",
}
_TIMED = """async () => {
    const frame = () => new Promise(requestAnimationFrame), start = performance.now();
    %s;
    while (!(%s) && performance.now() - start < 20000) await frame();
    await frame();
    return (performance.now() - start) / 1000;
}"""


@contextmanager
def open_page(port: int, title: str = "Live") -> Iterator[Page]:
    """Yield the first unit's page `title` from the server on `port`, once it is ready."""
    if not (chromium := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        sys.exit("This benchmark needs chromium on the PATH.")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.goto(f"http://127.0.0.1:{port}/{title.lower()}?unit={get_unit_name(0)}", timeout=60_000)
        page.wait_for_function(f"() => !!({_READY[title]})", timeout=60_000)
        yield page


def record_redraws(page: Page, seconds: float) -> list[tuple[float, int]]:
    """Return (wall time, newest sample timestamp) for each redraw of the map on `page` during `seconds`."""
    page.evaluate(f"""() => {{
        window.seen = [];
        {_MAP}.on("plotly_afterplot", () => {{
            const newest = {NEWEST};
            requestAnimationFrame(() => setTimeout(() => seen.push([Date.now() / 1000, newest])));
        }});
    }}""")
    time.sleep(seconds)
    return page.evaluate("() => seen")


def time_navigation(page: Page) -> dict[str, float]:
    """Return the seconds from a click in the header until each page is ready. `page` ends on Live."""
    click = "[...document.querySelectorAll('nav a')].find(link => link.textContent === '%s').click()"
    seconds = {}
    for title, ready in _READY.items():
        seconds[title] = page.evaluate(_TIMED % (click % title, ready))
        time.sleep(0.5)
    return seconds


def time_reload(page: Page) -> float:
    """Return the seconds to reload Live in `page`, with the scripts in the browser's cache."""
    page.goto(page.url, wait_until="commit")
    return page.wait_for_function(f"() => {_READY['Live']} && performance.now() / 1000").json_value()


def time_why_panel(page: Page, point: int) -> float:
    """Return the seconds from selecting the chart's sample at index `point` until Why explains it."""
    select_script = f"""const time = document.querySelector('#chart .js-plotly-plot').data[0].customdata[{point}];
               dash_clientside.set_props('selection', {{ data: {{ time }} }})"""
    return page.evaluate(_TIMED % (select_script, "document.querySelector('#why-isolate').href.endsWith(time)"))
