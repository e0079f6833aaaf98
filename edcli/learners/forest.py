"""Boosted trees in our own format, scored with NumPy. A saved model thus depends on no version of LightGBM.

A tree's leaves are numbered from left to right, so a split is three leaf numbers: it sends a row to
[first, middle) or to [middle, end). Each split that sends a row right strikes out its left leaves, and the row's
leaf is the first one left (Lucchese et al. 2015, QuickScorer). That is a table look-up for each feature.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edcli.data.encoding import Levels
from edcli.numerics.arrays import Array, Floats, Ints

MAX_LEAVES = 16
_GROUP_TREES = 512
_STEP_CELLS = 1 << 16


@dataclass(frozen=True)
class Forest:
    base: float
    categories: tuple[Levels, ...]
    leaves: Ints  # For each tree.
    value: Floats  # For each leaf, tree after tree.
    cover: Ints  # The training rows in each leaf.
    feature: Ints  # For each split, tree after tree.
    first: Ints
    middle: Ints
    end: Ints
    threshold: Floats  # A number goes left up to here. For a category, its place in `left_slots`.
    missing_left: Ints
    left_slots: tuple[Ints, ...]

    def __post_init__(self) -> None:
        if not ((self.leaves >= 1) & (self.leaves <= MAX_LEAVES)).all() or len(self.value) != self.leaves.sum():
            raise ValueError("the trees' leaves do not add up")
        if not ((self.first >= 0) & (self.first < self.middle) & (self.middle < self.end)).all():
            raise ValueError("a split is out of order")
        if (self.end > self.leaves[self._tree]).any() or (self.cover <= 0).any():
            raise ValueError("a split lies outside its tree")

    @cached_property
    def _tree(self) -> Array:
        return np.repeat(np.arange(len(self.leaves)), self.leaves - 1)

    def _by_tree(self, values: Array) -> Array:
        table = np.zeros((len(self.leaves), MAX_LEAVES))
        table[np.arange(MAX_LEAVES) < self.leaves[:, None]] = values
        return table

    @cached_property
    def _groups(self) -> list["_Group"]:
        values, starts = self._by_tree(self.value), range(0, len(self.leaves), _GROUP_TREES)
        return [_Group(self, self._tree, start, values[start : start + _GROUP_TREES]) for start in starts]

    def score(self, matrix: Array) -> Array:
        total = np.full(matrix.shape[1], self.base)
        for group in self._groups:
            for rows, leaf in group.reached(matrix):
                total[rows] += group.values.take(leaf).sum(axis=1)
        return total

    def parts(self, matrix: Array) -> tuple[float, Array]:
        """Each split on a row's path moves the tree's mean value; the move goes to the split's feature."""
        from scipy.sparse import csr_array

        cover = self._by_tree(self.cover)
        mass, total = (np.pad(x.cumsum(axis=1), ((0, 0), (1, 0))) for x in (cover, cover * self._by_tree(self.value)))

        def average(low: Array, high: Array) -> Array:
            return np.asarray(
                (total[self._tree, high] - total[self._tree, low]) / (mass[self._tree, high] - mass[self._tree, low])
            )

        split, leaf = np.nonzero(
            (self.first[:, None] <= np.arange(MAX_LEAVES)) & (self.end[:, None] > np.arange(MAX_LEAVES))
        )
        left, right = average(self.first, self.middle)[split], average(self.middle, self.end)[split]
        move = np.where(leaf < self.middle[split], left, right) - average(self.first, self.end)[split]
        moves = csr_array(
            (move, (self._tree[split] * MAX_LEAVES + leaf, self.feature[split])), (cover.size, len(matrix))
        )
        parts = np.zeros(matrix.shape)
        for group in self._groups:
            own = moves[group.start * MAX_LEAVES : group.start * MAX_LEAVES + group.values.size].toarray()
            for rows, reached in group.reached(matrix):
                ends = np.arange(len(reached) + 1) * reached.shape[1]
                chosen = csr_array((np.ones(reached.size), reached.ravel(), ends), (len(reached), len(own)))
                parts[:, rows] += (chosen @ own).T
        return self.base + float((total[:, -1] / mass[:, -1]).sum()), parts


class _Group:
    """Some trees, few enough that their tables stay in the cache."""

    def __init__(self, forest: Forest, tree: Array, start: int, values: Array) -> None:
        self.start, self.values, self._trees = start, values.ravel(), len(values)
        self._tables: list[tuple[int, Levels | Array, Array]] = []
        own = np.flatnonzero((tree >= start) & (tree < start + self._trees))
        masks = (~((1 << forest.middle) - (1 << forest.first))).astype(np.uint16)
        categories = {levels.feature: levels for levels in forest.categories}
        for feature in np.unique(forest.feature[own]):
            splits = own[forest.feature[own] == feature]
            trees, edges = tree[splits] - start, np.unique(forest.threshold[splits])
            if levels := categories.get(feature):
                table = np.full((levels.width, self._trees), 0xFFFF, np.uint16)
                for split, column in zip(splits, trees, strict=True):
                    right = np.ones(levels.width, bool)
                    right[forest.left_slots[int(forest.threshold[split])]] = False
                    table[right, column] &= masks[split]
            else:
                # NaN sorts after the infinity that ends the edges, and so gets the last row.
                table = np.full((len(edges) + 2, self._trees), 0xFFFF, np.uint16)
                np.bitwise_and.at(table, (edges.searchsorted(forest.threshold[splits]) + 1, trees), masks[splits])
                np.bitwise_and.accumulate(table[:-1], out=table[:-1])
                gone = forest.missing_left[splits] == 0
                np.bitwise_and.at(table[-1], trees[gone], masks[splits][gone])
            self._tables.append((feature, levels or np.append(edges, np.inf), table))

    def reached(self, matrix: Array) -> Iterator[tuple[slice, Array]]:
        """For runs of rows, the place in `values` of each row's leaf in each tree."""
        bins = [
            rule.slots(matrix) if isinstance(rule, Levels) else rule.searchsorted(matrix[feature])
            for feature, rule, _ in self._tables
        ]
        step, offsets = _STEP_CELLS // self._trees, np.arange(self._trees, dtype=np.uint16) * MAX_LEAVES
        for start in range(0, matrix.shape[1], step):
            rows = slice(start, min(start + step, matrix.shape[1]))
            open_leaves = np.full((rows.stop - start, self._trees), 0xFFFF, np.uint16)
            for found, (_, _, table) in zip(bins, self._tables, strict=True):
                open_leaves &= table.take(found[rows], axis=0)
            yield rows, np.bitwise_count((open_leaves - 1) & ~open_leaves) + offsets
