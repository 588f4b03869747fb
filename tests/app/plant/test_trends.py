"""Stored bands and rollups must equal a summary of the rows, whatever has happened to those rows."""

import numpy as np
import pytest

from plantmap.app.plant.common.rollups import FIELDS
from plantmap.app.plant.runtime import retention
from plantmap.app.plant.storage.database import EARLIEST, LATEST
from plantmap.app.plant.training.activation import activate_version
from plantmap.app.plant.trends import reader, rollup_builder
from plantmap.app.plant.trends.rows import iterate_rows
from plantmap.core import train
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import START, STEP, add_unit, add_version, send_and_score

SPIKE_ROW, GAP_ROWS = 1234, slice(700, 900)


@pytest.fixture(autouse=True)
def narrow_bins(monkeypatch):
    monkeypatch.setattr(rollup_builder, "MIN_BIN_PERIODS", 32)


@pytest.fixture(scope="module")
def long_readings():
    values = Reactor.record(2000, 5).values.copy()
    values[SPIKE_ROW, 0] += 8 * values[:, 0].std()
    values[300:305, 1] = np.nan
    return values


@pytest.fixture
def scored_unit(workspace, unit, long_readings, monkeypatch):
    monkeypatch.setattr(reader, "MIN_BINS", 10)  # so that a short history is read from rollups
    monkeypatch.setattr(reader, "MAX_ROLLUP_BINS", 4)
    send_and_score(workspace, unit, long_readings[: GAP_ROWS.start])
    send_and_score(workspace, unit, long_readings[GAP_ROWS.stop :], GAP_ROWS.stop)
    update_storage(workspace)
    return unit


def update_storage(workspace):
    while rollup_builder.update_trend_storage(workspace):
        pass


