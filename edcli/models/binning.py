"""The finest bins that a scorecard may join, and the best way to join those of one column."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from edcli import sql
from edcli.arrays import Array, as_copies, at_most, rising_pools, tally, weighted_median
from edcli.features.bands import band_labels, boundary_above, spans_to_cut
from edcli.features.kinds import FIRST_LEVEL, MISSING, Feature, NumberFeature, category_codes
from edcli.features.store import FeatureStore
from edcli.models.base import Task
from edcli.sql import Query, Sql
from edcli.stored import Count, Counts, Floats, Stored, are_indices


class NumberBins(Stored, frozen=True, eq=False, tag="number"):
    """Each bin but the first starts at a cut. Gaps get the number after the last."""

    feature: Count
    cuts: Floats  # In the column's own units.
    offset: float

    @property
    def count(self) -> int:
        return len(self.cuts) + 1

    @cached_property
    def matrix_cuts(self) -> Array:
        """Rounded as the values are, so that a value on a cut stays on it."""
        return np.asarray((self.cuts - self.offset).astype(np.float32))

    def of(self, matrix: Array) -> Array:
        values = matrix[self.feature]
        return np.where(np.isnan(values), self.count, self.matrix_cuts.searchsorted(values, "right"))

    def sql(self, query: Query, points: list[Sql], if_missing: Sql) -> Sql:
        """Look up the points of each row's bin."""
        value, last_of_bins = query.feature(self.feature), np.nextafter(self.matrix_cuts, np.float32(-np.inf)).tolist()
        bands = [(value < boundary_above(last), each) for last, each in zip(last_of_bins, points, strict=False)]
        return sql.case([(value.is_null(), if_missing), *bands], points[-1])

    def rules(self, feature: Feature) -> Iterator[tuple[str, dict[str, Any]]]:
        """Describe each bin, by a label for people and by keys for JSON."""
        cuts = self.cuts.tolist()
        ends = [None, *map(feature.json_of, cuts), None]
        for label, low, high in zip(band_labels(list(map(feature.text_of, cuts))), ends, ends[1:], strict=False):
            yield label, {"from": low, "below": high}

    def fits(self, feature: Feature) -> bool:
        are_in_order = np.isfinite(self.matrix_cuts).all() and (np.diff(self.matrix_cuts) > 0).all()
        return feature.is_ordered and self.offset == feature.offset and bool(are_in_order)

    def joined(self, group: Array) -> NumberBins:
        """Join bins, where `group` holds the new bin of each."""
        return self.replace(cuts=self.cuts[np.diff(group) != 0])


class LevelBins(Stored, frozen=True, eq=False, tag="levels"):
    feature: Count
    codes: tuple[Counts, ...]  # Those that each bin lists.
    bin_of_others: Count  # It takes the rare and the unseen levels too.

    @property
    def count(self) -> int:
        return len(self.codes)

    @cached_property
    def _bin_by_code(self) -> Array:
        """The last entry serves every higher code."""
        bins = np.full(max(int(codes.max(initial=0)) for codes in self.codes) + 2, self.bin_of_others)
        for number, codes in enumerate(self.codes):
            bins[codes] = number
        bins[MISSING] = self.count
        return bins

    def of(self, matrix: Array) -> Array:
        return np.asarray(self._bin_by_code.take(category_codes(matrix[self.feature]), mode="clip"))

    def sql(self, query: Query, points: list[Sql], if_missing: Sql) -> Sql:
        value, bins = query.feature(self.feature), zip(self.codes, points, strict=True)
        listed = [(value.is_in(map(sql.whole, codes)), each) for codes, each in bins if len(codes)]
        return sql.case([(value.equals(sql.whole(MISSING)), if_missing), *listed], points[self.bin_of_others])

    def rules(self, feature: Feature) -> Iterator[tuple[str, dict[str, Any]]]:
        for number, codes in enumerate(self.codes):
            levels, has_others = list(map(feature.level_of, codes.tolist())), number == self.bin_of_others
            # The quotes keep a level with a comma in one piece.
            listed = [f"'{level}'" for level in levels] + ["any other"] * has_others
            yield ", ".join(listed), {"levels": levels, "others": has_others}

    def fits(self, feature: Feature) -> bool:
        codes = np.concatenate([np.empty(0), *self.codes])
        are_levels = are_indices(codes - FIRST_LEVEL, len(feature.levels)) and len(np.unique(codes)) == len(codes)
        return not feature.is_ordered and are_levels and self.bin_of_others < self.count

    def joined(self, group: Array) -> LevelBins:
        members = [np.flatnonzero(group == number) for number in range(group.max() + 1)]
        codes = tuple(np.sort(np.concatenate([self.codes[each] for each in fine])) for fine in members)
        return LevelBins(self.feature, codes, int(group[self.bin_of_others]))


