"""Decodes Sparkplug B: births, aliases, sequence numbers, deaths and quality."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from plantmap.app.plant.sources.config import SourceOptions
from plantmap.app.plant.sources.messages.samples import Sample, parse_timestamp
from plantmap.app.plant.sources.mqtt.decoding import Event, Invalidation
from plantmap.app.plant.sources.mqtt.sparkplug_schema import get_payload_class
from plantmap.app.plant.sources.mqtt.topics import SPARKPLUG_NAMESPACE, get_topic, parse_sparkplug_filter
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list
from plantmap.core.io.text_states import encode_state

REBIRTH_INTERVAL_SECONDS = 30
_MESSAGE_TYPES = ("NBIRTH", "NDATA", "NDEATH", "DBIRTH", "DDATA", "DDEATH")
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # By datatype. Negative numbers are sent in two's complement.
_UNSIGNED_TYPES = (5, 6, 7, 8)
_BOOLEAN_TYPE = 11
_GOOD_QUALITY = 192


@dataclass
class _EdgeNode:
    birth_sequence: int | None = None  # Its `bdSeq`, which pairs a death with its birth.
    sequence: int | None = None
    names: dict[tuple[str, int], str] = field(default_factory=dict)  # By device ("" for the node) and alias.
    datatypes: dict[tuple[str, str], int] = field(default_factory=dict)  # By device and name.


class SparkplugDecoder:
    """The full name of a metric is GROUP/NODE/METRIC or GROUP/NODE/DEVICE/METRIC."""

    has_session = True

    def __init__(self, config: SourceOptions) -> None:
        group, node, self._device = parse_sparkplug_filter(get_topic(config))
        self._may_request = config.request_rebirth
        self._nodes: dict[tuple[str, str], _EdgeNode] = {}
        self._awaiting_birth: dict[tuple[str, str], float] = {}  # When the next rebirth request is due.
        if "+" not in (group, node):
            self._awaiting_birth[group, node] = 0

    def decode_message(self, topic: str, payload: bytes) -> list[Event]:
        """Return the events in `payload`. Raises `InputError` if it is unreadable."""
        from google.protobuf.message import DecodeError

        _, group, message_type, node_name, device = [*topic.split("/"), *[""] * 4][:5]
        if message_type not in _MESSAGE_TYPES:
            return []
        try:
            message = get_payload_class().FromString(payload)
        except DecodeError:
            raise InputError("It is not a Sparkplug B payload.") from None
        key, node_prefix = (group, node_name), f"{group}/{node_name}/"
        prefix = f"{node_prefix}{device}/" if device else node_prefix
        node = self._nodes.get(key)
        if message_type == "NDEATH":
            if node and len({node.birth_sequence, _get_birth_sequence(message)} - {None}) > 1:
                return []  # The will of an earlier session, delivered after the node reconnected.
            self._nodes.pop(key, None)
            return [Invalidation(prefix, f"The edge node {group}/{node_name} is offline.")]
        if message.body and not message.metrics:
            raise InputError("Its metrics are compressed. Turn compression off at the edge node.")

        events: list[Event] = []
        if message_type == "NBIRTH":
            node = self._nodes[key] = _EdgeNode(_get_birth_sequence(message))
            self._awaiting_birth.pop(key, None)
            events.append(Invalidation(prefix, ""))
        elif node is None:
            node = self._nodes[key] = _EdgeNode()
            self._awaiting_birth.setdefault(key, 0)
        elif node.sequence is not None and message.seq != (node.sequence + 1) % 256:
            self._awaiting_birth.setdefault(key, 0)
            events.append(Invalidation(node_prefix, ""))
        node.sequence = message.seq if message.HasField("seq") else None
        if self._device not in ("+", device):
            return events
        if message_type == "DDEATH":
            return [*events, Invalidation(prefix, f"The device {prefix.rstrip('/')} is offline.")]
        if message_type == "DBIRTH":
            events.append(Invalidation(prefix, ""))

        is_birth = message_type.endswith("BIRTH")
        for name, metric, parent in self._iterate_metrics(node, device, message.metrics, is_birth):
            # A birth has current values, whose own timestamps may be those of changes long ago.
            own_time = metric.timestamp or parent.timestamp
            milliseconds = message.timestamp if is_birth and not metric.is_historical else own_time
            milliseconds = milliseconds or own_time or message.timestamp
            value = _read_value(metric, node.datatypes.get((device, name))) if _is_good(parent) else math.nan
            events.append(
                Sample(parse_timestamp(milliseconds)[0] if milliseconds else None, {name: value}, prefix, "/")
            )
        return events

    def list_unreadable_events(self, topic: str) -> list[Event]:
        """Return the events for an unreadable message on `topic`, which may have had changes."""
        _, group, _, node_name = [*topic.split("/"), *[""] * 3][:4]
        return [Invalidation(f"{group}/{node_name}/", "")]

    def list_notices(self) -> list[str]:
        if not self._awaiting_birth:
            return []
        advice = "" if self._may_request else " Allow rebirth requests (--request-rebirth), or restart the edge node."
        nodes = format_list(["/".join(key) for key in self._awaiting_birth], 3)
        return [
            f"Waiting for a birth message from {nodes}. Until then, aliased and unchanged metrics are missing.{advice}"
        ]

    def pop_requests(self) -> list[tuple[str, bytes]]:
        """Return the (topic, payload) pairs of the rebirth requests that are due."""
        requests, now = [], time.monotonic()
        for (group, node), due_time in self._awaiting_birth.items():
            if self._may_request and due_time <= now:
                self._awaiting_birth[group, node] = now + REBIRTH_INTERVAL_SECONDS
                payload = get_payload_class()(timestamp=time.time_ns() // 10**6)
                payload.metrics.add(name="Node Control/Rebirth", datatype=_BOOLEAN_TYPE, boolean_value=True)
                requests.append((f"{SPARKPLUG_NAMESPACE}/{group}/NCMD/{node}", payload.SerializeToString()))
        return requests

    def _iterate_metrics(
        self, node: _EdgeNode, device: str, metrics: Iterable[Any], is_birth: bool, path: str = "", parent: Any = None
    ) -> Iterator[tuple[str, Any, Any]]:
        """Yield the name, metric and top-level metric of each value. A template's members are named TEMPLATE/MEMBER."""
        for metric in metrics:
            name = path + metric.name if metric.name else None
            if metric.HasField("alias"):
                if is_birth and name:
                    node.names[device, metric.alias] = name
                name = name or node.names.get((device, metric.alias))
            if name is None:
                continue
            if metric.HasField("datatype"):
                node.datatypes[device, name] = metric.datatype
            if not metric.HasField("template_value"):
                yield name, metric, parent or metric
            elif not (template := metric.template_value).is_definition:
                yield from self._iterate_metrics(node, device, template.metrics, is_birth, f"{name}/", parent or metric)


def _get_birth_sequence(message: Any) -> int | None:
    return next((metric.long_value or metric.int_value for metric in message.metrics if metric.name == "bdSeq"), None)


def _is_good(metric: Any) -> bool:
    properties = zip(metric.properties.keys, metric.properties.values, strict=False)
    return all((value.int_value or value.long_value) == _GOOD_QUALITY for key, value in properties if key == "Quality")


def _read_value(metric: Any, datatype: int | None) -> float:
    if metric.is_null or not _is_good(metric):
        return math.nan
    if metric.HasField("string_value"):
        return encode_state(metric.string_value)
    for name in ("double_value", "float_value", "boolean_value"):
        if metric.HasField(name):
            return float(getattr(metric, name))
    if not (metric.HasField("int_value") or metric.HasField("long_value")):
        return math.nan
    number = metric.int_value or metric.long_value
    if bits := _SIGNED_BITS.get(datatype or 0):
        return float((number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1))
    return float(number) if datatype in _UNSIGNED_TYPES else math.nan  # Without a birth, the sign is unknown.
