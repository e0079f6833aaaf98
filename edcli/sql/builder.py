"""SQL expressions that are written with Python's operators. SQLGlot quotes them, and spells them for each engine."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from sqlglot import ErrorLevel, exp

from edcli.errors import DataError
from edcli.options import SqlDialect
from edcli.text import quoted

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


# Where the engines differ, beyond what SQLGlot translates.


SOURCE, ROW = "edcli_source", "edcli_row"
_LEAST_NORMAL_SINGLE = 2**-126


def _in_least_steps(value: Sql, meets_thresholds: bool) -> Sql:
    """Rounded to the least step of float32. That is the step between doubles of the size that is added here."""
    rounded = value + 1.5 * 2**-97 - 1.5 * 2**-97
    # Rounding twice can move a tiny number by a step, which only a threshold could tell. LightGBM puts one at 1e-35.
    return where(call("ABS", value) < _LEAST_NORMAL_SINGLE, rounded, value) if meets_thresholds else rounded


class WholeRow(NamedTuple):
    """How the table's columns, whichever they are, travel as one value."""

    packed: str
    unpacked: str


class Engine:
    name: SqlDialect
    whole_row: WholeRow | None
    fence = ""  # It ends a step, and keeps the planner from writing the step's values out wherever they are used.

    def spell(self, tree: Any) -> str:
        return str(tree.sql(self.name, copy=False, unsupported_level=ErrorLevel.RAISE))

    def quoted(self, name: str) -> str:
        self.check_name(name)
        return self.spell(exp.to_identifier(name, quoted=True))

    def check_name(self, name: str) -> None:
        """Refuse one that quotes cannot protect."""

    def as_number(self, cell: Sql) -> Sql:
        return self.without_nan(cell.cast("DOUBLE"))

    def without_nan(self, value: Sql) -> Sql:
        return call("NULLIF", value, text("NaN").cast("DOUBLE"))

    def as_seconds(self, cell: Sql) -> Sql:
        """Of a date or a time, since 1970."""
        return Sql(exp.Extract(this=exp.var("EPOCH"), expression=cell.tree.copy())).cast("DOUBLE")

    def is_unreadable(self, cell: Sql, value: Sql) -> Sql | None:
        """For an engine whose columns have no fixed type. The others fail on such a cell by themselves."""
        return None

    def single(self, value: Sql, named: Callable[[Sql], Sql], meets_thresholds: bool) -> Sql:
        return value.cast("FLOAT").cast("DOUBLE")

    def exact(self, value: float) -> Sql:
        """A float32, whose last bit may settle a rounding."""
        return number(value)

    def infinity(self) -> Sql:
        return text("Infinity").cast("DOUBLE")


class DuckDb(Engine):
    name = "duckdb"
    whole_row = WholeRow(SOURCE, f"{ROW}.*")


class Postgres(Engine):
    name = "postgres"
    whole_row = WholeRow(SOURCE, f"({ROW}).*")
    fence = " OFFSET 0"

    def single(self, value: Sql, named: Callable[[Sql], Sql], meets_thresholds: bool) -> Sql:
        """It fails on a number that is too small for float32, unless that has been made 0."""
        return super().single(_in_least_steps(value, meets_thresholds), named, meets_thresholds)


class Sqlite(Engine):
    name = "sqlite"
    whole_row = None
    fence = " LIMIT -1 OFFSET 0"

    def as_number(self, cell: Sql) -> Sql:
        """A cast alone would make 0 of any text, as of the empty one that stands for a gap in an imported file."""
        return where(cell.cast("DOUBLE").equals(cell), cell.cast("DOUBLE"))

    def without_nan(self, value: Sql) -> Sql:
        return value  # Its NaN is NULL already.

    def as_seconds(self, cell: Sql) -> Sql:
        """It keeps dates as ISO text. A bare number would be taken for a Julian day."""
        days = call("JULIANDAY", cell) - call("JULIANDAY", text("1970-01-01"))
        return where(call("GLOB", text("????-??-??*"), cell), call("ROUND", days * 86_400_000) / 1_000)

    def is_unreadable(self, cell: Sql, value: Sql) -> Sql:
        return value.is_null() & call("GLOB", text("*[0-9]*"), cell)

    def single(self, value: Sql, named: Callable[[Sql], Sql], meets_thresholds: bool) -> Sql:
        """It has no float32, so the low 29 bits are rounded off by Veltkamp's splitting."""
        whole = named(_in_least_steps(value, meets_thresholds))
        return whole * (2**29 + 1) - (whole * (2**29 + 1) - whole)

    def exact(self, value: float) -> Sql:
        """It may read the last digit of a long number wrongly, but not that of a whole one."""
        numerator, denominator = float(value).as_integer_ratio()
        return number(numerator) / denominator if 2**10 < denominator < 2**53 else number(value)

    def infinity(self) -> Sql:
        return Sql(exp.Literal.number("9e999"))


