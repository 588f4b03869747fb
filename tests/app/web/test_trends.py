import io

import numpy as np
import pandas as pd
import pytest

from plantmap.app.figures.alarm_index import plot_alarm_index
from plantmap.app.figures.deviation_heat_map import COLUMN_COUNT, build_deviation_heat_map
from plantmap.app.figures.span_axis import SpanAxis
from plantmap.app.figures.tag_history import build_tag_history
from plantmap.app.plant.alarms.cases import read_alarm_index
from plantmap.app.plant.common.clock import parse_time
from plantmap.app.plant.trends import reader
from plantmap.app.web.components.spans import DAY, HOUR
from plantmap.app.web.components.tag_links import format_address_time
from plantmap.app.web.pages.live import timeline
from plantmap.app.web.pages.trends.time_range import get_alarm_range, parse_bounds, parse_range
from plantmap.core import InputError
from tests.support.plant_fixtures import START, STEP, send_and_score
from tests.support.time_zones import server_in_berlin as server_in_berlin


@pytest.mark.parametrize("max_bins", [1200, 30])
def test_figures_show_a_spike_a_gap_and_a_missing_tag(workspace, unit, reactor_model, readings, monkeypatch, max_bins):
    monkeypatch.setattr(reader, "MAX_BINS", max_bins)
    rows, (tag, missing_tag, *_) = readings[:120].copy(), reactor_model.tags
    rows[30, 0] += 10 * rows[:, 0].std()
    rows[60:, 1] = np.nan
    send_and_score(workspace, unit, rows[:60])
    send_and_score(workspace, unit, rows[60:], 180)
    span = reader.read_span(workspace, unit, START, START + 240 * STEP - 1)
    marks = reader.read_marks(workspace, unit, span.start, span.end)
    traces = {trace.get("name"): trace for trace in build_tag_history(span, [tag], marks, reactor_model)["data"]}
    assert max(filter(None, traces["range"]["y"])) == pytest.approx(rows[30, 0])
    assert traces["actual"]["y"].count(None) == 2

    heat_map, tags = build_deviation_heat_map(span, show_peaks=True)
    cells = dict(zip(tags, np.array(heat_map["data"][0]["z"], dtype=float), strict=True))
    assert cells[tag][30] > 1 and len(cells[tag]) == COLUMN_COUNT
    assert np.isnan(cells[tag]).tolist() == [False] * 60 + [True] * 120 + [False] * 60
    assert np.isnan(cells[missing_tag][60:]).all()


def test_a_long_gap_neither_compresses_an_alarm_nor_is_drawn_as_a_line(workspace, unit, readings):
    for rows, first_row in ((readings[:115], 0), (readings[115:180], 10_000), (readings[180:], 20_000)):
        send_and_score(workspace, unit, rows, first_row)
    alarm = workspace.alarms.find(1)
    time_range = get_alarm_range(workspace, unit, alarm.id)
    assert (time_range.start, time_range.end) == (START + 10_000 * STEP, START + 10_064 * STEP)
    times, indices = read_alarm_index(workspace, unit, alarm)
    assert (times[0], times[-1]) == (time_range.start, START + 20_059 * STEP)
    values = plot_alarm_index(times, indices)["data"][0]["y"]
    assert [row for row, value in enumerate(values) if value is None] == [65]


def test_the_export_has_every_row_with_its_band(client, workspace, unit, readings):
    send_and_score(workspace, unit, readings)
    query = {"tag": "CA", "from": format_address_time(START + STEP), "to": format_address_time(START + 100 * STEP)}
    frame = pd.read_csv(io.BytesIO(client.get("/api/units/one/trends.csv", query_string=query).data))
    assert list(frame) == ["time", "version", "CA", "CA expected", "CA lower", "CA upper"]
    np.testing.assert_allclose(frame["CA"], readings[1:101, 0], rtol=1e-12)
    assert frame["CA"].between(frame["CA lower"], frame["CA upper"]).mean() > 0.95
    for invalid in ({"tag": "absent"}, {"from": "soon"}, {"from": query["to"], "to": query["from"]}):
        assert client.get("/api/units/one/trends.csv", query_string=invalid).status_code == 400


def test_a_date_alone_is_the_whole_local_day(server_in_berlin):
    start, end = parse_bounds("2024-10-27", "2024-10-27", (0, 0))
    assert (start, end + 1 - start) == (parse_time("2024-10-26T22:00Z"), 25 * HOUR)


@pytest.mark.parametrize(
    "parameters",
    [{"from": "2024-03-02", "to": "2024-03-01"}, {"to": "9999-12-31"}, {"span": "x"}, {"alarm": "7"}, {"alarm": "-"}],
)
def test_an_invalid_range_is_refused(workspace, unit, parameters):
    with pytest.raises(InputError):
        parse_range(workspace, unit, parameters)


@pytest.mark.parametrize("length", [6 * HOUR, 200 * DAY])
def test_the_axis_maps_back_across_daylight_saving_time(server_in_berlin, length):
    end = parse_time("2024-10-27T04:00Z")
    axis = SpanAxis(end - length, end)
    assert axis.to_coordinate(end) == "2024-10-27 05:00:00"
    assert [axis.to_micros(coordinate) for coordinate in axis.settings["range"]] == [end - length, end]


def test_one_step_of_the_timeline_reaches_the_adjacent_sample(app, workspace, unit, readings):
    send_and_score(workspace, unit, readings[:101])
    with app.test_request_context():
        times = [timeline.find_score_at_position(unit, position, START + 50 * STEP)["time"] for position in (499, 501)]
    assert times == [START + 49 * STEP, START + 51 * STEP]
