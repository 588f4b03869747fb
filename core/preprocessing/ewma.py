"""Exponentially weighted moving averages that continue across blocks of rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Serializable, Shape

DECAY, INITIAL, LOW, HIGH = range(4)  # the rows of `Ewma.parameters`


@dataclass(frozen=True, eq=False)
class Ewma(Serializable, kind="Ewma"):
    """One average per column. The state is clipped to `low` and `high`, which bounds the recovery time."""

    decay: Annotated[Floats, Shape("columns")]
    initial: Annotated[Floats, Shape("columns")]  # where each average starts, and what a NaN input counts as
    low: Annotated[Floats, Shape("columns")]
    high: Annotated[Floats, Shape("columns")]

    @classmethod
    def from_half_life(cls, half_life: float | Floats, initial: Floats) -> Ewma:
        """Return unclipped averages with `half_life` in rows, starting at `initial` (columns,)."""
        unbounded = np.full(len(initial), np.inf)
        return cls(np.full(len(initial), 0.5 ** (1 / half_life)), initial, -unbounded, unbounded)

    @cached_property
    def parameters(self) -> Floats:
        """The fields as one array (4, columns), for kernels."""
        return np.array([self.decay, self.initial, self.low, self.high])

    def create_state(self) -> Floats:
        """Return the averages (columns,) at the start of a stream."""
        return self.initial.copy()

    def filter_in_place(self, inputs: Floats, starts: Bools, state: Floats) -> Floats:
        """Overwrite `inputs` (rows, columns) with their averages, which restart at `starts`, and update `state`."""
        _filter_rows(inputs, starts, state, self.parameters)
        return inputs


@compile_kernel(allocates=False)
def _filter_rows(inputs: Floats, starts: Bools, state: Floats, parameters: Floats) -> None:
    assert len(starts) == len(inputs)
    for row in range(len(inputs)):
        filter_row(inputs[row], starts[row], state, parameters)


@compile_kernel
def filter_row(values: Floats, is_start: bool, state: Floats, parameters: Floats) -> None:
    """Overwrite the `values` of one row with their averages, and update `state`. `parameters` are an `Ewma`'s."""
    assert len(values) == len(state) == parameters.shape[1]
    decay, initial, low, high = parameters[DECAY], parameters[INITIAL], parameters[LOW], parameters[HIGH]
    if is_start:
        restart_averages(state, parameters)
    for column in range(len(values)):
        minimum, maximum = low[column], high[column]
        values[column] = average = advance_average(state[column], values[column], decay[column], initial[column])
        state[column] = minimum if average < minimum else maximum if average > maximum else average


@compile_kernel
def restart_averages(state: Floats, parameters: Floats) -> None:
    """Set `state` to the initial values in an `Ewma`'s `parameters`."""
    for column in range(len(state)):
        state[column] = parameters[INITIAL, column]


@compile_kernel
def advance_average(average: float, value: float, decay: float, initial: float) -> float:
    """Return `average` after the next `value`, without clipping. A NaN counts as `initial`."""
    value = initial if value != value else value
    return value + decay * (average - value)
