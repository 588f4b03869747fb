"""Adds the calculated tags, and the text-state tags that expressions read, to the training histories."""

import numpy as np

from plantmap.core.common.errors import InputError
from plantmap.core.history import History
from plantmap.core.history.columns import select_columns
from plantmap.core.io.text_states import is_state_code
from plantmap.core.model.limit_rules import parse_limit_rule
from plantmap.core.preprocessing.calculated_tags import add_calculated_tags, parse_calculated_tags
from plantmap.core.settings import Settings


def apply_calculations(
    histories: list[History], settings: Settings, period: float | None
) -> tuple[list[History], tuple[str, ...]]:
    """Validate the expressions in `settings`. Return the aligned `histories` with their columns, and the state tags."""
    definitions = settings.calculated_tags
    if not (definitions or settings.limit_rules):
        return histories, ()
    # Stored samples have an empty column for each calculated tag, and codes for text states.
    for history in histories:
        for tag in definitions.keys() & {*history.tags, *history.states}:
            if tag in history.states or np.isfinite(select_columns(history, (tag,))).any():
                raise InputError(f"The calculated tag {tag!r} has the name of a tag in {history.name}.")
    numeric_tags = dict.fromkeys(tag for history in histories for tag in history.tags if tag not in definitions)
    text_tags = dict.fromkeys(tag for history in histories for tag in history.states)
    source_tags = tuple(numeric_tags | text_tags)
    expressions = [*parse_calculated_tags(definitions, source_tags).values()] + [
        parse_limit_rule(text, {*source_tags, *definitions}, period).condition for text in settings.limit_rules.values()
    ]
    state_tags = tuple(
        tag
        for tag in dict.fromkeys(tag for expression in expressions for tag in expression.tags)
        if tag in text_tags or any(is_state_code(select_columns(history, (tag,))).any() for history in histories)
    )
    tags = (*(numeric_tags | dict.fromkeys(state_tags)), *definitions)
    return [add_calculated_tags(history, tags, definitions, state_tags) for history in histories], state_tags
