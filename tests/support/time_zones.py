"""A fixture that sets the local time zone of the test process."""

import time

import pytest


@pytest.fixture
def server_in_berlin():
    if not hasattr(time, "tzset"):
        pytest.skip("time.tzset is not available on this platform.")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield
    time.tzset()
