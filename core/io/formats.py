"""Reads frames, Parquet, workbooks, archives and text files as blocks of a `Table`."""

import bz2
import csv
import gzip
import lzma
import re
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from plantmap.core.common.errors import InputError
from plantmap.core.history import limits
from plantmap.core.io.options import ReadContext
from plantmap.core.io.parsing.delimited import iterate_text_blocks
from plantmap.core.io.parsing.header import build_header
from plantmap.core.io.parsing.lines import open_text
from plantmap.core.io.parsing.numbers import NumberParser, format_cell
from plantmap.core.io.parsing.rows import parse_sheet
from plantmap.core.io.parsing.table import Row, Section, Table

PARQUET_BATCH_CELLS = 4_000_000
_MAX_ARCHIVE_MEMBERS = 10_000
_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
}


class FileFormat(Enum):
    TEXT = auto()
    PARQUET = auto()
    WORKBOOK = auto()
    ARCHIVE = auto()


@contextmanager
def convert_file_errors() -> Iterator[None]:
    """Convert the errors of an unreadable or damaged file to `InputError`."""
    try:
        yield
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise InputError(f"The archive or workbook is damaged or incomplete: {error}.") from None
    except OSError as error:
        raise InputError(f"The file cannot be read: {(error.strerror or str(error)).rstrip('.')}.") from None
    except UnicodeError:
        raise InputError("The file is not text in one encoding. Specify --encoding, or save it as UTF-8.") from None
    except pa.ArrowException as error:
        raise InputError(f"The file is damaged or incomplete: {error}") from None
    except csv.Error as error:
        raise InputError(f"This does not look like a table: {error}.") from None


def detect_file_format(path: Path) -> FileFormat:
    """Return the format of `path`, judged by its contents and not its name."""
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PK\x03\x04":
        with _open_zip(path) as archive:
            is_workbook = any(name.startswith("xl/") or name == "content.xml" for name in archive.namelist())
        return FileFormat.WORKBOOK if is_workbook else FileFormat.ARCHIVE
    if magic[:3] in _DECOMPRESSORS:
        return FileFormat.ARCHIVE
    return {b"PAR1": FileFormat.PARQUET, b"\xd0\xcf\x11\xe0": FileFormat.WORKBOOK}.get(magic, FileFormat.TEXT)


