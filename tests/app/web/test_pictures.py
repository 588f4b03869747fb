import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from dash import Patch, no_update
from plotly.io.json import to_json_plotly

from plantmap.app.figures import isolation as figures
from plantmap.app.figures.fingerprints import build_fingerprint_chart
from plantmap.app.figures.modes import build_mode_points, extend_mode_intervals
from plantmap.app.figures.time_axis import RowNumberAxis
from plantmap.app.figures.trends import build_trends, extend_trends
from plantmap.app.plant.common.processes import call_in_process
from plantmap.app.plant.monitoring import explanations
from plantmap.app.plant.monitoring.explanations import (
    compute_reasoning,
    compute_signature,
    explain_sample,
    get_latest_explained_score,
)
from plantmap.app.web.pages.isolation import page as isolation
from plantmap.app.web.pages.live import controls, mode_bar, why
from plantmap.core import explain, read_history
from plantmap.core.diagnosis.fingerprints import compute_fingerprints
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import START, STEP, send_and_score
from tests.support.simulated_plants import train_with_som


@pytest.fixture(autouse=True)
def request_context(app):
    with app.test_request_context(environ_base={"REMOTE_ADDR": "127.0.0.1"}):
        yield


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(explanations, "monotonic", lambda: now[0])
    return now


def apply_patch(patch, figure):
    for step in patch.to_plotly_json()["operations"]:
        *path, last = step["location"]
        parent = figure
        for key in path:
            parent = parent[key]
        parent[last] = (
            [*parent[last], step["params"]["value"]] if step["operation"] == "Append" else step["params"]["value"]
        )


@pytest.mark.parametrize("jitter", [0, 50])
def test_extended_trends_equal_fresh_ones(reactor_model, readings, jitter):
    history = Reactor.to_history(readings)
    history = replace(history, times=history.times + pd.to_timedelta(np.arange(240) % 3 * jitter, "ms"))

    def explain_row(row, tags):
        return explain(reactor_model, history[:row], {"state": "unknown", "suspects": tags})

    figure, trend_state = build_trends(explain_row(40, "TCF|T"), 5)
    for row, tags in ((43, "TCF|T"), (50, "TCF|QC"), (51, "TCF|QC")):
        apply_patch(extend_trends(explain_row(row, tags), 5, trend_state), figure := json.loads(json.dumps(figure)))
    assert figure == build_trends(explain_row(51, "TCF|QC"), 5)[0]
    _, three = build_trends(explain_row(40, "TCF|T|QC"), 5)
    extend_trends(explain_row(41, "TCF|QC|h"), 5, three)
    assert three.tags == ["TCF", "h", "QC"]
    assert extend_trends(explain_row(52, "TCF"), 5, trend_state) is None
    assert extend_trends(explain_row(240, "TCF|QC"), 5, trend_state) is None


def test_following_sends_little_and_nothing_is_redrawn(workspace, unit, readings, clock):
    send_and_score(workspace, unit, readings[:100])
    sent = {}
    first = why.refresh_why(0, None, None, "one", sent)
    assert why.refresh_why(1, None, None, "one", sent) is no_update
    send_and_score(workspace, unit, readings[100:103], 100)
    clock[0] += explanations.HEALTHY_SECONDS + 1
    patch = why.refresh_why(2, None, None, "one", sent)[4]
    assert isinstance(patch, Patch)
    assert len(to_json_plotly(patch)) < len(to_json_plotly(first[4])) / 4


def test_clients_share_a_sample_until_the_state_changes(workspace, unit, readings, clock):
    send_and_score(workspace, unit, readings[:100])
    shared = get_latest_explained_score(workspace, unit)
    with ThreadPoolExecutor(4) as executor:
        assert len(set(executor.map(lambda _: explain_sample(workspace, unit, shared["time"]), range(4)))) == 1
    send_and_score(workspace, unit, readings[100:102], 100)
    assert get_latest_explained_score(workspace, unit) is shared
    send_and_score(workspace, unit, readings[102:200], 102)
    assert get_latest_explained_score(workspace, unit)["state"] == "coolant too warm"


