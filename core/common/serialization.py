"""Declarations of the stored schema, and validation of objects against it.

    @dataclass(frozen=True, eq=False)
    class Example(Serializable, kind="Example"):
        columns: Annotated[Ints, Shape("selected"), Index("tags")]
        weights: Annotated[Floats, Shape("2*selected+1", "classes"), Key("coefficients")]

A dimension is an integer, a name, or a sum of products of those. The first use of a name binds it for the rest of
that object and for the objects nested in it. `Model.get_dimensions` binds the names that all components share.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, fields
from functools import cache
from math import prod
from typing import Annotated, Any, ClassVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints, Records

_DTYPE_KINDS: dict[Any, str] = {Floats: "f", Ints: "i", Bools: "b", Records: "V"}
_SCALAR_TYPES: dict[Any, Any] = {float: float | int | np.number, int: int | np.integer, bool: bool | np.bool_}


class SchemaError(ValueError):
    """A value does not match its declared type, shape or index range."""


class Serializable:
    """A dataclass of arrays, scalars, tuples, string-keyed dicts and other `Serializable` objects.

    It is stored under `kind`, and each field under its name or its `Key`. `tests/formats/schema.json` pins both, so
    that a rename cannot change the format unnoticed. A field added after a release needs a default or a migration.
    """

    kind: ClassVar[str]
    classes_by_kind: ClassVar[dict[str, type[Serializable]]] = {}

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind is not None:  # an abstract base class has none
            cls.kind = kind
            Serializable.classes_by_kind[kind] = cls


@dataclass(frozen=True)
class Key:
    """The stored key of a field, where it differs from the field's name."""

    name: str


class Shape:
    """The dimensions of an array, or the length of a tuple. The axis "name?" exists only where `name` is bound."""

    def __init__(self, *dimensions: str | int) -> None:
        self.dimensions = tuple(map(str, dimensions))


@dataclass(frozen=True)
class Size:
    """An integer field that equals `dimension`."""

    dimension: str


@dataclass(frozen=True)
class Index:
    """Integers from `minimum` up to, but excluding, `dimension`."""

    dimension: str
    minimum: int = 0


@dataclass(frozen=True)
class Layout:
    """The fields of a record array."""

    dtype: np.dtype[np.void]


class Bind:
    """Sizes for the dimension names of a nested object, as expressions in the names of its parent."""

    def __init__(self, **expressions: str) -> None:
        self.expressions = expressions


@dataclass(frozen=True)
class StoredField:
    name: str
    key: str
    annotation: Any


@cache
def get_stored_fields(cls: type) -> tuple[StoredField, ...]:
    """Return the name, stored key and annotation of each field of the `Serializable` dataclass `cls`."""
    annotations, stored = get_type_hints(cls, include_extras=True), []
    for field in fields(cls):
        annotation = annotations[field.name]
        markers = [
            marker for part in (annotation, *get_args(annotation)) for marker in getattr(part, "__metadata__", ())
        ]
        key = next((marker.name for marker in markers if isinstance(marker, Key)), field.name)
        stored.append(StoredField(field.name, key, annotation))
    return tuple(stored)


def copy_object[Value](value: Value) -> Value:
    """Return a deep copy of `value`. For a `Serializable`, this takes a fraction of the time of `copy.deepcopy`."""
    if isinstance(value, np.ndarray):
        return cast(Value, value.copy())
    if isinstance(value, Serializable):
        cls: type = type(value)
        return cls(**{field.name: copy_object(getattr(value, field.name)) for field in get_stored_fields(cls)})
    return deepcopy(value)


def validate_object(value: Serializable, dimensions: Mapping[str, int], path: str) -> None:
    """Raise `SchemaError` unless every field of `value` matches its annotation.

    `dimensions` holds the sizes that are already bound, and `path` names `value` in the message.
    """
    sizes = dict(dimensions)
    cls: type = type(value)
    for field in get_stored_fields(cls):
        _validate_value(getattr(value, field.name), field.annotation, sizes, f"{path}.{field.key}")


def _validate_value(value: Any, annotation: Any, sizes: dict[str, int], path: str) -> None:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Union:
        matching = (option for option in arguments if _has_type(value, option))
        _validate_value(value, next(matching, arguments[0]), sizes, path)
    elif not _has_type(value, annotation):
        raise SchemaError(f"{path} has the wrong type, {getattr(value, 'dtype', type(value).__name__)}")
    elif origin is Annotated:
        for marker in arguments[1:]:
            match marker:
                case Shape():
                    shape = value.shape if isinstance(value, np.ndarray) else (len(value),)
                    _match_shape(shape, marker.dimensions, sizes, path)
                case Size(dimension):
                    _match_shape((value,), (dimension,), sizes, path)
                case Index(dimension, minimum):
                    if np.any((value < minimum) | (value >= (size := _evaluate_dimension(dimension, sizes)))):
                        raise SchemaError(f"{path} has an index outside {minimum} to {size - 1}")
                case Layout(dtype):
                    if value.dtype != dtype:
                        raise SchemaError(f"{path} has the fields {value.dtype.names}, expected {dtype.names}")
                case Bind():
                    sizes = sizes | {
                        name: _evaluate_dimension(text, sizes) for name, text in marker.expressions.items()
                    }
        _validate_value(value, arguments[0], sizes, path)
    elif origin is tuple:
        for index, item in enumerate(value):
            _validate_value(item, arguments[0], sizes, f"{path}[{index}]")
    elif origin is dict:
        for key, item in value.items():
            _validate_value(item, arguments[1], sizes, f"{path}[{key!r}]")
    elif isinstance(value, Serializable):
        validate_object(value, sizes, path)


def _has_type(value: Any, annotation: Any) -> bool:
    if get_origin(annotation) is Annotated:
        return _has_type(value, get_args(annotation)[0])
    if get_origin(annotation) is Union:
        return any(_has_type(value, option) for option in get_args(annotation))
    if annotation in _DTYPE_KINDS:
        return isinstance(value, np.ndarray) and value.dtype.kind == _DTYPE_KINDS[annotation] and value.dtype.isnative
    return isinstance(value, _SCALAR_TYPES.get(annotation) or get_origin(annotation) or annotation)


def _match_shape(shape: tuple[int, ...], dimensions: tuple[str, ...], sizes: dict[str, int], path: str) -> None:
    axes = [name.removesuffix("?") for name in dimensions if not name.endswith("?") or name[:-1] in sizes]
    if len(shape) != len(axes):
        raise SchemaError(f"{path} has shape {shape}, expected ({', '.join(axes)})")
    for name, size in zip(axes, shape, strict=True):
        if name.isidentifier():
            sizes.setdefault(name, size)
    if shape != (expected := tuple(_evaluate_dimension(name, sizes) for name in axes)):
        raise SchemaError(f"{path} has shape {shape}, expected {expected}")


def _evaluate_dimension(expression: str, sizes: Mapping[str, int]) -> int:
    terms = (term.split("*") for term in expression.replace("-", "+-1*").split("+"))
    return sum(prod(sizes[factor] if factor.isidentifier() else int(factor) for factor in term) for term in terms)
