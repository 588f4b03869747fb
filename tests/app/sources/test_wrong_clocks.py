import time

import numpy as np
import pytest

from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.sources.rows.cadence import HOUR, SECOND
from plantmap.app.plant.sources.rows.ingestion import ReadingBatch, ingest_batch
from plantmap.app.plant.sources.rows.readings import build_readings
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import START, STEP, add_unit

FIRST = START // STEP * STEP


class Sender:
    """Sends batches of ten rows, row n when the server's clock reads FIRST + n steps, and scores each batch."""

    def __init__(self, workspace, model, readings, monkeypatch):
        self.workspace, self.readings, self.scorer = workspace, readings, Scorer(workspace)
        self.unit, self.now, self.options = add_unit(workspace, "one", model, "http"), FIRST, {}
        monkeypatch.setattr(time, "time", lambda: self.now / SECOND)

    def send_rows(self, first, stop, ahead=0, server_ahead=0):
        for start in range(first, stop, 10):
            rows = range(start, min(start + 10, stop))
            self.now = FIRST + rows[-1] * STEP + server_ahead
            cells = ((FIRST + row * STEP + ahead, *cell) for row in rows for cell in enumerate(self.readings[row]))
            receipt = ingest_batch(
                self.workspace, self.unit, ReadingBatch(Reactor.tags, build_readings(cells), **self.options)
            )
            self.scorer.score_round()
        assert not self.scorer.errors
        return receipt.count_samples(np.arange(len(rows)).repeat(self.readings.shape[1]), len(rows))

    def read_rows(self):
        return self.workspace.samples.read_after(self.unit, EARLIEST, 1000, Reactor.tags)

    def list_rejected(self):
        return self.workspace.rejected_samples.list_latest(self.unit, 1000)


@pytest.fixture
def sender(workspace, reactor_model, readings, monkeypatch):
    return Sender(workspace, reactor_model, readings, monkeypatch)


@pytest.mark.parametrize("wrong_from", [0, 40])
@pytest.mark.parametrize(("options", "server_ahead"), [({}, 0), ({"retained_by_source": True}, 0), ({}, 3 * HOUR)])
def test_a_unit_follows_a_clock_that_is_corrected_and_loses_nothing(sender, wrong_from, options, server_ahead):
    workspace, sender.options = sender.workspace, options
    if wrong_from:
        sender.send_rows(0, wrong_from)
    sender.send_rows(wrong_from, 150, 3 * HOUR, server_ahead)
    assert sender.send_rows(150, 170)["late"] == 10
    assert sender.send_rows(170, 240)["accepted"] == 10

    true_rows = np.r_[:wrong_from, 150:240]
    assert sender.read_rows().microseconds.tolist() == (FIRST + true_rows * STEP).tolist()
    np.testing.assert_array_equal(sender.read_rows().values, sender.readings[true_rows])
    assert [row["reason"] for row in sender.list_rejected()] == ["ahead"] * (150 - wrong_from)
    scores = workspace.scores.read_last(sender.unit, 1000)
    assert (len(scores), scores[-1]["state"]) == (len(true_rows), "coolant too warm")
    assert workspace.state_intervals.find_at(sender.unit).last == scores[-1]["time"]
    alarms = workspace.alarms.list_history(sender.unit, kind="process")
    assert (alarms[0].cleared, alarms[-1].began < FIRST + 150 * STEP) == (None, True)
    assert all((alarm.cleared or alarm.raised) <= sender.now for alarm in alarms)
    assert "clock was ahead" in workspace.audit.list_latest(1)[0]["action"]


def test_a_subscription_keeps_its_quiet_tags_when_the_clock_is_corrected(sender):
    sender.options = {"on_change": True, "has_session": True}
    sender.send_rows(0, 30, 3 * HOUR)
    sender.readings = sender.readings[:, :1]
    sender.send_rows(30, 140)
    assert sender.read_rows().microseconds[-1] <= sender.now
    assert not np.isnan(sender.read_rows().values).any()


def test_a_simulation_may_run_ahead_and_neither_repeats_nor_a_stray_undo_it(sender):
    sender.send_rows(0, 100, server_ahead=-3 * HOUR)
    sender.send_rows(100, 240, 2 * HOUR, -3 * HOUR)
    assert sender.send_rows(0, 100)["repeated"] == 10
    assert sender.send_rows(110, 111)["late"] == 1
    assert len(sender.read_rows()) == 240


def test_other_values_at_a_rows_time_are_kept(sender):
    sender.send_rows(0, 20)
    assert sender.send_rows(20, 30, -20 * STEP)["late"] == sender.send_rows(30, 40, -30 * STEP)["late"] == 10
    assert (len(sender.read_rows()), len(sender.list_rejected())) == (20, 20)
