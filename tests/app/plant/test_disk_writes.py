"""What a live sample writes to the disk, and that the savings change nothing that is read."""

import numpy as np

from plantmap.app.plant.common.scores import JUDGED
from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.runtime.removal import remove_unit
from plantmap.app.plant.sources.rows.rewind import rewind_unit
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import START, STEP, add_unit, send_and_score, store_samples
from tests.support.sealing import run_maintenance


def send_singly(workspace, unit, values, first_row=0):
    scorer = Scorer(workspace)
    for index, row in enumerate(values, start=first_row):
        store_samples(workspace, unit, row[None], index)
        assert scorer.score_round() == 1


def count_wal_pages(workspace):
    return workspace.database.fetch_one("PRAGMA wal_checkpoint")[1]


def test_a_live_sample_changes_about_one_page_each_for_its_values_score_and_bands(workspace, unit):
    values = Reactor.record(600, 5).values
    send_and_score(workspace, unit, values[:450])
    workspace.database.fetch_all("PRAGMA wal_checkpoint(TRUNCATE)")
    send_singly(workspace, unit, values[450:], 450)
    assert count_wal_pages(workspace) / 150 < 4.5
    remove_unit(workspace, unit, "engineer")
    run_maintenance(workspace)
    for table in ("samples", "scores", "band_blocks"):
        assert not workspace.database.fetch_all(f"SELECT * FROM {table}")


def test_rows_that_arrive_singly_are_read_like_a_block(workspace, unit, reactor_model):
    values = Reactor.record(120, 5, "coolant too warm", fault_from=40).values
    block_unit = add_unit(workspace, "two", reactor_model)
    send_singly(workspace, unit, values)
    send_and_score(workspace, block_unit, values)
    intervals, end = workspace.state_intervals, START + 120 * STEP

    def read_history(each):
        return (
            intervals.list_overlapping(each),
            intervals.measure_duration(each, START, end, JUDGED, STEP),
            intervals.downsample_kinds(each, START, end, 12, STEP),
            workspace.bands.read_at(each, START + STEP * np.arange(120), Reactor.tags)[2].tolist(),
        )

    assert read_history(unit) == read_history(block_unit)
    assert intervals.find_at(unit).last == START + 119 * STEP
    rewind_unit(workspace, unit, START + 100 * STEP, 0)
    assert intervals.find_at(unit).last == START + 99 * STEP
