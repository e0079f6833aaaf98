"""Trees in our own form, so that a saved model depends on no version of LightGBM.

A tree's leaves are numbered from left to right, so a split is three leaf numbers: it sends a row left, to the
leaves [first, middle), or right, to [middle, end).
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from edcli.arrays import Array, row_spans
from edcli.features.encoder import CategorySlots

MAX_LEAVES = 16


@dataclass(frozen=True, eq=False)
class Splits:
    """Tree after tree, each split after those below it. The arrays have shape (splits,)."""

    feature: Array
    first: Array
    middle: Array
    end: Array
    threshold: Array  # A number goes left up to here. For a category, it is a place in `Trees.left_slots`.
    missing_left: Array  # Whether a missing number goes left.


@dataclass(frozen=True, eq=False)
class Trees:
    leaf_counts: Array  # (trees,)
    leaf_values: Array  # (leaves,), tree after tree.
    leaf_rows: Array  # (leaves,): the training rows in each.
    splits: Splits
    categories: tuple[CategorySlots, ...]
    left_slots: tuple[Array, ...]  # For each split on a category, the slots that go left.

    def __len__(self) -> int:
        return len(self.leaf_counts)

    def spans(self) -> list[tuple[slice, range]]:
        """Where each tree's leaves and splits lie."""
        counts = self.leaf_counts.tolist()
        splits = (range(span.start, span.stop) for span in row_spans([count - 1 for count in counts]))
        return list(zip(row_spans(counts), splits, strict=True))

    @cached_property
    def tree_of_split(self) -> Array:
        return np.repeat(np.arange(len(self)), self.leaf_counts - 1)

    def by_tree(self, leaf_numbers: Array) -> Array:
        """From shape (leaves,) to (trees, MAX_LEAVES), filled up with 0."""
        table = np.zeros((len(self), MAX_LEAVES))
        table[np.arange(MAX_LEAVES) < self.leaf_counts[:, None]] = leaf_numbers
        return table


# Finding each row's leaf in many trees at once (Lucchese et al. 2015, QuickScorer).
#
# A tree's leaves are the bits of a 16-bit word. Each split that sends a row right strikes out its left leaves, and
# the row's leaf is the first one that remains. All the splits on one feature thus make one table look-up.


_ALL_LEAVES = 0xFFFF
_CELLS_AT_ONCE = 1 << 16


class _LookUp(NamedTuple):
    bins_of: Callable[[Array], Array]  # From the matrix to each row's bin.
    remaining: Array  # (bins, trees): the leaves that a row in each bin can still reach.


class LeafFinder:
    """For a run of trees, few enough that their tables stay in the cache."""

    def __init__(self, trees: Trees, span: slice) -> None:
        self._trees, self._first_tree, self._count = trees, span.start, span.stop - span.start
        # Its leaves' places in a flattened `Trees.by_tree` table.
        self.leaf_span = slice(span.start * MAX_LEAVES, span.stop * MAX_LEAVES)
        splits = np.arange(*trees.tree_of_split.searchsorted([span.start, span.stop]))
        split_features = trees.splits.feature[splits]
        categories = {category.feature: category for category in trees.categories}
        self._look_ups = [
            self._category_look_up(categories[feature], splits[split_features == feature])
            if feature in categories
            else self._number_look_up(feature, splits[split_features == feature])
            for feature in sorted(set(split_features.tolist()))
        ]

    def leaves(self, matrix: Array) -> Iterator[tuple[slice, Array]]:
        """For runs of rows, each row's leaf in each tree, as a place in `leaf_span`. Shape (some rows, trees)."""
        bins = [look_up.bins_of(matrix) for look_up in self._look_ups]
        tree_starts = np.arange(self._count, dtype=np.uint16) * MAX_LEAVES
        rows_at_once = _CELLS_AT_ONCE // self._count
        for start in range(0, matrix.shape[1], rows_at_once):
            rows = slice(start, min(start + rows_at_once, matrix.shape[1]))
            remaining = self._all_leaves(rows.stop - rows.start)
            for look_up, row_bins in zip(self._look_ups, bins, strict=True):
                remaining &= look_up.remaining.take(row_bins[rows], axis=0)
            yield rows, _lowest_set_bit(remaining) + tree_starts

    def _all_leaves(self, count: int) -> Array:
        return np.full((count, self._count), _ALL_LEAVES, np.uint16)

    def _trees_and_masks(self, splits: Array) -> tuple[Array, Array]:
        """Each split's tree among ours, and the leaves that remain if it sends a row right."""
        left_leaves = (1 << self._trees.splits.middle[splits]) - (1 << self._trees.splits.first[splits])
        return self._trees.tree_of_split[splits] - self._first_tree, (~left_leaves).astype(np.uint16)

    def _category_look_up(self, category: CategorySlots, splits: Array) -> _LookUp:
        remaining = self._all_leaves(category.width)
        slot_sets = self._trees.splits.threshold[splits].astype(int)
        for tree, mask, slot_set in zip(*self._trees_and_masks(splits), slot_sets, strict=True):
            goes_right = np.ones(category.width, bool)
            goes_right[self._trees.left_slots[slot_set]] = False
            remaining[goes_right, tree] &= mask
        return _LookUp(category.slots, remaining)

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
        return _LookUp(partial(_bins, edges, feature), remaining)


def _bins(edges: Array, feature: int, matrix: Array) -> Array:
    return np.asarray(edges.searchsorted(matrix[feature]))


def _lowest_set_bit(words: Array) -> Array:
    return np.asarray(np.bitwise_count((words - 1) & ~words))
