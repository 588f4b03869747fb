"""Six air-quality stations driven by common sunlight and traffic."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.simulators.base import Simulator, build_sensor_biases
from plantmap.core.simulators.disturbances import AutoregressiveDisturbance

_STATION_COUNT = 6
_GASES = {"O3": "Ozone", "NO": "Nitric oxide", "NO2": "Nitrogen dioxide"}


class AirNetwork(Simulator):
    title = "Air-quality network"
    descriptions: ClassVar = {
        f"{gas}-{station}": f"{name} at station {station}"
        for station in range(1, _STATION_COUNT + 1)
        for gas, name in _GASES.items()
    }
    tags = tuple(descriptions)
    units: ClassVar = dict.fromkeys(tags, "ppb")
    period = 3600.0
    faults: ClassVar = build_sensor_biases(descriptions)

    def __init__(self, seed: int | Sequence[int] = 0) -> None:
        super().__init__(seed)
        self._regional = AutoregressiveDisturbance(self._generator, 0.8, [0.2, 0.25, 5])
        self._local = AutoregressiveDisturbance(self._generator, 0.7, [0.05] * _STATION_COUNT)

    def _simulate(self, rows: int) -> Floats:
        hour = (self._row + np.arange(rows)[:, None]) % 24
        clearness, congestion, background = np.hsplit(self._regional.advance(rows), 3)
        sun = np.maximum(0, np.sin(np.pi * (hour - 6) / 12)) * np.exp(clearness)
        traffic = (0.5 + np.exp(-((hour - 8) ** 2) / 8) + 0.8 * np.exp(-((hour - 18) ** 2) / 8)) * np.exp(congestion)
        oxides = (15 + 5 * np.arange(_STATION_COUNT)) * traffic * np.exp(self._local.advance(rows))
        oxidant = 40 + 25 * sun + background + 0.1 * oxides
        # Photostationary state: NO2 photolysis balances the reaction of NO with ozone, which gives a quadratic.
        total = oxides + oxidant + 2 + 15 * sun
        dioxide = (total - np.sqrt(total**2 - 4 * oxides * oxidant)) / 2
        values = np.stack([oxidant - dioxide, oxides - dioxide, dioxide], axis=2).reshape(rows, len(self.tags))
        return values + self._generator.normal(0, 0.5, values.shape)
