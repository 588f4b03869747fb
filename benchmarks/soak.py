"""A simulated month through the running plant, printing the process's memory as it goes.

python -m benchmarks.soak [--days 30] [--period 10]

Samples come in over the HTTP API, singly and in batches. Each day has a fault and a lost sensor, every alarm is
acknowledged, and Live, Overview and Alarms are refreshed after every batch.
"""

import argparse
import gc
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import flask
import numpy as np
import psutil

from plantmap.app.plant.alarms import responses
from plantmap.app.plant.common.clock import to_utc_datetime
from plantmap.app.plant.runtime.demos import BUNDLED_DATA_DIRECTORY
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training.activation import activate_version
from plantmap.app.web.pages.alarms import journal
from plantmap.app.web.pages.live import banner, timeline
from plantmap.app.web.pages.overview import page as overview
from plantmap.app.web.server import create_app
from plantmap.core import load
from plantmap.core.common.arrays import Floats
from plantmap.core.simulators.reactor import Reactor

UNIT = "reactor"
WARM_UP_DAYS = 15  # for the bounded caches to fill


def simulate_day(day: int, rows: int) -> Floats:
    fault = list(Reactor.faults)[day % len(Reactor.faults)]
    values = Reactor.record(rows, 5000 + day, fault, fault_from=rows - rows // 20).values.copy()
    values[rows // 4 : rows // 4 + 50, day % values.shape[1]] = np.nan
    return values


def post_samples(app: flask.Flask, plant: Plant, times: np.ndarray, values: Floats) -> None:
    rows = np.where(np.isnan(values), None, values).tolist()
    samples = [
        {"time": to_utc_datetime(timestamp).isoformat(), "values": dict(zip(Reactor.tags, row, strict=True))}
        for timestamp, row in zip(times.tolist(), rows, strict=True)
    ]
    response = app.test_client().post(f"/api/units/{UNIT}/samples", json=samples)
    assert response.status_code < 300, response.text
    while plant.workspace.scores.find_unscored_units():
        assert not plant.scorer.errors, plant.scorer.errors
        time.sleep(0.01)


def refresh_pages_and_acknowledge(app: flask.Flask, workspace: Workspace) -> None:
    with app.test_request_context():
        banner.refresh_banner(0, UNIT, {})
        timeline.refresh_timeline(0, UNIT, None, {}, timeline.SLIDER_STEPS, timeline.SLIDER_STEPS)
        overview.refresh_overview(0, {})
        journal.refresh_journal(0, None, "all", UNIT, {})
    for alarm in workspace.alarms.list_open():
        responses.acknowledge_alarm(workspace, alarm.id, "soak")


def run_soak(directory: Path, days: int, period: int) -> list[float]:
    workspace = Workspace(directory)
    unit = workspace.units.add(UNIT, "http")
    file = workspace.versions.write_file(
        replace(load(BUNDLED_DATA_DIRECTORY / "reactor.plantmap"), period=float(period))
    )
    activate_version(workspace, unit, workspace.versions.add(unit, file, "soak", []).number)
    rows, start, memory = 86400 // period, int(time.time()) - (days + 1) * 86400, []
    batch_boundaries = [boundary + single for boundary in range(1, rows - 1, rows // 24) for single in (0, 1)]
    print("day   samples  alarms  memory MB  database MB  Python blocks")
    with Plant(workspace).run_loops() as plant:
        app, process = create_app(plant), psutil.Process()
        for day in range(days):
            times, values = (start + period * (day * rows + np.arange(rows))) * 10**6, simulate_day(day, rows)
            for batch in np.split(np.arange(rows), batch_boundaries):
                post_samples(app, plant, times[batch], values[batch])
                refresh_pages_and_acknowledge(app, workspace)
            memory.append(process.memory_info().rss / 1e6)
            alarms, stored = (
                len(workspace.alarms.list_history(unit, 10**6)),
                workspace.database.path.stat().st_size / 1e6,
            )
            gc.collect()
            scored, blocks = plant.scorer.rows_scored[UNIT], sys.getallocatedblocks()
            print(f"{day + 1:3} {scored:9,} {alarms:7} {memory[-1]:10.1f} {stored:12.1f} {blocks:14,}", flush=True)
    return memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--period", type=int, default=10, help="seconds between samples")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        memory = run_soak(Path(directory), options.days, options.period)
    if len(memory) > WARM_UP_DAYS:
        print(f"Memory on the last day over that on day {WARM_UP_DAYS}: {memory[-1] / memory[WARM_UP_DAYS - 1]:.3f}")


if __name__ == "__main__":
    main()
