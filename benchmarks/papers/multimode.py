"""Common and specific subspaces on the furnace: python -m benchmarks.papers.multimode"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.papers.monitoring import (
    FALSE_ALARM_RATE,
    SEEDS,
    Table,
    compute_percentage,
    exceeds_limits,
    fit_standardiser,
    fit_textbook_pca,
    print_table,
    to_feature_block,
)
from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.detectors.components import PrincipalComponents, compute_moments
from plantmap.core.detectors.multimode.common_subspace import CommonSubspace
from plantmap.core.detectors.multimode.detector import PAPER_VARIANCE_SHARE, MultimodeDetector
from plantmap.core.detectors.multimode.mixture_modes import find_mixture_modes
from plantmap.core.detectors.multimode.specific_subspace import SpecificSubspace
from plantmap.core.detectors.pca import VARIANCE_SHARE
from plantmap.core.simulators.furnace import Furnace

ROW_COUNT = 1500
TRUE_MODES = Furnace.scheduled_modes(ROW_COUNT)
FAULTY_ROWS = dict(zip(Furnace.faults, [slice(300, 500)] * 2 + [slice(1000, 1300)] * 2, strict=True))
QUALITY = np.array([tag == "T" for tag in Furnace.tags])

METHOD_NAMES = (
    "Global PCA, 85% of variance",
    "PCA per mode, 95%",
    "Common and specific subspaces",
    "… with a line for the curve",
    "… with each mode's first principal score as the common score",
)

Monitor = Callable[[Floats], Bools]


class FirstPrincipalScore(CommonSubspace):
    """A linear alternative to the kernel and the embedding; `weights` is the principal axis."""

    def score(self, rows: Floats) -> Floats:
        return rows @ self.weights


def detect_by_true_mode(monitors: list[Monitor], z: Floats, modes: Ints) -> Bools:
    return np.choose(modes, [monitor(z) for monitor in monitors])


def fit_mode_monitor(
    detector: MultimodeDetector, mode: int, degree: int, use_principal_score: bool, z: Floats
) -> Monitor:
    """Refit the charts of `mode` to its rows `z`, with a polynomial of `degree` in the common score."""
    gaussian = detector.mode_gaussians[mode]
    mode_z = gaussian.standardise(z)
    common = detector.common_subspace
    if use_principal_score:
        common = FirstPrincipalScore(
            mode_z[:0], PrincipalComponents.from_covariance(*compute_moments(mode_z), share=1.0).axes[:, 0]
        )
    specific = SpecificSubspace.fit(mode_z, common.score(mode_z), FALSE_ALARM_RATE, PAPER_VARIANCE_SHARE, degree)
    return partial(
        detect_alarms,
        replace(
            detector,
            mode_names=("",),
            mode_gaussians=(gaussian,),
            common_subspace=common,
            specific_subspaces=(specific,),
        ),
    )


def detect_alarms(detector: MultimodeDetector, z: Floats) -> Bools:
    return detector.detect(to_feature_block(z), detector.create_state()).index > 1


def fit_mode_pca(z: Floats) -> Monitor:
    standardise = fit_standardiser(z)
    charts = fit_textbook_pca(standardise(z), PAPER_VARIANCE_SHARE, FALSE_ALARM_RATE / 2)
    return lambda rows: exceeds_limits(charts, standardise(rows))


def run_experiment(seed: int) -> tuple[Table, Table]:
    raw = Furnace(seed).advance(ROW_COUNT)
    standardise = fit_standardiser(raw)
    training, normal = standardise(raw), standardise(Furnace((seed, 1)).advance(ROW_COUNT))
    rows_by_mode = [training[mode == TRUE_MODES] for mode in range(2)]
    paper = MultimodeDetector.from_modes(
        dict(zip(Furnace.modes, rows_by_mode, strict=True)), QUALITY, FALSE_ALARM_RATE, PAPER_VARIANCE_SHARE
    )

    def fit_variant(degree: int, use_principal_score: bool) -> list[Monitor]:
        return [fit_mode_monitor(paper, mode, degree, use_principal_score, z) for mode, z in enumerate(rows_by_mode)]

    found_modes = find_mixture_modes(training, seed)
    found_rows = {str(mode): training[found_modes == mode] for mode in range(found_modes.max() + 1)}
    default = MultimodeDetector.from_modes(found_rows, np.zeros_like(QUALITY), FALSE_ALARM_RATE, VARIANCE_SHARE)
    per_mode = [
        [partial(exceeds_limits, fit_textbook_pca(training, rate=FALSE_ALARM_RATE / 2))] * 2,
        [fit_mode_pca(z) for z in rows_by_mode],
        fit_variant(3, use_principal_score=False),
        fit_variant(1, use_principal_score=False),
        fit_variant(3, use_principal_score=True),
    ]
    monitors = dict(zip(METHOD_NAMES, per_mode, strict=True))
    monitors["Plantmap's `multimode`, finding and following the modes"] = [partial(detect_alarms, default)] * 2

    tests = [(normal, slice(None))]
    for fault, rows in FAULTY_ROWS.items():
        tests.append((standardise(Furnace.record(rows.stop, (seed, 1), fault, rows.start).values), rows))
    detection = {
        name: [compute_percentage(detect_by_true_mode(pair, z, TRUE_MODES[: len(z)])[rows]) for z, rows in tests]
        for name, pair in monitors.items()
    }
    lag = np.argmax(
        default.detect(to_feature_block(normal), default.create_state()).columns["mode"] == "1"
    ) - np.argmax(TRUE_MODES)
    return detection, {"Mixture rule": [found_modes.max() + 1, compute_percentage(found_modes == TRUE_MODES), lag]}


def main() -> None:
    detection, modes = zip(*map(run_experiment, SEEDS), strict=True)
    print_table("Furnace", ["False alarms", *Furnace.faults], detection)
    print_table("Modes", ["Modes found", "Rows labelled correctly", "Rows to switch"], modes)


if __name__ == "__main__":
    main()
