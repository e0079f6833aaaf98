"""A scorecard's bins, and the search for them.

Each column is first cut into fine bins. Backfitting then merges them, and keeps a split between two bins only if it
lowers the loss by more than a penalty.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from edcli import sql
from edcli.arrays import Array, frequency_weights, pool_adjacent_violators, subsample, tally, weighted_median
from edcli.features.bands import band_labels, boundary_above, spans_to_cut
from edcli.features.kinds import FIRST_LEVEL, MISSING, Feature, NumberFeature, category_codes
from edcli.features.store import FeatureStore
from edcli.models.base import Task
from edcli.sql import Query, Sql
from edcli.stored import Count, Counts, Floats, Stored, are_indices

# A column has at most so many bins, beside the one for missing values.
_MOST_BINS = 8
_MOST_LEVELS = 100
# A cut is tried between each two of these quantiles. Risk often lies in the tails, so they are closer there.
_TAIL_QUANTILES = np.array([0.002, 0.007, 0.015])
_QUANTILES = np.concatenate([_TAIL_QUANTILES, np.linspace(0.03, 0.97, 40), 1 - _TAIL_QUANTILES[::-1]])
# A bin has at least this share of the rows, and at least so many, or a tenth of a small file.
_LEAST_SHARE, _LEAST_ROWS = 0.005, 20

_SAMPLE_ROWS, _SAMPLE_CELLS = 400_000, 40_000_000
_MOST_PASSES = 6
# The quadratic model of the loss holds only for a Newton step up to this size.
_LONGEST_STEP = 1.5
# These are multiples of the noise level. Levels are shrunk more when they are put in order than when they are valued.
_L2_PENALTY, _ORDERING_L2_PENALTY = 2, 8


# The bins that a model stores.


class NumberBins(Stored, frozen=True, eq=False, tag="number"):
    """The bins of a number or a date. Each but the first starts at a cut. Missing values get the bin after the last."""

    feature: Count
    cuts: Floats  # In the column's own units.
    offset: float

    @property
    def count(self) -> int:
        return len(self.cuts) + 1

    @cached_property
    def matrix_cuts(self) -> Array:
        """The cuts, rounded as the matrix's values are, so that a value on a cut stays on it."""
        return np.asarray((self.cuts - self.offset).astype(np.float32))

    def assign(self, matrix: Array) -> Array:
        """Find each row's bin."""
        values = matrix[self.feature]
        return np.where(np.isnan(values), self.count, self.matrix_cuts.searchsorted(values, "right"))

    def sql(self, query: Query, points: list[Sql], if_missing: Sql) -> Sql:
        """Look up the points of each row's bin."""
        value, last_of_bins = query.feature(self.feature), np.nextafter(self.matrix_cuts, np.float32(-np.inf)).tolist()
        is_in_bin = [value < boundary_above(last) for last in last_of_bins]
        return sql.case([(value.is_null(), if_missing), *zip(is_in_bin, points, strict=False)], points[-1])

    def rules(self, feature: Feature) -> Iterator[tuple[str, dict[str, Any]]]:
        """Describe each bin, by a label for people and by keys for JSON."""
        cuts = self.cuts.tolist()
        ends = [None, *map(feature.json_of, cuts), None]
        for label, low, high in zip(band_labels(list(map(feature.text_of, cuts))), ends, ends[1:], strict=False):
            yield label, {"from": low, "below": high}

    def matches(self, feature: Feature) -> bool:
        """Tell whether loaded bins are in order, and agree with their feature."""
        are_in_order = np.isfinite(self.matrix_cuts).all() and (np.diff(self.matrix_cuts) > 0).all()
        return feature.is_ordered and self.offset == feature.offset and bool(are_in_order)

    def merged(self, group: Array) -> NumberBins:
        """Merge bins, where `group` holds the new bin of each old one."""
        return self.replace(cuts=self.cuts[np.diff(group) != 0])


class LevelBins(Stored, frozen=True, eq=False, tag="levels"):
    """The bins of a category, with the same methods as `NumberBins`."""

    feature: Count
    codes: tuple[Counts, ...]  # The codes that each bin lists.
    bin_of_others: Count  # It takes the rare and the unseen levels too.

    @property
    def count(self) -> int:
        return len(self.codes)

    @cached_property
    def _bin_by_code(self) -> Array:
        """The bin of each code. The last entry serves every higher code."""
        bins = np.full(max(int(codes.max(initial=0)) for codes in self.codes) + 2, self.bin_of_others)
        for number, codes in enumerate(self.codes):
            bins[codes] = number
        bins[MISSING] = self.count
        return bins

    def assign(self, matrix: Array) -> Array:
        return np.asarray(self._bin_by_code.take(category_codes(matrix[self.feature]), mode="clip"))

    def sql(self, query: Query, points: list[Sql], if_missing: Sql) -> Sql:
        value, bins = query.feature(self.feature), zip(self.codes, points, strict=True)
        listed = [(value.is_in(map(sql.integer, codes)), bin_points) for codes, bin_points in bins if len(codes)]
        return sql.case([(value.equals(sql.integer(MISSING)), if_missing), *listed], points[self.bin_of_others])

    def rules(self, feature: Feature) -> Iterator[tuple[str, dict[str, Any]]]:
        for number, codes in enumerate(self.codes):
            levels, has_others = list(map(feature.level_of, codes.tolist())), number == self.bin_of_others
            # The quotes keep a level with a comma in one piece.
            listed = [f"'{level}'" for level in levels] + ["any other"] * has_others
            yield ", ".join(listed), {"levels": levels, "others": has_others}

    def matches(self, feature: Feature) -> bool:
        codes = np.concatenate([np.empty(0), *self.codes])
        are_levels = are_indices(codes - FIRST_LEVEL, len(feature.levels)) and len(np.unique(codes)) == len(codes)
        return not feature.is_ordered and are_levels and self.bin_of_others < self.count

    def merged(self, group: Array) -> LevelBins:
        members = [np.flatnonzero(group == number) for number in range(group.max() + 1)]
        codes = tuple(np.sort(np.concatenate([self.codes[old] for old in old_bins])) for old_bins in members)
        return LevelBins(self.feature, codes, int(group[self.bin_of_others]))


