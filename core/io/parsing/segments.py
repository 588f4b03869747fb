"""Splits rows of text cells at every header, and finds the body of the table among the resulting segments."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby, pairwise

from plantmap.core.io.parsing.dates import parse_time
from plantmap.core.io.parsing.numbers import is_number
from plantmap.core.io.parsing.table import Row
from plantmap.core.io.parsing.vocabulary import is_status, is_unit, split_unit

# Cell types are characters, so that the types of a row form a string.
EMPTY, NUMBER, TIME, TEXT = " ", "9", "@", "a"
ISO_TIMESTAMP = re.compile(r"(?!1899)\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(Z|[+-]\d\d:?\d\d)?")
_COMMENT = re.compile(r"# |//|##(?!#)|#(datatype|group|default)")
_PLAIN_NUMBER = re.compile(r"-?\d+[.,]?\d*")


@lru_cache(maxsize=1_000)
def classify_cell(cell: str) -> str:
    """Return the type of `cell`."""
    cell = cell.strip()
    if _PLAIN_NUMBER.fullmatch(cell):
        return NUMBER
    if not cell or cell.lower() == "nan":
        return EMPTY
    if ISO_TIMESTAMP.fullmatch(cell):
        return TIME
    return NUMBER if is_number(cell) else TIME if parse_time(cell) else TEXT


def classify_row(row: Row) -> str:
    """Return the type of each cell of `row`, without trailing empty cells."""
    return "".join(map(classify_cell, row)).rstrip()


def is_comment(row: Row) -> bool:
    """Return whether `row` is a comment. `###` is not: a spreadsheet writes it for a cell that is too narrow."""
    return bool(row) and _COMMENT.match(row[0]) is not None


def is_record(row: Row) -> bool:
    """Return whether `row` can be data: it has a number or a time, or only status texts."""
    has_value = any(map(_PLAIN_NUMBER.fullmatch, row)) or any(classify_cell(cell) in (NUMBER, TIME) for cell in row)
    return has_value or all(is_status(cell) and not is_unit(cell) for cell in row if cell.strip())


def extract_names(row: Row) -> set[str]:
    """Return the distinct non-empty headings of `row`, without units."""
    return {split_unit(cell.removeprefix("# "))[0] for cell in row} - {""}


@dataclass
class Segment:
    """Text rows that include a possible header, and the records up to the next such rows. All are row indices."""

    start: int
    stop: int
    headings: list[int] = field(default_factory=list)  # Empty for a first segment that has no header.
    records: list[int] = field(default_factory=list)


def find_segments(
    rows: Sequence[Row], names: Collection[str] = (), *, starts_with_value: bool = False, min_name_count: int = 2
) -> list[Segment]:
    """Partition `rows` into segments.

    Args:
        rows: The rows to partition.
        names: The known column names. A row of only these is a header, even as a comment or in digits.
        starts_with_value: Whether records do, so that a row such as `Gain,2.5` above a header is a setting.
        min_name_count: The number of distinct names that a header has at least.
    """
    segments, known_cells = [Segment(0, len(rows))], {"", *names, *(f"# {name}" for name in names)}
    are_records_by_index = {
        index: not is_known and is_record(row)
        for index, row in enumerate(rows)
        if any(map(str.strip, row)) and ((is_known := known_cells.issuperset(row)) or not is_comment(row))
    }
    settings = set()
    for below, index in pairwise(reversed(are_records_by_index)) if starts_with_value else ():
        is_above_text = are_records_by_index[index] and not are_records_by_index[below]
        if is_above_text and classify_cell(rows[index][0]) == TEXT and not is_status(rows[index][0]):
            are_records_by_index[index] = False
            settings.add(index)
    groups = [(key, list(group)) for key, group in groupby(are_records_by_index, are_records_by_index.get)]
    for position, (are_records, indices) in enumerate(groups):
        if are_records:
            segments[-1].records += indices
            continue
        number_count = classify_row(rows[groups[position + 1][1][0]]).count(NUMBER) if position + 1 < len(groups) else 0
        headings = [
            index
            for index in indices
            if index not in settings
            if len(extract_names(rows[index])) >= min_name_count and sum(map(bool, rows[index])) >= 0.8 * number_count
        ]
        if headings:
            segments[-1].stop = indices[0]
            segments.append(Segment(indices[0], len(rows), headings))
    return segments


def find_body(rows: Sequence[Row]) -> Segment | None:
    """Return the first segment of the main table in `rows`, skipping settings and other preambles."""
    segments = [segment for segment in find_segments(rows) if segment.records]
    if len(segments) < 2:
        return segments[0] if segments else None

    def get_types(segment: Segment) -> str:
        sample = segment.records[len(segment.records) // 2 :][:3]
        return max((classify_row(rows[index]).lstrip() for index in sample), key=lambda types: types.count(NUMBER))

    def get_names(segment: Segment) -> set[str]:
        return {name for index in segment.headings for name in extract_names(rows[index])}

    def compute_weight(segment: Segment) -> float:
        # Timestamps are evidence of data, and a leading text without one is evidence of a setting.
        types = get_types(segment)
        factor = 10 if TIME in types else 0.01 if types.startswith(TEXT) else 1
        return len(segment.records) * (types.count(NUMBER) * factor or 0.02)

    main = max(reversed(segments), key=compute_weight)
    main_types, main_names = get_types(main), get_names(main)

    def belongs_to_main(segment: Segment) -> bool:
        types = get_types(segment)
        if (TIME in types) != (TIME in main_types):
            return False
        has_same_form = len(segment.records) > 2 and NUMBER in types and types[:1] == main_types[:1]
        return has_same_form or len(get_names(segment) & main_names) > (NUMBER not in types)

    return next(segment for segment in segments if segment is main or belongs_to_main(segment))
