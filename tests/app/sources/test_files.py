import io

import numpy as np
import pandas as pd
import pytest

from plantmap.app.plant.sources.base import Feed
from plantmap.app.plant.sources.files import follower, source, times
from plantmap.core.history import History, Question
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import START, STEP, add_unit, wait_until

pytestmark = pytest.mark.slow  # each test waits for the polling of a running source


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    monkeypatch.setattr(source, "POLL_SECONDS", 0.03)
    monkeypatch.setattr(follower, "SETTLE_SECONDS", 0.2)


@pytest.fixture
def frame(readings):
    table = pd.DataFrame(np.tile(readings, (2, 1)).round(4), columns=Reactor.tags)
    table.insert(0, "time", pd.to_datetime(START + STEP * np.arange(len(table)), unit="us", utc=True))
    return table


def append_bytes(path, content):
    with path.open("ab") as file:
        file.write(content)


def assert_rows_equal(unit, frame):
    samples = unit.wait_for_rows(len(frame))
    np.testing.assert_allclose(samples.values, frame[list(Reactor.tags)], rtol=1e-12)
    if "time" in frame:
        assert samples.times.tolist() == frame["time"].tolist()


@pytest.mark.parametrize(
    ("encoding", "style", "columns"),
    [("utf-8", {}, 0), ("utf-16", {"sep": ";", "decimal": ",", "lineterminator": "\r\n"}, 0), ("utf-8", {}, 1)],
    ids=["plain", "from a spreadsheet", "without times"],
)
def test_a_growing_file_is_read_in_whole_lines_across_a_restart(
    start_unit, workspace, frame, tmp_path, encoding, style, columns
):
    frame, path = frame.iloc[:, columns:], tmp_path / "log.csv"
    content = frame.to_csv(index=False, **style).encode(encoding)
    unit = start_unit(path)
    unit.wait_for_outage("No such file")
    written = 0
    for rows in (3, 4, 350):
        cut = len(frame[: rows + 1].to_csv(index=False, **style).encode(encoding)) - 6  # inside a line's last number
        append_bytes(path, content[written:cut])
        written = cut
        assert_rows_equal(unit, frame[:rows])
    unit.pause()
    append_bytes(path, content[written:])
    unit.resume()
    assert_rows_equal(unit, frame)


def test_rotation_loses_no_line(start_unit, workspace, frame, tmp_path):
    path = tmp_path / "log.csv"
    frame[:10].to_csv(path, index=False)
    unit = start_unit(path)
    unit.wait_for_rows(10)
    unit.pause()
    frame[10:20].to_csv(path, index=False, header=False, mode="a")
    path.rename(tmp_path / "log.csv.1")
    frame[20:50].to_csv(path, index=False)
    unit.resume()
    assert_rows_equal(unit, frame[:50])
    frame[50:100].to_csv(path, index=False)  # overwritten in place, and longer than before
    assert_rows_equal(unit, frame[:100])


def test_dropped_files_are_taken_in_time_order_past_a_bad_one(start_unit, workspace, frame, tmp_path):
    (directory := tmp_path / "drop").mkdir()
    frame[:20].to_parquet(directory / "c.parquet")
    frame[20:40].melt("time", var_name="tag").to_csv(directory / "b.csv", index=False)
    (directory / "a.csv").write_text(frame[40:60].to_csv(index=False).rstrip())
    (directory / "other.csv").write_text("time,x\n2024-01-01 00:00,1\n2024-01-01 00:01,2\n")
    unit = start_unit(directory)
    assert_rows_equal(unit, frame[:60])
    assert "none of the model's tags" in wait_until(lambda: workspace.source_files.list_errors(unit.unit, 5))[0]
    frame[50:80].to_csv(directory / "d.csv", index=False)
    assert_rows_equal(unit, frame[:80])
    frame[:20].assign(time=frame["time"] - pd.Timedelta(days=1)).to_csv(directory / "earlier.csv", index=False)
    assert len(unit.wait_for_rows(100)) == 100
    frame[:20].assign(T=0).to_csv(directory / "old.csv", index=False)
    wait_until(
        lambda: "old.csv: the unit already has other rows" in str(workspace.source_files.list_errors(unit.unit, 5))
    )


