"""Backtests against an event log, through the Python API and the command line."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from plantmap.app.cli import main
from plantmap.app.plant.runtime.demos import BUNDLED_DATA_DIRECTORY
from plantmap.core import InputError, evaluate, load, train
from plantmap.core.alarms import alarm_episodes
from plantmap.core.evaluation.backtest import run_backtest
from plantmap.core.evaluation.backtest_text import format_backtest
from plantmap.core.evaluation.failures import parse_duration
from plantmap.core.history import Question
from plantmap.core.simulators.reactor import Reactor

MODEL_FILE = BUNDLED_DATA_DIRECTORY / "reactor.plantmap"
FAULT_ROWS = (400, 1400)


@pytest.fixture(scope="module")
def model():
    return load(MODEL_FILE)


@pytest.fixture(scope="module")
def frame(model):
    """2,000 rows, with a fault of 200 rows at each of FAULT_ROWS."""
    reactor, blocks = Reactor(5), []
    for _ in FAULT_ROWS:
        blocks.append(reactor.advance(400))
        reactor.inject("feed meter low")
        blocks.append(reactor.advance(200))
        reactor.clear()
        blocks.append(reactor.advance(400))
    times = pd.date_range("2024-03-01", periods=2000, freq=pd.Timedelta(seconds=model.period))
    return pd.DataFrame(np.concatenate(blocks), columns=list(Reactor.tags)).assign(time=times)


@pytest.fixture(scope="module")
def events(frame):
    """Failures in the first fault, later in the same alarm, in normal rows, and after the data."""
    return pd.DataFrame({"start": [*frame["time"][[480, 590, 1100]], pd.Timestamp("2025-01-01")]})


def test_outcomes_lead_time_and_false_alarms(model, frame, events):
    backtest = run_backtest(model, frame, events, lead_window=100 * model.period)
    assert [each.outcome for each in backtest.failures] == ["detected", "already in alarm", "missed", "no data"]
    first, unlogged = (next(each for each in backtest.process_alarms if each.raised >= row) for row in FAULT_ROWS)
    assert backtest.failures[0].lead_seconds == pytest.approx((480 - first.raised) * model.period)
    # The windows, with their recovery, are the rows 380 to 690 and 1000 to 1200.
    assert (backtest.healthy_row_count, backtest.false_alarm_count) == (2000 - 311 - 201, 1)
    assert backtest.false_alarms_per_month == pytest.approx(30 * 86400 / (1488 * model.period))
    assert backtest.time_in_alarm == pytest.approx((unlogged.stop - unlogged.raised + max(first.stop - 691, 0)) / 1488)


def test_successive_files_in_any_order_raise_the_alarms_of_one_stream(model, frame):
    expected = alarm_episodes(model.score(frame))
    alarms = run_backtest(model, [frame[500:], frame[:500]]).alarms
    assert [[each.raised, each.stop] for each in alarms] == expected[["raised", "cleared"]].to_numpy().tolist()


def test_a_local_log_against_a_zoned_history_needs_the_zone(model, frame, events):
    zoned = frame.assign(time=frame["time"].dt.tz_localize("Asia/Tokyo"))
    with pytest.raises(Question, match="--time-zone"):
        run_backtest(model, zoned, events)
    assert run_backtest(model, zoned, events, time_zone="Asia/Tokyo").failures[0].outcome == "detected"


def test_the_command_prints_the_result_of_the_function(model, frame, events, tmp_path):
    frame.to_parquet(tmp_path / "rows.parquet")
    events.to_csv(tmp_path / "log.csv", index=False)
    paths = [MODEL_FILE, tmp_path / "rows.parquet", "--events", tmp_path / "log.csv"]
    arguments = ["backtest", *map(str, paths), "--lead-window", "1min"]
    printed = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert printed == run_backtest(model, frame, events, lead_window=60).to_dict()
    assert "1 of 3" in CliRunner().invoke(main, arguments).stdout


def test_a_duration_needs_its_unit():
    assert [parse_duration("lead_window", text) for text in ("7D", "1.5 hours", "0")] == [604800, 5400, 0]
    with pytest.raises(InputError, match="lead_window must be a duration with its unit"):
        parse_duration("lead_window", "7")


def test_rows_of_the_training_period_are_reported_and_left_out_of_the_held_out_rate(frame):
    model = train(frame[:400])
    backtest = run_backtest(model, frame)
    assert backtest.to_dict()["training_rows"] == 400
    assert backtest.held_out_false_alarms_per_month == pytest.approx(backtest.false_alarms_per_month * 2000 / 1600)
    assert "400 of the rows are from the model's training period" in format_backtest(backtest)
    assert run_backtest(model, frame[:400]).held_out_false_alarms_per_month is None
    assert "training period" not in format_backtest(run_backtest(model, frame[400:]))


def test_evaluate_reuses_the_scores_of_files_that_continue_no_other(model, frame, monkeypatch):
    monkeypatch.setattr("plantmap.core.evaluation.backtest.BLOCK_CELLS", 3000)
    parts = [frame[1500:], frame[600:1200], frame[:600]]
    expected = evaluate(model, parts)
    assert run_backtest(model, parts).scores is None
    scores = run_backtest(model, parts, keep_scores=True).scores
    assert [each is not None for each in scores] == [True, False, True]
    np.testing.assert_equal(evaluate(model, parts, known_scores=scores), expected)
    scores[0]["abnormal"] = 1
    assert evaluate(model, parts, known_scores=scores)["false_alarm_rate"] > expected["false_alarm_rate"]
