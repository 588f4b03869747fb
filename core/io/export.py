"""Writes CSV that a spreadsheet opens without evaluating any cell as a formula."""

import io
import os
import re
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_BATCH_ROWS = 50_000


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def write_csv(frame: pd.DataFrame, file: str | os.PathLike[str] | IO[Any], header: bool = True) -> None:
    """Write `frame` as UTF-8 to `file`, a path or an open file, without its index and with names if `header`."""
    if isinstance(file, str | os.PathLike):
        with Path(file).open("wb") as opened:
            return write_csv(frame, opened, header)
    is_text_file = isinstance(file, io.TextIOBase) or hasattr(file, "encoding")

    def write_lines(lines: str) -> None:
        file.write(lines + "\n" if is_text_file else (lines + "\n").encode())

    if header:
        write_lines(",".join(map(_format_field, frame.columns)))
    for start in range(0, len(frame) if frame.shape[1] else 0, _BATCH_ROWS):
        columns = [_format_column(column) for _, column in frame.iloc[start : start + _BATCH_ROWS].items()]
        lines = pc.binary_join_element_wise(*columns, ",", null_handling="replace")
        write_lines(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_py())
    return None


def _format_field(value: object) -> str:
    text = escape_formula(str(value))
    # Semicolons and tabs are quoted too: some spreadsheets split at them.
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


def _format_column(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "fiu":
        return pa.chunked_array(pa.array(column, from_pandas=True)).combine_chunks().cast(pa.string())
    if column.dtype.kind == "M":
        return _format_times(pd.DatetimeIndex(column))
    codes, distinct = pd.factorize(column)
    return pa.array([_format_field(value) for value in distinct.tolist()], pa.string()).take(
        pa.array(codes, mask=codes < 0)
    )


def _format_times(times: pd.DatetimeIndex) -> pa.Array:
    """Format `times` as ISO 8601, with fractional seconds only where they are nonzero."""
    timestamps = (times if times.tz is None else times.tz_convert(None)).as_unit("us").to_numpy()
    seconds = timestamps.astype("datetime64[s]")
    texts = pa.array(seconds, from_pandas=True).cast(pa.string())
    if (has_fraction := np.asarray(times.notna()) & (seconds != timestamps)).any():
        texts = pc.if_else(has_fraction, pa.array(timestamps, from_pandas=True).cast(pa.string()), texts)
    texts = pc.binary_replace_slice(texts, 10, 11, "T")
    return texts if times.tz is None else pc.binary_join_element_wise(texts, "Z", "")
