"""Writing a model as one SELECT.

A `Sql` is an expression that is built with Python's operators, and SQLGlot quotes it and spells it for each `Engine`.
A `Query` lays the expressions out in steps, so that each is worked out once for a row.
"""

from __future__ import annotations

import importlib
import math
import operator
import re
import unicodedata
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol, SupportsInt, TypeAlias, TypeVar

import numpy as np

from edcli.arrays import LARGEST_NUMBER, SECONDS_IN_A_DAY
from edcli.errors import DataError, UsageError
from edcli.options import SqlDialect
from edcli.spelling import MISSING_WORDS, folded, level_key
from edcli.text import quoted

T = TypeVar("T")
Operand: TypeAlias = "Sql | float"

# Past this, an engine's EXP may fail where NumPy gives 0 or infinity.
LARGEST_EXPONENT = 700
# This is past the year 9999. Databases write infinity for a date that never comes, which counts as missing.
_LATEST_SECOND = 1e12
_SMALLEST_NORMAL_FLOAT32 = 2**-126
# These are written as CHR(code). A backslash and `${` mean something in some engines' strings, under some settings.
_SPECIAL_CHARACTER = re.compile(r"([\x00-\x1f\x7f-\xa0\\]|\$(?=\{))")
# SQLite takes no more than 127 arguments in one call.
_MOST_ARGUMENTS = 100
_TERMS_IN_A_SUM = 50

# The names that a query gives to its own parts.
_SOURCE, _ROW = "edcli_source", "edcli_row"
_STEP, _RESULT = "edcli_step_{}", "edcli_result"

# These serve the matching of levels.
_SPACES = "\t\n\r\xa0"
_MARKER = "\x01"
_REPLACEMENTS_IN_A_STEP = 8
_LAST_CASED_LETTER = 0x1F000
_DIGITS = "0123456789"
_WHOLE_NUMBER = re.compile(r"-?[0-9]+")
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")


# Expressions.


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
        return Sql(exp.Neg(this=exp.Paren(this=_node(self))))

    def __invert__(self) -> Sql:
        return Sql(exp.Not(this=_parenthesised(self)))

    def is_null(self) -> Sql:
        return Sql(exp.Is(this=_parenthesised(self), expression=exp.Null()))

    def is_in(self, items: Iterable[Sql]) -> Sql:
        listed = list(map(_node, items))
        return Sql(exp.In(this=_parenthesised(self), expressions=listed)) if listed else Sql(exp.false())

    def cast(self, type_name: str) -> Sql:
        return Sql(exp.Cast(this=_node(self), to=exp.DataType.build(type_name)))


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
    return _balanced(Sql.concat, parts)


def call(name: str, *arguments: Operand) -> Sql:
    """Call a function that has this very name in the engine at hand."""
    return Sql(exp.Anonymous(this=name, expressions=list(map(_node, arguments))))


def case(branches: Iterable[tuple[Sql, Operand]], otherwise: Operand | None = None, of: Sql | None = None) -> Sql:
    """Write a CASE, which takes the first branch whose condition holds or, with `of`, whose condition equals that."""
    ifs = [exp.If(this=_node(condition), true=_node(value)) for condition, value in branches]
    default = None if otherwise is None else _node(otherwise)
    return Sql(exp.Case(this=_node(of) if of else None, ifs=ifs, default=default) if ifs else default or exp.Null())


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
    return _balanced(operator.or_, conditions)


def _extreme(kind: Any, values: Sequence[Operand]) -> Sql:
    if len(values) > _MOST_ARGUMENTS:
        return _extreme(kind, [_extreme(kind, values[::2]), _extreme(kind, values[1::2])])
    first, *others = map(_node, values)
    return Sql(kind(this=first, expressions=others, ignore_nulls=True) if others else first)


