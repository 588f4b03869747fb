"""Sealing changes where history is stored, and nothing that a reader sees."""

import shutil
import sqlite3
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from plantmap.app.plant.monitoring.explanations import explain_sample
from plantmap.app.plant.runtime import maintenance, retention
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.runtime.removal import remove_unit
from plantmap.app.plant.storage import backup, rollups, sealing, segments
from plantmap.app.plant.storage.database import EARLIEST, LATEST, Database
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training import sample_history
from plantmap.app.plant.training.activation import activate_version
from plantmap.app.plant.training.backtesting import backtest_samples
from plantmap.app.plant.trends import rollup_builder
from plantmap.app.plant.trends.reader import read_span
from plantmap.app.plant.trends.rows import iterate_rows
from plantmap.core.common.errors import InputError
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import START, STEP, add_unit, add_version, send_and_score, store_samples
from tests.support.sealing import assert_files_match_segments, run_maintenance

ROW_COUNT, GAP_ROWS, HOUR = 900, slice(300, 340), 3600 * 10**6
TIMES = START + STEP * np.arange(ROW_COUNT)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(maintenance, "BATCH_ROWS", 60)
    monkeypatch.setattr(maintenance, "KEPT_ROWS", 20)
    monkeypatch.setattr(rollups, "WINDOW_BINS", 8)
    monkeypatch.setattr(rollup_builder, "MIN_BIN_PERIODS", 32)


@pytest.fixture(scope="module")
def values():
    values = Reactor.record(ROW_COUNT, 5, "coolant too warm", fault_from=600).values.copy()
    values[100:105, 1] = np.nan
    return values


@pytest.fixture
def scored_unit(workspace, unit, values):
    send_and_score(workspace, unit, values[: GAP_ROWS.start])
    send_and_score(workspace, unit, values[GAP_ROWS.stop :], GAP_ROWS.stop)
    while rollup_builder.update_trend_storage(workspace):
        pass
    return unit


def count_recent(workspace, table="samples"):
    return workspace.database.fetch_one(f"SELECT count(*) FROM {table}")[0]


def read_everything(workspace, unit):
    """Return what readers get, without the score columns that sealing truncates."""
    samples = workspace.samples.read_after(unit, EARLIEST, 10_000, Reactor.tags)
    exact_columns = ["time", "version", "index", "state", "suspects", "abnormal", "t2_limit", "alarm_slots"]
    scores = pd.DataFrame(workspace.scores.read_first(unit, 10_000))[exact_columns]
    bands = workspace.bands.read_at(unit, TIMES, Reactor.tags)
    stored = workspace.rollups.read(unit, workspace.rollups.get_progress(unit).base_width, 0, LATEST)
    arrays = samples.microseconds, samples.values, *bands, stored.bins, *stored.fields.values()
    return scores.to_csv(), *(np.asarray(array).tobytes() for array in arrays)


def read_ranges(workspace, unit):
    random, results = np.random.default_rng(0), []
    for _ in range(25):
        times = START + STEP // 2 * random.integers(-20, 2 * ROW_COUNT + 20, 12)
        (start, end), limit = sorted(times[:2].tolist()), int(random.choice([1, 30, 500]))
        results += [
            [score["time"] for score in workspace.scores.read_first(unit, limit, start, end)],
            [score["time"] for score in workspace.scores.read_last(unit, limit, start, end)],
            workspace.scores.read_times(unit, start, end, limit, newest=True).tolist(),
            workspace.samples.read_until(unit, end, limit, ["T", "absent"]).values.tobytes(),
            workspace.samples.read_at(unit, times, Reactor.tags).values.tobytes(),
            np.array(workspace.samples.find_neighbours(unit, times)).tolist(),
            (workspace.samples.count_rows(unit, start, end), workspace.samples.find_time(unit, start, end, limit)),
        ]
    return results, workspace.state_intervals.get_time_span(unit)


def insert_late_rows(workspace, unit, values):
    workspace.backfill.insert_rows(unit, TIMES[GAP_ROWS], Reactor.tags, values[GAP_ROWS])
    send_and_score(workspace, unit, values[:0])
    while rollup_builder.update_trend_storage(workspace):
        pass


