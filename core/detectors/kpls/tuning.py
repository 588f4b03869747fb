"""Choose a kernel's width and the number of latent components by how well they catch a biased sensor."""

from collections.abc import Callable
from functools import cache

import numpy as np

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.detectors.kpls.kernel_pls import FAR_SPE, NOVELTY, KernelPls
from plantmap.core.detectors.limits import compute_box_limit, compute_out_of_fold

EXPONENTS = range(-1, 9)  # the width is the number of tags times two to one of these
FIRST_EXPONENT = 5
TENURE = 5
MAX_STALLED_STEPS = 4
MAX_COMPONENTS = 40
BIASES = (0, 1, -1, 3, -3)  # in standard deviations; the first copy stays healthy


def run_tabu_search(cost: Callable[[int], float], choices: range = EXPONENTS, start: int = FIRST_EXPONENT) -> int:
    """Return the lowest-`cost` value found in `choices`, moving from `start` to the best neighbour that is not tabu."""
    path, best, stalled_steps = [start], start, 0
    while stalled_steps < MAX_STALLED_STEPS:
        moves = (path[-1] + step for step in (1, -1, 2, -2))
        allowed = [choice for choice in moves if choice in choices and choice not in path[-TENURE:]]
        if not allowed:
            break
        path.append(min(allowed, key=cost))
        best, stalled_steps = (path[-1], 0) if cost(path[-1]) < cost(best) else (best, stalled_steps + 1)
    return best


def select_component_count(
    z: Floats, outputs: Floats, width: float, rate: float, novelty: float = NOVELTY, folds: int = 5
) -> tuple[int, float, Floats]:
    """The number of components with the fewest false alarms plus misses, that cost, and its held-out SPE."""
    rows, tags = z.shape
    max_count = min(MAX_COMPONENTS, 3 * tags, max(1, rows // 2))
    biased_tag = np.arange(rows)[:, None] % tags == np.arange(tags)

    def measure(kept: Bools, held: slice) -> Floats:
        model = KernelPls.fit(z[kept], outputs[kept], width, max_count, novelty)
        return np.stack(
            [model.compute_spe_by_component_count(z[held] + bias * biased_tag[held], max_count) for bias in BIASES],
            axis=1,
        )

    spe = compute_out_of_fold(rows, measure, folds)
    spe_limits = compute_box_limit(spe[:, 0], rate)
    alarms = spe > spe_limits
    costs = alarms[:, 0].mean(axis=0) + 1 - alarms[:, 1:].mean(axis=(0, 1))
    costs += spe_limits > FAR_SPE / 4  # too near saturation to leave room for a margin
    best = int(costs.argmin())
    return best + 1, float(costs[best]), spe[:, 0, best]


def tune_hyperparameters(z: Floats, outputs: Floats, rate: float, novelty: float = NOVELTY) -> tuple[float, int]:
    """Return the kernel width and component count for `z` and `outputs`, at the false-alarm rate `rate`."""

    @cache
    def evaluate_exponent(exponent: int) -> tuple[int, float, Floats]:
        return select_component_count(z, outputs, z.shape[1] * 2.0**exponent, rate, novelty)

    best = run_tabu_search(lambda exponent: evaluate_exponent(exponent)[1])
    return z.shape[1] * 2.0**best, evaluate_exponent(best)[0]


def select_outputs(z: Floats, quality: Bools) -> Floats:
    """The quality tags, or else the tags themselves: at many tags, as many of their principal scores as can matter."""
    if quality.any():
        return z[:, quality]
    if z.shape[1] <= 2 * MAX_COMPONENTS:
        return z
    centred = z - z.mean(axis=0)
    return centred @ np.linalg.eigh(centred.T @ centred)[1][:, -MAX_COMPONENTS - 10 :]
