"""Any model file gives the model that was saved, or a refusal."""

import io
import json
import re
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest

from plantmap.core import InputError, load
from plantmap.core.model import persistence
from tests.support.simulated_plants import simulate_plant, train_with_som

HEALTHY_ROWS = simulate_plant(200, 0)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "unit.plantmap"
    train_with_som([HEALTHY_ROWS, (simulate_plant(60, 1) * 2).assign(label="surge")]).save(path)
    return path


def rewrite_entries(model_path, path, entries):
    with zipfile.ZipFile(model_path) as old, zipfile.ZipFile(path, "w") as new:
        for name, content in ({name: old.read(name) for name in old.namelist()} | entries).items():
            new.writestr(name, content)
    return path


def test_a_model_file_holds_only_json_and_plain_arrays(model_path):
    with zipfile.ZipFile(model_path) as archive:
        assert json.loads(archive.read("model.json"))["version"] == 2
        assert all(np.load(archive.open(name)).dtype.kind in "fiubV" for name in archive.namelist()[1:])


def test_a_newer_format_is_refused(model_path, tmp_path):
    with pytest.raises(InputError, match="newer Plantmap"):
        load(rewrite_entries(model_path, tmp_path / "new", {"model.json": '{"version": 99}'}))


def test_damage_is_refused_or_harmless(model_path, tmp_path):
    content_bytes, expected, random = (
        model_path.read_bytes(),
        load(model_path).score(HEALTHY_ROWS),
        np.random.default_rng(0),
    )
    refused = 0
    for trial in range(60):
        damaged = bytearray(content_bytes[: random.integers(len(content_bytes))] if trial % 3 == 0 else content_bytes)
        damaged[random.integers(len(damaged))] ^= 0xFF
        (tmp_path / "damaged").write_bytes(damaged)
        try:
            pd.testing.assert_frame_equal(load(tmp_path / "damaged").score(HEALTHY_ROWS), expected)
        except InputError as error:
            refused += "damaged" in str(error)
    assert refused > 50


def encode_array(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def test_an_edited_array_is_refused(model_path, tmp_path):
    with zipfile.ZipFile(model_path) as archive:
        arrays = {name: np.load(archive.open(name)) for name in archive.namelist()[1:]}
    names, random = [name for name, array in arrays.items() if array.size > 1], np.random.default_rng(0)
    for name in random.choice(names, 20):
        for content in (
            encode_array(arrays[name].ravel()[1:]),
            encode_array(np.full(arrays[name].shape, 10**9)),
            encode_array(np.array([print])),
            b"",
        ):
            with pytest.raises(InputError, match="damaged"):
                load(rewrite_entries(model_path, tmp_path / "edited", {name: content}))


def test_an_edited_manifest_is_refused(model_path, tmp_path):
    with zipfile.ZipFile(model_path) as archive:
        text = archive.read("model.json").decode()
    numbers, random = list(re.finditer(r"(?<=: )[\d.]+", text))[1:], np.random.default_rng(0)
    for number in random.choice(numbers, 40):
        value = random.choice(["-7", "1e300", "NaN", "null", '"text"', "[" * 10**5, '{"kind": "Model", "fields": {}}'])
        edited = {"model.json": text[: number.start()] + value + text[number.end() :]}
        with pytest.raises(InputError, match="damaged"):
            load(rewrite_entries(model_path, tmp_path / "edited", edited))


@pytest.mark.parametrize(("entry", "size"), [("model.json", 17 << 20), ("0.npy", 33 << 20)])
def test_a_file_that_unpacks_to_too_much_is_refused_unread(tmp_path, monkeypatch, entry, size):
    monkeypatch.setattr(persistence, "MAX_UNPACKED_BYTES", 32 << 20)
    with zipfile.ZipFile(tmp_path / "packed", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(entry, b" " * size)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="unpacks to"):
            load(tmp_path / "packed")
        assert tracemalloc.get_traced_memory()[1] < size / 4
    finally:
        tracemalloc.stop()


def test_a_failed_save_leaves_the_old_file(model_path, tmp_path, monkeypatch):
    model, path = load(model_path), tmp_path / "unit.plantmap"
    path.write_bytes(b"old")
    monkeypatch.setattr(np, "save", None)
    with pytest.raises(TypeError):
        model.save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]
