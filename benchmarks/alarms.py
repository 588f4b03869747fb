"""False alarms and the delay to a true alarm on Tennessee Eastman, with the default model and alarm rules.

python -m benchmarks.alarms [--development FILE.npz]
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.accuracy.tep import DETECTABLE, TestRuns
from plantmap.core import History, train
from plantmap.core.alarms import PROCESS, alarm_episodes
from plantmap.core.simulators import tennessee_eastman as tep

TRAINING_ROWS, ROWS_IN_48_HOURS, MINUTES_PER_ROW = 500, 960, 3


def measure_alarms(name: str, training: History, normal: list[History], faults: dict[int, History]) -> None:
    """Train on `training`, and print the false alarm rate on `normal` and the median delay on `faults`.

    An alarm of any kind on healthy rows is false. A fault that raises no alarm has an infinite delay.
    """
    model = train(training, map="som")  # alarms do not depend on the map
    alarms = {fault: alarm_episodes(model.score(run)) for fault, run in faults.items()}
    in_normal = sum(len(alarm_episodes(model.score(run))) for run in normal)
    before_onset = sum(int((each["raised"] < tep.ONSET).sum()) for each in alarms.values())
    normal_rows = sum(map(len, normal))
    rate = (in_normal + before_onset) / (normal_rows + tep.ONSET * len(faults)) * ROWS_IN_48_HOURS
    true_alarms = [
        alarms[fault].query(f"kind == '{PROCESS}' and raised >= {tep.ONSET}")["raised"] for fault in DETECTABLE
    ]
    delay = np.median([each.min() - tep.ONSET + 1 if len(each) else np.inf for each in true_alarms])
    print(
        f"{name:<28} {rate:4.2f} false alarms per 48 h ({in_normal} in {normal_rows} normal rows, {before_onset} "
        f"before faults); median delay {delay:g} rows ({delay * MINUTES_PER_ROW:g} min); "
        f"{sum(len(each) > 0 for each in true_alarms)} of {len(true_alarms)} faults "
        f"raised {sum(map(len, true_alarms))} alarms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", type=Path, help="further runs to measure on, in place of the test files")
    path = parser.parse_args().development
    runs = TestRuns.load_development(path) if path else TestRuns.load_standard()
    measure_alarms("standard training file", tep.training_run(0), runs.normal, runs.faults)
    for number, run in enumerate(runs.normal if path else []):
        others = [other for other in runs.normal if other is not run]
        for part, rows in (("start", run[:TRAINING_ROWS]), ("end", run[len(run) - TRAINING_ROWS :])):
            measure_alarms(f"{part} of normal run {number}", rows, others, runs.faults)


if __name__ == "__main__":
    main()
