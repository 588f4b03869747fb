"""The interface of a simulated process."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import ClassVar

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Floats, Texts
from plantmap.core.common.errors import InputError
from plantmap.core.history.table import History
from plantmap.core.states import NORMAL

_FIRST_DAY = pd.Timestamp("2025-01-06")


@dataclass(frozen=True)
class Fault:
    """A fault that can be injected into a simulator."""

    description: str
    tags: tuple[str, ...]  # the affected tags, most affected first
    changes: dict[str, float] = field(default_factory=dict)  # offsets to the simulator's named quantities
    ramp_rows: int = 1  # rows until `changes` reach their full size, which then persists
    biases: dict[str, float] = field(default_factory=dict)  # sensor biases, as fractions of the normal range
    taught: bool = False  # whether `training_history` includes it
    slow_form_of: str | None = None  # the fault that this is a slower form of, and should be classified as


def build_sensor_biases(descriptions: dict[str, str]) -> dict[str, Fault]:
    """Return one fault for each tag in `descriptions`: a sensor bias of +30% of its normal range."""
    return {
        f"{tag} reads high": Fault(f"{description} reads high by 30% of its normal range.", (tag,), biases={tag: 0.3})
        for tag, description in descriptions.items()
    }


class Simulator(ABC):
    """A process that generates any number of rows. The rows depend on `seed`, and not on the batch sizes."""

    title: ClassVar[str]
    tags: ClassVar[tuple[str, ...]]
    units: ClassVar[dict[str, str]]
    descriptions: ClassVar[dict[str, str]]
    period: ClassVar[float]  # seconds between rows
    faults: ClassVar[dict[str, Fault]]
    modes: ClassVar[tuple[str, ...]] = ()  # normal operating modes; the first is the initial one
    normal_training_rows: ClassVar[int] = 2000

    def __init__(self, seed: int | Sequence[int] = 0) -> None:
        self.fault: str | None = None
        self.mode = self.modes[0] if self.modes else None
        self._generator = np.random.default_rng(seed)
        self._row = 0
        self._fault_row = 0

    def inject(self, name: str) -> None:
        """Start the fault `name`, replacing any active fault."""
        self._validate_choice("fault", name, self.faults)
        if name != self.fault:
            self.fault, self._fault_row = name, self._row

    def clear(self) -> None:
        """End the active fault."""
        self.fault = None

    def set_mode(self, name: str) -> None:
        """Switch to the operating mode `name`."""
        self._validate_choice("mode", name, self.modes)
        self.mode = name

    def advance(self, rows: int) -> Floats:
        """Return the next `rows` readings in engineering units, shape (rows, tags)."""
        values = self._simulate(rows)
        if self.fault is not None:
            for tag, fraction in self.faults[self.fault].biases.items():
                column = self.tags.index(tag)
                values[:, column] += fraction * self._compute_normal_ranges()[column]
        self._row += rows
        return values

    @classmethod
    def record(
        cls, rows: int, seed: int | Sequence[int] = 0, fault: str | None = None, fault_from: int = 0, *, day: int = 0
    ) -> History:
        """Simulate a labelled run of `rows` rows from `seed`, with `fault` active from row index `fault_from`.

        `day` is as in `to_history`.
        """
        simulator = cls(seed)
        normal_row_count = rows if fault is None else min(fault_from, rows)
        normal_values = simulator.advance(normal_row_count)
        if fault is not None:
            simulator.inject(fault)
        labels = np.array([NORMAL] * normal_row_count + [fault] * (rows - normal_row_count), dtype=object)
        return cls.to_history(
            np.concatenate([normal_values, simulator.advance(rows - normal_row_count)]), labels, day=day
        )

    @classmethod
    def training_history(cls, seed: int = 0) -> list[History]:
        """Simulate from `seed` one normal run and two runs of each taught fault: a long one that settles, and a short
        one.
        """
        runs = [cls.record(cls.normal_training_rows, (seed, 1))]
        for name in (name for name, fault in cls.faults.items() if fault.taught):
            for rows in (700, 180):
                runs.append(cls.record(rows, (seed, 1 + len(runs)), name, fault_from=60, day=len(runs)))
        return runs

    @classmethod
    def to_history(cls, values: Floats, labels: Texts | None = None, *, day: int = 0) -> History:
        """Return `values` (rows, tags) and `labels` as a history that starts at midnight, `day` days after a fixed
        date.
        """
        times = pd.date_range(
            _FIRST_DAY + pd.Timedelta(days=day), periods=len(values), freq=pd.Timedelta(seconds=cls.period)
        )
        return History(
            values,
            cls.tags,
            times=times,
            labels=labels,
            units=dict(cls.units),
            descriptions=dict(cls.descriptions),
            name=cls.title,
        )

    @abstractmethod
    def _simulate(self, rows: int) -> Floats:
        """Return `rows` readings, starting at row `self._row`."""

    def _compute_fault_offsets(self, rows: int, quantities: Sequence[str]) -> Floats:
        """Return the active fault's offset to each of `quantities` for the next `rows` rows: (rows, quantities)."""
        if self.fault is None:
            return np.zeros((rows, len(quantities)))
        fault = self.faults[self.fault]
        elapsed_rows = self._row - self._fault_row + np.arange(1, rows + 1)
        return np.outer(
            np.minimum(elapsed_rows / fault.ramp_rows, 1), [fault.changes.get(name, 0.0) for name in quantities]
        )

    @classmethod
    @cache
    def _compute_normal_ranges(cls) -> Floats:
        return np.ptp(cls(0).advance(500), axis=0)

    def _validate_choice(self, kind: str, name: str, choices: Collection[str]) -> None:
        if name not in choices:
            options = ", ".join(map(repr, choices)) or "none"
            raise InputError(f"{kind} must be one of the {kind}s of {self.title} ({options}), got {name!r}.")
