"""The kinds of feature: numbers, dates, categories, free text, and the parts of a date.

Each class says how its kind is read from a table, written in SQL, summarised for drift, and shown to people.

Features travel as a `matrix`: float32 of shape (features, rows), with NaN for a missing value. A date is days since
1970, and a category is a code. Learners see only that, and whether a feature `is_ordered`.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from msgspec import Meta, structs

from edcli import sql
from edcli.arrays import JUST_UNDER, SECONDS_IN_A_DAY, Array, quantile_indices
from edcli.errors import UsageError
from edcli.features.bands import WEEKDAY_OF_1970, as_written, date_text, number_text, roundest_day, roundest_number
from edcli.features.words import Vocabulary, is_blank
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells
from edcli.io.dates import USUAL_FIRST_YEAR, first_year_around
from edcli.options import DATE_ORDER_WORDS, DateOrder
from edcli.spelling import LevelRule, clock_respellings, folded, level_key, yes_no_respellings
from edcli.sql import Query, Sql
from edcli.stored import Floats, FloatTable, Stored, are_indices, is_sorted, require
from edcli.text import mention, quoted

FeatureKind = Literal["number", "category", "date", "text"]
DatePart = Literal["month", "weekday", "hour"]

# These are a category's codes. Its levels take those from FIRST_LEVEL on, in their order.
MISSING = 0
UNSEEN = 1
FIRST_LEVEL = 2

# Saved models are checked against these, so they must not change.
PART_LEVELS: dict[DatePart, tuple[str, ...]] = {
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    "hour": tuple(f"{hour:02}:00" for hour in range(24)),
}
# The days that the dates must span. Until a part has come round again, it cannot be told from the trend.
_LEAST_DAYS: dict[DatePart, float] = {"month": 540, "weekday": 13, "hour": 1.5}

# A level with fewer rows is rare: it gets no weight, and no model holds its text.
_COMMON_ROWS = 10

# A histogram has a bin for each of these quantiles of a number, or for each of this many levels.
_EDGE_SHARES = np.array([0.01, *np.arange(1, 10) / 10, 0.99])
_HISTOGRAM_LEVELS = 12
# A value that is this many training ranges outside that range must be in other units.
_FAR_RANGES = 9
# So must a whole batch that lies this many ranges outside that of all but the tails.
_FAR_RANGES_OF_BATCH = 2
# A column's effect is shown at these quantiles. Each may be rounded by a share of the way to its nearest neighbour.
SHOWN_SHARES = np.array([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
_ROUNDING_SHARE = 0.05
_WORDS_IN_A_DIRECTION = 4


class Histogram(Stored, frozen=True, eq=False):
    """The training rows of one feature, counted in bins. The last two bins are for other values and missing ones."""

    edges: Floats  # Where each bin of a number ends, or the code of each bin of a category.
    # The shape is (views, bins), with a row for each way in which the training data may fairly be seen, such as with
    # and without its sampling weights. A batch need only match one.
    counts: FloatTable

    @property
    def bin_count(self) -> int:
        return len(self.edges) + 2


class TrainedRanges(NamedTuple):
    """Where a feature's values lay in training."""

    # All but the tails lay in the first range. A batch that lies mostly outside the second is in other units.
    low: float = -np.inf
    high: float = np.inf
    far_low: float = -np.inf
    far_high: float = np.inf


class ShownValues(NamedTuple):
    """The values at which `explain` shows a feature's effect: in the column's own units, or codes, or NaN."""

    values: list[float]
    typical: float  # The median, or the commonest level.