def assert_rollups_match_rows(workspace, unit):
    progress = workspace.rollups.get_progress(unit)
    for width in progress.widths:
        stored = workspace.rollups.read(unit, width, 0, LATEST)
        expected = rollup_builder.summarize_rows(workspace, unit, EARLIEST, progress.until, width)
        assert stored.bins["row_count"].tolist() == expected.bins["row_count"].tolist()
        np.testing.assert_allclose(stored.fields["upper"], expected.fields["upper"], rtol=1e-6)


def read_files(workspace, unit, kind):
    files = sorted((workspace.directory / "history" / f"unit-{unit.id}" / kind).glob("*.parquet"))
    return pd.concat(map(pd.read_parquet, files), ignore_index=True)


def test_every_read_is_the_same_after_sealing(workspace, scored_unit):
    unit, explained_time = scored_unit, int(TIMES[700])
    expected, ranges = read_everything(workspace, unit), read_ranges(workspace, unit)
    scores, explanation = workspace.scores.read_first(unit, 10_000), explain_sample(workspace, unit, explained_time)
    run_maintenance(workspace)
    assert count_recent(workspace) == count_recent(workspace, "scores") == 20
    assert workspace.database.fetch_one("SELECT sum(row_count) FROM band_blocks")[0] == 20
    assert count_recent(workspace, "rollups") < 20 and not count_recent(workspace, "stale_rollups")
    assert len(list(workspace.segments.directory.glob("*/samples/*"))) == 4
    assert_files_match_segments(workspace)

    workspace = Workspace(workspace.directory)
    assert read_everything(workspace, unit) == expected and read_ranges(workspace, unit) == ranges
    sealed_scores = workspace.scores.read_first(unit, 10_000)
    pd.testing.assert_frame_equal(pd.DataFrame(sealed_scores), pd.DataFrame(scores), rtol=1e-7, atol=0, check_like=True)
    assert explain_sample(workspace, unit, explained_time).sentence == explanation.sentence


def test_the_manuals_example_reads_the_segments(workspace, scored_unit, values):
    run_maintenance(workspace)
    manual = (Path(__file__).parents[3] / "docs" / "history.md").read_text("utf-8")
    example, names = manual.split("```python")[1].partition("```")[0], {}
    exec(example.replace("plantmap-workspace", workspace.directory.as_posix()), names)
    np.testing.assert_array_equal(names["samples"][list(Reactor.tags)][:300], values[:300])
    assert 200 < len(names["abnormal_samples"]) < 300


def test_training_and_backtests_get_the_same_rows_after_sealing(workspace, scored_unit, reactor_model, monkeypatch):
    def read_inputs():
        span = sample_history.get_sample_extent(workspace, unit)
        blocks = sample_history._read_sample_blocks(workspace, unit, reactor_model, span)
        assert 100 < len(blocks) < 500
        return blocks.values.tobytes(), backtest_samples(workspace, unit, reactor_model, lambda *_: None)

    monkeypatch.setattr(sample_history, "_BLOCK_ROWS", 70)
    monkeypatch.setattr(sample_history, "_MAX_CELLS", 300 * len(Reactor.tags))
    activate_version(workspace, scored_unit, add_version(workspace, scored_unit, reactor_model).number)
    send_and_score(workspace, unit := workspace.units.get("one"), Reactor.record(100, 6).values, ROW_COUNT)
    expected = read_inputs()
    run_maintenance(workspace)
    assert read_inputs() == expected
    assert workspace.scores.find_version_start(unit, START, LATEST) == TIMES[-1] + 1


def test_pandas_reads_exact_samples_whatever_the_tags(workspace, unit, readings):
    tags = ["time", "_time", "index", "a.b", "__filename", "Füll/stand\n\0", "layout"]
    special = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, 5e-324, 0.1 + 0.2, 2.0**52 + 7])
    block = np.column_stack([np.roll(special, shift) for shift in range(len(tags))])
    workspace.samples.append(unit, TIMES[:8], tags, block)
    workspace.samples.append(unit, TIMES[8:16], ["new", "index", "\udc80"], block[:, :3])
    send_and_score(workspace, unit, readings[:20], 16)
    run_maintenance(workspace)
    assert workspace.samples.read_at(unit, TIMES[:8], tags).values.tobytes() == block.tobytes()
    assert workspace.samples.read_at(unit, TIMES[8:16], ["\udc80"]).values.tobytes() == block[:, 2].tobytes()

    frame = read_files(workspace, unit, "samples")
    assert frame["time"].tolist() == pd.to_datetime(TIMES[:16], unit="us", utc=True).tolist()
    columns = ["_time", "__time", "index", "a.b", "___filename", "Füll/stand\n\0", "_layout"]
    assert frame[columns][:8].to_numpy().tobytes() == block.tobytes()
    assert frame["new"][:8].isna().all() and frame["a.b"][8:].isna().all() and frame.attrs == {"unit": "one"}
    assert read_files(workspace, unit, "scores")["state"].tolist() == ["no data"] * 16


