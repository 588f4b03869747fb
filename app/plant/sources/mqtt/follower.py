"""Turns the messages of one MQTT session into a unit's readings."""

import math
import time
from collections import deque
from collections.abc import Sequence

import numpy as np

from plantmap.app.plant.sources.base import Feed
from plantmap.app.plant.sources.config import SourceConfig
from plantmap.app.plant.sources.messages.bindings import NameBindings, resolve_local_times
from plantmap.app.plant.sources.messages.samples import Sample
from plantmap.app.plant.sources.mqtt.decoding import Invalidation, PlainDecoder
from plantmap.app.plant.sources.mqtt.session import Message
from plantmap.app.plant.sources.mqtt.sparkplug import SparkplugDecoder
from plantmap.app.plant.sources.mqtt.topics import is_sparkplug
from plantmap.app.plant.sources.rows.cadence import MIN_PUBLISHER_TIMEOUT, SECOND
from plantmap.app.plant.sources.rows.ingestion import ReadingBatch, get_row_period
from plantmap.app.plant.sources.rows.readings import HEARTBEAT, Readings, build_readings, concatenate_readings
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list
from plantmap.core.history import OUTAGE_PERIODS
from plantmap.core.model.model import Model

HEARTBEAT_SECONDS = 1.0
_INTERVAL_COUNT = 20


def create_decoder(config: SourceConfig, bindings: NameBindings) -> PlainDecoder | SparkplugDecoder:
    return SparkplugDecoder(config) if is_sparkplug(config) else PlainDecoder(config, bindings)


