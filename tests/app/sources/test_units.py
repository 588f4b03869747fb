import asyncio
import dataclasses
import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from plantmap.app.cli import main
from plantmap.app.cli.workspace import get_actor
from plantmap.app.plant.runtime.demos import BUNDLED_DATA_DIRECTORY
from plantmap.app.plant.sources.base import Feed
from plantmap.app.plant.sources.config import SourceSetup
from plantmap.app.plant.sources.connection import Connection, parse_address
from plantmap.app.plant.sources.mqtt.source import MqttSource
from plantmap.app.plant.sources.opcua import session
from plantmap.app.plant.sources.replay import ReplaySource, start_replay
from plantmap.app.plant.sources.rows.ingestion import ReadingBatch, ingest_batch
from plantmap.app.plant.sources.rows.readings import build_readings
from plantmap.app.plant.sources.setup import prepare_connection
from plantmap.app.plant.sources.tag_mapping import match_names
from plantmap.core.common.errors import InputError
from tests.support.plant_fixtures import START, add_unit

MODEL = str(BUNDLED_DATA_DIRECTORY / "reactor.plantmap")
SECRET = "hunter2"


@pytest.fixture
def run_unit_command(workspace):
    return lambda *arguments, **options: CliRunner().invoke(
        main, ["unit", *arguments, "--workspace", str(workspace.directory)], **options
    )


def test_a_unit_is_added_paused_resumed_and_removed(run_unit_command, workspace):
    assert run_unit_command("add", "反应器 1", "--model", MODEL, "--source", "http").exit_code == 0
    assert "already a unit" in run_unit_command("add", "反应器 1", "--model", MODEL, "--source", "http").stderr
    assert run_unit_command("test", "反应器 1").exit_code == 0
    run_unit_command("pause", "反应器 1")
    assert "paused" in run_unit_command("list").output
    run_unit_command("resume", "反应器 1")
    assert "paused" not in run_unit_command("list").output
    assert run_unit_command("remove", "反应器 1", input="n\n").exit_code == 1
    assert workspace.units.list_names() == ["反应器 1"]
    workspace.samples.append(workspace.units.get("反应器 1"), np.array([1]), ["a"], np.ones((1, 1)))
    assert run_unit_command("remove", "反应器 1", "--yes").exit_code == 0
    assert workspace.database.fetch_all("SELECT * FROM samples") == []
    assert workspace.units.list_names() == list(workspace.versions.directory.iterdir()) == []
    assert [entry["actor"] for entry in workspace.audit.list_latest(10)] == [get_actor()] * 4


def test_the_test_command_names_tags_that_are_not_found(run_unit_command, tmp_path):
    (tmp_path / "log.csv").write_text("time,CA,TI-1\n2024-01-01 00:00,1,2\n2024-01-01 00:01,2,3\n")
    run_unit_command("add", "one", "--model", MODEL, "--source", str(tmp_path / "log.csv"), "--tag", "T=TI-1")
    result = run_unit_command("test", "one")
    assert "T: TI-1" in result.output
    assert "8 of 10 tags were not found" in result.stderr


@pytest.fixture
def no_broker_sessions(monkeypatch):
    """Keeps `unit set` and `unit remove` from connecting to the addresses in a test."""
    monkeypatch.setattr(MqttSource, "close_session", lambda *_: None)


@pytest.mark.parametrize(
    "source",
    [
        [f"mqtts://me:{SECRET}@127.0.0.1/plant/#"],
        [f"opc.tcp://me:a/#?@{SECRET}@127.0.0.1:4840"],
        [f"postgresql://me:{SECRET}@127.0.0.1/plant?sslmode=require", "--table", "readings"],
    ],
)
def test_a_password_in_an_address_is_stored_only_in_the_vault(run_unit_command, workspace, no_broker_sessions, source):
    result = run_unit_command("add", "one", "--model", MODEL, "--source", *source)
    assert result.exit_code == 0
    dump = "".join(workspace.database.connection.iterdump())
    assert SECRET not in result.output + run_unit_command("list").output + dump
    connection = Connection.from_unit(workspace, workspace.units.get("one"))
    assert SECRET in connection.password
    assert SECRET not in repr(connection)
    run_unit_command("remove", "one", "--yes")
    assert not list(workspace.directory.glob("secrets/*"))


