"""The class of each row of a history, from its own labels and an engineer's label intervals."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Bools, Floats, Ints, Texts
from plantmap.core.common.errors import InputError
from plantmap.core.history import History, forward_fill
from plantmap.core.settings import Settings, ShutdownRule
from plantmap.core.states import NO_DATA, NORMAL, SHUT_DOWN, UNKNOWN, get_healthy_keys, normalize_label

MODE, FAULT, EXCLUDED, UNMARKED = "mode", "fault", "excluded", "unmarked"
MAX_NAME_LENGTH = 60
_RESERVED_KEYS = {normalize_label(name) for name in (UNKNOWN, NO_DATA, SHUT_DOWN)}


@dataclass(frozen=True)
class LabelInterval:
    """A label that an engineer assigned to ranges of rows."""

    kind: str  # NORMAL, MODE, FAULT or EXCLUDED
    name: str  # of a mode or a fault
    spans: list[list[int]]  # start and exclusive stop row indices


@dataclass(frozen=True, eq=False)
class Labelling:
    """The class of every row of a history."""

    codes: Ints  # per row, an index into `classes`
    classes: list[tuple[str, str]]  # kind and name

    def count_rows(self) -> dict[tuple[str, str], int]:
        """Return the row count of each (kind, name) class that has rows."""
        row_counts = np.bincount(self.codes, minlength=len(self.classes)).tolist()
        return {entry: count for entry, count in zip(self.classes, row_counts, strict=True) if count}

    def get_row_mask(self, *kinds: str) -> Bools:
        """Return a mask of the rows whose class has one of `kinds`."""
        return np.array([kind in kinds for kind, _ in self.classes])[self.codes]

    def to_labels(self) -> Texts:
        """Return the training label of each row. Rows to exclude are `unknown`, which training ignores."""
        names = [name if kind in (NORMAL, MODE, FAULT) else UNKNOWN for kind, name in self.classes]
        return np.array(names, dtype=object)[self.codes]


def normalize_state_name(text: str | None) -> str:
    """Validate `text` as the name of a fault or an operating mode, and return it with normalized whitespace."""
    name = " ".join((text or "").split())
    if not name or len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(f"Give it a name of 1 to {MAX_NAME_LENGTH} characters.")
    if normalize_label(name) in _RESERVED_KEYS | get_healthy_keys(Settings()):
        raise InputError(f"“{name}” already has a meaning in Plantmap. Choose another name.")
    return name


def get_held_column(history: History, tag_index: int) -> Floats:
    """Return column `tag_index` of `history`, shape (rows,), forward-filled if it was recorded on change."""
    if not history.on_change:
        return history.values[:, tag_index]
    bad = None if history.bad is None else history.bad[:, tag_index : tag_index + 1]
    return forward_fill(history.values[:, tag_index : tag_index + 1], bad)[:, 0]


def label_rows(
    history: History,
    intervals: Iterable[LabelInterval],
    mode_labels: Collection[str] = (),
    rule: ShutdownRule | None = None,
) -> Labelling:
    """Apply `intervals` in order over the labels of `history`; later intervals override earlier ones.

    Unlabelled rows are normal unless some row is explicitly normal. `mode_labels` are the history's own labels that are
    operating modes. Rows that match the shutdown `rule` are shut down.
    """
    classes = [(UNMARKED, UNMARKED), (NORMAL, NORMAL)]

    def get_or_add_class(kind: str, name: str) -> int:
        requested_key = (kind, normalize_label(name or kind))
        for class_index, (known_kind, known_name) in enumerate(classes):
            if (known_kind, normalize_label(known_name)) == requested_key:
                return class_index
        classes.append((kind, name or kind))
        return len(classes) - 1

    codes = np.zeros(len(history), dtype=np.int64)
    if history.labels is not None:
        label_codes, names = pd.factorize(history.labels)
        classes += dict.fromkeys(
            entry for name in names if (entry := _classify_label(name, mode_labels)) not in classes[:2]
        )
        class_indices = {entry: class_index for class_index, entry in enumerate(classes)}
        codes = np.array([class_indices[_classify_label(name, mode_labels)] for name in names], dtype=np.int64)[
            label_codes
        ]
    for interval in intervals:
        class_index = get_or_add_class(interval.kind, interval.name)
        for start, stop in interval.spans:
            codes[start:stop] = class_index
    if not (codes == 1).any():
        codes[codes == 0] = 1
    if rule and rule.tag in history.tags:
        codes[rule.is_shut_down(get_held_column(history, history.tags.index(rule.tag)))] = get_or_add_class(
            SHUT_DOWN, ""
        )
    return Labelling(codes, classes)


def _classify_label(label: str, mode_labels: Collection[str]) -> tuple[str, str]:
    if not (key := normalize_label(label)):
        return UNMARKED, UNMARKED
    if key in _RESERVED_KEYS:
        return EXCLUDED, EXCLUDED
    if key in get_healthy_keys(Settings()):
        return NORMAL, NORMAL
    return (MODE if label in mode_labels else FAULT), label
