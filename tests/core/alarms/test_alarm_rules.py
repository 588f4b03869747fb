import numpy as np
import pandas as pd
import pytest

from plantmap.core.alarms import AlarmRules, AlarmStateMachine, alarm_episodes
from plantmap.core.common.errors import InputError

RULES = AlarmRules(on_delay=3, off_delay=4, deadband=0.2)
# One letter a row: the index, state, suspects and bad tags.
ROWS = {
    ".": (0.5, "normal", "", ""),
    "~": (0.9, "normal", "", ""),
    "?": (2, "unknown", "A|B", ""),
    "L": (3, "leak", "A", ""),
    "f": (1.2, "fouling", "B", ""),
    "F": (3, "fouling", "B", ""),
    "a": (0.5, "normal", "", "A"),
    "b": (0.5, "normal", "", "A|B"),
    "G": (3, "fouling", "B", "A"),
    "x": (np.nan, "no data", "", "A|B|C"),
    "s": (np.nan, "shut down", "", "C"),
}


def build_scores(sequence):
    return pd.DataFrame([ROWS[letter] for letter in sequence], columns=["index", "state", "suspects", "bad_tags"])


def find_alarms(sequence):
    found = alarm_episodes(build_scores(sequence), RULES).astype(object)
    return [(row.state, row.raised, None if pd.isna(row.cleared) else row.cleared) for row in found.itertuples()]


@pytest.mark.parametrize(
    ("sequence", "expected"),
    [
        ("", []),
        ("..??..??..LL..aa.xx.", []),
        (".??.??....", [("unknown", 5, 9)]),  # in bursts
        ("..???....", [("unknown", 4, 8)]),
        ("LLL...L...L....", [("leak", 2, 14)]),
        ("LLL~~~~~~....", [("leak", 2, 12)]),
        ("LLL....LLL", [("leak", 2, 6), ("leak", 9, None)]),
        ("???LLL??LL?????LLFFFL", [("leak", 2, None)]),
        ("LLL" + "F" * 12, [("fouling", 2, None)]),
        ("LLL" + "?" * 40, [("leak", 2, None)]),
        ("LLL" + "?" * 100, [("leak", 2, None)]),
        ("L" * 50 + "f" * 30, [("leak", 2, None)]),  # a recovery
        ("L" * 50 + "F" * 12, [("leak", 2, None), ("fouling", 61, None)]),
        ("LxLxL", [("leak", 4, None)]),
        ("LLL...x...x...", [("leak", 2, None)]),
        ("LLL" + "x" * 30 + "....", [("leak", 2, 36), ("no data", 5, 35)]),
        ("LLL" + "a" * 30, [("leak", 2, None), ("sensor fault", 5, None)]),
        ("LLLaaaaaGGG", [("leak", 2, 10), ("sensor fault", 5, None), ("fouling", 10, None)]),
        ("aaa.a.bbbb....", [("sensor fault", 2, 13)]),
        ("LLL" + "s" * 30, [("leak", 2, None), ("shut down", 3, None)]),
        ("LLsssLLLsssLLLsss....", [("shut down", 2, 20)]),
        ("sssLLLLLL", [("shut down", 0, 6), ("leak", 8, None)]),
    ],
)
def test_episodes(sequence, expected):
    assert find_alarms(sequence) == expected


def test_an_episode_begins_before_its_on_delay_and_has_its_states_priority():
    rules = AlarmRules(on_delay=3, priorities={"leak": "low"})
    (alarm,) = alarm_episodes(build_scores(".???LLL"), rules).itertuples()
    assert (alarm.began, alarm.raised, alarm.priority, alarm.tags) == (1, 3, "low", "A")


def test_only_a_further_failed_sensor_widens_the_alarm():
    events = AlarmStateMachine(RULES).process_scores(range(12), build_scores("aaabbbabaaaa"))
    assert [(event.change, event.tags) for event in events] == [("raised", "A"), ("widened", "A|B"), ("updated", "A")]


def test_a_timeout_and_empty_rows_share_one_alarm():
    state_machine = AlarmStateMachine(RULES)
    events = (
        state_machine.report_connection_loss(0)
        + state_machine.report_connection_loss(1)
        + state_machine.process_scores(range(2, 10), build_scores("xxxxx..."))
    )
    assert [(event.change, event.kind, event.time) for event in events] == [
        ("raised", "connection", 0),
        ("cleared", "connection", 9),
    ]


@pytest.mark.parametrize("seed", range(10))
def test_events_do_not_depend_on_block_boundaries_or_restores(seed):
    random = np.random.default_rng(seed)
    table = build_scores("".join(np.repeat(random.choice(list(ROWS), 200), random.integers(1, 9, 200))))
    expected = AlarmStateMachine(RULES).process_scores(table.index, table)
    actual, saved = [], None
    for rows in np.split(np.arange(len(table)), np.sort(random.integers(0, len(table), 60))):
        state_machine = AlarmStateMachine(RULES, saved)
        actual += state_machine.process_scores(rows, table.iloc[rows])
        saved = state_machine.save()
    assert actual == expected
    assert {event.kind for event in expected} == {"process", "sensor", "connection", "shutdown"}


@pytest.mark.parametrize(
    "invalid", [{"on_delay": 0}, {"off_delay": 2.5}, {"deadband": 1}, {"priorities": {"a": "top"}}]
)
def test_unusable_rules_are_refused(invalid):
    with pytest.raises(InputError):
        AlarmRules(**invalid)
