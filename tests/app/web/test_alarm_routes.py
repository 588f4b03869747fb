import csv
import io

from plantmap.app.plant.alarms import responses
from plantmap.app.web.api import alarms as routes
from tests.support.plant_fixtures import store_alarm_event


def test_an_alarm_is_listed_and_acknowledged_once(workspace, unit, client_as):
    path = f"/api/alarms/{store_alarm_event(workspace, unit, 'raised').id}/acknowledge"
    viewer, operator = client_as("viewer"), client_as("operator")
    assert viewer.post(path, json={}).status_code == 403
    assert operator.post(path, json={}).json == client_as("engineer").post(path, json={}).json
    (listed,) = viewer.get("/api/units/one/alarms").json
    assert (listed["state"], listed["acknowledged_by"], listed["cleared"]) == ("leak", "operator", None)
    assert operator.post(f"/api/alarms/{10**30}/acknowledge", json={}).status_code == 404


def test_the_export_is_whole_and_comments_stay_text(workspace, unit, client, monkeypatch):
    def exported():
        return list(csv.DictReader(io.StringIO(client.get("/alarms.csv?unit=one").data.decode("utf-8-sig"))))

    monkeypatch.setattr(routes, "EXPORT_BATCH_ROWS", 2)
    assert exported() == []
    alarm = store_alarm_event(workspace, unit, "raised")
    responses.add_comment(workspace, alarm.id, "操作员", '=1+1, "two"\nlines')
    responses.acknowledge_alarm(workspace, alarm.id, "someone")
    store_alarm_event(workspace, unit, "cleared")
    rows = exported()
    assert [row["event"] for row in rows] == ["cleared", "acknowledged", "commented", "raised"]
    assert (rows[2]["who"], rows[2]["note"]) == ("操作员", '\'=1+1, "two"\nlines')
