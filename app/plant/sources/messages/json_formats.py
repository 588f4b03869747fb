"""The JSON formats: Plantmap's list of samples, Kepware's IoT Gateway, Telegraf, and plain objects and values."""

import math
from collections.abc import Container
from typing import Annotated, Any, NotRequired, TypedDict, cast

from pydantic import AfterValidator, Field, StrictStr, TypeAdapter, ValidationError
from pydantic_core import from_json

from plantmap.app.plant.sources.messages.samples import Sample, parse_iso_timestamp, parse_timestamp
from plantmap.app.plant.sources.quality import QualityCodes, QualityReader, has_bad_word
from plantmap.core.common.errors import InputError
from plantmap.core.io.text_states import encode_state

MAX_SAMPLES = 100_000
MAX_BYTES = 32 * 2**20
_EXAMPLE = '{"time": "2024-03-01T14:05:00Z", "values": {"TI-101": 181.9}}'
_TIME_KEYS = ("time", "timestamp", "ts", "sourcetimestamp")
_QUALITY_KEYS = ("quality", "q", "statuscode", "status", "good")

# Null and, as in a file, a status text such as "Bad" are missing values. Other text is a state.
type _Text = Annotated[str | None, AfterValidator(lambda text: encode_state(text or ""))]
type _Value = Annotated[float | _Text, Field(union_mode="left_to_right")]


class _SampleBody(TypedDict):
    time: StrictStr
    values: dict[str, _Value]


class _KepwareItem(TypedDict):
    id: str
    v: Any
    q: NotRequired[Any]
    t: NotRequired[Any]


class _KepwareMessage(TypedDict):
    timestamp: NotRequired[Any]
    values: list[_KepwareItem]


class _TelegrafMetric(TypedDict):
    name: str
    tags: NotRequired[dict[str, str]]
    fields: dict[str, Any]
    timestamp: Any


_SAMPLE_LIST = TypeAdapter(list[_SampleBody])
_KEPWARE = TypeAdapter(_KepwareMessage)
_TELEGRAF = TypeAdapter(_TelegrafMetric)


def parse_json(body: bytes) -> Any:
    try:
        return from_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValueError:
        raise InputError(f"This is not valid JSON. Send a list like [{_EXAMPLE}].") from None


def parse_value(value: Any) -> float:
    """Return `value` as a number, or NaN if it is none."""
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        return math.nan


def parse_reading(value: Any) -> float:
    """Return a tag's `value` as a number, as the code of a text state, or as NaN."""
    number = parse_value(value)
    return encode_state(value) if math.isnan(number) and isinstance(value, str) else number


