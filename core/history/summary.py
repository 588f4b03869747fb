"""Summary statistics of a history."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Floats, Texts
from plantmap.core.history.table import History

_MIN_FROZEN_ROWS = 20


def summarise(history: History) -> dict[str, Any]:
    """Return the summary of `history` that `plantmap inspect --json` prints."""
    times = history.times if len(history) else None
    is_present = ~np.isnan(history.values)
    with np.errstate(over="ignore", invalid="ignore"):
        sums = history.values.sum(axis=0, where=is_present).tolist()
    first_values = history.values[0 if times is None else times.argmin()].tolist() if len(history) else []
    return {
        "rows": len(history),
        "tags": list(history.tags),
        "units": history.units or None,
        "first_timestamp": None if times is None else _format_timestamp(times.min()),
        "last_timestamp": None if times is None else _format_timestamp(times.max()),
        "missing_cells": int(is_present.size - np.count_nonzero(is_present)),
        "sums": {tag: total if np.isfinite(total) else None for tag, total in zip(history.tags, sums, strict=True)},
        "first_values": [None if np.isnan(value) else value for value in first_values],
        "label_counts": None if history.labels is None else _count_texts(history.labels),
        "status_counts": history.status_counts,
        "state_counts": {tag: _count_texts(states) for tag, states in history.states.items()},
        "runs": 1 if history.runs is None else len(np.unique(history.runs)),
        "period": history.period,
        "on_change": history.on_change,
        "notes": list(history.notes),
    }


def describe_tags(history: History) -> pd.DataFrame:
    """Return a row per tag of `history`: unit, range, missing fraction, and frozen, constant and duplicate flags."""
    records = []
    tag_by_hash: dict[tuple[int, int], str] = {}
    for index, tag in enumerate(history.tags):
        column = history.values[:, index] + 0.0  # Normalizes -0.0, which would hash differently.
        is_missing = np.isnan(column)
        present = column[~is_missing]
        minimum, mean, maximum = (present.min(), present.mean(), present.max()) if len(present) else (np.nan,) * 3
        content_hash = (hash(present.tobytes()), hash(is_missing.tobytes()))
        original_tag = tag_by_hash.setdefault(content_hash, tag) if minimum < maximum else tag
        if history.on_change and len(present):  # An absent cell repeats the previous value, so it is not missing.
            is_missing = np.zeros(len(column), bool) if history.bad is None else history.bad[:, index]
        records.append(
            {
                "tag": tag,
                "description": history.descriptions.get(tag, ""),
                "unit": history.units.get(tag, ""),
                "min": minimum,
                "mean": mean,
                "max": maximum,
                "missing": is_missing.mean() if len(column) else 1.0,
                "frozen": _has_frozen_segment(present),
                "constant": bool(minimum == maximum),
                "duplicate_of": "" if original_tag == tag else original_tag,
            }
        )
    return pd.DataFrame(records)


def _has_frozen_segment(values: Floats) -> bool:
    """Return whether the longest constant segment is at least 10 times the 90th percentile of segment lengths."""
    lengths = np.diff(np.flatnonzero(np.r_[True, values[1:] != values[:-1], True]))
    if len(lengths) < 10 or (max_length := lengths.max()) < _MIN_FROZEN_ROWS:
        return False
    return bool(max_length >= 10 * np.quantile(lengths, 0.9, method="lower"))


def _format_timestamp(timestamp: pd.Timestamp) -> str:
    return timestamp.isoformat().replace("+00:00", "Z")


def _count_texts(texts: Texts) -> dict[str, int]:
    return {text: count for text, count in Counter(texts.tolist()).items() if text}