def iterate_blocks(path: Path, context: ReadContext) -> Generator[Table]:
    """Yield the blocks of every table in `path`."""
    with convert_file_errors():
        if context.has_limits:
            limits.check_bytes(path.stat().st_size)
        if (file_format := detect_file_format(path)) == FileFormat.TEXT:
            with open_text(path, context.options.encoding) as file:
                if not (context.options.encoding or file.encoding.lower().startswith("utf")):
                    context.notes.append(f"Guessed the encoding {file.encoding}. If names look wrong, set --encoding.")
                yield from iterate_text_blocks(file, path.stat().st_size, context)
        elif file_format == FileFormat.PARQUET:
            yield from _read_parquet(path, context.has_limits)
        elif file_format == FileFormat.WORKBOOK:
            sheets = (
                (name, sum(map(len, rows)), partial(parse_sheet, rows, context)) for name, rows in iterate_sheets(path)
            )
            yield from _read_members(sheets, "sheet", context)
        else:
            members = (
                (name, member.stat().st_size // 8, partial(iterate_blocks, member, context))
                for name, member in unpack_archive(path)
            )
            yield from _read_members(members, "file", context)


def convert_frame(frame: pd.DataFrame, parser: NumberParser | None = None) -> Table:
    """Convert `frame`, with its index first unless that numbers the rows. A table's blocks share a `parser`."""
    index = frame.index
    levels = (
        []
        if index.dtype.kind in "iuf" and index.name is None
        else list(map(index.get_level_values, range(index.nlevels)))
    )
    # Durations are the time, whatever the index is called.
    names = ["time" if level.dtype.kind == "m" else level.name or "" for level in levels] + frame.columns.tolist()
    header = parser.header if parser else build_header(list(map(str, names)))
    numbers, cells = np.empty((len(frame), len(names))), {}
    is_numeric = np.array([dtype.kind in "fiub" for dtype in frame.dtypes.tolist()], bool)
    selection, numeric = (slice(None), frame) if is_numeric.all() else (is_numeric, frame.loc[:, is_numeric])
    numbers[:, len(levels) :][:, selection] = numeric.to_numpy(np.float64, na_value=np.nan)
    others = ((len(levels) + position, frame.iloc[:, position]) for position in np.flatnonzero(~is_numeric).tolist())
    for position, column in chain(enumerate(levels), others):
        numbers[:, position] = np.nan
        if column.dtype.kind == "M":
            times = pd.DatetimeIndex(column.array).as_unit("us")
            cells[position] = pa.array(times.asi8, pa.timestamp("us", times.tz and "UTC"), mask=times.isna())
        elif column.dtype.kind == "m":
            numbers[:, position], header.units[position] = pd.TimedeltaIndex(column).total_seconds(), "s"
        else:
            codes, distinct = pd.factorize(
                column if isinstance(column.dtype, pd.StringDtype) else column.map(format_cell, "ignore")
            )
            texts = pa.array(distinct.tolist(), pa.string())
            cells[position] = pa.DictionaryArray.from_arrays(pa.array(codes, pa.int32(), mask=codes < 0), texts)
    return replace((parser or NumberParser(header)).parse_columns(cells, numbers), is_typed=True)


def iterate_sheets(path: Path, max_rows: int | None = None) -> Iterator[tuple[str, list[Row]]]:
    """Yield the name and up to `max_rows` rows of text of each sheet in `path`. Row numbers match the sheet's."""
    from python_calamine import CalamineError, CalamineWorkbook

    limits.check_bytes(path.stat().st_size, limits.MAX_WORKBOOK_BYTES)
    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            blank_rows: list[Row] = [()] * (sheet.start or (0, 0))[0]
            yield name, blank_rows + [[format_cell(cell) for cell in row] for row in sheet.to_python(nrows=max_rows)]
    except CalamineError as error:
        raise InputError(f"The file is not a workbook that can be read: {error}.") from None


def unpack_archive(path: Path) -> Generator[tuple[str, Path]]:
    """Yield the name and a temporary copy of each file in the archive `path`, up to the size limit."""
    remaining_bytes = limits.MAX_BYTES
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(directory) / "member"
        for name, member in _open_members(path):
            with member, copy.open("wb") as target:
                while data := member.read(2**20):
                    if (remaining_bytes := remaining_bytes - len(data)) < 0:
                        raise _build_unpacked_size_error()
                    target.write(data)
            if detect_file_format(copy) == FileFormat.ARCHIVE:
                raise InputError("The archive contains another archive. Unpack it first.")
            yield name, copy


def _build_unpacked_size_error() -> InputError:
    return InputError(
        f"The archive unpacks to more than the limit of {limits.MAX_BYTES / 2**20:,.0f} MB. "
        "Export a shorter time range or fewer tags."
    )


def _open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (NotImplementedError, ValueError) as error:
        raise zipfile.BadZipFile(error) from None


def _open_members(path: Path) -> Iterator[tuple[str, Any]]:
    with path.open("rb") as file:
        open_stream = _DECOMPRESSORS.get(file.read(3))
    if open_stream:
        with open_stream(path) as stream:
            yield "", stream
        return
    with _open_zip(path) as archive:
        # macOS adds hidden files with resource forks.
        members = [info for info in archive.infolist() if not (info.is_dir() or re.search(r"(^|/)\.", info.filename))]
        if sum(info.file_size for info in members) > limits.MAX_BYTES:
            raise _build_unpacked_size_error()
        if len(members) > _MAX_ARCHIVE_MEMBERS:
            raise InputError(f"The archive has {len(members):,} files, and the limit is {_MAX_ARCHIVE_MEMBERS:,}.")
        stem_counts = Counter(PurePosixPath(info.filename).stem for info in members)
        for info in sorted(members, key=lambda info: info.filename):
            try:
                member = archive.open(info)
            except RuntimeError, ValueError:
                raise InputError(
                    f"{info.filename!r} is encrypted, or compressed by an unsupported method. Unpack it first."
                ) from None
            name = PurePosixPath(info.filename)
            yield name.stem if stem_counts[name.stem] == 1 else name.parent.name or name.stem, member


def _read_members(
    members: Iterable[tuple[str, int, Callable[[], Iterable[Table]]]], kind: str, context: ReadContext
) -> Iterator[Table]:
    """Read each sheet or file, given as name, cell count and reader. Skip a small one that holds no table."""
    largest_size, errors = 0, []
    for name, size, read_blocks in members:
        has_rows = False
        try:
            for block in filter(len, read_blocks()):
                has_rows, largest_size = True, max(largest_size, size)
                sections = [section._replace(source=section.source or name) for section in block.sections]
                yield replace(block, sections=tuple(sections))
        except InputError as error:
            if has_rows:
                raise
            errors.append((size, name, error))
    for size, name, member_error in sorted(errors, key=lambda each: -each[0]):
        if not largest_size or size > 2 * largest_size + 100:
            raise member_error
        context.notes.append(f"Skipped {kind} {name!r}. {member_error}")


def _read_parquet(path: Path, has_limits: bool) -> Iterator[Table]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        row_count, column_count = file.metadata.num_rows, file.metadata.num_columns
        limits.check_columns(column_count)
        limits.check_shape(row_count if has_limits else 0, column_count // 3)
        parser = None
        for batch in file.iter_batches(max(1, PARQUET_BATCH_CELLS // max(1, column_count))):
            frame, sections = batch.to_pandas(), () if parser else (Section(0),)
            parser = parser or NumberParser(convert_frame(frame[:0]).header)
            yield replace(convert_frame(frame, parser), sections=sections, expected_row_count=row_count)
