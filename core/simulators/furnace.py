"""An electrofused magnesia furnace with two operating modes."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.simulators.base import Fault, Simulator
from plantmap.core.simulators.disturbances import AutoregressiveDisturbance

_LOW_POWER_ROWS, _HIGH_POWER_ROWS = 600, 900
# (modes, terms, tags): coefficients of the terms 1, load, electrode imbalance and load² - 1.
_RESPONSES = np.array(
    [
        [[10, 10, 10, 1500], [0.5, 0.5, 0.5, 20], [0.25, -0.25, 0, 0], [0, 0, 0, 3]],
        [[12, 12, 12, 1650], [0.5, 0.5, 0.5, 30], [0, 0.3, -0.3, 0], [0, 0, 0, -4]],
    ]
)


class Furnace(Simulator):
    """Alternates between its two modes until `set_mode` fixes one."""

    title = "Magnesia furnace"
    descriptions: ClassVar = {
        "I1": "Electrode 1 current",
        "I2": "Electrode 2 current",
        "I3": "Electrode 3 current",
        "T": "Furnace temperature",
    }
    tags = tuple(descriptions)
    units: ClassVar = {"I1": "kA", "I2": "kA", "I3": "kA", "T": "K"}
    period = 10.0
    modes = ("low power", "high power")
    normal_training_rows = 2 * (_LOW_POWER_ROWS + _HIGH_POWER_ROWS)
    faults: ClassVar = {
        "running hot": Fault("The temperature steps up by 25 K.", ("T",), {"T": 25}),
        "electrode 1 current high": Fault("Electrode 1 draws 0.6 kA more.", ("I1",), {"I1": 0.6}),
        "temperature creeping up": Fault("The temperature drifts up by 45 K in 50 minutes.", ("T",), {"T": 45}, 300),
        "overload": Fault(
            "Every current rises by 1.5 kA and the temperature by 90 K.",
            ("T", "I1", "I2", "I3"),
            {"I1": 1.5, "I2": 1.5, "I3": 1.5, "T": 90},
        ),
    }

    def __init__(self, seed: int | Sequence[int] = 0) -> None:
        super().__init__(seed)
        self._drivers = AutoregressiveDisturbance(self._generator, 0.7, [1, 1])
        self._alternating = True

    def set_mode(self, name: str) -> None:
        super().set_mode(name)
        self._alternating = False

    @staticmethod
    def scheduled_modes(rows: int, first_row: int = 0) -> Ints:
        """Return the index into `modes` of `rows` rows from `first_row`, while the furnace alternates."""
        in_cycle = (first_row + np.arange(rows)) % (_LOW_POWER_ROWS + _HIGH_POWER_ROWS)
        return (in_cycle >= _LOW_POWER_ROWS).astype(np.int64)

    def _simulate(self, rows: int) -> Floats:
        modes = self.scheduled_modes(rows, self._row) if self._alternating else [self.modes.index(self.mode)] * rows
        if rows:
            self.mode = self.modes[modes[-1]]
        load, imbalance = self._drivers.advance(rows).T
        terms = np.column_stack([np.ones(rows), load, imbalance, load**2 - 1])
        values = np.einsum("rk,rkt->rt", terms, _RESPONSES[modes])
        return (
            values
            + self._compute_fault_offsets(rows, self.tags)
            + self._generator.normal(0, [0.05, 0.05, 0.05, 3], (rows, 4))
        )
