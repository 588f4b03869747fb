"""The archive format of models and saved streams: a zip of JSON and `.npy` arrays. Reading one runs no code."""

import hashlib
import io
import json
import os
import zipfile
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np

from plantmap.core.common.errors import InputError
from plantmap.core.common.serialization import Serializable, get_stored_fields
from plantmap.core.model.migrations import FORMAT_VERSION, migrate_tree

MAX_UNPACKED_BYTES = 2 << 30
MAX_MANIFEST_BYTES = 16 << 20  # parsed JSON can take thirty times its size
MANIFEST = "model.json"


def write_archive(root: Serializable, file: BinaryIO) -> None:
    """Write `root` and the objects nested in it to `file`."""
    arrays: dict[str, bytes] = {}
    tree = _encode_value(root, arrays)
    manifest = {"format": "plantmap", "version": FORMAT_VERSION, "sha256": _compute_digest(tree, arrays), "model": tree}
    with zipfile.ZipFile(file, "w") as archive:
        # Entries carry no date, so equal models are equal files.
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest), zipfile.ZIP_DEFLATED)
        for name, content in arrays.items():
            archive.writestr(zipfile.ZipInfo(name), content)


def read_archive(file: str | os.PathLike[str] | BinaryIO, display_name: str) -> Any:
    """Return the object in `file`, migrated but not validated. Messages call the file `display_name`.

    A damaged file can raise any exception, which the caller converts to `InputError`.
    """
    with zipfile.ZipFile(file) as archive:
        unpacked = sum(entry.file_size for entry in archive.infolist())
        if unpacked > MAX_UNPACKED_BYTES or archive.getinfo(MANIFEST).file_size > MAX_MANIFEST_BYTES:
            raise InputError(f"{display_name} unpacks to far more than any model does.")
        manifest = json.loads(archive.read(MANIFEST))
        if manifest["version"] > FORMAT_VERSION:
            raise InputError(f"{display_name} was saved by a newer Plantmap. Upgrade to open it.")
        arrays = {name: archive.read(name) for name in set(archive.namelist()) - {MANIFEST}}
    if manifest["sha256"] != _compute_digest(manifest["model"], arrays):
        raise ValueError("the contents are not those that were saved")
    return _decode_value(migrate_tree(manifest["model"], manifest["version"]), arrays)


def _compute_digest(tree: Any, arrays: dict[str, bytes]) -> str:
    digests = {name: hashlib.sha256(arrays[name]).hexdigest() for name in sorted(arrays)}
    return hashlib.sha256(json.dumps([tree, digests]).encode()).hexdigest()


def _encode_value(value: Any, arrays: dict[str, bytes]) -> Any:
    if isinstance(value, Serializable):
        cls: type = type(value)
        parts = {field.key: _encode_value(getattr(value, field.name), arrays) for field in get_stored_fields(cls)}
        return {"kind": vars(cls)["kind"], "fields": parts}  # an inherited kind would load as the base class
    if isinstance(value, np.ndarray):
        name, content = f"{len(arrays)}.npy", io.BytesIO()
        np.save(content, value, allow_pickle=False)
        arrays[name] = content.getvalue()
        return {"array": name}
    if isinstance(value, dict):
        return {"dict": {key: _encode_value(item, arrays) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        return [_encode_value(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode_array(content: bytes) -> np.ndarray:
    """Return the array in the `.npy` file `content`. Like `np.load` without pickle, this refuses Python objects."""
    # In version 1.0 of that format, the header's length follows the eight bytes of the signature.
    offset = 10 + int.from_bytes(content[8:10], "little")
    shape, is_fortran_order, dtype = _parse_array_header(content[8:offset])
    array = np.frombuffer(content, _intern_dtype(dtype), offset=offset)
    return array.reshape(shape, order="F" if is_fortran_order else "C").copy("K")


@lru_cache(maxsize=4096)
def _parse_array_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Parsing takes longer than reading a typical array, and models and streams repeat the same headers."""
    return np.lib.format.read_array_header_1_0(io.BytesIO(header))


@lru_cache
def _intern_dtype(dtype: np.dtype) -> np.dtype:
    """Return one object for equal record types, which numba otherwise compares field by field on every call."""
    return dtype


def _decode_value(value: Any, arrays: dict[str, bytes]) -> Any:
    match value:
        case {"kind": kind, "fields": parts}:
            cls: type = Serializable.classes_by_kind[kind]
            names = {field.key: field.name for field in get_stored_fields(cls)}
            return cls(**{names[key]: _decode_value(part, arrays) for key, part in parts.items()})
        case {"array": name}:  # each is used once, or a small file could fill the memory
            return _decode_array(arrays.pop(name))
        case {"dict": items}:
            return {key: _decode_value(item, arrays) for key, item in items.items()}
        case list():
            return tuple(_decode_value(item, arrays) for item in value)
    return value
