import json
import math

import numpy as np
import pytest

from plantmap.app.plant.sources.config import SourceConfig
from plantmap.app.plant.sources.messages.json_formats import JsonDecoder
from plantmap.app.plant.sources.mqtt.decoding import Invalidation
from plantmap.app.plant.sources.mqtt.sparkplug import SparkplugDecoder
from plantmap.app.plant.sources.mqtt.sparkplug_schema import get_payload_class
from tests.support.plant_fixtures import START

NAN = math.nan


@pytest.mark.parametrize(
    ("payload", "expected_time", "expected_value"),
    [
        (b"1.5", None, 1.5),
        (b"+1.5", None, 1.5),
        (b"true", None, 1),
        (b"I/O Timeout", None, NAN),
        (b"", None, NAN),
        (b'{"Value": 2, "ts": 1700000000500}', START + 500_000, 2),
        (b'{"v": 2, "t": 1700000000000000000}', START, 2),
        (b'{"Value": {"Type": 11, "Body": 2}, "SourceTimestamp": "2023-11-14T22:13:20Z"}', START, 2),
    ],
)
def test_the_value_of_a_topic(payload, expected_time, expected_value):
    (sample,) = JsonDecoder(None, ()).decode_message("T", payload)
    np.testing.assert_equal((sample.time, sample.values), (expected_time, {"T": expected_value}))


@pytest.mark.parametrize("message", [{"value": 2}, {"T": 2}], ids=["one value", "a whole sample"])
@pytest.mark.parametrize(
    ("quality", "codes", "expected"),
    [
        ({"status": "Bad"}, None, "bad"),
        ({"status": "Running"}, None, "good"),
        ({"q": False}, None, "bad"),
        ({"quality": "Uncertain"}, None, "bad"),
        ({"StatusCode": 0x80310000}, None, "bad"),
        ({"StatusCode": {"Code": 0x40900000, "Symbol": "UncertainLastUsableValue"}}, None, "bad"),
        ({"StatusCode": 0}, None, "good"),
        ({"quality": "192"}, None, "good"),
        ({"quality": "OK (0x0)"}, None, "good"),
        ({"quality": 0}, None, "ambiguous"),
        ({"quality": 0}, "opc-ua", "good"),
        ({"quality": 0}, "opc-da", "bad"),
        ({"quality": 64}, "opc-da", "bad"),
        ({"quality": 1}, "boolean", "good"),
    ],
)
def test_quality_conventions(message, quality, codes, expected):
    decoder = JsonDecoder(codes, ["T"])
    (sample,) = decoder.decode_message("T", json.dumps(message | quality).encode())
    np.testing.assert_equal(sample.values, {"T": 2 if expected == "good" else NAN})
    assert bool(decoder.quality.question) == (expected == "ambiguous")


def test_a_tag_may_be_called_quality():
    (sample,) = JsonDecoder(None, ["T", "quality", "q"]).decode_message("a", b'{"T": 1, "quality": 0, "q": false}')
    assert sample.values == {"T": 1, "quality": 0, "q": 0}


def test_a_sign_of_life_is_no_sample():
    decoder = JsonDecoder(None, ())
    assert decoder.decode_message("a", b'{"ts": 1700000000}') == decoder.decode_message("a", b"{}") == []


@pytest.fixture
def decode():
    """A function that passes one message of the edge node g/n to a decoder."""
    decoder = SparkplugDecoder(SourceConfig(address="mqtt://127.0.0.1/spBv1.0/g/#"))

    def decode_metrics(message_type, sequence, *metrics):
        payload = get_payload_class()(timestamp=START // 1000, seq=sequence, metrics=metrics).SerializeToString()
        events = decoder.decode_message(f"spBv1.0/g/{message_type}/n", payload)
        return [event.prefix if isinstance(event, Invalidation) else (event.time, event.values) for event in events]

    return decode_metrics


def test_sparkplug_sequence_numbers_aliases_and_deaths(decode):
    assert decode("NDATA", 7, {"alias": 1, "double_value": 1}) == []
    birth = {"name": "T", "alias": 1, "datatype": 1, "int_value": 255}
    assert decode("NBIRTH", 254, birth, {"name": "bdSeq", "long_value": 4})[:2] == ["g/n/", (START, {"T": -1})]
    assert decode("NDATA", 255, {"alias": 1, "int_value": 2**32 - 2}) == [(START, {"T": -2})]
    historical = {"alias": 1, "int_value": 3, "is_historical": True, "timestamp": START // 1000 - 5}
    assert decode("NDATA", 0, historical) == [(START - 5000, {"T": 3})]
    assert decode("NDATA", 2, {"alias": 1, "int_value": 4}) == ["g/n/", (START, {"T": 4})]
    assert math.isnan(decode("NDATA", 3, {"alias": 1, "is_null": True})[0][1]["T"])
    template = {"name": "Pump", "template_value": {"metrics": [{"name": "rpm", "float_value": 5}]}}
    assert decode("NDATA", 4, template) == [(START, {"Pump/rpm": 5})]
    assert decode("NDEATH", None, {"name": "bdSeq", "long_value": 3}) == []
    assert decode("NDEATH", None, {"name": "bdSeq", "long_value": 4}) == ["g/n/"]
    assert decode("NDATA", 5, {"alias": 1, "int_value": 4}) == []
