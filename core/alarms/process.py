"""Process alarms, which may overlap.

The model confirms each deviation and gives it a bit in the score column `alarm_slots`. With default rules an alarm is
raised and cleared with its bit. A delay that the rules set, or that stands in for the column, counts rows of `index`.
"""

from typing import Any, NamedTuple

from plantmap.core.alarms.events import CLEARED, PROCESS, SHUTDOWN, UPDATED
from plantmap.core.alarms.open_alarms import Episode, OpenAlarms
from plantmap.core.alarms.rules import DEFAULT_DEADBAND
from plantmap.core.states import SHIFTED, UNKNOWN

_NAMING_ROWS, _RENAMING_ROWS = 3, 12  # consecutive rows that name an unknown fault, and that show another fault
_SETTLING_ROWS = 40  # until an alarm is this old, another name or a new bit describes the same fault
_SUSPECT_UPDATE_ROW = 10
_PEAK_SHARE, _RECOVERY_ROWS = 0.5, 60  # below this share of its peak, an alarm needs that many rows of another fault
_LEADING_SUSPECTS = 3
_CONFIRMED_QUIET_ROWS = 3  # below every model's off-delay; bridges the first rows of a replacement model


class ProcessRow(NamedTuple):
    time: Any
    detector_index: float
    state: str
    suspects: str
    bad_tags: list[str]
    slots: int | None  # None where the scores lack the column


def update_process_alarms(alarms: OpenAlarms, row: ProcessRow) -> None:
    """Raise, update and clear process alarms for one scored `row`."""
    episodes = [episode for episode in alarms.episodes if episode.kind == PROCESS]
    for episode in episodes.copy():
        _release_slots(alarms, episodes, episode, row)
    if row.detector_index > 1:
        _process_abnormal_row(alarms, episodes, row)
        return
    # A normal row decrements the on-delay count without resetting it, so that an intermittent fault alarms.
    if pending := alarms.pending.get(PROCESS):
        pending[1] -= 1
        if not pending[1]:
            del alarms.pending[PROCESS]
    for episode in episodes:
        _advance_off_delay(alarms, episode, row)


def _release_slots(alarms: OpenAlarms, episodes: list[Episode], episode: Episode, row: ProcessRow) -> None:
    """Clear `episode` if its deviation has ended while another goes on."""
    had_slots = episode.slots
    episode.slots &= row.slots or 0
    if had_slots and not episode.slots and row.slots and len(episodes) > 1:
        episodes.remove(episode)
        alarms.emit_event(CLEARED, episode, row.time)


def _advance_off_delay(alarms: OpenAlarms, episode: Episode, row: ProcessRow) -> None:
    rules = alarms.rules
    episode.quiet_rows = episode.quiet_rows + 1 if row.detector_index <= 1 - rules.deadband else 0
    if row.state == SHIFTED and not row.slots and episode.is_confirmed:
        is_over = True
    elif episode.is_confirmed and rules.off_delay is None and rules.deadband == DEFAULT_DEADBAND:
        is_over = not episode.slots and episode.quiet_rows >= _CONFIRMED_QUIET_ROWS
    else:
        is_over = episode.quiet_rows >= rules.off_delay_rows
        # A fault does not end because the tag that showed it has gone missing.
        if is_over and episode.tags.partition("|")[0] in row.bad_tags:
            is_over, episode.is_held_open, episode.quiet_rows = False, True, 0
    if is_over:
        alarms.emit_event(CLEARED, episode, row.time)


