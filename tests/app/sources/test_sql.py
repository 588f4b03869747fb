import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from plantmap.app.cli import main
from plantmap.app.plant.common.clock import to_utc_datetime
from plantmap.app.plant.sources.config import SourceSetup
from plantmap.app.plant.sources.setup import prepare_connection
from plantmap.app.plant.sources.sql import source
from plantmap.app.plant.sources.sql.history import import_period
from plantmap.app.plant.sources.sql.table import create_engine, open_table
from plantmap.core import read_history
from plantmap.core.common.errors import InputError
from plantmap.core.simulators.reactor import Reactor
from testkit.servers import PASSWORD, USER, PostgreSql
from tests.support.plant_fixtures import START, STEP

LONG = {"table": "public.entries", "tag_column": "tag", "value_column": "value", "quality_column": "quality"}
CREDENTIALS = {"user": USER, "password": PASSWORD}
ODD_NAME = "x'); DROP TABLE entries; --"


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(source, "MIN_POLL_SECONDS", 0.1)
    monkeypatch.setattr(source, "GAP_POLL_SECONDS", 0.1)


@pytest.fixture(scope="module")
def cluster():
    (server := PostgreSql()).start()
    yield server
    server.remove()


@pytest.fixture
def database(cluster):
    columns = ", ".join(f'"{tag}" float8' for tag in Reactor.tags)
    cluster.connection.execute("DROP TABLE IF EXISTS wide, entries")
    cluster.connection.execute(f"CREATE TABLE wide (time timestamptz, {columns})")
    cluster.connection.execute("CREATE TABLE entries (at timestamp, tag text, value numeric, quality int)")
    return cluster


def insert_wide(database, readings, rows):
    with database.connection.transaction():
        database.connection.cursor().executemany(
            f"INSERT INTO wide VALUES (%s{', %s' * len(Reactor.tags)})",
            [(to_utc_datetime(START + row * STEP), *readings[row].tolist()) for row in rows],
        )


def insert_long(database, readings, rows):
    """Insert Chicago's local times. T has `ODD_NAME`, and a bad quality in row 5."""
    entries = [
        (pd.Timestamp(START + row * STEP, unit="us", tz="America/Chicago").tz_localize(None), name, value, quality)
        for row in rows
        for tag, value in zip(Reactor.tags, readings[row].tolist(), strict=True)
        for name, quality in [(ODD_NAME, 192 * (row != 5)) if tag == "T" else (tag, 192)]
    ]
    with database.connection.transaction():
        database.connection.cursor().executemany("INSERT INTO entries VALUES (%s, %s, %s, %s)", entries)


def assert_rows_equal(history, readings):
    assert history.microseconds.tolist() == (START + STEP * np.arange(len(readings))).tolist()
    np.testing.assert_allclose(history.to_frame()[list(Reactor.tags)], readings, rtol=1e-12)


@pytest.mark.slow
def test_a_wide_table_is_followed_through_an_outage_late_commits_and_a_backfill(database, start_unit, readings, caplog):
    insert_wide(database, readings, range(20))
    database.connection.execute("INSERT INTO wide (time) VALUES ('2099-01-01')")
    unit = start_unit(database.address, table="wide", max_lag=10, **CREDENTIALS)
    unit.wait_for_rows(20)
    unit.wait_for_notice("in the future")
    unit.pause()
    database.kill()
    unit.resume()
    unit.wait_for_outage("cannot be read")
    database.start()
    insert_wide(database, readings, [*range(20, 60), *range(150, 195), *range(196, 200)])
    unit.wait_for_rows(109)
    insert_wide(database, readings, [195])
    unit.wait_for_rows(110)
    insert_wide(database, readings, range(60, 150))
    assert_rows_equal(unit.wait_for_rows(200), readings[:200])
    assert PASSWORD not in caplog.text


