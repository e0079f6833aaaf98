"""The expression language. Text is parsed against this grammar alone, and never run as code."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Literal, NoReturn

import numpy as np

from edcli.data.spelling import level
from edcli.errors import UsageError
from edcli.log import quoted
from edcli.numerics.arrays import Array

MAX_LENGTH = 4_000
MAX_DEPTH = 100

_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>[^\W\d]\w*)"""
    r"""|(?P<column>`(?:[^`]|``)+`)|(?P<text>'[^']*'|"[^"]*")|(?P<sign>\*\*|[<>=!]=|[-+*/<>=(),]))"""
)
_COMPARISONS = {
    "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "==": np.equal, "!=": np.not_equal
}  # fmt: skip
_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power}
_UNARY = {"abs": np.abs, "log": np.log, "exp": np.exp, "sqrt": np.sqrt, "negate": np.negative}
_EXTREMES = {"min": np.minimum, "max": np.maximum}
_STRENGTH = {"or": 1, "and": 2, **dict.fromkeys(_COMPARISONS, 4), "+": 5, "-": 5, "*": 6, "/": 6, "**": 8}
_NOT, _SIGN = 3, 7


@dataclass(frozen=True)
class Node:
    kind: Literal["number", "text", "column", "text column", "call"]
    value: str
    parts: tuple[Node, ...] = ()
    span: tuple[int, int] = (0, 0)
    depth: int = 1


@dataclass(frozen=True)
class Expression:
    text: str
    root: Node

    def _leaves(self, *kinds: str) -> Iterator[Node]:
        waiting = [self.root]
        while waiting:
            node = waiting.pop()
            waiting += reversed(node.parts)
            if node.kind in kinds:
                yield node

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(node.value for node in self._leaves("column", "text column")))

    @property
    def text_columns(self) -> list[str]:
        return [node.value for node in self._leaves("text column")]

    @property
    def constant(self) -> float | None:
        return None if self.columns else float(self.evaluate(np.asarray, np.asarray))

    def renamed(self, rename: Callable[[str], str]) -> str:
        text = self.text
        for node in sorted(self._leaves("column", "text column"), key=lambda node: node.span, reverse=True):
            text = text[: node.span[0]] + column_text(rename(node.value)) + text[node.span[1] :]
        return text.strip()

    def evaluate(self, numbers: Callable[[str], Array], levels: Callable[[str], Array]) -> Array:
        """A missing number stays missing through comparisons too, unless `and` or `or` is settled without it."""
        with np.errstate(all="ignore"):
            return _value(self.root, numbers, levels)


def _value(node: Node, numbers: Callable[[str], Array], levels: Callable[[str], Array]) -> Array:
    # A nested function that calls itself would be a reference cycle, and keep each block of rows alive.
    match node.kind:
        case "number":
            return np.array(float(node.value))
        case "text":
            return np.array(level(node.value))
        case "column":
            return numbers(node.value)
        case "text column":
            return levels(node.value)
    return np.asarray(_apply(node.value, [_value(part, numbers, levels) for part in node.parts]), np.float64)


def _apply(name: str, parts: list[Array]) -> Array:
    if name in _EXTREMES:
        return reduce(_EXTREMES[name], parts)
    if name in _UNARY or name in _ARITHMETIC:
        return np.asarray({**_UNARY, **_ARITHMETIC}[name](*parts))
    if parts[0].dtype != np.float64:
        return np.asarray(_COMPARISONS[name](*parts))
    missing = np.isnan(parts[0]) | np.isnan(parts[-1])
    if name in _COMPARISONS:
        return np.where(missing, np.nan, _COMPARISONS[name](*parts))
    if name == "not":
        return np.where(missing, np.nan, parts[0] == 0)
    if name == "and":
        return np.where((parts[0] == 0) | (parts[1] == 0), 0, np.where(missing, np.nan, 1))
    return np.where((np.abs(parts[0]) > 0) | (np.abs(parts[1]) > 0), 1, np.where(missing, np.nan, 0))


def column_text(name: str) -> str:
    plain = re.fullmatch(r"[^\W\d]\w*", name) and name.lower() not in ("and", "or", "not", "nan", "inf", "infinity")
    return name if plain else "`" + name.replace("`", "``") + "`"


