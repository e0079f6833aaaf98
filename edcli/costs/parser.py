r"""From text to an expression. The text is held to this grammar alone, and never run as code.

Python's `ast` cannot serve, since users' scripts and saved models hold text that it refuses or reads otherwise:
`2 * not flag`, `007`, a column named `class`, `AND`, `=` for `==`, backticks, and `'a\b'` with a plain backslash.
"""

import math
import re
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple, NoReturn

from edcli.costs.expression import (
    COMPARISONS,
    FUNCTIONS_OF_MANY,
    FUNCTIONS_OF_ONE,
    LOGICAL_WORDS,
    NON_FINITE_WORDS,
    Expression,
    Node,
)
from edcli.errors import UsageError
from edcli.words import quoted

MAX_LENGTH = 4_000
MAX_DEPTH = 100
_MOST_NODES = 50_000
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number> (?:[0-9]+\.?[0-9]* | \.[0-9]+) (?:[eE][-+]?[0-9]+)? %? )
      | (?P<name> [^\W\d]\w* )
      | (?P<backticked> `(?:[^`]|``)+` )
      | (?P<text> '[^']*' | "[^"]*" )
      | (?P<operator> \*\* | [<>=!]= | [-+*/<>=(),] )
    )""",
    re.VERBOSE,
)
# How tightly each operator binds.
_PRECEDENCE = {
    "or": 1,
    "and": 2,
    **dict.fromkeys([*COMPARISONS, "in", "not in"], 4),
    "+": 5,
    "-": 5,
    "*": 6,
    "/": 6,
    "**": 8,
}
_PRECEDENCE_OF_NOT = 3
_PRECEDENCE_OF_SIGN = 7
_HINTS = {
    "^": "Write powers with **",
    "%": "Write a share with no space, as 5%",
    "$": "Leave the currency sign out",
    "[": "Write a list in round brackets",
}
_USUAL_HINT = "Put odd column names in `backticks`"


@lru_cache(maxsize=64)
def parse(text: str, flag: str = "expression") -> Expression:
    """`flag` starts the message of any error."""
    if len(text) > MAX_LENGTH:
        raise UsageError(f"{flag}: the expression has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
    return Expression(text, _Parser(text, flag).whole())


class _Token(NamedTuple):
    kind: str  # A group of _TOKEN, or "end".
    text: str
    span: tuple[int, int]


class _Parser:
    """Precedence climbing, with one token of look-ahead."""

    def __init__(self, text: str, flag: str) -> None:
        self._text, self._flag = text.rstrip(), flag
        self._nesting = 0
        self._token = self._token_at(0)

    def whole(self) -> Node:
        root = self._operations()
        if self._token.kind != "end":
            self._fail_unexpected()
        return self._as_number(root)

    def _operations(self, looser_than: int = 0) -> Node:
        """Operands and operators, up to the first operator whose precedence is at most `looser_than`."""
        self._nesting = self._checked_depth(self._nesting + 1)
        left, last_compared = self._operand(), None
        while _PRECEDENCE.get(operator := self._next_operator(), 0) > looser_than:
            self._advance()
            if operator in ("in", "not in"):
                left, last_compared = self._membership(left, is_negated=operator == "not in"), None
                continue
            # `**` groups from the right, and a sign may follow it.
            right = self._operations(_PRECEDENCE_OF_SIGN if operator == "**" else _PRECEDENCE[operator])
            if operator in COMPARISONS and last_compared:  # 1 < x < 5 means what it says.
                left = self._call("and", left, self._call(operator, last_compared, right))
            else:
                left = self._call(operator, left, right)
            last_compared = right if operator in COMPARISONS else None
        self._nesting -= 1
        return left

    def _next_operator(self) -> str:
        """`in` is one only after an operand, so that a column may have that name."""
        word = self._token.text.lower()
        if word == "not" and self._token_at(self._token.span[1]).text.lower() == "in":
            return "not in"
        return word if self._token.kind == "operator" or word == "in" else ""

    def _membership(self, member: Node, is_negated: bool) -> Node:
        if is_negated:
            self._advance()
        if not self._accept("("):
            self._fail("`in` needs a list in round brackets, as in region in ('north', 'east')")
        matches = [self._call("==", member, item) for item in self._list()]
        matches_any = self._call("max", *matches) if len(matches) > 1 else matches[0]
        return self._call("not", matches_any) if is_negated else matches_any

    def _list(self) -> list[Node]:
        """From after its opening bracket."""
        items = [self._operations()]
        while self._accept(","):
            items.append(self._operations())
        self._expect(")")
        return items

    def _operand(self) -> Node:
        if self._accept("not"):
            return self._call("not", self._operations(_PRECEDENCE_OF_NOT))
        if self._accept("-"):
            return self._call("negate", self._operations(_PRECEDENCE_OF_SIGN))
        if self._accept("+"):
            return self._operations(_PRECEDENCE_OF_SIGN)
        if self._accept("("):
            inside = self._operations()
            self._expect(")")
            return inside
        if self._token.kind in ("operator", "end"):
            self._fail_unexpected()
        token = self._advance()
        if token.kind == "name" and self._accept("("):
            return self._function(token.text.lower())
        if token.kind == "number" or token.text.lower() in NON_FINITE_WORDS:
            return self._number(token.text)
        if token.kind == "text":
            return Node("text", token.text[1:-1])
        name = token.text if token.kind == "name" else token.text[1:-1].replace("``", "`")
        return Node("column", name, span=token.span)

    def _number(self, text: str) -> Node:
        number = float(text.removesuffix("%"))
        if not math.isfinite(number):
            self._fail(f"{text} is not a finite number")
        # In floats, 1.1 / 100 is not 0.011.
        return Node("number", str(Decimal(repr(number)).scaleb(-2)) if text.endswith("%") else text)

    def _function(self, name: str) -> Node:
        takes_one = name in FUNCTIONS_OF_ONE
        if not (takes_one or name in FUNCTIONS_OF_MANY):
            self._fail(f"there is no function {quoted(name)}. There are min, max, abs, log, exp and sqrt")
        arguments = self._list()
        if (len(arguments) == 1) != takes_one:
            self._fail(f"{name} takes {'one value' if takes_one else 'two or more values'}")
        return self._call(name, *arguments)

    def _call(self, operation: str, *operands: Node) -> Node:
        compares_text = operation in ("==", "!=") and any(operand.kind == "text" for operand in operands)
        operands = tuple(map(self._as_text if compares_text else self._as_number, operands))
        depth = self._checked_depth(1 + max(operand.depth for operand in operands))
        # A list or a chain of comparisons uses an operand more than once, so nesting them multiplies the work.
        size = 1 + sum(operand.size for operand in operands)
        if size > _MOST_NODES:
            self._fail("it is too intricate to work out")
        return Node("call", operation, operands, depth=depth, size=size)

    def _as_number(self, node: Node) -> Node:
        if node.kind == "text":
            self._fail("quoted text can only be compared, with ==, != or in. Put column names in `backticks`")
        return node

    def _as_text(self, node: Node) -> Node:
        if node.kind not in ("text", "column"):
            self._fail("quoted text can only be compared with a column")
        return replace(node, kind="text column") if node.kind == "column" else node

    def _checked_depth(self, depth: int) -> int:
        if depth > MAX_DEPTH:
            self._fail(f"it is nested deeper than the limit of {MAX_DEPTH}")
        return depth

    def _token_at(self, position: int) -> _Token:
        if position >= len(self._text):
            return _Token("end", "", (position, position))
        match = _TOKEN.match(self._text, position)
        if match is None or match.lastgroup is None:
            odd = self._text[position:].lstrip()[0]
            self._fail(f"{quoted(odd)} is not allowed here. {_HINTS.get(odd, _USUAL_HINT)}")
        kind = match.lastgroup
        text, span = match[kind], match.span(kind)
        if text.lower() in LOGICAL_WORDS:
            return _Token("operator", text.lower(), span)
        return _Token(kind, "==" if text == "=" else text, span)

    def _advance(self) -> _Token:
        passed = self._token
        self._token = self._token_at(passed.span[1])
        return passed

    def _accept(self, operator: str) -> bool:
        is_next = self._token.kind == "operator" and self._token.text == operator
        if is_next:
            self._advance()
        return is_next

    def _expect(self, operator: str) -> None:
        if not self._accept(operator):
            self._fail_unexpected()

    def _fail_unexpected(self) -> NoReturn:
        if self._token.kind == "end":
            self._fail("the expression ends too soon")
        hint = "Write decimals with a point" if self._token.text == "," else _USUAL_HINT
        self._fail(f"{quoted(self._token.text)} is not expected here. {hint}")

    def _fail(self, cause: str) -> NoReturn:
        raise UsageError(f"{self._flag} {quoted(self._text)}: {cause}.")
