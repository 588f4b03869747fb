import itertools
import json
import os
import random
import re
import time
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from plantmap.app.plant.common.clock import to_utc_datetime
from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.sources.base import Feed
from plantmap.app.plant.sources.messages import json_formats
from plantmap.app.plant.sources.push import PushSource
from plantmap.app.plant.sources.rows import assembly
from plantmap.app.plant.sources.setup import set_paused
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import START, STEP, add_unit

URL = "/api/units/one/samples"


@pytest.fixture
def unit(workspace, reactor_model):
    return add_unit(workspace, "one", reactor_model, "http")


def format_time(row):
    return to_utc_datetime(START + round(row * STEP)).isoformat()


def build_samples(readings, rows):
    return [
        {"time": format_time(row), "values": dict(zip(Reactor.tags, readings[row].tolist(), strict=True))}
        for row in rows
    ]


def read_rows(workspace, unit):
    return workspace.samples.read_after(unit, EARLIEST, 10_000, Reactor.tags)


def test_history_with_a_gap_and_repeats_is_scored_as_offline(client, workspace, unit, readings, reactor_model):
    rows = [*range(100), *range(140, 240)]
    sent = build_samples(readings, rows)
    sent[50]["values"]["T"] = None
    for start in range(0, 200, 25):
        assert client.post(URL, json=sent[start : start + 25][::-1]).json["accepted"] == 25
        assert client.post(URL, json=sent[start : start + 25]).json["repeated"] == 25
    Scorer(workspace).score_round()
    live = pd.DataFrame(client.get(URL).json)
    offline = reactor_model.score(pd.DataFrame([{"time": each["time"], **each["values"]} for each in sent]))
    assert live["time"].tolist() == [format_time(row) for row in rows]
    for column in ("state", "bad_tags"):
        assert live[column].tolist() == offline[column].tolist()
    np.testing.assert_allclose(live["index"], offline["index"], rtol=1e-6)


def test_samples_that_get_no_row_are_counted_and_kept(client, workspace, unit, readings):
    client.post(URL, json=build_samples(readings, [0, 2]))
    strays = [
        {"time": format_time(1), "values": {"T": 1, "x": 2}},
        {"time": "2099-01-01T00:00:00+00:00", "values": {"T": None}},
    ]
    receipt = client.post(URL, json=strays + build_samples(readings, [3])).json
    assert receipt == {"accepted": 1, "repeated": 0, "late": 1, "ahead": 1, "rows": 1, "unknown_tags": ["x"]}
    kept = {each["reason"]: each["values"] for each in client.get("/api/units/one/set-aside").json}
    assert kept == {"late": {"T": 1}, "ahead": {"T": None}}


def test_a_full_disk_is_a_clear_refusal_and_is_recovered_from(app, client, workspace, unit, readings):
    workspace.database.fetch_all(
        "PRAGMA max_page_count = 1"
    )  # SQLite then reports a full disk when it needs another page
    response = client.post(URL, json=build_samples(readings, range(240)))
    assert (response.status_code, len(read_rows(workspace, unit))) == (507, 0)
    assert "disk is full" in response.json["error"]
    assert "disk is full" in app.config["PLANT"].source_supervisor.problems["one"]
    workspace.database.fetch_all("PRAGMA max_page_count = 100000")
    assert client.post(URL, json=build_samples(readings, range(240))).json["rows"] == 240
    assert not app.config["PLANT"].source_supervisor.problems


def test_a_unit_that_cannot_take_samples_says_why(client, workspace, unit, readings, reactor_model):
    add_unit(workspace, "demo", reactor_model, "demo", {"simulator": "reactor"})
    set_paused(workspace, unit, True, "a test")
    for name, status, words in (("one", 409, "paused"), ("demo", 409, "over HTTP"), ("two", 404, "no unit")):
        response = client.post(f"/api/units/{name}/samples", json=build_samples(readings, [0]))
        assert (response.status_code, words in response.json["error"]) == (status, True)


