import pytest

from plantmap.app.plant.common.clock import to_utc_datetime
from tests.support.plant_fixtures import START, STEP, send_and_score

COLUMNS = {"time", "abnormal", "index", "state", "confidence", "x", "y", "t2", "t2_limit", "spe", "spe_limit"}


def format_row_time(row):
    return to_utc_datetime(START + row * STEP).isoformat()


def test_health_follows_the_scoring_loop(app, client):
    assert client.get("/healthz").status_code == 503
    with app.config["PLANT"].run_loops():
        assert client.get("/healthz").json == {"status": "ok"}


def test_samples_are_the_newest_oldest_first(client, workspace, unit, readings):
    send_and_score(workspace, unit, readings)
    rows = client.get("/api/units/one/samples?limit=3").json
    assert [row["time"] for row in rows] == [format_row_time(237), format_row_time(238), format_row_time(239)]
    assert rows[0].keys() >= COLUMNS | {"suspects", "bad_tags"}
    assert repr(rows[0]["abnormal"]) == "1"
    assert len(client.get("/api/units/one/samples?from=&to=&limit=").json) == 240


def test_samples_of_a_period(client, workspace, unit, readings):
    send_and_score(workspace, unit, readings[:30])

    def get_times(query):
        return [row["time"] for row in client.get(f"/api/units/one/samples?{query}").json]

    assert get_times(f"from={format_row_time(10)}&to={format_row_time(12)}") == [
        format_row_time(10),
        format_row_time(11),
        format_row_time(12),
    ]
    assert get_times(f"from={format_row_time(10)}&limit=1") == [format_row_time(10)]
    assert get_times(f"to={format_row_time(10)}&limit=1") == [format_row_time(10)]


@pytest.mark.parametrize(
    ("path", "status", "expected_text"),
    [
        ("two/samples", 404, "no unit called two"),
        ("one/samples?limit=0", 400, "limit"),
        ("one/samples?limit=many", 400, "limit"),
        ("one/samples?from=yesterday", 400, "not a time"),
    ],
)
def test_a_bad_request_gets_one_message(client, unit, path, status, expected_text):
    response = client.get(f"/api/units/{path}")
    assert response.status_code == status
    assert expected_text in response.json["error"]


def test_an_upload_arrives_whole(client, workspace):
    content = b"a,b\n" + b"1,2\n" * 600_000
    response = client.post("/api/uploads?name=big.csv", data=content, content_type="application/octet-stream")
    assert workspace.uploads.get(response.json["id"]).file.read_bytes() == content
