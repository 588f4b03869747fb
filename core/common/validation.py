"""Converts pydantic's validation errors to `InputError`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import field
from reprlib import repr as abbreviate
from typing import Any, dataclass_transform

from pydantic import ConfigDict, ValidationError
from pydantic.dataclasses import dataclass
from pydantic_core import ErrorDetails

from plantmap.core.common.errors import InputError


@contextmanager
def report_validation_errors() -> Iterator[None]:
    """Raise a `ValidationError` from the block as an `InputError` that names the first invalid field and its value."""
    try:
        yield
    except ValidationError as error:
        raise InputError(_format_error(error.errors()[0])) from error


def _format_error(error: ErrorDetails) -> str:
    # A union adds the member's type, such as "list[str]", to the location.
    name = ".".join(str(part) for part in error["loc"] if "[" not in str(part)) or "The value"
    match error["type"]:
        case "missing" | "missing_argument":
            return f"{name} is required."
        case "extra_forbidden" | "unexpected_keyword_argument":
            return f"{name} is not a known key."
        case "int_type" | "int_parsing" | "int_from_float":
            return f"{name} should be a whole number, got {abbreviate(error['input'])}."
        case "value_error":
            return str(error["ctx"]["error"])
    requirement = error["msg"].removeprefix("Input ")
    separator = " " if requirement.startswith("should") else ": "
    return f"{name}{separator}{requirement}, got {abbreviate(error['input'])}."


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def validated_dataclass[T](cls: type[T]) -> type[T]:
    """Make `cls` a frozen pydantic dataclass whose constructor raises `InputError` for invalid or unknown fields."""
    validated: Any = dataclass(cls, frozen=True, config=ConfigDict(extra="forbid"))
    validated.__init__ = report_validation_errors()(validated.__init__)
    return validated
