"""The databases that a query can be written for, and the ways in which they differ."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from edcli.errors import DataError, UsageError
from edcli.options import SqlDialect
from edcli.spelling import folded
from edcli.sql.expressions import (
    Sql,
    call,
    collated,
    exp,
    extract,
    node_of,
    null,
    number,
    replaced,
    starts_with,
    text,
    where,
)
from edcli.text import quoted

# The names that a query gives to the table, and to the value that carries a whole row of it.
SOURCE, ROW = "edcli_source", "edcli_row"
_SMALLEST_NORMAL_FLOAT32 = 2**-126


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
        return extract("EPOCH", cell)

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
    whole_row = _WholeRow(SOURCE, f"{ROW}.*")

    def as_text(self, cell: Sql) -> Sql:
        return collated(cell.cast("TEXT"), "C")

    def lower(self, value: Sql) -> Sql:
        return call("LOWER", replaced(value, "İ", folded("İ")))  # LOWER alone would drop the dot.

    def is_typed(self, cell: Sql) -> Sql:
        return ~starts_with(call("TYPEOF", cell), "VARCHAR", "ENUM", "UUID")

    def as_interval(self, cell: Sql) -> Sql:
        interval = Sql(exp.TryCast(this=node_of(cell), to=exp.DataType.build("INTERVAL")))
        return where(call("TYPEOF", cell).equals(text("INTERVAL")), interval)


class _Postgres(Engine):
    name = "postgres"
    whole_row = _WholeRow(SOURCE, f"({ROW}).*")
    fence = " OFFSET 0"
    most_columns = 1_664

    def as_text(self, cell: Sql) -> Sql:
        return collated(cell.cast("TEXT"), "C")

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
    whole_row = _WholeRow(f"STRUCT({SOURCE}.*)", f"{ROW}.*")

    def check_name(self, name: str) -> None:
        if "${" in name:
            raise DataError(f"Spark would take the name {quoted(name)} for a variable. Rename it without '${{'.")

    def is_typed(self, cell: Sql) -> Sql:
        return ~starts_with(call("TYPEOF", cell), "string", "varchar", "char")

    def as_seconds(self, cell: Sql) -> Sql:
        """Go by the clock that the session shows, since a date would otherwise be moved by its time zone."""
        minutes = (call("UNIX_DATE", cell.cast("DATE")) * 24 + call("HOUR", cell)) * 60 + call("MINUTE", cell)
        return minutes * 60 + extract("SECOND", cell)


ENGINES: dict[SqlDialect, Engine] = {engine.name: engine for engine in (_DuckDb(), _Postgres(), _Sqlite(), _Spark())}


def _rounded_to_subnormal(value: Sql, meets_thresholds: bool) -> Sql:
    """Round to a multiple of the smallest float32, which is the spacing of doubles of the size that is added here."""
    rounded = value + 1.5 * 2**-97 - 1.5 * 2**-97
    # Rounding twice can move a tiny number by a step, which only a threshold could tell. LightGBM puts one at 1e-35.
    return where(call("ABS", value) < _SMALLEST_NORMAL_FLOAT32, rounded, value) if meets_thresholds else rounded
