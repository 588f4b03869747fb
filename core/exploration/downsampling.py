"""Downsampling for display that preserves extremes, and conversions between masks and spans.

A span is a pair of row indices: start (inclusive) and stop (exclusive).
"""

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints


def find_bucket_extremes(values: Floats, bucket_count: int) -> tuple[Ints, Floats]:
    """Return the row indices and values of the minimum and maximum in each of `bucket_count` buckets of `values`.

    The results are in row order. A bucket without a value gives NaN, which preserves gaps.
    """
    if len(values) <= 2 * bucket_count:
        return np.arange(len(values)), np.asarray(values)
    bucket_size = -(-len(values) // bucket_count)
    row_indices = []
    for start in range(0, len(values), bucket_size):
        bucket = values[start : start + bucket_size]
        min_index, max_index = bucket.argmin(), bucket.argmax()
        if np.isnan(bucket[min_index]):
            min_index, max_index = (
                (bucket == np.fmin.reduce(bucket)).argmax(),
                (bucket == np.fmax.reduce(bucket)).argmax(),
            )
        row_indices += [start + min(min_index, max_index), start + max(min_index, max_index)]
    return np.array(row_indices), values[row_indices]


def mask_to_spans(mask: np.ndarray) -> Ints:
    """Return the spans (spans, 2) of consecutive true values in `mask` (rows,)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def build_span_mask(spans: Ints | list[list[int]], row_count: int) -> Bools:
    """Return a mask of length `row_count` that is true within `spans`."""
    mask = np.zeros(row_count, dtype=bool)
    for start, stop in spans:
        mask[start:stop] = True
    return mask


def merge_spans(spans: Ints, max_gap: float) -> Ints:
    """Merge those of the sorted `spans` (spans, 2) that are at most `max_gap` rows apart."""
    is_separate = spans[1:, 0] - spans[:-1, 1] > max_gap
    return (
        np.column_stack([spans[np.r_[True, is_separate], 0], spans[np.r_[is_separate, True], 1]])
        if len(spans)
        else spans
    )
