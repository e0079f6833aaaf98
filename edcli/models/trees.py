"""Trees in our own form, so that a saved model depends on no version of LightGBM.

A tree's leaves are numbered from left to right, so a split is three leaf numbers: it sends a row left, to the
leaves [first, middle), or right, to [middle, end).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from edcli import sql
from edcli.arrays import Array, row_spans
from edcli.features.bands import boundary_above
from edcli.features.encoder import CategorySlots, check_slots
from edcli.features.kinds import Feature
from edcli.models.base import Function, check_coefficients
from edcli.sql import Query, Sql
from edcli.stored import Counts, Floats, Mask, Stored, are_indices, require
from edcli.text import quoted

MAX_LEAVES = 16


class Splits(Stored, frozen=True, eq=False):
    """Tree after tree, each split after those below it. The arrays have shape (splits,)."""

    feature: Counts
    first: Counts
    middle: Counts
    end: Counts
    threshold: Floats  # A number goes left up to here. For a category, it is a place in `Trees.left_slots`.
    missing_left: Mask  # Whether a missing number goes left.


class Trees(Function, frozen=True):
    """The layout of a sum of trees, with its checks and its SQL. The subclass `Forest` scores rows."""

    base: float
    categories: tuple[CategorySlots, ...]
    leaf_counts: Counts  # (trees,)
    leaf_values: Floats  # (leaves,), tree after tree.
    leaf_rows: Counts  # (leaves,): the training rows in each.
    splits: Splits
    left_slots: tuple[Counts, ...]  # For each split on a category, the slots that go left.

    @property
    def count(self) -> int:
        return len(self.leaf_counts)

    def spans(self) -> list[tuple[slice, range]]:
        """Where each tree's leaves and splits lie."""
        counts = self.leaf_counts.tolist()
        splits = (range(span.start, span.stop) for span in row_spans([count - 1 for count in counts]))
        return list(zip(row_spans(counts), splits, strict=True))

    @cached_property
    def tree_of_split(self) -> Array:
        return np.repeat(np.arange(self.count), self.leaf_counts - 1)

    def by_tree(self, leaf_numbers: Array) -> Array:
        """From shape (leaves,) to (trees, MAX_LEAVES), filled up with 0."""
        table = np.zeros((self.count, MAX_LEAVES))
        table[np.arange(MAX_LEAVES) < self.leaf_counts[:, None]] = leaf_numbers
        return table

    def sql(self, query: Query) -> Sql:
        """Write each tree as one CASE."""
        terms = [
            _TreeWriter(self, query, leaves.start, splits).subtree(0, leaves.stop - leaves.start).cast("DOUBLE")
            for leaves, splits in self.spans()
        ]
        return query.total([sql.number(self.base), *terms])

    def check(self, features: Sequence[Feature]) -> None:
        check_slots(self.categories, features)
        check_coefficients(self.leaf_values)
        _check_tree_shapes(self)
        _check_split_rules(self, features)


def _check_tree_shapes(trees: Trees) -> None:
    counts, splits = trees.leaf_counts, trees.splits
    require(
        ((counts >= 1) & (counts <= MAX_LEAVES)).all()
        and len(trees.leaf_values) == len(trees.leaf_rows) == counts.sum()
        and (trees.leaf_rows > 0).all(),
        "the trees' leaves do not add up",
    )
    arrays = (splits.feature, splits.first, splits.middle, splits.end, splits.threshold, splits.missing_left)
    require(all(len(array) == counts.sum() - trees.count for array in arrays), "the trees' splits do not add up")
    is_in_order = (splits.first < splits.middle) & (splits.middle < splits.end)
    require((is_in_order & (splits.end <= counts[trees.tree_of_split])).all(), "a split lies outside its tree")
    require(_are_nested(trees), "the splits do not form trees")


def _are_nested(trees: Trees) -> bool:
    """In a tree, every split and every leaf is either the root or one side of one split."""

    def spans(tree: Array, first: Array, end: Array) -> Array:
        return np.asarray((tree * (MAX_LEAVES + 1) + first) * (MAX_LEAVES + 1) + end)

    splits, split_tree = trees.splits, trees.tree_of_split
    leaf_tree, leaf = np.nonzero(np.arange(MAX_LEAVES) < trees.leaf_counts[:, None])
    nodes = [spans(split_tree, splits.first, splits.end), spans(leaf_tree, leaf, leaf + 1)]
    roots = spans(np.arange(trees.count), np.array(0), trees.leaf_counts)
    sides = [spans(split_tree, splits.first, splits.middle), spans(split_tree, splits.middle, splits.end)]
    return np.array_equal(np.sort(np.concatenate(nodes)), np.sort(np.concatenate([roots, *sides])))


def _check_split_rules(trees: Trees, features: Sequence[Feature]) -> None:
    splits = trees.splits
    require(are_indices(splits.feature, len(features)), "a split is on an unknown feature")
    highest_slots = np.array([slots.max(initial=0) for slots in trees.left_slots])
    for category in trees.categories:
        slot_sets = splits.threshold[splits.feature == category.feature]
        require(
            are_indices(slot_sets, len(highest_slots))
            and (highest_slots[slot_sets.astype(int)] < category.width).all(),
            f"a split has an unknown level of {quoted(features[category.feature].name)}",
        )


class _TreeWriter:
    def __init__(self, trees: Trees, query: Query, first_leaf: int, splits: range) -> None:
        self._trees, self._query, self._first_leaf = trees, query, first_leaf
        self._split_over = {(trees.splits.first[split], trees.splits.end[split]): split for split in splits}

    def subtree(self, first: int, end: int) -> Sql:
        """Over some leaves. Only the smaller side of a split is nested, since parsers limit the depth."""
        branches = []
        while end - first > 1:
            split = self._split_over[first, end]
            middle = int(self._trees.splits.middle[split])
            if middle - first <= end - middle:
                branches.append((self._goes(split, left=True), self.subtree(first, middle)))
                first = middle
            else:
                branches.append((self._goes(split, left=False), self.subtree(middle, end)))
                end = middle
        return sql.case(branches, sql.number(self._trees.leaf_values[self._first_leaf + first]))

    def _goes(self, split: int, left: bool) -> Sql:
        splits, index = self._trees.splits, int(self._trees.splits.feature[split])
        value, threshold = self._query.feature(index), float(splits.threshold[split])
        category = next((each for each in self._trees.categories if each.feature == index), None)
        if category is None:
            condition = value < boundary_above(threshold) if left else value > boundary_above(threshold)
            return condition | value.is_null() if splits.missing_left[split] == left else condition
        is_left = np.isin(np.arange(category.width), self._trees.left_slots[int(threshold)])
        # Slot 0 is for all the other codes, so the side without it can be listed.
        codes = category.common_codes[is_left[1:] != is_left[0]]
        # DuckDB turns an IN of five or more into a join, and takes minutes to plan a thousand of those.
        is_listed = sql.any_of([value.equals(sql.whole(code)) for code in codes] or [value.is_in(())])
        return ~is_listed if is_left[0] == left else is_listed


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
