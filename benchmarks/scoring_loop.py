"""CPU time of a round of the scoring loop when each of 100 units of 52 tags has one new sample.

python -m benchmarks.scoring_loop
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.monitoring.streams import CHECKPOINT_ROWS
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core import train
from plantmap.core.simulators import tennessee_eastman as tep

UNIT_COUNT = 100


def measure_cpu_time(workspace: Workspace) -> tuple[float, float]:
    """Return the CPU seconds per sample of the scoring loop on `workspace`, and of the model alone."""
    model, run = train(tep.training_run(0)), tep.test_run(0)
    file, units = (
        workspace.versions.write_file(model),
        [workspace.units.add(f"unit {index}") for index in range(UNIT_COUNT)],
    )
    for unit in units:
        workspace.units.set_version(unit, workspace.versions.add(unit, file, "benchmark", []).number)
    scorer, streams, loop_seconds, model_seconds = (
        Scorer(workspace),
        [model.stream(all_maps=True) for _ in units],
        [],
        [],
    )
    for row, values in enumerate(run.values[: CHECKPOINT_ROWS + 1]):
        with workspace.database.transaction():
            for unit in units:
                workspace.samples.append(unit, np.array([row * 180 * 10**6]), run.tags, values[None])
        started = time.process_time()
        assert scorer.score_round() == UNIT_COUNT
        loop_seconds.append(time.process_time() - started)
        started = time.process_time()
        for stream in streams:
            stream.step(dict(zip(run.tags, values, strict=True)))
        model_seconds.append(time.process_time() - started)
    return float(np.mean(loop_seconds[1:])) / UNIT_COUNT, float(np.mean(model_seconds[1:])) / UNIT_COUNT


def main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        loop_seconds, model_seconds = measure_cpu_time(Workspace(Path(directory)))
    print(
        f"{loop_seconds * 1e3:.2f} ms a sample, {loop_seconds / model_seconds:.1f} times "
        f"the model's own {model_seconds * 1e3:.2f} ms"
    )
    print(f"{UNIT_COUNT} units at one sample a second take {UNIT_COUNT * loop_seconds:.0%} of one core")


if __name__ == "__main__":
    main()
