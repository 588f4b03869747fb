"""Reads a file or a frame as a `History`."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, overload

import pandas as pd

from plantmap.core.common.errors import InputError
from plantmap.core.history import History, Question
from plantmap.core.io.formats import convert_frame, iterate_blocks
from plantmap.core.io.joining import join_files, join_sheets, stack_tables
from plantmap.core.io.layouts.roles import find_columns, get_column_references
from plantmap.core.io.layouts.structure import read_table
from plantmap.core.io.options import Layout, Options, ReadContext, Role, build_unknown_column_error
from plantmap.core.io.parsing.table import Table

type Source = str | os.PathLike[str] | pd.DataFrame | History
type ProgressCallback = Callable[[float], None]


@dataclass(frozen=True, eq=False)
class ReadResult:
    """A history, and how its source was interpreted. With several tables, that describes the first."""

    history: History
    known_names: list[str]  # Every column and tag that an option may refer to.
    layout: Layout = Layout.WIDE
    roles: dict[str, Role] = field(default_factory=dict)  # By column, as the `roles` option refers to them.


@overload
def read_history(source: str | os.PathLike[str] | History, **options: Any) -> History: ...
@overload
def read_history(source: list[Any] | tuple[Any, ...], **options: Any) -> list[History]: ...
@overload
def read_history(source: pd.DataFrame, **options: Any) -> History: ...
def read_history(  # type: ignore[misc]
    source: Any,
    *,
    label: str | None = None,
    ignore: Sequence[str] = (),
    date_order: str | None = None,
    time_zone: str | None = None,
    transposed: bool = False,
    header_row: int | None = None,
    layout: str | None = None,
    encoding: str | None = None,
    roles: Mapping[str, str] | None = None,
    name: str | None = None,
    progress: ProgressCallback = lambda fraction: None,
) -> History | list[History]:
    """Read a text, Excel, Parquet, zip or compressed file, or a DataFrame. What no option states is inferred.

    Args:
        source: A path or a frame. A list gives a list of runs, in which sources that overlap in time and share no
            tag are joined.
        label: The column that names each row's state.
        ignore: The columns or tags to leave out.
        date_order: "day" or "month", whichever comes first in a date such as 03/04/2024.
        time_zone: The IANA zone of local timestamps, which are then converted to UTC.
        transposed: Whether each line is one tag.
        header_row: The line number, from 1, of the column names; 0 if there are none.
        layout: "wide", "long" or "paired".
        encoding: The text encoding, such as "cp1251".
        roles: A `Role` value for each column to override, by name or by position, as in "#3".
        name: What messages call the source. The default is the file name.
        progress: Called with the fraction of a file that has been read.

    Raises:
        Question: The source is ambiguous, and one of these options resolves it.
        InputError: The source cannot be read, or an option is invalid.
    """
    options = Options(label, ignore, date_order, time_zone, transposed, header_row, layout, encoding, roles)
    if not isinstance(source, list | tuple):
        return read_sources([source], options, name, progress)[0].history
    return join_files([result.history for result in read_sources(source, options, name, progress)])


def read_histories(data: Source | Sequence[Source]) -> list[History]:
    """Read `data`, one source or several, as a list of runs with default options."""
    return read_history(list(data) if isinstance(data, list | tuple) else [data])


def read_sources(
    sources: Sequence[Source], options: Options, name: str | None, progress: ProgressCallback
) -> list[ReadResult]:
    """Read each of `sources` separately. The other parameters are those of `read_history`."""
    if not sources:
        raise InputError("No data was given.")
    results = [_read_source(source, ReadContext(options), name, progress) for source in sources]
    with prefix_errors(results[0].history.name):
        check_requested_columns(options, [column for result in results for column in result.known_names])
    return results


def read_blocks(blocks: Iterable[Table], context: ReadContext) -> ReadResult:
    """Read the `blocks` of one source, joining its tables if it has several."""
    tables = stack_tables(blocks, context.notes)
    results: list[ReadResult] = []
    largest = max(tables, key=lambda table: table.numbers.size)
    for table in tables:
        table_context = replace(context, notes=[])
        name = next((section.source for section in table.sections if section.source), f"table {len(results) + 1}")
        try:
            history, layout, _ = read_table(table, table_context)
        except InputError as error:
            # A table that is much smaller than the main one is a summary or a legend.
            is_large = table is largest or table.numbers.size > max(100, largest.numbers.size / 10)
            if is_large or isinstance(error, Question):
                raise
            context.notes.append(f"Skipped {name!r}. {error}")
            continue
        roles = {
            name: each.role or Role.VALUE
            for name, each in zip(get_column_references(table), table.columns, strict=True)
        }
        results.append(ReadResult(replace(history, name=name), [], layout, roles))
    history = results[0].history if len(results) == 1 else join_sheets([result.history for result in results])
    known_names = [column.name for table in tables for column in table.columns] + context.tag_names
    return replace(
        results[0], history=replace(history, notes=(*history.notes, *context.notes)), known_names=known_names
    )


@contextmanager
def prefix_errors(name: str) -> Iterator[None]:
    """Prefix the message of any `InputError` with the source's `name`, unless that is the default name."""
    try:
        yield
    except InputError as error:
        if name != History.name:
            error.args = (f"{name}: {error}",)
        raise


def check_requested_columns(options: Options, names: list[str]) -> None:
    """Raise `InputError` if `options` ignore a column, or give it a role, that is not among `names`."""
    for requested in (*options.ignore, *(options.roles or ())):
        if not find_columns(requested, names):
            raise build_unknown_column_error(str(requested), list(dict.fromkeys(names)))


def _read_source(source: Source, context: ReadContext, name: str | None, progress: ProgressCallback) -> ReadResult:
    if isinstance(source, History):
        return ReadResult(source, list(source.tags))
    if not isinstance(source, pd.DataFrame | str | os.PathLike):
        raise InputError(f"History must be a file's path or a DataFrame, not {type(source).__name__}.")
    name = name or (History.name if isinstance(source, pd.DataFrame) else Path(source).name)
    with prefix_errors(name):
        if isinstance(source, pd.DataFrame):
            table = convert_frame(source.T if context.options.transposed else source)
            result = read_blocks([table], replace(context, asks_about_roles=False))
        else:
            result = read_blocks(_report_progress(iterate_blocks(Path(source), context), progress), context)
    return replace(result, history=replace(result.history, name=name))


def _report_progress(blocks: Iterable[Table], progress: ProgressCallback) -> Iterator[Table]:
    row_count = 0
    for block in blocks:
        row_count += len(block)
        progress(row_count / max(block.expected_row_count, row_count, 1))
        yield block
