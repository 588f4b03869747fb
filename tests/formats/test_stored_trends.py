"""History that a release stored without expected values has them on Trends."""

import numpy as np

from plantmap.app.plant.trends.reader import read_span
from tests.formats.make import STORED_ROWS
from tests.formats.test_stored_formats import workspace as workspace


def test_stored_history_shows_the_tag_of_its_alarm_outside_its_band(workspace):
    for unit in workspace.units.list_all():
        rollups = read_span(workspace, unit, *workspace.state_intervals.get_time_span(unit)).rollups
        deviations = rollups.fields["deviation"]
        assert len(rollups) == STORED_ROWS and np.isfinite(deviations).all()
        assert np.median(np.abs(deviations[:10])) < 0.5
        assert np.abs(deviations[-5:]).max(axis=1).min() > 1
