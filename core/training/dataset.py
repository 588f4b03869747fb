"""The training set, assembled from any number of histories."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Bools, Floats, Ints, Texts
from plantmap.core.common.errors import InputError
from plantmap.core.history import History, align_for_scoring, align_for_training
from plantmap.core.history.columns import select_columns
from plantmap.core.history.segments import find_run_starts, select_run_starts, subsample_evenly
from plantmap.core.settings import Settings
from plantmap.core.states import (
    NO_DATA,
    NORMAL,
    SHIFTED,
    SHUT_DOWN,
    UNKNOWN,
    get_healthy_keys,
    normalize_label,
    require_time_order,
    resolve_labels,
)
from plantmap.core.training.calculation_setup import apply_calculations

MIN_NORMAL_ROWS = 30
MIN_ROWS_PER_LABEL = 10
MAX_LABELS = 100

# Limits stop improving long before a million rows, so a long history is sampled in blocks spread over all of it.
_MAX_NORMAL_CELLS = 5_000_000
_MAX_NORMAL_ROWS = 100_000
_MAX_ROWS_PER_FAULT = 2_000
_BLOCK_ROWS = 100


@dataclass(frozen=True, eq=False)
class TrainingSet:
    values: Floats
    tags: tuple[str, ...]
    starts: Bools
    labels: Ints  # an index into `modes` followed by `faults`
    modes: tuple[str, ...]  # the labels of healthy rows
    faults: tuple[str, ...]
    source_positions: Ints  # per row: which history, and which of its rows
    histories: list[History]
    period: float | None
    normal_rows_offered: int
    state_tags: tuple[str, ...]  # text-valued tags that expressions read

    @property
    def healthy(self) -> Bools:
        return self.labels < len(self.modes)

    def describe_position(self, row: int) -> str:
        """Return the timestamp or row number of `row` in its source, for the report."""
        source, number = self.source_positions[row]
        history = self.histories[source]
        position = f"row {number + 1}" if history.times is None else f"{history.times[number]:%Y-%m-%d %H:%M:%S}"
        return position if len(self.histories) == 1 else f"{position} of {history.name}"


def build_training_set(histories: list[History], settings: Settings) -> TrainingSet:
    """Align `histories` to one period, resolve their labels under `settings`, and subsample long ones."""
    histories = [align_for_training(history) for history in histories if len(history)]
    if not histories:
        raise InputError("There are no rows to train on.")
    periods = [period for history in histories if (period := history.period)]
    period = max(periods, default=None)
    if period and min(periods) < period / 2:
        histories = [align_for_scoring(history, period) for history in histories]
    elif periods:
        period = float(np.median(periods))
    histories, state_tags = apply_calculations(histories, settings, period)
    tags = tuple(dict.fromkeys(tag for history in histories for tag in history.tags))
    if not tags:
        raise InputError(f"There are no numeric tags in {histories[0].name}.")

    spellings = {normalize_label(mode): mode for mode in settings.modes}
    codes, names = pd.factorize(
        np.concatenate([_resolve_training_labels(each, settings, spellings) for each in histories])
    )
    counts = Counter(dict(zip(names, np.bincount(codes).tolist(), strict=True)))
    modes, faults = _validate_labels(counts, settings)
    for history in histories:
        require_time_order(history)

    max_normal_rows = max(min(_MAX_NORMAL_ROWS, _MAX_NORMAL_CELLS // len(tags)), 4 * len(tags))
    labels = np.full(len(codes), -1)
    for number, name in enumerate(modes + faults):
        max_count = _MAX_ROWS_PER_FAULT if name in faults else max_normal_rows // len(modes)
        labels[subsample_evenly(np.flatnonzero(codes == list(names).index(name)), max_count, _BLOCK_ROWS)] = number
    selected = np.flatnonzero(labels >= 0)

    offsets = np.cumsum([0, *map(len, histories)])
    sources = np.searchsorted(offsets, selected, side="right") - 1
    positions = np.column_stack([sources, selected - offsets[sources]])
    values = np.concatenate(
        [select_columns(each[positions[sources == index, 1]], tags) for index, each in enumerate(histories)]
    )
    starts = select_run_starts(np.concatenate([find_run_starts(history, period) for history in histories]), selected)
    offered = sum(counts[mode] for mode in modes)
    return TrainingSet(
        values, tags, starts, labels[selected], modes, faults, positions, histories, period, offered, state_tags
    )


def _resolve_training_labels(history: History, settings: Settings, spellings: dict[str, str]) -> Texts:
    labels = resolve_labels(history, settings, spellings)
    for column, states in history.states.items() if settings.normal and history.labels is None else ():
        if normalize_label(settings.normal) in map(normalize_label, pd.unique(states)):
            raise InputError(
                f"'{settings.normal}' stands in the column {column}. If that is the label, add --label {column}."
            )
    if (rule := settings.shutdown) is not None:
        if rule.tag not in history.tags:
            raise InputError(f"The shutdown rule needs the tag {rule.tag}, which {history.name} does not have.")
        labels[rule.is_shut_down(history.values[:, history.tags.index(rule.tag)])] = ""
    return labels


def _validate_labels(counts: Counter[str], settings: Settings) -> tuple[tuple[str, ...], tuple[str, ...]]:
    reserved = {normalize_label(name) for name in ("", UNKNOWN, SHIFTED, NO_DATA, SHUT_DOWN)}
    names = [name for name in counts if normalize_label(name) not in reserved]
    modes = tuple(name for name in names if normalize_label(name) in get_healthy_keys(settings))
    faults = tuple(name for name in names if name not in modes)
    if len(names) > MAX_LABELS:
        raise InputError(
            f"There are {len(names)} different labels, and the limit is {MAX_LABELS}. Is it a label column?"
        )
    if names and not modes:
        raise InputError(
            f"No row is labelled '{settings.normal or NORMAL}'; the labels are {', '.join(names[:8])}. "
            "Name the healthy one with --normal."
        )
    if (healthy := sum(counts[mode] for mode in modes)) < MIN_NORMAL_ROWS:
        raise InputError(
            f"Too few rows: training needs at least {MIN_NORMAL_ROWS} normal rows, and there are {healthy}."
        )
    for name in (*modes, *faults):
        if counts[name] < MIN_ROWS_PER_LABEL:
            raise InputError(
                f"The label '{name}' has only {counts[name]} rows, and a state needs at least {MIN_ROWS_PER_LABEL}. "
                "Label more rows, or leave these out."
            )
    return modes, faults
