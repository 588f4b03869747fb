"""The command in terminals that are not UTF-8."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def run_inspect(tmp_path):
    path = tmp_path / "export.csv"
    path.write_text("温度,原因\n1.5,泄漏\n2.5,泄漏\n", encoding="utf-8")

    def run_command(*options, **environment):
        command = [sys.executable, "-m", "plantmap.app.cli", "inspect", path, *options]
        return subprocess.run(command, env=os.environ | environment, capture_output=True, check=True).stdout

    return run_command


def test_unencodable_tag_name_is_escaped(run_inspect):
    assert rb"\u6e29\u5ea6" in run_inspect(PYTHONIOENCODING="cp1252")


def test_a_column_is_named_in_an_ascii_locale(run_inspect):
    assert b"Labels:" in run_inspect("--label", "原因", LC_ALL="C", PYTHONUTF8="0")
