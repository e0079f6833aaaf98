"""Where the engines differ, beyond what SQLGlot translates."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sqlglot import ErrorLevel, exp

from edcli.choices import SqlDialect
from edcli.errors import DataError
from edcli.export.sql import Sql, call, number, text, where
from edcli.words import quoted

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
