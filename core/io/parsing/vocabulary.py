"""Common headings, units and status texts. They are hints: the layouts also test a column's contents."""

import re
import unicodedata
from functools import lru_cache


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# All sets hold the output of `normalize_name`.
TIME = _split_words(
    "time timestamp timestamps datetime date dateandtime tstamp ts timestring eventtime sampletime logtime localtime "
    "epoch unixtime epochms unixtimestamp timestampms timestamputc timeutc utc datetimeutc iptrendtime zeit "
    "zeitstempel datum uhrzeit datumzeit datumuhrzeit heure dateheure horodatage fecha hora fechahora datahora tempo "
    "tiempo tijd 时间 日期 日期时间 时间戳 采样时间 時間 日時"
)
LABELS = tuple(  # In order of preference.
    "label labels 标签 faultnumber fault faultid faultno faulttype faultcode faultname faultlabel faultclass class "  # noqa: SIM905
    "classlabel anomaly isanomaly anomalylabel isfault normalattack attack attflag 故障 故障类型 类别".split()
)
POSSIBLE_LABELS = _split_words("state status mode condition category target machinestatus zustand 状态 工况")
NORMAL = _split_words("normal 正常")
GROUND_TRUTH = frozenset({"changepoint", *LABELS})
BINARY_STATES = _split_words("0 1 on off run stop running stopped true false open closed shut auto manual")
COUNTERS = _split_words(
    "sample samples sampleno samplenumber sampleid index idx row rowid rowno rownumber record recordno no nr id "
    "step timestep scan obs observation seq sequence level0 序号"
)
TAG_NAMES = _split_words(
    "tag tagname tagid tagindex tagpath name varname variable variablename point pointname pointid item itemid "
    "itemname sensor sensorid sensorname signal signalname channel parameter metric field nodeid 位号 点名 变量 测点 "
    "attribute attributename valueid tags"
)
ASSETS = _split_words("element asset device equipment machine unit site area host measurement 设备")
TYPED_VALUES = _split_words("floatvalue intvalue realvalue doublevalue numericvalue boolvalue")
VALUES = TYPED_VALUES | _split_words(
    "value values val valuey varvalue tagvalue iptrendvalue reading wert messwert valeur valor 值 数值"
)
UNIT_HEADINGS = _split_words("unit units uom eu engunit engunits engineeringunits einheit unité unidad unidade 单位")
DESCRIPTIONS = _split_words("description descriptions descriptor desc comment comments remarks beschreibung 描述")
EXPORT_METADATA = _split_words("piinttsticks piintshapeid")
CALENDAR_FIELDS = ("year", "month", "day")
AGGREGATES = _split_words(
    "average avg mean total totals sum min minimum max maximum count median std stdev stddev summe mittelwert "
    "moyenne 平均 平均值 合计"
)

