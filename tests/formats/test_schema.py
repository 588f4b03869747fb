"""The stored schema is pinned, and a file that violates it is refused even with a valid digest."""

import io
import json
import zipfile
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import numpy as np
import pytest

from plantmap.core import InputError, load
from plantmap.core.common.arrays import Floats
from plantmap.core.common.serialization import Key, Serializable, Shape, get_stored_fields
from plantmap.core.model.persistence import read_archive, write_archive
from tests.formats.schema import SCHEMA_PATH, describe_schema


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A model of each detector and of the paper preset."""
    directory = tmp_path_factory.mktemp("workspace")
    with zipfile.ZipFile(Path(__file__).with_name("version-1.zip")) as archive:
        return [load(archive.extract(name, directory)) for name in archive.namelist() if name.endswith(".plantmap")]


def iterate_fields(value):
    """Yield each stored object nested in `value` with each of its fields."""
    if is_dataclass(value):
        for field in get_stored_fields(type(value)):
            yield value, field
            yield from iterate_fields(getattr(value, field.name))
    elif isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iterate_fields(item)


def assert_forged_file_is_refused(path, model, owner, name, value, message):
    with patch.dict(vars(owner), {name: value}), path.open("wb") as file:
        write_archive(model, file)
    with pytest.raises(InputError, match=message):
        load(path)


def test_stored_kinds_and_keys_match_the_pinned_schema():
    assert describe_schema() == json.loads(SCHEMA_PATH.read_text())


def test_renaming_a_class_and_a_field_keeps_the_format():
    with patch.dict(Serializable.classes_by_kind):

        @dataclass
        class Original(Serializable, kind="Example"):
            old_name: Annotated[Floats, Shape(2)]

        write_archive(Original(np.ones(2)), file := io.BytesIO())

        @dataclass
        class Renamed(Serializable, kind="Example"):
            new_name: Annotated[Floats, Shape(2), Key("old_name")]

        assert read_archive(file, "example").new_name.tolist() == [1, 1]


@pytest.mark.slow
def test_every_array_is_checked_for_shape_dtype_and_index_range(models, tmp_path):
    arrays = {
        (owner.kind, field.key): (model, owner, field.name, array)
        for model in models
        for owner, field in iterate_fields(model)
        if isinstance(array := getattr(owner, field.name), np.ndarray)
    }
    assert len(arrays) > 80
    for model, owner, name, array in arrays.values():
        forgeries = [
            (np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, 1)]), "damaged"),
            (array[None], "has shape"),
            (np.zeros(array.shape, int if array.dtype.kind == "f" else float), "wrong type"),
        ]
        if array.dtype.kind == "i" and array.size:
            forgeries += [(np.full_like(array, index), "index outside") for index in (-2, 10**9)]
        for forged, message in forgeries:
            assert_forged_file_is_refused(tmp_path / "forged", model, owner, name, forged, message)


def test_scalars_and_nested_kinds_are_checked(models, tmp_path):
    model, path = models[0], tmp_path / "forged"
    assert_forged_file_is_refused(path, model, model.classifier, "mode_count", 7, "mode_count")
    assert_forged_file_is_refused(path, model, model, "period", "1 s", "period has the wrong type")
    assert_forged_file_is_refused(path, model, model, "detector", model.report, "detector has the wrong type")


def test_a_stream_of_another_model_or_with_a_wrong_shape_is_refused(models):
    first = models[0]
    other = next(
        model for model in models if type(model.detector.create_state()) is not type(first.create_state().detector)
    )
    stream = first.stream()
    with pytest.raises(InputError, match="another model"):
        other.stream(stream.save())
    stream.state.baseline.residuals.lags = np.zeros((2, 99))
    with pytest.raises(InputError, match="lags has shape"):
        first.stream(stream.save())
    with pytest.raises(InputError, match="not a saved stream"):
        first.stream(b"text")
