"""The built-in states, and the mapping from labels to states."""

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Texts
from plantmap.core.common.errors import InputError
from plantmap.core.history.table import History
from plantmap.core.settings import Settings

NORMAL = "normal"
UNKNOWN = "unknown"
SHIFTED = "shifted"
NO_DATA = "no data"
SHUT_DOWN = "shut down"

UNKNOWN_CLASS = -1  # the class index of a row in the state `unknown`

_SHUFFLED_CHANGE_RATIO = 0.7  # fraction of the label changes expected in a random order


def normalize_label(label: object) -> str:
    """Return the comparison key of `label`, which ignores letter case and whitespace."""
    return "".join(str(label).casefold().split())


def get_healthy_keys(settings: Settings) -> set[str]:
    """Return the normalized labels that mean healthy operation under `settings`."""
    names = (NORMAL, "正常", "0") if settings.normal is None else (settings.normal, NORMAL)
    return {normalize_label(name) for name in (*names, *settings.modes)}


def require_time_order(history: History) -> None:
    """Raise `InputError` if `history` has no timestamps and its labels indicate shuffled rows."""
    if history.labels is not None and history.seconds is None:
        codes = pd.factorize(history.labels)[0]
        expected_changes = len(codes) - (np.bincount(codes) ** 2).sum() / max(len(codes), 1)
        if (changes := np.count_nonzero(np.diff(codes))) > max(_SHUFFLED_CHANGE_RATIO * expected_changes, 30):
            raise InputError(
                f"The {len(codes):,} rows of {history.name} seem shuffled: their label changes {changes:,} times. "
                "Each row is scored against the preceding rows, so keep them in time order."
            )


def resolve_labels(history: History, settings: Settings, spellings: dict[str, str]) -> Texts:
    """Return the label of each row of `history`, or "" for an unlabelled row.

    `spellings` maps normalized labels to their first spelling, and is extended in place. If no row has the normal label
    of `settings`, unlabelled rows are normal, because only the faults were labelled.
    """
    normal = settings.normal or NORMAL
    if history.labels is None:
        return np.full(len(history), normal, dtype=object)
    codes, labels = pd.factorize(history.labels)
    normal_keys = get_healthy_keys(settings) - {normalize_label(mode) for mode in settings.modes}
    keys = [normalize_label(label) for label in labels]
    names = [
        normal if key in normal_keys else spellings.setdefault(key, str(label))
        for key, label in zip(keys, labels, strict=True)
    ]
    blank = "" if normal in names else normal
    return np.array([name if key else blank for key, name in zip(keys, names, strict=True)], dtype=object)[codes]
