"""The SUMAP paper's experiments beside its baselines: python -m benchmarks.papers.sumap."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.manifold import TSNE
from sklearn.metrics import f1_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.pipeline import make_pipeline

from benchmarks.papers.monitoring import SEEDS, compute_percentage, fit_standardiser, print_table
from benchmarks.papers.sumap_experiment import Experiment, classify_by_envelope, evaluate_run, get_evaluated_rows
from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.maps.base import Map, MapRows
from plantmap.core.maps.metrics import compute_map_metrics
from plantmap.core.maps.sumap.graph import compute_class_divergences, compute_layout
from plantmap.core.projections.kernel_pca import KernelPca
from plantmap.core.settings import Settings
from plantmap.core.simulators import tennessee_eastman as tep
from plantmap.core.states import UNKNOWN_CLASS

# The paper's neighbours and min_dist for each case.
LAYOUTS = {"A": (50, 0.2), "B": (45, 0.1), "C": (70, 0.02)}
COMPONENT_COUNTS = (100, 300, 1000)
LAYOUT_FAULTS = (0, 1, 2, 6, 7)
# The paper's refinery data is not public. Case B substitutes for it, with case C's other faults as the unknown ones.
SUBSTITUTE_CASE, UNTAUGHT_FAULTS = "B", (1, 2, 5, 6, 7, 12, 19)
METRIC_NAMES = ["ICD", "ICC", "Neighbour accuracy", "μ_M"]


def run_paper_experiment(case: str, **options: float) -> Experiment:
    neighbours, min_dist = LAYOUTS[case]
    return Experiment.run(tep.CASES[case], preset="paper", neighbours=neighbours, min_dist=min_dist, **options)


def compute_metrics(positions: Floats, labels: Ints) -> list[float]:
    metrics = compute_map_metrics(positions, labels)
    return [metrics["icd"], metrics["icc"], 100 * metrics["neighbour_accuracy"], metrics["mu_m"]]


def compute_f1_scores(experiment: Experiment) -> list[float]:
    """By label with nothing rejected, by label with `unknown` counted as wrong, and by envelope with no label."""
    scores = [
        experiment.compute_f1(rows.class_indices) for rows in (experiment.rows_without_rejection, experiment.rows)
    ]
    if experiment.model.paths is not None:
        return [*scores, np.nan]
    by_envelope = [
        experiment.compute_f1(classify_by_envelope(state_map, state_map.transform(experiment.unlabelled_rows)))
        for state_map in experiment.maps
    ]
    return [*scores, float(np.mean(by_envelope))]


def measure_neighbour_baseline(experiment: Experiment) -> float:
    runs = [
        evaluate_run(experiment.model, tep.training_run(fault, until_trip=True).values) for fault in experiment.faults
    ]
    class_indices = [experiment.model.class_states.index(tep.STATE_NAMES[fault]) for fault in experiment.faults]
    classifier = KNeighborsClassifier(20).fit(
        np.concatenate([run.classification.coordinates for run in runs]),
        np.repeat(class_indices, [len(run.rows) for run in runs]),
    )
    return experiment.compute_f1(classifier.predict(experiment.rows.coordinates))


def measure_with_rows_after_trip() -> None:
    """Measure F1 including fault 6's rows after the plant trip, which Plantmap scores as `no data`."""
    table: dict[str, list[float]] = {"Paper, 100 components": []}
    for faults in tep.CASES.values():
        parts = [
            [tep.training_run(fault).values for fault in faults],
            [tep.test_run(fault).values[get_evaluated_rows(fault)] for fault in faults],
        ]
        rows, test_rows = map(np.concatenate, parts)
        labels, expected_classes = (np.repeat(np.arange(len(runs)), [len(run) for run in runs]) for runs in parts)
        kernel = KernelPca.fit(rows, 100)
        pipeline = make_pipeline(LinearDiscriminantAnalysis(), QuadraticDiscriminantAnalysis())
        predicted = pipeline.fit(kernel.transform(rows), labels).predict(kernel.transform(test_rows))
        table["Paper, 100 components"].append(100 * f1_score(expected_classes, predicted, average="weighted"))
    print_table("Weighted F1 by label, with the rows after the trip", list(tep.CASES), [table])


def measure_classification() -> None:
    scores: dict[str, list[list[float]]] = {}
    baselines: dict[str, list[float]] = {}
    for case, faults in tep.CASES.items():
        scores.setdefault("Default", []).append(compute_f1_scores(Experiment.run(faults)))
        for count in COMPONENT_COUNTS:
            experiment = run_paper_experiment(case, kernel_components=count)
            scores.setdefault(f"Paper, {count} components", []).append(compute_f1_scores(experiment))
            baselines.setdefault(f"Kernel Fisher ({count}), 20 neighbours", []).append(
                measure_neighbour_baseline(experiment)
            )
    titles = "by label, nothing rejected", "by label, unknown counted as wrong", "by envelope, placed without a label"
    for index, title in enumerate(titles):
        table = {name: [case[index] for case in cases] for name, cases in scores.items()} | ({} if index else baselines)
        print_table(f"Weighted F1 {title}", list(tep.CASES), [table])


