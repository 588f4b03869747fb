"""Limit rules such as `TI-101 over 120 for 30 min`, and changes of the tags that were constant in training."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.common.errors import InputError
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Serializable, Shape
from plantmap.core.preprocessing.calculated_tags import TagCalculator
from plantmap.core.preprocessing.expressions import Expression

_DURATION = re.compile(r"\s+for\s+(\d+(?:\.\d+)?)\s*([a-z]+)\s*$")
_SECONDS_BY_UNIT = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_CONSTANT_TOLERANCE = 1e-6  # relative; a source may send in single precision what the history has in double


class LimitRule(NamedTuple):
    condition: Expression
    duration: float  # from the first row that meets the condition, in seconds or rows
    counts_rows: bool


def parse_limit_rule(text: str, tags: Collection[str], period: float | None) -> LimitRule:
    """Parse `text`: a condition on `tags`, optionally followed by `for` and a duration. `period` is the model's."""
    if not (match := _DURATION.search(text)):
        return LimitRule(Expression(text, tags), 0, counts_rows=True)
    condition, amount, unit = Expression(text[: match.start()], tags), float(match[1]), match[2]
    if unit in ("row", "rows"):
        return LimitRule(condition, amount - 1, counts_rows=True)
    if unit not in _SECONDS_BY_UNIT:
        raise InputError(f"The duration in {text!r} must be in s, min, h, d or rows, got {unit!r}.")
    if period is None:
        raise InputError(f"The history has no times, so the duration in {text!r} must be in rows.")
    return LimitRule(condition, amount * _SECONDS_BY_UNIT[unit], counts_rows=False)


@dataclass(eq=False)
class LimitState(Serializable, kind="LimitState"):
    durations: Annotated[Floats, Shape("limit_rules")]  # for which each condition has held; NaN while it does not
    is_changed: Annotated[Bools, Shape("constant_tags")]  # by each tag's latest reading
    last_seconds: float | None = None  # the latest row's time


class LimitChecker:
    def __init__(
        self, rules: Mapping[str, LimitRule], constants: Mapping[str, float], calculator: TagCalculator, period: float
    ) -> None:
        self.rules, self.constants, self._calculator, self._period = rules, constants, calculator, period

    def create_state(self) -> LimitState:
        return LimitState(np.full(len(self.rules), np.nan), np.zeros(len(self.constants), dtype=bool))

    def find_violations(self, values: Floats, seconds: Floats | None, starts: Bools, state: LimitState) -> Bools:
        """Return which rules each row of `values` (rows, tags) violates, shape (rows, rules), and update `state`.

        `seconds` are the rows' times, without which they are one period apart. `starts` marks the start of each run.
        """
        steps = np.full(len(values), self._period)
        if seconds is not None:
            steps = np.diff(seconds, prepend=seconds[0] if state.last_seconds is None else state.last_seconds)
            state.last_seconds = float(seconds[-1])
        violations = np.empty((len(values), len(self.rules)), dtype=bool)
        for index, rule in enumerate(self.rules.values()):
            condition = self._calculator.evaluate(rule.condition, values)
            rule_steps = np.ones(len(values)) if rule.counts_rows else steps
            violations[:, index], state.durations[index] = _apply_duration(
                condition, rule_steps, starts, float(rule.duration), state.durations[index]
            )
        return violations

    def find_changes(self, values: Floats, state: LimitState) -> Bools:
        """Return the mask (rows, constant tags) of those that differ from their trained value, and update `state`.

        A missing value neither starts nor ends a change.
        """
        changes = np.empty((len(values), len(self.constants)), dtype=bool)
        for index, (tag, constant) in enumerate(self.constants.items()):
            distance = np.abs(self._calculator.read_column(values, tag) - constant)
            is_read = ~np.isnan(distance)
            results = np.append(state.is_changed[index], distance[is_read] > _CONSTANT_TOLERANCE * abs(constant))
            changes[:, index], state.is_changed[index] = results[is_read.cumsum()], results[-1]
        return changes


@compile_kernel
def _apply_duration(
    condition: Floats, steps: Floats, starts: Bools, required: float, duration: float
) -> tuple[Bools, float]:
    """Return the rows on which `condition` has held for `required`, and the final `duration`.

    A missing condition or a gap neither ends a violation nor counts towards one.
    """
    assert len(condition) == len(steps) == len(starts)
    is_violated = np.empty(len(condition), dtype=np.bool_)
    for row in range(len(condition)):
        if condition[row] == 0 or (starts[row] and not duration >= required):
            duration = np.nan
        if abs(condition[row]) > 0:
            duration = 0.0 if np.isnan(duration) else duration + max(steps[row], 0.0) + 1e-9
        is_violated[row] = duration >= required
    return is_violated, duration