Bins = NumberBins | LevelBins

_MOST_BINS = 8  # For each column, beside that for gaps.
# A cut is tried between each two of these quantiles. Risk often lies in the tails, so they are closer there.
_TAIL_SHARES = np.array([0.002, 0.007, 0.015])
_SHARES = np.concatenate([_TAIL_SHARES, np.linspace(0.03, 0.97, 40), 1 - _TAIL_SHARES[::-1]])
_MOST_LEVELS = 100


@dataclass(frozen=True, eq=False)
class FineBins:
    bins: Bins
    usual_bin: int  # That of the median, or of the rare levels. Gaps count as in it, unless they get their own points.
    direction: int


def fine_bins(
    index: int, feature: Feature, values: Array, copies: Array, least_rows: float, direction: int
) -> FineBins:
    if not isinstance(feature, NumberFeature):
        mass = np.bincount(category_codes(values), copies, feature.code_count)
        mass[:FIRST_LEVEL] = 0
        commonest = np.argsort(-mass, kind="stable")[:_MOST_LEVELS]
        common = np.sort(commonest[mass[commonest] >= least_rows])
        return FineBins(LevelBins(index, (np.empty(0, np.int64), *common[:, None]), bin_of_others=0), 0, 0)
    is_present = ~np.isnan(values)
    distinct, mass = tally(values[is_present], copies[is_present])
    cuts = np.array(
        [
            feature.roundest(feature.own_units(distinct[low]), feature.own_units(distinct[high]))
            for low, high in spans_to_cut(distinct, mass, _SHARES)
        ]
    )
    _, differing = np.unique(NumberBins(index, cuts, feature.offset).matrix_cuts, return_index=True)
    bins = NumberBins(index, cuts[differing], feature.offset)
    return FineBins(bins, int(bins.matrix_cuts.searchsorted(weighted_median(values, copies), "right")), direction)


class BinSums(NamedTuple):
    """For some bins in order. Under Newton's model of the loss, a bin's best value is its pull over its curvature."""

    pull: Array
    curvature: Array
    rows: Array


class Joining(NamedTuple):
    group: Array  # The new bin of each.
    gain: float  # In twice the loss, after the fees.


def best_joining(sums: BinSums, direction: int, fee: float, damping: float, least_rows: float) -> Joining:
    """Into runs of neighbours, by dynamic programming. Each cut has to gain its `fee`."""
    edges = _monotone_edges(sums, direction) if direction else np.arange(len(sums.rows) + 1)
    so_far = (np.append(0, each.cumsum())[edges] for each in sums)
    # Each is indexed by [start, end] of a run.
    pull, curvature, rows = (each - each[:, None] for each in so_far)
    is_allowed = rows >= least_rows
    is_allowed[0, -1] = True
    run_gain = np.where(is_allowed, pull**2 / (np.abs(curvature) + damping), -np.inf)
    gain_up_to, last_starts, totals = run_gain[0], [], [run_gain[0, -1]]
    for _ in range(_MOST_BINS - 1):
        with_one_more = gain_up_to[:, None] + run_gain - fee
        gain_up_to = with_one_more.max(axis=0)
        last_starts.append(with_one_more.argmax(axis=0))
        totals.append(gain_up_to[-1])
    is_start, end = np.zeros(len(sums.rows), int), len(edges) - 1
    for starts in reversed(last_starts[: int(np.argmax(totals))]):
        end = starts[end]
        is_start[edges[end]] = 1
    return Joining(is_start.cumsum(), float(max(totals) - totals[0]))


def _monotone_edges(sums: BinSums, direction: int) -> Array:
    """Between the pools of an isotonic regression. Any runs of those pools are in order too."""
    curvature = np.maximum(sums.curvature, 1e-12)
    starts, _ = rising_pools(direction * sums.pull / curvature, curvature)
    return np.append(starts, len(curvature))


# Choosing a scorecard's bins jointly: each column in turn is binned again, on what the others leave unexplained.


_SAMPLE_ROWS, _SAMPLE_CELLS = 400_000, 40_000_000
# A bin has at least this share of the rows, and at least so many, or a tenth of a small file.
_LEAST_SHARE, _LEAST_ROWS = 0.005, 20
_MOST_PASSES = 6
# Newton's model of the loss holds only so far.
_LONGEST_MOVE = 1.5
# In units of what a cut gains by luck. Levels are put in order more warily than their bins are valued.
_DAMPING, _ORDERING_DAMPING = 2, 8


