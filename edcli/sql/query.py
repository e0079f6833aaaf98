"""A SELECT in steps, which reads a table's columns as `predict` does and works out each value once for a row."""

from __future__ import annotations

import operator
import re
import unicodedata
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from edcli.arrays import LARGEST_NUMBER, SECONDS_IN_A_DAY
from edcli.errors import UsageError
from edcli.spelling import MISSING_WORDS, folded, level_key
from edcli.sql.engines import ROW, SOURCE, Engine
from edcli.sql.expressions import (
    Operand,
    Sql,
    balanced,
    call,
    case,
    column_named,
    exp,
    extract,
    integer,
    node_of,
    null,
    number,
    replaced,
    text,
    trimmed,
    where,
)
from edcli.text import quoted

T = TypeVar("T")

# This is past the year 9999. Databases write infinity for a date that never comes, which counts as missing.
_LATEST_SECOND = 1e12
_TERMS_IN_A_SUM = 50

# The names that a query gives to its steps and to their result.
_STEP, _RESULT = "edcli_step_{}", "edcli_result"
# A value may keep a name of this form, which no engine cuts short and no other value has.
_PLAIN_NAME = re.compile(r"(?!v[0-9]+$|edcli_)[a-z][a-z0-9_ ]{0,59}", re.ASCII | re.IGNORECASE)

