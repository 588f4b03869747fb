"""The base class of the sources of real plant data."""

from abc import abstractmethod
from dataclasses import dataclass, field

from plantmap.app.plant.sources.base import Source
from plantmap.app.plant.sources.connection import Connection
from plantmap.app.plant.sources.rows.assembly import GRACE_SECONDS
from plantmap.app.plant.sources.rows.cadence import DEFAULT_MAX_LAG, SECOND
from plantmap.app.plant.storage.units import Unit
from plantmap.core.common.formatting import format_list
from plantmap.core.model.model import Model


@dataclass(frozen=True)
class ConnectionTestResult:
    summary: str
    names: list[str] = field(default_factory=list)  # All that the source offers.
    matched: dict[str, str] = field(default_factory=dict)  # The name that each tag is read from, if it was found.
    problems: list[str] = field(default_factory=list)  # Reasons why values would be missing.


class LiveSource(Source):
    """A running source reports through these keys of `Feed.update_state`.

    `trouble` says why no samples arrive, `notices` lists lesser problems, `delay` is the seconds by which the source
    delivers late by design, and `lags` has the seconds by which each lagging tag trails the others.
    """

    @abstractmethod
    def test_connection(self, connection: Connection, model: Model) -> ConnectionTestResult:
        """Connect once and look for `model`'s tags, storing no sample. Raises `InputError` with the cause."""

    def get_stale_timeout(self, unit: Unit, model: Model) -> float:
        max_lag = _get_max_lag(unit)
        lag = max((lag for lag in unit.source_offset.get("lags", {}).values() if lag <= max_lag), default=0)
        return super().get_stale_timeout(unit, model) + GRACE_SECONDS + lag + unit.source_offset.get("delay", 0)

    def describe_silence(self, unit: Unit) -> str:
        return unit.source_offset.get("trouble", "")

    def list_notices(self, unit: Unit) -> list[str]:
        notices, max_lag = list(unit.source_offset.get("notices", [])), _get_max_lag(unit)
        lags: dict[str, int] = unit.source_offset.get("lags", {})
        awaited = {tag: lag for tag, lag in lags.items() if lag <= max_lag}
        dropped = {tag: lag for tag, lag in lags.items() if lag > max_lag}
        for group, effect in ((awaited, "so rows wait"), (dropped, f"so missing (the limit is {max_lag:g} s)")):
            if group:
                notices.append(f"Up to {max(group.values()):,} s late, {effect}: {format_list(list(group), 6)}.")
        return notices


def _get_max_lag(unit: Unit) -> float:
    return unit.config.get("max_lag", DEFAULT_MAX_LAG / SECOND)
