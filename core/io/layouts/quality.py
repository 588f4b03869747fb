"""Finds quality columns, the value columns that each applies to, and the values that they flag."""

import re
from collections import Counter, defaultdict
from enum import Enum, auto
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from plantmap.core.common.arrays import Bools
from plantmap.core.io.layouts.roles import assign_role, varies_within_series
from plantmap.core.io.options import Role
from plantmap.core.io.parsing.table import Categories, Column, Table
from plantmap.core.io.parsing.vocabulary import BINARY_STATES, VALUES, is_status, normalize_name

# The words of a quality heading, by what they say of the codes below them.
_WORDS = {
    "quality": r"[qk][uvw]alit\D{1,4}|qual|calidad|qualidade|jakość|laatu|качество|质量码?|品質|integrity|qlevel|q[cf]",
    "flag": r"(?:status)?flags?",
    "status": r"q?status(?:code)?|sts|stato|estado|état|статус|q",  # These may also head the state of a machine.
    "bad": r"questionable|bad|invalid",
    "good": r"validity|valid|good",
    "error": r"error|err|fehler",
    "ok": r"ok",
    "confidence": r"confidence|p(?:ercen|c)tgood",
    "remark": r"substituted|annotated",
}
_WORD_GROUPS = "|".join(f"(?P<{key}>{words})" for key, words in _WORDS.items())
_QUALITY_HEADING = re.compile(rf"(?P<tag>.*?)(?:opc|data|value|iptrend|is)?(?:{_WORD_GROUPS})\d*")
_GOOD_TEXT = re.compile(r"\W*(good|ok\b|valid|gut|bon|buen|normal|好|良好|正常|g$)", re.IGNORECASE)
_BAD_TEXT = re.compile(r"\W*(bad|uncertain|questionable|suspect|doubtful|stale|schlecht|坏|[beu]$)", re.IGNORECASE)
_INFORMATIVE_TEXT = re.compile(r"\W*((unacked)?alarm|overrid\w+)(\W+((unacked)?alarm|overrid\w+))*\W*( @.*)?$", re.I)
_NUMERIC_CODE = re.compile(r"-?\d+(\.\d+)?|0x([\da-f]+)", re.IGNORECASE)
_GOOD_CODES = (0, 1, 100, 128)  # Of systems other than OPC.
_OPC_GOOD = 192  # The two high bits of the low byte.
_OPC_GOOD_STATES = (192, 216)  # With vendor bits in the high byte, only these are OPC codes: 500 is not.
_OPC_UA_UNCERTAIN = 2**30  # This and all higher codes are not good.
_MIN_CONFIDENCE = 50  # Percent; -1 stands for no value.
_MAX_CODE_COUNT = 20

type Code = float | str  # "" is an empty cell.


class Verdict(Enum):
    QUALITY = auto()
    DOUBTFUL = auto()  # The user is asked.
    TAG = auto()


class _Position(NamedTuple):
    """Where a group of code columns stands among a table's numeric tags."""

    tag_count: int
    is_adjacent: bool  # Every tag has a column of codes on the same side.
    is_recurring: bool  # There are several tags, each with such a column.
    has_tag: bool  # Position or heading gives each column's tag.


@lru_cache(maxsize=50_000)
def parse_quality_heading(heading: str) -> tuple[str, str]:
    """Return the normalized text before the quality word that ends `heading`, and the word's key in `_WORDS` or ""."""
    match = _QUALITY_HEADING.fullmatch(key := normalize_name(heading))
    return (match["tag"], match.lastgroup or "") if match else (key, "")


def is_unprefixed_quality(column: Column) -> bool:
    """Return whether `column` has a quality heading that names no tag, and no fractional numbers."""
    prefix, word = parse_quality_heading(column.name)
    return bool(word) and not prefix and (word == "confidence" or column.is_integral)


def _may_hold_quality(column: Column) -> bool:
    """Return whether the heading or the first numbers of `column` suggest quality codes."""
    words = (column.name, re.split(r"[\W_]", column.name)[0])
    return any(parse_quality_heading(each)[1] for each in words) or _OPC_GOOD in column.numbers[:20].tolist()


