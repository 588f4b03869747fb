"""A table of Berlin's local times, on the night when 02:00 to 03:00 occurs twice."""

import io
import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import pandas as pd
import pytest

from plantmap.app.plant.sources.base import Feed
from plantmap.app.plant.sources.config import SourceSetup
from plantmap.app.plant.sources.setup import prepare_connection
from plantmap.app.plant.sources.sql.history import export_period, import_period
from plantmap.app.plant.sources.sql.source import TablePoller
from plantmap.app.plant.sources.sql.table import open_table
from plantmap.app.plant.storage.database import EARLIEST, LATEST
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import add_unit

TIMES = pd.date_range("2024-10-26 23:00", periods=48, freq="5min", tz="UTC", unit="us")


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "plant.db", isolation_level=None)) as connection:
        connection.executescript(
            """PRAGMA synchronous = OFF;
               CREATE TABLE log (at text, tag text, value int);
               CREATE VIEW log_view AS SELECT * FROM log;
               CREATE VIEW sorted_view AS SELECT * FROM log ORDER BY at LIMIT 1000000;
               CREATE VIEW reversed_view AS SELECT * FROM log ORDER BY at, rowid DESC LIMIT 1000000;
               CREATE VIEW descending_view AS SELECT * FROM log ORDER BY at DESC LIMIT 1000000;
               CREATE VIEW shuffled_view AS SELECT * FROM log ORDER BY at, value * 7 % 11 LIMIT 1000000;
               CREATE VIEW by_value_view AS SELECT * FROM log ORDER BY at, value LIMIT 1000000;
               CREATE VIEW id_view AS SELECT rowid AS id, * FROM log ORDER BY at LIMIT 1000000"""
        )
        yield connection


def insert_row(database, row, times=TIMES, has_offset=False):
    local_time = times[row].tz_convert("Europe/Berlin").isoformat()[: None if has_offset else 19]
    rows = [(local_time, tag, -row if tag == Reactor.tags[-1] else row) for tag in Reactor.tags]
    database.executemany("INSERT INTO log VALUES (?, ?, ?)", rows)


def connect(workspace, tmp_path, model, table):
    columns = {"time_column": "at", "tag_column": "tag", "value_column": "value"}
    setup = SourceSetup(f"sqlite:///{tmp_path / 'plant.db'}", table=table, time_zone="Europe/Berlin", **columns)
    return prepare_connection(workspace, setup, model)[1]


@pytest.mark.parametrize(
    ("table_name", "first_polled_row", "skipped_rows"),
    [
        ("shuffled_view", 0, ()),
        ("log", 30, ()),
        ("log", 47, ()),
        ("log", 23, ()),
        ("sorted_view", 0, ()),
        ("sorted_view", 30, [*range(12, 19), *range(24, 31)]),
        ("sorted_view", 47, range(12, 36)),
        ("reversed_view", 47, range(12, 36)),
        ("by_value_view", 47, range(12, 36)),
        ("shuffled_view", 47, range(12, 36)),
    ],
)
def test_both_hours_are_read_if_they_were_watched_or_are_stored_in_order(
    workspace, tmp_path, database, reactor_model, monkeypatch, table_name, first_polled_row, skipped_rows
):
    model = replace(reactor_model, period=300.0)
    unit, connection = add_unit(workspace, "one", model, "sql"), connect(workspace, tmp_path, model, table_name)
    with open_table(connection) as table:
        poller = TablePoller(Feed(workspace, unit), table, connection.config, model)
        for row, timestamp in enumerate(TIMES):
            insert_row(database, row)
            monkeypatch.setattr(time, "time", lambda timestamp=timestamp: timestamp.timestamp() + 1)
            if row >= first_polled_row:
                poller.poll()
    times, values = workspace.samples.read_values(unit, EARLIEST, LATEST, 99, Reactor.tags)
    expected_rows = [row for row in range(48) if row not in skipped_rows]
    assert values[:, 0].tolist() == expected_rows
    assert times.tolist() == TIMES.asi8[expected_rows].tolist()
    assert bool(workspace.units.get("one").source_offset["notices"]) == bool(skipped_rows)