def _process_abnormal_row(alarms: OpenAlarms, episodes: list[Episode], row: ProcessRow) -> None:
    new_slots = row.slots or 0
    for episode in episodes:
        episode.quiet_rows = 0
        new_slots &= ~episode.slots
    if not episodes or episodes[-1].is_held_open:
        if alarms.find_episode(SHUTDOWN):
            return
        has_elapsed = alarms.advance_on_delay(PROCESS, row.time)
        if row.slots is not None and alarms.rules.on_delay is None:
            has_elapsed = new_slots > 0
        if has_elapsed:
            for episode in episodes:  # an alarm that is only held open must not hide a new one
                alarms.emit_event(CLEARED, episode, row.time)
            _raise_alarm(alarms, [], row, alarms.pending.pop(PROCESS)[0], row.slots or 0)
        return

    newest = episodes[-1]
    if new_slots and (new_slots == row.slots or (not newest.slots and newest.rows < _SETTLING_ROWS)):
        # The alarm was raised before the model confirmed its deviation.
        newest.slots, newest.is_confirmed = newest.slots | new_slots, True
    elif new_slots and not alarms.find_episode(SHUTDOWN):
        _raise_alarm(alarms, episodes, row, row.time, new_slots)
        return
    _update_diagnosis(alarms, episodes, row)


def _raise_alarm(alarms: OpenAlarms, standing: list[Episode], row: ProcessRow, began: Any, slots: int) -> None:
    keys = {episode.key for episode in standing}
    key = min(set(range(1, len(keys) + 2)) - keys) if standing else 0
    episode = Episode(PROCESS, began, row.state, row.suspects, key, peak_index=row.detector_index, slots=slots)
    episode.is_confirmed = slots > 0
    alarms.raise_alarm(episode, row.time)


def _update_diagnosis(alarms: OpenAlarms, episodes: list[Episode], row: ProcessRow) -> None:
    """Update the newest episode's name, suspects and priority, or raise an alarm for another taught fault."""
    *older, episode = episodes
    before = episode.state, episode.tags, alarms.rules.priority(episode.state, episode.peak_index)
    episode.rows += 1
    episode.candidate_rows = episode.candidate_rows + 1 if row.state == episode.candidate else 1
    episode.candidate = row.state
    lead = row.suspects.partition("|")[0]
    is_lead_known = any(lead in each.tags.split("|")[:_LEADING_SUSPECTS] for each in episodes)
    episode.new_suspect_rows = 0 if is_lead_known else episode.new_suspect_rows + 1
    if lead in episode.tags.split("|"):  # otherwise the index may be that of another fault
        episode.peak_index = max(episode.peak_index, row.detector_index)

    # A recovery resembles other faults and moves other tags, but at a fraction of the peak.
    is_near_peak = row.detector_index >= _PEAK_SHARE * episode.peak_index or episode.rows < _SETTLING_ROWS
    has_own_lead = episode.tags.partition("|")[0] in row.suspects.split("|")[:_LEADING_SUSPECTS]
    # A named alarm never becomes unknown again: a fault's recovery matches no taught state.
    if row.state == episode.state:
        has_new_lead = episode.state == UNKNOWN and is_near_peak and episode.new_suspect_rows >= _RENAMING_ROWS
        if episode.rows == _SUSPECT_UPDATE_ROW or has_new_lead:
            episode.tags = row.suspects
    elif row.state in {each.state for each in older} - {UNKNOWN}:
        if not episode.is_confirmed and episode.candidate_rows >= alarms.rules.off_delay_rows:
            alarms.emit_event(CLEARED, episode, row.time)  # the unit is back in the earlier taught fault
            return
    elif row.state != UNKNOWN and (is_near_peak or episode.candidate_rows >= _RECOVERY_ROWS):
        is_same_fault = episode.rows < _SETTLING_ROWS or (episode.state == UNKNOWN and has_own_lead and is_near_peak)
        if episode.candidate_rows >= (_NAMING_ROWS if episode.state == UNKNOWN and is_same_fault else _RENAMING_ROWS):
            if not is_same_fault:
                _raise_alarm(alarms, episodes, row, row.time, 0)
                return
            episode.state, episode.tags = row.state, row.suspects
    if (episode.state, episode.tags, alarms.rules.priority(episode.state, episode.peak_index)) != before:
        alarms.emit_event(UPDATED, episode, row.time)