# These serve the matching of levels.
_SPACES = "\t\n\r\xa0"
_MARKER = "\x01"
_REPLACEMENTS_IN_A_STEP = 8
_LAST_CASED_LETTER = 0x1F000
_DIGITS = "0123456789"
_DIGIT, _WORD = re.compile("[0-9]"), re.compile(r"[^\W\d]")
_WHOLE_NUMBER = re.compile(r"-?[0-9]+")
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")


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
        self.engine, self.features, self.levels, self._durations = engine, features, levels, durations
        self.missing = missing
        self._values: dict[str, _Value] = {}
        self._readable_names: set[str] = set()  # Those that are not numbered.
        self._laid_out: set[str] = set()
        self._inputs: set[str] = set()  # The columns of the table that it reads.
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
        return self.value_of(self.features[index])

    def number(self, name: str) -> Sql:
        """Read a column of the table as a number."""
        value = self.unbounded_number(name)
        return self.once(("bounded", name), lambda: self.named(where(call("ABS", value) <= LARGEST_NUMBER, value)))

    def unbounded_number(self, name: str) -> Sql:
        """Read a number that is only to be compared, so that one which is too large need not be taken out."""

        def write() -> Sql:
            is_duration = name in self._durations
            value = self._days(name) if is_duration else self._read(name, self.engine.as_number(self.input(name)))
            value = self._without(value, self.missing.numbers)
            self.faults.append(call("ABS", value) > LARGEST_NUMBER)
            return value

        return self.once(("number", name), write)

    def seconds(self, name: str) -> Sql:
        """Read a column of dates as seconds since 1970."""

        def write() -> Sql:
            seconds = self._without(self._read(name, self.engine.as_seconds(self.input(name))), self.missing.seconds)
            return self.named(where(call("ABS", seconds) < _LATEST_SECOND, seconds), f"{name} in seconds")

        return self.once(("seconds", name), write)

    def level_keys(self, name: str) -> LevelKeys:
        """Read a column as the keys of its levels."""
        if name in self._durations:
            raise _unreadable_duration(name, "SQL cannot match them as levels")
        return self.once(("keys", name), lambda: _level_keys(self, name))

    def has_plain_levels(self, name: str, levels: Collection[str]) -> bool:
        """Tell whether a column's levels are words that no type of a database respells, but for yes and no."""
        are_words = all(level_key(level) and _WORD.match(level) for level in levels)
        is_typed = self.levels[name].by_typed_text.keys() - set(self.engine.truth_texts)
        return are_words and not (is_typed or self.missing.texts or name in self._durations)

    def has_plain_level(self, name: str, keys: Collection[str], known: Collection[str]) -> Sql:
        """Test such a column for some keys, in one step. `known` has every text that it is ever tested for."""

        def write() -> Sql:
            written = call("COALESCE", self.engine.as_text(self.input(name)), text(""))
            return self.named(trimmed(_folded(self, written, known), ".", "TRAILING"), name)

        spellings = [*keys, *(f"{key}.0" for key in keys if _WHOLE_NUMBER.fullmatch(key))]
        column = self.once(("plain", name), write)
        return column.is_in(map(text, spellings)) if len(spellings) > 1 else column.equals(text(spellings[0]))

    def _without(self, value: Sql, codes: Sequence[float]) -> Sql:
        return self.named(where(~value.is_in(map(number, codes)), value)) if codes else value

    def _days(self, name: str) -> Sql:
        """Read a column of durations as days. A bare number could be in any unit, and so is a fault."""
        cell = self.input(name)
        if not (interval := self.engine.as_interval(cell)):
            raise _unreadable_duration(name, f"the query for {self.engine.name} cannot tell their unit")
        # EPOCH counts 365.25 days for a year, where `predict` counts twelve months of 30.
        days = self.named(extract("EPOCH", interval) / SECONDS_IN_A_DAY - extract("YEAR", interval) * 5.25)
        self.faults.append(days.is_null() & ~cell.is_null())
        return days

    def _read(self, name: str, reading: Sql) -> Sql:
        """Name the reading of a column, and count a cell that cannot be read as a fault."""
        value = self.named(reading, name)
        if is_unreadable := self.engine.is_unreadable(self.input(name), value):
            self.faults.append(is_unreadable)
        return value

    def input(self, name: str) -> Sql:
        """Return a column of the table, as it is."""
        self.engine.check_name(name)
        self._inputs.add(name)
        return column_named(name, SOURCE)

    def laid_out(self, value: Sql, name: str) -> Sql:
        """Name a value for people, with a line for each branch of a CASE. Any later one of that name is numbered."""
        count = len(self._laid_out)
        named = self.named(value, f"{name}_{count + 1}" if count else name)
        self._laid_out.add(named.tree.name)
        return named

    def named(self, value: Operand, wanted_name: str = "") -> Sql:
        """Give a value a name, so that it is worked out once however often it is used. A wanted one may not be free."""
        tree = node_of(value)
        if isinstance(tree, exp.Column):
            return Sql(tree)
        if tree.is_number and not tree.is_int:  # PostgreSQL would work with it as a decimal.
            return Sql(tree).cast("DOUBLE")
        is_free = _PLAIN_NAME.fullmatch(wanted_name) and wanted_name.casefold() not in map(
            str.casefold, self._readable_names
        )
        if not is_free:
            return column_named(self._add_to_step(tree))
        self._readable_names.add(wanted_name)
        return column_named(self._add_to_step(tree, wanted_name), is_quoted=True)

    def _add_to_step(self, tree: Any, name: str = "") -> str:
        """Add a value to the first step after all the values that it uses, and return its name."""
        columns = list(tree.find_all(exp.Column))
        if not all(column.table for column in columns):  # Only the first step sees the table.
            for column in [column for column in columns if column.table]:
                passed_on = self.once(("input", column.name), partial(self._add_to_step, column.copy()))
                column.replace(column_named(passed_on).tree)
        uses = frozenset(column.name for column in tree.find_all(exp.Column) if not column.table)
        name = name or f"v{len(self._values) + 1}"
        self._values[name] = _Value(tree, uses, 1 + max((self._values[used].step for used in uses), default=0))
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
        return self.named(balanced(operator.add, terms) if terms else number(0))

    def select(self, table: list[str], outputs: dict[str, Sql]) -> str:
        """Write the SELECT of the table's columns and then the outputs. `table` is its name, after any schema's."""
        engine, source = self.engine, f"{'.'.join(map(self.engine.quoted, table))} AS {SOURCE}"
        results = [self._add_to_step(node_of(value)) for value in outputs.values()]
        names = list(map(engine.quoted, outputs))
        engine.check_width(len(self._inputs) + len(outputs))
        if engine.whole_row:
            steps = self._steps(results, "*", f"\nFROM {source}")
            added = [f"{result} AS {name}" for result, name in zip(results, names, strict=True)]
            return f"{_select([engine.whole_row.unpacked, *added])}\nFROM (\n{steps}\n) AS {_RESULT}\n"
        # With no way to carry a row along, and no lateral join, the steps run for each row within a function of JSON.
        steps = self._steps(results, f"JSON_ARRAY(JSON_ARRAY({', '.join(results)}))", "")
        added = [f"JSON_EXTRACT({_RESULT}.value, '$[{index}]') AS {name}" for index, name in enumerate(names)]
        return f"{_select([f'{SOURCE}.*', *added])}\nFROM {source}, JSON_EACH((\n{steps}\n)) AS {_RESULT}\n"

    def _steps(self, results: list[str], selected: str, first_from: str) -> str:
        """Write the WITH clause, in which each step passes on only what a later one needs."""
        last, wanted = max(self._values[name].step for name in results), set(results)
        engine, steps = self.engine, []
        for step in range(last, 0, -1):
            values = {name: value for name, value in self._values.items() if name in wanted}
            passed_on = [self._spelled(name) for name, value in values.items() if value.step < step]
            if engine.whole_row:
                passed_on.insert(0, f"{engine.whole_row.packed} AS {ROW}" if step == 1 else ROW)
            items = [self._definition(name) for name, value in values.items() if value.step == step]
            engine.check_width(len(passed_on) + len(items))
            items = [", ".join(passed_on), *items] if passed_on else items
            origin = first_from if step == 1 else f"\nFROM {_STEP.format(step - 1)}"
            steps.append(f"{_STEP.format(step)} AS ({_select(items)}{origin}{engine.fence})")
            wanted = {used for name, value in values.items() for used in (value.uses if value.step == step else [name])}
        return "WITH " + ",\n".join(reversed(steps)) + f"\nSELECT {selected} FROM {_STEP.format(last)}"

    def _spelled(self, name: str) -> str:
        return self.engine.quoted(name) if name in self._readable_names else name

    def _definition(self, name: str) -> str:
        tree, spell = self._values[name].tree, self.engine.spell
        if name not in self._laid_out or not isinstance(tree, exp.Case):
            return f"{spell(tree)} AS {self._spelled(name)}"
        branches = [f"    WHEN {spell(each.this)} THEN {spell(each.args['true'])}" for each in tree.args["ifs"]]
        return "\n".join(
            ["CASE", *branches, f"    ELSE {spell(tree.args['default'])}", f"  END AS {self._spelled(name)}"]
        )


