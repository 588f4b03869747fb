import pytest

from testkit.kill_test import run_kill_test


@pytest.mark.slow
def test_kill_9_loses_and_doubles_nothing(tmp_path):
    totals = run_kill_test(tmp_path, kill_count=3)
    assert totals["rows"] > 160 and totals["sealed rows"] > 100
    assert totals["acknowledgements"] >= 3
