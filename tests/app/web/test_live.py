import json
import re
import time
from dataclasses import replace

import numpy as np
import pytest
from dash import no_update
from plotly.io.json import to_json_plotly

from plantmap.app.figures.state_map import build_state_map
from plantmap.app.figures.state_ribbon import get_ribbon_points
from plantmap.app.figures.statistics import WINDOW_SAMPLES
from plantmap.app.figures.style import KIND_COLOURS
from plantmap.app.figures.time_axis import RowNumberAxis
from plantmap.app.plant.common.clock import parse_time
from plantmap.app.plant.common.formatting import format_datetime
from plantmap.app.plant.common.scores import StateInterval
from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.training.activation import activate_version
from plantmap.app.web.pages.live import banner, plots, timeline, why
from plantmap.core import InputError
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import START, STEP, add_unit, add_version, send_and_score
from tests.support.time_zones import server_in_berlin as server_in_berlin


@pytest.fixture(autouse=True)
def request_context(app):
    with app.test_request_context():
        yield


def refresh_plots(plot_state=None, viewed_time=None, selection=None):
    return plots.refresh_plots(0, "sumap", viewed_time, selection, "one", plot_state)


def apply_extend_data(figure, extension):
    """Apply `extension` to `figure` as Plotly applies `extendData`."""
    points, traces, keep = extension
    for key, updates in points.items():
        for trace, values, max_count in zip(traces, updates, keep[key], strict=True):
            figure["data"][trace][key] = (figure["data"][trace][key] + values)[-max_count:]


def test_extended_figures_equal_new_ones_and_extensions_are_small(workspace, unit, readings):
    rows = np.concatenate([readings[:120], readings[:120] + 1e-3, readings])
    send_and_score(workspace, unit, rows[:10])
    map_figure, chart, *_, plot_state = refresh_plots()
    assert refresh_plots(plot_state) == [no_update] * 8
    for start, stop in ((10, 11), (11, 300), (300, 470), (470, 473)):
        send_and_score(workspace, unit, rows[start:stop], start)
        *redrawn, map_extension, chart_extension, _, _, _, plot_state = refresh_plots(plot_state)
        assert redrawn == [no_update, no_update]
        apply_extend_data(map_figure, map_extension)
        apply_extend_data(chart, chart_extension)
    fresh_map, fresh_chart, *_ = refresh_plots()
    assert (map_figure["data"], chart["data"]) == (fresh_map["data"], fresh_chart["data"])
    assert len(chart["data"][0]["x"]) == WINDOW_SAMPLES
    assert len(json.dumps([map_extension, chart_extension])) < len(json.dumps([map_figure, chart])) / 10


def test_a_past_time_uses_the_version_that_scored_it(workspace, unit, reactor_model, readings):
    send_and_score(workspace, unit, readings[:50])
    plot_state = refresh_plots()[-1]
    activate_version(workspace, unit, add_version(workspace, unit, reactor_model).number)
    send_and_score(workspace, unit, readings[50:60], 50)
    assert refresh_plots(plot_state)[0]["layout"]["meta"] == {"version": 2}
    past = refresh_plots(plot_state, viewed_time=START + 20 * STEP + 1)[-1]
    assert (past["version"], past["last"]) == (1, START + 20 * STEP)


def test_bad_tags_and_no_data_are_shown(workspace, reactor_model, readings, monkeypatch):
    monkeypatch.setattr(Plant, "is_scoring", True)
    monkeypatch.setattr("plantmap.app.plant.sources.paced.MIN_STALE_TIMEOUT", 3600)
    unit = add_unit(workspace, "one", reactor_model, "demo", {"simulator": "reactor"})
    rows = readings[:40].copy()
    rows[20:, 0] = rows[30:] = np.nan
    send_and_score(workspace, unit, rows[:30])
    assert "Bad or missing: CA" in to_json_plotly(banner.refresh_banner(0, "one", {})[0])
    plot_state = refresh_plots()[-1]
    send_and_score(workspace, unit, rows[30:], 30)
    assert banner.refresh_banner(0, "one", {})[1] == "is-no-data"
    assert refresh_plots(plot_state)[-1]["state"] == refresh_plots()[-1]["state"] == "no data"
    assert "too few are left" in to_json_plotly(why.refresh_why(0, None, None, "one", {}))