def compare_layouts() -> None:
    """Compare layouts of every second test row, and therefore with half of the paper's 100 neighbours."""
    from umap import UMAP

    runs = [tep.test_run(fault).values[get_evaluated_rows(fault)][::2] for fault in LAYOUT_FAULTS]
    values, labels = np.concatenate(runs), np.repeat(np.arange(len(runs)), [len(run) for run in runs])
    z, layout = fit_standardiser(values)(values), Settings(neighbours=50, min_dist=0.005)
    distances, neighbours = NearestNeighbors(n_neighbors=layout.neighbours).fit(z).kneighbors(z)
    t_sne = compute_metrics(
        TSNE(perplexity=40, learning_rate=85, random_state=0).fit_transform(z), labels
    )  # starts from PCA
    paper = Experiment.run(LAYOUT_FAULTS, preset="paper", neighbours=layout.neighbours, min_dist=layout.min_dist)
    tables = []
    for seed in SEEDS:
        umap = UMAP(
            layout.neighbours,
            min_dist=layout.min_dist,
            n_epochs=200,
            random_state=seed,
            precomputed_knn=(neighbours.copy(), distances.copy()),
            compatibility_layout=True,
        )
        with warnings.catch_warnings(action="ignore"):  # that a seed means one thread, and `transform` is unavailable
            unsupervised = umap.fit_transform(z)
        supervised = compute_layout(
            z, labels, compute_class_divergences(z, labels), compute_initial_layout(z), replace(layout, seed=seed)
        )
        tables.append(
            {
                "SUMAP": compute_metrics(supervised, labels),
                "UMAP": compute_metrics(unsupervised, labels),
                "t-SNE": t_sne,
                "New rows, placed without a label": compute_metrics(
                    paper.maps[seed].transform(paper.unlabelled_rows), paper.expected_classes
                ),
            }
        )
    print_table(f"Maps of the test rows of states {LAYOUT_FAULTS}", METRIC_NAMES, tables)


def compute_initial_layout(coordinates: Floats) -> Floats:
    """Return the two leading principal scores, so that labels affect the layout only through λ."""
    return np.linalg.svd(coordinates - coordinates.mean(axis=0), full_matrices=False)[0][:, :2]


def sweep_lambda(experiment: Experiment) -> None:
    coordinates, class_indices = experiment.examples.coordinates, experiment.examples.class_indices
    off_diagonal = 1 - np.eye(class_indices.max() + 1)
    options = {f"λ = {size}": size * off_diagonal for size in (0, 0.25, 0.5, 1)}
    options["Jensen–Shannon"] = compute_class_divergences(coordinates, class_indices)
    initial_layout, seeded = (
        compute_initial_layout(coordinates),
        [replace(experiment.model.settings, seed=seed) for seed in SEEDS],
    )
    tables = [
        {
            name: compute_metrics(
                compute_layout(coordinates, class_indices, variant, initial_layout, settings), class_indices
            )
            for name, variant in options.items()
        }
        for settings in seeded
    ]
    print_table("The class weight λ, on training rows", METRIC_NAMES, tables)


def sweep_confidence(maps: Sequence[Map]) -> None:
    table = {}
    for inner, outer in product((0.1, 0.9), (0.9, 0.99, 0.999)):
        experiment = run_paper_experiment(SUBSTITUTE_CASE, certain_share=inner, false_alarm_rate=1 - outer)
        is_known = experiment.rows.class_indices != UNKNOWN_CLASS
        accuracy = np.mean(
            [
                compute_metrics(state_map.transform(experiment.rows)[is_known], experiment.expected_classes[is_known])[
                    2
                ]
                for state_map in maps
            ]
        )
        untaught = [
            evaluate_run(experiment.model, tep.test_run(fault, until_trip=True).values) for fault in UNTAUGHT_FAULTS
        ]
        unknown_rates = [
            compute_percentage(run.classification.class_indices[tep.ONSET :] == UNKNOWN_CLASS) for run in untaught
        ]
        rates = compute_percentage(~is_known), np.mean(unknown_rates)
        table[f"{inner}, {outer}"] = [accuracy, experiment.compute_f1(experiment.rows.class_indices), *rates]
    columns = ["Neighbour accuracy of kept rows", "F1", "Taught rows rejected", "Untaught faults called unknown"]
    print_table("The inner and outer confidence levels", columns, [table])


def run_ablation(experiment: Experiment) -> None:
    def measure_map(state_map: Map, rows: MapRows) -> list[float]:
        positions = state_map.transform(rows)
        return [
            experiment.compute_f1(classify_by_envelope(state_map, positions)),
            *compute_metrics(positions, experiment.expected_classes),
        ]

    rows, examples = experiment.rows_without_rejection, experiment.examples
    on_tags = QuadraticDiscriminantAnalysis(reg_param=1e-6, tol=0).fit(examples.z, examples.class_indices)
    raw = replace(rows, coordinates=rows.z, memberships=on_tags.predict_proba(rows.z))
    tables = [
        {
            "Whole method": measure_map(state_map, rows),
            "Without kernel Fisher features": measure_map(raw_map, raw),
            "Without label assignment": measure_map(state_map, experiment.unlabelled_rows),
        }
        for state_map, raw_map in zip(
            experiment.maps, experiment.refit_maps(replace(examples, coordinates=examples.z)), strict=True
        )
    ]
    title = f"Ablation with {experiment.model.settings.kernel_components} components, nothing rejected"
    print_table(title, ["F1 by envelope", *METRIC_NAMES], tables)


def main() -> None:
    measure_classification()
    measure_with_rows_after_trip()
    compare_layouts()
    experiment = run_paper_experiment(SUBSTITUTE_CASE)
    sweep_lambda(experiment)
    sweep_confidence(experiment.maps)
    run_ablation(experiment)
    run_ablation(run_paper_experiment(SUBSTITUTE_CASE, kernel_components=1000))


if __name__ == "__main__":
    main()
