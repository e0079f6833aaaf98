"""What a model stores of its logs and related tables: how each is read, and the columns that are made from it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, count
from typing import Annotated, Literal

from msgspec import Meta

from edcli.costs.expression import parse
from edcli.data.delay import span_in_days
from edcli.errors import UsageError
from edcli.features.kinds import Feature
from edcli.spelling import folded, loose_name
from edcli.stored import Count, Name, NotNegative, Stored, require
from edcli.text import mention, quoted

# In a table that is made from a log, this column has each row's cut-off.
CUTOFF = "as_of"

Statistic = Literal[
    "days_since_last", "days_since_first", "days_between", "count", "sum", "mean", "last", "max", "min", "ratio",
    "year_ago", "looked_up", "days_since_date", "next", "active", "lapsed",
]  # fmt: skip
MADE_LABELS: tuple[Statistic, ...] = "active", "lapsed"
_OUTCOMES = ("next", *MADE_LABELS)
_OF_A_MEASURE = ("sum", "mean", "last", "max", "min", "ratio", "looked_up", "days_since_date", "next")
# These do not grow with a key's age.
_STEADY = ("mean", "last", "ratio", "looked_up")
_WINDOW_AT_END = re.compile(r"(?P<start>.*)_(?P<window>[1-9][0-9]{0,4}(h|d|w|mo))")
# In each, {0} stands for the measure, {1} for the events, and {2} for the window.
_DEFINITIONS: dict[Statistic, str] = {
    "days_since_last": "days since the last of the {1}",
    "days_since_first": "days since the first of the {1}",
    "days_between": "the mean days between the {1}",
    "count": "the number of {1}",
    "sum": "the sum of {0} over the {1}",
    "mean": "the mean of {0} over the {1}",
    "last": "{0} at the last of the {1}",
    "max": "the largest {0} among the {1}",
    "min": "the smallest {0} among the {1}",
    "ratio": "the row's own {0}, over its mean among the {1}",
    "year_ago": "the sum of {0} over the {2} that began a year earlier",
    "looked_up": "{0}, as it is",
    "days_since_date": "days since {0}",
    "next": "the sum of {0} over the next {2}",
    "active": "1 if there is an event in the next {2}",
    "lapsed": "1 if there is no event in the next {2}",
}


class Measure(Stored, frozen=True, kw_only=True):
    """What is read from each row of a source: a column, whether it holds some level, or an expression."""

    name: Name  # As the made columns' names have it.
    column: Feature | None = None
    level: str | None = None
    expression: str | None = None
    decimals: Annotated[int, Meta(ge=-100, le=100)] = 0  # It is rounded to so many, which makes every sum exact.
    is_delayed: bool = False  # It is an outcome, and so is known only after the delay.

    @property
    def columns(self) -> list[str]:
        return [self.column.name] if self.column else parse(self.expression or "1").columns

    @property
    def words(self) -> str:
        if self.column is None:
            return f"({self.expression})"
        return self.column.name if self.level is None else f"({self.column.name} == {quoted(self.level)})"


class MadeColumn(Stored, frozen=True):
    """One column that is made from a source."""

    name: Name
    statistic: Statistic
    measure: Count | None = None  # Its index. With none, each event counts as 1.
    window: str | None = None  # A span. With none, it covers the whole past.

    @property
    def is_outcome(self) -> bool:
        return self.statistic in _OUTCOMES


class Source(Stored, frozen=True, kw_only=True):
    """A table with one of its keys. Its rows are events if it has a time, and otherwise they are looked up."""

    stem: str  # That of its file, by which messages name it.
    prefix: str  # The start of its made columns' names.
    key: Name
    time: Feature | None
    has_times_of_day: bool = False  # If not, a time of exactly midnight stands for a whole day.
    longest_lull: NotNegative = 0.0  # The most days in a row that had no event in training.
    # In training: the day on which it began, and how many days of it the later rows could see.
    first_day: float = 0.0
    days_seen: float = 0.0
    carried_keys: tuple[Name, ...] = ()  # Other keys that are looked up, and link further tables.
    measures: tuple[Measure, ...] = ()
    columns: tuple[MadeColumn, ...] = ()

    @property
    def needed_columns(self) -> list[str]:
        of_measures = (name for measure in self.measures for name in measure.columns)
        return list(
            dict.fromkeys([self.key, *([self.time.name] if self.time else []), *self.carried_keys, *of_measures])
        )

    def column(self, statistic: Statistic, measure: int | None = None, window: str | None = None) -> MadeColumn:
        """Name a column that could be made."""
        of = None if measure is None else self.measures[measure]
        subject, word = of.name if of else "", str(statistic)
        if statistic == "mean" and of and of.level is not None:
            word = "share"
        elif statistic == "looked_up":
            word = ""
        elif statistic == "year_ago":
            word = "sum_year_ago" if of else "count_year_ago"
        parts = ("days_since", subject) if statistic == "days_since_date" else (subject, word)
        ending = "" if statistic in ("year_ago", *MADE_LABELS) else window
        return MadeColumn("_".join(filter(None, [self.prefix, *parts, ending])), statistic, measure, window)

    def with_columns(self, columns: Iterable[MadeColumn]) -> Source:
        """Set the made columns. Two can still come to one name, as `days_since_last` does beside a `days_since`."""
        listed = list(columns)
        names = numbered_apart([column.name for column in listed])
        return self.replace(columns=tuple(each.replace(name=name) for each, name in zip(listed, names, strict=True)))

    def with_named_columns(self, words: Iterable[str]) -> Source:
        """Add the counts, sums and means over any window that some words name, such as `count_45d`."""
        columns = {folded(column.name): column for column in self.columns}
        for word in map(folded, words if self.time else ()):
            if found := _WINDOW_AT_END.fullmatch(word):
                possible = {folded(column.name): column for column in self._columns_over(found["window"])}
                columns |= {word: possible[word]} if word in possible and word not in columns else {}
        return self.replace(columns=tuple(columns.values()))

    def with_columns_of(self, other: Source) -> Source:
        """Add the columns that only another model makes of the same table."""
        if (self.time and self.time.name, self.has_times_of_day) != (
            other.time and other.time.name,
            other.has_times_of_day,
        ):
            raise UsageError(f"{mention('--against')}: the models read {quoted(self.stem)} by different times.")
        ours, shift = {column.name: self.definition(column, None) for column in self.columns}, len(self.measures)
        columns = list(self.columns)
        for column in other.columns:
            if column.name not in ours:
                columns.append(column if column.measure is None else column.replace(measure=column.measure + shift))
            elif not column.is_outcome and ours[column.name] != other.replace(stem=self.stem).definition(column, None):
                raise UsageError(f"{mention('--against')}: the models make {quoted(column.name)} in different ways.")
        if len(columns) == len(self.columns):
            return self
        carried_keys = tuple(dict.fromkeys([*self.carried_keys, *other.carried_keys]))
        return self.replace(
            measures=(*self.measures, *other.measures), columns=tuple(columns), carried_keys=carried_keys
        )

    def _columns_over(self, window: str) -> Iterator[MadeColumn]:
        yield self.column("count", None, window)
        for index in range(len(self.measures)):
            yield from (self.column("sum", index, window), self.column("mean", index, window))

    def definition(self, column: MadeColumn, delay: str | None) -> str:
        """Say what a made column holds."""
        measure = None if column.measure is None else self.measures[column.measure]
        events = f"events in the last {column.window}" if column.window else "earlier events"
        if measure and column.statistic == "days_since_last":
            events += f" where {measure.words} is not 0"
        words = _DEFINITIONS[column.statistic].format(measure.words if measure else "1", events, column.window)
        lag = f", as known {delay} earlier" if measure and measure.is_delayed else ""
        return f"{words.replace('the sum of 1 over', 'the number of events in')}{lag}, by {self.key} in {self.stem}"

    def check(self) -> None:
        for measure in self.measures:
            require((measure.column is None) != (measure.expression is None), "a measure is not whole")
            parse(measure.expression or "1")
        for column in self.columns:
            span_in_days(column.window, "a window")
            has_measure = column.measure is not None and column.measure < len(self.measures)
            may_lack_measure = column.measure is None and column.statistic not in _OF_A_MEASURE
            is_looked_up = column.statistic in ("looked_up", "days_since_date")
            require(
                (has_measure or may_lack_measure) and is_looked_up == (self.time is None), "a made column is not whole"
            )


class History(Stored, frozen=True, kw_only=True):
    """The step from a model's tables to its one table."""

    keys: Annotated[tuple[Name, ...], Meta(min_length=1)]
    time: Feature | None  # The column with each row's time. Under a horizon, the rows have their cut-off instead.
    horizon: str | None  # With one, the first source is the log, and its keys are the rows.
    delay: str | None
    known_until: float  # In days since 1970. Training saw nothing from then on.
    sources: Annotated[tuple[Source, ...], Meta(min_length=1)]

    @property
    def made_columns(self) -> list[MadeColumn]:
        return [column for source in self.sources for column in source.columns]

    @property
    def ageing_columns(self) -> set[str]:
        """The made columns that move as keys grow older, or as a long window fills up. That is no drift."""
        shortest = min((span_in_days(each.window, "") for each in self.made_columns if each.window), default=0)
        return {
            column.name
            for column in self.made_columns
            if column.statistic not in _STEADY
            and (column.statistic == "year_ago" or span_in_days(column.window, "") != shortest or not column.window)
        }

    def with_named_columns(self, words: Iterable[str]) -> History:
        listed = list(words)
        return self.replace(sources=tuple(source.with_named_columns(listed) for source in self.sources))

    def made_from(self, names: Collection[str]) -> set[str]:
        """Name the columns that sum up some columns of earlier events."""
        keys = set(map(loose_name, names))
        return {
            column.name
            for source in self.sources
            for column in source.columns
            if column.measure is not None
            and not keys.isdisjoint(map(loose_name, source.measures[column.measure].columns))
        }

    def definitions(self) -> dict[str, str]:
        """Say what each made column holds."""
        return {each.name: source.definition(each, self.delay) for source in self.sources for each in source.columns}

    def check(self) -> None:
        """Refuse a loaded history whose parts disagree."""
        span_in_days(self.delay, "the delay")
        require(
            not self.horizon or (span_in_days(self.horizon, "the horizon") and self.sources[0].time),
            "the log has no time",
        )
        require(all(source.key in self.keys for source in self.sources), "a table's key is unknown")
        for source in self.sources:
            source.check()


