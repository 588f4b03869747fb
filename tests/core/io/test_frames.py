import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from plantmap.core.common.errors import InputError
from plantmap.core.history import describe_tags
from plantmap.core.io.reader import read_histories, read_history

TIMES = pd.date_range("2024-01-01", periods=4, freq="min")


def test_a_frame_is_neither_changed_nor_shared():
    frame = pd.DataFrame([[1.0, np.inf], [np.nan, np.nan]])
    before = frame.copy()
    history = read_history(frame)
    assert history.tags == ("0", "1")
    assert_array_equal(history.values, [[1, np.nan], [np.nan, np.nan]])
    history.values[:] = 0
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("location", ["index", "column", "text", "text index", "objects"])
def test_time_in_index_or_column(rows, location):
    frame = pd.DataFrame({"time": TIMES, "A": [1, 2, 3, 4], "B": [True, False, True, True], "label": "x"})[:rows]
    if "text" in location or location == "objects":
        frame = frame.astype({"time": object if location == "objects" else str})
    history = read_history(frame.set_index("time") if "index" in location else frame)
    assert (history.tags, list(history.times), list(history.labels)) == (("A", "B"), list(TIMES[:rows]), ["x"] * rows)


def test_mixed_and_nullable_columns():
    frame = pd.DataFrame({"A": [1.234, "Bad", None, "2,5"], "B": pd.array([1, None, 3, 4], "Int64")})
    history = read_history(frame.set_index(TIMES.tz_localize("Europe/Berlin")))
    assert_array_equal(history.values, [[1.234, 1], [np.nan, np.nan], [np.nan, 3], [2.5, 4]])
    assert (history.status_counts, str(history.times[0])) == ({"Bad": 1}, "2023-12-31 23:00:00+00:00")


@pytest.mark.parametrize("data", [pd.DataFrame(), pd.DataFrame({"A": []}), pd.DataFrame({"A": ["x"]}), [], 5])
def test_source_without_numbers_is_rejected(data):
    with pytest.raises(InputError):
        read_history(data)


def test_files_of_one_tag_are_joined_and_periods_are_not(tmp_path):
    for tag in ("TI-1", "PI-2"):
        pd.DataFrame({"time": TIMES, "Value": [1.0, 2, 3, 4]}).to_csv(tmp_path / f"{tag}.csv", index=False)
    later = pd.DataFrame({"TI-1": 1.0, "PI-2": 2.0}, TIMES + pd.Timedelta("1D"))
    histories = read_histories([tmp_path / "TI-1.csv", tmp_path / "PI-2.csv", later, later])
    assert [(history.tags, len(history), history.on_change) for history in histories] == [
        (("TI-1", "PI-2"), 4, False)
    ] * 3


def test_tags_are_flagged():
    signal = np.random.default_rng(0).normal(size=100)
    frame = pd.DataFrame(
        {"A [bar]": signal, "copy": signal, "flat": 1.0, "dead": np.nan, "stuck": np.r_[signal[:60], [0] * 40]}
    )
    tags = describe_tags(read_history(frame)).set_index("tag")
    assert list(tags["duplicate_of"]) == ["", "A", "", "", ""]
    assert [list(tags.index[tags[flag] == 1]) for flag in ("constant", "missing", "frozen")] == [
        ["flat"],
        ["dead"],
        ["stuck"],
    ]
    assert (tags.loc["A", "unit"], tags.loc["A", "max"]) == ("bar", signal.max())
