"""Real plant histories with logged failures."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.long_run.monitors import Monitor
from plantmap.core.alarms import DRIFT, PROCESS, alarm_episodes
from plantmap.core.states import SHIFTED

# The offset of an injected fault on each of its rows, in training standard deviations of its tag.
FAULT_PROFILES = {"biases": np.full(40, 3.0), "short biases": np.full(15, 3.0), "ramps": np.linspace(0, 8, 200)}
MAX_FAULT_COUNT, MIN_FAULT_SPACING, HEALTHY_ROWS_BEFORE_FAULT = 30, 300, 50
MIN_DISTINCT_VALUES = 51  # of a tag that can get a fault
LEADING_SUSPECTS = 3
LATE_ROWS = 3  # an alarm this soon after a failure still detects it
MONTH = pd.Timedelta(days=30)


@dataclass(frozen=True)
class PlantHistory:
    name: str
    training: pd.DataFrame  # healthy rows; a `time` column, then the tags
    test: pd.DataFrame
    is_healthy: np.ndarray  # per test row
    failure_windows: list[range]  # the test rows on which a new alarm detects each failure

    @property
    def healthy_months(self) -> float:
        return self.is_healthy.sum() * self.test["time"].diff().median() / MONTH


def load_histories(directory: Path) -> Iterator[PlantHistory]:
    """Read `datasets.json`, and NAME.parquet for each of its entries.

    An entry has `training_end`, `events` (start and end of each failure), `lead_time` and `recovery_time`.
    """
    for name, entry in json.loads((directory / "datasets.json").read_text()).items():
        frame = pd.read_parquet(directory / f"{name}.parquet")
        lead_time, recovery_time = (pd.Timedelta(entry.get(key, "0h")) for key in ("lead_time", "recovery_time"))
        failures = [(pd.Timestamp(start), pd.Timestamp(end)) for start, end in entry["events"]]
        is_healthy = pd.Series(True, frame.index)
        for start, end in failures:
            is_healthy &= (frame["time"] < start - lead_time) | (frame["time"] > end + recovery_time)
        is_training = frame["time"] < entry["training_end"]
        test = frame[~is_training].reset_index(drop=True)
        times = test["time"]
        windows = [
            range(times.searchsorted(start - lead_time), times.searchsorted(end, "right") + LATE_ROWS)
            for start, end in failures
            if start >= times[0] and entry.get("score_events", True)
        ]
        yield PlantHistory(name, frame[is_training & is_healthy], test, is_healthy[~is_training].to_numpy(), windows)


def inject_faults(history: PlantHistory, profile: np.ndarray, seed: int) -> tuple[pd.DataFrame, dict[int, str]]:
    """Return the test rows with `profile` added to random tags at regular intervals, and the tag by first row."""
    values = history.training.drop(columns="time")
    sizes = values.std()[values.nunique() >= MIN_DISTINCT_VALUES]
    frame, random, tags_by_row = history.test.astype(dict.fromkeys(sizes.index, float)), np.random.default_rng(seed), {}
    count = min(MAX_FAULT_COUNT, len(frame) // MIN_FAULT_SPACING)
    for first in np.linspace(2 * HEALTHY_ROWS_BEFORE_FAULT, len(frame) - len(profile) - 1, count, dtype=int):
        tag, sign = sizes.index[random.integers(len(sizes))], random.choice([-1, 1])
        rows = frame.index[first : first + len(profile)]
        if history.is_healthy[first - HEALTHY_ROWS_BEFORE_FAULT : rows.stop].all() and not frame[tag][rows].hasnans:
            frame.loc[rows, tag] += sign * sizes[tag] * profile
            tags_by_row[first] = tag
    return frame, tags_by_row


def count_named_faults(scores: pd.DataFrame, tags_by_row: dict[int, str], row_count: int) -> int:
    """Return how many injected faults raise a new alarm that names their tag within their `row_count` rows."""
    alarms = alarm_episodes(scores).query("kind == @PROCESS")
    return sum(
        any(
            tag in cell.split("|")[:LEADING_SUSPECTS]
            for cell in alarms["tags"][alarms["raised"].between(first, first + row_count - 1)]
        )
        for first, tag in tags_by_row.items()
    )


def measure_history(monitor: Monitor, history: PlantHistory, seed: int) -> dict[str, float]:
    """Return the figures of `monitor` on `history`. `seed` chooses the tags and signs of the faults."""
    score = monitor(history.training)
    scores = score(history.test)
    episodes = alarm_episodes(scores).fillna({"cleared": len(scores)})
    alarms = episodes[episodes["kind"] == PROCESS]
    is_in_alarm = np.zeros(len(scores), dtype=bool)
    for first, stop in zip(alarms["raised"], alarms["cleared"], strict=True):
        is_in_alarm[first:stop] = True

    counts = {}
    for name, profile in FAULT_PROFILES.items():
        faulty, tags_by_row = inject_faults(history, profile, seed)
        counts[f"{name} found"], counts[name] = (
            count_named_faults(score(faulty), tags_by_row, len(profile)),
            len(tags_by_row),
        )
    return {
        "in alarm, %": 100 * is_in_alarm[history.is_healthy].mean(),
        "false alarms a month": history.is_healthy[alarms["raised"]].sum() / history.healthy_months,
        "shifted, %": 100 * (scores["state"] == SHIFTED)[history.is_healthy].mean(),
        "advisories a month": (episodes["kind"] == DRIFT).sum() / history.healthy_months,
        "failures found": sum(alarms["raised"].isin(window).any() for window in history.failure_windows),
        "failures": len(history.failure_windows),
        **counts,
    }


def summarise_histories(table: pd.DataFrame) -> str:
    """Return the headline figures of a `table` with one row from `measure_history` for each history."""
    in_alarm, false_alarms, totals = table["in alarm, %"], table["false alarms a month"], table.sum()
    return (
        f"In alarm: mean {in_alarm.mean():.1f}%, worst {in_alarm.max():.1f}%. "
        f"False alarms a month: median {false_alarms.median():.1f}, worst {false_alarms.max():.1f}. "
        f"Failures: {totals['failures found']:.0f} of {totals['failures']:.0f}. "
        + " ".join(f"{name.capitalize()}: {totals[f'{name} found'] / totals[name]:.0%}." for name in FAULT_PROFILES)
    )