class CodeGroup:
    """The `columns` whose `heading` is the same but for a tag's name. They share one convention, so one tag that is
    always good, or always bad, is judged by the codes of the others. `tags` are the columns that their headings name.
    """

    def __init__(self, heading: str, tags: dict[Column, Column | None]) -> None:
        self.columns, self.tags = list(tags), tags
        prefix, self.word = parse_quality_heading(heading)
        self.is_bare = bool(self.word and not prefix)  # The heading is the quality word alone.
        self.counts = Counter[Code]()
        filled = [column.categories for column in self.columns if column.categories.codes.any()]
        for codes, names in filled or [self.columns[0].categories]:
            for name, count in zip(names, np.bincount(codes).tolist(), strict=False):
                self.counts[_parse_code(name)] += count
        self.numbers = np.array([code for code in self.counts if isinstance(code, float)])
        self.texts = [code for code in self.counts if isinstance(code, str) and code]
        self.varies = len(+self.counts) > 1
        ((code, count),) = self.counts.most_common(1)
        is_dominant = count > 0.7 * self.counts.total() and len(self.counts) <= _MAX_CODE_COUNT + 1
        self.usual: Code | None = code if is_dominant else None
        self.is_switch = set(self.numbers) <= {0, 1} and set(map(normalize_name, self.texts)) <= BINARY_STATES
        self.is_flag = self.is_switch and bool(self.word) and self.varies and not self.texts
        self.is_standard = self._has_standard_codes()
        self.is_plausible = is_dominant and bool(self.word or len(tags) > 1 or any(tags.values()))

    def _has_standard_codes(self) -> bool:
        """Return whether the columns hold words such as `Good`, OPC codes, or the flags that their heading promises."""
        codes, word = self.numbers, self.word
        if not len(codes):
            texts = [text for text in self.texts if normalize_name(text) != "normal"]
            is_known = [bool(_GOOD_TEXT.match(text) or _BAD_TEXT.match(text)) for text in texts]
            # A plant's own `Status` column may hold `OK` and `Trip`, and must not hide the values during a trip.
            if word not in ("", "error", "ok") and (word != "status" or any(self.tags.values())):
                return any(is_known)
            is_complete = all(known or is_status(text) for known, text in zip(is_known, texts, strict=True))
            words = (text for text in texts if not re.search(r"\w [^\W\d]", text))  # Not `Good parts`.
            has_good = any(map(_GOOD_TEXT.match, words))
            return is_complete and (any(is_known) if word == "status" else has_good)
        if word == "confidence":
            return bool(self.counts[100] > 0.3 * self.counts.total() and codes.max() == 100)
        if self.counts[_OPC_GOOD] > 0.3 * self.counts.total() and ((codes < 96) | (codes >= _OPC_GOOD)).all():
            return bool(word) or set(codes) <= {*range(0, 96, 4), *_OPC_GOOD_STATES}
        is_ua = word == "status" and codes.max() >= _OPC_UA_UNCERTAIN
        is_promised = is_ua or word in ("quality", "bad", "good", "remark")
        return is_promised and bool(((codes <= 1) | (codes >= _OPC_UA_UNCERTAIN)).all())

    def is_bad(self, code: Code) -> bool:
        """Return whether `code` marks a bad or uncertain value."""
        if isinstance(code, str):
            if any(map(_is_good_text, self.texts)):
                return bool(code) and not _is_good_text(code)
            if any(map(_is_bad_text, self.texts)):
                return bool(code) and _is_bad_text(code)
            is_foreign = self.word != "status" or any(column.is_explicit for column in self.columns)
            return is_foreign and bool(self.usual) and code not in ("", self.usual)  # Words of an unknown language.
        if self.word == "remark":
            return False
        if self.word in ("bad", "error", "good", "ok"):
            return bool(code) != (self.word in ("good", "ok"))
        if self.word == "confidence":
            return bool(code * (1 if self.numbers.max() > 1 else 100) < _MIN_CONFIDENCE)
        if _OPC_GOOD in self.counts:
            return not (_OPC_GOOD <= code < 256 or (0 <= code < 2**16 and int(code) & 0xFC in _OPC_GOOD_STATES))
        if self.word == "quality" and isinstance(self.usual, float) and self.usual < _OPC_UA_UNCERTAIN:
            return code != self.usual
        # Systems differ in their code for good, so take the most frequent one. Other flags describe the storage.
        good_code = max(_GOOD_CODES, key=self.counts.__getitem__)
        return code != good_code if self.counts[good_code] else self.word != "flag"


