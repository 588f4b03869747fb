"""History that a release stored is whole after sealing."""

import pandas as pd

from plantmap.app.plant.runtime import maintenance
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.app.plant.trends.reader import read_span
from tests.formats.make import STORED_ROWS
from tests.formats.test_stored_formats import workspace as workspace
from tests.support.sealing import run_maintenance


def read_history(workspace, unit):
    samples = workspace.samples.read_after(unit, EARLIEST, 1000, workspace.versions.load_model(unit).tags)
    span = read_span(workspace, unit, *workspace.state_intervals.get_time_span(unit))
    assert len(samples) == STORED_ROWS
    arrays = samples.microseconds, samples.values, span.rollups.fields["expected"]
    return [array.tobytes() for array in arrays], pd.DataFrame(workspace.scores.read_first(unit, 1000))


def test_stored_history_is_whole_after_sealing(workspace, monkeypatch):
    monkeypatch.setattr(maintenance, "KEPT_ROWS", 1)
    histories = [(unit, *read_history(workspace, unit)) for unit in workspace.units.list_all()]
    run_maintenance(workspace)
    assert workspace.database.fetch_one("SELECT count(*) FROM samples")[0] == len(histories)
    for unit, expected_arrays, expected_scores in histories:
        arrays, scores = read_history(workspace, unit)
        assert arrays == expected_arrays
        pd.testing.assert_frame_equal(scores, expected_scores, rtol=1e-7, atol=0)