def test_only_scored_rows_are_sealed_and_only_once_one_is_a_day_old(workspace, reactor_model, readings):
    now = time.time_ns() // 1000
    first_times = {"young": now - 23 * HOUR, "old": now - 25 * HOUR, "ahead": now, "unscored": now - 99 * HOUR}
    steps = {"young": HOUR, "old": HOUR, "ahead": 2 * HOUR, "unscored": HOUR}
    for name, first_time in first_times.items():
        unit = add_unit(workspace, name, reactor_model)
        workspace.samples.append(unit, first_time + steps[name] * np.arange(24), Reactor.tags, readings[:24])
        if name != "unscored":
            send_and_score(workspace, unit, readings[:0])
    run_maintenance(workspace)
    query = "SELECT name, count(*) FROM samples JOIN units ON id = unit GROUP BY name"
    assert dict(workspace.database.fetch_all(query)) == {"young": 24, "old": 13, "ahead": 7, "unscored": 24}


def test_late_history_joins_a_sealed_span(workspace, scored_unit, values):
    run_maintenance(workspace)
    insert_late_rows(workspace, scored_unit, values)
    assert [score["time"] for score in workspace.scores.read_first(scored_unit, 10_000)] == TIMES.tolist()
    expected, ranges = read_everything(workspace, scored_unit), read_ranges(workspace, scored_unit)
    run_maintenance(workspace)
    assert count_recent(workspace) == count_recent(workspace, "scores") == 20
    assert (read_everything(workspace, scored_unit), read_ranges(workspace, scored_unit)) == (expected, ranges)
    np.testing.assert_array_equal(read_files(workspace, scored_unit, "samples")[list(Reactor.tags)], values[:-20])
    assert_rollups_match_rows(workspace, scored_unit)


