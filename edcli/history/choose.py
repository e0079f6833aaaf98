"""Choosing what to read from a log or a related table, and which columns to make of it. No outcome has a say."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from edcli.arrays import Array
from edcli.costs.expression import column_text, parse
from edcli.data.columns import is_named_as_id
from edcli.data.delay import span_in_days
from edcli.errors import UsageError
from edcli.features.infer import ColumnFacts, Guess, Survey, guess_kind
from edcli.features.kinds import Feature, new_feature
from edcli.history.events import DAY, Events, Workers, read_times
from edcli.history.plan import MadeColumn, Measure, Source, Statistic, numbered_apart
from edcli.history.tables import KeptFaults
from edcli.io.blocks import ColumnNeeds, FrameBlock
from edcli.io.cells import Cells, FileConventions
from edcli.io.files import Data
from edcli.io.scan import Scan
from edcli.io.table import Table
from edcli.log import Log
from edcli.options import FitOptions
from edcli.spelling import commonest_spelling, level_key
from edcli.text import joined, mention, quoted

_MOST_NUMBERS, _MOST_CATEGORIES, _MOST_LEVELS = 4, 3, 4
_LEAST_LEVEL_SHARE, _LEAST_LEVEL_ROWS = 0.05, 10
_DIGITS = 11  # Of a measure's largest value. That leaves room for the sum of tens of millions of them.
_LEAST_DIGITS = 5  # Of its typical value, however far off the largest is.
# A column has real times of day if at most this share of its times are midnight.
_MOST_MIDNIGHTS = 0.5
_USUAL_WINDOW = "91d"
_WINDOWS = ("1h", "1d", "7d", "30d", "91d", "182d", "365d", "730d")
_DAYS_IN_A_YEAR = 364


@dataclass(frozen=True, eq=False)
class SurveyedTable:
    """A table, with what its rows show of its columns. The table itself is closed."""

    data: Data
    table: Table
    facts: dict[str, ColumnFacts]
    guesses: dict[str, Guess]
    settled: list[FileConventions]
    workers: Workers

    def feature(self, name: str) -> Feature:
        """Say how to read a column, in its own units."""
        orders = (each.date_orders[name] for each in self.settled if name in each.date_orders)
        return self.guesses[name].feature(name).replace(offset=0.0).with_date_order(next(orders, None))

    def time(self, text: str, flag: str) -> Feature:
        """Find a column that has to hold dates."""
        name = self.table.find(text, flag)
        if self.guesses[name].kind == "number":
            raise UsageError(f"{mention(flag, quoted(name))}: in {self.table.name} it holds numbers, and not dates.")
        feature = self.feature(name)
        return feature if feature.moves_with_time else new_feature(name, "date")

    def before(self, day: float | None, time: Feature) -> SurveyedTable:
        """Survey again only the rows before a day, if one is given. With no such rows, nothing changes."""
        if day is None:
            return self
        survey = Survey(self.facts, self.data.dialect.missing)

        def read(cells: Cells) -> Array:
            is_early = pl.Series(read_times(cells, time.name, time) < day * DAY)
            texts = pl.DataFrame([cells.as_written[name] for name in self.facts]).filter(is_early)
            typed = (each if (own := cells.block.typed(each.name)) is None else own.filter(is_early) for each in texts)
            survey.add(FrameBlock(pl.DataFrame(list(typed)), texts.columns, 0), texts)
            return is_early.to_numpy()

        with self.data.open_table(Log()) as table:
            scan = Scan(table, ColumnNeeds.of(texts=self.facts), KeptFaults(), self.settled)
            has_any = sum(map(np.sum, scan.blocks(read))) > 0
        return replace(self, facts=survey.columns, guesses=_guesses(survey)) if has_any else self


def survey_table(data: Data, needed: Sequence[str], workers: Workers, log: Log) -> SurveyedTable:
    with data.needing(needed).open_table(log) as table:
        names = [name for name in table.names if not (name in table.types and table.types[name].is_nested())]
        survey = Survey(names, data.dialect.missing)
        settled = workers.settle(data, table, survey)
    return SurveyedTable(data, table, survey.columns, _guesses(survey), settled, workers)


def _guesses(survey: Survey) -> dict[str, Guess]:
    for facts in survey.columns.values():
        facts.catch_up()
    return {name: guess_kind(facts) for name, facts in survey.columns.items()}


def event_time_of(surveyed: SurveyedTable, keys: Sequence[str], named: Sequence[str | None]) -> Feature | None:
    """Find a related table's time: the first `named` column that it has or, where keys repeat, its only date."""
    if name := next((each for each in named if each and surveyed.table.get(each)), None):
        return surveyed.time(name, "--event-time")
    if not all(keys_repeat(surveyed, key) for key in keys):
        return None
    dates = [name for name, guess in surveyed.guesses.items() if guess.kind == "date" and name not in keys]
    if len(dates) > 1:
        raise UsageError(
            f"{surveyed.table.name}: its keys repeat, and it has the dates {joined(list(map(quoted, dates)))}. Name "
            f"the one at which each row became known with {mention('--event-time')}."
        )
    return surveyed.feature(dates[0]) if dates else None


