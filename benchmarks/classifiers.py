"""The three classifiers on Tennessee Eastman, trained up to any trip: python -m benchmarks.classifiers."""

from functools import partial

from benchmarks.accuracy.monitors import Scorer, fit_plantmap
from benchmarks.accuracy.tep import TestRuns, measure_diagnosis
from plantmap.core import History
from plantmap.core.simulators.tennessee_eastman import trip_row

CHOICES = (("label_assignment", "default"), ("som", "default"), ("som", "paper"), ("linear", "default"))


def fit_until_trip(runs: list[History], **settings: str) -> Scorer:
    return fit_plantmap([run[: trip_row(run.values)] for run in runs], **settings)


def main() -> None:
    runs = TestRuns.load_standard()
    for classifier, preset in CHOICES:
        for name, value in measure_diagnosis(partial(fit_until_trip, classifier=classifier, preset=preset), runs):
            print(f"{classifier:17} {preset:8} {name}: {value}", flush=True)


if __name__ == "__main__":
    main()