_STATUS = re.compile(
    r"\b(bad|fail\w*|error|err|timeout|timed out|no (good )?(data|value|result|sample)|pt created|shutdown|scan off|"
    r"configure|not connect\w*|(out|over|under) ?(of )?range|out of serv\w*|intf shut|arc off-line|offline|invalid|"
    r"unavailable|uncertain|undefined|missing|overflow|tag not found|n/?a|nan|null|none)\b|^#|^[\W_]+$",
    re.IGNORECASE,
)
_UNIT = (
    r"(?:[°º˚]\s?[cfk]?|℃|deg\.?\s?[cfk]?|%\w{0,4}|‰|[mkµμ]?(?:pa|bar)\s?(?:\(?[ag]\)?)?|psi[agd]?|atm|torr|mmhg|"
    r"(?:mm|in)(?:h2o|wc)|[nsa]?[mcdkµμ]?m[23²³]?|ft[23²³]?|[mkµμ]?(?:g|l|w|wh|v|a|j|hz|n|nm|va|mol|s)|gj|t|lbs?|"
    r"gal|bbl|[ms]*s?cf[dhm]?|gp[mh]|bpd|tph|rpm|pp[mb]v?|ph|cp|btu|kcal|sec|min|hr?|d|day|[cfk]|"
    r"(?:wt|vol|mol)\s?%|pct)"
)
_COMPOUND_UNIT = re.compile(rf"(?:{_UNIT}|1(?=/))(?:\s?[/·*]\s?{_UNIT})*|-", re.IGNORECASE)
_BRACKETED = re.compile(r"(.*\S)\s*(?:\[([^\[\]]*)\]|[(（]([^()]*)[)）])")
_ELAPSED = re.compile(r"(?:elapsed(?:time)?|timeelapsed|(?:sim|simulation|rel|relative)?time|zeit|时间)(?:in)?(.*)")
SECONDS_PER_UNIT = {
    unit: seconds
    for seconds, units in (
        (1e-9, "ns nsec nanos nanosecond nanoseconds"),
        (1e-6, "us μs usec micros microsecond microseconds"),
        (1e-3, "ms msec millis millitm millisecond milliseconds"),
        (1.0, "s sec secs second seconds"),
        (60.0, "min mins minute minutes"),
        (3600.0, "h hr hrs hour hours stunde"),
        (86400.0, "d days"),
    )
    for unit in units.split()
}
KEYWORDS = TIME.union(
    EXPORT_METADATA,
    GROUND_TRUTH,
    POSSIBLE_LABELS,
    COUNTERS,
    TAG_NAMES,
    ASSETS,
    VALUES,
    CALENDAR_FIELDS,
    SECONDS_PER_UNIT,
)


@lru_cache(maxsize=50_000)
def clean_text(text: str) -> str:
    """Return `text` in NFC, without invisible characters and without outer or repeated whitespace."""
    return " ".join(re.sub(r"[\ufeff\u200b\x00]|\x1b\[[\d;]*m", "", unicodedata.normalize("NFC", text)).split())


@lru_cache(maxsize=50_000)
def normalize_name(name: str) -> str:
    """Return the lookup key of `name`: its letters and digits, case-folded."""
    return re.sub(r"[\W_]", "", name.casefold())


def is_status(text: str) -> bool:
    """Return whether `text` is what a historian writes instead of a missing value."""
    return _STATUS.search(text) is not None


def is_unit(text: str) -> bool:
    """Return whether `text` is a common engineering unit, optionally in brackets."""
    return len(text) < 30 and _COMPOUND_UNIT.fullmatch(text.strip("[]() ")) is not None


@lru_cache(maxsize=50_000)
def is_time_heading(heading: str) -> bool:
    """Return whether `heading`, without any bracketed suffix, is a common name of a time column."""
    return normalize_name(re.sub(r"[(\[].*", "", heading)) in TIME


@lru_cache(maxsize=50_000)
def split_unit(heading: str) -> tuple[str, str]:
    """Split a `heading` such as `TI-101 [°C]` into name and unit. `XMEAS(1)` and `Zone[2]` have no unit."""
    heading = clean_text(heading)
    if re.fullmatch(r"Unnamed: \d+", heading):
        return "", ""
    if match := _BRACKETED.fullmatch(heading):
        name, in_brackets, in_parentheses = match.groups()
        if in_brackets is not None and not in_brackets.isdigit():
            return name, in_brackets.strip()
        is_separate = heading[len(name)] != "("
        if (unit := in_parentheses) and is_unit(unit) and (len(unit) > 1 or is_separate or unit in "%sh"):
            return name, unit.strip()
    return heading, ""


@lru_cache(maxsize=50_000)
def get_elapsed_time_unit(name: str, unit: str) -> float | None:
    """Return the seconds per count of an elapsed-time column; 0 if `name` and `unit` state none; None if not one."""
    name_key = normalize_name(name)
    # The first pattern is case-sensitive, because `T` is a temperature. LabVIEW writes `X_Value`.
    if match := re.fullmatch(r"(?:t|X_Value)(?:_(\w+))?", name) or _ELAPSED.fullmatch(name_key):
        stated_unit = match[1] or normalize_name(unit)
        return SECONDS_PER_UNIT.get(stated_unit) if stated_unit else 0.0
    return SECONDS_PER_UNIT[name_key] if name_key in ("seconds", "minutes", "hours") else None
