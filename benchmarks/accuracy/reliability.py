"""Calibration of the `confidence` score."""

from pathlib import Path

import pandas as pd

from benchmarks.accuracy import tep
from benchmarks.accuracy.monitors import fit_plantmap

_BINS = [0, 0.4, 0.6, 0.7, 0.8, 0.85, 0.95, 0.99, 1]


def compute_curve(runs: tep.TestRuns) -> pd.DataFrame:
    """Return, per confidence bin, the count, mean confidence and accuracy of the rows with a named state."""
    tables = [
        tep.score_test_runs(fit_plantmap(tep.load_training_runs(faults)), runs, faults)
        for faults in ([0, *tep.DETECTABLE], [0, *runs.faults])
    ]
    classified = pd.concat(tables, ignore_index=True).query("state not in ('unknown', 'no data')")
    bins = classified.assign(right=classified["state"] == classified["truth"]).groupby(
        pd.cut(classified["confidence"], _BINS).rename("band")
    )
    return bins.agg(rows=("right", "size"), confidence=("confidence", "mean"), right=("right", "mean"))


def draw_curve(curve: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(4, 4), layout="constrained").subplots()
    axes.plot([0, 1], [0, 1], color="0.7", linestyle="--")
    axes.plot(curve["confidence"], curve["right"], marker="o")
    axes.set(xlabel="Confidence given", ylabel="Share of rows that are right", title="Reliability on Tennessee Eastman")
    axes.figure.savefig(path, dpi=100)
