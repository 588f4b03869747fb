"""Health, retraining from the stored samples, and backtests, on a unit whose TI-100 has stepped to a new level."""

import pandas as pd
import pytest

from plantmap.app.plant.alarms.responses import set_alarm_verdict
from plantmap.app.plant.monitoring.baseline import get_baseline_revision, request_baseline_change
from plantmap.app.plant.monitoring.health import measure_unit_health
from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.storage.jobs import BacktestOptions
from plantmap.app.plant.training.backtesting import backtest_samples
from plantmap.app.plant.training.planning import plan_training
from plantmap.app.plant.training.retraining_advice import list_retraining_reasons
from plantmap.app.plant.training.sample_history import get_sample_extent, store_sample_history
from plantmap.app.plant.training.training_data import load_entries
from plantmap.app.web.pages.models.backtest_view import format_verdict
from tests.support.plant_fixtures import add_unit, add_version
from tests.support.simulated_plants import add_bias, simulate_plant, train_with_som

TIMES = pd.date_range("2024-03-01", periods=1600, freq="10min", tz="UTC", unit="us")
FAULT, STEP_ROW, ACCEPTED_ROW = slice(200, 260), 600, 1000


@pytest.fixture(scope="module")
def model():
    return train_with_som(simulate_plant(1500, 0).assign(time=TIMES[:1500] - pd.Timedelta(days=30)))


def score_rows(workspace, unit, rows):
    frame = add_bias(simulate_plant(len(TIMES), 1), "TI-100", 4, STEP_ROW)
    frame.iloc[FAULT, 3] += 4 * frame["TI-103"].std()
    workspace.samples.append(unit, TIMES.asi8[rows], list(frame), frame.to_numpy()[rows])
    scorer = Scorer(workspace)
    while scorer.score_round():
        pass


def accept_shift(workspace, unit):
    tags = [drift.tag for drift in workspace.drifts.get(unit)]
    request_baseline_change(workspace, unit, "accept", tags, "someone", get_baseline_revision(workspace, unit))
    score_rows(workspace, unit, slice(ACCEPTED_ROW, None))


@pytest.fixture
def unit(workspace, model):
    unit = add_unit(workspace, "one", model)
    score_rows(workspace, unit, slice(ACCEPTED_ROW))
    return unit


def find_healthy_rows(workspace, unit):
    (entry,) = plan_training(workspace, unit, [], sample_span=get_sample_extent(workspace, unit)).entries
    store_sample_history(workspace, unit, entry)
    (history,), _ = load_entries(workspace, [entry])
    return history.labels == "normal"


def test_retraining_leaves_out_alarms_and_shifts_until_they_are_accepted(workspace, unit):
    is_healthy = find_healthy_rows(workspace, unit)
    assert is_healthy[:190].all() and not is_healthy[FAULT][2:].any() and not is_healthy[STEP_ROW + 2 :].any()
    accept_shift(workspace, unit)
    is_healthy = find_healthy_rows(workspace, unit)
    assert is_healthy[STEP_ROW:].all() and not is_healthy[FAULT][2:].any()
    set_alarm_verdict(workspace, workspace.alarms.list_history(unit, kind="process")[-1].id, "someone", "nuisance")
    assert find_healthy_rows(workspace, unit).all()


def test_real_alarms_are_no_reason_to_retrain_but_an_accepted_shift_is(workspace, unit, model):
    def list_reasons():
        return list_retraining_reasons(measure_unit_health(workspace, unit), model)

    assert "nobody judged" in "".join(list_reasons())
    for alarm in workspace.alarms.list_history(unit, kind="process"):
        set_alarm_verdict(workspace, alarm.id, "someone", "real")
    assert list_reasons() == []
    accept_shift(workspace, unit)
    assert list_reasons() == ["TI-100 took a new level, which training has not seen."]


def test_versions_side_by_side_against_the_event_log(workspace, unit, model):
    accept_shift(workspace, unit)
    add_version(workspace, unit, model)
    workspace.event_logs.set(unit, "log.csv", [[str(TIMES[250]), "seal"], [str(TIMES[1400]), "bearing"]])
    options = BacktestOptions(1, (2,), lead_window=86400)
    result = backtest_samples(workspace, unit, model, lambda *_: None, options)

    # Only the recorded scores of version 1 include the accepted shift.
    live = [(each.kind, each.raised, each.cleared) for each in workspace.alarms.list_history(unit)[::-1]]
    assert [(each.kind, *TIMES.asi8[[each.raised, each.stop]]) for each in result.tested.alarms] == live
    assert result.tested.metrics.time_shifted < result.others[0].metrics.time_shifted

    assert [[each.outcome for each in lane.outcomes] for lane in result.versions] == [["detected", "missed"]] * 2
    assert result.tested.outcomes[0].lead_seconds == (TIMES.asi8[250] - live[0][1]) / 1e6
    verdict, is_warning = format_verdict(result.model_copy(update={"active": result.others[0]}))
    assert is_warning and "detects 1 of the 2 known failures, and misses bearing" in verdict
    assert "loses no alarm" not in verdict