def find_code_groups(table: Table, columns: list[Column]) -> list[CodeGroup]:
    """Group those `columns` of `table` that may hold codes by their headings."""
    by_key = {column.key: column for column in table.select(None, Role.VALUE, Role.IGNORE)}
    name_counts = Counter(column.name for column in columns)
    candidates: defaultdict[str, dict[Column, Column | None]] = defaultdict(dict)
    for column in columns:
        is_known = column.role == Role.QUALITY or parse_quality_heading(column.name)[1] == "confidence"
        if column.has_times or not (
            is_known or (column.is_integral and len(np.unique(column.sample)) <= _MAX_CODE_COUNT)
        ):
            continue
        tag, heading = _find_named_tag(column, by_key)
        has_few_texts = column.is_textual and len(column.get_distinct_texts(_MAX_CODE_COUNT + 1)) <= _MAX_CODE_COUNT
        if is_known or tag or has_few_texts or _may_hold_quality(column) or name_counts[column.name] > 1:
            candidates[heading][column] = tag
    groups: defaultdict[tuple[str, bool], dict[Column, Column | None]] = defaultdict(dict)
    for heading, tags in candidates.items():  # `P-1 Status` may be a pump's 0 and 1, beside `TI-1 Status` with codes.
        is_mixed = parse_quality_heading(heading)[1] == "status" and not CodeGroup(heading, tags).is_switch
        for column, tag in tags.items():
            groups[heading, is_mixed and {*column.sample.tolist()} == {0, 1}][column] = tag
    return [CodeGroup(heading, tags) for (heading, _), tags in groups.items()]


def assign_quality_columns(table: Table) -> list[CodeGroup]:
    """Assign the quality role where the contents are codes and the heading or position gives their tag.

    Both are required: `P-1 Status` may be a pump's state, and `Quality` a product's. Return the doubtful groups.
    """
    groups = find_code_groups(table, table.select(None, Role.QUALITY, Role.VALUE, Role.IGNORE))
    groups = [group for group in groups if group.is_standard or group.is_plausible]
    codes = {column for group in groups for column in group.columns}
    tags = {
        each.index
        for each in table.select(None, Role.VALUE)
        if codes and each not in codes and each.has_numbers and not each.is_textual
    }
    is_adjacent = any({column.index + side for column in codes} >= tags for side in (-1, 1))
    standard_count, doubtful = sum(len(group.columns) for group in groups if group.is_standard), []
    for group in groups if tags else ():
        roles = {column.role for column in group.columns}  # The role of one column is the answer for all.
        is_recurring = len(tags) > 1 and (is_adjacent or len(group.columns) >= len(tags))
        position = _Position(len(tags), is_adjacent, is_recurring, is_recurring or all(group.tags.values()))
        verdict = _judge_group(group, position, standard_count)
        if verdict == Verdict.QUALITY or Role.QUALITY in roles:
            assign_role((column for column in group.columns if column.role is None), Role.QUALITY)
        elif roles == {None} and (verdict == Verdict.DOUBTFUL or _marks_frozen_values(table, group)):
            doubtful.append(group)
    return doubtful


def _judge_group(group: CodeGroup, position: _Position, standard_count: int) -> Verdict:
    """Judge `group` at its `position`. `standard_count` columns of the table hold standard codes."""
    if group.usual == "" and not group.varies:  # Flags that were never raised.
        return Verdict.QUALITY if group.is_bare or (group.word and position.has_tag) else Verdict.TAG
    if group.is_standard:
        return _judge_standard_codes(group, position, standard_count)
    if group.word in ("status", ""):
        return _judge_states(group, position)
    if group.word in ("error", "ok"):
        return Verdict.QUALITY if position.is_recurring and group.varies else Verdict.TAG
    has_codes = group.texts or group.usual in _GOOD_CODES or (position.is_recurring and group.word == "quality")
    if has_codes and (position.has_tag or (group.texts and group.is_bare and position.is_adjacent)):
        return Verdict.QUALITY
    return Verdict.DOUBTFUL if has_codes and group.is_bare and group.varies else Verdict.TAG


def _judge_standard_codes(group: CodeGroup, position: _Position, standard_count: int) -> Verdict:
    is_linked = position.has_tag or position.is_adjacent
    if group.word in ("good", "bad") and not (group.texts or is_linked):  # A lone `Valid` may be an analyser's signal.
        return Verdict.DOUBTFUL if group.is_bare and group.varies else Verdict.TAG
    if (group.word or standard_count > 1) and (position.has_tag or group.is_bare):
        return Verdict.QUALITY
    if group.texts:  # A lone `OK` and `Fail` may be a filter's own signal.
        return Verdict.QUALITY if is_linked and "ok" not in map(normalize_name, group.texts) else Verdict.TAG
    return Verdict.DOUBTFUL if is_linked and group.varies else Verdict.TAG  # A lone 192 may be a set point.


def _judge_states(group: CodeGroup, position: _Position) -> Verdict:
    """Judge codes that may be the states of machines. Unless 0 prevails, they are doubtful only beside every tag."""
    if group.usual == 0 and (not group.is_switch or "::" in group.columns[0].name):
        if position.has_tag and group.word:
            return Verdict.QUALITY
        is_doubtful = position.is_recurring or (group.is_bare and group.columns[0].key != "q")
    elif group.is_switch:
        is_doubtful = position.is_recurring and position.tag_count > 2 and group.is_flag
    else:
        is_doubtful = len(group.columns) >= position.tag_count > 1 and len(group.texts) > 1
    return Verdict.DOUBTFUL if is_doubtful else Verdict.TAG


