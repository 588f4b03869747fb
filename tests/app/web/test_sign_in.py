import csv
import io
import os
import time

import pytest

from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.storage import sessions
from plantmap.app.plant.storage.tokens import TokenTable
from plantmap.app.plant.storage.users import UserTable
from plantmap.app.web.auth import throttle
from plantmap.app.web.server import create_app
from tests.support.accounts import PASSWORD, sign_in


@pytest.fixture
def users(public_app, workspace):
    users = UserTable(workspace.database)
    users.add("Zoé", "operator", PASSWORD, "a test")
    return users


def is_signed_in(client):
    return {200: True, 401: False}[client.get("/_dash-layout").status_code]


def copy_session(client, app):
    copy, name = app.test_client(), app.config["SESSION_COOKIE_NAME"]
    copy.set_cookie(name, client.get_cookie(name).value)
    return copy


def build_remote_environ(number):
    return {"environ_base": {"REMOTE_ADDR": f"192.0.2.{number}"}}


def test_signing_in_redirects_to_the_requested_page(public_app, users):
    client = public_app.test_client()
    form = client.get("/alarms?unit=a%26b").location
    assert client.get(form).status_code == 200
    assert client.post(form, data={"name": " zoe\u0301 ", "password": PASSWORD}).location == "/alarms?unit=a%26b"
    assert is_signed_in(client)


@pytest.mark.parametrize(
    "target", ["//other.example", "/\\other.example", "https://other.example", "/\t/other.example", "/?a\r\nB: c"]
)
def test_signing_in_never_redirects_to_another_site(public_app, users, target):
    client = public_app.test_client()
    assert sign_in(client, "Zoé", query_string={"next": target}).location == "/"
    assert client.get("/sign-in", query_string={"next": target}).location == "/"


@pytest.mark.parametrize(("name", "password"), [("Zoé", "wrong"), ("Zoé", ""), ('"><b>', PASSWORD), ("nobody", "")])
def test_a_wrong_name_and_a_wrong_password_get_one_answer(public_app, users, name, password):
    client = public_app.test_client()
    page = sign_in(client, name, password).text
    assert "The name or the password is wrong." in page
    assert "<b>" not in page
    assert not is_signed_in(client)


def test_failed_attempts_are_throttled_until_the_window_ends(public_app, users, monkeypatch):
    client = public_app.test_client()
    assert [sign_in(client, "Zoé", "guess").status_code for _ in range(6)] == [403] * 5 + [429]
    assert sign_in(client, "zoé").status_code == 429
    monkeypatch.setattr(throttle, "WINDOW_SECONDS", 0)
    assert sign_in(client, "Zoé").status_code == 303


def test_distributed_failures_do_not_throttle_a_trusted_address(public_app, users):
    client = public_app.test_client()
    sign_in(client, "Zoé", **build_remote_environ(200))
    statuses = [sign_in(client, "Zoé", "guess", **build_remote_environ(number)).status_code for number in range(21)]
    assert statuses == [403] * 20 + [429]
    assert sign_in(client, "Zoé", **build_remote_environ(200)).status_code == 303


@pytest.mark.parametrize(
    "change",
    [
        lambda users: users.remove("operator", "a test"),
        lambda users: users.set_role("operator", "engineer", "a test"),
        lambda users: users.set_password("OPERATOR", "another password", "a test"),
        lambda users: (users.remove("operator", "a test"), users.add("operator", "operator", PASSWORD, "a test")),
    ],
)
def test_a_change_to_a_user_ends_their_sessions_alone(client_as, users, change):
    operator, viewer = client_as("operator"), client_as("viewer")
    change(users)
    assert (is_signed_in(operator), is_signed_in(viewer)) == (False, True)


def test_signing_out_ends_every_copy_of_the_cookie(public_app, client_as):
    client = client_as("viewer")
    copy = copy_session(client, public_app)
    assert is_signed_in(copy)
    client.post("/sign-out")
    assert not is_signed_in(copy)