def _balanced(combine: Callable[[Sql, Sql], Sql], values: Sequence[Sql]) -> Sql:
    """Combine many values in halves, since engines limit an expression's depth."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(_balanced(combine, values[:half]), _balanced(combine, values[half:]))


def _column(name: str, table: str | None = None) -> Sql:
    """Refer to a column. A user's needs its table, without which SQLite would read a missing column's name as text."""
    return Sql(exp.column(exp.to_identifier(name, quoted=table is not None), table=table))


def _extract(part: str, moment: Sql) -> Sql:
    return Sql(exp.Extract(this=exp.var(part), expression=_node(moment))).cast("DOUBLE")


def _replaced(value: Sql, old: str, new: str) -> Sql:
    return call("REPLACE", value, text(old), text(new))


def _trimmed(value: Sql, characters: str, side: str) -> Sql:
    return Sql(exp.Trim(this=_node(value), expression=text(characters).tree, position=side))


def _collated(value: Sql, collation: str) -> Sql:
    return Sql(exp.Collate(this=_node(value), expression=exp.to_identifier(collation, quoted=True)))


def _starts_with(value: Sql, *starts: str) -> Sql:
    return any_of([Sql(exp.Like(this=_node(value), expression=text(start + "%").tree)) for start in starts])


def _node(value: Operand) -> Any:
    """Return a value's SQLGlot node. A node belongs to one tree, so one that has a parent already is copied."""
    tree = (value if isinstance(value, Sql) else number(value)).tree
    return tree.copy() if tree.parent else tree


def _parenthesised(value: Operand) -> Any:
    tree = _node(value)
    return exp.Paren(this=tree) if isinstance(tree, exp.Binary | exp.Not | exp.Neg | exp.In) else tree


# Queries.


class HasSql(Protocol):
    """A feature or a fitted function, which writes its own value."""

    def sql(self, query: Query) -> Sql: ...

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class _Value:
    """A named expression of a query, with the step that works it out."""

    tree: Any
    uses: frozenset[str]  # The names of other values.
    step: int


class Levels(NamedTuple):
    """What a column's cells are compared with."""

    texts: Sequence[str]
    by_typed_text: Mapping[str, str | None]  # As `edcli.features.typed_levels` gives it.
    yes_and_no: Collection[str]  # Their keys, if they are such a pair.


class StatedMissing(NamedTuple):
    """The spellings of --missing, and what they are as numbers and as seconds since 1970."""

    texts: Sequence[str] = ()
    numbers: Sequence[float] = ()
    seconds: Sequence[float] = ()


