"""Arithmetic and logical expressions over tags. simpleeval interprets the syntax tree, so no code can run."""

import ast
import re
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any

import numpy as np
from simpleeval import InvalidExpression, SimpleEval

from plantmap.core.common.arrays import Floats
from plantmap.core.common.errors import InputError
from plantmap.core.io.text_states import encode_state

MAX_EXPRESSION_LENGTH = 500

_WORD_OPERATORS = {"over": ">", "above": ">", "under": "<", "below": "<"}


def _propagate_missing(predicate: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda left, right: np.where(np.isnan(left) | np.isnan(right), np.nan, predicate(left, right))


def _restrict_to_one_argument(function: np.ufunc) -> Callable[[Any], Any]:
    """A ufunc would write its result into a second argument."""
    return lambda value: function(value)


def _apply_or(left: Any, right: Any) -> Any:
    """Three-valued logic: one true operand decides, even if the other is missing."""
    return np.where((np.abs(left) > 0) | (np.abs(right) > 0), 1.0, left + right)


def _apply_not(value: Any) -> Any:
    return 1 - np.abs(np.sign(value))


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.float_power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: _apply_not,
    ast.Eq: _propagate_missing(np.equal),
    ast.NotEq: _propagate_missing(np.not_equal),
    ast.Gt: _propagate_missing(np.greater),
    ast.GtE: _propagate_missing(np.greater_equal),
    ast.Lt: _propagate_missing(np.less),
    ast.LtE: _propagate_missing(np.less_equal),
    ast.Or: _apply_or,
    ast.And: lambda left, right: _apply_not(_apply_or(_apply_not(left), _apply_not(right))),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _restrict_to_one_argument(getattr(np, name)) for name in ("abs", "sqrt", "log", "exp")},
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
    "mean": lambda *values: reduce(np.add, values) / len(values),
}
_NODE_TYPES = (ast.Name, ast.Load, ast.Constant, ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.Compare, ast.Call, *_OPERATORS)


class Expression:
    """A parsed expression. A comparison gives 1 or 0, and a missing operand gives NaN."""

    def __init__(self, text: str, known_tags: Collection[str]) -> None:
        """Parse `text`, in which each of `known_tags` is written as it is, or in backticks. Raise InputError."""
        if len(text) > MAX_EXPRESSION_LENGTH:
            raise InputError(f"An expression may have {MAX_EXPRESSION_LENGTH} characters, got {len(text):,}.")
        self._text, self._known_tags = text, known_tags
        self._tags_by_identifier: dict[str, str] = {}
        names = sorted((tag for tag in known_tags if tag in text and not tag.isdigit()), key=len, reverse=True)
        words = "|".join(map(re.escape, [*names, *_WORD_OPERATORS]))
        source = re.sub(rf"""`[^`]*`|"[^"]*"|'[^']*'|(?<![\w.])(?:{words})(?!\w)""", self._translate_token, text)
        try:
            self._tree = ast.parse(source.strip(), mode="eval").body
            for node in ast.walk(self._tree):
                self._validate_node(node)
            self.evaluate(dict.fromkeys(self.tags, np.ones(1)), 1)
        except (SyntaxError, InvalidExpression, TypeError, OverflowError, RecursionError) as error:
            raise InputError(f"{text!r} is not a valid expression.") from error

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._tags_by_identifier.values()))

    def evaluate(self, columns: Mapping[str, Floats], row_count: int) -> Floats:
        """Return the value, shape (`row_count`,), for the `columns` of `tags`. Infinite results become NaN."""
        names = {identifier: columns[tag] for identifier, tag in self._tags_by_identifier.items()}
        evaluator = SimpleEval(_OPERATORS, _FUNCTIONS, names)
        evaluator.nodes[ast.Constant] = lambda node: np.float64(node.value)
        evaluator.nodes[ast.BoolOp] = lambda node: reduce(
            _OPERATORS[type(node.op)], (evaluator.eval(self._text, value) for value in node.values)
        )
        with np.errstate(all="ignore"):
            result = evaluator.eval(self._text, self._tree) + np.zeros(row_count)
        return np.where(np.isfinite(result), result, np.nan)

    def _translate_token(self, match: re.Match[str]) -> str:
        token = match[0]
        if token[0] in "\"'":
            if np.isnan(code := encode_state(token[1:-1])):
                raise InputError(f"{token} in {self._text!r} is read as a missing value, so it is never a state.")
            return f"{code:.0f}"
        if (tag := token.strip("`")) in self._known_tags:
            identifier = f"_tag{len(self._tags_by_identifier)}"
            self._tags_by_identifier[identifier] = tag
            return f" {identifier} "
        if token in _WORD_OPERATORS:
            return _WORD_OPERATORS[token]
        raise InputError(f"{self._text!r} names {tag!r}, which is not a tag.")

    def _validate_node(self, node: ast.AST) -> None:
        match node:
            case ast.Name(id=name) if name not in self._tags_by_identifier and name not in _FUNCTIONS:
                raise InputError(f"{self._text!r} names {name!r}, which is not a tag. A text state needs quotes.")
            case ast.Compare(ops=[_, _, *_]):
                raise InputError(f"{self._text!r} chains comparisons. Join them with `and`.")
            case ast.Constant(value=value) if not isinstance(value, int | float):
                raise SyntaxError(value)
        if not isinstance(node, _NODE_TYPES):
            raise SyntaxError(type(node).__name__)
