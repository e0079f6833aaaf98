"""A fitted sum of trees. NumPy scores a few rows, and compiled loops many."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from edcli import jit
from edcli.arrays import Array
from edcli.models.scores import Contributions
from edcli.models.trees import MAX_LEAVES, LeafFinder, Trees

if TYPE_CHECKING:
    from edcli.models.compiled_trees import BinnedForest

_TREES_AT_ONCE = 512
# What the compiled loops save on one row in one tree.
_SAVED_ON_SCORE, _SAVED_ON_MOVES = 10e-9, 30e-9


class Forest(Trees, frozen=True, tag="forest"):
    def score(self, matrix: Array) -> Array:
        if binned := self._compiled_for(matrix, _SAVED_ON_SCORE):
            return self.base + binned.sums(matrix, self._leaf_values)
        total = np.zeros(matrix.shape[1])
        for finder in self._finders:
            values = self._leaf_values.ravel()[finder.leaf_span]
            for rows, leaves in finder.leaves(matrix):
                total[rows] += values.take(leaves).sum(axis=1)
        return self.base + total

    def contributions(self, matrix: Array) -> Contributions:
        """Each split on a row's path moves the tree's mean value; the move goes to the split's feature."""
        typical_score = self.base + float(self._means.of_trees().sum())
        if binned := self._compiled_for(matrix, _SAVED_ON_MOVES):
            return Contributions(typical_score, binned.moves_by_feature(matrix, self._moves))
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
        return Contributions(typical_score, by_feature)

    def _compiled_for(self, matrix: Array, saved_seconds: float) -> BinnedForest | None:
        pays = matrix.dtype == np.float32 and jit.pays(saved_seconds * self.count * matrix.shape[1])
        return self._binned if pays and self._binned.fits_in_bytes else None

    @cached_property
    def _binned(self) -> BinnedForest:
        from edcli.models.compiled_trees import BinnedForest

        return BinnedForest(self)

    @cached_property
    def _finders(self) -> list[LeafFinder]:
        starts = range(0, self.count, _TREES_AT_ONCE)
        return [LeafFinder(self, slice(start, min(start + _TREES_AT_ONCE, self.count))) for start in starts]

    @cached_property
    def _leaf_values(self) -> Array:
        """Shape (trees, MAX_LEAVES)."""
        values = self.by_tree(self.leaf_values)
        return _exactly_summable(values, largest_sum=np.abs(values).max(axis=1).sum())

    @cached_property
    def _means(self) -> _LeafMeans:
        return _LeafMeans(self)

    @cached_property
    def _moves(self) -> Array:
        """Shape (splits, 2): by how much each split moves a row that goes left, and one that goes right."""
        splits, means = self.splits, self._means
        after = np.column_stack([means.between(splits.first, splits.middle), means.between(splits.middle, splits.end)])
        moves = after - means.between(splits.first, splits.end)[:, None]
        return _exactly_summable(moves, largest_sum=np.abs(moves).max(axis=1).sum())

    def _moves_by_leaf(self, features: int) -> Any:
        """What each feature adds on the way to each leaf: sparse, of shape (trees × MAX_LEAVES, features)."""
        from scipy.sparse import csr_array

        splits, numbers = self.splits, np.arange(MAX_LEAVES)
        is_below_split = (splits.first[:, None] <= numbers) & (numbers < splits.end[:, None])
        split, leaf = np.nonzero(is_below_split)
        moves = self._moves[split, (leaf >= splits.middle[split]).astype(int)]
        leaf_indices = self.tree_of_split[split] * MAX_LEAVES + leaf
        return csr_array((moves, (leaf_indices, splits.feature[split])), (self.count * MAX_LEAVES, features))


def _exactly_summable(terms: Array, largest_sum: float) -> Array:
    """Rounded to the last bit of the largest sum. No addition then rounds, so any order gives the same bits."""
    last_bit = np.spacing(2 * largest_sum)
    return np.asarray(np.rint(terms / last_bit) * last_bit)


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