@pytest.fixture
def http_unit(workspace, reactor_model, monkeypatch):
    monkeypatch.setattr(Plant, "is_scoring", True)
    monkeypatch.setattr("plantmap.app.plant.sources.base.MIN_STALE_TIMEOUT", 3600)
    return add_unit(workspace, "one", reactor_model, "http")


def get_banner_text():
    return to_json_plotly(banner.refresh_banner(0, "one", {})[0])


def test_one_abnormal_sample_is_unconfirmed_and_does_not_restart_normal(workspace, http_unit, readings):
    rows = readings[:100].copy()
    rows[30] = readings[200]
    rows[30, 0] *= 1.2
    send_and_score(workspace, http_unit, rows[:31])
    assert re.search("(Unusual|Possibly).*Nothing yet", get_banner_text())
    send_and_score(workspace, http_unit, rows[31:], 31)
    assert re.search(f'"Normal".*since {format_datetime(START)}', get_banner_text())
    send_and_score(workspace, http_unit, readings[100:110], 1000)
    assert f"since {format_datetime(START + 1000 * STEP)}" in get_banner_text()  # the state during the gap is unknown


def test_normal_counts_from_the_end_of_the_last_alarm(workspace, http_unit, readings):
    send_and_score(workspace, http_unit, np.concatenate([readings[100:160], readings[:100]]))
    (alarm,) = workspace.alarms.list_history(http_unit)
    assert f"since {format_datetime(alarm.cleared)}" in get_banner_text()


