"""Reads the lines that were appended to a growing text file."""

import io
import json
import re
from collections import Counter
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from plantmap.core.common.errors import InputError
from plantmap.core.history import History, Question
from plantmap.core.io.formats import convert_file_errors
from plantmap.core.io.options import Options, ReadContext
from plantmap.core.io.parsing.delimited import TextParser, describe_unclosed_quote
from plantmap.core.io.parsing.lines import detect_encoding
from plantmap.core.io.parsing.table import Table
from plantmap.core.io.reader import prefix_errors, read_blocks

PREFIX_LINE_COUNT = 300  # The lines to keep from the start of a file.
_MIN_FORMAT_ROWS = 30  # A prefix with fewer rows does not determine the format.
_UNCLOSED_QUOTE = re.compile(r'^(?:[^"\n]*+"[^"\n]*+")*+[^"\n]*+(?<![^\n,;\t|])"[^"\n]*+\n', re.MULTILINE)


@dataclass(frozen=True, eq=False)
class AppendedRows:
    history: History | None  # None if the lines hold no readable row.
    errors: tuple[str, ...] = ()  # One message per unreadable line.
    header: str = ""  # The last header that was read after the prefix, for the next call.


def read_appended_lines(prefix: bytes, lines: bytes, *, name: str, header: str = "", **options: Any) -> AppendedRows:
    """Read `lines` as `read_history` would read them after `prefix`, but skip and report unreadable lines.

    Rows of `prefix` are returned too if `lines` reorder or complete them, which requires that they have times.

    Args:
        prefix: The file's first complete lines, which give its header and formats. It may be empty.
        lines: Complete lines from later in the file.
        name: What messages call the file.
        header: That of the previous result. A logger that is reconfigured writes a new header into its file.
        options: The keyword arguments of `read_history`.

    Raises:
        Question: The lines are ambiguous.
        InputError: `prefix` and `lines` together hold no table, for example only a header.
    """
    with prefix_errors(name), convert_file_errors():
        encoding = Options(**options).encoding or _detect_encoding(
            prefix + lines if prefix.isascii() and not lines.isascii() else prefix or lines
        )
        text, prefix_text = _decode_text(prefix + lines, encoding), _decode_text(prefix, encoding)
        known = _read_prefix(prefix_text, json.dumps(options, sort_keys=True))
        result = _read_valid_lines(known, header + text[len(prefix_text) :])
    history, errors = result.history, Counter(result.errors) - Counter(known.rows.errors)
    if history is not None and known.rows.history is not None and _starts_with(history, known.rows.history):
        history = history[len(known.rows.history) :]
    return AppendedRows(replace(history, name=name) if history else None, tuple(errors.elements()), result.header)


def _decode_text(content: bytes, encoding: str) -> str:
    return io.TextIOWrapper(io.BytesIO(content), encoding, errors="replace").read()


@lru_cache(maxsize=256)
def _detect_encoding(content: bytes) -> str:
    return detect_encoding(io.BytesIO(content))


class _ParsedText(NamedTuple):
    parser: TextParser  # In its state after the text.
    blocks: list[Table]


class _Prefix:
    """The first lines of a file as `text`, parsed once under `options`."""

    def __init__(self, text: str, options: Options) -> None:
        self._text, self._options, self.rows = text, options, AppendedRows(None)
        self._parsed: _ParsedText | None = None
        with suppress(InputError), convert_file_errors():
            parsed = self._parse_text("")
            self._parsed = parsed if sum(map(len, parsed.blocks)) >= _MIN_FORMAT_ROWS else None
            self.rows = self.read_text("")

    def read_text(self, text: str) -> AppendedRows:
        """Return the rows of the prefix followed by `text`."""
        parser, blocks = self._parse_text(text)
        history = read_blocks(blocks, parser.context).history
        header = parser.dialect.join_rows(parser.rows.latest_header_rows)
        return AppendedRows(history, tuple(parser.context.row_errors or ()), header)

    def _parse_text(self, text: str) -> _ParsedText:
        # A log has no multi-line fields, and two truncated lines must not quote the lines between them.
        text = text if self._parsed else self._text + text
        errors = list(map(describe_unclosed_quote, _UNCLOSED_QUOTE.findall(text))) if '"' in text else []
        text = _UNCLOSED_QUOTE.sub("", text) if errors else text
        if self._parsed:
            parser = self._parsed.parser
            shared = (parser.arrow_parser, parser.rows.header, parser.rows.first_row, parser.rows.column_samples)
            parser = deepcopy(parser, {id(each): each for each in (*shared, self._options)})
            blocks = [replace(block, numbers=block.numbers.copy()) for block in self._parsed.blocks]
        else:
            lines = io.StringIO(text).readlines()
            context = ReadContext(self._options, row_errors=[], asks_about_roles=False)
            parser, blocks = TextParser(lines, context, is_complete=False), []
            text = "".join(lines[parser.preamble_line_count :])
        for error in errors:
            parser.context.reject_row(error)
        return _ParsedText(parser, blocks + parser.parse_block(text.encode()))


@lru_cache(maxsize=256)
def _read_prefix(text: str, serialized_options: str) -> _Prefix:
    return _Prefix(text, Options(**json.loads(serialized_options)))


def _read_valid_lines(prefix: _Prefix, text: str) -> AppendedRows:
    """Read `text` after `prefix`. If some lines make the whole table invalid, find them by bisection."""
    errors: list[str] = []
    result = prefix.rows

    def append_lines(accepted: str, lines: list[str]) -> str:
        nonlocal result
        try:
            result = prefix.read_text(accepted + "".join(lines))
        except Question:
            raise
        except InputError as error:
            if len(lines) > 1:
                return append_lines(append_lines(accepted, lines[: len(lines) // 2]), lines[len(lines) // 2 :])
            if result.history is not None:
                errors.append(str(error))
                return accepted
        return accepted + "".join(lines)

    accepted = append_lines("", io.StringIO(text).readlines())
    return prefix.read_text(accepted) if result.history is None else replace(result, errors=(*result.errors, *errors))


def _starts_with(history: History, prefix: History) -> bool:
    start = history[: len(prefix)]
    if history.times is None:
        return True
    has_same_times = np.array_equal(np.asarray(start.microseconds), np.asarray(prefix.microseconds))
    expected = np.pad(
        prefix.values, ((0, 0), (0, max(len(history.tags) - len(prefix.tags), 0))), constant_values=np.nan
    )
    return has_same_times and np.array_equal(start.values, expected, equal_nan=True)
