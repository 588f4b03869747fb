"""python -m tests.formats.make NAME: keeps a small workspace of today's formats, which every later release must open.

Run it for each release that changes a format. Never replace a workspace that a release has made.
"""

import io
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from plantmap.app.plant.alarms import responses
from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.storage.advice import AdviceTable
from plantmap.app.plant.storage.backup import create_backup
from plantmap.app.plant.storage.label_intervals import LabelIntervalTable
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training.activation import activate_version
from plantmap.app.plant.training.training_data import build_upload_entry, load_entries
from plantmap.core import train
from plantmap.core.detectors import DETECTORS
from plantmap.core.exploration.labelling import FAULT, LabelInterval
from tests.support.simulated_plants import add_bias, simulate_plant

STORED_ROWS = 60
SECOND = 1_000_000


def build_live_rows():
    return add_bias(simulate_plant(80, 1, tags=4, sources=2), "TI-101", 3, start=20)


def score_rows(workspace, unit, rows):
    workspace.samples.append(unit, (1_700_000_000 + rows.index.to_numpy()) * SECOND, list(rows), rows.to_numpy())
    scorer = Scorer(workspace)
    while scorer.score_round():
        pass
    assert not scorer.errors


def populate_workspace(workspace):
    history = add_bias(simulate_plant(160, 0, tags=4, sources=2), "TI-101", 3, start=120)
    upload = workspace.uploads.add("history.csv", io.BytesIO(np.round(history, 3).to_csv(index=False).encode()))
    upload.read_history()
    LabelIntervalTable(workspace.database).add(
        upload, LabelInterval(FAULT, "bias", [[120, 160]]), "local user", accepted=True
    )
    data = [build_upload_entry(workspace, upload)]
    choices = {name: {"detector": name} for name in DETECTORS} | {"paper": {"preset": "paper", "kernel_components": 8}}
    for name, settings in choices.items():
        unit = workspace.units.add(name, None, None)
        file = workspace.versions.write_file(train(load_entries(workspace, data)[0], **settings))
        activate_version(workspace, unit, workspace.versions.add(unit, file, "local user", data).number)
        AdviceTable(workspace.database).set(unit, "bias", "Check TI-101.")
        score_rows(workspace, unit, build_live_rows()[:STORED_ROWS])
        alarm = workspace.alarms.list_history(unit)[0]
        responses.acknowledge_alarm(workspace, alarm.id, "local user")
        responses.add_comment(workspace, alarm.id, "local user", "Seen.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        populate_workspace(Workspace(Path(directory, "live")))
        create_backup(Path(directory, "live"), Path(directory, "copy"))
        shutil.make_archive(str(Path(__file__).with_name(sys.argv[1])), "zip", Path(directory, "copy"))