class MessageFollower:
    """Times are in microseconds, except those from the monotonic clock, which are in seconds."""

    def __init__(self, feed: Feed, config: SourceConfig, model: Model) -> None:
        self._feed, self._config, self._tags = feed, config, model.source_tags
        self._bindings = NameBindings(
            model.source_tags, config.tags, feed.get_current_unit().source_offset.get("names")
        )
        self.decoder = create_decoder(config, self._bindings)
        self._period = get_row_period(feed.unit, model)
        self._timeout = max(MIN_PUBLISHER_TIMEOUT / SECOND, OUTAGE_PERIODS * self._period)
        self._on_change = self.decoder.has_session
        self._samples: list[Sample] = []  # Decoded, and not yet stored.
        self._retained: dict[str, Sample] = {}  # By full name. They count from the first live message.
        self._ignored_tags: set[str] = set()  # Those with only a retained value of unknown age.
        self._tag_times = np.full(
            len(model.source_tags), EARLIEST
        )  # Of each tag's newest reading, while that is valid.
        self._intervals: deque[int] = deque(maxlen=_INTERVAL_COUNT)  # Between the newest times of successive batches.
        self._connect_time = self._arrival_time = time.time_ns() // 1000
        self._backlog_end: int | None = self._connect_time
        self._conflicts = self._bindings.describe_conflicts()
        self._trouble = self._last_error = ""
        self._dropped_count = 0
        self._heard_at = self._heartbeat_at = -math.inf
        self._newest_time = EARLIEST
        self._has_data_at = time.monotonic() if feed.workspace.samples.get_latest_arrival(feed.unit) else -math.inf
        # Changes are lost at QoS 0 and when the broker's queue overflows, and the broker reports neither.
        self.mark_break()

    @property
    def has_timers(self) -> bool:
        """Whether `advance_clock` may have work before the next message."""
        return self._on_change or self._feed.has_timers

    def mark_break(self) -> None:
        """Store the decoded samples, and hold none of the current values any longer."""
        self._store_samples()
        self._newest_time = self._feed.ingest_batch(ReadingBatch(self._tags, after_break=True)).newest_time
        self._tag_times[:], self._heard_at = EARLIEST, -math.inf

    def process_messages(self, messages: Sequence[Message], *, is_backlog: bool = False) -> None:
        """Store `messages`. If `is_backlog`, they were queued by the broker, so their arrival time is unused."""
        error_message = ""
        for message in messages:
            try:
                events = self.decoder.decode_message(message.topic, message.payload)
            except InputError as error:
                error_message = self._last_error = f"A message on {message.topic[:100]} cannot be read. {error}"
                events = self.decoder.list_unreadable_events(message.topic)
            for event in events:
                if isinstance(event, Invalidation):
                    self._invalidate_values(event)
                elif message.retain:
                    self._add_retained_sample(event)
                else:
                    self._add_sample(event, is_backlog)
        self._store_samples(use_retained=not is_backlog)
        is_idle = time.monotonic() - self._has_data_at > self._timeout
        if is_idle and not self._trouble and any(not message.retain for message in messages):
            unmatched = "Messages arrive, but with none of the model's tags. Map them on the Sources page."
            self._trouble = error_message or next(iter(self.decoder.list_notices()), unmatched)

    def advance_clock(self) -> None:
        """Extend the rows of an on-change publisher that is idle, for as long as it counts as alive."""
        now = time.monotonic()
        if self._on_change and self._heard_at > -math.inf and now - self._heartbeat_at >= HEARTBEAT_SECONDS:
            quiet_seconds, max_seconds = now - self._heard_at, self._get_max_quiet_seconds()
            if self._heartbeat_at - self._heard_at < max_seconds:
                heartbeat = self._newest_time + round(min(quiet_seconds, max_seconds) * SECOND), HEARTBEAT, 0.0
                self._ingest_readings(build_readings([heartbeat]), is_derived=True)
            elif quiet_seconds > self._timeout:
                self.mark_break()
            self._heartbeat_at = now
        self._feed.close_due_rows()

    def publish_state(self) -> None:
        notices = [*self.decoder.list_notices(), self._conflicts, self._last_error]
        if self._ignored_tags:
            notices.append(
                f"Missing until published again, as the retained value may be old: "
                f"{format_list(sorted(self._ignored_tags), 6)}. If retained values are always current, say so in the "
                "source's options (--trust-retained)."
            )
        if self._dropped_count:
            notices.append(f"{self._dropped_count:,} queued messages were dropped, because they have no timestamp.")
        has_no_tags = self._conflicts and not self._bindings.get_matched_names()
        self._feed.update_state(
            trouble=self._conflicts if has_no_tags else self._trouble,
            notices=[notice for notice in notices if notice],
            names=dict(self._bindings.names),
        )

    def _get_max_quiet_seconds(self) -> float:
        if self.decoder.has_session:
            return math.inf
        # Silence from a publisher that sends every period means that it is gone, not that nothing changes.
        is_regular = len(self._intervals) == _INTERVAL_COUNT and max(self._intervals) <= 2 * self._period * SECOND
        return self._period if is_regular else self._timeout

    def _add_sample(self, sample: Sample, is_backlog: bool) -> None:
        if sample.time is None and is_backlog:
            self._dropped_count += max(self._bindings.get_columns(sample)) >= 0
            return
        if sample.time is None:
            sample.time = self._get_arrival_time()
        # A queue that overflowed lacks the messages between its own and those published since the connection.
        if is_backlog and self._backlog_end is not None and sample.time >= self._backlog_end:
            self._backlog_end = None
            self.mark_break()
        self._samples.append(sample)

    def _get_arrival_time(self) -> int:
        """Return the server's time, made unique so that two messages in one clock tick keep their order."""
        now = time.time_ns() // 1000
        self._arrival_time = self._arrival_time + 1 if 0 <= self._arrival_time - now < SECOND else now
        return self._arrival_time

    def _add_retained_sample(self, sample: Sample) -> None:
        columns = [column for column in self._bindings.get_columns(sample) if column >= 0]
        if sample.time is not None and not _is_topic_value(sample):
            self._samples.append(sample)  # It is valid at its own timestamp.
        elif self._config.trust_retained or (sample.time or EARLIEST) >= self._connect_time - self._timeout * SECOND:
            if columns:
                self._retained[sample.prefix + next(iter(sample.values))] = sample
        else:
            self._ignored_tags.update(self._tags[column] for column in columns)

    def _invalidate_values(self, event: Invalidation) -> None:
        self._store_samples()
        self._retained = {name: item for name, item in self._retained.items() if not name.startswith(event.prefix)}
        names = self._bindings.get_matched_names()
        is_covered = np.array([tag in names and names[tag].startswith(event.prefix) for tag in self._tags])
        is_valid = self._tag_times > EARLIEST
        if is_covered.any() and not (is_valid & ~is_covered).any():
            self._trouble = event.reason
            if is_valid.any():
                self.mark_break()
        elif len(columns := np.flatnonzero(is_covered & is_valid)):
            missing = build_readings((self._tag_times[column] + 1, column, math.nan) for column in columns.tolist())
            self._ingest_readings(missing, is_derived=True)
            self._tag_times[columns] = EARLIEST

    def _store_samples(self, *, use_retained: bool = False) -> None:
        if not self._samples and self._bindings.describe_conflicts() == self._conflicts:
            return
        samples, self._samples = self._samples, []
        resolve_local_times(self._feed.workspace, self._feed.unit, samples, self._bindings)
        readings, sample_indices = self._bindings.convert_samples(samples)
        if (conflicts := self._bindings.describe_conflicts()) != self._conflicts:
            self._conflicts = conflicts
            self.publish_state()  # Before anything else is stored, so that a restart cannot lose the conflict.
            self.mark_break()
        if not len(readings):
            return
        self._on_change |= any(_is_topic_value(samples[index]) for index in set(sample_indices.tolist()))
        if use_retained and self._retained:
            retained, self._retained = list(self._retained.values()), {}
            for sample in retained:
                sample.time = int(readings["time"].min())
            readings = concatenate_readings(readings, self._bindings.convert_samples(retained).readings)
        values = readings[readings["column"] != HEARTBEAT]
        np.maximum.at(self._tag_times, values["column"], values["time"])
        if self._ignored_tags:
            self._ignored_tags -= {self._tags[column] for column in values["column"]}
        self._trouble, self._has_data_at = "", time.monotonic()
        if (newest_time := self._ingest_readings(readings)) != self._newest_time:  # A clock correction lowers it.
            self._intervals.append(newest_time - self._newest_time)
            self._newest_time = newest_time
            self._heard_at = self._heartbeat_at = time.monotonic()

    def _ingest_readings(self, readings: Readings, *, is_derived: bool = False) -> int:
        batch = ReadingBatch(
            self._tags, readings, self._on_change, self.decoder.has_session, retained_by_source=is_derived
        )
        return self._feed.ingest_batch(batch).newest_time


def _is_topic_value(sample: Sample) -> bool:
    """Return whether `sample` is the value of a topic that carries one tag."""
    return not sample.prefix