class Query:
    """A SELECT under construction. Each named value is worked out in the first step after all those that it uses."""

    def __init__(
        self,
        engine: Engine,
        features: Sequence[HasSql],
        levels: Mapping[str, Levels],
        durations: Collection[str] = (),
        missing: StatedMissing = StatedMissing(),  # noqa: B008
    ) -> None:
        """Start a query. `levels` is by column, and `durations` names the columns that held those in training."""
        self.engine, self._features, self.levels, self._durations = engine, features, levels, durations
        self.missing = missing
        self._values: dict[str, _Value] = {}
        self._inputs: dict[str, str] = {}  # From a column of the table to its value's name.
        self._written: dict[Hashable, Any] = {}
        self.faults: list[Sql] = []  # The conditions under which `predict` would refuse the row.

    def once(self, key: Hashable, write: Callable[[], T]) -> T:
        """Write something when it is first asked for, and reuse it afterwards."""
        if key not in self._written:
            self._written[key] = write()
        written: T = self._written[key]
        return written

    def value_of(self, part: HasSql) -> Sql:
        """Return the value of a feature or a function, which is written only once."""
        return self.once(part, lambda: part.sql(self))

    def feature(self, index: int) -> Sql:
        """Return a feature as it stands in the matrix. A missing number is NULL, and a missing level has its code."""
        return self.value_of(self._features[index])

    def number(self, name: str) -> Sql:
        """Read a column of the table as a number."""

        def write() -> Sql:
            is_duration = name in self._durations
            value = self._days(name) if is_duration else self._read(name, self.engine.as_number(self.input(name)))
            value = self._without(value, self.missing.numbers)
            self.faults.append(call("ABS", value) > LARGEST_NUMBER)
            return self.named(where(call("ABS", value) <= LARGEST_NUMBER, value))

        return self.once(("number", name), write)

    def seconds(self, name: str) -> Sql:
        """Read a column of dates as seconds since 1970."""

        def write() -> Sql:
            seconds = self._without(self._read(name, self.engine.as_seconds(self.input(name))), self.missing.seconds)
            return self.named(where(call("ABS", seconds) < _LATEST_SECOND, seconds))

        return self.once(("seconds", name), write)

    def level_keys(self, name: str) -> LevelKeys:
        """Read a column as the keys of its levels."""
        if name in self._durations:
            raise _unreadable_duration(name, "SQL cannot match them as levels")
        return self.once(("keys", name), lambda: _level_keys(self, self.input(name), self.levels[name]))

    def _without(self, value: Sql, codes: Sequence[float]) -> Sql:
        return self.named(where(~value.is_in(map(number, codes)), value)) if codes else value

    def _days(self, name: str) -> Sql:
        """Read a column of durations as days. A bare number could be in any unit, and so is a fault."""
        cell = self.input(name)
        if not (interval := self.engine.as_interval(cell)):
            raise _unreadable_duration(name, f"the query for {self.engine.name} cannot tell their unit")
        # EPOCH counts 365.25 days for a year, where `predict` counts twelve months of 30.
        days = self.named(_extract("EPOCH", interval) / SECONDS_IN_A_DAY - _extract("YEAR", interval) * 5.25)
        self.faults.append(days.is_null() & ~cell.is_null())
        return days

    def _read(self, name: str, reading: Sql) -> Sql:
        """Name the reading of a column, and count a cell that cannot be read as a fault."""
        value = self.named(reading)
        if is_unreadable := self.engine.is_unreadable(self.input(name), value):
            self.faults.append(is_unreadable)
        return value

    def input(self, name: str) -> Sql:
        """Return a column of the table, as it is."""
        if name not in self._inputs:
            self.engine.check_name(name)
            self._inputs[name] = self._add(_Value(_column(name, _SOURCE).tree, frozenset(), step=1))
        return _column(self._inputs[name])

    def named(self, value: Operand) -> Sql:
        """Give a value a name, so that it is worked out once however often it is used."""
        tree = _node(value)
        if isinstance(tree, exp.Column):
            return Sql(tree)
        if tree.is_number and not tree.is_int:  # PostgreSQL would work with it as a decimal.
            return Sql(tree).cast("DOUBLE")
        return _column(self._add_to_step(tree))

    def _add_to_step(self, tree: Any) -> str:
        """Add a value to the first step after all the values that it uses, and return its name."""
        uses = frozenset(column.name for column in tree.find_all(exp.Column))
        return self._add(_Value(tree, uses, 1 + max((self._values[name].step for name in uses), default=0)))

    def _add(self, value: _Value) -> str:
        name = f"v{len(self._values) + 1}"
        self._values[name] = value
        return name

    def as_float32(self, value: Sql, meets_thresholds: bool = False) -> Sql:
        """Round to float32, as `predict` rounds features and their encoding."""
        return self.engine.as_float32(value, self.named, meets_thresholds)

    def float32_constant(self, value: float) -> Sql:
        """Write a constant as the float32 that `predict` uses."""
        return self.engine.float32_constant(float(np.float32(value)))

    def total(self, terms: list[Sql]) -> Sql:
        """Add up some terms. A long sum is made of short ones, which an engine can compile."""
        while len(terms) > _TERMS_IN_A_SUM:
            starts = range(0, len(terms), _TERMS_IN_A_SUM)
            terms = [self.total(terms[start : start + _TERMS_IN_A_SUM]) for start in starts]
        return self.named(_balanced(operator.add, terms) if terms else number(0))

    def select(self, table: list[str], outputs: dict[str, Sql]) -> str:
        """Write the SELECT of the table's columns and then the outputs. `table` is its name, after any schema's."""
        engine, source = self.engine, f"{'.'.join(map(self.engine.quoted, table))} AS {_SOURCE}"
        results = [self._add_to_step(_node(value)) for value in outputs.values()]
        names = list(map(engine.quoted, outputs))
        engine.check_width(len(self._inputs) + len(outputs))
        if engine.whole_row:
            steps = self._steps(results, "*", f"\nFROM {source}")
            added = [f"{result} AS {name}" for result, name in zip(results, names, strict=True)]
            return f"{_select([engine.whole_row.unpacked, *added])}\nFROM (\n{steps}\n) AS {_RESULT}\n"
        # With no way to carry a row along, and no lateral join, the steps run for each row within a function of JSON.
        steps = self._steps(results, f"JSON_ARRAY(JSON_ARRAY({', '.join(results)}))", "")
        added = [f"JSON_EXTRACT({_RESULT}.value, '$[{index}]') AS {name}" for index, name in enumerate(names)]
        return f"{_select([f'{_SOURCE}.*', *added])}\nFROM {source}, JSON_EACH((\n{steps}\n)) AS {_RESULT}\n"

    def _steps(self, results: list[str], selected: str, first_from: str) -> str:
        """Write the WITH clause, in which each step passes on only what a later one needs."""
        last, wanted = max(self._values[name].step for name in results), set(results)
        engine, steps = self.engine, []
        for step in range(last, 0, -1):
            values = {name: value for name, value in self._values.items() if name in wanted}
            items = [
                f"{engine.spell(value.tree)} AS {name}" if value.step == step else name
                for name, value in values.items()
            ]
            if engine.whole_row:
                items.insert(0, f"{engine.whole_row.packed} AS {_ROW}" if step == 1 else _ROW)
            engine.check_width(len(items))
            origin = first_from if step == 1 else f"\nFROM {_STEP.format(step - 1)}"
            steps.append(f"{_STEP.format(step)} AS ({_select(items)}{origin}{engine.fence})")
            wanted = {used for name, value in values.items() for used in (value.uses if value.step == step else [name])}
        return "WITH " + ",\n".join(reversed(steps)) + f"\nSELECT {selected} FROM {_STEP.format(last)}"


