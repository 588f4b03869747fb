"""Size limits of a history that is loaded into memory."""

from plantmap.core.common.errors import InputError

MAX_BYTES = 4 * 2**30
MAX_WORKBOOK_BYTES = 200 * 2**20  # Also applies to transposed text: both are held as one Python object per cell.
MAX_TAGS = 5_000
MAX_COLUMNS = 3 * MAX_TAGS + 10  # A time, a value and a quality column per tag.
MAX_ROWS = 100_000_000
MAX_CELLS = 1_100_000_000


def check_bytes(byte_count: int, max_bytes: int = MAX_BYTES) -> None:
    """Raise `InputError` if a file's `byte_count` exceeds `max_bytes`."""
    if byte_count > max_bytes:
        raise InputError(
            f"The file size is {byte_count / 2**20:,.0f} MB, and the limit for its format is "
            f"{max_bytes / 2**20:,.0f} MB. Export a shorter time range or fewer tags."
        )


def check_columns(column_count: int) -> None:
    """Raise `InputError` if `column_count` exceeds what `MAX_TAGS` tags need in any layout."""
    if column_count > MAX_COLUMNS:
        raise InputError(f"There are {column_count:,} columns, and the limit is {MAX_TAGS:,} tags. Export fewer tags.")


def check_shape(row_count: int, tag_count: int) -> None:
    """Raise `InputError` if `row_count`, `tag_count` or their product exceeds its limit."""
    if tag_count > MAX_TAGS:
        raise InputError(f"There are {tag_count:,} tags, and the limit is {MAX_TAGS:,}. Export fewer tags.")
    if row_count > MAX_ROWS or row_count * tag_count > MAX_CELLS:
        raise InputError(
            f"{row_count:,} rows of {tag_count:,} tags are past the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} "
            "cells. Use a shorter time range, fewer tags or a longer sampling period."
        )
