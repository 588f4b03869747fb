"""The senders of a site's samples, one class for each kind of source. Times are in seconds, timestamps in µs."""

import asyncio
import itertools
import json
import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.screen_load.site import FAULT, SECOND, TAGS, get_unit_name, load_readings
from benchmarks.screen_load.traffic import Exchange, Traffic
from plantmap.app.plant.common.clock import to_utc_datetime
from testkit.servers import Broker, OpcUaServer

FAULTY_EVERY = 10  # units; the first has a fault


class Senders(ABC):
    """Sends one sample per unit and `period`, in real time. The units' samples are spread evenly over each period."""

    def __init__(self, directory: Path, unit_count: int, period: float) -> None:
        self.unit_count, self.period, self.start_time = unit_count, period, math.inf
        self._values = {
            fault: [json.dumps(dict(zip(TAGS, row, strict=True))) for row in load_readings(fault).tolist()]
            for fault in (0, FAULT)
        }

    @abstractmethod
    def get_address(self, unit: int) -> str:
        """Return the source of `unit`."""

    def start(self, traffic: Traffic) -> None:
        self.start_time = math.ceil(time.time())
        traffic.start(lambda _: self._send_samples(traffic))

    def close(self) -> None:  # noqa: B027 (only some kinds run a server)
        """Stop the server that the units read from."""

    def get_due_time(self, unit: int, row: int) -> float:
        """Return the scheduled wall time of `row` of `unit`. Latency counts from it, so it includes back-pressure."""
        return self.start_time + (row + unit / self.unit_count) * self.period

    def get_timestamp(self, unit: int, row: int) -> int:
        return round(self.get_due_time(unit, row) * 1000) * 1000

    def build_body(self, unit: int, row: int) -> str:
        values = self._values[0 if unit % FAULTY_EVERY else FAULT]
        timestamp = to_utc_datetime(self.get_timestamp(unit, row)).isoformat()
        return f'[{{"time": "{timestamp}", "values": {values[(row + unit) % len(values)]}}}]'

    def iterate_schedule(self, traffic: Traffic) -> Iterator[tuple[int, int, float]]:
        """Yield each unit and row with the seconds until it is due, as long as `traffic` runs."""
        for row in itertools.count():
            for unit in range(self.unit_count):
                if traffic.stopping.is_set():
                    return
                yield unit, row, max(self.get_due_time(unit, row) - time.time(), 0)

    @abstractmethod
    def _send_samples(self, traffic: Traffic) -> None: ...


class HttpSenders(Senders):
    """Each unit has its own connection, and sends one request per sample."""

    def get_address(self, unit: int) -> str:
        return "http"

    def _send_samples(self, traffic: Traffic) -> None:
        asyncio.run(self._run_schedule(traffic))

    async def _run_schedule(self, traffic: Traffic) -> None:
        queues: dict[int, asyncio.Queue[int]] = defaultdict(asyncio.Queue)
        async with asyncio.TaskGroup() as group:
            tasks = []
            for unit, row, delay in self.iterate_schedule(traffic):
                await asyncio.sleep(delay)
                queues[unit].put_nowait(row)
                if row == 0:
                    tasks.append(group.create_task(self._post_rows(traffic, unit, queues[unit])))
            for task in tasks:
                task.cancel()

    async def _post_rows(self, traffic: Traffic, unit: int, rows: asyncio.Queue[int]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", traffic.port)
        head = f"POST /api/units/{get_unit_name(unit)}/samples HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        try:
            while True:
                body, started = self.build_body(unit, await rows.get()), time.time()
                writer.write(
                    f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
                )
                headers = await reader.readuntil(b"\r\n\r\n")
                content = await reader.readexactly(int(headers.partition(b"Content-Length:")[2].split()[0]))
                assert b'"accepted":1' in content, content
                traffic.exchanges.append(Exchange("sample", time.time(), time.time() - started, len(content)))
        finally:
            writer.close()


class MqttSenders(Senders):
    """One gateway publishes a message per sample to mosquitto, at QoS 1. Each unit has its own topic and session."""

    def __init__(self, directory: Path, unit_count: int, period: float) -> None:
        super().__init__(directory, unit_count, period)
        self._broker = Broker(directory / "broker")
        self._broker.start(settings=["set_tcp_nodelay true"])

    def get_address(self, unit: int) -> str:
        return self._broker.get_address(f"plant/{unit}/#")

    def close(self) -> None:
        self._broker.kill()

    def _send_samples(self, traffic: Traffic) -> None:
        client = Client(CallbackAPIVersion.VERSION2)
        client.max_inflight_messages = 0
        client.connect("127.0.0.1", self._broker.port)
        for unit, row, delay in self.iterate_schedule(traffic):
            time.sleep(delay)
            client.publish(f"plant/{unit}/row", self.build_body(unit, row), qos=1)
            client.loop_read()


class OpcUaSenders(Senders):
    """Each unit has its own session with node-opcua, and monitors the same 50 variables.

    They all change LEAD_SECONDS before each row's time, so that latency includes little waiting for the next row.
    """

    LEAD_SECONDS = 0.1

    def __init__(self, directory: Path, unit_count: int, period: float) -> None:
        super().__init__(directory, unit_count, period)
        self._server = OpcUaServer(directory / "opcua")
        self._server.start(dict(zip(TAGS, load_readings(0)[0].tolist(), strict=True)), maker="node-opcua")

    def get_address(self, unit: int) -> str:
        return self._server.address

    def close(self) -> None:
        self._server.kill()

    def get_due_time(self, unit: int, row: int) -> float:
        return self.get_timestamp(unit, row) / SECOND - self.LEAD_SECONDS

    def get_timestamp(self, unit: int, row: int) -> int:
        return round((self.start_time // self.period + 1 + row) * self.period * SECOND)

    def _send_samples(self, traffic: Traffic) -> None:
        rows = load_readings(0).tolist()
        for row in itertools.count():
            if traffic.stopping.wait(self.get_due_time(0, row) - time.time()):
                return
            for tag, value in zip(TAGS, rows[row % len(rows)], strict=True):
                self._server.write(tag, value)


SENDERS: dict[str, type[Senders]] = {"http": HttpSenders, "mqtt": MqttSenders, "opcua": OpcUaSenders}
