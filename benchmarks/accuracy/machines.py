"""Simulated machines whose load changes are much larger than their faults. Each machine seed gives a new design."""

import numpy as np
from scipy.signal import lfilter

from benchmarks.accuracy.monitors import Monitor
from benchmarks.accuracy.tep import Results
from plantmap.core import History
from plantmap.core.evaluation.metrics import compute_class_metrics

FAULT_COUNT = 6
_ROW_COUNT, _ROWS_PER_LOAD = 450, 25


def simulate_run(machine: int, seed: int, fault: int, severity: float) -> History:
    design_generator, run_generator = np.random.default_rng(machine), np.random.default_rng([machine, seed, fault])
    tag_count = int(design_generator.integers(10, 50))
    gains, interactions = (
        design_generator.normal(size=(3, tag_count)),
        0.15 * design_generator.normal(size=(3, tag_count)),
    )
    noise = 10 ** design_generator.uniform(-2.3, -1, tag_count)
    symptoms = design_generator.normal(size=(FAULT_COUNT, tag_count)) * (
        design_generator.random((FAULT_COUNT, tag_count)) < 0.3
    )
    symptoms *= (
        design_generator.uniform(3, 9, (FAULT_COUNT, 1))
        * noise
        / np.linalg.norm(symptoms, axis=1, keepdims=True).clip(1e-9)
    )

    set_points = np.repeat(
        run_generator.integers(-1, 2, (_ROW_COUNT // _ROWS_PER_LOAD, 3)), _ROWS_PER_LOAD, axis=0
    ).astype(float)
    load, slow_load = (lfilter([share], [1, share - 1], set_points, axis=0) for share in (0.35, 0.25))
    values = (
        np.where(np.arange(tag_count) % 3, load @ gains, slow_load @ gains)
        + (load * np.roll(load, 1, axis=1)) @ interactions
    )
    values += noise * (run_generator.normal(size=values.shape) + 0.3 * run_generator.normal(size=tag_count))
    if fault:
        values += severity * symptoms[fault - 1] * (1 + 0.3 * load[:, :1])
    labels = np.full(_ROW_COUNT, f"fault {fault}" if fault else "normal", dtype=object)
    return History(values, tuple(f"x{tag}" for tag in range(tag_count)), labels=labels)


def measure_mild_faults(monitor: Monitor) -> Results:
    """Train `monitor` at two fault severities, and test it on new runs at two others."""
    f1_scores = []
    for machine in range(5):
        training, test = (
            [
                simulate_run(machine, seed, fault, severity)
                for fault in range(FAULT_COUNT + 1)
                for seed, severity in severities.items()
            ]
            for severities in ({0: 0.8, 1: 1.4}, {2: 1.0, 3: 1.7})
        )
        score = monitor(training)
        predicted = np.concatenate([score(run)["state"].to_numpy(object) for run in test])
        f1_scores.append(compute_class_metrics(np.concatenate([run.labels for run in test]), predicted)["f1"])
    yield "F1, mean of five machines (worst)", f"{np.mean(f1_scores):.3f} ({min(f1_scores):.3f})"
