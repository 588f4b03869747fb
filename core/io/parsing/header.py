"""Reads the header above a table's body: names, units and descriptions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, pairwise, repeat

from plantmap.core.common.errors import InputError
from plantmap.core.history import Question
from plantmap.core.history.limits import check_columns
from plantmap.core.io.parsing import vocabulary
from plantmap.core.io.parsing.dates import is_time_of_day
from plantmap.core.io.parsing.segments import EMPTY, NUMBER, TEXT, TIME, Segment, classify_row, find_body, is_comment
from plantmap.core.io.parsing.table import Header, Row
from plantmap.core.io.parsing.vocabulary import clean_text, is_time_heading, is_unit, normalize_name, split_unit

_MAX_HEADER_ROWS = 20
_TRANSPOSED_HINT = "If each line is one tag, read the file with --transposed; if not, add a header row of tag names."


def describe_extra_fields(row: Row, width: int) -> str:
    """Return the error message for a `row` that has more than `width` fields."""
    return (
        f"The row that begins {', '.join(row[:3])[:60]!r} has more fields ({len(row)}) than the header ({width}). "
        "A decimal comma or a text may have been taken for the separator: export with semicolons, or with quotes."
    )


def build_header(headings: Row, units: Row = ()) -> Header:
    """Split `headings` into names and units, with `units` as defaults. A unit that distinguishes namesakes stays."""
    check_columns(len(headings))
    parts = [split_unit(heading) for heading in headings]
    names = [name for name, _ in parts]
    if len(set(names)) < len(names):
        counts = Counter(name for name, _ in set(parts))
        names = [clean_text(full) if counts[name] > 1 else name for name, full in zip(names, headings, strict=True)]
    defaults = chain(map(_strip_brackets, units), repeat(""))
    return Header(names, [unit or default for (_, unit), default in zip(parts, defaults, strict=False)])


def find_header(
    rows: Sequence[Row], row_count: int | None = None, *, header_row: int | None = None, transposed: bool = False
) -> tuple[Header, int]:
    """Return the header of the table in `rows`, and the index of its first data row.

    Args:
        rows: The first rows of a sheet or file.
        row_count: The number of rows in the whole sheet or file, if known.
        header_row: The number from 1 of the row of names; 0 if there is none; None to detect it.
        transposed: Whether `rows` have already been transposed.
    """
    check_columns(max(map(len, rows), default=0))
    if header_row and not any(rows[header_row - 1] if header_row <= len(rows) else ()):
        raise InputError(f"The header row, {header_row}, is empty or past the end of the file.")
    if (body := find_body([*repeat((), header_row or 0), *rows[header_row or 0 :]])) is None:
        filled = [row for row in rows if any(map(str.strip, row))]
        if header_row or not filled or (len(filled) <= 2 and len(filled[-1]) > 1):
            raise InputError("There are no rows of data" + (", only a header." if filled else "."))
        raise InputError("This does not look like a table: no row holds numbers or times.")
    finder = _HeaderFinder(rows, body)
    if not transposed and finder.has_times_along_row():
        prompt = "The times run along a row, so rows and columns seem to be swapped."
        raise Question(prompt, "transposed", (True,), cli_hint=_TRANSPOSED_HINT)
    start, width = finder.find_first_data_row(header_row is None), len(finder.column_types)
    if header_row is None and (header := _build_two_level_header(rows, start)):
        return header, start
    if header_row is None:
        header_row = finder.find_names_row(start) + 1
        if not header_row and TIME not in finder.column_types and row_count is not None and width > row_count:
            if transposed:
                raise InputError(
                    f"With --transposed there are more unnamed tags than rows ({width} against {row_count}), so each "
                    "line seems to be a row. Read this file without --transposed, or begin each line with its tag."
                )
            prompt = f"There is no header, and there are more columns than rows ({width} against {row_count})."
            raise Question(prompt, "transposed", (True,), cli_hint=_TRANSPOSED_HINT)
    if not header_row:
        return Header([""] * width, [""] * width, notes=_describe_skipped_rows(rows[:start])), start
    return finder.read_header(header_row - 1, start), start


def _strip_brackets(unit: str) -> str:
    unit = "" if unit.strip() == "-" else unit.strip()
    return unit[1:-1] if unit[:1] in ("[", "(") and unit[-1] in "])" else unit


def _describe_skipped_rows(rows: Sequence[Row]) -> tuple[str, ...]:
    lines = [line for row in rows if (line := " ".join(" ".join(row).split()))]
    return (f"Skipped {len(lines)} line(s) above the data, such as {lines[0][:60]!r}.",) if lines else ()


def _build_two_level_header(rows: Sequence[Row], start: int) -> Header | None:
    """Read tag names that stand above their own `Time`, `Value` or `Quality` headings, if there are such rows."""
    filled = [index for index in range(start) if any(rows[index])][-_MAX_HEADER_ROWS:]
    for upper, lower in pairwise(filled):
        is_value = [normalize_name(split_unit(cell)[0]) in vocabulary.VALUES for cell in rows[lower]]
        if 1 < sum(is_value) <= sum(map(bool, map(str.strip, rows[upper]))) and not any(map(is_unit, rows[upper])):
            headings, tag = [], ""
            for name, cell, has_values in zip(chain(rows[upper], repeat("")), rows[lower], is_value, strict=False):
                tag = name.strip() or tag
                is_shared = is_time_heading(cell) or not cell.strip()
                headings.append(tag if has_values else cell if is_shared else f"{split_unit(tag)[0]} {cell}")
            skipped = [rows[index] for index in range(start) if index not in (upper, lower)]
            header = build_header(headings, [split_unit(cell)[1] for cell in rows[lower]])
            return replace(header, notes=_describe_skipped_rows(skipped), row_number=upper + 1)
    return None


class _HeaderFinder:
    """Compares the rows above `body` with the prevailing type of each of its columns."""

    def __init__(self, rows: Sequence[Row], body: Segment) -> None:
        self._rows, self._records = rows, body.records
        self._get_types = cache(lambda index: classify_row(rows[index]))
        sample_size = max(5, min(25, 1_000 // len(rows[body.records[len(body.records) // 2]])))
        sample = [self._get_types(index) for index in body.records[-sample_size:]]
        self.column_types = ""
        for column in range(sorted(map(len, sample))[len(sample) * 3 // 4]):
            counts = Counter(types[column : column + 1] or EMPTY for types in sample)
            if 2 * counts[TIME] >= len(sample) - counts[EMPTY] > 0 and counts[TIME] > counts[NUMBER]:
                self.column_types += TIME
            else:
                self.column_types += NUMBER if counts[NUMBER] else TEXT if counts[TEXT] else EMPTY

    def has_times_along_row(self) -> bool:
        return TIME not in self.column_types and any(
            TIME * 3 in self._get_types(index) and len(set(self._rows[index][1:4])) == 3
            for index in range(min(len(self._rows), self._records[0] + 10))
        )

    def find_first_data_row(self, may_be_header: bool) -> int:
        is_timed = TIME in self.column_types
        for index in self._records:
            if is_timed and TIME in self._select_types(index, TIME):
                return index
            if is_timed or (may_be_header and index == self._records[0] and self._is_numeric_header(index)):
                continue
            types = self._select_types(index, NUMBER)
            cells = zip(self._rows[index], self._get_types(index), strict=False)
            texts = [cell.strip() for cell, cell_type in cells if cell_type == TEXT]
            if types.count(NUMBER) > types.count(TEXT) or (texts and all(map(vocabulary.is_status, texts))):
                return index
        raise InputError("This does not look like a table: no row holds mostly numbers.")

    def find_names_row(self, start: int) -> int:
        """Return the index of the row above `start` that most resembles column names, or -1."""
        rows, value_count = self._rows, len(self.column_types.replace(TEXT, "").replace(EMPTY, ""))
        candidates = [
            index
            for index in [index for index in range(start) if any(rows[index])][-_MAX_HEADER_ROWS:]
            if 2 * len(self._select_types(index, NUMBER + TIME).replace(EMPTY, "")) >= value_count
            and self._get_types(index)
            and normalize_name(rows[index][0]) != "numberofvalues"  # PI DataLink writes it under the names.
            and (not is_comment(rows[index]) or (index == start - 1 and len(rows[index]) >= len(self.column_types)))
        ]
        min_width = min(2, len(self.column_types))
        above = reversed(range(max(candidates, default=0)))
        last_break = next((index for index in above if len(self._get_types(index)) < min_width), -1)
        headings = [
            index for index in candidates if NUMBER not in self._get_types(index) or is_time_heading(rows[index][0])
        ]
        has_settings = sum(index > last_break for index in candidates) > 4  # Too many rows for one header.

        def rank_row(index: int) -> tuple[int, ...]:
            names, width = self._select_cells(index, NUMBER), len(self._get_types(index))
            is_first = not any(
                last_break < other < index and len(self._get_types(other)) >= width for other in headings
            )
            return (
                len(rows[index]) >= len(self.column_types) - 1,
                len(names) >= 0.8 * self.column_types.count(NUMBER),
                len(set(names)) > 0.7 * len(names),
                is_first or not self._is_units_row(index),
                normalize_name(rows[index][0]) not in vocabulary.DESCRIPTIONS | vocabulary.UNIT_HEADINGS,
                any(map(is_time_heading, [rows[index][0].strip(), *self._select_cells(index, TIME)])),
                index > last_break,
                NUMBER not in self._get_types(index),
                index if has_settings else -index,
            )

        return max(candidates, key=rank_row, default=-1)

    def read_header(self, names_index: int, start: int) -> Header:
        rows = self._rows
        headings = self._align_headings([rows[names_index][0].removeprefix("# "), *rows[names_index][1:]], start)
        if 0 < len(leading := rows[start - 1]) < len(headings) - 1 and all(map(is_time_heading, leading[:2])):
            headings[: len(leading)] = leading  # The time columns have their own headings, below the tags' settings.
        adjacent = [
            index
            for index in range(max(0, names_index - 1), min(start, names_index + _MAX_HEADER_ROWS))
            if len(types := self._get_types(index)) > 1
            and types.count(NUMBER) < 2
            and not is_comment(rows[index])
            and (index > names_index or (index < names_index and EMPTY not in types[1:]))
        ]
        units_index = next(filter(self._is_units_row, adjacent), None)
        used, descriptions = {names_index, units_index}, {}
        for index in adjacent:
            is_distinct = index > names_index and len(set(rows[index])) > max(2, len(rows[index]) / 2)
            if index != units_index and (is_distinct or normalize_name(rows[index][0]) in vocabulary.DESCRIPTIONS):
                descriptions = dict(enumerate(map(clean_text, rows[index])))
                used.add(index)
                break
        return replace(
            build_header(headings, () if units_index is None else rows[units_index]),
            descriptions=descriptions,
            notes=_describe_skipped_rows([rows[index] for index in range(start) if index not in used]),
            row_number=names_index + 1,
        )

    def _select_types(self, index: int, column_types: str) -> str:
        types = zip(self._get_types(index), self.column_types, strict=False)
        return "".join(cell_type for cell_type, column_type in types if column_type in column_types)

    def _select_cells(self, index: int, column_type: str) -> list[str]:
        cells = zip(map(str.strip, self._rows[index]), self.column_types, strict=False)
        return [cell for cell, each_type in cells if cell and each_type == column_type]

    def _is_numeric_header(self, index: int) -> bool:
        """pandas names columns 0, 1, 2; and the other cells of a row with `time` or `label` are names too."""
        cells = list(filter(None, map(str.strip, self._rows[index])))
        is_range = len(cells) > 2 and cells == [str(number) for number in range(len(cells))]
        has_heading = any(is_time_heading(cell) or normalize_name(cell) == "label" for cell in cells)
        return len(self._records) > 1 and (is_range or has_heading)

    def _is_units_row(self, index: int) -> bool:
        is_labelled = normalize_name(self._rows[index][0]) in vocabulary.UNIT_HEADINGS
        if is_labelled and (self.column_types[0] == TIME or self._get_types(index).count(TEXT) == 1):
            return any(map(any, self._rows[:index]))
        cells = self._select_cells(index, NUMBER)
        return 2 * sum(is_unit(cell) or cell[0] + cell[-1] == "[]" for cell in cells) >= len(cells) > 0

    def _align_headings(self, headings: list[str], start: int) -> list[str]:
        """Return one heading per column of the body."""
        first_row, types = self._rows[start], self.column_types
        if len(types) == len(headings) + 1:
            # R omits the heading of its row names, and a space separator splits a timestamp into two fields.
            row_names = [self._rows[index][0].strip() for index in self._records if index >= start][:3]
            is_numbered = row_names == ["1", "2", "3"] and normalize_name(headings[0]) not in vocabulary.COUNTERS
            is_timed = types[0] == TIME and (
                is_time_of_day("".join(first_row[1:2]).strip()) or not is_time_heading(headings[0])
            )
            if is_numbered or (is_timed and headings[0].strip()):
                return ["", *headings]
            if (date := types.find(TIME * 2)) > 0 and is_time_of_day("".join(first_row[date + 1 : date + 2]).strip()):
                return [*headings[: date + 1], "", *headings[date + 1 :]]
        if len(types) > len(headings):
            raise InputError(describe_extra_fields(first_row, len(headings)))
        return headings + [""] * (len(first_row) - len(headings))
