"""The figures for parts of a table: the segments of --by, and the periods of the model's --time column.

Each row gets a key as it is read. Only once all keys are known can a `Segmentation` cut them into levels, bands or
periods, and `count_segments` add up each one.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from edcli import parallel
from edcli.arrays import Array, constant_rows, split_rows
from edcli.batches import Accumulator, Batch, Numbering, ParserState, concatenate
from edcli.costs.expression import parse
from edcli.costs.prices import Formula, column_or_expression
from edcli.data.decisions import RareDraws
from edcli.data.outcomes import LoggedRows, Outcomes
from edcli.errors import DataError
from edcli.evaluation.curves import Forecasts, Ranking, RankingMeter
from edcli.evaluation.profit import Ledger, RegretTable
from edcli.features.bands import (
    MOST_PERIODS,
    band_labels,
    calendar_periods,
    date_text,
    days_of_digits,
    number_text,
    roundest_number,
    spans_to_cut,
)
from edcli.features.kinds import Feature
from edcli.features.read import QuantityReader
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells
from edcli.io.table import Table
from edcli.models.model import FittedModel
from edcli.spelling import level_key
from edcli.text import mention, quoted

MISSING_LABEL = "(missing)"
_MOST_SEGMENTS = 200
# A number with more values than this is cut into bands.
_MANY_VALUES = 20
# A cut lies between each two of these quantiles, and so near a decile.
_BAND_SHARES = np.arange(0.05, 1, 0.1)
_ROWS_AT_ONCE = 250_000


@dataclass(frozen=True)
class Segment:
    """The figures of one segment or period."""

    name: str
    table: RegretTable
    ranking: Ranking | None


@dataclass(frozen=True)
class Validation:
    """What a model validator looks at beside the money."""

    ranking: Ranking | None = None
    periods: list[Segment] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class CountedRows(Batch):
    """What the figures need of some rows: their outcomes, each policy's decisions, and their groups."""

    outcomes: Outcomes
    decisions: dict[str, Array]  # As `Ledger.add` takes them.
    forecasts: Forecasts | None
    group: Array | None

    def with_unknown(self, rows: Array) -> CountedRows:
        """Take the gains of more of a log's rows, given by a mask, to be unknown."""
        outcomes = self.outcomes
        assert outcomes.is_unknown is not None
        outcomes = replace(outcomes, gain=outcomes.gain * ~rows, is_unknown=outcomes.is_unknown | rows)
        return replace(self, outcomes=outcomes)


def in_rare_draws(logged: LoggedRows, segment: Array) -> Array:
    """Return the mask of a log's random rows for which too few of their own segment were drawn to stand."""
    is_rare, random_rows = np.zeros(len(segment), bool), np.flatnonzero(logged.is_random)
    for number in np.unique(segment := segment[random_rows]):
        rows = random_rows[segment == number]
        is_rare[rows] = RareDraws.among(logged.take(rows)).cover(logged.acting_probability[rows])
    return is_rare


def count_segments(
    batches: Iterable[tuple[CountedRows, Array]], segmentation: Segmentation, whole: RegretTable, seed: int
) -> list[Segment]:
    """Add up the figures of each segment that has rows. Each batch comes with the keys for the segmentation."""
    ledgers = defaultdict[int, Ledger](lambda: Ledger(seed, whole.policy_set))
    rankings = defaultdict[int, RankingMeter](RankingMeter)
    for batch, keys in _long_batches(batches):
        segment = segmentation.of(keys)
        sizes = np.bincount(segment)
        # There are only some hundreds of segments, and NumPy sorts short integers by radix.
        by_segment = split_rows(np.argsort(segment.astype(np.uint16), kind="stable"), sizes.tolist())
        for number in np.flatnonzero(sizes).tolist():
            rows = batch.take(by_segment[number])
            ledgers[number].add(rows.outcomes, rows.decisions, rows.group)
            if rows.forecasts:
                rankings[number].add(rows.forecasts, rows.outcomes.weight)

    labels = [*segmentation.labels, MISSING_LABEL]

    def figures(number: int) -> Segment:
        return Segment(labels[number], ledgers[number].part_of(whole), rankings[number].result())

    return parallel.each(figures, [number for number in segmentation.shown if number in ledgers])


