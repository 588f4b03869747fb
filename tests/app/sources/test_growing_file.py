import pandas as pd
import pytest

from plantmap.app.plant.sources.files.growing_file import read_chunk
from plantmap.app.plant.storage.source_files import FilePosition

VALUES = {"TI-1": 10.5, "PI-2": 20.5, "FI-3": 30.5, "LI-4": 40.5}


def build_lines(tags, first_row, row_count):
    times = pd.date_range("2024-01-13", periods=first_row + row_count, freq="s")[first_row:]
    cells = ",".join(str(VALUES[tag]) for tag in tags)
    return [f"time,{','.join(tags)}\n", *(f"{time},{cells}\n" for time in times)]


@pytest.mark.parametrize("first_row_count", [5, 50, 400])
@pytest.mark.parametrize("later_tags", [["FI-3", "TI-1", "PI-2"], ["TI-1", "LI-4", "PI-2", "FI-3"]])
@pytest.mark.parametrize("first_lines_after_header", [-1, 2])
def test_lines_are_read_under_the_latest_header(tmp_path, first_row_count, later_tags, first_lines_after_header):
    tags, path = ["TI-1", "PI-2", "FI-3"], tmp_path / "log.csv"
    lines = build_lines(tags, 0, first_row_count) + build_lines(later_tags, first_row_count, 4)
    lines += build_lines(tags, first_row_count + 4, 3)
    position, frames = FilePosition(), []
    for line_count in range(first_row_count + 2 + first_lines_after_header, len(lines) + 1):
        path.write_text("".join(lines[:line_count]))
        chunk = read_chunk(path, position, {}, is_complete=False)
        position = chunk.position
        frames += [chunk.history.to_frame()] if chunk.history else []
    frame = pd.concat(frames)
    assert frame["time"].is_unique and len(frame) == first_row_count + 7
    assert {tag: set(frame[tag]) for tag in tags} == {tag: {VALUES[tag]} for tag in tags}
    assert not position.error
