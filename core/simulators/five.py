"""Five tags that are linear mixtures of two latent sources: the example of the partitioning PCA paper."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.simulators.base import Fault, Simulator

_MIXING = np.array([[0.60, 0.95, 0.48, 0.75, 0.52], [0.55, 0.44, 0.68, 0.59, 0.57]])


class FiveVariables(Simulator):
    title = "Five-variable example"
    descriptions: ClassVar = {f"v{number}": f"Variable {number}" for number in range(1, 6)}
    tags = tuple(descriptions)
    units: ClassVar = {}
    period = 1.0
    faults: ClassVar = {
        "v1 and v4 read high": Fault(
            "v1 reads high by 30% of its normal range, and v4 by 10%.", ("v1", "v4"), biases={"v1": 0.3, "v4": 0.1}
        ),
        "v2 and v3 read high": Fault(
            "v2 reads high by 20% of its normal range, and v3 by 8%.", ("v2", "v3"), biases={"v2": 0.2, "v3": 0.08}
        ),
    }

    def __init__(self, seed: int | Sequence[int] = 0) -> None:
        super().__init__(seed)
        self._uniform_generator, self._normal_generator = self._generator.spawn(2)

    def _simulate(self, rows: int) -> Floats:
        sources = np.column_stack(
            [self._uniform_generator.uniform(-10, -7, rows), self._normal_generator.normal(-15, 1, rows)]
        )
        return sources @ _MIXING + self._generator.normal(0, 0.01, (rows, len(self.tags)))
