"""Decodes MQTT messages with JSON or plain payloads, including a publisher's last will."""

import math
import re
from typing import NamedTuple

from plantmap.app.plant.sources.config import SourceOptions
from plantmap.app.plant.sources.messages.bindings import NameBindings
from plantmap.app.plant.sources.messages.json_formats import JsonDecoder
from plantmap.app.plant.sources.messages.samples import Sample

_OFFLINE = r"offline|disconnected|(connection[ _])?lost|dead"
_OFFLINE_PAYLOAD = re.compile(
    rf'^\W*({_OFFLINE})\W*$|"(status|state|connection)"\s*:\s*"({_OFFLINE})"|"(online|connected)"\s*:\s*(false|0)\b',
    re.IGNORECASE,
)
_FALSE_PAYLOAD = re.compile(r"\W*(false|0|down|off)\W*", re.IGNORECASE)
_MAX_WILL_BYTES = 1000


class Invalidation(NamedTuple):
    """The values whose full names start with `prefix` are unknown from now on."""

    prefix: str
    reason: str


type Event = Sample | Invalidation


class PlainDecoder:
    has_session = False

    def __init__(self, config: SourceOptions, bindings: NameBindings) -> None:
        self._status_topic, self._bindings = config.status_topic, bindings
        self._json = JsonDecoder(config.quality_codes, bindings)

    def decode_message(self, topic: str, payload: bytes) -> list[Event]:
        """Return the events in `payload`. Raises `InputError` if it is unreadable."""
        from paho.mqtt.client import topic_matches_sub

        text = payload.decode(errors="replace") if len(payload) <= _MAX_WILL_BYTES else ""
        is_offline, reason = _OFFLINE_PAYLOAD.search(text), f"The publisher is offline, as {topic[:100]} reports."
        is_false = _FALSE_PAYLOAD.fullmatch(text)
        if self._status_topic and topic_matches_sub(self._status_topic, topic):
            return [Invalidation("", reason)] if is_offline or is_false else []
        samples = self._json.decode_message(topic, payload)
        is_will = is_offline or (is_false and topic.rpartition("/")[2].lower() in ("online", "connected"))
        if self._status_topic or not is_will or any(max(self._bindings.get_columns(item)) >= 0 for item in samples):
            return [*samples]
        # A will covers the topics beside and below it. If no tag is there, it may be that of a shared gateway.
        prefix = topic[: topic.rfind("/") + 1]
        has_tags = any(name.startswith(prefix) for name in self._bindings.get_matched_names().values())
        return [Invalidation(prefix if has_tags else "", reason)]

    def list_unreadable_events(self, topic: str) -> list[Event]:
        """Return the events for an unreadable message on `topic`: if it was a tag's value, the old one is stale."""
        is_bound = topic in self._bindings.get_matched_names().values()
        return [Sample(None, {topic: math.nan}, separator="/")] if is_bound else []

    def list_notices(self) -> list[str]:
        return [self._json.quality.question] if self._json.quality.question else []

    def pop_requests(self) -> list[tuple[str, bytes]]:
        """Return the (topic, payload) pairs to publish."""
        return []