def numbered_apart(names: Sequence[str]) -> list[str]:
    """Add a number to each name that an earlier one has, but for letter case."""
    wanted, given = set(map(folded, names)), dict[str, str]()
    for name in names:
        free = (f"{name}_{number}" for number in count(2) if folded(f"{name}_{number}") not in wanted)
        chosen = next(each for each in chain([name], free) if folded(each) not in given)
        given[folded(chosen)] = chosen
    return list(given.values())


def merged(histories: Sequence[History]) -> History:
    """Make one history that has the columns of several. It is known until the latest of them."""
    first = histories[0]
    sources = {(source.prefix, source.key): source for source in first.sources}
    for other in histories[1:]:
        if _terms_of(other) != _terms_of(first):
            raise UsageError(
                f"{mention('--against')}: the models differ in their horizon, delay, time or key, so no one table "
                "serves both."
            )
        for source in other.sources:
            ours = sources.setdefault((source.prefix, source.key), source)
            sources[source.prefix, source.key] = ours.with_columns_of(source)
    keys = tuple(dict.fromkeys(key for each in histories for key in each.keys))
    return first.replace(
        keys=keys, sources=tuple(sources.values()), known_until=max(each.known_until for each in histories)
    )


def _terms_of(history: History) -> tuple[str | None, ...]:
    return history.horizon, history.delay, history.time.name if history.time else None, history.keys[0]
