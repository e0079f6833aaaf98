"""Parting rows into segments: by their levels, into bands of a number, or into periods of the calendar."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np

from edcli import parallel
from edcli.arrays import Array, constant_rows, split_rows
from edcli.batches import Accumulator, Batch, Numbering, ParserState, concatenate
from edcli.costs.expression import parse
from edcli.costs.prices import Formula, column_or_expression
from edcli.data.outcomes import Outcomes
from edcli.errors import DataError
from edcli.evaluation.curves import Forecasts, Ranking, RankingMeter
from edcli.evaluation.profit import Ledger, RegretTable
from edcli.features.bands import (
    MOST_PERIODS,
    band_labels,
    calendar_periods,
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
from edcli.text import level_key, mention, quoted

MISSING_LABEL = "(missing)"
# A number with more values than this is cut into bands.
MANY_VALUES = 20
# A cut lies between each two of these quantiles, and so near a decile.
_SHARES = np.arange(0.05, 1, 0.1)


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Of a number that each row has. A segment starts at its cut, and gaps get one more."""

    cuts: Array
    labels: list[str]
    order: list[int] | None = None  # That in which they are shown, if not their own.

    def of(self, keys: Array) -> Array:
        return np.where(np.isnan(keys), len(self.labels), self.cuts.searchsorted(keys, "right"))

    @property
    def shown(self) -> list[tuple[int, str]]:
        """Each segment's number and label."""
        order = self.order or range(len(self.labels))
        return [*((number, self.labels[number]) for number in order), (len(self.labels), MISSING_LABEL)]


def by_level(labels: list[str]) -> Segmentation:
    """For keys that are places among the labels."""
    order = sorted(range(len(labels)), key=lambda number: _natural_order(labels[number]))
    return Segmentation(np.arange(1, len(labels)), labels, order)


def _natural_order(label: str) -> tuple[float, str]:
    """Whole numbers by size, and then the rest by alphabet."""
    return len(label) if label.isdigit() else math.inf, label.casefold()


def by_truth() -> Segmentation:
    return Segmentation(np.ones(1), ["false", "true"])


def by_quantity(values: Array, are_dates: bool, most_values: int = MANY_VALUES) -> Segmentation:
    distinct, rows = np.unique(values[~np.isnan(values)], return_counts=True)
    if are_dates:
        starts, labels = calendar_periods(distinct)
        return Segmentation(starts[1:], labels)
    if len(distinct) <= most_values:
        return Segmentation(distinct[1:], list(map(number_text, distinct)))
    if (days := days_of_digits(distinct)) is not None:
        starts, labels = calendar_periods(days)
        return Segmentation(distinct[days.searchsorted(starts[1:])], labels)
    spans = spans_to_cut(distinct, rows, _SHARES)
    cuts = [roundest_number(float(distinct[low]), float(distinct[high])) for low, high in spans]
    return Segmentation(np.array(cuts), band_labels(list(map(number_text, cuts))))


def by_period(times: Array, are_dates: bool) -> Segmentation:
    return by_quantity(times, are_dates, MOST_PERIODS)


# Reading which segment of --by each row is in, and which period of the model's --time.


_MOST_SEGMENTS = 200


@dataclass(frozen=True, eq=False)
class SegmentKeys(Batch):
    """The arrays have shape (rows,). Which of the two parts the rows is only known once all have been read."""

    level: Array
    quantity: Array


class _Levels:
    """A column's values, numbered as they come, until there are too many."""

    def __init__(self, column: str, quantities: QuantityReader) -> None:
        self._column, self._quantities = column, quantities
        self._numbering = Numbering()
        self.labels: list[str] = []
        self.are_too_many = ParserState(False, must_be_told=True)
        # The part in which they become too many has to know where. It gets each earlier level's key and label.
        self.earlier = ParserState[tuple[tuple[str, str], ...]]((), must_be_told=True)

    @property
    def of_merged(self) -> list[int]:
        return self._numbering.of_merged

    def number(self, text: str) -> int:
        if not self.labels:
            for key, label in self.earlier.value:
                self._number(key, label)
        key = level_key(text)
        return self._number(key, text.strip() if key else MISSING_LABEL)

    def _number(self, key: str, label: str) -> int:
        if key not in self._numbering.by_key:
            if len(self.labels) == _MOST_SEGMENTS:
                self.are_too_many.value = True
                return 0
            self.labels.append(label)
        return self._numbering.number(key)

    def foresee(self, later: Self) -> None:
        keys = self._numbering.by_key
        will_be_too_many = later.are_too_many.value or len(keys | later._numbering.by_key) > _MOST_SEGMENTS
        if will_be_too_many and not self.are_too_many.value:
            self.earlier.value = tuple(zip(keys, self.labels, strict=True))

    def merge(self, later: Self) -> None:
        self._numbering.of_merged = list(map(self._number, later._numbering.by_key, later.labels))

    def check_can_be_cut(self) -> None:
        if self.are_too_many.value and self._quantities.kind == "category":
            raise DataError(
                f"{mention('--by', quoted(self._column))}: it has more than the limit of {_MOST_SEGMENTS} values, and "
                "holds neither plain numbers nor dates to cut into bands. Choose a coarser column."
            )


