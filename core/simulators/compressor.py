"""An air compressor over years: seasons, a cooler that fouls, and the repair that cleans it."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.simulators.base import Fault, Simulator
from plantmap.core.simulators.disturbances import AutoregressiveDisturbance

REPAIR_INTERVAL_ROWS = 240 * 24
_ROWS_PER_YEAR = 365 * 24
_AGEING_START_ROW = 60 * 24  # after each repair; the training history ends here
_TAGS = {  # description, unit, noise standard deviation
    "TI-100": ("Ambient temperature", "°C", 0.15),
    "FI-101": ("Air flow", "m³/min", 0.25),
    "PI-102": ("Discharge pressure", "bar", 0.015),
    "TI-103": ("Discharge temperature", "°C", 0.4),
    "TI-104": ("Cooler outlet temperature", "°C", 0.25),
    "TI-105": ("Oil temperature", "°C", 0.3),
    "TI-106": ("Bearing temperature", "°C", 0.3),
    "VI-107": ("Bearing vibration", "mm/s", 0.04),
    "II-108": ("Motor current", "A", 1.0),
}
_NOISE = np.array([noise for *_, noise in _TAGS.values()])


class Compressor(Simulator):
    """Starts in midwinter. The cooler fouls from day 60 and is cleaned on day 240, and that cycle repeats."""

    title = "Air compressor"
    tags = tuple(_TAGS)
    descriptions: ClassVar = {tag: description for tag, (description, *_) in _TAGS.items()}
    units: ClassVar = {tag: unit for tag, (_, unit, _) in _TAGS.items()}
    period = 3600.0
    normal_training_rows = _AGEING_START_ROW
    faults: ClassVar = {
        "bearing failing": Fault(
            "The bearing warms by 12 °C and vibrates more, over ten days.",
            ("TI-106", "VI-107"),
            {"TI-106": 12, "VI-107": 1.2},
            240,
        ),
        "pressure sensor high": Fault("The discharge pressure reads 0.3 bar high.", ("PI-102",), {"PI-102": 0.3}),
        "motor replaced": Fault(
            "A more efficient motor draws 15 A less. It is harmless.", ("II-108",), {"II-108": -15}
        ),
    }

    def __init__(self, seed: int | Sequence[int] = 0) -> None:
        super().__init__(seed)
        self._disturbances = AutoregressiveDisturbance(self._generator, [0.97, 0.8], [2.5, 0.06])

    def _simulate(self, rows: int) -> Floats:
        hours, (weather, demand) = self._row + np.arange(rows), self._disturbances.advance(rows).T
        daily_cycle = -np.cos(2 * np.pi * (hours - 3) / 24)
        ambient = 12 - 11 * np.cos(2 * np.pi * (hours - 24 * 24) / _ROWS_PER_YEAR) + 3 * daily_cycle + weather
        load = 0.75 + 0.08 * daily_cycle + demand
        fouling = np.interp(hours % REPAIR_INTERVAL_ROWS, [_AGEING_START_ROW, REPAIR_INTERVAL_ROWS], [0, 1])
        # The oil's thermostat saturates in summer, so relations learned in winter do not hold all year.
        oil = 52 + 10 * load + 0.2 * ambient + 0.012 * np.maximum(ambient - 8, 0) ** 2
        readings = [
            ambient,
            60 * load * 285 / (273 + ambient),
            7.4 - 0.6 * load,
            62 + 30 * load + 1.1 * ambient,
            ambient + (6 + 7 * fouling) * load + 4,
            oil,
            oil + 9 * load + 3,
            1.4 + 0.8 * load,
            70 + 190 * load * (1 + 0.01 * fouling) + 0.25 * ambient,
        ]
        noise = _NOISE * self._generator.standard_normal((rows, len(_NOISE)))
        return np.column_stack(readings) + noise + self._compute_fault_offsets(rows, self.tags)