class JsonDecoder:
    """Decodes parsed JSON. A key among `tag_names` is always a tag, even if it is called `quality` or `status`."""

    def __init__(self, quality_codes: QualityCodes | None, tag_names: Container[str]) -> None:
        self.quality, self._tag_names = QualityReader(quality_codes), tag_names

    def decode_request(self, content: Any, prefix: str = "") -> list[Sample]:
        """Decode a format in which every value has a name and a time. Full names start with `prefix`."""
        if isinstance(content, dict) and isinstance(content.get("metrics"), list):
            content = content["metrics"]
        entries = content if isinstance(content, list) else [content]
        _validate_count(len(entries))
        try:
            if entries and _is_kepware(entries[0]):
                _validate_count(sum(len(entry["values"]) for entry in entries if _is_kepware(entry)))
                return [sample for entry in entries for sample in self._decode_kepware(entry, prefix)]
            if entries and _is_telegraf(entries[0]):
                return [self._decode_telegraf(entry, prefix) for entry in entries]
        except ValidationError as error:
            details = error.errors()[0]
            location = ".".join(map(str, details["loc"]))[:100]
            raise InputError(f"This gateway message is malformed at {location!r}: {details['msg']}.") from None
        return _decode_sample_list(content, prefix)

    def decode_message(self, topic: str, payload: bytes) -> list[Sample]:
        """Decode an MQTT `payload`: a format of `decode_request`, an object of tags, or the value of `topic`."""
        if len(payload) > MAX_BYTES:
            raise InputError(f"It has {len(payload):,} bytes, and the limit is {MAX_BYTES // 2**20} MB.")
        if payload.lstrip()[:1] not in (b"{", b"["):
            text = payload.strip(b'" \r\n\t').lower().decode(errors="replace")
            return [Sample(None, {topic: parse_reading({"true": 1, "false": 0}.get(text, text))}, separator="/")]
        content = parse_json(payload)
        is_batch = isinstance(content, list) or isinstance(content.get("metrics"), list)
        if is_batch or _is_kepware(content) or _is_telegraf(content):
            return self.decode_request(content, f"{topic}/")

        keys = {key.lower(): key for key in content}
        value_key = keys.get("value") or (None if "v" in self._tag_names else "v" if "v" in content else None)
        time_keys = (*_TIME_KEYS, "t") if value_key else _TIME_KEYS
        timestamps = (parse_timestamp(content.pop(keys[key])) for key in time_keys if key in keys)
        timestamp, later_time = next(timestamps, (None, None))
        if value_key:
            value = content[value_key]
            value = value.get("Body") if isinstance(value, dict) else value  # An OPC UA Variant.
            is_good = all(self._is_good(key, content[keys[key]]) for key in _QUALITY_KEYS if key in keys)
            return [Sample(timestamp, {topic: parse_reading(value) if is_good else math.nan}, "", "/", later_time)]
        fields = content["values"] if isinstance(content.get("values"), dict) else content
        values = self._read_fields(fields, content)
        # A gateway's heartbeat has no tag data, so it must not renew their values.
        return [Sample(timestamp, values, f"{topic}/", "", later_time)] if values else []

    def _decode_kepware(self, entry: Any, prefix: str) -> list[Sample]:
        message, samples = _KEPWARE.validate_python(entry), []
        for item in message["values"]:
            timestamp, later_time = parse_timestamp(item.get("t", message.get("timestamp")))
            value = parse_reading(item["v"]) if self.quality.is_good(item.get("q")) else math.nan
            samples.append(Sample(timestamp, {item["id"]: value}, prefix, ".", later_time))
        return samples

    def _decode_telegraf(self, entry: Any, prefix: str) -> Sample:
        metric = _TELEGRAF.validate_python(entry)
        tags, (timestamp, later_time) = metric.get("tags", {}), parse_timestamp(metric["timestamp"])
        # The tags identify the series, so two machines with the same field names stay apart.
        labels = [f"{key}={value}" for key, value in sorted(tags.items()) if key.lower() not in _QUALITY_KEYS]
        values = self._read_fields(metric["fields"], tags | metric["fields"])
        series = ",".join([metric["name"], *labels])
        return Sample(timestamp, values or {"": math.nan}, f"{prefix}{series}/", "", later_time)

    def _read_fields(self, fields: dict[str, Any], envelope: dict[str, Any]) -> dict[str, float]:
        """Return the values of `fields`, all missing if `envelope` has a bad quality for the whole sample."""
        quality_keys = [key for key in envelope if key.lower() in _QUALITY_KEYS and key not in self._tag_names]
        is_good = all(self._is_sample_good(key.lower(), envelope[key]) for key in quality_keys)
        return {
            key: self._read_field(value) if is_good else math.nan
            for key, value in fields.items()
            if key not in quality_keys
        }

    def _read_field(self, value: Any) -> float:
        if not isinstance(value, dict):
            return parse_reading(value)
        fields = {key.lower(): item for key, item in value.items()}
        is_good = all(self._is_good(key, fields[key]) for key in _QUALITY_KEYS if key in fields)
        return parse_reading(fields.get("value", fields.get("v"))) if is_good else math.nan

    def _is_good(self, key: str, quality: Any) -> bool:
        if key == "status" and isinstance(quality, str) and math.isnan(parse_value(quality)):
            return not has_bad_word(quality)  # It may be an operating state, such as "Running".
        codes = {"statuscode": QualityCodes.OPC_UA, "good": QualityCodes.BOOLEAN}.get(key)
        return self.quality.is_good(quality, codes)

    def _is_sample_good(self, key: str, quality: Any) -> bool:
        """Beside several tags, a number may be a measurement that the model does not use, such as a product quality."""
        is_number = not isinstance(quality, bool) and not math.isnan(parse_value(quality))
        if key == "status" and not is_number and str(quality).lower().startswith(("fault", "error", "fail")):
            return True  # The machine's state: its measurements matter most now.
        if not is_number or key == "statuscode":
            return self._is_good(key, quality)
        is_code = self.quality.codes is not None or (key == "quality" and parse_value(quality) == 0)
        return not is_code or self._is_good(key, quality)


def _validate_count(sample_count: int) -> None:
    if sample_count > MAX_SAMPLES:
        raise InputError(f"There are {sample_count:,} samples, and the limit is {MAX_SAMPLES:,} at a time.")


def _is_kepware(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("values"), list) and "time" not in entry


def _is_telegraf(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("fields"), dict)


def _decode_sample_list(content: Any, prefix: str) -> list[Sample]:
    try:
        bodies = _SAMPLE_LIST.validate_python(content)
    except ValidationError as error:
        match error.errors()[0]["loc"]:
            case (int(index), "values", str(name), *_):
                raise InputError(f"Sample {index + 1}, {name[:100]}: the value must be a number or null.") from None
            case (int(index), *_):
                raise InputError(f"Sample {index + 1}: It must look like {_EXAMPLE}.") from None
        raise InputError(f"Send a list of samples, like [{_EXAMPLE}].") from None
    samples = []
    for number, body in enumerate(bodies, start=1):
        try:
            timestamp, later_time = parse_iso_timestamp(body["time"])
        except InputError as error:
            raise InputError(f"Sample {number}: {error}") from None
        samples.append(Sample(timestamp, cast("dict[str, float]", body["values"]), prefix, "", later_time))
    return samples
