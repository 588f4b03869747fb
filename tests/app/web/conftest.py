from functools import partial

import pytest

from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.storage import users
from plantmap.app.web.server import create_app
from tests.support.accounts import PASSWORD, sign_in
from tests.support.plant_fixtures import reactor_model, readings, unit, workspace  # noqa: F401


@pytest.fixture
def app(workspace):  # noqa: F811
    """With no loop running: a test scores what it needs."""
    return create_app(Plant(workspace))


@pytest.fixture
def client(app):
    return app.test_client()


@pytest.fixture
def public_app(workspace, monkeypatch):  # noqa: F811
    """As on a network address, where everyone signs in. Its password hashes are cheap."""
    monkeypatch.setattr(
        users, "generate_password_hash", partial(users.generate_password_hash, method="pbkdf2:sha256:1")
    )
    return create_app(Plant(workspace), public=True)


@pytest.fixture
def client_as(public_app, workspace):  # noqa: F811
    """Call it with a role for a client that is signed in under that name."""

    def signed_in(role):
        people = users.UserTable(workspace.database)
        if role not in [user["name"] for user in people.list_all()]:
            people.add(role, role, PASSWORD, "a test")
        client = public_app.test_client()
        assert sign_in(client, role).status_code == 303
        return client

    return signed_in
