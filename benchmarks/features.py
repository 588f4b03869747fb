"""python -m benchmarks.features: the first use of each feature through Python, on a small unit and a large one."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.scale import simulate_history
from plantmap.core import evaluate, explain, load, train
from plantmap.core.diagnosis.fingerprints import compute_fingerprints
from plantmap.core.diagnosis.reasoning import reason
from plantmap.core.diagnosis.signatures import signature

SIZES = ((2_000, 20, 3), (50_000, 300, 20))  # rows, tags and taught faults


def simulate_labelled_history(row_count: int, tag_count: int, fault_count: int, seed: int) -> pd.DataFrame:
    """Simulate a history whose second half is divided among `fault_count` faults, each of which shifts one tag."""
    frame, fault = (
        simulate_history(row_count, tag_count, seed),
        np.arange(row_count) * 2 * fault_count // row_count - fault_count,
    )
    for number in range(fault_count):
        frame.loc[fault == number, f"TAG-{number}"] += 3
    return frame.assign(label=np.where(fault < 0, "normal", np.char.add("fault ", fault.astype(str))))


def generate_tasks(
    row_count: int, tag_count: int, fault_count: int, model_path: Path
) -> Iterator[tuple[str, Callable[[], object]]]:
    training, test = (
        simulate_labelled_history(row_count, tag_count, fault_count, 0),
        simulate_labelled_history(10_000, tag_count, fault_count, 1),
    )
    readings = test.drop(columns="label")
    with_missing = readings.mask(np.random.default_rng(0).random(readings.shape) < 0.02)
    samples = readings[::10].to_dict("records")
    yield "Train and save", lambda: train(training).save(model_path)
    yield "Load", lambda: load(model_path)
    model = load(model_path)
    stream, explanation = model.stream(), explain(model, readings[-200:])
    yield "Score 10,000 rows", lambda: model.score(readings)
    yield "  with 2% of the cells missing", lambda: model.score(with_missing)
    yield "Step through 1,000 samples", lambda: [stream.step(sample) for sample in samples]
    yield "Evaluate 10,000 rows", lambda: evaluate(model, test)
    yield "Explain a row", lambda: explain(model, readings[-200:])
    yield "Variable reasoning", lambda: reason(model, explanation.recent_z)
    yield "Fault signature", lambda: signature(model, explanation.z)
    yield "Fingerprints", lambda: compute_fingerprints(model)


def main() -> None:
    seconds_by_size: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as directory:
        for _, run_task in generate_tasks(600, 8, 2, Path(directory, "warm.plantmap")):
            run_task()
        for row_count, tag_count, fault_count in SIZES:
            seconds = seconds_by_size[f"{row_count:,} × {tag_count}, {fault_count} faults"] = {}
            for task, run_task in generate_tasks(row_count, tag_count, fault_count, Path(directory, "unit.plantmap")):
                start = time.perf_counter()
                run_task()
                seconds[task] = time.perf_counter() - start
    print(pd.DataFrame(seconds_by_size).to_string(float_format="{:.3f} s".format))


if __name__ == "__main__":
    main()
