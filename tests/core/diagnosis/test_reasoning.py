from functools import cache

import numpy as np
import pytest

from plantmap.core.diagnosis.reasoning import reason
from plantmap.core.simulators.five import FiveVariables
from tests.support.simulated_plants import add_bias, simulate_plant, standardise_frame, train_with_som


@cache
def train_model(detector="dynamic", preset="default", tags=20):
    return train_with_som(simulate_plant(600, 0, tags, sources=tags // 3), detector=detector, preset=preset)


def make_biased_rows(model, bias_sigmas, tag="TI-103", row_count=40):
    return standardise_frame(
        model, add_bias(simulate_plant(row_count, 1, len(model.tags), len(model.tags) // 3), tag, bias_sigmas)
    )


@pytest.mark.parametrize("detector", ["partitioned", "dynamic"])
def test_biased_sensor_is_faulty_with_any_detector(detector):
    model = train_model(detector)
    results = [reason(model, row) for row in make_biased_rows(model, 6)]
    assert np.mean([result.faulty[:1] == ("TI-103",) for result in results]) > 0.9
    for result in results:
        assert sorted(result.faulty + result.uncertain + result.normal) == sorted(model.monitored)


def test_chain_names_alarming_and_clearing_blocks():
    model = train_with_som(FiveVariables.record(500, 0), detector="partitioned", preset="paper")
    row = model.baseline.standardise(FiveVariables.record(1, 1, "v1 and v4 read high").values)
    result = reason(model, row)
    assert [(block.tags, block.alarms) for block in result.blocks] == [
        (("v1", "v4", "v5"), True),
        (("v2", "v3", "v5"), False),
    ]
    assert (result.faulty, result.uncertain, result.normal) == (("v1",), ("v4",), ("v2", "v3", "v5"))
    assert result.chain == (
        "Block 1 alarms and points to v1.",
        "Block 2 is quiet and clears v5.",
        "No quiet block can clear v4.",
    )


def test_guard_prevents_insensitive_block_from_clearing_faulty_sensor():
    def compute_cleared_rate(model):
        results = [(tag, reason(model, row)) for tag in model.tags for row in make_biased_rows(model, 1.5, tag, 10)]
        return np.mean([tag in result.normal for tag, result in results if result.faulty or result.uncertain])

    assert compute_cleared_rate(train_model()) < 0.5 * compute_cleared_rate(train_model("partitioned", "paper"))


def test_normal_rows_have_no_faulty_tag():
    model = train_model()
    assert np.mean([bool(reason(model, row).faulty) for row in make_biased_rows(model, 0, row_count=200)]) < 0.03
    assert not reason(model, make_biased_rows(model, 6)[0], abnormal=False).faulty


def test_window_charts_each_block_and_evaluates_last_row():
    model = train_model()
    window = np.vstack([make_biased_rows(model, 0), make_biased_rows(model, 6)])
    result = reason(model, window)
    worst = max(result.blocks, key=lambda block: block.ratio)
    ratios = np.maximum(worst.t2, worst.spe)
    assert "TI-103" in worst.tags
    assert np.median(ratios[:40]) < 1 < np.median(ratios[40:])
    assert result.chain == reason(model, window[-1]).chain


def test_missing_tag_is_neither_implicated_nor_cleared():
    result = reason(train_model(), make_biased_rows(train_model(), 6)[0], missing=["TI-103"])
    assert result.missing == ("TI-103",)
    assert "TI-103" not in result.faulty + result.uncertain + result.normal
    assert result.chain[-1] == "Without a reading, TI-103 cannot be judged."


@pytest.mark.slow
def test_chain_length_is_bounded_at_200_tags():
    model = train_model("pca", tags=200)
    result = reason(model, np.random.default_rng(0).normal(0, 3, 200))
    assert len(result.faulty) > 10
    assert len(" ".join(result.chain)) < 700
