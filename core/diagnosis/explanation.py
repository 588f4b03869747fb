"""The explanation of a row's state: a sentence, the suspects and their trends."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Floats
from plantmap.core.common.errors import InputError
from plantmap.core.diagnosis.cause import classify_cause, compute_expected_z, find_biased_pair
from plantmap.core.history import History
from plantmap.core.history.columns import join_tag_names, select_columns
from plantmap.core.io.reader import read_history
from plantmap.core.model.contributions import MAX_SUSPECTS
from plantmap.core.model.model import Model
from plantmap.core.model.score_columns import build_score_columns, find_suspects
from plantmap.core.model.scoring import ScoringBlock, evaluate_block
from plantmap.core.states import NO_DATA, SHUT_DOWN, UNKNOWN

_RECENT_ROWS = 8
_RETURN_ROWS = 30
_EXAMPLE_ROWS = 60
_TREND_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Suspect:
    tag: str
    description: str
    unit: str
    actual: Floats = field(repr=False)
    expected: Floats = field(repr=False)


@dataclass(frozen=True, eq=False)
class Explanation:
    state: str
    sentence: str
    cause: str  # outside the taught history, or tags that disagree; "" for a healthy row
    suspects: tuple[Suspect, ...]  # most suspect first; on a healthy row, the tags furthest from expected
    culprits: tuple[str, ...]  # the tags that `sentence` names
    times: pd.Index = field(repr=False)
    probabilities: dict[str, float]
    bad_tags: tuple[str, ...]
    z: Floats = field(repr=False)  # the row, standardised, over the monitored tags
    recent_z: Floats = field(repr=False)  # the same for every row in `times`
    is_sensor_pair: bool = False  # whether the two `culprits` together explain a row that no single tag does


def explain(
    model: Model,
    recent: History | pd.DataFrame,
    scored: Mapping[str, Any] | None = None,
    normal: History | None = None,
    residuals: Floats | None = None,
) -> Explanation:
    """Explain the last row of `recent` under `model`. The result agrees with its stored score, `scored`.

    `normal` holds the latest rows that were scored normal. Expected values then start from their level, which follows
    the seasons, and not from the trained one. `residuals` (rows, monitored) are the readings less the values that were
    expected when `recent` was scored. Where they are finite, they give the expected values instead, except for a pair
    of biased sensors, which would distort each other's.
    """
    recent = recent if isinstance(recent, History) else read_history(recent)
    if not len(recent):
        raise InputError(f"There are no rows in {recent.name}.")
    times = (pd.RangeIndex(1, len(recent) + 1) if recent.times is None else recent.times)[-_TREND_ROWS:]
    stream = model.stream()
    if len(recent) > _TREND_ROWS:
        stream.score(recent[:-_TREND_ROWS])
    tail = recent[-_TREND_ROWS:]
    starts, gaps = stream.state.clock.advance(len(tail), tail.seconds, tail.runs, model.period)
    block = evaluate_block(model, ScoringBlock(model.select_values(tail), starts, gaps, tail.seconds), stream.state)
    if scored is None:
        scored = {name: column[-1] for name, column in build_score_columns(model, block).items()}
    state = scored["state"]
    ranked = [model.monitored.index(tag) for tag in _split_tag_names(scored.get("suspects"), model.monitored)]
    ranked = ranked or find_suspects(model, block, np.array([len(times) - 1]))[0].tolist()

    state_probabilities = dict.fromkeys(model.states, 0.0)
    for name, probability in zip(model.class_states, block.classification.probabilities[-1], strict=True):
        state_probabilities[name] += float(probability)
    z = np.where(block.rows.missing, np.nan, block.rows.z)
    probabilities = _calibrate_probabilities(state_probabilities, state, scored.get("confidence"))
    return _build_explanation(
        model,
        state,
        z,
        ranked,
        times,
        probabilities,
        _split_tag_names(scored.get("bad_tags"), model.tags),
        _measure_level(model, normal) if normal else 0.0,
        None if residuals is None else residuals[-_TREND_ROWS:],
    )


def explain_example(model: Model, index: int) -> Explanation:
    """Explain the training example `index` of `model`. Its trends cover the preceding examples of its class."""
    examples = model.examples
    rows = np.flatnonzero(examples.class_indices[: index + 1] == examples.class_indices[index])[-_EXAMPLE_ROWS:]
    state = model.class_states[examples.class_indices[index]]
    usable, *_ = model.baseline.sensor_health.validate_readings(
        examples.values[rows], np.ones(len(rows), dtype=bool), model.baseline.sensor_health.create_state()
    )
    z, ranked = model.baseline.standardise(usable), examples.suspects[index].tolist()
    return _build_explanation(model, state, z, ranked, pd.RangeIndex(1, len(rows) + 1), {state: 1.0}, ())


def _measure_level(model: Model, normal: History) -> Floats:
    """Return the standardised offset (monitored,) that removes the mean residual of the `normal` rows."""
    baseline, static_model = model.baseline, model.baseline.residual_model.static_model
    values = select_columns(normal, model.tags)
    usable, *_ = baseline.sensor_health.validate_readings(
        values, np.arange(len(values)) == 0, baseline.sensor_health.create_state()
    )
    z = baseline.standardise(usable)
    return static_model.impute_missing(z - baseline.find_origins(z), np.isnan(z)).mean(axis=0) - static_model.centre


def _build_explanation(
    model: Model,
    state: str,
    z: Floats,
    ranked: list[int],
    times: pd.Index,
    probabilities: dict[str, float],
    bad_tags: tuple[str, ...],
    level: Floats | float = 0.0,
    residuals: Floats | None = None,
) -> Explanation:
    baseline = model.baseline
    ranked = [tag for tag in ranked if tag >= 0 and state not in (NO_DATA, SHUT_DOWN)]
    origins = baseline.find_origins(z) + level
    offsets = baseline.residual_model.static_model.impute_missing(z - origins, np.isnan(z))
    pair = find_biased_pair(model.reference, offsets[-_RECENT_ROWS:].mean(axis=0)) if state == UNKNOWN else []
    ranked = list(dict.fromkeys(pair + ranked))[:MAX_SUSPECTS]
    static_model = baseline.residual_model.static_model
    expected, culprits = compute_expected_z(static_model, offsets, ranked, _RECENT_ROWS, len(pair))
    filled, expected = offsets + origins, expected + origins[:, ranked]
    if residuals is not None and not pair:
        scored_expected = (z - residuals / baseline.scale)[:, ranked]
        expected = np.where(np.isfinite(scored_expected), scored_expected, expected)
    suspects = tuple(
        Suspect(
            name := model.monitored[tag],
            model.descriptions.get(name, ""),
            model.units.get(name, ""),
            z[:, tag] * baseline.scale[tag] + baseline.mean[tag],
            expected[:, rank] * baseline.scale[tag] + baseline.mean[tag],
        )
        for rank, tag in enumerate(ranked)
    )
    cause = ""
    named: list[Suspect] = []
    if state == NO_DATA:
        sentence = f"{len(bad_tags)} of {len(model.tags)} tags are missing or frozen: too few are left to judge by."
    elif state == SHUT_DOWN and (rule := model.settings.shutdown):
        sentence = f"The shutdown rule on {rule.tag} holds, so the process is not being judged."
    elif state == model.normal:
        sentence = "The other tags read as expected." if bad_tags else "Every tag reads as expected."
    else:
        named = [suspects[rank] for rank in culprits[:2]]
        sentence = (", and ".join(map(_describe_deviation, named)) or "No single tag stands out") + "."
        cause = classify_cause(model.reference, filled[-_RECENT_ROWS:] - level)
    tags = tuple(suspect.tag for suspect in named)
    return Explanation(
        state, sentence, cause, suspects, tags, times, probabilities, bad_tags, filled[-1], filled, bool(pair)
    )


def _describe_deviation(suspect: Suspect) -> str:
    name = f"{suspect.tag} ({suspect.description})" if suspect.description else suspect.tag
    earlier = np.nan_to_num(suspect.actual - suspect.expected)[-_RETURN_ROWS:]
    errors = (suspect.actual - suspect.expected)[-_RECENT_ROWS:]
    errors = errors[~np.isnan(errors)]
    if not len(errors):
        return f"{name} has no reading"
    peak = earlier[np.abs(earlier).argmax()]
    if abs(errors[-1]) < 0.1 * abs(peak) and (earlier * np.sign(peak)).min() > -0.2 * abs(peak):
        side = "above" if peak > 0 else "below"
        return f"{name} has just returned from {_format_amount(abs(peak), suspect.unit)} {side} expected"
    if errors.min() < -0.4 * errors.max() and errors.max() > -0.4 * errors.min():
        return f"{name} swings by {_format_amount(np.abs(errors).max(), suspect.unit)} around expected"
    # Report a recent step at its full size, and average a steady offset.
    error = errors[-1] if abs(errors[-1]) > 2 * abs(errors.mean()) else errors[-3:].mean()
    return f"{name} is {_format_amount(abs(error), suspect.unit)} {'above' if error > 0 else 'below'} expected"


def _format_amount(size: float, unit: str) -> str:
    return f"{np.format_float_positional(size, precision=2, fractional=False, trim='-')} {unit}".strip()


def _calibrate_probabilities(
    state_probabilities: dict[str, float], state: str, confidence: float | None
) -> dict[str, float]:
    """Give `state` its calibrated `confidence`, and divide the remainder among the other states."""
    if confidence is None or np.isnan(confidence):
        return {}
    others = {name: probability + 1e-12 for name, probability in state_probabilities.items() if name != state} or {
        "unknown": 1.0
    }
    scale = (1 - confidence) / sum(others.values())
    return {state: confidence} | {name: others[name] * scale for name in sorted(others, key=lambda name: -others[name])}


def _split_tag_names(cell: str | None, tags: tuple[str, ...]) -> tuple[str, ...]:
    written = {join_tag_names([tag]): tag for tag in tags} if cell else {}
    return tuple(written[name] for name in (cell or "").split("|") if name in written)
