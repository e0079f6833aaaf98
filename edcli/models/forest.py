"""Scoring rows with a sum of trees. NumPy scores a few rows, and compiled loops many, with the same bits."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from edcli import jit
from edcli.arrays import Array, row_spans
from edcli.features.encoder import CategorySlots
from edcli.features.kinds import MISSING
from edcli.models.scores import Contributions
from edcli.models.trees import MAX_LEAVES, Trees

if TYPE_CHECKING:
    from edcli.models.compiled_trees import BinnedForest

# So few trees go together that their tables stay in the cache.
_TREES_AT_ONCE = 512
_CELLS_AT_ONCE = 1 << 16
_ALL_LEAVES = 0xFFFF
# What the compiled loops save on one row in one tree.
_SECONDS_SAVED_ON_SCORE, _SECONDS_SAVED_ON_MOVES = 10e-9, 30e-9


class Forest(Trees, frozen=True, tag="forest"):
    """A sum of trees, as boosting fits it."""

    def score(self, matrix: Array) -> Array:
        if matrix.shape[1] == 1 and len(self.splits.feature):
            return np.array([self.base + self._leaf_values.take(self._row_finder.leaves(matrix)).sum()])
        if binned := self._compiled_for(matrix, _SECONDS_SAVED_ON_SCORE):
            return self.base + binned.sums(matrix, self._leaf_values)
        total = np.zeros(matrix.shape[1])
        for finder in self._finders:
            values = self._leaf_values.ravel()[finder.leaf_span]
            for rows, leaves in finder.leaves(matrix):
                total[rows] += values.take(leaves).sum(axis=1)
        return self.base + total

    def contributions(self, matrix: Array) -> Contributions:
        """Credit each split's feature with the move that the split makes in the tree's mean value, on a row's path."""
        if binned := self._compiled_for(matrix, _SECONDS_SAVED_ON_MOVES):
            return Contributions(self._typical_score, binned.moves_by_feature(matrix, self._moves))
        from scipy.sparse import csr_array

        moves = self._moves_by_leaf(features=len(matrix))
        by_feature = np.zeros(matrix.shape)
        for finder in self._finders:
            finder_moves = moves[finder.leaf_span]
            used = np.unique(finder_moves.indices)  # In a wide table, these trees split on few of the features.
            finder_moves = finder_moves[:, used].toarray()
            for rows, leaves in finder.leaves(matrix):
                row_count, tree_count = leaves.shape
                row_starts = np.arange(row_count + 1) * tree_count
                reached = csr_array((np.ones(leaves.size), leaves.ravel(), row_starts), (row_count, len(finder_moves)))
                by_feature[used, rows] += (reached @ finder_moves).T
        return Contributions(self._typical_score, by_feature)

    def _compiled_for(self, matrix: Array, saved_seconds: float) -> BinnedForest | None:
        """Return the compiled form of the trees, if it can score this matrix and is worth loading."""
        pays = matrix.dtype == np.float32 and jit.pays(saved_seconds * self.count * matrix.shape[1])
        return self._binned if pays and self._binned.fits_in_bytes else None

    @cached_property
    def _binned(self) -> BinnedForest:
        from edcli.models.compiled_trees import BinnedForest

        return BinnedForest(self)

    @cached_property
    def _finders(self) -> list[_LeafFinder]:
        starts = range(0, self.count, _TREES_AT_ONCE)
        return [_LeafFinder(self, slice(start, min(start + _TREES_AT_ONCE, self.count))) for start in starts]

    @cached_property
    def _row_finder(self) -> _RowLeafFinder:
        return _RowLeafFinder(self)

    @cached_property
    def _leaf_values(self) -> Array:
        """The leaves' values, of shape (trees, MAX_LEAVES)."""
        values = self.by_tree(self.leaf_values)
        return _exactly_summable(values, largest_sum=np.abs(values).max(axis=1).sum())

    def _mean_values(self, trees: Array, first: Array | int, end: Array | int) -> Array:
        """Average the leaves [first, end) of each of some trees, weighted by their training rows."""
        rows, values = self.by_tree(self.leaf_rows), self.by_tree(self.leaf_values)
        rows_before = np.pad(rows.cumsum(axis=1), ((0, 0), (1, 0)))
        total_before = np.pad((rows * values).cumsum(axis=1), ((0, 0), (1, 0)))
        total = total_before[trees, end] - total_before[trees, first]
        return np.asarray(total / (rows_before[trees, end] - rows_before[trees, first]))

    @cached_property
    def _typical_score(self) -> float:
        return self.base + float(self._mean_values(np.arange(self.count), 0, MAX_LEAVES).sum())

    @cached_property
    def _moves(self) -> Array:
        """How far each split moves a row that goes left, and one that goes right, of shape (splits, 2)."""
        splits, mean_between = self.splits, partial(self._mean_values, self.tree_of_split)
        after = np.column_stack([mean_between(splits.first, splits.middle), mean_between(splits.middle, splits.end)])
        moves = after - mean_between(splits.first, splits.end)[:, None]
        return _exactly_summable(moves, largest_sum=np.abs(moves).max(axis=1).sum())

    def _moves_by_leaf(self, features: int) -> Any:
        """Add up each feature's moves on the way to each leaf, as a sparse array of (trees × MAX_LEAVES, features)."""
        from scipy.sparse import csr_array

        splits, numbers = self.splits, np.arange(MAX_LEAVES)
        is_below_split = (splits.first[:, None] <= numbers) & (numbers < splits.end[:, None])
        split, leaf = np.nonzero(is_below_split)
        moves = self._moves[split, (leaf >= splits.middle[split]).astype(int)]
        leaf_indices = self.tree_of_split[split] * MAX_LEAVES + leaf
        return csr_array((moves, (leaf_indices, splits.feature[split])), (self.count * MAX_LEAVES, features))


