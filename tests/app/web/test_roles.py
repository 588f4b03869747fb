"""Every callback and route that the app has, under every role."""

import re

import pytest
from dash import Input, Output

from plantmap.app.plant.common.clock import to_local_datetime
from plantmap.app.plant.common.roles import TOKEN_ROLES, USER_ROLES
from plantmap.app.plant.storage.tokens import TokenTable
from plantmap.app.web.framework import callback_registry
from tests.app.web.writes import find_written_tables
from tests.support.plant_fixtures import START, STEP, send_and_score

CALLBACK = "/_dash-update-component"
STUB_STATUS = 299
ROLES_THAT_INCLUDE = {
    "viewer": {"viewer", "operator", "engineer"},
    "operator": {"operator", "engineer"},
    "engineer": {"engineer"},
    "sender": {"sender", "engineer"},
}
OPEN = {"/healthz", "/sign-in", "/sign-out", "/assets/<path:filename>"}
# What each role may change. Any other table, and so any new one, is for engineers.
WRITABLE = {
    None: {"sessions", "audit"},
    "viewer": set(),
    "operator": {"alarms", "journal", "shelves", "outbox", "annotations", "label_intervals", "audit"},
    # "?" is a table whose name is a parameter: here `samples`, in `padding.insert_rows`.
    "sender": {"?", "layouts", "assemblers", "unscored_backfill", "rejected_samples"},
}
EXCEPTIONS = {
    "change_password": {"users", "sessions", "audit"},  # one's own
    "receive_samples": WRITABLE["sender"]
    | {"scores", "state_intervals", "streams", "alarms", "audit"},  # after a wrong clock
    "teach": {"annotations", "jobs", "audit"},  # it goes beyond proposing only for engineers; tested below
    **{
        name: {"units", "audit"} for name in ("set_speed", "set_fault", "clear_fault", "set_mode")
    },  # of a demo or a replay
}


@pytest.fixture
def stubbed_app(public_app, client_as):
    """The real authorization in front of stub views, with a client for each role and an anonymous one."""
    clients = {role: client_as(role) for role in USER_ROLES} | {None: public_app.test_client()}
    callbacks = clients["viewer"].get("/_dash-dependencies").json
    public_app.view_functions.update(dict.fromkeys(public_app.view_functions, lambda **_: ("", STUB_STATUS)))
    return public_app, clients, [each["output"] for each in callbacks if not each["clientside_function"]]


def iterate_route_requests(app):
    for rule in app.url_map.iter_rules():
        if rule.rule != CALLBACK:
            for method in rule.methods - {"OPTIONS"}:
                yield rule, method, re.sub("<.*?>", "1", rule.rule), app.config["ROLES"].get(rule.endpoint, "viewer")


@pytest.mark.parametrize("query", ["", "?cacheKey=a&job=b", "?oldJob=b", "?cancelJob=b"], ids=str)
def test_every_callback_under_every_role(stubbed_app, query):
    """The queries are those with which Dash polls, replaces and cancels a background callback."""
    app, clients, outputs = stubbed_app
    assert len(outputs) >= len(callback_registry.CALLBACKS)
    for output in outputs:
        for role, client in clients.items():
            expected = STUB_STATUS if role in ROLES_THAT_INCLUDE[app.config["ROLES"][output]] else 403
            response = client.post(CALLBACK + query, json={"output": output})
            assert response.status_code == expected, (output, role)
            assert ("WWW-Authenticate" in response.headers) == (role is None)  # which leads to the sign-in page


def test_every_route_under_every_role(stubbed_app):
    app, clients, _ = stubbed_app
    for rule, method, path, required_role in iterate_route_requests(app):
        assert (required_role is None) == (rule.rule in OPEN), rule
        for role, client in clients.items():
            expected = (
                {STUB_STATUS}
                if required_role is None or role in ROLES_THAT_INCLUDE[required_role]
                else {403}
                if role
                else {302, 401}
            )
            assert client.open(path, method=method).status_code in expected, (rule, role)