def _unreadable_duration(name: str, cause: str) -> UsageError:
    return UsageError(
        f"Column {quoted(name)} held durations in training, and {cause}. Save it as a number of days, and fit again."
    )


def _select(items: list[str]) -> str:
    return "SELECT\n  " + ",\n  ".join(items)


# Engines.


class _WholeRow(NamedTuple):
    """The SQL that packs all the table's columns into one value, and the SQL that unpacks them."""

    packed: str
    unpacked: str


class Engine:
    """A database's ways, where they differ beyond what SQLGlot translates."""

    name: SqlDialect
    whole_row: _WholeRow | None
    fence = ""  # It ends a step, and keeps the planner from inlining the step's values wherever they are used.
    most_columns = math.inf  # In one SELECT.
    truth_texts = ("true", "false")  # A boolean, cast to text.

    def spell(self, tree: Any) -> str:
        """Turn a SQLGlot node into the engine's text."""
        from sqlglot import ErrorLevel

        return str(tree.sql(self.name, copy=False, unsupported_level=ErrorLevel.RAISE))

    def quoted(self, name: str) -> str:
        self.check_name(name)
        return self.spell(exp.to_identifier(name, quoted=True))

    def check_name(self, name: str) -> None:
        """Refuse a name that quotes cannot protect."""

    def check_width(self, columns: int) -> None:
        if columns > self.most_columns:
            raise UsageError(
                f"The model is too wide for {self.name}, which allows {self.most_columns:,} columns in a SELECT: a "
                f"step of the query needs {columns:,}. Fit on fewer features, or export it for duckdb."
            )

    def as_text(self, cell: Sql) -> Sql:
        """Read a cell as text that is compared by its characters, whatever the column's collation."""
        return cell.cast("TEXT")

    def lower(self, value: Sql) -> Sql:
        """Put ASCII letters in lower case, and turn no other letter into one that `folded` would not."""
        return call("LOWER", value)

    def is_typed(self, cell: Sql) -> Sql:
        """Write the test for a cell whose type, such as a boolean or a time, has a spelling of its own."""
        raise NotImplementedError

    def as_interval(self, cell: Sql) -> Sql | None:
        """Write a cell as an interval, which is NULL for a bare number. Return None if the engine cannot."""
        return None

    def as_number(self, cell: Sql) -> Sql:
        """Read a cell as a double, with NULL for a missing value."""
        return self.without_nan(cell.cast("DOUBLE"))

    def without_nan(self, value: Sql) -> Sql:
        return call("NULLIF", value, text("NaN").cast("DOUBLE"))

    def as_seconds(self, cell: Sql) -> Sql:
        """Read a date or a time as seconds since 1970."""
        return _extract("EPOCH", cell)

    def is_unreadable(self, cell: Sql, value: Sql) -> Sql | None:
        """Write the test for a bad cell, if columns have no fixed type. Other engines fail on one by themselves."""
        return None

    def as_float32(self, value: Sql, named: Callable[[Sql], Sql], meets_thresholds: bool) -> Sql:
        """Round a double to float32, and give it as a double again. `named` is `Query.named`."""
        return value.cast("FLOAT").cast("DOUBLE")

    def float32_constant(self, value: float) -> Sql:
        """Write a float32 constant exactly, since its last bit may settle a rounding."""
        return number(value)

    def infinity(self) -> Sql:
        return text("Infinity").cast("DOUBLE")


