"""Matches a history's columns to a model's tags."""

from collections.abc import Collection, Iterable

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.common.errors import InputError
from plantmap.core.history.table import History


def select_columns(history: History, tags: tuple[str, ...]) -> Floats:
    """Return the values of `tags` in that order, shape (rows, len(tags)); NaN for a tag that `history` lacks."""
    if history.tags == tags:
        return history.values
    column_by_tag = {tag: column for column, tag in enumerate(history.tags)}
    columns = np.array([column_by_tag.get(tag, -1) for tag in tags])
    values = history.values.take(columns, axis=1) if history.tags else np.empty((len(history), len(tags)))
    values[:, columns < 0] = np.nan
    return values


def join_tag_names(tags: Iterable[str]) -> str:
    """Join `tags` with `|` for a score column. A `|` inside a name becomes `¦`, so that the cell can be split."""
    return "|".join([tag.replace("|", "¦") for tag in tags])


def require_tags(history: History, tags: Collection[str]) -> None:
    """Raise `InputError` if `history` lacks more than half of `tags`, which indicates a file of another unit."""
    present_tags = set(history.tags)
    missing_tags = [tag for tag in tags if tag not in present_tags]
    if 2 * len(missing_tags) > len(tags):
        suffix = f" and {len(missing_tags) - 5} more" if len(missing_tags) > 5 else ""
        raise InputError(
            f"{len(missing_tags)} of the model's {len(tags)} tags are missing from {history.name}: "
            f"{', '.join(missing_tags[:5])}{suffix}. Is it a file of another unit?"
        )