def _unreadable_duration(name: str, cause: str) -> UsageError:
    return UsageError(
        f"Column {quoted(name)} held durations in training, and {cause}. Save it as a number of days, and fit again."
    )


def _select(items: list[str]) -> str:
    return "SELECT\n  " + ",\n  ".join(items)


# Matching the levels of a category.


class LevelKeys(NamedTuple):
    """A text column in the two forms by which its levels are matched."""

    folded: Sql  # As `edcli.spelling.folded` gives it.
    key: Sql  # It is empty for a missing value.


def _level_keys(query: Query, name: str) -> LevelKeys:
    """Write what `edcli.spelling.level_key` does to a column's cells. It need only be right for its known levels."""
    cell, levels, stated = query.input(name), query.levels[name], query.missing.texts
    written = call("COALESCE", query.engine.as_text(cell), text(""))
    if (
        levels.by_typed_text or stated or any(_DIGIT.search(level) for level in levels.texts)
    ):  # Words have no other type.
        written = _as_in_training(query, cell, query.named(written), levels.by_typed_text)
    plain = query.named(_folded(query, written, [*levels.texts, *stated]))
    if stated:
        whole = [f"{code:.0f}{end}" for code in query.missing.numbers if code == int(code) for end in ("", ".0", ".00")]
        plain = query.named(where(plain.is_in(map(text, sorted({*map(folded, stated), *whole}))), text(""), plain))
    key = call("COALESCE", call("NULLIF", trimmed(plain, ".", "TRAILING"), text("")), plain)
    keys = set(map(level_key, levels.texts))
    if any(map(_WHOLE_NUMBER.fullmatch, keys)):
        key = _as_whole_number(query, query.named(key))
    if fractions := sorted(filter(_FRACTION.fullmatch, keys)):
        key = query.named(key)
        has_comma = key.is_in(text(fraction.replace(".", ",")) for fraction in fractions)
        key = where(has_comma, replaced(key, ",", "."), key)
    is_missing = plain.is_in(map(text, sorted(MISSING_WORDS)))
    return LevelKeys(plain, query.named(where(is_missing, text(""), key), name))


def _as_in_training(query: Query, cell: Sql, written: Sql, by_typed_text: Mapping[str, str | None]) -> Sql:
    """Respell a typed cell as its level. It is a fault if it may be any of several, or cannot be matched."""
    is_typed = query.named(query.engine.is_typed(cell))
    has_point = replaced(written, ".", "").differs_from(written)
    short = query.named(
        where(is_typed & has_point, trimmed(trimmed(written, "0", "TRAILING"), ".", "TRAILING"), written)
    )
    # Every spelling of a plain number or a boolean is known, so one that is no level is unseen.
    marks = trimmed(trimmed(trimmed(short, "-", "LEADING"), _DIGITS, "LEADING"), _DIGITS, "TRAILING")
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
        bare = query.named(call("TRIM", cell))
        cell = query.named(case(((text(level), text(folded(level))) for level in irregular), bare, of=bare))
    for count, (old, new) in enumerate(_respellings(levels), 1):
        cell = replaced(cell, old, new)
        if count % _REPLACEMENTS_IN_A_STEP == 0:
            cell = query.named(cell)
    lower = query.engine.lower(call("TRIM", cell))
    if not any(" " in folded(level) for level in levels):
        return lower
    # Each space gets a marker, and then goes if a marker comes before it.
    marked = replaced(lower, " ", " " + _MARKER)
    return replaced(replaced(marked, _MARKER + " ", ""), _MARKER, "")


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
    rest = query.named(trimmed(unsigned, _DIGITS, "LEADING"))
    digits = query.named(call("SUBSTR", unsigned, integer(1), call("LENGTH", unsigned) - call("LENGTH", rest)))
    is_whole = digits.differs_from(text("")) & rest.is_in(map(text, ("", ".0", ",0")))
    shortest = call("COALESCE", call("NULLIF", trimmed(digits, "0", "LEADING"), text("")), text("0"))
    return query.named(where(is_whole, where(first.equals(text("-")), text("-"), text("")).concat(shortest), key))