class _DuckDb(Engine):
    name = "duckdb"
    whole_row = _WholeRow(_SOURCE, f"{_ROW}.*")

    def as_text(self, cell: Sql) -> Sql:
        return _collated(cell.cast("TEXT"), "C")

    def lower(self, value: Sql) -> Sql:
        return call("LOWER", _replaced(value, "İ", _fold("İ")))  # LOWER alone would drop the dot.

    def is_typed(self, cell: Sql) -> Sql:
        return ~_starts_with(call("TYPEOF", cell), "VARCHAR", "ENUM", "UUID")

    def as_interval(self, cell: Sql) -> Sql:
        interval = Sql(exp.TryCast(this=_node(cell), to=exp.DataType.build("INTERVAL")))
        return where(call("TYPEOF", cell).equals(text("INTERVAL")), interval)


class _Postgres(Engine):
    name = "postgres"
    whole_row = _WholeRow(_SOURCE, f"({_ROW}).*")
    fence = " OFFSET 0"
    most_columns = 1_664

    def as_text(self, cell: Sql) -> Sql:
        return _collated(cell.cast("TEXT"), "C")

    def is_typed(self, cell: Sql) -> Sql:
        """List the types, since those of text include any enum. COALESCE turns a domain into its base type."""
        types = "bool,int2,int4,int8,numeric,float4,float8,money,date,time,timetz,timestamp,timestamptz,interval,inet"
        listed = Sql(exp.var(f"'{{{types}}}'::regtype[]"))
        return call("PG_TYPEOF", call("COALESCE", cell, null())).equals(call("ANY", listed))

    def as_interval(self, cell: Sql) -> Sql:
        return cell  # With a number, the query fails.

    def as_float32(self, value: Sql, named: Callable[[Sql], Sql], meets_thresholds: bool) -> Sql:
        """Make 0 of a number that is too small for float32 first, or the cast would fail."""
        return super().as_float32(_rounded_to_subnormal(value, meets_thresholds), named, meets_thresholds)


class _Sqlite(Engine):
    name = "sqlite"
    whole_row = None
    fence = " LIMIT -1 OFFSET 0"
    most_columns = 2_000
    truth_texts = ("1", "0")

    def is_typed(self, cell: Sql) -> Sql:
        return call("TYPEOF", cell).is_in(map(text, ("integer", "real")))

    def as_number(self, cell: Sql) -> Sql:
        """Cast only numbers. A bare cast makes 0 of any text, even the empty one of an imported missing value."""
        return where(cell.cast("DOUBLE").equals(cell), cell.cast("DOUBLE"))

    def without_nan(self, value: Sql) -> Sql:
        return value  # Its NaN is NULL already.

    def as_seconds(self, cell: Sql) -> Sql:
        """Read ISO text, which is how SQLite keeps dates. It would take a bare number for a Julian day."""
        days = call("JULIANDAY", cell) - call("JULIANDAY", text("1970-01-01"))
        return where(call("GLOB", text("????-??-??*"), cell), call("ROUND", days * 86_400_000) / 1_000)

    def is_unreadable(self, cell: Sql, value: Sql) -> Sql:
        return value.is_null() & call("GLOB", text("*[0-9]*"), cell)

    def as_float32(self, value: Sql, named: Callable[[Sql], Sql], meets_thresholds: bool) -> Sql:
        """Round off the low 29 bits by Veltkamp's splitting, since SQLite has no float32."""
        double = named(_rounded_to_subnormal(value, meets_thresholds))
        return double * (2**29 + 1) - (double * (2**29 + 1) - double)

    def float32_constant(self, value: float) -> Sql:
        """Write a ratio of whole numbers where need be, since SQLite may misread the last digit of a long fraction."""
        numerator, denominator = float(value).as_integer_ratio()
        return number(numerator) / denominator if 2**10 < denominator < 2**53 else number(value)

    def infinity(self) -> Sql:
        return Sql(exp.Literal.number("9e999"))