def _marks_frozen_values(table: Table, group: CodeGroup) -> bool:
    """Return whether a tag that varies never does so during the rarer code of `group`, as if it had no reading."""
    for column, named_tag in group.tags.items() if group.is_flag else ():
        if tag := named_tag or (group.is_bare and column.key != "q" and table.columns[column.index - 1]):
            is_rare, varies = column.numbers == (group.usual == 0), np.abs(np.diff(tag.numbers)) > 0
            if is_rare.any() and varies.mean() > 0.3 and not (varies & is_rare[1:] & is_rare[:-1]).any():
                return True
    return False


def assign_series_quality(table: Table, doubtful: list[CodeGroup], series: Categories | None) -> list[CodeGroup]:
    """In a table with one value per row, accept a quality heading or codes alone. Return the `doubtful` groups."""
    groups = find_code_groups(table, others := [column for column in table.select(None) if column.key not in VALUES])
    if any(not each.is_textual and not is_unprefixed_quality(each) for each in table.select(None, Role.VALUE)):
        assign_role(filter(is_unprefixed_quality, others), Role.QUALITY)
        for group in (each for each in groups if each.is_standard):
            assign_role(
                group.columns if group.texts or (series and group.numbers.min() < _OPC_GOOD) else (), Role.QUALITY
            )
    if series is None:
        return doubtful
    if table.select(Role.QUALITY) or sum(not column.is_integral for column in table.select(None, Role.VALUE)) != 1:
        return []
    return [
        group
        for group in (CodeGroup(column.name, {column: None}) for column in others if column.is_integral)
        if (group.usual in _GOOD_CODES or (group.usual and group.texts)) and not group.is_switch
        if varies_within_series(group.columns[0].categories.codes, series)
    ]


def find_bad_values(table: Table, value_columns: list[Column], notes: list[str]) -> dict[int, Bools]:
    """Return, by index of `value_columns`, the rows that the quality columns of `table` flag as bad or uncertain."""
    if not (quality_columns := table.select(Role.QUALITY)):
        return {}
    ordered = sorted([*value_columns, *quality_columns], key=lambda column: column.index)
    spans = [list(span) for _, span in groupby(ordered, lambda column: column.role == Role.QUALITY)]
    # A heading that names no tag applies to the adjacent values if such columns recur, and otherwise to all.
    is_leading = ordered[0].role == Role.QUALITY != ordered[-1].role
    pairs = pairwise(spans if is_leading else spans[::-1]) if len(spans) > 3 else ()
    adjacent = {column: values for span, values in pairs for column in span}
    flags: dict[int, Bools] = {}
    for group in find_code_groups(table, quality_columns):
        for column, tag in group.tags.items():
            codes, names = column.categories
            is_bad = np.array([group.is_bad(_parse_code(name)) for name in names])[codes]
            if is_bad.any() and not (tag and tag.role == Role.IGNORE):
                notes.append(f"Column {column!r} marks {is_bad.sum():,} row(s) as bad; they count as missing.")
                for target in [tag] if tag else adjacent.get(column, value_columns):
                    flags[target.index] = flags.get(target.index, np.False_) | is_bad
    return flags


def _find_named_tag(column: Column, column_by_key: dict[str, Column]) -> tuple[Column | None, str]:
    """Return the tag that the heading of `column` names before or after a further word, and the rest of the heading."""
    key, words = column.key, re.findall(r"[^\W_]+", column.name.casefold())
    parts = ("".join(part) for index in range(1, len(words)) for part in (words[:index], words[index:]))
    stems = parse_quality_heading(column.name)[0], re.sub(r"^(quality|status|qc?)", "", key), *parts
    for stem in sorted(stems, key=len, reverse=True):
        for suffix in ("", "value", "val", "pv", "v") if stem and stem != key else ():
            if (tag := column_by_key.get(stem + suffix, column)) is not column:
                return tag, key.removeprefix(stem) if key.startswith(stem) else key.removesuffix(stem)
    return None, normalize_name(re.sub(r"\.\d+$", "", column.name))  # pandas numbers repeated headings.


def _parse_code(cell: str) -> Code:
    match = _NUMERIC_CODE.fullmatch(cell)
    return float(int(match[2], 16) if match[2] else cell) if match else cell


def _is_good_text(text: str) -> bool:
    return bool(_GOOD_TEXT.match(text) or _INFORMATIVE_TEXT.match(text))


def _is_bad_text(text: str) -> bool:
    return bool(_BAD_TEXT.match(text)) or is_status(text)
