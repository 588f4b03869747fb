"""The alarms that a table of scores raises."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from plantmap.core.alarms.events import (
    CLEARED,
    RAISED,
    AlarmEvent,
)
from plantmap.core.alarms.rules import AlarmRules
from plantmap.core.alarms.state_machine import AlarmStateMachine


def alarm_episodes(scores: pd.DataFrame, rules: AlarmRules | None = None) -> pd.DataFrame:
    """One row per alarm that a table of scores raises, with its last diagnosis.

    `began`, `raised` and `cleared` are row positions in `scores`; `cleared` is missing for an alarm still open.
    """
    state_machine = AlarmStateMachine(rules)
    columns = ["kind", "state", "priority", "tags", "began", "raised", "cleared"]
    alarms = merge_alarm_events(state_machine.process_scores(np.arange(len(scores)), scores))
    return pd.DataFrame(alarms, columns=columns).astype({"began": "int64", "raised": "int64", "cleared": "Int64"})


def merge_alarm_events(events: Iterable[AlarmEvent]) -> list[dict[str, Any]]:
    """Merge `events` into one entry per alarm. An open alarm has no `cleared`."""
    alarms = []
    latest: dict[tuple[str, int], dict[str, Any]] = {}
    for event in events:
        if event.change == RAISED:
            latest[event.kind, event.key] = {"kind": event.kind, "began": event.began, "raised": event.time}
            alarms.append(latest[event.kind, event.key])
        latest[event.kind, event.key].update(state=event.state, priority=event.priority, tags=event.tags)
        if event.change == CLEARED:
            latest[event.kind, event.key]["cleared"] = event.time
    return alarms