@pytest.mark.parametrize("role", TOKEN_ROLES)
def test_a_token_opens_the_api_for_its_role_and_never_the_dashboard(stubbed_app, workspace, role):
    app, clients, outputs = stubbed_app
    headers = {"Authorization": f"Bearer {TokenTable(workspace.database).add('program', role, 'a test')}"}
    for rule, method, path, required_role in iterate_route_requests(app):
        allowed = required_role is None or (
            role in ROLES_THAT_INCLUDE[required_role] and path.startswith(("/api/", "/metrics", "/alarms.csv"))
        )
        assert (clients[None].open(path, method=method, headers=headers).status_code == STUB_STATUS) == allowed, rule
    assert {clients[None].post(CALLBACK, json={"output": each}, headers=headers).status_code for each in outputs} == {
        403
    }


def test_a_sender_can_only_post_samples(stubbed_app):
    routes = [(method, path) for _, method, path, role in iterate_route_requests(stubbed_app[0]) if role == "sender"]
    assert routes == [("POST", "/api/units/1/samples")]


def test_an_unregistered_callback_is_never_run(stubbed_app):
    assert stubbed_app[1]["engineer"].post(CALLBACK, json={"output": "other.children"}).status_code == 404


def test_a_refusal_is_silent_only_if_nothing_was_clicked(stubbed_app):
    app, clients, outputs = stubbed_app
    output = next(each for each in outputs if app.config["ROLES"][each] == "engineer")
    for clicks, status in ((None, 204), (1, 403)):
        body = {"output": output, "inputs": [[{"id": {"button": 1}, "property": "n_clicks", "value": clicks}]]}
        assert clients["viewer"].post(CALLBACK, json=body).status_code == status


def test_the_callback_that_dash_adds_for_cancelling_has_its_jobs_role(request, monkeypatch):
    monkeypatch.setattr(callback_registry, "CALLBACKS", [])
    cancellable = {"background": True, "cancel": Input("stop", "n_clicks")}
    callback_registry.action("operator", Output("a", "data"), Input("b", "data"), **cancellable)(
        lambda directory, value: value
    )
    app, _, outputs = request.getfixturevalue("stubbed_app")
    assert [app.config["ROLES"][output] for output in outputs] == ["operator"] * 2


def test_an_operator_who_teaches_only_proposes(client_as, workspace, unit, readings):
    send_and_score(workspace, unit, readings)
    client = client_as("operator")
    teach = next(each for each in client.get("/_dash-dependencies").json if each["inputs"][0]["id"] == "teach")
    field_values = [
        *(str(to_local_datetime(START + STEP * row)) for row in (130, 230)),
        "fault",
        "a new fault",
        "Call Ana",
        unit.name,
    ]
    state = [each | {"value": value} for each, value in zip(teach["state"], field_values, strict=True)]
    body = {"output": teach["output"], "outputs": [], "inputs": [teach["inputs"][0] | {"value": 1}], "state": state}
    assert "An engineer will find" in client.post(CALLBACK, json=body).text
    stored = [
        len(workspace.database.fetch_all(f"SELECT * FROM {table}")) for table in ("annotations", "advice", "jobs")
    ]
    assert stored == [1, 0, 0]


def find_forbidden_writes(endpoint, plant):
    written = find_written_tables(endpoint.function, plant, plant.workspace)
    if endpoint.options.get("methods") == ["GET"]:  # a link on any web site can cause one
        return written
    allowed = EXCEPTIONS.get(endpoint.function.__name__) or WRITABLE.get(endpoint.role, written)
    return written - allowed


@pytest.mark.slow
def test_nothing_can_write_beyond_its_role(app):
    violations = {
        f"{each.function.__module__}.{each.function.__name__} ({each.role})": find_forbidden_writes(
            each, app.config["PLANT"]
        )
        for each in (*callback_registry.CALLBACKS, *callback_registry.ROUTES)
    }
    assert {name: tables for name, tables in violations.items() if tables} == {}


@pytest.mark.parametrize(
    ("name", "table"),
    [("cancel_job", "jobs"), ("run_in_background", "versions"), ("receive_upload", "uploads"), ("save_user", "users")],
)
def test_the_write_check_detects_an_insufficient_role(app, name, table):
    function = next(
        each.function
        for each in (*callback_registry.CALLBACKS, *callback_registry.ROUTES)
        if each.function.__name__ == name
    )
    for role in ("viewer", "operator"):
        assert table in find_forbidden_writes(callback_registry.Endpoint(role, function, (), {}), app.config["PLANT"])
