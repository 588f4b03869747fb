"""Binds a model's tags to names that become known one message at a time."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from plantmap.app.plant.sources.messages.samples import Sample, resolve_repeated_hour
from plantmap.app.plant.sources.rows.readings import HEARTBEAT, READING, Readings, find_differences
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.arrays import Ints

_UNBOUND = -2
_MAX_CACHE_SIZE = 100_000


class Conversion(NamedTuple):
    readings: Readings
    sample_indices: Ints  # For each reading.


class NameBindings:
    """A tag is read from the one full name that fits it. Once a second name fits, it is read from neither.

    `chosen` maps tags to keys or full names, and `saved` is the `names` of an earlier instance.
    """

    def __init__(
        self, tags: Sequence[str], chosen: Mapping[str, str], saved: Mapping[str, list[str]] | None = None
    ) -> None:
        self.tags = tags
        self.names = {tag: names for tag, names in (saved or {}).items() if tag in tags}  # At most two per tag.
        self._chosen_columns = {chosen[tag]: column for column, tag in enumerate(tags) if chosen.get(tag)}
        self._own_columns = {tag: column for column, tag in enumerate(tags) if not chosen.get(tag)}
        self._cache: dict[tuple[str, ...], list[int]] = {}
        # By column, with two more elements for _UNBOUND and HEARTBEAT.
        self._is_usable = np.array([*(len(self.names.get(tag, ())) == 1 for tag in tags), False, True])

    def __contains__(self, key: object) -> bool:
        return key in self._chosen_columns or key in self._own_columns

    def get_columns(self, sample: Sample) -> list[int]:
        """Return the column of each value of `sample`, negative if it has none, and record the names."""
        cache_key = (sample.prefix, *sample.values)
        if (columns := self._cache.get(cache_key)) is None:
            if len(self._cache) >= _MAX_CACHE_SIZE // len(cache_key):
                self._cache.clear()
            columns = self._cache[cache_key] = [self._bind_key(sample, key) for key in sample.values]
        return columns

    def convert_samples(self, samples: Sequence[Sample]) -> Conversion:
        """Convert the timestamped `samples`. An empty sample becomes a heartbeat."""
        columns: list[int] = []
        values: list[float] = []
        for sample in samples:
            columns += self.get_columns(sample) or [HEARTBEAT]
            values += sample.values.values() or [0.0]
        sample_indices = np.arange(len(samples)).repeat([len(sample.values) or 1 for sample in samples])
        readings, numbers = np.zeros(len(columns), READING), np.array(values, float)
        numbers[np.isinf(numbers)] = np.nan
        readings["time"] = np.array([sample.time for sample in samples], np.int64)[sample_indices]
        readings["column"], readings["value"] = columns, numbers
        if (is_kept := self._is_usable.take(readings["column"])).all():
            return Conversion(readings, sample_indices)
        return Conversion(readings[is_kept], sample_indices[is_kept])

    def list_unbound_keys(self, samples: Iterable[Sample]) -> list[str]:
        """Return the keys in `samples` that supply no tag."""
        keys: dict[str, None] = {}
        for sample in samples:
            if _UNBOUND in (columns := self.get_columns(sample)):
                keys.update((key, None) for key, column in zip(sample.values, columns, strict=True) if column < 0)
        return list(keys)

    def get_matched_names(self) -> dict[str, str]:
        """Return the full name of each tag that has exactly one."""
        return {tag: names[0] for tag, names in self.names.items() if len(names) == 1}

    def describe_conflicts(self) -> str:
        """Return a message about the tags that two names fit, or "" if there are none."""
        if max(map(len, self.names.values()), default=0) < 2:
            return ""
        conflicts = [(tag, names) for tag, names in self.names.items() if len(names) > 1]
        tag, (first, second) = conflicts[0]
        others = f" The same holds for {len(conflicts) - 1} more." if len(conflicts) > 1 else ""
        return (
            f"{tag} is not read, because it arrives both as {first[:200]} and as {second[:200]}.{others} "
            "Narrow the topic, or map the tag to one full name, and save the source."
        )

    def _bind_key(self, sample: Sample, key: str) -> int:
        name = sample.prefix + key
        column = self._chosen_columns.get(name, self._chosen_columns.get(key))
        suffix = key
        while column is None and suffix:
            column = self._own_columns.get(suffix)
            suffix = suffix.partition(sample.separator)[2] if sample.separator else ""
        if column is None:
            return _UNBOUND
        if name not in (names := self.names.get(tag := self.tags[column], [])):
            self.names[tag], self._is_usable[column] = [*names, name][:2], not names
        return column


def resolve_local_times(workspace: Workspace, unit: Unit, samples: Sequence[Sample], bindings: NameBindings) -> None:
    """Resolve the DST-ambiguous local times of `samples`, using `unit`'s stored rows."""

    def get_newest_time() -> int | None:
        newest = workspace.samples.get_latest_arrival(unit)
        return newest.time if newest else None

    def is_stored(sample: Sample) -> bool:
        readings = bindings.convert_samples([sample]).readings
        rows = workspace.samples.read_at(unit, readings["time"][:1], bindings.tags).values
        return bool(len(rows)) and not find_differences(rows[0, readings["column"]], readings["value"]).any()

    resolve_repeated_hour(samples, get_newest_time, is_stored)
