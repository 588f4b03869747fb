"""Formatting of lists within a sentence."""

from collections.abc import Sequence


def format_list(names: Sequence[object], max_count: int = 3, last: str = "and") -> str:
    """Join `names` as "A, B and C", or past `max_count` as "A, B, C and 9 more". `last` is the conjunction."""
    items = [str(name) for name in names]
    if len(items) > max_count + 1:
        items[max_count:] = [f"{len(items) - max_count} more"]
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
