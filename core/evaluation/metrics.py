"""Detection and classification metrics of a model on labelled history."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Bools, Floats, Texts
from plantmap.core.common.errors import InputError
from plantmap.core.history import align_for_scoring
from plantmap.core.history.columns import require_tags
from plantmap.core.history.segments import find_run_starts, find_segments
from plantmap.core.io.reader import read_histories
from plantmap.core.maps.metrics import compute_map_metrics
from plantmap.core.model.model import Model
from plantmap.core.states import (
    NO_DATA,
    SHIFTED,
    SHUT_DOWN,
    UNKNOWN,
    normalize_label,
    require_time_order,
    resolve_labels,
)

_OUTSIDE = "outside"


EVALUATED_COLUMNS = ["state", "abnormal", "x", "y"]


def evaluate(
    model: Model, data: object, *, known_scores: Sequence[pd.DataFrame | None] | None = None
) -> dict[str, Any]:
    """Return precision, recall and F1 by label and by envelope, false alarms, detection delays and map metrics.

    `data` is anything that `train` accepts, and is scored with `model`. Rates are fractions. Rows of a history without
    labels count as normal. `unknown` is incorrect for a taught state and correct for an untaught one.
    `known_scores` are the `scores` of a backtest of the same `data`, and save scoring a history again.
    """
    histories = read_histories(data)
    for history in histories:
        require_tags(history, model.monitored_source_tags)
        require_time_order(history)
    histories = [align_for_scoring(history, model.period) for history in histories]
    pairs = zip(histories, known_scores or [None] * len(histories), strict=True)
    parts = [model.stream().score(history) if known is None else known for history, known in pairs]
    scores = pd.concat([part[EVALUATED_COLUMNS] for part in parts], ignore_index=True)
    states_by_key = {normalize_label(state): state for state in model.states}
    labels = np.concatenate([resolve_labels(history, model.settings, states_by_key) for history in histories])
    modes = [states_by_key[key] for key in map(normalize_label, model.settings.modes) if key in states_by_key]
    labels[np.isin(labels, np.array(modes, dtype=object))] = model.normal
    run_starts = np.concatenate([find_run_starts(history, model.period) for history in histories])
    states, flagged = scores["state"].to_numpy(object), scores["abnormal"].fillna(0).to_numpy() == 1
    # `shifted` is an unknown deviation that has lasted, so it stays flagged.
    flagged |= states == SHIFTED
    states = np.where(states == SHIFTED, UNKNOWN, states)

    is_evaluated = (labels != "") & (states != NO_DATA) & (states != SHUT_DOWN)
    if not is_evaluated.any():
        raise InputError("data has no row with both a label and enough valid readings to evaluate.")
    is_normal = labels == model.normal
    expected = np.where(np.isin(labels, model.states), labels, UNKNOWN)[is_evaluated]
    positions = scores[["x", "y"]].to_numpy()[is_evaluated]
    return {
        "rows": len(scores),
        "rows_not_judged": int((~is_evaluated).sum()),
        "rows_without_label_column": sum(len(history) for history in histories if history.labels is None),
        "false_alarm_rate": _compute_rate(flagged[is_evaluated & is_normal]),
        "detection_rate": _compute_rate(flagged[is_evaluated & ~is_normal]),
        "detection": _compute_detection_metrics(labels, flagged, run_starts, is_evaluated & ~is_normal, model.period),
        "by_label": compute_class_metrics(expected, states[is_evaluated]),
        "by_envelope": compute_class_metrics(expected, _classify_by_envelope(model, positions, expected)),
        "confusion": pd.crosstab(labels[labels != ""], states[labels != ""]).to_dict("index"),
        "map": compute_map_metrics(positions, labels[is_evaluated]),
    }


def compute_class_metrics(expected: Texts, predicted: Texts) -> dict[str, Any]:
    """Return precision, recall and F1 of the labels `predicted` against `expected`, both (rows,).

    The result has the values for each expected class under `classes`, and their means weighted by row count.
    """
    classes = {}
    for name in pd.unique(expected):
        row_count, predicted_count = int((expected == name).sum()), int((predicted == name).sum())
        correct_count = int(((expected == name) & (predicted == name)).sum())
        classes[name] = {
            "precision": correct_count / max(predicted_count, 1),
            "recall": correct_count / row_count,
            "f1": 2 * correct_count / (row_count + predicted_count),
            "rows": row_count,
        }
    weighted = {
        metric: sum(metrics[metric] * metrics["rows"] for metrics in classes.values()) / len(expected)
        for metric in ("precision", "recall", "f1")
    }
    return weighted | {"classes": classes}


def _classify_by_envelope(model: Model, positions: Floats, expected: Texts) -> Texts:
    """Return the state whose envelope contains each of `positions`. In an overlap, an incorrect state is preferred."""
    state_map = model.maps[model.settings.map]
    predicted = np.full(len(positions), _OUTSIDE, dtype=object)
    for state, envelope in zip(model.class_states, state_map.envelopes, strict=True):
        predicted[envelope.contains(positions) & ((predicted == _OUTSIDE) | (predicted == expected))] = state
    predicted[state_map.unknown.contains(positions) & (predicted == _OUTSIDE)] = UNKNOWN
    return predicted


def _compute_detection_metrics(
    labels: Texts, flagged: Bools, run_starts: Bools, faulty: Bools, period: float | None
) -> dict[str, Any]:
    episodes = find_segments(labels, run_starts)
    detection = {}
    for fault in pd.unique(labels[faulty]):
        episode_flags = [flagged[span] for span in episodes if labels[span.start] == fault]
        delays = [int(flags.argmax()) for flags in episode_flags if flags.any()]
        delay = float(np.median(delays)) if delays else None
        detection[fault] = {
            "rate": _compute_rate(flagged[faulty & (labels == fault)]),
            "episodes": len(episode_flags),
            "episodes_missed": len(episode_flags) - len(delays),
            "delay_rows": delay,
            "delay_seconds": None if delay is None or period is None else delay * period,
        }
    return detection


def _compute_rate(flags: Bools) -> float | None:
    return float(flags.mean()) if len(flags) else None
