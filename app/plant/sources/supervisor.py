"""Keeps each unit's source running: in its own thread, unless it is passive."""

import threading
from collections.abc import Callable
from functools import partial

from plantmap.app.plant.common.error_registry import ErrorRegistry
from plantmap.app.plant.sources import SOURCES
from plantmap.app.plant.sources.base import Feed, SourceReplacedError
from plantmap.app.plant.sources.rows.ingestion import Receipt
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace

RETRY_SECONDS = 3


class SourceSupervisor:
    def __init__(self, workspace: Workspace, on_delivery: Callable[[Unit], None]) -> None:
        self.workspace = workspace
        self.problems = ErrorRegistry()
        self._on_delivery = on_delivery
        self._running: dict[int, tuple[Feed, threading.Thread | None]] = {}

    def sync_sources(self) -> None:
        """Start and stop sources to match the units table, which another process may have changed."""
        units = self.workspace.units.list_all()
        active_units = {unit.id: unit for unit in units if unit.source and unit.version and not unit.paused}
        for unit_id, (feed, thread) in list(self._running.items()):
            unit = active_units.get(unit_id)
            if not feed.stopping.is_set() and (unit is feed.supervised_unit or feed.is_for(unit)):
                feed.supervised_unit = unit
                continue
            feed.stopping.set()
            if not (thread and thread.is_alive()):
                self.problems.clear_error(feed.unit.name)
                del self._running[unit_id]
        for unit_id in active_units.keys() - self._running.keys():
            self._start_source(active_units[unit_id])

    def run_passive_sources(self) -> None:
        """Close the due rows of the sources that have no thread. Call it about once a second."""
        for feed, thread in list(self._running.values()):
            if thread is None and feed.has_timers:
                self._run_source(feed)

    def record_receipt(self, unit: Unit, receipt: Receipt) -> None:
        """Note that a request for the passive source of `unit` was committed with `receipt`."""
        if running := self._running.get(unit.id):
            running[0].record_receipt(receipt)
        else:
            self._record_delivery(unit)

    def stop(self) -> None:
        for feed, _ in self._running.values():
            feed.stopping.set()
        for _, thread in self._running.values():
            if thread:
                thread.join(timeout=5)

    def _record_delivery(self, unit: Unit) -> None:
        self.problems.clear_error(unit.name)
        self._on_delivery(unit)

    def _start_source(self, unit: Unit) -> None:
        feed, thread = Feed(self.workspace, unit, partial(self._record_delivery, unit), supervised_unit=unit), None
        if not (unit.source in SOURCES and SOURCES[unit.source].is_passive):
            name = f"source {unit.name}"
            thread = threading.Thread(target=self._run_with_retries, args=(feed,), name=name, daemon=True)
            thread.start()
        self._running[unit.id] = feed, thread

    def _run_with_retries(self, feed: Feed) -> None:
        while not feed.stopping.is_set() and not self._run_source(feed):
            feed.stopping.wait(RETRY_SECONDS)

    def _run_source(self, feed: Feed) -> bool:
        """Run the source of `feed` once, and return whether it ended without an error."""
        try:
            SOURCES[str(feed.unit.source)]().run(feed)
        except SourceReplacedError:
            feed.stopping.set()
        except Exception as error:
            if not feed.stopping.is_set():
                self.problems.record_error(feed.unit.name, error)
            return False
        return True
