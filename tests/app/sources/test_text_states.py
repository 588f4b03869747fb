"""A text state reaches a limit rule through each kind of source."""

import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import pytest

from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.sources.config import SourceSetup
from plantmap.app.plant.sources.setup import add_unit
from testkit.servers import Broker, OpcUaServer, SparkplugNode
from tests.app.training.test_calculated_tags import simulate_pump
from tests.support.plant_fixtures import wait_until
from tests.support.simulated_plants import train_with_som

pytestmark = pytest.mark.slow

ROWS = simulate_pump(300, 1).drop(columns="time").to_dict("records")
VALUES = ROWS[0]


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    history = simulate_pump(300, 0)
    history.loc[50:59, "Pump"] = "Stopped"
    model = train_with_som(history, limit_rules={"Pump tripped": 'Pump == "Tripped"'})
    replace(model, period=0.5).save(path := tmp_path_factory.mktemp("model") / "pump.plantmap")
    return path


@pytest.fixture
def check_source(workspace, model_file):
    """A function that adds a unit for `setup`, and sends it rows with two states through `send_row`."""

    def check(setup, send_row):
        unit, rows = add_unit(workspace, "pump", model_file, setup, "a test"), iter(ROWS)

        def has_limits(state, expected_limits):
            send_row(next(rows) | {"Pump": state})
            time.sleep(0.5)
            score = workspace.scores.find_at(unit)
            return score and score["index"] is not None and score["limits"] == expected_limits

        with Plant(workspace).run_loops():
            wait_until(lambda: has_limits("Running", ""), "a score within the rule", 90)
            wait_until(lambda: has_limits(" TRIPPED", "Pump tripped"), "a score that violates the rule", 30)

    return check


@pytest.fixture
def broker(tmp_path):
    (server := Broker(tmp_path / "broker")).start()
    yield server
    server.kill()


def test_mqtt_objects(check_source, broker):
    check_source(SourceSetup(broker.get_address("#")), lambda row: broker.publish([("a", row)]))


def test_mqtt_topics(check_source, broker):
    def send_row(row):
        broker.publish([(f"plant/{tag}", value) for tag, value in row.items()])

    check_source(SourceSetup(broker.get_address("#")), send_row)


def test_sparkplug(check_source, broker):
    def build_metric(name, value):
        return {"name": name, "value": value, "type": "String" if isinstance(value, str) else "Double"}

    (node := SparkplugNode()).start(broker, [build_metric(*item) for item in VALUES.items()])
    try:
        setup = SourceSetup(broker.get_address("spBv1.0/plant/#"), request_rebirth=True)
        check_source(setup, lambda row: node.publish_data(*(build_metric(*item) for item in row.items())))
    finally:
        node.kill()


def test_opc_ua(check_source, tmp_path):
    (server := OpcUaServer(tmp_path / "opcua")).start(VALUES)
    try:
        check_source(SourceSetup(server.address), lambda row: [server.write(*item) for item in row.items()])
    finally:
        server.kill()


def test_sql(check_source, tmp_path):
    def send_row(row):
        database.execute(f"INSERT INTO log VALUES (?{', ?' * len(VALUES)})", (time.time(), *row.values()))

    with closing(sqlite3.connect(tmp_path / "plant.db", isolation_level=None)) as database:
        columns = ", ".join(f'"{tag}" {"text" if tag == "Pump" else "real"}' for tag in VALUES)
        database.execute(f"CREATE TABLE log (at real, {columns})")
        check_source(SourceSetup(f"sqlite:///{tmp_path / 'plant.db'}", table="log", time_column="at"), send_row)
