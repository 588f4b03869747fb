"""The first lines and the columns of a file, for a user who chooses its read options."""

from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from plantmap.core.common.errors import InputError
from plantmap.core.io.formats import (
    FileFormat,
    convert_file_errors,
    detect_file_format,
    iterate_blocks,
    iterate_sheets,
    unpack_archive,
)
from plantmap.core.io.layouts.roles import get_column_references
from plantmap.core.io.options import Options, ReadContext
from plantmap.core.io.parsing.lines import open_text, read_line
from plantmap.core.io.parsing.rows import parse_sheet
from plantmap.core.io.parsing.table import Row

_MAX_LINE_LENGTH = 500
_MAX_SHEET_ROWS = 1_000


@dataclass
class FilePreview:
    lines: list[tuple[int, str]] = field(default_factory=list)  # With their numbers from 1. Empty for Parquet.
    encoding: str | None = None  # Of a text file.
    header_row: int | None = None  # None, like empty `columns`, if no table was found.
    columns: list[str] = field(default_factory=list)  # As the `roles` option refers to them.


def preview_file(path: Path, line_count: int = 12, **options: Any) -> FilePreview:
    """Return the first `line_count` lines of `path`, those from its header on, and its columns under `options`."""
    preview, context = FilePreview(), ReadContext(Options(**options), row_errors=[])
    with suppress(InputError), convert_file_errors():
        if (file_format := detect_file_format(path)) == FileFormat.ARCHIVE:
            with closing(unpack_archive(path)) as members:
                previews = (preview_file(member, line_count, **options) for _, member in members)
                return next((each for each in previews if each.columns), preview)
        rows: list[Row] = []
        if file_format == FileFormat.WORKBOOK:
            rows = max((sheet for _, sheet in iterate_sheets(path, _MAX_SHEET_ROWS)), key=len, default=[])
        with suppress(InputError):
            for block in parse_sheet(rows, context) if rows else filter(len, iterate_blocks(path, context)):
                preview.header_row = block.header.row_number
                preview.columns = get_column_references(block)
                break
        start = max(0, (preview.header_row or context.options.header_row or 0) - 2)
        lines = ["\t".join(row) for row in rows[: start + line_count]]
        if file_format == FileFormat.TEXT:
            with open_text(path, context.options.encoding, errors="replace") as file:
                preview.encoding = file.encoding
                lines = [line.rstrip("\n") for _ in range(start + line_count) if (line := read_line(file))]
        numbered = enumerate((line[:_MAX_LINE_LENGTH] for line in lines), 1)
        preview.lines = [(number, line) for number, line in numbered if not line_count < number <= start]
    return preview