def test_a_body_past_the_limits_is_refused(client, unit):
    assert client.post(URL, json=[0] * (json_formats.MAX_SAMPLES + 1)).json["error"].startswith("There are 100,001")
    too_big = b" " * (json_formats.MAX_BYTES + 1)
    assert client.post(URL, data=too_big, content_type="application/json").status_code == 413
    assert client.post(URL, data="[]").status_code == 415
    assert client.post(URL, data="[" * 100_000, content_type="application/json").status_code == 400
    assert client.post(URL, json=[]).status_code == 200


@pytest.mark.parametrize("values", [{"T": 1}, dict.fromkeys(Reactor.tags, 1)], ids=["aligned", "a row each"])
def test_too_many_cells_are_refused_before_they_are_made(client, workspace, unit, monkeypatch, values):
    monkeypatch.setattr(assembly, "MAX_CELLS", 100)
    answer = client.post(URL, json=[{"time": format_time(2 * row), "values": values} for row in range(20)])
    assert (answer.status_code, len(read_rows(workspace, unit))) == (400, 0)


INVALID_VALUES = [
    None,
    True,
    0,
    -1.5,
    10**400,
    float("nan"),
    float("inf"),
    "",
    "Bad",
    "1.5",
    "\ud800",
    "\0",
    [],
    [1],
    {},
    {"T": 1},
]
INVALID_TIMES = ["0001-01-01", "9999-12-31T23:59:59-23:00", "1900-01-02T00:00Z", "9000-01-01", "2024-02-30", "20221114"]


@pytest.mark.parametrize("seed", range(4))
def test_any_body_is_stored_correctly_or_refused_whole(client, workspace, unit, readings, seed):
    generator, statuses, expected = random.Random(seed), set(), []
    for first in range(0, 240, 3):
        body = build_samples(readings, range(first, first + 3))
        damaged, invalid = generator.choice(body), generator.choice(INVALID_VALUES)
        match damage := generator.randrange(8):
            case 0:
                damaged["time"] = generator.choice(INVALID_VALUES + INVALID_TIMES * 3)
            case 1:
                damaged["values"] = invalid
            case 2:
                damaged["values"][generator.choice(["T", "\ud800", ""])] = invalid
            case 3:
                body.insert(generator.randrange(4), invalid)
            case 4:
                del damaged[generator.choice(["time", "values"])]
        text, is_cut = json.dumps(body), generator.random() < 0.1
        text = text[: generator.randrange(len(text))] if is_cut else text
        before = len(read_rows(workspace, unit))
        response = client.post(URL, data=text, content_type="application/json")
        statuses.add(response.status_code)
        assert len(read_rows(workspace, unit)) - before == response.json.get("rows", 0)
        if is_cut or damage >= 3:
            assert response.status_code == (400 if is_cut or damage < 5 else 200)
        if response.status_code == 200:
            expected += [first + row for row, sample in enumerate(body) if sample is not damaged or damage > 4]
        else:
            assert response.json["error"].endswith(".")
    assert statuses == {200, 400}

    client.post(URL, json=[build_samples(readings, [0])[0] | {"time": format_time(240)}])
    rows = read_rows(workspace, unit)
    assert rows.microseconds[-1] == START + 240 * STEP
    expected_rows = workspace.samples.read_at(unit, START + STEP * np.array(expected), Reactor.tags)
    np.testing.assert_array_equal(expected_rows.values, readings[expected])
    number = (rows.microseconds[:-1] - START) // STEP
    own = rows.values[:-1][number >= 0, 0]  # a row's CA is its own, or held from an earlier one
    assert all(
        value != value or value in readings[: row + 1, 0] for row, value in zip(number[number >= 0], own, strict=True)
    )
    Scorer(workspace).score_round()
    assert len(client.get(URL).json) == len(rows)
    for text in [*INVALID_TIMES, *map(ascii, INVALID_VALUES)]:
        for key in ("from", "to", "limit"):
            for path in (URL, "/api/units/one/set-aside", "/api/units/one/alarms"):
                answer = client.get(path, query_string={key: text})
                assert isinstance(answer.json, list) if answer.status_code == 200 else answer.status_code == 400


