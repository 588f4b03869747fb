"""The current status of a unit. A state is reported only while samples arrive and are scored."""

import time
from dataclasses import dataclass, replace

from plantmap.app.plant.alarms.staleness import is_data_stale, is_silence_part_of_stop
from plantmap.app.plant.common.error_registry import DISK_FULL, describe_error
from plantmap.app.plant.common.scores import ABNORMAL, JUDGED, Score, StateInterval, split_tags
from plantmap.app.plant.runtime.plant import STALLED_SECONDS, Plant
from plantmap.app.plant.sources import SOURCES
from plantmap.app.plant.storage.alarms import Alarm
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.app.plant.storage.jobs import JobStatus
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.alarms import PROCESS
from plantmap.core.model.stream import TagDrift
from plantmap.core.states import NO_DATA, SHIFTED, SHUT_DOWN, UNKNOWN

MAX_OVERLAPPING_ALARMS = 8
CLOCK_TOLERANCE_SECONDS, CLOCK_TOLERANCE_PERIODS = 300, 3


@dataclass(frozen=True)
class Outage:
    """The reason why the newest score does not describe the unit's current state."""

    title: str
    reason: str
    is_failure: bool = True  # False if the unit is paused or not yet configured
    kind: str = NO_DATA  # the kind of state to show


@dataclass(frozen=True)
class UnitStatus:
    unit: Unit
    score: Score | None  # the newest
    state_interval: StateInterval | None  # the state to show, and since when
    age: float | None  # seconds since the newest sample arrived, whatever its own time
    outage: Outage | None
    alarm: Alarm | None  # the newest active process alarm
    clock_error: float  # the newest timestamp minus its arrival time, in seconds; 0 within the tolerance
    drift: list[TagDrift]
    is_shifted: bool  # whether the latest sample within the limit was `shifted`

    @property
    def kind(self) -> str:
        if self.outage:
            return self.outage.kind
        return self.state_interval.kind if self.state_interval else NO_DATA

    @property
    def display_kind(self) -> str:
        """Like `kind`, but "paused" for a paused unit."""
        return "paused" if self.unit.paused else self.kind

    @property
    def confirmed_kind(self) -> str:
        """Like `display_kind`, but an unconfirmed fault counts as the state before it."""
        if self.is_unconfirmed:
            return SHIFTED if self.is_shifted else "normal"
        return self.display_kind

    @property
    def bad_tags(self) -> list[str]:
        return self.score["bad_tags"].split("|") if self.score and self.score["bad_tags"] and not self.outage else []

    @property
    def suspects(self) -> tuple[str, ...]:
        """The suspects of the newest sample during an alarm, or the alarm's while that sample is within the limit."""
        if self.alarm is None:
            return ()
        return (self.score and split_tags(self.score["suspects"])) or self.alarm.tags

    @property
    def is_unconfirmed(self) -> bool:
        """Whether the state is abnormal but the on-delay has not elapsed, as for 1% of normal samples."""
        return self.display_kind in ABNORMAL and self.alarm is None


def get_status(plant: Plant, unit: Unit) -> UnitStatus:
    """Return the current status of `unit` in `plant`."""
    workspace = plant.workspace
    newest, score = workspace.samples.get_latest_arrival(unit), workspace.scores.find_at(unit)
    age = abs(time.time() - newest.arrived) if newest else None  # the clock may have been set back
    try:
        outage = _find_outage(plant, unit, age, score)
    except Exception as error:  # such as a damaged model file, which must not affect other units
        outage = Outage("Not being watched", f"Its samples cannot be judged. {describe_error(error)}")
    alarm = workspace.alarms.find_active(unit, PROCESS)
    interval = workspace.state_intervals.find_at(unit, score["time"]) if score else None
    clock_offset = _get_clock_error(workspace, unit, newest.time / 1e6 - newest.arrived) if newest and not outage else 0
    drift = workspace.drifts.get(unit)
    settled = interval
    if interval and interval.kind in ABNORMAL and drift:  # a shifted unit always has drifted tags
        settled = workspace.state_intervals.find_latest_of_kinds(unit, ("normal", SHIFTED))
    is_shifted = settled is not None and settled.kind == SHIFTED
    interval = interval and _debounce_interval(workspace, unit, interval, alarm)
    return UnitStatus(unit, score, interval, age, outage, alarm, clock_offset, drift, is_shifted)