@pytest.mark.parametrize(
    ("table_name", "has_offset"),
    [("log", False), ("log_view", False), ("id_view", False), ("sorted_view", True)],
)
def test_an_import_has_both_hours(workspace, tmp_path, database, reactor_model, table_name, has_offset):
    for row in range(48):
        insert_row(database, row, has_offset=has_offset)
    connection, file = connect(workspace, tmp_path, reactor_model, table_name), io.BytesIO()
    export_period(connection, int(TIMES.asi8[18]), int(TIMES.asi8[40]), file)
    frame = pd.read_parquet(file).query("tag == 'T'")
    assert frame["value"].astype(int).tolist() == list(range(18, 40))
    assert frame["time"].tolist() == TIMES[18:40].tolist()


def test_an_import_reports_the_rows_that_it_cannot_date(workspace, tmp_path, database, reactor_model):
    for row in range(48):
        insert_row(database, row)
    connection = connect(workspace, tmp_path, reactor_model, "shuffled_view")
    _, warning = import_period(workspace, connection, int(TIMES.asi8[0]), int(TIMES.asi8[-1]), "engineer")
    assert "02:00 to 03:00 on 2024-10-27 were skipped" in warning
    assert warning in workspace.audit.list_latest(1)[0]["action"]


@pytest.mark.parametrize(
    ("table_name", "inserted_rows", "is_dated"),
    [
        ("sorted_view", [(13, "T"), (25, "T")], False),
        ("reversed_view", [(row, "T") for row in range(12, 36)], False),
        ("descending_view", [(13, "T"), (26, "T")], False),
        ("log", [(row, "T") for row in range(24, 36)], False),
        ("log", [(13, "T"), (25, "T")], True),
        ("log", [(13, "T"), (14, "CA"), (20, "T"), (25, "T"), (30, "CA"), (31, "h")], True),
        ("log", [(13, "T"), (20, "T"), (25, "T"), (31, "T"), (14, "CA"), (30, "CA")], False),
    ],
    ids=["sorted", "reversed", "descending", "one occurrence", "hourly", "on change", "inserted by tag"],
)
def test_no_row_is_given_a_guessed_time(
    workspace, tmp_path, database, reactor_model, table_name, inserted_rows, is_dated
):
    for row, tag in [(0, "T"), *inserted_rows]:
        local_time = TIMES[row].tz_convert("Europe/Berlin").isoformat()[:19]
        database.execute("INSERT INTO log VALUES (?, ?, ?)", (local_time, tag, row % 24))  # smoothest if exchanged
    connection, file = connect(workspace, tmp_path, reactor_model, table_name), io.BytesIO()
    _, warning = export_period(connection, int(TIMES.asi8[0]), int(TIMES.asi8[-1]), file)
    expected_rows = [row for row, _ in inserted_rows if is_dated]
    assert pd.read_parquet(file)["time"].tolist() == TIMES[[0, *expected_rows]].tolist()
    assert bool(warning) != is_dated


@pytest.mark.parametrize("start", ["2024-10-26 23:00", "2024-03-30 23:00"])
def test_text_is_read_without_delay_when_its_offset_changes(
    workspace, tmp_path, database, reactor_model, monkeypatch, start
):
    model, times = replace(reactor_model, period=300.0), TIMES + (pd.Timestamp(start, tz="UTC") - TIMES[0])
    unit, connection = add_unit(workspace, "one", model, "sql"), connect(workspace, tmp_path, model, "log")
    with open_table(connection) as table:
        poller = TablePoller(Feed(workspace, unit), table, connection.config, model)
        for row, timestamp in enumerate(times):
            insert_row(database, row, times, has_offset=True)
            monkeypatch.setattr(time, "time", lambda timestamp=timestamp: timestamp.timestamp() + 1)
            poller.poll()
            stored_times, _ = workspace.samples.read_values(unit, EARLIEST, LATEST, 99, Reactor.tags)
            assert stored_times.tolist() == times.as_unit("us").asi8[: row + 1].tolist()
    assert not workspace.units.get("one").source_offset["notices"]
