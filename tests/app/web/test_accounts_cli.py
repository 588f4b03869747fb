import pytest
from click.testing import CliRunner

from plantmap.app.cli import main
from plantmap.app.plant.storage.tokens import TokenTable
from plantmap.app.plant.storage.users import UserTable


@pytest.fixture
def run_command(workspace):
    return lambda line, stdin_text=None: CliRunner().invoke(
        main, [*line.split(), "--workspace", workspace.directory], stdin_text
    )


def test_a_user_is_added_changed_and_removed(run_command, workspace):
    users = UserTable(workspace.database)
    assert run_command("user add ana --role operator", " first password \r\n").exit_code == 0
    assert users.verify_password("ana", " first password ")["role"] == "operator"
    assert "already" in run_command("user add ANA", "first password\n").stderr
    run_command("user password ana", "second password\n")
    run_command("user role ana engineer")
    assert users.verify_password("ana", "second password")["role"] == "engineer"
    assert run_command("user list").stdout.splitlines()[1].split()[:2] == ["ana", "engineer"]
    run_command("user remove ana")
    assert "no user called ana" in run_command("user remove ana").stderr
    assert len(workspace.audit.list_latest(9)) == 4


def test_a_short_or_missing_password_adds_nobody(run_command, workspace):
    for stdin_text in ("short\n", ""):
        assert "8 to 256" in run_command("user add ana", stdin_text).stderr
    assert UserTable(workspace.database).list_all() == []


def test_a_token_is_printed_alone_and_only_once(run_command, workspace):
    token = run_command("token add historian --role sender").stdout.strip()
    assert TokenTable(workspace.database).find_principal(token).role == "sender"
    listing = run_command("token list").stdout
    assert "historian" in listing
    assert token not in listing
    run_command("token revoke historian")
    assert TokenTable(workspace.database).find_principal(token) is None


@pytest.mark.parametrize("options", [["--host", "plant-server.invalid"], ["--behind-proxy"]])
def test_serve_needs_a_user_before_it_touches_anything(tmp_path, options):
    result = CliRunner().invoke(main, ["serve", *options, "--workspace", str(tmp_path / "w")])
    assert result.exit_code != 0
    assert "plantmap user add NAME --role engineer" in result.stderr
    assert not (tmp_path / "w").exists()