def _debounce_interval(workspace: Workspace, unit: Unit, interval: StateInterval, alarm: Alarm | None) -> StateInterval:
    """Per-row states fluctuate, so report the state and start of the whole alarm, shift or normal period."""
    if alarm and interval.kind in JUDGED:
        return replace(
            interval, first=alarm.began, state=alarm.state, kind=UNKNOWN if alarm.state == UNKNOWN else "fault"
        )
    if interval.kind in ABNORMAL:
        return replace(interval, first=workspace.state_intervals.find_abnormal_start(unit, interval))
    intervals = workspace.state_intervals
    if interval.kind == SHIFTED:
        last_normal = intervals.find_latest_of_kinds(unit, ["normal"])
        bounds = intervals.find_shift_bounds(unit, last_normal.last if last_normal else EARLIEST)
        return replace(interval, first=bounds[0]) if bounds else interval
    if interval.kind == "normal":
        shift_end = (intervals.find_shift_bounds(unit, interval.watched) or (EARLIEST, EARLIEST))[1]
        recent_alarms = workspace.alarms.list_history(unit, MAX_OVERLAPPING_ALARMS, interval.last, kind=PROCESS)
        clear_times = [past.cleared for past in recent_alarms if past.cleared]
        return replace(interval, first=min(max([interval.watched, shift_end, *clear_times]), interval.last))
    if interval.kind == NO_DATA and intervals.is_stopped(unit):
        return intervals.find_latest_of_kinds(unit, [SHUT_DOWN]) or interval
    return interval


def _get_clock_error(workspace: Workspace, unit: Unit, seconds: float) -> float:
    tolerance = max(
        CLOCK_TOLERANCE_SECONDS, CLOCK_TOLERANCE_PERIODS * (workspace.versions.load_model(unit).period or 0)
    )
    return seconds if abs(seconds) > tolerance else 0


def get_plant_error(plant: Plant) -> str | None:
    """Return the message of an error that affects every unit of `plant`, if there is one."""
    return error.message if (error := plant.find_error()) else None


def _find_outage(plant: Plant, unit: Unit, age: float | None, score: Score | None) -> Outage | None:
    workspace = plant.workspace
    if unit.paused:
        return Outage("Paused", "Not watched until an engineer resumes it on the Sources page.", is_failure=False)
    if unit.version is None:
        return _describe_missing_model(plant, unit)
    if message := plant.scorer.errors.get(unit.name) or plant.errors.get("scoring"):
        return Outage("Not being watched", f"Its samples cannot be judged. {message}")
    if message := plant.source_supervisor.problems.get(unit.name):
        return Outage("No data", message if message == DISK_FULL else f"{message} Plantmap keeps trying.")
    if unit.source is None:
        return Outage("No data", "This unit has no source yet. Add one on the Sources page.", is_failure=False)
    if age is None or score is None:
        return Outage("No data yet", "Waiting for the first sample.", is_failure=False)
    if not plant.is_scoring:
        return Outage("Not being watched", "Plantmap judges nothing at present: its scoring loop has stopped.")
    unscored_arrival = workspace.samples.get_first_unscored_arrival(unit, score["time"])
    if unscored_arrival and time.time() - unscored_arrival > STALLED_SECONDS:
        return Outage("Catching up", "Samples are safe on disk and are waiting to be judged.")
    if (reason := SOURCES[unit.source]().describe_silence(unit)) or is_data_stale(workspace, unit, age):
        if not reason and is_silence_part_of_stop(workspace, unit):
            explanation = "The unit was shut down when its last sample arrived. Plantmap cannot tell if it still is."
            return Outage("Shut down, no samples", explanation, is_failure=False, kind=SHUT_DOWN)
        return Outage("No data", reason or "Samples have stopped arriving.", is_failure=unit.source != "replay")
    return None


def _describe_missing_model(plant: Plant, unit: Unit) -> Outage:
    job = plant.workspace.jobs.find_latest_training(unit.name)
    if job and job.is_open:
        return Outage(f"Training the first model, {job.progress:.0%}", job.stage, is_failure=False)
    job_message = f"{job.stage} " if job and job.status != JobStatus.DONE else ""
    return Outage("No active model", f"{job_message}Train and activate one on the Models page.", is_failure=False)
