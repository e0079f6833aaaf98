"""SQL expressions that are written with Python's operators. SQLGlot quotes them, and spells them for each engine."""

from __future__ import annotations

import importlib
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol, SupportsInt, TypeAlias, TypeVar

import numpy as np

from edcli.arrays import LARGEST_NUMBER
from edcli.errors import DataError
from edcli.options import SqlDialect
from edcli.text import MISSING_WORDS, folded, level_key, quoted

# These are written by their numbers. A backslash and `${` mean something in some engines' text, under some settings.
_SPECIAL_CHARACTER = re.compile(r"([\x00-\x1f\x7f-\xa0\\]|\$(?=\{))")
# SQLite takes no more than 127 in one call.
_MOST_ARGUMENTS = 100

T = TypeVar("T")
Operand: TypeAlias = "Sql | float"

# Past this, an engine may fail where NumPy gives 0 or infinity.
LARGEST_EXPONENT = 700
# This is past the year 9999. Databases write infinity for a date that never comes, which counts as missing.
_LATEST_SECOND = 1e12


class _NodeTypes:
    """Stands for `sqlglot.exp`, and loads it on first use. Every model imports this module, but few runs write SQL."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("sqlglot").exp, name)


exp = _NodeTypes()


def _binary(kind: str, is_reflected: bool = False) -> Callable[[Sql, Operand], Sql]:
    def apply(this: Sql, other: Operand) -> Sql:
        left, right = (other, this) if is_reflected else (this, other)
        return Sql(getattr(exp, kind)(this=_enclosed(left), expression=_enclosed(right)))

    return apply


@dataclass(frozen=True, eq=False)
class Sql:
    """Every number is a double, so that no engine divides as integers. One that is used twice is written twice."""

    tree: Any

    __add__, __radd__ = _binary("Add"), _binary("Add", is_reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", is_reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", is_reflected=True)
    __lt__, __le__, __gt__, __ge__ = _binary("LT"), _binary("LTE"), _binary("GT"), _binary("GTE")
    __and__, __or__ = _binary("And"), _binary("Or")
    equals, differs_from, followed_by = _binary("EQ"), _binary("NEQ"), _binary("DPipe")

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


def whole(value: SupportsInt) -> Sql:
    return Sql(exp.Literal.number(int(value)))


def text(value: str) -> Sql:
    runs = _SPECIAL_CHARACTER.split(value.replace("\0", ""))  # PostgreSQL's text has none.
    parts = [
        Sql(exp.Chr(expressions=[whole(ord(run)).tree]) if index % 2 else exp.Literal.string(run))
        for index, run in enumerate(runs)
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
        from sqlglot import ErrorLevel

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


class HasSql(Protocol):
    """A feature or a fitted function, which writes its own value."""

    def sql(self, query: Query) -> Sql: ...

    def __hash__(self) -> int: ...


class Query:
    def __init__(self, engine: Engine, features: Sequence[HasSql], levels: Mapping[str, Sequence[str]]) -> None:
        """`levels` holds the texts that each column is compared with."""
        self.engine, self._features, self._levels = engine, features, levels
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
        return self.once(part, lambda: part.sql(self))

    def feature(self, index: int) -> Sql:
        """Give a feature as it stands in the matrix. A missing number is NULL, and a missing level has its code."""
        return self.value_of(self._features[index])

    def number(self, name: str) -> Sql:
        """Read a column of the table as a number."""

        def write() -> Sql:
            value = self._read(name, self.engine.as_number(self.input(name)))
            self.faults.append(call("ABS", value) > LARGEST_NUMBER)
            return self.named(where(call("ABS", value) <= LARGEST_NUMBER, value))

        return self.once(("number", name), write)

    def seconds(self, name: str) -> Sql:
        """Read a column of dates as seconds since 1970."""

        def write() -> Sql:
            seconds = self._read(name, self.engine.as_seconds(self.input(name)))
            return self.named(where(call("ABS", seconds) < _LATEST_SECOND, seconds))

        return self.once(("seconds", name), write)

    def level_keys(self, name: str) -> LevelKeys:
        """Read a column as the keys of its levels."""
        return self.once(("keys", name), lambda: _level_keys(self, self.input(name), self._levels[name]))

    def _read(self, name: str, reading: Sql) -> Sql:
        value = self.named(reading)
        if is_unreadable := self.engine.is_unreadable(self.input(name), value):
            self.faults.append(is_unreadable)
        return value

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

    def exact(self, value: float) -> Sql:
        """Write a constant as the float32 that `predict` uses."""
        return self.engine.exact(float(np.float32(value)))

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
        added = [f"JSON_EXTRACT({_RESULT}.value, '$[{index}]') AS {name}" for index, name in enumerate(names)]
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


# The key of a category's cell, as `edcli.text.level_key` gives it. It need only be right for the known levels.

_SPACES = "\t\n\r\xa0"
_MARKER = "\x01"
_REPLACEMENTS_IN_A_STEP = 8
_LAST_CASED_LETTER = 0x1F000
_WHOLE_NUMBER = re.compile(r"-?[0-9]+")
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")


class LevelKeys(NamedTuple):
    folded: Sql
    key: Sql  # Empty for a gap.


def _level_keys(query: Query, cell: Sql, levels: Collection[str]) -> LevelKeys:
    plain = _folded(query, call("COALESCE", cell.cast("TEXT"), text("")), levels)
    trimmed = query.named(_trimmed(plain, ".", "TRAILING"))
    key = query.named(where(trimmed.equals(text("")), plain, trimmed))
    keys = set(map(level_key, levels))
    if any(map(_WHOLE_NUMBER.fullmatch, keys)):
        key = _as_whole_number(query, key)
    if fractions := sorted(filter(_FRACTION.fullmatch, keys)):
        has_comma = key.is_in(text(each.replace(".", ",")) for each in fractions)
        key = where(has_comma, _replaced(key, ",", "."), key)
    is_missing = plain.is_in(map(text, sorted(MISSING_WORDS)))
    return LevelKeys(plain, query.named(where(is_missing, text(""), key)))


def _folded(query: Query, cell: Sql, levels: Collection[str]) -> Sql:
    # Where letters compose or change places, replacing them one by one would not do.
    intricate = sorted(
        level for level in levels if not (unicodedata.is_normalized("NFKC", level) and level.isprintable())
    )
    if intricate:
        trimmed = query.named(call("TRIM", cell))
        cell = query.named(case(((text(level), text(folded(level))) for level in intricate), trimmed, of=trimmed))
    for count, (old, new) in enumerate(_respellings(levels), 1):
        cell = _replaced(cell, old, new)
        if count % _REPLACEMENTS_IN_A_STEP == 0:
            cell = query.named(cell)
    # Each space gets a marker, and then goes if a marker comes before it.
    marked = _replaced(query.named(call("LOWER", call("TRIM", cell))), " ", " " + _MARKER)
    return query.named(_replaced(_replaced(marked, _MARKER + " ", ""), _MARKER, ""))


def _respellings(levels: Collection[str]) -> list[tuple[str, str]]:
    """LOWER can be trusted only with ASCII, so the other letters of these levels are each replaced."""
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
    others: dict[str, list[str]] = {}
    for letter in map(chr, range(_LAST_CASED_LETTER)):
        if letter.casefold() != letter:
            others.setdefault(letter.casefold(), []).append(letter)
    return others


def _as_whole_number(query: Query, key: Sql) -> Sql:
    """Where it is one, without a plus, leading zeros or a last `.0`."""
    first = call("SUBSTR", key, whole(1), whole(1))
    unsigned = query.named(where(first.is_in(map(text, "+-")), call("SUBSTR", key, whole(2)), key))
    rest = query.named(_trimmed(unsigned, "0123456789", "LEADING"))
    digits = query.named(call("SUBSTR", unsigned, whole(1), call("LENGTH", unsigned) - call("LENGTH", rest)))
    is_whole = digits.differs_from(text("")) & rest.is_in(map(text, ("", ".0", ",0")))
    shortest = call("COALESCE", call("NULLIF", _trimmed(digits, "0", "LEADING"), text("")), text("0"))
    return query.named(where(is_whole, where(first.equals(text("-")), text("-"), text("")).followed_by(shortest), key))


def _replaced(value: Sql, old: str, new: str) -> Sql:
    return call("REPLACE", value, text(old), text(new))


def _trimmed(value: Sql, characters: str, side: str) -> Sql:
    return Sql(exp.Trim(this=node(value), expression=text(characters).tree, position=side))
