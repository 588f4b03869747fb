from dataclasses import replace

import numpy as np
import pytest

from plantmap.core.diagnosis.fingerprints import compute_fingerprints
from plantmap.core.simulators.furnace import Furnace
from tests.support.simulated_plants import add_bias, simulate_plant, train_with_som


def test_each_state_reports_shift_or_spread_and_ranks_its_tag_first():
    low, noisy = add_bias(simulate_plant(300, 1), "TI-105", -8), simulate_plant(300, 2)
    noisy["TI-102"] = 50 + 4 * (noisy["TI-102"] - 50)
    low.loc[::7, "TI-100"] = np.nan
    model = train_with_som([simulate_plant(600, 0), low.assign(label="low"), noisy.assign(label="noisy")])
    fingerprints = compute_fingerprints(model)
    assert (fingerprints.states, fingerprints.tags[:2]) == (("normal", "low", "noisy"), ("TI-105", "TI-102"))
    assert fingerprints.shift[:, :2] == pytest.approx(np.array([[0, 0], [-8, 0], [0, 0]]), abs=0.8)
    assert fingerprints.spread[:, :2] == pytest.approx(np.array([[1, 1], [1, 1], [1, 4]]), rel=0.25)
    assert np.isfinite(compute_fingerprints(model).shift).all()


def test_model_without_faults_has_one_neutral_row():
    fingerprints = compute_fingerprints(train_with_som(simulate_plant(200, 0)))
    assert fingerprints.states == ("normal",)
    assert (fingerprints.shift == 0).all()
    assert (fingerprints.spread == 1).all()


def test_fault_is_compared_with_its_operating_mode():
    fault_run = Furnace.record(400, 1, "running hot", day=1)
    modes = np.array(Furnace.modes, dtype=object)[Furnace.scheduled_modes(1500)]
    fingerprints = compute_fingerprints(
        train_with_som([replace(Furnace.record(1500, 0), labels=modes), fault_run], modes=Furnace.modes)
    )
    shift = dict(zip(fingerprints.tags, fingerprints.shift[-1], strict=True))
    assert len(fingerprints.states) == 3
    assert shift.pop("T") > 0.8
    assert max(map(abs, shift.values())) < 0.5
