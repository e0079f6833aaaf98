"""SQL expressions that are written with Python's operators. SQLGlot quotes them, and spells them for each engine."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from sqlglot import exp

# These are written by their numbers. A backslash and `${` mean something in some engines' text, under some settings.
_SPECIAL_CHARACTER = re.compile(r"([\x00-\x1f\x7f-\xa0\\]|\$(?=\{))")
# SQLite takes no more than 127 in one call.
_MOST_ARGUMENTS = 100

Operand: TypeAlias = "Sql | float"


def _binary(kind: type[exp.Binary], is_reflected: bool = False) -> Callable[[Sql, Operand], Sql]:
    def apply(this: Sql, other: Operand) -> Sql:
        left, right = (other, this) if is_reflected else (this, other)
        return Sql(kind(this=_enclosed(left), expression=_enclosed(right)))

    return apply


@dataclass(frozen=True, eq=False)
class Sql:
    """Every number is a double, so that no engine divides as integers. One that is used twice is written twice."""

    tree: Any

    __add__, __radd__ = _binary(exp.Add), _binary(exp.Add, is_reflected=True)
    __sub__, __rsub__ = _binary(exp.Sub), _binary(exp.Sub, is_reflected=True)
    __mul__, __rmul__ = _binary(exp.Mul), _binary(exp.Mul, is_reflected=True)
    __lt__, __le__, __gt__, __ge__ = _binary(exp.LT), _binary(exp.LTE), _binary(exp.GT), _binary(exp.GTE)
    __and__, __or__ = _binary(exp.And), _binary(exp.Or)
    equals, differs_from, followed_by = _binary(exp.EQ), _binary(exp.NEQ), _binary(exp.DPipe)

    def __truediv__(self, other: Operand) -> Sql:
        return Sql(exp.Div(this=_enclosed(self), expression=_enclosed(other), typed=True))

    def __rtruediv__(self, other: float) -> Sql:
        return number(other) / self

    def __neg__(self) -> Sql:
        return Sql(exp.Neg(this=exp.Paren(this=node(self))))

    def __invert__(self) -> Sql:
        return Sql(exp.Not(this=_enclosed(self)))

    def is_null(self) -> Sql:
        return Sql(exp.Is(this=_enclosed(self), expression=exp.Null()))

    def is_in(self, items: Iterable[Sql]) -> Sql:
        listed = list(map(node, items))
        return Sql(exp.In(this=_enclosed(self), expressions=listed)) if listed else Sql(exp.false())

    def cast(self, type_name: str) -> Sql:
        return Sql(exp.Cast(this=node(self), to=exp.DataType.build(type_name)))


def node(value: Operand) -> Any:
    """A node belongs to one tree, so one that is taken is copied."""
    tree = (value if isinstance(value, Sql) else number(value)).tree
    return tree.copy() if tree.parent else tree


def _enclosed(value: Operand) -> Any:
    tree = node(value)
    return exp.Paren(this=tree) if isinstance(tree, exp.Binary | exp.Not | exp.Neg | exp.In) else tree


def null() -> Sql:
    return Sql(exp.Null())


def number(value: float) -> Sql:
    """Without an exponent, some engines would take it for a decimal."""
    assert math.isfinite(value)
    digits = repr(abs(float(value)))
    literal = exp.Literal(this=digits if "e" in digits else f"{digits.removesuffix('.0')}e0", is_string=False)
    return Sql(exp.Neg(this=literal) if value < 0 else literal)


def whole(value: int) -> Sql:
    return Sql(exp.Literal.number(int(value)))


def text(value: str) -> Sql:
    runs = _SPECIAL_CHARACTER.split(value.replace("\0", ""))  # PostgreSQL's text has none.
    parts = [
        Sql(exp.Chr(expressions=[whole(ord(run)).tree]) if place % 2 else exp.Literal.string(run))
        for place, run in enumerate(runs)
        if run or len(runs) == 1
    ]
    return balanced(Sql.followed_by, parts)


def column(name: str, table: str | None = None) -> Sql:
    """A user's column has a table. Without one, SQLite would read a missing column's name as text."""
    return Sql(exp.column(exp.to_identifier(name, quoted=table is not None), table=table))


def call(name: str, *arguments: Operand) -> Sql:
    """A function that has this name in the engine at hand."""
    return Sql(exp.Anonymous(this=name, expressions=list(map(node, arguments))))


def case(branches: Iterable[tuple[Sql, Operand]], otherwise: Operand | None = None, of: Sql | None = None) -> Sql:
    """The value of the first branch whose condition holds or, with `of`, which equals that."""
    ifs = [exp.If(this=node(condition), true=node(value)) for condition, value in branches]
    default = None if otherwise is None else node(otherwise)
    return Sql(exp.Case(this=node(of) if of else None, ifs=ifs, default=default) if ifs else default or exp.Null())


def where(condition: Sql, if_so: Operand, otherwise: Operand | None = None) -> Sql:
    return case([(condition, if_so)], otherwise)


def greatest(*values: Operand) -> Sql:
    """Engines differ on a NULL among them."""
    return _extreme(exp.Greatest, values)


def least(*values: Operand) -> Sql:
    return _extreme(exp.Least, values)


def _extreme(kind: Any, values: Sequence[Operand]) -> Sql:
    if len(values) > _MOST_ARGUMENTS:
        return _extreme(kind, [_extreme(kind, values[::2]), _extreme(kind, values[1::2])])
    first, *others = map(node, values)
    return Sql(kind(this=first, expressions=others, ignore_nulls=True) if others else first)


def clipped(value: Operand, low: Operand, high: Operand) -> Sql:
    return least(greatest(value, low), high)


def balanced(combine: Callable[[Sql, Sql], Sql], values: Sequence[Sql]) -> Sql:
    """Engines limit an expression's depth, so many values are combined in halves."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(balanced(combine, values[:half]), balanced(combine, values[half:]))


def any_of(conditions: Sequence[Sql]) -> Sql:
    return balanced(lambda left, right: left | right, conditions)
