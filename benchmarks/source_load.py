"""What each kind of source costs a server, and how far behind the plant its scores then are.

python -m benchmarks.source_load [--units 20] [KIND...]

Every unit gets 50 changing tags a second. Needs the `test` extra, and mosquitto.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

import numpy as np
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.screen_load import site
from benchmarks.screen_load.site import SECOND, TAGS, get_unit_name
from benchmarks.screen_load.traffic import Traffic
from plantmap.app.plant.common.clock import to_utc_datetime
from plantmap.app.plant.sources.config import SourceSetup
from plantmap.app.plant.sources.setup import change_source
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core import Model
from testkit.servers import Broker, OpcUaServer

SETTLING_SECONDS, MEASURED_SECONDS = 15, 15

Values = dict[str, float]
# Each unit's address, and what sends one unit's sample to it, given the server's port, the unit and the time.
Transport = tuple[Callable[[int], str], Callable[[int, int, str, Values], object]]


@contextmanager
def connect_http(_: Path) -> Iterator[Transport]:
    def send_sample(port: int, unit: int, timestamp: str, values: Values) -> None:
        with (traffic := Traffic(port)).connect() as link:
            body = json.dumps([{"time": timestamp, "values": values}])
            traffic.send_request(link, "sample", f"/api/units/{get_unit_name(unit)}/samples", body)

    yield lambda unit: "http", send_sample


@contextmanager
def connect_growing_file(directory: Path) -> Iterator[Transport]:
    def get_address(unit: int) -> str:
        lines = (
            f"{to_utc_datetime((int(time.time()) - 999 + index) * SECOND).isoformat()},{','.join(map(str, row))}\n"
            for index, row in enumerate(site.load_readings(0)[:300].tolist())
        )
        (file := directory / f"{unit}.csv").write_text(f"time,{','.join(TAGS)}\n{''.join(lines)}")
        return str(file)

    def send_sample(_: int, unit: int, timestamp: str, values: Values) -> None:
        with (directory / f"{unit}.csv").open("a") as file:
            print(timestamp, *values.values(), sep=",", file=file)

    yield get_address, send_sample


@contextmanager
def _connect_mqtt(directory: Path, messages: Callable[[str, Values], dict[str, object]]) -> Iterator[Transport]:
    broker, client = Broker(directory / "broker"), Client(CallbackAPIVersion.VERSION2)
    broker.start()

    def send_sample(_: int, unit: int, timestamp: str, values: Values) -> None:
        for topic, content in messages(timestamp, values).items():
            client.publish(f"plant/{unit}/{topic}", json.dumps(content), qos=1)

    try:
        client.connect("127.0.0.1", broker.port)
        client.loop_start()
        yield lambda unit: f"mqtt://127.0.0.1:{broker.port}/plant/{unit}/#", send_sample
    finally:
        client.loop_stop()
        broker.kill()


def connect_mqtt_rows(directory: Path) -> AbstractContextManager[Transport]:
    return _connect_mqtt(directory, lambda timestamp, values: {"row": {"time": timestamp, "values": values}})


def connect_mqtt_tags(directory: Path) -> AbstractContextManager[Transport]:
    return _connect_mqtt(
        directory, lambda timestamp, values: {tag: {"time": timestamp, "value": values[tag]} for tag in values}
    )


@contextmanager
def connect_opc_ua(directory: Path) -> Iterator[Transport]:
    """All units subscribe to the same variables."""
    server = OpcUaServer(directory / "opcua")
    server.start(dict.fromkeys(TAGS, 0.5))

    def send_sample(_: int, unit: int, _timestamp: str, values: Values) -> None:
        for tag, value in values.items() if unit == 0 else ():
            server.write(tag, value)

    try:
        yield lambda unit: server.address, send_sample
    finally:
        server.kill()


KINDS = {
    "http": connect_http,
    "growing_file": connect_growing_file,
    "mqtt_rows": connect_mqtt_rows,
    "mqtt_tags": connect_mqtt_tags,
    "opc_ua": connect_opc_ua,
}


def measure_load(kind: str, model: Model, count: int, directory: Path) -> None:
    site.build_workspace(directory / "workspace", model, [0] * count)
    workspace, rows, lags = Workspace(directory / "workspace"), site.load_readings(0).tolist(), []
    with KINDS[kind](directory) as (get_address, send_sample), closing(workspace.database.connection):
        units = workspace.units.list_all()
        for number, unit in enumerate(units):
            change_source(workspace, unit, SourceSetup(get_address(number)), "benchmark")
        with site.run_server(workspace.directory) as (port, server):
            start = int(time.time()) + 1
            for second in range(SETTLING_SECONDS + MEASURED_SECONDS):
                if second == SETTLING_SECONDS:
                    meter, lags = site.ResourceMeter(server), []
                for number, unit in enumerate(units):
                    time.sleep(max(start + second + number / count - time.time(), 0))
                    lags.append(time.time() - workspace.scores.get_last_scored_time(unit) / SECOND)
                    timestamp = to_utc_datetime(round((start + second + number / count) * SECOND)).isoformat()
                    send_sample(port, number, timestamp, dict(zip(TAGS, rows[second], strict=True)))
            usage = meter.format_usage()
    age = f"when a sample is sent, the newest score is {np.quantile(lags, 0.95):.1f} s old (95th percentile)"
    print(f"{kind:13} {count} units: {usage}; {age}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--units", type=int, default=20)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    options, model = parser.parse_args(), site.train_model()
    for kind in options.kinds or KINDS:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            measure_load(kind, model, options.units, Path(directory))


if __name__ == "__main__":
    main()