@pytest.mark.parametrize(
    ("address", "expected_error"),
    [
        (f"opc.tcp://me:{SECRET}", "needs a host name"),
        (f"opc.tcp:/me:{SECRET}@127.0.0.1", "no such file"),
        (f"me:{SECRET}@127.0.0.1", "no such file"),
        (f"https://me:{SECRET}@127.0.0.1/", "unsupported scheme"),
        (f"mqtt://127.0.0.1/t?password={SECRET}", "its own field"),
        (f"mqtt://me:{SECRET}@127.0.0.1", "with a topic"),
        (f"mqtt://me:{SECRET}@[::1/t", "needs a host name"),
        (f"postgresql://127.0.0.1/plant?password={SECRET}", "its own field"),
        (f"mssql+pyodbc://127.0.0.1/?odbc_connect=UID%3Dme%3BPWD%3D{SECRET}", "its own field"),
    ],
)
def test_an_invalid_address_is_refused_without_showing_its_password(
    run_unit_command, workspace, address, expected_error
):
    result = run_unit_command("add", "one", "--model", MODEL, "--source", address)
    assert (result.exit_code, workspace.units.list_names()) == (1, [])
    assert expected_error in result.stderr
    assert SECRET not in result.output + "".join(workspace.database.connection.iterdump())


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["http", "--table", "a"], "table applies to sql sources, not to http"),
        (["http", "--max-lag", "-1"], "max_lag should be greater than or equal to 0, got -1"),
        (["opc.tcp://127.0.0.1", "--fingerprint", "12"], "64 hexadecimal digits"),
        (["sqlite:///a.db", "--table", "a", "--tag-column", "b"], "both tag_column and value_column"),
        (["sqlite:///{workspace}/plantmap.db", "--table", "users"], "inside the workspace"),
    ],
)
def test_an_invalid_option_is_named(run_unit_command, workspace, arguments, expected_error):
    arguments = [argument.format(workspace=workspace.directory) for argument in arguments]
    assert expected_error in run_unit_command("add", "one", "--model", MODEL, "--source", *arguments).stderr


def test_a_saved_password_goes_to_no_other_server(run_unit_command, workspace, no_broker_sessions):
    run_unit_command("add", "one", "--model", MODEL, "--source", f"mqtts://me:{SECRET}@127.0.0.1/a")
    assert run_unit_command("set", "one", "--source", "mqtts://me@127.0.0.1/b").exit_code == 0
    assert Connection.from_unit(workspace, workspace.units.get("one")).password == SECRET
    for other in ("mqtts://me@127.0.0.1:1/b", "mqtt://me@127.0.0.1:8883/b"):
        assert "password again" in run_unit_command("set", "one", "--source", other).stderr


def test_no_encryption_across_a_network_has_to_be_chosen(workspace, reactor_model):
    """Nothing connects here."""

    class UnencryptedServer:
        async def connect_and_get_server_endpoints(self):
            return []

    with pytest.raises(InputError, match="unencrypted"):
        prepare_connection(workspace, SourceSetup("mqtt://me:pw@broker.invalid/t"), reactor_model)
    assert (
        prepare_connection(workspace, SourceSetup("mqtt://me:pw@broker.invalid/t", unencrypted=True), reactor_model)[0]
        == "mqtt"
    )
    _, connection = prepare_connection(workspace, SourceSetup("opc.tcp://plc.invalid"), reactor_model)
    with pytest.raises(InputError, match="offers no encryption"):
        asyncio.run(session.configure_security(UnencryptedServer(), connection))


def test_an_address_is_separated_from_its_credentials():
    assert parse_address(" MQTTS://a%40b:p%20w@[::1]:1/x/# ") == ("mqtt", "mqtts://[::1]:1/x/#", "a@b", "p w")


def test_names_match_only_without_ambiguity():
    names = ["a/T", "b/T", "a/ti_101", "a/h", "a/H", "a/F"]
    matched = match_names(["T", "TI-101", "h", "Q", "F"], names, {"Q": "a/F"}, loosely=True)
    assert matched == {"TI-101": "a/ti_101", "h": "a/h", "Q": "a/F"}


def test_a_model_without_timestamps_gets_one_row_per_sample(workspace, reactor_model):
    unit = add_unit(workspace, "one", dataclasses.replace(reactor_model, period=None), "http")
    times = [START + offset for offset in (0, 1, 2, 1000, 10**9, 10**9 + 1)]
    readings = build_readings((time, column, 1.0) for time in times for column in range(len(reactor_model.tags)))
    assert ingest_batch(workspace, unit, ReadingBatch(reactor_model.tags, readings)).row_count == len(times)


def test_a_second_replay_says_that_its_dates_are_shifted(workspace, reactor_model, readings):
    frame = pd.DataFrame(readings[:8], columns=reactor_model.tags)
    frame.insert(0, "time", pd.date_range("2024-03-01", periods=8, freq="600ms"))
    upload = workspace.uploads.add("run.csv", io.BytesIO(frame.to_csv(index=False).encode()))
    unit, notices = add_unit(workspace, "one", reactor_model), []
    workspace.units.set_controls(unit, speed=100)
    for _ in range(2):
        start_replay(workspace, unit, upload)
        ReplaySource().run(Feed(workspace, workspace.units.get("one")))
        notices.append(ReplaySource().list_notices(workspace.units.get("one")))
    assert notices[0] == []
    assert "the file's 2024-03-01 00:00:00 is shown as 2024-03-01 00:00:10" in notices[1][0]
