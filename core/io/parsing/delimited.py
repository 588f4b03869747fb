"""Reads delimited text in blocks. Arrow parses regular blocks in parallel, and `RowParser` the others."""

import codecs
import io
import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import IO, Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from plantmap.core.common.arrays import Floats
from plantmap.core.common.errors import InputError
from plantmap.core.history.limits import MAX_WORKBOOK_BYTES, check_bytes
from plantmap.core.io.options import ReadContext
from plantmap.core.io.parsing.dialect import WHITESPACE, Dialect, detect_dialect, unquote_lines
from plantmap.core.io.parsing.header import find_header
from plantmap.core.io.parsing.lines import read_line
from plantmap.core.io.parsing.numbers import find_spelled_columns
from plantmap.core.io.parsing.rows import MAX_SAMPLE_ROWS, RowParser, parse_sheet
from plantmap.core.io.parsing.segments import ISO_TIMESTAMP, NUMBER, TIME, classify_row, is_comment, is_record
from plantmap.core.io.parsing.table import TEXT_TYPE, Row, Table
from plantmap.core.io.parsing.vocabulary import is_status

BLOCK_BYTES = 2**21
_MIN_SAMPLE_LINES = 60  # Enough to infer the format, however long the lines are.
_VALUE = r"\d:\d\d|^\W*\d[\d\W]*$|^\W*\d+[.,]\d"  # A timestamp or a number.
_TIMED_LINE = re.compile(r'"?\d+\D\d+\D\d+\D+\d+:\d\d')

type ParsedBlock = tuple[Floats, dict[int, pa.Array]]  # Numbers, shape (rows, columns), and the other columns.