class Feature(Stored, frozen=True):
    """One row of the matrix. The file gives every kind the same keys, and `as_subclass` picks the subclass."""

    name: str
    kind: FeatureKind
    levels: tuple[str, ...] = ()
    date_order: DateOrder | None = None  # Set only where the training file's dates needed one.
    # Subtracted from a number whose values differ only in digits that float32 would lose.
    offset: Annotated[float, Meta(ge=-1e30, le=1e30)] = 0.0
    date_part: DatePart | None = None
    unit: str | None = None  # The word beside a number, if that is no currency.
    missing_words: tuple[str, ...] = ()  # Such as `unknown`, among numbers or dates.
    first_year: Annotated[int, Meta(ge=1, le=9900)] = USUAL_FIRST_YEAR  # Of the century for years of two digits.
    vocabulary: Vocabulary | None = None  # Of free text.

    title: ClassVar[str]  # The heading under which a report lists features of this kind.
    is_ordered: ClassVar[bool]  # If not, its values are codes.
    moves_with_time: ClassVar[bool] = False  # If so, new rows lie outside the training range by nature.

    def as_subclass(self) -> Feature:
        """Rebuild a loaded feature as the subclass for its kind."""
        subclass = DatePartFeature if self.date_part else FEATURE_KINDS[self.kind]
        return subclass(*structs.astuple(self))

    @property
    def code_count(self) -> int:
        return FIRST_LEVEL + len(self.levels)

    def level_of(self, code: int) -> str:
        return self.levels[code - FIRST_LEVEL]

    def original_units(self, value: float) -> float:
        """Turn a value of the matrix back into the column's own units."""
        return as_written(value) + self.offset

    def text_of(self, value: float) -> str:
        """Spell a value that is in the column's own units."""
        return number_text(value)

    def json_of(self, value: float) -> float | str:
        """Give a value that is in the column's own units as JSON has it."""
        return self.text_of(value)

    @property
    def description(self) -> str:
        """How the column is read, in a few words."""
        return self.kind

    def parts(self) -> list[DatePartFeature]:
        """List the further features that could be made from this one's values."""
        return []

    def with_date_order(self, date_order: DateOrder | None) -> Feature:
        """Record the order of day and month that the training file showed, if this kind reads dates."""
        return self

    def with_range(self, lowest: float, highest: float) -> Feature:
        """Record what this kind has to know of the training rows' range."""
        return self

    def needs(self, column: str) -> ColumnNeeds:
        """Say whether the column has to be parsed as numbers or as text."""
        return ColumnNeeds.of(texts=[column])

    def read(self, cells: Cells, column: str, level_rule: LevelRule = level_key, advice: str = "") -> Array:
        """Read the feature's values, before rounding to float32. `advice` ends the message about a bad cell."""
        raise NotImplementedError

    def sql(self, query: Query) -> Sql:
        """Write what `read` does as SQL."""
        raise NotImplementedError

    def sql_levels(self) -> list[str]:
        """List the texts that the SQL has to recognise in the column."""
        return []

    def check(self, columns: Sequence[Feature]) -> None:
        """Refuse a loaded feature that disagrees with itself, or with the model's whole `columns`."""
        require(not (self.is_ordered and self.levels), f"{quoted(self.name)} cannot have levels")
        require(len(set(self.levels)) == len(self.levels), f"{quoted(self.name)} has a level twice")
        require((self.vocabulary is None) == (self.kind != "text"), f"{quoted(self.name)} does not match its words")
        if self.vocabulary:
            self.vocabulary.check()

    def check_histogram(self, histogram: Histogram) -> None:
        """Refuse a loaded histogram that does not suit this feature."""
        counts = histogram.counts
        has_counts = counts.shape[1:] == (histogram.bin_count,) and (counts >= 0).all() and counts.sum(axis=1).all()
        require(has_counts and is_sorted(histogram.edges), "a histogram's counts do not match its edges")
        require(self.is_ordered or are_indices(histogram.edges, self.code_count), "a histogram has an unknown level")

    def histogram_edges(self, present: Array) -> Array:
        """Choose the bins in which drift is measured, from the training values that are not missing."""
        raise NotImplementedError

    def bins_of(self, edges: Array, values: Array) -> Array:
        """Find each value's bin in a histogram."""
        raise NotImplementedError

    def count_sorted(self, edges: Array, values: Array) -> Array:
        """Count sorted values in each bin of a histogram."""
        return np.bincount(self.bins_of(edges, values), None, len(edges) + 2)

    def near_range(self, edges: Array) -> tuple[float, float]:
        """Give the range outside which a value must be in other units than training had."""
        return -np.inf, np.inf

    def trained_ranges(self, histogram: Histogram) -> TrainedRanges:
        """Give the ranges by which a broken column is told."""
        return TrainedRanges()

    def named_bins(self, edges: Array) -> Iterator[tuple[str, slice]]:
        """List the runs of bins by which a drift warning can describe a change."""
        raise NotImplementedError

    def shown_values(self, histogram: Histogram, days: Array) -> ShownValues:
        """Pick a few values that stand for the training rows. `days` holds a date's quantiles."""
        raise NotImplementedError


