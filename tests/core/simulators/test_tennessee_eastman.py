import numpy as np
import pytest

from plantmap.core.common.errors import InputError
from plantmap.core.simulators import tennessee_eastman as tep


def test_the_transposed_normal_run_has_its_tags_in_order():
    frame = tep.training_run(0).to_frame()
    assert frame.shape == (500, 54)
    assert frame[["XMEAS7", "XMEAS9", "XMV10"]].mean().tolist() == pytest.approx([2705, 120.4, 41.1], rel=0.001)


def test_fault_onset_matches_label():
    run = tep.test_run(6)
    assert list(run.labels[159:161]) == ["normal", "A feed lost"]
    assert run.values[159, 0] > 0.15 > 0.01 > run.values[160, 0]


def test_only_faults_6_and_18_trip():
    assert [fault for fault in range(22) if len(tep.test_run(fault, until_trip=True)) < 960] == [6, 18]


def test_replay_matches_files_and_never_freezes():
    simulator = tep.TennesseeEastman()
    np.testing.assert_array_equal(simulator.advance(10), tep.test_run(0).values[:10])
    simulator.inject("A feed lost")
    faulty = simulator.advance(2000)
    np.testing.assert_array_equal(faulty[:100], tep.test_run(6).values[160:260])
    assert tep.trip_row(faulty) == 2000
    simulator.clear()
    assert simulator.advance(3000)[:, 0].min() > 0.1


def test_missing_files_error_names_the_extra(monkeypatch):
    tep._read_run.cache_clear()
    monkeypatch.setattr(tep, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"\[tep\]"):
        tep.TennesseeEastman()


def test_out_of_range_fault_number_is_rejected():
    with pytest.raises(InputError, match="0 to 21"):
        tep.training_run(22)
