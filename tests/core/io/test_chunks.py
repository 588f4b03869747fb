"""Files of many blocks give the same result whole and in chunks."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from plantmap.core.io import formats
from plantmap.core.io.chunks import read_in_chunks
from plantmap.core.io.parsing import delimited
from plantmap.core.io.reader import read_history

ROWS = 3000


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 8000)
    monkeypatch.setattr(formats, "PARQUET_BATCH_CELLS", 2000)
    monkeypatch.setattr("plantmap.core.io.chunks.CHUNK_CELLS", 2500)


@pytest.fixture
def frame():
    values = pd.DataFrame(np.random.default_rng(0).normal(50, 5, (ROWS, 3)).round(2), columns=list("ABC"))
    times = pd.date_range("2024-03-10", periods=ROWS, freq="2min")
    return values.assign(time=times, label=["Normal"] * 900 + ["normal"] * 2000 + ["leak,\nlarge"] * 100)


def write_late_statuses(frame, path):
    frame = frame.astype({"A": object, "B": object})
    frame.loc[2500, "A"], frame.loc[:1500, "B"] = "Außer Betrieb", "Warming up"
    path.write_text(frame.to_csv(index=False) + "3000 rows\n", encoding="utf-8", newline="")
    return frame


WRITERS = {
    "clean": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.set_index("time").to_parquet(path),
    "date order shown late": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", date_format="%d/%m/%Y %H:%M"),
    "late statuses": write_late_statuses,
    "newest first": lambda frame, path: frame[::-1].to_csv(path, index=False),
    "repeated header": lambda frame, path: path.write_text(
        "".join(frame[row : row + 250].to_csv(index=False, lineterminator="\n") for row in range(0, ROWS, 250))
    ),
    "reordered header": lambda frame, path: path.write_text(
        "".join(part.to_csv(index=False, lineterminator="\n") for part in (frame[:1500], frame.iloc[1500:, ::-1]))
    ),
    "byte order mark and CRLF": lambda frame, path: frame.to_csv(
        path, index=False, encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "UTF-16": lambda frame, path: frame.to_csv(path, index=False, encoding="utf-16"),
    "gzip": lambda frame, path: frame.to_csv(path, index=False, compression="gzip"),
    "no time": lambda frame, path: frame.drop(columns="time").to_csv(path, index=False),
}


@pytest.mark.parametrize("has_time", [True, False])
def test_chunks_of_many_columns_equal_whole_file(has_time, frame, tmp_path):
    tags = pd.DataFrame(np.random.default_rng(1).normal(size=(ROWS, 12)).round(2)).add_prefix("TI-")
    frame = tags.assign(batch_id=np.arange(ROWS) // 1000, pump="On").join(frame[["time"] * has_time + ["label"]])
    frame.to_csv(path := tmp_path / "history", index=False)
    whole, chunks = read_history(path), list(read_in_chunks(path))
    assert len(chunks) > 1 and whole.tags == chunks[-1].tags == tuple(tags)
    assert_array_equal(np.vstack([chunk.values for chunk in chunks]), tags)
    assert_array_equal(np.concatenate([chunk.runs for chunk in chunks]), frame["batch_id"])
    assert set(chunks[-1].states["pump"]) == {"On"}


def test_chunks_apply_a_quality_column_to_any_tag(frame, tmp_path):
    tags = pd.DataFrame(np.random.default_rng(1).normal(size=(ROWS, 12)).round(2)).add_prefix("TI-")
    is_bad = np.arange(ROWS) == 2500
    frame[["time"]].join(tags).assign(**{"TI-10 Quality": 192 * ~is_bad}).to_csv(path := tmp_path / "a", index=False)
    tags.loc[is_bad, "TI-10"] = np.nan
    assert_array_equal(np.vstack([chunk.values for chunk in read_in_chunks(path)]), tags)


@pytest.mark.parametrize("kind", WRITERS)
def test_concatenated_chunks_equal_whole_file(kind, frame, tmp_path):
    path = tmp_path / "history"
    WRITERS[kind](frame, path)
    whole, chunks = read_history(path), list(read_in_chunks(path))
    if kind == "late statuses":
        frame.loc[2500, "A"] = frame.loc[:1500, "B"] = np.nan
        chunk_counts = sum((Counter(chunk.status_counts) for chunk in chunks), Counter())
        assert whole.status_counts == chunk_counts == {"Außer Betrieb": 1, "Warming up": 1501}
    assert_array_equal(whole.values, frame[list("ABC")])
    assert set(whole.labels) == {"normal", "leak, large"}
    assert kind == "no time" or list(whole.times) == list(frame["time"])
    assert (len(chunks) > 1) == (kind not in ("newest first", "reordered header"))
    pd.testing.assert_frame_equal(
        pd.concat([chunk.to_frame() for chunk in chunks], ignore_index=True), whole.to_frame()
    )
