"""Explains a stored sample with the model version that scored it.

Results are cached, so concurrent screens compute each one only once.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial, wraps
from threading import Lock
from time import monotonic
from typing import Any

import numpy as np

from plantmap.app.plant.common.formatting import format_datetime
from plantmap.app.plant.common.scores import Score
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core import explain, explain_example
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list
from plantmap.core.diagnosis.explanation import Explanation
from plantmap.core.diagnosis.reasoning import Reasoning, reason
from plantmap.core.diagnosis.signatures import FitRunner, Scheme, Signature, signature
from plantmap.core.history import History
from plantmap.core.history.columns import join_tag_names
from plantmap.core.model.model import Model

RECENT_ROWS = 200
MIN_NORMAL_ROWS = 50
SHARED_SECONDS = 1.0
HEALTHY_SECONDS = 5.0
SAME_HEALTHY_TAGS_SECONDS = 30
CACHE_SIZE = 128


class MissingSampleError(InputError):
    """A score's sample was in a lost segment."""


def _cache_single_flight[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Like `lru_cache`, but concurrent calls with one key wait for the first call's result."""
    cached, get_lock = lru_cache(CACHE_SIZE)(function), lru_cache(CACHE_SIZE)(lambda *_: Lock())

    @wraps(function)
    def wrapper(*key: Any) -> Result:
        with get_lock(*key):
            return cached(*key)

    return wrapper


@dataclass
class _ExpiringValue:
    """A value that all screens share until `expires_at`, on the monotonic clock."""

    value: Any = None
    expires_at: float = float("-inf")


@lru_cache(maxsize=4096)
def _get_expiring_value(*_key: object) -> _ExpiringValue:
    return _ExpiringValue()


def get_latest_explained_score(workspace: Workspace, unit: Unit, seconds: float = SHARED_SECONDS) -> Score | None:
    """Return the newest score of `unit`, or one up to `seconds` older with the same diagnosis.

    Live screens explain this sample. A normal one is reused for at least HEALTHY_SECONDS.
    """
    newest, cached = workspace.scores.find_at(unit), _get_expiring_value(workspace, unit.id, unit.name, seconds)
    is_equivalent = (
        newest and cached.value and all(newest[key] == cached.value[key] for key in ("state", "bad_tags", "version"))
    )
    if not is_equivalent or monotonic() >= cached.expires_at:
        is_normal = newest and newest["abnormal"] == 0
        cached.value, cached.expires_at = (
            newest,
            monotonic() + (max(seconds, HEALTHY_SECONDS) if is_normal else seconds),
        )
    return cached.value


def explain_sample(workspace: Workspace, unit: Unit, time: int) -> Explanation:
    """Explain the sample of `unit` at `time`, which must be the timestamp of a stored score."""
    return _explain_cached(workspace, unit.id, unit.name, time)


@_cache_single_flight
def _explain_cached(workspace: Workspace, unit_id: int, name: str, time: int) -> Explanation:
    unit = workspace.units.get(name)
    (score,) = workspace.scores.read_last(unit, 1, end=time)
    model = workspace.versions.load_model(unit, score["version"])
    recent = workspace.samples.read_until(unit, time, RECENT_ROWS, model.tags)
    if not len(recent) or (times := np.asarray(recent.microseconds))[-1] != time:
        raise MissingSampleError(f"The sample of {name} at {format_datetime(time)} is no longer stored.")
    normal = _read_normal_samples(workspace, unit, model, score, recent)
    deviations, half_widths, _ = workspace.bands.read_at(unit, times, model.monitored)
    explain_score = partial(explain, model, recent, normal=normal, residuals=deviations * half_widths)
    latest_explained = _get_expiring_value(workspace, unit_id, name, SHARED_SECONDS).value
    if score["state"] != model.normal or not latest_explained or latest_explained["time"] != time:
        return explain_score(score)
    # In normal operation noise determines the top tags, so hold them to keep the trends from changing at every refresh.
    tags = _get_expiring_value(workspace, unit_id, name, "tags of version", score["version"])
    if monotonic() < tags.expires_at:
        return explain_score(score | {"suspects": tags.value})
    explanation = explain_score(score)
    tags.value = join_tag_names([suspect.tag for suspect in explanation.suspects])
    tags.expires_at = monotonic() + SAME_HEALTHY_TAGS_SECONDS
    return explanation


def _read_normal_samples(
    workspace: Workspace, unit: Unit, model: Model, score: Score, recent: History
) -> History | None:
    """Return the normal samples just before `score` or its episode, which represent the current baseline.

    `recent` ends with the sample of `score`. Return None where the trained baseline applies: to a fixed model and
    to a taught fault.
    """
    if not model.settings.adaptive or score["state"] in model.states[1:]:
        return None
    end = score["time"]
    if score["state"] != model.normal and (interval := workspace.state_intervals.find_at(unit, end)):
        end = workspace.state_intervals.find_abnormal_start(unit, interval)
        recent = workspace.samples.read_until(unit, end, RECENT_ROWS, model.tags)
    times, is_normal = np.asarray(recent.microseconds), np.zeros(len(recent), bool)
    for interval in workspace.state_intervals.list_overlapping(unit, int(times.min(initial=end)), end):
        first_row, stop_row = times.searchsorted((interval.first, interval.last + 1))
        is_normal[first_row:stop_row] = interval.kind == "normal"
    return recent[is_normal] if is_normal.sum() >= MIN_NORMAL_ROWS else None


explain_training_point = _cache_single_flight(explain_example)


@_cache_single_flight
def compute_reasoning(model: Model, explanation: Explanation) -> Reasoning:
    """Return the variable reasoning of `model` for `explanation`, reconciled with its suspects.

    The blocks use one sample and the detector many. A tag on which they disagree is uncertain.
    """
    abnormal = explanation.state != model.normal
    reasoning = reason(model, explanation.z, missing=explanation.bad_tags, abnormal=abnormal)
    if not abnormal:
        normal = tuple(tag for tag in model.monitored if tag not in reasoning.missing)
        notes = ("The unit is judged normal, so no tag is accused.",) if reasoning.faulty or reasoning.uncertain else ()
        return replace(reasoning, faulty=(), uncertain=(), normal=normal, chain=(*reasoning.chain, *notes))

    if explanation.is_sensor_pair:
        pair = explanation.culprits
        conclusion = f"No one tag explains the sample, but {format_list(pair)} together do. That outweighs the blocks."
        normal = tuple(tag for tag in model.monitored if tag not in (*pair, *reasoning.missing))
        return replace(reasoning, faulty=pair, uncertain=(), normal=normal, chain=(*reasoning.chain, conclusion))

    suspects = [suspect.tag for suspect in explanation.suspects]
    faulty = tuple(tag for tag in suspects if tag in reasoning.faulty)
    unconfirmed = [tag for tag in reasoning.faulty if tag not in faulty]
    detector_culprits = [tag for tag in explanation.culprits if tag not in (*faulty, *reasoning.missing)]
    chain = list(reasoning.chain)
    if disputed := [tag for tag in detector_culprits if tag in reasoning.normal]:
        chain.append(f"The detector suspects {format_list(disputed)} all the same, which leaves that uncertain.")
    if unconfirmed:
        chain.append(f"The detector does not suspect {format_list(unconfirmed)}, which leaves that uncertain.")
    if explanation.state in model.states:
        chain.append(
            f"The taught fault “{explanation.state}” matches, which says more about the cause than the blocks do."
        )
    uncertain = tuple(dict.fromkeys([*detector_culprits, *unconfirmed, *reasoning.uncertain]))
    normal = tuple(tag for tag in reasoning.normal if tag not in detector_culprits)
    return replace(reasoning, faulty=faulty, uncertain=uncertain, normal=normal, chain=tuple(chain))


@_cache_single_flight
def compute_signature(model: Model, explanation: Explanation, scheme: Scheme, run_fit: FitRunner) -> Signature:
    """Return the fault signature of `explanation` under the partial models of `scheme`, fitted through `run_fit`."""
    missing, suspects = explanation.bad_tags, explanation.culprits
    return signature(model, explanation.z, scheme=scheme, missing=missing, suspects=suspects, run_fit=run_fit)