def keys_repeat(surveyed: SurveyedTable, key: str) -> bool:
    facts = surveyed.facts[surveyed.table.find(key, "--key")]
    return any((sample.counted()["count"] > 1).any() for sample in (facts.numbers, facts.with_digits, facts.words))


class LateColumns(NamedTuple):
    """The columns of the decided rows that are only known afterwards, which a related table may have too."""

    expressions: Mapping[str, str]  # By column: what is summarised, such as whether a label is positive.
    are_usable: bool  # Only a delay says when they were known.
    of_decisions: Collection[str] = ()  # Those that say what was done, which are never used.


def choose_measures(
    surveyed: SurveyedTable, barred: Collection[str], is_lookup: bool, first: Sequence[str], outcomes: LateColumns
) -> list[Measure]:
    """Choose what to read from each row. Of a log's numbers only a few are taken, starting with the `first`."""
    table, measures = surveyed.table, []
    late = {table.get(name): (name, text) for name, text in outcomes.expressions.items() if table.get(name)}
    barred = [*barred, *filter(None, map(table.get, outcomes.of_decisions))]
    usable = [
        name
        for name, guess in surveyed.guesses.items()
        if name not in barred
        and name not in late
        and name not in table.lacking
        and guess.kind
        and not guess.is_constant
        if name in first or not (guess.why_unfit or guess.error)
    ]
    if is_lookup:
        return _named_apart([Measure(name=_plain(name), column=surveyed.feature(name)) for name in usable])
    by_kind = {
        kind: [
            name
            for name in usable
            if surveyed.guesses[name].kind == kind and (name in first or not is_named_as_id(name))
        ]
        for kind in ("number", "category")
    }
    numbers = (name for name in by_kind["number"] if name in first or not _has_codes(surveyed.facts[name]))
    for name in sorted(numbers, key=lambda name: name not in first)[:_MOST_NUMBERS]:
        measures.append(Measure(name=_plain(name), column=surveyed.feature(name)))
    with_levels = [(name, levels) for name in by_kind["category"] if (levels := _common_levels(surveyed.facts[name]))]
    for name, levels in with_levels[:_MOST_CATEGORIES]:
        feature = new_feature(name, "category")
        measures += [Measure(name=_plain(f"{name} {level.lower()}"), column=feature, level=level) for level in levels]
    if outcomes.are_usable:
        measures += [Measure(name=_plain(name), expression=text, is_delayed=True) for name, text in late.values()]
    return _named_apart(measures)


def _named_apart(measures: list[Measure]) -> list[Measure]:
    """Number those that share a name, whatever their order. A column whose name was plain already keeps it."""
    in_turn = sorted(measures, key=lambda each: (each.name != each.words, each.words))
    names = dict(zip(in_turn, numbered_apart([each.name for each in in_turn]), strict=True))
    return [each.replace(name=names[each]) for each in measures]


def _has_codes(facts: ColumnFacts) -> bool:
    """Tell whether plain numbers stand among some such as `C536379`, which makes them all codes."""
    texts = facts.with_digits.counted()["value"]
    return facts.plain_cells > 0 and texts.str.contains(r"^[A-Za-z]{1,2}[0-9]{4,}$").sum() >= _LEAST_LEVEL_ROWS


def _plain(name: str) -> str:
    """Make a name that needs no backticks in an expression."""
    return re.sub(r"\W+", "_", name).strip("_") or "column"


def plain_prefix(stem: str) -> str:
    return re.sub(r"^(?=\d)", "t", _plain(stem))


def _common_levels(facts: ColumnFacts) -> list[str]:
    """List the commonest levels. One is left out if the others settle its share."""
    spellings: dict[str, Counter[str]] = {}
    for sample in (facts.with_digits, facts.words):
        for text, rows in sample.counted().iter_rows():
            spellings.setdefault(level_key(text), Counter())[text.strip()] += rows
    rows_of = {key: each.total() for key, each in spellings.items() if key}
    least = max(_LEAST_LEVEL_ROWS, _LEAST_LEVEL_SHARE * facts.filled)
    common = sorted((key for key, rows in rows_of.items() if rows >= least), key=lambda key: (-rows_of[key], key))
    taken = min(_MOST_LEVELS, max(len(rows_of) - 1, 1))
    return [commonest_spelling(spellings[key]) for key in common[:taken]]


def value_measures(expressions: Sequence[str]) -> list[Measure]:
    """Make a measure for each expression of --value."""
    names = ("value" if number == 1 else f"value{number}" for number in range(1, len(expressions) + 1))
    return [Measure(name=name, expression=text) for name, text in zip(names, expressions, strict=True)]


def label_expression(column: str, positives: Sequence[str]) -> str:
    """Write whether a label is positive. `true` matches every spelling of yes."""
    quotes = ('"' if "'" in text else "'" for text in positives or ["true"])
    levels = (f"{mark}{text}{mark}" for mark, text in zip(quotes, positives or ["true"], strict=True))
    return " or ".join(f"{column_text(column)} == {level}" for level in levels)


