"""Reserved names, and letter case in the names of users and tokens."""

import pytest

from plantmap.app.plant.common.roles import SYSTEM_ACTOR
from plantmap.core.common.errors import InputError
from tests.support.accounts import PASSWORD

pytestmark = pytest.mark.usefixtures("public_app")  # for its cheap password hashes


@pytest.mark.parametrize("name", [SYSTEM_ACTOR, "PLANTMAP", "Ｐlantmap", " Local  User "])
def test_the_names_of_automatic_actors_are_reserved(workspace, name):
    with pytest.raises(InputError, match="reserved"):
        workspace.users.add(name, "viewer", PASSWORD, "a test")


@pytest.mark.parametrize(("name", "variant"), [("Émile", "éMILE"), ("Ольга", "ОЛЬГА"), ("Weiß", "WEISS")])
def test_case_is_ignored_in_every_script(workspace, name, variant):
    workspace.users.add(name, "viewer", PASSWORD, "a test")
    token = workspace.tokens.add(name, "viewer", "a test")
    assert workspace.users.verify_password(variant, PASSWORD)["name"] == name
    assert len(workspace.audit.search(variant, 9)) == 2
    with pytest.raises(InputError, match=f"already a user called {name}"):
        workspace.users.add(variant, "viewer", PASSWORD, "a test")
    with pytest.raises(InputError, match=f"already a token called {name}"):
        workspace.tokens.add(variant, "viewer", "a test")
    workspace.tokens.revoke(variant, "a test")
    assert workspace.tokens.find_principal(token) is None


def test_existing_users_with_colliding_or_reserved_names_stay_distinct(workspace):
    workspace.users.add("Émile", "engineer", PASSWORD, "a test")
    for name in ("émile", "Plantmap"):
        workspace.database.write("INSERT INTO users SELECT ?, 'viewer', password_hash, 0 FROM users LIMIT 1", name)
    roles = [workspace.users.verify_password(name, PASSWORD)["role"] for name in ("ÉMILE", "éMILE", "plantmap")]
    assert roles == ["engineer", "viewer", "viewer"]
    workspace.users.remove("émile", "a test")
    assert [user["name"] for user in workspace.users.list_all()] == ["Plantmap", "Émile"]
