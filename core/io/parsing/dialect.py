"""Splits lines of text into fields, and detects their separator."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from plantmap.core.common.errors import InputError
from plantmap.core.io.parsing.segments import NUMBER, TIME, classify_cell
from plantmap.core.io.parsing.table import Row
from plantmap.core.io.parsing.vocabulary import is_unit

WHITESPACE = " "
_NO_SEPARATOR = "\x1f"  # For a file of one column.
_QUOTED_LINE = re.compile(r'^"((?:[^"\n]|"")*+)"[,;]*\r?$', re.MULTILINE)
_DECLARATION = re.compile(r'"?sep=([^"\r\n])"?\W*')


@dataclass(frozen=True)
class Dialect:
    separator: str
    has_quoted_lines: bool = False  # A spreadsheet that did not split the lines saved each as one quoted field.

    @property
    def default_mark(self) -> str | None:
        """The decimal mark if no number shows one. Locales with a decimal comma separate fields with semicolons."""
        return "," if self.separator in (";", _NO_SEPARATOR) else None

    def split_lines(self, lines: Iterable[str]) -> Iterator[list[str]]:
        """Split `lines` into rows."""
        lines = (unquote_lines(line) if self._is_quoted(line) else line for line in lines)
        if self.separator == WHITESPACE:
            return ([cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)] for line in lines)
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True)

    def join_rows(self, rows: Iterable[Row]) -> str:
        """Return the text that splits into `rows`."""
        csv.writer(text := io.StringIO(), delimiter=self.separator, lineterminator="\n").writerows(rows)
        return text.getvalue()

    def _is_quoted(self, line: str) -> bool:
        """A spreadsheet may also have quoted only some lines, such as those with a comma."""
        return self.has_quoted_lines or (line.endswith('"\n') and self.separator != WHITESPACE)


def unquote_lines(text: str) -> str:
    """Remove the quotes around each line of `text` that is one quoted field."""
    return _QUOTED_LINE.sub(lambda match: match[1].replace('""', '"'), text)


def detect_dialect(lines: list[str], header_row: int | None) -> Dialect:
    """Choose the separator that converts the most text of the last `lines` to numbers and times.

    A first line such as `sep=;` states the separator instead, and is blanked in `lines`.
    """
    if lines and (declaration := _DECLARATION.fullmatch(lines[0])):
        lines[0] = "\n"
        return Dialect(declaration[1])
    filled = [line for line in lines if line.strip()]
    has_quoted_lines = 2 * sum(bool(_QUOTED_LINE.match(line)) for line in filled[-20:]) > len(filled[-20:])
    sample, head = (map(unquote_lines, each) if has_quoted_lines else each for each in (filled[-20:], filled[:1000]))
    sample = [line[:120] for line in sample]

    def score_separator(separator: str) -> float:
        rows = [row for line in sample for row in Dialect(separator).split_lines([line]) if len(row) > 1]
        length = sum(len(cell.strip()) + 1 for row in rows for cell in row if classify_cell(cell) in (NUMBER, TIME))
        return (length + len(rows) / 100) * (0.6 if separator == WHITESPACE else 1)

    candidates = [separator for separator in "\t;,|" if any(separator in line for line in sample)]
    separator = max([*candidates, WHITESPACE], key=score_separator)
    if separator == "," and header_row != 0 and _is_one_column([line.strip() for line in head]):
        separator = _NO_SEPARATOR
    return Dialect(separator, has_quoted_lines)


def _is_one_column(lines: list[str]) -> bool:
    """Return whether comma-separated `lines` are one column of numbers with decimal commas, judged by its heading."""
    is_decimal = [re.fullmatch(r"[+-]?[\d.]+,\d+([eE][+-]?\d+)?", line) is not None for line in lines]
    if not any(is_decimal):
        return False
    start = is_decimal.index(True)
    if any("," in line and not matches for line, matches in zip(lines[start:], is_decimal[start:], strict=True)):
        return False
    if any(re.search(r"\.(?!\d{3}[.,])", line) for line in lines[start:]):  # A decimal point.
        return False
    if headings := [line for line in lines[:start] if classify_cell(line) != NUMBER]:
        _, separator, second_heading = headings[-1].partition(",")
        return not separator or (second_heading.startswith(" ") and is_unit(second_heading))
    if all(is_decimal):
        raise InputError(
            f"A line such as {lines[start]!r} could be one number with a decimal comma, or two numbers. "
            "Add a header row of tag names, or use --header-row 0 to read two columns."
        )
    return True
