import io
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import psutil
import pytest
from click.testing import CliRunner
from distributed import Client

from plantmap.app.batch.fleet import cluster
from plantmap.app.batch.fleet.plan import build_task, read_fleet
from plantmap.app.batch.fleet.results import build_summary_row
from plantmap.app.batch.fleet.worker import run_unit
from plantmap.app.cli import main
from plantmap.app.plant.runtime.demos import BUNDLED_DATA_DIRECTORY
from plantmap.core import InputError, load
from plantmap.core.alarms import AlarmRules, alarm_episodes
from tests.support.plant_fixtures import wait_until

DEFAULTS = """
[defaults]
train = "{unit}/history*.csv"
test = "{unit}/shift.csv"
map = "som"
alarms = { on_delay = 3 }
"""


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    """A function that writes a fleet file from each unit's TOML lines. Every unit gets the reactor's files."""
    monkeypatch.chdir(tmp_path)

    def write_fleet(**units):
        for name in units:
            if not (tmp_path / name).exists():
                (tmp_path / name).mkdir()
                for file in ("history", "shift"):
                    shutil.copy(BUNDLED_DATA_DIRECTORY / f"reactor-{file}.csv", tmp_path / name / f"{file}.csv")
        tables = "".join(f"[units.{name}]\n{lines}\n" for name, lines in units.items())
        (tmp_path / "site.toml").write_text(DEFAULTS + tables)
        return tmp_path / "site.toml"

    return write_fleet


@pytest.fixture
def dask_cluster(tmp_path):
    """A scheduler and two workers as `dask` starts them: a client, and the workers' processes by name."""
    processes, scheduler_file = [], tmp_path / "scheduler.json"

    def start_process(*arguments):
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", str(scheduler_file), *loopback]
        processes.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        return processes[-1]

    try:
        start_process("scheduler", "--port", "0")
        workers = {
            name: start_process("worker", "--no-nanny", "--nthreads", "1", "--name", name) for name in ("w1", "w2")
        }
        with Client(scheduler_file=scheduler_file, timeout=90, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
            yield client, workers
    finally:
        for process in processes:
            process.kill()
            process.wait()


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def read_statuses():
    return pd.read_csv("site-results/summary.csv", index_col="unit")["status"].to_dict()


@pytest.mark.slow
def test_results_equal_single_runs_though_a_worker_is_killed(fleet, dask_cluster, tmp_path):
    client, workers = dask_cluster
    file = fleet(a="", b='detector = "pca"\nfrom = 2000-01-01', c="", bad="")
    (tmp_path / "bad/history.csv").write_text("no table")
    arguments = "fleet", file, "--scheduler", client.scheduler.address
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_cli, *arguments)
        wait_until(lambda: sum(map(bool, client.processing().values())) == 2 or running.done())
        workers["w1"].kill()
        result = running.result()
    assert len(client.nthreads()) == 1
    assert read_statuses() == {"a": "trained", "b": "trained", "c": "trained", "bad": "failed"}
    assert result.exit_code == 1
    assert "1 of 4 units failed.\nbad: history.csv" in result.stderr

    for unit, options in (("a", []), ("b", ["--detector", "pca"])):
        run_cli("train", f"{unit}/history.csv", "--out", "single", "--map", "som", *options)
        directory = tmp_path / "site-results" / unit
        assert (directory / "model.plantmap").read_bytes() == (tmp_path / "single").read_bytes()
        evaluation = json.loads(run_cli("evaluate", "single", f"{unit}/shift.csv", "--json").stdout)
        assert json.loads((directory / "result.json").read_text())["evaluation"] == evaluation
        scores = load("single").score(f"{unit}/shift.csv")
        expected, alarms = alarm_episodes(scores, AlarmRules(on_delay=3)), pd.read_csv(directory / "alarms.csv")
        assert len(expected)
        assert list(pd.to_datetime(alarms["raised"], format="ISO8601")) == list(scores["time"][expected["raised"]])

    (tmp_path / "a/history.csv").touch()
    shutil.copy(tmp_path / "a/history.csv", tmp_path / "bad")
    shift = tmp_path / "c/shift.csv"
    shift.write_text("".join(shift.read_text().splitlines(keepends=True)[:-1]))
    fleet(a="", b="", c="", bad="")
    assert run_cli(*arguments).exit_code == 0
    assert read_statuses() == {"a": "unchanged", "b": "trained", "c": "trained", "bad": "trained"}


