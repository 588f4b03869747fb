"""Downsampling, labelling and surveying of a history."""

import time

import numpy as np
import pandas as pd
import pytest

from plantmap.app.plant.training.row_times import find_row_range, format_row_times
from plantmap.core import History, InputError, ShutdownRule
from plantmap.core.exploration.downsampling import find_bucket_extremes
from plantmap.core.exploration.labelling import LabelInterval, label_rows, normalize_state_name
from plantmap.core.exploration.survey import find_steady_rows, survey_history


@pytest.mark.parametrize("seed", range(5))
def test_downsampling_keeps_every_spike_and_a_gap(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=random.integers(900_000, 1_000_000))
    values[random.random(len(values)) < 0.01] = np.nan
    values[500_000:510_000] = np.nan
    spikes = np.r_[0, np.arange(5_000, 490_000, 10_000) + random.integers(3000), len(values) - 1]
    values[spikes] = random.choice([-50, 50], len(spikes))
    rows, kept = find_bucket_extremes(values, 700)
    assert len(rows) <= 1400 and (np.diff(rows) >= 0).all()
    assert set(spikes) <= set(rows)
    assert np.isnan(kept).any() and (abs(rows[np.isnan(kept)] - 505_000) <= 5_000).all()


def build_history(rows=10, **fields):
    return History(np.arange(rows, dtype=float)[:, None], ("feed",), **fields)


def test_unmarked_rows_are_normal_until_some_are_marked_so():
    intervals = [
        LabelInterval("fault", "Leak", [[0, 2]]),
        LabelInterval("excluded", "", [[1, 3]]),
        LabelInterval("fault", "leak", [[9, 10]]),
    ]
    assert list(label_rows(build_history(), intervals).to_labels()) == [
        "Leak",
        "unknown",
        "unknown",
        *["normal"] * 6,
        "Leak",
    ]
    intervals.append(LabelInterval("normal", "", [[4, 6]]))
    assert label_rows(build_history(), intervals).count_rows()["unmarked", "unmarked"] == 4


def test_a_files_own_labels_can_be_healthy():
    history = build_history(4, labels=np.array(["0", "winter", "trip", ""], dtype=object))
    kinds = {name: kind for kind, name in label_rows(history, [], ["winter"]).count_rows()}
    assert kinds == {"normal": "normal", "winter": "mode", "trip": "fault", "unmarked": "unmarked"}


def test_the_shutdown_rule_holds_a_stored_value_but_never_a_bad_one():
    feed = np.array([[9], [1], [np.nan], [np.nan], [np.nan], [9]])
    history = History(feed, ("feed",), on_change=True, bad=np.arange(6)[:, None] == 3)
    labelling = label_rows(history, [], rule=ShutdownRule("feed", below=5))
    assert [labelling.classes[code][0] == "shut down" for code in labelling.codes] == [0, 1, 1, 0, 0, 0]


@pytest.mark.parametrize("name", ["", "  ", "Normal", "0", "no  data", "UNKNOWN", "x" * 61])
def test_names_that_cannot_be_states_are_refused(name):
    with pytest.raises(InputError):
        normalize_state_name(name)


def test_the_survey_separates_an_upset_from_steady_rows():
    random = np.random.default_rng(0)
    values = random.normal(size=(20_000, 2)) @ random.normal(size=(2, 8)) + 0.3 * random.normal(size=(20_000, 8))
    values[12_000:12_600, 3] += 8
    survey = survey_history(History(values, tuple("abcdefgh")))
    ((first, stop),) = survey.odd
    assert 11_900 <= first <= 12_000 and 12_600 <= stop <= 12_700
    assert np.diff(survey.steady).sum() > 18_000
    assert not any(start < 12_600 and end > 12_000 for start, end in survey.steady)


def test_ramps_are_cut_from_both_ends_of_a_mode():
    level = np.r_[np.linspace(0, 20, 100), np.full(400, 20), np.linspace(20, 0, 100)]
    z = level[:, None] + np.random.default_rng(0).normal(size=(600, 3))
    z[300:320, 0] = np.nan
    assert 90 <= find_steady_rows(z).start <= 120 and 480 <= find_steady_rows(z).stop <= 510
    assert find_steady_rows(z[:1]) == slice(0, 1)


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_formatted_times_parse_back_to_their_rows(zone):
    history = build_history(20, times=pd.date_range("2024-03-01", periods=20, freq="500ms", tz=zone))
    (formatted,) = format_row_times(history, [5])
    assert find_row_range(history, formatted, formatted) == slice(4, 6)
    assert find_row_range(history, "row 7", "") == slice(6, 20)


def test_a_date_alone_is_the_whole_day():
    history = build_history(72, times=pd.date_range("2024-03-01", periods=72, freq="h"))
    assert find_row_range(history, "2024-03-02", "2024-03-02") == slice(24, 48)


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("soon", "", "not a time"),
        ("2024-03-02", "2024-03-01", "reversed"),
        ("2014-03-01", "2024-03-02", "2014-03-01 is outside the data, which runs from 2024-03-01 00:00:00 to"),
        ("", "2024-03-04", "outside the data"),
        ("row 73", "", "outside the data"),
    ],
)
def test_an_invalid_range_names_the_cause(start, end, message):
    with pytest.raises(InputError, match=message):
        find_row_range(build_history(72, times=pd.date_range("2024-03-01", periods=72, freq="h")), start, end)


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="Windows cannot change a process's time zone")
@pytest.mark.parametrize(("zone", "expected"), [(None, "2024-03-01 00:05:00"), ("UTC", "2024-03-01 01:05:00")])
def test_only_zoned_times_are_converted_to_the_servers_zone(zone, expected, request):
    history = build_history(20, times=pd.date_range("2024-03-01", periods=20, freq="min", tz=zone))
    request.addfinalizer(time.tzset)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        assert (format_row_times(history, [5]), find_row_range(history, expected, "").start) == ([expected], 5)
