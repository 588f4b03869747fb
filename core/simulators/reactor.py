"""A jacketed stirred-tank reactor under temperature and level control, with ten tags."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.simulators.base import Fault, Simulator
from plantmap.core.simulators.disturbances import AutoregressiveDisturbance

_TAGS = {  # description, unit, noise
    "CA": ("Outlet concentration", "mol/L", 0.0005),
    "T": ("Reactor temperature", "K", 0.1),
    "TC": ("Jacket temperature", "K", 0.1),
    "h": ("Reactor level", "m", 0.002),
    "QF": ("Feed flow", "L/min", 0.5),
    "Q": ("Outlet flow", "L/min", 0.5),
    "CAF": ("Feed concentration", "mol/L", 0.005),
    "QC": ("Coolant flow", "L/min", 0.15),
    "TF": ("Feed temperature", "K", 0.2),
    "TCF": ("Coolant supply temperature", "K", 0.2),
}
_INPUTS = {  # nominal value, standard deviation of its disturbance
    "QF": (100, 0.5),
    "CAF": (1, 0.003),
    "TF": (320, 0.3),
    "TCF": (300, 0.3),
    "activation": (8750, 3),
    "heat transfer": (5e4, 250),
    "leak": (0, 0),
    "stiction": (0, 0),
    "throughput": (0, 0),  # 0 in the standard mode, 1 at high throughput
}
_NOMINAL_INPUTS, _DISTURBANCE_STDS = np.array(list(_INPUTS.values()), dtype=float).T
_NOISE = np.array([noise for *_, noise in _TAGS.values()])
_MINUTES_PER_ROW = 0.01
_DRIFT_ROWS = 300  # three minutes
_SLOW_DRIFT_ROWS = 1500
_MODE_CHANGE_ROWS = 50


class Reactor(Simulator):
    title = "Stirred-tank reactor"
    tags = tuple(_TAGS)
    descriptions: ClassVar = {tag: description for tag, (description, *_) in _TAGS.items()}
    units: ClassVar = {tag: unit for tag, (_, unit, _) in _TAGS.items()}
    period = 0.6
    modes = ("standard", "high throughput")
    faults: ClassVar = {
        "feed too warm": Fault("The feed arrives 1.5 K warmer.", ("TF",), {"TF": 1.5}, taught=True),
        "feed flow high": Fault("The feed flow steps up by 10 L/min.", ("QF", "Q", "QC"), {"QF": 10}, taught=True),
        "temperature sensor high": Fault(
            "The reactor thermometer reads 1 K high, so the controller cools too much.",
            ("TC", "CA", "T", "QC"),
            {"T reading": 1},
            taught=True,
        ),
        "coolant too warm": Fault("The coolant arrives 1.5 K warmer.", ("TCF", "QC"), {"TCF": 1.5}, taught=True),
        "feed too strong": Fault(
            "The feed concentration drifts up by 9% over three minutes.",
            ("CAF", "QC", "TC"),
            {"CAF": 0.09},
            _DRIFT_ROWS,
            taught=True,
        ),
        "coolant too cold": Fault("The coolant arrives 10 K colder.", ("TCF", "QC"), {"TCF": -10}, taught=True),
        "catalyst decay": Fault(
            "The reaction slows by a quarter over three minutes.",
            ("CA",),
            {"activation": 120},
            _DRIFT_ROWS,
            taught=True,
        ),
        "fouling": Fault(
            "Heat transfer to the jacket falls by 9% over three minutes.",
            ("TC", "QC"),
            {"heat transfer": -4500},
            _DRIFT_ROWS,
            taught=True,
        ),
        "leak": Fault("The reactor loses 10 L/min before the outlet meter.", ("Q", "QF"), {"leak": 10}),
        "sticking coolant valve": Fault(
            "The coolant valve sticks and jumps, so the temperature swings.", ("QC", "TC", "T"), {"stiction": 6}
        ),
        "feed meter low": Fault("The feed flow meter reads 12 L/min low.", ("QF", "Q"), {"QF reading": -12}),
        "slow fouling": Fault(
            "Heat transfer to the jacket falls by 11% over fifteen minutes.",
            ("TC", "QC"),
            {"heat transfer": -5500},
            _SLOW_DRIFT_ROWS,
            slow_form_of="fouling",
        ),
        "slow catalyst decay": Fault(
            "The reaction slows by a quarter over fifteen minutes.",
            ("CA",),
            {"activation": 120},
            _SLOW_DRIFT_ROWS,
            slow_form_of="catalyst decay",
        ),
        "growing leak": Fault(
            "A leak grows to 30 L/min over fifteen minutes.",
            ("Q", "QF"),
            {"leak": 30},
            _SLOW_DRIFT_ROWS,
            slow_form_of="leak",
        ),
    }

    def __init__(self, seed: int | Sequence[int] = 0) -> None:
        super().__init__(seed)
        self._disturbances = AutoregressiveDisturbance(self._generator, 0.95, _DISTURBANCE_STDS)
        self._state = np.array([0.03724, 402.35, 345.44, 0.6, 15, 100, 0, 0])
        self._auxiliary_state = np.array([15.0, 0.0])
        self._simulate(300)

    def _simulate(self, rows: int) -> Floats:
        inputs = _NOMINAL_INPUTS + self._disturbances.advance(rows) + self._compute_fault_offsets(rows, list(_INPUTS))
        inputs[:, -1] = self.modes.index(self.mode)
        errors = _NOISE * self._generator.standard_normal((rows, len(_NOISE)))
        errors += self._compute_fault_offsets(rows, [f"{tag} reading" for tag in self.tags])
        values = np.empty_like(errors)
        _integrate_state(self._state, self._auxiliary_state, inputs, errors, values, np.zeros((2, len(self._state))))
        return values + errors


@compile_kernel
def _integrate_state(
    state: Floats, auxiliary_state: Floats, inputs: Floats, errors: Floats, values: Floats, buffers: Floats
) -> None:
    """Integrate with two Runge-Kutta steps per row of `inputs`, in litres, minutes and kelvin, into `values`.

    `state` is CA, T, TC, h, QC, Q and the two controller integrals. `auxiliary_state` is the coolant valve's stem
    position and the progress of the mode change. The code is scalar and in one function to reduce compilation time.
    """
    step = _MINUTES_PER_ROW / 2
    stage_state, next_state = buffers[0], buffers[1]
    for row in range(len(inputs)):
        qf, caf, tf, tcf, activation, transfer, leak, stiction, throughput = inputs[row]
        auxiliary_state[1] += min(max(throughput - auxiliary_state[1], -1 / _MODE_CHANGE_ROWS), 1 / _MODE_CHANGE_ROWS)
        qf += 20 * auxiliary_state[1]
        t_target, h_target = 402.35 + 4 * auxiliary_state[1], 0.6 + 0.1 * auxiliary_state[1]
        for stage in range(8):
            if stage % 4 == 0:
                for i in range(8):
                    stage_state[i] = next_state[i] = state[i]
            ca, t, tc, h, qc, q, t_integral, h_integral = stage_state
            t_error, h_error = t + errors[row, 1] - t_target, h + errors[row, 3] - h_target
            qc_requested, q_requested = 15 + 2 * (t_error + t_integral), 100 + 500 * (h_error + h_integral / 1.5)
            qc_command, q_command = min(max(qc_requested, 0.0), 60.0), min(max(q_requested, 0.0), 200.0)
            if abs(qc_command - auxiliary_state[0]) >= 0.8 * stiction:
                auxiliary_state[0] = qc_command
            if stiction:  # the stem position is quantised, so it never settles at the requested flow
                auxiliary_state[0] = stiction * round(auxiliary_state[0] / stiction)
            volume, reaction = 166.6 * h, 7.2e10 * math.exp(-activation / t) * ca
            rates = (
                qf * (caf - ca) / volume - reaction,
                qf * (tf - t) / volume + 5e4 * reaction / 239 + transfer * (tc - t) / (239 * volume),
                qc * (tcf - tc) / 10 + transfer * (t - tc) / 41750,
                (qf - q - leak) / 166.6,
                30 * (auxiliary_state[0] - qc),
                30 * (q_command - q),
                t_error if qc_command == qc_requested else 0.0,
                h_error if q_command == q_requested else 0.0,
            )
            for i in range(8):
                next_state[i] += step * rates[i] / (6, 3, 3, 6)[stage % 4]
                stage_state[i] = state[i] + step * rates[i] * (0.5, 0.5, 1.0, 0.0)[stage % 4]
                if stage % 4 == 3:
                    state[i] = next_state[i]
        readings = (state[0], state[1], state[2], state[3], qf, state[5], caf, state[4], tf, tcf)
        for i in range(10):
            values[row, i] = readings[i]
