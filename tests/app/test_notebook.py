from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from plantmap.app.notebook import MAX_ROWS, plot
from plantmap.core import InputError
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import reactor_model as reactor_model
from tests.support.time_zones import server_in_berlin as server_in_berlin


@pytest.fixture(scope="module")
def run():
    return Reactor.record(240, 99, "coolant too warm", fault_from=120)


def get_index_trace(figure):
    return next(trace for trace in figure.data if trace.yaxis == "y")


def get_trajectory_trace(figure):
    return next(trace for trace in figure.data if trace.meta == "time")


@pytest.mark.parametrize("name", ["sumap", "som"])
def test_a_model_alone_is_its_named_map(reactor_model, name):
    labels = {label.text.replace("<br>", " ") for label in plot(reactor_model, map=name).layout.annotations}
    assert labels >= {*reactor_model.class_names, "unknown", *reactor_model.monitored}


def test_scores_are_a_trajectory_with_statistics_below(reactor_model, run):
    scores = reactor_model.score(run)
    figure = plot(reactor_model, scores)
    np.testing.assert_allclose(get_trajectory_trace(figure).x, scores["x"], rtol=1e-5)
    np.testing.assert_allclose(get_index_trace(figure).y, scores["index"].clip(lower=0.05), rtol=0.01)
    assert figure.layout.yaxis.domain[1] < figure.layout.yaxis9.domain[0]
    assert "coolant too warm" in "".join(text for trace in figure.data if trace.mode == "text" for text in trace.text)


def test_rows_without_times_keep_their_numbers_and_gaps_stay_blank(reactor_model, run):
    values = run.values.copy()
    values[50:60] = np.nan
    figure = plot(reactor_model, reactor_model.score(replace(run, values=values, times=None))[40:])
    assert get_index_trace(figure).x == tuple(range(41, 241))
    assert get_index_trace(figure).y[15] is None
    assert get_trajectory_trace(figure).text[0] == "Row 41 normal"


def test_a_long_history_is_downsampled_but_keeps_its_peak(reactor_model, run):
    scores = pd.concat([reactor_model.score(run)] * 100, ignore_index=True)
    scores.loc[12_345, "index"] = 1e6
    index = get_index_trace(plot(reactor_model, scores))
    assert len(index.x) <= MAX_ROWS
    assert index.x[np.argmax(index.y)] == 12_346


def test_the_other_map_requires_its_coordinates(reactor_model, run):
    with pytest.raises(InputError, match="all_maps=True"):
        plot(reactor_model, reactor_model.score(run), "som")
    scores = reactor_model.stream(all_maps=True).score(run)
    np.testing.assert_allclose(get_trajectory_trace(plot(reactor_model, scores, "som")).y, scores["som_y"], rtol=1e-5)


def test_wrong_arguments_are_named(reactor_model, run):
    with pytest.raises(InputError, match="not the data itself"):
        plot(reactor_model, pd.DataFrame(run.values))
    with pytest.raises(InputError, match="no map called"):
        plot(reactor_model, map="globe")


@pytest.mark.parametrize(("zone", "title"), [(None, None), ("Asia/Kolkata", "UTC+05:30")])
def test_times_are_drawn_as_the_scores_have_them(reactor_model, run, server_in_berlin, zone, title):
    """02:30 on that day does not exist in the local zone. A number in place of a string would move in the browser."""
    scores = reactor_model.score(run).assign(time=pd.date_range("2024-03-31 02:30", periods=240, freq="s", tz=zone))
    figure = plot(reactor_model, scores)
    assert get_index_trace(figure).x[0] == "2024-03-31 02:30:00"
    assert get_trajectory_trace(figure).text[0] == "2024-03-31 02:30:00 normal"
    assert figure.layout.xaxis.title.text == title
