import pandas as pd
import pytest

from plantmap.core.common.errors import InputError
from plantmap.core.io.appended import read_appended_lines

TIMES = pd.date_range("2024-05-14", periods=120, freq="min").strftime("%d.%m.%Y %H:%M")
LINES = ["time;Füllstand;B\n", *(f"{time};{row},5;1\n" for row, time in enumerate(TIMES))]


@pytest.mark.parametrize("prefix_line_count", [1, 3, 100])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_only_new_rows_are_returned(prefix_line_count, encoding):
    prefix = "".join(LINES[:prefix_line_count]).encode(encoding)
    content = "".join(LINES[:prefix_line_count] + LINES[111:113]).encode(encoding)
    result = read_appended_lines(prefix, content[len(prefix) :], name="log.csv")
    assert (result.history.tags, result.errors) == (("Füllstand", "B"), ())
    assert result.history.values[:, 0].tolist() == [110.5, 111.5]


@pytest.mark.parametrize(
    "damaged",
    ["14.05.20\n", "14.05.2024 03:00;1;2;3\n", '"14.05.2024 03:00;1;2\n', "soon;1;2\n", "05.14.2024 03:00;1;2\n"],
)
def test_unreadable_line_is_reported_once_and_skipped(damaged):
    prefix = "".join([*LINES[:50], "restart\n", *LINES[50:100]]).encode()
    result = read_appended_lines(prefix, (LINES[111] + damaged + LINES[112]).encode(), name="log.csv")
    assert (result.history.values[:, 0].tolist(), len(result.errors)) == ([110.5, 111.5], 1)


def test_latest_header_is_reported_and_supersedes_one_without_rows():
    prefix, swapped = "".join(LINES[:50]).encode(), "time;B;Füllstand\n"
    result = read_appended_lines(prefix, (LINES[60] + swapped).encode(), name="log.csv")
    assert (len(result.history), result.errors, result.header) == (1, (), swapped)
    for lines, expected in ((LINES[61], [1, 60.5]), (LINES[0] + LINES[61], [60.5, 1])):
        rows = read_appended_lines(prefix, lines.encode(), name="log.csv", header=result.header)
        assert (rows.history.values.tolist(), rows.errors) == ([expected], ())


def test_header_alone_is_an_error():
    with pytest.raises(InputError, match="only a header"):
        read_appended_lines(b"", LINES[0].encode(), name="log.csv")
