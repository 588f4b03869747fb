"""Bytes written to the disk for each sample, on a site of 50-tag units at 1 Hz. Linux only.

python -m benchmarks.disk_writes [--units 200] [--seconds 64] [--group-size 2]

One thread does the server's writes in their usual order, so the result does not depend on the machine's load.
"""

import argparse
import json
import tempfile
import time
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import psutil

from benchmarks.screen_load.senders import FAULTY_EVERY
from benchmarks.screen_load.site import FAULT, SECOND, TAGS, build_workspace, load_readings, train_model
from plantmap.app.plant.common.clock import to_utc_datetime
from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.runtime.plant import TRENDS_INTERVAL_SECONDS
from plantmap.app.plant.runtime.scoring_process import ROUND_SECONDS
from plantmap.app.plant.sources.push import ingest_request
from plantmap.app.plant.storage.bands import MIN_COMPRESSED_ROWS
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.trends.rollup_builder import update_trend_storage
from plantmap.core import Model


def add_uncompressed_bands(workspace: Workspace, model: Model, end: int) -> None:
    """Give the units evenly spread numbers of uncompressed bands before the timestamp `end`, as on a running site."""
    units, values = workspace.units.list_all(), load_readings(0)
    with workspace.database.transaction():
        for age in range(MIN_COMPRESSED_ROWS - 1, 0, -1):
            row = values[age : age + 1]
            bands = np.stack([values[:1], values.std(axis=0)[None]])[..., model.baseline.monitored]
            for unit in units[age * len(units) // MIN_COMPRESSED_ROWS :]:
                workspace.bands.append(unit, model, np.array([end - age * SECOND]), row, bands)


def add_old_state_intervals(workspace: Workspace, end: int) -> None:
    """Give each unit several pages of state intervals, which end a day before the timestamp `end`."""
    insert = """INSERT INTO state_intervals
                SELECT units.id, value, value, 'normal', 'normal', value FROM units, json_each(?)"""
    workspace.database.write(insert, json.dumps([end - (86400 + age) * SECOND for age in range(300)]))


def measure_writes(directory: Path, model: Model, unit_count: int, seconds: int, group_size: int) -> None:
    end = build_workspace(directory, model, [0] * unit_count)
    add_uncompressed_bands(workspace := Workspace(directory), model, end)
    add_old_state_intervals(workspace, end)
    scorer, units, readings = Scorer(workspace), workspace.units.list_all(), (load_readings(0), load_readings(FAULT))
    rounds = np.array_split(np.random.default_rng(0).permutation(unit_count), round(1 / ROUND_SECONDS))

    def run_second(second: int) -> float:
        """Store and score one sample of each unit, and return the CPU seconds of storing them."""
        cpu_seconds, timestamp = 0.0, to_utc_datetime(end + second * SECOND).isoformat()
        for indices in rounds:
            start_seconds = time.process_time()
            for group in batched(indices.tolist(), group_size, strict=False):
                with workspace.database.transaction():
                    for index in group:
                        rows = readings[index % FAULTY_EVERY == 0]
                        values = dict(zip(TAGS, rows[(second + index) % len(rows)].tolist(), strict=True))
                        body = json.dumps([{"time": timestamp, "values": values}]).encode()
                        ingest_request(workspace, units[index], partial(units.__getitem__, index), body)
            cpu_seconds += time.process_time() - start_seconds
            assert scorer.score_round() == len(indices), scorer.errors
        while second % TRENDS_INTERVAL_SECONDS == 0 and update_trend_storage(workspace):
            pass
        return cpu_seconds

    run_second(0)  # this saves every stream
    workspace.database.fetch_all("PRAGMA wal_checkpoint")
    start_bytes = psutil.Process().io_counters().write_bytes
    cpu_seconds = sum(map(run_second, range(1, seconds + 1)))
    workspace.database.fetch_all("PRAGMA wal_checkpoint")
    byte_count, sample_count = psutil.Process().io_counters().write_bytes - start_bytes, unit_count * seconds
    print(f"{byte_count / sample_count / 1e3:.1f} kB a sample, {byte_count / seconds * 86400 / 1e9:.0f} GB a day")
    print(f"{cpu_seconds / sample_count * 1e3:.2f} ms of CPU time to store a sample")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--units", type=int, default=200)
    parser.add_argument("--seconds", type=int, default=64, help="of samples")
    parser.add_argument("--group-size", type=int, default=2, help="samples that share a commit")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        measure_writes(Path(directory) / "workspace", train_model(), options.units, options.seconds, options.group_size)


if __name__ == "__main__":
    main()