class ColumnSegments:
    """Each value is a segment while there are few enough. A number or a date with many also gets bands."""

    def __init__(self, column: str, feature: Feature | None) -> None:
        self.text, self.needs = column, ColumnNeeds.of(texts=[column])
        self._quantities = QuantityReader(column, feature)
        self._levels = _Levels(column, self._quantities)
        self.accumulators: list[Accumulator] = [
            *self._quantities.accumulators,
            self._levels.are_too_many,
            self._levels.earlier,
            self._levels,
        ]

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
        self._levels.check_can_be_cut()
        return SegmentKeys(level, self._quantities.read_strictly(cells))

    def renumbered(self, keys: SegmentKeys) -> SegmentKeys:
        """Of the copy whose findings were last merged."""
        if self._has_too_many:  # The levels are of no more use.
            return keys
        return SegmentKeys(np.array(self._levels.of_merged, int)[keys.level], keys.quantity)

    def levels(self) -> Segmentation | None:
        return None if self._has_too_many else by_level(self._levels.labels)

    def bands(self, quantities: Array) -> Segmentation | None:
        kind, are_all_read = self._quantities.kind, not self._quantities.unreadable_rows.value
        has_many = len(self._levels.labels) > MANY_VALUES and kind != "category"
        return by_quantity(quantities, kind == "date") if self._has_too_many or (has_many and are_all_read) else None


class ExpressionSegments:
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
        return by_truth() if parse(self.text).is_condition else by_quantity(quantities, are_dates=False)


SegmentReader = ColumnSegments | ExpressionSegments


def segment_reader(typed: str, model: FittedModel, table: Table) -> SegmentReader:
    expression = parse(column_or_expression(typed, "--by", table), "--by")
    if expression.root.kind != "column":
        return ExpressionSegments(expression.text, table)
    return ColumnSegments(expression.root.value, _feature_in(expression.root.value, model, table))


class PeriodReader:
    """The column is not needed to decide, so a row whose time cannot be read only has no period."""

    def __init__(self, column: str, model: FittedModel, table: Table) -> None:
        self.column, self.needs = column, ColumnNeeds.of(texts=[column])
        trained = model.provenance.period if model.provenance else None
        self.quantities = QuantityReader(column, trained.feature if trained else _feature_in(column, model, table))
        self.accumulators = self.quantities.accumulators


def _feature_in(column: str, model: FittedModel, table: Table) -> Feature | None:
    return next((feature for feature in model.columns if table.get(feature.name) == column), None)


# The figures of each segment or period. The rows wait, since their bands are only known once all have been read.


_ROWS_AT_ONCE = 250_000


@dataclass(frozen=True)
class Segment:
    name: str
    table: RegretTable
    ranking: Ranking | None


@dataclass(frozen=True)
class Validation:
    """What a validator looks at beside the money."""

    ranking: Ranking | None = None
    periods: list[Segment] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class CountedRows(Batch):
    outcomes: Outcomes
    decisions: dict[str, Array]  # As `Ledger.add` takes them.
    forecasts: Forecasts | None
    key: Array  # What a segmentation parts the rows by.
    group: Array | None


def count_segments(
    batches: Iterable[CountedRows], segmentation: Segmentation, whole: RegretTable, seed: int
) -> list[Segment]:
    """Add up the figures of each segment that has rows."""
    new_ledger: Callable[[], Ledger] = partial(Ledger, seed, whole.policy_set)
    ledgers, rankings = defaultdict[int, Ledger](new_ledger), defaultdict[int, RankingMeter](RankingMeter)
    for batch in _long_batches(batches):
        segment = segmentation.of(batch.key)
        sizes = np.bincount(segment)
        # There are only some hundreds of segments, and NumPy sorts short integers by radix.
        by_segment = split_rows(np.argsort(segment.astype(np.uint16), kind="stable"), sizes.tolist())
        for number in np.flatnonzero(sizes).tolist():
            rows = batch.take(by_segment[number])
            ledgers[number].add(rows.outcomes, rows.decisions, rows.group)
            if rows.forecasts:
                rankings[number].add(rows.forecasts, rows.outcomes.weight)

    def figures(shown: tuple[int, str]) -> Segment:
        number, label = shown
        return Segment(label, ledgers[number].part_of(whole), rankings[number].result())

    return parallel.each(figures, [(number, label) for number, label in segmentation.shown if number in ledgers])


def _long_batches(batches: Iterable[CountedRows]) -> Iterator[CountedRows]:
    """Join short batches. Adding to a segment's ledger has a cost of its own, so each should get many rows at once."""
    waiting: list[CountedRows] = []
    for batch in batches:
        waiting.append(batch)
        if sum(len(each.outcomes) for each in waiting) >= _ROWS_AT_ONCE:
            yield concatenate(waiting)
    if waiting:
        yield concatenate(waiting)
