"""Parses the fleet file into one task per unit."""

import glob
import hashlib
import re
from dataclasses import dataclass, fields
from datetime import date, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from plantmap.app.batch.training import read_toml
from plantmap.core.alarms import AlarmRules
from plantmap.core.common.errors import InputError
from plantmap.core.common.validation import report_validation_errors
from plantmap.core.evaluation.failures import parse_duration
from plantmap.core.io.options import Options
from plantmap.core.settings import Settings
from plantmap.core.training.settings_validation import validate_settings

_DIRECTORY_NAME = re.compile(r"\w([\w .-]{0,58}\w)?")
_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)( *\..*)?", re.IGNORECASE)


class _FleetFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    out: str | None = None
    defaults: dict[str, Any] = {}
    units: dict[str, dict[str, Any]] = Field(min_length=1)


class _UnitTable(BaseModel):
    """One unit's keys. The extra keys are read options and training settings, which have their own validation."""

    model_config = ConfigDict(extra="allow")

    train: list[str] | str = Field(min_length=1)
    test: list[str] | str = []
    events: list[str] | str = []
    lead_window: str | None = None
    recovery_window: str | None = None
    previous: str | None = None
    start: str | int | datetime | date | None = Field(None, alias="from")
    end: str | int | datetime | date | None = Field(None, alias="to")
    alarms: AlarmRules = AlarmRules()


@dataclass(frozen=True)
class Fleet:
    directory: Path  # of the fleet file; relative paths start here
    output_directory: Path
    units: dict[str, dict[str, Any]]  # not yet validated, so that an error in one unit stops no other


@dataclass(frozen=True)
class Task:
    """The validated inputs of one unit's training and backtest."""

    train: tuple[Path, ...]
    test: tuple[Path, ...]
    events: tuple[Path, ...]
    lead_window: float | None  # seconds
    recovery_window: float | None
    previous: Path | None
    start: str | None
    end: str | None
    read_options: dict[str, Any]
    settings: Settings
    rules: AlarmRules

    def compute_fingerprint(self) -> str:
        """Hash everything that the results depend on. Files count by name and content, not by date or directory."""
        files = [[(file.name, _hash_file(file)) for file in group] for group in (self.train, self.test, self.events)]
        options = self.start, self.end, sorted(self.read_options.items()), self.settings, self.rules
        windows = self.lead_window, self.recovery_window
        inputs = version("plantmap"), files, self.previous and _hash_file(self.previous), options, windows
        return hashlib.sha256(repr(inputs).encode()).hexdigest()


def read_fleet(file: Path) -> Fleet:
    """Read the TOML `file`, and merge its defaults into each unit's table."""
    with report_validation_errors():
        content = _FleetFile.model_validate(read_toml(file))
    if len({name.casefold() for name in content.units}) < len(content.units):
        raise InputError("Two unit names differ only in letter case, so they would share an output directory.")
    directory = file.absolute().parent
    units = {name: _merge_defaults(content.defaults, unit) for name, unit in content.units.items()}
    return Fleet(directory, directory / (content.out or f"{file.stem}-results"), units)


def build_task(fleet: Fleet, name: str) -> Task:
    """Validate the unit `name` of `fleet` and resolve its file patterns, or raise InputError."""
    if not _DIRECTORY_NAME.fullmatch(name) or _DEVICE_NAME.fullmatch(name):
        raise InputError(
            f"The unit name {name!r} is not a valid directory name: use up to 60 letters, digits, spaces, dots and "
            "dashes, and no Windows device name."
        )
    with report_validation_errors():
        unit = _UnitTable.model_validate(fleet.units[name])
    settings = dict(unit.model_extra or {})
    read_options = {option.name: settings.pop(option.name) for option in fields(Options) if option.name in settings}
    train, test = (_find_files(fleet.directory, name, patterns) for patterns in (unit.train, unit.test))
    events = _find_files(fleet.directory, name, unit.events) if test else ()
    for file in (*train, *test, *events):
        if file.resolve().is_relative_to(fleet.output_directory.resolve()):
            raise InputError(f"{file} is in the output directory, whose files are replaced. Choose another `out`.")
    return Task(
        train=train,
        test=test,
        events=events,
        lead_window=_parse_window("lead_window", unit.lead_window),
        recovery_window=_parse_window("recovery_window", unit.recovery_window),
        previous=_find_files(fleet.directory, name, unit.previous)[-1] if unit.previous else None,
        start=None if unit.start is None else str(unit.start),
        end=None if unit.end is None else str(unit.end),
        read_options=read_options,
        settings=validate_settings(Settings(), settings),
        rules=unit.alarms,
    )


def _parse_window(key: str, text: str | None) -> float | None:
    return None if text is None else parse_duration(key, text)


def _merge_defaults(defaults: dict[str, Any], unit: dict[str, Any]) -> dict[str, Any]:
    match defaults, unit:
        case {"alarms": dict(default_rules)}, {"alarms": dict(unit_rules)}:
            return defaults | unit | {"alarms": default_rules | unit_rules}
    return defaults | unit


def _find_files(directory: Path, unit_name: str, patterns: str | list[str]) -> tuple[Path, ...]:
    files: list[Path] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        pattern = pattern.replace("{unit}", unit_name)
        # A literal file name may contain brackets, and Path.glob accepts no absolute pattern.
        names = [pattern] if (directory / pattern).is_file() else glob.glob(pattern, root_dir=directory, recursive=True)  # noqa: PTH207
        if not (matches := [directory / name for name in sorted(names) if (directory / name).is_file()]):
            raise InputError(f"No file matches {directory / pattern}.")
        files += matches
    return tuple(dict.fromkeys(files))


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
