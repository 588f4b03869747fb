"""The status of every unit, in order of urgency. All screens share it, and its cost per second is bounded."""

import random
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.runtime.status import UnitStatus, get_status
from plantmap.app.plant.storage.alarms import AlarmCounts
from plantmap.app.plant.storage.units import MAX_NAME_LENGTH
from plantmap.app.web.components.elements import compute_digest
from plantmap.app.web.components.forms import format_count
from plantmap.app.web.pages.overview.tiles import Tile, describe_tile, is_healthy

MAX_FULL_TILES = 20
REFRESH_SECONDS = 0.9
# A unit's status is read at once when its alarms, settings or errors change, and otherwise at this rate over all units.
STATUSES_PER_SECOND = 50
MAX_STATUS_AGE_SECONDS = 10
FIRST_READ_SECONDS = 0.5  # of each refresh; after a restart, reading a status loads the unit's model

# The kinds of state in descending urgency, each with its label in the summary.
_SUMMARY_LABELS = {
    "fault": "with a fault",
    "unknown": "with a fault",
    "no data": "not being watched",
    "shifted": "shifted",
    "shut down": "shut down",
    "paused": "paused",
    "normal": "normal",
}


@dataclass(frozen=True)
class Entry:
    status: UnitStatus
    counts: AlarmCounts
    is_dense: bool
    key: tuple[Any, ...]  # the entry is outdated once this differs
    expiry_time: float  # by the monotonic clock

    @cached_property
    def sort_key(self) -> tuple[Any, ...]:
        """Unacknowledged alarms come first, then the kind of state decides, then the name in natural order."""
        status, counts = self.status, self.counts
        kind_rank = list(_SUMMARY_LABELS).index(status.confirmed_kind)
        name = re.sub(r"\d+", lambda number: number[0].zfill(MAX_NAME_LENGTH), status.unit.name.casefold())
        return -counts.priority_rank, kind_rank, is_healthy(status, counts), name

    @cached_property
    def label(self) -> str:
        return _SUMMARY_LABELS[self.status.confirmed_kind]

    @cached_property
    def tile(self) -> Tile:
        return describe_tile(self.status, self.counts, is_dense=self.is_dense)

    @cached_property
    def digest(self) -> str:
        return compute_digest(self.tile)


class Snapshot(NamedTuple):
    summary: str
    unit_count: int
    entries: list[Entry]  # the most urgent first; without the units that have not been read yet


class SnapshotCache:
    def __init__(self, plant: Plant) -> None:
        self._plant, self._lock = plant, threading.Lock()
        self._entries: dict[int, Entry] = {}
        self._snapshot, self._expiry_time = Snapshot("", 0, []), float("-inf")

    def get_snapshot(self) -> Snapshot:
        with self._lock:
            if (now := time.monotonic()) >= self._expiry_time:
                self._snapshot, self._expiry_time = self._build_snapshot(now), now + REFRESH_SECONDS
            return self._snapshot

    def _build_snapshot(self, now: float) -> Snapshot:
        plant, no_alarms = self._plant, AlarmCounts()
        entries: dict[int, Entry] = {}
        units, counts_by_unit = plant.workspace.units.list_all(), plant.workspace.alarms.count_by_unit(with_shared=True)
        is_dense, max_age = len(units) > MAX_FULL_TILES, min(len(units) / STATUSES_PER_SECOND, MAX_STATUS_AGE_SECONDS)
        shared_key = is_dense, plant.is_scoring, plant.errors.get("scoring")
        unit_errors, source_errors = plant.scorer.errors, plant.source_supervisor.problems
        for unit in sorted(units, key=lambda unit: unit.id not in counts_by_unit):
            counts, entry = counts_by_unit.get(unit.id, no_alarms), self._entries.get(unit.id)
            key = shared_key, unit, counts, unit_errors.get(unit.name), source_errors.get(unit.name)
            if entry is None and len(entries) >= MAX_FULL_TILES and time.monotonic() - now > FIRST_READ_SECONDS:
                continue
            if entry is None or entry.key != key or now >= entry.expiry_time:
                entry = Entry(get_status(plant, unit), counts, is_dense, key, now + max_age * random.uniform(0.5, 1))
            entries[unit.id] = entry
        self._entries = entries
        ordered = sorted(entries.values(), key=lambda entry: entry.sort_key)
        return Snapshot(_format_summary(ordered, len(units)), len(units), ordered)


def _format_summary(entries: list[Entry], unit_count: int) -> str:
    counts = Counter(entry.label for entry in entries) + Counter({"not checked yet": unit_count - len(entries)})
    labels = dict.fromkeys(["not checked yet", *_SUMMARY_LABELS.values()])
    groups = [f"{counts[label]:,} {label}" for label in labels if counts[label]]
    return f"{format_count(unit_count, 'unit')}: {', '.join(groups)}" if unit_count else ""
