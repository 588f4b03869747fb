"""A stirred-tank reactor with four tags, whose set points change every ten minutes."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.simulators.base import Simulator, build_sensor_biases
from plantmap.core.simulators.disturbances import AutoregressiveDisturbance

_STEPS_PER_ROW = 200


class FourTagReactor(Simulator):
    title = "Four-variable reactor"
    descriptions: ClassVar = {
        "Fc": "Coolant flow",
        "F": "Feed flow",
        "CA": "Outlet concentration",
        "T": "Reactor temperature",
    }
    tags = tuple(descriptions)
    units: ClassVar = {"Fc": "L/min", "F": "L/min", "CA": "mol/L", "T": "K"}
    period = 60.0
    faults: ClassVar = build_sensor_biases(descriptions)

    def __init__(self, seed: int | Sequence[int] = 0) -> None:
        super().__init__(seed)
        self._feed = AutoregressiveDisturbance(self._generator, 0.9, [0.002, 0.3])
        self._set_point_generator = self._generator.spawn(1)[0]
        self._state = np.array([0.037, 402, 0, 0, 0.037, 402])

    def _simulate(self, rows: int) -> Floats:
        feed = self._feed.advance(rows) + np.array([1, 320])
        set_points = self._set_point_generator.uniform([0.033, 399], [0.041, 405], (rows, 2))
        values = np.empty((rows, 4))
        _integrate_state(self._state, self._row, feed, set_points, values)
        return values + self._generator.normal(0, [0.05, 0.3, 0.0001, 0.05], (rows, 4))


@compile_kernel
def _integrate_state(state: Floats, first_row: int, feed: Floats, set_points: Floats, values: Floats) -> None:
    """Integrate with Euler steps in minutes. `state` is CA, T, the two controller integrals and their set points."""
    step = 1 / _STEPS_PER_ROW
    ca, t, ca_integral, t_integral, ca_target, t_target = state
    for row in range(len(feed)):
        if (first_row + row) % 10 == 0:
            ca_target, t_target = set_points[row, 0], set_points[row, 1]
        for _ in range(_STEPS_PER_ROW):
            requested_flow = 97.49 + 500 * (ca_target - ca) + 4000 * ca_integral
            requested_coolant = 11.79 + 1.5 * (t - t_target) + 3 * t_integral
            flow, coolant = min(max(requested_flow, 20.0), 200.0), min(max(requested_coolant, 1.0), 60.0)
            if flow == requested_flow:
                ca_integral += step * (ca_target - ca)
            if coolant == requested_coolant:
                t_integral += step * (t - t_target)
            transfer = 1.1e4 * math.sqrt(coolant)
            cooling = transfer * coolant * (t - 300) / (coolant + transfer / 8350)
            reaction = 7.2e10 * math.exp(-8750 / t) * ca
            ca += step * (flow * (feed[row, 0] - ca) / 100 - reaction)
            t += step * (flow * (feed[row, 1] - t) / 100 + 5e4 * reaction / 239 - cooling / 23900)
        values[row, 0], values[row, 1], values[row, 2], values[row, 3] = coolant, flow, ca, t
    state[0], state[1], state[2], state[3], state[4], state[5] = ca, t, ca_integral, t_integral, ca_target, t_target
