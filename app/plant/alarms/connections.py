"""Raises a connection alarm when a unit's data stops or cannot be scored. It clears when rows are scored again.

Units that lose their data together, as when a broker fails, share the first unit's alarm, which lists the others.
"""

import time
from collections import defaultdict

from plantmap.app.plant.alarms.processing import advance_alarm_state
from plantmap.app.plant.alarms.staleness import is_data_stale, is_silence_part_of_stop
from plantmap.app.plant.common.error_registry import ErrorRegistry
from plantmap.app.plant.sources import SOURCES
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.alarms import CONNECTION
from plantmap.core.states import NO_DATA

GRACE_SECONDS = 5  # a shorter outage raises no alarm
SCORING_TIMEOUT_SECONDS = 60  # the first block after a start may have to wait for numba
GROUPING_WINDOW_SECONDS = 60
MAX_CHECK_INTERVAL_SECONDS = 30.0  # a new model or source may shorten the stale timeout

type GroupKey = tuple[str, ...]


class ConnectionMonitor:
    def __init__(self, workspace: Workspace, source_errors: ErrorRegistry) -> None:
        self.workspace = workspace
        self._source_errors = source_errors
        self._check_errors = ErrorRegistry()
        self._condition_start_times: dict[tuple[object, ...], float] = {}  # of the conditions that hold
        self._group_leaders: dict[GroupKey, str] = {}  # the unit that owns each group's latest alarm
        self._next_check_times: dict[int, float] = {}  # by unit id; its data cannot be stale before then

    def check_connections(self) -> None:
        now, previous_start_times, self._condition_start_times = time.monotonic(), self._condition_start_times, {}

        def get_duration(*condition: object) -> float:
            self._condition_start_times[condition] = previous_start_times.get(condition, now)
            return now - self._condition_start_times[condition]

        units = {unit.name: unit for unit in self.workspace.units.list_all() if _expects_data(unit)}
        covered = set()
        for alarm in (item for item in self.workspace.alarms.list_connection_alarms() if item.unit_name in units):
            still_lost = [name for name in alarm.tags if name in units and not self._has_recovered(units[name], alarm)]
            # Delay the update: units recover one at a time, and the alarm is usually about to clear.
            if (
                len(still_lost) < len(alarm.tags)
                and get_duration("too wide", alarm.id, alarm.tags) >= GROUPING_WINDOW_SECONDS
            ):
                self._update_group_alarm(units[alarm.unit_name], still_lost)
            covered |= {alarm.unit_name, *still_lost}

        unscored_units, lost_by_group = self.workspace.scores.find_unscored_units(), defaultdict(list)
        for unit in (item for name, item in units.items() if name not in covered):
            monitored_seconds = get_duration("watched", unit.id)
            has_failed = unit.name in self._source_errors and get_duration("failing", unit.id) >= GRACE_SECONDS
            try:
                if unit.id in unscored_units:
                    is_lost = get_duration("scored up to", unscored_units[unit.id], unit.id) >= SCORING_TIMEOUT_SECONDS
                elif not has_failed and now < self._next_check_times.get(unit.id, now):
                    continue
                else:
                    is_lost = self._has_lost_data(unit, monitored_seconds, has_failed)
                if is_lost:
                    lost_by_group[self._get_group_key(unit)].append(unit)
            except Exception as error:  # isolate this unit; its status shows the error
                self._check_errors.record_error(unit.name, error)
        for group, group_units in lost_by_group.items():
            self._raise_group_alarm(group, group_units)

    def _has_recovered(self, unit: Unit, alarm: Alarm) -> bool:
        return self.workspace.scores.get_last_arrival(unit) > alarm.recorded_at + GROUPING_WINDOW_SECONDS

    def _has_lost_data(self, unit: Unit, monitored_seconds: float, has_failed: bool) -> bool:
        if (newest := self.workspace.samples.get_latest_arrival(unit)) is None:
            self._next_check_times[unit.id] = time.monotonic() + GRACE_SECONDS
            return False
        # Exclude time during which the server was down or the unit was paused.
        silent_seconds = min(abs(time.time() - newest.arrived), monitored_seconds)
        if has_failed or silent_seconds <= GRACE_SECONDS:
            self._next_check_times[unit.id] = time.monotonic() + GRACE_SECONDS - silent_seconds
            return has_failed
        if self.workspace.versions.try_load_model(unit) is None:  # a damaged model file: nothing can be scored
            return True
        if is_data_stale(self.workspace, unit, silent_seconds):
            is_lost, delay = not is_silence_part_of_stop(self.workspace, unit), MAX_CHECK_INTERVAL_SECONDS
        else:
            timeout = SOURCES[str(unit.source)]().get_stale_timeout(unit, self.workspace.versions.load_model(unit))
            is_lost, delay = False, timeout - silent_seconds
        if not is_lost:
            self._next_check_times[unit.id] = time.monotonic() + min(delay, MAX_CHECK_INTERVAL_SECONDS)
        return is_lost

    def _get_group_key(self, unit: Unit) -> GroupKey:
        """Group by priority and source badge, so that no unit shares a lower-priority or a simulated alarm."""
        own_group = unit.name if "|" in unit.name else ""  # | separates the names in an alarm
        return (
            self.workspace.alarm_settings.get_rules(unit).priority(NO_DATA),
            SOURCES[str(unit.source)].badge,
            own_group,
        )

    def _raise_group_alarm(self, group: GroupKey, units: list[Unit]) -> None:
        names = [unit.name for unit in units]
        with self.workspace.database.transaction():
            leader = self.workspace.units.find(self._group_leaders.get(group))
            alarm = leader and _expects_data(leader) and self.workspace.alarms.find_active(leader, CONNECTION)
            if leader and alarm and time.time() - alarm.recorded_at < GROUPING_WINDOW_SECONDS:
                self._report_loss(leader, [*alarm.tags, *names])
            else:
                self._report_loss(units[0], names[1:])
                self._group_leaders[group] = names[0]

    def _update_group_alarm(self, unit: Unit, other_names: list[str]) -> None:
        with self.workspace.database.transaction():
            if self.workspace.alarms.find_active(unit, CONNECTION):  # the scoring loop may just have cleared it
                self._report_loss(unit, other_names)

    def _report_loss(self, unit: Unit, other_names: list[str]) -> None:
        newest = self.workspace.samples.get_latest_arrival(unit)
        assert newest
        sample_clock_time = newest.extrapolate_time()
        advance_alarm_state(
            self.workspace, unit, lambda machine: machine.report_connection_loss(sample_clock_time, other_names)
        )


def _expects_data(unit: Unit) -> bool:
    return not unit.paused and unit.version is not None and unit.source not in (None, "replay")
