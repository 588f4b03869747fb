"""The monitors that are compared. Each takes a training frame and returns a function that scores a frame."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks.accuracy.monitors import fit_bibmon_pca
from plantmap.core import read_history, train

# The scores have the columns that `alarm_episodes` reads.
Scorer = Callable[[pd.DataFrame], pd.DataFrame]
Monitor = Callable[[pd.DataFrame], Scorer]


def fit_plantmap(training: pd.DataFrame) -> Scorer:
    return train(training).score


def fit_peer(training: pd.DataFrame) -> Scorer:
    """Fit bibmon's PCA. Its flags become alarms with an on-delay of 6 rows and an off-delay of 15."""
    score = fit_bibmon_pca([read_history(training)])

    def score_frame(frame: pd.DataFrame) -> pd.DataFrame:
        scores = score(read_history(frame))
        return scores.assign(
            index=np.where(scores["abnormal"], 2.0, 0.0),
            state=np.where(scores["abnormal"], "unknown", "normal"),
            bad_tags="",
        )

    return score_frame