def test_samples_with_old_timestamps_show_a_clock_warning(workspace, http_unit, readings):
    send_and_score(workspace, http_unit, readings[:5])
    assert re.search(r"Samples are dated \d+ days ago", get_banner_text())
    send_and_score(workspace, http_unit, readings[:5], (time.time_ns() // 1000 - START) // STEP)
    assert "dated" not in get_banner_text()


def test_plots_are_redrawn_when_their_newest_rows_are_deleted(workspace, unit, readings):
    send_and_score(workspace, unit, readings[:20])
    plot_state = refresh_plots()[-1]
    workspace.database.write("DELETE FROM scores WHERE time > ?", START + 9 * STEP)
    assert refresh_plots(plot_state)[-1]["last"] == START + 9 * STEP


def test_the_plots_poll_sooner_only_while_a_sample_is_due(workspace, unit, readings, monkeypatch):
    send_and_score(workspace, unit, readings[:20])
    arrival = workspace.scores.get_last_arrival(unit)
    for age_seconds, expected_seconds in ((0.5, 0.5), (1, 0.2), (3, 0.5)):
        monkeypatch.setattr(time, "time", lambda now=arrival + age_seconds: now)
        assert refresh_plots()[-2] == expected_seconds


@pytest.mark.parametrize(("new_row_count", "expected_seconds"), [(1, 0.9), (2, 0.5)])
def test_the_plots_wait_for_the_next_sample_unless_the_source_is_faster_than_its_period(
    workspace, unit, readings, monkeypatch, new_row_count, expected_seconds
):
    send_and_score(workspace, unit, readings[:20])
    plot_state = refresh_plots()[-1] | {"digests": {}}
    send_and_score(workspace, unit, readings[20 : 20 + new_row_count], 20)
    now = workspace.scores.get_last_arrival(unit) + 0.3
    monkeypatch.setattr(time, "time", lambda: now)
    assert refresh_plots(plot_state)[-2] == expected_seconds


def test_a_time_of_day_is_the_last_such_time():
    newest = parse_time("2024-03-02 03:00")
    assert format_datetime(timeline.parse_past_time("2:30", newest)) == "2024-03-02 02:30:00"
    assert format_datetime(timeline.parse_past_time("23:50:10", newest)) == "2024-03-01 23:50:10"


def test_the_timeline_has_one_element_for_each_kind_however_often_it_recurs():
    layers = {
        each.className: each.style["clipPath"]
        for each in timeline._build_strip_layers(["normal", None, "normal", "fault"])
    }
    assert layers == {
        "is-normal": "polygon(0% 0,0% 100%,25% 100%,25% 0,50% 0,50% 100%,75% 100%,75% 0)",
        "is-gap": "polygon(25% 0,25% 100%,50% 100%,50% 0)",
        "is-fault": "polygon(75% 0,75% 100%,100% 100%,100% 0)",
    }


def test_a_training_point_is_explained_once(workspace, unit, reactor_model):
    example = int(
        np.flatnonzero(reactor_model.examples.class_indices == reactor_model.class_names.index("fouling"))[-1]
    )
    selection, sent = {"example": example, "version": 1}, {}
    assert "Fouling" in to_json_plotly(why.refresh_why(0, selection, None, "one", sent))
    assert why.refresh_why(1, selection, None, "one", sent) is no_update


def test_names_are_escaped_on_the_map(reactor_model):
    map_figure = reactor_model.maps["sumap"]
    names = ("<a href=x>", *reactor_model.class_names[1:])
    envelopes = (replace(map_figure.envelopes[0], name=names[0]), *map_figure.envelopes[1:])
    model = replace(reactor_model, class_names=names, maps={"sumap": replace(map_figure, envelopes=envelopes)})
    plot_state = json.dumps(build_state_map(model, "sumap", []))
    assert "&lt;a href=x&gt;" in plot_state
    assert "<a" not in plot_state


def test_a_repeated_local_time_is_unambiguous(server_in_berlin):
    first, second = parse_time("2024-10-27 00:30Z"), parse_time("2024-10-27 01:30Z")
    assert [parse_time(format_datetime(timestamp)) for timestamp in (first, second)] == [first, second]
    assert timeline.parse_past_time("2:30", second + 1) == second
    assert timeline.parse_past_time("2:30", second - 1) == first


def test_go_to_finds_a_recent_fault_and_reports_a_time_without_data(workspace, unit, readings):
    send_and_score(workspace, unit, readings[:50])
    send_and_score(workspace, unit, readings, 200_000)
    fault_start = next(score["time"] for score in workspace.scores.read_first(unit, 300)[170:] if score["abnormal"])
    assert timeline.find_score_by_text(unit, format_datetime(fault_start)[11:])["abnormal"]
    for row in (-100, 1000, 300_000):
        with pytest.raises(InputError, match=f"No data at {format_datetime(START + row * STEP)}"):
            timeline.find_score_by_text(unit, format_datetime(START + row * STEP))


@pytest.mark.parametrize("viewed_time", [None, START])
def test_the_timeline_shows_a_fault_that_is_shorter_than_a_slot(workspace, unit, readings, viewed_time):
    send_and_score(workspace, unit, readings[:50])
    send_and_score(workspace, unit, readings[:120], 200_000)
    arguments = "one", viewed_time, {}, 0, 0
    assert "is-fault" not in to_json_plotly(timeline.refresh_timeline(0, *arguments))
    send_and_score(workspace, unit, readings[120:], 200_120)
    assert "is-fault" in to_json_plotly(timeline.refresh_timeline(1, *arguments))
    assert timeline.refresh_timeline(2, *arguments) is no_update


def test_the_timeline_leaves_the_slider_alone_while_the_users_move_is_pending(workspace, unit, readings):
    send_and_score(workspace, unit, readings[:101])
    assert timeline.refresh_timeline(0, "one", START + 50 * STEP, {}, 600, 600)[2:4] == [500, 500]
    assert timeline.refresh_timeline(0, "one", START + 50 * STEP, {}, 601, 600) is no_update


def test_the_samples_of_a_slow_sender_are_connected(workspace, unit, readings):
    timestamps = START + 60 * STEP * np.arange(41)
    workspace.samples.append(unit, timestamps[:40], Reactor.tags, readings[:40])
    Scorer(workspace).score_round()
    _, chart, *_, plot_state = refresh_plots()
    assert None not in chart["data"][0]["y"][-30:]
    assert plot_state["row_count"] == 40
    workspace.samples.append(unit, timestamps[40:], Reactor.tags, readings[40:41])
    Scorer(workspace).score_round()
    assert refresh_plots(plot_state)[1] is no_update
    assert timeline.find_score_by_text(unit, format_datetime(int(timestamps[30]) + 10 * STEP))["time"] == timestamps[30]


def test_the_ribbon_shows_a_short_gap_as_no_data():
    rows = [(0, 400, "normal", 0), (401, 500, "unknown", 0), (501, 600, "normal", 0), (620, 1000, "normal", 620)]
    intervals = [StateInterval(first, last, kind, kind, watched) for first, last, kind, watched in rows]
    bands = dict(zip(KIND_COLOURS, get_ribbon_points(intervals, (0, 1000), RowNumberAxis()), strict=False))
    assert bands["no data"]["x"] == [None, 600, 620, 620, 600, None]
    assert bands["normal"]["x"][2::5] == [401, 600, 1000]
