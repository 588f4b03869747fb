"""The reduced and online kernel PLS paper's experiments: python -m benchmarks.papers.kpls"""

from collections.abc import Callable
from functools import cache

import numpy as np

from benchmarks.papers.monitoring import (
    CONTINUOUS_TEP_TAGS,
    FALSE_ALARM_RATE,
    SEEDS,
    Table,
    compute_percentage,
    exceeds_limits,
    fit_held_out_pca,
    fit_mahalanobis,
    fit_standardiser,
    generate_biased_rows,
    print_table,
    to_feature_block,
)
from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.detectors.base import Detection
from plantmap.core.detectors.components import SPE, PcaControlCharts
from plantmap.core.detectors.kpls.detector import REFIT_INTERVAL_ROWS, KplsDetector, fit_calibrated_model
from plantmap.core.detectors.kpls.kernel_pls import KernelPls
from plantmap.core.detectors.kpls.tuning import EXPONENTS, run_tabu_search, select_component_count, tune_hyperparameters
from plantmap.core.detectors.limits import compute_box_limit
from plantmap.core.diagnosis.signatures import PartialModels, Scheme, build_incidence_matrix
from plantmap.core.simulators import SIMULATORS
from plantmap.core.simulators import tennessee_eastman as tep

PROCESSES = {"reactor4": "Four-variable reactor", "air": "Air-quality network", "tep": "Tennessee Eastman"}
PCA_COMPONENTS = {"reactor4": 2, "air": 3, "tep": 14}
DRIFT_ROWS, DRIFTING_TAG = 2500, 10


# Maps rows to alarm flags and the identified tag indices; the indices are None if a method only detects.
Method = Callable[[Floats], tuple[Bools, Ints | None]]


def load_data(process: str, seed: int, row_count: int = 500) -> tuple[Floats, Floats]:
    if process == "tep":
        raw, test = (run.values[:, CONTINUOUS_TEP_TAGS] for run in (tep.test_run(0), tep.training_run(0)))
    else:
        raw, test = np.split(SIMULATORS[process](seed).advance(500 + row_count), [500])
    standardise = fit_standardiser(raw)
    return standardise(raw), standardise(test)


def build_kernel_methods(z: Floats) -> dict[str, Method]:
    tag_count = z.shape[1]
    compute_cost = cache(lambda exponent: select_component_count(z, z, tag_count * 2.0**exponent, FALSE_ALARM_RATE)[1])
    exponent, exhaustive = run_tabu_search(compute_cost), min(EXPONENTS, key=compute_cost)
    models = PartialModels(z, [""] * tag_count, 2.0**exponent, FALSE_ALARM_RATE, max_tags_in_full=tag_count)
    dictionary_size = len(models.get_partial_models([()])[()][0].dictionary)
    print(f"{tag_count} tags: exponent {exponent} (exhaustive: {exhaustive}), {dictionary_size} rows")

    def compute_spe_ratio(rows: Floats, omitted: Ints) -> Floats:
        [(model, limit)] = models.get_partial_models([tuple(omitted.tolist())]).values()
        return model.compute_statistics(np.delete(rows, omitted, axis=1))[:, SPE] / limit

    def detect_alarms(rows: Floats) -> Bools:
        return compute_spe_ratio(rows, np.empty(0, dtype=int)) > 1

    def build_isolation_method(scheme: Scheme, exact: bool) -> Method:
        def isolate_sensor(rows: Floats) -> tuple[Bools, Ints]:
            matrix = build_incidence_matrix(tag_count, scheme)
            ratios = np.column_stack([compute_spe_ratio(rows, np.flatnonzero(~uses_tag)) for uses_tag in matrix])[
                :, :, None
            ]
            if not exact:
                return detect_alarms(rows), np.where(matrix, 0, ratios).max(axis=1).argmin(axis=1)
            matches = ((ratios > 1) == matrix).all(axis=1)
            return detect_alarms(rows), np.where(matches.any(axis=1), matches.argmax(axis=1), -1)

        return isolate_sensor

    width, component_count = tune_hyperparameters(z, z, FALSE_ALARM_RATE, novelty=0)
    plain, plain_limit = (
        KernelPls.fit(z, z, width, component_count, 0),
        compute_box_limit(select_component_count(z, z, width, FALSE_ALARM_RATE, 0)[2], FALSE_ALARM_RATE),
    )
    detector = KplsDetector.from_rows(z, np.zeros(tag_count, dtype=bool), FALSE_ALARM_RATE)
    schemes: tuple[Scheme, ...] = ("leave-one-out", "cyclic")
    return {
        "Reduced KPLS, detected": lambda rows: (detect_alarms(rows), None),
        "Plain KPLS, detected": lambda rows: (plain.compute_statistics(rows)[:, SPE] > plain_limit, None),
        "Plantmap's `kpls`, detected": lambda rows: (
            detector.detect(to_feature_block(rows), detector.create_state()).index > 1,
            None,
        ),
        **{
            f"{scheme}, {answer}": build_isolation_method(scheme, answer == "exact")
            for scheme in schemes
            for answer in ("exact", "ranked")
        },
    }


