"""A unit with an adaptive model and one sample an hour, so that a step becomes `shifted` after 50 rows."""

from functools import cache

import numpy as np
import pandas as pd

from plantmap.app.plant.monitoring.scoring import Scorer
from tests.support.plant_fixtures import START
from tests.support.simulated_plants import simulate_plant, train_with_som

HOUR = 3_600_000_000  # microseconds


@cache
def train_hourly_model():
    history = simulate_plant(1500, 0).add_suffix(" [°C]")
    return train_with_som(history.assign(time=pd.date_range("2023-01-01", periods=len(history), freq="h")))


def simulate_steps(row_count, *steps):
    """Return `row_count` rows indexed by time, with each (tag, offset in °C, first row) of `steps` added."""
    frame = simulate_plant(row_count, 1)
    for tag, offset, first_row in steps:
        frame.loc[first_row:, tag] += offset
    return frame.set_index(pd.to_datetime(START + HOUR * np.arange(row_count), unit="us", utc=True).rename("time"))


def send_frame(workspace, unit, frame):
    workspace.samples.append(unit, frame.index.as_unit("us").asi8, list(frame), frame.to_numpy())


def score_frame(workspace, unit, frame, scorer=None):
    """Send `frame` and score it with `scorer`. The default is a new one, as after a kill."""
    send_frame(workspace, unit, frame)
    scorer = scorer or Scorer(workspace)
    while scorer.score_round():
        pass
    assert not scorer.errors
