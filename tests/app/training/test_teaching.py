"""Backtests, annotations and similar alarms, on a reactor that has had three faults."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from plantmap.app.plant.monitoring.explanations import explain_sample
from plantmap.app.plant.runtime.demos import BUNDLED_DATA_DIRECTORY, add_demo
from plantmap.app.plant.training import jobs, teaching
from plantmap.app.plant.training.activation import activate_version
from plantmap.app.plant.training.backtest_comparison import compare_backtests
from plantmap.app.plant.training.backtesting import backtest_samples, backtest_upload
from plantmap.app.plant.training.similar_alarms import find_similar_alarms
from plantmap.app.plant.training.training_data import build_simulator_entry, get_annotation_ids
from plantmap.app.web.pages.models.backtest_view import format_verdict
from plantmap.core import InputError
from plantmap.core.evaluation.backtest import run_backtest
from plantmap.core.evaluation.failures import BacktestAlarm
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import START, STEP, add_version, read_stored_scores, send_and_score

EPISODES = {100: "feed meter low", 600: "coolant too warm", 1100: "feed meter low"}


def get_timestamp(row):
    return START + STEP * row


def check_progress(stage, share):
    assert 0 <= share <= 1


@pytest.fixture
def unit(workspace, reactor_model):
    unit = workspace.units.add("one")
    file = workspace.versions.write_file(reactor_model)
    workspace.units.set_version(
        unit, workspace.versions.add(unit, file, "a test", [build_simulator_entry("reactor")]).number
    )
    reactor = Reactor(5)
    blocks = [reactor.advance(100)]
    for fault in EPISODES.values():
        reactor.inject(fault)
        blocks.append(reactor.advance(200))
        reactor.clear()
        blocks.append(reactor.advance(300))
    send_and_score(workspace, unit := workspace.units.get("one"), np.concatenate(blocks))
    return unit


def test_a_backtest_raises_the_alarms_that_were_raised_live(workspace, unit, reactor_model):
    tested = backtest_samples(workspace, unit, reactor_model, check_progress).tested.alarms
    live = workspace.alarms.list_history(unit)[::-1]
    assert len(live) >= len(EPISODES)
    assert [(get_timestamp(each.raised), get_timestamp(each.stop)) for each in tested] == [
        (one.raised, one.cleared) for one in live
    ]
    assert "coolant too warm" in [each.state for each in tested]


def test_a_backtest_on_a_labelled_file_counts_its_faults(workspace, unit, reactor_model, add_file):
    upload = add_file("history.csv", (BUNDLED_DATA_DIRECTORY / "reactor-history.csv").read_text(encoding="utf-8"))
    assert [
        each.missed for each in backtest_upload(workspace, unit, reactor_model, upload, check_progress).failures
    ] == [False] * 3
    with pytest.raises(InputError, match="another unit"):
        backtest_upload(workspace, unit, reactor_model, add_file("other.csv", "a,b\n1,2\n3,4\n"), check_progress)


def test_withdrawing_an_annotation_deletes_its_history(workspace, unit):
    first, second = (
        teaching.propose_annotation(
            workspace, unit, (get_timestamp(row), get_timestamp(row + 50)), "fault", "meter", "", "someone"
        )
        for row in (110, 1110)
    )
    teaching.withdraw_annotation(workspace, first)
    assert [directory.name for directory in workspace.uploads.directory.iterdir()] == [second.history_key]


def test_an_episode_spans_onset_to_recovery(workspace, unit):
    first, last = teaching.find_episode(workspace, unit, get_timestamp(200))
    assert get_timestamp(90) <= first <= get_timestamp(120) and get_timestamp(299) <= last < get_timestamp(600)


def test_the_most_similar_episode_is_the_same_fault_with_its_notes(workspace, unit, reactor_model):
    teaching.propose_annotation(
        workspace, unit, (get_timestamp(110), get_timestamp(290)), "fault", "drain open", "", "an operator"
    )
    recent = explain_sample(workspace, unit, get_timestamp(1200)).recent_z
    (similar,) = find_similar_alarms(workspace, unit, reactor_model, get_timestamp(1200), recent)
    assert similar.alarm.began < get_timestamp(200) and similar.notes == ["an operator named it “drain open”."]


def test_invalid_annotations_are_refused(workspace, unit):
    teaching.propose_annotation(
        workspace, unit, (get_timestamp(110), get_timestamp(290)), "fault", "drain open", "", "someone"
    )
    for span, kind, name, cause in (
        ((700, 704), "fault", "brief", "at least 10"),
        ((9000, 9100), "fault", "later", "no stored samples"),
        ((200, 400), "fault", "other", "already named"),
        ((700, 790), "mode", "Fouling", "already a fault"),
    ):
        with pytest.raises(InputError, match=cause):
            teaching.propose_annotation(
                workspace, unit, (get_timestamp(span[0]), get_timestamp(span[1])), kind, name, "", "someone"
            )
    assert len(workspace.annotations.list_for_unit(unit)) == 1


def test_a_model_without_training_data_cannot_be_retrained(workspace, unit, reactor_model):
    workspace.units.set_version(unit, add_version(workspace, unit, reactor_model).number)
    with pytest.raises(InputError, match="cannot be taught"):
        teaching.queue_retraining(workspace, workspace.units.get("one"), "someone")


@pytest.mark.slow
def test_calling_a_fault_normal_shows_what_would_be_missed_and_activates_nothing(workspace, unit):
    teaching.propose_annotation(
        workspace, unit, (get_timestamp(610), get_timestamp(790)), "fault", "only proposed", "", "an operator"
    )
    span = get_timestamp(100), get_timestamp(299)
    annotation = teaching.propose_annotation(workspace, unit, span, "mode", "wet", "", "someone")
    workspace.database.write(
        "DELETE FROM samples WHERE time < ?", get_timestamp(550)
    )  # the annotation has its own copy
    job = teaching.teach_annotation(workspace, unit, annotation, "someone")
    jobs.run_job(workspace.directory, job.id)
    assert workspace.jobs.get(job.id).status == "done", workspace.jobs.get(job.id).stage
    model = workspace.versions.load_model(unit, 2)
    assert "wet" in model.class_names and "only proposed" not in model.states
    (backtest,) = workspace.backtests.list_for_version(unit, 2)
    assert backtest.result.missed_alarms
    assert workspace.units.get("one").version == 1
    assert [each.status for each in workspace.annotations.list_for_unit(unit)] == ["proposed", "accepted"]


def test_a_cancelled_teaching_is_left_out_of_later_trainings(workspace, unit):
    span = get_timestamp(110), get_timestamp(290)
    annotation = teaching.propose_annotation(workspace, unit, span, "mode", "a mistake", "", "someone")
    job = teaching.teach_annotation(workspace, unit, annotation, "someone")
    assert get_annotation_ids(job.request.data) == {annotation.id}
    workspace.jobs.stop(job.id)
    assert get_annotation_ids(teaching.queue_retraining(workspace, unit, "someone").request.data) == set()


def test_an_alarm_within_a_taught_episode_is_reported_apart_from_missed_alarms(reactor_model, readings):
    history = Reactor.to_history(readings)
    tested = replace(run_backtest(reactor_model, history), alarms=[], times=pd.to_datetime(np.arange(240), unit="us"))
    rows = [(10, 30), (50, 200), (60, 70), (150, 220)]
    alarms = [BacktestAlarm("process", f"from {began}", "high", "Q", began, began, stop, False) for began, stop in rows]
    result = compare_backtests("samples", {None: tested, 1: replace(tested, alarms=alarms)}, 1, [(100, 140)])
    assert [each.state for each in result.missed_alarms] == ["from 10"]
    assert [each.state for each in result.episode_alarms] == ["from 60", "from 150"]
    verdict, is_warning = format_verdict(result.model_copy(update={"missed_alarms": []}))
    assert "2 more alarms during that episode" in verdict and not is_warning


@pytest.mark.slow
def test_a_throughput_that_is_taught_as_normal_stops_only_its_own_alarms(workspace):
    add_demo(workspace, "reactor")
    unit, reactor = workspace.units.get("reactor"), Reactor(1)
    blocks = [reactor.advance(200)]
    reactor.inject("leak")
    blocks.append(reactor.advance(300))
    reactor.clear()
    blocks.append(reactor.advance(500))
    reactor.set_mode("high throughput")
    send_and_score(workspace, unit, np.concatenate([*blocks, reactor.advance(900)]))
    span = teaching.find_steady_span(workspace, unit, *teaching.find_episode(workspace, unit, get_timestamp(1899)))
    annotation = teaching.propose_annotation(workspace, unit, span, "mode", "high throughput", "", "someone")
    send_and_score(workspace, unit, reactor.advance(500), 1900)  # the episode continues during the training
    jobs.run_job(workspace.directory, teaching.teach_annotation(workspace, unit, annotation, "someone").id)

    verdict, is_warning = format_verdict(workspace.backtests.list_for_version(unit, 2)[0].result)
    assert re.search(r"in alarm for [1-4]?\d% of its time, against 100% before", verdict) and not is_warning, verdict
    activate_version(workspace, unit, 2)
    send_and_score(workspace, workspace.units.get("reactor"), reactor.advance(200), 2400)
    scores = read_stored_scores(workspace, unit)[-50:]
    assert (scores["state"] == "normal").all() and scores["mode"].str.contains("high throughput").all()
