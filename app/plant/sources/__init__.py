"""The source classes, by the kind that a unit stores."""

from plantmap.app.plant.sources.base import Source
from plantmap.app.plant.sources.demo import DemoSource
from plantmap.app.plant.sources.files.source import FileSource
from plantmap.app.plant.sources.mqtt.source import MqttSource
from plantmap.app.plant.sources.opcua.source import OpcUaSource
from plantmap.app.plant.sources.push import PushSource
from plantmap.app.plant.sources.replay import ReplaySource
from plantmap.app.plant.sources.sql.source import SqlSource

SOURCES: dict[str, type[Source]] = {
    "http": PushSource,
    "opcua": OpcUaSource,
    "mqtt": MqttSource,
    "sql": SqlSource,
    "file": FileSource,
    "demo": DemoSource,
    "replay": ReplaySource,
}
