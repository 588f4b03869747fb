"""Alarm logic after ISA-18.2: one alarm per episode. Only process alarms overlap others of their kind."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from plantmap.core.alarms.events import (
    CHANGE,
    CLEARED,
    CONNECTION,
    CONSTANT_CHANGED,
    DRIFT,
    LIMIT,
    PROCESS,
    SENSOR,
    SENSOR_FAULT,
    SHUTDOWN,
    UPDATED,
    WIDENED,
    AlarmEvent,
)
from plantmap.core.alarms.limits import update_limit_alarms
from plantmap.core.alarms.open_alarms import Episode, OpenAlarms
from plantmap.core.alarms.process import ProcessRow, update_process_alarms
from plantmap.core.alarms.rules import AlarmRules
from plantmap.core.states import NO_DATA, SHUT_DOWN

_RECONNECTED_ROWS = 3


def _read_text_column(column: Any) -> list[str]:
    """Return `column` as text. Read back from CSV, an empty cell is NaN, and a tag called 101 is a number."""
    cells = np.asarray(column, dtype=object).tolist()
    return [cell if isinstance(cell, str) else "" if pd.isna(cell) else f"{cell:.15g}" for cell in cells]


class AlarmStateMachine:
    """Converts one unit's scores to alarm events, which do not depend on how rows are split into calls."""

    def __init__(self, rules: AlarmRules | None = None, saved: str | None = None) -> None:
        self.rules = rules or AlarmRules()
        episodes, pending, sensors = json.loads(saved) if saved else ({}, {}, {})
        self._alarms = OpenAlarms(self.rules, episodes, pending)
        self._sensors: dict[str, list[Any]] = sensors  # by tag: the first time, bad rows, good rows since

    def save(self) -> str:
        """Return the JSON from which `AlarmStateMachine(rules, saved)` continues. Times must have been numbers."""
        return json.dumps([self._alarms.encode_episodes(), self._alarms.pending, self._sensors])

    def get_peak_indices(self) -> dict[int, float]:
        """Return the highest index so far of each open process alarm, by its key."""
        return {episode.key: episode.peak_index for episode in self._alarms.episodes if episode.kind == PROCESS}

    def process_scores(self, times: Any, scores: pd.DataFrame | Mapping[str, Any]) -> list[AlarmEvent]:
        """Return the events of the rows at `times`.

        `scores` has the columns index, state, suspects and bad_tags, and optionally drift_tags, changed_tags,
        limits and alarm_slots.
        """
        alarms, times = self._alarms, np.asarray(times).tolist()
        columns = (
            times,
            np.asarray(scores["index"]).tolist(),
            *(_read_text_column(scores[name]) for name in ("state", "suspects", "bad_tags")),
            *(
                _read_text_column(scores[name]) if name in scores else [""] * len(times)
                for name in ("drift_tags", "changed_tags", "limits")
            ),
            np.asarray(scores["alarm_slots"], dtype=int).tolist() if "alarm_slots" in scores else [None] * len(times),
        )
        drifted = episode.tags if (episode := alarms.find_episode(DRIFT)) else ""
        for time, index, state, suspects, bad, drift, change, limits, slots in zip(*columns, strict=True):
            if state in (NO_DATA, SHUT_DOWN):
                self._process_unscored_row(time, state)
            elif index > 1 or bad or len(alarms.episodes) > bool(drifted) or alarms.pending or self._sensors:
                self._process_scored_row(ProcessRow(time, index, state, suspects, bad.split("|") if bad else [], slots))
            if drift != drifted:
                self._update_tag_alarm(DRIFT, DRIFT, time, time, drift.split("|") if drift else [])
                drifted = drift
            if change:
                self._update_tag_alarm(CHANGE, CONSTANT_CHANGED, time, time, change.split("|"))
            elif alarms.episodes:
                self._advance_off_delay(CHANGE, time, self.rules.off_delay_rows)
            if limits or (alarms.episodes and alarms.find_episode(LIMIT)):
                update_limit_alarms(alarms, time, limits.split("|") if limits else [])
        return alarms.take_events()

    def report_connection_loss(self, time: Any, others: Sequence[str] = ()) -> list[AlarmEvent]:
        """Return the events of a data timeout at `time`. `others` are the units that share the alarm."""
        if (episode := self._alarms.find_episode(CONNECTION)) is None:
            self._restart_off_delays()
            self._alarms.raise_alarm(Episode(CONNECTION, time, NO_DATA, "|".join(others)), time)
        else:
            self._replace_tags(episode, time, others)
        return self._alarms.take_events()

    def _process_unscored_row(self, time: Any, state: str) -> None:
        alarms = self._alarms
        if state == SHUT_DOWN:
            alarms.pending.clear()
            if shutdown := alarms.find_episode(SHUTDOWN):
                shutdown.rows = 0
            else:
                alarms.raise_alarm(Episode(SHUTDOWN, time, SHUT_DOWN, ""), time)
            self._advance_off_delay(CONNECTION, time, _RECONNECTED_ROWS)
            self._restart_off_delays(except_kind=CONNECTION)
            return
        self._restart_off_delays()
        if (shutdown := alarms.find_episode(SHUTDOWN)) and not shutdown.rows:
            return  # transmitters are often powered off during a stop
        if not alarms.find_episode(CONNECTION) and alarms.advance_on_delay(CONNECTION, time):
            alarms.raise_alarm(Episode(CONNECTION, alarms.pending.pop(CONNECTION)[0], NO_DATA, ""), time)

    def _process_scored_row(self, row: ProcessRow) -> None:
        alarms = self._alarms
        alarms.pending.pop(CONNECTION, None)
        self._advance_off_delay(CONNECTION, row.time, _RECONNECTED_ROWS)
        if shutdown := alarms.find_episode(SHUTDOWN):
            shutdown.rows += 1
        self._advance_off_delay(SHUTDOWN, row.time, self.rules.off_delay_rows)
        if row.bad_tags or self._sensors:
            self._update_sensor_alarm(row.time, row.bad_tags)
        if row.detector_index > 1 or PROCESS in alarms.pending or alarms.find_episode(PROCESS):
            update_process_alarms(alarms, row)

    def _update_sensor_alarm(self, time: Any, bad: list[str]) -> None:
        episode = self._alarms.find_episode(SENSOR)
        known = set(episode.tags.split("|") if episode else ())
        for tag in bad:
            first, rows, _ = self._sensors.get(tag) or (time, 0, 0)
            self._sensors[tag] = [first, rows + 1, 0]
        for tag in self._sensors.keys() - bad:
            self._sensors[tag][2] += 1
            if tag not in known or self._sensors[tag][2] >= self.rules.off_delay_rows:
                del self._sensors[tag]
        on_delay = self.rules.on_delay_rows
        failed = [tag for tag, (_, rows, _) in self._sensors.items() if tag in known or rows >= on_delay]
        self._update_tag_alarm(SENSOR, SENSOR_FAULT, time, self._sensors[failed[0]][0] if failed else time, failed)

    def _update_tag_alarm(self, kind: str, state: str, time: Any, began: Any, tags: list[str]) -> None:
        """Keep one alarm of `kind` open for as long as there are `tags`."""
        if (episode := self._alarms.find_episode(kind)) is None:
            if tags:
                self._alarms.raise_alarm(Episode(kind, began, state, "|".join(tags)), time)
        elif tags:
            episode.quiet_rows = 0
            self._replace_tags(episode, time, tags)
        else:
            self._alarms.emit_event(CLEARED, episode, time)

    def _replace_tags(self, episode: Episode, time: Any, tags: Sequence[str]) -> None:
        if episode.tags != "|".join(tags):
            before, episode.tags = episode.tags.split("|"), "|".join(tags)
            self._alarms.emit_event(UPDATED if set(tags) <= set(before) else WIDENED, episode, time)

    def _advance_off_delay(self, kind: str, time: Any, required_rows: int) -> None:
        if episode := self._alarms.find_episode(kind):
            episode.quiet_rows += 1
            if episode.quiet_rows >= required_rows:
                self._alarms.emit_event(CLEARED, episode, time)

    def _restart_off_delays(self, except_kind: str | None = None) -> None:
        for episode in self._alarms.episodes:
            episode.quiet_rows *= episode.kind == except_kind
