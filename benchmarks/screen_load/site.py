"""A workspace of many units with stored history, and the processes that serve and retrain it."""

import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.runtime.maintenance import HistoryMaintenance
from plantmap.app.plant.runtime.warm_up import SKIP_VARIABLE
from plantmap.app.plant.sources.config import SourceSetup
from plantmap.app.plant.sources.setup import change_source
from plantmap.app.plant.storage.jobs import TrainingRequest
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training.jobs import run_job_as_child
from plantmap.app.plant.trends.rollup_builder import update_trend_storage
from plantmap.core import Model, train
from plantmap.core.common.arrays import Floats
from plantmap.core.simulators import tennessee_eastman as tep

TAGS = tep.TennesseeEastman.tags[:50]
FAULT = 1  # it must show in TAGS, which lack the valve that reveals fault 4
SECOND = 10**6
BYTES_PER_ROW = 750  # a sample and its score
# What a copy of each table's rows selects: ?1 is the unit, and ?2 the shift in time.
_COPIES = {
    "samples": "?1, time + ?2, arrived, layout, readings",
    "scores": "?1, time + ?2, version, layout, numbers, texts",
    "state_intervals": "?1, first + ?2, last + ?2, state, kind, watched + ?2",
}


def get_unit_name(number: int) -> str:
    return f"unit-{number + 1}"


def load_readings(fault: int) -> Floats:
    """Return the (rows, 50) values of the Tennessee Eastman test run `fault`, from the onset if it has one."""
    return tep.test_run(fault).values[tep.ONSET if fault else 0 :, : len(TAGS)]


def train_model(period: float = 1.0) -> Model:
    """Train on case C with the default settings, 50 tags and a `period` in seconds."""
    runs = [replace(run, values=run.values[:, :50], tags=TAGS) for run in tep.TennesseeEastman.training_history()]
    return replace(train(runs), period=period)


def build_workspace(
    directory: Path,
    model: Model,
    days: list[float],
    get_address: Callable[[int], str] = lambda _: "http",
    *,
    is_sealed: bool = True,
) -> int:
    """Create a workspace in `directory` with a unit, and a copy of `model`, for each history length in `days`.

    The history repeats one scored block of 480 rows that contains a fault. `get_address` gives the source of each unit
    number. Unless `is_sealed`, the server has to seal the old rows. Returns the next sample's timestamp.
    """
    block = np.concatenate([load_readings(0)[:120], load_readings(FAULT)[:60], load_readings(0)[120:420]])
    period = round((model.period or 1) * SECOND)
    copies = [max(1, round(each * 86400 * SECOND / period / len(block))) for each in days]
    if (required_bytes := sum(copies) * len(block) * BYTES_PER_ROW) > 0.8 * shutil.disk_usage(directory.parent).free:
        sys.exit(
            f"The history needs {required_bytes / 1e9:.1f} GB in {directory.parent}. Store fewer days, or set TMPDIR."
        )
    workspace, end = Workspace(directory), int(time.time()) * SECOND
    file, template = workspace.versions.write_file(model), workspace.units.add("pattern")
    workspace.units.set_version(template, workspace.versions.add(template, file, "benchmark", []).number)
    workspace.samples.append(template, end + period * np.arange(-len(block), 0), TAGS, block)
    scorer, connection = Scorer(workspace), workspace.database.connection
    while scorer.score_round():
        pass
    connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; BEGIN")
    for table in _COPIES:
        connection.execute(f"CREATE TEMP TABLE pattern_{table} AS SELECT * FROM {table}")
    for number, count in enumerate(copies):
        unit = workspace.units.add(get_unit_name(number), "http")
        version = "SELECT ?, number, file, settings, author, data, created FROM versions WHERE unit = ?"
        connection.execute(f"INSERT INTO versions {version}", (unit.id, template.id))
        stream = "SELECT ?, version, saved, time, learning FROM streams WHERE unit = ?"
        connection.execute(f"INSERT INTO streams {stream}", (unit.id, template.id))
        workspace.units.set_version(unit, 1)
        shifts = [(unit.id, offset * len(block) * period) for offset in range(1 - count, 1)]
        for table, columns in _COPIES.items():
            connection.executemany(f"INSERT INTO {table} SELECT {columns} FROM pattern_{table}", shifts)
    connection.commit()
    connection.execute("PRAGMA foreign_keys = ON")
    workspace.units.remove(template)
    maintenance = HistoryMaintenance(workspace)
    while (is_sealed and maintenance.run_step()) | update_trend_storage(workspace):
        pass
    for number, unit in enumerate(workspace.units.list_all()):
        change_source(workspace, unit, SourceSetup(get_address(number)), "benchmark")
        (own_file := file.with_stem(unit.name)).hardlink_to(file)  # so that the server loads a model for each unit
        connection.execute("UPDATE versions SET file = ? WHERE unit = ?", (own_file.name, unit.id))
    connection.close()
    with workspace.database.path.open("r+b") as written:
        os.fsync(written.fileno())  # or the server's first commit would wait for all of it
    return end


@contextmanager
def run_server(directory: Path) -> Iterator[tuple[int, psutil.Process]]:
    """Run `plantmap serve` on the workspace `directory`, and yield its loopback port and its process."""
    command = [sys.executable, "-m", "plantmap.app.cli", "serve", "--port", "0", "--workspace", str(directory)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | {SKIP_VARIABLE: "1"}) as server:
        try:
            assert server.stdout
            address_match = re.search(r"127\.0\.0\.1:(\d+)", server.stdout.readline())
            assert address_match, "the server did not start"
            yield int(address_match[1]), psutil.Process(server.pid)
        finally:
            server.kill()


class ResourceMeter:
    """The resources of the `server` process and its children, from the creation of the meter."""

    def __init__(self, server: psutil.Process) -> None:
        self._processes = [server, *(child for child in server.children() if child.memory_info().rss > 50e6)]
        self._start_seconds, self._start_time = self._read_cpu_seconds(), time.monotonic()

    def format_usage(self) -> str:
        processes, elapsed = self._processes, time.monotonic() - self._start_time
        shares = (self._read_cpu_seconds() - self._start_seconds) / elapsed
        file_count = sum(each.num_handles() if psutil.WINDOWS else each.num_fds() for each in processes)
        return (
            f"{' + '.join(f'{share:.0%}' for share in shares)} of one core, "
            f"{sum(each.memory_info().rss for each in processes) / 1e9:.1f} GB, "
            f"{sum(each.num_threads() for each in processes)} threads, {file_count} open files"
        )

    def _read_cpu_seconds(self) -> Floats:
        return np.array([sum(process.cpu_times()[:2]) for process in self._processes])


@contextmanager
def run_training_loop(directory: Path) -> Iterator[None]:
    """Run training jobs continuously on the workspace `directory`, at the priority of the server's jobs."""
    process = multiprocessing.get_context("spawn").Process(target=_train_repeatedly, args=(directory,), daemon=True)
    process.start()
    try:
        yield
        assert process.is_alive(), "the training failed"
    finally:
        process.kill()
        process.join()


def _train_repeatedly(directory: Path) -> None:
    jobs = Workspace(directory).jobs
    while True:
        job = jobs.add(TrainingRequest("retrained", "benchmark", simulator="tep"))
        run_job_as_child(directory, job.id)
        assert jobs.get(job.id).status == "done", jobs.get(job.id).stage
