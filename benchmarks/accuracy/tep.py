"""Tennessee Eastman: detection from 500 normal rows, and diagnosis from the standard training runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy.monitors import Monitor, Scorer, get_abnormal_flags, get_top_suspects
from plantmap.core import History
from plantmap.core.evaluation.metrics import compute_class_metrics
from plantmap.core.simulators import tennessee_eastman as tep

DETECTABLE = [fault for fault in range(1, 21) if fault not in (3, 9, 15)]
RECOVERY_ROW = 360
Results = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class TestRuns:
    """Runs that are not used in training."""

    normal: list[History]
    faults: dict[int, History]  # from the first row; the fault begins at `tep.ONSET`
    recoveries: list[History]

    @classmethod
    def load_standard(cls) -> TestRuns:
        return cls([tep.test_run(0)], {fault: tep.test_run(fault) for fault in range(1, 22)}, [])

    @classmethod
    def load_development(cls, path: Path) -> TestRuns:
        runs = {name: tep.TennesseeEastman.to_history(values) for name, values in np.load(path).items()}
        return cls(
            [run for name, run in runs.items() if name.startswith("normal")],
            {int(name[5:]): run for name, run in runs.items() if name.startswith("fault")},
            [run for name, run in runs.items() if name.startswith("recover")],
        )

    def truncate_at_trip(self, fault: int) -> History:
        return self.faults[fault][: tep.trip_row(self.faults[fault].values)]


def measure_detection(monitor: Monitor, runs: TestRuns) -> Results:
    score = monitor([tep.training_run(0)])
    false_alarms, rates = _compute_rates(score, runs)
    yield "false alarms, %", f"{false_alarms:.2f}"
    yield "detection of the 17 detectable faults, %", f"{np.mean([rates[fault] for fault in DETECTABLE]):.1f}"
    yield f"detection of all {len(rates)} faults, %", f"{np.mean(list(rates.values())):.1f}"
    yield "3σ bias flagged and ranked first, %", f"{_measure_bias_isolation(score, runs.normal[0][:300]):.1f}"
    if runs.recoveries:
        delays = [int(np.argmin(get_abnormal_flags(score(run))[RECOVERY_ROW:])) for run in runs.recoveries]
        yield "rows back to normal", ", ".join(map(str, delays))


def measure_contaminated_training(monitor: Monitor, runs: TestRuns) -> Results:
    clean = tep.training_run(0)
    sentinels, shutdown = clean.values.copy(), clean.values.copy()
    sentinels[[40, 130, 222, 310, 460], [0, 8, 17, 30, 50]] = -9999, 1e30, -9999, 1e30, -9999
    shutdown[200:220] = 0
    contaminated = {"sentinel values": [sentinels], "4% shutdown rows": [shutdown], "5% faulty rows, worst of 6": []}
    for fault in (1, 4, 5, 11, 14, 19):
        contaminated["5% faulty rows, worst of 6"].append(values := clean.values.copy())
        values[238:263] = tep.training_run(fault).values[100:125]
    for contamination, histories in contaminated.items():
        results = [_compute_rates(monitor([replace(clean, values=values)]), runs) for values in histories]
        detected = min(np.mean([rates[fault] for fault in DETECTABLE]) for _, rates in results)
        yield (
            f"with {contamination}: false alarms / detection, %",
            f"{max(value for value, _ in results):.1f} / {detected:.1f}",
        )


def measure_resampled_runs(monitor: Monitor, runs: TestRuns) -> Results:
    """The same runs sampled ten times as fast, by interpolation, and a third as fast."""
    for name, step in (("ten times the rate", 0.1), ("a third of the rate", 3)):

        def resample_run(run: History, step: float = step) -> History:
            rows = np.arange(0, len(run) - 1, step)
            return History(
                np.column_stack([np.interp(rows, np.arange(len(run)), tag) for tag in run.values.T]), run.tags
            )

        score = monitor([resample_run(tep.training_run(0))])
        normal_flags = np.concatenate([get_abnormal_flags(score(resample_run(run))) for run in runs.normal])
        detected = [
            get_abnormal_flags(score(resample_run(runs.faults[fault])))[int(tep.ONSET / step) + 1 :].mean()
            for fault in DETECTABLE
        ]
        yield f"{name}: false alarms / detection, %", f"{100 * normal_flags.mean():.1f} / {100 * np.mean(detected):.1f}"


def measure_diagnosis(monitor: Monitor, runs: TestRuns) -> Results:
    scorers = {case: monitor(load_training_runs(faults)) for case, faults in tep.CASES.items()}
    f1 = [compute_weighted_f1(scorers[case], runs, faults) for case, faults in tep.CASES.items()]
    yield "F1, mean of cases A, B and C", f"{np.mean(f1):.3f} ({', '.join(f'{value:.3f}' for value in f1)})"
    unknown = [_compute_unknown_rate(scorers[case], runs, faults) for case, faults in tep.CASES.items()]
    yield (
        "untaught faults called unknown or shifted, %",
        f"{np.mean(unknown):.0f} ({', '.join(f'{value:.0f}' for value in unknown)})",
    )


def measure_many_states(monitor: Monitor, runs: TestRuns) -> Results:
    yield (
        "F1 over 18 states",
        f"{compute_weighted_f1(monitor(load_training_runs([0, *DETECTABLE])), runs, [0, *DETECTABLE]):.3f}",
    )
    score = monitor(load_training_runs(range(22)))
    is_correct = np.concatenate([score(run)["state"] == "normal" for run in runs.normal])
    yield "22 states: normal rows called normal, %", f"{100 * is_correct.mean():.1f}"


def load_training_runs(faults: Sequence[int]) -> list[History]:
    return [tep.training_run(fault) for fault in faults]


def score_test_runs(score: Scorer, runs: TestRuns, faults: Sequence[int]) -> pd.DataFrame:
    """The scores of one normal run and of each fault from its onset to any trip, with the `truth`."""
    parts = [score(runs.truncate_at_trip(fault))[tep.ONSET :] if fault else score(runs.normal[0]) for fault in faults]
    return pd.concat([part.assign(truth=tep.STATE_NAMES[fault]) for part, fault in zip(parts, faults, strict=True)])


def compute_weighted_f1(score: Scorer, runs: TestRuns, faults: Sequence[int]) -> float:
    table = score_test_runs(score, runs, faults)
    return compute_class_metrics(table["truth"].to_numpy(object), table["state"].to_numpy(object))["f1"]


def _compute_unknown_rate(score: Scorer, runs: TestRuns, training: Sequence[int]) -> float:
    table = score_test_runs(score, runs, [fault for fault in DETECTABLE if fault not in training])
    return 100 * table["state"].isin(["unknown", "shifted"]).groupby(table["truth"]).mean().mean()


def _compute_rates(score: Scorer, runs: TestRuns) -> tuple[float, dict[int, float]]:
    """Return the false alarm rate over all normal rows, including those before each onset, and each fault's detection
    rate.
    """
    flagged = {fault: get_abnormal_flags(score(run)) for fault, run in runs.faults.items()}
    normal_flags = [get_abnormal_flags(score(run)) for run in runs.normal] + [
        value[: tep.ONSET] for value in flagged.values()
    ]
    return 100 * np.concatenate(normal_flags).mean(), {
        fault: 100 * value[tep.ONSET :].mean() for fault, value in flagged.items()
    }


def _measure_bias_isolation(score: Scorer, run: History, onset: int = 100) -> float:
    detected = []
    for column, std in enumerate(tep.training_run(0).values.std(axis=0)):
        for sign in (1, -1):
            values = run.values.copy()
            values[onset:, column] += 3 * sign * std
            scores = score(replace(run, values=values))[onset:]
            detected.append(np.mean(get_abnormal_flags(scores) & (get_top_suspects(scores) == run.tags[column])))
    return 100 * float(np.mean(detected))