class Spark(Engine):
    name = "spark"
    whole_row = WholeRow(f"STRUCT({SOURCE}.*)", f"{ROW}.*")

    def check_name(self, name: str) -> None:
        if "${" in name:
            raise DataError(f"Spark would take the name {quoted(name)} for a variable. Rename it without '${{'.")

    def as_seconds(self, cell: Sql) -> Sql:
        """By the clock that the session shows, since a date would otherwise be moved by its time zone."""
        seconds = Sql(exp.Extract(this=exp.var("SECOND"), expression=cell.tree.copy())).cast("DOUBLE")
        minutes = (call("UNIX_DATE", cell.cast("DATE")) * 24 + call("HOUR", cell)) * 60 + call("MINUTE", cell)
        return minutes * 60 + seconds


ENGINES: dict[SqlDialect, Engine] = {engine.name: engine for engine in (DuckDb(), Postgres(), Sqlite(), Spark())}


# Laying values out in the steps of one SELECT, so that each is worked out once for a row.


_STEP, _RESULT = "edcli_step_{}", "edcli_result"
_TERMS_IN_A_SUM = 50


@dataclass(frozen=True)
class _Value:
    tree: Any
    uses: frozenset[str]
    step: int


class Query:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._values: dict[str, _Value] = {}
        self._inputs: dict[str, str] = {}  # From a column of the table to its value's name.
        self.faults: list[Sql] = []  # The conditions under which `predict` would refuse the row.

    def input(self, name: str) -> Sql:
        if name not in self._inputs:
            self.engine.check_name(name)
            self._inputs[name] = self._add(_Value(column(name, SOURCE).tree, frozenset(), step=1))
        return column(self._inputs[name])

    def named(self, value: Operand) -> Sql:
        """The same value, to be used as often as need be."""
        tree = node(value)
        if isinstance(tree, exp.Column):
            return Sql(tree)
        if tree.is_number and not tree.is_int:  # PostgreSQL would work with it as a decimal.
            return Sql(tree).cast("DOUBLE")
        return column(self._in_a_step(tree))

    def _in_a_step(self, tree: Any) -> str:
        """The first that comes after all that it uses. Gives its name."""
        uses = frozenset(each.name for each in tree.find_all(exp.Column))
        return self._add(_Value(tree, uses, 1 + max((self._values[name].step for name in uses), default=0)))

    def _add(self, value: _Value) -> str:
        name = f"v{len(self._values) + 1}"
        self._values[name] = value
        return name

    def single(self, value: Sql, meets_thresholds: bool = False) -> Sql:
        """Rounded to float32, as `predict` rounds features and their encoding."""
        return self.engine.single(value, self.named, meets_thresholds)

    def total(self, terms: list[Sql]) -> Sql:
        """A long sum is made of short ones, which an engine can compile."""
        while len(terms) > _TERMS_IN_A_SUM:
            starts = range(0, len(terms), _TERMS_IN_A_SUM)
            terms = [self.total(terms[start : start + _TERMS_IN_A_SUM]) for start in starts]
        return self.named(balanced(Sql.__add__, terms) if terms else number(0))

    def select(self, table: list[str], outputs: dict[str, Sql]) -> str:
        """The table's columns, and then the outputs. `table` is its name, after any schema's."""
        engine, source = self.engine, f"{'.'.join(map(self.engine.quoted, table))} AS {SOURCE}"
        results = [self._in_a_step(node(value)) for value in outputs.values()]
        names = list(map(engine.quoted, outputs))
        if engine.whole_row:
            steps = self._steps(results, "*", f"\nFROM {source}")
            added = [f"{result} AS {name}" for result, name in zip(results, names, strict=True)]
            return f"{_select([engine.whole_row.unpacked, *added])}\nFROM (\n{steps}\n) AS {_RESULT}\n"
        # With no way to carry a row along, and no lateral join, the steps run for each row within a function of JSON.
        steps = self._steps(results, f"JSON_ARRAY(JSON_ARRAY({', '.join(results)}))", "")
        added = [f"JSON_EXTRACT({_RESULT}.value, '$[{place}]') AS {name}" for place, name in enumerate(names)]
        return f"{_select([f'{SOURCE}.*', *added])}\nFROM {source}, JSON_EACH((\n{steps}\n)) AS {_RESULT}\n"

    def _steps(self, results: list[str], selected: str, first_from: str) -> str:
        """Each passes on only what a later one needs."""
        last, wanted = max(self._values[name].step for name in results), set(results)
        engine, steps = self.engine, []
        for step in range(last, 0, -1):
            values = {name: value for name, value in self._values.items() if name in wanted}
            items = [
                f"{engine.spell(value.tree)} AS {name}" if value.step == step else name
                for name, value in values.items()
            ]
            if engine.whole_row:
                items.insert(0, f"{engine.whole_row.packed} AS {ROW}" if step == 1 else ROW)
            origin = first_from if step == 1 else f"\nFROM {_STEP.format(step - 1)}"
            steps.append(f"{_STEP.format(step)} AS ({_select(items)}{origin}{engine.fence})")
            wanted = {used for name, value in values.items() for used in (value.uses if value.step == step else [name])}
        return "WITH " + ",\n".join(reversed(steps)) + f"\nSELECT {selected} FROM {_STEP.format(last)}"


def _select(items: list[str]) -> str:
    return "SELECT\n  " + ",\n  ".join(items)
