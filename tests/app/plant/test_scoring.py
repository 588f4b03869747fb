import numpy as np
import pytest

from plantmap.app.plant.monitoring import scoring
from plantmap.app.plant.monitoring.explanations import explain_sample
from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.training.activation import activate_version
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import (
    START,
    STEP,
    add_unit,
    add_version,
    assert_matches_offline_scores,
    read_stored_scores,
    send_and_score,
    store_samples,
)


def test_scoring_resumes_exactly_after_restarts(workspace, unit, reactor_model, readings):
    for start, stop in ((0, 1), (1, 119), (119, 124), (124, 240)):
        send_and_score(workspace, unit, readings[start:stop], start)
    assert_matches_offline_scores(workspace, unit, reactor_model, readings)


@pytest.mark.parametrize("restart", [1, 99, 101, 135])
def test_single_rows_resume_between_checkpoints(workspace, unit, reactor_model, readings, restart):
    scorer = Scorer(workspace)
    for row in range(150):
        scorer = Scorer(workspace) if row == restart else scorer
        store_samples(workspace, unit, readings[row : row + 1], row)
        scorer.score_round()
    assert_matches_offline_scores(workspace, unit, reactor_model, readings[:150])


def test_a_failed_write_neither_loses_nor_duplicates_rows(workspace, unit, reactor_model, readings, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("disk full")

    monkeypatch.setattr(scoring, "RETRY_SECONDS", 0)
    scorer = Scorer(workspace)
    store_samples(workspace, unit, readings[:100])
    scorer.score_round()
    store_samples(workspace, unit, readings[100:], 100)
    with monkeypatch.context() as patch:
        patch.setattr(scoring, "AFTER_SCORING", [raise_disk_full])
        assert scorer.score_round() == 0
    assert "disk full" in scorer.errors["one"]
    assert scorer.score_round() == 140
    assert not scorer.errors
    assert_matches_offline_scores(workspace, unit, reactor_model, readings)


def test_activation_loses_no_sample_and_no_fault_in_progress(workspace, unit, reactor_model, readings):
    scorer = Scorer(workspace)
    store_samples(workspace, unit, readings[:200])
    scorer.score_round()
    store_samples(workspace, unit, readings[200:], 200)
    activate_version(workspace, unit, add_version(workspace, unit, reactor_model).number)
    scorer.score_round()
    assert read_stored_scores(workspace, unit)["version"].tolist() == [1] * 200 + [2] * 40
    assert_matches_offline_scores(workspace, unit, reactor_model, readings)


def test_a_round_for_some_units_leaves_the_others_to_the_next_scan(workspace, unit, reactor_model, readings):
    other, scorer = add_unit(workspace, "other", reactor_model), Scorer(workspace)
    store_samples(workspace, unit, readings[:10])
    store_samples(workspace, other, readings[:7])
    assert [scorer.score_round([other]), scorer.score_round([other]), scorer.score_round()] == [7, 0, 10]


def test_a_damaged_model_stops_only_its_own_unit(workspace, unit, reactor_model, readings):
    other = add_unit(workspace, "other", reactor_model)
    (workspace.directory / "models" / "damaged").write_bytes(b"not a model")
    workspace.database.write("UPDATE versions SET file = 'damaged' WHERE unit = ?", unit.id)
    for each in (unit, other):
        store_samples(workspace, each, readings[:10])
    scorer = Scorer(workspace)
    assert scorer.score_round() == 10
    assert list(scorer.errors) == ["one"]


def test_rows_without_readings_are_no_data(workspace, unit):
    send_and_score(workspace, unit, np.full((3, len(Reactor.tags)), np.nan))
    score = workspace.scores.find_at(unit)
    assert (score["state"], score["abnormal"], score["index"], score["sumap_x"]) == ("no data", None, None, None)


def test_a_stored_sample_is_explained(workspace, unit, readings):
    send_and_score(workspace, unit, readings)
    explanation = explain_sample(workspace, unit, START + 200 * STEP)
    assert (explanation.state, explanation.suspects[0].tag) == ("coolant too warm", "TCF")
    assert explanation.suspects[0].actual[-1] == pytest.approx(readings[200, -1])
