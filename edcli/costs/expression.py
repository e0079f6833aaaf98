"""Expressions over a table's columns, such as `0.75 * credit_line`: parsing them, evaluating them, and their SQL.

The text is held to this module's grammar, and never run as code.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache, reduce
from typing import Literal, NamedTuple, NoReturn

import numpy as np

from edcli import sql
from edcli.arrays import SECONDS_IN_A_DAY, Array
from edcli.errors import UsageError
from edcli.io.dates import read_date
from edcli.io.missing import is_no_date
from edcli.spelling import LevelRule, keys_that_match, level_key, literal_key, loose_name
from edcli.sql import Query, Sql
from edcli.text import mention, quoted

_MAX_LENGTH = 4_000
_MAX_DEPTH = 100
_MOST_NODES = 50_000

_COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
_FUNCTIONS_OF_ONE = {"abs": np.abs, "log": np.log, "exp": np.exp, "sqrt": np.sqrt}
_FUNCTIONS_OF_MANY = {"min": np.minimum, "max": np.maximum}
_ARITHMETIC = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "negate": np.negative,
    **_FUNCTIONS_OF_ONE,
}
_COMMUTATIVE = ("+", "*", "==", "!=", "and", "or", *_FUNCTIONS_OF_MANY)
_LOGICAL_WORDS = ("and", "or", "not")
_NON_FINITE_WORDS = ("nan", "inf", "infinity")
_SQL_ARITHMETIC: dict[str, Callable[..., Sql]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "negate": operator.neg,
    "abs": lambda value: sql.call("ABS", value),
}
_SQL_CONDITIONS: dict[str, Callable[..., Sql]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": Sql.equals,
    "!=": Sql.differs_from,
    "not": lambda value: value.equals(0),
    "and": lambda left, right: left.differs_from(0) & right.differs_from(0),
    "or": lambda left, right: left.differs_from(0) | right.differs_from(0),
}

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number> (?:[0-9]+\.?[0-9]* | \.[0-9]+) (?:[eE][-+]?[0-9]+)? %? )
      | (?P<name> [^\W\d]\w* )
      | (?P<backticked> `(?:[^`]|``)+` )
      | (?P<text> '(?:[^']|'')*' | "[^"]*" )
      | (?P<operator> \*\* | [<>=!]= | [-+*/<>=(),] )
    )""",
    re.VERBOSE,
)
# How tightly each operator binds.
_PRECEDENCE = {
    "or": 1,
    "and": 2,
    **dict.fromkeys([*_COMPARISONS, "in", "not in"], 4),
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
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_USUAL_HINT = "Put odd column names in `backticks`"
# A quote right after a letter is an apostrophe, as in "today's rule".
_QUOTED_OR_COLON = re.compile(r"""`[^`]*`|(?<!\w)'[^']*'|(?<!\w)"[^"]*"|:""")

# From a column's name to its cells, of shape (rows,). Texts come as the given rule keys them.
NumberSource = Callable[[str], Array]
TextSource = Callable[[str, LevelRule], Array]
NodeKind = Literal["number", "text", "column", "text column", "date column", "call"]
_COLUMN_KINDS = ("column", "text column", "date column")


@lru_cache(maxsize=64)
def parse(text: str, flag: str = "expression") -> Expression:
    """Parse an expression. The message of any error starts with `flag`."""
    if len(text) > _MAX_LENGTH:
        raise UsageError(
            f"{mention(flag)}: the expression has {len(text):,} characters, and the limit is {_MAX_LENGTH:,}."
        )
    return Expression(text, _Parser(text, flag).whole())


def number_or_share(text: str, flag: str) -> float:
    """Read a constant such as `0.05` or `5%`."""
    number = parse(text, flag).constant
    if number is None or not math.isfinite(number):
        raise UsageError(f"{mention(flag)}: {quoted(text.strip())} is not a finite number, such as 0.05 or 5%.")
    return number


def split_name(text: str, flag: str) -> tuple[str | None, str]:
    """Split `NAME:TEXT` at the first colon outside quotes and backticks. With no such colon, the name is None."""
    colon = next((match for match in _QUOTED_OR_COLON.finditer(text) if match[0] == ":"), None)
    if colon is None:
        return None, text
    name, rest = text[: colon.start()].strip(), text[colon.end() :].strip()
    if not (name and rest):
        raise UsageError(f"{mention(flag, quoted(text))}: there is nothing {'after' if name else 'before'} the colon.")
    return name[1:-1] if name[0] == name[-1] == "`" else name, rest


def column_text(name: str) -> str:
    """Spell a column's name for an expression, in backticks if it needs them."""
    is_plain = re.fullmatch(r"[^\W\d]\w*", name) and name.lower() not in _LOGICAL_WORDS + _NON_FINITE_WORDS
    return name if is_plain else "`" + name.replace("`", "``") + "`"


def level_text(level: str) -> str:
    """Spell a text for an expression, in whichever quotes it does not hold. With both, its single ones are doubled."""
    return f'"{level}"' if "'" in level and '"' not in level else "'" + level.replace("'", "''") + "'"


@dataclass(frozen=True)
class Node:
    """A number, a text or a column in an expression's tree, or an operation on other nodes."""

    kind: NodeKind
    value: str  # The number or text as typed, the column's name, or the operation.
    operands: tuple[Node, ...] = ()
    span: tuple[int, int] = (0, 0)  # Where a column's name stands in the expression.
    depth: int = 1
    size: int = 1  # The number of nodes from here down.


def _no_dates(name: str) -> Array:
    return np.array(np.nan)


def _no_texts(name: str, level_rule: LevelRule) -> Array:
    return np.array("")


@dataclass(frozen=True)
class Expression:
    """A parsed expression, with the text that it came from."""

    text: str
    root: Node

    def _nodes(self, *kinds: str) -> Iterator[Node]:
        """Yield the nodes of some kinds, from left to right."""
        waiting = [self.root]
        while waiting:
            node = waiting.pop()
            waiting += reversed(node.operands)
            if node.kind in kinds:
                yield node

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it uses, each once."""
        return list(dict.fromkeys(node.value for node in self._nodes(*_COLUMN_KINDS)))

    @property
    def text_columns(self) -> list[str]:
        """The columns that are read as text: those compared with a quoted text or date, or tested by `missing`."""
        return [node.value for node in self._nodes("text column", "date column")]

    def _equated(self, column_kind: NodeKind, other_kind: NodeKind) -> list[tuple[str, str]]:
        """List the pairs of a column and a literal, of the given kinds, that `==` or `!=` compares."""
        comparisons = (call for call in self._nodes("call") if call.value in ("==", "!="))
        sides = ({operand.kind: operand.value for operand in call.operands} for call in comparisons)
        return [(side[column_kind], side[other_kind]) for side in sides if {column_kind, other_kind} == side.keys()]

    @property
    def compared_levels(self) -> list[tuple[str, str]]:
        """The pairs of a column and a quoted text that it is compared with."""
        return self._equated("text column", "text")

    @property
    def compared_numbers(self) -> list[tuple[str, str]]:
        """The pairs of a column and a number that it is compared with by `==` or `!=`."""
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
        """The value, or None if the expression uses a column."""
        return None if self.columns else float(self.evaluate(np.asarray))

    @property
    def meaning(self) -> object:
        """A canonical form, which is equal for expressions that differ only in their spelling."""
        return _meaning(self.root)

    def renamed(self, rename: Callable[[str], str]) -> str:
        """Return the text with other names for its columns."""
        return self.rewritten(lambda name: column_text(rename(name)))

    def rewritten(self, text_for: Callable[[str], str]) -> str:
        """Return the text with each column replaced by some other text."""
        text, names = self.text, {node.span: node.value for node in self._nodes(*_COLUMN_KINDS)}
        for (start, end), name in sorted(names.items(), reverse=True):
            text = text[:start] + text_for(name) + text[end:]
        return text.strip()

    def evaluate(
        self,
        numbers: NumberSource,
        texts: TextSource = _no_texts,
        level_rule: LevelRule = level_key,
        dates: NumberSource = _no_dates,
    ) -> Array:
        """Work out the value, which has shape (rows,), or () if there are no columns.

        A missing number stays missing through comparisons too, unless `and` or `or` is settled without it.
        """
        with np.errstate(all="ignore"):
            return _value(self.root, numbers, texts, level_rule, dates)

    def sql(self, query: Query) -> Sql:
        """Write what `evaluate` works out as SQL."""
        return _value_sql(query, self.root)


def _is_condition(node: Node) -> bool:
    if node.kind == "call" and node.value in _FUNCTIONS_OF_MANY:  # As a list after `in` is.
        return all(map(_is_condition, node.operands))
    return node.kind == "call" and node.value in (*_COMPARISONS, *_LOGICAL_WORDS, "missing")


def _meaning(node: Node) -> object:
    match node.kind:
        case "number":
            return float(node.value)
        case "text":
            return "text", literal_key(node.value)
        case "column" | "text column" | "date column":
            return "column", loose_name(node.value)
    operands = list(map(_meaning, node.operands))
    if all(isinstance(operand, float) for operand in operands):
        with np.errstate(all="ignore"):
            return float(_apply(node.value, list(map(np.asarray, operands))))
    return node.value, *(sorted(operands, key=repr) if node.value in _COMMUTATIVE else operands)


def _value(node: Node, numbers: NumberSource, texts: TextSource, level_rule: LevelRule, dates: NumberSource) -> Array:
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
        case "date column":
            return dates(node.value)
    if node.value == "missing":
        column, *words = (operand.value for operand in node.operands)
        keys = texts(column, _key_unless_missing)
        return np.asarray(reduce(np.logical_or, (keys == level_key(word) for word in ("", *words))), np.float64)
    if any(operand.kind == "text" and _is_missing_word(operand.value, level_rule) for operand in node.operands):
        level_rule = literal_key
    operands = [_value(operand, numbers, texts, level_rule, dates) for operand in node.operands]
    if {operand.kind for operand in node.operands} == {"text", "text column"}:
        level, cells = operands if node.operands[0].kind == "text" else operands[::-1]
        is_level = reduce(np.logical_or, (cells == key for key in keys_that_match(str(level))))
        return np.asarray(is_level == (node.value == "=="), np.float64)
    return np.asarray(_apply(node.value, operands), np.float64)


def _key_unless_missing(text: str) -> str:
    return "" if is_no_date(text) else level_key(text)


def _is_missing_word(text: str, level_rule: LevelRule) -> bool:
    """Tell whether a text is one like 'NA'. It matches only the cells that say so, while '' matches any missing one."""
    return bool(text.strip()) and not level_rule(text)


def _apply(operation: str, operands: list[Array]) -> Array:
    if operation in _FUNCTIONS_OF_MANY:
        return reduce(_FUNCTIONS_OF_MANY[operation], operands)
    if operation in _ARITHMETIC:
        return np.asarray(_ARITHMETIC[operation](*operands))
    left, right = operands[0], operands[-1]
    if left.dtype != np.float64:  # Text is never missing.
        return np.asarray(_COMPARISONS[operation](left, right))
    is_missing = np.isnan(left) | np.isnan(right)
    if operation in _COMPARISONS:
        return np.where(is_missing, np.nan, _COMPARISONS[operation](left, right))
    if operation == "not":
        return np.where(is_missing, np.nan, left == 0)
    if operation == "and":
        either_is_false = (left == 0) | (right == 0)
        return np.where(either_is_false, 0, np.where(is_missing, np.nan, 1))
    either_is_true = (np.abs(left) > 0) | (np.abs(right) > 0)
    return np.where(either_is_true, 1, np.where(is_missing, np.nan, 0))


# From text to a tree.


class _Token(NamedTuple):
    kind: str  # A group of _TOKEN, or "end".
    text: str
    span: tuple[int, int]


class _Parser:
    r"""A parser by precedence climbing, with one token of look-ahead.

    Python's `ast` cannot serve, since users' scripts and saved models hold text that it refuses or reads otherwise: `2
    * not flag`, `007`, a column named `class`, `AND`, `=` for `==`, backticks, and `'a\b'` with a plain backslash.
    """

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
        """Parse operands and operators, up to the first operator whose precedence is at most `looser_than`."""
        self._nesting = self._checked_depth(self._nesting + 1)
        left, last_compared = self._operand(), None
        while _PRECEDENCE.get(symbol := self._next_operator(), 0) > looser_than:
            self._advance()
            if symbol in ("in", "not in"):
                left, last_compared = self._membership(left, is_negated=symbol == "not in"), None
                continue
            # `**` groups from the right, and a sign may follow it.
            right = self._operations(_PRECEDENCE_OF_SIGN if symbol == "**" else _PRECEDENCE[symbol])
            if symbol in _COMPARISONS and last_compared:  # 1 < x < 5 means what it says.
                left = self._call("and", left, self._call(symbol, last_compared, right))
            else:
                left = self._call(symbol, left, right)
            last_compared = right if symbol in _COMPARISONS else None
        self._nesting -= 1
        return left

    def _next_operator(self) -> str:
        """Return the operator that comes next, or "". `in` is one only here, so that a column may have that name."""
        word = self._token.text.lower()
        if word == "not" and self._token_at(self._token.span[1]).text.lower() == "in":
            return "not in"
        return word if self._token.kind == "operator" or word == "in" else ""

    def _membership(self, member: Node, is_negated: bool) -> Node:
        """Parse the list after `in` or `not in`, as a comparison with each of its items."""
        if is_negated:
            self._advance()
        if not self._accept("("):
            self._fail("`in` needs a list in round brackets, as in region in ('north', 'east')")
        matches = [self._call("==", member, item) for item in self._list()]
        matches_any = self._call("max", *matches) if len(matches) > 1 else matches[0]
        return self._call("not", matches_any) if is_negated else matches_any

    def _list(self) -> list[Node]:
        """Parse a list whose opening bracket has been passed."""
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
        if token.kind == "number" or token.text.lower() in _NON_FINITE_WORDS:
            return self._number(token.text)
        if token.kind == "text":
            return Node("text", token.text[1:-1].replace("''", "'") if token.text[0] == "'" else token.text[1:-1])
        name = token.text if token.kind == "name" else token.text[1:-1].replace("``", "`")
        return Node("column", name, span=token.span)

    def _number(self, text: str) -> Node:
        number = float(text.removesuffix("%"))
        if not math.isfinite(number):
            self._fail(f"{text} is not a finite number")
        # In floats, 1.1 / 100 is not 0.011.
        return Node("number", str(Decimal(repr(number)).scaleb(-2)) if text.endswith("%") else text)

    def _function(self, name: str) -> Node:
        if name == "missing":
            column, *words = self._list()
            if column.kind != "column" or any(word.kind != "text" for word in words):
                self._fail("missing takes a column, and then any other words for a missing value, in quotes")
            return Node("call", name, (self._as_text(column), *words), depth=2, size=2 + len(words))
        takes_one = name in _FUNCTIONS_OF_ONE
        if not (takes_one or name in _FUNCTIONS_OF_MANY):
            self._fail(f"there is no function {quoted(name)}. There are min, max, abs, log, exp, sqrt and missing")
        arguments = self._list()
        if (len(arguments) == 1) != takes_one:
            self._fail(f"{name} takes {'one value' if takes_one else 'two or more values'}")
        return self._call(name, *arguments)

    def _call(self, operation: str, *operands: Node) -> Node:
        """Make the node of an operation, and check its operands' kinds and its size."""
        compares_text = operation in ("==", "!=") and any(operand.kind == "text" for operand in operands)
        if operation in _COMPARISONS and not compares_text and {each.kind for each in operands} == {"column", "text"}:
            operands = tuple(map(self._as_date, operands))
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

    def _as_date(self, node: Node) -> Node:
        if node.kind == "column":
            return replace(node, kind="date column")
        if not (_ISO_DATE.match(node.value) and (days := read_date(node.value))):
            self._fail(
                "quoted text has an order only if it is a date, such as '2026-01-31'. Put column names in `backticks`"
            )
        return Node("number", repr(min(days.values())))

    def _as_text(self, node: Node) -> Node:
        if node.kind not in ("text", "column"):
            self._fail("quoted text can only be compared with a column")
        return replace(node, kind="text column") if node.kind == "column" else node

    def _checked_depth(self, depth: int) -> int:
        if depth > _MAX_DEPTH:
            self._fail(f"it is nested deeper than the limit of {_MAX_DEPTH}")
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
        if text.lower() in _LOGICAL_WORDS:
            return _Token("operator", text.lower(), span)
        return _Token(kind, "==" if text == "=" else text, span)

    def _advance(self) -> _Token:
        passed = self._token
        self._token = self._token_at(passed.span[1])
        return passed

    def _accept(self, symbol: str) -> bool:
        is_next = self._token.kind == "operator" and self._token.text == symbol
        if is_next:
            self._advance()
        return is_next

    def _expect(self, symbol: str) -> None:
        if not self._accept(symbol):
            self._fail_unexpected()

    def _fail_unexpected(self) -> NoReturn:
        if self._token.kind == "end":
            self._fail("the expression ends too soon")
        hint = "Write decimals with a point" if self._token.text == "," else _USUAL_HINT
        self._fail(f"{quoted(self._token.text)} is not expected here. {hint}")

    def _fail(self, cause: str) -> NoReturn:
        raise UsageError(f"{mention(self._flag, quoted(self._text))}: {cause}.")


# The same values in SQL, where NULL stands for a missing number.


def _value_sql(query: Query, node: Node) -> Sql:
    if (constant := Expression("", node).constant) is not None:
        return _constant_sql(query, constant)
    if node.kind == "column":
        return query.number(node.value)
    if node.kind == "date column":
        return query.seconds(node.value) / SECONDS_IN_A_DAY
    if node.value == "missing":
        raise UsageError("A cost uses missing(), which SQL cannot follow. Write it as column == '', and fit again.")
    if any(operand.kind == "text" for operand in node.operands):
        return _condition_as_number(_text_comparison_sql(query, node))
    operands = [query.named(_value_sql(query, operand)) for operand in node.operands]
    if node.value in _SQL_ARITHMETIC:
        return _SQL_ARITHMETIC[node.value](*operands)
    # Arithmetic on infinity can make NaN, which engines order above every number.
    operands = [
        query.named(query.engine.without_nan(value)) if operand.kind == "call" else value
        for operand, value in zip(node.operands, operands, strict=True)
    ]
    if node.value in _SQL_CONDITIONS:
        return _condition_as_number(_SQL_CONDITIONS[node.value](*operands))
    return _guarded_sql(query, node.value, operands)


def _constant_sql(query: Query, value: float) -> Sql:
    if math.isfinite(value):
        return sql.number(value)
    return sql.null().cast("DOUBLE") if math.isnan(value) else query.engine.infinity() * math.copysign(1, value)


def _text_comparison_sql(query: Query, node: Node) -> Sql:
    sides = {operand.kind: operand.value for operand in node.operands}
    level, (folded, key) = sides["text"], query.level_keys(sides["text column"])
    compare = _SQL_CONDITIONS[node.value]
    if _is_missing_word(level, level_key):
        return compare(sql.where(key.equals(sql.text("")), folded, key), sql.text(literal_key(level)))
    is_yes_or_no = level_key(level) in query.levels[sides["text column"]].yes_and_no
    is_level = key.is_in(map(sql.text, keys_that_match(level_key(level), is_yes_or_no)))
    return is_level if node.value == "==" else ~is_level


def _guarded_sql(query: Query, operation: str, operands: list[Sql]) -> Sql:
    """Write an operation on which engines fail, or differ, where NumPy gives infinity or a missing number."""
    first, last, infinity = operands[0], operands[-1], query.engine.infinity()
    match operation:
        case "/":
            at_zero = sql.case([(first > 0, infinity), (first < 0, -infinity)])
            return sql.where(last.equals(0), at_zero, first / sql.call("NULLIF", last, 0))
        case "log":
            return sql.where(first.equals(0), -infinity, sql.call("LN", sql.where(first > 0, first)))
        case "sqrt":
            return sql.call("SQRT", sql.where(first >= 0, first))
        case "exp":
            exponent = sql.clipped(first, -sql.LARGEST_EXPONENT, sql.LARGEST_EXPONENT)
            return sql.where(~first.is_null(), sql.call("EXP", exponent))
        case "**":
            is_real = (
                (first > 0) | (first.equals(0) & (last > 0)) | ((first < 0) & last.equals(sql.call("FLOOR", last)))
            )
            special = [(last.equals(0) | first.equals(1), sql.number(1)), (first.equals(0) & (last < 0), infinity)]
            return sql.case(special, sql.call("POWER", sql.where(is_real, first), last))
    lacks_any = sql.any_of([operand.is_null() for operand in operands])
    return sql.where(~lacks_any, (sql.least if operation == "min" else sql.greatest)(*operands))


def _condition_as_number(condition: Sql) -> Sql:
    return condition.cast("INT").cast("DOUBLE")


def words_of(text: str) -> list[str]:
    """List the words and the names in backticks of a text that need not be an expression."""
    return [word.strip("`") for word in re.findall(r"`[^`]+`|[^\W\d]\w*", text)]
