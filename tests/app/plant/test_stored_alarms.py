import time
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pytest

from plantmap.app.plant.alarms import connections, responses
from plantmap.app.plant.alarms.connections import ConnectionMonitor
from plantmap.app.plant.alarms.rates import compute_alarm_rates
from plantmap.app.plant.alarms.responses import expire_shelves
from plantmap.app.plant.common.error_registry import ErrorRegistry
from plantmap.app.plant.monitoring import scoring
from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.runtime.status import get_status
from plantmap.app.plant.sources.rows.ingestion import ReadingBatch, ingest_batch
from plantmap.app.plant.sources.rows.readings import convert_table_to_readings
from plantmap.app.plant.storage.alarms import AlarmCounts
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.alarms import AlarmRules, alarm_episodes
from plantmap.core.common.errors import InputError
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import START, STEP, add_unit, send_and_score, store_alarm_event, store_samples


def list_changes(workspace, alarm):
    return [entry["change"] for entry in workspace.journal.list_for_alarm(alarm.id)]


def test_alarms_match_offline_scoring_across_restarts(workspace, unit, reactor_model, readings):
    rows = np.concatenate([readings, readings[:120], readings[120:150]])
    rows[60:90, 0] = rows[180:200] = np.nan
    for start in range(0, len(rows), 31):
        send_and_score(Workspace(workspace.directory), unit, rows[start : start + 31], start)
    offline = alarm_episodes(reactor_model.score(Reactor.to_history(rows)))
    stored = workspace.alarms.list_history(unit)[::-1]
    assert [alarm.kind for alarm in stored] == ["sensor", "process", "connection", "process"]
    assert [(alarm.state, "|".join(alarm.tags), (alarm.raised - START) // STEP) for alarm in stored] == list(
        zip(offline["state"], offline["tags"], offline["raised"], strict=True)
    )


def test_an_alarm_is_stored_with_its_scores_or_not_at_all(workspace, unit, reactor_model, readings, monkeypatch):
    def fail_for_one(_, block):
        if block.unit.name == "one":
            raise OSError("write failed")

    other = add_unit(workspace, "other", reactor_model)
    for each in (unit, other):
        store_samples(workspace, each, readings)
    with monkeypatch.context() as patch:
        patch.setattr(scoring, "AFTER_SCORING", [*scoring.AFTER_SCORING, fail_for_one])
        assert Scorer(workspace).score_round() == len(readings)
    assert [alarm.unit_name for alarm in workspace.alarms.list_open()] == ["other"]
    Scorer(workspace).score_round()
    assert sorted(alarm.unit_name for alarm in workspace.alarms.list_open()) == ["one", "other"]


def test_the_status_is_stable_while_row_states_fluctuate(workspace, unit, readings):
    send_and_score(workspace, unit, readings[:120])
    plant, seen = Plant(workspace), []
    for row in range(120, 240):
        store_samples(workspace, unit, readings[row : row + 1], row)
        plant.scorer.score_round()
        seen.append(get_status(plant, unit).state_interval)
    assert len({interval.first for interval in seen if interval.kind != "normal"}) == 1
    assert {interval.state for interval in seen[30:]} == {"coolant too warm"}


def test_an_alarm_is_open_until_it_has_cleared_and_is_acknowledged_once(workspace, unit):
    alarm = store_alarm_event(workspace, unit, "raised")
    store_alarm_event(workspace, unit, "cleared")
    assert workspace.alarms.count_by_unit() == {unit.id: AlarmCounts(1, 1, 2)}
    assert responses.acknowledge_alarm(workspace, alarm.id, "first")
    assert not responses.acknowledge_alarm(workspace, alarm.id, "second")
    assert workspace.alarms.list_open() == []
    assert workspace.alarms.get(alarm.id).acknowledged_by == "first"
    assert list_changes(workspace, alarm) == ["raised", "cleared", "acknowledged"]


def test_only_a_higher_priority_resets_the_acknowledgement(workspace, unit):
    responses.acknowledge_alarm(
        workspace, store_alarm_event(workspace, unit, "raised", "unknown", priority="low").id, "someone"
    )
    seen = store_alarm_event(workspace, unit, "updated", "fouling", priority="low")
    assert not seen.needs_attention
    current = store_alarm_event(workspace, unit, "updated", "leak")
    assert current.needs_attention
    assert not responses.acknowledge_alarm(workspace, seen.id, "someone", seen.revision)
    assert responses.acknowledge_alarm(workspace, seen.id, "someone", current.revision)


def test_a_shelf_covers_recurrences_but_no_other_fault_and_ends_on_time(workspace, unit):
    first = store_alarm_event(workspace, unit, "raised")
    responses.shelve_alarm(workspace, first.id, "someone", time.time() + 3600)
    store_alarm_event(workspace, unit, "cleared")
    assert workspace.alarms.list_open() == []
    assert store_alarm_event(workspace, unit, "raised", "fouling").needs_attention
    store_alarm_event(workspace, unit, "cleared", "fouling")
    again = store_alarm_event(workspace, unit, "raised")
    assert not again.needs_attention

    workspace.database.write("UPDATE shelves SET until = ?", time.time() - 1)
    assert workspace.alarms.get(again.id).needs_attention
    expire_shelves(workspace)
    expire_shelves(workspace)
    assert list_changes(workspace, again) == ["raised", "unshelved"]


def test_invalid_shelves_and_comments_are_refused(workspace, unit):
    alarm = store_alarm_event(workspace, unit, "raised")
    for until in (time.time() - 1, time.time() + 40 * 86400):
        with pytest.raises(InputError, match="next 31 days"):
            responses.shelve_alarm(workspace, alarm.id, "someone", until)
    for text in (" ", "x" * 2001):
        with pytest.raises(InputError, match="comment"):
            responses.add_comment(workspace, alarm.id, "someone", text)
    assert list_changes(workspace, alarm) == ["raised"]


def test_silence_is_one_alarm_unless_the_unit_is_paused(workspace, reactor_model, readings, monkeypatch):
    units = [add_unit(workspace, name, reactor_model, "http") for name in ("silent", "paused")]
    for unit in units:
        send_and_score(workspace, unit, readings[:20])
    workspace.units.set_paused(units[1], True)
    workspace.database.write("UPDATE samples SET arrived = arrived - 3600")
    monitor = ConnectionMonitor(workspace, ErrorRegistry())
    monitor.check_connections()
    assert workspace.alarms.list_open() == []  # the server has only just started

    later = time.monotonic() + 3600
    with monkeypatch.context() as patch:
        patch.setattr(connections.time, "monotonic", lambda: later)
        monitor.check_connections()
        monitor.check_connections()
    (alarm,) = workspace.alarms.list_open()
    assert (alarm.unit_name, alarm.kind) == ("silent", "connection")
    assert get_status(Plant(workspace), replace(units[1], paused=True)).outage.title == "Paused"
    send_and_score(workspace, units[0], readings[20:30], 20)
    assert list_changes(workspace, alarm) == ["raised", "cleared"]


def test_a_failed_source_is_an_alarm_without_waiting_for_silence(workspace, reactor_model, readings, monkeypatch):
    monkeypatch.setattr(connections, "GRACE_SECONDS", 0)
    send_and_score(workspace, add_unit(workspace, "cut off", reactor_model, "http"), readings[:20])
    ConnectionMonitor(workspace, ErrorRegistry({"cut off": "The cable is out."})).check_connections()
    assert [alarm.kind for alarm in workspace.alarms.list_open()] == ["connection"]


def test_a_silent_unit_with_a_damaged_model_is_an_alarm(workspace, reactor_model, readings, monkeypatch):
    monkeypatch.setattr(connections, "GRACE_SECONDS", 0)
    send_and_score(workspace, unit := add_unit(workspace, "damaged", reactor_model, "http"), readings[:20])
    (workspace.directory / "models" / "damaged").write_bytes(b"not a model")
    workspace.database.write("UPDATE versions SET file = 'damaged'")
    workspace.versions.evict_cached_model(unit)
    monitor = ConnectionMonitor(workspace, ErrorRegistry())
    for _ in range(2):  # silence counts from the first check
        monitor.check_connections()
    assert [alarm.kind for alarm in workspace.alarms.list_open()] == ["connection"]


def test_units_that_lose_their_data_together_share_one_alarm(workspace, reactor_model, readings, monkeypatch):
    monkeypatch.setattr(connections, "GRACE_SECONDS", 0)
    units = {name: add_unit(workspace, name, reactor_model, "http") for name in ("a", "b", "c", "urgent", "later")}
    for unit in units.values():
        send_and_score(workspace, unit, readings[:5])
    workspace.alarm_settings.set_rules(units["urgent"], AlarmRules(priorities={"no data": "high"}))
    source_errors = ErrorRegistry()

    def fail_sources_and_list_alarms(*names):
        source_errors.update(dict.fromkeys(names, "The broker is gone."))
        monitor.check_connections()
        monitor.check_connections()
        return {alarm.unit_name: alarm.tags for alarm in workspace.alarms.list_connection_alarms()}

    monitor = ConnectionMonitor(workspace, source_errors)
    assert fail_sources_and_list_alarms("a", "b") == {"a": ("b",)}
    assert fail_sources_and_list_alarms("c", "urgent") == {"a": ("b", "c"), "urgent": ()}
    (shared,) = workspace.alarms.list_open(units["c"])
    assert workspace.alarms.count_by_unit(with_shared=True)[units["c"].id].unacknowledged == 1
    assert sum(counts.open for counts in workspace.alarms.count_by_unit().values()) == 2
    monkeypatch.setattr(connections, "GROUPING_WINDOW_SECONDS", 0)
    assert fail_sources_and_list_alarms("later") == {"a": ("b", "c"), "urgent": (), "later": ()}
    monitor = ConnectionMonitor(workspace, source_errors)  # a restart
    assert len(fail_sources_and_list_alarms()) == 3

    send_and_score(workspace, units["a"], readings[5:10], 5)
    source_errors.clear_error("a")
    assert fail_sources_and_list_alarms() == {"b": ("c",), "urgent": (), "later": ()}

    send_and_score(workspace, units["c"], readings[5:10], 5)  # it recovered, so its next failure is a new alarm
    assert fail_sources_and_list_alarms() == {"b": (), "c": (), "urgent": (), "later": ()}
    assert [
        alarm.unit_name for alarm in sorted(workspace.alarms.list_history(units["c"]), key=attrgetter("id"))
    ] == list("abc")
    assert workspace.journal.list_latest(units["c"], 99)[-1]["alarm"] == shared.id


@pytest.mark.parametrize(
    ("sent_seconds", "silent_seconds", "earlier_stop_hours", "is_lost"),
    [
        (600, 1800, [], False),
        (7200, 1800, [], True),
        (600, 3700, [], True),
        (600, 3700, [12], True),
        (600, 14 * 3600, [12, 60], False),
        (600, 19 * 3600, [12, 60], True),
    ],
)
def test_a_sender_may_be_silent_in_a_stop_only_as_long_as_is_usual(
    workspace, reactor_model, readings, monkeypatch, sent_seconds, silent_seconds, earlier_stop_hours, is_lost
):
    model = replace(reactor_model, settings=replace(reactor_model.settings, shutdown={"tag": "QF", "below": 1}))
    unit, rows = add_unit(workspace, "one", model, "http"), readings[:60].copy()
    rows[20:, Reactor.tags.index("QF")] = 0
    times, columns = START + STEP * np.arange(60), np.arange(len(Reactor.tags))
    batch = ReadingBatch(Reactor.tags, convert_table_to_readings(times, columns, rows, np.isfinite(rows)))
    ingest_batch(workspace, unit, batch)
    Scorer(workspace).score_round()
    for week, hours in enumerate(earlier_stop_hours, start=1):
        stop = START - week * 7 * 86400 * 10**6
        for first, kind in ((stop, "shut down"), (stop + hours * 3600 * 10**6, "normal")):
            workspace.database.write("INSERT INTO state_intervals VALUES (?, ?2, ?2, ?3, ?3, ?2)", unit.id, first, kind)
    update = "UPDATE samples SET arrived = arrived - ? - ? * (time < ?)"
    workspace.database.write(update, silent_seconds, sent_seconds, int(times[-1]))
    monitor, later = ConnectionMonitor(workspace, ErrorRegistry()), time.monotonic() + silent_seconds
    monitor.check_connections()
    monkeypatch.setattr(connections.time, "monotonic", lambda: later)
    monitor.check_connections()
    assert bool(workspace.alarms.list_connection_alarms()) == is_lost


def test_silence_during_a_stop_is_not_lost_data(workspace, reactor_model, readings, monkeypatch):
    model = replace(reactor_model, settings=replace(reactor_model.settings, shutdown={"tag": "QF", "below": 1}))
    unit, rows = add_unit(workspace, "one", model, "http"), readings[:60].copy()
    rows[20:30, Reactor.tags.index("QF")], rows[30:] = 0, np.nan
    send_and_score(workspace, unit, rows)
    plant = Plant(workspace)
    plant.scorer.score_round()
    assert get_status(plant, unit).kind == "shut down"
    workspace.database.write("UPDATE samples SET arrived = arrived - 1800")
    assert get_status(plant, unit).outage.title == "Shut down, no samples"
    monitor, later = ConnectionMonitor(workspace, ErrorRegistry()), time.monotonic() + 3600
    monitor.check_connections()
    monkeypatch.setattr(connections.time, "monotonic", lambda: later)
    monitor.check_connections()
    assert [alarm.kind for alarm in workspace.alarms.list_open()] == ["shutdown"]


def test_samples_that_are_never_scored_raise_an_alarm(workspace, reactor_model, readings, monkeypatch):
    unit, monitor = add_unit(workspace, "stuck", reactor_model, "http"), ConnectionMonitor(workspace, ErrorRegistry())
    store_samples(workspace, unit, readings[:5])
    monitor.check_connections()
    assert workspace.alarms.list_connection_alarms() == []
    monkeypatch.setattr(connections, "SCORING_TIMEOUT_SECONDS", 0)
    monitor.check_connections()
    assert len(workspace.alarms.list_connection_alarms()) == 1
    send_and_score(workspace, unit, readings[5:10], 5)
    assert workspace.alarms.list_connection_alarms() == []


def test_unacknowledged_alarms_are_listed_first(workspace, unit):
    store_alarm_event(workspace, unit, "raised")
    unacknowledged = store_alarm_event(workspace, unit, "cleared")
    responses.acknowledge_alarm(workspace, store_alarm_event(workspace, unit, "raised").id, "someone")
    assert workspace.alarms.list_open(limit=1) == [unacknowledged]


def test_alarm_rates_cover_the_requested_period(workspace, unit):
    assert compute_alarm_rates(workspace, None, 86400).alarms == 0
    for state in ["leak"] * 11 + ["fouling"] * 2:
        store_alarm_event(workspace, unit, "raised", state)
        store_alarm_event(workspace, unit, "cleared", state)
    workspace.database.write("UPDATE versions SET created = 0")
    workspace.database.write("UPDATE alarms SET recorded_at = ? - (id = 13) * 90000", time.time())
    assert compute_alarm_rates(workspace, unit, 86400).alarms == 0  # they are from history that was sent in
    workspace.database.write("UPDATE alarms SET raised = CAST(recorded_at * 1e6 AS INTEGER)")
    workspace.database.write(
        "UPDATE alarms SET acknowledged = recorded_at + 30, acknowledged_by = 'someone' WHERE id = 1"
    )
    rates = compute_alarm_rates(workspace, unit, 86400)
    assert (rates.alarms, rates.per_hour, rates.peak_count, rates.flood_count, rates.response) == (12, 0.5, 12, 1, 30)
    assert rates.most_frequent == [("one", "leak", 11), ("one", "fouling", 1)]


def test_the_alarm_rate_covers_history_from_before_the_first_model(workspace, unit, readings):
    send_and_score(workspace, unit, readings[:10])
    store_alarm_event(workspace, unit, "raised")
    workspace.database.write("UPDATE alarms SET raised = CAST(recorded_at * 1e6 AS INTEGER)")
    assert [compute_alarm_rates(workspace, each, 86400).per_hour for each in (unit, None)] == [1 / 24] * 2
