"""Healthy simulated data at 1 Hz, and live values that are rounded more coarsely than the history."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks.long_run.monitors import Monitor
from plantmap.core.alarms import alarm_episodes

TRAINING_ROWS = 6 * 3600
TAG_COUNT, SOURCE_COUNT = 10, 3
TIME_CONSTANTS = (10, 100, 500)  # seconds


def simulate_unit(row_count: int, time_constant: float, noise: float, seed: int) -> pd.DataFrame:
    """Return 1 Hz tags that mix autoregressive sources. Each also has autoregressive `noise` of its own."""
    random = np.random.default_rng(seed)

    def simulate_series(column_count: int, seconds: float) -> np.ndarray:
        decay, warm_up_rows = np.exp(-1 / seconds), int(10 * seconds)
        shocks = random.normal(size=(warm_up_rows + row_count, column_count))
        return lfilter([np.sqrt(1 - decay**2)], [1, -decay], shocks, axis=0)[warm_up_rows:]

    values = simulate_series(SOURCE_COUNT, time_constant) @ random.normal(size=(SOURCE_COUNT, TAG_COUNT))
    values += noise * (simulate_series(TAG_COUNT, time_constant / 2) + random.normal(0, 0.2, values.shape))
    frame = pd.DataFrame(50 + values, columns=[f"TI-{101 + tag}" for tag in range(TAG_COUNT)])
    return frame.assign(time=pd.date_range("2024-01-01", periods=row_count, freq="s"))


def measure_fast_sampling(monitor: Monitor, seed: int) -> dict[str, int]:
    """Return the alarms of any kind in a healthy week at 1 Hz, after training on six hours."""
    counts = {}
    for time_constant in TIME_CONSTANTS:
        frame = simulate_unit(TRAINING_ROWS + 7 * 86_400, time_constant, 0.3, seed)
        scores = monitor(frame[:TRAINING_ROWS])(frame[TRAINING_ROWS:])
        counts[f"time constant {time_constant} s"] = len(alarm_episodes(scores))
    return counts


def measure_rounding(monitor: Monitor, seed: int) -> dict[str, str]:
    """Return the alarms of any kind and the flagged rows in a healthy day, for tags with near-exact relations."""
    frame = simulate_unit(TRAINING_ROWS + 86_400, 100, 0.002, seed)
    score, live = monitor(frame[:TRAINING_ROWS]), frame[TRAINING_ROWS:]
    results = {}
    for decimals in (12, 2, 1, 0):
        scores = score(live.round(dict.fromkeys(live.columns.drop("time"), decimals)))
        results[f"{decimals} decimals"] = f"{len(alarm_episodes(scores))} / {100 * scores['abnormal'].mean():.1f}"
    return results
