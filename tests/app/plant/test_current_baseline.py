import numpy as np
import pandas as pd
import pytest

from plantmap.app.plant.alarms.processing import end_alarms_of_paused_units
from plantmap.app.plant.alarms.responses import set_alarm_verdict
from plantmap.app.plant.monitoring import scoring
from plantmap.app.plant.monitoring.baseline import get_baseline_revision, request_baseline_change
from plantmap.app.plant.monitoring.explanations import explain_sample
from plantmap.app.plant.monitoring.health import measure_unit_health
from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.runtime.status import get_status
from plantmap.app.plant.training.activation import activate_version
from plantmap.app.plant.trends.rows import iterate_rows
from plantmap.app.web.server import create_app
from plantmap.core import InputError
from tests.support.hourly_unit import HOUR, score_frame, simulate_steps, train_hourly_model
from tests.support.plant_fixtures import START, add_unit, add_version, read_stored_scores

ROWS = simulate_steps(500, ("TI-101", 6, 100))
SHIFTED_ROW = 220


@pytest.fixture
def unit(workspace):
    unit = add_unit(workspace, "one", train_hourly_model(), "http")
    score_frame(workspace, unit, ROWS[:SHIFTED_ROW])
    return unit


def request_change(workspace, unit, action, tags=("TI-101",)):
    request_baseline_change(workspace, unit, action, tags, "ana", get_baseline_revision(workspace, unit))


def get_state(workspace, unit):
    return workspace.scores.find_at(unit)["state"]


def assert_scores_equal(workspace, unit, expected, first_row=0):
    stored = read_stored_scores(workspace, unit)[first_row:]
    for column in ("state", "drift_tags", "alarm_slots"):
        assert stored[column].tolist() == expected[column].tolist()
    np.testing.assert_allclose(stored["index"], expected["index"], rtol=1e-9)


def test_a_shift_is_a_silent_advisory_and_is_never_reported_as_normal(workspace, unit):
    advisory, step = workspace.alarms.list_history(unit)
    assert (advisory.kind, advisory.needs_attention, step.cleared) == ("drift", False, advisory.raised)
    (drift,) = workspace.drifts.get(unit)
    assert (drift.tag, drift.unit, drift.offset) == ("TI-101", "°C", pytest.approx(6, abs=0.5))
    assert workspace.journal.list_for_alarm(advisory.id)[0]["text"] == f"TI-101 {drift.offset:+.3g} °C"

    plant = Plant(workspace)
    plant.scorer.score_round()
    status, client = get_status(plant, unit), create_app(plant).test_client()
    assert (status.kind, status.state_interval.first) == ("shifted", advisory.raised)
    metrics = client.get("/metrics").text
    assert 'plantmap_state{kind="shifted",unit="one"} 1.0' in metrics
    assert 'plantmap_state{kind="normal",unit="one"} 0.0' in metrics
    assert client.get("/api/units/one/alarms").json[0]["drift"][0]["offset"] == drift.offset
    assert (
        workspace.state_intervals.downsample_kinds(unit, START, START + SHIFTED_ROW * HOUR, 10, HOUR)[-1] == "shifted"
    )


def test_the_baseline_continues_exactly_across_kills_a_pause_and_a_gap(workspace, unit):
    score_frame(workspace, unit, ROWS[SHIFTED_ROW:250], scorer := Scorer(workspace))
    score_frame(workspace, unit, ROWS[250:253], scorer)  # these are after the checkpoint
    workspace.units.set_paused(unit, True)
    end_alarms_of_paused_units(workspace)
    assert workspace.alarms.list_active(unit) == []
    assert workspace.journal.list_latest(unit, 1)[0]["text"] == "unit paused"
    workspace.units.set_paused(unit, False)
    score_frame(workspace, unit, ROWS[400:])
    assert_scores_equal(workspace, unit, train_hourly_model().score(pd.concat([ROWS[:253], ROWS[400:]]).reset_index()))
    assert [alarm.kind for alarm in workspace.alarms.list_active(unit)] == ["drift"]


def test_a_version_that_is_activated_again_keeps_its_baseline(workspace, unit):
    activate_version(workspace, unit, add_version(workspace, unit, train_hourly_model()).number)
    score_frame(workspace, unit, ROWS[SHIFTED_ROW:450])
    activate_version(workspace, unit, 1)
    score_frame(workspace, unit, ROWS[450:])
    (drift,) = workspace.drifts.get(unit)  # a new stream would have learned no more than the warm-up rows
    assert (drift.tag, drift.is_shifted) == ("TI-101", True)
    assert workspace.alarms.list_active(unit, "process") == []
    restored = train_hourly_model().stream(workspace.scores.get_checkpoint(unit).saved)
    assert restored.state.clock.row_count == SHIFTED_ROW + 200 + 50


