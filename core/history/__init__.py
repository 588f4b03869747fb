"""The `History` time-series table, with its alignment, selection, summary and size limits."""

from plantmap.core.history.alignment import (
    OUTAGE_PERIODS,
    PERIOD_RATIO_THRESHOLD,
    align_chunks_for_scoring,
    align_for_scoring,
    align_for_training,
    align_history,
    choose_period,
    format_period,
    forward_fill,
)
from plantmap.core.history.limits import MAX_BYTES, MAX_CELLS, MAX_ROWS, MAX_TAGS
from plantmap.core.history.questions import Question
from plantmap.core.history.selection import select_time_range
from plantmap.core.history.summary import describe_tags, summarise
from plantmap.core.history.table import History

__all__ = [
    "MAX_BYTES",
    "MAX_CELLS",
    "MAX_ROWS",
    "MAX_TAGS",
    "OUTAGE_PERIODS",
    "PERIOD_RATIO_THRESHOLD",
    "History",
    "Question",
    "align_chunks_for_scoring",
    "align_for_scoring",
    "align_for_training",
    "align_history",
    "choose_period",
    "describe_tags",
    "format_period",
    "forward_fill",
    "select_time_range",
    "summarise",
]
