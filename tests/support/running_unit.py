"""A live unit, as the tests of sources observe it."""

import math

from plantmap.app.plant.runtime.status import get_status
from plantmap.app.plant.sources import SOURCES
from plantmap.app.plant.sources.setup import set_paused
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.core.simulators.reactor import Reactor
from tests.support.plant_fixtures import wait_until


class RunningUnit:
    """One unit of a running plant."""

    def __init__(self, plant, unit):
        self.plant, self.workspace, self.unit = plant, plant.workspace, unit

    def reload(self):
        return self.workspace.units.get(self.unit.name)

    def read_rows(self):
        return self.workspace.samples.read_after(self.unit, EARLIEST, 100_000, Reactor.tags)

    def read_values(self, tag):
        """Return the values of `tag`, with None where it is missing."""
        values = self.read_rows().values[:, Reactor.tags.index(tag)].tolist()
        return [None if math.isnan(value) else value for value in values]

    def get_outage(self):
        outage = get_status(self.plant, self.reload()).outage
        return outage.reason if outage else ""

    def get_notices(self):
        return " ".join(SOURCES[self.unit.source]().list_notices(self.reload()))

    def pause(self):
        set_paused(self.workspace, self.unit, True, "a test")
        wait_until(lambda: self.unit.id not in self.plant.source_supervisor._running, "the source to stop")
        self.workspace.database.write("UPDATE units SET source_offset = json_remove(source_offset, '$.trouble')")

    def resume(self):
        set_paused(self.workspace, self.unit, False, "a test")

    def wait_until_subscribed(self):
        wait_until(lambda: "trouble" in self.reload().source_offset and "broker" not in self.get_outage())

    def wait_for_rows(self, row_count):
        wait_until(lambda: len(self.read_rows()) >= row_count, f"{row_count} rows", 30)
        return self.read_rows()

    def wait_for_value(self, tag, value):
        wait_until(lambda: self.read_values(tag)[-1:] == [value], f"{tag} to be {value}", 30)

    def wait_for_notice(self, text):
        wait_until(lambda: text in self.get_notices(), f"a notice with {text!r}", 30)

    def wait_for_outage(self, text):
        wait_until(lambda: text in self.get_outage(), f"an outage with {text!r}", 30)