def test_a_small_request_cannot_produce_millions_of_rows(client, workspace, unit):
    answer = client.post(URL, json=[{"time": format_time(row), "values": {"T": 1}} for row in range(0, 2_000_000, 900)])
    assert (answer.status_code, len(read_rows(workspace, unit))) == (400, 0)
    assert "the limit is 20,000 more rows than samples" in answer.json["error"]


def test_a_receipt_counts_every_sample_once(client, unit, readings):
    body = build_samples(readings, [0, 0, 1, 2])
    body += [{"time": format_time(2), "values": {"T": -1}}, {"time": format_time(3), "values": {"x": 1}}]
    receipt = client.post(URL, json=body).json
    assert receipt == {"accepted": 4, "repeated": 1, "late": 1, "ahead": 0, "rows": 3, "unknown_tags": ["x"]}


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="The time zone cannot be changed here.")
@pytest.mark.parametrize(("batch_size", "order"), [(1080, 1), (1080, -1), (50, 1)])
def test_local_times_in_the_repeated_hour_all_get_their_rows(client, workspace, unit, request, batch_size, order):
    request.addfinalizer(time.tzset)
    times = pd.date_range("2024-10-26 23:30Z", periods=1080, freq="10s")
    body = [
        {"time": local_time.isoformat(), "values": dict.fromkeys(Reactor.tags, index)}
        for index, local_time in enumerate(times.tz_convert("Europe/Berlin").tz_localize(None))
    ]
    with mock.patch.dict(os.environ, TZ="Europe/Berlin"):
        time.tzset()
        for batch in itertools.batched(body[::order], batch_size, strict=False):
            assert client.post(URL, json=batch).json["accepted"] == len(batch)
            assert client.post(URL, json=batch).json["repeated"] == len(batch)
    rows = read_rows(workspace, unit)
    assert (rows.times.tolist(), rows.values[:, 0].tolist()) == (times.tolist(), list(range(1080)))


def test_a_gateway_can_post_its_own_format(client, workspace, unit, readings):
    values = zip(Reactor.tags, readings[0].tolist(), strict=True)
    items = [{"id": f"Channel1.R2.{tag}", "v": value, "q": True, "t": START // 1000} for tag, value in values]
    assert client.post(URL, json={"timestamp": START // 1000, "values": items}).json["rows"] == 1
    np.testing.assert_array_equal(read_rows(workspace, unit).values, readings[:1])


def test_a_lagging_second_sender_is_awaited_and_reported(client, workspace, unit, readings, reactor_model):
    lag_rows, samples = 30, build_samples(readings, range(120))
    for row in range(120 + lag_rows):
        for index, tags in ((row, Reactor.tags[:6]), (row - lag_rows, Reactor.tags[6:])):
            if 0 <= index < 120:
                client.post(
                    URL, json=[samples[index] | {"values": {tag: samples[index]["values"][tag] for tag in tags}}]
                )
    rows = read_rows(workspace, unit).values
    np.testing.assert_array_equal(rows[lag_rows:], readings[lag_rows:120])
    assert ((rows == readings[:120]) | np.isnan(rows)).all()
    Feed(workspace, unit).close_due_rows()
    (notice,) = PushSource().list_notices(workspace.units.get("one"))
    assert re.match(r"Up to \d\d s late, so rows wait: CAF", notice)
    assert PushSource().get_stale_timeout(workspace.units.get("one"), reactor_model) > lag_rows * reactor_model.period


def test_a_name_conflict_refuses_only_its_own_request(client, unit):
    def post_items(row, names):
        items = [{"id": name, "v": 1.0, "t": (START + row * STEP) // 1000} for name in names]
        return client.post(URL, json={"values": items})

    assert post_items(0, ["a.CA"]).status_code == 200
    for _ in range(2):
        assert "both as a.CA and as b.CA" in post_items(1, ["a.CA", "b.CA"]).json["error"]
    assert [post_items(2, ["b.CA"]).json["accepted"], post_items(3, ["a.CA"]).json["accepted"]] == [1, 1]