@lru_cache(maxsize=64)
def parse(text: str, flag: str = "expression") -> Expression:
    if len(text) > MAX_LENGTH:
        raise UsageError(f"{flag}: the expression has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
    return Expression(text, _Parser(text, flag).whole())


class _Parser:
    def __init__(self, text: str, flag: str) -> None:
        self._text, self._flag, self._position, self._nesting = text.rstrip(), flag, 0, 0
        self._next()

    def _fail(self, cause: str) -> NoReturn:
        raise UsageError(f"{self._flag} {quoted(self._text)}: {cause}.")

    def _next(self) -> None:
        if self._position >= len(self._text):
            self._kind, self._token = "end", ""
            return
        match = _TOKEN.match(self._text, self._position)
        if match is None or match.lastgroup is None:
            odd = self._text[self._position :].lstrip()[0]
            hint = {"^": "Write powers with **", "%": "Write 5% as 0.05", "$": "Leave the currency sign out"}
            self._fail(f"{quoted(odd)} is not allowed here. {hint.get(odd, 'Put odd column names in `backticks`')}")
        self._kind, self._token, self._position = match.lastgroup, match[match.lastgroup], match.end()
        self._span = match.span(self._kind)
        if self._token.lower() in ("and", "or", "not", "="):
            self._kind, self._token = "sign", self._token.lower().replace("=", "==")

    def _take(self, sign: str) -> bool:
        if found := self._kind == "sign" and self._token == sign:
            self._next()
        return found

    def _unexpected(self) -> NoReturn:
        if self._kind == "end":
            self._fail("the expression ends too soon")
        hint = "Write decimals with a point" if self._token == "," else "Put odd column names in `backticks`"
        self._fail(f"{quoted(self._token)} is not expected here. {hint}")

    def whole(self) -> Node:
        root = self._operations(0)
        if self._kind != "end":
            self._unexpected()
        return self._number(root)

    def _number(self, node: Node) -> Node:
        if node.kind == "text":
            self._fail("quoted text can only be compared, with == or !=. Put column names in `backticks`")
        return node

    def _call(self, name: str, *parts: Node) -> Node:
        if name in ("==", "!=") and any(part.kind == "text" for part in parts):
            if any(part.kind not in ("text", "column") for part in parts):
                self._fail("quoted text can only be compared with a column")
            parts = tuple(replace(part, kind="text column") if part.kind == "column" else part for part in parts)
        else:
            parts = tuple(map(self._number, parts))
        return Node("call", name, parts, depth=self._within(1 + max(part.depth for part in parts)))

    def _within(self, depth: int) -> int:
        if depth > MAX_DEPTH:
            self._fail(f"it is nested deeper than the limit of {MAX_DEPTH}")
        return depth

    def _operations(self, weakest: int) -> Node:
        self._nesting = self._within(self._nesting + 1)
        left, compared = self._operand(), None
        while self._kind == "sign" and (strength := _STRENGTH.get(self._token, 0)) > weakest:
            sign = self._token
            self._next()
            right = self._operations(_SIGN if sign == "**" else strength)
            if sign in _COMPARISONS and compared:  # 1 < x < 5 means what it says.
                left = self._call("and", left, self._call(sign, compared, right))
            else:
                left = self._call(sign, left, right)
            compared = right if sign in _COMPARISONS else None
        self._nesting -= 1
        return left

    def _operand(self) -> Node:
        if self._take("not"):
            return self._call("not", self._operations(_NOT))
        if self._take("-"):
            return self._call("negate", self._operations(_SIGN))
        if self._take("+"):
            return self._operations(_SIGN)
        if self._take("("):
            inside = self._operations(0)
            return inside if self._take(")") else self._unexpected()
        if self._kind in ("sign", "end"):
            self._unexpected()
        kind, token, span = self._kind, self._token, self._span
        self._next()
        if kind == "name" and self._take("("):
            return self._function(token.lower())
        if kind == "number" or token.lower() in ("nan", "inf", "infinity"):
            return Node("number", token) if np.isfinite(float(token)) else self._fail(f"{token} is not a finite number")
        if kind == "text":
            return Node("text", token[1:-1])
        return Node("column", token if kind == "name" else token[1:-1].replace("``", "`"), span=span)

    def _function(self, name: str) -> Node:
        if name == "negate" or name not in {*_UNARY, *_EXTREMES}:
            self._fail(f"there is no function {quoted(name)}. There are min, max, abs, log, exp and sqrt")
        parts = [self._operations(0)]
        while self._take(","):
            parts.append(self._operations(0))
        if not self._take(")"):
            self._unexpected()
        if (len(parts) == 1) != (name in _UNARY):
            self._fail(f"{name} takes {'one value' if name in _UNARY else 'two or more values'}")
        return self._call(name, *parts)