def iterate_text_blocks(file: TextIO, byte_count: int, context: ReadContext) -> Iterator[Table]:
    """Yield the blocks of `file`, whose size is `byte_count`."""
    header_row, lines, length = context.options.header_row, list[str](), 0
    while (count := len(lines) - (header_row or 0)) < _MIN_SAMPLE_LINES or (
        count < MAX_SAMPLE_ROWS and length < BLOCK_BYTES // 8
    ):
        if not (line := read_line(file)):
            break
        lines.append(line)
        length += len(line)
    if context.options.transposed:
        check_bytes(byte_count, MAX_WORKBOOK_BYTES)
        dialect = detect_dialect(lines, 0)
        yield from parse_sheet(list(dialect.split_lines(chain(lines, file))), context, dialect.default_mark)
        return
    parser = TextParser(lines, context, is_complete=not line)
    thread_count = min(6, os.cpu_count() or 1)
    with ThreadPoolExecutor(thread_count) as pool:
        blocks = _split_blocks(_rewind_file(file), parser)
        for block, arrow_parser, parsed in pool.map(parser.parse_ahead, blocks, buffersize=thread_count + 1):
            for table in parser.parse_block(block, parsed if arrow_parser is parser.arrow_parser else None):
                yield replace(table, expected_row_count=len(table) * byte_count // len(block))


def _rewind_file(file: TextIO) -> IO[str] | IO[bytes]:
    """Return `file` at its start, or its bytes if Arrow can parse them without conversion."""
    is_utf8 = codecs.lookup(file.encoding).name.startswith("utf-8") and file.newlines in ("\n", "\r\n")
    file.seek(0)
    if is_utf8 and file.buffer.read(3) != codecs.BOM_UTF8:
        file.buffer.seek(0)
    return file.buffer if is_utf8 else file


def _split_blocks(file: IO[Any], parser: TextParser) -> Iterator[bytes]:
    """Yield the body of `file` as UTF-8. Each block ends in a few records, so it splits no quoted field or header."""
    for _ in range(parser.preamble_line_count):
        file.readline()
    while text := file.read(parser.arrow_parser.get_block_size()):
        lines = [_encode_text(text), _encode_text(read_line(file))]
        record_count, quote_count = 0, sum(part.count(b'"') for part in lines if b'"' in part)
        while record_count < (100 if quote_count % 2 else 3) and lines[-1] and len(lines) < MAX_SAMPLE_ROWS:
            lines.append(line := _encode_text(read_line(file)))
            quote_count += line.count(b'"')
            row = next(parser.dialect.split_lines(line.decode().splitlines()[:1]), [])
            record_count = record_count + 1 if any(row) and is_record(row) else 0
        yield b"".join(lines)


def _encode_text(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


class TextParser:
    """Parses the blocks of a file, in the format of its first `lines`. Those are the whole file if `is_complete`."""

    def __init__(self, lines: list[str], context: ReadContext, *, is_complete: bool) -> None:
        header_row = context.options.header_row
        self.dialect, self.context = detect_dialect(lines, header_row), context
        rows: list[Row] = []
        line_counts = [0]  # A quoted field may span lines.
        for row in (reader := self.dialect.split_lines(lines)):
            rows.append(row)
            line_counts.append(getattr(reader, "line_num", len(rows)))
        row_number = header_row and bisect_left(line_counts, header_row)
        header, start = find_header(rows, len(rows) if is_complete else None, header_row=row_number)
        self.preamble_line_count = line_counts[start]
        if header_row is None and len(timed := list(filter(_TIMED_LINE.match, lines[: line_counts[start]]))) > 20:
            raise InputError(
                f"{len(timed):,} lines above the header, such as {timed[0].strip()[:60]!r}, resemble data in another "
                "format. Save them as their own file, or skip them with --header-row."
            )
        self.rows = RowParser(header, rows, start, context, self.dialect.default_mark)
        self.arrow_parser = _ArrowParser(self.dialect, self.rows)

    def parse_ahead(self, block: bytes) -> tuple[bytes, _ArrowParser, ParsedBlock | None]:
        """Parse `block` in a worker thread. The result is void if a later header has replaced the returned parser."""
        parser = self.arrow_parser
        return block, parser, parser.parse_block(block)

    def parse_block(self, block: bytes, parsed: ParsedBlock | None = None) -> list[Table]:
        """Return the tables in the next `block` of UTF-8 text. `parsed` is its result from `parse_ahead`, if any."""
        if parsed := parsed or self.arrow_parser.parse_block(block):
            return [self.rows.build_table(*parsed)]
        header, tables = self.rows.header, list(self.rows.parse_rows(self._split_block(block)))
        if self.rows.header is not header:
            self.arrow_parser = _ArrowParser(self.dialect, self.rows)
        return tables

    def _split_block(self, block: bytes) -> list[list[str]]:
        lines, width = io.StringIO(block.decode(), newline=None).readlines(), len(self.rows.header.names)
        rows = list(self.dialect.split_lines(lines))
        if block.count(b'"') % 2 and "\n" in "".join(rows[-1][-1:]):  # An unclosed quote has consumed line ends.
            raise InputError(describe_unclosed_quote(next(line for line in lines if line.count('"') % 2)))
        if len(rows) > 1 and len(rows[-1]) < len(rows[-2]) and not block.endswith(b"\n"):
            rows[-1] = rows[-1][:-1]  # The file is truncated, possibly inside a number.
        elif self.dialect.separator == WHITESPACE:
            for row in rows:
                if 1 < len(row) < width and re.match(f"[{NUMBER}{TIME}].*{NUMBER}", classify_row(row)):
                    self.context.reject_row(
                        f"The row that begins {' '.join(row[:3])[:60]!r} has {len(row)} fields, not {width}, and "
                        "spaces do not show which are empty. Export with commas, semicolons or tabs."
                    )
                    row.clear()
        return list(filter(None, rows))


class _ArrowParser:
    """Parses the regular blocks under the current header of `rows`. Several threads may call it at once."""

    def __init__(self, dialect: Dialect, rows: RowParser) -> None:
        row, marks = rows.first_row[: len(rows.header.names)], set(rows.decimal_marks.values())
        self._dialect, self._mark = dialect, min(marks, default=".")
        self._names = list(map(str, range(len(rows.header.names))))
        self._types: dict[str, pa.DataType] = {}  # Of the columns of plain numbers and of ISO 8601 timestamps.
        spelled = find_spelled_columns(rows.header.names, rows.column_samples)
        for index, (name, cell) in enumerate(zip(self._names, row, strict=False)):
            if match := ISO_TIMESTAMP.fullmatch(cell):
                self._types[name] = pa.timestamp("us", "UTC" if match[1] else None)
            elif index in spelled:
                continue
            elif len(marks) < 2 and re.fullmatch(rf" *([+-]?\d+([{self._mark}]\d*)?([eE][+-]?\d+)?)? *", cell):
                self._types[name] = pa.float64()
        types = classify_row(row)
        self._probes = [index for kind in (TIME, NUMBER) for index, each in enumerate(types) if each == kind][:2]

    def parse_block(self, block: bytes) -> ParsedBlock | None:
        """Return None if `block` has rows of unequal length, irregular quotes or a possible header."""
        separator = self._dialect.separator
        if self._dialect.has_quoted_lines:
            block = unquote_lines(block.decode()).encode()
        has_quotes = b'"' in block
        if separator == WHITESPACE and block.isascii() and not has_quotes:
            block, separator = b"\n".join(b"\t".join(line.split()) for line in block.splitlines()), "\t"
        has_odd_quotes = has_quotes and (block.count(b'"') % 2 or f'{separator} "'.encode() in block[:10_000])
        if separator == WHITESPACE or has_odd_quotes or not block or block.isspace():
            return None
        parse_options = pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes)
        strings = {name: pa.string() for name, each in self._types.items() if not pa.types.is_timestamp(each)}
        for types in (self._types, strings):
            with suppress(pa.ArrowInvalid):
                arrays = self._read_csv(block, parse_options, types)
                if self._may_contain_header(arrays):
                    return None
                if types is strings:  # A column that has held a status would fail again in most blocks.
                    kept = {name: each for name, each in self._types.items() if _is_plain(arrays[int(name)])}
                    self._types = strings | kept
                others = {index: cells for index, cells in enumerate(arrays) if cells.type != pa.float64()}
                nans = pa.array(np.full(len(arrays[0]), np.nan))
                table = pa.table([nans if index in others else each for index, each in enumerate(arrays)], self._names)
                return table.to_tensor(null_to_nan=True).to_numpy(), others
        return None

    def get_block_size(self) -> int:
        """Return a size at which the work per cell outweighs the overhead per column, which is largest for text."""
        text_count = len(self._names) - list(self._types.values()).count(pa.float64())
        return BLOCK_BYTES * min(16, max(1, (len(self._names) + 19 * text_count) // 400))

    def _read_csv(self, block: bytes, parse_options: Any, types: dict[str, pa.DataType]) -> list[pa.Array]:
        # Arrow converts by column, which is faster within the CPU's cache unless that leaves each column few rows.
        part_size = 2**19 if len(self._names) < 200 else len(block) + 1
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=self._names, block_size=part_size, use_threads=False),
            parse_options,
            pyarrow.csv.ConvertOptions(
                column_types=types,
                default_column_type=TEXT_TYPE,
                decimal_point=self._mark,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return [cells if cells.type == pa.float64() else cells.combine_chunks() for cells in table.columns]

    def _may_contain_header(self, arrays: list[pa.Array]) -> bool:
        """Return whether the first column of times or numbers, or the next where that has gaps, holds a heading."""
        probes = [arrays[index] for index in self._probes]
        probes = probes if probes and probes[0].null_count else probes[:1]
        texts = (_get_strings(cells) for cells in probes if not pa.types.is_primitive(cells.type))
        words = (each.filter(pc.invert(pc.match_substring_regex(each, _VALUE))).to_pylist() for each in texts)
        return not all(is_status(word) and not is_comment([word]) for word in chain.from_iterable(words))


def _get_strings(cells: pa.Array) -> pa.Array:
    return cells.dictionary if cells.type == TEXT_TYPE else cells


def _is_plain(cells: pa.Array) -> bool:
    """Return whether `cells` hold only unformatted numbers and ISO 8601 timestamps."""
    pattern = r"^ *[+-]?\d[\d:TZ +-]*[.,]?\d*([eE][+-]?\d+|Z)?$"
    return not pc.match_substring_regex(_get_strings(cells), pattern).false_count


def describe_unclosed_quote(line: str) -> str:
    """Return the error message for a `line` with an odd number of quotes."""
    return f"The row that begins {line[:40]!r} opens a quote that is never closed."
