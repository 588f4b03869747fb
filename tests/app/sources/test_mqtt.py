import os
import socket
import time
from contextlib import ExitStack

import numpy as np
import pytest
from click.testing import CliRunner
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from plantmap.app.cli import main
from plantmap.app.plant.common.clock import to_utc_datetime
from plantmap.app.plant.common.process_limits import raise_open_file_limit
from plantmap.app.plant.runtime.demos import BUNDLED_DATA_DIRECTORY
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.runtime.removal import remove_unit
from plantmap.app.plant.sources.mqtt import source
from plantmap.app.plant.sources.setup import resume_restored_copy
from plantmap.app.plant.storage.backup import create_backup
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError
from plantmap.core.simulators.reactor import Reactor
from testkit.servers import PASSWORD, USER, Broker, SparkplugNode, create_certificate
from tests.support.plant_fixtures import START, STEP, wait_until
from tests.support.running_unit import RunningUnit

pytestmark = pytest.mark.slow


@pytest.fixture
def broker(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MIN_TEST_SECONDS", 0.5)
    yield (server := Broker(tmp_path / "broker"))
    server.kill()


@pytest.fixture
def subscribe(broker, start_unit):
    """A function that starts the broker if necessary, and a unit for a topic."""

    def start(topic, **options):
        if not broker.process:
            broker.start()
        unit = start_unit(broker.get_address(topic), **options)
        unit.wait_until_subscribed()
        return unit

    return start


def build_rows(readings, start, stop, topic="plant/rows"):
    return [
        (
            topic,
            {"time": to_utc_datetime(START + row * STEP).isoformat()}
            | dict(zip(Reactor.tags, readings[row], strict=True)),
        )
        for row in range(start, stop)
    ]


def build_values(value, tags=Reactor.tags):
    return [(f"plant/r/{tag}", value) for tag in tags]


def test_rows_over_tls_survive_an_invalid_message_a_pause_and_a_crash(broker, subscribe, readings, caplog):
    broker.start(secure=True)
    unit = subscribe("plant/#", user=USER, password=PASSWORD, certificate=broker.certificate)
    broker.publish([("plant/rows", '{"time": ')])
    unit.wait_for_notice("cannot be read")
    broker.publish(build_rows(readings, 0, 30))
    unit.wait_for_rows(30)

    unit.pause()
    broker.publish(build_rows(readings, 25, 100))
    unit.resume()
    unit.wait_for_rows(100)

    unit.pause()
    broker.kill()
    unit.resume()
    unit.wait_for_outage("cannot be reached")
    broker.start(secure=True)
    unit.wait_until_subscribed()
    broker.publish(build_rows(readings, 200, 240))
    unit.wait_for_rows(140)
    broker.publish(build_rows(readings, 100, 200))  # A store-and-forward gateway's backlog.
    rows = unit.wait_for_rows(240)
    np.testing.assert_array_equal(rows.values, readings)
    np.testing.assert_array_equal(rows.microseconds, START + STEP * np.arange(240))
    assert PASSWORD not in caplog.text


def test_a_process_with_over_1024_open_files_can_subscribe(broker, subscribe, readings):
    broker.start()
    raise_open_file_limit()
    with ExitStack() as files:
        for _ in range(1100):
            files.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        unit = subscribe("plant/#")
    broker.publish(build_rows(readings, 0, 3))
    np.testing.assert_array_equal(unit.wait_for_rows(3).values, readings[:3])


@pytest.mark.parametrize("loss", ["qos 0", "overflow", "untimed backlog"])
def test_no_value_is_held_across_a_pause(broker, subscribe, loss):
    broker.start(settings=["max_queued_messages 70"])
    unit = subscribe("plant/r/+")
    broker.publish(build_values(100))
    unit.wait_for_value("T", 100)
    unit.pause()
    if loss == "overflow":
        broker.publish([("plant/r/T", {"value": 100, "time": time.time()}) for _ in range(200)])
    elif loss == "untimed backlog":
        broker.publish([("plant/r/T", value) for value in range(200, 265)])
    broker.publish([("plant/r/T", 999)], qos=0 if loss == "qos 0" else 1)
    resumed_at = time.time() * 1e6
    unit.resume()
    unit.wait_until_subscribed()
    broker.publish([("plant/r/CA", 5)])
    unit.wait_for_value("CA", 5)
    rows = unit.read_rows()
    assert np.isnan(rows.values[rows.microseconds > resumed_at, Reactor.tags.index("T")]).all()
    assert ("66 queued messages were dropped" in unit.get_notices()) == (loss == "untimed backlog")


@pytest.mark.parametrize(("trust_retained", "expected"), [(False, [None, None, 3]), (True, [1, 2, 3])])
def test_a_retained_value_counts_only_if_it_is_recent_or_trusted(broker, subscribe, trust_retained, expected):
    broker.start()
    old, recent = {"value": 2, "time": time.time() - 86400}, {"value": 3, "time": time.time()}
    broker.publish([("plant/r/T", 1), ("plant/r/h", old), ("plant/r/FI-7", recent)], retain=True)
    unit = subscribe("plant/+/+", tags={"QC": "plant/r/FI-7"}, trust_retained=trust_retained)
    assert not len(unit.read_rows())  # Retained values alone do not show that the publisher is alive.
    broker.publish([("plant/r/CA", 4)])
    unit.wait_for_rows(2)
    assert [unit.read_values(tag)[1] for tag in ("T", "h", "QC")] == expected
    assert ("retained value may be old: T" in unit.get_notices()) != trust_retained


@pytest.mark.parametrize(
    ("will", "options"), [(("plant/r/status", "offline"), {}), (("gateways/7", "0"), {"status_topic": "gateways/7"})]
)
def test_a_last_will_ends_the_held_values(broker, subscribe, will, options):
    unit = subscribe("plant/r/+", **options)
    publisher = Client(CallbackAPIVersion.VERSION2)
    publisher.will_set(*will, qos=1)
    publisher.connect("127.0.0.1", broker.port)
    broker.publish(build_values(100))
    unit.wait_for_value("T", 100)
    publisher.socket().shutdown(socket.SHUT_RDWR)
    unit.wait_for_outage("publisher is offline")
    broker.publish([("plant/r/CA", 5)])
    unit.wait_for_value("CA", 5)
    assert unit.read_values("T")[-1] is None


def test_a_wildcard_does_not_mix_two_units(broker, subscribe, readings):
    unit = subscribe("plant/+")
    broker.publish(build_rows(readings, 0, 3, "plant/a"))
    unit.wait_for_rows(3)
    broker.publish(build_rows(readings, 3, 6, "plant/b") + build_rows(readings, 6, 9, "plant/a"))
    unit.wait_for_outage("arrives both as plant/a/CA and as plant/b/CA")
    unit.pause()
    broker.publish(build_rows(readings, 9, 12, "plant/b"))
    unit.resume()
    unit.wait_until_subscribed()
    assert len(unit.read_rows()) == 3


@pytest.mark.parametrize("gateway", ["kepware", "telegraf"])
def test_gateway_formats_are_read_with_their_quality(broker, subscribe, readings, gateway):
    unit = subscribe("gateway")
    for row in range(3):
        milliseconds = (START + row * STEP) // 1000
        cells = [(tag, value, (row, tag) != (1, "T")) for tag, value in zip(Reactor.tags, readings[row], strict=True)]
        items = [{"id": f"Channel1.R2.{tag}", "v": value, "q": good, "t": milliseconds} for tag, value, good in cells]
        qualities = {True: "The operation succeeded. StatusGood (0x0)", False: "Sensor failure (0x808C0000)"}
        metrics = [
            {"name": "opcua", "tags": {"id": tag}, "fields": {tag: value, "Quality": qualities[good]}}
            | {"timestamp": milliseconds}
            for tag, value, good in cells
        ]
        message = {"timestamp": milliseconds + 70, "values": items} if gateway == "kepware" else {"metrics": metrics}
        broker.publish([("gateway", message)])
    expected = readings[:3].copy()
    expected[1, Reactor.tags.index("T")] = np.nan
    rows = unit.wait_for_rows(3)
    np.testing.assert_array_equal(rows.values, expected)
    assert rows.microseconds.tolist() == [START, START + STEP, START + 2 * STEP]


@pytest.mark.parametrize("request_rebirth", [False, True])
def test_a_sparkplug_edge_node_is_followed_from_birth_to_death(broker, subscribe, request, request_rebirth):
    types = {"T": ("Int16", -5), "h": ("Boolean", True), "Q": ("Float", 1.5), "TC": ("Int64", -7)}
    metrics = [
        {"name": f"Inputs/{tag}", "alias": alias, "type": types.get(tag, ("Double",))[0]}
        | {"value": types.get(tag, (None, 2.25))[1], "timestamp": 1_600_000_000_000}
        for alias, tag in enumerate(Reactor.tags)
    ]
    broker.start()
    request.addfinalizer((node := SparkplugNode()).kill)
    if request_rebirth:
        node.start(broker, metrics)
    unit = subscribe("spBv1.0/plant/+/edge/reactor", request_rebirth=request_rebirth)
    if not request_rebirth:
        unit.wait_for_notice("Waiting for a birth message from plant/edge")
        node.start(broker, metrics)
    rows = unit.wait_for_rows(2)
    assert rows.values[1].tolist() == [metric["value"] for metric in metrics]
    assert rows.microseconds[0] > (time.time() - 100) * 1e6

    metric = {"alias": Reactor.tags.index("T"), "type": "Int16"}
    node.publish_data(metric | {"value": -300})
    unit.wait_for_value("T", -300)
    node.publish_data(metric | {"value": 1, "properties": {"Quality": {"type": "Int32", "value": 500}}})
    unit.wait_for_value("T", None)
    if request_rebirth:
        node.publish_device_death()
        unit.wait_for_outage("device plant/edge/reactor is offline")
    else:
        node.kill()
        unit.wait_for_outage("edge node plant/edge is offline")


def test_a_connection_test_names_the_cause(broker, try_source, tmp_path):
    client_certificate = create_certificate(tmp_path, "client")
    broker.start(secure=True, settings=["require_certificate true", f"cafile {client_certificate}"])
    client = {"client_certificate": client_certificate, "client_key": str(tmp_path / "client.key")}
    address = broker.get_address("plant/#")
    assert "Connected" in try_source(address, USER, PASSWORD, certificate=broker.certificate, **client).summary
    for arguments, options, expected in [
        ((address, USER, "wrong"), {"certificate": broker.certificate} | client, "user name and password"),
        ((address, USER, PASSWORD), {"certificate": broker.certificate}, "client certificate"),
        ((address, USER, PASSWORD), client | {"client_key": str(broker.directory / "server.key")}, "Cannot load"),
        ((address, USER, PASSWORD), client, "cannot be trusted"),
        ((address.replace("mqtts", "mqtt"),), {}, "mqtts://"),
    ]:
        with pytest.raises(InputError, match=expected):
            try_source(*arguments, **options)


@pytest.mark.parametrize(
    ("topic", "exit_code", "expected"), [("plant/#", 0, "T: plant/r/T"), ("plnat/#", 1, "No value")]
)
def test_the_test_command_fails_for_a_mistyped_topic(broker, tmp_path, topic, exit_code, expected):
    broker.start()
    broker.publish(build_values(1), retain=True)
    options = ["one", "--workspace", str(tmp_path / "workspace")]
    source_options = [
        "--model",
        str(BUNDLED_DATA_DIRECTORY / "reactor.plantmap"),
        "--source",
        broker.get_address(topic),
    ]
    CliRunner().invoke(main, ["unit", "add", *options, *source_options])
    result = CliRunner().invoke(main, ["unit", "test", *options])
    assert (result.exit_code, expected in result.output) == (exit_code, True)


def test_removing_a_unit_deletes_its_session(broker, subscribe, workspace):
    unit = subscribe("plant/#")
    assert remove_unit(workspace, unit.unit, "a test") == ""
    flags = []
    client = Client(CallbackAPIVersion.VERSION2, f"plantmap{unit.unit.config['key']}", clean_session=False)
    client.on_connect = lambda _client, _data, connect_flags, *_: flags.append(connect_flags)
    client.connect("127.0.0.1", broker.port)
    wait_until(lambda: client.loop(0.1) or flags)
    assert not flags[0].session_present


def test_a_restored_copy_reads_nothing_until_resumed_and_takes_no_messages(
    broker, subscribe, workspace, readings, tmp_path
):
    unit = subscribe("plant/#")
    create_backup(workspace.directory, tmp_path / "backup")
    create_backup(tmp_path / "backup", tmp_path / "copy")
    with Plant(copy := Workspace(tmp_path / "copy")).run_loops() as plant:
        copied_unit = RunningUnit(plant, copy.units.get("one"))
        broker.publish(build_rows(readings, 0, 15))
        unit.wait_for_rows(15)
        assert (copied_unit.reload().paused, len(copied_unit.read_rows())) == (True, 0)
        copied_unit.pause()
        assert resume_restored_copy(copy, "a test") == ["one"]
        copied_unit.wait_until_subscribed()
        broker.publish(build_rows(readings, 15, 30))
        assert (len(unit.wait_for_rows(30)), len(copied_unit.wait_for_rows(15))) == (30, 15)
    assert not copy.settings.get("restored_copy")