@pytest.mark.slow
def test_the_local_cluster_is_private_and_a_finished_fleet_needs_none(fleet, monkeypatch):
    listening, count_workers = [], cluster._count_workers

    def record_listening_ports(client):
        processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
        ports = {each.laddr for process in processes for each in process.net_connections() if each.status == "LISTEN"}
        listening.append((client.scheduler.address, ports))
        return count_workers(client)

    before = {each.laddr for each in psutil.Process().net_connections()}
    monkeypatch.setattr(cluster, "_count_workers", record_listening_ports)
    assert run_cli("fleet", fleet(a="test = []")).exit_code == 0
    address, ports = listening[0]
    assert address.startswith("tls://127.0.0.1:")
    assert [port.ip for port in ports - before] == ["127.0.0.1"] * 3  # the scheduler, the worker and its nanny

    monkeypatch.setattr(cluster, "run_tasks", None)
    assert "unchanged" in run_cli("fleet", "site.toml").stdout


def test_backtest_continues_across_files_and_uses_the_event_log(fleet, tmp_path):
    file = fleet(a='test = "a/part*.csv"\nevents = "{unit}/log.csv"\nlead_window = "2min"')
    file.write_text(file.read_text().replace("alarms = { on_delay = 3 }", ""))
    shift, failure_row = pd.read_csv("a/shift.csv"), 510  # the sample's untaught fault begins here
    shift["label"] = ["normal"] * failure_row + ["upset"] * (len(shift) - failure_row)
    shift.to_csv("a/shift.csv", index=False)
    for name, rows in (("part-b", shift[: failure_row + 200]), ("part-a", shift[failure_row + 200 :])):
        rows.to_csv(f"a/{name}.csv", index=False)
    (tmp_path / "a/log.csv").write_text(f"start,description\n{shift['time'][failure_row + 150]},Trip\n")
    task = build_task(read_fleet(file), "a")
    outcome = run_unit("a", task, task.compute_fingerprint())
    assert outcome.error is None

    (tmp_path / "model").write_bytes(outcome.files["model.plantmap"])
    expected = run_cli("backtest", "model", "a/shift.csv", "--events", "a/log.csv", "--lead-window", "2min", "--json")
    assert outcome.result["backtest"] == json.loads(expected.stdout)
    trip = next(event for event in outcome.result["backtest"]["events"] if event["name"] == "Trip")
    assert trip["detected"] and build_summary_row("a", outcome)["events_detected"] >= 1
    alarms = pd.read_csv(io.BytesIO(outcome.files["alarms.csv"]))
    assert list(alarms) == ["file", "kind", "state", "priority", "tags", "began", "raised", "cleared", "label"]
    last = alarms[alarms["kind"] == "process"].iloc[-1]
    assert (last["file"], last["label"]) == ("part-b.csv", shift["label"][failure_row])
    assert pd.Timestamp(last["raised"]) == pd.Timestamp(trip["raised"])

    (tmp_path / "a/log.csv").write_text("start,description\n")
    assert task.compute_fingerprint() != outcome.result["fingerprint"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('train = "other*.csv"', "No file matches"),
        ('events = "log.csv"', "No file matches"),
        ('lead_window = "soon"', "lead_window must be a duration"),
        ("train = 3", "train should be .*, got 3"),
        ('detecter = "pca"', "detecter"),
        ('detector = "pcb"', "detector.*'pcb'"),
        ("alarms.on_delay = 0", "on.delay"),
        ("alarms.delay = 1", "delay is not a known key"),
    ],
)
def test_invalid_unit_key_is_named(fleet, lines, message):
    with pytest.raises(InputError, match=message):
        build_task(read_fleet(fleet(a=lines)), "a")


@pytest.mark.parametrize("name", ["../a", "Aux"])
def test_a_name_must_suit_a_directory(fleet, name):
    file = fleet(a="")
    file.write_text(f'[units."{name}"]\ntrain = "a/history.csv"')
    assert "not a valid directory name" in run_cli("fleet", file).stderr


def test_output_directory_must_not_contain_inputs(fleet, tmp_path):
    file = fleet(a="test = []")
    file.write_text('out = "."' + file.read_text())
    (tmp_path / "a/alarms.csv").write_text("the control system's own")
    assert "output directory" in run_cli("fleet", file).stderr
    assert (tmp_path / "a/alarms.csv").exists()


def test_missing_dask_names_the_extra(fleet, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert 'pip install ".[fleet]"' in run_cli("fleet", fleet(a="")).stderr
