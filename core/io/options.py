"""The options that override what the reader infers, and the state of one read."""

import difflib
import zoneinfo
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list


class Layout(StrEnum):
    WIDE = "wide"  # One column per tag.
    LONG = "long"  # One row per value; a column names the tag.
    PAIRED = "paired"  # One time column and one value column per tag.


class Role(StrEnum):
    TIME = "time"  # A timestamp, a component of one, or elapsed time.
    VALUE = "value"
    NAME = "name"  # Tag names, in the long layout.
    QUALITY = "quality"
    UNIT = "unit"
    DESCRIPTION = "description"
    LABEL = "label"
    RUN = "run"
    COUNTER = "counter"
    IGNORE = "ignore"


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `read_history`, which documents them. An invalid value raises `InputError`."""

    label: str | None = None
    ignore: Sequence[str] = ()
    date_order: str | None = None
    time_zone: str | None = None
    transposed: bool = False
    header_row: int | None = None
    layout: str | None = None
    encoding: str | None = None
    roles: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.ignore, str):
            object.__setattr__(self, "ignore", [self.ignore])
        _check_choice("date_order", self.date_order, ("day", "month"))
        _check_choice("layout", self.layout, tuple(Layout))
        if not isinstance(self.roles, Mapping | None):
            raise InputError(f"roles must map column names to roles, got {self.roles!r}.")
        for column, role in (self.roles or {}).items():
            _check_choice(f"The role of column {column!r}", role, tuple(Role))
        if self.header_row is not None and not (type(self.header_row) is int and 0 <= self.header_row <= 100_000):
            raise InputError(
                f"header_row must be a line number up to 100,000, or 0 for no header, got {self.header_row!r}."
            )
        try:
            "".encode("utf-8" if self.encoding is None else self.encoding)
        except LookupError, TypeError, ValueError:
            raise InputError(
                f"encoding must be a text encoding such as 'utf-8' or 'cp1251', got {self.encoding!r}."
            ) from None
        if self.time_zone is not None:
            try:
                zoneinfo.ZoneInfo(self.time_zone)
            except KeyError, ValueError, OSError:
                hint = _suggest_names(self.time_zone, zoneinfo.available_timezones())
                raise InputError(
                    f"There is no time zone {self.time_zone!r}. {hint or 'Use a name such as Europe/Berlin.'}"
                ) from None


@dataclass(frozen=True)
class ReadContext:
    options: Options
    notes: list[str] = field(default_factory=list)  # Becomes `History.notes`.
    row_errors: list[str] | None = None  # If a list, unreadable rows are skipped and reported here instead of raising.
    has_limits: bool = True  # Whether the file size and the row count are limited.
    asks_about_roles: bool = True  # If not, a column that may hold quality codes stays a tag.
    tag_names: list[str] = field(default_factory=list)  # Of long and paired tables, including the ignored ones.

    def reject_row(self, message: str) -> None:
        """Record `message` about one unreadable row, or raise it if row errors are not collected."""
        if self.row_errors is None:
            raise InputError(message)
        self.row_errors.append(message)


def build_unknown_column_error(requested: str, names: Sequence[str]) -> InputError:
    """Return the error for an option that refers to the column `requested`, which is not among `names`."""
    hint = _suggest_names(requested, names) or f"The columns are {format_list(list(filter(None, names)), 12)}."
    return InputError(f"There is no column {requested!r}. {hint}")


def _check_choice(parameter: str, value: object, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        expected = format_list([f"'{choice}'" for choice in choices], len(choices), "or")
        raise InputError(f"{parameter} must be {expected}, got {value!r}.")


def _suggest_names(requested: str, names: Iterable[str]) -> str:
    name_by_key = {name.casefold(): name for name in names}
    matches = difflib.get_close_matches(requested.casefold(), name_by_key, n=4, cutoff=0.5)
    return f"Did you mean {' or '.join(repr(name_by_key[match]) for match in matches)}?" if matches else ""
