"""Tags whose names are also common headings of columns with another role."""

import numpy as np
import pandas as pd
import pytest

from plantmap.core.io.chunks import read_in_chunks
from plantmap.core.io.parsing import delimited
from plantmap.core.io.reader import read_history

ROWS = np.arange(600)
MINUTES = pd.date_range("2024-03-13", periods=len(ROWS), freq="min")


def build_frame(**columns):
    noise = np.random.default_rng(0).normal(size=(len(ROWS), 2)).round(3)
    return pd.DataFrame({"time": MINUTES, "TI": noise[:, 0], "Value": noise[:, 1]} | columns)


@pytest.mark.parametrize(
    "columns",
    [
        {"Name": "Reactor 1"},
        {"Name": np.where(ROWS < 300, "grade A", "grade B")},
        {"Name": [f"sample {row}" for row in ROWS]},
        {"Name": np.where(ROWS % 2, "Ann", "Bo"), "PI": np.sin(ROWS)},
    ],
)
def test_a_wide_table_may_have_a_name_and_a_value(columns):
    history = read_history(build_frame(**columns))
    assert history.tags[:2] == ("TI", "Value") and len(history) == len(ROWS)
    assert "Not monitored, because the values are text: Name." in history.notes[0]


@pytest.mark.parametrize(
    "columns",
    [
        {"Name": np.where(ROWS % 2, "A", "B")},
        {"Name": np.where(ROWS < 300, "A", "B"), "time": MINUTES[ROWS % 300]},
        {"Name": np.where(ROWS < 300, "A", "B"), "TI": ROWS // 300 * 50},
    ],
)
def test_a_long_table_may_have_a_further_column(columns):
    assert set(read_history(build_frame(**columns)).tags) == {"A", "B"}


@pytest.mark.parametrize(
    ("columns", "runs"),
    [
        ({"run": ROWS // 100 % 2}, 0),  # a motor's status
        ({"Run": 1}, 0),
        ({"Run": ROWS // 300, "time": ROWS}, 0),
        ({"Run": ROWS // 60}, 0),  # its hours
        ({"Run": 8000 + ROWS}, 0),
        ({"Run": ROWS // 100 % 3 * 750}, 0),  # its speed
        ({"Run": ROWS // 200}, 3),
        ({"Run": ROWS // 300, "time": MINUTES[ROWS % 300]}, 2),
        ({"Run": ROWS // 60, "time": MINUTES[ROWS % 60]}, 10),
        ({"Run": ROWS % 2, "time": MINUTES[ROWS // 2]}, 2),
    ],
)
def test_role_of_run_column_depends_on_its_values(columns, runs, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4000)
    build_frame(**columns).to_csv(path := tmp_path / "export.csv", index=False)
    history = read_history(path)
    assert len(history.tags) == (2 if runs else 3)
    assert (0 if history.runs is None else len(set(history.runs))) == runs
    assert next(read_in_chunks(path)).tags == history.tags


@pytest.mark.parametrize("name", [None, "offset", "timestamp"])
def test_durations_are_the_time(name, read_text):
    frame = build_frame().drop(columns="time").set_axis(pd.to_timedelta(ROWS * 3, "min").rename(name))
    for history in (read_history(frame), read_text(frame.to_csv())):
        assert history.tags == ("TI", "Value")
        assert history.elapsed.tolist() == (ROWS * 180).tolist()
