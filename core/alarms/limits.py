"""Limit alarms: one for each violated rule, so that none masks another."""

from typing import Any

from plantmap.core.alarms.events import CLEARED, LIMIT
from plantmap.core.alarms.open_alarms import Episode, OpenAlarms


def update_limit_alarms(alarms: OpenAlarms, time: Any, violated_rules: list[str]) -> None:
    """Raise an alarm for each new name in `violated_rules` at `time`, and clear the others after the off-delay."""
    episodes = {episode.state: episode for episode in alarms.episodes if episode.kind == LIMIT}
    for name, episode in episodes.items():
        episode.quiet_rows = 0 if name in violated_rules else episode.quiet_rows + 1
        if episode.quiet_rows >= alarms.rules.off_delay_rows:
            alarms.emit_event(CLEARED, episode, time)
    for name in violated_rules:
        if name not in episodes:
            key = min(set(range(len(episodes) + 1)) - {episode.key for episode in episodes.values()})
            episodes[name] = Episode(LIMIT, time, name, "", key)
            alarms.raise_alarm(episodes[name], time)
