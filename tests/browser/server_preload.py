"""Imported once by the process from which the test servers are forked, which saves each of them seconds."""

import os
import time

from plantmap.app.plant.runtime.demos import BUNDLED_DATA_DIRECTORY
from plantmap.app.plant.runtime.warm_up import SKIP_VARIABLE
from plantmap.app.web import server  # noqa: F401
from plantmap.core import load
from plantmap.core.simulators.reactor import Reactor
from tests.browser.server_process import SERVER_ZONE

os.environ |= {SKIP_VARIABLE: "1", "TZ": SERVER_ZONE}
time.tzset()
load(BUNDLED_DATA_DIRECTORY / "reactor.plantmap").score(Reactor.record(20, 0))
