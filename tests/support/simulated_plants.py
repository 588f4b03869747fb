"""Small made-up plants, and quick training on them."""

from unittest.mock import patch

import numpy as np
import pandas as pd

from plantmap.core import train
from plantmap.core.maps import MAPS


def simulate_plant(rows, seed, tags=8, sources=3):
    """Tags that mix a few hidden sources, with a little noise. The mixing is the same for every seed."""
    mixing = np.random.default_rng(tags).normal(size=(sources, tags))
    random = np.random.default_rng((seed, 1))
    values = random.normal(size=(rows, sources)) @ mixing + 0.1 * random.normal(size=(rows, tags))
    return pd.DataFrame(50 + values, columns=[f"TI-{100 + tag}" for tag in range(tags)])


def add_bias(frame, tag, sigmas, start=0):
    return frame.assign(**{tag: frame[tag] + sigmas * frame[tag].std() * (np.arange(len(frame)) >= start)})


def train_with_som(data, **choices):
    """`train` with only the self-organising map, for tests that are not about maps."""
    with patch.dict(MAPS, {"som": MAPS["som"]}, clear=True):
        return train(data, map="som", **choices)


def standardise_frame(model, frame):
    return model.baseline.standardise(frame[list(model.tags)].to_numpy(float))
