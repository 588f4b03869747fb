"""Benchmarks on real rigs, wells and a refinery unit, read from unmodified files."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy.monitors import Monitor, get_abnormal_flags, get_top_suspects
from benchmarks.accuracy.tep import Results
from plantmap.core import History, read_history
from plantmap.core.evaluation.metrics import compute_class_metrics
from plantmap.core.history import select_time_range


def measure_petrobras(monitor: Monitor) -> Results:
    package = find_spec("bibmon")
    assert package and package.origin, "the benchmark extra installs bibmon"
    unit = read_history(Path(package.origin).parent / "real_process_data" / "real_process_data.csv")
    score = monitor([select_time_range(unit, "2017-12-24 12:00", "2018-01-02 00:00")])
    day = select_time_range(unit, "2018-01-02 00:00", "2018-01-02 09:00")
    scores, failure_row = score(day), len(select_time_range(day, None, "2018-01-02 06:00"))
    flagged = get_abnormal_flags(scores)
    yield "abnormal rows in the six hours before", str(flagged[:failure_row].sum())
    yield (
        "flagged on row of the failure",
        str(flagged[failure_row:].argmax() + 1) if flagged[failure_row:].any() else "never",
    )
    suspects = get_top_suspects(scores[failure_row:])[flagged[failure_row:]]
    yield "top suspects, in order of first appearance", ", ".join(pd.unique(suspects)[:3])


def measure_skab(monitor: Monitor, directory: Path) -> Results:
    expected, flagged = [], []
    for path in sorted(directory.rglob("*.csv")):
        run = read_history(path)
        flagged.append(get_abnormal_flags(monitor([replace(run[:400], labels=None)])(run[400:])))
        expected.append(run.labels[400:] == "1")
    faulty, flagged = np.concatenate(expected), np.concatenate(flagged)
    f1 = 2 * (faulty & flagged).sum() / (faulty.sum() + flagged.sum())
    yield "F1 at false alarms, %", f"{f1:.3f} at {100 * flagged[~faulty].mean():.1f}"


def measure_cranfield(monitor: Monitor, directory: Path) -> Results:
    runs = [read_history(path) for path in sorted(directory.glob("*.csv"))]
    results = []
    for run in runs:
        score = monitor([other[: _find_onset(other)] for other in runs if other is not run])
        flagged = get_abnormal_flags(score(run))
        results.append((flagged[: _find_onset(run)], flagged[run.labels != "normal"]))
    yield "false alarms / detection, %", _format_pooled_rates(results)


def measure_wells(monitor: Monitor, directory: Path) -> Results:
    results = []
    for well in sorted({path.name[:3] for path in directory.glob("*.csv")}):
        runs = [read_history(path) for path in sorted(directory.glob(f"{well}_*.csv"))]
        score = monitor(runs[:3])
        flagged = [get_abnormal_flags(score(run)) for run in runs[3:]]
        normal_flags = np.concatenate(
            [run_flags for run_flags, run in zip(flagged, runs[3:], strict=True) if "_c0_" in run.name]
        )
        faulty = np.concatenate(
            [run_flags[_get_fault_mask(run)] for run_flags, run in zip(flagged, runs[3:], strict=True)]
        )
        results.append((normal_flags, faulty))
        yield f"{well}: false alarms / detection, %", _format_pooled_rates(results[-1:])
    yield "all: false alarms / detection, %", _format_pooled_rates(results)


def measure_rig_diagnosis(monitor: Monitor, skab_directory: Path, cranfield_directory: Path) -> Results:
    """Train on the faults of some runs, and classify those of other runs at other loads."""
    runs = [read_history(path) for path in sorted(skab_directory.rglob("*.csv"))]
    runs = [replace(run, labels=np.where(run.labels == "0", "normal", "valve").astype(object)) for run in runs]
    yield "SKAB, F1", _compute_two_fold_f1(monitor, runs[::2], runs[1::2])
    first, second = (
        [read_history(path) for path in sorted(cranfield_directory.glob(f"set[1-4]_{run_number}.csv"))]
        for run_number in "12"
    )
    first, second = ([run[: np.flatnonzero(_get_fault_mask(run))[-1] + 1] for run in half] for half in (first, second))
    yield "Cranfield, F1", _compute_two_fold_f1(monitor, first, second)


def _compute_two_fold_f1(monitor: Monitor, first: list[History], second: list[History]) -> str:
    expected, predicted = [], []
    for training, test in ((first, second), (second, first)):
        score = monitor(training)
        expected += [run.labels for run in test]
        predicted += [score(run)["state"].to_numpy(object) for run in test]
    return f"{compute_class_metrics(np.concatenate(expected), np.concatenate(predicted))['f1']:.3f}"


def _get_fault_mask(run: History) -> np.ndarray:
    return (run.labels != "normal") & (run.labels != "")


def _find_onset(run: History) -> int:
    return int(_get_fault_mask(run).argmax())


def _format_pooled_rates(results: list[tuple[np.ndarray, np.ndarray]]) -> str:
    return " / ".join(f"{100 * np.concatenate(rows).mean():.1f}" for rows in zip(*results, strict=True))