def assert_rollups_match_rows(workspace, unit):
    progress = workspace.rollups.get_progress(unit)
    assert workspace.rollups.list_stale_starts(unit, 1) == []
    for width in progress.widths:
        stored = workspace.rollups.read(unit, width, EARLIEST // 2, LATEST)
        expected = rollup_builder.summarize_rows(workspace, unit, EARLIEST, progress.until, width)
        assert len(stored) > 0
        np.testing.assert_equal(*([item.bins[name] for name in item.bins.dtype.names] for item in (stored, expected)))
        for name in FIELDS:
            np.testing.assert_allclose(stored.fields[name], expected.fields[name], rtol=1e-5, atol=1e-6, err_msg=name)


def read_expected_values(workspace, unit):
    return np.concatenate([rows.expected for rows in iterate_rows(workspace, unit, EARLIEST, LATEST)])


def assert_within_quantization(stored, model, readings):
    result = model.stream().score_with_bands(Reactor.to_history(readings))
    scale = np.maximum(result.upper - result.expected, abs(readings - result.expected))
    assert np.isnan(stored).tolist() == result.expected.isna().to_numpy().tolist()
    assert (abs(stored - result.expected) / scale).max(axis=None) < 0.006


def test_expected_values_survive_restarts_and_compression(workspace, unit, reactor_model, readings):
    readings = np.concatenate([readings, readings[:60]])
    readings[50, 2] = np.nan
    for start, stop in ((0, 100), (100, 101), (101, 103), (103, 300)):  # each call starts a new scorer
        send_and_score(workspace, unit, readings[start:stop], start)
    uncompressed = read_expected_values(workspace, unit)
    assert_within_quantization(uncompressed, reactor_model, readings)
    assert workspace.bands.compress_blocks(unit)
    np.testing.assert_array_equal(read_expected_values(workspace, unit), uncompressed)
    query = "SELECT row_count, length(data) FROM band_blocks WHERE is_compressed"
    ((row_count, byte_count),) = workspace.database.fetch_all(query)
    assert row_count == 300 and byte_count < 2 * readings.size


def test_a_span_keeps_spikes_gaps_missing_values_and_the_newest_rows(workspace, scored_unit, long_readings):
    assert_rollups_match_rows(workspace, scored_unit)
    span = reader.read_span(workspace, scored_unit, START, START + 1999 * STEP)
    bins, fields = span.rollups.bins, span.rollups.fields
    assert len(bins) < 10 and bins["row_count"].sum() == 1800 and bins["last"][-1] == START + 1999 * STEP
    assert fields["maximum"][:, 0].max() == pytest.approx(long_readings[SPIKE_ROW, 0])
    assert fields["max_deviation"][:, 0].max() > 1 > abs(fields["deviation"][:, 0]).max()
    assert (bins["row_count"] - fields["value_count"][:, 1]).sum() == 5
    assert np.count_nonzero(span.rollups.find_gaps(STEP)) == 1
    assert any(item.kind == "no data" and item.first < START + 800 * STEP < item.last for item in span.states)


def test_rollups_follow_late_rows_a_rewind_and_retention(workspace, scored_unit, long_readings):
    database = workspace.database
    for table, columns in (("samples", "arrived, layout, readings"), ("scores", "version, layout, numbers, texts")):
        copy = f"INSERT INTO {table} SELECT unit, time + ?, {columns} FROM {table} WHERE time < ?"
        database.write(copy, 750 * STEP, START + 50 * STEP)
    assert reader.read_span(workspace, scored_unit, START, START + 1999 * STEP).is_stale
    update_storage(workspace)
    assert_rollups_match_rows(workspace, scored_unit)

    for table in workspace.tiered_tables:
        table.delete_from(scored_unit, START + 1000 * STEP)
    database.write("DELETE FROM streams")
    send_and_score(workspace, scored_unit, long_readings[:600], 1000)
    update_storage(workspace)
    assert_rollups_match_rows(workspace, scored_unit)
    span = reader.read_span(workspace, scored_unit, START, START + 1999 * STEP)
    assert span.rollups.fields["maximum"][:, 0].max() < long_readings[SPIKE_ROW, 0] - long_readings[:, 0].std()

    send_and_score(workspace, scored_unit, long_readings[:1], 86400 * 10**6 // STEP + 1100)
    retention.set_retention(workspace, 1)
    while retention.delete_expired_rows(workspace, scored_unit):
        pass
    update_storage(workspace)
    assert_rollups_match_rows(workspace, scored_unit)
    assert reader.read_span(workspace, scored_unit, START, START + 1999 * STEP).rollups.bins["row_count"].sum() == 500

    workspace.units.remove(scored_unit)
    while retention.purge_removed_units(workspace):
        pass
    for table in ("band_blocks", "rollups", "rollup_progress", "stale_rollups"):
        assert not database.fetch_all(f"SELECT 1 FROM {table}")


def test_a_row_that_arrives_while_a_rollup_is_built_is_not_lost(workspace, unit, long_readings, monkeypatch):
    send_and_score(workspace, unit, long_readings[:700])
    summarize_rows = rollup_builder.summarize_rows

    def summarize_and_insert(*arguments):
        rollups = summarize_rows(*arguments)
        insert = """INSERT OR IGNORE INTO scores
                    SELECT unit, time + 1, version, layout, numbers, texts FROM scores WHERE time = ?"""
        workspace.database.write(insert, START)
        return rollups

    monkeypatch.setattr(rollup_builder, "summarize_rows", summarize_and_insert)
    update_storage(workspace)
    assert_rollups_match_rows(workspace, unit)


def test_history_without_stored_bands_gets_them_from_its_fixed_model(workspace, readings, reactor_model):
    fixed_model = train(Reactor.record(400, 1), adaptive=False)
    unit = add_unit(workspace, "fixed", fixed_model)
    send_and_score(workspace, unit, readings)
    workspace.database.write("DELETE FROM band_blocks")
    activate_version(workspace, unit, add_version(workspace, unit, reactor_model).number)
    assert_within_quantization(read_expected_values(workspace, workspace.units.get("fixed")), fixed_model, readings)


def test_a_span_with_too_many_alarms_keeps_the_longest_of_each_slot(workspace, unit):
    insert = """INSERT INTO alarms (unit, kind, state, priority, tags, began, raised, cleared, recorded_at)
                VALUES (?1, ?2, '', 'low', '', ?3, ?3, ?4, 0)"""
    for alarm in (("process", 1, 2), ("process", 3, 40), ("process", 5, 6), ("sensor", 4, 5), ("process", 90, 91)):
        workspace.database.write(insert, unit.id, *alarm)
    assert [alarm.began for alarm in workspace.alarms.list_representative(unit, 0, 99, 4)] == [3, 4, 90]
    assert len(workspace.alarms.list_representative(unit, 0, 99, 5)) == 5


def test_rows_without_rollups_are_read_up_to_a_limit_that_is_reported(workspace, unit, readings, monkeypatch):
    monkeypatch.setattr(reader, "MAX_READ_ROWS", 100)
    send_and_score(workspace, unit, readings)
    span = reader.read_span(workspace, unit, START, START + 239 * STEP)
    assert (len(span.rollups), span.unread_from) == (100, START + 100 * STEP)
