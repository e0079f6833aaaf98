"""A sum of trees in edcli's own form, so that a saved model depends on no version of LightGBM.

A tree's leaves are numbered from left to right, so a split is three leaf numbers: it sends a row left, to the
leaves [first, middle), or right, to [middle, end). `boost.py` grows the trees, and `forest.py` scores rows with them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from msgspec import structs

from edcli import sql
from edcli.arrays import Array, row_spans
from edcli.features.bands import boundary_above
from edcli.features.encoder import CategorySlots, check_slots
from edcli.features.kinds import Feature
from edcli.models.base import Function, Level, check_coefficients
from edcli.sql import Query, Sql
from edcli.stored import Counts, Floats, Mask, Stored, are_indices, require
from edcli.text import quoted

MAX_LEAVES = 16


class Splits(Stored, frozen=True, eq=False):
    """The splits of all trees, tree after tree, and each after those below it. The arrays have shape (splits,)."""

    feature: Counts
    first: Counts
    middle: Counts
    end: Counts
    threshold: Floats  # A number goes left up to here. For a category, it is an index into `Trees.left_slots`.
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
        """List where each tree's leaves and splits lie in the arrays."""
        counts = self.leaf_counts.tolist()
        splits = (range(span.start, span.stop) for span in row_spans([count - 1 for count in counts]))
        return list(zip(row_spans(counts), splits, strict=True))

    @cached_property
    def tree_of_split(self) -> Array:
        return np.repeat(np.arange(self.count), self.leaf_counts - 1)

    @cached_property
    def category_by_feature(self) -> dict[int, CategorySlots]:
        return {category.feature: category for category in self.categories}

    def by_tree(self, by_leaf: Array) -> Array:
        """Lay an array of shape (leaves,) out in shape (trees, MAX_LEAVES), filled up with 0."""
        table = np.zeros((self.count, MAX_LEAVES))
        table[np.arange(MAX_LEAVES) < self.leaf_counts[:, None]] = by_leaf
        return table

    def listed_codes(self) -> dict[int, Array]:
        used = set(self.splits.feature.tolist())
        return {category.feature: category.common_codes for category in self.categories if category.feature in used}

    def shifted(self, shifts: Mapping[Level, float]) -> Self:
        """Send each level the way that most rows go at every split, and add a tree of one split for its shift."""
        splits, tree, left_slots = self.splits, self.tree_of_split, list(self.left_slots)
        rows_before = np.pad(self.by_tree(self.leaf_rows).cumsum(axis=1), ((0, 0), (1, 0)))
        first, middle, end = (rows_before[tree, leaf] for leaf in (splits.first, splits.middle, splits.end))
        most_go_left, stumps = middle - first > end - middle, len(shifts)
        for feature, code in shifts:
            slot = self.category_by_feature[feature].slot_of(code)
            for split in np.flatnonzero(splits.feature == feature).tolist():
                others = left_slots[number := int(splits.threshold[split])]
                others = others[others != slot]
                left_slots[number] = np.sort(np.append(others, slot)) if most_go_left[split] else others
            left_slots.append(np.array([slot]))
        new_splits = (
            [level.feature for level in shifts],
            *([leaf] * stumps for leaf in range(3)),
            range(len(self.left_slots), len(left_slots)),
            [False] * stumps,
        )
        return self.replace(
            leaf_counts=np.append(self.leaf_counts, [2] * stumps),
            leaf_values=np.append(self.leaf_values, [(shift, 0.0) for shift in shifts.values()]),
            leaf_rows=np.append(self.leaf_rows, [1, int(rows_before[0, -1])] * stumps),
            splits=Splits(*map(np.append, structs.astuple(splits), new_splits)),
            left_slots=tuple(left_slots),
        )

    def sql(self, query: Query) -> Sql:
        terms = [self._tree_sql(query, leaves, splits).cast("DOUBLE") for leaves, splits in self.spans()]
        return query.total([sql.number(self.base), *terms])

    def _tree_sql(self, query: Query, leaves: slice, splits: range) -> Sql:
        """Write a tree as one CASE. Only the smaller side of a split is nested, since parsers limit the depth."""
        values = self.leaf_values[leaves]
        split_over = {(self.splits.first[split], self.splits.end[split]): split for split in splits}

        def subtree(first: int, end: int) -> Sql:
            branches = []
            while end - first > 1:
                split = split_over[first, end]
                middle = int(self.splits.middle[split])
                if middle - first <= end - middle:
                    branches.append((self._side_sql(query, split, left=True), subtree(first, middle)))
                    first = middle
                else:
                    branches.append((self._side_sql(query, split, left=False), subtree(middle, end)))
                    end = middle
            return sql.case(branches, sql.number(values[first]))

        return subtree(0, len(values))

    def _side_sql(self, query: Query, split: int, left: bool) -> Sql:
        """Write the condition under which a split sends a row left, or right."""
        feature, threshold = int(self.splits.feature[split]), float(self.splits.threshold[split])
        value, category = query.feature(feature), self.category_by_feature.get(feature)
        if category is None:
            condition = value < boundary_above(threshold) if left else value > boundary_above(threshold)
            return condition | value.is_null() if self.splits.missing_left[split] == left else condition
        is_left = np.isin(np.arange(category.width), self.left_slots[int(threshold)])
        # Slot 0 is for all the other codes, so the side without it can be listed.
        codes = category.common_codes[is_left[1:] != is_left[0]]
        # DuckDB turns an IN of five or more into a join, and takes minutes to plan a thousand of those.
        is_listed = sql.any_of([value.equals(sql.integer(code)) for code in codes] or [value.is_in(())])
        return ~is_listed if is_left[0] == left else is_listed

    def check(self, features: Sequence[Feature]) -> None:
        check_slots(self.categories, features)
        check_coefficients(self.leaf_values)
        self._check_tree_shapes()
        self._check_split_rules(features)

    def _check_tree_shapes(self) -> None:
        counts, splits = self.leaf_counts, self.splits
        require(
            ((counts >= 1) & (counts <= MAX_LEAVES)).all()
            and len(self.leaf_values) == len(self.leaf_rows) == counts.sum()
            and (self.leaf_rows > 0).all(),
            "the trees' leaves do not add up",
        )
        arrays = (splits.feature, splits.first, splits.middle, splits.end, splits.threshold, splits.missing_left)
        require(all(len(array) == counts.sum() - self.count for array in arrays), "the trees' splits do not add up")
        is_in_order = (splits.first < splits.middle) & (splits.middle < splits.end)
        require((is_in_order & (splits.end <= counts[self.tree_of_split])).all(), "a split lies outside its tree")
        require(self._are_nested(), "the splits do not form trees")

    def _are_nested(self) -> bool:
        """Tell whether every split and every leaf is either a root or one side of one split, as in a tree."""

        def node_keys(tree: Array, first: Array, end: Array) -> Array:
            return np.asarray((tree * (MAX_LEAVES + 1) + first) * (MAX_LEAVES + 1) + end)

        splits, split_tree = self.splits, self.tree_of_split
        leaf_tree, leaf = np.nonzero(np.arange(MAX_LEAVES) < self.leaf_counts[:, None])
        nodes = [node_keys(split_tree, splits.first, splits.end), node_keys(leaf_tree, leaf, leaf + 1)]
        roots = node_keys(np.arange(self.count), np.array(0), self.leaf_counts)
        sides = [node_keys(split_tree, splits.first, splits.middle), node_keys(split_tree, splits.middle, splits.end)]
        return np.array_equal(np.sort(np.concatenate(nodes)), np.sort(np.concatenate([roots, *sides])))

    def _check_split_rules(self, features: Sequence[Feature]) -> None:
        splits = self.splits
        require(are_indices(splits.feature, len(features)), "a split is on an unknown feature")
        highest_slots = np.array([slots.max(initial=0) for slots in self.left_slots])
        for category in self.categories:
            slot_sets = splits.threshold[splits.feature == category.feature]
            require(
                are_indices(slot_sets, len(highest_slots))
                and (highest_slots[slot_sets.astype(int)] < category.width).all(),
                f"a split has an unknown level of {quoted(features[category.feature].name)}",
            )