class BinnedColumn:
    """The arrays have an entry for each fine bin. Those that have one more have it for gaps."""

    def __init__(self, fine: FineBins, matrix: Array, copies: Array, least_gaps: float) -> None:
        self.fine, gap_bin = fine, fine.bins.count
        self.bin_of_row = fine.bins.of(matrix).astype(np.uint8)
        self.may_value_gaps = bool(copies[self.bin_of_row == gap_bin].sum() >= least_gaps)
        if not self.may_value_gaps:
            self.bin_of_row[self.bin_of_row == gap_bin] = fine.usual_bin
        self.rows = self.totals(copies)
        self.values = np.zeros(gap_bin + 1)
        self.group = np.zeros(gap_bin, int)
        self.values_gaps = False

    def totals(self, by_row: Array) -> Array:
        return np.bincount(self.bin_of_row, by_row, self.fine.bins.count + 1)


class Backfitting:
    def __init__(self, task: Task, directions: Array) -> None:
        rows = np.flatnonzero(task.sampling_weight)
        rows = at_most(min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(directions)), rows)
        self._target, self._copies = task.target.take(rows), as_copies(task.sampling_weight[rows])
        least_gaps = min(_LEAST_ROWS, self._copies.sum() / 10)
        self._least_rows = max(least_gaps, _LEAST_SHARE * self._copies.sum())
        self.columns = self._columns_of(task.store.take(rows), directions, least_gaps)
        self.best_constant, self._scores = 0.0, np.zeros(len(rows))
        for _ in range(2 * _MOST_PASSES):
            pull, curvature = self._pulls_and_curvatures()
            self.best_constant += float(np.clip(pull.sum() / curvature.sum(), -_LONGEST_MOVE, _LONGEST_MOVE))
            self._scores[:] = self.best_constant
        # What a cut on noise gains, on average.
        self._luck = max(float(pull @ (pull / self._copies) / curvature.sum()), 1e-9)
        self.damping = _DAMPING * self._luck

    def _columns_of(self, store: FeatureStore, directions: Array, least_gaps: float) -> list[BinnedColumn]:
        matrix, copies = store.matrix(), self._copies
        fine = [
            fine_bins(index, feature, matrix[index], copies, self._least_rows, int(directions[index]))
            for index, feature in enumerate(store.features)
        ]
        return [BinnedColumn(each, matrix, copies, least_gaps) for each in fine]

    def settle(self, fee: float) -> None:
        """Until the bins stay as they are. Each cut has to gain `fee` times what luck would."""
        for _ in range(_MOST_PASSES):
            changes = [self._bin_again(column, fee * self._luck) for column in self.columns]
            if not any(changes):
                return

    def scores(self, matrix: Array) -> Array:
        return np.asarray(sum((each.values[each.fine.bins.of(matrix)] for each in self.columns), self.best_constant))

    def _pulls_and_curvatures(self) -> tuple[Array, Array]:
        descent, curvature = self._target.loss.derivatives(self._target.margins(self._scores))
        return self._copies * self._target.sign * descent, self._copies * np.maximum(curvature, 1e-9)

    def _bin_again(self, column: BinnedColumn, fee: float) -> bool:
        """Whether that changed much."""
        pull, curvature = map(column.totals, self._pulls_and_curvatures())
        pull = pull + curvature * column.values  # As if the column had no values yet.
        centre = pull.sum() / curvature.sum()
        pull -= centre * curvature
        group = self._grouping(column.fine, BinSums(pull[:-1], curvature[:-1], column.rows[:-1]), fee)
        has_cuts, gaps_gain = group.max() > 0, pull[-1] ** 2 / (curvature[-1] + self.damping)
        values_gaps = column.may_value_gaps and bool(has_cuts or gaps_gain > fee)
        with_missing = np.append(group, group.max() + 1 if values_gaps else group[column.fine.usual_bin])
        values = (np.bincount(with_missing, pull) / (np.bincount(with_missing, curvature) + self.damping))[with_missing]
        move: Array = values + centre - column.values
        share = _LONGEST_MOVE / np.abs(move[column.rows > 0]).max(initial=_LONGEST_MOVE)
        column.values += share * move
        self._scores += (share * move).take(column.bin_of_row)
        has_changed = share < 1 or values_gaps != column.values_gaps or not np.array_equal(group, column.group)
        column.group, column.values_gaps = group, values_gaps
        return bool(has_changed)

    def _grouping(self, fine: FineBins, sums: BinSums, fee: float) -> Array:
        if not isinstance(fine.bins, LevelBins):
            return best_joining(sums, fine.direction, fee, self.damping, self._least_rows).group
        order = np.argsort(sums.pull / (sums.curvature + _ORDERING_DAMPING * self._luck), kind="stable")
        joining = best_joining(BinSums(*(each[order] for each in sums)), 0, fee, self.damping, self._least_rows)
        # Put in order, levels that differ only by luck would seem to gain about this much.
        gain_by_ordering = self._luck * max(int(np.count_nonzero(sums.rows)) - 2, 0)
        return np.asarray(joining.group[order.argsort()] * (joining.gain > gain_by_ordering))
