from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from plantmap.core.common.errors import InputError
from plantmap.core.history import (
    History,
    align_chunks_for_scoring,
    align_for_scoring,
    align_for_training,
    align_history,
    forward_fill,
    select_time_range,
)
from plantmap.core.io.layouts import series
from plantmap.core.io.reader import read_history

NAN = np.nan
START = pd.Timestamp("2024-01-01")


def build_history(seconds, values=None, **fields):
    values = np.array(seconds if values is None else values, float).reshape(len(seconds), -1)
    return History(values, tuple("ABC"[: values.shape[1]]), START + pd.to_timedelta(seconds, "s"), **fields)


def test_a_status_ends_the_hold_and_an_absent_cell_does_not():
    events = [(0, "A", 1), (3, "B", 5), (12, "A", 2), (18, "B", "Bad"), (22, "A", 3), (38, "B", 6), (40, "A", 4)]
    frame = pd.DataFrame([(START + pd.Timedelta(seconds=s), tag, value) for s, tag, value in events])
    history = read_history(frame.set_axis(["time", "tag", "value"], axis=1))
    assert history.on_change
    assert_array_equal(align_for_scoring(history, 10).values, [[1, NAN], [1, 5], [2, NAN], [3, NAN], [4, 6]])


def test_outages_and_runs_are_not_bridged():
    values = [[1, 5], [2, NAN], [3, NAN], [4, NAN]]
    aligned = align_history(build_history([0, 1, 2, 3e9], values), 1)
    assert_array_equal(aligned.values, [[1, 5], [2, 5], [3, 5], [4, NAN]])
    aligned = align_history(build_history([0, 1, 3, 4], values, runs=np.array([0, 0, 1, 1])), 1)
    assert_array_equal(aligned.values, [[1, 5], [2, 5], [3, NAN], [4, NAN]])
    assert len(align_history(build_history([0, 3e9]), 1)) == 2


def test_an_absent_cell_is_held_and_a_bad_one_is_not():
    values, bad = np.array([[NAN, 1], [2, NAN], [NAN, NAN], [NAN, 3]]), np.zeros((4, 2), bool)
    bad[2, 1] = True
    assert_array_equal(forward_fill(values, bad), [[NAN, 1], [2, 1], [2, NAN], [2, 3]])


def build_raw_export():
    """Sixty tags that never share a time, with status texts, a tag of named states and an outage."""
    random, tags = np.random.default_rng(0), []
    for number in range(60):
        seconds = np.cumsum(random.uniform(30, 90, 100)) + 10**5 * (np.arange(100) > 50)
        values = np.where(random.random(100) < 0.05, "Bad", random.normal(size=100).astype(str))
        values = random.choice(["Open", "Shut"], 100) if number == 7 else values
        tags.append(pd.DataFrame({"time": START + pd.to_timedelta(seconds, "s"), "tag": f"T{number}", "value": values}))
    return tags


@pytest.mark.parametrize("one_file", [True, False], ids=["a long table", "a file per tag"])
def test_a_large_raw_export_is_binned_without_changing_its_alignment(monkeypatch, one_file):
    files = (
        [pd.concat(build_raw_export())]
        if one_file
        else [each.pivot(index="time", columns="tag", values="value") for each in build_raw_export()[8:]]
    )
    (unbinned,) = read_history(files)
    monkeypatch.setattr(series, "MAX_SPARSE_CELLS", 1000)
    (binned,) = read_history(files)

    assert 3 * len(binned) < 2 * len(unbinned) and "newest value in every 5 s" in binned.notes[-1]
    for align in (align_for_training, *(partial(align_for_scoring, model_period=period) for period in (10, 15, 600))):
        pd.testing.assert_frame_equal(align(binned).to_frame(), align(unbinned).to_frame())
        np.testing.assert_equal(align(binned).states, align(unbinned).states)


def test_only_sparse_tables_count_as_stored_on_change():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((300, 4)), pd.date_range(START, periods=300, freq="10s"))
    with_gaps = frame.mask(random.random(frame.shape) < 0.05).assign(dead=NAN)
    with_gaps.iloc[100:, :2] = NAN
    history = read_history(with_gaps)
    assert align_for_training(history) is history
    sparse = read_history(frame.mask(random.random(frame.shape) < 0.6))
    assert not np.isnan(align_for_training(sparse).values[10:]).any()
    assert align_for_training(sparse, 60).period == 60


def test_scoring_at_another_period():
    for seconds in ([0, 9, 21, 30, 38, 51, 60], [0, 3600, 3610], [5]):
        history = build_history(seconds)
        assert align_for_scoring(history, 10) is history
    faster = build_history(range(31), np.r_[np.arange(15), [NAN] * 16])
    assert_array_equal(align_for_scoring(faster, 10).values[:, 0], [0, 10, NAN, NAN])
    with pytest.raises(InputError, match=r"every 1 min.* 10 s"):
        align_for_scoring(build_history(range(0, 600, 60)), 10)


@pytest.mark.parametrize("size", [7, 10, 11, 23])
@pytest.mark.parametrize("step", [1, 3])
def test_chunks_are_aligned_as_the_whole_is(size, step):
    history = build_history(np.r_[3:100:step, 5003:5100:step])
    chunks = align_chunks_for_scoring((history[row : row + size] for row in range(0, len(history), size)), 10)
    pd.testing.assert_frame_equal(
        pd.concat([chunk.to_frame() for chunk in chunks], ignore_index=True), align_for_scoring(history, 10).to_frame()
    )


def test_select_time_range():
    history = build_history([0, 60, 120, 180])
    assert list(select_time_range(history, "2024-01-01T00:01", "2024-01-01 00:03").values[:, 0]) == [60, 120]
    utc = History(history.values, history.tags, history.times.tz_localize("UTC"))
    assert (
        len(select_time_range(utc, "2024-01-01T00:01", None))
        == len(select_time_range(utc, "2024-01-01T01:01+01:00", None))
        == 3
    )
    assert len(select_time_range(utc, "2024-01-01T01:01", None, time_zone="Europe/Berlin")) == 3
    undated = History(history.values, history.tags)
    assert list(select_time_range(undated, "2", "4").values[:, 0]) == [60, 120]
    for data, start, end, message in [
        (history, "01/02/2024", None, "not a time"),
        (history, "2025-01-01", None, "no rows"),
        (history, "2024-01-02", "2024-01-01", "before the end"),
        (history, "2024-01-01T00:00Z", None, "--time-zone"),
        (undated, "2024-01-01", None, "row number"),
    ]:
        with pytest.raises(InputError, match=message):
            select_time_range(data, start, end)
