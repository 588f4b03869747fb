"""The open alarms of one unit, their stored form, and the events that their changes emit."""

from dataclasses import dataclass
from typing import Any

from plantmap.core.alarms.events import CLEARED, PROCESS, RAISED, AlarmEvent
from plantmap.core.alarms.rules import AlarmRules


@dataclass(eq=False)
class Episode:
    kind: str
    began: Any
    state: str
    tags: str
    key: int = 0
    rows: int = 0  # abnormal rows since it was raised; of a shutdown, scored rows since the rule last held
    quiet_rows: int = 0  # consecutive rows that count towards the off-delay
    is_held_open: bool = False  # it would have cleared, were its leading suspect not missing
    candidate: str = ""  # the latest state, and for how many consecutive rows
    candidate_rows: int = 0
    new_suspect_rows: int = 0  # consecutive rows led by a tag that `tags` does not rank high
    peak_index: float = 9.0  # alarms that were stored without one had high priority
    slots: int = 0  # the open bits of `alarm_slots` that it represents
    is_confirmed: bool = False  # whether it has ever had such a bit


# The stored JSON keys that differ from the field names.
_STORED_KEYS = {"quiet_rows": "calm", "is_held_open": "unseen", "candidate": "rival", "candidate_rows": "rival_rows"}
_FIELD_NAMES = {key: name for name, key in _STORED_KEYS.items()}


class OpenAlarms:
    """`episodes` are in the order in which they were raised."""

    def __init__(self, rules: AlarmRules, stored: dict[str, dict[str, Any]], pending: dict[str, list[Any]]) -> None:
        self.rules = rules
        self.episodes = [
            Episode(name.partition(" ")[0], **{_FIELD_NAMES.get(key, key): value for key, value in fields.items()})
            for name, fields in stored.items()
        ]
        self.pending = pending  # by kind: the first time and the rows so far of an on-delay
        self._events: list[AlarmEvent] = []

    def encode_episodes(self) -> dict[str, dict[str, Any]]:
        """Return the episodes as the constructor takes them."""
        return {
            f"{episode.kind} {episode.key}" if episode.key else episode.kind: {
                _STORED_KEYS.get(name, name): value for name, value in vars(episode).items() if name != "kind"
            }
            for episode in self.episodes
        }

    def find_episode(self, kind: str) -> Episode | None:
        """Return the oldest open episode of `kind`."""
        for episode in self.episodes:
            if episode.kind == kind:
                return episode
        return None

    def advance_on_delay(self, kind: str, time: Any) -> bool:
        """Count a row towards the on-delay of `kind`, and return whether that has elapsed."""
        pending = self.pending.setdefault(kind, [time, 0])
        pending[1] += 1
        return bool(pending[1] >= self.rules.on_delay_rows)

    def raise_alarm(self, episode: Episode, time: Any) -> None:
        self.episodes.append(episode)
        self.emit_event(RAISED, episode, time)

    def emit_event(self, change: str, episode: Episode, time: Any) -> None:
        """Record a `change` of `episode`. `CLEARED` also closes it."""
        if change == CLEARED:
            self.episodes.remove(episode)
        priority = self.rules.priority(episode.state, episode.peak_index)
        peak_index = episode.peak_index if episode.kind == PROCESS else None
        diagnosis = episode.state, episode.tags, priority, episode.key, peak_index
        self._events.append(AlarmEvent(change, episode.kind, time, episode.began, *diagnosis))

    def take_events(self) -> list[AlarmEvent]:
        events, self._events = self._events, []
        return events