def fitted_to(source: Source, events: Events) -> Source:
    """Record what only the events themselves show: the measures' sizes, and how the times are spread."""
    if source.time is None:
        return source

    def decimals(index: int) -> int:
        largest, typical = events.sizes(f"m{index}")
        return max(_DIGITS - math.ceil(math.log10(largest)), _LEAST_DIGITS - math.ceil(math.log10(typical)))

    return source.replace(
        measures=tuple(
            each.replace(decimals=min(max(decimals(index), -100), 100)) for index, each in enumerate(source.measures)
        ),
        has_times_of_day=events.rows_at_midnight <= _MOST_MIDNIGHTS * events.rows_by_day.total(),
        longest_lull=float(np.diff(events.days).max(initial=1)) - 1,
    )


def windows_for_horizon(horizon: str, events: Events) -> list[str]:
    """Choose the horizon itself, and the usual spans nearest to a third of it, twice it and four times it."""
    days, spans = span_in_days(horizon, "--horizon"), np.array([span_in_days(each, "") for each in _WINDOWS])
    nearest = [_WINDOWS[np.abs(np.log(spans / (days * factor))).argmin()] for factor in (1 / 3, 2, 4)]
    fitting = [
        each for each in nearest if span_in_days(each, "") + days < np.ptp(events.days) and span_in_days(each, "") >= 1
    ]
    return _in_order([horizon, _USUAL_WINDOW, *fitting])


def windows_for_events(source: Source, events: Events) -> list[str]:
    """Choose hours and days where events have a time of day, since they may come in bursts, and otherwise months."""
    wanted = ("1h", "1d", "7d", "30d") if source.has_times_of_day else ("7d", "30d", "365d")
    return _in_order(
        [_USUAL_WINDOW, *(each for each in wanted if 2 * span_in_days(each, "") <= np.ptp(events.days) + 1)]
    )


def _in_order(windows: list[str]) -> list[str]:
    return sorted(dict.fromkeys(windows), key=lambda window: span_in_days(window, ""))


def summary_columns(
    source: Source, events: Events, windows: Sequence[str], horizon: str | None, own_columns: Collection[str]
) -> Iterator[MadeColumn]:
    """Choose the columns that sum up a key's events. `own_columns` are numbers that the rows have too."""
    basics: tuple[Statistic, ...] = "days_since_last", "days_since_first", "days_between", "count"
    yield from map(source.column, basics)
    yield from (source.column("count", None, window) for window in windows)
    is_seasonal = horizon and np.ptp(events.days) >= _DAYS_IN_A_YEAR + 2 * span_in_days(horizon, "")
    if is_seasonal:
        yield source.column("year_ago", None, horizon)
    numbers = {each.column.name for each in source.measures if each.column and each.level is None}
    is_first_number = True
    for index, measure in enumerate(source.measures):
        if measure.level is not None:
            yield source.column("mean", index)
        elif measure.is_delayed and not horizon:
            recent = [window for window in windows if span_in_days(window, "") >= 1][:3]
            yield from (source.column(each, index, window) for window in (*recent, None) for each in ("sum", "mean"))
            yield source.column("days_since_last", index)
        elif measure.expression:
            if not _is_multiple_of_a_column(measure.expression, numbers):
                yield from (source.column("sum", index, window) for window in (None, *windows))
                yield from (source.column(each, index) for each in ("mean", "days_since_last"))
        else:
            whole_past: tuple[Statistic, ...] = "sum", "mean", "last", "max", "min"
            yield from (source.column(each, index) for each in whole_past[: 5 if is_first_number or not horizon else 2])
            yield from (source.column("sum", index, each) for each in (windows if is_first_number else [_USUAL_WINDOW]))
            yield from [] if horizon else [source.column("mean", index, _USUAL_WINDOW)]
            yield from [source.column("ratio", index)] if measure.columns[0] in own_columns else []
            yield from [source.column("year_ago", index, horizon)] if is_seasonal and is_first_number else []
            is_first_number = False


def _is_multiple_of_a_column(expression: str, columns: Collection[str]) -> bool:
    """Tell whether an expression adds nothing to the summaries of one of some columns, as `0.1 * amount` does not."""
    parsed = parse(expression)
    if len(parsed.columns) != 1 or parsed.columns[0] not in columns or parsed.text_columns:
        return False
    trials = np.array([-3.0, 0.5, 1.0, 1e6])
    values = np.asarray(parsed.evaluate(lambda _: trials, lambda *_: trials, level_key), float)
    return bool(np.allclose(values, values[2] * trials))


def lookup_columns(source: Source, options: FitOptions) -> Iterator[MadeColumn]:
    """Take each column as it is, and a date as its age. From cut-off to cut-off, only the age keeps its meaning."""
    for index, measure in enumerate(source.measures):
        has_age = options.time and measure.column and measure.column.moves_with_time
        if not (has_age and options.horizon):
            yield source.column("looked_up", index)
        if has_age:
            yield source.column("days_since_date", index)
