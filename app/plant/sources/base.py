"""The interface of a source, and the feed through which it stores samples."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from plantmap.app.plant.sources.group_commit import commit_in_group
from plantmap.app.plant.sources.rows.assembly import RowLimitError
from plantmap.app.plant.sources.rows.ingestion import ReadingBatch, Receipt, ingest_batch
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.history.segments import MAX_GAP_PERIODS
from plantmap.core.model.model import Model

MIN_STALE_TIMEOUT = 5.0


class SourceReplacedError(Exception):
    """The unit was paused, removed or given another source, so this source must store nothing more."""


@dataclass
class Feed:
    """A running source's access to its unit."""

    workspace: Workspace
    unit: Unit  # As it was when the source started.
    on_delivery: Callable[[], None] = lambda: None
    stopping: threading.Event = field(default_factory=threading.Event)
    supervised_unit: Unit | None = None  # As the supervisor last read it, so that an idle source needs no query.
    has_timers: bool = True  # False while `close_due_rows` is known to have nothing to do.
    _state: dict[str, Any] | None = None

    def get_current_unit(self) -> Unit:
        return self.workspace.units.get(self.unit.name)

    def get_model(self) -> Model:
        return self.workspace.versions.load_model(self.supervised_unit or self.get_current_unit())

    def is_for(self, unit: Unit | None) -> bool:
        """Return whether `unit` is running with the source and config that this feed was started for."""
        if unit is None or unit.paused:
            return False
        return (unit.id, unit.source, unit.config) == (self.unit.id, self.unit.source, self.unit.config)

    def require_current_unit(self) -> Unit:
        """Return the unit as it is now, or raise `SourceReplacedError`."""
        unit = self.workspace.units.find(self.unit.name)
        if unit is None or not self.is_for(unit):
            raise SourceReplacedError
        return unit

    def ingest_batch(self, batch: ReadingBatch) -> Receipt:
        """Store a live source's `batch`, in several transactions if it produces too many rows for one."""
        try:
            receipt = self._commit_batch(batch)
        except RowLimitError:
            if len(times := np.unique(batch.readings["time"])) < 2:
                raise
            is_early = batch.readings["time"] < times[len(times) // 2]
            early = self.ingest_batch(replace(batch, readings=batch.readings[is_early], complete_until=EARLIEST))
            late = self.ingest_batch(replace(batch, readings=batch.readings[~is_early], after_break=False))
            outcomes = np.empty(len(is_early), np.int64)
            outcomes[is_early], outcomes[~is_early] = early.outcomes, late.outcomes
            receipt = Receipt(outcomes, early.row_count + late.row_count, late.newest_time, late.has_timers)
        self.record_receipt(receipt)
        return receipt

    def record_receipt(self, receipt: Receipt) -> None:
        """Note that a batch of the unit was committed with `receipt`."""
        if receipt.has_timers:
            self.has_timers = True
        self.on_delivery()

    def close_due_rows(self) -> None:
        """Close the rows whose timeout has passed, and publish the unit's lag. Call it about once a second."""
        if not self.has_timers:
            return
        self.has_timers, is_settled = False, False  # Cleared first, because another thread may ingest meanwhile.
        try:
            due_time, lags = self.workspace.assemblies.get_schedule(self.unit)
            if due_time <= time.time():
                self._commit_batch(ReadingBatch(()))
            self.update_state(lags={tag: math.ceil(lag) for tag, lag in lags.items()} or None)
            is_settled = due_time == math.inf and not lags
        finally:
            if not is_settled:
                self.has_timers = True

    def update_state(self, **changes: Any) -> None:
        """Merge `changes` into the unit's `source_offset`, which outlives a restart. Writes only if it differs."""
        if self._state is None:
            self._state = self.require_current_unit().source_offset
        if any(self._state.get(key) != value for key, value in changes.items()):
            with self.workspace.database.transaction():
                unit = self.require_current_unit()
                state = {key: value for key, value in (unit.source_offset | changes).items() if value is not None}
                if state != unit.source_offset:
                    self.workspace.units.set_source_offset(unit, state)
            self._state = state

    def deliver_rows(
        self, times: Ints, tags: Sequence[str], values: Floats, source_offset: dict[str, Any] | None = None
    ) -> int:
        """Store complete rows and `source_offset` in one transaction, and return how many rows were new."""

        def store_rows() -> int:
            if not self.is_for(self.workspace.units.find(self.unit.name)):  # The source is about to be stopped.
                return 0
            if source_offset is not None:
                self.workspace.units.set_source_offset(self.unit, source_offset)
            return self.workspace.samples.append(self.unit, times, tags, values)

        row_count = commit_in_group(self.workspace.database, store_rows)
        self.on_delivery()
        return row_count

    def _commit_batch(self, batch: ReadingBatch) -> Receipt:
        workspace = self.workspace
        return commit_in_group(workspace.database, lambda: ingest_batch(workspace, self.require_current_unit(), batch))


class Source(ABC):
    """Delivers one unit's samples."""

    title: ClassVar[str] = ""
    badge: ClassVar[str] = ""  # Marks data that is not from the running plant.
    is_passive: ClassVar[bool] = False  # It only receives requests, so it gets no thread, and `run` does not block.

    @abstractmethod
    def run(self, feed: Feed) -> None:
        """Deliver samples until `feed.stopping` is set. It runs in its own thread.

        An exception is shown to the operator, and `run` is called again after a delay.
        """

    def get_stale_timeout(self, unit: Unit, model: Model) -> float:
        """Return the seconds without a row after which `unit` has no data."""
        return max(MIN_STALE_TIMEOUT, MAX_GAP_PERIODS * (model.period or 60))

    def describe_silence(self, unit: Unit) -> str:
        """Return why `unit` gets no samples, if the source knows."""
        return ""

    def list_notices(self, unit: Unit) -> list[str]:
        """Return what users should know about `unit`'s data, although it is arriving."""
        return []

    def check_model(self, unit: Unit, model: Model) -> None:
        """Raise `InputError` if `model` cannot score the samples of `unit`."""
        return None
