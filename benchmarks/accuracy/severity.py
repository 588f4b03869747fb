"""Faults at other sizes than the taught one: the states, and the path on both maps as a fault grows."""

from dataclasses import replace

import numpy as np
from scipy.stats import spearmanr

from benchmarks.accuracy.tep import DETECTABLE, Results, TestRuns, load_training_runs
from plantmap.core import History, Model, train
from plantmap.core.simulators import tennessee_eastman as tep
from plantmap.core.simulators.reactor import Reactor

_RAMP_START, _RAMP_ROW_COUNT = 100, 600
_RAMP = np.clip((np.arange(_RAMP_START + _RAMP_ROW_COUNT) - _RAMP_START) / _RAMP_ROW_COUNT, 0, 1)
_STEADY_FAULTS = (1, 2, 4, 5, 7, 14, 19)  # the others come and go, so a scaled copy has no single severity
_SETTLING_ROW_COUNT = 100


def scale_fault(runs: TestRuns, fault: int, severities: np.ndarray) -> History:
    """Blend a normal run with the settled part of `fault`, row by row, in the proportions `severities`."""
    faulty = runs.truncate_at_trip(fault).values[tep.ONSET + _SETTLING_ROW_COUNT :][: len(severities)]
    normal, shares = runs.normal[0].values[: len(faulty)], severities[: len(faulty), None]
    return tep.TennesseeEastman.to_history(normal + shares * (faulty - normal))


def simulate_reactor(fault: str, size: float = 1.0, ramp_rows: int | None = None, mode: str = "standard") -> History:
    """Return a run in which `fault` starts at `_RAMP_START` and grows to `size` times its own over `ramp_rows`."""
    reactor, original = Reactor((16, list(Reactor.faults).index(fault))), Reactor.faults[fault]
    changes = {name: size * change for name, change in original.changes.items()}
    reactor.faults = {fault: replace(original, changes=changes, ramp_rows=ramp_rows or original.ramp_rows)}  # type: ignore[misc]
    reactor.set_mode(mode)
    normal = reactor.advance(1000)[-_RAMP_START:]
    reactor.inject(fault)
    return Reactor.to_history(np.concatenate([normal, reactor.advance(_RAMP_ROW_COUNT)]))


def measure_ramp(model: Model, run: History, state: str) -> np.ndarray:
    """Return the rank correlation, the longest step and the share of rows in other envelopes: shape (maps, 3)."""
    scores, results = model.stream(all_maps=True).score(run)[_RAMP_START:], []
    for name, state_map in model.maps.items():
        positions = scores[[f"{name}_x", f"{name}_y"]].to_numpy()
        distances = np.linalg.norm(positions - state_map.envelopes[0].centre, axis=1)
        others = [each.contains(positions) for each in state_map.envelopes[1:] if each.name != state]
        results.append(
            (
                spearmanr(np.arange(len(distances)), distances).statistic,
                np.linalg.norm(np.diff(positions, axis=0), axis=1).max() / distances.max(),
                np.any(others, axis=0).mean(),
            )
        )
    return np.array(results)


def measure_paths(runs: TestRuns) -> Results:
    """Ramps over 600 rows. Each figure is the mean over faults and both maps, and then the worst."""
    taught, unlabelled = train(load_training_runs(tep.CASES["C"])), train(load_training_runs([0]))
    reactor_faults = [name for name, fault in Reactor.faults.items() if fault.taught]
    ramps = {
        "TEP, steady": {tep.STATE_NAMES[fault]: scale_fault(runs, fault, _RAMP) for fault in _STEADY_FAULTS},
        "TEP, fluctuating": {
            tep.STATE_NAMES[fault]: scale_fault(runs, fault, _RAMP)
            for fault in DETECTABLE
            if fault not in (*_STEADY_FAULTS, 6, 18)
        },
        "reactor": {name: simulate_reactor(name, ramp_rows=_RAMP_ROW_COUNT) for name in reactor_faults},
    }
    reactor_models = train(Reactor.training_history()), train(Reactor.training_history()[0])
    for group, group_runs in ramps.items():
        models = reactor_models if group == "reactor" else (taught, unlabelled)
        for kind, model in zip(("labels", "no labels"), models, strict=True):
            results = np.concatenate([measure_ramp(model, run, state) for state, run in group_runs.items()])
            means = results.mean(axis=0)
            yield f"{group}, {kind}: rank correlation", f"{means[0]:.2f} ({results[:, 0].min():.2f})"
            yield f"{group}, {kind}: longest step", f"{means[1]:.2f} ({results[:, 1].max():.2f})"
            if kind == "labels":
                yield f"{group}: rows in another envelope, %", f"{100 * means[2]:.1f} ({100 * results[:, 2].max():.1f})"

    inside = []
    for fault in tep.CASES["C"][1:]:
        scores = taught.stream(all_maps=True).score(runs.truncate_at_trip(fault))[tep.ONSET :]
        for name, state_map in taught.maps.items():
            envelope = state_map.envelopes[taught.class_names.index(tep.STATE_NAMES[fault])]
            inside.append(envelope.contains(scores[[f"{name}_x", f"{name}_y"]].to_numpy()).mean())
    yield "TEP: rows at the taught size in their envelope, %", _format_percentages(inside)


def measure_other_sizes(runs: TestRuns) -> Results:
    """The share of abnormal rows that get the right state, for runs in which most rows are abnormal."""
    model, faults = train(load_training_runs(tep.CASES["C"])), [fault for fault in tep.CASES["C"][1:] if fault != 6]
    for size in (1 / 3, 2 / 3):
        scored = {tep.STATE_NAMES[fault]: model.score(scale_fault(runs, fault, np.full(600, size))) for fault in faults}
        yield f"TEP at {size:.2f} of the taught size: named, %", _format_named_rows(scored)

    other_mode = simulate_reactor("leak", size=0, mode="high throughput")
    other_mode = replace(other_mode, labels=np.full(len(other_mode), "high throughput", dtype=object))
    model = train([*Reactor.training_history(), other_mode], modes=["high throughput"])
    names = [name for name, fault in Reactor.faults.items() if fault.taught]
    for size, mode in ((1 / 3, "standard"), (2 / 3, "standard"), (2, "standard"), (1, "high throughput")):
        scored = {name: model.score(simulate_reactor(name, size, mode=mode))[-300:] for name in names}
        severity = np.nanmedian([scores["severity"].median() for scores in scored.values()])
        yield f"reactor at {size:.2f}, {mode}: named, %; severity", f"{_format_named_rows(scored)}; {severity:.2f}"


def _format_named_rows(scores_by_state: dict) -> str:
    abnormal = {state: scores["state"][scores["abnormal"] == 1] for state, scores in scores_by_state.items()}
    return _format_percentages(
        [(rows == state).mean() for state, rows in abnormal.items() if len(rows) > len(scores_by_state[state]) / 2]
    )


def _format_percentages(shares: list[float]) -> str:
    return f"{100 * np.mean(shares):.1f} ({100 * min(shares):.1f})"
