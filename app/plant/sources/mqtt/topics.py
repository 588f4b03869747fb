"""The topic filters of an MQTT source."""

from urllib.parse import unquote

from plantmap.app.plant.sources.config import SourceOptions
from plantmap.core.common.errors import InputError

SPARKPLUG_NAMESPACE = "spBv1.0"


def get_topic(config: SourceOptions) -> str:
    """Return the validated topic filter at the end of `config.address`."""
    return _validate_filter(unquote(config.address.partition("://")[2].partition("/")[2]))


def is_sparkplug(config: SourceOptions) -> bool:
    return get_topic(config).partition("/")[0] == SPARKPLUG_NAMESPACE


def parse_sparkplug_filter(topic: str) -> tuple[str, str, str]:
    """Return the group, edge node and device that the filter `topic` selects. "+" selects any."""
    _, group, _, node, device = ["+" if level == "#" else level for level in [*topic.split("/"), *"++++"][:5]]
    return group, node, device


def list_filters(config: SourceOptions) -> list[str]:
    """Return the filters to subscribe to for `config`."""
    if is_sparkplug(config):  # Births, deaths and sequence numbers need all of an edge node's messages.
        group, node, _ = parse_sparkplug_filter(get_topic(config))
        return [f"{SPARKPLUG_NAMESPACE}/{group}/+/{node}/#"]
    return [get_topic(config), *([_validate_filter(config.status_topic)] if config.status_topic else [])]


def _validate_filter(topic: str) -> str:
    levels = topic.split("/")
    is_misplaced = "#" in levels[:-1] or any(len(level) > 1 and ("#" in level or "+" in level) for level in levels)
    if not topic or is_misplaced or not topic.isprintable():
        raise InputError(
            "End the address with a topic, like mqtts://broker/plant/reactor/#. A + or # must be a whole level."
        )
    return topic
