import json
import random

import numpy as np
import pytest

from plantmap.app.plant.common.clock import to_utc_datetime
from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.sources.base import Feed
from plantmap.app.plant.sources.push import ingest_request
from plantmap.app.plant.sources.rows import assembly
from plantmap.app.plant.sources.rows.ingestion import ReadingBatch, ingest_batch
from plantmap.app.plant.sources.rows.readings import build_readings
from plantmap.app.plant.storage.database import EARLIEST, LATEST
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import START, STEP, add_unit

FIRST = START // STEP * STEP
GAP = range(100, 300)


@pytest.fixture
def values(readings):
    """400 rows, with a fault in rows 160 to 219."""
    healthy = Reactor.record(400, 7).values
    healthy[160:220] = readings[120:180]
    return healthy


def send_rows(workspace, unit, values, rows, scorer):
    body = [
        {
            "time": to_utc_datetime(FIRST + row * STEP).isoformat(),
            "values": dict(zip(Reactor.tags, values[row].tolist(), strict=True)),
        }
        for row in rows
    ]
    receipt = ingest_request(workspace, unit, lambda: unit, json.dumps(body).encode())
    while scorer and scorer.score_round():
        pass
    assert not (scorer and scorer.errors)
    return receipt


@pytest.mark.parametrize(("batch_size", "order"), [(200, 1), (10, 1), (50, -1)])
def test_a_fault_in_late_history_is_scored_and_raises_one_past_alarm(
    workspace, reactor_model, values, batch_size, order
):
    unit, control = (add_unit(workspace, name, reactor_model, "http") for name in ("one", "control"))
    scorer = Scorer(workspace)
    for receiver in (unit, control):
        send_rows(workspace, receiver, values, [*range(GAP.start), *range(GAP.stop, 350)], scorer)
    for start in GAP[::batch_size][::order]:
        receipt = send_rows(workspace, unit, values, range(start, start + batch_size), scorer)
        assert (receipt["accepted"], receipt["rows"]) == (batch_size, batch_size)
    assert send_rows(workspace, unit, values, GAP, scorer)["repeated"] == len(GAP)
    for receiver in (unit, control):
        send_rows(workspace, receiver, values, range(350, 400), Scorer(workspace))

    scores = workspace.scores.read_first(unit, 1000)
    assert [score["time"] for score in scores] == [FIRST + row * STEP for row in range(400)]
    assert [score["state"] for score in scores[190:220]].count("coolant too warm") >= 25
    assert scores[GAP.stop :] == workspace.scores.read_last(control, 100)
    intervals = workspace.state_intervals.list_overlapping(unit)
    states = [interval.state for interval in intervals for _ in range(interval.first, interval.last + 1, STEP)]
    assert states == [score["state"] for score in scores]
    (alarm,) = workspace.alarms.list_overlapping(unit, EARLIEST, LATEST)
    assert (alarm.is_past, alarm.state, alarm.acknowledged) == (True, "coolant too warm", None)
    assert 160 <= (alarm.began - FIRST) // STEP <= 175
    assert 220 <= (alarm.cleared - FIRST) // STEP < 300


def test_a_live_fault_raises_no_past_alarm_in_a_healthy_gap(workspace, reactor_model, values):
    unit, scorer = add_unit(workspace, "one", reactor_model, "http"), Scorer(workspace)
    send_rows(workspace, unit, values, range(150, 220), scorer)
    send_rows(workspace, unit, values, range(150), scorer)
    assert [alarm.is_past for alarm in workspace.alarms.list_overlapping(unit, EARLIEST, LATEST)] == [False]
    assert np.mean([score["abnormal"] for score in workspace.scores.read_first(unit, 150)]) < 0.05


def test_every_row_is_scored_once_in_any_order(workspace, reactor_model, values):
    unit, generator = add_unit(workspace, "one", reactor_model, "http"), random.Random(0)
    for start in [0, *generator.sample(range(10, 150, 10), 14)]:
        scorer = Scorer(workspace) if generator.random() < 0.5 else None
        send_rows(workspace, unit, values, range(start, start + 10), scorer)
    send_rows(workspace, unit, values, [], Scorer(workspace))
    assert len(workspace.scores.read_first(unit, 1000)) == 150
    assert not workspace.backfill.list_unit_ids()


def test_late_changes_are_aligned_and_nothing_is_held_into_a_gap(workspace, reactor_model, monkeypatch):
    unit = add_unit(workspace, "one", reactor_model, "mqtt")

    def send_changes(*changes):
        readings = build_readings((FIRST + round(row * STEP), column, value) for row, column, value in changes)
        ingest_batch(workspace, unit, ReadingBatch(Reactor.tags, readings, on_change=True))

    monkeypatch.setattr(assembly, "GRACE_SECONDS", 0)
    for row in (0, 100, 101):
        send_changes(*((row, column, 1) for column in range(10)))
    send_changes((9.5, 0, 5), (10.2, 1, 6), (11.5, 0, 7))
    send_changes((12.5, 1, 8), (13, 0, 9))
    rows = workspace.samples.read_after(unit, EARLIEST, 100, Reactor.tags)
    assert ((rows.microseconds - FIRST) // STEP).tolist() == [0, 10, 11, 12, 13, 100, 101]
    expected = [[5, np.nan, np.nan], [5, 6, np.nan], [7, 6, np.nan], [9, 8, np.nan]]
    np.testing.assert_array_equal(rows.values[1:5, :3], expected)


def test_a_source_splits_a_batch_that_is_over_the_row_limit(workspace, reactor_model, monkeypatch):
    monkeypatch.setattr(assembly, "MAX_HELD_ROWS", 50)
    monkeypatch.setattr(assembly, "GRACE_SECONDS", 0)
    unit = add_unit(workspace, "one", reactor_model, "mqtt")
    readings = build_readings((FIRST + row * STEP, 0, row) for row in range(0, 401, 10))
    assert Feed(workspace, unit).ingest_batch(ReadingBatch(Reactor.tags, readings, on_change=True)).row_count == 401
