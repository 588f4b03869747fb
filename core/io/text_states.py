"""Numeric codes for text states such as `Running`, so that they can be stored and aligned like any other value."""

import zlib
from dataclasses import replace

import numpy as np
import pandas as pd

from plantmap.core.common.arrays import Bools, Floats, Texts
from plantmap.core.history import History
from plantmap.core.io.parsing.vocabulary import is_status

# A code is exact in a float, and so large that everything except an expression treats it as a missing value.
MIN_STATE_CODE = float(2**52)


def encode_state(text: str) -> float:
    """Return the code of the state `text`, ignoring letter case and outer spaces. NaN for blank or status text."""
    key = text.strip().casefold()
    return MIN_STATE_CODE + zlib.crc32(key.encode(errors="replace")) if key and not is_status(key) else np.nan


def is_state_code(values: Floats) -> Bools:
    """Return the mask of `values` that are codes of text states."""
    return (values >= MIN_STATE_CODE) & (values < MIN_STATE_CODE + 2**32)


def encode_state_columns(history: History) -> History:
    """Return `history` with a column of codes for each of its text-valued tags."""
    if not history.states:
        return history
    codes = np.column_stack([encode_states(texts) for texts in history.states.values()])
    is_status_text = np.isnan(codes) & (np.column_stack(list(history.states.values())) != "")
    bad = np.zeros(history.values.shape, dtype=bool) if history.bad is None else history.bad
    values, tags = np.hstack([history.values, codes]), (*history.tags, *history.states)
    return replace(history, values=values, tags=tags, states={}, bad=np.hstack([bad, is_status_text]))


def encode_states(texts: Texts) -> Floats:
    """Return `encode_state` of each of `texts`, shape (rows,)."""
    indices, distinct_texts = pd.factorize(texts)
    return np.array([encode_state(text) for text in distinct_texts])[indices]
