"""Measurements of how a unit's active model has performed."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from plantmap.app.plant.common.scores import JUDGED
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.baselines import UNDO
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.alarms import PROCESS
from plantmap.core.model.stream import TagDrift
from plantmap.core.states import SHIFTED


@dataclass(frozen=True)
class UnitHealth:
    """Durations count only the time in which samples were classified. Overlapping alarms count once."""

    watched_seconds: float
    shifted_seconds: float
    alarm_seconds: float  # in a process alarm
    unexplained_seconds: float  # in a process alarm whose verdict is neither real nor planned
    alarm_count: int
    alarm_counts_by_verdict: Counter[str | None]
    drift: list[TagDrift]
    accepted_tags: tuple[str, ...]  # accepted or relearned under the active version, and not undone


def measure_unit_health(workspace: Workspace, unit: Unit, days: float = 30) -> UnitHealth:
    """Return the health of `unit` over the last `days` of samples that its active version scored."""
    end = workspace.scores.get_last_scored_time(unit)
    start = workspace.scores.find_version_start(unit, end - round(days * 86400e6), end)
    period = round((workspace.versions.load_model(unit).period or 1) * 1e6)
    alarms = workspace.alarms.list_overlapping(unit, start, end, PROCESS) if start <= end else []

    def measure_seconds(first: int, stop: int, kinds: Iterable[str] = JUDGED) -> float:
        return workspace.state_intervals.measure_duration(unit, max(first, start), stop, kinds, period) / 1e6

    def measure_alarm_seconds(selected: Iterable[Alarm]) -> float:
        total, covered_until = 0.0, start
        for alarm in selected:
            stop = end + period if alarm.cleared is None else alarm.cleared
            total += measure_seconds(max(alarm.raised, covered_until), stop)
            covered_until = max(covered_until, stop)
        return total

    changes = [change for change in workspace.baseline_changes.list_for_unit(unit) if change.version == unit.version]
    return UnitHealth(
        measure_seconds(start, end + period),
        measure_seconds(start, end + period, [SHIFTED]),
        measure_alarm_seconds(alarms),
        measure_alarm_seconds(alarm for alarm in alarms if alarm.verdict not in ("real", "planned")),
        len(alarms),
        Counter(alarm.verdict for alarm in alarms),
        workspace.drifts.get(unit),
        tuple({tag: None for each in changes if each.action != UNDO and not each.is_undone for tag in each.tags}),
    )
