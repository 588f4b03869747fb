"""What users stored with any release opens whole."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from plantmap.app.plant.storage.advice import AdviceTable
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training.training_data import load_entries
from tests.formats.make import STORED_ROWS, build_live_rows, score_rows
from tests.support.simulated_plants import simulate_plant


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.zip")), ids=lambda path: path.stem)
def workspace(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return Workspace(tmp_path)


def test_stored_models_reproduce_their_scores(workspace):
    units = workspace.units.list_all()
    assert len(units) >= 6
    for unit in units:
        score_rows(workspace, unit, build_live_rows()[STORED_ROWS:])
        stored, expected = (
            pd.DataFrame(workspace.scores.read_first(unit, 1000)),
            workspace.versions.load_model(unit).score(build_live_rows()),
        )
        assert stored["state"].tolist() == expected["state"].tolist()
        for column in ("index", "confidence", "x", "y", "t2", "spe"):
            np.testing.assert_allclose(stored[column], expected[column], rtol=1e-5, atol=1e-6)


def test_alarms_advice_and_training_data_are_preserved(workspace):
    for unit in workspace.units.list_all():
        alarm = workspace.alarms.list_history(unit)[0]
        assert alarm.acknowledged_by == "local user"
        assert [comment["text"] for comment in workspace.alarms.list_comments(alarm.id)] == ["Seen."]
        assert AdviceTable(workspace.database).get(unit, "bias") == "Check TI-101."
        (history,), _ = load_entries(workspace, workspace.versions.get(unit, 1).data)
        assert (len(history), (history.labels == "bias").sum()) == (160, 40)


def test_an_open_alarm_continues_and_then_clears(workspace):
    healthy_rows = simulate_plant(140, 2, tags=4, sources=2)[80:]
    for unit in workspace.units.list_all():
        alarm = workspace.alarms.find_active(unit, "process")
        score_rows(workspace, unit, build_live_rows()[STORED_ROWS:])
        assert workspace.alarms.find_active(unit, "process").id == alarm.id
        score_rows(workspace, unit, healthy_rows)
        assert workspace.alarms.get(alarm.id).cleared is not None


def test_a_stream_saved_in_mid_run_continues_exactly(workspace):
    for unit in workspace.units.list_all():
        model = workspace.versions.load_model(unit)
        stream = model.stream(workspace.scores.get_checkpoint(unit).saved)
        assert stream.state.clock.row_count == STORED_ROWS
        expected = model.score(build_live_rows())[STORED_ROWS:].reset_index(drop=True)
        # Version 1 streams hold no open slots, so a standing deviation is confirmed again.
        scores = stream.score(build_live_rows()[STORED_ROWS:]).drop(columns="alarm_slots")
        pd.testing.assert_frame_equal(scores, expected.drop(columns="alarm_slots"), rtol=1e-8)
