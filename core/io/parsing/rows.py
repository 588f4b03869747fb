"""Converts rows of text cells to tables, comparing every later header with the current one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, zip_longest

import numpy as np
import pyarrow as pa

from plantmap.core.common.arrays import Floats
from plantmap.core.common.errors import InputError
from plantmap.core.io.options import ReadContext
from plantmap.core.io.parsing.dates import parse_time
from plantmap.core.io.parsing.header import describe_extra_fields, find_header
from plantmap.core.io.parsing.numbers import NumberParser, detect_decimal_marks
from plantmap.core.io.parsing.segments import (
    NUMBER,
    TIME,
    Segment,
    classify_cell,
    extract_names,
    find_segments,
    is_comment,
    is_record,
)
from plantmap.core.io.parsing.table import Header, Row, Section, Table
from plantmap.core.io.parsing.vocabulary import clean_text, is_time_heading, is_unit

MAX_SAMPLE_ROWS = 10_000  # The header must lie within this many rows, unless `header_row` is given.


class RowParser:
    """Parses the rows of a table in successive batches. `header` was found in `rows`, whose data begin at `start`."""

    def __init__(
        self, header: Header, rows: Sequence[Row], start: int, context: ReadContext, default_mark: str | None
    ) -> None:
        self._context, self._default_mark = context, default_mark
        self._sections: list[Section] = []  # Those that start in the next block.
        self.latest_header_rows: Sequence[Row] = ()  # Of the last header after the first, even if no record follows.
        self._set_header(header, rows, start)

    def parse_rows(self, rows: Sequence[Row]) -> Iterator[Table]:
        """Yield one table per distinct header in `rows`, which must not end between a header and its first records."""
        batch: list[Row] = []
        starts_with_value, min_name_count = (
            classify_cell(self.first_row[0]) in (NUMBER, TIME),
            1 if self._is_title else 2,
        )
        for segment in find_segments(
            rows, self.header.names, starts_with_value=starts_with_value, min_name_count=min_name_count
        ):
            start, first_record = segment.start, segment.records[0] if segment.records else segment.stop
            if (index := self._find_repeated_header(rows, segment, first_record)) is not None:
                self._sections += [Section(len(batch), _extract_titles(rows[start:index]))] * bool(segment.records)
                self.latest_header_rows, start = rows[index:first_record], first_record
            elif (index := self._find_new_header(rows, segment)) is not None:
                sample, found = rows[index : min(segment.stop, first_record + 30)], None
                with suppress(InputError):  # Without a table below them, the rows are a footer.
                    found = find_header(sample, transposed=True)
                if found:
                    yield self._convert_rows(batch)
                    self._set_header(replace(found[0], notes=()), sample, found[1])
                    self.latest_header_rows, batch, start = sample[: found[1]], [], index + found[1]
                elif not segment.records:
                    self.latest_header_rows, start = sample, segment.stop
            batch += rows[start : segment.stop]
        yield self._convert_rows(batch)

    def build_table(self, numbers: Floats, columns: dict[int, pa.Array]) -> Table:
        """Return the next block, from the `numbers` that are already parsed and the other `columns`."""
        sections, self._sections = tuple(self._sections), []
        return replace(self._number_parser.parse_columns(columns, numbers), sections=sections)

    def _set_header(self, header: Header, rows: Sequence[Row], start: int) -> None:
        self.header, self.first_row = replace(header, units=list(header.units)), rows[start]
        sample = rows[start : start + max(5, min(500, 2_000 // len(rows[start])))]
        self.column_samples = list(zip_longest(*sample, fillvalue=""))
        self.decimal_marks = detect_decimal_marks(self.column_samples)
        self._number_parser = NumberParser(self.header, self._default_mark, self.decimal_marks)
        self._header_rows = _strip_rows(rows[header.row_number - 1 : start]) if header.row_number else []
        # The header is only a tag's name above its times and values, so each later such line starts another tag.
        self._is_title = list(map(len, self._header_rows)) == [1] and len(header.names) == 2
        self._sections = [Section(0, _extract_titles(rows[: max(0, header.row_number - 1)]))]

    def _find_repeated_header(self, rows: Sequence[Row], segment: Segment, first_record: int) -> int | None:
        for index in segment.headings:
            if (repeated := _strip_rows(rows[index:first_record])) == self._header_rows[: len(repeated)]:
                return index
        return None

    def _find_new_header(self, rows: Sequence[Row], segment: Segment) -> int | None:
        """Return where the header of `segment` starts, or None if it has only a remark or a row of units."""
        names_by_index = {index: extract_names(rows[index]) for index in segment.headings}
        known = {*self.header.names}
        similar = [index for index, names in names_by_index.items() if 2 * len(names & known) > len(known)]
        if similar and (len(similar) > 1 or not segment.records):  # A header that no record follows is superseded.
            return similar[-1]
        field_count = sum(map(bool, rows[segment.records[0]])) if segment.records else 0
        is_header = field_count and any(
            self._is_title
            or not names.isdisjoint(known)
            or (len(names) >= field_count and any(map(is_time_heading, names)))
            or (len(names) >= max(3, field_count - 1) and 2 * sum(map(is_unit, names)) < len(names))
            for names in names_by_index.values()
        )
        return segment.start if is_header else None

    def _convert_rows(self, rows: list[Row]) -> Table:
        width = len(self.header.names)
        for index, row in enumerate(rows):
            if is_comment(row):
                rows[index] = ()
            elif len(row) > width and any(map(str.strip, row[width:])) and is_record(row):
                self._context.reject_row(describe_extra_fields(row, width))
                rows[index] = ()
            elif len(row) == 1 < width and row[0].strip() and self._context.row_errors is not None:
                self._context.reject_row(f"The row {row[0][:40]!r} has one field, not {width}.")
                rows[index] = ()
        padded = islice(zip_longest([""] * width, *rows, fillvalue=""), width)
        columns = (pa.array([cell or None for cell in column[1:]], pa.string()) for column in padded)
        encoded = {index: cells.dictionary_encode() for index, cells in enumerate(columns)}
        return self.build_table(np.full((len(rows), width), np.nan), encoded)


def parse_sheet(rows: Sequence[Row], context: ReadContext, default_mark: str | None = None) -> list[Table]:
    """Return the tables in `rows`, a complete sheet. `default_mark` is the decimal mark if no number shows one."""
    options = context.options
    if options.transposed:
        rows = [row for row in rows if any(map(str.strip, row))]
        width = max(map(len, rows), default=0)
        rows = list(zip_longest(*(row for row in rows if 2 * len(row) > width), fillvalue=""))
    sample = rows[: MAX_SAMPLE_ROWS + (options.header_row or 0)]
    header, start = find_header(sample, len(rows), header_row=options.header_row, transposed=options.transposed)
    return list(filter(len, RowParser(header, rows, start, context, default_mark).parse_rows(rows[start:])))


def _strip_rows(rows: Sequence[Row]) -> list[list[str]]:
    return [[clean_text(cell) for cell in row] for row in rows if any(row)]


def _extract_titles(rows: Sequence[Row]) -> tuple[str, ...]:
    """Return the value of each of the last `rows`, nearest first: `TI-101` for both `Tag: TI-101` and `Tag,TI-101`."""
    lines = [cells[-1] for row in rows[-5:] if (cells := list(filter(None, map(clean_text, row))))]
    return tuple(line.rpartition(": ")[2] for line in reversed(lines) if not parse_time(line))
