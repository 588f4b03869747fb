"""The shell, and the Alarms and Overview pages."""

import json
import re
from dataclasses import replace
from urllib.parse import urlencode

from dash import no_update
from plotly.io.json import to_json_plotly

from plantmap.app.plant.alarms.processing import advance_alarm_state
from plantmap.app.plant.notifications.webhook import set_webhook
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.runtime.status import get_status
from plantmap.app.plant.sources import SOURCES
from plantmap.app.plant.storage.alarms import AlarmCounts
from plantmap.app.web import server, shell
from plantmap.app.web.framework.callback_registry import CALLBACK_PATH
from plantmap.app.web.pages.alarms import page as alarms
from plantmap.app.web.pages.alarms import rules
from plantmap.app.web.pages.live import banner, plots
from plantmap.app.web.pages.live import page as live
from plantmap.app.web.pages.overview import page as overview
from plantmap.app.web.pages.overview import snapshot
from plantmap.app.web.pages.overview.tiles import describe_tile
from plantmap.core.alarms import AlarmRules
from tests.support.plant_fixtures import add_unit, send_and_score


def test_only_engineers_see_the_webhook(workspace, unit, app, monkeypatch):
    set_webhook(workspace, "http://127.0.0.1/private-path", "private-secret")
    with app.test_request_context():
        for is_engineer, is_shown in ((True, True), (False, False)):
            monkeypatch.setattr(
                "plantmap.app.web.auth.access.has_role", lambda role, yes=is_engineer: yes or role != "engineer"
            )
            assert ("private-" in to_json_plotly(alarms.layout(unit))) == is_shown


def test_rules_are_checked_saved_and_audited(workspace, unit, app):
    with app.test_request_context():
        loaded = {"states": ["leak"], "values": rules._get_form_values(AlarmRules(), ["leak"])}
        for texts, message in (
            (("soon", "9", "5"), "On-delay"),
            (("2.5", "", "5"), "whole"),
            (("", "", ""), "Deadband"),
        ):
            assert message in rules.save_rules(1, loaded, "one", ["low"], *texts)[0].children
        rules.save_rules(1, loaded, "one", ["automatic"], "", "9", "10")
        rules.save_rules(1, loaded, "one", ["low"], "", "", "5")  # a second screen, opened before the first saved
    assert workspace.alarm_settings.get_rules(unit) == AlarmRules(None, 9, 0.05, {"leak": "low"})
    assert "leak low" in workspace.audit.list_latest(1)[0]["action"]


def test_overview_sorts_faults_first_and_never_shows_a_paused_unit_as_normal(
    workspace, reactor_model, readings, app, monkeypatch
):
    monkeypatch.setattr(Plant, "is_scoring", True)
    monkeypatch.setattr(SOURCES["http"], "get_stale_timeout", lambda *_: 3600)
    for name, rows in (("calm", 50), ("paused", 50), ("waiting", 0), ("warm", 240)):
        send_and_score(workspace, add_unit(workspace, name, reactor_model, "http"), readings[:rows])
    workspace.units.set_paused(workspace.units.get("paused"), True)
    with app.test_request_context():
        tiles = overview.refresh_overview(0, {})[0]
    assert [(tile.children[0].children, tile.className.split()[1]) for tile in tiles] == [
        ("warm", "is-fault"),
        ("waiting", "is-no-data"),
        ("paused", "is-paused"),
        ("calm", "is-normal"),
    ]
    assert tuple(span.children for span in tiles[0].children[-2:]) == (
        "Worst tag: TCF (Coolant supply temperature)",
        "!! 1 unacknowledged",
    )


def test_the_app_opens_on_live_only_with_one_unit(workspace, reactor_model, app):
    with app.test_request_context(environ_base={"REMOTE_ADDR": "127.0.0.1"}):
        assert shell.open_page(alarms.PATH, "")[0].children.id == "alarms"
        assert "No unit yet" in to_json_plotly(shell.open_page(live.PATH, "")[0])
        for name, page in (("first", "live"), ("second", "overview")):
            add_unit(workspace, name, reactor_model)
            assert shell.open_page("/", "")[0].children.id == page


def test_prerendered_plots_are_stale_if_the_banner_fails(workspace, unit, readings, app, monkeypatch):
    send_and_score(workspace, unit, readings[:5])
    monkeypatch.setattr(banner, "get_status", lambda *_: 1 / 0)
    with app.test_request_context(environ_base={"REMOTE_ADDR": "127.0.0.1"}):
        page = shell.open_page(live.PATH, "")[0].children
    assert page["map"].figure["data"]
    assert page.className == "is-stale"


