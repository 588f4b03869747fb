"""Any input gives the right result or an InputError."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from plantmap.core.common.errors import InputError
from plantmap.core.history import describe_tags, summarise
from plantmap.core.io.parsing import delimited
from plantmap.core.io.reader import read_history

FORMS = sorted(path for path in Path(__file__).parent.glob("forms*/*") if path.suffix not in ("", ".json"))
DATES = ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d-%b-%y %H:%M:%S", "%Y/%m/%d %H:%M:%S.%f"]


def check_saved_table(seed, path):
    generator = random.Random(seed)
    rows, tags = generator.randint(1, 40), [f"TI-{tag}" for tag in range(generator.randint(1, 6))]
    values = np.random.default_rng(seed).normal(0, 10 ** generator.randint(0, 4), (rows, len(tags))).round(2)
    values[1:][np.random.default_rng(seed).random(values[1:].shape) < 0.1] = np.nan
    times = pd.date_range("2024-05-20 23:30", periods=rows, freq=generator.choice(["1s", "10min", "1h"]))
    separator, date = generator.choice(",;\t|"), generator.choice(DATES)
    marks, grouped = generator.choice([{}, str.maketrans(".,", ",.")]), generator.choice(["", ","])
    missing = generator.choice(["", "Bad", "I/O Timeout", "#N/A"])
    cells = [
        [missing if np.isnan(value) else f"{value:{grouped}.2f}".translate(marks) for value in row] for row in values
    ]
    timestamps = list(times.strftime(date))
    layout = generator.choice(["wide", "long", "pairs"][: 2 + (len(tags) > 1)])
    if layout == "wide":
        header, body = (
            [generator.choice(["time", "", "Zeit"]), *tags],
            [[t, *row] for t, row in zip(timestamps, cells, strict=True)],
        )
    elif layout == "long":
        header, body = (
            ["Tag", "Time", "Value"],
            [[tag, timestamps[row], cells[row][column]] for column, tag in enumerate(tags) for row in range(rows)],
        )
    else:
        header = [f"{tag} {part}" for tag in tags for part in ("Time", "Value")]
        body = [[part for cell in row for part in (t, cell)] for t, row in zip(timestamps, cells, strict=True)]
    if layout != "long" and generator.random() < 0.3:
        body.reverse()
    title = generator.choice([[], [["Trend report"], []], [["Unit", "Crude 2"], ["From", timestamps[0]], []]])
    footer = generator.choice([[], [[], [f"{rows} rows"]]])
    with path.open("w", encoding=generator.choice(["utf-8", "utf-8-sig", "utf-16"]), newline="") as file:
        quoting, ending = generator.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), generator.choice(["\n", "\r\n"])
        csv.writer(file, delimiter=separator, quoting=quoting, lineterminator=ending).writerows(
            [*title, header, *body, *footer]
        )
    history = read_history(path)
    assert (list(history.tags), list(history.times)) == (tags, list(times))
    assert_array_equal(history.values, values)


def read_damaged_form(seed, path):
    generator = random.Random(seed)
    data = bytearray(generator.choice(FORMS).read_bytes())
    for _ in range(generator.randint(1, 4)):
        offset = generator.randrange(min(len(data), generator.choice([100, 10**6])) + 1)
        replacement = generator.choice(
            [b"", b"", b",", b";", b'"', b"\n", b"\r", b" ", b"9", b"-", b":", b"Bad", b"\xb0", b"\0", b"1e999"]
        )
        data[offset : offset + generator.choice([0, 1, 1, 10, 100, 10**6])] = replacement
    path.write_bytes(data)
    return read_history(path, **generator.choice([{}, {}, {"time_zone": "Europe/Berlin"}, {"transposed": True}]))


def check_history_invariants(history):
    assert history.values.shape == (len(history), len(set(history.tags))) and len(history)
    assert not np.isinf(history.values).any()
    assert history.times is None or history.runs is not None or (np.diff(history.microseconds) > 0).all()
    json.dumps(summarise(history), allow_nan=False)
    assert len(describe_tags(history)) == len(history.tags)


@pytest.mark.parametrize("seed", range(150))
def test_a_table_saved_in_any_style_is_read_back(seed, tmp_path):
    check_saved_table(seed, tmp_path / "export")


@pytest.mark.slow
def test_damaged_files_are_read_or_rejected(tmp_path):
    read_count = 0
    for seed in range(100):
        try:
            history = read_damaged_form(seed, tmp_path / "export")
        except InputError:
            continue
        check_history_invariants(history)
        read_count += 1
    # Both bounds matter: a reader that rejects everything, or nothing, must fail.
    assert 20 <= read_count <= 80


@pytest.mark.parametrize("separator, mark", [(",", "."), (";", ","), (" ", ".")])
def test_statuses_are_distinguished_from_numbers_and_blanks_in_every_block(separator, mark, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4000)
    generator = np.random.default_rng(0)
    values = generator.normal(50, 20, (3000, 3)).round(2)
    cells = np.strings.replace(values.astype(str), ".", mark).astype(object)
    statuses = np.where(generator.random(values.shape) < 0.03, generator.choice(["Bad", "Timeout"], values.shape), "")
    statuses[2500:2505, 1] = "Calc"  # first seen long after the others
    blank = (generator.random(values.shape) < 0.03) & (statuses == "") & (separator != " ")
    cells[statuses != ""], cells[blank] = statuses[statuses != ""], ""
    times = pd.date_range("2024", periods=len(values), freq="min").strftime("%Y-%m-%dT%H:%M:%S")
    pd.DataFrame(cells, times.rename("time"), list("abc")).to_csv(tmp_path / "export.txt", sep=separator)

    history = read_history(tmp_path / "export.txt")
    assert_array_equal(history.values, np.where(blank | (statuses != ""), np.nan, values))
    assert_array_equal(history.bad, statuses != "")
    assert history.status_counts == {word: (statuses == word).sum() for word in ("Bad", "Timeout", "Calc")}
