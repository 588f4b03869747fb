"""Loopback, proxies and other web sites."""

import pytest

from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.web.server import create_app
from tests.support.accounts import PASSWORD, sign_in
from tests.support.plant_fixtures import add_unit

SAMPLES = "/api/units/one/samples"
OTHER_SITES = [
    {"Origin": "http://other.example"},
    {"Origin": "http://localhost:9999"},
    {"Origin": "null"},
    {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
    {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
]


def assert_refused(client, workspace, **request):
    assert client.get(SAMPLES, **request).status_code == 403
    assert client.post("/api/uploads", data=b"a", **request).status_code == 403
    assert client.post("/_dash-update-component", json={}, **request).status_code == 403
    assert workspace.uploads.list_all() == []


@pytest.mark.parametrize("headers", [*OTHER_SITES, {"Host": "other.example"}, {"Host": "localhost.other.example:8050"}])
def test_another_site_can_neither_read_nor_change_on_loopback(client, workspace, unit, headers):
    assert_refused(client, workspace, headers=headers)


@pytest.mark.parametrize("headers", OTHER_SITES)
def test_another_site_cannot_use_a_session(client_as, workspace, unit, headers):
    client = client_as("engineer")
    assert_refused(client, workspace, headers=headers)
    assert client.post("/sign-out", headers=headers).status_code == 403
    assert sign_in(client, "engineer", headers=headers).status_code == 403


def test_its_own_page_and_a_link_to_it_are_answered(client):
    assert client.post("/api/uploads", data=b"a", headers={"Origin": "http://localhost"}).status_code == 201
    page = client.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document", "Host": "[::1]:80"})
    assert page.status_code == 200
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]


def test_once_a_user_exists_loopback_needs_a_session_or_a_token(client, workspace, reactor_model):
    """A tunnel that adds no header looks just like this client."""
    add_unit(workspace, "one", reactor_model, "http")
    assert client.get("/").status_code == 200
    workspace.users.add("ana", "viewer", PASSWORD, "a test")
    token = {"Authorization": f"Bearer {workspace.tokens.add('historian', 'sender', 'a test')}"}
    assert client.post(SAMPLES, json=[], headers=token).status_code == 200
    assert client.get("/").location.startswith("/sign-in")
    refused = [
        client.get(SAMPLES),
        client.post(SAMPLES, json=[]),
        client.get("/metrics"),
        client.post("/api/uploads", data=b"a"),
        client.get("/_dash-layout"),
        client.get("/api/audit.csv"),
        client.post(SAMPLES, json=[], headers={"Origin": "http://localhost"}),
        client.get(SAMPLES, headers={"Authorization": "Bearer revoked"}),
        client.get(SAMPLES, environ_base={"REMOTE_ADDR": "192.0.2.7"}),
    ]
    assert {response.status_code for response in refused} == {401}
    assert client.get(SAMPLES, headers={"X-Forwarded-For": "192.0.2.7"}).status_code == 403
    sign_in(client, "ana")
    assert [client.get("/").status_code, client.post("/api/uploads", data=b"a").status_code] == [200, 403]


@pytest.mark.parametrize(
    "proxy_request",
    [
        {"headers": {"X-Forwarded-For": "192.0.2.7"}},
        {"headers": {"X-Forwarded-For": "127.0.0.1"}},
        {"headers": {"X-Forwarded-Proto": "https"}},
        {"headers": {"Forwarded": "for=192.0.2.7"}},
        {"headers": {"X-Real-IP": "192.0.2.7"}},
        {"headers": {"Via": "1.1 proxy"}},
        {"headers": {"Host": "plant.example"}},
        {"headers": {"Origin": "https://plant.example", "Sec-Fetch-Site": "same-origin"}},
        {"environ_overrides": {"SERVER_PROTOCOL": "HTTP/1.0"}},
    ],
)
def test_an_undeclared_proxy_is_refused_with_the_option_to_use(client, workspace, unit, proxy_request):
    assert_refused(client, workspace, **proxy_request)
    assert "--behind-proxy" in client.get("/", **proxy_request).json["error"]
    page = client.get("/", **proxy_request | {"headers": proxy_request.get("headers", {}) | {"Accept": "text/html"}})
    assert (page.mimetype, "--behind-proxy" in page.text) == ("text/html", True)


def test_behind_a_proxy_loopback_signs_in_and_gets_a_secure_cookie(workspace, unit):
    workspace.users.add("ana", "engineer", PASSWORD, "a test")
    client = create_app(Plant(workspace), behind_proxy=True).test_client()
    assert client.get(SAMPLES).status_code == 401
    assert client.get(SAMPLES, headers={"X-Forwarded-For": "127.0.0.1"}).status_code == 401

    host_rewritten = {"Origin": "https://plant.example", "Sec-Fetch-Site": "same-origin"}
    response = sign_in(client, "ana", headers=host_rewritten | {"X-Forwarded-For": "127.0.0.1, 192.0.2.7"})
    cookie = response.headers["Set-Cookie"]
    assert cookie.startswith("__Host-")
    assert {"Secure", "HttpOnly", "SameSite=Lax"} <= set(cookie.split("; "))
    assert client.get(SAMPLES).status_code == 200
    assert workspace.audit.list_latest(1)[0]["action"] == "Signed in from 192.0.2.7"