def build_linear_methods(z: Floats, component_count: int) -> dict[str, Method]:
    pca = fit_held_out_pca(z, max_count=component_count)
    residual_axes = pca.components.axes[:, component_count:]

    def isolate_by_residual(rows: Floats) -> tuple[Bools, Ints]:
        contributions = np.square(rows @ residual_axes @ residual_axes.T)
        return contributions.sum(axis=1) > pca.limits[SPE], contributions.argmax(axis=1)

    def build_reconstruction_method(charts: PcaControlCharts) -> Method:
        return lambda rows: (exceeds_limits(charts, rows), charts.compute_contributions(rows).argmax(axis=1))

    return {
        "PCA, SPE contributions": isolate_by_residual,
        "PCA, reconstruction": build_reconstruction_method(pca),
        "Mahalanobis, reconstruction": build_reconstruction_method(fit_mahalanobis(z)),
    }


def measure_sensor_biases(process: str, seed: int) -> Table:
    z, test = load_data(process, seed)
    table = {}
    for name, method in (build_kernel_methods(z) | build_linear_methods(z, PCA_COMPONENTS[process])).items():
        table[name] = [compute_percentage(method(test)[0])]
        for sizes in (0.3 * np.ptp(z, axis=0), np.full(z.shape[1], 3.0)):
            tags, copies = zip(*generate_biased_rows(test[::5], sizes), strict=True)
            flagged, identified = method(np.vstack(copies))
            table[name].append(
                compute_percentage(flagged if identified is None else flagged & (identified == np.repeat(tags, 100)))
            )
    return table


def detect_with_moving_window(detector: KplsDetector, z: Floats) -> Bools:
    """Return alarm flags under the usual adaptation: refitting on the newest in-control rows."""
    window, model, limits, flags = detector.training, detector.model, detector.limits, []
    for part in np.split(z, len(z) // REFIT_INTERVAL_ROWS):
        flags.append((model.compute_statistics(part) > limits).any(axis=1))
        window = np.vstack([window, part[~flags[-1]]])[-len(window) :]
        model, limits = fit_calibrated_model(
            window, detector.quality, model.width, detector.component_count, FALSE_ALARM_RATE
        )
    return np.concatenate(flags)


def detect_with_learning(detector: KplsDetector, z: Floats) -> Detection:
    state = detector.create_state()
    detector.set_learning(state, True)
    return detector.detect(to_feature_block(z), state)


def measure_drift(seed: int) -> Table:
    z, normal = load_data("air", seed, DRIFT_ROWS)
    drifting = normal.copy()
    drifting[:, DRIFTING_TAG] += np.linspace(0, 0.3 * np.ptp(z[:, DRIFTING_TAG]), DRIFT_ROWS)
    detector = KplsDetector.from_rows(z, np.zeros(z.shape[1], dtype=bool), FALSE_ALARM_RATE)
    statistics, limits = detector.model.compute_statistics(drifting), np.tile(detector.limits, (DRIFT_ROWS, 1))
    detector.learn(drifting, to_feature_block(drifting).missing, detector.create_state(), statistics, limits)
    flags = {
        "Frozen": detector.detect(to_feature_block(drifting), detector.create_state()).index > 1,
        "Online, no guard": (statistics > limits).any(axis=1),
        "Moving window": detect_with_moving_window(detector, drifting),
        "Online, anchor guard": detect_with_learning(detector, drifting).index > 1,
    }
    learning = detect_with_learning(detector, normal).columns["learning"]
    print(f"Seed {seed}: after {DRIFT_ROWS} healthy rows, learning is {learning[-1]}.")
    return {name: [compute_percentage(flagged[-500:])] for name, flagged in flags.items()}


def main() -> None:
    for process, title in PROCESSES.items():
        runs = [measure_sensor_biases(process, seed) for seed in ([0] if process == "tep" else SEEDS)]
        print_table(title, ["False alarms", "30% of range", "3σ"], runs)
    print_table("A slow drift", ["Alarms in the last 500 rows"], [measure_drift(seed) for seed in SEEDS])


if __name__ == "__main__":
    main()