def _exactly_summable(terms: Array, largest_sum: float) -> Array:
    """Round terms to the last bit of their largest sum. No addition then rounds, so any order gives the same bits."""
    last_bit = np.spacing(2 * largest_sum)
    return np.asarray(np.rint(terms / last_bit) * last_bit)


class _LookUp(NamedTuple):
    """All the splits on one feature, as a table."""

    feature: int
    edges: Array | None  # Those between the bins of a number.
    bins_of: Callable[[Array], Array]  # From the matrix to each row's bin.
    remaining: Array  # (bins, trees): the leaves that a row in each bin can still reach.


class _LeafFinder:
    """A search for each row's leaf in a run of trees at once (Lucchese et al. 2015, QuickScorer).

    A tree's leaves are the bits of a 16-bit word. Each split that sends a row right strikes out its left leaves, and
    the row's leaf is the first one that remains. All the splits on one feature thus make one table look-up.
    """

    def __init__(self, trees: Trees, span: slice) -> None:
        self._trees, self._first_tree, self._count = trees, span.start, span.stop - span.start
        # Where its leaves lie in a flattened `Trees.by_tree` table.
        self.leaf_span = slice(span.start * MAX_LEAVES, span.stop * MAX_LEAVES)
        splits = np.arange(*trees.tree_of_split.searchsorted([span.start, span.stop]))
        split_features, categories = trees.splits.feature[splits], trees.category_by_feature
        self.look_ups = [
            self._category_look_up(categories[feature], splits[split_features == feature])
            if feature in categories
            else self._number_look_up(feature, splits[split_features == feature])
            for feature in sorted(set(split_features.tolist()))
        ]

    def leaves(self, matrix: Array) -> Iterator[tuple[slice, Array]]:
        """Yield runs of rows with their leaves, as indices into `leaf_span` of shape (some rows, trees)."""
        bins = [look_up.bins_of(matrix) for look_up in self.look_ups]
        tree_starts = np.arange(self._count, dtype=np.uint16) * MAX_LEAVES
        rows_at_once = _CELLS_AT_ONCE // self._count
        for start in range(0, matrix.shape[1], rows_at_once):
            rows = slice(start, min(start + rows_at_once, matrix.shape[1]))
            remaining = self._all_leaves(rows.stop - rows.start)
            for look_up, row_bins in zip(self.look_ups, bins, strict=True):
                remaining &= look_up.remaining.take(row_bins[rows], axis=0)
            yield rows, _lowest_set_bit(remaining) + tree_starts

    def _all_leaves(self, count: int) -> Array:
        return np.full((count, self._count), _ALL_LEAVES, np.uint16)

    def _trees_and_masks(self, splits: Array) -> tuple[Array, Array]:
        """Return each split's tree within the run, and the leaves that remain if it sends a row right."""
        left_leaves = (1 << self._trees.splits.middle[splits]) - (1 << self._trees.splits.first[splits])
        return self._trees.tree_of_split[splits] - self._first_tree, (~left_leaves).astype(np.uint16)

    def _category_look_up(self, category: CategorySlots, splits: Array) -> _LookUp:
        remaining = self._all_leaves(category.width)
        slot_sets = self._trees.splits.threshold[splits].astype(int)
        for tree, mask, slot_set in zip(*self._trees_and_masks(splits), slot_sets, strict=True):
            goes_right = np.ones(category.width, bool)
            goes_right[self._trees.left_slots[slot_set]] = False
            remaining[goes_right, tree] &= mask
        return _LookUp(category.feature, None, category.slots, remaining)

    def _number_look_up(self, feature: int, splits: Array) -> _LookUp:
        trees, masks = self._trees_and_masks(splits)
        thresholds = self._trees.splits.threshold[splits]
        # NaN sorts after the infinity that ends the edges, and so gets the last bin.
        edges = np.array([*sorted(set(thresholds.tolist())), np.inf])
        remaining = self._all_leaves(len(edges) + 1)
        if_present, if_missing = remaining[:-1], remaining[-1]
        # A split sends right the bin just above its threshold, and all higher ones.
        np.bitwise_and.at(if_present, (edges.searchsorted(thresholds) + 1, trees), masks)
        several_trees_at_once = if_present.view(f"u{2 * math.gcd(self._count, 4)}")
        np.bitwise_and.accumulate(several_trees_at_once, out=several_trees_at_once)
        missing_goes_right = ~self._trees.splits.missing_left[splits]
        np.bitwise_and.at(if_missing, trees[missing_goes_right], masks[missing_goes_right])
        return _LookUp(feature, edges, partial(_bins, edges, feature), remaining)


