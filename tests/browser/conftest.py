"""Fixtures for a `plantmap serve` process and a Chromium page, in two different time zones.

The tests of one process share a port and a browser profile, so that Chromium compiles the scripts only once.
"""

import os
import shutil
import socket

import pytest
from playwright.sync_api import expect, sync_playwright

from plantmap.app.plant.common.roles import USER_ROLES
from tests.browser.server_process import Server
from tests.support.accounts import PASSWORD
from tests.support.plant_fixtures import reactor_model, readings, workspace  # noqa: F401

TIMEOUT_MS = 90_000  # only a failing test waits this long; the machine may be busy
BROWSER_ZONE = "America/Chicago"
# The headless shell is preferred, because it spends no CPU time on a browser's own interface.
BROWSER_COMMANDS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="session")
def port():
    """A loopback port that stays reserved between servers, by a socket that does not listen."""
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


@pytest.fixture
def start_server(tmp_path, port, request):
    """Return a function that serves the `workspace` fixture, with additional options such as "--demo", "five"."""

    def start(*options):
        if "--behind-proxy" in options:  # one user per role, named after it; see gestures.sign_in
            for role in USER_ROLES:
                request.getfixturevalue("workspace").users.add(role, role, PASSWORD, "a test")
        servers.append(Server(tmp_path / "workspace", port, *options))
        return servers[-1]

    servers = []
    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture(scope="session")
def profile_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("chromium")


@pytest.fixture(scope="module")  # Playwright holds an event loop, which other modules must not inherit
def browser_context(profile_directory):
    chromium = next(filter(None, map(shutil.which, BROWSER_COMMANDS)), None)
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Browser tests need chromium on the PATH.")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch_persistent_context(
            profile_directory,
            executable_path=chromium,
            viewport={"width": 1366, "height": 768},
            timezone_id=BROWSER_ZONE,
            reduced_motion="reduce",
        ) as context,
    ):
        context.set_default_timeout(TIMEOUT_MS)
        yield context


@pytest.fixture
def console_errors():
    """A test that causes errors on purpose clears this list."""
    return []


@pytest.fixture
def open_screen(start_server, browser_context, port, console_errors):
    """Return a function that opens a page. All of them close before any server stops.

    A console error fails the test. The content security policy makes one of each request to another machine.
    """
    pages = []

    def open_page():
        pages.append(page := browser_context.new_page())
        page.on("console", lambda message: message.type == "error" and console_errors.append(message.text))
        page.on("pageerror", lambda error: console_errors.append(str(error)))
        return page

    yield open_page
    for page in pages:
        page.close()
    session = browser_context.new_cdp_session(browser_context.pages[0])
    origin = f"http://127.0.0.1:{port}"
    session.send("Storage.clearDataForOrigin", {"origin": origin, "storageTypes": "cookies,local_storage"})
    assert console_errors == []


@pytest.fixture
def page(open_screen):
    return open_screen()