def test_the_document_holds_the_requested_page_and_keeps_a_parameter_as_text(workspace, unit, readings, client):
    def read_inlined_layout(url):
        return re.search('data-response-to="/_dash-layout">(.*?)</script>', client.get(url).text)[1]

    send_and_score(workspace, unit, readings[:5])
    layout = read_inlined_layout("/live?unit=one")
    assert all(f'"{name}"' in layout for name in ("banner-state", "newest", "why-sentence", "data-age", "?unit=one"))
    name = "</script>{%css%}"
    layout = json.loads(read_inlined_layout(f"/live?{urlencode({'unit': name})}"))
    assert f"There is no unit called {name}." in str(layout)


def test_a_direct_poll_answers_as_dash_does(workspace, unit, readings, app, client, monkeypatch):
    send_and_score(workspace, unit, readings[:5])
    values = {"unit": unit.name, "map-switch": "som", "chart-span": "samples", "trail-length": 200}
    callback = next(each for each in client.get("/_dash-dependencies").json if "..map.figure" in each["output"])
    outputs = [each.split(".") for each in callback["output"].strip(".").split("...")]
    payload = {
        part: [each | {"value": values.get(each["id"])} for each in callback[part]] for part in ("inputs", "state")
    }
    payload |= {"output": callback["output"], "outputs": [{"id": name, "property": key} for name, key in outputs]}
    monkeypatch.setattr(plots, "_get_poll_seconds", lambda *_: 1)
    direct_response = client.post(CALLBACK_PATH, json=payload | {"outputs": []}).json  # which Dash would refuse
    monkeypatch.setattr(server, "install_direct_dispatch", lambda _: None)
    dash_response = server.create_app(Plant(workspace)).test_client().post(CALLBACK_PATH, json=payload).json
    assert direct_response["response"]["drawn"]["data"]["map"] == "som"
    assert direct_response == dash_response


def test_overview_sends_only_the_tiles_that_changed(workspace, reactor_model, app):
    for name in ("first", "second"):
        add_unit(workspace, name, reactor_model, "http")

    def refresh(sent):
        overview._get_snapshot_cache.cache_clear()
        return overview.refresh_overview(0, sent)

    with app.test_request_context():
        tiles, *_, sent = refresh({})
        assert len(tiles) == 2
        assert refresh(sent) is no_update
        workspace.units.set_paused(workspace.units.get("second"), True)
        (operation,) = refresh(sent)[0].to_plotly_json()["operations"]
    assert operation["location"] == [1]
    assert "Paused" in to_json_plotly(operation)


def test_a_large_overview_shows_an_alarm_at_once_and_pages_and_filters_the_rest(workspace, app, monkeypatch):
    with workspace.database.transaction():
        units = [workspace.units.add(f"unit {number}", "http") for number in range(300)]
    read_names = []
    monkeypatch.setattr(snapshot, "get_status", lambda *args: read_names.append(args[1].name) or get_status(*args))
    monkeypatch.setattr(snapshot.time, "monotonic", lambda: 1e6)
    monkeypatch.setattr(snapshot, "REFRESH_SECONDS", 0)

    def list_names(*arguments):
        return [tile.children[0].children for tile in overview.refresh_overview(0, {}, *arguments)[0]]

    with app.test_request_context():
        assert list_names() == [unit.name for unit in units[:120]]
        read_names.clear()
        advance_alarm_state(workspace, units[-1], lambda machine: machine.report_connection_loss(0))
        assert list_names()[0] == "unit 299"
        assert read_names == ["unit 299"]
        assert len(list_names("", 1)) == 240
        assert list_names(" UNIT 25") == [unit.name for unit in (units[25], *units[250:260])]


def test_the_tiles_of_many_units_do_not_change_with_each_second(workspace, unit, readings, app):
    send_and_score(workspace, unit, readings[:5])
    with app.test_request_context():
        status = get_status(app.config["PLANT"], unit)
        for is_dense, expected_count in ((True, 2), (False, 3)):
            tiles = [describe_tile(replace(status, age=age), AlarmCounts(), is_dense=is_dense) for age in (5, 6, 300)]
            assert len(set(map(to_json_plotly, tiles))) == expected_count
