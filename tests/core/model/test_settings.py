"""Settings validate and normalize their fields on construction."""

from dataclasses import asdict, replace

import pytest

from plantmap.core import InputError, Settings, ShutdownRule


def test_values_from_a_toml_file_are_normalized():
    settings = Settings(normal=0, modes="high rate", quality=[101], shutdown={"tag": "FI-1", "below": 5})
    assert settings == Settings(normal="0", modes=("high rate",), quality=("101",), shutdown=ShutdownRule("FI-1", 5.0))
    assert Settings(**asdict(settings)) == settings


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"neighbours": 1}, "neighbours.*got 1"), ({"seed": 2.5}, "seed.*got 2.5"), ({"min_dist": float("nan")}, "nan")],
)
def test_an_invalid_value_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        replace(Settings(), **changes)
