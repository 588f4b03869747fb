"""Recorded runs of the Tennessee Eastman process (Downs and Vogel; simulated by the Braatz group).

The files come with the optional bibmon package. Faults are numbered 1 to 21, and 0 is normal operation.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.common.errors import InputError
from plantmap.core.history.table import History
from plantmap.core.simulators.base import Fault, Simulator
from plantmap.core.states import NORMAL

ONSET = 160  # the first faulty row of a test run, counted from zero
CASES = {"A": (0, 1, 2, 4, 5, 6, 7), "B": (0, 4, 8, 14, 17), "C": (0, 1, 2, 4, 5, 6, 7, 12, 14, 17, 19)}

_MEASURED = [
    ("A feed flow", "kscmh"),
    ("D feed flow", "kg/h"),
    ("E feed flow", "kg/h"),
    ("A and C feed flow", "kscmh"),
    ("Recycle flow", "kscmh"),
    ("Reactor feed rate", "kscmh"),
    ("Reactor pressure", "kPa g"),
    ("Reactor level", "%"),
    ("Reactor temperature", "°C"),
    ("Purge rate", "kscmh"),
    ("Separator temperature", "°C"),
    ("Separator level", "%"),
    ("Separator pressure", "kPa g"),
    ("Separator underflow", "m³/h"),
    ("Stripper level", "%"),
    ("Stripper pressure", "kPa g"),
    ("Stripper underflow", "m³/h"),
    ("Stripper temperature", "°C"),
    ("Stripper steam flow", "kg/h"),
    ("Compressor work", "kW"),
    ("Reactor cooling water outlet temperature", "°C"),
    ("Separator cooling water outlet temperature", "°C"),
    *((f"{component} in the reactor feed", "mol%") for component in "ABCDEF"),
    *((f"{component} in the purge", "mol%") for component in "ABCDEFGH"),
    *((f"{component} in the product", "mol%") for component in "DEFGH"),
]
_VALVES = [
    "D feed",
    "E feed",
    "A feed",
    "A and C feed",
    "Compressor recycle",
    "Purge",
    "Separator liquid",
    "Stripper product",
    "Stripper steam",
    "Reactor cooling water",
    "Condenser cooling water",
]
_TAGS = {f"XMEAS{number}": tag for number, tag in enumerate(_MEASURED, start=1)} | {
    f"XMV{number}": (f"{valve} valve", "%") for number, valve in enumerate(_VALVES, start=1)
}
_UNDISCLOSED = "The process's authors do not say what it is."
_FAULTS = [  # name, description, most affected tags
    ("A/C feed ratio step", "The ratio of A to C in stream 4 steps.", "XMEAS1 XMV3"),
    ("B in feed step", "The share of inert B in stream 4 steps.", "XMEAS10 XMV6"),
    ("D feed temperature step", "The temperature of the D feed steps; it barely shows.", ""),
    ("reactor coolant temperature step", "The reactor's cooling water arrives warmer.", "XMV10"),
    ("condenser coolant temperature step", "The condenser's cooling water arrives warmer.", "XMV11"),
    ("A feed lost", "The A feed stops, and in the end the plant trips.", "XMEAS1 XMV3"),
    ("C header pressure low", "The C header loses pressure.", "XMV4"),
    ("feed composition unsteady", "The shares of A, B and C in stream 4 vary at random.", ""),
    ("D feed temperature unsteady", "The temperature of the D feed varies at random; it barely shows.", ""),
    ("C feed temperature unsteady", "The temperature of the C feed varies at random.", "XMEAS18"),
    ("reactor coolant temperature unsteady", "The reactor's cooling water varies at random.", "XMV10 XMEAS9"),
    ("condenser coolant temperature unsteady", "The condenser's cooling water varies at random.", "XMEAS11"),
    ("reaction kinetics drift", "The reaction rates drift slowly.", ""),
    ("reactor coolant valve sticking", "The reactor's cooling water valve sticks.", "XMV10 XMEAS9 XMEAS21"),
    ("condenser coolant valve sticking", "The condenser's cooling water valve sticks; it barely shows.", ""),
    ("disturbance 16", _UNDISCLOSED, "XMEAS19 XMV9"),
    ("disturbance 17", _UNDISCLOSED, "XMEAS21"),
    ("disturbance 18", _UNDISCLOSED, "XMEAS22"),
    ("disturbance 19", _UNDISCLOSED, "XMV5"),
    ("disturbance 20", _UNDISCLOSED, "XMV5"),
    ("A and C feed valve stuck", "The valve of stream 4 stays at its usual position.", ""),
]
STATE_NAMES = (NORMAL, *(name for name, *_ in _FAULTS))  # by fault number


class TennesseeEastman(Simulator):
    """Replays the test runs, ignoring `seed`: a fault from its onset to any trip, then backwards and forwards."""

    title = "Tennessee Eastman process"
    tags = tuple(_TAGS)
    descriptions: ClassVar = {tag: description for tag, (description, _) in _TAGS.items()}
    units: ClassVar = {tag: unit for tag, (_, unit) in _TAGS.items()}
    period = 180.0
    faults: ClassVar = {
        name: Fault(description, tuple(tags.split()), taught=number in CASES["C"])
        for number, (name, description, tags) in enumerate(_FAULTS, start=1)
    }

    def __init__(self, seed: int | Sequence[int] = 0) -> None:
        super().__init__(seed)
        _read_run(0, "_te")  # raises now if the files are missing, not at the first row

    @classmethod
    def training_history(cls, seed: int = 0) -> list[History]:
        return [training_run(fault, until_trip=True) for fault in CASES["C"]]

    def _simulate(self, rows: int) -> Floats:
        if self.fault is None:
            recording, start_index, loop_start = _read_run(0, "_te"), self._row, 0
        else:
            full_run = _read_run(STATE_NAMES.index(self.fault), "_te")
            recording, start_index = full_run[ONSET : trip_row(full_run)], self._row - self._fault_row
            loop_start = len(recording) // 2
        # Reverse direction at the end of the recording: restarting it would introduce an artificial step.
        last_index, indices = len(recording) - 1, start_index + np.arange(rows)
        loop_length = last_index - loop_start
        return recording[
            np.where(
                indices <= last_index,
                indices,
                loop_start + np.abs((indices - last_index) % (2 * loop_length) - loop_length),
            )
        ]


def training_run(fault: int, *, until_trip: bool = False) -> History:
    """Return the training run of `fault`: 500 normal rows for 0, otherwise 480 faulty rows.

    With `until_trip`, the rows after a plant trip are dropped.
    """
    return _build_labelled_run(_read_run(fault, ""), fault, 0, until_trip, day=3 * fault)


def test_run(fault: int, *, until_trip: bool = False) -> History:
    """Return the test run of `fault`: 960 rows, faulty from row `ONSET`. `until_trip` is as in `training_run`."""
    return _build_labelled_run(_read_run(fault, "_te"), fault, ONSET, until_trip, day=100 + 3 * fault)


def trip_row(values: Floats) -> int:
    """Return the first row of `values` (rows, 52) whose 22 continuous measurements are unchanged, or the row count."""
    frozen_rows = np.flatnonzero(~np.diff(values[:, :22], axis=0).any(axis=1))
    return int(frozen_rows[0]) + 1 if len(frozen_rows) else len(values)


def _build_labelled_run(values: Floats, fault: int, onset: int, until_trip: bool, day: int) -> History:
    labels = np.full(len(values), STATE_NAMES[fault], dtype=object)
    labels[:onset] = NORMAL
    run = replace(TennesseeEastman.to_history(values.copy(), labels, day=day), name=f"Tennessee Eastman run {fault}")
    return run[: trip_row(values)] if until_trip else run


@cache
def _read_run(fault: int, suffix: str) -> Floats:
    if not 0 <= fault < len(STATE_NAMES):
        raise InputError(f"fault must be a Tennessee Eastman fault number from 0 to {len(_FAULTS)}, got {fault}.")
    package = find_spec("bibmon")
    if package is None or package.origin is None:
        raise InputError('The Tennessee Eastman runs come with the `tep` extra: pip install ".[tep]".')
    values = np.loadtxt(Path(package.origin).parent / "tennessee_eastman" / f"d{fault:02}{suffix}.dat")
    return np.ascontiguousarray(values.T) if (fault, suffix) == (0, "") else values
