import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from plantmap.app.plant.alarms import responses
from plantmap.app.plant.alarms.processing import raise_past_alarm
from plantmap.app.plant.notifications.webhook import set_webhook
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.alarms import AlarmRules
from plantmap.core.simulators.reactor import Reactor
from tests.support.hourly_unit import HOUR, score_frame, simulate_steps, train_hourly_model
from tests.support.plant_fixtures import START, add_unit, send_and_score, store_alarm_event


def shelve_for_an_hour(workspace, alarm):
    responses.shelve_alarm(workspace, alarm.id, "ana", time.time() + 3600)


def count_queued_messages(workspace):
    return workspace.database.fetch_one("SELECT count(*) FROM outbox")[0]


@pytest.mark.parametrize("second_step", [("TI-105", 6, 145), ("TI-101", 30, 145)], ids=["other tag", "worsening"])
def test_an_acknowledged_and_shelved_alarm_masks_no_later_fault(workspace, second_step):
    unit = add_unit(workspace, "one", train_hourly_model(), "http")
    rows = simulate_steps(152, ("TI-101", 6, 100), second_step)
    score_frame(workspace, unit, rows[:145])
    (first,) = workspace.alarms.list_active(unit)
    responses.acknowledge_alarm(workspace, first.id, "ana")
    shelve_for_an_hour(workspace, first)
    set_webhook(workspace, "http://127.0.0.1/never-called")
    score_frame(workspace, unit, rows[145:])
    second, first = workspace.alarms.list_active(unit)
    assert (second.needs_attention, second.tags[0]) == (True, second_step[0])
    assert second.began >= START + 145 * HOUR > first.began
    assert (first.acknowledged_by, first.tags[0], first.shelved_until is None) == ("ana", "TI-101", False)
    assert count_queued_messages(workspace) == len(workspace.journal.list_for_alarm(second.id))


def test_the_diagnosis_and_peak_survive_recovery(workspace, unit):
    reactor = Reactor(5)
    send_and_score(workspace, unit, reactor.advance(100))
    reactor.inject("feed flow high")
    send_and_score(workspace, unit, reactor.advance(200), 100)
    (active,) = workspace.alarms.list_active(unit, "process")
    reactor.clear()
    send_and_score(workspace, unit, reactor.advance(500), 300)
    (cleared,) = workspace.alarms.list_history(unit, kind="process")
    assert (cleared.state, cleared.cleared is None) == ("feed flow high", False)
    assert cleared.peak_index >= active.peak_index > 1


@pytest.mark.parametrize(
    ("fields", "is_covered"),
    [({}, True), ({"priority": "high"}, False), ({"peak_index": 50}, False), ({"tags": "B|A"}, False)],
    ids=["same", "higher priority", "severalfold worse", "other leading suspect"],
)
def test_a_shelf_covers_only_a_recurrence_that_is_no_worse(workspace, unit, fields, is_covered):
    shelved_fields = {"priority": "medium", "peak_index": 5}
    shelve_for_an_hour(workspace, store_alarm_event(workspace, unit, "raised", "unknown", **shelved_fields))
    store_alarm_event(workspace, unit, "cleared", "unknown", **shelved_fields)
    assert (
        store_alarm_event(workspace, unit, "raised", "unknown", **shelved_fields | fields).needs_attention != is_covered
    )


def test_a_shelf_stays_listed_after_its_alarm_is_renamed(workspace, unit):
    shelve_for_an_hour(workspace, store_alarm_event(workspace, unit, "raised", "unknown"))
    assert store_alarm_event(workspace, unit, "updated", "leak").needs_attention
    (shelf,) = workspace.shelves.list_in_force()
    assert (shelf.state, shelf.actor) == ("unknown", "ana")
    for _ in range(2):
        responses.lift_shelf(workspace, shelf.id, "bo")
    assert workspace.shelves.list_in_force() == []
    assert [entry["actor"] for entry in workspace.journal.list_latest(unit, 9)].count("bo") == 1


def test_an_advisory_notifies_only_of_new_tags(workspace, reactor_model):
    unit, message_counts = add_unit(workspace, "one", reactor_model, "http"), []
    set_webhook(workspace, "http://127.0.0.1/never-called")
    for change, tags in (("raised", "A"), ("widened", "A|B"), ("updated", "A"), ("widened", "A|B"), ("cleared", "A|B")):
        store_alarm_event(workspace, unit, change, "drift", kind="drift", tags=tags)
        message_counts.append(count_queued_messages(workspace))
    assert (message_counts, workspace.alarms.list_open()) == ([1, 2, 2, 2, 3], [])


def test_a_past_alarm_leaves_the_active_one_and_notifies_once(workspace, reactor_model):
    unit = add_unit(workspace, "one", reactor_model, "http")
    active = store_alarm_event(workspace, unit, "raised")
    set_webhook(workspace, "http://127.0.0.1/never-called")
    raise_past_alarm(
        workspace, unit, kind="process", state="leak", priority="low", tags="A", began=1, raised=2, cleared=3
    )
    assert workspace.alarms.list_active(unit) == [active]
    past = workspace.alarms.list_history(unit)[-1]
    assert (past.is_past, past.needs_attention, past.cleared, count_queued_messages(workspace)) == (True, True, 3, 1)


def test_version_1_shelves_rules_and_shared_alarms_migrate(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "formats" / "version-1.zip", tmp_path)
    until = time.time() + 3600
    with closing(sqlite3.connect(tmp_path / "plantmap.db")) as connection, connection:
        alarm_id, subject = connection.execute("SELECT id, subject FROM alarms WHERE unit = 1").fetchone()
        (other_name,) = connection.execute("SELECT name FROM units WHERE id = 2").fetchone()
        subjects = [subject, "process|a|b|", "process|unknown|TI-100", "sensor|sensor fault|A|B", "shutdown|shut down|"]
        connection.executemany("INSERT INTO shelves VALUES (1, ?, ?)", [(each, until) for each in subjects])
        journal = "INSERT INTO journal VALUES (NULL, ?, 0, NULL, 'ana', ?, '', 'high', ?, '')"
        connection.execute(journal, (alarm_id, "shelved", ""))
        lost = "INSERT INTO alarms VALUES (99, 1, 'connection', 'no data', 'medium', ?, '', 0, 0, NULL, 0, NULL, NULL)"
        connection.execute(lost, (other_name,))
        connection.execute(journal, (99, "raised", other_name))
        rules = {"on_delay": 6, "off_delay": 20, "deadband": 0.1, "priorities": {"bias": "low"}}
        connection.execute("INSERT INTO alarm_rules VALUES (1, ?)", (json.dumps(rules),))

    workspace = Workspace(tmp_path)
    first, second = workspace.units.list_all()[:2]
    assert {(shelf.kind, shelf.state, shelf.tags, shelf.actor) for shelf in workspace.shelves.list_in_force()} == {
        ("process", "bias", (), "ana"),
        ("process", "a|b", (), "ana"),
        ("process", "unknown", ("TI-100",), "ana"),
        ("sensor", "sensor fault", ("A", "B"), "ana"),
        ("shutdown", "shut down", (), "ana"),
    }
    assert workspace.alarms.get(alarm_id).shelved_until == until
    assert workspace.alarm_settings.get_rules(first) == AlarmRules(off_delay=20, priorities={"bias": "low"})
    assert 99 in [alarm.id for alarm in workspace.alarms.list_open(second)]