Bins = NumberBins | LevelBins


# The search.


class Backfitting:
    """A search for all columns' bins at once. Each column in turn is binned again, on what the others leave over."""

    def __init__(self, task: Task, directions: Array) -> None:
        rows = subsample(min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(directions)), np.flatnonzero(task.sampling_weight))
        self._target, self._copies = task.target.take(rows), frequency_weights(task.sampling_weight[rows])
        least_missing = min(_LEAST_ROWS, self._copies.sum() / 10)
        self._least_rows = max(least_missing, _LEAST_SHARE * self._copies.sum())
        self.columns = self._bin_columns(task.store.take(rows), directions, least_missing)

        self._gradient_weight = -self._copies * self._target.sign
        self.best_constant, self._scores = 0.0, np.zeros(len(rows))
        for _ in range(2 * _MOST_PASSES):
            gradient, hessian = self._gradient_and_hessian()
            self.best_constant -= float(np.clip(gradient.sum() / hessian.sum(), -_LONGEST_STEP, _LONGEST_STEP))
            self._scores[:] = self.best_constant
        # This is what a split on noise gains, on average.
        self._noise_level = max(float(gradient @ (gradient / self._copies) / hessian.sum()), 1e-9)
        self.l2_penalty = _L2_PENALTY * self._noise_level

    def _bin_columns(self, store: FeatureStore, directions: Array, least_missing: float) -> list[_BinnedColumn]:
        matrix, columns = store.matrix(), []
        for index, feature in enumerate(store.features):
            fine = _fine_bins(index, feature, matrix[index], self._copies, self._least_rows, int(directions[index]))
            columns.append(_BinnedColumn(fine, matrix, self._copies, least_missing))
        return columns

    def run(self, split_penalty: float) -> None:
        """Go over the columns until their bins stay as they are. The penalty is a multiple of the noise level."""
        for _ in range(_MOST_PASSES):
            changes = [self._bin_again(column, split_penalty * self._noise_level) for column in self.columns]
            if not any(changes):
                return

    def scores(self, matrix: Array) -> Array:
        """Score a matrix with the bins and the values that the search has reached."""
        terms = (column.values[column.fine.bins.assign(matrix)] for column in self.columns)
        return np.asarray(sum(terms, self.best_constant))

    def _gradient_and_hessian(self) -> tuple[Array, Array]:
        descent, curvature = self._target.loss.derivatives(self._target.margins(self._scores))
        return self._gradient_weight * descent, self._copies * np.maximum(curvature, 1e-9)

    def _bin_again(self, column: _BinnedColumn, split_penalty: float) -> bool:
        """Merge a column's fine bins afresh, take a Newton step on their values, and tell whether much has changed."""
        gradient, hessian = map(column.totals, self._gradient_and_hessian())
        gradient = gradient - hessian * column.values  # As if the column had no values yet.
        centre = -gradient.sum() / hessian.sum()
        gradient += centre * hessian

        group = self._merge(column.fine, BinSums(gradient[:-1], hessian[:-1], column.rows[:-1]), split_penalty)
        has_splits, missing_gain = group.max() > 0, gradient[-1] ** 2 / (hessian[-1] + self.l2_penalty)
        has_missing_bin = column.has_enough_missing and bool(has_splits or missing_gain > split_penalty)
        with_missing = np.append(group, group.max() + 1 if has_missing_bin else group[column.fine.usual_bin])

        values = -np.bincount(with_missing, gradient) / (np.bincount(with_missing, hessian) + self.l2_penalty)
        step: Array = values[with_missing] + centre - column.values
        share = _LONGEST_STEP / np.abs(step[column.rows > 0]).max(initial=_LONGEST_STEP)
        column.values += share * step
        self._scores += (share * step).take(column.bin_of_row)
        has_changed = share < 1 or has_missing_bin != column.has_missing_bin or not np.array_equal(group, column.group)
        column.group, column.has_missing_bin = group, has_missing_bin
        return bool(has_changed)

    def _merge(self, fine: FineBins, sums: BinSums, split_penalty: float) -> Array:
        """Return the new bin of each fine one. A category's levels are first put in the order of their values."""
        if not isinstance(fine.bins, LevelBins):
            return best_merge(sums, fine.direction, split_penalty, self.l2_penalty, self._least_rows).group
        order = np.argsort(-sums.gradient / (sums.hessian + _ORDERING_L2_PENALTY * self._noise_level), kind="stable")
        in_order = BinSums(*(by_bin[order] for by_bin in sums))
        merge = best_merge(in_order, 0, split_penalty, self.l2_penalty, self._least_rows)
        # Put in order, levels that differ only by chance would seem to gain about this much.
        gain_by_ordering = self._noise_level * max(int(np.count_nonzero(sums.rows)) - 2, 0)
        return np.asarray(merge.group[order.argsort()] * (merge.gain > gain_by_ordering))


