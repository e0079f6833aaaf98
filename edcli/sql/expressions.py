"""SQL expressions, which are built with Python's operators and hold SQLGlot's nodes."""

from __future__ import annotations

import importlib
import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, SupportsInt, TypeAlias

Operand: TypeAlias = "Sql | float"

# Past this, an engine's EXP may fail where NumPy gives 0 or infinity.
LARGEST_EXPONENT = 700
# These are written as CHR(code). A backslash and `${` mean something in some engines' strings, under some settings.
_SPECIAL_CHARACTER = re.compile(r"([\x00-\x1f\x7f-\xa0\\]|\$(?=\{))")
# SQLite takes no more than 127 arguments in one call.
_MOST_ARGUMENTS = 100


class _LazyNodeTypes:
    """A stand-in for `sqlglot.exp` that loads it on first use. Every model imports this module, but few write SQL."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("sqlglot").exp, name)


exp = _LazyNodeTypes()


def _binary(kind: str, is_reflected: bool = False) -> Callable[[Sql, Operand], Sql]:
    """Make a method of `Sql` for the operator that SQLGlot calls `kind`."""

    def apply(this: Sql, other: Operand) -> Sql:
        left, right = (other, this) if is_reflected else (this, other)
        return Sql(getattr(exp, kind)(this=_parenthesised(left), expression=_parenthesised(right)))

    return apply


@dataclass(frozen=True, eq=False)
class Sql:
    """An expression. One that is used twice is written twice, unless it goes through `Query.named`.

    Python's numbers become doubles, so that no engine divides as integers.
    """

    tree: Any

    __add__, __radd__ = _binary("Add"), _binary("Add", is_reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", is_reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", is_reflected=True)
    __lt__, __le__, __gt__, __ge__ = _binary("LT"), _binary("LTE"), _binary("GT"), _binary("GTE")
    __and__, __or__ = _binary("And"), _binary("Or")
    equals, differs_from, concat = _binary("EQ"), _binary("NEQ"), _binary("DPipe")

    def __truediv__(self, other: Operand) -> Sql:
        return Sql(exp.Div(this=_parenthesised(self), expression=_parenthesised(other), typed=True))

    def __rtruediv__(self, other: float) -> Sql:
        return number(other) / self

    def __neg__(self) -> Sql:
        return Sql(exp.Neg(this=exp.Paren(this=node_of(self))))

    def __invert__(self) -> Sql:
        return Sql(exp.Not(this=_parenthesised(self)))

    def is_null(self) -> Sql:
        return Sql(exp.Is(this=_parenthesised(self), expression=exp.Null()))

    def is_in(self, items: Iterable[Sql]) -> Sql:
        listed = list(map(node_of, items))
        return Sql(exp.In(this=_parenthesised(self), expressions=listed)) if listed else Sql(exp.false())

    def commented(self, comment: str) -> Sql:
        tree = self.tree.copy()
        tree.add_comments([comment])
        return Sql(tree)

    def cast(self, type_name: str) -> Sql:
        return Sql(exp.Cast(this=node_of(self), to=exp.DataType.build(type_name)))


def null() -> Sql:
    return Sql(exp.Null())


def number(value: float) -> Sql:
    """Write a double. It always has an exponent, without which some engines would take it for a decimal."""
    assert math.isfinite(value)
    digits = repr(abs(float(value)))
    literal = exp.Literal(this=digits if "e" in digits else f"{digits.removesuffix('.0')}e0", is_string=False)
    return Sql(exp.Neg(this=literal) if value < 0 else literal)


def integer(value: SupportsInt) -> Sql:
    """Write an integer."""
    return Sql(exp.Literal.number(int(value)))


def text(value: str) -> Sql:
    """Write a string."""
    runs = _SPECIAL_CHARACTER.split(value.replace("\0", ""))  # PostgreSQL's text cannot hold NUL.
    parts = [
        Sql(exp.Chr(expressions=[integer(ord(run)).tree]) if index % 2 else exp.Literal.string(run))
        for index, run in enumerate(runs)
        if run or len(runs) == 1
    ]
    return balanced(Sql.concat, parts)


def call(name: str, *arguments: Operand) -> Sql:
    """Call a function that has this very name in the engine at hand."""
    return Sql(exp.Anonymous(this=name, expressions=list(map(node_of, arguments))))


def case(branches: Iterable[tuple[Sql, Operand]], otherwise: Operand | None = None, of: Sql | None = None) -> Sql:
    """Write a CASE, which takes the first branch whose condition holds or, with `of`, whose condition equals that."""
    ifs = [exp.If(this=node_of(condition), true=node_of(value)) for condition, value in branches]
    default = None if otherwise is None else node_of(otherwise)
    return Sql(exp.Case(this=node_of(of) if of else None, ifs=ifs, default=default) if ifs else default or exp.Null())


def where(condition: Sql, if_so: Operand, otherwise: Operand | None = None) -> Sql:
    return case([(condition, if_so)], otherwise)


def greatest(*values: Operand) -> Sql:
    """Write the largest of some values. Engines differ on a NULL among them."""
    return _extreme(exp.Greatest, values)


def least(*values: Operand) -> Sql:
    return _extreme(exp.Least, values)


def clipped(value: Operand, low: Operand, high: Operand) -> Sql:
    return least(greatest(value, low), high)


def any_of(conditions: Sequence[Sql]) -> Sql:
    return balanced(operator.or_, conditions)


def all_of(conditions: Sequence[Sql]) -> Sql:
    return Sql(exp.and_(*map(node_of, conditions), copy=False))


def _extreme(kind: Any, values: Sequence[Operand]) -> Sql:
    if len(values) > _MOST_ARGUMENTS:
        return _extreme(kind, [_extreme(kind, values[::2]), _extreme(kind, values[1::2])])
    first, *others = map(node_of, values)
    return Sql(kind(this=first, expressions=others, ignore_nulls=True) if others else first)


def balanced(combine: Callable[[Sql, Sql], Sql], values: Sequence[Sql]) -> Sql:
    """Combine many values in halves, since engines limit an expression's depth."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(balanced(combine, values[:half]), balanced(combine, values[half:]))


def column_named(name: str, table: str | None = None, is_quoted: bool = False) -> Sql:
    """Refer to a column. A user's needs its table, without which SQLite would read a missing column's name as text."""
    return Sql(exp.column(exp.to_identifier(name, quoted=is_quoted or table is not None), table=table))


def extract(part: str, moment: Sql) -> Sql:
    return Sql(exp.Extract(this=exp.var(part), expression=node_of(moment))).cast("DOUBLE")


def replaced(value: Sql, old: str, new: str) -> Sql:
    return call("REPLACE", value, text(old), text(new))


def trimmed(value: Sql, characters: str, side: str) -> Sql:
    return Sql(exp.Trim(this=node_of(value), expression=text(characters).tree, position=side))


def collated(value: Sql, collation: str) -> Sql:
    return Sql(exp.Collate(this=node_of(value), expression=exp.to_identifier(collation, quoted=True)))


def starts_with(value: Sql, *starts: str) -> Sql:
    return any_of([Sql(exp.Like(this=node_of(value), expression=text(start + "%").tree)) for start in starts])


def node_of(value: Operand) -> Any:
    """Return a value's SQLGlot node. A node belongs to one tree, so one that has a parent already is copied."""
    tree = (value if isinstance(value, Sql) else number(value)).tree
    return tree.copy() if tree.parent else tree


def _parenthesised(value: Operand) -> Any:
    tree = node_of(value)
    return exp.Paren(this=tree) if isinstance(tree, exp.Binary | exp.Not | exp.Neg | exp.In) else tree
