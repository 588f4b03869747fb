"""Distinguishes tags that are stored on change from tags with occasional missing values."""

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints


def get_stored_mask(values: Floats, bad: Bools | None) -> Bools:
    """Return True where `values` has a number or `bad` (same shape) flags a bad reading; other cells are absent."""
    return ~np.isnan(values) if bad is None else ~np.isnan(values) | bad


def count_stored(stored: Bools) -> Ints:
    """Count, per tag, the values in the (rows, tags) mask `stored` and those after an absent cell; shape (2, tags)."""
    return np.array([stored.sum(axis=0), (stored[1:] & ~stored[:-1]).sum(axis=0)])


def is_stored_on_change(counts: Ints, wide: bool) -> bool:
    """Return whether `counts`, from `count_stored`, indicate storage on change.

    A tag stored on change resumes repeatedly after absent cells; a dead tag or an outage resumes at most once.
    An empty cell of a `wide` table is usually a missing value, so the thresholds for that layout are higher.
    """
    value_counts, resume_counts = counts
    is_sparse = (resume_counts >= 2) & (resume_counts >= (0.4 if wide else 0.1) * value_counts)
    return bool(is_sparse.sum() >= max(2, (value_counts > 1).sum() / 3) if wide else is_sparse.any())