@pytest.mark.parametrize(("action", "method"), [("accept", "accept_shift"), ("relearn", "relearn_tags")])
def test_a_change_survives_a_kill_is_audited_and_can_be_undone(workspace, unit, action, method):
    stream = train_hourly_model().stream()
    stream.score(ROWS[:SHIFTED_ROW].reset_index())
    snapshot = getattr(stream, method)(["TI-101"])
    expected = [stream.score(ROWS[SHIFTED_ROW:300].reset_index())]
    stream.undo_baseline_change(snapshot)
    expected.append(stream.score(ROWS[300:].reset_index()))

    request_change(workspace, unit, action)
    Scorer(workspace).score_round()  # it needs no sample
    assert workspace.drifts.get(unit) == []
    score_frame(workspace, unit, ROWS[SHIFTED_ROW:300])
    assert (get_state(workspace, unit), workspace.alarms.list_active(unit)) == ("normal", [])
    assert measure_unit_health(workspace, unit).accepted_tags == ("TI-101",)
    request_change(workspace, unit, "undo")
    score_frame(workspace, unit, ROWS[300:])
    assert (get_state(workspace, unit), measure_unit_health(workspace, unit).accepted_tags) == ("shifted", ())
    assert_scores_equal(workspace, unit, pd.concat(expected), SHIFTED_ROW)
    audit = [(entry["actor"], entry["action"].endswith("TI-101")) for entry in workspace.audit.list_latest(9)]
    assert audit == [("ana", True)] * 2


def test_a_change_whose_checkpoint_fails_is_applied_once_on_retry(workspace, unit, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("disk full")

    monkeypatch.setattr(scoring, "RETRY_SECONDS", 0)
    request_change(workspace, unit, "accept")
    scorer = Scorer(workspace)
    with monkeypatch.context() as patch:
        patch.setattr(workspace.scores, "set_checkpoint", raise_disk_full)
        scorer.score_round()
    assert len(workspace.baseline_changes.list_pending()) == 1
    request_change(workspace, unit, "undo")
    score_frame(workspace, unit, ROWS[SHIFTED_ROW:240], scorer)
    assert (get_state(workspace, unit), workspace.baseline_changes.list_pending()) == ("shifted", [])


def test_repeated_outdated_and_invalid_requests_change_nothing(workspace, unit):
    for action, tags, message in (
        ("undo", [], "no baseline change"),
        ("accept", [], "at least"),
        ("accept", ["X"], "X"),
    ):
        with pytest.raises(InputError, match=message):
            request_change(workspace, unit, action, tags)
    revision = get_baseline_revision(workspace, unit)
    for _ in range(2):
        request_baseline_change(workspace, unit, "accept", ["TI-101"], "ana", revision)
    with pytest.raises(InputError, match="changed meanwhile"):
        request_baseline_change(workspace, unit, "undo", [], "bo", revision)
    assert len(workspace.baseline_changes.list_for_unit(unit)) == 1


def test_health_separates_explained_alarms(workspace, unit):
    alarm = workspace.alarms.list_history(unit, kind="process")[0]
    alarm_seconds = (alarm.cleared - alarm.raised) / 1e6
    health = measure_unit_health(workspace, unit)
    assert (health.watched_seconds, health.alarm_count) == (SHIFTED_ROW * 3600, 1)
    assert health.alarm_seconds == health.unexplained_seconds == alarm_seconds > 0
    assert health.shifted_seconds == 3600 * (read_stored_scores(workspace, unit)["state"] == "shifted").sum()
    set_alarm_verdict(workspace, alarm.id, "ana", "planned")
    health = measure_unit_health(workspace, unit)
    assert (health.unexplained_seconds, health.alarm_seconds) == (0, alarm_seconds)


@pytest.mark.parametrize("row", [90, 110, SHIFTED_ROW - 1])
def test_why_and_trends_show_the_same_expected_values(workspace, unit, row):
    explanation = explain_sample(workspace, unit, timestamp := int(read_stored_scores(workspace, unit)["time"][row]))
    (rows,) = iterate_rows(workspace, unit, int(explanation.times.asi8[0]), timestamp + 1)
    for suspect in explanation.suspects:
        trends_expected = (rows.values - rows.deviations * rows.half_widths)[:, rows.tags.index(suspect.tag)]
        np.testing.assert_allclose(suspect.expected, trends_expected)
