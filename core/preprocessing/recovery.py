"""Reset running averages after a fault, so that they neither prolong it nor bias the next diagnosis."""

from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Serializable, Shape
from plantmap.core.preprocessing.feature_block import FeatureBlock

MIN_FAULT_INDEX = 2.0  # above the index of a fault that fluctuates around the limit


@dataclass(eq=False)
class RecoveryState(Serializable, kind="RecoveryState"):
    is_in_fault: Annotated[Bools, Shape(1)] = field(default_factory=lambda: np.zeros(1, dtype=bool))


def reset_filters_after_fault(rows: FeatureBlock, index: Floats, state: RecoveryState) -> FeatureBlock:
    """Return `rows` with a run start wherever `index` falls to 1 after exceeding `MIN_FAULT_INDEX`."""
    starts = rows.starts.copy()
    has_restart = _add_restarts(starts, np.ascontiguousarray(index), state.is_in_fault)
    return replace(rows, starts=starts) if has_restart else rows


@compile_kernel(allocates=False)
def _add_restarts(starts: Bools, index: Floats, in_fault: Bools) -> bool:
    """Mark in `starts` the rows on which a fault ends, and return whether there are any."""
    assert len(index) == len(starts) and len(in_fault) == 1
    has_restart = False
    for row in range(len(index)):
        if in_fault[0] and index[row] <= 1:
            starts[row] = has_restart = True
        in_fault[0] = index[row] > MIN_FAULT_INDEX or (in_fault[0] and not starts[row])
    return has_restart
