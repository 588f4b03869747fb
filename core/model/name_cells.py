"""The cells of score columns that list names."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from plantmap.core.common.arrays import Bools, Ints, Texts
from plantmap.core.history.columns import join_tag_names

_BLANK = np.array([""], dtype=object)


def create_blank_cells(row_count: int) -> Texts:
    """Return `row_count` empty strings."""
    return _BLANK.repeat(row_count)


def format_names(names: Iterable[str], is_listed: Bools) -> Texts:
    """Join the `names` that each row of `is_listed` marks."""
    if not np.count_nonzero(is_listed):
        return create_blank_cells(len(is_listed))
    return format_tags(np.array([join_tag_names(["", name]) for name in names], dtype=object), is_listed)


def format_tags(tag_cells: Texts, is_listed: Bools) -> Texts:
    """Join the `tag_cells` that each row of `is_listed` marks."""
    changes = np.concatenate(([True], (is_listed[1:] != is_listed[:-1]).any(axis=1)))
    distinct, segments = is_listed[changes], changes.cumsum() - 1  # consecutive equal rows are joined once
    rows, tags = np.divmod(np.flatnonzero(distinct), distinct.shape[1])  # several times faster than `nonzero` in 2D
    cells, edges = tag_cells.take(tags).tolist(), np.searchsorted(rows, np.arange(len(distinct) + 1)).tolist()
    return np.array(["".join(cells[start:end])[1:] for start, end in pairwise(edges)], object).take(segments)


def format_rankings(tag_cells: Texts, rankings: Ints) -> Texts:
    """Join the `tag_cells` at the indices in each row of `rankings`."""
    return np.array(["".join(cells)[1:] for cells in tag_cells.take(rankings).tolist()], object)
