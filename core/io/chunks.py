"""Reads a file that is larger than memory in chunks."""

import math
import os
import pickle
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import batched, chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from plantmap.core.common.errors import InputError
from plantmap.core.history import History, Question
from plantmap.core.history.sparseness import count_stored, is_stored_on_change
from plantmap.core.io.formats import iterate_blocks
from plantmap.core.io.layouts.quality import find_code_groups
from plantmap.core.io.layouts.runs import is_serial_heading
from plantmap.core.io.layouts.series_names import is_name_heading
from plantmap.core.io.layouts.structure import read_table
from plantmap.core.io.layouts.time_axis import TIME_HINT
from plantmap.core.io.layouts.wide import extract_tags
from plantmap.core.io.options import Options, ReadContext, Role
from plantmap.core.io.parsing.table import Column, Table, concatenate_blocks
from plantmap.core.io.parsing.vocabulary import KEYWORDS, get_elapsed_time_unit
from plantmap.core.io.reader import prefix_errors, read_history

CHUNK_CELLS = 3_000_000
_INDEX_FIELDS = ("times", "elapsed", "labels", "runs", "states", "notes")
_LEADING_COLUMN_COUNT = 8  # Enough for a date in parts and for the measurements that show a long layout.
_SPOOL_SIZE_FACTOR = 6  # Free disk space needed per byte of text: a cell of two bytes takes eight once parsed.


def read_in_chunks(path: str | os.PathLike[str], *, name: str | None = None, **options: Any) -> Iterator[History]:
    """Yield the rows of `read_history(path, name=name, **options)` in chunks. Any error precedes the first chunk.

    A wide text or Parquet file in time order takes two passes: one for its times, labels and runs, and one for its
    tags. Any other file yields one chunk.
    """
    name = name or Path(path).name
    with prefix_errors(name), tempfile.TemporaryFile() as spool:
        chunks = _iterate_chunks(Path(path), ReadContext(Options(**options), has_limits=False), spool)
        if (first := next(chunks, None)) is not None:
            yield from (replace(chunk, name=name) for chunk in chain([first], chunks))
            return
    yield read_history(path, name=name, **options)


def _iterate_chunks(path: Path, context: ReadContext, spool: IO[bytes]) -> Iterator[History]:
    """Yield nothing if the file must be read whole."""
    blocks: Iterator[Table] = filter(len, iterate_blocks(path, context))
    if len(first_blocks := list(islice(blocks, 2))) < 2:
        return
    first, blocks, options = first_blocks[0], chain(first_blocks, blocks), context.options
    names = [column.name for column in first.columns]
    requested = {*options.ignore, *(options.roles or ()), options.label or names[0]}
    if len({*names}) < len(names) or not requested <= {*names}:
        return
    # Parsing text costs many times more than reading back the parsed blocks.
    if not first.is_typed and shutil.disk_usage(tempfile.gettempdir()).free > _SPOOL_SIZE_FACTOR * path.stat().st_size:
        blocks, second_pass = _write_spool(blocks, spool), _read_spool(spool)
    else:
        second_pass = iterate_blocks(path, replace(context, notes=[]))
    linked = _find_quality_links(first)
    kept = [each.index for each in first.columns if each.name in requested or each in linked or _may_have_role(each)]
    reducer = _BlockReducer(first, kept)
    try:
        table = concatenate_blocks(map(reducer.reduce_block, blocks), check_limit=False)
        index, _, row_mask = read_table(table, context)
    except Question:
        raise
    except InputError:  # The whole file may be valid, and otherwise gives the right message.
        return
    tags = [position for position, name in enumerate(names) if name in index.tags or position not in kept]
    if row_mask is None or table.select(Role.QUALITY) or not reducer.is_dense(index, tags):
        yield from [index] if len(kept) == len(names) else []  # With every column kept, it has been read whole.
        return

    offset = start = 0
    # Scoring and writing chunks as small as a block would leave a core idle.
    for batch in batched(filter(len, second_pass), math.ceil(CHUNK_CELLS / first.numbers.size), strict=False):
        block = concatenate_blocks((replace(each, expected_row_count=0) for each in batch), check_limit=False)
        is_data = row_mask[offset : (offset := offset + len(block))]
        chunk = extract_tags(block, {names[position]: block.columns[position] for position in tags}, {}, is_data, {})
        if len(chunk := chunk if is_data.all() else chunk[is_data]):
            rows = index[start : (start := start + len(chunk))]
            yield replace(chunk, **{field: getattr(rows, field) for field in _INDEX_FIELDS})


def _may_have_role(column: Column) -> bool:
    """Return whether `column`, judged by the first block, may hold times, names, labels or runs."""
    if column.index < _LEADING_COLUMN_COUNT or not column.has_numbers or not column.name or column.key in KEYWORDS:
        return True
    is_time = TIME_HINT.search(column.key) or get_elapsed_time_unit(column.name, column.unit) is not None
    is_identifier = is_name_heading(column.name) or is_serial_heading(column.name)
    return bool(is_time or is_identifier or column.sample.max(initial=0) > 1e9)


def _find_quality_links(table: Table) -> set[Column | None]:
    """Return the columns of `table` that may hold quality codes, and the tags that they name or follow."""
    groups = (group for group in find_code_groups(table, table.columns) if group.word or group.is_standard)
    links = ((column, tag, table.columns[column.index - 1]) for group in groups for column, tag in group.tags.items())
    return set(chain.from_iterable(links))


class _BlockReducer:
    """Reduces blocks like `first` to the columns `kept`, and counts the cells that all columns store."""

    def __init__(self, first: Table, kept: list[int]) -> None:
        self._source, self._kept = first.header, kept
        names, units = [first.columns[index].name for index in kept], [first.header.units[index] for index in kept]
        self._header = replace(first.header, names=names, units=units, descriptions={})
        self._stored_counts = np.zeros((2, len(first.columns)), np.int64)
        self._text_indices: set[int] = set()
        self._sample_count = 0

    def reduce_block(self, block: Table) -> Table:
        if block.header is not self._source:
            raise InputError("The header changes within the file.")
        is_stored = ~np.isnan(block.numbers)
        self._sample_count += len(block) if block.is_typed else int(is_stored.any(axis=1).sum())
        self._text_indices.update(block.cells)
        for index, cells in block.cells.items():
            is_stored[:, index] |= np.asarray(cells.is_valid())
        self._stored_counts += count_stored(is_stored)
        return block.take_columns(self._kept, self._header)

    def is_dense(self, history: History, tags: list[int]) -> bool:
        """Return whether the rows of `history`, read from the reduced blocks, are complete samples of `tags`."""
        if history.microseconds is None:  # Only the complete row shows whether a text is a status or a footer.
            return self._text_indices.isdisjoint(tags) and len(history) == self._sample_count
        return not is_stored_on_change(self._stored_counts[:, tags], wide=True)


def _write_spool(blocks: Iterable[Table], spool: IO[bytes]) -> Iterator[Table]:
    for block in blocks:
        pickle.dump(block, spool, pickle.HIGHEST_PROTOCOL)
        yield block


def _read_spool(spool: IO[bytes]) -> Iterator[Table]:
    size = spool.tell()
    spool.seek(0)
    while spool.tell() < size:
        yield pickle.load(spool)
