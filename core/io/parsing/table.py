"""`Table` and `Column`: cells classified as numbers, texts and timestamps."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from math import isnan, nan
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from plantmap.core.common.arrays import Bools, Floats, Texts
from plantmap.core.common.errors import InputError
from plantmap.core.history.limits import check_shape
from plantmap.core.io.options import Role
from plantmap.core.io.parsing.dates import is_time_of_day
from plantmap.core.io.parsing.timestamps import contains_times, sample_texts
from plantmap.core.io.parsing.vocabulary import clean_text, normalize_name

SAMPLE_ROWS = 2_000
TEXT_TYPE = pa.dictionary(pa.int32(), pa.string())

type Row = Sequence[str]
type Codes = NDArray[np.integer]  # Of a narrow type, because a long table has very many rows.


@dataclass(frozen=True, eq=False)
class Header:
    """Blocks of one table share one instance."""

    names: list[str]  # "" for an unnamed column.
    units: list[str]
    descriptions: dict[int, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    row_number: int = 0  # Of the names, from 1; 0 if there are none.


class Section(NamedTuple):
    """The rows of one sheet or archive member, or those under one occurrence of a header."""

    start: int  # Row index in the table.
    titles: tuple[str, ...] = ()  # The lines above the header, nearest first.
    source: str = ""  # The name of the sheet or archive member.


class Categories(NamedTuple):
    codes: Codes  # One per row, indexing `names`.
    names: Texts


class Column:
    """The column `index` of `table`, and its role. A column whose role stays None holds values."""

    def __init__(self, table: Table, index: int, first_number: float, is_integral: bool) -> None:
        self.index, self.name, self.unit = index, table.header.names[index], table.header.units[index]
        self.key = normalize_name(self.name)
        self.numbers, self.cells = table.numbers[:, index], table.cells.get(index)
        self.first_number = first_number
        self.is_integral = is_integral  # The first rows have no fractional number.
        self.texts = self.cells if isinstance(self.cells, pa.DictionaryArray) else None
        text_count = 0 if self.texts is None else len(self.texts) - self.texts.null_count
        self.is_textual = text_count > 0 and bool(text_count > np.count_nonzero(~np.isnan(self.numbers)))
        self.is_categorical = self.is_textual and is_integral  # Not a measurement with mostly status texts.
        self.has_times = self.cells is not None and (
            self.texts is None or (self.is_textual and contains_times(self.texts))
        )
        self._spellings = table.spellings.get(index)
        self.role: Role | None = None
        self.is_explicit = False  # An option has set the role.

    def __repr__(self) -> str:
        return repr(self.name or self.index + 1)

    @cached_property
    def sample(self) -> Floats:
        """The finite numbers in the first rows."""
        numbers = self.numbers[:SAMPLE_ROWS]
        return numbers[np.isfinite(numbers)]

    @cached_property
    def has_numbers(self) -> bool:
        return not (isnan(self.first_number) and np.isnan(self.numbers).all())

    @cached_property
    def has_times_of_day(self) -> bool:
        """Whether it holds times of day or durations, without dates."""
        sample = sample_texts(self.texts) if self.has_times and self.texts is not None else []
        return 2 * sum(map(is_time_of_day, sample)) >= len(sample) > 0

    @cached_property
    def categories(self) -> Categories:
        """Every cell as a string. Code 0 is "", an empty cell, and integers have no `.0`."""
        codes, names = np.zeros(len(self.numbers), np.int32), [""]
        if self.texts is None or self.texts.null_count:
            number_codes, numbers = pd.factorize(self.numbers + 0.0)
            names += (repr(number).removesuffix(".0") for number in numbers.tolist())
            codes += number_codes + 1
        if self.texts is not None:
            codes += self.texts.indices.fill_null(-len(names)).to_numpy()
            codes += len(names)
            names += map(clean_text, self.texts.dictionary.to_pylist())
        merged_codes, distinct = pd.factorize(np.array(names, object))
        return Categories(codes if len(distinct) == len(names) else merged_codes[codes], distinct)

    @cached_property
    def identifiers(self) -> Categories:
        """The `categories` as tag names: numbers as written and, if most cells are blank, each held until the next."""
        codes, names = self.categories
        if (spellings := self._spellings) is not None:
            indices = spellings.indices.fill_null(-1).to_numpy()
            codes, used = pd.factorize(np.append(0, np.where(indices < 0, codes, indices + len(names))))
            codes, names = codes[1:], np.append(names, spellings.dictionary.to_pylist())[used]
        if codes[0] and 2 * np.count_nonzero(codes) < len(codes):
            codes = codes[np.maximum.accumulate(np.where(codes, np.arange(len(codes)), 0))]
        return Categories(codes, names)

    def format_cells(self) -> Texts:
        """Return every cell as a string."""
        return self.categories.names[self.categories.codes]

    def get_distinct_texts(self, max_count: int | None = None) -> list[str]:
        return [] if self.texts is None else self.texts.dictionary[:max_count].to_pylist()

    def count_texts(self, row_mask: Bools) -> Counter[str]:
        """Count each distinct text in the rows of `row_mask`."""
        codes = np.empty(0, int) if self.texts is None else self.texts.indices.filter(row_mask).drop_null().to_numpy()
        return +Counter(dict(zip(self.get_distinct_texts(), np.bincount(codes).tolist(), strict=False)))

    def get_text_mask(self) -> Bools:
        """Return True for each row that holds text."""
        return np.zeros(len(self.numbers), bool) if self.texts is None else np.asarray(self.texts.is_valid())


@dataclass(frozen=True, eq=False)
class Table:
    header: Header
    numbers: Floats  # Shape (rows, columns), in C order; NaN where a cell is not a number.
    cells: dict[int, pa.Array] = field(default_factory=dict)  # The other cells, as `TEXT_TYPE` or as timestamps.
    spellings: dict[int, pa.Array] = field(default_factory=dict)  # Numbers such as `0101` as written, as `TEXT_TYPE`.
    sections: tuple[Section, ...] = ()  # Those that start in this table.
    is_typed: bool = False  # From a frame or Parquet, where every row is a data row.
    expected_row_count: int = 0  # An estimate for the whole table, if this is one block of it.

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def columns(self) -> list[Column]:
        """The columns. Without a header, those that are not times are named x1, x2 and so on."""
        sample = self.numbers[:SAMPLE_ROWS]
        first_numbers = sample[0].tolist() if len(self) else [nan] * sample.shape[1]
        are_integral = (~(np.floor(sample) < sample).any(axis=0)).tolist()
        columns = list(map(partial(Column, self), count(), first_numbers, are_integral))
        if not any(self.header.names):
            for number, column in zip(count(1), (column for column in columns if not column.has_times)):
                column.name = column.key = f"x{number}"
        return columns

    def select(self, *roles: Role | None) -> list[Column]:
        """Return the columns that have one of `roles`. None selects those that are undecided."""
        return [column for column in self.columns if column.role in roles]

    def find_clock(self, previous: Column | None) -> Column | None:
        """Return the column after `previous`, if it holds times of day."""
        following = self.columns[previous.index + 1 : previous.index + 2] if previous else []
        return next((column for column in following if column.has_times_of_day), None)

    def take_columns(self, indices: Sequence[int | None], header: Header) -> Table:
        """Return a table of the columns `indices` under `header`. None yields an empty column."""
        numbers = self.numbers.take([index or 0 for index in indices], axis=1)
        numbers[:, [index is None for index in indices]] = np.nan
        cells, spellings = (
            {target: arrays[index] for target, index in enumerate(indices) if index in arrays}
            for arrays in (self.cells, self.spellings)
        )
        return replace(self, header=header, numbers=numbers, cells=cells, spellings=spellings)


def concatenate_blocks(blocks: Iterable[Table], *, check_limit: bool = True) -> Table:
    """Concatenate `blocks` that have the same columns, enforcing the row limit if `check_limit`.

    Each block's numbers are released once copied, so peak memory is close to the size of the result.
    """
    blocks = filter(len, blocks)
    if (first := next(blocks, None)) is None:
        raise InputError("There are no rows of data.")
    numbers, row_count, sections = first.numbers, len(first), list(first.sections)
    parts = [(len(first), first.cells, first.spellings)]
    for block in blocks:
        stop = row_count + len(block)
        if check_limit:
            check_shape(stop, 0)
        if stop > len(numbers):  # Capacity that is never written occupies no physical memory.
            capacity = max(int(1.2 * block.expected_row_count), stop + stop // 2)
            numbers, previous = np.empty((capacity, numbers.shape[1])), numbers[:row_count]
            numbers[:row_count] = previous
            del previous
        numbers[row_count:stop] = block.numbers
        parts.append((len(block), block.cells, block.spellings))
        sections += (section._replace(start=section.start + row_count) for section in block.sections)
        row_count = stop
    sizes, *fields = zip(*parts, strict=True)
    cells, spellings = (
        {index: concatenate_cells(sizes, [part.get(index) for part in each]) for index in set().union(*each)}
        for each in fields
    )
    del parts, fields
    pa.default_memory_pool().release_unused()  # NumPy cannot reuse the memory that Arrow retains.
    return replace(first, numbers=numbers[:row_count], cells=cells, spellings=spellings, sections=tuple(sections))


def concatenate_cells(sizes: Sequence[int], parts: Sequence[pa.Array | None]) -> pa.Array:
    """Concatenate `parts` of lengths `sizes`; None is all null. Timestamps revert to text unless all parts agree."""
    types = {cells.type for cells in parts if cells is not None}
    cell_type = types.pop() if len(types) == 1 else TEXT_TYPE
    arrays = [pa.nulls(size, cell_type) if cells is None else cells for size, cells in zip(sizes, parts, strict=True)]
    arrays = [cells if cells.type == cell_type else cells.cast(pa.string()).dictionary_encode() for cells in arrays]
    return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