@pytest.mark.slow
def test_a_long_table_is_polled_and_imported_with_its_quality_and_zone(
    database, start_unit, try_source, workspace, readings
):
    insert_long(database, readings, range(6))
    options = LONG | CREDENTIALS | {"tags": {"T": ODD_NAME}, "time_zone": "America/Chicago"}
    result = try_source(database.address, **options)
    assert (len(result.matched), "quality code 0" in result.problems[0]) == (10, True)
    unit = start_unit(database.address, **options, quality_codes="opc-da")
    unit.wait_for_rows(6)
    insert_long(database, readings, range(6, 40))
    expected = readings[:40].copy()
    expected[5, Reactor.tags.index("T")] = np.nan
    assert_rows_equal(unit.wait_for_rows(40), expected)

    _, connection = prepare_connection(
        workspace, SourceSetup(database.address, **options, quality_codes="opc-da"), None
    )
    upload, _ = import_period(workspace, connection, START, START + 30 * STEP, "a test")
    assert_rows_equal(upload.read_history(), expected[:30])


@pytest.mark.slow
def test_errors_name_the_cause_and_the_session_is_read_only(database, try_source, workspace):
    for options, expected in [
        ({"table": "wide", "password": "wrong"}, "password authentication failed"),
        ({"table": "wide; DROP TABLE wide"}, "has no table or view"),
        ({"table": "wide", "time_column": "when"}, "time_column must be a column of wide"),
    ]:
        with pytest.raises(InputError, match=expected):
            try_source(database.address, **CREDENTIALS | options)
    _, connection = prepare_connection(workspace, SourceSetup(database.address, table="wide", **CREDENTIALS), None)
    with pytest.raises(InputError, match="read-only transaction"), open_table(connection) as table:
        table._connection.exec_driver_sql("DELETE FROM wide")


@pytest.mark.parametrize("time_type", ["TEXT", "DATETIME", "INTEGER"])
def test_the_import_command_writes_a_period_of_a_sqlite_table(tmp_path, readings, time_type):
    frame = pd.DataFrame(readings[:50], columns=Reactor.tags)
    times = START + STEP * np.arange(50)
    frame["at"] = times // 1000 if time_type == "INTEGER" else [to_utc_datetime(int(t)).isoformat() for t in times]
    with closing(sqlite3.connect(tmp_path / "plant.db")) as connection:
        frame.to_sql("log", connection, index=False, dtype={"at": time_type})
    arguments = ["--source", f"sqlite:///{tmp_path}/plant.db", "--table", "log", "--time-column", "at"]
    arguments += [
        "--from",
        "2023-11-14T22:13:20Z",
        "--to",
        "2023-11-14T22:13:38Z",
        "--workspace",
        tmp_path / "workspace",
    ]
    result = CliRunner().invoke(main, ["unit", "import", *arguments, "-o", tmp_path / "out.parquet"])
    assert "Wrote 30 rows" in result.output
    assert_rows_equal(read_history(tmp_path / "out.parquet"), readings[:30])


@pytest.mark.parametrize(
    ("address", "options", "expected_mode"),
    [
        ("db.invalid/plant", {}, "verify-full"),
        ("db.invalid/plant?sslmode=require", {}, "require"),
        ("db.invalid/plant", {"unencrypted": True}, None),
        ("127.0.0.1/plant", {}, None),
    ],
)
def test_a_remote_postgresql_server_is_verified_by_default(workspace, address, options, expected_mode):
    setup = SourceSetup(f"postgresql://{address}", table="wide", **CREDENTIALS, **options)
    engine = create_engine(prepare_connection(workspace, setup, None)[1])  # it does not connect
    assert engine.url.query.get("sslmode") == expected_mode


def test_another_remote_database_gets_a_password_only_with_tls_parameters(workspace):
    with pytest.raises(InputError, match="unencrypted"):
        prepare_connection(workspace, SourceSetup("mysql://db.invalid/plant", table="wide", **CREDENTIALS), None)
    setup = SourceSetup("mysql://db.invalid/plant?ssl_ca=ca.pem", table="wide", **CREDENTIALS)
    assert prepare_connection(workspace, setup, None)[0] == "sql"
