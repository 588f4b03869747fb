import pandas as pd
import pytest

from plantmap.core.alarms import alarm_episodes
from tests.support.simulated_plants import simulate_plant, train_with_som

HOLD_ROWS = 144  # 24 h at one row in 10 minutes


def simulate_timed_plant(rows, seed):
    return simulate_plant(rows, seed).assign(time=pd.date_range("2024-01-01", periods=rows, freq="10min"))


def add_step(frame, tag, size, start, stop=None):
    """Return `frame` with `size` added to `tag`. Each tag's noise is 0.1, and its standard deviation 1 to 2."""
    return frame.assign(**{tag: frame[tag] + size * ((frame.index >= start) & (frame.index < (stop or len(frame))))})


def find_alarms(scores, kind="process"):
    """Return (leading tag, raised, cleared) of each alarm of `kind`. One that is open clears at len(scores)."""
    alarms = alarm_episodes(scores).fillna({"cleared": len(scores)})
    return [(each.tags.split("|")[0], each.raised, each.cleared) for each in alarms.itertuples() if each.kind == kind]


@pytest.fixture(scope="session")
def model():
    return train_with_som(simulate_timed_plant(2000, 0))
