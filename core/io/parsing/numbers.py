"""Parses text cells as numbers, with any decimal and thousands separators."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.common.errors import InputError
from plantmap.core.history.limits import MAX_TAGS
from plantmap.core.io.parsing.table import TEXT_TYPE, Header, Table
from plantmap.core.io.parsing.timestamps import contains_times
from plantmap.core.io.parsing.vocabulary import TAG_NAMES, VALUES, is_status, is_unit, normalize_name

_GROUP_SEPARATORS = " \u00a0\u202f\u2009'’"
_OTHER_MARK = {".": ",", ",": "."}
_PATTERN_BY_MARK = {
    mark: (
        rf"^[+-]?((\d+|[1-9]\d{{0,2}}([{_GROUP_SEPARATORS}{other}]\d{{3}})+|[1-9]\d?([{other}]\d\d)+[{other}]\d{{3}})"
        rf"([{mark}]\d*)?|[{mark}]\d+)$|^[+-]?\d+([{mark}]\d*)?[eEdD][+-]?\d+$"
    )
    for mark, other in _OTHER_MARK.items()
}
_NUMBER_BY_MARK = {mark: re.compile(pattern, re.ASCII) for mark, pattern in _PATTERN_BY_MARK.items()}
_NUMBER = re.compile("|".join(_PATTERN_BY_MARK.values()), re.ASCII)
_NUMBER_WITH_SUFFIX = re.compile(rf"([+-]?[.,]?\d(?:[\d.,{_GROUP_SEPARATORS}]*\d)?(?:[eE][+-]?\d+)?)(\s?)(\D.{{0,15}})")
_BOOLEANS = {"true": "1", "false": "0", "wahr": "1", "falsch": "0", "vrai": "1", "faux": "0"}
_MAX_CACHED_TEXTS = 500
_MAX_LONG_TABLE_WIDTH = 50
_SPELLED_NUMBER = r"^0\d|\d ?\pL|[.,]\d?[1-9]0+$"  # As a tag's name, `0101`, `10 m` or `1.10` is more than its value.
_NULL_TEXT = pa.scalar(None, pa.string())


def _split_number(text: str) -> tuple[str, str, bool]:
    """Strip spreadsheet formatting from `text`. Return the rest, any suffix, and whether that is certainly a unit."""
    if re.search("[０-９]", text):
        text = unicodedata.normalize("NFKC", text)
    text = re.sub(r"^([+-])\s+", r"\1", text.strip("\0").lstrip("=").strip("'\"").replace("−", "-").replace("–", "-"))
    if text.endswith("-") or (text.startswith("(") and text.endswith(")")):
        text = "-" + text.strip("()- ")
    if (match := _NUMBER_WITH_SUFFIX.fullmatch(text)) and not is_status(match[3].strip("%°℃‰") or "unit"):
        number, space, suffix = match.groups()
        is_integer = number.isdecimal()
        if is_unit(suffix) and (space or len(suffix) > 1 or suffix in "%°℃" or not is_integer):  # `1A` is a name.
            return number, suffix, True
        if (space or not is_integer) and re.fullmatch(r"[°%]?[^\W\d][^\d,;|\t:]*[23]?(/\w+)?", suffix):
            return number, suffix, False
    return _BOOLEANS.get(text.casefold(), text), "", True


def is_number(text: str) -> bool:
    """Return whether `text` is a number in any supported format. An unknown unit counts only after a fraction."""
    if len(text) >= 60 or _NUMBER.match(text):
        return len(text) < 60
    number, _, is_certain = _split_number(text)
    return bool(_NUMBER.match(number)) and (is_certain or not number.isdecimal())


def format_cell(cell: object) -> str:
    """Format a typed `cell` as text that parses to the same value under either decimal mark."""
    if isinstance(cell, float):
        text = repr(float(cell)).removesuffix(".0")
        return text + "0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text
    return str(cell)


def _match_texts(texts: pa.Array, pattern: str) -> Bools:
    return np.asarray(pc.match_substring_regex(texts, pattern))


def find_spelled_columns(headings: Sequence[str], samples: Sequence[Sequence[str]]) -> set[int]:
    """Return the columns to parse as text, which is slower, because the numbers in their `samples` may name tags."""
    if len(headings) > _MAX_LONG_TABLE_WIDTH:
        return set()
    numeric = [index for index, sample in enumerate(samples) if any(map(is_number, sample[:5]))]
    beside_value = {2: numeric, 3: numeric[:1], 4: numeric[:1]}.get(len(numeric), [])
    return {
        index
        for index, (key, sample) in enumerate(zip(map(normalize_name, headings), samples, strict=False))
        if (key in TAG_NAMES or key.endswith("id") or any(re.fullmatch(r"0\d+", cell) for cell in sample))
        or (index in beside_value and key not in VALUES and 2 * len(set(sample)) <= len(sample))
    }


def detect_decimal_marks(columns: Iterable[Sequence[str]]) -> dict[int, str]:
    """Return the decimal mark of each of `columns` that shows one. Each is a sample of cells."""
    marks = {}
    for index, cells in enumerate(columns):
        numbers = [cell.strip() for cell in cells if "." in cell or "," in cell]
        points, commas = (sum(map(bool, map(pattern.match, numbers))) for pattern in _NUMBER_BY_MARK.values())
        if points != commas:  # A number that fits both marks counts for both.
            marks[index] = "." if points > commas else ","
    return marks


class NumberParser:
    """Parses successive blocks of the table under `header`, and adds units found in cells to `header.units`.

    `1,5` and `1.841,3` are unambiguous. `1,841` takes the decimal mark of its column, else of the table, else
    `default_mark`. `marks` are the columns' marks that are already known.
    """

    def __init__(self, header: Header, default_mark: str | None = None, marks: dict[int, str] | None = None) -> None:
        self.header, self._default_mark = header, default_mark
        self._set_marks(dict(marks or {}))
        self._cell_units: defaultdict[int, set[str]] = defaultdict(set)
        self._known_texts = pa.array([], pa.string())  # Cache of texts that are not numbers.

    def parse_columns(self, columns: dict[int, pa.Array], numbers: Floats) -> Table:
        """Return the next block. Its `numbers`, shape (rows, columns), are completed with those in `columns`."""
        others, spellings = {}, {}
        if not self._marks:
            texts = {
                index: each.dictionary[:20].to_pylist() for index, each in columns.items() if each.type == TEXT_TYPE
            }
            self._set_marks(detect_decimal_marks(texts.get(index, ()) for index in range(max(texts, default=-1) + 1)))
        for index, cells in columns.items():
            if cells.null_count == len(cells):
                continue
            is_encoded = cells.type == TEXT_TYPE
            if pa.types.is_timestamp(cells.type) or (is_encoded and self._has_no_numbers(index, cells)):
                others[index] = cells
                continue
            strings = pc.utf8_trim_whitespace(cells.dictionary if is_encoded else cells)
            values, is_text = self._parse_strings(index, strings)
            if is_encoded and is_text.all():
                others[index] = cells
                continue
            may_be_names = is_encoded and len(strings) <= MAX_TAGS and len(self.header.names) <= _MAX_LONG_TABLE_WIDTH
            if may_be_names and (is_spelled := _match_texts(strings, _SPELLED_NUMBER) & ~is_text).any():
                spellings[index] = pc.if_else(is_spelled, strings, _NULL_TEXT).dictionary_encode().take(cells.indices)
            numbers[:, index] = pa.array(values).take(cells.indices) if is_encoded else values
            if is_text.any():
                texts = pc.if_else(is_text, strings, _NULL_TEXT).dictionary_encode()
                others[index] = texts.take(cells.indices) if is_encoded else texts
        return Table(self.header, numbers, others, spellings)

    def _set_marks(self, marks: dict[int, str]) -> None:
        self._marks: dict[int, str] = marks
        self._table_mark: str | None = min(marks.values()) if len(set(marks.values())) == 1 else None

    def _has_no_numbers(self, index: int, cells: pa.DictionaryArray) -> bool:
        """Return whether the `cells` of column `index` hold only known texts, such as labels, or times."""
        is_known = not pc.is_in(cells.dictionary[: _MAX_CACHED_TEXTS + 1], self._known_texts).false_count
        return is_known or (index not in self._marks and contains_times(cells))

    def _parse_strings(self, index: int, texts: pa.Array) -> tuple[Floats, Bools]:
        """Return the number in each of the `texts` of column `index`, and True for those that are text."""
        is_text = pc.is_in(texts, self._known_texts)
        plain = pc.if_else(is_text, _NULL_TEXT, texts)
        if self._marks.get(index, self._table_mark) == ",":  # A point must fail the cast: it may separate thousands.
            plain = pc.replace_substring(pc.replace_substring(plain, ".", "_"), ",", ".")
        with suppress(pa.ArrowInvalid):  # A cast suffices unless there is a new text or a formatted number.
            plain[:8].cast(pa.float64())  # One that fails on every cell is slow.
            return plain.cast(pa.float64()).to_numpy(zero_copy_only=False), np.asarray(is_text)
        numbers = self._parse_formatted(index, texts := texts.fill_null(""))
        is_text = np.isnan(numbers) & ~_match_texts(texts, "(?i)^(nan)?$")
        self._known_texts = pa.concat_arrays([self._known_texts, texts.filter(is_text)]).unique()[:_MAX_CACHED_TEXTS]
        return numbers, is_text

    def _parse_formatted(self, index: int, texts: pa.Array) -> Floats:
        point, comma = (_match_texts(texts, pattern) for pattern in _PATTERN_BY_MARK.values())
        if (is_formatted := ~point & ~comma).any():
            stripped = self._strip_formatting(index, texts.filter(is_formatted).to_pylist(), not is_formatted.all())
            texts = pc.replace_with_mask(texts, pa.array(is_formatted), pa.array(stripped, pa.string()))
            point, comma = (_match_texts(texts, pattern) for pattern in _PATTERN_BY_MARK.values())
        if (point != comma).any():
            self._marks.setdefault(index, "," if comma.sum() > point.sum() else ".")
        mark = self._marks.get(index, self._table_mark)
        is_ambiguous = point & comma & _match_texts(texts, ",")
        if not mark and is_ambiguous.any() and not (mark := self._default_mark):
            raise InputError(
                f"In column {self.header.names[index]!r}, the comma in {texts.filter(is_ambiguous)[0].as_py()!r} "
                "could mark decimals or thousands. Export with a decimal point and no thousands separator."
            )
        numbers = np.full(len(texts), np.nan)
        uses_comma = comma if mark == "," else comma & ~point
        for decimal_mark, mask in ((",", uses_comma), (".", point & ~uses_comma)):
            plain = pc.replace_substring_regex(
                texts.filter(mask), f"[{_GROUP_SEPARATORS}{_OTHER_MARK[decimal_mark]}]", ""
            )
            numbers[mask] = pc.replace_substring_regex(pc.replace_substring(plain, ",", "."), "[dD]", "e").cast(
                "float64"
            )
        return numbers

    def _strip_formatting(self, index: int, texts: list[str], has_plain_numbers: bool) -> list[str]:
        """Return `texts` without formatting and units. An unknown suffix is a unit if it follows several numbers."""
        parts = [_split_number(text) if len(text) < 60 else (text, "", True) for text in texts]
        suffixes = [(suffix, is_certain) for number, suffix, is_certain in parts if suffix and _NUMBER.match(number)]
        units, name = self._cell_units[index], self.header.names[index]
        units |= {suffix for (suffix, is_certain), count in Counter(suffixes).items() if is_certain or count > 2}
        if normalize_name(name) not in VALUES:  # In the long layout, each tag has its own unit.
            # Dashboards export what they display, so `998 W` may be followed by `1.02 kW`.
            base_units = units | {""} if has_plain_numbers else units
            if scaled := sorted(unit for unit in units if unit[0] in "kKMGmµμ" and unit[1:] in base_units):
                raise InputError(
                    f"In column {name!r}, only some numbers are in {scaled[0]!r}. "
                    "Export the numbers unformatted, in one unit."
                )
            if len(units) == 1 and not self.header.units[index]:
                self.header.units[index] = min(units)
        return [
            number if not suffix or suffix in units or is_number(text) else text
            for text, (number, suffix, _) in zip(texts, parts, strict=True)
        ]