def test_the_repeated_hour_is_resolved_by_the_modification_time():
    first = pd.Timestamp("2024-10-27 00:30", tz="UTC")  # 02:30 in Berlin, as it is again an hour later
    history = History(np.zeros((1, 1)), ("a",), times=pd.DatetimeIndex([first]))
    for written in (first, first + pd.Timedelta(hours=1)):
        assert times.get_row_times(history, written.timestamp(), "Europe/Berlin") == [written.value // 1000]


@pytest.mark.parametrize("junk", [b'a,"b\n', b"\0" * 50 + b"\x81\n"])
def test_a_damaged_line_does_not_stop_a_log(start_unit, frame, tmp_path, junk):
    (path := tmp_path / "log.csv").write_bytes(frame[:20].to_csv(index=False).encode() + junk)
    frame[20:40].to_csv(path, index=False, header=False, mode="a")
    unit = start_unit(path)
    assert_rows_equal(unit, frame[:40])
    append_bytes(path, junk)
    frame[40:45].to_csv(path, index=False, header=False, mode="a")
    assert_rows_equal(unit, frame[:45])
    (error,) = unit.workspace.source_files.list_errors(unit.unit, 5)
    assert error.startswith("2 of the lines of log.csv")


@pytest.fixture
def append_and_poll(workspace, reactor_model, tmp_path):
    """A function that appends each part of a file and polls once after each. It returns the rows."""

    def write(parts):
        unit = add_unit(workspace, "log", reactor_model, "file", {"address": str(path := tmp_path / "log.csv")})
        file_follower = follower.FileFollower(Feed(workspace, unit))
        for part in parts:
            append_bytes(path, b"".join(part))
            file_follower.poll()
        return workspace.samples.read_after(unit, 0, 1000, Reactor.tags)

    return write


@pytest.mark.parametrize("line_index", [71, 72, 299, 300, 350])
@pytest.mark.parametrize("cut", [b"2023-11-1", b'"2023-11-14 22:00:00+00:00","1'], ids=["time", "quote"])
def test_a_line_cut_short_costs_no_other_line(append_and_poll, frame, line_index, cut):
    lines = frame[: line_index + 20].to_csv(index=False).encode().splitlines(keepends=True)
    lines.insert(line_index, cut + b"\n")
    samples = append_and_poll(
        [lines[: line_index - 5], *(lines[start : start + 2] for start in range(line_index - 5, len(lines), 2))]
    )
    assert samples.times.tolist() == frame["time"][: line_index + 20].tolist()


@pytest.mark.parametrize("separator", [",", "|"])
def test_an_ambiguity_raises_a_question_and_skips_no_line(append_and_poll, frame, separator):
    zoned, local = frame[:20], frame[20:24].assign(time=frame["time"].dt.tz_localize(None))
    parts = zoned.to_csv(index=False, sep=separator), local.to_csv(index=False, sep=separator, header=False)
    with pytest.raises(Question, match="time zone"):
        append_and_poll([part.encode()] for part in parts)


def test_a_poll_inside_a_sample_of_a_long_table_loses_no_value(append_and_poll, frame):
    lines = frame[:30].melt("time", var_name="tag").sort_values("time", kind="stable").to_csv(index=False).encode()
    lines = lines.splitlines(keepends=True)
    samples = append_and_poll([lines[:101], *(lines[start : start + 8] for start in range(101, len(lines), 8))])
    np.testing.assert_allclose(samples.values, frame[:30][list(Reactor.tags)])


@pytest.mark.parametrize("first", [20, 40], ids=["within the prefix", "after the prefix"])
def test_a_tag_that_a_long_table_stops_writing_is_missing(append_and_poll, frame, first):
    table = frame[: first + 6].melt("time", var_name="tag").query("tag != 'T' or time < @frame.time[@first]")
    samples = [lines.to_csv(index=False, header=False).encode() for _, lines in table.groupby("time")]
    stored = append_and_poll([[b"time,tag,value\n", *samples[:first]], *zip(samples[first:])])
    expected = frame[: first + 5][list(Reactor.tags)].assign(T=frame["T"][:first])
    np.testing.assert_allclose(stored.values[: first + 5], expected)


def test_options_that_were_saved_for_such_a_file_are_used(append_and_poll, workspace, frame):
    lines = frame[:20].assign(time=frame["time"].dt.tz_localize(None)).to_csv(index=False).encode().splitlines(True)
    workspace.uploads.set_options(workspace.uploads.add("a.csv", io.BytesIO(b"".join(lines))), time_zone="Asia/Tokyo")
    rows = append_and_poll([lines[:10], lines[10:]])
    assert rows.times.tolist() == (frame["time"][:20] - pd.Timedelta(hours=9)).tolist()
