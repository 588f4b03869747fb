"""A real export, from its upload to the backtest that follows a new unit's training."""

import importlib.util
from pathlib import Path

import pytest

from plantmap.app.plant.storage.jobs import TrainingRequest
from plantmap.app.plant.training import jobs
from plantmap.app.plant.training.planning import plan_training
from plantmap.app.plant.training.row_times import find_row_range
from plantmap.core.exploration.labelling import LabelInterval
from plantmap.core.states import NORMAL


@pytest.mark.slow
def test_the_first_backtest_finds_the_failure(workspace, add_file):
    package = importlib.util.find_spec("bibmon") or pytest.skip("The Petrobras file comes with bibmon.")
    export = Path(package.submodule_search_locations[0], "real_process_data", "real_process_data.csv")
    upload = add_file(export.name, export.read_text(encoding="utf-8"))
    rows = find_row_range(upload.read_history(), "2017-12-24 12:00", "2018-01-01 23:55")
    workspace.label_intervals.add(
        upload, LabelInterval(NORMAL, "", [[rows.start, rows.stop]]), "someone", accepted=True
    )
    entries = plan_training(workspace, None, [upload.id]).entries
    job = workspace.jobs.add(TrainingRequest("refinery", "someone", entries, activate=True, backtest_on=upload.id))
    jobs.run_job(workspace.directory, job.id)

    (backtest,) = workspace.backtests.list_for_version(workspace.units.get("refinery"), 1)
    times, alarms = backtest.result.times, backtest.result.tested.alarms
    process = [(times[str(each.raised)], times[str(each.stop - 1)]) for each in alarms if each.kind == "process"]
    # The unit fails from 06:00 to 09:00.
    assert any("2018-01-02" <= raised <= "2018-01-02 09" and until > "2018-01-02 06" for raised, until in process)
    assert sum("2017-12-24 12" <= raised < "2018-01-02" for raised, _ in process) <= 5