class NumberFeature(Feature, frozen=True):
    """A column of numbers, which the matrix holds less their `offset`."""

    kind: FeatureKind = "number"

    title: ClassVar[str] = "Numbers"
    is_ordered: ClassVar[bool] = True

    @property
    def comparatives(self) -> tuple[str, str]:
        """The words for a value that is above another, and for one that is below."""
        return "higher", "lower"

    def json_of(self, value: float) -> float | str:
        return value + 0.0  # Adding 0 turns -0.0 into 0.0.

    def roundest(self, low: float, high: float) -> float:
        """Pick the value above `low` and up to `high` that a person would cut at."""
        return roundest_number(low, high)

    def needs(self, column: str) -> ColumnNeeds:
        return ColumnNeeds.of(numbers=[column])

    def read(self, cells: Cells, column: str, level_rule: LevelRule = level_key, advice: str = "") -> Array:
        with cells.blanking(column, self.missing_words):
            numbers = cells.numbers(column, advice, may_be_open_ended=True, unit=self.unit)
        return numbers - self.offset if self.offset else numbers

    def sql(self, query: Query) -> Sql:
        value = query.number(self.name)
        return query.named(query.as_float32(value - self.offset if self.offset else value, meets_thresholds=True))

    def histogram_edges(self, present: Array) -> Array:
        just_below_all = np.nextafter(present.min(), -np.inf) if present.min() else -1e-300
        return np.unique(np.append(np.quantile(present, _EDGE_SHARES, method="lower"), [just_below_all, present.max()]))

    def bins_of(self, edges: Array, values: Array) -> Array:
        return np.append(edges, np.inf).searchsorted(values)  # NaN sorts after infinity.

    def count_sorted(self, edges: Array, values: Array) -> Array:
        # This is several times faster than finding each value's bin.
        ends = np.concatenate(([0], values.searchsorted(np.concatenate((edges, [np.inf])), "right"), [len(values)]))
        return np.asarray(ends[1:] - ends[:-1])

    def near_range(self, edges: Array) -> tuple[float, float]:
        if not len(edges):
            return -np.inf, np.inf
        margin = _FAR_RANGES * (edges[-1] - edges[0])
        return edges[0] - margin, edges[-1] + margin

    def trained_ranges(self, histogram: Histogram) -> TrainedRanges:
        if not len(edges := histogram.edges):
            return TrainedRanges()
        # An edge may fall a row short of its share.
        low, high = edges[quantile_indices(histogram.counts[0, : len(edges)], _EDGE_SHARES[[0, -1]] - 0.002)]
        margin = _FAR_RANGES_OF_BATCH * (high - low or edges[-1] - edges[0])
        # Numbers that were never near 0 may have shrunk, as from grams to kilos.
        shrunk = low / (1 + _FAR_RANGES_OF_BATCH) if low > 0 and not self.offset else -np.inf
        return TrainedRanges(low, high, max(low - margin, shrunk), high + margin)

    def named_bins(self, edges: Array) -> Iterator[tuple[str, slice]]:
        for index in reversed(range(len(edges))):
            edge = f"{edges[index] + self.offset:.{13 if self.offset else 6}g}"
            yield f"above {edge}", slice(index + 1, -1)
            yield f"at most {edge}", slice(index + 1)

    def shown_values(self, histogram: Histogram, days: Array) -> ShownValues:
        edges = histogram.edges
        if not len(edges):
            return ShownValues([], np.nan)
        # An edge may fall a row short of its share.
        indices = quantile_indices(histogram.counts[0, : len(edges)], SHOWN_SHARES - 0.002)
        quantiles = list(map(self.original_units, edges[indices]))
        values, median = sorted(set(quantiles)), quantiles[len(quantiles) // 2]
        if len(values) == 1:  # A column that is nearly constant is shown with its extremes.
            values = sorted({*values, *map(self.original_units, edges[[0, -1]])})
        if all(value.is_integer() for value in values) and values[-1] - values[0] <= len(SHOWN_SHARES):
            values = list(map(float, range(int(values[0]), int(values[-1]) + 1)))
        rounded = [_rounded(value, values) for value in values]
        return ShownValues(_with_missing(rounded, histogram), _rounded(median, values))


class DateFeature(NumberFeature, frozen=True):
    """A column of dates, which the matrix holds as days since 1970."""

    kind: FeatureKind = "date"

    title: ClassVar[str] = "Dates"
    moves_with_time: ClassVar[bool] = True

    @property
    def comparatives(self) -> tuple[str, str]:
        return "later", "earlier"

    def text_of(self, value: float) -> str:
        return date_text(value)

    def json_of(self, value: float) -> float | str:
        return date_text(value)

    def roundest(self, low: float, high: float) -> float:
        return roundest_day(low, high)

    @property
    def description(self) -> str:
        return f"date, {DATE_ORDER_WORDS[self.date_order]}" if self.date_order else "date"

    def parts(self) -> list[DatePartFeature]:
        return [DatePartFeature(self.name, levels=levels, date_part=part) for part, levels in PART_LEVELS.items()]

    def with_date_order(self, date_order: DateOrder | None) -> Feature:
        return self.replace(date_order=date_order)

    def with_range(self, lowest: float, highest: float) -> Feature:
        return self.replace(first_year=(lowest <= highest and first_year_around(lowest, highest)) or self.first_year)

    def needs(self, column: str) -> ColumnNeeds:
        return ColumnNeeds.of(texts=[column])

    def read(self, cells: Cells, column: str, level_rule: LevelRule = level_key, advice: str = "") -> Array:
        with cells.blanking(column, self.missing_words):
            return cells.dates(column, self.date_order, advice, self.first_year)

    def sql(self, query: Query) -> Sql:
        return query.named(query.as_float32(query.seconds(self.name) / SECONDS_IN_A_DAY))

    def histogram_edges(self, present: Array) -> Array:
        return np.empty(0)  # Dates move on by nature, so only the share of missing ones is watched.

    def shown_values(self, histogram: Histogram, days: Array) -> ShownValues:
        if not len(days):
            return ShownValues([], np.nan)
        return ShownValues(_with_missing(sorted(set(days.tolist())), histogram), float(days[len(days) // 2]))


class TextFeature(NumberFeature, frozen=True):
    """A column of free text, which the matrix holds as the score that its `vocabulary` gives.

    Until training has learned that, the `levels` are all the column's texts, and the matrix holds their codes.
    """

    kind: FeatureKind = "text"

    title: ClassVar[str] = "Free text"

    @property
    def comparatives(self) -> tuple[str, str]:
        assert self.vocabulary
        raising, lowering = (
            f"wording like {', '.join(map(quoted, words[:_WORDS_IN_A_DIRECTION]))}" if words else "other wording"
            for words in (self.vocabulary.raising, self.vocabulary.lowering)
        )
        return raising, lowering

    @cached_property
    def _words_by_score(self) -> dict[float, str]:
        assert self.vocabulary
        words = (*self.vocabulary.raising, *self.vocabulary.lowering)
        return {score: word for word in words if not math.isnan(score := self.vocabulary.score(word))}

    def json_of(self, value: float) -> float | str:
        return self._words_by_score.get(value, "(typical text)")

    def texts_of(self, codes: Array) -> list[str]:
        """Look up the texts of some training rows."""
        texts = ("",) * FIRST_LEVEL + self.levels
        return [texts[code] for code in category_codes(codes).tolist()]

    def needs(self, column: str) -> ColumnNeeds:
        return ColumnNeeds.of(texts=[column])

    def read(self, cells: Cells, column: str, level_rule: LevelRule = level_key, advice: str = "") -> Array:
        assert self.vocabulary
        distinct = cells.texts(column)
        return distinct.by_row(math.nan if is_blank(text) else self.vocabulary.score(text) for text in distinct.texts)

    def sql(self, query: Query) -> Sql:
        raise UsageError(
            f"Column {quoted(self.name)} is free text, which SQL cannot score. Fit again with "
            f"{mention('--ignore', quoted(self.name))}, or use `edcli predict`."
        )

    def named_bins(self, edges: Array) -> Iterator[tuple[str, slice]]:
        return ((f"with a text score {name}", bins) for name, bins in super().named_bins(edges))

    def shown_values(self, histogram: Histogram, days: Array) -> ShownValues:
        """Show each of the words that mattered most as if it were the whole text."""
        assert self.vocabulary
        scores = sorted({*self._words_by_score, self.vocabulary.typical}, reverse=True)
        return ShownValues(_with_missing(scores, histogram), self.vocabulary.typical)


class CategoryFeature(Feature, frozen=True):
    """A column of levels, which the matrix holds as codes."""

    kind: FeatureKind = "category"

    title: ClassVar[str] = "Categories"
    is_ordered: ClassVar[bool] = False

    def text_of(self, value: float) -> str:
        return self.level_of(int(value))

    @property
    def description(self) -> str:
        return f"category ({len(self.levels):,})"

    def codes_by_key(self, level_rule: LevelRule) -> dict[str, float]:
        """Map the key of each level to its code, and that of a missing value to NaN."""
        if level_rule not in self._codes_by_rule:
            codes: dict[str, float] = {
                level_rule(text) or folded(text): code for code, text in enumerate(self.levels, FIRST_LEVEL)
            }
            keys = set(map(level_rule, self.levels)) - {""}
            respellings = yes_no_respellings(keys) | clock_respellings(sorted(keys))
            respelled = {word: codes[key] for word, key in respellings.items()}
            self._codes_by_rule[level_rule] = codes | respelled | {"": np.nan}
        return self._codes_by_rule[level_rule]

    @cached_property
    def _codes_by_rule(self) -> dict[LevelRule, dict[str, float]]:
        return {}

    def code_of(self, text: str, level_rule: LevelRule) -> float:
        """Look up a cell. A word for a missing value is a level if training has shown that, as for the region NA."""
        codes = self.codes_by_key(level_rule)
        return codes.get(key, UNSEEN) if (key := level_rule(text)) else codes.get(folded(text), np.nan)

    def read(self, cells: Cells, column: str, level_rule: LevelRule = level_key, advice: str = "") -> Array:
        distinct = cells.texts(column)
        return distinct.by_row(self.code_of(text, level_rule) for text in distinct.texts)

    def sql(self, query: Query) -> Sql:
        codes = self._stored_codes()
        branches = ((sql.text(key), sql.integer(code)) for key, code in codes.items())
        return query.named(sql.case(branches, sql.integer(UNSEEN), of=self._key_sql(query)))

    def has_code_sql(self, query: Query, codes: Collection[int], asked: Collection[int]) -> Sql:
        """Write a readable test for some levels, which are among those that are `asked` of the column."""

        def keys_of(wanted: Collection[int]) -> list[str]:
            return [key for key, code in self._stored_codes().items() if code in wanted]

        if MISSING not in asked and query.has_plain_levels(self.name, self.levels):
            return query.has_plain_level(self.name, keys_of(codes), [*map(self.level_of, asked), *keys_of(asked)])
        return self._key_sql(query).is_in(map(sql.text, keys_of(codes)))

    def _stored_codes(self) -> dict[str, int]:
        return {key: MISSING if math.isnan(code) else int(code) for key, code in self.codes_by_key(level_key).items()}

    def _key_sql(self, query: Query) -> Sql:
        cell_text, cell_key = query.level_keys(self.name)
        words = [sql.text(folded(level)) for level in self.levels if not level_key(level)]
        return sql.where(cell_text.is_in(words), cell_text, cell_key) if words else cell_key

    def sql_levels(self) -> list[str]:
        return [*self.levels, *filter(str.isascii, self.codes_by_key(level_key))]

    def histogram_edges(self, present: Array) -> Array:
        counts = np.bincount(category_codes(present))
        commonest = np.argsort(-counts, kind="stable")[: min(_HISTOGRAM_LEVELS, np.count_nonzero(counts))]
        return np.sort(commonest).astype(np.float64)

    def bins_of(self, edges: Array, values: Array) -> Array:
        other, missing = len(edges), len(edges) + 1
        bin_by_code = np.full(int(edges.max(initial=0)) + 2, other)
        bin_by_code[edges.astype(int)] = np.arange(len(edges))
        bin_by_code[MISSING] = missing
        return bin_by_code.take(category_codes(values), mode="clip")

    def trained_ranges(self, histogram: Histogram) -> TrainedRanges:
        return TrainedRanges(low=FIRST_LEVEL, far_low=FIRST_LEVEL)

    def named_bins(self, edges: Array) -> Iterator[tuple[str, slice]]:
        levels = [quoted(self.level_of(int(code))) if code >= FIRST_LEVEL else "rare" for code in edges]
        return ((name, slice(index, index + 1)) for index, name in enumerate([*levels, "rare or unseen"]))

    def shown_values(self, histogram: Histogram, days: Array) -> ShownValues:
        commonest = histogram.edges[np.argsort(-histogram.counts[0, :-2], kind="stable")]
        codes = commonest[commonest >= FIRST_LEVEL].tolist()
        return ShownValues(_with_missing(codes, histogram), codes[0] if codes else np.nan)


class DatePartFeature(CategoryFeature, frozen=True):
    """A date's month, weekday or hour. It has the name of its date, and comes after all the whole columns."""

    def repeats_within(self, days: float) -> bool:
        """Tell whether the part comes round again in dates that span this many days."""
        assert self.date_part
        return days >= _LEAST_DAYS[self.date_part]

    def codes_of(self, days: Array) -> Array:
        """Work the part out from days since 1970, in full precision."""
        is_missing = np.isnan(days)
        seconds = np.rint(np.where(is_missing, 0, days) * SECONDS_IN_A_DAY).astype(np.int64)
        if self.date_part == "month":
            count = seconds.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
        else:
            count = seconds // 3_600 if self.date_part == "hour" else seconds // SECONDS_IN_A_DAY + WEEKDAY_OF_1970
        return np.where(is_missing, np.nan, FIRST_LEVEL + count % len(self.levels))

    def sql(self, query: Query) -> Sql:
        assert self.date_part
        count = _part_of_date(query, query.seconds(self.name), self.date_part)
        return query.named(sql.call("COALESCE", _remainder(count, len(self.levels)) + FIRST_LEVEL, MISSING))

    def check(self, columns: Sequence[Feature]) -> None:
        has_date = any(self in column.parts() for column in columns if column.name == self.name)
        require(has_date, f"a part of {quoted(self.name)} does not match its date")


FEATURE_KINDS: dict[FeatureKind, type[Feature]] = {
    "number": NumberFeature,
    "category": CategoryFeature,
    "date": DateFeature,
    "text": TextFeature,
}


class IgnoredColumn(Stored, frozen=True):
    """A column of the training table that is no feature."""

    name: str
    reason: str


def new_feature(name: str, kind: FeatureKind, **fields: Any) -> Feature:
    return FEATURE_KINDS[kind](name, kind, **fields)


def whole_columns(features: Sequence[Feature]) -> tuple[Feature, ...]:
    """Pick the first features, of which there is one for each column that is used."""
    return tuple(feature for feature in features if not isinstance(feature, DatePartFeature))


def date_parts(features: Sequence[Feature]) -> tuple[DatePartFeature, ...]:
    """Pick the last features, which are made from the values of earlier ones."""
    return tuple(feature for feature in features if isinstance(feature, DatePartFeature))


def date_parts_of(name: str, features: Sequence[Feature]) -> list[DatePart]:
    """List the parts of one date column that are among the features."""
    return [feature.date_part for feature in features if feature.date_part and feature.name == name]


def check_features(features: Sequence[Feature]) -> None:
    """Refuse the features of a loaded model if they disagree with each other."""
    require(features, "there are no features")
    names = {(feature.name, feature.date_part) for feature in features}
    require(len(names) == len(features), "two features have one name")
    columns = whole_columns(features)
    require(tuple(features[: len(columns)]) == columns, "a part of a date comes before a column")
    for feature in features:
        feature.check(columns)


def least_level_rows(rows: float) -> float:
    """Return how many rows a level needs, less a little for rounding. In a small table, it needs fewer."""
    return min(_COMMON_ROWS, max(2.0, rows / 50)) * JUST_UNDER


def category_codes(values: Array) -> Array:
    """Turn a category's row of the matrix into whole numbers, with MISSING for NaN."""
    return np.asarray(np.fmax(values, MISSING).astype(np.intp))


def _with_missing(values: list[float], histogram: Histogram) -> list[float]:
    return values + ([np.nan] if histogram.counts[0, -1] else [])


def _rounded(value: float, values: list[float]) -> float:
    """Round to three digits, or to as many as tell the value from its neighbours. A whole number may be a code."""
    if value.is_integer():
        return value
    room = _ROUNDING_SHARE * min((abs(other - value) for other in values if other != value), default=0.0)
    shortened = (float(f"{value:.{digits}g}") for digits in range(3, 18))
    return next(short for short in shortened if abs(short - value) <= room)


def _part_of_date(query: Query, exact_seconds: Sql, part: DatePart) -> Sql:
    """Write a count whose remainder is the part. It is arithmetic, as the engines' calendars follow a time zone."""
    seconds = sql.call("FLOOR", exact_seconds + 0.5)
    if part == "hour":
        return query.named(_quotient(seconds, 3_600))
    days = query.named(_quotient(seconds, SECONDS_IN_A_DAY))
    if part == "weekday":
        return query.named(days + WEEKDAY_OF_1970)
    # Hinnant's civil calendar: eras of 400 years, whose years begin in March.
    in_era = query.named(_remainder(days + 719_468, 146_097))
    leap_days = _quotient(in_era, 1_460) - _quotient(in_era, 36_524) + _quotient(in_era, 146_096)
    year = query.named(_quotient(in_era - leap_days, 365))
    in_year = in_era - (year * 365 + _quotient(year, 4) - _quotient(year, 100))
    return query.named(_quotient(in_year * 5 + 2, 153) + 2)


def _quotient(value: Sql, divisor: int) -> Sql:
    return sql.call("FLOOR", value / divisor).cast("DOUBLE")


def _remainder(value: Sql, divisor: int) -> Sql:
    return value - _quotient(value, divisor) * divisor
