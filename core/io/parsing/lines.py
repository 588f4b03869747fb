"""Decodes a text file and reads its lines."""

import re
from itertools import islice
from pathlib import Path
from typing import IO, TextIO

import chardet

from plantmap.core.common.errors import InputError

# With more candidates, a short Western heading is often misclassified. The `encoding` option covers the rest.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030", "big5", "koi8-r"),
    *(f"cp{number}" for number in (866, 874, 932, 949, *range(1250, 1258))),
)
# chardet models prose, in which Windows-1252's `m³`, `°C` and a final `à` resemble letters of other languages.
_MISLEADING_BYTES = re.compile(
    rb"(?<=m)[\xb2\xb3](?![a-z\x80-\xff]) | (?<![\x80-\xff])(?:[\xb0\xb5](?=[A-Za-z]) | \xe0(?![@-\xff]))"
    rb"| (?<=[\x80-\xff])\x20",
    re.VERBOSE,
)
_MAX_LINE_LENGTH = 16 * 2**20


def detect_encoding(file: IO[bytes]) -> str:
    """Return the encoding of `file`, judged by its first lines that are not ASCII. This moves the file position."""
    while (block := file.read(2**17)) and block.isascii() and b"\0" not in block[:2]:
        pass
    block += file.readline(2**16)
    lines = _MISLEADING_BYTES.sub(b"", block).splitlines(keepends=True)
    text_lines = islice((line for line in lines if not line.isascii()), 50)  # Rows of numbers would dilute the sample.
    sample = block if b"\0" in block[:100] else b"".join(text_lines)  # UTF-16 does not split into lines.
    default = "cp1252" if block else "utf-8"
    excluded = ["cp874"] if sum(byte > 127 for byte in sample) == 4 else None  # Two Chinese characters resemble Thai.
    result = chardet.detect(
        sample, include_encodings=_ENCODINGS, exclude_encodings=excluded, empty_input_encoding=default
    )
    return result["encoding"] or default


def open_text(path: Path, encoding: str | None = None, errors: str = "strict") -> TextIO:
    """Open `path` for reading in `encoding`, which is detected if None, with the codec's `errors` handler."""
    with path.open("rb") as file:
        return path.open(encoding=encoding or detect_encoding(file), errors=errors)


def read_line[Text: (str, bytes)](file: IO[Text]) -> Text:
    """Return the next line of `file`, which is empty at its end."""
    line = file.readline(_MAX_LINE_LENGTH)
    if len(line) == _MAX_LINE_LENGTH:
        raise InputError(f"This does not look like a table: one line is longer than {_MAX_LINE_LENGTH // 2**20} MB.")
    return line