@pytest.mark.parametrize("fault", [None, *Reactor.faults])
def test_the_reasoning_never_contradicts_the_banner(reactor_model, fault):
    history = Reactor.record(200, 5, fault, fault_from=60)
    for row in range(50, 200, 25):
        explanation = explain(reactor_model, history[:row])
        reasoning, suspects = compute_reasoning(reactor_model, explanation), [each.tag for each in explanation.suspects]
        assert sorted(reasoning.faulty + reasoning.uncertain + reasoning.normal + reasoning.missing) == sorted(
            reactor_model.monitored
        )
        assert set(reasoning.faulty) <= set(suspects)
        if explanation.state == "normal":
            assert not reasoning.faulty + reasoning.uncertain
        else:
            assert not [tag for tag in reasoning.normal if f" {tag} (" in f" {explanation.sentence}"]


@pytest.mark.slow
def test_figures_of_200_tags_are_truncated_and_escaped():
    random, tags = np.random.default_rng(0), [f"<b>TI-{number}" for number in range(200)]
    values = random.normal(size=(720, 8)) @ random.normal(size=(8, 200)) + 0.2 * random.normal(size=(720, 200))
    values[600:660, 7] += 10
    values[700:, 123] += 10
    frame = pd.DataFrame(values, columns=tags)
    model = train_with_som(read_history(frame[:660].assign(label=["normal"] * 600 + ["<i>hot"] * 60)))
    explanation = explain(model, read_history(frame[660:]))
    reasoning, signature = (
        compute_reasoning(model, explanation),
        compute_signature(model, explanation, "leave-one-out", call_in_process),
    )
    blocks = figures.select_blocks(reasoning)
    for figure, tag in (
        (
            figures.build_block_chart(reasoning, blocks, figures.select_tags(reasoning, blocks, model.monitored)),
            "▲ &lt;b&gt;TI-123",
        ),
        (figures.build_signature_matrix(signature, signature.likeliest), "▲ &lt;b&gt;TI-123"),
        (build_fingerprint_chart(compute_fingerprints(model), slice(isolation.TAGS_PER_PAGE)), "&lt;b&gt;TI-7"),
    ):
        columns, rows = (figure["layout"][axis]["ticktext"] for axis in ("xaxis", "yaxis"))
        assert len(columns) <= 30 and len(rows) <= 18
        assert any(tag in column for column in columns)
        assert "<b>TI" not in json.dumps(figure) and "<i>" not in json.dumps(figure)


def refresh_isolation(search, sent=None):
    return isolation.refresh_isolation(0, "leave-one-out", search, "one", {} if sent is None else sent)


def test_isolation_shows_the_time_in_its_url(workspace, unit, readings):
    rows = readings.copy()
    rows[230:] = np.nan
    send_and_score(workspace, unit, rows)
    sent, search = {}, f"?time={START + 200 * STEP}"
    assert "to TCF." in to_json_plotly(refresh_isolation(search, sent))
    assert refresh_isolation(search, sent) is no_update
    assert "not judged" in to_json_plotly(refresh_isolation(f"?time={START + 235 * STEP}"))
    assert "not the present state" in to_json_plotly(refresh_isolation(""))


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ("", "No sample has been scored"),
        ("?time=5", "no scored sample at that time"),
        ("?time=noon", "must be integers"),
        ("?example=99999&version=1", "no training point 99999"),
        ("?example=1&version=7", "no version 7"),
    ],
)
def test_isolation_reports_an_invalid_url(unit, search, message):
    assert message in to_json_plotly(refresh_isolation(search))


def test_a_viewer_is_told_why_there_are_no_controls(unit, monkeypatch):
    monkeypatch.setattr("plantmap.app.web.auth.access.has_role", lambda role: role == "viewer")
    assert "Only an engineer" in to_json_plotly(mode_bar.layout())
    panel = to_json_plotly(controls.layout(replace(unit, source="demo", config={"simulator": "reactor"})))
    assert "only an operator" in panel and "Dropdown" not in panel


def test_the_mode_ribbon_is_the_same_however_the_samples_arrive():
    scores = [{"time": START + row * STEP, "mode": mode} for row, mode in enumerate("aaabbbbbaacc")]
    mode_intervals = []
    for last in range(len(scores)):
        window = scores[max(0, last - 4) : last + 1]
        shown = window[0]["time"], window[-1]["time"]
        mode_intervals = extend_mode_intervals(mode_intervals, window[-1:], shown[0])
        assert build_mode_points(mode_intervals, shown, RowNumberAxis()) == build_mode_points(
            extend_mode_intervals([], window, shown[0]), shown, RowNumberAxis()
        )
    assert build_mode_points(mode_intervals, shown, RowNumberAxis())[1]["text"] == ["", "b", "a", "c"]
