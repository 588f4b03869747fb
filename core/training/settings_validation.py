"""Validation of setting names and method names against their registries."""

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from typing import Any

from plantmap.core.classifiers import CLASSIFIERS
from plantmap.core.common.errors import InputError
from plantmap.core.detectors import DETECTORS
from plantmap.core.maps import MAPS
from plantmap.core.projections import PROJECTIONS
from plantmap.core.settings import Settings, get_default_classifier

PRESETS = ("default", "paper")


def validate_settings(settings: Settings, choices: Mapping[str, Any]) -> Settings:
    """Return `settings` with `choices` applied, which may come directly from a TOML file."""
    for name in choices:
        _require_one_of("setting", name, [field.name for field in fields(Settings)])
    if "preset" in choices and settings.classifier == get_default_classifier(settings.preset):
        choices = {"classifier": get_default_classifier(choices["preset"]), **choices}
    settings = replace(settings, **choices)
    if settings.preset == "paper" and "adaptive" not in choices:  # the papers' monitors are fixed
        settings = replace(settings, adaptive=False)
    for name, known in (
        ("map", MAPS),
        ("detector", DETECTORS),
        ("classifier", CLASSIFIERS),
        ("projection", PROJECTIONS),
        ("preset", PRESETS),
    ):
        _require_one_of(name, getattr(settings, name), known)
    return settings


def _require_one_of(parameter: str, name: object, known: Collection[str]) -> None:
    if name not in list(known):
        raise InputError(f"There is no {parameter} called {name!r}. Choose from {', '.join(known)}.")
