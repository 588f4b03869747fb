"""Combining several files into one history for viewing and labelling."""

from collections import Counter
from dataclasses import replace

import numpy as np

from plantmap.core.common.errors import InputError
from plantmap.core.history import History
from plantmap.core.history.columns import select_columns
from plantmap.core.history.limits import check_shape
from plantmap.core.io.reader import read_histories


def combine_histories(histories: list[History], name: str) -> History:
    """Combine `histories` into one history called `name`.

    Histories with different tags are joined by time. Successive periods are concatenated, each as a separate run.
    """
    parts = read_histories(histories)
    if len(parts) == 1:
        return replace(parts[0], name=name)
    time_formats = {(part.elapsed is None, part.times is None or str(part.times.tz)) for part in parts}
    if len(time_formats) > 1:
        raise InputError("These files do not tell time in the same way: some in UTC, some in local time or not at all.")
    if parts[0].times is not None:
        parts.sort(key=lambda part: np.asarray(part.microseconds)[0])
    tags = tuple(dict.fromkeys(tag for part in parts for tag in part.tags))
    check_shape(sum(map(len, parts)), len(tags))
    runs = [np.zeros(len(part), np.int64) if part.runs is None else part.runs for part in parts]
    run_starts = np.concatenate([np.diff(run, prepend=run[0] - 1) != 0 for run in runs])
    labels = [np.full(len(part), "", object) if part.labels is None else part.labels for part in parts]
    first, *rest = parts
    on_change = any(part.on_change for part in parts)
    return History(
        np.concatenate([select_columns(part, tags) for part in parts]),
        tags,
        times=None if first.times is None else first.times.append([part.times for part in rest]),
        elapsed=None if first.elapsed is None else np.concatenate([np.asarray(part.elapsed) for part in parts]),
        labels=np.concatenate(labels) if any(part.labels is not None for part in parts) else None,
        runs=np.cumsum(run_starts) - 1,
        units={tag: unit for part in parts for tag, unit in part.units.items()},
        descriptions={tag: text for part in parts for tag, text in part.descriptions.items()},
        states={
            tag: np.concatenate([part.states.get(tag, np.full(len(part), "", object)) for part in parts])
            for tag in dict.fromkeys(tag for part in parts for tag in part.states)
        },
        name=name,
        on_change=on_change,
        bad=np.concatenate([select_columns(_build_bad_value_mask(part), tags) != 0 for part in parts])
        if on_change
        else None,
        status_counts=dict(sum((Counter(part.status_counts) for part in parts), Counter())),
        notes=(f"Laid end to end, each as a run of its own: {', '.join(part.name for part in parts)}.",),
    )


def _build_bad_value_mask(history: History) -> History:
    """Return a copy of `history` whose values are 1 where forward filling must stop, and 0 elsewhere."""
    bad = history.bad if history.on_change else np.isnan(history.values)
    return replace(history, values=np.zeros(history.values.shape) if bad is None else bad.astype(float))
