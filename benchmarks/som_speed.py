"""SOM training beside MiniSom, on the same rows, grid and schedule: python -m benchmarks.som_speed."""

import time
from collections.abc import Callable

import numpy as np
from minisom import MiniSom

from benchmarks.papers.bmwlda import build_standardised_split
from plantmap.core.common.arrays import Floats
from plantmap.core.projections import kohonen
from plantmap.core.projections.bmwlda import Bmwlda
from plantmap.core.projections.kohonen import PAPER_EPOCHS, PAPER_SIDE, train_paper_som

SEEDS = range(3)


def train_plantmap(rows: Floats, seed: int) -> Floats:
    return train_paper_som(rows, np.random.default_rng(seed))


def train_minisom(rows: Floats, seed: int) -> Floats:
    """Train MiniSom with Plantmap's schedule, because its built-in decay functions end at a wider neighbourhood."""
    som = MiniSom(PAPER_SIDE, PAPER_SIDE, rows.shape[1], sigma=PAPER_SIDE / 2, learning_rate=0.5, random_seed=seed)
    som._learning_rate_decay_function = lambda rate, step, steps: rate * 0.02 ** (step / steps)
    som._sigma_decay_function = lambda width, step, steps: width * 0.05 ** (step / steps)
    som.random_weights_init(rows)
    som.train(rows, PAPER_EPOCHS * len(rows), random_order=True)
    return som.get_weights().reshape(-1, rows.shape[1])


def measure_training(train: Callable[[Floats, int], Floats], rows: Floats, seed: int) -> tuple[float, float]:
    """The processor time to train, and the mean distance from a row to its nearest unit."""
    start = time.process_time()
    weights = train(rows, seed)
    seconds = time.process_time() - start
    return seconds, np.linalg.norm(rows - weights[kohonen.find_nearest_units(weights, rows)], axis=1).mean()


def main() -> None:
    (tags, labels), _ = build_standardised_split("TEP-11", 0)
    train_plantmap(tags[:10], 0)  # compile
    print(f"{'TEP case C':34}{'seconds':>16}{'quantisation error':>22}{'speed-up':>10}\n{'':34}{'ours  MiniSom':>16}")
    for name, rows in {"BMWLDA features": tags @ Bmwlda.compute_directions(tags, labels), "tags": tags}.items():
        (plantmap_seconds, plantmap_error), (minisom_seconds, minisom_error) = (
            np.mean([measure_training(train, rows, seed) for seed in SEEDS], axis=0)
            for train in (train_plantmap, train_minisom)
        )
        title = f"{name}, {len(rows)} by {rows.shape[1]}"
        seconds, errors = (
            f"{plantmap_seconds:7.3f}{minisom_seconds:9.3f}",
            f"{plantmap_error:13.3f}{minisom_error:9.3f}",
        )
        print(f"{title:34}{seconds}{errors}{minisom_seconds / plantmap_seconds:9.0f}×")


if __name__ == "__main__":
    main()