def test_a_rewind_retention_and_removal_reach_the_files(workspace, scored_unit, values):
    unit = scored_unit
    run_maintenance(workspace)
    for table in workspace.tiered_tables:
        table.delete_from(unit, int(TIMES[500]))
    workspace.database.write("DELETE FROM streams")
    workspace.database.write("DELETE FROM state_intervals WHERE first >= ?", int(TIMES[500]))
    assert workspace.scores.get_last_scored_time(unit) == workspace.samples.get_latest_arrival(unit).time == TIMES[499]
    send_and_score(workspace, unit, values[:100], 500)
    run_maintenance(workspace)
    np.testing.assert_array_equal(
        read_files(workspace, unit, "samples")["T"][460:], values[:80, Reactor.tags.index("T")]
    )
    assert_rollups_match_rows(workspace, unit)

    cutoff = -(-START // HOUR) * HOUR + HOUR  # retention deletes sealed rows by whole hours
    first_row = (cutoff - START) // STEP - 230
    send_and_score(workspace, unit, values[:300], first_row)
    workspace.samples.append(unit, np.array([cutoff + 24 * HOUR + 5]), Reactor.tags, values[:1])
    send_and_score(workspace, unit, values[:0])
    run_maintenance(workspace)
    retention.set_retention(workspace, 1)
    for _ in range(2):  # the second updates the rollups
        run_maintenance(workspace)
    assert 0 <= workspace.state_intervals.get_time_span(unit)[0] - cutoff < STEP
    scored_count = len(read_files(workspace, unit, "scores"))
    assert scored_count == len(read_files(workspace, unit, "bands")) - 201 in (69, 70)
    assert len(read_files(workspace, unit, "samples")) == scored_count + 201
    assert_rollups_match_rows(workspace, unit)
    assert_files_match_segments(workspace)

    remove_unit(workspace, unit, "a test")
    run_maintenance(workspace)
    assert not list(workspace.segments.directory.iterdir()) and not count_recent(workspace, "unlisted_files")


@pytest.mark.parametrize("change", ["late row", "rewind"])
def test_a_change_while_a_file_is_written_is_not_lost(workspace, unit, readings, monkeypatch, change):
    store_samples(workspace, unit, readings[:50])
    write_segments = sealing._write_segments

    def write_and_change(*arguments):
        if change == "rewind":
            workspace.samples.delete_from(unit, int(TIMES[40]))
            store_samples(workspace, unit, readings[100:110], 40)
        else:
            workspace.backfill.insert_rows(unit, TIMES[:1] + 1, Reactor.tags, readings[:1])
        return write_segments(*arguments)

    monkeypatch.setattr(sealing, "_write_segments", write_and_change)
    assert not sealing.seal_batch(workspace.samples, unit, LATEST, 100)
    workspace.segments.delete_unlisted_files()
    assert count_recent(workspace) >= 50 and not list(workspace.segments.directory.rglob("*.parquet"))


def test_a_reader_sees_every_row_once_whenever_sealing_interrupts_it(workspace, scored_unit, tmp_path):
    expected = read_everything(workspace, scored_unit)
    for interval in (1, 2, 3):
        backup.create_backup(workspace.directory, directory := tmp_path / f"copy-{interval}")
        reader, writer = Workspace(directory), Workspace(directory)
        batches, statements = maintenance._iterate_batches(writer, scored_unit), count(1)

        def fetch_and_seal(*arguments, reader=reader, writer=writer, state=(batches, statements, interval)):
            rows = Database.fetch_all(reader.database, *arguments)
            if next(state[1]) % state[2] == 0:
                next(state[0], None)
                writer.segments.delete_unlisted_files()
            return rows

        reader.database.fetch_all = fetch_and_seal
        while count_recent(writer) > 20 or count_recent(writer, "rollups") >= 20:
            assert read_everything(reader, scored_unit) == expected


def test_a_kill_at_any_step_of_sealing_loses_and_doubles_nothing(workspace, unit, values, tmp_path, monkeypatch):
    send_and_score(workspace, unit, values[:110])
    monkeypatch.setattr(rollups, "WINDOW_BINS", 1)
    while rollup_builder.update_trend_storage(workspace):
        pass
    expected, images = read_everything(workspace, unit), {}

    def copy_files(*_):
        """Keep what a kill would leave, once for each distinct state of the files."""
        files = [path for path in workspace.directory.rglob("*") if path.is_file() and "-shm" not in path.name]
        state = frozenset((path, path.stat().st_size) for path in files)
        if state not in images:
            images[state] = tmp_path / f"killed-{len(images)}"
            shutil.copytree(workspace.directory, images[state], ignore=shutil.ignore_patterns("*-shm"))

    with monkeypatch.context() as patch:
        patch.setattr(segments, "sync_to_disk", copy_files)
        workspace.database.connection.set_trace_callback(copy_files)
        run_maintenance(workspace)
        workspace.database.connection.set_trace_callback(None)
    assert len(images) > 20
    for directory in images.values():
        restarted = Workspace(directory)
        assert read_everything(restarted, unit) == expected
        run_maintenance(restarted)
        assert read_everything(restarted, unit) == expected and count_recent(restarted) == 20
        assert_files_match_segments(restarted)


def test_a_backup_is_whole_while_its_segments_are_replaced(workspace, scored_unit, tmp_path, monkeypatch):
    expected, batches = read_everything(workspace, scored_unit), maintenance._iterate_batches(workspace, scored_unit)

    def seal_batches(_byte_count):
        for _ in range(3):
            next(batches, None)
        workspace.segments.delete_unlisted_files()

    synced_paths = []
    monkeypatch.setattr(backup, "sync_to_disk", synced_paths.append)
    assert backup.create_backup(workspace.directory, tmp_path / "copy", progress=seal_batches) == []
    assert {path.name for path in (tmp_path / "copy").rglob("*")} | {tmp_path.name} <= {p.name for p in synced_paths}
    copy = Workspace(tmp_path / "copy")
    assert count_recent(copy, "segments") > 3 and read_everything(copy, scored_unit) == expected
    assert_files_match_segments(copy)


def test_a_unit_that_cannot_be_sealed_is_reported_and_delays_no_other(workspace, unit, reactor_model, readings):
    for each in (unit, add_unit(workspace, "two", reactor_model)):
        send_and_score(workspace, each, readings[:50])
    (workspace.segments.directory / f"unit-{unit.id}").touch()
    with pytest.raises(OSError):
        run_maintenance(workspace)
    assert count_recent(workspace) == 50 + 20


def test_a_lost_file_is_reported_blocks_nothing_and_can_be_restored(workspace, scored_unit, values, tmp_path):
    run_maintenance(workspace)
    missing, damaged, *_ = sorted(workspace.segments.directory.glob("*/samples/*"))
    contents = {file: file.read_bytes() for file in (missing, damaged)}
    insert_late_rows(workspace, scored_unit, values)  # they belong in the damaged file
    missing.unlink()
    damaged.write_bytes((data := contents[damaged])[:2000] + bytes([data[2000] ^ 1]) + data[2001:])
    segments._cache.clear()
    assert backup.create_backup(workspace.directory, tmp_path / "copy") == [missing]
    run_maintenance(workspace)
    assert count_recent(workspace) == 20
    assert len(list(iterate_rows(workspace, scored_unit, EARLIEST, LATEST))) > 0
    actions = " ".join(entry["action"] for entry in workspace.audit.list_latest(9))
    assert all(file.name in actions and file.name in Plant(workspace).find_error().message for file in contents)
    assert len(read_span(workspace, scored_unit, int(TIMES[0]), int(TIMES[-1])).lost_spans) == 2
    with pytest.raises(InputError, match="no longer stored"):
        explain_sample(workspace, scored_unit, int(TIMES[250]))

    for file, data in contents.items():
        file.write_bytes(data)
    run_maintenance(workspace)
    np.testing.assert_array_equal(workspace.samples.read_at(scored_unit, TIMES, Reactor.tags).values, values)
    assert Plant(workspace).find_error() is None
    assert_files_match_segments(workspace)
    run_maintenance(workspace)
    assert_rollups_match_rows(workspace, scored_unit)


@pytest.mark.parametrize("is_transient", [True, False])
def test_a_reader_fails_on_an_unreadable_file_and_only_maintenance_records_a_loss(workspace, scored_unit, is_transient):
    run_maintenance(workspace)
    data = (file := min(workspace.segments.directory.glob("*/samples/*"))).read_bytes()
    file.write_bytes(b"")
    segments._cache.clear()
    reader = Workspace(workspace.directory)  # as in another process
    with pytest.raises(segments.UnreadableSegmentError, match=file.name):
        reader.samples.read_at(scored_unit, TIMES, Reactor.tags)
    assert reader.database.connection.total_changes == 0
    if is_transient:
        file.write_bytes(data)
    run_maintenance(workspace)
    assert any(file.name in entry["action"] for entry in workspace.audit.list_latest(9)) != is_transient
    assert (reader.samples.find_time(scored_unit, EARLIEST) == TIMES[0]) == is_transient


def test_retention_and_rollups_continue_when_every_file_is_damaged(workspace, scored_unit, values):
    run_maintenance(workspace)
    for file in workspace.segments.directory.rglob("*.parquet"):
        file.write_bytes(b"")
    with pytest.raises(segments.UnreadableSegmentError):
        read_span(workspace, scored_unit, int(TIMES[0]), int(TIMES[0]) + 10**5 * STEP)
    history_maintenance = maintenance.HistoryMaintenance(workspace)
    while history_maintenance.run_step():
        pass
    send_and_score(workspace, scored_unit, values[:300], 3 * 24 * HOUR // STEP)
    retention.set_retention(workspace, 1)
    for _ in range(3):
        run_maintenance(workspace)
    assert workspace.samples.count_rows(scored_unit, int(TIMES[-1]) + 1) == 300
    assert count_recent(workspace) == 20
    assert_files_match_segments(workspace)
    assert_rollups_match_rows(workspace, scored_unit)


def test_the_database_shrinks_after_a_backlog(workspace, unit, readings, monkeypatch):
    monkeypatch.setattr(maintenance, "BATCH_ROWS", 2000)
    workspace.samples.append(unit, START - STEP * np.arange(1, 4001), list(map(str, range(300))), np.ones((4000, 300)))
    send_and_score(workspace, unit, readings[:30])
    run_maintenance(workspace)
    assert sum(file.stat().st_size for file in workspace.directory.glob("plantmap.db*")) < 2.5e6  # from 12 MB
    with closing(sqlite3.connect(workspace.database.path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
