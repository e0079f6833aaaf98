"""An expression's tree, and its value on columns. `edcli.costs.parser` builds the tree."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from edcli.numerics.arrays import Array
from edcli.spelling import LevelRule, level_key, literal_key, loose_name

COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
FUNCTIONS_OF_ONE = {"abs": np.abs, "log": np.log, "exp": np.exp, "sqrt": np.sqrt}
FUNCTIONS_OF_MANY = {"min": np.minimum, "max": np.maximum}
LOGICAL_WORDS = ("and", "or", "not")
NON_FINITE_WORDS = ("nan", "inf", "infinity")
_ARITHMETIC = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "negate": np.negative,
    **FUNCTIONS_OF_ONE,
}
_IN_ANY_ORDER = ("+", "*", "==", "!=", "and", "or", *FUNCTIONS_OF_MANY)

# From a column's name to its cells, of shape (rows,). Texts come as the given rule keys them.
NumberSource = Callable[[str], Array]
TextSource = Callable[[str, LevelRule], Array]


NodeKind = Literal["number", "text", "column", "text column", "call"]


def _no_texts(name: str, level_rule: LevelRule) -> Array:
    return np.array("")


@dataclass(frozen=True)
class Node:
    kind: NodeKind
    value: str  # The number or text as typed, the column's name, or the operation.
    operands: tuple[Node, ...] = ()
    span: tuple[int, int] = (0, 0)  # Where a column's name stands in the expression.
    depth: int = 1
    size: int = 1  # Of the tree from here down.


@dataclass(frozen=True)
class Expression:
    text: str
    root: Node

    def _nodes(self, *kinds: str) -> Iterator[Node]:
        """From left to right."""
        waiting = [self.root]
        while waiting:
            node = waiting.pop()
            waiting += reversed(node.operands)
            if node.kind in kinds:
                yield node

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(node.value for node in self._nodes("column", "text column")))

    @property
    def text_columns(self) -> list[str]:
        """Those that are compared with quoted text."""
        return [node.value for node in self._nodes("text column")]

    def _equated(self, column_kind: NodeKind, other_kind: NodeKind) -> list[tuple[str, str]]:
        comparisons = (call for call in self._nodes("call") if call.value in ("==", "!="))
        sides = ({operand.kind: operand.value for operand in call.operands} for call in comparisons)
        return [(side[column_kind], side[other_kind]) for side in sides if {column_kind, other_kind} == side.keys()]

    @property
    def compared_levels(self) -> list[tuple[str, str]]:
        """Each column with a quoted text that it is compared with."""
        return self._equated("text column", "text")

    @property
    def compared_numbers(self) -> list[tuple[str, str]]:
        """Each column with a number that it is to equal, or not to."""
        return self._equated("column", "number")

    @property
    def has_equality(self) -> bool:
        return any(call.value in ("==", "!=") for call in self._nodes("call"))

    @property
    def is_condition(self) -> bool:
        """Whether its value is true or false."""
        return _is_condition(self.root)

    @property
    def constant(self) -> float | None:
        return None if self.columns else float(self.evaluate(np.asarray))

    @property
    def meaning(self) -> object:
        """Equal for expressions that differ only in their spelling."""
        return _meaning(self.root)

    def renamed(self, rename: Callable[[str], str]) -> str:
        """The text, with other names for its columns."""
        return self.rewritten(lambda name: column_text(rename(name)))

    def rewritten(self, text_for: Callable[[str], str]) -> str:
        """The text, with other text in each column's place."""
        text, names = self.text, {node.span: node.value for node in self._nodes("column", "text column")}
        for (start, end), name in sorted(names.items(), reverse=True):
            text = text[:start] + text_for(name) + text[end:]
        return text.strip()

    def evaluate(
        self, numbers: NumberSource, texts: TextSource = _no_texts, level_rule: LevelRule = level_key
    ) -> Array:
        """The result has shape (rows,), or () without columns.

        A missing number stays missing through comparisons too, unless `and` or `or` is settled without it.
        """
        with np.errstate(all="ignore"):
            return _value(self.root, numbers, texts, level_rule)


def column_text(name: str) -> str:
    """A column's name as an expression has to spell it."""
    is_plain = re.fullmatch(r"[^\W\d]\w*", name) and name.lower() not in LOGICAL_WORDS + NON_FINITE_WORDS
    return name if is_plain else "`" + name.replace("`", "``") + "`"


def _is_condition(node: Node) -> bool:
    if node.kind == "call" and node.value in FUNCTIONS_OF_MANY:  # As a list after `in` is.
        return all(map(_is_condition, node.operands))
    return node.kind == "call" and node.value in (*COMPARISONS, *LOGICAL_WORDS)


def _meaning(node: Node) -> object:
    match node.kind:
        case "number":
            return float(node.value)
        case "text":
            return "text", literal_key(node.value)
        case "column" | "text column":
            return "column", loose_name(node.value)
    operands = list(map(_meaning, node.operands))
    if all(isinstance(operand, float) for operand in operands):
        with np.errstate(all="ignore"):
            return float(_apply(node.value, list(map(np.asarray, operands))))
    return node.value, *(sorted(operands, key=repr) if node.value in _IN_ANY_ORDER else operands)


def _value(node: Node, numbers: NumberSource, texts: TextSource, level_rule: LevelRule) -> Array:
    # A nested function that calls itself would be a reference cycle, and keep each block of rows alive.
    match node.kind:
        case "number":
            return np.array(float(node.value))
        case "text":
            return np.array(level_rule(node.value))
        case "column":
            return numbers(node.value)
        case "text column":
            return texts(node.value, level_rule)
    # '' matches every missing cell, but 'NA' only the cells that say so.
    if any(
        operand.kind == "text" and operand.value.strip() and not level_rule(operand.value) for operand in node.operands
    ):
        level_rule = literal_key
    operands = [_value(operand, numbers, texts, level_rule) for operand in node.operands]
    return np.asarray(_apply(node.value, operands), np.float64)


def _apply(operation: str, operands: list[Array]) -> Array:
    if operation in FUNCTIONS_OF_MANY:
        return reduce(FUNCTIONS_OF_MANY[operation], operands)
    if operation in _ARITHMETIC:
        return np.asarray(_ARITHMETIC[operation](*operands))
    left, right = operands[0], operands[-1]
    if left.dtype != np.float64:  # Text is never missing.
        return np.asarray(COMPARISONS[operation](left, right))
    is_missing = np.isnan(left) | np.isnan(right)
    if operation in COMPARISONS:
        return np.where(is_missing, np.nan, COMPARISONS[operation](left, right))
    if operation == "not":
        return np.where(is_missing, np.nan, left == 0)
    if operation == "and":
        either_is_false = (left == 0) | (right == 0)
        return np.where(either_is_false, 0, np.where(is_missing, np.nan, 1))
    either_is_true = (np.abs(left) > 0) | (np.abs(right) > 0)
    return np.where(either_is_true, 1, np.where(is_missing, np.nan, 0))
