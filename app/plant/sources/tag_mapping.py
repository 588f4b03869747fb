"""Matches a model's tags to a source's names, where all names are known in advance."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence


def match_names(
    tags: Sequence[str], names: Collection[str], chosen: Mapping[str, str], *, loosely: bool = False
) -> dict[str, str]:
    """Return the name for each of `tags` that has one: the `chosen` one, or else the only one of `names` that fits.

    With `loosely`, the last part of a path also fits, and then one that differs only in case and punctuation.
    """
    matched = {tag: chosen[tag] for tag in tags if chosen.get(tag)}
    key_functions: list[tuple[Callable[[str], str], Callable[[str], str]]] = [(str, str)]
    if loosely:
        key_functions += [(str, _get_last_part), (_normalize_name, lambda name: _normalize_name(_get_last_part(name)))]
    for get_tag_key, get_name_key in key_functions:
        used_names = set(matched.values())
        candidates = _group_by((name for name in names if name not in used_names), get_name_key)
        for key, group in _group_by((tag for tag in tags if tag not in matched), get_tag_key).items():
            if key and len(group) == len(candidates.get(key, ())) == 1:
                matched[group[0]] = candidates[key][0]
    return matched


def match_columns(tags: Sequence[str], names: Collection[str], chosen: Mapping[str, str]) -> dict[str, int]:
    """Return the index in `tags` for each of `names` that supplies a tag."""
    matched = match_names(tags, names, chosen)
    return {matched[tag]: column for column, tag in enumerate(tags) if matched.get(tag) in names}


def _group_by(texts: Iterable[str], get_key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for text in texts:
        groups[get_key(text)].append(text)
    return groups


def _get_last_part(name: str) -> str:
    return name.rpartition("/")[2]


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
