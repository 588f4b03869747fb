"""The partitioning PCA paper's experiments: python -m benchmarks.papers.partitioned"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.papers.monitoring import (
    CONTINUOUS_TEP_TAGS,
    FALSE_ALARM_RATE,
    SEEDS,
    Table,
    compute_percentage,
    exceeds_limits,
    fit_mahalanobis,
    fit_standardiser,
    fit_textbook_pca,
    generate_biased_rows,
    print_table,
    to_feature_block,
)
from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.detectors.components import PcaControlCharts
from plantmap.core.detectors.partitioned import PAPER_BLOCK_SHARE, PartitionedDetector, compute_theoretical_limits
from plantmap.core.diagnosis.reasoning import reason_from_blocks
from plantmap.core.simulators import SIMULATORS
from plantmap.core.simulators import tennessee_eastman as tep

DETECTABLE = [fault for fault in range(1, 22) if fault not in (3, 9, 15)]
HARD_FAULTS = (5, 10, 16, 19)
TAG_NAMES = [str(number) for number in range(1, 34)]


def fit_textbook_blocks(z: Floats, share: float, bonferroni: bool) -> PartitionedDetector:
    detector = PartitionedDetector.from_rows(z, FALSE_ALARM_RATE, share)
    blocks = detector.charts.components
    rate = FALSE_ALARM_RATE / (2 * len(detector.members)) if bonferroni else FALSE_ALARM_RATE
    alarm_limits, block_limits = (
        compute_theoretical_limits(blocks, len(z), rate),
        compute_theoretical_limits(blocks, len(z), FALSE_ALARM_RATE),
    )
    return replace(detector, charts=PcaControlCharts(blocks, alarm_limits), block_limits=block_limits)


def detect_alarms(detector: PartitionedDetector, z: Floats) -> Bools:
    return detector.detect(to_feature_block(z), detector.create_state()).index > 1


def measure_detection(training: Floats, normal: Floats, runs: dict[int, Floats]) -> Table:
    monitors: dict[str, Callable[[Floats], Bools]] = {
        "PCA, 99% T² or SPE": partial(exceeds_limits, fit_textbook_pca(training)),
        "Blocks, 99% each": partial(detect_alarms, fit_textbook_blocks(training, PAPER_BLOCK_SHARE, bonferroni=False)),
        "Blocks, Bonferroni": partial(detect_alarms, fit_textbook_blocks(training, PAPER_BLOCK_SHARE, bonferroni=True)),
        "Blocks of 85% variance, Bonferroni": partial(
            detect_alarms, fit_textbook_blocks(training, 0.85, bonferroni=True)
        ),
        "Mahalanobis, held-out limit": partial(exceeds_limits, fit_mahalanobis(training)),
        "Plantmap's `partitioned`": partial(detect_alarms, PartitionedDetector.from_rows(training, FALSE_ALARM_RATE)),
    }
    table = {}
    for name, monitor in monitors.items():
        flags = {fault: monitor(z) for fault, z in runs.items()}
        table[name] = [
            compute_percentage(monitor(normal)),
            compute_percentage([run[: tep.ONSET] for run in flags.values()]),
            compute_percentage([flags[fault][tep.ONSET :] for fault in DETECTABLE]),
            *(compute_percentage(flags[fault][tep.ONSET :]) for fault in HARD_FAULTS),
        ]
    return table


def measure_reasoning(training: Floats, normal: Floats) -> Table:
    textbook = fit_textbook_blocks(training, PAPER_BLOCK_SHARE, bonferroni=True)
    variants = {
        "Paper": textbook,
        "Guarded": textbook,
        "Plantmap": PartitionedDetector.from_rows(training, FALSE_ALARM_RATE),
    }
    table: dict[str, list[float]] = {}
    for name, detector in variants.items():
        for sizes in (0.3 * np.ptp(training, axis=0), np.full(33, 3.0), np.full(33, 5.0)):
            cases = [
                (TAG_NAMES[tag], reason_from_blocks(detector, TAG_NAMES, row[None], guarded=name != "Paper"))
                for tag, biased in generate_biased_rows(normal[::5], sizes)
                for row in biased[detect_alarms(detector, biased)]
            ]
            metrics = {
                "biased sensor cleared": compute_percentage([tag in result.normal for tag, result in cases]),
                "biased sensor faulty": compute_percentage([tag in result.faulty for tag, result in cases]),
                "a healthy sensor faulty": compute_percentage(
                    [bool(set(result.faulty) - {tag}) for tag, result in cases]
                ),
                "uncertain tags (a count)": float(np.mean([len(result.uncertain) for _, result in cases])),
            }
            for metric, value in metrics.items():
                table.setdefault(f"{name}: {metric}", []).append(value)
    return table


def measure_five_variables(seed: int) -> Table:
    process = SIMULATORS["five"]
    raw = process(seed).advance(500)
    standardise = fit_standardiser(raw)
    tests = [standardise(process.record(500, (seed, 1), fault).values) for fault in (None, *process.faults)]
    pca, blocks = fit_textbook_pca(standardise(raw)), fit_textbook_blocks(standardise(raw), 0.97, bonferroni=False)
    print(f"Seed {seed}: blocks {(blocks.members + 1).tolist()}")
    return {
        "PCA": [compute_percentage(exceeds_limits(pca, z)) for z in tests],
        "Blocks": [compute_percentage(detect_alarms(blocks, z)) for z in tests],
    }


def main() -> None:
    raw = tep.test_run(0).values[:, CONTINUOUS_TEP_TAGS]
    standardise = fit_standardiser(raw)
    training, normal = standardise(raw), standardise(tep.training_run(0).values[:, CONTINUOUS_TEP_TAGS])
    runs = {fault: standardise(tep.test_run(fault).values[:, CONTINUOUS_TEP_TAGS]) for fault in range(1, 22)}

    plant, detector = fit_textbook_pca(training).components, PartitionedDetector.from_rows(training, FALSE_ALARM_RATE)
    print(f"{plant.is_retained.sum()} components explain {plant.variances[plant.is_retained].sum() / 33:.1%}.")
    print(f"{len(detector.members)} blocks; the first is {(detector.members[0] + 1).tolist()}.")
    result = reason_from_blocks(fit_textbook_blocks(training, 0.85, True), TAG_NAMES, runs[1][914:915], guarded=False)
    print(f"Fault 1, sample 915, the paper's reasoning: faulty {result.faulty}, uncertain {result.uncertain}.")
    result = reason_from_blocks(detector, TAG_NAMES, runs[1][914:915], guarded=True)
    print(f"Plantmap's: faulty {result.faulty}, {len(result.uncertain)} uncertain.", *result.chain)

    columns = ["False, normal run", "False, before faults", "Detected", *(f"Fault {fault}" for fault in HARD_FAULTS)]
    print_table("Tennessee Eastman", columns, [measure_detection(training, normal, runs)])
    print_table("One biased sensor", ["30% of range", "3σ", "5σ"], [measure_reasoning(training, normal)])
    examples = [measure_five_variables(seed) for seed in SEEDS]
    print_table("Five-variable example", ["False", "v1 and v4", "v2 and v3"], examples)


if __name__ == "__main__":
    main()