def _long_batches(batches: Iterable[tuple[CountedRows, Array]]) -> Iterator[tuple[CountedRows, Array]]:
    """Join short batches. Each addition to a segment's ledger has a fixed cost, so it should bring many rows."""
    pending = []
    for batch in batches:
        pending.append(batch)
        if sum(len(keys) for _, keys in pending) >= _ROWS_AT_ONCE:
            yield concatenate(pending)  # That empties the list.
    if pending:
        yield concatenate(pending)


# Cutting keys into segments.


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Cuts on a numeric key. Each segment starts at its cut, and missing values get one more segment."""

    cuts: Array
    labels: list[str]
    order: list[int] | None = None  # The order in which they are shown, if not that of their numbers.

    def of(self, keys: Array) -> Array:
        """Return the number of each key's segment."""
        return np.where(np.isnan(keys), len(self.labels), self.cuts.searchsorted(keys, "right"))

    @property
    def shown(self) -> list[int]:
        """The segments' numbers, in the order in which they are shown."""
        return [*(self.order or range(len(self.labels))), len(self.labels)]


def _by_level(labels: list[str]) -> Segmentation:
    """Make a segment for each label. The keys are indices into `labels`."""
    order = sorted(range(len(labels)), key=lambda number: _natural_order(labels[number]))
    return Segmentation(np.arange(1, len(labels)), labels, order)


def _natural_order(label: str) -> tuple[float, str]:
    """Sort whole numbers by size, and then the rest by alphabet."""
    return len(label) if label.isdigit() else math.inf, label.casefold()


def _by_quantity(values: Array, are_dates: bool, most_values: int = _MANY_VALUES) -> Segmentation:
    """Cut dates into calendar periods, and numbers into bands. With few numbers, each gets a segment."""
    distinct, rows = np.unique(values[~np.isnan(values)], return_counts=True)
    if are_dates:
        starts, labels = calendar_periods(distinct)
        return Segmentation(starts[1:], labels)
    if len(distinct) <= most_values:
        return Segmentation(distinct[1:], list(map(number_text, distinct)))
    if (days := days_of_digits(distinct)) is not None:
        starts, labels = calendar_periods(days)
        return Segmentation(distinct[days.searchsorted(starts[1:])], labels)
    spans = spans_to_cut(distinct, rows, _BAND_SHARES)
    cuts = [roundest_number(float(distinct[low]), float(distinct[high])) for low, high in spans]
    return Segmentation(np.array(cuts), band_labels(list(map(number_text, cuts))))


def by_period(times: Array, are_dates: bool, are_cutoffs: bool = False) -> Segmentation:
    """Cut the values of a --time column into periods. Each cut-off of a log is one."""
    if are_cutoffs:
        cutoffs = np.unique(times)
        return Segmentation(cutoffs[1:], list(map(date_text, cutoffs)))
    return _by_quantity(times, are_dates, MOST_PERIODS)


# Reading each row's keys.


@dataclass(frozen=True, eq=False)
class SegmentKeys(Batch):
    """Two keys, each of shape (rows,). Which of them is used is only known once all rows have been read."""

    level: Array
    quantity: Array


def segment_reader(typed: str, model: FittedModel, table: Table) -> _ColumnSegments | ExpressionSegments:
    """Make the reader for --by, which is a column or an expression."""
    expression = parse(column_or_expression(typed, "--by", table), "--by")
    if expression.root.kind != "column":
        return ExpressionSegments(expression.text, table)
    return _ColumnSegments(expression.root.value, _feature_in(expression.root.value, model, table))


