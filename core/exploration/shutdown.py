"""Proposes a shutdown rule for a history before it is trained on."""

from collections.abc import Collection

import numpy as np

from plantmap.core.exploration.labelling import get_held_column, label_rows
from plantmap.core.history import History
from plantmap.core.history.segments import subsample_evenly
from plantmap.core.settings import ShutdownRule
from plantmap.core.states import NORMAL
from plantmap.core.training.stops import propose_shutdown_rule

_MAX_ROWS, _MAX_CELLS, _BLOCK_ROWS = 20_000, 4_000_000, 500


def propose_history_rule(history: History, ignored_tags: Collection[str] = ()) -> tuple[ShutdownRule, float] | None:
    """Return a rule on a tag outside `ignored_tags` that marks the stops in `history`, and the fraction it marks."""
    columns = {tag: column for column, tag in enumerate(history.tags) if tag not in ignored_tags}
    rows = np.flatnonzero(label_rows(history, []).get_row_mask(NORMAL))
    if not columns or not len(rows):
        return None
    rows = subsample_evenly(rows, min(_MAX_ROWS, _MAX_CELLS // len(columns)), _BLOCK_ROWS)
    values = np.column_stack([get_held_column(history, column)[rows] for column in columns.values()])
    return propose_shutdown_rule(values, tuple(columns))
