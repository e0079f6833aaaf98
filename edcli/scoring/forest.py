"""A fitted sum of trees, scored with NumPy."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from edcli.numerics.arrays import Array
from edcli.scoring.contributions import Contributions
from edcli.scoring.leaf_finder import LeafFinder
from edcli.scoring.trees import MAX_LEAVES, Trees

_TREES_AT_ONCE = 512


@dataclass(frozen=True, eq=False)
class Forest:
    base: float
    trees: Trees

    @cached_property
    def _finders(self) -> list[LeafFinder]:
        starts = range(0, len(self.trees), _TREES_AT_ONCE)
        return [LeafFinder(self.trees, slice(start, min(start + _TREES_AT_ONCE, len(self.trees)))) for start in starts]

    @cached_property
    def _leaf_values(self) -> Array:
        return self.trees.by_tree(self.trees.leaf_values).ravel()

    def score(self, matrix: Array) -> Array:
        total = np.full(matrix.shape[1], self.base)
        for finder in self._finders:
            values = self._leaf_values[finder.leaf_span]
            for rows, leaves in finder.leaves(matrix):
                total[rows] += values.take(leaves).sum(axis=1)
        return total

    def contributions(self, matrix: Array) -> Contributions:
        """Each split on a row's path moves the tree's mean value; the move goes to the split's feature."""
        from scipy.sparse import csr_array

        means = _LeafMeans(self.trees)
        moves = self._moves_by_leaf(means, features=len(matrix))
        by_feature = np.zeros(matrix.shape)
        for finder in self._finders:
            finder_moves = moves[finder.leaf_span].toarray()
            for rows, leaves in finder.leaves(matrix):
                row_count, tree_count = leaves.shape
                row_starts = np.arange(row_count + 1) * tree_count
                reached = csr_array((np.ones(leaves.size), leaves.ravel(), row_starts), (row_count, len(finder_moves)))
                by_feature[:, rows] += (reached @ finder_moves).T
        return Contributions(self.base + float(means.of_trees().sum()), by_feature)

    def _moves_by_leaf(self, means: "_LeafMeans", features: int) -> Any:
        """What each feature adds on the way to each leaf: sparse, of shape (trees × MAX_LEAVES, features)."""
        from scipy.sparse import csr_array

        splits, numbers = self.trees.splits, np.arange(MAX_LEAVES)
        is_below_split = (splits.first[:, None] <= numbers) & (numbers < splits.end[:, None])
        split, leaf = np.nonzero(is_below_split)
        before = means.between(splits.first, splits.end)[split]
        left = means.between(splits.first, splits.middle)[split]
        right = means.between(splits.middle, splits.end)[split]
        moves = np.where(leaf < splits.middle[split], left, right) - before
        leaf_places = self.trees.tree_of_split[split] * MAX_LEAVES + leaf
        return csr_array((moves, (leaf_places, splits.feature[split])), (len(self.trees) * MAX_LEAVES, features))


class _LeafMeans:
    """Mean values over runs of leaves, weighted by their training rows."""

    def __init__(self, trees: Trees) -> None:
        rows, values = trees.by_tree(trees.leaf_rows), trees.by_tree(trees.leaf_values)
        self._tree = trees.tree_of_split
        self._rows_before = np.pad(rows.cumsum(axis=1), ((0, 0), (1, 0)))
        self._total_before = np.pad((rows * values).cumsum(axis=1), ((0, 0), (1, 0)))

    def of_trees(self) -> Array:
        return np.asarray(self._total_before[:, -1] / self._rows_before[:, -1])

    def between(self, first: Array, end: Array) -> Array:
        """For each split, the mean over the leaves [first, end) of its tree."""
        total = self._total_before[self._tree, end] - self._total_before[self._tree, first]
        rows = self._rows_before[self._tree, end] - self._rows_before[self._tree, first]
        return np.asarray(total / rows)