def test_people_sign_in_and_out_on_a_full_disk(public_app, client_as, workspace):
    before = client_as("operator")
    copy = copy_session(before, public_app)
    workspace.users.add("viewer", "viewer", PASSWORD, "a test")
    large_insert = "INSERT INTO layouts (names) VALUES (randomblob(1e5))"
    workspace.database.fetch_all(f"CREATE TRIGGER needs_a_page AFTER INSERT ON audit BEGIN {large_insert}; END")
    workspace.database.fetch_all(
        "PRAGMA max_page_count = 1"
    )  # SQLite then reports a full disk when it needs another page
    during = client_as("viewer")
    assert before.post("/sign-out").status_code == 303
    assert (is_signed_in(during), is_signed_in(copy), workspace.database.is_full) == (True, False, True)

    workspace.database.fetch_all("PRAGMA max_page_count = 100000")
    assert (is_signed_in(during), is_signed_in(copy)) == (True, False)
    assert [entry["action"] for entry in workspace.audit.list_latest(2)] == ["Signed out", "Signed in from 127.0.0.1"]


def test_a_session_outlives_a_restart_and_its_key_is_private(client_as, workspace):
    assert is_signed_in(copy_session(client_as("viewer"), create_app(Plant(workspace), public=True)))
    assert os.name == "nt" or (workspace.directory / "secret.key").stat().st_mode & 0o077 == 0


def test_an_open_page_keeps_an_operator_signed_in_but_not_an_engineer(client_as, monkeypatch):
    operator, engineer, idle_viewer = client_as("operator"), client_as("engineer"), client_as("viewer")
    start = time.time()
    for fraction, expected in ((0.6, [True, True]), (1.2, [True, False])):
        monkeypatch.setattr(time, "time", lambda fraction=fraction: start + fraction * sessions.LIFETIME_SECONDS)
        assert [is_signed_in(operator), is_signed_in(engineer)] == expected
    assert not is_signed_in(idle_viewer)


def test_changing_ones_password_needs_the_old_one_and_signs_other_screens_out(public_app, client_as):
    here, elsewhere = client_as("viewer"), client_as("viewer")
    form = {"password": PASSWORD, "new": "a new password", "again": "a new password"}
    assert "present password is wrong" in here.post("/password", data=form | {"password": "x"}).text
    assert "differ" in here.post("/password", data=form | {"again": "x"}).text
    assert "Your password is changed" in here.post("/password", data=form, follow_redirects=True).text
    assert "is changed" not in here.get("/password").text
    assert (is_signed_in(here), is_signed_in(elsewhere)) == (True, False)
    assert sign_in(elsewhere, "viewer", "a new password").status_code == 303


def test_a_token_works_until_revoked_and_no_secret_is_stored(public_app, users, workspace, unit):
    tokens, client = TokenTable(workspace.database), public_app.test_client()
    token = tokens.add("grafana", "viewer", "a test")
    headers = {"Authorization": f"Bearer {token}"}
    assert client.get("/api/units/one/samples", headers=headers).status_code == 200
    stored = "\n".join(workspace.database.connection.iterdump())
    assert token not in stored
    assert PASSWORD.replace("'", "''") not in stored
    tokens.revoke("grafana", "a test")
    assert client.get("/api/units/one/samples", headers=headers).status_code == 401


def test_the_audit_export_is_whole_and_safe_in_a_spreadsheet(client, workspace, monkeypatch):
    monkeypatch.setattr("plantmap.app.web.pages.people.audit.EXPORT_BATCH_ROWS", 2)
    for actor in ("=1+1", "Zoé", "c"):
        workspace.audit.record(actor, 'said "a, b"', None)
    rows = list(csv.DictReader(io.StringIO(client.get("/api/audit.csv").data.decode("utf-8-sig"))))
    assert [(row["who"], row["unit"], row["action"]) for row in rows] == [
        (actor, "", 'said "a, b"') for actor in ("'=1+1", "Zoé", "c")
    ]