class _BinnedColumn:
    """A column's state in the search. The arrays have an entry for each fine bin, and a last one for missing values."""

    def __init__(self, fine: FineBins, matrix: Array, copies: Array, least_missing: float) -> None:
        self.fine, missing_bin = fine, fine.bins.count
        self.bin_of_row = fine.bins.assign(matrix).astype(np.uint8)
        self.has_enough_missing = bool(copies[self.bin_of_row == missing_bin].sum() >= least_missing)
        if not self.has_enough_missing:
            self.bin_of_row[self.bin_of_row == missing_bin] = fine.usual_bin
        self.rows = self.totals(copies)
        self.values = np.zeros(missing_bin + 1)
        self.group = np.zeros(missing_bin, int)  # The merged bin of each fine one, without that last entry.
        self.has_missing_bin = False

    def totals(self, by_row: Array) -> Array:
        """Add up a value for each row by fine bin."""
        return np.bincount(self.bin_of_row, by_row, self.fine.bins.count + 1)


@dataclass(frozen=True, eq=False)
class FineBins:
    """The narrowest bins that a column may have."""

    bins: Bins
    usual_bin: int  # The bin of the median, or of the rare levels. Missing values join it, unless they get their own.
    direction: int  # As in `Task.directions`.


def _fine_bins(
    index: int, feature: Feature, values: Array, copies: Array, least_rows: float, direction: int
) -> FineBins:
    """Cut a number at round values near its quantiles, or give each common level of a category a bin."""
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
            feature.roundest(feature.original_units(distinct[low]), feature.original_units(distinct[high]))
            for low, high in spans_to_cut(distinct, mass, _QUANTILES)
        ]
    )
    _, differing = np.unique(NumberBins(index, cuts, feature.offset).matrix_cuts, return_index=True)
    bins = NumberBins(index, cuts[differing], feature.offset)
    return FineBins(bins, int(bins.matrix_cuts.searchsorted(weighted_median(values, copies), "right")), direction)


class BinSums(NamedTuple):
    """Sums over the rows of some ordered bins. By Newton's method, a bin's best value is −gradient / Hessian."""

    gradient: Array
    hessian: Array
    rows: Array


class Merge(NamedTuple):
    """A way to merge some bins."""

    group: Array  # The new bin of each old one.
    gain: float  # Twice the fall in the loss, less the penalties for the splits.


def best_merge(sums: BinSums, direction: int, split_penalty: float, l2_penalty: float, least_rows: float) -> Merge:
    """Merge bins into the best runs of neighbours, by dynamic programming. Each split has to gain its penalty."""
    edges = _monotone_edges(sums, direction) if direction else np.arange(len(sums.rows) + 1)
    running_sums = (np.append(0, by_bin.cumsum())[edges] for by_bin in sums)
    # Each is indexed by [start, end] of a run.
    gradient, hessian, rows = (running - running[:, None] for running in running_sums)
    is_allowed = rows >= least_rows
    is_allowed[0, -1] = True
    run_gain = np.where(is_allowed, gradient**2 / (np.abs(hessian) + l2_penalty), -np.inf)
    gain_up_to, last_starts, totals = run_gain[0], [], [run_gain[0, -1]]
    for _ in range(_MOST_BINS - 1):
        with_feature = gain_up_to[:, None] + run_gain - split_penalty
        gain_up_to = with_feature.max(axis=0)
        last_starts.append(with_feature.argmax(axis=0))
        totals.append(gain_up_to[-1])
    is_start, end = np.zeros(len(sums.rows), int), len(edges) - 1
    for starts in reversed(last_starts[: int(np.argmax(totals))]):
        end = starts[end]
        is_start[edges[end]] = 1
    return Merge(is_start.cumsum(), float(max(totals) - totals[0]))


def _monotone_edges(sums: BinSums, direction: int) -> Array:
    """Find the edges between the pools of an isotonic regression. Any runs of those pools are in order too."""
    hessian = np.maximum(sums.hessian, 1e-12)
    starts, _ = pool_adjacent_violators(-direction * sums.gradient / hessian, hessian)
    return np.append(starts, len(hessian))
