"""Kills a loaded server repeatedly, then checks that nothing acknowledged was lost or duplicated.

One unit gets whole rows and another one tag at a time, so that rows are open at the kill, while an operator
acknowledges alarms and the server seals continually.
Only what got no response is sent again, so anything acknowledged and then lost stays lost.
"""

import json
import os
import random
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import numpy as np
import pandas as pd
from tqdm import trange

from plantmap.app.plant.common.clock import to_utc_datetime
from plantmap.app.plant.runtime.demos import BUNDLED_DATA_DIRECTORY
from plantmap.app.plant.runtime.warm_up import SKIP_VARIABLE
from plantmap.app.plant.sources.config import SourceSetup
from plantmap.app.plant.sources.setup import add_unit
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.app.plant.storage.journal import ACKNOWLEDGED
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.history import History, align_for_scoring
from plantmap.core.simulators.reactor import Reactor
from testkit.waiting import wait_until

START, STEP = 1_700_000_000_000_000, 600_000  # microseconds
TIMEOUT_SECONDS = 300


def send_request(url: str, body: Any = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    with urlopen(Request(url, data, {"Content-Type": "application/json"}), timeout=TIMEOUT_SECONDS) as response:
        return json.load(response)


class Sender:
    """Sends a repeating cycle of reactor samples that ends in a fault."""

    def __init__(self, name: str, per_tag: bool) -> None:
        self.name, self.per_tag = name, per_tag
        self.acknowledged = 0
        self._cycle = Reactor.record(240, 99, "coolant too warm", fault_from=160).values

    def build_history(self, start: int, stop: int) -> History:
        numbers, width = np.arange(start, stop), len(Reactor.tags)
        times, values = START + STEP * numbers, self._cycle[numbers % len(self._cycle)]
        if self.per_tag:
            times, values = START + STEP // width * numbers + 7, self._cycle[numbers // width % len(self._cycle)]
            values = np.where(np.arange(width) == numbers[:, None] % width, values, np.nan)
        index = pd.DatetimeIndex(times.astype("datetime64[us]"), tz="UTC")
        return History(values, Reactor.tags, times=index, on_change=self.per_tag)

    def send_next(self, url: str) -> None:
        size = random.Random(self.acknowledged).randint(11, 99 if self.per_tag else 30)  # resent after a kill
        batch = self.build_history(self.acknowledged, self.acknowledged + size)
        samples = [
            {
                "time": to_utc_datetime(timestamp).isoformat(),
                "values": {t: v for t, v in zip(batch.tags, row, strict=True) if v == v},
            }
            for timestamp, row in zip(batch.microseconds.tolist(), batch.values.tolist(), strict=True)
        ]
        send_request(f"{url}/api/units/{self.name}/samples", samples)
        self.acknowledged += size


class Operator:
    def __init__(self) -> None:
        self.acknowledged: list[int] = []

    def send_next(self, url: str) -> None:
        for alarm in send_request(f"{url}/api/units/rows/alarms?limit=20"):
            if alarm["id"] not in self.acknowledged:
                send_request(f"{url}/api/alarms/{alarm['id']}/acknowledge", {})
                self.acknowledged.append(alarm["id"])
        time.sleep(0.02)


@contextmanager
def run_server(directory: Path) -> Iterator[str]:
    """Serve `directory`, yield the URL, and end with kill -9."""
    script = Path(__file__).with_name("sealing_server.py")
    command = [sys.executable, "-P", str(script), "serve", "--port", "0", "--workspace", str(directory)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | {SKIP_VARIABLE: "1"}) as process:
        try:
            announced = next(filter(None, (re.search(r"http://[\d.:]+", line) for line in process.stdout)), None)
            assert announced, "the server did not start"
            yield announced[0]
        finally:
            process.kill()


def list_history_files(directory: Path) -> set[Path]:
    return set(directory.glob("history/*/*/*"))


def verify_files(workspace: Workspace) -> int:
    """Check that the history directory holds exactly the segments, and return the number of sealed samples."""
    workspace.segments.delete_unlisted_files()
    paths = workspace.database.fetch_all("SELECT path FROM segments")
    assert list_history_files(workspace.directory) == {workspace.segments.directory / path for (path,) in paths}
    sealed_count = sum(len(pd.read_parquet(file)) for file in workspace.directory.glob("history/*/samples/*"))
    recent_count = workspace.database.fetch_all("SELECT count(*) FROM samples JOIN units ON id = unit")[0][0]
    assert sealed_count + recent_count == sum(map(workspace.samples.count_rows, workspace.units.list_all()))
    return sealed_count


def run_round(directory: Path, clients: list[Any], seconds: float) -> None:
    refusals: list[HTTPError] = []

    def send_until_killed(client: Any, url: str) -> None:
        with suppress(OSError, HTTPException):  # the server was killed
            try:
                while True:
                    client.send_next(url)
            except HTTPError as refusal:
                refusals.append(refusal)

    acknowledged, files = len(clients[-1].acknowledged), list_history_files(directory)
    with run_server(directory) as url:
        newest = f"{url}/api/units/rows/samples?limit=1"
        scored = send_request(newest)
        threads = [threading.Thread(target=send_until_killed, args=(client, url)) for client in clients]
        for thread in threads:
            thread.start()
        # The kill comes only once scoring, acknowledging and sealing are under way too.
        wait_until(lambda: refusals or send_request(newest) != scored, "a new score")
        wait_until(lambda: refusals or len(clients[-1].acknowledged) > acknowledged, "an acknowledgement")
        wait_until(lambda: refusals or list_history_files(directory) != files, "a new segment")
        time.sleep(seconds)
    for thread in threads:
        thread.join()
    assert not refusals, refusals


def verify_rows(workspace: Workspace, sender: Sender) -> int:
    unit = workspace.units.get(sender.name)
    model = workspace.versions.load_model(unit)
    expected = align_for_scoring(sender.build_history(0, sender.acknowledged), model.period)
    wait_until(lambda: workspace.scores.get_last_scored_time(unit) >= expected.microseconds[-1], "the last score")
    stored = workspace.samples.read_after(unit, EARLIEST, len(expected) + 1, expected.tags)
    np.testing.assert_array_equal(stored.microseconds, expected.microseconds)
    np.testing.assert_array_equal(stored.values, expected.values)
    live, offline = pd.DataFrame(workspace.scores.read_first(unit, len(expected) + 1)), model.stream().score(expected)
    assert live["state"].tolist() == offline["state"].tolist()
    np.testing.assert_allclose(live["index"].astype(float), offline["index"], rtol=1e-6)
    return len(expected)


def run_kill_test(directory: Path, kill_count: int) -> dict[str, int]:
    """Raises AssertionError at any loss, duplication or difference from offline scoring."""
    senders, operator, generator = [Sender("rows", False), Sender("tags", True)], Operator(), random.Random(0)
    workspace = Workspace(directory)
    for sender in senders:
        add_unit(workspace, sender.name, BUNDLED_DATA_DIRECTORY / "reactor.plantmap", SourceSetup("http"), "benchmark")
    workspace.database.connection.close()  # so that each server has to recover the database itself
    for _ in trange(kill_count, unit=" kills", leave=False):
        run_round(directory, [*senders, operator], generator.uniform(0, 0.3))
    with run_server(directory) as url:
        for sender in senders:
            sender.send_next(url)
        workspace = Workspace(directory)
        rows = sum(verify_rows(workspace, sender) for sender in senders)
    entries = workspace.database.fetch_all(
        "SELECT alarm, count(*) FROM journal WHERE change = ? GROUP BY alarm", ACKNOWLEDGED
    )
    counts = dict(map(tuple, entries))
    assert set(counts.values()) == {1}
    assert all(alarm in counts and workspace.alarms.get(alarm).acknowledged for alarm in operator.acknowledged)
    samples = sum(sender.acknowledged for sender in senders)
    return {
        "kills": kill_count,
        "samples": samples,
        "rows": rows,
        "sealed rows": verify_files(workspace),
        "acknowledgements": len(operator.acknowledged),
    }
