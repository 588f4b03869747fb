"""Memory growth of a page that is left open."""

import json
import time

import numpy as np

from benchmarks.screen_load.chromium import open_page
from benchmarks.screen_load.memory import DATA, measure_page_memory
from benchmarks.screen_load.site import FAULT, SECOND, TAGS, get_unit_name, load_readings
from benchmarks.screen_load.traffic import Traffic
from plantmap.app.plant.common.clock import to_utc_datetime

SNAPSHOT_COUNT = 10
# The poller that redraws each page, by page title.
POLLERS = {"Live": "plots", "Overview": "overview", "Alarms": "open", "Isolation": "isolation"}
_SPEED_UP_AND_COUNT_POLLS = """name => {
    document.querySelectorAll('.poller').forEach(poller => poller.dataset.seconds /= 5);
    const plainFetch = fetch;
    Object.assign(window, { answers: 0, redraws: 0 });
    window.fetch = async (address, request) => {
        const response = await plainFetch(address, request);
        if (request.body.includes(`"${name}-poller"`)) {
            answers++;
            redraws += response.headers.get("Content-Length") > 40;  // a shorter answer says "nothing new"
        }
        return response;
    };
}"""


def measure_page_growth(port: int, first_time: int, title: str, samples: int, step: int) -> None:
    """Send `samples` samples from `first_time` on, `step` per poll, and print the heap size of the page `title`.

    The page's pollers run at five times their normal rate.
    """
    traffic, started = Traffic(port), time.monotonic()
    values = np.concatenate(
        [load_readings(0)[:480], load_readings(FAULT)[:120], load_readings(0)[480:], load_readings(13)[:120]]
    ).tolist()
    steps, snapshots = range(0, samples, step), []
    with open_page(port, title) as page, traffic.connect() as connection:
        page.evaluate(_SPEED_UP_AND_COUNT_POLLS, POLLERS[title])
        for number, first in enumerate(steps, start=1):
            rows = range(first, min(first + step, samples))
            batch = [
                {
                    "time": to_utc_datetime(first_time + row * SECOND).isoformat(),
                    "values": dict(zip(TAGS, values[row % len(values)], strict=True)),
                }
                for row in rows
            ]
            traffic.send_request(connection, "samples", f"/api/units/{get_unit_name(0)}/samples", json.dumps(batch))
            # Not `wait_for_function`, whose every call leaves a compiled script in the page.
            answers = page.evaluate("answers")
            while page.evaluate("answers") == answers:
                time.sleep(0.05)
            if number * SNAPSHOT_COUNT % len(steps) < SNAPSHOT_COUNT:
                redraws, size = page.evaluate("redraws"), measure_page_memory(page)
                snapshots.append((redraws, size[DATA]))
                sizes = ", ".join(f"{each:,} {name}" for name, each in size.items())
                seconds = time.monotonic() - started
                print(f"{rows.stop:7,} samples, {redraws:5,} redraws, {seconds:4.0f} s: {sizes}", flush=True)
    for name, half in (("first", snapshots[: len(snapshots) // 2]), ("second", snapshots[len(snapshots) // 2 - 1 :])):
        growth = 1000 * np.polyfit(*zip(*half, strict=True), 1)[0]
        print(f"{title}, {name} half: data grows by {growth:.0f} kB per 1,000 redraws")
