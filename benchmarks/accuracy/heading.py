"""How often the heading names the right fault, and how often its time interval holds."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.accuracy.tep import Results, TestRuns, load_training_runs
from plantmap.core import History, Model, train
from plantmap.core.diagnosis.heading import estimate_heading
from plantmap.core.simulators import tennessee_eastman as tep
from plantmap.core.simulators.reactor import Reactor

_ONSET, _FORECAST_INTERVAL = 200, 40
_SMOOTHING_ROW_COUNT = 101  # the target is reached when the centred median over this many rows reaches it


def simulate_reactor_ramps(seed: int) -> Iterator[tuple[str, History]]:
    """Yield each taught fault growing to 1.5 times its size, over 1,000 and over 3,000 rows."""
    for number, (name, fault) in enumerate(Reactor.faults.items()):
        for row_count in (1000, 3000) if fault.taught else ():
            reactor, changes = Reactor((seed, number, row_count)), {k: 1.5 * v for k, v in fault.changes.items()}
            reactor.faults = {name: replace(fault, changes=changes, ramp_rows=row_count)}  # type: ignore[misc]
            normal = reactor.advance(_ONSET)
            reactor.inject(name)
            yield name, Reactor.to_history(np.concatenate([normal, reactor.advance(row_count)]))


def build_tep_ramps(runs: TestRuns) -> Iterator[tuple[str, History]]:
    """Yield the mean shift of each step fault, growing to 0.4 and to 1.5 times its size over a normal run."""
    normal = runs.normal[0].values
    ramp = np.clip(np.arange(len(normal)) - _ONSET, 0, None) / (len(normal) - _ONSET)
    for fault in (1, 2, 4, 5, 7):
        shift = runs.faults[fault].values[-400:].mean(axis=0) - normal.mean(axis=0)
        for size in (0.4, 1.5):
            yield tep.STATE_NAMES[fault], tep.TennesseeEastman.to_history(normal + np.outer(size * ramp, shift))


def collect_forecasts(model: Model, ramps: Iterator[tuple[str, History]]) -> pd.DataFrame:
    """Return one row for each forecast whose target is reached within its run."""
    forecasts = []
    for run_number, (fault, run) in enumerate(ramps):
        scores = model.score(run)
        is_abnormal = (scores["index"] > 1).to_numpy()
        smoothed = scores[["index", "severity"]].fillna(0).rolling(_SMOOTHING_ROW_COUNT, center=True).median()
        arrivals = [np.argmax(smoothed[column] > 1) for column in ("index", "severity")]
        for end in range(_ONSET, max(arrivals), _FORECAST_INTERVAL):
            heading = estimate_heading(model, run[:end], is_abnormal=is_abnormal[end - 1])
            if heading and (arrival := arrivals[heading.is_over_limit]):
                holds = heading.min_rows <= max(arrival - end, 0) <= heading.max_rows
                width = heading.max_rows / max(heading.min_rows, 1)
                forecasts.append((run_number, heading.is_over_limit, heading.fault == fault, holds, width))
    return pd.DataFrame(forecasts, columns=["run", "is_over_limit", "is_named", "holds", "width"])


def measure_heading(runs: TestRuns, seed: int = 2) -> Results:
    """The constants were chosen with `seed` 1 and the development runs."""
    reactor, tep_model = train(Reactor.training_history()), train(load_training_runs(tep.CASES["C"]))
    for name, model, ramps, normal in (
        ("reactor, 16 ramps", reactor, simulate_reactor_ramps(seed), Reactor.record(10_000, (seed, 0))),
        ("TEP, 10 ramps", tep_model, build_tep_ramps(runs), runs.normal[0]),
    ):
        for is_over_limit, group in collect_forecasts(model, ramps).groupby("is_over_limit"):
            yield (
                f"{name}, {'taught size' if is_over_limit else 'limit'}",
                f"{len(group)} forecasts in {group['run'].nunique()} runs; {group['is_named'].mean():.0%} name the "
                f"fault; {group['holds'].mean():.0%} hold; median upper/lower {group['width'].median():.1f}",
            )
        ends = range(_ONSET, len(normal), _FORECAST_INTERVAL)
        rate = np.mean([estimate_heading(model, normal[:end]) is not None for end in ends])
        yield f"{name.split(',')[0]}, healthy", f"a forecast on {rate:.1%} of {len(ends)} occasions"