class _Spark(Engine):
    name = "spark"
    whole_row = _WholeRow(f"STRUCT({_SOURCE}.*)", f"{_ROW}.*")

    def check_name(self, name: str) -> None:
        if "${" in name:
            raise DataError(f"Spark would take the name {quoted(name)} for a variable. Rename it without '${{'.")

    def is_typed(self, cell: Sql) -> Sql:
        return ~_starts_with(call("TYPEOF", cell), "string", "varchar", "char")

    def as_seconds(self, cell: Sql) -> Sql:
        """Go by the clock that the session shows, since a date would otherwise be moved by its time zone."""
        minutes = (call("UNIX_DATE", cell.cast("DATE")) * 24 + call("HOUR", cell)) * 60 + call("MINUTE", cell)
        return minutes * 60 + _extract("SECOND", cell)


ENGINES: dict[SqlDialect, Engine] = {engine.name: engine for engine in (_DuckDb(), _Postgres(), _Sqlite(), _Spark())}


def _rounded_to_subnormal(value: Sql, meets_thresholds: bool) -> Sql:
    """Round to a multiple of the smallest float32, which is the spacing of doubles of the size that is added here."""
    rounded = value + 1.5 * 2**-97 - 1.5 * 2**-97
    # Rounding twice can move a tiny number by a step, which only a threshold could tell. LightGBM puts one at 1e-35.
    return where(call("ABS", value) < _SMALLEST_NORMAL_FLOAT32, rounded, value) if meets_thresholds else rounded


# Matching the levels of a category.


class LevelKeys(NamedTuple):
    """A text column in the two forms by which its levels are matched."""

    folded: Sql  # As `edcli.spelling.folded` gives it.
    key: Sql  # It is empty for a missing value.


def _level_keys(query: Query, cell: Sql, levels: Levels) -> LevelKeys:
    """Write what `edcli.spelling.level_key` does to a cell. It need only be right for the known `levels`."""
    stated = query.missing.texts
    plain = _folded(query, _as_in_training(query, cell, levels.by_typed_text), [*levels.texts, *stated])
    if stated:
        whole = [f"{code:.0f}{end}" for code in query.missing.numbers if code == int(code) for end in ("", ".0", ".00")]
        plain = query.named(where(plain.is_in(map(text, sorted({*map(folded, stated), *whole}))), text(""), plain))
    trimmed = query.named(_trimmed(plain, ".", "TRAILING"))
    key = query.named(where(trimmed.equals(text("")), plain, trimmed))
    keys = set(map(level_key, levels.texts))
    if any(map(_WHOLE_NUMBER.fullmatch, keys)):
        key = _as_whole_number(query, key)
    if fractions := sorted(filter(_FRACTION.fullmatch, keys)):
        has_comma = key.is_in(text(fraction.replace(".", ",")) for fraction in fractions)
        key = where(has_comma, _replaced(key, ",", "."), key)
    is_missing = plain.is_in(map(text, sorted(MISSING_WORDS)))
    return LevelKeys(plain, query.named(where(is_missing, text(""), key)))


