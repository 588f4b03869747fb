"""The BMWLDA-SOM paper's experiment beside its baselines: python -m benchmarks.papers.bmwlda [SEEDS]."""

import sys

import numpy as np

from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.projections import PROJECTIONS, kohonen
from plantmap.core.projections.bmwlda import Bmwlda
from plantmap.core.projections.kohonen import train_paper_som
from plantmap.core.projections.scatter import ClassStatistics
from plantmap.core.simulators import tennessee_eastman as tep
from plantmap.core.simulators.reactor import Reactor

LabelledRows = tuple[Floats, Ints]

DATA_SETS = ("Reactor", "TEP-7", "TEP-11")
TEP_COLUMNS = np.r_[:22, 41:52]  # the continuous measurements and the valves, without the analysers
FULL_RANK_METHODS = ("Map alone", "LDA", "aPAC", "MMDA", "MMC", "LFDA", "BMWLDA")
THREE_DIMENSION_METHODS = ("LDA", "aPAC", "MMDA", "LFDA", "BMWLDA", "BMWLDA, Mahalanobis")


class MahalanobisBmwlda(Bmwlda):
    title = "BMWLDA, Mahalanobis"

    @classmethod
    def _compute_pair_distances(cls, classes: ClassStatistics) -> Floats:
        return np.linalg.norm(classes.whiten_means(classes.priors)[1], axis=1)


METHODS = {projection.title: projection for projection in (*PROJECTIONS.values(), MahalanobisBmwlda)}


def build_standardised_split(data_set: str, seed: int) -> tuple[LabelledRows, LabelledRows]:
    """Training and test rows from separate runs."""
    if data_set == "Reactor":
        states = [None, *(name for name, fault in Reactor.faults.items() if fault.taught)]
        parts = [
            [Reactor.record(600, (seed, part, index), state, 300).values[300:] for index, state in enumerate(states)]
            for part in range(2)
        ]
    else:
        faults = tep.CASES["A" if data_set == "TEP-7" else "C"]
        parts = [
            [tep.training_run(fault).values[:, TEP_COLUMNS] for fault in faults],
            [tep.test_run(fault).values[tep.ONSET :, TEP_COLUMNS] for fault in faults],
        ]
    pooled = np.concatenate(parts[0])
    training, test = (
        ((np.concatenate(runs) - pooled.mean(axis=0)) / pooled.std(axis=0), _build_run_indices(runs)) for runs in parts
    )
    return training, test


def measure_overlap_and_accuracy(
    method: str, training: LabelledRows, test: LabelledRows, seed: int, dimensions: int | None = None
) -> tuple[float, float]:
    """Percentages, each averaged over classes."""
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
    from sklearn.metrics import balanced_accuracy_score

    (rows, labels), (test_rows, test_labels) = training, test
    if method == "Quadratic, no map":
        predicted = QuadraticDiscriminantAnalysis(reg_param=1e-6, tol=0).fit(rows, labels).predict(test_rows)
        return np.nan, 100 * balanced_accuracy_score(test_labels, predicted)
    if method != "Map alone":
        directions = METHODS[method].compute_directions(rows, labels, dimensions)
        rows, test_rows = rows @ directions, test_rows @ directions
    weights = train_paper_som(rows, np.random.default_rng(seed))
    shares = kohonen.compute_class_shares(
        kohonen.find_nearest_units(weights, rows), labels, len(weights), labels.max() + 1
    )
    predicted = kohonen.label_units(weights, shares)[kohonen.find_nearest_units(weights, test_rows)]
    overlap = shares[np.count_nonzero(shares, axis=1) > 1].sum(axis=0).mean()
    return 100 * overlap, 100 * balanced_accuracy_score(test_labels, predicted)


def main(seed_count: int = 5) -> None:
    splits = [[build_standardised_split(data_set, seed) for seed in range(seed_count)] for data_set in DATA_SETS]

    def average_over_seeds(method: str, dimensions: int | None) -> Floats:
        runs = [
            [measure_overlap_and_accuracy(method, *split[seed], seed, dimensions) for seed in range(seed_count)]
            for split in splits
        ]
        return np.mean(runs, axis=1).T

    full = {method: average_over_seeds(method, None) for method in (*FULL_RANK_METHODS, "Quadratic, no map")}
    reduced = {method: average_over_seeds(method, 3)[1] for method in THREE_DIMENSION_METHODS}
    print(f"Percent, mean of {seed_count} seeds.")
    _print_table("Overlap", {method: full[method][0] for method in FULL_RANK_METHODS})
    _print_table("Accuracy", {method: results[1] for method, results in full.items()})
    _print_table("Accuracy, 3 dimensions", reduced)


def _build_run_indices(runs: list[Floats]) -> Ints:
    return np.repeat(np.arange(len(runs)), [len(run) for run in runs])


def _print_table(title: str, measured: dict[str, Floats]) -> None:
    print(f"\n{title:24}" + "".join(f"{name:16}" for name in DATA_SETS))
    for method, values in measured.items():
        print(f"{method:24}" + "".join(f"{value:<16.1f}" for value in values))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