class _ColumnSegments:
    """Reads a --by column. Each value is a segment while they are few. A number or date with many also gets bands."""

    def __init__(self, column: str, feature: Feature | None) -> None:
        self.text, self.needs = column, ColumnNeeds.of(texts=[column])
        self._quantities = QuantityReader(column, feature)
        self._levels = _Levels()
        self.accumulators: list[Accumulator] = [*self._quantities.accumulators, *self._levels.accumulators]

    @property
    def _has_too_many(self) -> bool:
        return self._levels.are_too_many.value

    def read(self, cells: Cells) -> SegmentKeys:
        level = constant_rows(0, cells.rows)
        if not self._has_too_many:
            distinct = cells.texts(self.text)
            level = distinct.by_row(map(self._levels.number, distinct.texts), int)
            quantity = self._quantities.read(cells)
            if not self._has_too_many:
                return SegmentKeys(level, quantity)
        if self._quantities.kind == "category":
            raise DataError(
                f"{mention('--by', quoted(self.text))}: it has more than the limit of {_MOST_SEGMENTS} values, and "
                "holds neither plain numbers nor dates to cut into bands. Choose a coarser column."
            )
        return SegmentKeys(level, self._quantities.read_strictly(cells))

    def renumbered(self, keys: SegmentKeys) -> SegmentKeys:
        """Turn the level numbers of the copy that was last merged into ours."""
        if self._has_too_many:  # The levels are of no more use.
            return keys
        return SegmentKeys(np.array(self._levels.numbering.merged_numbers, int)[keys.level], keys.quantity)

    def levels(self) -> Segmentation | None:
        return None if self._has_too_many else _by_level(self._levels.labels)

    @property
    def has_bands(self) -> bool:
        has_many = len(self._levels.labels) > _MANY_VALUES and self._quantities.kind != "category"
        return self._has_too_many or (has_many and not self._quantities.unreadable_rows.value)

    def bands(self, quantities: Array) -> Segmentation:
        return _by_quantity(quantities, are_dates=self._quantities.kind == "date")


class _Levels:
    """A column's values, numbered as they come, until there are too many."""

    def __init__(self) -> None:
        self.numbering = Numbering()
        self.labels: list[str] = []
        self.are_too_many = ParserState(False, must_match_at_start=True)
        # The part of the table in which they become too many must know at which row. So it is given each earlier
        # level's key and label.
        self.earlier = ParserState[tuple[tuple[str, str], ...]]((), must_match_at_start=True)
        self.accumulators: list[Accumulator] = [self.are_too_many, self.earlier, self]

    def number(self, text: str) -> int:
        if not self.labels:
            for key, label in self.earlier.value:
                self._number(key, label)
        key = level_key(text)
        return self._number(key, text.strip() if key else MISSING_LABEL)

    def _number(self, key: str, label: str) -> int:
        if key not in self.numbering.by_key:
            if len(self.labels) == _MOST_SEGMENTS:
                self.are_too_many.value = True
                return 0
            self.labels.append(label)
        return self.numbering.number(key)

    def prepare_merge(self, later: Self) -> None:
        keys = self.numbering.by_key
        will_be_too_many = later.are_too_many.value or len(keys | later.numbering.by_key) > _MOST_SEGMENTS
        if will_be_too_many and not self.are_too_many.value:
            self.earlier.value = tuple(zip(keys, self.labels, strict=True))

    def merge(self, later: Self) -> None:
        self.numbering.merged_numbers = list(map(self._number, later.numbering.by_key, later.labels))


class ExpressionSegments:
    """Reads a --by expression. It has no levels: a condition has two bands, and a number is cut as a column is."""

    has_bands = True

    def __init__(self, text: str, table: Table) -> None:
        self.text, self._formula = text, Formula(text, "--by", table)
        self.needs = self._formula.needs
        self.accumulators: list[Accumulator] = []

    def read(self, cells: Cells) -> SegmentKeys:
        values = self._formula.values(cells)
        return SegmentKeys(constant_rows(0, cells.rows), np.where(np.isfinite(values), values, np.nan))

    def renumbered(self, keys: SegmentKeys) -> SegmentKeys:
        return keys

    def levels(self) -> None:
        return None

    def bands(self, quantities: Array) -> Segmentation:
        if parse(self.text).is_condition:
            return Segmentation(np.ones(1), ["false", "true"])
        return _by_quantity(quantities, are_dates=False)


class PeriodReader:
    """Reads the --time column. Deciding does not need it, so a row with an unreadable time merely has no period."""

    def __init__(self, column: str, model: FittedModel, table: Table) -> None:
        self.column, self.needs = column, ColumnNeeds.of(texts=[column])
        trained = model.provenance.period if model.provenance else None
        self.quantities = QuantityReader(column, trained.feature if trained else _feature_in(column, model, table))
        self.accumulators = self.quantities.accumulators


def _feature_in(column: str, model: FittedModel, table: Table) -> Feature | None:
    return next((feature for feature in model.columns if table.get(feature.name) == column), None)