def _as_in_training(query: Query, cell: Sql, by_typed_text: Mapping[str, str | None]) -> Sql:
    """Write a cell as text, and a typed one as its level. It is a fault if it may be any of several, or respelled."""
    written = query.named(call("COALESCE", query.engine.as_text(cell), text("")))
    is_typed = query.named(query.engine.is_typed(cell))
    has_point = _replaced(written, ".", "").differs_from(written)
    short = query.named(
        where(is_typed & has_point, _trimmed(_trimmed(written, "0", "TRAILING"), ".", "TRAILING"), written)
    )
    # Every spelling of a plain number or a boolean is known, so one that is no level is unseen.
    marks = _trimmed(_trimmed(_trimmed(short, "-", "LEADING"), _DIGITS, "LEADING"), _DIGITS, "TRAILING")
    is_plain = call("LOWER", marks).is_in(map(text, ("", ".", "nan", "true", "false")))
    branches = ((text(typed), null() if key is None else text(key)) for typed, key in by_typed_text.items())
    level = query.named(where(is_typed, case(branches, where(is_plain, short), of=short), short))
    query.faults.append(level.is_null())
    return call("COALESCE", level, text(""))


def _folded(query: Query, cell: Sql, levels: Collection[str]) -> Sql:
    """Write what `edcli.spelling.folded` does to a cell. It need only be right for the known `levels`."""
    # Where letters compose or are reordered, replacing them one by one would not do.
    irregular = sorted(
        level for level in levels if not (unicodedata.is_normalized("NFKC", level) and level.isprintable())
    )
    if irregular:
        trimmed = query.named(call("TRIM", cell))
        cell = query.named(case(((text(level), text(folded(level))) for level in irregular), trimmed, of=trimmed))
    for count, (old, new) in enumerate(_respellings(levels), 1):
        cell = _replaced(cell, old, new)
        if count % _REPLACEMENTS_IN_A_STEP == 0:
            cell = query.named(cell)
    # Each space gets a marker, and then goes if a marker comes before it.
    marked = _replaced(query.named(query.engine.lower(call("TRIM", cell))), " ", " " + _MARKER)
    return query.named(_replaced(_replaced(marked, _MARKER + " ", ""), _MARKER, ""))


def _respellings(levels: Collection[str]) -> list[tuple[str, str]]:
    """List the replacements that fold these levels' other letters, since LOWER can be trusted only with ASCII."""
    keys = "\n".join(map(level_key, levels))
    letters = {letter for letter in set(keys) | set("".join(levels)) if not letter.isascii()}
    forms = letters | set(_SPACES) | ({"ß"} if "ss" in keys else set())
    if letters:
        forms |= {form for letter in letters for form in _other_cases().get(letter, ())}
    forms |= {unicodedata.normalize("NFD", form) for form in forms if _fold(form) in letters}
    changes = {form: " " if form.isspace() else _fold(form) for form in forms}
    return sorted(((old, new) for old, new in changes.items() if old != new), key=lambda pair: (-len(pair[0]), pair))


def _fold(letters: str) -> str:
    return unicodedata.normalize("NFKC", letters).casefold()


@cache
def _other_cases() -> dict[str, list[str]]:
    """Map each case-folded letter to the letters that fold to it."""
    others: dict[str, list[str]] = {}
    for letter in map(chr, range(_LAST_CASED_LETTER)):
        if letter.casefold() != letter:
            others.setdefault(letter.casefold(), []).append(letter)
    return others


def _as_whole_number(query: Query, key: Sql) -> Sql:
    """Drop the plus, the leading zeros and a last `.0` from a key that is a whole number."""
    first = call("SUBSTR", key, integer(1), integer(1))
    unsigned = query.named(where(first.is_in(map(text, "+-")), call("SUBSTR", key, integer(2)), key))
    rest = query.named(_trimmed(unsigned, _DIGITS, "LEADING"))
    digits = query.named(call("SUBSTR", unsigned, integer(1), call("LENGTH", unsigned) - call("LENGTH", rest)))
    is_whole = digits.differs_from(text("")) & rest.is_in(map(text, ("", ".0", ",0")))
    shortest = call("COALESCE", call("NULLIF", _trimmed(digits, "0", "LEADING"), text("")), text("0"))
    return query.named(where(is_whole, where(first.equals(text("-")), text("-"), text("")).concat(shortest), key))
