"""Calculated tags, and the text-state tags that expressions read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.history import History
from plantmap.core.history.columns import select_columns
from plantmap.core.io.text_states import encode_state_columns
from plantmap.core.preprocessing.expressions import Expression
from plantmap.core.preprocessing.sensor_health import SensorHealth


def parse_calculated_tags(definitions: Mapping[str, str], source_tags: Sequence[str]) -> dict[str, Expression]:
    """Parse `definitions`, by name. Each may read `source_tags` and the calculated tags before it."""
    expressions: dict[str, Expression] = {}
    for name, text in definitions.items():
        expressions[name] = Expression(text, {*source_tags, *expressions})
    return expressions


def select_encoded_columns(history: History, tags: tuple[str, ...], state_tags: Collection[str]) -> Floats:
    """Return a new array (rows, tags) of the values of `history`, with the text of `state_tags` as codes."""
    states = {tag: history.states[tag] for tag in state_tags if tag in history.states}
    return np.array(select_columns(encode_state_columns(replace(history, states=states)), tags))


class TagCalculator:
    """Evaluates expressions on arrays whose columns are `tags`: the source tags, then the calculated ones."""

    def __init__(
        self, tags: Sequence[str], definitions: Mapping[str, str], state_tags: Collection[str], health: SensorHealth
    ) -> None:
        self._columns = {tag: column for column, tag in enumerate(tags)}
        self._expressions = parse_calculated_tags(definitions, tags[: len(tags) - len(definitions)])
        self._raw_tags, self._health = {*state_tags, *definitions}, health

    def fill_columns(self, values: Floats) -> Floats:
        """Overwrite the calculated columns of `values` (rows, tags), and return it."""
        for name, expression in self._expressions.items():
            values[:, self._columns[name]] = self.evaluate(expression, values)
        return values

    def evaluate(self, expression: Expression, values: Floats) -> Floats:
        """Return `expression` for each row of `values` (rows, tags)."""
        return expression.evaluate({tag: self.read_column(values, tag) for tag in expression.tags}, len(values))

    def read_column(self, values: Floats, tag: str) -> Floats:
        """Return the column `tag` of `values` (rows, tags), with NaN for a historian's codes for no value."""
        column = self._columns[tag]
        return values[:, column] if tag in self._raw_tags else self._health.mask_invalid(values[:, column], column)


def add_calculated_tags(
    history: History, tags: tuple[str, ...], definitions: Mapping[str, str], state_tags: Collection[str]
) -> History:
    """Return the training `history` with the columns `tags`, of which `definitions` gives the last."""
    values = select_encoded_columns(history, tags, state_tags)
    TagCalculator(tags, definitions, state_tags, SensorHealth.fit(values)).fill_columns(values)
    return replace(history, values=values, tags=tags, bad=None)