class _RowLeafFinder:
    """The same search for a single row, with all the trees and all the features in one table."""

    def __init__(self, trees: Trees) -> None:
        look_ups, categories = _LeafFinder(trees, slice(0, trees.count)).look_ups, trees.category_by_feature
        self._remaining = np.vstack([each.remaining for each in look_ups])
        pairs = list(
            zip(look_ups, (span.start for span in row_spans([len(each.remaining) for each in look_ups])), strict=True)
        )
        self._numbers = [(each.feature, start, each.edges.tolist()) for each, start in pairs if each.edges is not None]
        self._categories = [
            (each.feature, (start + categories[each.feature].slot_by_code).tolist())
            for each, start in pairs
            if each.edges is None
        ]
        self._tree_starts = np.arange(trees.count) * MAX_LEAVES

    def leaves(self, matrix: Array) -> Array:
        """Find the row's leaf in each tree, as an index into a flattened `Trees.by_tree` table."""
        row = matrix[:, 0].tolist()
        bins = [
            start + (len(edges) if math.isnan(row[feature]) else bisect_left(edges, row[feature]))
            for feature, start, edges in self._numbers
        ]
        bins += [
            by_code[MISSING if math.isnan(row[feature]) else int(row[feature])] for feature, by_code in self._categories
        ]
        return np.asarray(
            self._tree_starts + _lowest_set_bit(np.bitwise_and.reduce(self._remaining.take(bins, axis=0)))
        )


def _bins(edges: Array, feature: int, matrix: Array) -> Array:
    return np.asarray(edges.searchsorted(matrix[feature]))


def _lowest_set_bit(words: Array) -> Array:
    return np.asarray(np.bitwise_count((words - 1) & ~words))
